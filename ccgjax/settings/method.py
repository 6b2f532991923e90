"""A method as a run knows it: a function that builds a Learner, and its options."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from ccgjax.base import Learner
from ccgjax.data import Stream
from ccgjax.settings import groups
from ccgjax.settings.experiment import Experiment
from ccgjax.settings.groups import Group
from ccgjax.settings.options import OWN, Option, Values, options_of, parameters_of

# The built-in methods' parameters whose flags have other names.
_FLAGS = {"replay_size": "replay", "decay": "average"}
# A user's parameter of such a name reads the option that shaped its `net` or its `optimiser`.
_USERS_MAY_READ = ("learning_rate", "weight_decay", "width", "augment")


@dataclasses.dataclass(frozen=True, eq=False)
class Method:
    """One row of the registry. The builder's parameters that no group supplies are its own options.

    Attributes:
        fixed: arguments for the builder or the groups that are no options.
        defaults: in place of those of the builder, and of `setting`, `batch_size` and `adapter`.
        presets: for each value of its option `preset`, further defaults.
        arrange: changes the stream that it sees.
        boundaries: it must be told where tasks begin and end, even without task labels.
        raw_inputs: it does its own scaling, and takes missing values.
        row_by_row: it learns one row after another, whatever the batch.
        trains_among_all: classes, even where it has task labels.
        when_opened: own options that do not hold for a stored state, such as a limit on its size.
        first_width: an own option that is set to the number of inputs before a model gains more.
        prequential_batch_size: the default there, where a batch is predicted before it is learnt.
        users_name: the `module:function` of a user's own method.
    """

    builder: Callable[..., Learner[Any]]
    groups: tuple[Group, ...] = ()
    fixed: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    presets: Mapping[str, Values] = dataclasses.field(default_factory=dict)
    arrange: Callable[..., Stream] | None = None
    boundaries: bool = False
    raw_inputs: bool = False
    row_by_row: bool = False
    trains_among_all: bool = False
    when_opened: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    first_width: str | None = None
    prequential_batch_size: int | None = None
    users_name: str | None = None

    @property
    def all_groups(self) -> tuple[Group, ...]:
        return (groups.inputs, *self.groups)

    @functools.cached_property
    def shared_options(self) -> dict[str, Option]:
        return {
            name: option
            for group in self.all_groups
            for name, option in options_of(group).items()
            if (parameter := parameters_of(group)[name]).kind == parameter.KEYWORD_ONLY
        }

    @functools.cached_property
    def parameters(self) -> dict[str, str]:
        """For each of the builder's parameters that is left to an option, that option's key."""
        supplied = set(self.fixed).union(*(groups.SUPPLIES.get(g, ()) for g in self.all_groups))

        def key(parameter: str) -> str:
            name = parameter if self.users_name else _FLAGS.get(parameter, parameter)
            may_read = name in _USERS_MAY_READ or not self.users_name
            return name if name in self.shared_options and may_read else OWN + name

        return {name: key(name) for name in parameters_of(self.builder) if name not in supplied}

    @functools.cached_property
    def own_options(self) -> dict[str, Option]:
        """By their flags. Such a flag means the method's option, whatever else has its name."""
        return {
            key.removeprefix(OWN): option._replace(default=self.defaults.get(name, option.default))
            for name, option in options_of(self.builder).items()
            if (key := self.parameters.get(name, "")).startswith(OWN)
        }

    @property
    def options(self) -> dict[str, Option]:
        """What the flags mean, beyond those of the experiment."""
        return self.shared_options | self.own_options

    @functools.cached_property
    def settings(self) -> dict[str, Option]:
        """Every option of a run of this method, by its key."""
        own = {OWN + name: option for name, option in self.own_options.items()}
        return Experiment.options() | self.shared_options | own

    def key(self, flag: str) -> str:
        return OWN + flag if flag in self.own_options else flag

    def default_of(self, parameter: str) -> Any:
        """For one of the builder's. None if it has none."""
        own = parameters_of(self.builder)[parameter]
        return self.defaults.get(parameter, None if own.default is own.empty else own.default)

    def preset(self, values: Mapping[str, Any]) -> Values:
        """The further defaults that these values ask for, by key."""
        chosen = self.presets.get(str(values.get("preset")), {})
        return {self.key(name): value for name, value in chosen.items()}
