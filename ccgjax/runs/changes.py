"""Defaults that have changed since a release. A run stored without one had its old value."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ccgjax.data.sources import BUILT_IN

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


def is_own_data(settings: Stored) -> bool:
    """The built-in data sets keep the scaling and the steps of the papers."""
    return settings.get("data") not in BUILT_IN or settings.get("setting") == "own"


def _is_scaled(settings: Stored) -> bool:
    return is_own_data(settings) or _of("bof")(settings) or bool(settings.get("standardise"))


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
    Change(
        "scaling",
        "standard",
        _is_scaled,
        "your own data, `bof` and both estimators",
        "float inputs are always scaled, and wild columns by rank",
    ),
    Change(
        "max_gradient_norm",
        0.0,
        lambda settings: is_own_data(settings) and "steps_per_batch" in settings,
        "SGD on an MLP, with your own data",
        "the gradient is clipped to length 5",
    ),
)


def old_values(settings: Stored) -> dict[str, Any]:
    return {change.option: change.old for change in CHANGES if change.applies(settings)}


def completed(settings: Stored) -> dict[str, Any]:
    """Stored settings, with the old value of each changed default that they lack."""
    return {**settings, **{k: v for k, v in old_values(settings).items() if k not in settings}}
