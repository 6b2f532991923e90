"""A DataFrame's text and categorical columns as numbers, with room for categories yet to come."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ccgjax.checks import InputError

_FEW_ROWS, _LEAST_WIDTH, _MOST_WIDTH = 100, 8, 64


class Categories(NamedTuple):
    """One column's categories, numbered as they came. The first `width` are one-hot.

    A model cannot grow wider, so each later one is a random point among those.
    """

    numbers: dict[Any, int]
    width: int

    def extended(self, column: pd.Series) -> "Categories":
        numbers = dict(self.numbers)
        for value in column.dropna().unique():
            numbers.setdefault(value, len(numbers))
        return self._replace(numbers=numbers)

    def encode(self, column: pd.Series) -> np.ndarray:
        """A category that was never learnt is missing."""
        codes, values = column.factorize()
        points = [self._point(self.numbers.get(value)) for value in values]
        return np.array([*points, self._point(None)], np.float32)[codes]

    def _point(self, number: int | None) -> np.ndarray:
        if number is None:
            return np.full(self.width, np.nan)
        if number < self.width:
            return np.arange(self.width) == number
        return np.random.default_rng(number).random(self.width)


def find_categories(table: Any) -> dict[int, Categories]:
    """By position, each column that does not hold numbers."""
    found = {}
    for place, (_, column) in enumerate(table.items() if isinstance(table, pd.DataFrame) else ()):
        if isinstance(column.dtype, pd.CategoricalDtype):
            values, spare = column.cat.categories, False
        elif column.dtype.kind in "OSU" and _is_text(column.dropna()):
            values, spare = column.dropna().unique(), len(column) < _FEW_ROWS
        else:
            continue
        width = min(max(len(values), _LEAST_WIDTH if spare else 2), _MOST_WIDTH)
        found[place] = Categories({value: n for n, value in enumerate(values)}, width)
    return found


def encoded(table: pd.DataFrame, categories: dict[int, Categories]) -> np.ndarray:
    def numbers(column: pd.Series) -> np.ndarray:
        try:
            return column.to_numpy(np.float32, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise InputError(f"column {column.name!r} must hold numbers: {error}") from None

    columns = enumerate(column for _, column in table.items())
    return np.column_stack(
        [categories[i].encode(c) if i in categories else numbers(c) for i, c in columns]
    )


def _is_text(column: pd.Series) -> bool:
    words = column[pd.isna(pd.to_numeric(column, errors="coerce"))]
    if 0 < len(words) < len(column) / 2:
        raise InputError(
            f"column {column.name!r} holds numbers, but also {next(iter(words))!r}; make that NaN, "
            "or give the column the dtype 'category'"
        )
    return len(words) > 0
