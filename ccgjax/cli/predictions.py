"""`ccgjax predict`: labels from a model or a finished run, as CSV."""

import csv
import io
import itertools
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ccgjax.checks import InputError
from ccgjax.cli.models import opened
from ccgjax.common.files import inert
from ccgjax.data.readers.options import TEXT_OPTIONS
from ccgjax.runs.finished import FinishedRun, probabilities
from ccgjax.settings.options import flag

#: Each input's name, and in blocks its probabilities and, from a model, its familiarity.
Job = tuple[Iterable[str], Iterable[Sequence[np.ndarray]]]


def predict(given: dict[str, Any]) -> None:
    """All inputs are read first, so that a mistake leaves no partial output."""
    if not (path := given["model"]).exists():
        raise InputError(f"{path} is missing: there is no such model or run folder")
    is_run, text = path.is_dir(), {name: given.get(name) for name in TEXT_OPTIONS}
    for name in ("reject", "backbone") if is_run else ("task", "seed", "trust"):
        if given[name] is not None and given[name] is not False:
            raise InputError(f"{flag(name)} does not apply to a {'run' if is_run else 'model'}")
    jobs: Sequence[Job]
    if is_run:
        run = FinishedRun(path, given["seed"], given["trust"])
        found = [probabilities(run, source, given["task"], text) for source in given["inputs"]]
        classes, jobs = run.classes, [(names, ([p] for p in blocks)) for names, blocks in found]
    else:
        classes = (model := opened(given)).classes
        jobs = [model._predicting(source, text, given["reject"]) for source in given["inputs"]]

    labels, every = list(map(inert, classes)), given["all"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    header = ["input", "label", "probability", *["familiarity"] * (not is_run)]
    writer.writerow([*header, *labels * every])
    for names, blocks in jobs:
        rows = itertools.chain.from_iterable(zip(*block, strict=True) for block in blocks)
        for name, (row, *familiarity) in zip(names, rows, strict=True):
            rejected = given["reject"] is not None and familiarity[0] < given["reject"]
            shown = [f"{p:.6g}" for p in (row.max(), *familiarity, *(row if every else ()))]
            writer.writerow([inert(name), "" if rejected else labels[row.argmax()], *shown])
