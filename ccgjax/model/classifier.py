"""The one classifier that a `Model`, an estimator and a run each hold."""

import dataclasses
import functools
import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ccgjax import checkpoint
from ccgjax._fast import backend, frozen
from ccgjax._fast.variants import unbound
from ccgjax.base import Key, Learner, Predictor, PyTree
from ccgjax.batch import make_batch
from ccgjax.bayes import scaling
from ccgjax.bayes.scaling import Scaler
from ccgjax.checks import require_one_of
from ccgjax.common.rows import in_pieces, nodes_of, pad_rows
from ccgjax.data.forms import InputForm
from ccgjax.data.inputs import read_inputs
from ccgjax.data.notes import WARNING
from ccgjax.data.readers.options import TEXT_OPTIONS
from ccgjax.data.records import columns_of
from ccgjax.data.split import Split
from ccgjax.migrations.defaults import with_added_options
from ccgjax.model.column_warnings import empty_columns, out_of_range
from ccgjax.model.encoding import Encoding, suited_to
from ccgjax.model.rescaling import moved, moves_for
from ccgjax.parts.growing import grow
from ccgjax.settings.build import build
from ccgjax.settings.options import OWN
from ccgjax.settings.problem import Problem
from ccgjax.settings.resolve import Settings, complete, widened
from ccgjax.settings.sizes import require_room
from ccgjax.training.evaluation import predict_with
from ccgjax.training.loop import NonFiniteError
from ccgjax.training.plain import train_step_by_step

