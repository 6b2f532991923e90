"""The script for a GPU, in miniature, so that no time on one goes on typing errors."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from experiments import sweep

ROOT = Path(__file__).parents[1]


@pytest.fixture
def accelerator(tmp_path):
    x, y = np.random.default_rng(0).integers(0, 256, (180, 16, 16, 3), np.uint8), np.arange(180) % 6
    np.savez(tmp_path / "cifar.npz", x_train=x, y_train=y, x_test=x[:12], y_test=y[:12])

    def call(*flags):
        line = (
            f"-m experiments.accelerator --miniature --data {tmp_path}/cifar.npz --out {tmp_path}"
        )
        command = [sys.executable, *line.split(), *flags]
        ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        results = tmp_path / "accelerator.json"
        return ran.stdout, json.loads(results.read_text()) if results.exists() else {}

    return call


def test_it_stops_in_time_and_goes_on_from_there(accelerator):
    only = ["--only", "step/er/ccgjax float32*", "command/er/*", "step/exact forest/cpu"]
    only += ["tests/bayes", "cells/table4"]
    printed, results = accelerator("--minutes", "0.26", *only)
    assert "time is up" in printed and not results
    printed, results = accelerator(*only)
    assert len(results) == 6 and len(results["command/er/bfloat16/16"]["runs"]) == 2
    assert results["step/er/ccgjax float32 together"]["ms"] > 0
    assert results["tests/bayes"]["status"] == 0 and "deepccg-reservoir on cifar100" in printed
    assert accelerator("--minutes", "0", *only)[1] == results


def test_the_stored_results_are_just_those_of_the_sweeps(tmp_path):
    with ThreadPoolExecutor(2) as pool:  # as two sweeps do that start together
        list(pool.map(sweep.restore, [tmp_path / "cells"] * 2))
    sweep.store(tmp_path / "cells", tmp_path / "again")
    stored, again = (
        {f.name: f.read_text("utf-8") for f in d.iterdir()}
        for d in (sweep.STORED, tmp_path / "again")
    )
    assert stored == again and all(stored.values())


def test_storing_from_an_empty_folder_loses_no_result(tmp_path):
    copy = shutil.copytree(sweep.STORED, tmp_path / "stored")
    sweep.store(tmp_path / "empty", copy)
    assert all((copy / f.name).read_bytes() == f.read_bytes() for f in sweep.STORED.iterdir())


def test_the_worked_example_ends_in_a_table_and_a_stability_figure(tmp_path):
    example = ROOT / "experiments/example"
    texts = [(example / name).read_text() for name in ("anchored.py", "grid.toml")]
    assert "".join(texts).count("\n") < 80
    command = [
        sys.executable,
        example / "anchored.py",
        "--only",
        "seed=0",
        "memory=20",
        "setting=class-incremental",
    ]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    report = tmp_path / "runs/anchored/report"
    assert (report / "stability-1.pdf").exists() and "anchored" in (
        report / "stability-gap.tex"
    ).read_text()
    logs = [file.read_text().partition("\n")[0] for file in tmp_path.rglob("steps-0.csv")]
    assert sorted(logs) == ["step,loss", "step,loss,new_loss,stored"]
    if shutil.which("pdflatex"):
        page = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        page += r"\input{accuracy}\end{document}"
        subprocess.run(
            ["pdflatex", "-halt-on-error", page], cwd=report, check=True, capture_output=True
        )
