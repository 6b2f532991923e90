"""The methods that a run can name: their options, and how each builds its Learner."""

from typing import Any, ClassVar, Literal, Self

import jax

from ccgjax.base import InputError, Learner
from ccgjax.bayes import gaussian_head, shared_covariance_head
from ccgjax.data import Stream, multitask
from ccgjax.learners.agem import agem
from ccgjax.learners.bof import bof
from ccgjax.learners.deepccg import deepccg
from ccgjax.learners.derpp import derpp
from ccgjax.learners.entropy_ss import entropy_ss
from ccgjax.learners.er import er
from ccgjax.learners.er_ace import er_ace
from ccgjax.learners.ewc import ewc
from ccgjax.learners.gss import gss
from ccgjax.learners.packnet import packnet
from ccgjax.learners.plus import deepccg_plus
from ccgjax.learners.sgd import sgd
from ccgjax.learners.standard_head import deepccg_standard_head
from ccgjax.learners.streaming import class_means, lda
from ccgjax.nets.layers import are_images
from ccgjax.runs.method import Gradient, Linear, Method, Replay, ReplayByClass, options
from ccgjax.runs.options import option
from ccgjax.runs.problem import Problem

_SHRINKAGE = "the weight of an isotropic covariance against the estimate (default: by method)"


@options
class SGD(Linear):
    def build(self, problem: Problem) -> Learner[Any]:
        return sgd(*self.parts(), **self.outputs(problem))


@options
class Multitask(SGD):
    # One mean over twice the rows then takes the same step as replay's two means at 0.1.
    rates: ClassVar[dict[str, float]] = {"images": 0.2, "mlp": 0.2}

    def arrange(self, stream: Stream, seed: int) -> Stream:
        return multitask(stream, seed=seed)


@options
class EWC(Linear):
    strength: float = option(1.0, "λ, the weight of the penalty")

    def build(self, problem: Problem) -> Learner[Any]:
        return ewc(*self.parts(), strength=self.strength, **self.outputs(problem))


@options
class PackNet(Gradient):
    share: float = option(0.1, "the share of the free weights that each task keeps")

    def build(self, problem: Problem) -> Learner[Any]:
        tasks, classes = len(problem.tasks), len(problem.classes)
        return packnet(*self.parts(), num_classes=classes, num_tasks=tasks, share=self.share)


@options
class ER(Replay, Linear):
    def build(self, problem: Problem) -> Learner[Any]:
        return er(*self.parts(), **self.sizes(problem), **self.outputs(problem))


@options
class ERACE(Replay, Linear):
    def build(self, problem: Problem) -> Learner[Any]:
        return er_ace(*self.parts(), **self.sizes(problem), **self.outputs(problem))


@options
class DERPP(Replay, Linear):
    alpha: float = option(0.1, "the weight of the stored logits")
    beta: float = option(0.5, "the weight of the stored labels")

    def build(self, problem: Problem) -> Learner[Any]:
        sizes = self.sizes(problem) | self.outputs(problem)
        return derpp(*self.parts(), alpha=self.alpha, beta=self.beta, **sizes)


@options
class AGEM(Replay, Linear):
    def build(self, problem: Problem) -> Learner[Any]:
        return agem(*self.parts(), **self.sizes(problem), **self.outputs(problem))


@options
class EntropySS(Replay, Linear):
    def build(self, problem: Problem) -> Learner[Any]:
        return entropy_ss(*self.parts(), **self.sizes(problem), **self.outputs(problem))


@options
class GSS(Replay, Linear):
    subsets: int = option(10, "draws from the memory that a new example is compared with")

    def build(self, problem: Problem) -> Learner[Any]:
        return gss(
            *self.parts(), subsets=self.subsets, **self.sizes(problem), **self.outputs(problem)
        )


@options
class StandardHead(ReplayByClass, Linear):
    def build(self, problem: Problem) -> Learner[Any]:
        sizes = self.sizes(problem) | self.outputs(problem)
        return deepccg_standard_head(*self.parts(), **sizes)


