"""The steps of `training.plain`, many at a time, with no wait for the host between them.

A CPU or a TPU runs a chunk as one compiled loop. A GPU would ask the host at each turn whether the
loop has ended, so there the host queues loops of a fixed length, and the last may have idle turns.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from ccgjax._fast import backend, compiler
from ccgjax._fast.compiler import equations
from ccgjax.base import Batch, Info, Key, PyTree
from ccgjax.checks import InputError
from ccgjax.common.arrays import in_type_of
from ccgjax.common.rows import bytes_of

Update = Callable[..., tuple[PyTree, Info]]
RUNS = PartitionSpec("runs")
_LONG, _SHORT = 50, 10  # turns in a loop of fixed length
_IN_TURN = {"cond", "cholesky", "lu", "triangular_solve", "custom_vmap_call"}


class Chunk(NamedTuple):
    """Stacked batches, of which the first `steps` are to be learnt, as steps `start` onwards.

    The number of steps is data and not a shape, so a short chunk needs no program of its own.
    """

    batches: Batch
    start: Any
    steps: Any
    options: Any = ()  # what the update takes before its key, as `variants.unbound` gives it


class Loop(NamedTuple):
    """A loop of fixed length. If it `may_idle`, turns past a chunk's end change nothing."""

    turns: int = 1
    may_idle: bool = False


class Carry(NamedTuple):
    done: Array
    state: PyTree
    infos: Info  # with room for every step of the chunk


def learn(
    update: Update,
    key: Key,
    state: PyTree,
    chunk: Chunk,
    steps: int,
    loop: Loop,
    mesh: Mesh | None = None,
) -> tuple[PyTree, Info, Array]:
    """The state after a chunk, each step's Info, and whether that state is finite.

    Args:
        update: the learner's.
        key: the run's.
        state: before the chunk. It stays readable.
        chunk: the batches.
        steps: the chunk's own, or the most that any run has.
        loop: how many steps a GPU takes at each launch.
        mesh: with one, the key, the state and the chunk have a first axis of runs.
    """
    if not backend.tuning().gpu:
        return launch(whole, update, mesh, key, chunk, state)
    chunk = jax.device_put(chunk)
    carry = launch(begin, update, mesh, key, chunk, state)
    program = fixed_loop(loop.turns, loop.may_idle or mesh is not None)  # runs may end apart
    for _ in range(0, steps, loop.turns):
        carry = launch_in_place(program, update, mesh, key, chunk, carry)
    return carry.state, carry.infos, launch(is_sound, None, mesh, state, carry.state)


def loop_for(cuts: Sequence[Sequence[int]], most: int) -> Loop:
    """The longest loop that wastes few turns.

    Args:
        cuts: for each run, in order, the steps at which a chunk must start or end.
        most: the steps in a chunk.
    """

    def idle(turns: int) -> int:
        return max((-np.diff(own, prepend=0) % turns).sum() for own in cuts)

    if not backend.tuning().gpu or most < _SHORT:
        return Loop()
    if most >= _LONG and not idle(_LONG):
        return Loop(_LONG)
    # A hundred idle turns take less time than compiling a second program would.
    return Loop(_SHORT, True) if idle(_SHORT) <= max(cuts[0][-1] / 10, 100) else Loop()


def whole(update: Update, key: Key, chunk: Chunk, state: PyTree) -> tuple[PyTree, Info, Array]:
    carry = begin(update, key, chunk, state)
    carry = jax.lax.fori_loop(0, chunk.steps, lambda _, c: advance(update, key, chunk, c), carry)
    return carry.state, carry.infos, is_sound(None, state, carry.state)


def begin(update: Update, key: Key, chunk: Chunk, state: PyTree) -> Carry:
    """With a copy of the state, which the steps may then change in place."""
    _, like = _step.eval_shape(update, key, chunk, state, first := jnp.int32(0))
    infos = jax.tree.map(lambda a: jnp.zeros((len(chunk.batches.y), *a.shape), a.dtype), like)
    return Carry(first, jax.tree.map(jnp.copy, state), infos)


