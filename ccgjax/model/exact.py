"""A head of statistics, which depends on nothing but the set of its examples.

A lesson adds to the moments. Any other edit sums them afresh from the stored features, as
subtracting would leave its rounding behind as a trace.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ccgjax.batch import make_batch
from ccgjax.checks import InputError
from ccgjax.common.rows import pad_rows
from ccgjax.data.copies import row_hashes
from ccgjax.data.forms import WARNING, InputForm
from ccgjax.data.split import Split
from ccgjax.model.classes import in_order, with_labels
from ccgjax.model.encoding import Encoding
from ccgjax.model.examples import Examples, made_distinct, pairs
from ccgjax.model.fitted import Fitted
from ccgjax.model.lessons import Lesson
from ccgjax.model.recoding import recoded
from ccgjax.model.taught import LeftOut, Taught, applied, counted, features_of, progress
from ccgjax.settings.options import described

_ALIKE = ("backbones", "levels of grey", "options")
_FREE = {"data", "setting", "method", "backbone", "backbone_size", "batch_size"}


class Exact(Taught):
    """Its learner is `blend`, and its examples keep their features."""

    is_exact = True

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

    def found(self, lesson: Lesson, taken: np.ndarray) -> np.ndarray:
        """The indices of a lesson's examples. Each of a table's rows finds one not yet `taken`."""
        indices = with_labels(self.classes, lesson.classes)[1]
        offered = lesson.examples._replace(y=indices[lesson.examples.y])
        if self.is_table:
            free = np.delete(np.arange(len(self.examples.y)), taken)
            old, again = pairs(self.examples.with_labels()[free], offered.with_labels())
            old, unknown = free[old], np.delete(np.arange(len(offered.y)), again)
        else:
            old = np.flatnonzero(np.isin(self.examples.hashes, offered.hashes))
            unknown = np.flatnonzero(~np.isin(offered.hashes, self.examples.hashes[old]))
        if len(unknown):
            more = f", nor {len(unknown) - 1:,} more of these" * (len(unknown) > 1)
            raise InputError(
                f"the model has not learnt {offered.name(unknown[0])}{more}, so it forgot nothing"
            )
        return old

    def named(self, name: Any) -> np.ndarray:
        """The indices of those from a file, a row or a folder, which may since be gone."""
        examples, (file, _, row) = self.examples, (name := str(name)).rpartition(":")
        if not name.strip("./"):
            return np.zeros(0, int)

        def from_(path: str) -> np.ndarray:
            inside = f"{path}{os.sep}", f"{path}:"
            sources = [s == path or s.startswith(inside) for s in examples.sources]
            return np.array(sources)[examples.source]

        of_row = from_(file) & (examples.row == int(row)) if row.isdecimal() else False
        return np.flatnonzero(from_(os.path.normpath(name)) | of_row)

    def with_classes(self, classes: Sequence[Any]) -> Self:
        if self.is_table:  # whose rows are kept in an order that the classes' names have a say in
            return self.afresh(self.examples, classes, self.form)
        return super().with_classes(classes)

    def without(self, gone: np.ndarray) -> Self | None:
        kept = np.delete(np.arange(len(self.examples.y)), gone)
        return (
            self.afresh(self.examples.select(kept), self.classes, self.form) if len(kept) else None
        )

    def merged(self, other: Self) -> tuple[Self, list[str]]:
        """As if it went on to learn the other's lessons."""
        for what, own, others in zip(_ALIKE, _about(self), _about(other), strict=True):
            if own != others:
                raise InputError(f"models of unlike {what} cannot merge: {own}, and {others}")
        classes, indices = with_labels(self.classes, other.classes)
        form, ours = self.form, self.examples
        theirs = other.examples._replace(y=indices[other.examples.y])
        lessons = [np.arange(len(theirs.y))]
        if self.is_table:
            form, x = recoded([(t.form, np.concatenate(t.examples.blocks)) for t in (self, other)])
            ours, theirs = _with_rows(ours, x[: len(ours.y)]), _with_rows(theirs, x[len(ours.y) :])
            order = np.lexsort((theirs.row, theirs.source))
            lessons = np.split(order, np.flatnonzero(np.diff(theirs.source[order])) + 1)
        elif form.is_text and not form.schema:
            form = other.form

        free, added, y = np.arange(len(ours.y)), [], ours.y.copy()
        for lesson in lessons:
            known, offered = (
                each._replace(blocks=()).select(at) for each, at in [(ours, free), (theirs, lesson)]
            )
            match = self._match(known, offered, None)
            y[free[match.old]] = offered.y[match.again]
            free = np.delete(free, match.old)
            added.append(lesson[match.new])
        new, shared = theirs.select(np.concatenate(added)), len(y) - len(free)
        notes = [f"Added {counted(len(new.y))}" + f", and both had {shared:,}" * bool(shared) + "."]
        if differing := (y != ours.y).sum():
            notes.append(f"{WARNING}the labels of {counted(differing)} differ: the later count.")
        return self.afresh(ours._replace(y=y).plus(new), classes, form), notes

    def afresh(self, examples: Examples, classes: Sequence[Any], form: InputForm) -> Self:
        """A model of these examples alone. A class that has none is dropped."""
        present = np.unique(examples.y)
        present = present[in_order([classes[c] for c in present])]
        indices = np.zeros(len(classes), np.int32)
        indices[present] = np.arange(len(present))
        examples, old = examples._replace(y=indices[examples.y]), self.fitted
        encoding, inputs = old.encoding._replace(form=form), old.problem.form
        if self.is_table:  # in an order of their own, as a scaler samples them by their places
            form, x = recoded([(form, np.concatenate(examples.blocks))])
            examples = _with_rows(examples, x)
            examples = examples.select(np.lexsort((examples.y, examples.hashes)))
            rows, inputs = Split.whole(examples.features, examples.y), form._replace(schema=None)
            encoding = Encoding.fit(old.settings, form, rows)
        problem = old.problem._replace(classes=[], spare=0, form=inputs)
        problem = problem.with_classes([classes[c] for c in present])
        blank = Fitted.start(old.settings, encoding, problem, old.seed)
        return self.replaced(fitted=blank, examples=examples)._summing(0)

    def _learning(
        self, new: Examples, rows: Split, classes: list[Any], form: InputForm, corrected: bool
    ) -> Self:
        old = self.examples
        if len(new.y):
            new = new._replace(blocks=(np.concatenate([*features_of(self.fitted.encoding, rows)]),))
        if self.is_table and form.shape != self.form.shape:  # it has gained categories
            wider = [(0, 0), (0, form.shape[0] - self.form.shape[0])]
            old = old._replace(blocks=tuple(np.pad(block, wider) for block in old.blocks))
        # A table's scale moves with its rows, and a correction changes what has been summed.
        if self.is_table or not len(old.y) or corrected:
            return self.afresh(old.plus(new), classes, form)
        fitted = self.fitted.with_room_for(classes, form)
        return self.replaced(fitted=fitted, examples=old.plus(new))._summing(len(old.y))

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
        sample = every.select(examples._replace(hashes=hashes).sample(size))
        memory = pad_rows(make_batch(self.inputs(sample.inputs()), sample.y), size)
        memory = fitted.state.memory._replace(
            **{name: jnp.asarray(getattr(memory, name)) for name in ("x", "y", "mask")}
        )
        return self.replaced(fitted=fitted.replaced(state=fitted.state._replace(memory=memory)))


def _about(taught: Exact) -> tuple[Any, ...]:
    """What two models must share to merge. Weights are the same wherever they lie."""
    backbone, pixels = taught.fitted.encoding.backbone, taught.form.pixels
    size = f" at {backbone.size} pixels" if backbone and backbone.size else ""
    weights = backbone and f"{backbone.precision or 'float32'} weights {backbone.checksum}{size}"
    own = {k: v for k, v in taught.fitted.settings.changed().items() if k not in _FREE}
    return weights or "none", pixels and pixels.levels, described(own)


def _with_rows(examples: Examples, x: np.ndarray) -> Examples:
    return examples._replace(hashes=row_hashes(Split.whole(x, examples.y)), blocks=(x,))
