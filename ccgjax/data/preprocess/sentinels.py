"""Codes such as −999, which stand in a column of numbers where a value is missing."""

import re

import numpy as np

# Runs of one digit, and the limits of number types. Any negative number may be a code, too.
_CODE = re.compile(r"9+[789](\.9+)?|7{3,}|8{3,}|3276[78]|65535|214748364[78]|1e\+[23]\d")
_LEAST, _MOST_CODES, _MANY_VALUES, _MOST_ROWS = 97, 5, 10, 0.8


def could_have_codes(low: float, high: float) -> bool:
    """Whether a column with these extremes could hold a code."""
    return low <= -_LEAST or bool(_CODE.fullmatch(f"{high:.10g}"))


def codes_in(values: np.ndarray, labels: np.ndarray | None) -> list[float] | None:
    """None if nothing looks like a code, and an empty list if what does is a value."""
    kinds, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    likely = np.zeros(len(kinds), bool)
    repeated = np.flatnonzero((counts > 1) & (np.abs(kinds) >= _LEAST))
    for i in {*repeated[:_MOST_CODES], *repeated[-_MOST_CODES:]}:
        text = f"{abs(kinds[i]):.10g}"
        likely[i] = bool(_CODE.fullmatch(text)) or (i == 0 and kinds[0] < 0)
    if not likely.any() or len(rest := kinds[~likely]) < 2:
        return None

    span = rest[-1] - rest[0]

    def is_far(code: float) -> bool:
        gap = max(rest[0] - code, code - rest[-1])
        if len(rest) < _MANY_VALUES:  # they could be the levels of a price or a dose
            return gap > 10 * span
        return gap > span or (code < 0 <= rest[0] and code.is_integer())

    def is_value(code: float) -> bool:
        """It is most of the column, what some classes measure, or a cap that one class reaches."""
        rows = values == code
        if (most := rows.sum() > _MOST_ROWS * counts.sum()) or labels is None:
            return most
        own = np.isin(labels, classes := np.unique(labels[rows]))
        capped = len(classes) == 1 and not own.all() and 0 < code - rest[-1] < 2 * span
        return capped or rows[own].mean() > 0.9

    far = list(filter(is_far, kinds[likely].tolist()))
    return [code for code in far if not is_value(code)] if far else None
