"""Dates and times of day, in whatever form they are written."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ccgjax.common.late import pd

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_CLOCK = re.compile(r"(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d[.\d]*)?\s?(?:[ap]m)?", re.I)
_DAY_AND_MONTH = re.compile(r"([0-3]?\d)([-/.])([0-3]?\d)\2(?:\d\d){1,2}(?:,?\s.*)?")
TIME = re.compile(
    rf"{_CLOCK.pattern}|{_DAY_AND_MONTH.pattern}|[12]\d{{3}}[-/.年]\d\d?[-/.月]\d\d?(?:[T\s日].*)?"
    r"|(?:19|20)\d\d[-/](?:0\d|1[0-2])|\d{8}T\d{4}.*|[01]\d/(?:19|20)\d\d"
    rf"|(?:[a-z]{{3,9}},?\s)?(?:[\d-]{{1,5}}(?:st|nd|rd|th|\.)?[-/\s]?)?{_MONTH}[-/\s,]*\d.*",
    re.I,
)


def day_first(cells: Sequence[str]) -> bool | None:
    """None unless some date, such as 31/01/2024, settles it."""
    for found in filter(None, map(_DAY_AND_MONTH.fullmatch, cells)):
        if max(int(found[1]), int(found[3])) > 12 or found[2] == ".":
            return int(found[3]) <= 12
    return None


def seconds(cells: Sequence[str], first: bool | None) -> np.ndarray:
    """Since 1970 in UTC, or since midnight. NaN for what is no time, or could be either of two."""

    def readable(cell: str) -> str | None:
        both = first is None and (found := _DAY_AND_MONTH.fullmatch(cell)) and found[1] != found[3]
        if both or not TIME.fullmatch(cell):
            return None
        return f"1970-01-01 {cell}" if _CLOCK.fullmatch(cell) else re.sub("[年月日]", " ", cell)

    texts, found = pd.Series(map(readable, cells), dtype=object), np.full(len(cells), np.nan)
    by_day = texts.str.fullmatch(_DAY_AND_MONTH.pattern, na=False).to_numpy(bool)
    for part, order in (by_day, bool(first)), (~by_day, False):
        times: Any = pd.to_datetime(
            texts[part], format="mixed", dayfirst=order, utc=True, errors="coerce"
        )
        found[part] = (times - pd.Timestamp(0, tz="UTC").as_unit("s")).dt.total_seconds()
    return found


def direction(times: np.ndarray) -> int:
    """1 if they rise and -1 if they fall, though a few may be out of turn. Otherwise 0."""
    steps = np.sign(np.diff(times[np.isfinite(times)]))
    return int(np.sign(steps.sum()) * (abs(steps.sum()) >= 0.8 * abs(steps).sum()))
