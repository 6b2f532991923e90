"""Everything that decides a run's result."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from ccgjax.base import InputError, require_one_of
from ccgjax.data.sources import is_path
from ccgjax.files import damaged
from ccgjax.runs.custom import custom_method
from ccgjax.runs.experiment import Experiment
from ccgjax.runs.machine import Execution
from ccgjax.runs.manifest import read_manifest
from ccgjax.runs.method import Method
from ccgjax.runs.methods import METHODS
from ccgjax.runs.options import described, flag, shown

# A continued run keeps its method's options, since its state depends on them, but for these.
_MAY_CHANGE = {"learning_rate", "replay", "augment", "steps_per_batch", "max_bytes"}


class Settings(NamedTuple):
    """An experiment and its method's options. As a mapping they are flat, like the flags."""

    experiment: Experiment
    method: Method

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        common = Experiment.fields()
        if values.get("continue_from"):
            values = _inherit(Path(str(values["continue_from"])), values)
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
        experiment.check()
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
        hidden = {"data", "method", "setting", "eval_every", "eval_steps"}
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


def _inherit(folder: Path, values: Mapping[str, Any]) -> dict[str, Any]:
    """The given values, over the method and the kind of stream of an earlier run."""
    values = {name: value for name, value in values.items() if value is not None}
    with damaged(folder / "run.json"):
        stored = read_manifest(folder)["settings"]
        kept = {k: v for k, v in stored.items() if k not in Experiment.fields() or k == "method"}
        usual = {name: stored[name] for name in ("setting", "seeds", "batch_size")}
    method = method_class(kept["method"])
    kind, kept = method.fields(), method.defaults() | kept
    for name in sorted(values.keys() & kept.keys() - _MAY_CHANGE):
        new = kind[name][1].convert(name, values[name]) if name in kind else values[name]
        if shown(new) != shown(kept[name]):
            raise InputError(
                f"{flag(name)} is {shown(kept[name])} in {folder}, and a continued run keeps it"
            )
    return usual | kept | values
