"""From complete settings to a learner. Nothing here chooses a value.

For each group of options, a function makes the arguments that it supplies to a method's builder.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import optax

from ccgjax import nets
from ccgjax._fast import backend
from ccgjax._fast.devices import Devices, summing_over_devices
from ccgjax.base import Learner
from ccgjax.bayes import gaussian_head, shared_covariance_head
from ccgjax.checks import InputError, is_on
from ccgjax.nets.own import own_network
from ccgjax.nets.scaling import scaling_its_inputs
from ccgjax.parts.optimisers import TINY, clipped, muon
from ccgjax.parts.schedules import scale_by_schedule
from ccgjax.parts.tasks import restarted
from ccgjax.parts.wrappers import averaged, repeated
from ccgjax.settings import groups
from ccgjax.settings.experiment import Experiment
from ccgjax.settings.groups import Group
from ccgjax.settings.importing import find_object
from ccgjax.settings.options import Values, call_with
from ccgjax.settings.problem import Problem
from ccgjax.settings.resolve import Settings, code_in


def build(
    settings: Settings, problem: Problem, *, devices: Devices = (), scaler_inside: bool = False
) -> Learner[Any]:
    """The same options give the same learner again, so that its programs need no new compiling.

    Args:
        settings: complete ones.
        problem: what it is to learn.
        devices: to split the rows of each step over.
        scaler_inside: its network scales the inputs, so that its memory holds them raw.
    """

    def make() -> Learner[Any]:
        return builder(settings, problem, devices=devices, scaler_inside=scaler_inside)()

    code = code_in(settings.values | {"stream": None})
    if (
        settings["fine_tune"]
        or settings["adapter"]
        or not all(name.startswith("object:") for name in code)
    ):
        return make()  # a file or a function may have changed since
    try:
        hash(modules := tuple(map(find_object, code)))
    except TypeError:
        return make()
    options = {k: v for k, v in settings.values.items() if k not in Experiment.options()}
    sizes = (
        problem.capacity,
        problem.batch_size,
        problem.form.shape,
        len(problem.tasks),
        problem.columns,
    )
    tasks = max(map(len, problem.tasks)), problem.task_labels, problem.tasks_overlap()
    how = devices, scaler_inside, backend.tuning()
    slot = _slot_for(repr((settings["method"], options, sizes, tasks, how)), *modules)
    slot[:] = slot or [make()]
    return slot[0]


@functools.lru_cache(maxsize=32)
def _slot_for(*key: object) -> list[Learner[Any]]:
    return []


def builder(
    settings: Settings, problem: Problem, *, devices: Devices = (), scaler_inside: bool = False
) -> Callable[..., Learner[Any]]:
    """`build`, as a function of any continuous options, by key. They may be tracers."""
    method = settings.method
    how = {**method.fixed, "problem": problem, "devices": devices, "scaler_inside": scaler_inside}
    how |= {"made_for_adapters": "adapter" in method.defaults}
    how |= {"replay": settings[method.key("replay")]}
    # Here, so that a backbone's weights are read once, and not while tracing.
    net = call_with(_network, settings.values | how) if groups.network in method.groups else {}

    def with_options(**options: Any) -> Learner[Any]:
        varied, arguments = dataclasses.replace(settings, values=settings.values | options), net
        for group in filter(_MAKERS.__contains__, method.all_groups):
            arguments = arguments | call_with(_MAKERS[group], varied.values | how)
        learner = _wrapped(varied, arguments)
        # A network splits its own rows.
        return learner if net or len(devices) < 2 else summing_over_devices(learner, devices)

    return with_options


def _wrapped(settings: Settings, arguments: Values) -> Learner[Any]:
    method = settings.method
    own = {name: settings[key] for name, key in method.parameters.items() if key in settings.values}
    learner = call_with(method.builder, {**method.fixed, **arguments, **own})
    if not isinstance(learner, Learner):
        kind = type(learner).__name__
        raise InputError(f"{method.users_name} must return a ccgjax.Learner, not {kind}")
    if (settings["steps_per_batch"] or 1) != 1:
        learner = repeated(learner, settings["steps_per_batch"])
    if settings["schedule_by"] == "task":
        learner = restarted(learner)
    if is_on(settings["average"]) and "average" not in method.parameters.values():
        learner = averaged(learner, settings["average"])
    return learner


def _sizes(problem: Problem) -> Values:
    tasks = len(problem.tasks) if problem.task_labels else None
    return {"num_classes": problem.capacity, "batch_size": problem.batch_size, "num_tasks": tasks}


def _network(
    problem: Problem,
    net: str | None,
    width: Any,
    norm: Any,
    backbone: Any,
    backbone_size: Any,
    backbone_pace: str | None,
    adapter: Any,
    adapter_size: int | None,
    made_for_adapters: bool,
    precision: str | None,
    mirror: bool | None,
    augment: Any,
    devices: Devices,
    scaler_inside: bool,
) -> Values:
    if adapter:
        built: Any = nets.adapted(backbone, adapter, size=backbone_size, adapter_size=adapter_size)
    elif net is None:
        built = nets.pretrained(backbone, size=backbone_size)
    elif ":" in net:
        built = own_network(net, find_object(net), problem.form.shape, width)
    elif net == "mlp":
        built = nets.MLP((width, width))
    else:
        built = (nets.ConvNet if net == "convnet" else nets.ResNet18)(width, norm)
    for wanted, wrap in [
        (precision == "bfloat16", nets.mixed_precision),
        (backbone_pace == "slow", nets.slowed),
        # Other methods need the length of features that their rates suit.
        (adapter and not made_for_adapters, functools.partial(nets.slowed, factor=1)),
        (len(devices) > 1, functools.partial(nets.split_over_devices, devices=devices)),
        (mirror, nets.mirrored),
        (augment not in (None, "none"), functools.partial(nets.augmented, change=augment)),
        (scaler_inside, scaling_its_inputs),
    ]:
        built = wrap(built) if wanted else built
    return {"net": built}


def _optimiser(
    optimiser: str | None,
    learning_rate: float,
    momentum: float | None,
    beta2: float | None,
    schedule: str | None,
    warmup: float | None,
    weight_decay: float | None,
    max_gradient_norm: float | None,
) -> Values:
    decay = 0 if weight_decay is None else weight_decay
    first_moment = 0.9 if momentum is None else momentum
    if optimiser == "muon":
        built = muon(learning_rate, weight_decay=decay, momentum=first_moment)
    elif optimiser == "adam":
        second_moment = 0.99 if beta2 is None else beta2
        built = optax.adamw(
            learning_rate, first_moment, second_moment, eps_root=TINY, weight_decay=decay
        )
    else:
        built = optax.sgd(learning_rate, momentum if is_on(momentum) else None)
        built = optax.chain(optax.add_decayed_weights(decay), built) if is_on(decay) else built
    if (cosine := schedule == "cosine") or is_on(warmup):
        built = optax.chain(built, scale_by_schedule(0.05 if warmup is None else warmup, cosine))
    if max_gradient_norm is not None and is_on(max_gradient_norm):
        built = clipped(built, max_gradient_norm)
    return {"optimiser": built}


def _output_layers(problem: Problem, output_layer: str) -> Values:
    # Unless tasks overlap, one masked layer is the same model as one a task, and smaller.
    separate = output_layer == "per-task" and problem.tasks_overlap()
    return {"num_tasks": len(problem.tasks) if separate else None}


def _gaussians(
    problem: Problem,
    net: str | None,
    memory: int,
    replay: int,
    head: str,
    shrinkage: float,
    variance: Any,
) -> Values:
    if head == "shared":
        built = shared_covariance_head(shrinkage)
    else:
        built = gaussian_head(None if variance == "exact" else variance)
    one_task = memory // problem.capacity * (task_size := max(map(len, problem.tasks)))
    chunk = one_task if problem.task_labels and one_task <= 100 else 50
    if net == "mlp" or not backend.tuning().cpu_kernels:
        chunk = min(one_task * (replay + 1), 1000)  # a whole step at once, if it fits
    return {"head": built, "embed_size": chunk, "task_size": task_size}


_MAKERS: dict[Group, Callable[..., Values]] = {
    groups.inputs: _sizes,
    groups.blended: lambda problem: {"columns": problem.columns},
    groups.training: _optimiser,
    groups.output_layers: _output_layers,
    groups.one_memory: lambda memory: {"memory_size": memory},
    groups.divided_by_class: lambda problem, memory: {
        "memory_per_class": memory // problem.capacity
    },
    groups.gaussians: _gaussians,
}
