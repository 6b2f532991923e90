"""The picture in a run folder, in parts that reports use too."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ccgjax import metrics
from ccgjax.common.files import atomic_write
from ccgjax.runs.fonts import escaped, fonts_for
from ccgjax.settings.resolve import title


def plot_accuracy(results: Mapping[str, Any], path: Path) -> None:
    """Average accuracy over the stream for each seed, beside the seeds' mean accuracy matrix."""
    if results["settings"]["setting"] == "prequential":
        save_figure(_sliding_scores(results), path)
        return
    if results["accuracy"] is None:
        save_figure(new_figure(f"{title(results['settings'])}: nothing was scored", (10, 1)), path)
        return
    figure = new_figure(f"{title(results['settings'])}: {results['accuracy']:.1%}", (10, 4))
    (curves, grid), runs = figure.subplots(1, 2), results["runs"]
    for run in runs:
        points = averages(run)
        curves.plot(list(points), list(points.values()), "o-", ms=4, label=f"seed {run['seed']}")
    label_curves(curves, len(runs[0]["tasks"]))
    curves.legend(loc="lower left", ncols=1 + len(runs) // 6)
    figure.colorbar(draw_matrix(grid, runs), label="accuracy (%)")
    save_figure(figure, path)


def _sliding_scores(results: Mapping[str, Any]) -> Any:
    runs = {f"seed {run['seed']}": run["prequential"] for run in results["runs"]}
    first = next(iter(runs.values()))
    heading = f"{title(results['settings'])}: {results['accuracy']:.1%}"
    figure = new_figure(f"{heading}. Each point scores the last {first['window']:,} rows", (10, 6))
    panels = figure.subplots(2, 2, sharex=True).ravel()
    for axes, score in zip(panels, first["curves"], strict=True):
        for name, run in runs.items():
            axes.plot(run["rows"], np.array(run["curves"][score], float), label=name)
        if naive := first["last_label"]["curves"].get(score):
            axes.plot(first["rows"], np.array(naive, float), "k:", label="the last label")
        axes.set(ylabel=score.replace("_", " "), xlabel="rows" * (axes in panels[2:]))
        axes.grid(alpha=0.3)
    panels[0].legend()
    return figure


def new_figure(heading: str, size: tuple[float, float]) -> Any:
    # Imported late, as it is slow. A bare Figure needs no display and leaves pyplot alone.
    from matplotlib.figure import Figure

    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(heading, parse_math=False)
    return figure


def save_figure(figure: Any, path: Path) -> None:
    import matplotlib
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        if not text.get_text().isascii():
            text.set_text(escaped(text.get_text()))
            text.set_fontfamily(fonts_for(text.get_text()))
    # Conferences refuse the default, Type 3 fonts.
    with atomic_write(path) as file, matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(file, format=path.suffix[1:], dpi=120)


def averages(run: Mapping[str, Any]) -> dict[float, float]:
    """The average accuracy in percent, by the number of tasks learnt."""
    means = {len(row): metrics.average_accuracy([row]) for row in run["accuracy_matrix"]}
    means |= {point["tasks"]: point["accuracy"] for point in run.get("accuracy_curve", ())}
    return {tasks: 100 * mean for tasks, mean in sorted(means.items()) if mean is not None}


def label_curves(axes: Any, tasks: float) -> None:
    axes.set(xlabel="tasks learnt", ylabel="average accuracy so far (%)")
    low, high = axes.get_ylim()
    axes.set(xlim=(0, tasks * 1.03), ylim=(max(low - 2, 0), min(high + 2, 101)))
    axes.locator_params("x", integer=True, min_n_ticks=1)
    axes.grid(alpha=0.3)


def draw_matrix(axes: Any, runs: Sequence[Mapping[str, Any]]) -> Any:
    """The runs' mean accuracy matrix, with a row for each evaluation. Returns the image."""
    scored = sorted({len(row) for run in runs for row in run["accuracy_matrix"]})
    cells = np.full((len(runs), len(scored), scored[-1]), np.nan)
    for run, cell in zip(runs, cells, strict=True):
        for row in run["accuracy_matrix"]:
            cell[scored.index(len(row)), : len(row)] = 100 * np.array(row, float)
    mean = np.ma.masked_invalid(cells).mean(0)

    extent = (0.5, scored[-1] + 0.5, len(scored) - 0.5, -0.5)
    image = axes.imshow(mean, vmin=0, vmax=100, extent=extent, aspect="auto")
    axes.set(xlabel="task scored", ylabel="after learning task")
    axes.set_xticks(range(1, scored[-1] + 1, -(-scored[-1] // 10)))
    ticks = range(len(scored))[:: -(-len(scored) // 10)]
    axes.set_yticks(ticks, [scored[i] for i in ticks])
    if scored[-1] <= 10:
        for (i, j), value in np.ma.ndenumerate(mean):
            colour = "black" if value > 55 else "white"
            axes.text(j + 1, i, f"{value:.0f}", ha="center", va="center", color=colour)
    return image
