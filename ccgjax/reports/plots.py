"""A report's pictures, one of each kind for each column."""

import textwrap
from pathlib import Path

import numpy as np

from ccgjax.reports.layout import Layout
from ccgjax.runs.plot import averages, draw_matrix, label_curves, new_figure, save_figure


def plot_curves(layout: Layout, column: str, path: Path) -> None:
    """Each method's average accuracy over the stream, with a band of one standard error."""
    figure = new_figure(column, (8, 4.5))
    axes, lines, tasks = figure.subplots(), {}, 1
    for index, row in enumerate(layout.rows):
        curves = [averages(run) for run in layout.runs(row, column).values()]
        # Seeds may have been scored at different points.
        if shared := sorted(set.intersection(*map(set, curves))) if curves else []:
            values = np.array([[curve[at] for at in shared] for curve in curves])
            mean, style = values.mean(0), {"color": f"C{index}"}
            (lines[row],) = axes.plot(shared, mean, "os^D"[index // 10 % 4] + "-", ms=4, **style)
            if len(curves) > 1:
                error = values.std(0, ddof=1) / len(curves) ** 0.5
                axes.fill_between(shared, mean - error, mean + error, alpha=0.2, lw=0, **style)
            tasks = max(tasks, shared[-1])
    label_curves(axes, tasks)
    # Given a name that starts with an underscore, a legend would leave it out.
    legend = figure.legend(lines.values(), ["."] * len(lines), loc="outside right center")
    for text, name in zip(legend.get_texts(), lines, strict=True):
        text.set(text=textwrap.fill(name, 36), parse_math=False)
    save_figure(figure, path)


def plot_matrices(layout: Layout, column: str, path: Path) -> None:
    """Each method's accuracy matrix, averaged over its seeds."""
    rows = [row for row in layout.rows if layout.runs(row, column)][:48]
    across = min(len(rows), 4)
    down = -(-len(rows) // across)
    figure, images = new_figure(column, (3.2 * across + 1, 3.2 * down + 0.3)), []
    for place, row in enumerate(rows, 1):
        axes = figure.add_subplot(down, across, place)
        axes.set_title(textwrap.fill(row, 32), parse_math=False, fontsize="medium")
        images.append(draw_matrix(axes, list(layout.runs(row, column).values())))
    figure.colorbar(images[0], ax=figure.axes, label="accuracy (%)", shrink=0.8)
    save_figure(figure, path)
