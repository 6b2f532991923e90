"""The groups of options that methods share.

A group is a pure function. Its keyword-only parameters are its options, and its others read the
problem, or options that came before. It checks them, and returns the values that it chooses for
those that are unset. One that stays None is off. `build` makes the objects.
"""

from collections.abc import Callable
from typing import Literal

from ccgjax.bayes import gaussian_head, shared_covariance_head
from ccgjax.checks import (
    InputError,
    require_at_least,
    require_not_negative,
    require_one_of,
    require_share,
)
from ccgjax.data.sources import BUILT_IN
from ccgjax.nets.adapters import SIZES, Adapter
from ccgjax.nets.layers import are_images
from ccgjax.parts.augmentation import Recipe
from ccgjax.settings.options import Values, flag, options_of
from ccgjax.settings.problem import Problem

Group = Callable[..., Values]

_VARIANCE = options_of(gaussian_head)["variance"].default
_NETS: dict[str | None, Values] = {
    "resnet18": {"net": "resnet18", "width": 11, "norm": "instance"},
    "convnet": {"net": "convnet", "width": 32, "norm": "batch"},
    "mlp": {"net": "mlp", "width": 128},
    None: {},
}


def inputs(
    *,
    backbone: str | None = None,
    backbone_size: int | None = None,
    standardise: bool | None = None,
    scaling: Literal["robust", "standard"] | None = None,
    precision: Literal["float32", "bfloat16"] | None = None,
) -> Values:
    """For every method. An `Encoding` applies these.

    Args:
        backbone: learn from its features: a name such as dinov2-small, owner/name, a folder.
        backbone_size: its input's pixels a side (default: 224).
        standardise: scale inputs by the training set (default: if they are your own floats).
        scaling: robust scales a column by rank if it has wild values (default: robust).
        precision: of the network's arithmetic. Its weights stay float32 (default: float32).
    """
    return {}


def network(
    problem: Problem,
    backbone: str | None,
    learning_rate: float | None,
    *,
    net: Literal["resnet18", "convnet", "mlp"] | str | None = None,
    width: int | None = None,
    norm: Literal["instance", "batch", "layer"] | None = None,
    fine_tune: bool = False,
    backbone_pace: Literal["slow", "same"] | None = None,
    adapter: Adapter | None = None,
    adapter_size: int | None = None,
    mirror: bool | None = None,
) -> Values:
    """The embedding of a gradient method.

    Args:
        net: the embedding, which may be your own as module:name (default: mlp, or for images
            resnet18; convnet in deepccg-plus).
        width: the first layer's width (default: 11 for resnet18, 32 for convnet, 128 for mlp).
        norm: the normalisation (default: instance for resnet18, batch for convnet).
        fine_tune: train the backbone as the embedding.
        backbone_pace: in fine-tuning, beside the output layer's (default: slow, but same if a
            --learning-rate is given).
        adapter: train only this inside the backbone (default: none, but in a method made for one).
        adapter_size: its rank or tokens (default: 16 for lora, 20 for prefix, 64 for bottleneck,
            10 for prompt).
        mirror: predict from the mean embedding of each image and its mirror image.
    """
    trained = "--fine-tune" if fine_tune else adapter and "--adapter"
    if trained and not backbone:
        raise InputError(f"{trained} needs a --backbone")
    if fine_tune and adapter:
        raise InputError("--fine-tune trains the whole backbone, but --adapter freezes it")
    if adapter_size is not None and not adapter:
        raise InputError("--adapter-size needs an --adapter")
    if backbone_pace and not fine_tune:
        raise InputError("--backbone-pace needs --fine-tune")
    kind = None if trained else net or ("resnet18" if are_images(problem.form.shape) else "mlp")
    if ":" not in (kind or ":"):
        require_one_of("--net", kind, filter(None, _NETS))
    usual = _NETS.get(kind, {"net": net, "width": None})
    given = {k: v for k, v in {"net": net, "width": width, "norm": norm}.items() if v is not None}
    for name in sorted(given.keys() - usual.keys()):
        raise InputError(f"{flag(name)} does not apply to {kind or f'a backbone with {trained}'}")
    require_at_least(1, width=given.get("width", 1))
    if adapter:
        return {"adapter_size": SIZES[adapter]}
    pace = {"backbone_pace": "slow" if learning_rate is None else "same"}
    return pace if fine_tune else usual