def advance(update: Update, key: Key, chunk: Chunk, carry: Carry) -> Carry:
    state, info = _step(update, key, chunk, carry.state, carry.done)

    def noted(column: Array, value: Array) -> Array:
        return jax.lax.dynamic_update_index_in_dim(column, value, carry.done, 0)

    return Carry(carry.done + 1, state, jax.tree.map(noted, carry.infos, info))


@cache  # JAX finds a compiled program by its function
def fixed_loop(turns: int, may_idle: bool) -> Callable[..., Carry]:
    def loop(update: Update, key: Key, chunk: Chunk, carry: Carry) -> Carry:
        def turn(carry: Carry, _: None) -> tuple[Carry, None]:
            if not may_idle:
                return advance(update, key, chunk, carry), None
            # An idle turn's result is dropped, but its indices must be in range too.
            due, last = carry.done < chunk.steps, len(chunk.batches.y) - 1
            new = advance(update, key, chunk, carry._replace(done=jnp.minimum(carry.done, last)))
            return jax.tree.map(partial(jnp.where, due), new, carry), None

        return jax.lax.scan(turn, carry, length=turns)[0]

    return loop


def is_sound(_: None, before: PyTree, after: PyTree) -> Array:
    """An infinity that was there before is no divergence: it may stand for "no best loss yet"."""
    pairs = zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True)
    floats = [(old, new) for old, new in pairs if jnp.issubdtype(new.dtype, jnp.floating)]
    return jnp.array([(jnp.isfinite(new) | (new == old)).all() for old, new in floats]).all()


@partial(jax.jit, static_argnums=0)  # so that finding the metrics' names and stepping share a trace
def _step(update: Update, key: Key, chunk: Chunk, state: PyTree, i: Array) -> tuple[PyTree, Info]:
    batch = jax.tree.map(lambda a: a[i], chunk.batches)
    return checked_update(
        partial(update, *chunk.options), jax.random.fold_in(key, chunk.start + i), state, batch
    )


def checked_update(update: Update, key: Key, state: PyTree, batch: Batch) -> tuple[PyTree, Info]:
    """With an Info of float arrays, which can be stacked."""
    found = update(key, state, batch)
    if not (isinstance(found, tuple | list) and len(found) == 2 and isinstance(found[1], Info)):
        raise InputError("update must return the new state and a ccgjax.Info, as a pair")
    new, info = found
    if jax.config.values["jax_enable_x64"]:  # where any sum or constant would widen the state
        new = jax.tree.map(in_type_of, state, new)
    for name, value in info.metrics.items():
        if name in ("seed", "step", "loss") or jnp.ndim(value):
            raise InputError(f"the metric {name!r} must be a scalar, and not seed, step or loss")
    info = info._replace(metrics=dict(info.metrics))
    return new, jax.tree.map(lambda a: jnp.asarray(a, float), info)


def _for_each_run(
    part: Callable[..., Any], update: Update | None, mesh: Mesh | None, *runs: Any
) -> Any:
    """Sharded over the mesh. On each of its devices they run under `vmap`, or else in turn."""
    one_run = partial(part, update)
    if mesh is None:
        return one_run(*runs)

    def on_device(*runs: Any) -> Any:
        if len(jax.tree.leaves(runs)[0]) > 1 and _suits_vmap(one_run, runs):
            return jax.vmap(one_run)(*runs)
        return jax.lax.map(lambda own: one_run(*own), runs)

    return jax.shard_map(on_device, mesh=mesh, in_specs=RUNS, out_specs=RUNS, check_vma=False)(
        *runs
    )


def _suits_vmap(one_run: Callable[..., Any], runs: PyTree) -> bool:
    """On a CPU, only if the runs fit in its cache, and a step takes the same path in each.

    `vmap` takes both branches of a condition, and batched factorisations can deadlock XLA.
    """
    if not backend.tuning().cpu_kernels:
        return True
    *_, state = first = jax.tree.map(lambda a: a[0], runs)
    found = [each.primitive.name for each in equations(jax.make_jaxpr(one_run)(*first).jaxpr)]
    loops = found.count("while") - 1  # beside the chunk's own
    return bytes_of(state) <= 2**20 and loops < 1 and _IN_TURN.isdisjoint(found)


launch = compiler.jit(_for_each_run, static_argnums=(0, 1, 2))
launch_in_place = compiler.jit(_for_each_run, static_argnums=(0, 1, 2), donate_argnums=5)
