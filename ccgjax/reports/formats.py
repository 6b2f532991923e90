"""Tables as Markdown, LaTeX and CSV. Whatever a name holds, it stays text."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tabulate import tabulate

from ccgjax.common.files import inert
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
_BREAK = r"\\{}"


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.split()))


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]], best: Any = ()) -> str:
    return _tabulate("pipe", markdown_text, header, rows, dict.fromkeys(best, "**%s**"))


def markdown(tables: Iterable[Table]) -> str:
    parts = (
        [f"## {markdown_text(title)}", markdown_text(note), markdown_table(header, rows, best)]
        for _, title, note, header, rows, best in tables
    )
    return "\n\n".join(piece for part in parts for piece in part if piece) + "\n"


def latex(table: Table) -> str:
    """A float for `\\input`. It needs the booktabs package."""

    def text(cell: str) -> str:
        escaped = "".join(_LATEX.get(c, c) for c in " ".join(cell.split()))
        return re.sub(r"(^|\s)-(?=\d)", r"\1$-$", re.sub(r"-(?=-)", "-{}", escaped))

    def stacked(name: str) -> str:
        """On several lines, so that a table of a few columns fits the page."""
        lines = re.split(r"(?<=,) | (?=\()", name)
        return rf"\begin{{tabular}}[b]{{@{{}}r@{{}}}}{_BREAK.join(map(text, lines))}\end{{tabular}}"

    label, title, note, header, rows, best = table
    heads = [text(header[0]), *map(stacked, header[1:])]
    body = [list(map(text, row)) for row in rows]
    # tabulate's own booktabs style would escape the text again, and less completely.
    grid = _tabulate("latex_raw", str, heads, body, dict.fromkeys(best, r"\textbf{%s}"))
    for rule in ("top", "mid", "bottom"):
        grid = grid.replace(r"\hline", rf"\{rule}rule", 1)
    caption = rf"\caption{{{text(f'{title}. {note}')}}}\label{{tab:{label}}}"
    return "\n".join([r"\begin{table}", r"\centering\small", caption, grid, r"\end{table}", ""])


def _tabulate(
    style: Any, escape: Callable[[str], str], header: Sequence[str], rows: Any, marked: Any
) -> str:
    header, *rows = ([escape(cell) for cell in row] for row in [header, *rows])
    for (i, j), bold in marked.items():
        rows[i][j] = bold % rows[i][j]
    align = ["left", *["right"] * (len(header) - 1)]
    return tabulate(rows, header, style, colalign=align if rows else None, disable_numparse=True)


def as_csv(records: Sequence[Mapping[str, Any]]) -> str:
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(records[0])
    writer.writerows([inert(value) for value in record.values()] for record in records)
    return file.getvalue()
