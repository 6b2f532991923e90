"""Excel's workbooks: which sheet has the table, and what its cells show."""

import contextlib
import itertools
import re
import warnings
from pathlib import Path
from typing import Any

from ccgjax.checks import InputError, explained, require_one_of
from ccgjax.common.late import pd
from ccgjax.data.readers.options import TEXT_OPTIONS, ReadOptions
from ccgjax.data.readers.tables import dialects
from ccgjax.data.readers.tables.cells import Sheet, TableFormat, block_rows

_NOTES = re.compile(r"(?i).*(notes?|read ?me|about|info|legend|metadata|dictionary|codebook)")


def open_workbook(path: Path, reading: ReadOptions) -> Sheet:
    """It is read whole, as openpyxl shows merged cells in no other way."""
    book = _loaded(path, data_only=True)
    page = _chosen(path, {page.title: page for page in book.worksheets}, reading.sheet)
    _require_values(path, page)
    cells = pd.DataFrame([list(map(_shown, row)) for row in page], dtype=object)
    cells.index, cells.columns = cells.index + 1, cells.columns + 1  # as openpyxl counts
    merged = [span.bounds for span in page.merged_cells.ranges]
    for left, upper, _, lower in merged:
        cells.loc[upper:lower, left] = _shown(page.cell(upper, left))
    cells = cells.dropna(how="all")

    first = cells[: max(100_000 // max(cells.shape[1], 100), 20)]
    sample = {n: ["" if pd.isna(c) else str(c).strip() for c in r] for n, *r in first.itertuples()}
    top, header, columns, names, _, notes = dialects.layout(path, sample, reading)
    cells = cells.loc[top + 1 :] if header else cells
    for left, upper, right, lower in merged:  # only now, so that a title stays one cell
        cells.loc[upper:lower, left:right] = _shown(page.cell(upper, left))
    if (outside := cells.drop(columns=[i + 1 for i in columns]).count(axis=1)).any():
        raise InputError(f"{path}, row {outside.idxmax()}: it has a cell outside the table")
    table, step = cells.iloc[:, columns], block_rows(len(names))
    blocks = [table.iloc[i : i + step].infer_objects() for i in range(0, len(table), step)]
    notes += [f"The sheet is {page.title!r}; --sheet chooses another."] * (len(book.worksheets) > 1)
    return Sheet(path, names, header, lambda _: iter(blocks), place="row {}".format, notes=notes)


def _loaded(path: Path, **options: bool) -> Any:
    import openpyxl  # which is slow to import

    # Its warnings are of styles and other things that no value depends on.
    with explained(f"cannot read {path}"), warnings.catch_warnings(action="ignore"):
        return openpyxl.load_workbook(path, **options)


def _shown(cell: Any) -> Any:
    return None if cell.data_type == "e" or not str(cell.value).strip() else cell.value


def _chosen(path: Path, pages: dict[str, Any], name: str | None) -> Any:
    if name is not None:
        require_one_of(f"sheet of {path}", name, list(pages))
        return pages[name]

    def merit(page: Any) -> tuple[bool, ...]:
        rows = [[c for c in row if c is not None] for row in itertools.islice(page.values, 50)]
        is_table = sum(len(row) > 1 for row in rows) > 1
        return page.sheet_state == "visible", any(rows), is_table, not _NOTES.fullmatch(page.title)

    merits = {title: merit(page) for title, page in pages.items()}
    best = [title for title in pages if merits[title] == max(merits.values())]
    if len(best) > 1 and merits[best[0]][1]:
        raise InputError(f"{path} has the sheets {best}; choose one with --sheet")
    return pages[best[0]]


def _require_values(path: Path, page: Any) -> None:
    """A program that writes a formula need not store its result. An empty one has a type."""
    blank = {c.coordinate for r in page for c in r if c.value is None and c.data_type == "n"}
    if blank:
        with contextlib.closing(_loaded(path, read_only=True)) as book:
            for cell in itertools.chain.from_iterable(book[page.title]):
                if cell.data_type == "f" and cell.coordinate in blank:
                    raise InputError(
                        f"{path}, cell {cell.coordinate}: its formula has no stored value. Open "
                        "the workbook in a spreadsheet program, and save it again"
                    )


FORMAT = TableFormat(".xlsx", [".xlsx", ".xlsm"], open_workbook, ["header", "sheet", *TEXT_OPTIONS])
