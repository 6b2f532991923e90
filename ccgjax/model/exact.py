"""A head of statistics, which depends on nothing but the set of its examples.

A lesson adds to the moments. Any other edit sums them afresh from the stored features, as
subtracting would leave its rounding behind as a trace.
"""

from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ccgjax.batch import make_batch
from ccgjax.common.rows import pad_rows
from ccgjax.data.forms import InputForm
from ccgjax.data.split import Split
from ccgjax.model.encoding import Encoding
from ccgjax.model.examples import Examples, made_distinct
from ccgjax.model.fitted import Fitted
from ccgjax.model.taught import LeftOut, Taught, applied, progress


class Exact(Taught):
    """Its learner is `blend`."""

    @property
    def _predictor(self) -> Any:
        return self.fitted.predictor

    @property
    def familiarity(self) -> Callable[[Array], Array]:
        return self._predictor.familiarity

    def score(self) -> tuple[int, int]:
        return int(self._predictor.right), int(self._predictor.scored)

    def left_out(self) -> LeftOut:
        y, found = self.examples.y, [(np.zeros(0, int), np.zeros(0))]
        rows = Split.whole(self.examples.features, y).select(np.bincount(y)[y] > 1)
        for piece in rows.pieces():
            log_probs = applied(self._predictor.without, self.inputs(piece.inputs()), piece.y)
            found.append((log_probs.argmax(1), log_probs[np.arange(len(piece.y)), piece.y]))
        return LeftOut(rows.rows, *map(np.concatenate, zip(*found, strict=True)))

    def chosen_options(self) -> dict[str, Any]:
        return self.fitted.settings.changed()

    def with_classes(self, classes: Sequence[Any]) -> Self:
        if self.is_table:  # whose rows are summed in an order that the classes' names have a say in
            return self.refit(self.examples, classes, self.form)
        return super().with_classes(classes)

    def extended(self, examples: Examples, classes: Sequence[Any], form: InputForm) -> Self:
        if self.is_table:  # whose scale moves with its rows
            return self.refit(examples, classes, form)
        fitted = self.fitted.with_room_for(classes, form)
        return self.replaced(fitted=fitted, examples=examples)._summing(len(self.examples.y))

    def _fitted_afresh(self, examples: Examples, classes: list[Any], form: InputForm) -> Self:
        old = self.fitted
        encoding, inputs = old.encoding._replace(form=form), old.problem.form
        if self.is_table:  # in an order of their own, as a scaler samples them by their places
            examples = examples.select(np.lexsort((examples.y, examples.hashes)))
            rows, inputs = Split.whole(examples.features, examples.y), form._replace(schema=None)
            encoding = Encoding.fit(old.settings, form, rows)
        problem = old.problem._replace(classes=[], spare=0, form=inputs).with_classes(classes)
        blank = Fitted.start(old.settings, encoding, problem, old.seed)
        return self.replaced(fitted=blank, examples=examples)._summing(0)

    def _summing(self, start: int) -> Self:
        """With the examples from `start` on added to the moments, and the sample drawn anew."""
        fitted, examples = self.fitted, self.examples
        every = Split.whole(examples.features, examples.y)
        with progress("Learning", len(examples.y) - start) as bar:
            for piece in every.select(slice(start, None)).pieces():
                rows = Split.whole(self.inputs(piece.inputs()), piece.y)
                for fitted, _ in fitted.learn(rows, np.zeros(len(rows.y), bool)):  # noqa: B020
                    jax.block_until_ready(fitted.state)  # or their states would pile up
                bar.update(len(rows.y))
        hashes = made_distinct(examples.hashes) if self.is_table else examples.hashes
        size = len(fitted.state.memory.y)
        # The lowest hashes make a sample that does not depend on the order of learning.
        sample = every.select(np.argpartition(hashes, min(size, len(hashes) - 1))[:size])
        memory = pad_rows(make_batch(self.inputs(sample.inputs()), sample.y), size)
        memory = fitted.state.memory._replace(
            **{name: jnp.asarray(getattr(memory, name)) for name in ("x", "y", "mask")}
        )
        return self.replaced(fitted=fitted.replaced(state=fitted.state._replace(memory=memory)))
