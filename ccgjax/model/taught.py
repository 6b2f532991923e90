"""What a model knows, whether or not its learner can be edited exactly."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np
from jax import Array
from tqdm.auto import tqdm

from ccgjax._fast import backend
from ccgjax.checks import InputError
from ccgjax.common.rows import in_pieces
from ccgjax.data.dataset import listed
from ccgjax.data.forms import WARNING, InputForm, look_alikes
from ccgjax.data.split import Split
from ccgjax.model import matching
from ccgjax.model.classes import with_labels
from ccgjax.model.encoding import Backbone, Encoding
from ccgjax.model.examples import Examples
from ccgjax.model.fitted import Fitted
from ccgjax.model.lessons import Lesson


class LeftOut(NamedTuple):
    """Predictions that were made without the example. `own` is the log probability of its label."""

    example: np.ndarray
    predicted: np.ndarray
    own: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Taught:
    """A subclass says how to learn, and how to score what has been left out."""

    fitted: Fitted
    examples: Examples
    is_exact: ClassVar[bool]

    @property
    def classes(self) -> Sequence[Any]:
        return self.fitted.problem.classes

    @property
    def form(self) -> InputForm:
        return self.fitted.encoding.form

    @property
    def method(self) -> str:
        """As its user named it."""
        heads = self.fitted.settings["method.heads"]
        return heads if self.is_exact and heads != "both" else self.fitted.settings["method"]

    @property
    def is_table(self) -> bool:
        return self.fitted.encoding.backbone is None

    def replaced(self, **fields: Any) -> Self:
        return dataclasses.replace(self, **fields)

    def with_classes(self, classes: Sequence[Any]) -> Self:
        """The same classes under other names."""
        problem = self.fitted.problem._replace(classes=list(classes))
        return self.replaced(fitted=self.fitted.replaced(problem=problem))

    def score(self) -> tuple[int, int]:
        """How many of a left-out sample were predicted right, and its size."""
        raise NotImplementedError

    def left_out(self) -> LeftOut:
        """For as many examples as it can."""
        raise NotImplementedError

    @property
    def familiarity(self) -> Callable[[Array], Array]:
        """Of the learner's inputs. It is a `Partial`."""
        raise NotImplementedError

    def _learning(
        self, new: Examples, rows: Split, classes: list[Any], form: InputForm, corrected: bool
    ) -> Self:
        raise NotImplementedError

    def after(self, lesson: Lesson, known_rows: str | None) -> tuple[Self, list[str]]:
        """What it knows after a lesson, and notes on that. `known_rows` is as in `Model.learn`."""
        if known_rows and not self.is_table:
            raise InputError("--known-rows is for tables; photos and text are known by content")
        self.fitted.encoding.check(lesson.rows, f" of {lesson.examples.sources[0]}")
        classes, indices = with_labels(self.classes, lesson.classes)
        offered = lesson.examples._replace(y=indices[lesson.examples.y])
        match = self._match(
            self.examples, offered, known_rows or (None if lesson.from_file else "new")
        )
        corrected = offered.y[match.again] != self.examples.y[match.old]
        notes = [*lesson.notes, *self._notes(lesson, offered, match, corrected, classes)]
        if self.is_table and lesson.from_file and not known_rows:
            notes[:0] = self._doubts(offered, match, int(corrected.sum()))

        examples = self._moved(self.examples, offered, match, corrected & self.is_exact)
        taught = self.replaced(examples=examples)
        if (edited := self.is_exact and bool(corrected.any())) or len(match.new):
            rows, new = Split(lesson.x, match.new, offered.y[match.new]), offered.select(match.new)
            if self.is_table and len(match.old):  # so that the file stays one source
                new = new._replace(sources=(), source=new.source - 1)
            taught = taught._learning(new, rows, classes, lesson.form, edited)
        if fresh := [label for label in taught.classes if label not in self.classes]:
            notes.append(f"New classes: {listed(fresh)}.")
        if gone := [label for label in self.classes if label not in taught.classes]:
            notes.append(
                f"{WARNING}every example of {listed(gone)} came back under another label, so that "
                "class is gone. If you have renamed it, rename it in your data too."
            )
        return taught, notes

    def _match(self, known: Examples, offered: Examples, known_rows: str | None) -> matching.Match:
        if not self.is_table:
            return matching.by_content(known, offered)
        if known_rows is None:
            return matching.by_row(known, offered, matching.same_files(known, offered))
        match = matching.by_row(known, offered, np.full(len(known.y), known_rows == "same"))
        return match._replace(missing=match.missing[:0])

    def _moved(
        self, known: Examples, offered: Examples, match: matching.Match, corrected: np.ndarray
    ) -> Examples:
        """With the new labels, and with known examples where they have now been found."""
        if not len(match.old):
            return known
        known = known.changed(match.old[corrected], y=offered.y[match.again[corrected]])
        source = len(known.sources) + offered.source[match.again]
        known = known.changed(match.old, source=source, row=offered.row[match.again])
        return known._replace(sources=known.sources + offered.sources)

    def inputs(self, features: np.ndarray) -> np.ndarray:
        """For the learner."""
        return self.fitted.encode(features) if self.is_table else features

    def predictions(self, rows: Split) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """In pieces: the log probabilities, and the familiarity."""
        for features in features_of(self.fitted.encoding, rows):
            with self.fitted.on_its_device():
                x = self.inputs(features)
                found = self.log_probabilities(x), applied(self.familiarity, x)
            yield found

    def log_probabilities(self, x: np.ndarray) -> np.ndarray:
        if self.fitted.settings.method.row_by_row:
            return self.fitted.log_probabilities(x)
        return applied(self.fitted.predictor, x, None, None)[:, : len(self.classes)]

    def _notes(
        self,
        lesson: Lesson,
        offered: Examples,
        match: matching.Match,
        corrected: np.ndarray,
        classes: Sequence[Any],
    ) -> Iterator[str]:
        before = look_alikes(self.classes)
        for pair in look_alikes(classes):
            if pair not in before:
                yield f"{WARNING}the labels {pair} count as two classes. Renaming one joins them."
        if self.is_table and len(self.examples.y):  # new classes may have values of their own
            known = lesson.rows.select(offered.y < len(self.classes)).sample().inputs()
            yield from (WARNING + text for text in self.fitted.range_warnings(known))
        if len(match.overruled):
            first = match.overruled[0]
            last = np.flatnonzero(offered.hashes == offered.hashes[first])[-1]
            yield (
                f"{WARNING}{counted(len(match.overruled))} came again under another label, and the "
                f"last counts: {offered.name(first)} is also {offered.name(last)}."
            )
        if corrected.any() and not self.is_exact:
            yield (
                f"{WARNING}the labels of {counted(corrected.sum())} have changed, as at "
                f"{offered.name(match.again[corrected][0])}, but the old ones stay. "
                f"{self.cannot('correct')}."
            )
        if len(match.missing):
            yield (
                f"{offered.sources[0]} is from a file that came before, whose other "
                f"{len(match.missing):,} rows stay learnt."
            )
        fixed = int(corrected.sum()) * self.is_exact
        known = len(offered.y) - len(match.new) - fixed
        others = [f", corrected {fixed:,}"] * bool(fixed) + [f", knew {known:,}"] * bool(known)
        yield f"Learnt {counted(len(match.new))}{''.join(others)}."

    def _doubts(self, offered: Examples, match: matching.Match, corrected: int) -> Iterator[str]:
        """Where a file's rows might as well be known ones as new ones."""
        name = offered.sources[0]
        if 5 * corrected > len(match.old):
            raise InputError(
                f"{name} has {len(match.old):,} rows that the model knows, but {corrected:,} with "
                "other labels. If they are corrections give --known-rows same, and if they are "
                "further examples, --known-rows new"
            )
        equal = np.isin(offered.hashes[match.new], self.examples.hashes)
        if equal.any() and equal.mean() > 0.2 + 3 * matching.repeat_share(self.examples.hashes):
            yield (
                f"{WARNING}{equal.sum():,} rows of {name} equal known ones, and were learnt as "
                "repeats. --known-rows same takes such rows as the known ones, or as corrections."
            )

    def cannot(self, edit: str) -> str:
        return (
            f"The method {self.method} cannot {edit} exactly; a model made with --method blend can"
        )


