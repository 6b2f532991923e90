"""A researcher's own measurements, network, stream and schedule, in a run."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import optax
import pandas as pd
import pytest
from flax import linen as nn
from helpers import KEY, NET, assert_equal, blobs, learner, outcome
from tensorboardX.proto.event_pb2 import Event

import ccgjax
from ccgjax import InputError, cli
from ccgjax.parts.schedules import scale_by_schedule, start_schedules

pytestmark = pytest.mark.usefixtures("workplace")

CODE = """
import ccgjax
from flax import linen as nn
from jax.tree_util import Partial


class Net(nn.Module):
    width: int = 5

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.width)(x)


def nnx_net(input_shape, rngs):
    from flax import nnx

    return nnx.Linear(input_shape[0], 7, rngs=rngs)


def counting(net, optimiser, num_classes, epochs: int = 0):
    inner = ccgjax.er(net, optimiser, num_classes=num_classes, memory_size=20)

    def update(key, state, batch):
        state, info = inner.update(key, state, batch)
        return state, ccgjax.Info(info.loss, {"seen, so far": state.examples, "epochs": epochs})

    return inner._replace(update=update)


def opaque(net, optimiser, num_classes):
    model = ccgjax.parts.Classifier(net, optimiser, num_classes)
    inner = ccgjax.parts.replay(model, 20)
    return inner._replace(predictor=lambda state: Partial(model.predict, state.model))


def shifted(seed, batch_size):
    digits = ccgjax.data.load("digits").limit(10).train
    x, y = digits.inputs() * 16, digits.y
    return ccgjax.data.from_tasks([(x, y), (x[:, ::-1], y)], seed=seed, batch_size=batch_size)


def unchanged(data):
    return data


def two_halves(data, seed):
    return ccgjax.data.disjoint(data, tasks=2, seed=seed)
"""


@pytest.fixture(autouse=True)
def own_code(workplace):
    Path("own.py").write_text(CODE)


OWN = {"method": "own.py:counting", "net": "own.py:Net", "eval_steps": 4, "checkpoint_seconds": 0}


def test_the_log_has_no_gap_and_no_repeat_after_a_kill():
    heard = []
    ccgjax.run(blobs(), "whole", schedule="cosine", callback=heard.append, tensorboard=True, **OWN)
    steps = pd.read_csv("whole/steps-0.csv")
    assert steps.step.tolist() == list(range(1, 19))
    assert steps["seen, so far"].tolist() == list(range(10, 190, 10))
    np.testing.assert_allclose(steps.loss, [h["loss"] for h in heard if "loss" in h], 1e-7)
    evaluations = [h for h in heard if "accuracy" in h]
    assert [h["step"] for h in evaluations] == [4, 6, 8, 12, 16, 18]
    assert "accuracy/task-3" in evaluations[-1]

    (file,) = Path("whole/tensorboard/seed-0").iterdir()
    content, tags = file.read_bytes(), []
    while content:  # a length, a checksum, the event, and a checksum
        size = int.from_bytes(content[:8], "little")
        tags += [value.tag for value in Event.FromString(content[12 : 12 + size]).summary.value]
        content = content[16 + size :]
    assert (tags.count("loss"), tags.count("epochs"), tags.count("accuracy")) == (18, 18, 6)

    def stop(values):
        if values["step"] == 11:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ccgjax.run(blobs(), "broken", schedule="cosine", callback=stop, **OWN)
    with Path("broken/steps-0.csv").open("a") as file:
        file.write("13,0.1")  # as a kill in mid-line leaves it
    ccgjax.run(blobs(), "broken", schedule="cosine", **OWN)
    assert Path("broken/steps-0.csv").read_text() == Path("whole/steps-0.csv").read_text()
    assert_equal(outcome(Path("broken")), outcome(Path("whole")))


def test_seeds_together_log_apart_and_a_users_parameter_keeps_its_name():
    ccgjax.run(blobs(), "out", seeds=[0, 1], seeds_at_once=2, epochs=7, **OWN)
    first, second = (pd.read_csv(f"out/steps-{seed}.csv") for seed in range(2))
    assert len(first) == 18 and set(second.epochs) == {7} and (first.loss != second.loss).any()
    ccgjax.run(blobs(), "more", continue_from="out", seeds=[0])
    assert set(pd.read_csv("more/steps-0.csv").epochs) == {7}


@pytest.mark.parametrize("method", ["deepccg", "deepccg-plus", "packnet"])
def test_embeddings_come_from_the_weights_that_predict(method):
    data = blobs()
    options = {"net": "own.py:Net", "width": 3, "setting": "disjoint", "standardise": False}
    ccgjax.run(data, "out", method=method, learning_rate=0.01, **options)
    run, x = ccgjax.load_run("out"), data.train.inputs()
    state = getattr(run.state, "model", run.state)
    params = state.average["net"] if method == "deepccg-plus" else state.params
    layer = params.get("net", params)["Dense_0"]
    np.testing.assert_allclose(run.embed(x), x @ layer["kernel"] + layer["bias"], atol=1e-4)
    if method == "packnet":
        with pytest.raises(InputError, match="stores no examples"):
            run.stored_examples()
    else:
        stored, labels = run.stored_examples()
        assert len(stored) == 60 and np.mean(stored.argmax(1) == labels) > 0.95


def test_embedding_gives_the_inputs_only_where_there_is_no_network():
    data, x = blobs(), blobs().test.inputs()
    ccgjax.run(data, "lda", method="lda", standardise=False)
    np.testing.assert_array_equal(ccgjax.load_run("lda").embed(x), x)
    ccgjax.run(data, "opaque", method="own.py:opaque")
    with pytest.raises(InputError, match="StagedPredictor"):
        ccgjax.load_run("opaque").embed(x)


def test_nnx_modules_and_modules_passed_as_objects():
    from flax import nnx

    data, x = blobs(), blobs().test.inputs()
    nets = {"own.py:nnx_net": 7, nn.Dense(4): 4, nnx.Linear(8, 6, rngs=nnx.Rngs(0)): 6}
    for out, (net, size) in enumerate(nets.items()):
        assert ccgjax.run(data, f"out{out}", method="er", net=net)["accuracy"] > 0.6
        assert ccgjax.load_run(f"out{out}").embed(x).shape == (60, size)
    with pytest.raises(InputError, match="--net was object:Dense"):
        ccgjax.run(data, "out1", method="er", net=nn.Dense(5))
    code = """
