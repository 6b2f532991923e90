"""Everything that decides a run's result."""

import dataclasses
import hashlib
import json
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from ccgjax.checks import InputError
from ccgjax.common.files import damaged
from ccgjax.data.sources import is_path
from ccgjax.runs.changes import old_values
from ccgjax.runs.experiment import Experiment
from ccgjax.runs.importing import source_checksum
from ccgjax.runs.manifest import lacked_options, read_manifest
from ccgjax.runs.method import Method
from ccgjax.runs.options import Values, defaults, described, flag, parsed, shown, typed
from ccgjax.runs.registry import METHODS, find_method

# A continued run keeps its method's options, since its state depends on them, but for these.
_MAY_CHANGE = {"precision", "learning_rate", "replay", "augment", "steps_per_batch", "max_bytes"}
_MAY_CHANGE |= {"max_gradient_norm", "forgetting"}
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
        values, method = dict(values), method_in(values)
        experiment = Experiment.taken_from(values, but=method.kept)
        for name in values.keys() - method.options.keys():
            if any(name in other.options for other in METHODS.values()):
                raise InputError(f"{flag(name)} does not apply to {experiment.method}")
        preset = method.preset(values)
        values |= {name: value for name, value in preset.items() if values.get(name) is None}
        options = parsed(method.options, values)

        setting = "class-incremental" if is_path(experiment.data) else "disjoint"
        usual = {"setting": setting, "batch_size": _BATCH_SIZE}
        unset = {k: method.defaults.get(k, usual[k]) for k in usual if vars(experiment)[k] is None}
        if "setting" in unset and (implied := experiment.usual_setting()):
            unset["setting"] = implied
        experiment = dataclasses.replace(experiment, **unset)
        experiment.check()
        return cls(experiment, method, options)

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """The same method, with some options changed."""
        experiment = Experiment.taken_from(
            values := self.as_dict() | dict(values), self.method.kept
        )
        return self._replace(experiment=experiment, options=parsed(self.method.options, values))

    def with_seeds(self, seeds: Sequence[int]) -> Self:
        return self._replace(experiment=dataclasses.replace(self.experiment, seeds=tuple(seeds)))

    def as_before(self, given: Mapping[str, Any]) -> Self:
        """With the old value of each changed default that the user has not `given`."""
        old = {name: v for name, v in self._old_values().items() if given.get(name) is None}
        return self._replace(options=self.options | old)

    def resuming(self, given: Mapping[str, Any], folder: Path) -> Self:
        """The same, but only for the defaults that have changed since this folder's run began."""
        lacked, before = lacked_options(folder), self.as_before(given).options
        if old := {k: before[k] for k in sorted(lacked & before.keys()) if given.get(k) is None}:
            kept = " ".join(typed(name, value) for name, value in old.items())
            warnings.warn(f"{folder} began under older defaults, so it keeps {kept}", stacklevel=1)
        return self._replace(options=self.options | old)

    def _old_values(self) -> Values:
        return {k: v for k, v in old_values(self.as_dict()).items() if k not in self.method.kept}

    def as_dict(self) -> Values:
        return self.experiment.values() | self.options

    def given(self) -> Values:
        return self.experiment.given() | self.method.given(self.options)

    def sources(self) -> dict[str, str]:
        """A checksum for each piece of the user's own code."""
        names = [self.experiment.method, self.options.get("net"), self.experiment.stream]
        found = {name: source_checksum(name) for name in names if name and ":" in name}
        return {name: checksum for name, checksum in found.items() if checksum}

    def name(self) -> str:
        """For a folder. Options at their first defaults play no part, so a name never changes."""
        old = self._old_values()
        given = self.given() | {name: self.options[name] for name in old}
        given = {name: v for name, v in given.items() if name not in old or v != old[name]}
        digest = hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()
        data, method = Path(self.experiment.data).stem, self.experiment.method
        words = [data[:40], str(self.experiment.setting), method[-40:], digest[:10]]
        return re.sub(r"[^\w-]+", "_", "-".join(words))

    def describe(self) -> str:
        """For a person."""
        hidden = {"data", "method", "setting", "eval_every", "eval_steps", "stream"}
        if self.experiment.batch_size == self.method.defaults.get("batch_size", _BATCH_SIZE):
            hidden.add("batch_size")
        preset = self.method.preset(self.options)
        hidden |= {name for name, value in preset.items() if self.options[name] == value}
        given = self.given() | {name: self.options[name] for name in preset}
        details = described({k: v for k, v in given.items() if k not in hidden})
        return title(self.as_dict()) + f" ({details})" * bool(details)


def method_in(values: Mapping[str, Any]) -> Method:
    """The method that some options name, or else that of the run that they continue."""
    name = values.get("method")
    if not name and values.get("continue_from"):
        name = _inherit(Path(str(values["continue_from"])), {})["method"]
    return find_method(Experiment.parse({"method": name}).method)


def title(settings: Mapping[str, Any]) -> str:
    return f"{settings['method']} on {problem_title(settings)}"


def problem_title(settings: Mapping[str, Any]) -> str:
    if settings["setting"] == "own":  # which may not use the default data
        return settings["stream"] + f", {settings['data']}" * (settings["data"] != Experiment.data)
    return f"{settings['data']}, {settings['setting']}"


def _inherit(folder: Path, values: Mapping[str, Any]) -> Values:
    """The given values, over the method and the kind of stream of an earlier run."""
    values = {name: value for name, value in values.items() if value is not None}
    with damaged(folder / "run.json"):
        stored = read_manifest(folder)["settings"]
        usual, name = (
            {name: stored[name] for name in ("setting", "seeds", "batch_size")},
            stored["method"],
        )
    options = find_method(name).options
    kept = defaults(options) | {k: v for k, v in stored.items() if k in ("method", *options)}
    if (
        usual["setting"] == "own"
        or values.keys() & {"stream", "task_column", "task_folders"} - options.keys()
    ):
        del usual["setting"]
    elif values.get("setting", usual["setting"]) == usual["setting"] and stored.get("task_labels"):
        usual["task_labels"] = stored["task_labels"]
    for name in sorted(values.keys() & kept.keys() - _MAY_CHANGE):
        new = options[name].convert(name, values[name]) if name in options else values[name]
        if shown(new) != shown(kept[name]):
            raise InputError(
                f"{flag(name)} is {shown(kept[name])} in {folder}, and a continued run keeps it"
            )
    return usual | kept | values
