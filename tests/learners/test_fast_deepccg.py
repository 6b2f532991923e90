"""DeepCCG's fast gradients against the plain one."""

import jax
import numpy as np
import pytest
from helpers import KEY, NormalisedNet, assert_same_steps, blobs, learner

import ccgjax
from ccgjax._fast.deepccg import chunked_gradient
from ccgjax.learners.deepccg import DeepCCGState


@pytest.mark.parametrize(
    ("setting", "options"),
    [
        ("disjoint", {"embed_size": 8}),
        ("disjoint", {"embed_size": 5, "net": NormalisedNet()}),
        ("disjoint", {"embed_size": 8, "selection": "reservoir"}),
        ("disjoint", {"embed_size": 8, "head": ccgjax.bayes.shared_covariance_head()}),
        ("window", {"embed_size": 8}),
        ("class_incremental", {"embed_size": 7}),
        ("class_incremental", {"embed_size": 100}),
    ],
)
def test_training_in_chunks_equals_embedding_the_whole_memory(setting, options):
    stream, options = getattr(ccgjax.data, setting)(blobs()), {"replay_size": 2} | options
    fast, plain = (learner("deepccg", **options | more) for more in ({}, {"embed_size": None}))
    assert_same_steps(fast, plain, stream)


def test_only_needed_examples_are_embedded_and_each_once():
    embedded = []

    def apply(params, stats, x, mask, key, train):
        if not train:
            jax.debug.callback(lambda x: embedded.extend(x[:, 0].tolist()), x)
        return params * x, stats

    y = np.arange(24) % 6  # each task's slots are scattered
    stored = ccgjax.make_batch(np.arange(24)[:, None], y)._replace(mask=np.arange(24) != 2)
    queries = ccgjax.make_batch(np.ones((4, 1)), [4, 0, 4, 2], allowed=np.eye(6)[[4, 0, 4, 2]] > 0)
    state = jax.device_put(DeepCCGState(np.ones(1), (), (), stored, 0))
    net, loss = ccgjax.Embedding(None, apply), lambda z, stored_z: stored_z.sum()
    jax.block_until_ready(chunked_gradient(net, loss, KEY, state, queries, by_task=True, chunk=4))
    # A spare place in a chunk reads the last slot.
    assert sorted(s for s in embedded if s < 23) == [0, *range(4, 24, 2)]