import ccgjax, flax.linen as nn, pytest
with pytest.raises(ccgjax.InputError, match="pass it again"):
    ccgjax.load_run("out1")
ccgjax.load_run("out1", net=nn.Dense(4))
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_streams_of_ones_own(capsys):
    for seed in range(2):
        line = f"run --stream own.py:shifted --method lda --seeds {seed} --out runs/{seed} --json"
        assert cli.main(line.split()) == 0
    (run,) = json.loads(capsys.readouterr().out.splitlines()[-1])["runs"]
    assert len(run["accuracy_curve"][0]["accuracies"]) == 2
    assert run["forward_transfer"] == pytest.approx(run["accuracy_curve"][0]["accuracies"][1] - 0.1)
    assert "own.py:shifted |" in (report := ccgjax.report("runs")) and "over 2 seeds" in report

    tuned = ccgjax.run("digits", "tuned", stream="own.py:shifted", method="lda", validation=0.25)
    assert (tuned["scored_on"], tuned["runs"][0]["examples"]) == ("validation", 120)
    halves = ccgjax.run(blobs(), "halves", stream="own.py:two_halves", method="sgd", epochs=2)
    assert [len(task) for task in halves["runs"][0]["tasks"]] == [3, 3]
    assert halves["runs"][0]["examples"] == 360
    given = ccgjax.run(ccgjax.data.permuted(blobs(), tasks=2), "given", method="class-means")
    assert given["runs"][0]["steps"] == 36 and len(ccgjax.load_run("given").tasks) == 2


def test_edited_code_is_noticed_and_its_old_result_kept(capsys):
    ccgjax.run(blobs(), "out", **OWN)
    old = Path("out/checkpoint-0.npz").read_bytes()
    ccgjax.run(blobs(), "out", rerun_stale=True, **OWN)
    assert "already finished" in capsys.readouterr().err and not Path("out/earlier").exists()
    Path("own.py").write_text(CODE + "# edited")
    with pytest.warns(UserWarning, match="own.py:counting and own.py:Net has changed"):
        ccgjax.run(blobs(), "out", **OWN)
    with pytest.warns(UserWarning, match="has changed since out began"):
        ccgjax.load_run("out")
    for _ in range(2):
        ccgjax.run(blobs(), "out", rerun_stale=True, **OWN)
    assert [folder.name for folder in Path("out/earlier").iterdir()] == ["1"]
    assert Path("out/earlier/1/checkpoint-0.npz").read_bytes() == old
    with pytest.warns(UserWarning, match="has changed"):
        assert ccgjax.load_run("out/earlier/1").classes == ccgjax.load_run("out").classes


