"""A fitted learner with its encoding. A `Model`, a run and an estimator each hold one."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from ccgjax import checkpoint
from ccgjax._fast import backend, frozen
from ccgjax._fast.variants import unbound
from ccgjax.base import Batch, Info, Key, Learner, Predictor, PyTree
from ccgjax.batch import make_batch
from ccgjax.bayes import scaling
from ccgjax.bayes.scaling import Scaler
from ccgjax.checks import require_one_of
from ccgjax.common.rows import in_pieces, nodes_of, pad_rows
from ccgjax.data.forms import InputForm
from ccgjax.data.inputs import read_inputs
from ccgjax.data.readers.options import TEXT_OPTIONS
from ccgjax.data.split import Split
from ccgjax.model.column_warnings import out_of_range
from ccgjax.model.encoding import Encoding
from ccgjax.model.rescaling import moved, moves_for
from ccgjax.parts.growing import grow
from ccgjax.settings.build import build
from ccgjax.settings.problem import Problem
from ccgjax.settings.resolve import Settings, widened
from ccgjax.training.evaluation import predict_with
from ccgjax.training.plain import train_step_by_step


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fitted:
    """It never changes: learning gives a new one.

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
    def start(
        cls,
        settings: Settings,
        encoding: Encoding,
        problem: Problem,
        seed: int,
        learner: Learner[Any] | None = None,
    ) -> Self:
        """One that has learnt nothing. Seeds that share a `learner` compile only once."""
        learner = learner or build(settings, problem, scaler_inside=encoding.scaler_inside)
        init_key, key = jax.random.split(jax.random.key(seed))
        init, options = unbound(learner.init)
        batch = problem.blank_batch(settings.method.boundaries)
        # A GPU takes seconds longer to compile the same draws for our convolutional networks.
        ours = bool(settings["norm"]) and not settings.method.users_name
        with backend.preferring_cpu(ours and jax.device_count() == 1):
            state = jax.jit(init)(*options, init_key, batch)
        return cls(settings, encoding, problem, seed, learner, state, key).with_encoding(encoding)

    @classmethod
    def blank(cls, settings: Settings, encoding: Encoding, problem: Problem, seed: int) -> Self:
        """One to load a stored state into."""
        opened = settings.overridden(**settings.method.when_opened)
        return cls.start(opened, encoding, problem, seed).replaced(settings=settings)

    def replaced(self, **fields: Any) -> Self:
        return dataclasses.replace(self, **fields)

    def with_settings(self, settings: Settings) -> Self:
        """For options that do not shape the state, such as a learning rate."""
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
        """The encoding with which to learn these rows next."""
        moves = moves_for(self.state, self.settings.has_network)
        return self.encoding.with_form(form).after(
            train, self.settings["scaling"] != "standard", moves
        )

    def continuing(self, earlier: "Fitted") -> Self:
        """This fresh model, with all that an earlier one has learnt.

        It may have more room, more inputs and another scale.
        """

        def placed(array: Array, like: Array) -> Array:
            return jax.device_put(array, like.sharding) if like.committed else array

        state, old = grow(earlier.state, self.state), earlier.encoding.with_form(self.encoding.form)
        if old.scaler and self.encoding.scaler and not old.scaler_inside:
            state = moved(state, old.scaler, self.encoding.scaler, self.settings.has_network)
        state = jax.tree.map(placed, state, self.state)
        return self.replaced(state=state).with_encoding(self.encoding)

    def with_room_for(self, classes: Sequence[Any], form: InputForm) -> Self:
        """For a model without tasks. The classes and the inputs begin with its own."""
        problem, encoding = self.problem.with_classes(classes), self.encoding.with_form(form)
        shape = problem.form.shape if encoding.backbone else form.shape
        if (problem.capacity, shape) == (self.problem.capacity, self.problem.form.shape):
            return self.replaced(problem=problem, encoding=encoding)
        problem = problem._replace(form=problem.form._replace(shape=shape))
        settings = widened(self.settings, self.problem, problem)
        larger = self.start(settings, encoding, problem, self.seed)
        return larger.continuing(self).replaced(key=self.key, steps=self.steps)

    def learn(
        self, rows: Split, revisit: np.ndarray, *, in_place: bool = False
    ) -> Iterator[tuple[Self, Info]]:
        """Learns rows that the learner can take, in order. Yields after each batch.

        Args:
            rows: with no tasks.
            revisit: marks those that it has met before.
            in_place: uses up each model as it makes the next, which spares copying a large state.
        """

        def batches() -> Iterator[Batch]:
            for start in range(0, len(rows.y), size := self.problem.batch_size):
                piece = rows.select(which := slice(start, start + size))
                batch = make_batch(piece.inputs(), piece.y, revisit=revisit[which])
                yield pad_rows(batch, self.padded(len(piece.y)))

        steps = train_step_by_step(
            self.learner, self.key, self.state, batches(), first_step=self.steps, in_place=in_place
        )
        for done, (state, info) in enumerate(steps, self.steps + 1):
            yield self.replaced(state=state, steps=done), info

    def log_probabilities(self, x: np.ndarray, task: int | None = None) -> np.ndarray:
        """For inputs as `encode` gives them, (rows, classes)."""
        allowed = None if task is None else self.problem.allowed(task)
        if self.settings.method.row_by_row and task is None:
            # Its predictor is no more than its state, which would be copied on the way out of jit.
            predict = functools.partial(_predict_at_once, self.learner.predictor, self.state)
            found = in_pieces(predict, np.asarray(x, np.float32), self.padded(len(x)))
        else:
            found = predict_with(self.predictor, x, task, allowed)
        return found[:, : len(self.problem.classes)]

    @functools.cached_property
    def predictor(self) -> Predictor:
        return frozen.jit(self.learner.predictor)(self.state)

    @functools.cached_property
    def encode(self) -> Callable[[np.ndarray], np.ndarray]:
        """From rows as they are read to the learner's inputs."""
        return self.encoding.function()

    def read(self, inputs: Any, text: Mapping[str, Any]) -> tuple[Iterable[str], Split]:
        """A name for each input to predict for, and the rows. Mistakes are raised at once."""
        for name in text:
            require_one_of("argument", name, TEXT_OPTIONS)
        names, x, notes = read_inputs(inputs, self.encoding.form, **text)
        rows = Split.whole(x, np.zeros(len(x)))
        for note in (*notes, *self.range_warnings(next(rows.pieces()).inputs())):
            warnings.warn(note, stacklevel=5)
        self.encoding.check(rows, f" of {inputs}" if isinstance(inputs, str | os.PathLike) else "")
        return names, rows

    def range_warnings(self, rows: np.ndarray) -> list[str]:
        """For rows as they are read, whose units may differ from those that it has learnt."""
        form, own, backbone = self.encoding[:3]
        scalers = [own] if own else nodes_of(Scaler, self.state)
        if backbone or len(form.shape) > 1 or not scalers:
            return []
        return list(out_of_range(rows, form, scalers[0]))

    def on_its_device(self) -> Any:
        """A context in which to compute with it."""
        return backend.preferring_cpu(self.settings.prefers_cpu)

    def save(self, path: Path, notes: Mapping[str, Any]) -> None:
        """What it has learnt. Its settings and encoding are for its owner to keep."""
        checkpoint.save(path, self.state, {"problem": self.problem.as_json(), **notes})

    def loaded(self, path: Path) -> tuple[Self, dict[str, Any]]:
        state, notes = checkpoint.load(path, self.state)
        return self.replaced(state=state), notes

    def as_stored(self) -> dict[str, Any]:
        """All of it as plain values and arrays, which name none of our classes."""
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
        settings = Settings.from_json(stored)
        with backend.preferring_cpu(settings.prefers_cpu):
            model = cls.blank(settings, *about, stored["seed"])
            state = checkpoint.restored(
                stored["arrays"], model.state, stored["format"], "the model"
            )
            key = jax.random.wrap_key_data(stored["key"])
        return model.replaced(state=state, key=key, steps=stored["steps"])

    def padded(self, rows: int) -> int:
        """So that calls of any size share a program, or two where a single row is much cheaper."""
        return 1 if rows == 1 and self.settings.method.row_by_row else self.problem.batch_size


@functools.partial(jax.jit, static_argnums=0)
def _predict_at_once(predictor: Callable[[PyTree], Predictor], state: PyTree, x: Array) -> Array:
    return predictor(state)(x, None, None)
