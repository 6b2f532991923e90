"""Cutting a run's batches into chunks: stacked on the host, or gathered on the device."""

import contextlib
import functools
import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from ccgjax._fast import resident
from ccgjax._fast.chunks import Chunk, Loop, loop_for
from ccgjax._fast.variants import unbound
from ccgjax.base import Batch, Key, Learner, PyTree, State
from ccgjax.checks import InputError, require_at_least
from ccgjax.common.kinds import require_learner
from ccgjax.common.rows import pad_rows
from ccgjax.training.batches import checked_batches, read_ahead

#: The most steps in a chunk, by where its batches are made.
MOST_FROM_THE_HOST, MOST_ON_THE_DEVICE = 64, 250
CHUNK_BYTES = 2**26


class Run(NamedTuple):
    """The arguments of `train`."""

    learner: Learner[Any]
    key: Key
    state: PyTree
    batches: Iterable[Any]
    start: int
    stops: Container[int]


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


def chunks_of(runs: Sequence[Run], pace: Pace) -> tuple[list[Iterator[Chunk]], Loop]:
    """Each run's chunks, and the loop in which a GPU is to take their steps."""
    for run in runs:
        require_learner(learner=run.learner)
        require_at_least(0, start=run.start)
    streams: list[Any] = [run.batches for run in runs]
    if not (resident.suits(streams) and all(map(_is_sound, runs))):
        return [_from_the_host(run, pace) for run in runs], Loop()

    capacity = _capacity(streams[0][0], MOST_ON_THE_DEVICE)
    ends = [
        [step for step in range(1, len(stream)) if step in run.stops] + [len(stream)]
        for run, stream in zip(runs, streams, strict=True)
    ]
    starts = [run.start for run in runs]
    cuts = [sorted([start, *own]) for start, own in zip(starts, ends, strict=True)]
    loop = loop_for(cuts, min(pace.most, capacity))

    def on_the_device(stream: resident.Resident, start: int, ends: list[int]) -> Iterator[Chunk]:
        for end in ends:
            while start < end:
                whole_loops = max(int(min(pace.limit, capacity)) // loop.turns, 1)
                steps = min(whole_loops * loop.turns, end - start)
                yield Chunk(resident.gathered(stream, start, capacity), start, steps)
                start += steps

    return list(map(on_the_device, resident.uploaded(streams, starts), starts, ends)), loop


def _is_sound(run: Run) -> bool:
    """Whether a Stream suits its run. If not, the host's checks name the batch at fault."""
    stream: Any = run.batches
    classes = count_classes(run.learner, run.state, stream[0])
    return run.start < len(stream) and stream.data.train.y.max() < classes


def _from_the_host(run: Run, pace: Pace) -> Iterator[Chunk]:
    count = functools.partial(count_classes, run.learner, run.state)
    stacked = _stack(checked_batches(run.batches, run.start, count), run.start, run.stops, pace)
    # So that a fast device need not wait for the host. Other iterables may be live, or depend on
    # the caller's loop body, so they are read no sooner than they are learnt.
    return read_ahead(stacked) if isinstance(run.batches, Sequence) else stacked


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


def _capacity(batch: Batch, most: int = MOST_FROM_THE_HOST) -> int:
    """Steps in the compiled program. The batch alone fixes it, so results repeat bit for bit."""
    return min(max(CHUNK_BYTES // max(batch.x.nbytes, 1), 2), most)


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
