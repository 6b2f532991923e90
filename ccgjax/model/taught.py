"""A table of examples, and the classifier that has learnt them."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array
from tqdm.auto import tqdm

from ccgjax._fast import backend
from ccgjax.checks import InputError
from ccgjax.common.rows import in_pieces
from ccgjax.data.forms import InputForm
from ccgjax.data.labels import in_order
from ccgjax.data.split import Split
from ccgjax.model.encoding import Backbone, Encoding
from ccgjax.model.examples import Examples
from ccgjax.model.fitted import Fitted
from ccgjax.model.recoding import recoded, with_rows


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

    @property
    def classes(self) -> Sequence[Any]:
        return self.fitted.problem.classes

    @property
    def form(self) -> InputForm:
        return self.fitted.encoding.form

    @property
    def method(self) -> str:
        """As its user named it."""
        name, heads = self.fitted.settings["method"], self.fitted.settings["method.heads"]
        return heads if name == "blend" and heads != "both" else name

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

    def chosen_options(self) -> dict[str, Any]:
        """Returns the options that another model must share to merge with this one."""
        raise NotImplementedError

    def extended(self, examples: Examples, classes: Sequence[Any], form: InputForm) -> Self:
        """Learns the examples that follow its own in this table."""
        raise NotImplementedError

    def _fitted_afresh(self, examples: Examples, classes: list[Any], form: InputForm) -> Self:
        raise NotImplementedError

    def refit(self, examples: Examples, classes: Sequence[Any], form: InputForm) -> Self:
        """Makes the model of these examples alone, without any class or category that has none."""
        self.require_features(examples)
        present = np.unique(examples.y)
        present = present[in_order([classes[c] for c in present])]
        indices = np.zeros(len(classes), np.int32)
        indices[present] = np.arange(len(present))
        examples = examples._replace(y=indices[examples.y])
        # A first lesson has only the categories that it needs, so it need not be encoded again.
        if self.is_table and len(self.examples.y):
            form, x = recoded([(form, np.concatenate(examples.blocks))])
            examples = with_rows(examples, x)
        return self._fitted_afresh(examples, [classes[c] for c in present], form)

    def without(self, gone: np.ndarray) -> Self | None:
        """Makes the model of all but the examples at these indices, or None if none is left."""
        if not len(gone):
            return self
        kept = np.delete(np.arange(len(self.examples.y)), gone)
        return (
            self.refit(self.examples.select(kept), self.classes, self.form) if len(kept) else None
        )

    def require_features(self, examples: Examples) -> None:
        if len(lacking := np.flatnonzero(~examples.has_features)):
            raise InputError(
                f"nothing has changed, as this edit needs {counted(len(lacking))} that the model "
                f"learnt without keeping, such as {examples.place(lacking[0])}. Learn those again "
                "first, with --known-rows same, or make a new model from all your data"
            )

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
