"""The manual's examples run, and its links and commands are current."""

import importlib
import inspect
import re
import subprocess
import sys

import numpy as np
import pytest
from helpers import prepare_tfds

import ccgjax
from ccgjax.settings.registry import METHODS
from ccgjax.sweeps.grid import read_sweep
from experiments.pages import PAGES, ROOT, TABLES, filled


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(blocks(page, "python"))
    exec(compile(code, page.name, "exec"), {})
    printed = capsys.readouterr().out
    assert bool(printed) == ("print(" in code) and "nan" not in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readmes_loop_over_tfds(tmp_path, monkeypatch, capsys):
    pytest.importorskip("grain")
    pytest.importorskip("tensorflow_datasets")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    # TFDS reads that variable only as it is imported, which another test may have done.
    monkeypatch.setattr("tensorflow_datasets.core.constants.DATA_DIR", str(tmp_path))
    shades = np.uint8(np.arange(60) % 2 * 200)[:, None, None, None]
    prepare_tfds("cifar100", shades + np.zeros((32, 32, 3), np.uint8), 2, png=True)
    (code,) = blocks(ROOT / "README.md", "py")
    offline = code.replace("split=split)", "split=split, download=False)")
    exec(offline.replace("ConvNet()", "MLP()"), {})
    assert float(capsys.readouterr().out.split()[-1]) == 1


def test_ci_runs_the_readmes_test_command():
    assert blocks(ROOT / "README.md", "sh")[1].strip() in (ROOT / ".ci/run").read_text()


def test_each_generated_table_stands_once_and_matches_the_stored_results():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    assert sorted(re.findall(r"<!-- (?!end )(\w+) -->\n\|", text)) == sorted(TABLES)
    assert filled(text) == text, "run: python -m experiments.pages"


def test_the_examples_of_methods_are_short():
    replay, mir = blocks(ROOT / "docs/how-to/own-method.md", "python")[:2]
    imports = replay[: replay.index("def ")].strip()
    assert len(replay.splitlines()) <= 15 and len(f"{imports}\n{mir}".splitlines()) <= 20


@pytest.mark.parametrize("name", METHODS)
def test_a_learners_docstring_has_its_equation_its_sources_and_a_doctest(name):
    text = METHODS[name].builder.__doc__
    assert "$" in text and ">>>" in text
    assert name in ("sgd", "multitask") or ("Paper:" in text and "depart" in text.lower())
    assert all(option.help for option in METHODS[name].options.values())


def test_the_site_builds_with_its_maths_and_every_public_name(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    pages = {page: page.read_text("utf-8") for page in tmp_path.rglob("*.html")}
    assert not [page for page, text in pages.items() if 'class="arithmatex"' in text]
    assert pages[tmp_path / "methods/deepccg.html"].count("<math") > 5
    example = re.sub("<[^>]+>", "", pages[tmp_path / "how-to/own-experiment.html"])
    assert "class GatedNet(nn.Module):" in example
    for page in tmp_path.glob("reference/api/*.html"):
        module = importlib.import_module(f"ccgjax.{page.stem}".removesuffix(".ccgjax"))
        names = [n for n in module.__all__ if not inspect.ismodule(getattr(module, n))]
        assert [n for n in names if f'id="{module.__name__}.{n}"' not in pages[page]] == []
    modules = {n for n in ccgjax.__all__ if inspect.ismodule(getattr(ccgjax, n))}
    assert modules < {page.stem for page in tmp_path.glob("reference/api/*.html")}


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "toml")], ids=lambda p: p.name)
def test_sweep_files_are_valid(page, tmp_path):
    for text in blocks(page, "toml"):
        (tmp_path / "sweep.toml").write_text(text, "utf-8")
        assert read_sweep(tmp_path / "sweep.toml").rows
