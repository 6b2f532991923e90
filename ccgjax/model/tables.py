"""DataFrames as text for a terminal."""

from typing import Any

import numpy as np
from tabulate import tabulate

from ccgjax.common.files import printable


def text_table(frame: Any, most: int | None = None) -> str:
    shown = frame[:most].astype(object).map(printable)
    text = tabulate(shown, "keys", showindex=False, disable_numparse=True)
    return text if len(shown) == len(frame) else f"{text}\nand {len(frame) - len(shown):,} more"


def percent(share: float) -> str:
    return "" if np.isnan(share) else f"{share:.0%}"
