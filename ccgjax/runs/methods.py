"""The methods that a run can name: their options, and how each builds its Learner."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self

import jax
import numpy as np
import optax

from ccgjax import nets
from ccgjax.base import InputError, Learner, require_at_least
from ccgjax.bayes import gaussian_head
from ccgjax.data import Dataset, Stream, multitask
from ccgjax.learners.agem import agem
from ccgjax.learners.bof import bof
from ccgjax.learners.deepccg import deepccg
from ccgjax.learners.entropy_ss import entropy_ss
from ccgjax.learners.er import er
from ccgjax.learners.ewc import ewc
from ccgjax.learners.gss import gss
from ccgjax.learners.packnet import packnet
from ccgjax.learners.sgd import sgd
from ccgjax.learners.standard_head import deepccg_standard_head
from ccgjax.runs.options import Options, option

options = dataclasses.dataclass(frozen=True, kw_only=True)


@options
class Method(Options):
    batch_size: ClassVar[int] = 10
    setting: ClassVar[str | None] = None
    split_cores: bool = True  # not an option: seeds that train together need the cores themselves

    def resolve(self, data: Dataset) -> Self:
        """Fills in the defaults that depend on the data, and checks that the data suits."""
        return self

    def arrange(self, stream: Stream, seed: int) -> Stream:
        """The stream as this method sees it."""
        return stream

    def build(self, stream: Stream) -> Learner[Any]:
        raise NotImplementedError


@options
class Gradient(Method):
    net: Literal["resnet18", "mlp"] | None = option(
        None, "the embedding (default: resnet18 for images over 8 pixels a side, otherwise mlp)"
    )
    width: int | None = option(None, "the first layer's width (default: 11, or 128 for mlp)")
    norm: Literal["instance", "batch", "layer"] | None = option(
        None, "the ResNet's normalisation (default: instance)"
    )
    learning_rate: float | None = option(None, "the step size of SGD (default: mostly 0.1)")

    rates: ClassVar[dict[str, float]] = {"resnet18": 0.1, "mlp": 0.1}

    def resolve(self, data: Dataset) -> Self:
        _refuse_values(data, lambda x: ~np.isfinite(x), "a missing or infinite")
        shape = data.train.source.shape[1:]
        net = self.net or ("resnet18" if len(shape) in (2, 3) and min(shape[:2]) > 8 else "mlp")
        if net == "mlp" and self.norm is not None:
            raise InputError("--norm applies to resnet18, but the network is mlp")
        if self.learning_rate is not None and self.learning_rate <= 0:
            raise InputError(f"--learning-rate must be positive, not {self.learning_rate}")
        usual = {"width": 128} if net == "mlp" else {"width": 11, "norm": "instance"}
        return self.with_defaults(net=net, learning_rate=self.rates[net], **usual)

    def parts(self) -> tuple[Any, optax.GradientTransformation]:
        """The network and the optimiser."""
        assert self.width is not None and self.learning_rate is not None
        require_at_least(1, width=self.width)
        if self.norm is None:
            net = nets.MLP((self.width, self.width))
        else:
            net = nets.ResNet18(self.width, self.norm)
            net = nets.split_over_cores(net) if self.split_cores else net
        return net, optax.sgd(self.learning_rate)


@options
class Replay(Gradient):
    memory: int | None = option(None, "stored examples in all (default: 10 a class)")
    replay: int = option(10, "stored examples replayed at each step")

    def resolve(self, data: Dataset) -> Self:
        return super().resolve(data).with_defaults(memory=10 * len(data.classes))

    def sizes(self) -> dict[str, Any]:
        return {"memory_size": self.memory, "replay_size": self.replay}

    def class_sizes(self, stream: Stream) -> dict[str, Any]:
        """For a memory that is divided among the classes."""
        assert self.memory is not None
        if self.memory < (classes := len(stream.data.classes)):
            raise InputError(
                f"this method stores examples of every class, so with {classes} classes --memory "
                f"must be at least {classes}, not {self.memory}"
            )
        return {"per_class": self.memory // classes, "replay_size": self.replay}


@options
class Linear(Gradient):
    heads: Literal["per-task", "shared"] = option(
        "per-task", "the output layer, where tasks share classes"
    )

    def outputs(self, stream: Stream) -> dict[str, Any]:
        # Unless tasks overlap, one masked layer is the same model as one a task, and smaller.
        separate = self.heads == "per-task" and stream.allowed.sum(0).max() > 1
        num_tasks, num_classes = stream.allowed.shape
        return {"num_classes": num_classes, "num_tasks": num_tasks if separate else None}


@options
class SGD(Linear):
    def build(self, stream: Stream) -> Learner[Any]:
        return sgd(*self.parts(), **self.outputs(stream))


@options
class Multitask(SGD):
    # One mean over twice the rows then takes the same step as replay's two means at 0.1.
    rates: ClassVar[dict[str, float]] = {"resnet18": 0.2, "mlp": 0.2}

    def arrange(self, stream: Stream, seed: int) -> Stream:
        return multitask(stream, seed=seed)


@options
class EWC(Linear):
    strength: float = option(1.0, "λ, the weight of the penalty")

    def build(self, stream: Stream) -> Learner[Any]:
        return ewc(*self.parts(), strength=self.strength, **self.outputs(stream))


@options
class PackNet(Gradient):
    share: float = option(0.1, "the share of the free weights that each task keeps")

    def build(self, stream: Stream) -> Learner[Any]:
        tasks, classes = stream.allowed.shape
        return packnet(*self.parts(), num_classes=classes, num_tasks=tasks, share=self.share)


@options
class ER(Replay, Linear):
    def build(self, stream: Stream) -> Learner[Any]:
        return er(*self.parts(), **self.sizes(), **self.outputs(stream))


@options
class AGEM(Replay, Linear):
    def build(self, stream: Stream) -> Learner[Any]:
        return agem(*self.parts(), **self.sizes(), **self.outputs(stream))


@options
class EntropySS(Replay, Linear):
    def build(self, stream: Stream) -> Learner[Any]:
        return entropy_ss(*self.parts(), **self.sizes(), **self.outputs(stream))


@options
class GSS(Replay, Linear):
    subsets: int = option(10, "draws from the memory that a new example is compared with")

    def build(self, stream: Stream) -> Learner[Any]:
        return gss(*self.parts(), subsets=self.subsets, **self.sizes(), **self.outputs(stream))


@options
class StandardHead(Replay, Linear):
    def build(self, stream: Stream) -> Learner[Any]:
        sizes = self.class_sizes(stream) | self.outputs(stream)
        return deepccg_standard_head(*self.parts(), **sizes)


@options
class Gaussian(Replay):
    variance: float | Literal["exact"] = option(1.1, "the predictive variance in Eq. 2")

    rates: ClassVar[dict[str, float]] = {"resnet18": 0.1, "mlp": 0.01}

    def learner(self, stream: Stream, selection: Any) -> Learner[Any]:
        sizes = self.class_sizes(stream)
        return deepccg(
            *self.parts(),
            num_classes=len(stream.data.classes),
            head=gaussian_head(None if self.variance == "exact" else self.variance),
            selection=selection,
            embed_size=self.embed_size(stream, sizes["per_class"]),
            **sizes,
        )

    def embed_size(self, stream: Stream, per_class: int) -> int:
        one_task = per_class * int(stream.allowed.sum(1).max())
        if jax.default_backend() != "cpu" or self.net == "mlp":
            return min(one_task * (self.replay + 1), 1000)  # a whole step at once, if it fits
        return one_task if stream.task_labels and one_task <= 100 else 50


@options
class DeepCCG(Gaussian):
    selection: Literal["swaps", "lasso", "reservoir"] = option(
        "swaps", "how the memory is chosen: Eq. 5 with restarts and swaps, as printed, or at random"
    )

    def build(self, stream: Stream) -> Learner[Any]:
        return self.learner(stream, self.selection)


@options
class DeepCCGReservoir(Gaussian):
    def build(self, stream: Stream) -> Learner[Any]:
        return self.learner(stream, "reservoir")


@options
class BOF(Method):
    trees: int = option(16, "how many trees")
    depth: tuple[int, ...] = option((5, 8), "their depth; of several, the best one predicts")
    features: int | Literal["auto", "all"] = option("auto", "inputs that each node reads")
    covariance: Literal["full", "diagonal"] = option("full", "of each split's Gaussian")
    projection: int | None = option(None, "project each tree's inputs to this many dimensions")
    bagging: bool = option(False, "online bagging")
    leaves: Literal["closed-form", "newton"] = option("closed-form", "the leaves' update")
    prior: float = option(0.001, "each class's weight in an empty leaf")
    forgetting: float = option(0.0, "the share of old evidence that each example erases")
    prediction: Literal["posterior", "path"] = option("posterior", "all paths, or the likeliest")
    calibrate: bool = option(False, "sharpen or soften the probabilities to fit recent examples")
    max_bytes: int | None = option(None, "refuse a larger forest (default: a quarter of memory)")

    batch_size: ClassVar[int] = 256
    setting: ClassVar[str | None] = "shuffled"

    def resolve(self, data: Dataset) -> Self:
        _refuse_values(data, np.isinf, "an infinite")
        return self

    def build(self, stream: Stream) -> Learner[Any]:
        return bof(num_classes=len(stream.data.classes), **self.values())


def _refuse_values(data: Dataset, bad: Callable[[np.ndarray], np.ndarray], what: str) -> None:
    for name, split in [("training", data.train), (data.test_kind, data.test)]:
        if split.source.dtype.kind == "f" and len(found := np.argwhere(bad(split.inputs()))):
            raise InputError(f"row {split.rows[found[0, 0]]} ({name}) has {what} value")


METHODS: dict[str, type[Method]] = {
    "deepccg": DeepCCG,
    "deepccg-reservoir": DeepCCGReservoir,
    "deepccg-standard-head": StandardHead,
    "er": ER,
    "agem": AGEM,
    "gss": GSS,
    "entropy-ss": EntropySS,
    "ewc": EWC,
    "packnet": PackNet,
    "sgd": SGD,
    "multitask": Multitask,
    "bof": BOF,
}
