"""No scatter has an index out of range, which a GPU's deterministic one gets wrong under vmap."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import FOR_ANY_DATA, KEY, blobs, built, small
from hypothesis import given, settings
from hypothesis import strategies as st
from jax._src.lax import slicing

import ccgjax
from ccgjax._fast import backend
from ccgjax.common.arrays import true_places
from ccgjax.common.rows import put_rows

SCATTERS = [
    each
    for name, each in vars(slicing).items()
    if name.startswith("scatter") and name.endswith("_p")
]
STREAM = ccgjax.data.with_boundaries(ccgjax.data.window(blobs((13,) * 4)))


@pytest.fixture
def strays(monkeypatch):
    """Has a True for each scatter that runs with an index out of range, and a False for others."""
    found = []

    def watch(primitive, bind):
        def watched(operand, indices, updates, **parameters):
            axes = parameters["dimension_numbers"]
            windows = iter(updates.shape[axis] for axis in axes.update_window_dims)
            single = (*axes.inserted_window_dims, *axes.operand_batching_dims)
            room = [
                n if i in single else n - next(windows) + 1 for i, n in enumerate(operand.shape)
            ]
            limits = np.array([room[axis] for axis in axes.scatter_dims_to_operand_dims], int)
            if parameters["mode"] != jax.lax.GatherScatterMode.CLIP:
                jax.debug.callback(found.append, ((indices < 0) | (indices >= limits)).any())
            return bind(operand, indices, updates, **parameters)

        monkeypatch.setattr(primitive, "bind", watched, raising=False)

    for primitive in SCATTERS:
        watch(primitive, primitive.bind)
    jax.clear_caches()
    yield found
    jax.clear_caches()


def test_the_watch_sees_a_stray_even_in_a_gradient(strays):
    jax.jit(jax.grad(lambda a, i: a.at[i].get(mode="fill").sum()))(jnp.ones(3), jnp.array([0, 3]))
    jax.effects_barrier()
    assert any(strays)


@pytest.mark.parametrize("name", FOR_ANY_DATA)
def test_no_method_has_one(name, strays):
    with backend.tuned(backend.GPU):
        learner = built(name, STREAM, **small(name, width=4))
        state, update = jax.jit(learner.init)(KEY, STREAM[0]), jax.jit(learner.update)
        for batch in STREAM:
            state, _ = update(KEY, state, batch._replace(y=np.where(batch.mask, batch.y, 99)))
        ccgjax.predict_log_proba(learner, state, batch.x, task=batch.task)
    jax.effects_barrier()
    assert not any(strays)


def test_nor_does_deepccg_in_chunks(strays):
    learner = built("deepccg", STREAM, memory=28)
    with backend.tuned(backend.CPU):
        ccgjax.scan(learner, KEY, None, ccgjax.stack(STREAM))
    jax.effects_barrier()
    assert strays and not any(strays)


@settings(max_examples=50)
@given(st.lists(st.integers(-3, 7), min_size=4, max_size=4, unique=True))
def test_what_replaces_them(numbers):
    slots, column, values = np.array(numbers), np.arange(10).reshape(5, 2), -np.eye(4, 2, dtype=int)
    real, want = (slots >= 0) & (slots < 5), column.copy()
    want[slots[real]] = values[real]
    np.testing.assert_array_equal(put_rows(column, values, jnp.array(slots)), want)
    assert true_places(real, 6).tolist() == [*np.flatnonzero(real), *[4] * 6][:6]
