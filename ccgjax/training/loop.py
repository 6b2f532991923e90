"""The loop of `plain.py`, tuned: it checks the batches, and learns them in compiled chunks."""

import contextlib
import functools
import time
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple

import jax
import numpy as np
from jax import Array

from ccgjax._fast.chunks import Chunk, learn
from ccgjax._fast.variants import unbound
from ccgjax.base import Batch, Info, Key, Learner, State
from ccgjax.checks import InputError, require_at_least
from ccgjax.common.kinds import require_key, require_learner
from ccgjax.common.rows import pad_rows
from ccgjax.training.batches import checked_batches, read_ahead


class NonFiniteError(FloatingPointError):
    """The loss or the state became NaN or infinite. Every state yielded before it is sound."""

    def __init__(self, what: str, step: int) -> None:
        super().__init__(what, step)
        self.step = step

    def __str__(self) -> str:
        return f"the {self.args[0]} is not finite at step {self.step}"


class Progress(NamedTuple, Generic[State]):
    """Where training stands after a chunk.

    Attributes:
        step: how many batches have been learnt. Pass it as `start` to resume.
        state: the state after them.
        losses: the loss of each step in this chunk.
        examples: how many examples this chunk held.
        metrics: for each name in the learner's `Info.metrics`, its value at each of those steps.
        predictions: if the learner gives `Info.predictions`, those of each example in this chunk.
    """

    step: int
    state: State
    losses: np.ndarray
    examples: int
    metrics: Mapping[str, np.ndarray] = {}
    predictions: np.ndarray | None = None


def train(
    learner: Learner[State],
    key: Key,
    state: State,
    batches: Iterable[Any],
    *,
    start: int = 0,
    stops: Container[int] = (),
    chunk_size: int = 64,
    chunk_seconds: float | None = None,
) -> Iterator[Progress[State]]:
    """Learns each batch once, yielding after each chunk of steps.

    Step i, from 0, uses the key `fold_in(key, i)`. So where the chunks end does not affect the
    result, and a state and its step are all that it takes to resume. No state is consumed: the
    one passed in and each one yielded stay readable.

    Args:
        learner: the method.
        key: the run's random key.
        state: the state to start from.
        batches: any iterable of what `as_batch` takes, such as a Grain or PyTorch loader. Each
            is copied as it comes, so a loader may refill its arrays. A sequence, such as a list
            or a Stream, is read one chunk ahead.
        start: how many batches to skip, as `state` has already learnt them.
        stops: steps at which a chunk must end, such as a stream's `boundaries`.
        chunk_size: the most steps in a chunk. No chunk has over 64, and large batches get fewer.
        chunk_seconds: shortens chunks to take about this long.

    Raises:
        InputError: for a batch that does not fit the learner or the first batch.
        NonFiniteError: if training diverges.
    """
    require_key(key)
    pace = Pace(chunk_size, chunk_seconds)
    for chunk in chunks(learner, state, batches, start, stops, pace):
        update, options = unbound(learner.update)
        with pace.timing(chunk.steps):
            learnt = learn(update, key, state, chunk._replace(options=options), chunk.steps)
            progress = checked(chunk, *learnt)
        state = progress.state
        yield progress


class Pace:
    """How many steps the next chunk may have."""

    def __init__(self, most: int, seconds: float | None) -> None:
        require_at_least(1, chunk_size=most)
        self.most, self.seconds, self.limit = most, seconds, most if seconds is None else 1

    @contextlib.contextmanager
    def timing(self, steps: int) -> Iterator[None]:
        began = time.perf_counter()
        yield
        if self.seconds is not None:
            self.limit = min(self.most, steps * self.seconds / (time.perf_counter() - began))


def chunks(
    learner: Learner[State],
    state: State,
    batches: Iterable[Any],
    start: int,
    stops: Container[int],
    pace: Pace,
) -> Iterator[Chunk]:
    """Checks the batches, and stacks them on the host."""
    require_learner(learner=learner)
    require_at_least(0, start=start)
    ready = checked_batches(batches, start, functools.partial(count_classes, learner, state))
    stacked = _stack(ready, start, stops, pace)
    # So that a fast device need not wait for the host. Other iterables may be live, or depend on
    # the caller's loop body, so they are read no sooner than they are learnt.
    return read_ahead(stacked) if isinstance(batches, Sequence) else stacked


def _stack(
    batches: Iterable[Batch], start: int, stops: Container[int], pace: Pace
) -> Iterator[Chunk]:
    waiting: list[Batch] = []

    def flush() -> Chunk:
        nonlocal start
        stacked = jax.tree.map(lambda *rows: np.stack(rows), *waiting)
        chunk = Chunk(pad_rows(stacked, _capacity(waiting[0])), start, len(waiting))
        start += len(waiting)
        waiting.clear()
        return chunk

    for batch in batches:
        if waiting and len(batch.y) != len(waiting[0].y):
            yield flush()
        waiting.append(batch)
        if len(waiting) >= min(pace.limit, _capacity(batch)) or start + len(waiting) in stops:
            yield flush()
    if waiting:
        yield flush()


def checked(chunk: Chunk, state: State, infos: Info, finite: Any) -> Progress[State]:
    """What `learn` returned, unless it diverged."""
    infos, finite = jax.device_get((infos, finite))  # the chunk's one wait for the device
    losses, metrics, predictions = jax.tree.map(lambda a: a[: chunk.steps], infos)
    end = chunk.start + chunk.steps
    if len(diverged := np.flatnonzero(~np.isfinite(losses))):
        raise NonFiniteError("loss", chunk.start + int(diverged[0]) + 1)
    if not finite:
        raise NonFiniteError("state", end)
    real = chunk.batches.mask[: chunk.steps]
    predictions = None if predictions is None else predictions[real]
    return Progress(end, state, losses, int(real.sum()), metrics, predictions)


def _capacity(batch: Batch) -> int:
    """Steps in the compiled program. The batch alone fixes it, so results repeat bit for bit."""
    return min(max(2**26 // max(batch.x.nbytes, 1), 2), 64)


@functools.partial(jax.jit, static_argnums=0)  # so that each call of `train` need not trace it
def _predict(predictor: Callable[..., Any], arguments: Any, x: Array, task: Array | None) -> Array:
    return predictor(*arguments)(x, task, None)


def count_classes(learner: Learner[State], state: State, batch: Batch) -> int:
    """Reads the learner's capacity off the shape of a prediction, which computes nothing."""
    predictor, options = unbound(learner.predictor)
    num_classes = _predict.eval_shape(predictor, (*options, state), batch.x, batch.task).shape[-1]
    if batch.allowed is not None and batch.allowed.shape[1] != num_classes:
        raise InputError(
            f"the batches' `allowed` covers {batch.allowed.shape[1]} classes, "
            f"but the learner has room for {num_classes}"
        )
    return num_classes
