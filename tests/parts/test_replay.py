"""The public parts, used as a stranger would."""

import ast
import importlib
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import IDENTITY, KEY, NET, blobs, fit

import ccgjax
from ccgjax import memory, parts
from ccgjax.testing import check_learner

STREAM = ccgjax.data.class_incremental(blobs(), class_order=range(6))
BASELINES = "sgd er er_ace derpp agem gss entropy_ss ewc packnet deepccg_standard_head"
BASELINES += " mir gdumb scr icarl lwf mkd"


@pytest.mark.parametrize("name", BASELINES.split())
def test_a_baseline_uses_nothing_private(name):
    tree = ast.parse(inspect.getsource(inspect.getmodule(getattr(ccgjax, name))))
    used = [
        (node.module, alias.name)
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("ccgjax")
        for alias in node.names
    ]
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            assert node.attr == "_replace" or not node.attr.startswith("_")
            if getattr(node.value, "id", None) in ("memory", "parts"):
                used.append((f"ccgjax.{node.value.id}", node.attr))
    assert len(used) > 4
    for module, thing in used:
        assert thing in getattr(importlib.import_module(module), "__all__", ()), (module, thing)


def test_the_cosine_head():
    model = parts.Classifier(IDENTITY, optax.sgd(0.1), 6, head="cosine", scale=7)
    weights, x = model.init(KEY, STREAM[0]), np.float64(STREAM[0].x)
    w = np.float64(weights.params["weights"][0])
    want = 7 * x @ w.T / np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(w, axis=1))
    (outputs,) = model.gradient(KEY, weights, STREAM[0]).outputs
    np.testing.assert_allclose(outputs.logits, want, atol=1e-4)


def test_retrieval_loss_and_storage_can_each_be_replaced():
    model = parts.Classifier(NET, optax.sgd(0.1), 6)

    def hardest(key, state, batch):
        return memory.top(state.memory, model.losses(state.model, state.memory), 3)

    def latest(key, state, batch):
        return (state.examples + jnp.cumsum(batch.mask) - 1) % 20

    def replayed_only(replayed, new):
        return replayed.losses().sum()

    learner = parts.replay(model, 20, loss=replayed_only, retrieve=hardest, store=latest)
    check_learner(learner, STREAM)
    state = fit(learner, STREAM[:4])
    np.testing.assert_array_equal(state.memory.x, np.vstack([STREAM[2].x, STREAM[3].x]))
    want = np.sort(model.losses(state.model, state.memory))[-3:].sum()
    assert jax.jit(learner.update)(KEY, state, STREAM[4])[1].loss == pytest.approx(want, rel=1e-4)


def test_the_top_rows_are_real_ones_first():
    rows = ccgjax.make_batch(np.zeros((4, 1)), range(4))._replace(mask=np.arange(4) != 1)
    found = memory.top(rows, np.float32([-5, 9, 3, -7]), 4)
    assert found.y.tolist() == [2, 0, 3, 1] and found.mask.tolist() == [True] * 3 + [False]