def test_the_schedule_is_optaxs():
    schedule = scale_by_schedule(0.1, cosine=True)
    state, factors = start_schedules(schedule.init(None), 50), []
    for _ in range(50):
        factor, state = schedule.update(1.0, state)
        factors.append(factor)
    want = optax.warmup_cosine_decay_schedule(0.2, 1, 4, 4 + 45)
    np.testing.assert_allclose(factors, [want(i - (i > 4)) for i in range(50)], atol=1e-6)


def test_momentum_and_a_schedule_that_starts_again_in_a_continued_run():
    ccgjax.run(
        blobs(), "first", method="sgd", width=8, momentum=0.5, schedule="cosine", steps_per_batch=2
    )
    ccgjax.run(blobs((10,) * 6, seed=1), "second", continue_from="first")
    for folder, steps in [("first", 36), ("second", 12)]:
        (momentum, _), schedule = ccgjax.load_run(folder).state.opt_state
        assert schedule == (steps, steps) and momentum.trace["bias"].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"net": "resnet"}, "did you mean 'resnet18'"),
        ({"net": "own.py:counting"}, "needs net, but a run gives"),
        ({"net": "own.py:nnx_net", "width": 3}, "--width does not apply"),
        ({"net": "own.py:Net", "norm": "batch"}, "--norm does not apply"),
        ({"stream": "own.py:unchanged"}, "must give a ccgjax.data.Stream"),
        ({"stream": "own.py:shifted"}, "brings its own data"),
        ({"stream": "own.py:two_halves", "batch_size": 3}, "gives batches of 10"),
        ({"stream": "own.py:two_halves", "setting": "window"}, "--stream does not apply"),
        ({"momentum": 1}, "--momentum must be"),
        ({"epochs": 0}, "--epochs must be"),
        ({"callback": "wandb"}, "callback must be a function"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(InputError, match=message):
        ccgjax.run(blobs(), "out", method="sgd", **options)
    assert not Path("out").exists()


STREAM, MODEL = ccgjax.data.shuffled(blobs()), learner("er")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: next(ccgjax.train(ccgjax.er, KEY, None, STREAM)), "not the function er"),
        (lambda: next(ccgjax.train(MODEL, 0, None, STREAM)), "jax.random.key"),
        (lambda: next(ccgjax.train(MODEL, KEY, None, blobs())), "not Dataset"),
        (lambda: ccgjax.evaluate(MODEL, None, blobs()), "evaluate takes a Stream"),
        (lambda: ccgjax.predict_log_proba(None, MODEL, [[1]]), "must be a Learner"),
        (lambda: ccgjax.data.disjoint("digits"), "data must be a Dataset"),
        (lambda: ccgjax.data.permuted(STREAM), "not Stream"),
        (lambda: ccgjax.data.multitask(blobs()), "must be a Stream"),
        (lambda: ccgjax.data.load(np.eye(3)), "from_arrays"),
        (lambda: ccgjax.data.from_tasks([np.eye(3)]), "a task is a Dataset"),
        (lambda: ccgjax.sgd(NET, 0.1, num_classes=2), "from Optax"),
        (lambda: ccgjax.deepccg(NET, optax.sgd, num_classes=2), "not the function sgd"),
        (lambda: ccgjax.sgd(ccgjax.nets.MLP, optax.sgd(1), num_classes=2), r"as in MLP\(\)"),
        (lambda: ccgjax.parts.replay(NET, 10), "parts.Classifier"),
        (lambda: ccgjax.averaged(ccgjax.er), "must be a Learner"),
        (lambda: ccgjax.run(np.eye(3), "out"), "from_arrays"),
        (lambda: ccgjax.run("digits", "out", method=MODEL), "function that builds"),
        (lambda: ccgjax.load_run({}), "folder's path"),
        (lambda: ccgjax.report(["a", "b"]), "not list"),
    ],
)
def test_a_wrong_type_gets_a_message(call, message):
    with pytest.raises(InputError, match=message):
        call()
