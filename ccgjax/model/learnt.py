"""What a model is: a table of examples, and the classifier that has learnt them."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from jax import Array

from ccgjax.checks import InputError
from ccgjax.data.forms import InputForm
from ccgjax.data.lazy import mapped
from ccgjax.data.split import Split
from ccgjax.model.classifier import FittedClassifier
from ccgjax.model.examples import Examples
from ccgjax.model.holdout import HoldoutScores
from ccgjax.model.progress import counted
from ccgjax.model.recipe import Recipe


@dataclasses.dataclass(frozen=True, eq=False)
class Learnt:
    """The contents of a model that has at least one example.

    Attributes:
        options: those that the user gave, from which a refit starts again.
        holdout: None if the classifier can leave an example out, and so needs none held out.
    """

    examples: Examples
    classifier: FittedClassifier
    options: Mapping[str, Any]
    holdout: HoldoutScores | None

    @property
    def classes(self) -> Sequence[Any]:
        return self.classifier.problem.classes

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.examples.y, minlength=len(self.classes))

    @property
    def form(self) -> InputForm:
        return self.classifier.encoding.form

    @property
    def is_table(self) -> bool:
        return self.classifier.encoding.backbone is None

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.options, self.classifier.settings, self.classifier.encoding)

    @property
    def rows(self) -> Split:
        """All the examples, as the learner's inputs."""
        inputs = mapped(self.classifier.encoding.inputs, self.examples.features)
        return Split.whole(inputs, self.examples.y)

    @functools.cached_property
    def familiarity(self) -> Callable[[Array], Array]:
        """A `Partial` that gives each of the learner's inputs its conformal p-value."""
        predictor: Any = None if self.holdout else self.classifier.predictor
        return self.holdout.familiarity() if self.holdout else predictor.familiarity

    def replaced(self, **fields: Any) -> Self:
        return dataclasses.replace(self, **fields)


def require_features(examples: Examples) -> None:
    if len(lacking := np.flatnonzero(~examples.has_features)):
        raise InputError(
            f"nothing has changed, as this needs {counted(len(lacking))} that the model "
            f"learnt without keeping, such as {examples.place(lacking[0])}. Learn those again "
            "first, with --known-rows same, or make a new model from all your data"
        )
