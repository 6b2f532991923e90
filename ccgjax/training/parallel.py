"""Several runs of one learner at once: sharded over devices, and under `vmap` on each."""

import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding

from ccgjax._fast import backend
from ccgjax._fast.chunks import RUNS, learn
from ccgjax.base import Key, Learner, PyTree, State
from ccgjax.checks import InputError
from ccgjax.common.kinds import require_key
from ccgjax.training.loop import Pace, Progress, checked, chunks


def train_together(
    learner: Learner[State],
    keys: Sequence[Key],
    states: Sequence[State],
    streams: Sequence[Iterable[Any]],
    *,
    starts: Sequence[int] | None = None,
    stops: Sequence[Container[int]] | None = None,
    chunk_size: int = 64,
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
    devices = list(devices or backend.devices())
    each = -(-len(keys) // len(devices))
    mesh = Mesh(devices[: -(-len(keys) // each)], ("runs",), axis_types=(AxisType.Auto,))

    def shard(stack: Callable[..., Any], runs: Sequence[PyTree], spare: PyTree) -> PyTree:
        runs = [*runs, *[spare] * (each * mesh.size - len(runs))]
        return jax.device_put(jax.tree.map(lambda *a: stack(a), *runs), NamedSharding(mesh, RUNS))

    pace = Pace(chunk_size, chunk_seconds)
    feeds = [
        chunks(learner, *run, pace) for run in zip(states, streams, starts, stops, strict=True)
    ]
    states = jax.device_put(list(states), devices[0])
    key, state = shard(jnp.stack, list(keys), keys[0]), shard(jnp.stack, states, states[0])
    for pieces in itertools.zip_longest(*feeds):
        live = {run: chunk for run, chunk in enumerate(pieces) if chunk is not None}
        if len({str(jax.tree.map(np.shape, chunk)) for chunk in live.values()}) > 1:
            raise InputError("runs that train together need batches of the same shape")
        idle = next(iter(live.values()))._replace(steps=0)
        stacked = shard(np.stack, [chunk or idle for chunk in pieces], idle)
        with pace.timing(steps := max(chunk.steps for chunk in live.values())):
            state, *rest = learn(learner.update, key, state, stacked, steps, mesh)
            gathered = jax.device_put((state, *rest), devices[0])
            done = {run: checked(chunk, *_pick(gathered, run)) for run, chunk in live.items()}
        yield done


@jax.jit
def _pick(stacked: PyTree, run: int) -> PyTree:
    return jax.tree.map(lambda a: a[run], stacked)