_FEW_ROWS = 16


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FittedClassifier:
    """A learner, its state, its classes and its encoding. Learning gives a new one.

    Attributes:
        settings: complete ones, from which the learner is built.
        problem: its classes and tasks so far.
        key: for training. Step i uses `fold_in(key, i)`.
        steps: how many it has taken with that key.
    """

    settings: Settings
    encoding: Encoding
    problem: Problem
    seed: int
    learner: Learner[Any]
    state: PyTree
    key: Key
    steps: int = 0

    @classmethod
    def create(cls, settings: Settings, encoding: Encoding, problem: Problem, seed: int) -> Self:
        """Makes a classifier that will be handed its rows, and refuses one that cannot fit."""
        settings = complete(suited_to(encoding, settings), problem)
        problem = problem._replace(
            batch_size=settings["batch_size"], columns=encoding.columns_beside_text
        )
        # A network can scale its own inputs, so its memory holds them raw while the scale moves.
        is_inside = bool(encoding.scaler and settings.has_network and not encoding.backbone)
        with backend.preferring_cpu(settings.prefers_cpu):
            learner = build(settings, problem, scaler_inside=is_inside)
            if not settings.method.row_by_row:  # a forest has a limit of its own
                require_room(learner, settings, problem)
            return cls.start(
                settings, encoding._replace(scaler_inside=is_inside), problem, seed, learner
            )

    @classmethod
    def start(
        cls,
        settings: Settings,
        encoding: Encoding,
        problem: Problem,
        seed: int,
        learner: Learner[Any] | None = None,
    ) -> Self:
        """Makes one that has learnt nothing. Seeds that share a `learner` compile only once."""
        learner = learner or build(settings, problem, scaler_inside=encoding.scaler_inside)
        init_key, key = jax.random.split(jax.random.key(seed))
        init, options = unbound(learner.init)
        batch = problem.blank_batch(settings.needs_boundaries)
        # A GPU takes seconds longer to compile the same draws for our convolutional networks.
        ours = bool(settings["norm"]) and not settings.method.users_name
        with backend.preferring_cpu(ours and jax.device_count() == 1):
            state = jax.jit(init)(*options, init_key, batch)
        return cls(settings, encoding, problem, seed, learner, state, key).with_encoding(encoding)

    @classmethod
    def blank(cls, settings: Settings, encoding: Encoding, problem: Problem, seed: int) -> Self:
        """Makes one to load a stored state into."""
        if settings.is_exact:  # whose state is large, and holds nothing but arrays
            learner, (init_key, key) = (
                build(settings, problem),
                jax.random.split(jax.random.key(seed)),
            )
            shapes = jax.eval_shape(learner.init, init_key, problem.blank_batch())
            state = jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), shapes)
            return cls(settings, encoding, problem, seed, learner, state, key)
        opened = settings.overridden(**settings.method.when_opened)
        return cls.start(opened, encoding, problem, seed).replaced(settings=settings)

    def replaced(self, **fields: Any) -> Self:
        return dataclasses.replace(self, **fields)

    def with_settings(self, settings: Settings) -> Self:
        """Changes options that do not shape the state, such as a learning rate."""
        learner = build(settings, self.problem, scaler_inside=self.encoding.scaler_inside)
        return self.replaced(settings=settings, learner=learner)

    def with_encoding(self, encoding: Encoding) -> Self:
        state = self.state
        if encoding.scaler_inside and (scaler := encoding.scaler):

            def renewed(node: Any) -> Any:
                return scaling.with_figures(node, scaler) if isinstance(node, Scaler) else node

            state = jax.tree.map(renewed, state, is_leaf=lambda node: isinstance(node, Scaler))
        return self.replaced(encoding=encoding, state=state)

    def encoding_after(self, form: InputForm, train: Split) -> Encoding:
        """Returns the encoding with which to learn these rows next."""
        moves = moves_for(self.state, self.settings.has_network)
        return self.encoding.with_form(form).after(
            train, self.settings["scaling"] != "standard", moves
        )

    def continuing(self, earlier: "FittedClassifier") -> Self:
        """Gives this fresh classifier all that an earlier one has learnt.

        It may have more room, more inputs and another scale.
        """

        def placed(array: Array, like: Array) -> Array:
            return jax.device_put(array, like.sharding) if like.committed else array

        state, old = grow(earlier.state, self.state), earlier.encoding.with_form(self.encoding.form)
        if old.scaler and self.encoding.scaler and not (old.scaler_inside or old.backbone):
            state = moved(state, old.scaler, self.encoding.scaler, self.settings.has_network)
        state = jax.tree.map(placed, state, self.state)
        return self.replaced(state=state).with_encoding(self.encoding)

    def with_room_for(self, classes: Sequence[Any], form: InputForm) -> Self:
        """Makes room for more classes and categories, which come after those that it has."""
        problem, encoding = self.problem.with_classes(classes), self.encoding.with_form(form)
        gained, shape = form.columns - self.encoding.form.columns, problem.form.shape
        shape = (shape[0] + gained, *shape[1:])
        if (problem.capacity, shape) == (self.problem.capacity, self.problem.form.shape):
            return self.replaced(problem=problem, encoding=encoding)
        problem = problem._replace(
            form=problem.form._replace(shape=shape), columns=encoding.columns_beside_text
        )
        settings = widened(self.settings, self.problem, problem)
        larger = self.start(settings, encoding, problem, self.seed)
        return larger.continuing(self).replaced(key=self.key, steps=self.steps)

    def partial_fit(
        self,
        rows: Split,
        revisit: np.ndarray | None = None,
        *,
        predict_from: int | None = None,
        is_shared: bool = True,
    ) -> Iterator[tuple[Self, Any]]:
        """Learns rows in their order. After each batch, it yields itself and any predictions.

        Args:
            rows: inputs as `encode` gives them, with no tasks.
            revisit: marks those that it has met before.
            predict_from: rows from this one on get log probabilities from before they were learnt.
            is_shared: False if nothing else holds the state, which may then be used up.
        """
        count, size = len(rows.y), self.problem.batch_size
        revisit = np.zeros(count, bool) if revisit is None else revisit
        first = count if predict_from is None else predict_from
        own, by_row = self, self.settings.method.row_by_row
        if own.encoding.scaler_inside:
            own = own.with_encoding(own.encoding_after(own.encoding.form, rows.select(~revisit)))
        # Copying a forest takes far longer than learning a row. It is for a state that someone
        # else holds, or that must survive an interrupt between two batches.
        if by_row and (is_shared or count > size):
            own = own.replaced(state=jax.tree.map(jnp.array, own.state))
        # A learner that predicts each row in turn needs no batch to begin where predictions do.
        cut = 0 if by_row else first
        edges = [*range(0, cut, size), *range(cut, count, size), count]
        for start, end in itertools.pairwise(edges):
            x = rows.select(slice(start, end)).inputs()
            batch = make_batch(x, rows.y[start:end], revisit=revisit[start:end])
            batch = pad_rows(batch, own.padded(end - start if by_row else count))
            found = own.log_probabilities(x) if end > first and not by_row else None
            ((state, info),) = train_step_by_step(
                own.learner, own.key, own.state, [batch], first_step=own.steps, in_place=by_row
            )
            own = own.replaced(state=state, steps=own.steps + 1)
            if by_row and end > first:
                wanted = slice(max(first - start, 0), end - start)
                found = np.asarray(info.predictions)[wanted, : len(own.problem.classes)]
            # A forest cannot diverge, and waiting for its loss would leave a core idle.
            if not by_row and not np.isfinite(np.asarray(info.loss)):
                raise NonFiniteError("loss", own.steps)
            yield own, found

    def log_probabilities(self, x: np.ndarray, task: int | None = None) -> np.ndarray:
        """Predicts for inputs as `encode` gives them. The result has a column for each class."""
        if task is not None:
            found = predict_with(self.predictor, x, task, self.problem.allowed(task))
        elif self.settings.method.row_by_row:
            # Its predictor is no more than its state, which would be copied on the way out of jit.
            predict = functools.partial(_predict_at_once, self.learner.predictor, self.state)
            found = in_pieces(predict, np.asarray(x, np.float32), self.padded(len(x)))
        elif self.settings.is_exact:
            found = applied(self.predictor, x, None, None)
        else:
            found = predict_with(self.predictor, x, None, None)
        return found[:, : len(self.problem.classes)]

    @functools.cached_property
    def predictor(self) -> Predictor:
        return frozen.jit(self.learner.predictor)(self.state)

    @functools.cached_property
    def encode(self) -> Callable[[np.ndarray], np.ndarray]:
        """A function from rows as they are read to the learner's inputs."""
        return self.encoding.function()

    def read(self, inputs: Any, text: Mapping[str, Any]) -> tuple[Iterable[str], Split]:
        """Reads inputs to predict for, and names each. Mistakes are raised at once."""
        for name in text:
            require_one_of("argument", name, TEXT_OPTIONS)
        names, x, notes = read_inputs(inputs, self.encoding.form, **text)
        rows = Split.whole(x, np.zeros(len(x)))
        if self.encoding.form.columns and not any("has only text" in note for note in notes):
            notes = [*notes, *self.column_warnings(rows.sample().inputs())]
        for note in notes:
            warnings.warn(note.removeprefix(WARNING), stacklevel=5)
        self.encoding.check(rows, f" of {inputs}" if isinstance(inputs, str | os.PathLike) else "")
        return names, rows

    def column_warnings(self, rows: np.ndarray, *, to_learn: bool = False) -> list[str]:
        """Compares the columns of some rows, as they are read, with those that it has learnt."""
        form, own = self.encoding.form, self.encoding.scaler
        scalers = [own] if own else nodes_of(Scaler, self.state)
        if not (form.columns and scalers):
            return []
        about = columns_of(rows) if form.is_text else rows, form, scalers[0]
        return [*(() if to_learn else empty_columns(*about)), *out_of_range(*about)]

    def on_its_device(self) -> Any:
        """Returns a context in which to compute with it."""
        return backend.preferring_cpu(self.settings.prefers_cpu)

    def save(self, path: Path, notes: Mapping[str, Any]) -> None:
        """Writes what it has learnt. Its settings and encoding are for its owner to keep."""
        checkpoint.save(path, self.state, {"problem": self.problem.as_json(), **notes})

    def loaded(self, path: Path) -> tuple[Self, dict[str, Any]]:
        state, notes = checkpoint.load(path, self.state)
        return self._holding(state), notes

    def _holding(self, stored: PyTree) -> Self:
        """Takes a loaded state. That of a head of statistics is still on the host."""
        return self.replaced(state=jax.device_put(stored) if self.settings.is_exact else stored)

    def as_stored(self) -> dict[str, Any]:
        """Returns all of it as plain values and arrays, which name none of our classes."""
        return self.settings.as_json() | {
            "format": checkpoint.FORMAT,
            "encoding": self.encoding.as_json(),
            "problem": self.problem.as_json(),
            "seed": self.seed,
            "key": np.asarray(jax.random.key_data(self.key)),
            "steps": self.steps,
            "arrays": checkpoint.arrays_of(self.state),
        }

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        about = Encoding.from_json(stored["encoding"]), Problem.from_json(stored["problem"])
        settings = Settings.from_json(
            {**stored, "settings": with_added_options(stored["settings"], OWN)}
        )
        with backend.preferring_cpu(settings.prefers_cpu):
            model = cls.blank(settings, *about, stored["seed"])
            state = checkpoint.restored(
                stored["arrays"], model.state, stored["format"], "the model"
            )
            key = jax.random.wrap_key_data(stored["key"])
        return model._holding(state).replaced(key=key, steps=stored["steps"])

    def padded(self, rows: int) -> int:
        """Calls of any size share one program, or two where a few rows are much cheaper."""
        if rows == 1 and self.settings.method.row_by_row:
            return 1
        size = self.problem.batch_size
        return min(_FEW_ROWS, size) if rows <= _FEW_ROWS and self.settings.is_exact else size


def applied(function: Any, *rows: Any) -> Any:
    """Calls a `Partial` or a predictor on any number of rows, with only two compiled programs."""
    size = _FEW_ROWS if len(rows[0]) <= _FEW_ROWS else 256
    return in_pieces(lambda some: _call(function, *some), rows, size)


@jax.jit
def _call(function: Any, *arguments: Any) -> Any:
    return function(*arguments)


@functools.partial(jax.jit, static_argnums=0)
def _predict_at_once(predictor: Callable[[PyTree], Predictor], state: PyTree, x: Array) -> Array:
    return predictor(state)(x, None, None)
