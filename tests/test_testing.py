"""Every learner keeps the contract, and the contract test catches learners that do not."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import FOR_ANY_DATA, NET, NormalisedNet, blobs, built, learner, small
from jax.tree_util import Partial

import ccgjax
from ccgjax.settings.registry import METHODS
from ccgjax.testing import check_learner


@pytest.mark.parametrize("name", FOR_ANY_DATA)
def test_every_registered_method_keeps_the_contract(name):
    method, stream = METHODS[name], ccgjax.data.window(blobs((13,) * 6))
    stream = method.arrange(stream) if method.arrange else stream
    stream = ccgjax.data.with_boundaries(stream) if method.boundaries else stream
    flags = small(name, net="helpers:NormalisedNet")
    flags |= {"learning_rate": 0.01} if "head" in method.options else {}  # as for an MLP
    check_learner(built(name, stream, **flags), stream)


@pytest.mark.parametrize("method", ["deepccg", "er", "sgd"])
def test_contract_without_task_labels_under_adam(method):
    stream = ccgjax.data.class_incremental(blobs((13,) * 6))
    check_learner(learner(method, NET, optimiser=optax.adam(0.01)), stream)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("deepccg", {"selection": "reservoir", "head": ccgjax.bayes.gaussian_head(None)}),
        ("deepccg", {"selection": "lasso"}),
        ("er", {"num_tasks": 5}),
    ],
)
def test_contract_where_tasks_overlap(method, options):
    check_learner(learner(method, **options), ccgjax.data.window(blobs((13,) * 6)))


@pytest.mark.parametrize(
    "model",
    [
        ccgjax.averaged(ccgjax.repeated(learner("er_ace", NormalisedNet()), 2)),
        learner("deepccg", head=ccgjax.bayes.shared_covariance_head()),
    ],
    ids=["er_ace with parts", "shared"],
)
def test_contract_beyond_the_paper(model):
    check_learner(model, ccgjax.data.disjoint(blobs((13,) * 6)))


def test_contract_with_a_resnet_under_batch_norm():
    images = np.random.default_rng(0).integers(0, 256, (40, 12, 12), np.uint8)
    stream = ccgjax.data.disjoint(ccgjax.data.from_arrays(images, np.arange(40) % 4))
    net = ccgjax.nets.ResNet18(2, "batch", fast=False)
    check_learner(learner("er", net, num_classes=4, optimiser=optax.sgd(1e-3)), stream)


def test_contract_with_an_nnx_module():
    from flax import nnx  # here, so that the other tests run where it cannot be imported

    class Net(nnx.Module):
        def __init__(self, rngs):
            self.linear, self.norm = nnx.Linear(8, 8, rngs=rngs), nnx.BatchNorm(8, rngs=rngs)
            self.dropout = nnx.Dropout(0.2, rngs=rngs)

        def __call__(self, x, mask, train):
            return self.dropout(self.norm(self.linear(x), mask=mask[:, None]))

    check_learner(learner("deepccg", ccgjax.nets.from_nnx(Net)), ccgjax.data.disjoint(blobs()))


@jax.custom_batching.custom_vmap
def backwards_under_vmap(counts):
    return counts


backwards_under_vmap.def_vmap(lambda size, batched, counts: (counts[:, ::-1] ** 2, True))


def counter(fault=None):
    """A learner that predicts class frequencies, with one fault built in."""
    calls = itertools.count()

    def update(key, counts, batch):
        real = jnp.ones_like(batch.mask) if fault == "padding" else batch.mask
        counts = counts.at[batch.y].add(real * 1.0)
        if fault == "impure":
            counts += jax.pure_callback(
                lambda _: np.float32(next(calls)), jax.ShapeDtypeStruct((), "float32"), counts
            )
        if fault == "vmap":  # the loss is right, but seeds that run together learn other counts
            counts = backwards_under_vmap(counts + 0 * jax.random.uniform(key))
        loss = batch.x.sum() if fault == "nan" else jnp.zeros(())
        return counts.astype("float16" if fault == "type" else "float32"), ccgjax.Info(loss)

    def predict(counts, x, task, allowed):
        logits = jnp.log(counts + 0.1) * (-1 if fault == "unseen" else 1) + 0 * x[:, :1]
        logits += (fault == "rows") * x.mean(0)[:6] * (counts > 0)
        if allowed is not None and fault != "allowed":
            logits = jnp.where(allowed, logits, -jnp.inf)
        return logits if fault == "sum" else jax.nn.log_softmax(logits)

    def predictor(counts):
        return (lambda *a: predict(counts, *a)) if fault == "closure" else Partial(predict, counts)

    return ccgjax.Learner(lambda key, batch: jnp.zeros(6), update, predictor)


@pytest.mark.parametrize(
    ("fault", "setting", "message"),
    [
        ("padding", "disjoint", "padding changed"),
        ("nan", "disjoint", "NaN in the padding"),
        ("impure", "disjoint", "changed what was learnt"),
        ("type", "disjoint", "compile again"),
        ("sum", "disjoint", "sum to 1"),
        ("allowed", "disjoint", "not allowed"),
        ("unseen", "class_incremental", "never seen"),
        ("rows", "class_incremental", "other rows"),
        ("vmap", "class_incremental", "under vmap a seed learns"),
        ("closure", "disjoint", "Partial"),
    ],
)
def test_the_contract_catches(fault, setting, message):
    stream = getattr(ccgjax.data, setting)(blobs())
    check_learner(counter(), stream)
    with pytest.raises(AssertionError, match=message):
        check_learner(counter(fault), stream)