@options
class Gaussian(ReplayByClass):
    head: Literal["isotropic", "shared"] = option("isotropic", "the Gaussians' covariance")
    variance: float | Literal["exact"] = option(1.1, "the isotropic head's, in Eq. 2")
    shrinkage: float | None = option(None, _SHRINKAGE)

    rates: ClassVar[dict[str, float]] = {"images": 0.1, "mlp": 0.01}

    def resolve(self, problem: Problem) -> Self:
        other = "variance" if self.head == "shared" else "shrinkage"
        if other in self.given():
            raise InputError(f"--{other} does not apply to --head {self.head}")
        return (
            super().resolve(problem).with_defaults(shrinkage=0.5 if self.head == "shared" else None)
        )

    def selecting(self, problem: Problem, selection: Any) -> Learner[Any]:
        sizes = self.sizes(problem)
        head = gaussian_head(None if self.variance == "exact" else self.variance)
        return deepccg(
            *self.parts(),
            num_classes=len(problem.classes),
            head=head if self.shrinkage is None else shared_covariance_head(self.shrinkage),
            selection=selection,
            embed_size=self.embed_size(problem, sizes["memory_per_class"]),
            **sizes,
        )

    def embed_size(self, problem: Problem, per_class: int) -> int:
        one_task = per_class * max(map(len, problem.tasks))
        if jax.default_backend() != "cpu" or self.net == "mlp":
            return min(one_task * (self.replay + 1), 1000)  # a whole step at once, if it fits
        return one_task if problem.task_labels and one_task <= 100 else 50


@options
class DeepCCG(Gaussian):
    selection: Literal["swaps", "lasso", "reservoir"] = option(
        "swaps", "how the memory is chosen: Eq. 5 with restarts and swaps, as printed, or at random"
    )

    def build(self, problem: Problem) -> Learner[Any]:
        return self.selecting(problem, self.selection)


@options
class DeepCCGReservoir(Gaussian):
    def build(self, problem: Problem) -> Learner[Any]:
        return self.selecting(problem, "reservoir")


@options
class DeepCCGPlus(Replay):
    replay: int = option(20, "stored examples replayed at each step")
    prior_weight: float = option(10.0, "how many stored examples a learnt prior mean counts as")
    distillation: float = option(1.0, "the weight of matching the averaged weights' predictions")

    averages_itself: ClassVar[bool] = True
    trains_among_all: ClassVar[bool] = True

    def resolve(self, problem: Problem) -> Self:
        usual = self.with_defaults(optimiser="adam" if self.fine_tune else "muon", average=0.995)
        if are_images(problem.form.shape):
            net = None if self.fine_tune else "convnet"
            usual = usual.with_defaults(augment="crop-flip", net=net)
        return super(DeepCCGPlus, usual).resolve(problem)

    def build(self, problem: Problem) -> Learner[Any]:
        return deepccg_plus(
            *self.parts(),
            num_classes=len(problem.classes),
            prior_weight=self.prior_weight,
            distillation=self.distillation,
            decay=self.average or 0.0,
            **self.sizes(problem),
        )


@options
class ClassMeans(Method):
    batch_size: ClassVar[int] = 256

    def build(self, problem: Problem) -> Learner[Any]:
        return class_means(num_classes=len(problem.classes))


@options
class LDA(ClassMeans):
    shrinkage: float | None = option(None, _SHRINKAGE)

    def resolve(self, problem: Problem) -> Self:
        return self.with_defaults(shrinkage=0.01)

    def build(self, problem: Problem) -> Learner[Any]:
        return lda(num_classes=len(problem.classes), **self.own_values())


@options
class RandomLDA(LDA):
    random_features: int = option(4000, "how many")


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
    takes_raw_values: ClassVar[bool] = True

    def build(self, problem: Problem) -> Learner[Any]:
        return bof(num_classes=len(problem.classes), **self.own_values())


METHODS: dict[str, type[Method]] = {
    "deepccg": DeepCCG,
    "deepccg-plus": DeepCCGPlus,
    "deepccg-reservoir": DeepCCGReservoir,
    "deepccg-standard-head": StandardHead,
    "er": ER,
    "er-ace": ERACE,
    "derpp": DERPP,
    "agem": AGEM,
    "gss": GSS,
    "entropy-ss": EntropySS,
    "ewc": EWC,
    "packnet": PackNet,
    "sgd": SGD,
    "multitask": Multitask,
    "class-means": ClassMeans,
    "lda": LDA,
    "random-lda": RandomLDA,
    "bof": BOF,
}
