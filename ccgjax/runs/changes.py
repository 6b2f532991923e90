"""Defaults that have changed since a release. A run stored without one had its old value."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Stored = Mapping[str, Any]


class Change(NamedTuple):
    """`applies` reads a run's full settings. `where` and `now` are for the manual."""

    option: str
    old: Any
    applies: Callable[[Stored], bool]
    where: str
    now: str


def _of(*methods: str) -> Callable[[Stored], bool]:
    return lambda settings: settings.get("method") in methods


CHANGES = (
    Change("logits", "linear", _of("er-ace"), "`er-ace`", "the logits are 10 times a cosine"),
    Change(
        "unseen_classes",
        "masked",
        _of("er-ace", "derpp"),
        "`er-ace`, `derpp`",
        "classes that are yet to come take part in the loss",
    ),
    Change("admission", "example", _of("gss"), "`gss`", "one test admits the whole batch"),
)


def old_values(settings: Stored) -> dict[str, Any]:
    return {change.option: change.old for change in CHANGES if change.applies(settings)}


def completed(settings: Stored) -> dict[str, Any]:
    """Stored settings, with the old value of each changed default that they lack."""
    return {**settings, **{k: v for k, v in old_values(settings).items() if k not in settings}}
