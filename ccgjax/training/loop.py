"""The loop of `plain.py`, tuned: it checks the batches, and learns them in compiled chunks."""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any, Generic, NamedTuple

import jax
import numpy as np

from ccgjax._fast.chunks import Chunk, learn
from ccgjax._fast.variants import unbound
from ccgjax.base import Info, Key, Learner, State
from ccgjax.common.kinds import require_key
from ccgjax.training.chunking import MOST_ON_THE_DEVICE, Pace, Run, chunks_of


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
    chunk_size: int = MOST_ON_THE_DEVICE,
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
            or a Stream, is read one chunk ahead. On an accelerator, a Stream's examples go to
            the device once, if they fit in a quarter of its memory.
        start: how many batches to skip, as `state` has already learnt them.
        stops: steps at which a chunk must end, such as a stream's `boundaries`.
        chunk_size: the most steps in a chunk. No chunk has over 250, or over 64 if its batches
            come from the host. Large batches get fewer.
        chunk_seconds: shortens chunks to take about this long.

    Raises:
        InputError: for a batch that does not fit the learner or the first batch.
        NonFiniteError: if training diverges.
    """
    require_key(key)
    pace = Pace(chunk_size, chunk_seconds)
    (chunks,), loop = chunks_of([Run(learner, key, state, batches, start, stops)], pace)
    update, options = unbound(learner.update)
    for chunk in chunks:
        with pace.timing(chunk.steps):
            own = chunk._replace(options=options)
            state, *rest = learn(update, key, state, own, chunk.steps, loop)
            rest = jax.device_get([*rest, chunk.batches.mask])  # the chunk's one wait
        yield checked(chunk, state, *rest)


def checked(chunk: Chunk, state: State, infos: Info, finite: Any, mask: Any) -> Progress[State]:
    """What `learn` returned, unless it diverged. All but the state are on the host."""
    losses, metrics, predictions = jax.tree.map(lambda a: a[: chunk.steps], infos)
    end = chunk.start + chunk.steps
    if len(diverged := np.flatnonzero(~np.isfinite(losses))):
        raise NonFiniteError("loss", chunk.start + int(diverged[0]) + 1)
    if not finite:
        raise NonFiniteError("state", end)
    real = mask[: chunk.steps]
    predictions = None if predictions is None else predictions[real]
    return Progress(end, state, losses, int(real.sum()), metrics, predictions)
