"""The groups of options that methods share.

A group is a pure function. Its keyword-only parameters are its options, and its others read the
problem, or options that came before. It checks them, and returns two dictionaries: the values that
it chose for options that were unset, and the arguments that it supplies to a method's builder.
"""

from collections.abc import Callable
from typing import Any, Literal

import optax

from ccgjax import nets
from ccgjax._fast import backend
from ccgjax.bayes import gaussian_head, shared_covariance_head
from ccgjax.checks import (
    InputError,
    require_at_least,
    require_not_negative,
    require_one_of,
    require_share,
)
from ccgjax.nets.backbones import USUAL_SIZE
from ccgjax.nets.layers import are_images
from ccgjax.nets.own import own_network
from ccgjax.parts.optimisers import clipped, muon
from ccgjax.parts.schedules import scale_by_schedule
from ccgjax.runs.importing import find_object
from ccgjax.runs.options import Values, flag, options_of
from ccgjax.runs.problem import Problem

Supplied = tuple[Values, Values]
Group = Callable[..., Supplied]

_VARIANCE = options_of(gaussian_head)["variance"].default
_NETS: dict[str | None, Values] = {
    "resnet18": {"net": "resnet18", "width": 11, "norm": "instance"},
    "convnet": {"net": "convnet", "width": 32, "norm": "batch"},
    "mlp": {"net": "mlp", "width": 128},
    None: {},
}


def inputs(
    problem: Problem,
    *,
    backbone: str | None = None,
    backbone_size: int | None = None,
    standardise: bool | None = None,
    scaling: Literal["robust", "standard"] | None = None,
    precision: Literal["float32", "bfloat16"] | None = None,
) -> Supplied:
    """For every method. `Preparation` applies these.

    Args:
        backbone: learn from frozen features: resnet18, dinov2-small, vit-base, or a folder of
            their weights.
        backbone_size: its input's pixels a side (default: 224).
        standardise: scale inputs by the training set (default: if they are your own floats).
        scaling: robust scales a column by rank if it has wild values (default: robust).
        precision: of the network's arithmetic. Its weights stay float32 (default: float32).
    """
    num_tasks = len(problem.tasks) if problem.task_labels else None
    sizes = {"num_classes": len(problem.classes), "batch_size": problem.batch_size}
    return {}, sizes | {"num_tasks": num_tasks}


def network(
    problem: Problem,
    backbone: str | None,
    backbone_size: int | None,
    precision: str | None,
    split_cores: bool,
    augment: str | None,
    learning_rate: float | None,
    *,
    net: Literal["resnet18", "convnet", "mlp"] | str | None = None,
    width: int | None = None,
    norm: Literal["instance", "batch", "layer"] | None = None,
    fine_tune: bool = False,
    backbone_pace: Literal["slow", "same"] | None = None,
    mirror: bool | None = None,
) -> Supplied:
    """The embedding of a gradient method.

    Args:
        net: the embedding, which may be your own as module:name (default: mlp, or for images
            resnet18; convnet in deepccg-plus).
        width: the first layer's width (default: 11 for resnet18, 32 for convnet, 128 for mlp).
        norm: the normalisation (default: instance for resnet18, batch for convnet).
        fine_tune: train the backbone as the embedding.
        backbone_pace: in fine-tuning, beside the output layer's (default: slow, but same if a
            --learning-rate is given).
        mirror: predict from the mean embedding of each image and its mirror image.
    """
    if fine_tune and not backbone:
        raise InputError("--fine-tune needs a --backbone")
    if backbone_pace and not fine_tune:
        raise InputError("--backbone-pace needs --fine-tune")
    kind = None if fine_tune else net or ("resnet18" if are_images(problem.form.shape) else "mlp")
    if ":" not in (kind or ":"):
        require_one_of("--net", kind, filter(None, _NETS))
    usual = _NETS.get(kind, {"net": net, "width": None})
    given = {k: v for k, v in {"net": net, "width": width, "norm": norm}.items() if v is not None}
    for name in sorted(given.keys() - usual.keys()):
        raise InputError(f"{flag(name)} does not apply to {kind or 'a --fine-tune backbone'}")
    chosen = usual | given
    require_at_least(1, width=given.get("width", 1))
    if kind is None:
        built: Any = nets.pretrained(str(backbone), size=backbone_size or USUAL_SIZE)
        chosen["backbone_pace"] = backbone_pace or ("slow" if learning_rate is None else "same")
    elif ":" in kind:
        built = own_network(kind, find_object(kind), problem.form.shape, width)
    elif kind == "mlp":
        built = nets.MLP((chosen["width"],) * 2)
    else:
        built = (nets.ConvNet if kind == "convnet" else nets.ResNet18)(
            chosen["width"], chosen["norm"]
        )
    built = nets.mixed_precision(built) if precision == "bfloat16" else built
    built = nets.slowed(built) if chosen.get("backbone_pace") == "slow" else built
    built = nets.split_over_cores(built) if split_cores and "norm" in chosen else built
    built = nets.mirrored(built) if mirror else built
    return chosen, {"net": built if augment in (None, "none") else nets.augmented(built, augment)}  # type: ignore[arg-type]


