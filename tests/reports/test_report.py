"""`ccgjax report`, on results whose right summary is known."""

import csv
import io
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from ccgjax import cli
from ccgjax.reports.plots import mean_curve
from ccgjax.settings.resolve import resolve
from ccgjax.sweeps.cells import final_cells
from ccgjax.sweeps.grid import read_sweep
from ccgjax.sweeps.plan import write_plan

AWKWARD = "=1+1 | a_b & 5% $x^$ \\input{y} <b>[c](d) *e* #~"


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def store(folder, accuracies, **settings):
    runs = [
        {
            "seed": seed,
            "accuracy": accuracy,
            "forgetting": 0.9 - accuracy,
            "accuracy_matrix": [[0.9], [accuracy, accuracy]],
            "seconds": 10 + seed,
            "peak_bytes": 10**9 + seed * 10**8,
        }
        for seed, accuracy in accuracies.items()
    ]
    results = {"format": 1, "accuracy": 0.5, "scored_on": "test", "runs": runs}
    results["settings"] = resolve(settings | {"seeds": list(accuracies)}).as_flags()
    Path(folder).mkdir(parents=True)
    Path(folder, "results.json").write_text(json.dumps(results))


@pytest.fixture
def report(capsys):
    def call(flags, status=0, plain=True):
        got, printed = cli.main(["report", *flags.split()]), capsys.readouterr()
        assert got == status, printed.err
        return (
            printed.err
            if status
            else re.sub(" +", " ", printed.out.replace("**", "" if plain else "**"))
        )

    return call


def test_means_errors_and_paired_differences(report):
    store("runs/a", {0: 0.5, 1: 0.7, 2: 0.6}, method="er")
    store("runs/b", {1: 0.72, 2: 0.66}, method="deepccg")
    store("runs/c", {3: 0.9}, method="deepccg")
    store("runs/d", {0: 0.4}, method="deepccg", setting="window")
    text = report("runs")
    assert "| method | digits, disjoint | digits, window |" in text
    assert "| er | 60.00 ± 5.77 (3) | |" in text
    assert "| deepccg | 76.00 ± 7.21 (3) | 40.00 (1) |" in text
    assert "| deepccg | +4.00 ± 2.00 |" in text
    assert "| er | 11.0 s; 1.20GB | |" in text
    assert "| er | -4.00 ± 2.00 |" in report("runs --baseline deepccg")

    _, row, _ = csv.DictReader(io.StringIO(report("runs --format csv")))
    assert (float(row["accuracy"]), row["seeds"]) == (pytest.approx(0.76), "3")
    assert float(row["difference_standard_error"]) == pytest.approx(0.02)
    assert r"er & 60.00 $\pm$ 5.77 (3) &" in re.sub(
        " +", " ", Path("runs/report/report.tex").read_text()
    )
    for name in ("curves-1", "matrices-2"):
        assert Path(f"runs/report/{name}.pdf").read_bytes().startswith(b"%PDF")
        assert Path(f"runs/report/{name}.png").read_bytes().startswith(b"\x89PNG")


def test_a_run_older_than_an_option_had_its_default(report):
    store("old", {0: 0.5}, method="er")
    results = json.loads(Path("old/results.json").read_text())
    del results["settings"]["steps_per_batch"], results["settings"]["wrap"]
    Path("old/results.json").write_text(json.dumps(results))
    store("new", {1: 0.7}, method="er")
    assert "| er | 60.00 ± 10.00 |" in report("old new")


def test_runs_that_differ_are_never_averaged(report):
    store("a", {0: 0.5}, method="er", memory=10)
    store("b", {1: 0.6}, method="er", memory=20)
    store("c", {2: 0.7}, method="er", memory=20, per_class=5)
    store("d", {3: 0.8}, method="er", memory=20, validation=0.1)
    store("e", {0: 0.1}, method="sgd")
    text = report("e a b c d")
    assert "| digits, disjoint (per-class 5) | digits, disjoint (validation) |" in text
    assert "| er (memory 20) | 60.00 | 70.00 | 80.00 |" in text


