"""Arranging entries in a grid: a row for each method, and a column for each problem."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ccgjax.reports.collect import Entry
from ccgjax.runs.experiment import Experiment
from ccgjax.runs.options import defaults, described, shown
from ccgjax.runs.registry import METHODS

# The batch size goes with the method, as each method has its own default.
_IGNORED = {"seeds", "eval_every", "eval_steps", "method"}
_PROBLEM = [name for name in Experiment.options() if name not in {*_IGNORED, "batch_size"}]


class Layout(NamedTuple):
    """`cells` maps (row, column) to each seed's entry."""

    rows: list[str]
    columns: list[str]
    cells: dict[tuple[str, str], dict[int, Entry]]

    def runs(self, row: str, column: str) -> dict[int, Mapping[str, Any]]:
        """The finished seeds."""
        entries = self.cells.get((row, column), {})
        return {seed: entry.run for seed, entry in entries.items() if entry.run}


def arrange(entries: Sequence[Entry]) -> Layout:
    """Names show just the options that it takes to tell rows, or columns, apart."""
    entries = _told_apart(entries)
    problem_keys = _varying(entries, _headline, _problem)
    method_keys = _varying(entries, lambda e: (_name(e), repr(_problem(e))), _options)
    telling: dict[str, set[str]] = {}
    for entry in entries:
        keys = method_keys[_name(entry), repr(_problem(entry))]
        telling.setdefault(_name(entry), set()).update(keys)

    cells: dict[tuple[str, str], dict[int, Entry]] = {}
    for entry in entries:
        row = _titled(_name(entry), _options(entry), telling[_name(entry)])
        column = _titled(_headline(entry), _problem(entry), problem_keys[_headline(entry)])
        seeds = cells.setdefault((row, column), {})
        old = seeds.get(entry.seed)
        if old is None or old.run is None:
            seeds[entry.seed] = entry
        elif entry.run and entry.run["accuracy"] != old.run["accuracy"]:
            message = f"{row} on {column} has two results for seed {entry.seed}; using the first"
            warnings.warn(message, stacklevel=2)
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    return Layout(rows, columns, cells)


def _told_apart(entries: Sequence[Entry]) -> list[Entry]:
    """Where one name stood for different data, adds each one's checksum to that name."""
    known = [entry for entry in entries if entry.fingerprint]
    versions = _varying(known, lambda e: repr(_problem(e)), lambda e: {"data": e.fingerprint})

    def marked(entry: Entry) -> Entry:
        name = f"{entry.settings['data']} {entry.fingerprint}"
        return entry._replace(settings={**entry.settings, "data": name})

    return [marked(e) if e.fingerprint and versions[repr(_problem(e))] else e for e in entries]


def _name(entry: Entry) -> str:
    return entry.name or entry.settings["method"]


def _headline(entry: Entry) -> str:
    validation = " (validation)" if entry.settings.get("validation") else ""
    return f"{entry.settings['data']}, {entry.settings['setting']}{validation}"


def _problem(entry: Entry) -> dict[str, Any]:
    return {key: entry.settings.get(key, getattr(Experiment, key)) for key in _PROBLEM}


def _options(entry: Entry) -> dict[str, Any]:
    method = METHODS.get(entry.settings["method"])  # a report never imports a user's own
    settings = {**(defaults(method.options) if method else {}), **entry.settings}
    options = {k: v for k, v in settings.items() if k not in _IGNORED and k not in _PROBLEM}
    options |= {k: "tuned" if v is None else f"tuned to {shown(v)}" for k, v in entry.tuned.items()}
    return {"method": entry.settings["method"]} | options  # two methods may share a name


def _varying(
    entries: Iterable[Entry],
    group: Callable[[Entry], Hashable],
    values: Callable[[Entry], Mapping[str, Any]],
) -> dict[Any, set[str]]:
    """For each group of entries, the keys whose values differ within it."""
    first: dict[Hashable, Mapping[str, Any]] = {}
    keys: dict[Hashable, set[str]] = {}
    for entry in entries:
        own = values(entry)
        other = first.setdefault(group(entry), own)
        differing = {key for key in {*own, *other} if own.get(key) != other.get(key)}
        keys.setdefault(group(entry), set()).update(differing)
    return keys


def _titled(name: str, values: Mapping[str, Any], keys: set[str]) -> str:
    details = described({k: v for k, v in values.items() if k in keys and v is not None})
    return f"{name} ({details})" if details else name