def training(
    net: str | None,
    backbone_pace: str | None,
    own_data: bool,
    sgd_rate: float = 0.1,
    mlp_sgd_rate: float | None = None,
    *,
    optimiser: Literal["sgd", "adam", "muon"] | None = None,
    learning_rate: float | None = None,
    momentum: float | None = None,
    schedule: Literal["constant", "cosine"] | None = None,
    warmup: float | None = None,
    weight_decay: float | None = None,
    max_gradient_norm: float | None = None,
    augment: Literal["none", "crop", "crop-flip", "zoom-flip", "strong"] | None = None,
    average: float | None = None,
    steps_per_batch: int = 1,
) -> Supplied:
    """The steps of a gradient method.

    Args:
        optimiser: what takes the steps (default: sgd; muon in deepccg-plus; adam in mkd, and
            with --fine-tune).
        learning_rate: its step size (default: 0.1 for sgd, but 0.2 in multitask and 0.01 for
            deepccg's mlp; 0.002 for adam, but 0.0005 in mkd; 0.01 for muon; a hundredth of these
            with --backbone-pace same).
        momentum: of sgd or muon, or adam's β₁ (default: 0 for sgd, and otherwise 0.9).
        schedule: of the rate over the whole stream (default: constant).
        warmup: the share of the steps over which the rate rises (default: 0, or 0.05 with cosine).
        weight_decay: a step shrinks the weights by this times the rate.
        max_gradient_norm: clip a longer gradient; 0: never (default: 5 for sgd on an mlp with your
            own data, and otherwise 0).
        augment: change the images at random in training (default: none; crop-flip in deepccg-plus).
        average: predict with weights averaged at this decay, as 0.995.
        steps_per_batch: optimiser steps on each batch.
    """
    sgd_rate = mlp_sgd_rate if mlp_sgd_rate and net == "mlp" else sgd_rate
    optimiser = optimiser or ("adam" if backbone_pace == "slow" else None)
    usual = {"adam": 0.002, "muon": 0.01}.get(optimiser or "sgd", sgd_rate)
    rate = (
        usual / (100 if backbone_pace == "same" else 1) if learning_rate is None else learning_rate
    )
    if rate <= 0:
        raise InputError(f"--learning-rate must be positive, not {rate}")
    require_share("[)", **{"--average": average or 0})
    require_at_least(1, **{"--steps-per-batch": steps_per_batch})
    require_not_negative(weight_decay=(decay := weight_decay or 0))
    require_share("[)", **{"--momentum": momentum or 0, "--warmup": warmup or 0})
    first_moment = 0.9 if momentum is None else momentum
    if optimiser == "muon":
        built = muon(rate, weight_decay=decay, momentum=first_moment)
    elif optimiser == "adam":
        built = optax.adamw(rate, first_moment, b2=0.99, weight_decay=decay)
    else:
        built = optax.sgd(rate, momentum or None)
        built = optax.chain(optax.add_decayed_weights(decay), built) if decay else built
    if (cosine := schedule == "cosine") or warmup:
        built = optax.chain(built, scale_by_schedule(0.05 if warmup is None else warmup, cosine))
    if max_gradient_norm is None and own_data and net == "mlp" and optimiser in (None, "sgd"):
        max_gradient_norm = 5.0  # nothing in an MLP damps the step that an unusual row gives
    require_not_negative(**{"--max-gradient-norm": max_gradient_norm or 0})
    built = clipped(built, max_gradient_norm) if max_gradient_norm else built
    chosen = {"optimiser": optimiser, "learning_rate": rate, "max_gradient_norm": max_gradient_norm}
    return chosen, {"optimiser": built, "optimizer": built}


