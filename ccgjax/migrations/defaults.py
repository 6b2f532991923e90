"""Defaults that have changed. 0.1.0 had the old values of some, and did not store them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Stored = Mapping[str, Any]


class Change(NamedTuple):
    """If the option itself is an old one, `came_with` names a new one, which older runs lack."""

    option: str
    old: Any
    applies: Callable[[Stored], Any]
    came_with: str | None = None


def _of(*methods: str) -> Callable[[Stored], bool]:
    return lambda settings: settings.get("method") in methods


def is_own_data(settings: Stored) -> bool:
    built_in = ("digits", "miniimagenet", "cifar10", "cifar100")
    return settings.get("data") not in built_in or settings.get("setting") == "own"


_CHANGES = (
    Change("logits", "linear", _of("er-ace")),
    Change("unseen_classes", "masked", _of("er-ace", "derpp")),
    Change("admission", "example", _of("gss")),
    Change("calibrate", False, _of("class-means", "lda", "random-lda")),
    Change("backbone_pace", "same", lambda s: s.get("fine_tune")),
    Change(
        "scaling", "standard", lambda s: is_own_data(s) or _of("bof")(s) or s.get("standardise")
    ),
    Change("max_gradient_norm", 0.0, lambda s: is_own_data(s) and "steps_per_batch" in s),
    Change("memory", 0, _of("bof")),
    Change("cutoff", 0.0, _of("bof")),
    Change("race", False, _of("bof")),
    Change("trees", 16, _of("bof"), "cutoff"),
    Change("depth", (5, 8), _of("bof"), "cutoff"),
    Change("prior", 0.001, _of("bof"), "cutoff"),
)
# Options that came after format 2 did, with the value that runs had until then.
_ADDED: dict[str, dict[str, Any]] = {
    "er-ace": {"method.separate_passes": False, "method.output_rate": 0.0},
    "blend": {"method.priors": None, "method.ngrams": None},
    "adaptive-lda": {"method.head": "distance"},
    "single-prompt": {"beta2": 0.99},
    "l2p": {"beta2": 0.99, "form": "batch"},
}


def with_added_options(settings: Stored, prefix: str = "") -> dict[str, Any]:
    """Stored settings of any format. In run.json, a method's own options have a `prefix`."""
    added = _ADDED.get(settings["method"], {})
    added = {name.replace("method.", prefix): old for name, old in added.items()}
    if settings.get("optimiser") != "adam":
        added.pop("beta2", None)
    return added | dict(settings)


def changed_since_format_1(settings: Stored) -> dict[str, Any]:
    """The old value of each such default. Format 1 stored it, but not whether it was given."""
    heads = _of("class-means", "lda", "random-lda", "ranpac")(settings)
    applies = {
        ("calibrate", False): _of("bof")(settings),
        ("shrinkage", 0.01): _of("lda", "random-lda")(settings),
        ("shrinkage", 0.03): _of("ranpac")(settings),
        ("unseen_classes", "compete"): _of("er-ace")(settings),
        ("batch_size", 256): heads and settings.get("setting") == "prequential",
    }
    return dict(change for change, holds in applies.items() if holds)


def old_values(settings: Stored) -> dict[str, Any]:
    return {change.option: change.old for change in _CHANGES if change.applies(settings)}


def lacked(settings: Stored) -> set[str]:
    """The changed defaults that these stored settings are older than."""
    older = (c for c in _CHANGES if (c.came_with or c.option) not in settings)
    return {change.option for change in older if change.applies(settings)}


def completed(settings: Stored) -> dict[str, Any]:
    """Stored settings, with the old value of each changed default that they lack."""
    return {**settings, **{k: v for k, v in old_values(settings).items() if k not in settings}}
