"""Defaults that have changed since a release. A run stored without one had its old value."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ccgjax.data.sources import BUILT_IN

Stored = Mapping[str, Any]


class Change(NamedTuple):
    """`applies` reads a run's full settings. `where` and `now` are for the manual.

    If the option itself is an old one, `came_with` names a new one, which older runs lack.
    """

    option: str
    old: Any
    applies: Callable[[Stored], bool]
    where: str
    now: str
    came_with: str | None = None


def _of(*methods: str) -> Callable[[Stored], bool]:
    return lambda settings: settings.get("method") in methods


def _forest(option: str, old: Any, now: str, came_with: str | None = None) -> Change:
    return Change(option, old, _of("bof"), "`--method bof` and its estimator", now, came_with)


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
        "calibrate",
        False,
        _of("class-means", "lda", "random-lda"),
        "`--method class-means`, `lda`, `random-lda`",
        "the probabilities are calibrated",
    ),
    Change(
        "backbone_pace",
        "same",
        lambda settings: bool(settings.get("fine_tune")),
        "`--fine-tune`",
        "Adam trains the backbone more slowly than the output layer",
    ),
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
    _forest("memory", 0, "classes that have gone quiet are rehearsed"),
    _forest("cutoff", 0.0, "a row skips the nodes that it is unlikely to reach"),
    _forest("race", False, "a depth that has clearly lost stops training"),
    _forest("trees", 16, "there are 20 trees", "cutoff"),
    _forest("depth", (5, 8), "their depths are 7 and 11", "cutoff"),
    _forest("prior", 0.001, "the leaves' prior is 0.0001", "cutoff"),
)


def old_values(settings: Stored) -> dict[str, Any]:
    return {change.option: change.old for change in CHANGES if change.applies(settings)}


def lacked(settings: Stored) -> set[str]:
    """The changed defaults that these stored settings are older than."""
    older = (c for c in CHANGES if (c.came_with or c.option) not in settings)
    return {change.option for change in older if change.applies(settings)}


def completed(settings: Stored) -> dict[str, Any]:
    """Stored settings, with the old value of each changed default that they lack."""
    return {**settings, **{k: v for k, v in old_values(settings).items() if k not in settings}}