def training(
    method: str,
    data: str,
    stream: str | None,
    net: str | None,
    backbone_pace: str | None,
    adapter: str | None,
    sgd_rate: float = 0.1,
    mlp_sgd_rate: float | None = None,
    *,
    optimiser: Literal["sgd", "adam", "muon"] | None = None,
    learning_rate: float | None = None,
    momentum: float | None = None,
    beta2: float | None = None,
    schedule: Literal["constant", "cosine"] | None = None,
    schedule_by: Literal["stream", "task"] | None = None,
    warmup: float | None = None,
    weight_decay: float | None = None,
    max_gradient_norm: float | None = None,
    augment: Literal["none", Recipe] | None = None,
    average: float | None = None,
    steps_per_batch: int = 1,
) -> Values:
    """The steps of a gradient method.

    Args:
        optimiser: what takes the steps (default: sgd; muon in deepccg-plus; adam in mkd, and
            with --fine-tune or an --adapter).
        learning_rate: its step size (default: 0.1 for sgd, but 0.2 in multitask and 0.01 for
            deepccg's mlp; 0.002 for adam, but 0.0005 in mkd; 0.01 for muon; a hundredth of these
            with --backbone-pace same; a method made for an adapter has its own).
        momentum: of sgd or muon, or adam's β₁ (default: 0 for sgd, and otherwise 0.9).
        beta2: adam's β₂ (default: 0.99, but 0.999 in single-prompt and l2p).
        schedule: of the rate (default: constant).
        schedule_by: task restarts the schedule and the optimiser at each task (default: stream).
        warmup: the share of the steps over which the rate rises (default: 0, or 0.05 with cosine).
        weight_decay: a step shrinks the weights by this times the rate.
        max_gradient_norm: clip a longer gradient; 0: never (default: 5 for sgd on an mlp with your
            own data, 1 in adaptive-lda and the original l2p, and otherwise 0).
        augment: change the images at random in training (default: none; crop-flip in deepccg-plus;
            a method made for an adapter has its own).
        average: predict with weights averaged at this decay, as 0.995.
        steps_per_batch: optimiser steps on each batch.
    """
    sgd_rate = mlp_sgd_rate if mlp_sgd_rate and net == "mlp" else sgd_rate
    optimiser = optimiser or ("adam" if backbone_pace == "slow" or adapter else None)
    usual = {"adam": 0.002, "muon": 0.01}.get(optimiser or "sgd", sgd_rate)
    rate = (
        usual / (100 if backbone_pace == "same" else 1) if learning_rate is None else learning_rate
    )
    if rate <= 0:
        raise InputError(f"--learning-rate must be positive, not {rate}")
    require_share("[)", **{"--average": average or 0})
    require_at_least(1, **{"--steps-per-batch": steps_per_batch})
    require_not_negative(weight_decay=weight_decay or 0)
    require_share("[)", **{"--momentum": momentum or 0, "--warmup": warmup or 0})
    require_share("[)", **{"--beta2": beta2 or 0})
    if beta2 is not None and optimiser != "adam":
        raise InputError("--beta2 applies only to --optimiser adam")
    if schedule_by == "task" and method == "multitask":
        raise InputError("--schedule-by task does not apply to multitask, which mixes the tasks")
    own_data = data not in BUILT_IN or stream  # the built-in sets keep the steps of the papers
    if max_gradient_norm is None and own_data and net == "mlp" and optimiser in (None, "sgd"):
        max_gradient_norm = 5.0  # nothing in an MLP damps the step that an unusual row gives
    require_not_negative(**{"--max-gradient-norm": max_gradient_norm or 0})
    return {"optimiser": optimiser, "learning_rate": rate, "max_gradient_norm": max_gradient_norm}


def stored_moments(method: str, average: float | None) -> Values:
    """For a head whose moments hold only for the weights that made them."""
    if average:
        raise InputError(f"--average does not apply to {method}, whose moments fit its own weights")
    return {}


def one_memory(problem: Problem, *, memory: int | None = None) -> Values:
    """A memory that all classes share.

    Args:
        memory: stored examples in all (default: 10 a class, but 2000 for adaptive-lda).
    """
    memory = 10 * problem.capacity if memory is None else memory
    require_at_least(1, **{"--memory": memory})
    return {"memory": memory}


def divided_by_class(problem: Problem, memory: int) -> Values:
    """Gives each class its own share of that memory."""
    if memory < (classes := problem.capacity):
        raise InputError(
            f"this method stores examples of every class, so with {classes} classes --memory "
            f"must be at least {classes}, not {memory}"
        )
    return {}


def output_layers(*, output_layer: Literal["per-task", "shared"] = "per-task") -> Values:
    """The linear layers of a classifier.

    Args:
        output_layer: one for each task, or one for all. It matters only where tasks share classes.
    """
    return {}


def covariance(*, shrinkage: float | Literal["auto"] | None = None) -> Values:
    """For the Gaussian classifiers.

    Args:
        shrinkage: the weight of an isotropic covariance against the estimate, or auto to take it
            from the data (default: auto, but 0.5 under DeepCCG).
    """
    return {}


def blended(backbone: str | None, *, unit_length: bool | None = None) -> Values:
    """For a head that may get embeddings, a table's columns, or both.

    Args:
        unit_length: scale each input to length 1 (default: if they come from a backbone).
    """
    return {"unit_length": backbone is not None}


def gaussians(
    shrinkage: float | str | None,
    *,
    head: Literal["isotropic", "shared"] = "isotropic",
    variance: float | Literal["exact"] = _VARIANCE,
) -> Values:
    """DeepCCG's model on the embedding.

    Args:
        head: the Gaussians' covariance.
        variance: the isotropic head's, in Eq. 2.
    """
    other = "variance" if head == "shared" else "shrinkage"
    if {"variance": variance != _VARIANCE, "shrinkage": shrinkage is not None}[other]:
        raise InputError(f"--{other} does not apply to --head {head}")
    usual = options_of(shared_covariance_head)["shrinkage"].default
    return {"shrinkage": usual} if head == "shared" else {}


#: The builders' parameters that groups supply, and that therefore are no options.
SUPPLIES: dict[Group, tuple[str, ...]] = {
    inputs: ("num_classes", "num_tasks", "batch_size"),
    blended: ("columns",),
    network: ("net",),
    training: ("optimiser",),
    one_memory: ("memory_size",),
    divided_by_class: ("memory_per_class",),
    gaussians: ("head", "embed_size", "task_size"),
}
