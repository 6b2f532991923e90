"""Whole runs on keys that are sharded."""

import jax
import numpy as np
import optax
import pytest
from helpers import KEY, blobs, learner
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import ccgjax

STREAM = ccgjax.data.disjoint(blobs((120,) * 4))
BATCHES, TESTS = ccgjax.stack(STREAM), ccgjax.stack(STREAM.test_batches())
MESH = jax.make_mesh((jax.device_count(),), ("runs",))
KEYS = jax.random.split(KEY, 2 * MESH.size)
SHARDED = jax.device_put(KEYS, NamedSharding(MESH, P("runs")))


def log_loss(model, key):
    return ccgjax.measure(model, ccgjax.scan(model, key, None, BATCHES)[0], TESTS).log_loss


@pytest.mark.parametrize("method", ["er", "deepccg", "bof"])
def test_on_the_default_mesh_and_in_shard_map(method):
    if method == "bof":
        model = ccgjax.bof(num_classes=4, trees=2, depth=2)
    else:  # selection has ties, which rounding would break
        options = {"selection": "reservoir"} if method == "deepccg" else {}
        model = learner(method, num_classes=4, **options)
    runs = jax.vmap(lambda key: log_loss(model, key))
    mapped = jax.shard_map(runs, mesh=MESH, in_specs=P("runs"), out_specs=P("runs"))
    want = jax.jit(runs)(KEYS)
    assert len(set(want.tolist())) == len(KEYS)
    for function in (runs, mapped):
        got = jax.jit(function)(SHARDED)
        np.testing.assert_allclose(got, want, rtol=1e-3)
        assert {shard.data.shape for shard in got.addressable_shards} == {(2,)}


def test_a_gradient_in_shard_map_needs_its_check_off():
    def slope(key):
        def loss(rate):
            return log_loss(learner("er", num_classes=4, optimiser=optax.sgd(rate)), key)

        return jax.grad(loss)(0.05)

    def mapped(**options):
        specs = {"mesh": MESH, "in_specs": P("runs"), "out_specs": P("runs")}
        return jax.jit(jax.shard_map(jax.vmap(slope), **specs, **options))(SHARDED)

    np.testing.assert_allclose(mapped(check_vma=False), jax.jit(jax.vmap(slope))(KEYS), rtol=1e-3)
    with pytest.raises(ccgjax.InputError, match="check_vma=False"):
        mapped()
