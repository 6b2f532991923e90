"""Every method's options may be tracers, and gradients pass through its learning."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import FOR_ANY_DATA, KEY, NET, blobs, built_from_options, learner, small

import ccgjax
from ccgjax import InputError
from ccgjax.settings.registry import METHODS
from ccgjax.testing import check_gradients, check_options

STREAM = ccgjax.data.with_boundaries(ccgjax.data.window(blobs((13,) * 6)))
# So that each continuous option of a method is on.
ON = {
    "er-ace": {"output_rate": 0.2},
    "packnet": {"share": 0.37},  # of no whole number of weights, where the loss would jump
    "deepccg-reservoir": {"head": "shared"},
    "bof": {"forgetting": 0.2, "prior": 0.01},
    **{name: {"shrinkage": 0.4} for name in ("lda", "ranpac", "ranpac-adapter", "adaptive-lda")},
    **{name: {"shrinkage": 0.2} for name in ("random-lda", "cosine-lda")},
}
WITH_A_FOREST = [name for name in FOR_ANY_DATA if METHODS[name].row_by_row]


def of_method(name):
    # A narrower network embeds some rows alike, and DeepCCG's choice among those is a tie.
    return built_from_options(name, STREAM, **small(name, width=32), **ON.get(name, {}))


@pytest.mark.parametrize("name", sorted(set(FOR_ANY_DATA) - {"blend", "class-means", "committee"}))
def test_vmap_over_a_methods_options_equals_separate_runs(name):
    build, options = of_method(name)
    own = {f"method.{k}" for k, option in METHODS[name].own_options.items() if option.type is float}
    assert options and own - options.keys() <= {"method.cutoff", "method.recent"}
    check_options(build, options, STREAM)


@pytest.mark.parametrize("name", [name for name in FOR_ANY_DATA if name not in WITH_A_FOREST])
def test_a_methods_gradients_match_finite_differences(name):
    check_gradients(*of_method(name), STREAM)


@pytest.mark.parametrize("name", [name for name in FOR_ANY_DATA if name not in WITH_A_FOREST])
def test_a_state_keeps_its_types_where_64_bits_are_on(name):
    build, options = of_method(name)
    with jax.enable_x64(True):
        model, batches = build(**options), ccgjax.stack(STREAM)
        first = jax.eval_shape(model.init, KEY, STREAM[0])
        last, _ = jax.eval_shape(functools.partial(ccgjax.scan, model), KEY, first, batches)
        jax.eval_shape(functools.partial(ccgjax.measure, model), last, batches)
    assert [a.dtype for a in jax.tree.leaves(last)] == [a.dtype for a in jax.tree.leaves(first)]


@pytest.mark.parametrize("optimiser", ["sgd", "adam", "muon"])
def test_the_options_that_gradient_methods_share(optimiser):
    flags = {"momentum": 0.5, "weight_decay": 0.1, "max_gradient_norm": 0.9, "average": 0.4}
    flags |= {"warmup": 0.3, "learning_rate": 0.02}
    flags |= {"optimiser": optimiser, "width": 32}
    build, options = built_from_options("er", STREAM, **flags)
    assert len(options) == 6
    check_options(build, options, STREAM)
    # DeepCCG's first gradient is zero, where a norm has no slope.
    check_gradients(*built_from_options("deepccg", STREAM, **flags), STREAM)


def test_the_options_of_heads_and_wrappers():
    def build(target, forgetting, rate, limit, prior):
        head = ccgjax.streaming(ccgjax.bayes.shared_covariance_head(0.3, target), num_classes=6)
        trees = ccgjax.forest(num_classes=6, trees=2, depth=2, prior=prior, forgetting=forgetting)
        wrapped = ccgjax.rehearsed(ccgjax.scaled(trees, forgetting=forgetting), 12, forgetting)
        return ccgjax.committee([head, wrapped], rate, [limit, 1.0])

    options = {"target": 2.0, "forgetting": 0.2, "rate": 0.3, "limit": 0.6, "prior": 0.1}
    check_options(build, options, STREAM)


def test_the_options_of_parts():
    def build(scale, rate, penalty, factor):
        if scale is None:
            search = ccgjax.memory.Search(restarts=1, swaps=0, rate=rate, penalty=penalty)
            return learner("deepccg", ccgjax.nets.slowed(NET, factor), selection=search)
        model = ccgjax.parts.Classifier(NET, optax.sgd(0.1), 6, head="cosine", scale=scale)
        return ccgjax.parts.replay(model, 24)

    options = {"rate": 10.0, "penalty": 0.01, "factor": 0.5}
    check_options(lambda **options: build(None, **options), options, STREAM)
    check_options(lambda scale: build(scale, None, None, None), {"scale": 4.0}, STREAM)


def test_gradients_through_a_convolutional_network_with_batch_statistics():
    images = np.random.default_rng(0).normal(size=(24, 8, 8, 3))
    stream = ccgjax.data.shuffled(ccgjax.data.from_arrays(images, np.arange(24) % 2), batch_size=4)

    def build(rate):
        return learner("deepccg_plus", ccgjax.nets.ConvNet(2), 2, optax.sgd(rate), replay_size=2)

    check_gradients(build, {"rate": 0.01}, stream, steps=2)


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("cutoff", lambda value: ccgjax.bof(num_classes=2, cutoff=value)),
        ("recent", lambda value: learner("deepccg_plus", recent=value)),
        ("memory_size", lambda value: learner("er", memory_size=value)),
    ],
)
def test_an_option_that_sets_a_shape_refuses_a_tracer(name, build):
    with pytest.raises(InputError, match=f"{name} sets the shape.*must be a plain number"):
        jax.vmap(build)(jnp.array([0.1]))


def test_numbers_in_arrays_are_checked_at_once_and_a_tracer_must_be_one_number():
    learner("ewc", strength=jnp.float32(2))
    with pytest.raises(InputError, match="strength must be zero or a positive number"):
        learner("ewc", strength=jnp.float32(-2))
    with pytest.raises(InputError, match="strength must be"):
        jax.jit(lambda values: learner("ewc", strength=values))(jnp.ones(2))


def test_a_traced_zero_is_off_as_a_plain_zero_is():
    build, _ = built_from_options("er", STREAM, width=8)
    off = dict.fromkeys(["momentum", "weight_decay", "max_gradient_norm", "average", "warmup"], 0.0)
    batches = ccgjax.stack(STREAM)

    def loss(options):
        state, _ = ccgjax.scan(build(**options), KEY, None, batches)
        return ccgjax.measure(build(**options), state, batches).log_loss

    np.testing.assert_allclose(jax.jit(loss)(off), jax.jit(lambda: loss(off))(), 1e-4)


def test_the_checks_catch_options_and_gradients_that_are_wrong():
    def sgd(rate):
        return learner("sgd", optimiser=optax.sgd(rate))

    with pytest.raises(AssertionError, match="read as a Python number"):
        check_options(lambda rate: sgd(rate if rate else 0.1), {"rate": 0.1}, STREAM)
    with pytest.raises(AssertionError, match="gives other losses than it does alone"):
        check_options(lambda rate: sgd(rate if type(rate) is float else 0.1), {"rate": 0.1}, STREAM)
    with pytest.raises(AssertionError, match="for rate is 0, but finite differences give"):
        check_gradients(lambda rate: sgd(jax.lax.stop_gradient(rate)), {"rate": 0.1}, STREAM)
    with pytest.raises(AssertionError, match="Adam needs an eps_root"):
        check_gradients(lambda: learner("sgd", optimiser=optax.adam(0.1)), {}, STREAM)
