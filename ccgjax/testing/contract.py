"""What the loop relies on in any learner."""

import functools
import itertools
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ccgjax import checkpoint
from ccgjax._fast import backend
from ccgjax.base import Batch, Learner, PyTree
from ccgjax.batch import as_batch
from ccgjax.checks import InputError
from ccgjax.common.kinds import require_learner
from ccgjax.common.rows import pad_rows
from ccgjax.training.evaluation import call_predictor
from ccgjax.training.loop import Progress, train
from ccgjax.training.pure import scan, stack


def check_learner(learner: Learner[Any], batches: Iterable[Any], *, steps: int = 8) -> None:
    """Trains on the first few batches, and raises an AssertionError that names any broken promise.

    - The state keeps its shapes and types, so nothing compiles twice.
    - Padding has no effect, whatever it holds.
    - Probabilities sum to 1, before any learning too. They are zero for classes that are not
      allowed, no unseen class beats a seen one, and no row affects another.
    - Earlier states stay readable, and unchanged by learning or predicting.
    - A run resumed from a checkpoint equals an unbroken one.
    - `scan` learns what `train` does, for seeds that run together under `vmap`.

    If the batches mark boundaries, the last two hold on each side of a task's end too. Where no
    task ends among them, the middle batch is made to end one.
    """
    require_learner(learner=learner)
    chosen = first_batches(batches, steps)
    # Two spare rows, so that every batch has some padding.
    chosen = [pad_rows(batch, max(len(b.y) for b in chosen) + 2) for batch in chosen]
    chosen, end = _with_a_tasks_end(chosen)
    key = jax.random.key(0)
    first = jax.jit(learner.init)(key, chosen[0])
    before = _to_host(first)

    _check_types(learner, first, chosen[0])
    chunks = list(train(learner, key, first, chosen, chunk_size=1))
    states = [first, *(chunk.state for chunk in chunks)]
    _check_padding(learner, states, chosen)
    for step in (0, 1, len(chosen)):
        _check_predictions(learner, states[step], chosen[:step], chosen[-1])
    require(_agree(_to_host(first), before), "learning or predicting changed an earlier state")
    for step in {len(chosen) // 2} if end is None else {end, end + 1}:
        _check_resume(learner, states, chosen, step)
    for step in {0, end or 0}:
        _check_scan(learner, chunks, chosen, step)


def first_batches(batches: Iterable[Any], steps: int) -> list[Batch]:
    chosen = [as_batch(item) for item in itertools.islice(batches, steps)]
    if len(chosen) < 2:
        raise InputError("this check needs at least two batches")
    return chosen


def _with_a_tasks_end(batches: list[Batch]) -> tuple[list[Batch], int | None]:
    """Finds or makes a batch that ends a task and is not the last, and gives its index."""
    if batches[0].ends_task is None:
        return batches, None
    for step, batch in enumerate(batches[:-1]):
        if (batch.mask & np.asarray(batch.ends_task)).any():
            return batches, step
    batch = batches[step := (len(batches) - 1) // 2]
    last_row = batch.mask & (np.cumsum(batch.mask) == batch.mask.sum())
    last_pass = None if batch.last_pass is None else batch.mask
    ending = batch._replace(ends_task=last_row, last_pass=last_pass)
    return [*batches[:step], ending, *batches[step + 1 :]], step


def _check_types(learner: Learner[Any], state: PyTree, batch: Batch) -> None:
    def types(state: PyTree) -> dict[str, Any]:
        leaves = jax.tree.leaves_with_path(state)
        return {jax.tree_util.keystr(p): (a.shape, a.dtype, a.weak_type) for p, a in leaves}

    after, info = jax.eval_shape(learner.update, jax.random.key(0), state, batch)
    old, new = types(state), types(after)
    for name in old | new:
        require(
            old.get(name) == new.get(name),
            f"an update turns state{name} from (shape, type, weakly typed) {old.get(name)} to "
            f"{new.get(name)}, so it would compile again",
        )
    require(info.loss.shape == (), "the loss must be one number")

    def check_predictor(state: PyTree) -> None:
        opaque = any(map(callable, jax.tree.leaves(learner.predictor(state))))
        require(
            not opaque,
            "predictor must return a jax.tree_util.Partial or a StagedPredictor, for jit",
        )

    jax.eval_shape(check_predictor, state)


def _check_padding(learner: Learner[Any], states: list[PyTree], batches: list[Batch]) -> None:
    def with_junk(batch: Batch) -> Batch:
        def fill(column: Any) -> Any:
            column = column.copy()
            column[~batch.mask] = {"f": np.nan, "u": 255, "b": True}.get(column.dtype.kind, 1)
            return column

        return jax.tree.map(fill, batch)._replace(mask=batch.mask)

    key, junk = jax.random.key(0), [with_junk(batch) for batch in batches]
    try:
        *_, last = train(learner, key, jax.jit(learner.init)(key, junk[0]), junk)
    except FloatingPointError as error:
        raise AssertionError(f"NaN in the padding was not ignored: {error}") from error
    require(_agree(last.state, states[-1]), "the contents of the padding changed what was learnt")


def _check_predictions(
    learner: Learner[Any], state: PyTree, learnt: list[Batch], batch: Batch
) -> None:
    rows = jax.tree.map(lambda a: a[batch.mask], batch)
    p, when = _probabilities(learner, state, rows), f"after {len(learnt)} steps"
    require(np.allclose(p.sum(1), 1, atol=1e-4), f"probabilities do not sum to 1 {when}")
    allowed = np.ones(p.shape, bool) if rows.allowed is None else rows.allowed
    require(not p[~allowed].any(), f"a class that is not allowed has probability {when}")
    seen = allowed & np.isin(np.arange(p.shape[1]), [y for b in learnt for y in b.y[b.mask]])
    beaten = np.where(seen, 0, p).max(1) > np.where(seen, p, 0).max(1)
    require(not (beaten & seen.any(1)).any(), f"a class never seen beats all seen ones {when}")
    alone = _probabilities(
        learner, state, jax.tree.map(lambda a: np.repeat(a[-1:], len(a), 0), rows)
    )
    require(np.allclose(alone[0], p[-1], atol=1e-3), "a prediction depends on the other rows")


def _check_resume(
    learner: Learner[Any], states: list[PyTree], batches: list[Batch], step: int
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        checkpoint.save(path := Path(folder) / "state.npz", states[step])
        state, _ = checkpoint.load(path, states[0])
    *_, last = train(learner, jax.random.key(0), state, batches, start=step)
    require(_agree(last.state, states[-1]), "a resumed run differs from an unbroken one")


def _check_scan(
    learner: Learner[Any], chunks: list[Progress[Any]], batches: list[Batch], step: int
) -> None:
    """Compares the two steps from this one on."""
    keys, run = (
        jax.vmap(jax.random.key)(jnp.array([1, 0])),
        functools.partial(scan, first_step=step),
    )
    start, two = chunks[step - 1].state if step else None, slice(step, step + 2)
    both = jax.jit(jax.vmap(functools.partial(run, learner), (0, None, None)))(
        keys, start, stack(batches[two])
    )
    state, info = jax.tree.map(lambda a: a[1], both)
    want = [chunk.losses[0] for chunk in chunks[two]]
    require(np.allclose(info.loss, want, 1e-2, 1e-3), "under vmap a seed gives other losses")
    # Predictions, not weights: Adam turns the rounding noise in a zero gradient into a full step.
    states = state, chunks[step + 1].state
    got, want = (_probabilities(learner, s, batches[step + 1]) for s in states)
    require(np.allclose(got, want, atol=0.05), "under vmap a seed learns other predictions")


def _probabilities(learner: Learner[Any], state: PyTree, batch: Batch) -> np.ndarray:
    """For the real rows."""
    predictor = jax.jit(learner.predictor)(state)
    return np.exp(call_predictor(predictor, batch.x, batch.task, batch.allowed))[batch.mask]


def _to_host(state: PyTree) -> PyTree:
    return jax.tree.map(lambda a: np.array(checkpoint.plain_array(a)), state)


def _agree(first: PyTree, second: PyTree) -> bool:
    """Bit for bit on a CPU. GPUs may add in any order."""
    slack = 0 if backend.on_cpu() else 1e-2
    pairs = zip(*(jax.tree.leaves(_to_host(s)) for s in (first, second)), strict=True)
    return all(np.allclose(a, b, slack, slack / 10) for a, b in pairs)


def require(condition: Any, broken: str) -> None:
    if not condition:
        raise AssertionError(broken)
