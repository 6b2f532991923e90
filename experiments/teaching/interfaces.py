"""`learn` and `predict` from Python and the command line, beside scikit-learn, on an idle machine.

    python -m experiments.teaching.interfaces cooking.stackexchange.txt elec2.npz

Each side starts from the same files, and its compiled programs are ready.
"""

import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import KFold

import ccgjax
from ccgjax.data.features import frozen

SIDE = 28  # so small that ten thousand photos take seconds to embed
SIZES = 10, 10_000
OPTIONS = {"photos": {"backbone_size": SIDE}}


def write_photos(path, count):
    test = ccgjax.data.load("cifar10").test.select(slice(count))
    for number, (photo, label) in enumerate(zip(test.inputs(), test.y, strict=True)):
        (folder := path / str(label if count > 10 else number % 2)).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(photo).save(folder / f"{number}.png")


def write_text(source, path, count):
    """The questions whose first tag is among the commonest."""
    lines = [line.split() for line in Path(source).read_text("utf-8").splitlines()]
    rows = [(" ".join(w for w in line if not w.startswith("__")), line[0][9:]) for line in lines]
    rows = pd.DataFrame(rows, columns=["text", "label"]).drop_duplicates("text")
    shares = rows.label.value_counts().cumsum()
    kept = shares.index[: max(2, 1 + (shares < count).sum())]
    rows[rows.label.isin(kept)][:count].to_csv(path, index=False)


def write_table(source, path, count):
    stored = np.load(source)
    rows = pd.DataFrame(stored["x_train"]).add_prefix("x").assign(label=stored["y_train"])
    rows.sample(count, random_state=0).to_csv(path, index=False)


@cache
def network(kind):
    if kind == "text":
        return ccgjax.nets.sentence_encoder()
    return frozen(
        ccgjax.nets.pretrained("dinov2-small", size=SIDE), np.zeros((1, SIDE, SIDE, 3), "B")
    )[0]


def peer_inputs(kind, path):
    if kind == "photos":
        files = sorted(Path(path).glob("*/*.png"))
        z = network(kind)(np.stack([Image.open(file).resize((SIDE, SIDE)) for file in files]))
        return z / np.linalg.norm(z, axis=1, keepdims=True), [file.parent.name for file in files]
    rows = pd.read_csv(path)
    return network(kind)(rows.text) if kind == "text" else rows.iloc[:, :-1], rows.label


def peer(verb, kind, model, path):
    x, y = peer_inputs(kind, path)
    if verb == "predict":
        return pickle.loads(Path(model).read_bytes()).predict_proba(x)
    tuned = LogisticRegressionCV(Cs=[0.3, 3, 30], cv=KFold(3, shuffle=True, random_state=0))
    fitted = (RandomForestClassifier(n_jobs=-1) if kind == "table" else tuned).fit(x, y)
    return Path(model).write_bytes(pickle.dumps(fitted))


def ours(verb, kind, model, path):
    if verb == "predict":
        return ccgjax.Model.load(model).predict_proba(path)
    learnt = ccgjax.Model(**OPTIONS.get(kind, {})).learn(path)
    return str(learnt), learnt.save(model)


def command(side, verb, kind, model, path):
    words = ["ccgjax", verb, model, path]
    words += [f"--backbone-size={SIDE}"] if (verb, kind) == ("learn", "photos") else []
    words = words if side == "ours" else [__spec__.name, "peer", verb, kind, model, path]
    subprocess.run([sys.executable, "-m", *words], check=True, capture_output=True)


def seconds(kind, write, count):
    sides = {"python": ours, "python peer": peer}
    sides |= {"command": partial(command, "ours"), "command peer": partial(command, "peer")}
    found, suffix = {}, "" if kind == "photos" else ".csv"
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, f"data{suffix}"), count)
        for name, side in sides.items():
            # Only our programs depend on the size, so the peer needs no second turn at it.
            for _ in range(1 if "peer" in name and count > SIZES[0] else 2):
                (model := Path(folder, "model")).unlink(missing_ok=True)
                for verb in ("learn", "predict"):
                    began = time.perf_counter()
                    side(verb, kind, model, path)
                    found[f"{verb}, {name}"] = round(time.perf_counter() - began, 3)
    return found


def main(text, table):
    from experiments.common import resumable  # which the peer's commands need not import

    writers = {"table": partial(write_table, table), "text": partial(write_text, text)}
    writers["photos"] = write_photos
    jobs = {f"{k}, {n}": partial(seconds, k, w, n) for k, w in writers.items() for n in SIZES}
    resumable("teaching-interfaces", jobs)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    peer(*sys.argv[2:]) if sys.argv[1] == "peer" else main(*sys.argv[1:])
