"""A method as a run knows it: a function that builds a Learner, and its groups of options."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from ccgjax.base import Learner
from ccgjax.checks import InputError
from ccgjax.data import Stream
from ccgjax.parts.wrappers import averaged, repeated
from ccgjax.runs import groups
from ccgjax.runs.groups import Group
from ccgjax.runs.options import Option, Values, changed, flag, options_of, parameters_of
from ccgjax.runs.problem import Problem

# The built-in methods' parameters whose flags have other names.
_FLAGS = {"replay_size": "replay", "decay": "average"}
#: Options that came after the first release. A user's parameter of such a name stays the user's.
GIVE_WAY = {
    *("callback", "help_all", "rerun_stale", "tensorboard"),
    *("epochs", "stream", "task_column", "task_folders", "task_labels", "task_sizes"),
    *("decimal", "delimiter", "encoding", "max_gradient_norm", "scaling"),
    *("backbone_pace", "mirror", "momentum", "precision", "schedule", "warmup"),
}


@dataclasses.dataclass(frozen=True, eq=False)
class Method:
    """One row of the registry. The builder's parameters that nothing supplies are options too.

    Attributes:
        fixed: arguments for the builder or the groups that are no options.
        defaults: in place of those of the builder, and of `setting` and `batch_size`.
        presets: for each value of its option `preset`, further defaults.
        arrange: changes the stream that it sees.
        raw_inputs: it does its own scaling, and takes missing values.
        trains_among_all: classes, even where it has task labels.
        users_name: the `module:function` of a user's own method.
    """

    builder: Callable[..., Learner[Any]]
    groups: tuple[Group, ...] = ()
    fixed: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    presets: Mapping[str, Values] = dataclasses.field(default_factory=dict)
    arrange: Callable[..., Stream] | None = None
    raw_inputs: bool = False
    trains_among_all: bool = False
    users_name: str | None = None

    @functools.cached_property
    def shared_options(self) -> dict[str, Option]:
        return {
            name: option
            for group in (groups.inputs, *self.groups)
            for name, option in options_of(group).items()
            if (parameter := parameters_of(group)[name]).kind == parameter.KEYWORD_ONLY
            and name not in self.kept
        }

    @functools.cached_property
    def parameters(self) -> dict[str, str]:
        """For each of the builder's parameters that is left to an option, that option's name."""
        supplied = [groups.SUPPLIES.get(group, ()) for group in (groups.inputs, *self.groups)]
        left = [p for p in parameters_of(self.builder) if p not in set(self.fixed).union(*supplied)]
        return {name: name if self.users_name else _FLAGS.get(name, name) for name in left}

    @functools.cached_property
    def options(self) -> dict[str, Option]:
        own = {
            self.parameters[name]: option._replace(default=self.defaults.get(name, option.default))
            for name, option in options_of(self.builder).items()
            if name in self.parameters and self.parameters[name] not in self.shared_options
        }
        return self.shared_options | own

    @functools.cached_property
    def kept(self) -> set[str]:
        """A user's own parameters that have the names of options of a run."""
        return GIVE_WAY & parameters_of(self.builder).keys() if self.users_name else set()

    def preset(self, values: Mapping[str, Any]) -> Values:
        """The further defaults that these values ask for."""
        return self.presets.get(str(values.get("preset")), {})

    def given(self, values: Values) -> Values:
        """The values that name a folder. A user may edit a default, so theirs always count."""
        if self.users_name:
            return {name: value for name, value in values.items() if value is not None}
        return changed(self.options, values)

    def build(
        self,
        values: Values,
        problem: Problem,
        *,
        split_cores: bool = False,
        own_data: bool = False,
        wrap_net: Callable[[Any], Any] | None = None,
    ) -> tuple[Values, Learner[Any]]:
        """Checks the values and fills in those that are unset. Returns them, and the learner."""
        values, arguments = dict(values), dict(self.fixed)
        for name, option in self.parameters.items():
            parameter = parameters_of(self.builder)[name]
            if option in values and values[option] is None:
                if parameter.default is not parameter.empty:
                    values[option] = self.defaults.get(name, parameter.default)
                elif option not in self.shared_options:
                    raise InputError(f"{self.users_name} needs {flag(option)}")
        for group in (groups.inputs, *self.groups):
            known = values | dict.fromkeys(self.kept)
            known |= {**self.fixed, "problem": problem, "split_cores": split_cores}
            known["own_data"] = own_data
            chosen, supplied = _call(group, known)
            values |= {k: v for k, v in chosen.items() if values[k] is None and k not in self.kept}
            arguments |= supplied
        if wrap_net and "net" in arguments:
            arguments["net"] = wrap_net(arguments["net"])
        own = {name: values[option] for name, option in self.parameters.items() if option in values}
        learner = _call(self.builder, arguments | own)
        if not isinstance(learner, Learner):
            kind = type(learner).__name__
            raise InputError(f"{self.users_name} must return a ccgjax.Learner, not {kind}")
        if groups.training in self.groups:
            if values["steps_per_batch"] != 1:
                learner = repeated(learner, values["steps_per_batch"])
            if values["average"] and "average" not in self.parameters.values():
                learner = averaged(learner, values["average"])
        return values, learner

    def widened(self, values: Values, earlier: Problem, later: Problem) -> Values:
        """The values under which a state that was made for one problem can `grow` to another."""
        values = dict(values)
        if groups.divided_by_class in self.groups:
            values["memory"] = values["memory"] // len(earlier.classes) * len(later.classes)
        joins = later.tasks_overlap() and not earlier.tasks_overlap()
        if groups.output_layers in self.groups and joins:
            values["output_layer"] = "shared"
        return values


def _call(function: Callable[..., Any], known: Values) -> Any:
    return function(**{name: known[name] for name in parameters_of(function) if name in known})
