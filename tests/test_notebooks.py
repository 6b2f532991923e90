"""Each notebook runs from top to bottom at a small size, and draws its plots."""

import sys
import types
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import pytest
from helpers import save_backbone
from IPython.core.inputtransformer2 import TransformerManager

NOTEBOOKS = sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))
SMALL = {"PER_CLASS": 20, "TREES": 2, "DEPTH": 2, "SEEDS": [0], "BACKBONE": "weights", "SIZE": 16}
SMALL |= {"SIDE": 2, "EPISODES": 3}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_runs(path, workplace, monkeypatch):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells)
    assert cells[0].source == nbformat.read(NOTEBOOKS[0], 4).cells[1].source  # the install cell

    save_backbone("weights")
    plt.switch_backend("agg")
    drawn, main = [], types.ModuleType("__main__")

    def show():
        drawn.append(any(ax.has_data() for ax in plt.gcf().axes))
        plt.close()

    monkeypatch.setattr(plt, "show", show)
    monkeypatch.setitem(sys.modules, "__main__", main)
    for cell in cells:
        exec(TransformerManager().transform_cell(cell.source), vars(main))
        if "parameters" in cell.metadata.get("tags", ()):
            vars(main).update(SMALL)
    assert drawn and all(drawn)
