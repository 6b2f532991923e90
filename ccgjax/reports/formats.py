"""Tables as Markdown, LaTeX and CSV. Whatever a name holds, it stays text."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ccgjax.reports.tables import Table

_LATEX = {
    **{c: "\\" + c for c in "#$%&_{}"},
    **{c: f"{{{c}}}" for c in "[]*"},  # after a line break these would be its arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.split()))


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    cells = [[markdown_text(cell) for cell in row] for row in [header, *rows]]
    first, *widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    lines = [[row[0].ljust(first), *map(str.rjust, row[1:], widths)] for row in cells]
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def markdown(tables: Iterable[Table]) -> str:
    parts = (
        [f"## {markdown_text(title)}", markdown_text(note), markdown_table(header, rows)]
        for title, note, header, rows in tables
    )
    return "\n\n".join(piece for part in parts for piece in part if piece) + "\n"


def latex(tables: Iterable[Table]) -> str:
    """Floats for `\\input`. They need the booktabs package."""

    def text(cell: str) -> str:
        escaped = "".join(_LATEX.get(c, c) for c in " ".join(cell.split()))
        return re.sub(r"-(?=-)", "-{}", escaped)

    def line(cells: Sequence[str]) -> str:
        return "    " + " & ".join(map(text, cells)) + r" \\"

    return "\n".join(
        "\n".join(
            [
                r"\begin{table}",
                r"  \centering",
                rf"  \caption{{{text(f'{title}. {note}')}}}",
                rf"  \begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
                r"    \toprule",
                line(header),
                r"    \midrule",
                *map(line, rows),
                r"    \bottomrule",
                r"  \end{tabular}",
                "\\end{table}\n",
            ]
        )
        for title, note, header, rows in tables
    )


def as_csv(records: Sequence[Mapping[str, Any]]) -> str:
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(records[0])
    writer.writerows([inert(value) for value in record.values()] for record in records)
    return file.getvalue()


def inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    risky = isinstance(value, str) and (
        value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))
    )
    return f"'{value}" if risky else value
