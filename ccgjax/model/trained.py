"""Any other learner. It cannot leave an example out, so it is scored before it learns some."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from ccgjax.batch import make_batch
from ccgjax.bayes.left_out import p_values
from ccgjax.common.rows import pad_rows
from ccgjax.data.copies import repeat_by_chance
from ccgjax.data.forms import InputForm
from ccgjax.data.split import Split
from ccgjax.learners.gaussian_classes import GaussianState, gaussian_classes, likeness
from ccgjax.model.examples import Examples, occurrences
from ccgjax.model.fitted import Fitted
from ccgjax.model.starting import restarted
from ccgjax.model.taught import LeftOut, Taught, applied, progress
from ccgjax.parts.growing import grow
from ccgjax.training.loop import NonFiniteError

_SAMPLE = 1000


class Trials(NamedTuple):
    """The latest examples that were predicted before they were learnt.

    Attributes:
        gaussians: of all examples, for how like them an input is.
        example, predicted, own: as in `LeftOut`. An `example` of −1 is a free place.
        likeness: of each to those before it, or +∞ in a free place.
    """

    gaussians: GaussianState
    example: np.ndarray
    predicted: np.ndarray
    own: np.ndarray
    likeness: np.ndarray

    @classmethod
    def blank(cls, fitted: Fitted) -> Self:
        problem, free = fitted.problem, np.full(_SAMPLE, -1, np.int32)
        gaussians = _gaussians(problem.capacity).init(fitted.key, problem.blank_batch())
        return cls(gaussians, free, free, *np.full((2, _SAMPLE), np.inf, np.float32))


@dataclasses.dataclass(frozen=True, eq=False)
class Trained(Taught):
    trials: Trials
    options: Mapping[str, Any]  # the model's, from which a refit starts again

    @functools.cached_property
    def familiarity(self) -> Callable[[Array], Array]:  # type: ignore[override]
        return Partial(_familiarity, _likeness(self.trials.gaussians), self.trials.likeness)

    def score(self) -> tuple[int, int]:
        example, predicted, _ = self.left_out()
        return int((self.examples.y[example] == predicted).sum()), len(example)

    def left_out(self) -> LeftOut:
        return LeftOut(*(column[self.trials.example >= 0] for column in self.trials[1:4]))

    def chosen_options(self) -> dict[str, Any]:
        return dict(self.options)

    def extended(self, examples: Examples, classes: Sequence[Any], form: InputForm) -> Self:
        with self.fitted.on_its_device():
            return self._with_room(list(classes), form)._in_two_parts(examples)

    def _fitted_afresh(self, examples: Examples, classes: list[Any], form: InputForm) -> Self:
        """Learns them as one lesson, in an order that depends on nothing but the examples."""
        examples, blank = examples.select(np.lexsort((examples.y, examples.hashes))), self
        if len(self.examples.y):
            inputs = InputForm(examples.features.shape[1:], "float32")
            fitted = restarted(self.options, self.fitted, form, inputs, classes)
            with fitted.on_its_device():
                blank = type(self)(fitted, Examples.none(), Trials.blank(fitted), self.options)
        return blank.extended(examples, classes, form)

    def _in_two_parts(self, examples: Examples) -> Self:
        """Shuffles the new examples, and keeps a fifth of each class back until it is scored."""
        taught, known = self, len(self.examples.y)
        rows = Split.whole(examples.features, examples.y).select(slice(known, None))
        y, hashes = rows.y, examples.hashes[known:]
        order = np.random.default_rng([self.fitted.seed, self.fitted.steps]).permutation(len(y))
        revisit = np.zeros(len(y), bool)
        if self.is_table and not repeat_by_chance(rows):  # so that no memory stores a row twice
            equal = examples.hashes[:known][np.isin(examples.hashes[:known], hashes)]
            revisit[order] = (occurrences(hashes[order]) > 0) | np.isin(hashes[order], equal)
        if taught.fitted.encoding.scaler_inside:
            encoding = taught.fitted.encoding_after(self.form, rows.select(~revisit))
            taught = taught.replaced(fitted=taught.fitted.with_encoding(encoding))

        fair = order[~np.isin(hashes[order], hashes[revisit])]  # no copy gives them away
        held = fair[occurrences(y[fair]) < np.bincount(examples.y)[y[fair]] // 5][:_SAMPLE]
        first = order[~np.isin(order, held)]
        taught = taught._trained_on(rows.select(first), revisit[first])
        if len(held):
            taught = taught._tried_on(rows.select(held), known + held)
        return taught._trained_on(rows.select(held), revisit[held]).replaced(examples=examples)

    def _with_room(self, classes: list[Any], form: InputForm) -> Self:
        fitted = self.fitted.with_room_for(classes, form)
        gaussians = grow(self.trials.gaussians, Trials.blank(fitted).gaussians)
        if fitted.settings.method.row_by_row:  # which then learns in place
            fitted = fitted.replaced(state=jax.tree.map(jnp.array, fitted.state))
        return self.replaced(fitted=fitted, trials=self.trials._replace(gaussians=gaussians))

    def _trained_on(self, rows: Split, revisit: np.ndarray) -> Self:
        fitted, gaussians = self.fitted, self.trials.gaussians
        in_place, size = fitted.settings.method.row_by_row, fitted.problem.batch_size
        with progress("Learning", len(rows.y)) as bar:
            for fitted, info in fitted.learn(rows, revisit, in_place=in_place):  # noqa: B020
                if not np.isfinite(np.asarray(info.loss)):
                    raise NonFiniteError("loss", fitted.steps)
                bar.update(min(size, len(rows.y) - bar.n))
        for piece in rows.select(~revisit).pieces():
            batch = pad_rows(make_batch(piece.inputs(), piece.y), 1024)
            gaussians = _learn_gaussians(fitted.key, gaussians, batch)
        return self.replaced(fitted=fitted, trials=self.trials._replace(gaussians=gaussians))

    def _tried_on(self, rows: Split, examples: np.ndarray) -> Self:
        log_probs = self.log_probabilities(x := rows.inputs())
        own = log_probs[np.arange(len(x)), rows.y]
        found = examples, log_probs.argmax(1), own, applied(_likeness(self.trials.gaussians), x)
        columns = zip(self.trials[1:], found, strict=True)
        latest = (np.append(old, new.astype(old.dtype))[-_SAMPLE:] for old, new in columns)
        return self.replaced(trials=Trials(self.trials.gaussians, *latest))


_gaussians = functools.cache(gaussian_classes)
_likeness = jax.jit(likeness)


@jax.jit
def _learn_gaussians(key: Any, state: GaussianState, batch: Any) -> GaussianState:
    return _gaussians(len(state.moments.counts)).update(key, state, batch)[0]


def _familiarity(likeness: Callable[[Array], Array], of_sample: Array, x: Array) -> Array:
    return p_values(likeness(x), of_sample)
