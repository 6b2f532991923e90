"""From flags to complete settings. Nothing here reads a run's folder, or builds an object.

`resolve` settles all that the flags decide. What depends on the data too stays None until
`complete` has the Problem.
"""

import dataclasses
import functools
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from ccgjax.checks import InputError, require_one_of
from ccgjax.data import blurry
from ccgjax.data.sources import is_path
from ccgjax.nets.backbones import USUAL_SIZE
from ccgjax.settings import groups
from ccgjax.settings.experiment import Experiment
from ccgjax.settings.importing import source_checksum
from ccgjax.settings.method import Method
from ccgjax.settings.options import (
    Values,
    call_with,
    changed,
    described,
    flag,
    parameters_of,
    parsed,
    shown,
    unqualified,
)
from ccgjax.settings.problem import Problem
from ccgjax.settings.registry import EXACT_METHOD, METHODS, find_method

# A continued run keeps its method's options, since its state depends on them, but for these.
_MAY_CHANGE = {"precision", "learning_rate", "replay", "augment", "steps_per_batch", "max_bytes"}
_MAY_CHANGE |= {"max_gradient_norm", "forgetting", "memory", "neighbours", "priors"}
_BATCH_SIZE = 10


@dataclasses.dataclass(frozen=True)
class Settings:
    """Everything that decides a run's result.

    Attributes:
        values: every option's. A method's own have keys such as "method.replay".
        given: the keys of those that the user gave.
        kept: the keys of those that stay as a stored run has them, whatever today's default is.
    """

    method: Method
    values: Values
    given: frozenset[str] = frozenset()
    kept: frozenset[str] = frozenset()

    @functools.cached_property
    def experiment(self) -> Experiment:
        return Experiment(**{name: self.values[name] for name in Experiment.options()})

    @property
    def has_network(self) -> bool:
        """Whether the method trains one. A frozen backbone does not count."""
        return "net" in self.values

    @property
    def needs_boundaries(self) -> bool:
        """Whether its batches must mark where tasks begin and end."""
        return self.method.boundaries or self["schedule_by"] == "task"

    @property
    def is_exact(self) -> bool:
        return self["method"] == EXACT_METHOD

    @property
    def prefers_cpu(self) -> bool:
        """Whether it has a pruned forest, which unlike an exact one is slower on a GPU."""
        return self.method.row_by_row and self[self.method.key("cutoff")] != 0

    def __getitem__(self, key: str) -> Any:
        """None for an option that the method does not have."""
        return self.values.get(key)

    def as_json(self) -> dict[str, Any]:
        return {"settings": self.values, "given": sorted(self.given)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        method = find_method(stored["settings"]["method"])
        values = parsed(method.settings, stored["settings"])
        return cls(method, values, frozenset(stored["given"]))

    def as_flags(self) -> Values:
        """By the names of the flags, as results and reports show them."""
        return unqualified(self.values)

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """With some values changed, unless they are kept."""
        free = {key: value for key, value in values.items() if key not in self.kept}
        return dataclasses.replace(self, values=self.values | free)

    def overridden(self, **flags: Any) -> Self:
        """With some values changed, even if they are kept."""
        values = {self.method.key(name): value for name, value in flags.items()}
        return dataclasses.replace(self, values=self.values | values)

    def with_seeds(self, seeds: Sequence[int]) -> Self:
        values, given = self.values | {"seeds": tuple(seeds)}, self.given | {"seeds"}
        return dataclasses.replace(self, values=values, given=given)

    def keeping(self, stored: Mapping[str, Any]) -> Self:
        """With these stored values in place of today's defaults."""
        options = self.method.settings
        kept = {k: v for k, v in parsed(options, stored).items() if k in stored}
        return dataclasses.replace(self, values=self.values | kept, kept=frozenset(kept))

    def changed(self) -> Values:
        """The flags that are not at their defaults."""
        return unqualified(changed(self.method.settings, self.values))

    def sources(self) -> dict[str, str]:
        """A checksum for each piece of the user's own code."""
        found = {name: source_checksum(name) for name in code_in(self.values)}
        return {name: checksum for name, checksum in found.items() if checksum}

    def name(self) -> str:
        """For a folder. Only what was given counts, so a change of default moves no run."""
        given = {key: self.values[key] for key in self.given}
        digest = hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()
        words = [Path(given.get("data", "run")).stem[:40], given.get("setting")]
        words += [given.get("method", "")[-40:], digest[:10]]
        return re.sub(r"[^\w-]+", "_", "-".join(filter(None, words)))

    def describe(self) -> str:
        """For a person."""
        hidden = {"data", "method", "setting", "eval_every", "eval_steps", "stream"}
        if self["batch_size"] == _usual_batch_size(self):
            hidden.add("batch_size")
        if self["adapter"] == self.method.defaults.get("adapter"):
            hidden.add("adapter")
        flags, preset = self.as_flags(), unqualified(self.method.preset(self.values))
        hidden |= {name for name, value in preset.items() if flags[name] == value}
        shown = self.changed() | {name: flags[name] for name in preset}
        details = described({k: v for k, v in shown.items() if k not in hidden})
        return title(self.values) + f" ({details})" * bool(details)


def resolve(
    flags: Mapping[str, Any], earlier: Mapping[str, Any] | None = None, usual: str | None = None
) -> Settings:
    """Checks the flags, and fills in what they imply.

    Args:
        flags: by name.
        earlier: the stored values of the run that this one continues, if there is one.
        usual: the method to use if neither names one.
    """
    flags = {name: value for name, value in flags.items() if value is not None}
    name = Experiment.parse(
        {"method": flags.get("method", (earlier or {}).get("method", usual))}
    ).method
    method, given = find_method(name), {}
    for option, value in flags.items():
        if (key := method.key(option)) not in method.settings:
            if takers := [k for k, other in METHODS.items() if option in other.options]:
                which = name + ", the default for this data" * (
                    "method" not in flags and not earlier
                )
                raise InputError(
                    f"{flag(option)} does not apply to {which}; --method {takers[0]} takes it"
                )
            require_one_of("option", option, unqualified(method.settings))
        given[key] = method.settings[key].convert(option, value)

    chosen = (_inherited(method, earlier, given) if earlier else {"method": name}) | given
    values = parsed(method.settings, method.preset(chosen) | chosen)
    # The defaults in a user's function are the user's words too.
    own = [key for key in method.parameters.values() if values.get(key) is not None]
    settings = Settings(method, values, frozenset([*given, *(own if method.users_name else ())]))
    settings = settings.with_values(_implied(settings))
    settings.experiment.check()
    return settings


def resolve_without_data(flags: Mapping[str, Any]) -> Settings:
    """As `resolve`, for a classifier that is handed its rows and has no stream."""
    return resolve({"data": "arrays/", "setting": "as-given", **flags})


def complete(settings: Settings, problem: Problem) -> Settings:
    """Checks the values against the problem, and fills in those that depend on it."""
    method = settings.method
    for name, key in method.parameters.items():
        if key in settings.values and settings[key] is None:
            if (parameter := parameters_of(method.builder)[name]).default is not parameter.empty:
                settings = settings.with_values({key: method.default_of(name)})
            elif key not in method.shared_options:
                raise InputError(f"{method.users_name} needs {flag(key)}")
    for group in method.all_groups:
        chosen = call_with(group, {**settings.values, **method.fixed, "problem": problem})
        settings = settings.with_values({k: v for k, v in chosen.items() if settings[k] is None})
    return settings


def widened(settings: Settings, earlier: Problem, later: Problem) -> Settings:
    """The settings under which a state that was made for one problem can `grow` to another."""
    values, method = {}, settings.method
    by_class = groups.one_memory in method.groups and "memory_size" not in method.defaults
    if by_class and "memory" not in settings.given:  # each class keeps its share
        share = max(settings["memory"] // earlier.capacity, 1)
        values["memory"] = settings["memory"] + share * (later.capacity - earlier.capacity)
    if method.first_width and later.form.shape != earlier.form.shape:
        key = method.key(method.first_width)
        values[key] = settings[key] or earlier.form.shape[0]
    joins = later.tasks_overlap() and not earlier.tasks_overlap()
    if groups.output_layers in settings.method.groups and joins:
        values["output_layer"] = "shared"
    return settings.with_values(values)


def code_in(values: Mapping[str, Any]) -> list[str]:
    """The pieces of a user's code that these values name."""
    names = (values.get(key) for key in ("method", "net", "stream"))
    return [name for name in names if isinstance(name, str) and ":" in name]


def title(settings: Mapping[str, Any]) -> str:
    return f"{settings['method']} on {problem_title(settings)}"


def problem_title(settings: Mapping[str, Any]) -> str:
    if settings["setting"] == "own":  # which may not use the default data
        return settings["stream"] + f", {settings['data']}" * (settings["data"] != Experiment.data)
    return f"{settings['data']}, {settings['setting']}"


def _implied(settings: Settings) -> Values:
    """The defaults that depend on other options."""
    experiment, defaults = settings.experiment, settings.method.defaults
    usual = "class-incremental" if is_path(experiment.data) else "disjoint"
    asks_for_tasks = experiment.tasks or experiment.task_sizes or experiment.class_order
    asks_for_tasks = asks_for_tasks or experiment.class_seed is not None
    usual = usual if asks_for_tasks or experiment.blur else defaults.get("setting", usual)
    prequential = experiment.setting == "prequential" and settings.method.prequential_batch_size
    values = {
        "setting": experiment.usual_setting() or usual,
        "batch_size": prequential or _usual_batch_size(settings),
        "backbone_size": settings["backbone"] and USUAL_SIZE,
    }
    if "memory_size" in defaults:
        values["memory"] = defaults["memory_size"]
    if "adapter" in defaults and settings["backbone"] and not settings["fine_tune"]:
        values["adapter"] = defaults["adapter"]
    return {key: value for key, value in values.items() if settings[key] is None}


def _usual_batch_size(settings: Settings) -> int:
    if settings["setting"] == "si-blurry":  # where it decides when every method is scored
        return blurry.BATCH_SIZE
    return settings.method.defaults.get("batch_size", _BATCH_SIZE)


def _inherited(method: Method, earlier: Mapping[str, Any], given: Values) -> Values:
    """The method and the kind of stream of an earlier run."""

    def require_kept(key: str, old: Any) -> None:
        if shown(given.get(key, old)) != shown(old):
            raise InputError(
                f"{flag(key)} is {shown(old)} in {given['continue_from']}, "
                "and a continued run keeps it"
            )

    require_kept("method", earlier["method"])
    old = parsed(method.settings, earlier)
    kept = {key: value for key, value in old.items() if key not in Experiment.options()}
    for key in sorted(kept.keys() - map(method.key, _MAY_CHANGE)):
        require_kept(key, kept[key])
    if isinstance(size := given.get(key := method.key("memory")), int) and size < (
        old[key] if isinstance(old[key], int) else 0
    ):
        raise InputError(f"--memory is {old[key]} in {given['continue_from']}, and can only grow")
    stream = ["method", "seeds", "batch_size"]
    if old["setting"] != "own" and not given.keys() & {"stream", "task_column", "task_folders"}:
        same = given.get("setting", old["setting"]) == old["setting"]
        stream += ["setting", "task_labels", "task_column", "task_folders"] * same
    return {key: old[key] for key in stream} | kept
