"""Numbers as people write them: with either decimal mark, separators, signs and units."""

import collections
import itertools
import math
import re
from collections.abc import Iterable

from ccgjax.common.late import pd

#: In a column of numbers, these mean that there is none. pandas' parser takes them as they are.
MISSING = ("", "?", "-", "#N/A", "N/A", "n/a", "NA", "<NA>", "NaN", "nan", "NULL", "null", "None")
#: Those in any case, and their rarer kin.
ABSENT = re.compile(
    r"[-–—.?]*|<?na[nt]?>?|n[./][ad]\.?|nil|none|null|unknown|missing|#[a-z/0]+[!?]|#n/a", re.I
)
BOOLEANS = {"true": "True", "false": "False"}
MONEY = re.compile(r"(?:US|[ACR])?\$|[€£¥₹₩₽]|USD|EUR|GBP|JPY|CHF|CAD|AUD|CNY|INR|BRL|SEK|PLN")
_NUMBER = re.compile(r"[-+−]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
#: As in (€1.058,50), 12.5 kg or <0.01.
AMOUNT = re.compile(
    rf"(?P<bound>[<>≤≥]=?\s?)?(?P<bracket>\()?(?P<sign>[-+−–])?(?P<before>{MONEY.pattern})?\s?"
    r"(?P<minus>[-−])?(?P<digits>(?:[\d.,]|(?<=\d)[\s'’](?=\d{3}))*\d[.,]?(?:[eE][-+−]?\d+)?)"
    rf"\s?(?P<after>%|{MONEY.pattern}|°?[^\W\d_][^\d\s)]{{0,7}})?(?(bracket)\))(?P<plus>\+)?"
)
#: As in 1.058 or 1,058,000.5.
GROUPED = re.compile(r"[1-9]\d{0,2}([.,])(?:\d{2,3}\1)*\d{3}((?!\1)[.,]\d*)?")
AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
DURATION = re.compile(r"-?\d+ days? \+?\d\d:\d\d:[\d.]+")


def is_number(cell: str) -> bool:
    """A plain one, with either decimal mark."""
    return bool(_NUMBER.fullmatch(cell))


def is_amount(cell: str) -> bool:
    """A number of any sort, unless it has a unit that could make it a word, as 3rd has."""
    return (found := AMOUNT.fullmatch(cell)) is not None and is_usual(unit_of(found))


def unit_of(amount: re.Match[str]) -> str:
    return amount["before"] or amount["after"] or ""


def is_usual(unit: str) -> bool:
    return unit in ("", "%") or bool(MONEY.fullmatch(unit))


def value(cell: str, decimal: str, grouped: bool, unit: str = "") -> float:
    """NaN if the cell has none, and infinity if it holds something else. See `Sheet`."""
    if not (found := AMOUNT.fullmatch(cell.replace("．", "."))):
        if DURATION.fullmatch(cell):
            return pd.Timedelta(cell).total_seconds()
        if cell.lower() in BOOLEANS:
            return float(cell.lower() == "true")
        return math.nan if ABSENT.fullmatch(cell) else math.inf
    digits, other = "".join(re.split(r"[\s'’]", found["digits"])), ".,".replace(decimal[0], "")
    if (groups := GROUPED.fullmatch(digits)) and groups[1] == other:
        digits = digits.replace(other, "") if grouped else ""
    fits = unit_of(found) in ("", unit) if unit else is_usual(unit_of(found))
    if not fits or (other in digits and other not in decimal):
        return math.inf
    try:
        size = float(digits.replace(",", ".").replace("−", "-"))
    except ValueError:
        return math.inf
    negative = found["bracket"] or found["minus"] or found["sign"] not in (None, "+")
    # A workbook holds 50% as 0.5.
    return (-size if negative else size) / (100 if found["after"] == "%" else 1)


def decimal_marks(cells: Iterable[str], usual: str) -> list[str]:
    """Those that the cells show, the commonest first."""
    plain, grouped, doubtful = (collections.Counter[str]() for _ in range(3))
    marked = filter(None, (AMOUNT.fullmatch(c) for c in cells if "." in c or "," in c))
    for found in itertools.islice(marked, 5000):
        marks = re.findall("[.,]", digits := found["digits"])
        if not marks or not is_usual(unit_of(found)):
            continue
        if AMBIGUOUS.fullmatch(digits):
            doubtful[usual] += marks == [usual]
            grouped["."] += marks == [","] and found["before"] in ("$", "£")
        elif len(marks) == 1:
            plain[marks[0]] += 1
        elif groups := GROUPED.fullmatch(digits):
            grouped[".,".replace(groups[1], "")] += 1
    # 1.058 shows the usual mark, unless a cell such as 1.058,5 shows that thousands are marked.
    votes = plain + (+grouped or doubtful)
    return sorted(votes, key=lambda mark: (-votes[mark], mark != usual))
