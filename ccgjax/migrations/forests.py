"""The forest's state in format 1."""

from collections.abc import Mapping
from typing import Any


def converted(arrays: dict[str, Any], fresh: Mapping[str, Any]) -> dict[str, Any]:
    return arrays
