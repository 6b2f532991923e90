"""The options that several methods share. `methods.py` puts them together."""

import dataclasses
from typing import Any, ClassVar, Literal, Self

import optax

from ccgjax import nets
from ccgjax.base import InputError, Learner, require_at_least, require_not_negative, require_share
from ccgjax.data import Stream
from ccgjax.learners.muon import muon
from ccgjax.learners.parts import averaged, repeated
from ccgjax.nets.backbones import USUAL_SIZE
from ccgjax.nets.layers import are_images
from ccgjax.runs.options import Options, flag, option
from ccgjax.runs.problem import Problem

options = dataclasses.dataclass(frozen=True, kw_only=True)


@options
class Method(Options):
    backbone: str | None = option(
        None, "learn from frozen features: resnet18, dinov2-small, or a folder with their weights"
    )
    backbone_size: int | None = option(None, f"its input's pixels a side (default: {USUAL_SIZE})")
    standardise: bool | None = option(
        None, "scale inputs by the training set (default: if floats are missing or beyond ±1)"
    )

    batch_size: ClassVar[int] = 10
    setting: ClassVar[str | None] = None
    takes_raw_values: ClassVar[bool] = False
    trains_among_all: ClassVar[bool] = False  # classes, even where it has task labels
    split_cores: bool = True  # not an option: seeds that train together need the cores themselves

    def own_values(self) -> dict[str, Any]:
        return {k: v for k, v in self.values().items() if k not in Method.fields()}

    def frozen_backbone(self) -> str | None:
        return self.backbone

    def resolve(self, problem: Problem) -> Self:
        """Fills in the defaults that depend on the data, and checks that the data suits."""
        return self

    def widen(self, earlier: Problem, later: Problem) -> Self:
        """The options under which a state that was made for one problem can `grow` to another."""
        return self

    def arrange(self, stream: Stream, seed: int) -> Stream:
        """The stream as this method sees it."""
        return stream

    def build(self, problem: Problem) -> Learner[Any]:
        raise NotImplementedError

    def learner(self, problem: Problem) -> Learner[Any]:
        """What `build` gives, with any parts that wrap it."""
        return self.build(problem)


@options
class Gradient(Method):
    net: Literal["resnet18", "convnet", "mlp"] | None = option(
        None, "the embedding (default: mlp, or for images resnet18; convnet in deepccg-plus)"
    )
    width: int | None = option(
        None, "the first layer's width (default: 11 for resnet18, 32 for convnet, 128 for mlp)"
    )
    norm: Literal["instance", "batch", "layer"] | None = option(
        None, "the normalisation (default: instance for resnet18, batch for convnet)"
    )
    fine_tune: bool = option(False, "train the backbone as the embedding")
    optimiser: Literal["sgd", "adam", "muon"] | None = option(
        None, "what takes the steps (default: sgd; muon in deepccg-plus)"
    )
    learning_rate: float | None = option(
        None,
        "its step size (default: 0.1 for sgd, but 0.2 in multitask and 0.01 for deepccg's mlp; "
        "0.002 for adam; 0.01 for muon; a hundredth of these with --fine-tune)",
    )
    weight_decay: float | None = option(None, "a step shrinks the weights by this times the rate")
    augment: Literal["none", "crop", "crop-flip", "zoom-flip"] | None = option(
        None, "change the images at random in training (default: none; crop-flip in deepccg-plus)"
    )
    average: float | None = option(None, "predict with weights averaged at this decay, as 0.995")
    steps_per_batch: int = option(1, "optimiser steps on each batch")

    rates: ClassVar[dict[str, float]] = {"images": 0.1, "mlp": 0.1}
    averages_itself: ClassVar[bool] = False

    def frozen_backbone(self) -> str | None:
        return None if self.fine_tune else self.backbone

    def resolve(self, problem: Problem) -> Self:
        if self.learning_rate is not None and self.learning_rate <= 0:
            raise InputError(f"--learning-rate must be positive, not {self.learning_rate}")
        require_share("[)", **{"--average": self.average or 0})
        require_at_least(1, **{"--steps-per-batch": self.steps_per_batch})
        if self.fine_tune and not self.backbone:
            raise InputError("--fine-tune needs a --backbone")
        net = (
            None
            if self.fine_tune
            else self.net or ("resnet18" if are_images(problem.form.shape) else "mlp")
        )
        usual = _NETS[net]
        for name in {"net", "width", "norm"} - usual.keys():
            if getattr(self, name) is not None:
                raise InputError(
                    f"{flag(name)} does not apply to {net or 'a --fine-tune backbone'}"
                )
        rate = {"adam": 0.002, "muon": 0.01}.get(self.optimiser or "sgd")
        rate = rate or self.rates["mlp" if net == "mlp" else "images"]
        return self.with_defaults(learning_rate=rate / 100 if self.fine_tune else rate, **usual)

    def parts(self) -> tuple[Any, optax.GradientTransformation]:
        """The network and the optimiser."""
        net = self._network()
        if self.augment not in (None, "none"):
            net = nets.augmented(net, self.augment)
        assert self.learning_rate is not None
        require_not_negative(weight_decay=(decay := self.weight_decay or 0))
        if self.optimiser == "muon":
            return net, muon(self.learning_rate, weight_decay=decay)
        if self.optimiser == "adam":
            return net, optax.adamw(self.learning_rate, b2=0.99, weight_decay=decay)
        descent = optax.sgd(self.learning_rate)
        return net, optax.chain(optax.add_decayed_weights(decay), descent) if decay else descent

    def learner(self, problem: Problem) -> Learner[Any]:
        learner = self.build(problem)
        if self.steps_per_batch != 1:
            learner = repeated(learner, self.steps_per_batch)
        if not self.average or self.averages_itself:
            return learner
        return averaged(learner, self.average)

    def _network(self) -> Any:
        if self.fine_tune:
            return nets.pretrained(str(self.backbone), size=self.backbone_size or USUAL_SIZE)
        assert self.width is not None
        require_at_least(1, width=self.width)
        if self.norm is None:
            return nets.MLP((self.width, self.width))
        net = (nets.ConvNet if self.net == "convnet" else nets.ResNet18)(self.width, self.norm)
        return nets.split_over_cores(net) if self.split_cores else net


