"""Everything that decides a run's result."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from ccgjax import data as streams
from ccgjax.base import InputError, require_one_of
from ccgjax.data import Dataset, Stream
from ccgjax.data.sources import is_path
from ccgjax.runs.custom import custom_method
from ccgjax.runs.machine import Execution
from ccgjax.runs.methods import METHODS, Method
from ccgjax.runs.options import Options, described, flag, option

# The options that each setting takes, beyond those that all do.
_TAKES = {
    "disjoint": {"tasks", "class_order"},
    "class-incremental": {"tasks", "class_order"},
    "window": {"window", "wrap", "class_order"},
    "shuffled": set(),
    "as-given": set(),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Experiment(Options):
    """The data, the stream and the scoring."""

    data: str = option(
        "digits", "digits, miniimagenet, a TFDS name, an .npz file or a folder of images"
    )
    method: str = option("deepccg", f"{', '.join(METHODS)}, or your own as module:function")
    setting: Literal["disjoint", "window", "class-incremental", "shuffled", "as-given"] | None = (
        option(
            None,
            "the stream (default: disjoint for named data, class-incremental for a path, "
            "and shuffled for bof)",
        )
    )
    seeds: tuple[int, ...] = option((0,), "one run for each")
    tasks: int | None = option(None, "how many (default: 2 classes each, or 5 from 50 classes up)")
    window: int | None = option(None, "classes in the window (default: 2, or 5 from 50 classes up)")
    wrap: bool = option(False, "let the window wrap round, so that every example is used")
    class_order: tuple[str, ...] | None = option(None, "all labels, in order (default: by seed)")
    per_class: int | None = option(None, "train on at most this many examples a class")
    validation: float | None = option(
        None, "hold out this share of the training set, and score on it in place of the test set"
    )
    image_size: int | None = option(None, "crop and resize images to this many pixels a side")
    batch_size: int | None = option(None, "new examples a step (default: 10, or 256 for bof)")
    eval_every: int = option(1, "evaluate after this many tasks, and at the end; 0: only then")

    def stream(self, data: Dataset, seed: int) -> Stream:
        if self.validation is not None:
            data = data.validation(self.validation, seed=seed)
        if self.per_class is not None:
            data = data.limit(self.per_class, seed=seed)
        common: dict[str, Any] = {"batch_size": self.batch_size}
        if self.setting == "as-given":
            return streams.as_given(data, **common)
        if self.setting == "shuffled":
            return streams.shuffled(data, seed=seed, **common)
        common |= {"seed": seed, "class_order": self.class_order}
        if self.setting == "window":
            return streams.window(data, length=self.window, wrap=self.wrap, **common)
        make = streams.disjoint if self.setting == "disjoint" else streams.class_incremental
        return make(data, tasks=self.tasks, **common)


class Settings(NamedTuple):
    """An experiment and its method's options. As a mapping they are flat, like the flags."""

    experiment: Experiment
    method: Method

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        common = Experiment.fields()
        experiment = Experiment.parse({k: v for k, v in values.items() if k in common})
        kind = method_class(experiment.method)
        for name in values.keys() - common.keys() - kind.fields().keys():
            if any(name in other.fields() for other in METHODS.values()):
                raise InputError(f"{flag(name)} does not apply to {experiment.method}")
        method = kind.parse({k: v for k, v in values.items() if k not in common})

        usual = "class-incremental" if is_path(experiment.data) else "disjoint"
        experiment = experiment.with_defaults(
            setting=kind.setting or usual, batch_size=kind.batch_size
        )
        _check(experiment)
        return cls(experiment, method)

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """The same method, with some options changed."""
        parts = (
            part.parse(part.given() | {k: v for k, v in values.items() if k in part.fields()})
            for part in self
        )
        return self._make(parts)

    def with_seeds(self, seeds: Sequence[int]) -> Self:
        return self._replace(experiment=dataclasses.replace(self.experiment, seeds=tuple(seeds)))

    def as_dict(self) -> dict[str, Any]:
        return self.experiment.values() | self.method.values()

    def given(self) -> dict[str, Any]:
        return self.experiment.given() | self.method.given()

    def name(self) -> str:
        """For a folder. Options at their defaults play no part, so new options change no name."""
        digest = hashlib.sha256(json.dumps(self.given(), sort_keys=True).encode()).hexdigest()
        data, method = Path(self.experiment.data).stem, self.experiment.method
        words = [data[:40], str(self.experiment.setting), method[-40:], digest[:10]]
        return re.sub(r"[^\w-]+", "_", "-".join(words))

    def describe(self) -> str:
        """For a person."""
        hidden = {"data", "method", "setting", "eval_every"}
        if self.experiment.batch_size == self.method.batch_size:
            hidden.add("batch_size")
        details = described({k: v for k, v in self.given().items() if k not in hidden})
        return title(self.as_dict()) + f" ({details})" * bool(details)


def title(settings: Mapping[str, Any]) -> str:
    return "{method} on {data}, {setting}".format_map(settings)


def method_class(name: str) -> type[Method]:
    if ":" in name:
        taken = {*Experiment.fields(), *Execution.fields(), "command", "help", "json", "out"}
        return custom_method(name, taken)
    require_one_of("method", name, METHODS)
    return METHODS[name]


def stream_options_unused_by(experiment: Experiment) -> set[str]:
    return set().union(*_TAKES.values()) - _TAKES[str(experiment.setting)]


def _check(experiment: Experiment) -> None:
    for name in sorted(stream_options_unused_by(experiment) & experiment.given().keys()):
        raise InputError(f"{flag(name)} does not apply to the {experiment.setting} setting")
    seeds = experiment.seeds
    if len(set(seeds)) < len(seeds) or not all(0 <= seed < 2**32 for seed in seeds):
        raise InputError(f"--seeds must differ and lie from 0 to 2**32 - 1, unlike {list(seeds)}")
    if experiment.eval_every < 0:
        raise InputError(f"--eval-every cannot be negative, as {experiment.eval_every} is")
