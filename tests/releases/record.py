"""Records what a release offers and stores, for `test_releases.py` to hold later versions to.

Run it once for each release, with that release's code, and never again. Models hold the path that
they were made at, so it works outside the checkout:

    PYTHONPATH=tests python tests/releases/record.py /tmp/VERSION && mv /tmp/VERSION tests/releases
"""

import contextlib
import importlib
import inspect
import io
import json
import os
import pickle
import re
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from helpers import save_transformer
from text_helpers import save_encoder, tickets

import ccgjax
from ccgjax import cli
from ccgjax.estimators import BayesianForestClassifier, CommitteeClassifier, DeepCCGClassifier

MODULES = "base bayes checkpoint checks data estimators memory metrics nets parts testing"
PLACE = "/the-release"  # stands for its folder, as a run names its backbone by an absolute path
COMMANDS = """
learn predict evaluate suggest forget rename merge inspect export run sweep report clear-cache
"""
GRADIENT_METHODS = """
deepccg deepccg-plus deepccg-reservoir deepccg-standard-head er er-ace derpp agem gss entropy-ss
ewc packnet sgd multitask mir gdumb scr icarl mkd lwf
"""
WIDE_METHODS = "random-lda cosine-lda ranpac blend"
ON_TABLE = {"data": "table.npz", "setting": "window", "batch_size": 10, "eval_every": 0}
WIDE = {"random_features": 12}
FOREST = {"trees": 2, "depth": [2, 3]}
TABULAR = {
    **{name: ON_TABLE | {"method": name, "width": 8} for name in GRADIENT_METHODS.split()},
    **{name: ON_TABLE | {"method": name} for name in ("class-means", "lda")},
    **{name: ON_TABLE | WIDE | {"method": name} for name in WIDE_METHODS.split()},
    **{name: ON_TABLE | FOREST | {"method": name} for name in ("bof", "committee")},
}
VIT = {"backbone": "vit", "backbone_size": 8}
ADAPTED = {"data": "images.npz", **VIT, "adapter_size": 2, "batch_size": 4, "eval_every": 0}
STOPPED = TABULAR | {
    "single-prompt": ADAPTED | {"method": "single-prompt"},
    "l2p": ADAPTED | {"method": "l2p"},
    "adaptive-lda": ADAPTED | {"method": "adaptive-lda", "memory": 12, "setting": "si-blurry"},
    "ranpac-adapter": ADAPTED | WIDE | {"method": "ranpac-adapter", "first_examples": 20},
    "aligned-adapter": ADAPTED
    | {
        "method": "aligned-adapter",
        "setting": "class-incremental",
        "tasks": 2,
        "epochs": 2,
        "head_steps": 5,
    },
}
MODELS = {
    "photos": VIT | WIDE,
    "text": {"backbone": "encoder", "ngrams": 16} | WIDE,
    "table": FOREST,
}
# At low rates, as such tiny networks would otherwise amplify rounding.
ON_IMAGES = {"data": "images.npz", "setting": "disjoint", "width": 2, "eval_every": 0}
SEEDED = {
    "deepccg-images": ON_IMAGES | {"method": "deepccg", "norm": "layer", "learning_rate": 0.001},
    "deepccg-plus-images": ON_IMAGES
    | {"method": "deepccg-plus", "optimiser": "sgd", "learning_rate": 1e-5},
}
OWN_METHOD = """
from collections.abc import Sequence

import ccgjax


def build(
    net, optimiser, num_classes, memory_size=20, momentum=0.5, precision=2,
    sizes: Sequence[int] = (1,)
):
    assert (momentum, precision) == (0.5, 2)
    return ccgjax.er(net, optimiser, num_classes=num_classes, memory_size=memory_size)
"""
GRID = """
data = "table.npz"
eval-every = 0
width = 8

[[grid]]
method = ["own.py:build", "lda"]
shrinkage = 0.01

[[grid]]
name = "not run"
method = [METHODS]

[[grid]]
name = "not run"
method = [METHODS]
setting = "window"
learning-rate = 0.1
memory = 40
replay = [10, 20]
average = 0.995
output-layer = "shared"
random-features = 4000
depth = [5, 8]
""".replace("METHODS", ", ".join(f'"{name}"' for name in TABULAR))


def interface():
    """Each public name's parameters, with their kinds, and each command's flags."""
    found = {}
    for module in map(
        importlib.import_module, ["ccgjax", *map("ccgjax.".__add__, MODULES.split())]
    ):
        for name in module.__all__:
            parameters, thing = {}, getattr(module, name)
            if name not in ("Dataset", "FinishedRun", "Stream"):  # these come from functions
                with contextlib.suppress(TypeError, ValueError):
                    parameters = inspect.signature(thing).parameters
            found[f"{module.__name__}.{name}"] = {
                key: "keyword" if p.kind == p.KEYWORD_ONLY else place
                for place, (key, p) in enumerate(parameters.items())
                if key not in ("parent", "name")  # Flax puts these last
            }
    for command in COMMANDS.split():
        with contextlib.redirect_stdout(io.StringIO()) as text:
            for flag in ("--help", "--help-all"):
                with contextlib.suppress(SystemExit):
                    cli.main([command, flag])
        flags = re.findall(r"(?m)(?:^  |, )(--[a-z-]*[a-z])\b(?!-)", text.getvalue())
        found[command] = dict.fromkeys(sorted(flags), "flag")
    return found


