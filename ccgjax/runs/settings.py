"""Everything that decides a run's result."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from ccgjax.checks import InputError
from ccgjax.common.files import damaged
from ccgjax.data.sources import is_path
from ccgjax.runs.experiment import Experiment
from ccgjax.runs.manifest import read_manifest
from ccgjax.runs.method import Method
from ccgjax.runs.options import Values, defaults, described, flag, parsed, shown
from ccgjax.runs.registry import METHODS, find_method

# A continued run keeps its method's options, since its state depends on them, but for these.
_MAY_CHANGE = {"precision", "learning_rate", "replay", "augment", "steps_per_batch", "max_bytes"}
_BATCH_SIZE = 10


class Settings(NamedTuple):
    """An experiment, a method and that method's options. As a mapping they are flat, like flags."""

    experiment: Experiment
    method: Method
    options: Values

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        if values.get("continue_from"):
            values = _inherit(Path(str(values["continue_from"])), values)
        experiment = Experiment.taken_from(values := dict(values))
        method = find_method(experiment.method)
        for name in values.keys() - method.options.keys():
            if any(name in other.options for other in METHODS.values()):
                raise InputError(f"{flag(name)} does not apply to {experiment.method}")
        options = parsed(method.options, values)

        setting = "class-incremental" if is_path(experiment.data) else "disjoint"
        usual = {"setting": setting, "batch_size": _BATCH_SIZE}
        unset = {k: method.defaults.get(k, usual[k]) for k in usual if vars(experiment)[k] is None}
        experiment = dataclasses.replace(experiment, **unset)
        experiment.check()
        return cls(experiment, method, options)

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """The same method, with some options changed."""
        experiment = Experiment.taken_from(values := self.as_dict() | dict(values))
        return self._replace(experiment=experiment, options=parsed(self.method.options, values))

    def with_seeds(self, seeds: Sequence[int]) -> Self:
        return self._replace(experiment=dataclasses.replace(self.experiment, seeds=tuple(seeds)))

    def as_dict(self) -> Values:
        return self.experiment.values() | self.options

    def given(self) -> Values:
        return self.experiment.given() | self.method.given(self.options)

    def name(self) -> str:
        """For a folder. Options at their defaults play no part, so new options change no name."""
        digest = hashlib.sha256(json.dumps(self.given(), sort_keys=True).encode()).hexdigest()
        data, method = Path(self.experiment.data).stem, self.experiment.method
        words = [data[:40], str(self.experiment.setting), method[-40:], digest[:10]]
        return re.sub(r"[^\w-]+", "_", "-".join(words))

    def describe(self) -> str:
        """For a person."""
        hidden = {"data", "method", "setting", "eval_every", "eval_steps"}
        if self.experiment.batch_size == self.method.defaults.get("batch_size", _BATCH_SIZE):
            hidden.add("batch_size")
        details = described({k: v for k, v in self.given().items() if k not in hidden})
        return title(self.as_dict()) + f" ({details})" * bool(details)


def title(settings: Mapping[str, Any]) -> str:
    return "{method} on {data}, {setting}".format_map(settings)


def _inherit(folder: Path, values: Mapping[str, Any]) -> Values:
    """The given values, over the method and the kind of stream of an earlier run."""
    values = {name: value for name, value in values.items() if value is not None}
    with damaged(folder / "run.json"):
        stored = read_manifest(folder)["settings"]
        kept = {k: v for k, v in stored.items() if k not in Experiment.options() or k == "method"}
        usual = {name: stored[name] for name in ("setting", "seeds", "batch_size")}
    options = find_method(kept["method"]).options
    kept = defaults(options) | kept
    for name in sorted(values.keys() & kept.keys() - _MAY_CHANGE):
        new = options[name].convert(name, values[name]) if name in options else values[name]
        if shown(new) != shown(kept[name]):
            raise InputError(
                f"{flag(name)} is {shown(kept[name])} in {folder}, and a continued run keeps it"
            )
    return usual | kept | values
