"""A state of format 1, as today's learners hold it."""

from collections.abc import Mapping
from typing import Any

from ccgjax.migrations import forests


def converted_state(arrays: Mapping[str, Any], fresh: Mapping[str, Any]) -> dict[str, Any]:
    """Both are by path, as in "state/memory/x". `fresh` is a state of today's learner."""
    return forests.converted(dict(arrays), fresh)
