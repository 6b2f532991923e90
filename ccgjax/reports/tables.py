"""A report's figures: as tables of text, and as one record of numbers for each row and column."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from tqdm import tqdm

from ccgjax.checks import require_one_of
from ccgjax.metrics import mean_of_known, standard_error
from ccgjax.reports.layout import Layout
from ccgjax.settings.options import described

# Each measure's title, and whether more of it is better.
_MORE = {
    "forgetting": ("Forgetting (points)", False),
    "anytime_accuracy": ("Mean accuracy over all evaluations (%)", True),
    "log_loss": ("Log loss", False),
    "calibration_error": ("Calibration error (points)", False),
    "balanced_accuracy": ("Balanced accuracy (%)", True),
    "worst_case_accuracy": ("Worst-case accuracy (%)", True),
    "stability_gap": ("Stability gap (points)", False),
    "forward_transfer": ("Forward transfer (points)", True),
    "a_auc": ("A_AUC (%)", True),
    "average_incremental_accuracy": ("Average incremental accuracy (%)", True),
}
_METRIC = "metric:"  # begins the name of a method's own


class Table(NamedTuple):
    """`best` has the (row, column) of each cell to set in bold, counted within `rows`."""

    label: str
    title: str
    note: str
    header: list[str]
    rows: list[list[str]]
    best: set[tuple[int, int]]


def default_baseline(layout: Layout, baseline: str | None) -> str:
    """A name that some rows share, or one row."""
    entries = [layout.label(*cell) for cell in layout.cells]
    names = {entry.name or entry.settings["method"]: entry.settings["method"] for entry in entries}
    if baseline is None:
        return min(names, key=lambda name: (name != "er", names[name] != "er"))
    require_one_of("baseline", baseline, dict.fromkeys([*names, *layout.rows]))
    return baseline


def record(layout: Layout, row: str, column: str, baseline: str) -> dict[str, Any]:
    """Shares lie from 0 to 1, and None means not measured."""
    entries = list(layout.cells[row, column].values())
    partner = layout.partner(row, column, baseline)
    runs, theirs = layout.runs(row, column), layout.runs(partner or "", column)
    paired = sorted(runs.keys() & theirs.keys())
    differences = [runs[seed]["accuracy"] - theirs[seed]["accuracy"] for seed in paired]

    def each(key: str) -> list[float]:
        if key.startswith(_METRIC):
            found = (run.get("metrics", {}).get(key.removeprefix(_METRIC)) for run in runs.values())
            return [own["mean"] for own in found if own]
        return [run[key] for run in runs.values() if run.get(key) is not None]

    def measures(*names: str) -> dict[str, Any]:
        estimates = {k: v for name in names for k, v in _estimate(name, each(name)).items()}
        return estimates | {f"{name}_seeds": len(each(name)) for name in names}

    return {
        "method": row,
        "problem": column,
        "scored_on": next((e.scored_on for e in entries if e.scored_on), None),
        **_estimate("accuracy", each("accuracy")),
        "seeds": len(runs),
        "seeds_failed": sum(entry.failed for entry in entries),
        "seeds_planned": len(entries),
        **measures(*list(_MORE)[:4]),
        "baseline": partner or baseline,
        **_estimate("difference", differences),
        "paired_seeds": len(paired),
        "seconds": mean_of_known(each("seconds")),
        "peak_bytes": max(each("peak_bytes"), default=None),
        "state_bytes": max(each("state_bytes"), default=None),
        "tuned": described({k: v for k, v in entries[0].tuned.items() if v is not None}),
        **measures(*list(_MORE)[4:]),  # last, so that the earlier columns keep their places
        **measures(*_metrics_in(layout)),
    }


def tables(layout: Layout, baseline: str) -> list[Table]:
    """The accuracy table, then each other one that has something to show."""
    records = {cell: record(layout, *cell, baseline) for cell in layout.cells}

    def table(
        label: str, title: str, note: str, text: Callable[[Any], str], score: Any = None
    ) -> Table:
        cells = {cell: text(values) for cell, values in records.items()}
        names = [r for r in layout.rows if any(cells.get((r, c)) for c in layout.columns)]
        columns = [c for c in layout.columns if any(cells.get((r, c)) for r in names)]
        best = set()
        for j, column in enumerate(columns if score else (), 1):
            scores = [score(records[r, column]) if (r, column) in records else None for r in names]
            if len(known := [s for s in scores if s is not None]) > 1:
                best |= {(i, j) for i, each in enumerate(scores) if each == max(known)}
        rows = [[r, *(cells.get((r, c), "") for c in columns)] for r in names]
        return Table(label, title, note, ["method", *columns], rows, best)

    def measure(name: str, title: str, higher: bool, count: str, note: str = "") -> Table:
        counts = {r[count] for r in records.values() if r[name] is not None}
        same = min(counts) if len(counts) == 1 else None
        if same is None:
            note += "Mean ± standard error, with the number of seeds."
        else:
            note += f"Mean ± standard error over {same} seeds." if same > 1 else "One seed."
        sign = "+" if name == "difference" else ""
        text = accuracy_text if name == "accuracy" else partial(estimate_text, name=name, sign=sign)

        def score(record: dict[str, Any]) -> float | None:
            return record[name] and record[name] * (1 if higher else -1)

        shown = partial(text, count=None if same else count)
        return table(name.replace("_", "-"), title, note, shown, None if sign else score)

    def own_metric(number: int, name: str) -> Table:
        """Its name is the user's text, so it names no file. Nothing says which way is better."""
        title = f"The metric {name.removeprefix(_METRIC)}, averaged over the steps"
        found = measure(name, title, True, f"{name}_seeds")
        return found._replace(label=f"metric-{number}", best=set())

    paired = (
        "Paired by seed, at equal options. " if baseline not in layout.rows else "Paired by seed. "
    )
    costs = "Mean training time with compilation; the process's peak memory; the state's size."
    blurry = any(layout.label(*cell).settings["setting"] == "si-blurry" for cell in layout.cells)
    last = "In si-blurry, the last accuracy over all test examples. " * blurry
    in_order = dict.fromkeys(["average_incremental_accuracy", *_MORE])
    every = [
        measure("accuracy", "Average accuracy (%)", True, "seeds", last),
        measure("difference", f"Difference from {baseline} (points)", True, "paired_seeds", paired),
        *(measure(name, *_MORE[name], f"{name}_seeds") for name in in_order),
        *(own_metric(number, name) for number, name in enumerate(_metrics_in(layout), 1)),
        table("cost", "Time and memory", costs, _cost_text),
        table("tuned", "Options chosen on validation data", "", lambda r: r["tuned"]),
    ]
    return [table for table in every if table.rows]


