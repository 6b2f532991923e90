"""Several runs at once: sharded over devices, and under `vmap` or in turn on each."""

import itertools
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding

from ccgjax._fast import backend
from ccgjax._fast.chunks import RUNS, Chunk, Loop, learn
from ccgjax._fast.variants import unbound
from ccgjax.base import Key, Learner, PyTree, State
from ccgjax.checks import InputError
from ccgjax.common.kinds import require_key
from ccgjax.training.chunking import MOST_ON_THE_DEVICE, Pace, Run, chunks_of
from ccgjax.training.loop import NonFiniteError, Progress, checked


def train_together(
    learner: Learner[State],
    keys: Sequence[Key],
    states: Sequence[State],
    streams: Sequence[Iterable[Any]],
    *,
    starts: Sequence[int] | None = None,
    stops: Sequence[Container[int]] | None = None,
    chunk_size: int = MOST_ON_THE_DEVICE,
    chunk_seconds: float | None = None,
    devices: Sequence[Any] | None = None,
) -> Iterator[dict[int, Progress[State]]]:
    """Like `train`, with a key, a state, a stream, a start and stops for each run.

    Each yield maps the index of every unfinished run to its Progress. The streams may differ in
    length but not in batch size. Results match those of `train` but for rounding.

    Args:
        devices: those to spread the runs over, by default all local ones.
    """
    starts = [0] * len(keys) if starts is None else starts
    stops = [()] * len(keys) if stops is None else stops
    if len({len(each) for each in (keys, states, streams, starts, stops)}) > 1 or not len(keys):
        raise InputError("train_together needs one key, state, stream, start and stops a run")
    for key in keys:
        require_key(key)
    runs = [Run(learner, *run) for run in zip(keys, states, streams, starts, stops, strict=True)]
    for outcomes in in_one_program(runs, Pace(chunk_size, chunk_seconds), devices):
        for error in (each for each in outcomes.values() if isinstance(each, NonFiniteError)):
            raise error
        yield {run: each for run, each in outcomes.items() if isinstance(each, Progress)}


def in_one_program(
    runs: Sequence[Run], pace: Pace, devices: Sequence[Any] | None = None, room: int = 0
) -> Iterator[dict[int, Progress[Any] | NonFiniteError]]:
    """A run that diverges gives its error and ends, and the others go on.

    Args:
        runs: whose learners are the same, or variants of one.
        pace: of the chunks.
        devices: by default all local ones.
        room: for at least this many runs, so that smaller groups can share the program.
    """
    devices, room = list(devices or backend.devices()), max(room, len(runs))
    each = -(-room // len(devices))
    mesh = Mesh(devices[: -(-room // each)], ("runs",), axis_types=(AxisType.Auto,))
    # Runs are dealt out like cards, so that every device has work even if there are few.
    places = [run % mesh.size * each + run // mesh.size for run in range(len(runs))]

    def shard(values: dict[int, PyTree], spare: PyTree) -> PyTree:
        placed = {places[run]: value for run, value in values.items()}
        rows = [placed.get(place, spare) for place in range(each * mesh.size)]
        return jax.device_put(jax.tree.map(_stacked, *rows), NamedSharding(mesh, RUNS))

    starts = jax.device_put({i: (run.key, run.state) for i, run in enumerate(runs)}, devices[0])
    key, state = shard(starts, starts[0])
    update, diverged = unbound(runs[0].learner.update)[0], set()
    chunks, loop = _chunks_of_each(runs, pace)
    for ready in chunks:
        if not (live := {run: chunk for run, chunk in ready.items() if run not in diverged}):
            return
        if len({str(jax.tree.map(np.shape, chunk)) for chunk in live.values()}) > 1:
            raise InputError("runs that train together need batches of the same shape")
        stacked = shard(live, next(iter(live.values()))._replace(steps=0))
        with pace.timing(steps := max(chunk.steps for chunk in live.values())):
            state, *rest = learn(update, key, state, stacked, steps, loop, mesh)
            states = _unstacked(jax.device_put(state, devices[0]))
            rest = jax.device_get([*rest, stacked.batches.mask])  # the chunk's one wait
        outcomes: dict[int, Progress[Any] | NonFiniteError] = {}
        for run, chunk in live.items():
            own = jax.tree.map(lambda a, at=places[run]: a[at], rest)
            try:
                outcomes[run] = checked(chunk, states[places[run]], *own)
            except NonFiniteError as error:
                outcomes[run] = error
                diverged.add(run)
        yield outcomes


def _chunks_of_each(runs: Sequence[Run], pace: Pace) -> tuple[Iterator[dict[int, Chunk]], Loop]:
    """Runs at one place in a Stream share its chunks. A loader may shuffle anew for each."""
    places = [
        (id(run.batches), run.start, id(run.stops)) if hasattr(run.batches, "boundaries") else i
        for i, run in enumerate(runs)
    ]
    distinct = dict(zip(places, runs, strict=True))
    feeds, loop = chunks_of(list(distinct.values()), pace)
    options = [unbound(run.learner.update)[1] for run in runs]

    def by_run(pieces: tuple[Any, ...]) -> dict[int, Chunk]:
        ready = dict(zip(distinct, pieces, strict=True))
        return {i: ready[p]._replace(options=options[i]) for i, p in enumerate(places) if ready[p]}

    return map(by_run, itertools.zip_longest(*feeds)), loop


def _stacked(*arrays: Any) -> Any:
    """Stacks the arrays where they are: on the device, or on the host."""
    return (_stacked_on_the_device if isinstance(arrays[0], jax.Array) else np.stack)(arrays)


_stacked_on_the_device = jax.jit(jnp.stack)


@jax.jit
def _unstacked(stacked: PyTree) -> list[PyTree]:
    leaves, form = jax.tree.flatten(stacked)
    return [form.unflatten(own) for own in zip(*leaves, strict=True)]
