"""Writing a report's files."""

import re
from collections.abc import Sequence
from pathlib import Path

from ccgjax.checks import InputError
from ccgjax.common.files import write_text
from ccgjax.reports import formats
from ccgjax.reports.collect import Entry, collect
from ccgjax.reports.layout import arrange
from ccgjax.reports.plots import PLOTS
from ccgjax.reports.tables import default_baseline, record, tables
from ccgjax.runs.plot import save_figure


def write_report(
    sources: Sequence[Path],
    out: Path | None,
    baseline: str | None,
    rows: Sequence[str],
    columns: Sequence[str],
) -> dict[str, str]:
    """Writes the tables and the plots. Returns each format's text, and the `folder` of them all."""
    layout = arrange(entries := collect(sources), rows, columns)
    out = out or (sources[0] if sources[0].is_dir() else sources[0].parent) / "report"
    baseline = default_baseline(layout, baseline)
    shown = tables(layout, baseline)
    texts = {
        "markdown": formats.markdown(shown) + _what_is_missing(entries),
        "latex": "\n".join(map(formats.latex, shown)),
        "csv": formats.as_csv([record(layout, *cell, baseline) for cell in layout.cells]),
    }
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file, not a folder")
    out.mkdir(parents=True, exist_ok=True)

    pictures = ""
    for number, column in enumerate(layout.columns, 1):
        if any(layout.runs(row, column) for row in layout.rows):
            pictures += f"\n## {formats.markdown_text(column)}\n"
            for kind, plot in PLOTS.items():
                if figure := plot(layout, column):
                    save_figure(figure, out / f"{kind}-{number}.png")
                    figure.suptitle("")  # in a paper, the caption says that
                    save_figure(figure, out / f"{kind}-{number}.pdf")
                    pictures += f"\n![{kind}]({kind}-{number}.png)\n"
    for table in shown:
        write_text(out / f"{table.label}.tex", formats.latex(table))
    write_text(out / "report.md", texts["markdown"] + pictures)
    write_text(out / "report.tex", texts["latex"])
    write_text(out / "report.csv", texts["csv"])
    return texts | {"folder": str(out)}


def _what_is_missing(entries: Sequence[Entry]) -> str:
    commands = dict.fromkeys(entry.command for entry in entries if entry.command)
    # An indented block, as a path could close a fence.
    block = re.sub(r"(?m)^", "    ", "\n".join(commands))
    return f"\nTo run the cells that are missing:\n\n{block}\n" if commands else ""
