"""Columns that are no part of a table: those with no name, and those that ccgjax wrote."""

from collections.abc import Collection, Iterator
from typing import Any

from ccgjax.common.files import from_inert
from ccgjax.data.forms import Expected
from ccgjax.data.notes import WARNING
from ccgjax.data.readers.options import ReadOptions
from ccgjax.data.readers.tables.cells import Sheet

#: `ccgjax suggest` puts these beside a pile's own columns. The brackets keep them apart from those.
HINTS = ("(predicted)", "(probability)", "(familiarity)")


def without_spare_columns(
    sheet: Sheet, reading: ReadOptions, expected: Expected, notes: list[str]
) -> Sheet:
    """A first column with no name stays, as it is an index that --keep may ask for."""
    known = expected.schema.names if expected.schema else []
    is_ours = not set(HINTS).isdisjoint(sheet.names)
    spare = {"", *HINTS} - {*known, reading.label}
    nameless = [i for i, name in enumerate(sheet.names) if i and not name]
    if "" in known and len(nameless) + (not sheet.names[0]) > 1:
        spare.add("")
    kept = [i for i, name in enumerate(sheet.names) if name not in spare or (i, name) == (0, "")]
    if len(kept) == len(sheet.names):
        return sheet

    def blocks(texts: Collection[int]) -> Iterator[Any]:
        for block in sheet.blocks({kept[i] for i in texts}):
            filled = block.iloc[:, [i for i in nameless if i not in kept]].notna().any(axis=1)
            if filled.any() and not any("with no name" in note for note in notes):
                notes.append(
                    f"{WARNING}{sheet.path} has cells in columns with no name, as in "
                    f"{sheet.place(filled.idxmax())}. They were left out."
                )
            yield block.iloc[:, kept].map(_as_typed) if is_ours else block.iloc[:, kept]

    first, second = ([kept.index(i) for i in each if i in kept] for each in sheet.declared)
    names = [sheet.names[i] for i in kept]
    return sheet._replace(names=names, blocks=blocks, declared=(first, second))


def _as_typed(cell: Any) -> Any:
    return from_inert(cell.strip()) if isinstance(cell, str) else cell
