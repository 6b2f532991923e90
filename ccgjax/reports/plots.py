"""A report's figures, one of each kind for each column. Each is None if it has nothing to show."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ccgjax.reports.layout import Layout
from ccgjax.runs.confusion import read_confusion
from ccgjax.runs.fonts import can_draw
from ccgjax.runs.plot import averages, draw_matrix, label_curves, new_figure

_MOST_PANELS = 48


def plot_curves(layout: Layout, column: str) -> Any:
    """Each method's average accuracy over the stream."""
    return _lines(layout, column, averages)


def plot_stability(layout: Layout, column: str) -> Any:
    """Each method's accuracy on the first task, which dips when the task changes."""

    def first_task(run: Mapping[str, Any]) -> dict[float, float]:
        points = run["accuracy_curve"] if run.get("stability_gap") is not None else ()
        return {p["tasks"]: 100 * a for p in points if (a := p["accuracies"][0]) is not None}

    if figure := _lines(layout, column, first_task):
        figure.axes[0].set_ylabel("accuracy on the first task (%)")
    return figure


def plot_matrices(layout: Layout, column: str) -> Any:
    """Each method's accuracy matrix, averaged over its seeds."""
    runs = {row: list(layout.runs(row, column).values()) for row in layout.rows}
    return _panels(
        column, {row: each for row, each in runs.items() if each}, draw_matrix, "accuracy (%)"
    )


def plot_confusions(layout: Layout, column: str) -> Any:
    """Each method's confusion matrix at the end, over all its seeds."""
    found = {}
    for row in layout.rows:
        entries = layout.cells.get((row, column), {}).values()
        each = [m for e in entries if e.folder and (m := read_confusion(e.folder, e.seed))]
        if each:
            found[row] = each[0][0], sum(counts for labels, counts in each if labels == each[0][0])
    return _panels(column, found, _draw_confusion, "share of the true class (%)")


PLOTS = {
    "curves": plot_curves,
    "stability": plot_stability,
    "matrices": plot_matrices,
    "confusion": plot_confusions,
}


def mean_curve(curves: Sequence[Mapping[float, float]]) -> tuple[list[float], np.ndarray]:
    """Every point of any seed, and each seed's value there. Seeds' tasks differ in length."""
    places = sorted(set().union(*curves))
    return places, np.array([np.interp(places, list(c), list(c.values())) for c in curves])


def _lines(layout: Layout, column: str, curve_of: Callable[[Any], dict[float, float]]) -> Any:
    """A line for each row, with a band of one standard error."""
    figure = new_figure(column, (7, 3.4))
    axes, lines, tasks = figure.subplots(), {}, 1
    for index, row in enumerate(layout.rows):
        if curves := [c for run in layout.runs(row, column).values() if (c := curve_of(run))]:
            (places, values), style = mean_curve(curves), {"color": f"C{index}"}
            marker = "os^D"[index // 10 % 4] * (len(places) <= 30)
            (lines[row],) = axes.plot(places, mean := values.mean(0), f"{marker}-", ms=4, **style)
            if len(curves) > 1:
                error = values.std(0, ddof=1) / len(curves) ** 0.5
                axes.fill_between(places, mean - error, mean + error, alpha=0.2, lw=0, **style)
            tasks = max(tasks, places[-1])
    label_curves(axes, tasks)
    # Given a name that starts with an underscore, a legend would leave it out.
    legend = figure.legend(lines.values(), ["."] * len(lines), loc="outside right center")
    for text, name in zip(legend.get_texts(), lines, strict=True):
        text.set(text=textwrap.fill(name, 30), parse_math=False)
    return figure if lines else None


def _panels(column: str, contents: Mapping[str, Any], draw: Callable[..., Any], scale: str) -> Any:
    if not (rows := list(contents)[:_MOST_PANELS]):
        return None
    across = min(len(rows), 4)
    down = -(-len(rows) // across)
    figure, images = new_figure(column, (3.2 * across + 1, 3.2 * down + 0.3)), []
    for place, row in enumerate(rows, 1):
        axes = figure.add_subplot(down, across, place)
        axes.set_title(textwrap.fill(row, 32), parse_math=False, fontsize="medium")
        images.append(draw(axes, contents[row]))
    figure.colorbar(images[0], ax=figure.axes, label=scale, shrink=0.8)
    return figure


def _draw_confusion(axes: Any, found: tuple[list[str], np.ndarray]) -> Any:
    labels, counts = found
    axes.set(xlabel="predicted", ylabel="true class")
    if len(labels) <= 20:
        names = [label[:12] for label in labels]
        if not can_draw("".join(names)):
            names = [str(number) for number in range(1, len(labels) + 1)]
            axes.set_xlabel("predicted, numbered as in confusion-SEED.csv", fontsize="small")
        upright = max(map(len, names)) > 2
        axes.set_xticks(range(len(names)), names, rotation=90 * upright, parse_math=False)
        axes.set_yticks(range(len(names)), names, parse_math=False)
    return axes.imshow(100 * counts / np.maximum(counts.sum(1, keepdims=True), 1), vmin=0, vmax=100)
