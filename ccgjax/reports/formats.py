"""Tables as Markdown, LaTeX and CSV. Whatever a name holds, it stays text."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tabulate import tabulate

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
    return _tabulate("pipe", markdown_text, header, rows)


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

    def booktabs(header: list[str], rows: list[list[str]]) -> str:
        # tabulate's own booktabs style would escape the text again, and less completely.
        top, middle, bottom = _tabulate("latex_raw", text, header, rows).split("\\hline", 2)
        return f"{top}\\toprule{middle}\\midrule" + bottom.replace("\\hline", "\\bottomrule")

    return "\n".join(
        f"\\begin{{table}}\n\\centering\n\\caption{{{text(f'{title}. {note}')}}}\n"
        f"{booktabs(header, rows)}\n\\end{{table}}\n"
        for title, note, header, rows in tables
    )


def _tabulate(style: Any, escape: Callable[[str], str], header: Sequence[str], rows: Any) -> str:
    header, *rows = ([escape(cell) for cell in row] for row in [header, *rows])
    align = ["left", *["right"] * (len(header) - 1)]
    return tabulate(rows, header, style, colalign=align if rows else None, disable_numparse=True)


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
