"""Their loaders, their modules' names for the training flag, and their optimisers."""

import jax
import numpy as np
import optax
import pytest
from flax import linen as nn
from flax import nnx
from helpers import KEY, assert_equal, blobs, fit, learner

import ccgjax
from ccgjax import InputError

DATA = blobs()
STREAM = ccgjax.data.shuffled(DATA)
PAIRS = [(batch.x, batch.y) for batch in STREAM]
MODEL = learner("er")


@pytest.fixture(scope="module")
def trained():
    return fit(MODEL, STREAM)


def refilling(pairs, wrap):
    x, y, mask = np.zeros((10, 8), "float32"), np.zeros(10, "int32"), np.ones(10, bool)
    for x[:], y[:] in pairs:
        yield wrap(x, y, mask)


@pytest.mark.parametrize(
    "wrap", [lambda x, y, _: (x, y), lambda x, y, _: {"image": x, "label": y}, ccgjax.Batch]
)
def test_a_loader_that_refills_its_arrays(wrap, trained):
    assert_equal(fit(MODEL, refilling(PAIRS, wrap), MODEL.init(KEY, STREAM[0])), trained)
    scores = [ccgjax.evaluate(MODEL, trained, b) for b in (refilling(PAIRS, wrap), PAIRS)]
    assert scores[0] == scores[1] and scores[0].accuracy > 0.8


@pytest.mark.parametrize("method", ["er", "deepccg", "ewc"])
def test_mappings_with_a_task_go_to_init_train_and_evaluate(method):
    model, stream = learner(method), ccgjax.data.disjoint(DATA)
    batches = [{"image": b.x, "label": b.y, "task": b.task, "allowed": b.allowed} for b in stream]
    state = fit(model, [batch | {"id": "?"} for batch in batches], model.init(KEY, batches[0]))
    assert_equal(jax.jit(model.init)(KEY, batches[0]), jax.jit(model.init)(KEY, stream[0]))
    jax.tree.map(lambda *a: np.testing.assert_allclose(*a, atol=1e-4), state, fit(model, stream))

    x, y = DATA.test.inputs(), DATA.test.y
    task = stream.allowed[:, y].argmax(0)
    test = {"x": x, "y": y, "task": task, "allowed": stream.allowed[task]}
    pieces = [{k: v[start : start + 25] for k, v in test.items()} for start in (0, 25, 50)]
    got, want = (ccgjax.evaluate(model, state, each) for each in (iter(pieces), stream))
    assert got.accuracies == want.accuracies and got.log_loss == pytest.approx(want.log_loss, 1e-4)
    assert ccgjax.evaluate(model, state, pieces, tasks=2).accuracies == want.accuracies[:2]


def test_what_evaluate_refuses(trained):
    for batches, message in [
        (iter([]), "only once"),
        (DATA, "takes a Stream"),
        (STREAM[0], "put it in a list"),
        ([(PAIRS[0][0], PAIRS[0][1] + 6)], "outside 0 to 5"),
    ]:
        with pytest.raises(InputError, match=message):
            ccgjax.evaluate(MODEL, trained, batches)


def test_a_pytorch_loader(trained):
    torch = pytest.importorskip("torch")
    tensors = (torch.tensor(np.concatenate(column)) for column in zip(*PAIRS, strict=True))
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*tensors), batch_size=10)
    assert_equal(fit(MODEL, loader, jax.jit(MODEL.init)(KEY, STREAM[0])), trained)
    assert_equal(MODEL.init(KEY, next(iter(loader))), MODEL.init(KEY, STREAM[0]))
    assert ccgjax.evaluate(MODEL, trained, loader) == ccgjax.evaluate(MODEL, trained, PAIRS)


def test_images_with_their_channels_first_are_refused():
    with pytest.raises(InputError, match="channels first"):
        learner("er", ccgjax.nets.ResNet18()).init(KEY, (np.zeros((2, 3, 32, 32)), [0, 1]))


def linen_net(signature, is_off, field=""):
    code = f"""
class Net(nn.Module):
    {field}
    @nn.compact
    def __call__(self, x, {signature}):
        return nn.Dropout(0.5, deterministic={is_off})(nn.Dense(64)(x))
"""
    exec(code, names := {"nn": nn, "__name__": __name__})
    return ccgjax.as_embedding(names["Net"]())


def nnx_net(signature, is_off):
    code = f"""
class Net(nnx.Module):
    def __init__(self, rngs):
        self.linear, self.dropout = nnx.Linear(8, 64, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
    def __call__(self, x, {signature}):
        return self.dropout(self.linear(x), deterministic={is_off})
"""
    exec(code, names := {"nnx": nnx, "__name__": __name__})
    return ccgjax.nets.from_nnx(names["Net"])


@pytest.mark.parametrize(
    ("build", "arguments"),
    [
        (linen_net, ("training=True", "not training")),
        (linen_net, ("deterministic=True", "deterministic")),
        (linen_net, ("*, is_training", "not is_training")),
        (linen_net, ("train=False, flat=False", "not train")),
        (linen_net, ("", "self.deterministic", "deterministic: bool = True")),
        (nnx_net, ("training=True", "not training")),
        (nnx_net, ("flat=False", "None")),
    ],
)
def test_dropout_is_on_in_training_alone(build, arguments):
    net, (x, _, mask) = build(*arguments), STREAM[0][:3]
    variables = net.init(KEY, x)
    dropped = [np.mean(net.apply(*variables, x, mask, KEY, on)[0] == 0) for on in (True, False)]
    assert 0.4 < dropped[0] < 0.6 and dropped[1] == 0


@pytest.mark.parametrize("build", [linen_net, nnx_net])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("fitting=True", "not fitting"), "`fitting` turns"),
        (("frozen=True", "frozen"), "`frozen` turns"),
        (("phase", "phase"), "needs `phase`"),
        (("", "False"), "even when it predicts"),
    ],
)
def test_an_unknown_flag_is_refused(build, arguments, message):
    with pytest.raises(InputError, match=f"{message}.*train, training"):
        build(*arguments).init(KEY, STREAM[0].x)


def on_plateau():
    return optax.chain(optax.sgd(0.02), optax.contrib.reduce_on_plateau(accumulation_size=4))


@pytest.mark.parametrize("method", ["er", "deepccg", "deepccg_plus", "agem", "derpp", "scr"])
def test_optimisers_that_need_the_loss(method):
    optimiser = optax.polyak_sgd(0.05) if method in ("agem", "derpp", "scr") else on_plateau()
    model = learner(method, optimiser=optimiser)
    first = jax.jit(model.init)(KEY, STREAM[0])
    state = fit(model, [*STREAM] * 3, first, stops={1})  # where the best loss is still infinite
    assert ccgjax.evaluate(model, state, STREAM).accuracy > 0.7


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("optimiser", [optax.lookahead(optax.sgd(0.1), 2, 0.5), optax.lbfgs()])
def test_optimisers_that_need_more_are_refused(optimiser):
    with pytest.raises(InputError, match="this optimiser needs more"):
        fit(learner("er", optimiser=optimiser), STREAM)