@pytest.fixture
def two_sizes():
    for memory in (50, 100):
        store(f"runs/er{memory}", {0: memory / 200, 1: memory / 200}, method="er", memory=memory)
        store(f"runs/d{memory}", {0: memory / 125, 1: memory / 125}, method="derpp", memory=memory)
    store("runs/sgd", {0: 0.1, 1: 0.1}, method="sgd")


def test_differences_are_paired_at_equal_options(report, two_sizes):
    text = report("runs")
    assert "| derpp (memory 50) | +15.00" in text and "| derpp (memory 100) | +30.00" in text
    assert "| sgd | -" not in text
    assert "Difference from" not in report("runs/er50 runs/d100 --out other")


def test_any_option_as_columns_or_rows_with_the_best_in_bold(report, two_sizes):
    text = report("runs --columns memory", plain=False)
    assert "| method | digits, disjoint (memory 100) | digits, disjoint (memory 50) |" in text
    assert "| derpp | **80.00 ± 0.00** | **40.00 ± 0.00** |" in text and "over 2 seeds" in text
    assert "| sgd | -40.00 ± 0.00 | -15.00 ± 0.00 |" in text
    assert "| derpp | **10.00 ± 0.00** | **50.00 ± 0.00** |" in text  # the least forgetting
    latex = Path("runs/report/accuracy.tex").read_text()
    assert r"\textbf{80.00 $\pm$ 0.00}" in latex and r"\label{tab:accuracy}" in latex
    store("runs/window", {0: 0.3}, method="sgd", setting="window")
    assert "| sgd (setting window) | 30.00 (1) |" in report("runs --rows setting")
    assert "did you mean 'memory'" in report("runs --columns memroy", status=2)


def test_curves_keep_the_points_that_seeds_do_not_share():
    places, values = mean_curve([{1: 90, 1.25: 10, 2: 80}, {1: 90, 1.5: 30, 2: 80}])
    assert places == [1, 1.25, 1.5, 2] and values[:, 1].tolist() == [10, 60]


@pytest.fixture
def awkward_sweep():
    grids = f"[[grid]]\nmethod = 'er'\nname = '{AWKWARD}'\n[[grid]]\nmethod = 'sgd'"
    Path("grid.toml").write_text(grids)
    sweep = read_sweep(Path("grid.toml"))
    write_plan(sweep, Path("out"))
    store(final_cells(sweep.rows[0], Path("out"))[0].folder, {0: 0.5}, method="er")


def test_names_stay_text_and_missing_cells_show(report, awkward_sweep):
    text = report("out")
    assert r"| =1+1 \| a\_b \& 5% \$x^\$ \\input{y} \<b\>\[c\](d) \*e\* \#\~ | 50.00 |" in text
    assert "| sgd | not run |" in text and "ccgjax sweep grid.toml --out out" in text
    assert next(csv.DictReader(io.StringIO(report("out --format csv"))))["method"] == "'" + AWKWARD
    assert (
        r"=1+1 \textbar{} a\_b \& 5\% \$x\textasciicircum{}\$ \textbackslash{}input\{y\} "
        r"\textless{}b\textgreater{}{[}c{]}(d) {*}e{*} \#\textasciitilde{} & 50.00"
    ) in report("out --format latex")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(report, awkward_sweep):
    report("out")
    page = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{out/report/report}"
    Path("page.tex").write_text(page + r"\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "page.tex"], check=True, capture_output=True)
    assert Path("page.pdf").stat().st_size > 1000


def test_mistakes(report):
    assert "no folder gone" in report("gone", status=2)
    assert "holds no run" in report(".", status=2)
    store("a", {0: 0.5}, method="er")
    assert "did you mean 'er'" in report("a --baseline err", status=2)
    whole = Path("a/results.json").read_text()
    for text, message in [
        (whole[:-9], "results.json is damaged"),
        ("[]", "results.json is damaged"),
        (whole.replace('"accuracy": 0.5', '"accuracy": "high"'), "results.json is damaged"),
        (whole.replace('"format": 1', '"format": 3'), "upgrade"),
    ]:
        Path("a/results.json").write_text(text)
        assert message in report("a", status=2)