def run(options, out):
    """The probabilities that the finished run gives to its first task's inputs."""
    ccgjax.run(out=out, checkpoint_seconds=0, **options)
    task = None if "backbone" in options else 0
    return ccgjax.load_run(out).predict_proba(np.load(options["data"])["x"][:8], task=task)


def stop_halfway(options, out):
    save = ccgjax.checkpoint.save

    def save_and_stop(path, state, notes):
        save(path, state, notes)
        if notes["record"]["steps"] >= 5:
            raise KeyboardInterrupt

    with (
        mock.patch("ccgjax.checkpoint.save", save_and_stop),
        contextlib.suppress(KeyboardInterrupt),
    ):
        run(options, out)


def examples(kind):
    if kind == "text":
        return tuple(map(np.array, tickets().values()))
    return tuple(np.load("table.npz" if kind == "table" else "images.npz").values())


def answers(model, kind):
    """What a model that knows the first 24 examples says, and then after learning some more."""
    x, y = examples(kind)
    later = model.learn(x[20:32], y[20:32])
    later = later if kind == "table" else later.forget(x[:2])
    return [
        [*each.predict_proba(x[-4:]).flat, *each.familiarity(x[-4:]), *each.counts.values()]
        for each in (model, later)
    ]


def records():
    """Sentences beside a number and a category, with ids."""
    rows = pd.DataFrame(tickets())
    rows.insert(1, "age", np.arange(len(rows)) % 7 / 2)
    rows.insert(2, "channel", np.resize(["mail", "phone"], len(rows)))
    rows.insert(0, "ticket", [f"T-{number}" for number in range(len(rows))])
    return rows


def save_records(folder):
    """Saves a model with ids, several kinds of column, an alias and a limit."""
    rows = records()
    model = ccgjax.Model(**MODELS["text"], keep_last=24)
    model = model.learn(rows[:24], id_column="ticket").rename(rows.intent[0], "renamed")
    folder.mkdir()
    model.save(folder / "tickets.model")
    model.examples.to_csv(folder / "examples.csv", index=False)
    both = [each.predict_proba(rows[-4:]).ravel() for each in (model, model.learn(rows[20:30]))]
    np.savetxt(folder / "answers.csv", both, "%.5g", ",")


def replace_in_json(old, new):
    for file in Path().rglob("*.json"):
        file.write_text(file.read_text("utf-8").replace(old, new), "utf-8")


def main(folder):
    folder.mkdir()
    os.chdir(folder)
    rng, y = np.random.default_rng(0), np.arange(120) % 4
    x = np.float32(np.eye(6)[y] + rng.normal(scale=0.5, size=(120, 6)))
    np.savez("table.npz", x=x, y=y)
    np.savez("images.npz", x=rng.integers(0, 256, (40, 16, 16, 1), np.uint8), y=y[:40])
    save_transformer("vit")
    save_encoder("encoder")
    Path("interface.json").write_text(json.dumps(interface(), indent=1))

    runs = {}
    for name, options in (STOPPED | SEEDED).items():
        if name in STOPPED:
            options = options | {"eval_steps": 5}  # which ends a chunk there
            stop_halfway(options, f"stopped/{name}")
        runs[name] = {"options": options, "probabilities": run(options, f"whole/{name}").tolist()}
        runs[name]["settings"] = json.loads(Path(f"whole/{name}/run.json").read_bytes())["settings"]
    Path("runs.json").write_text(json.dumps(runs))
    shutil.rmtree("whole")

    forest, net = BayesianForestClassifier(trees=2, depth=3), ccgjax.nets.MLP((8, 8))
    for model in (forest, CommitteeClassifier(trees=2, depth=3), DeepCCGClassifier(net=net)):
        pickled = pickle.dumps(model.partial_fit(x[y < 3], y[y < 3]))
        Path(f"{type(model).__name__}.pickle").write_bytes(pickled)
        before = model.predict_proba(x[:8])
        after = model.partial_fit(x[:20], 2 + y[:20]).predict_proba(x[:8])
        np.savez(f"{type(model).__name__}.npz", before=before, after=after)

    for kind, options in MODELS.items():
        model = ccgjax.Model(**options).learn(*(a[:24] for a in examples(kind)))
        model.save(f"{kind}.model")
        np.savetxt(f"{kind}.csv", answers(model, kind), "%.5g", ",")

    save_records(Path("records"))

    Path("own.py").write_text(OWN_METHOD.lstrip())
    Path("grid.toml").write_text(GRID.lstrip())
    assert cli.main(["sweep", "grid.toml", "--out", "sweep", "--only", "name=unset"]) == 0
    for pattern in ("*.lock", "*.png"):
        for file in Path().rglob(pattern):
            file.unlink()
    replace_in_json(str(Path.cwd()), PLACE)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
