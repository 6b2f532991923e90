"""A last row that sums up the others, and is no example."""

import itertools
import re
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from ccgjax.common.late import pd
from ccgjax.data.readers.tables.cells import Sheet, distinct

_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|summe|gesamt|totale|totaal|итого|合计|合計):?")
_SHORT = 10


def without_totals(sheet: Sheet, notes: list[str]) -> Sheet:
    def blocks(texts: Collection[int]) -> Iterator[Any]:
        earlier = None
        for block, following in itertools.pairwise(itertools.chain(sheet.blocks(texts), [None])):
            if following is None and block is not None and _ends_in_totals(sheet, earlier, block):
                note = f"{sheet.path}, {sheet.place(block.index[-1])} was left out as totals."
                notes.extend({note} - {*notes})
                yield from [block.iloc[:-1]] * (len(block) > 1)
            else:
                yield (earlier := block)

    return sheet._replace(blocks=blocks)


def _ends_in_totals(sheet: Sheet, earlier: Any, block: Any) -> bool:
    """The word must be in no row above it. In a short table, a sum must also bear it out."""
    words = [i for i, cell in enumerate(block.iloc[-1]) if _TOTAL.fullmatch(str(cell).strip())]
    if not words:
        return False
    codes, _ = distinct(rows := pd.concat([earlier, block]), words[0])
    if (codes == codes[-1]).sum() > 1 or len(rows) < 3:
        return False
    columns = (sheet.numbers(column) for _, column in rows.items())
    sums = (np.isclose(np.nansum(x[:-1]), x[-1], 0.01) for x in columns if np.isfinite(x[-1]))
    return len(rows) > _SHORT or any(sums)
