"""Rewrites the manual's tables from experiments/results.

python -m experiments.pages
"""

import re
from pathlib import Path

from experiments.pages import (
    accelerator,
    adapters,
    beyond,
    committee,
    forest,
    headlines,
    model,
    paper,
)

TABLES = paper.TABLES | beyond.TABLES | forest.TABLES | committee.TABLES | headlines.TABLES
TABLES |= accelerator.TABLES | adapters.TABLES | model.TABLES
ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def filled(text):
    """A page as it should be. Each table stands between two comments, the first with its name."""

    def fill(match):
        return f"<!-- {match[1]} -->\n{TABLES[match[1]]()}\n<!-- end -->"

    return re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", fill, text, flags=re.DOTALL)