_NETS: dict[str | None, dict[str, Any]] = {
    "resnet18": {"net": "resnet18", "width": 11, "norm": "instance"},
    "convnet": {"net": "convnet", "width": 32, "norm": "batch"},
    "mlp": {"net": "mlp", "width": 128},
    None: {},
}


@options
class Replay(Gradient):
    memory: int | None = option(None, "stored examples in all (default: 10 a class)")
    replay: int = option(10, "stored examples replayed at each step")

    def resolve(self, problem: Problem) -> Self:
        if self.memory is not None:
            require_at_least(1, **{"--memory": self.memory})
        return super().resolve(problem).with_defaults(memory=10 * len(problem.classes))

    def sizes(self, problem: Problem) -> dict[str, Any]:
        return {"memory_size": self.memory, "replay_size": self.replay}


@options
class ReplayByClass(Replay):
    """For a memory in which each class has its own places."""

    def widen(self, earlier: Problem, later: Problem) -> Self:
        memory = self.sizes(earlier)["memory_per_class"] * len(later.classes)
        return dataclasses.replace(super().widen(earlier, later), memory=memory)

    def sizes(self, problem: Problem) -> dict[str, Any]:
        assert self.memory is not None
        if self.memory < (classes := len(problem.classes)):
            raise InputError(
                f"this method stores examples of every class, so with {classes} classes --memory "
                f"must be at least {classes}, not {self.memory}"
            )
        return {"memory_per_class": self.memory // classes, "replay_size": self.replay}


@options
class Linear(Gradient):
    output_layer: Literal["per-task", "shared"] = option(
        "per-task", "it matters only where tasks share classes"
    )

    def widen(self, earlier: Problem, later: Problem) -> Self:
        joins = later.tasks_overlap() and not earlier.tasks_overlap()
        return dataclasses.replace(self, output_layer="shared") if joins else self

    def outputs(self, problem: Problem) -> dict[str, Any]:
        # Unless tasks overlap, one masked layer is the same model as one a task, and smaller.
        separate = self.output_layer == "per-task" and problem.tasks_overlap()
        num_tasks = len(problem.tasks) if separate else None
        return {"num_classes": len(problem.classes), "num_tasks": num_tasks}
