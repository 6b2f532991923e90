"""The schemas of tables, as earlier releases stored them."""

from collections.abc import Mapping
from typing import Any


def converted_schema(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 took cells as they were written, and format 2 marked the schemas that did not."""
    fields = {name: value for name, value in stored.items() if name != "tidied"}
    return {"literal_cells": not stored.get("tidied", False)} | fields