def features_of(encoding: Encoding, rows: Split) -> Iterator[np.ndarray]:
    """In pieces: a backbone's, or else the rows as they are."""
    if not (backbone := encoding.backbone):
        yield from (piece.inputs() for piece in rows.pieces())
        return
    embed = _embedder(backbone, *encoding.form[:2])
    # A backbone pads each call to whole batches.
    size = 1024 if encoding.form.is_text else 2 * backend.tuning().images_to_embed
    with progress("Embedding", len(rows.y)) as bar:
        for start in range(0, len(rows.y), size):
            yield (features := embed(rows.select(slice(start, start + size)).inputs()))
            bar.update(len(features))


def counted(count: Any) -> str:
    return f"{count:,} example{'s' * int(count != 1)}"


def progress(what: str, total: int) -> Any:
    """A bar that shows only on a terminal, and only once the work has proved long."""
    return tqdm(desc=what, total=total, leave=False, disable=None, delay=1)


def applied(function: Any, *rows: Any) -> Any:
    """A `Partial` or a predictor, on any number of rows, with two compiled programs."""
    return in_pieces(lambda some: _call(function, *some), rows, 8 if len(rows[0]) <= 8 else 256)


@jax.jit
def _call(function: Any, *arguments: Any) -> Any:
    return function(*arguments)


@functools.lru_cache(maxsize=2)  # so that each lesson need not load and compile it again
def _embedder(backbone: Backbone, shape: tuple[int, ...], dtype: str) -> Callable[..., np.ndarray]:
    return Encoding(InputForm(shape, dtype), backbone=backbone).function()
