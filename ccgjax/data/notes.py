"""Helpers for the notes that tell a user how their data was read."""

import unicodedata
from collections.abc import Iterable
from typing import Any

#: This begins a note on something that is probably a mistake in the data.
WARNING = "Warning: "


def look_alikes(names: Iterable[Any]) -> list[str]:
    """Returns a few pairs that differ only in case, accents' spelling or a full stop."""
    spellings: dict[str, list[Any]] = {}
    for name in names:
        if len(str(name)) > 1:  # a and A may well be two classes
            plain = unicodedata.normalize("NFKC", str(name)).casefold().strip(". ")
            spellings.setdefault(plain, []).append(name)
    return [f"{alike[0]!r} and {alike[1]!r}" for alike in spellings.values() if len(alike) > 1][:3]
