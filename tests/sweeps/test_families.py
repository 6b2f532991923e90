"""Cells that differ only in continuous options and in seeds share their programs."""

import json
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import outcome, save_blobs
from jax._src.dispatch import runtime_tokens

import ccgjax
from ccgjax import cli
from ccgjax._fast import backend
from ccgjax.runs import seeds
from ccgjax.sweeps import sweep as sweeps
from ccgjax.sweeps import worker

OWN = """
import time

import jax
import optax

import ccgjax


def traceable(net, num_classes, rate=0.1):
    return ccgjax.sgd(net, optax.sgd(rate), num_classes=num_classes)


def branching(net, num_classes, rate=0.1):
    return traceable(net, num_classes, min(rate, 1))


def by_type(net, num_classes, rate=0.1):
    return traceable(net, num_classes, rate if isinstance(rate, float) else 0.5)


def calling_back(net, num_classes, rate=0.1):
    learner = traceable(net, num_classes, rate)

    def update(*arguments):
        jax.debug.callback(lambda: time.sleep(rate / 1000))
        return learner.update(*arguments)

    return learner._replace(update=update)
"""
TOP = 'data = "blobs.npz"\neval-every = 0\n'


class InThisProcess:
    def __init__(self, workers, job_for):
        self.job_for = job_for

    def run(self, groups, ended):
        for cells in groups:
            worker.work(json.loads(json.dumps(self.job_for(cells))))


@pytest.fixture
def sweep(workplace, monkeypatch):
    """Runs one, and gives the number of training programs that it compiled."""
    save_blobs()
    Path("own.py").write_text(OWN)
    sys.modules.pop("own", None)
    monkeypatch.setattr(sys, "path", [str(Path.cwd()), *sys.path])
    monkeypatch.setattr(sweeps, "Processes", InThisProcess)
    compiled = []

    def note(event, _, fun_name="", **__):
        compiled.append(event.endswith("backend_compile_duration") and "_for_each_run" in fun_name)

    def call(text, flags="", status=0):
        Path("grid.toml").write_text(TOP + text)
        compiled.clear()
        assert cli.main(["sweep", "grid.toml", "--out", "out", *flags.split()]) == status
        return sum(compiled)

    jax.monitoring.register_event_duration_secs_listener(note)
    with backend.tuned(backend.tuning()._replace(gpu=False)):  # whose chunk is three programs
        yield call
    jax.monitoring.clear_event_listeners()
    runtime_tokens.clear()  # or a callback that failed here would fail any later `effects_barrier`


def results():
    return {p.parent: json.loads(p.read_text()) for p in Path("out").rglob("results.json")}


def assert_as_if_alone(folder, *keys):
    settings = json.loads((folder / "results.json").read_text())["settings"]
    options = {key: settings[key] for key in ("method", "eval_every", "seeds", *keys)}
    ccgjax.run("blobs.npz", alone := Path("alone", *folder.parts[-2:]), **options)
    (got, scores), (want, own) = (outcome(each, settings["seeds"][0]) for each in (folder, alone))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-3, 1e-4), got, want)
    assert scores["accuracy"] == own["accuracy"]


@pytest.mark.parametrize("flags", ["", "--seeds-at-once 1", "--seeds-at-once 4"])
def test_one_program_serves_all_and_a_cell_that_fails_spoils_no_other(sweep, flags):
    grid = "learning-rate = [-1, 0.02, 1e30, 0.1]\nmax-gradient-norm = 0\nseeds = [0, 1, 2]"
    assert sweep(f'method = "er"\n{grid}', flags, status=1) == 1
    failures = [json.loads(path.read_text()) for path in Path("out").rglob("failure.json")]
    assert sum(failure["diverged"] for failure in failures) == 3
    assert sum("must be positive" in failure["error"] for failure in failures) == 3
    assert len(results()) == len(failures) == 6
    assert_as_if_alone(max(results()), "learning_rate", "max_gradient_norm")


def test_options_that_predictions_read_and_zeros_that_change_the_state(sweep):
    assert sweep('method = "deepccg"\nvariance = [0.5, 4]\nmomentum = [0, 0.3]') == 2
    for folder in sorted(results())[:2]:
        assert_as_if_alone(folder, "variance", "momentum")


def test_an_option_that_sets_a_shape_compiles_for_each_value_and_the_others_do_not(sweep):
    grid = 'optimiser = "sgd"\nrecent = [0.1, 0.2]\nprior-weight = [1, 30]\nlearning-rate = 0.001'
    assert sweep(f'method = "deepccg-plus"\n{grid}') == 2
    assert_as_if_alone(max(results()), "optimiser", "recent", "prior_weight", "learning_rate")


@pytest.mark.parametrize(
    ("name", "programs"), [("traceable", 1), ("branching", 2), ("by_type", 2), ("calling_back", 3)]
)
def test_a_users_method_compiles_once_if_it_can_be_traced(sweep, name, programs):
    assert sweep(f'method = "own:{name}"\nrate = [0.01, 0.2]') == programs
    assert len(results()) == 2
    assert_as_if_alone(max(results()), "rate")


def test_tuning_compiles_once_for_its_candidates(sweep):
    assert sweep('method = "lda"\ntune.shrinkage = [0.01, 0.1, 0.5, 0.9]') == 1 + 1
    assert len(results()) == 4 + 1


def test_a_cell_that_began_with_others_resumes_alone(sweep, monkeypatch):
    def interrupt(seed, progress, *others):
        advance(seed, progress, *others)
        if progress.step > 1:
            raise KeyboardInterrupt

    advance, text = seeds.Seed._advance, 'method = "er"\nlearning-rate = [0.02, 0.1]\nepochs = 9'
    with monkeypatch.context() as patch:
        patch.setattr(seeds.Seed, "_advance", interrupt)
        sweep(text, status=130)
    assert len(list(Path("out").rglob("checkpoint-0.npz"))) == 2 and not results()
    sweep(text, "--only learning-rate=0.02")
    (folder,) = results()
    assert_as_if_alone(folder, "learning_rate", "epochs")