def accuracy_text(record: dict[str, Any], count: str | None = "seeds") -> str:
    failed = f"{record['seeds_failed']} failed" if record["seeds_failed"] else ""
    measured = estimate_text(record, "accuracy", count)
    return ", ".join(filter(None, [measured, failed])) or "not run"


def estimate_text(record: dict[str, Any], name: str, count: str | None, sign: str = "") -> str:
    mean, error = record[name], record[f"{name}_standard_error"]
    if mean is None:
        return ""
    scale, digits = (1, 3) if name == "log_loss" else (100, 2)
    form = f".{digits}f"
    if name.startswith(_METRIC):
        scale, form = 1, ".4g"
    spread = "" if error is None else f" ± {scale * error:{form}}"
    return f"{scale * mean:{sign}{form}}{spread}" + (f" ({record[count]})" if count else "")


def _metrics_in(layout: Layout) -> list[str]:
    runs = (entry.run or {} for cell in layout.cells.values() for entry in cell.values())
    return sorted({_METRIC + name for run in runs for name in run.get("metrics", ())})


def _cost_text(record: dict[str, Any]) -> str:
    seconds = [] if record["seconds"] is None else [f"{record['seconds']:,.1f} s"]
    sizes = [record[key] for key in ("peak_bytes", "state_bytes") if record[key] is not None]
    return "; ".join([*seconds, *(tqdm.format_sizeof(size, "B") for size in sizes)])


def _estimate(name: str, values: list[float]) -> dict[str, float | None]:
    return {name: mean_of_known(values), f"{name}_standard_error": standard_error(values)}
