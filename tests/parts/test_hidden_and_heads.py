"""Losses on hidden activations, and output layers of one's own."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from flax import nnx
from helpers import IDENTITY, KEY, blobs, built, fit, save_transformer

import ccgjax
from ccgjax import InputError, nets, parts
from ccgjax.nets.scaling import scaling_its_inputs
from ccgjax.testing import check_learner

STREAM = ccgjax.data.class_incremental(blobs())
IMAGES = ccgjax.make_batch(
    np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), np.uint8), [0, 1] * 2
)


def outputs(net, batch, **options):
    model = parts.Classifier(net, optax.sgd(0.1), 6, **options)
    return jax.jit(lambda key: model.outputs(key, model.init(key, batch), batch))(KEY)


def test_a_loss_on_a_hidden_layer_trains_the_layers_below_it_alone():
    model = parts.Classifier(nets.MLP((5, 3)), optax.sgd(0.1), 6, hidden=["hidden0"])
    weights, batches = model.init(KEY, STREAM[0]), STREAM[:2]
    found = model.gradient(KEY, weights, *batches, loss=lambda a, b: b.hidden["hidden0"].sum())
    first = weights.params["net"]["Dense_0"]
    want = np.maximum(batches[1].x @ first["kernel"] + first["bias"], 0)
    np.testing.assert_allclose(found.outputs[1].hidden["hidden0"], want, atol=1e-5)
    np.testing.assert_allclose(found.grads["net"]["Dense_0"]["bias"], (want > 0).sum(0))
    assert not found.grads["net"]["Dense_1"]["kernel"].any()


@pytest.mark.parametrize(
    "wrap",
    [
        nets.mixed_precision,
        nets.slowed,
        nets.mirrored,
        nets.split_over_devices,
        lambda net: nets.augmented(net, lambda key, image: image),
    ],
)
def test_wrappers_pass_activations_on(wrap):
    want, got = (outputs(net, IMAGES, hidden=["hidden0"]) for net in (nets.MLP(), wrap(nets.MLP())))
    assert got.hidden["hidden0"].dtype == np.float32 and want.hidden["hidden0"].any()
    np.testing.assert_allclose(got.hidden["hidden0"], want.hidden["hidden0"], atol=0.03)


class Sowing(nnx.Module):
    def __init__(self, rngs):
        self.layer = nnx.Linear(8, 3, rngs=rngs)

    def __call__(self, x):
        self.sow(nnx.Intermediate, "hidden1", 2 * x)
        return self.layer(x)


@pytest.mark.usefixtures("workplace")
def test_each_kind_of_network_offers_some():
    save_transformer("vit")
    for net, batch, shape in [
        (nets.ConvNet(2), IMAGES, (4, 4)),
        (nets.ResNet18(2, "batch"), IMAGES, (4, 4)),
        (nets.adapted("vit", size=8), IMAGES, (4, 1, 16)),
        (nets.pretrained("vit", size=8), IMAGES, (4, 1, 16)),
        (nets.from_nnx(Sowing), STREAM[0], (10, 8)),
        (scaling_its_inputs(nets.MLP((5, 3))), STREAM[0], (10, 3)),
    ]:
        model = parts.Classifier(net, optax.sgd(0.1), 6, hidden=["hidden1"], separate_passes=True)
        weights = jax.eval_shape(model.init, KEY, batch)
        found = jax.eval_shape(model.gradient, KEY, weights, batch, batch)
        assert found.outputs[1].hidden["hidden1"].shape == shape and found.weights == weights


class Pair(nn.Module):
    def __call__(self, x):
        return x, x


@pytest.mark.parametrize(
    ("net", "options", "message"),
    [
        (nets.MLP(), {"hidden": ["hiden1"]}, "did you mean 'hidden1'"),
        (IDENTITY, {"hidden": ["hidden1"]}, "offers no hidden activations"),
        (Pair(), {}, "must return one array, not a tuple"),
        (IDENTITY, {"head": nn.Dense(5)}, "must give 6 logits"),
        (IDENTITY, {"head": nn.Dense(6), "num_tasks": 2}, "takes no num_tasks"),
        (IDENTITY, {"head": 3}, "a Linen module or a function"),
    ],
)
def test_mistakes(net, options, message):
    with pytest.raises(InputError, match=message):
        outputs(net, STREAM[0], **options)


@pytest.mark.parametrize(
    "head", [nn.Dense(6), lambda z: z @ jnp.eye(8, 6)], ids=["module", "fixed"]
)
def test_a_head_of_ones_own(head):
    model = parts.Classifier(nets.MLP((32, 8)), optax.adam(0.02), 6, head=head, output_rate=0.1)
    learner, stream = parts.replay(model, 60), ccgjax.data.with_epochs(STREAM, 5)
    check_learner(learner, STREAM, steps=3)
    state = fit(learner, stream)
    assert bool(state.model.params["head"]) == isinstance(head, nn.Module)
    assert ccgjax.evaluate(learner, state, stream).accuracy > 0.6


def test_beta2_reaches_adam():
    states = [
        fit(built("sgd", STREAM, optimiser="adam", beta2=b), STREAM[:1]) for b in (None, 0.999)
    ]
    usual, given = (state.opt_state[0].nu["bias"] for state in states)
    np.testing.assert_allclose(usual, 10 * given, 1e-3)


def test_a_replays_loss_reports_metrics():
    def loss(replayed, new):
        return parts.cross_entropy(new), {"replayed": replayed.rows.mask.sum()}

    learner = parts.replay(parts.Classifier(IDENTITY, optax.sgd(0.1), 6), 60, 15, loss=loss)
    _, infos = ccgjax.scan(learner, KEY, None, ccgjax.stack(STREAM[:3]))
    assert infos.metrics["replayed"].tolist() == [0, 10, 15]


def own_replay(net, optimiser, num_classes, memory_size: int = 20):
    return parts.replay(parts.Classifier(net, optimiser, num_classes), memory_size)


@pytest.mark.usefixtures("workplace")
def test_a_report_pairs_ones_own_method_only_with_a_baseline_of_the_same_memory():
    ccgjax.run(blobs(), "own", method=own_replay, width=4, eval_every=0)
    for size in (20, 30):
        ccgjax.run(blobs(), f"er{size}", method="er", memory=size, width=4, eval_every=0)
        assert ("Difference from" in ccgjax.report("own", f"er{size}")) == (size == 20)