def plus_recipe(
    problem: Problem, fine_tune: bool, *, preset: Literal["small", "large"] = "small"
) -> Supplied:
    """What deepccg-plus trains with, unless it is told otherwise.

    Args:
        preset: large sets other defaults, for the best class-incremental accuracy on images.
    """
    if preset == "large" and (fine_tune or not are_images(problem.form.shape)):
        raise InputError("--preset large is for learning from images, with no --backbone")
    usual = {"optimiser": "adam" if fine_tune else "muon"}
    images = {"augment": "crop-flip", "net": None if fine_tune else "convnet"}
    return usual | images if are_images(problem.form.shape) else usual, {}


def mkd_recipe(optimiser: str | None, fine_tune: bool) -> Supplied:
    """The authors' optimiser and rate."""
    rate = 0.0005 if optimiser in (None, "adam") and not fine_tune else None
    return {"optimiser": "adam", "learning_rate": rate}, {}


def one_memory(problem: Problem, *, memory: int | None = None) -> Supplied:
    """A memory that all classes share.

    Args:
        memory: stored examples in all (default: 10 a class).
    """
    memory = 10 * len(problem.classes) if memory is None else memory
    require_at_least(1, **{"--memory": memory})
    return {"memory": memory}, {"memory_size": memory}


def divided_by_class(problem: Problem, memory: int) -> Supplied:
    """Gives each class its own share of that memory."""
    if memory < (classes := len(problem.classes)):
        raise InputError(
            f"this method stores examples of every class, so with {classes} classes --memory "
            f"must be at least {classes}, not {memory}"
        )
    return {}, {"memory_per_class": memory // classes}


def output_layers(
    problem: Problem, *, output_layer: Literal["per-task", "shared"] = "per-task"
) -> Supplied:
    """The linear layers of a classifier.

    Args:
        output_layer: one for each task, or one for all. It matters only where tasks share classes.
    """
    # Unless tasks overlap, one masked layer is the same model as one a task, and smaller.
    separate = output_layer == "per-task" and problem.tasks_overlap()
    return {}, {"num_tasks": len(problem.tasks) if separate else None}


def covariance(*, shrinkage: float | None = None) -> Supplied:
    """For the Gaussian classifiers.

    Args:
        shrinkage: the weight of an isotropic covariance against the estimate (default: by method).
    """
    return {}, {}


def gaussians(
    problem: Problem,
    net: str | None,
    memory: int,
    replay: int,
    shrinkage: float | None,
    *,
    head: Literal["isotropic", "shared"] = "isotropic",
    variance: float | Literal["exact"] = _VARIANCE,
) -> Supplied:
    """DeepCCG's model on the embedding.

    Args:
        head: the Gaussians' covariance.
        variance: the isotropic head's, in Eq. 2.
    """
    other = "variance" if head == "shared" else "shrinkage"
    if {"variance": variance != _VARIANCE, "shrinkage": shrinkage is not None}[other]:
        raise InputError(f"--{other} does not apply to --head {head}")
    if head == "shared":
        usual = options_of(shared_covariance_head)["shrinkage"].default
        built = shared_covariance_head(shrinkage := usual if shrinkage is None else shrinkage)
    else:
        built = gaussian_head(None if variance == "exact" else variance)
    one_task = memory // len(problem.classes) * (task_size := max(map(len, problem.tasks)))
    chunk = one_task if problem.task_labels and one_task <= 100 else 50
    if net == "mlp" or not backend.tuning().cpu_kernels:
        chunk = min(one_task * (replay + 1), 1000)  # a whole step at once, if it fits
    return {"shrinkage": shrinkage}, {"head": built, "embed_size": chunk, "task_size": task_size}


#: The builders' parameters that groups supply, and that therefore are no options.
SUPPLIES: dict[Group, tuple[str, ...]] = {
    inputs: ("num_classes", "num_tasks", "batch_size"),
    network: ("net",),
    training: ("optimiser", "optimizer"),
    one_memory: ("memory_size",),
    divided_by_class: ("memory_per_class",),
    gaussians: ("head", "embed_size", "task_size"),
}
