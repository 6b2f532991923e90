"""The manual's examples run, and its links and commands are current."""

import re
from pathlib import Path

import pytest

from ccgjax.sweeps.grid import read_sweep
from experiments.pages import filled

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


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


def test_ci_runs_the_readmes_test_command():
    assert blocks(ROOT / "README.md", "sh")[1].strip() in (ROOT / ".ci/run").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_tables_match_the_stored_results(page):
    text = page.read_text("utf-8")
    assert filled(text) == text, "run: python -m experiments.pages"


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "toml")], ids=lambda p: p.name)
def test_sweep_files_are_valid(page, tmp_path):
    for text in blocks(page, "toml"):
        (tmp_path / "sweep.toml").write_text(text, "utf-8")
        assert read_sweep(tmp_path / "sweep.toml").rows
