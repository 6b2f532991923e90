"""Libraries that are slow to import, and that many commands never use."""

import importlib
from typing import TYPE_CHECKING, Any


class _Late:
    """Stands for a module, which it imports when one of its names is first used."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # as tools that look through a module's names ask for
            raise AttributeError(attribute)
        value = getattr(importlib.import_module(self._name), attribute)
        setattr(self, attribute, value)
        return value


if TYPE_CHECKING:
    import pandas as pd
else:
    pd = _Late("pandas")

__all__ = ["pd"]
