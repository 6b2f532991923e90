"""A report's figures: as tables of text, and as one record of numbers for each row and column."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from tqdm import tqdm

from ccgjax.checks import require_one_of
from ccgjax.metrics import mean_of_known, standard_error
from ccgjax.reports.layout import Layout
from ccgjax.runs.options import described

_MORE = {
    "forgetting": "Forgetting (points)",
    "anytime_accuracy": "Mean accuracy over all evaluations (%)",
    "log_loss": "Log loss",
    "calibration_error": "Calibration error (points)",
}


class Table(NamedTuple):
    title: str
    note: str
    header: list[str]
    rows: list[list[str]]


def default_baseline(layout: Layout, baseline: str | None) -> str:
    if baseline is None:
        methods = {
            row: e.settings["method"] for (row, _), c in layout.cells.items() for e in c.values()
        }
        return min(layout.rows, key=lambda row: (row != "er", methods[row] != "er"))
    require_one_of("baseline", baseline, layout.rows)
    return baseline


def record(layout: Layout, row: str, column: str, baseline: str) -> dict[str, Any]:
    """Shares lie from 0 to 1, and None means not measured."""
    entries = list(layout.cells[row, column].values())
    runs, theirs = layout.runs(row, column), layout.runs(baseline, column)
    paired = [] if row == baseline else sorted(runs.keys() & theirs.keys())
    differences = [runs[seed]["accuracy"] - theirs[seed]["accuracy"] for seed in paired]

    def each(key: str) -> list[float]:
        return [run[key] for run in runs.values() if run.get(key) is not None]

    return {
        "method": row,
        "problem": column,
        "scored_on": next((e.scored_on for e in entries if e.scored_on), None),
        **_estimate("accuracy", each("accuracy")),
        "seeds": len(runs),
        "seeds_failed": sum(entry.failed for entry in entries),
        "seeds_planned": len(entries),
        **{k: v for name in _MORE for k, v in _estimate(name, each(name)).items()},
        **{f"{name}_seeds": len(each(name)) for name in _MORE},
        "baseline": baseline,
        **_estimate("difference", differences),
        "paired_seeds": len(paired),
        "seconds": mean_of_known(each("seconds")),
        "peak_bytes": max(each("peak_bytes"), default=None),
        "state_bytes": max(each("state_bytes"), default=None),
        "tuned": described({k: v for k, v in entries[0].tuned.items() if v is not None}),
    }


def tables(layout: Layout, baseline: str) -> list[Table]:
    """The accuracy table, then each other one that has something to show."""
    records = {cell: record(layout, *cell, baseline) for cell in layout.cells}

    def table(title: str, note: str, text: Callable[[dict[str, Any]], str]) -> Table:
        cells = {cell: text(values) for cell, values in records.items()}
        rows = [[r, *(cells.get((r, c), "") for c in layout.columns)] for r in layout.rows]
        return Table(title, note, ["method", *layout.columns], [r for r in rows if any(r[1:])])

    spread = "Mean ± standard error, with the number of seeds."
    every = [
        table("Average accuracy (%)", spread, accuracy_text),
        table(
            f"Accuracy minus that of {baseline} (points)",
            f"Paired by seed. {spread}",
            lambda r: estimate_text(r, "difference", "paired_seeds", "+"),
        ),
        *(
            table(title, spread, partial(estimate_text, name=name, count=f"{name}_seeds"))
            for name, title in _MORE.items()
        ),
        table(
            "Time and memory",
            "Mean training time with compilation; the process's peak memory; the state's size.",
            _cost_text,
        ),
        table("Options chosen on validation data", "", lambda r: r["tuned"]),
    ]
    return [table for table in every if table.rows]


def accuracy_text(record: dict[str, Any]) -> str:
    failed = f"{record['seeds_failed']} failed" if record["seeds_failed"] else ""
    measured = estimate_text(record, "accuracy", "seeds")
    return ", ".join(filter(None, [measured, failed])) or "not run"


def estimate_text(record: dict[str, Any], name: str, count: str, sign: str = "") -> str:
    mean, error = record[name], record[f"{name}_standard_error"]
    if mean is None:
        return ""
    scale, digits = (1, 3) if name == "log_loss" else (100, 2)
    spread = "" if error is None else f" ± {scale * error:.{digits}f}"
    return f"{scale * mean:{sign}.{digits}f}{spread} ({record[count]})"


def _cost_text(record: dict[str, Any]) -> str:
    seconds = [] if record["seconds"] is None else [f"{record['seconds']:,.1f} s"]
    sizes = [record[key] for key in ("peak_bytes", "state_bytes") if record[key] is not None]
    return "; ".join([*seconds, *(tqdm.format_sizeof(size, "B") for size in sizes)])


def _estimate(name: str, values: list[float]) -> dict[str, float | None]:
    return {name: mean_of_known(values), f"{name}_standard_error": standard_error(values)}
