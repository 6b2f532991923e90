"""Arranging entries in a grid: a row for each method, and a column for each problem."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ccgjax.checks import InputError, require_one_of
from ccgjax.reports.collect import Entry
from ccgjax.settings.experiment import Experiment
from ccgjax.settings.options import defaults, described, shown
from ccgjax.settings.registry import METHODS
from ccgjax.settings.resolve import problem_title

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

    def label(self, row: str, column: str) -> Entry:
        """Any of a cell's entries, for its settings."""
        return next(iter(self.cells[row, column].values()))

    def partner(self, row: str, column: str, baseline: str) -> str | None:
        """The baseline's row to pair this one with: that with the same memory and other options.

        A baseline that names one row of several is paired with all rows.
        """
        rivals = [r for r, c in self.cells if c == column and _name(self.label(r, c)) == baseline]
        if not rivals and (baseline, column) in self.cells:
            return None if row == baseline else baseline
        if row in rivals or not rivals:
            return None
        options = {r: _settings(self.label(r, column)) for r in [row, *rivals]}
        varying = {
            k for r in rivals for k, v in options[r].items() if v != options[rivals[0]].get(k)
        }
        equal = (varying | {"memory", *_PROBLEM}) & options[row].keys() - {"method"}
        found = [
            r
            for r in rivals
            if all(options[r].get(k, options[row][k]) == options[row][k] for k in equal)
        ]
        return found[0] if len(found) == 1 else None


def arrange(
    entries: Sequence[Entry], rows: Sequence[str] = (), columns: Sequence[str] = ()
) -> Layout:
    """Names show just the options that it takes to tell rows, or columns, apart.

    The options in `rows` and `columns` go there, in place of where they would.
    """
    entries = _told_apart(entries)
    rows, columns = ([name.replace("-", "_") for name in names] for names in (rows, columns))
    known = sorted({key for entry in entries for key in _settings(entry)} - {"method"})
    for key in (*rows, *columns):
        require_one_of("option for rows or columns", key, known)
        if key in rows and key in columns:
            raise InputError(f"{key} cannot be in both the rows and the columns")

    def sides(entry: Entry) -> tuple[dict[str, Any], dict[str, Any]]:
        every = _settings(entry)
        across = {
            k: v for k, v in every.items() if k in columns or (k in _PROBLEM and k not in rows)
        }
        return {k: v for k, v in every.items() if k not in across}, across

    def headline(entry: Entry) -> str:
        return _headline(entry, rows)

    # A method that lacks an option of the columns, as sgd lacks a memory, stands in them all.
    for key in columns:
        entries = [copy for entry in entries for copy in _at_each_value(entry, key, entries)]
    column_keys = _varying(entries, headline, lambda e: sides(e)[1])
    row_keys = _varying(entries, lambda e: (_name(e), repr(sides(e)[1])), lambda e: sides(e)[0])
    telling: dict[str, set[str]] = {}
    for (name, _), keys in row_keys.items():
        telling.setdefault(name, set(rows)).update(keys)

    cells: dict[tuple[str, str], dict[int, Entry]] = {}
    for entry in entries:
        down, across = sides(entry)
        row = _titled(_name(entry), down, telling[_name(entry)])
        column = _titled(
            headline(entry), across, column_keys[headline(entry)] | {*columns} - {"data", "setting"}
        )
        seeds = cells.setdefault((row, column), {})
        if any(other.tuned != entry.tuned for other in seeds.values()):
            seeds = cells.setdefault((f"{row}, {described(entry.tuned)}", column), {})
        old = seeds.get(entry.seed)
        if old is None or old.run is None:
            seeds[entry.seed] = entry
        elif entry.run and entry.run["accuracy"] != old.run["accuracy"]:
            message = f"{row} on {column} has two results for seed {entry.seed}; using the first"
            warnings.warn(message, stacklevel=2)
    down, across = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    return Layout(down, across, cells)


def _at_each_value(entry: Entry, key: str, entries: Sequence[Entry]) -> list[Entry]:
    if key in _settings(entry):
        return [entry]
    alike = (e.settings for e in entries if key in e.settings and _problem(e) == _problem(entry))
    values = {shown(settings[key]): settings[key] for settings in alike}.values()
    return [entry._replace(settings={**entry.settings, key: value}) for value in values] or [entry]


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


def _headline(entry: Entry, without: Sequence[str]) -> str:
    validation = " (validation)" if entry.settings.get("validation") else ""
    kept = [entry.settings[key] for key in ("data", "setting") if key not in without]
    return (
        problem_title(entry.settings) if len(kept) == 2 else "".join(kept) or "all"
    ) + validation


def _problem(entry: Entry) -> dict[str, Any]:
    values = {key: entry.settings.get(key, getattr(Experiment, key)) for key in _PROBLEM}
    return values | {"epochs": None if values["epochs"] == 1 else values["epochs"]}


def _settings(entry: Entry) -> dict[str, Any]:
    """All that may tell two entries apart."""
    method = METHODS.get(entry.settings["method"])  # a report never imports a user's own
    settings = {**(defaults(method.options) if method else {}), **entry.settings}
    if "memory_size" in settings and "memory" not in settings:  # as our builders call it too
        settings["memory"] = settings.pop("memory_size")
    options = {k: v for k, v in settings.items() if k not in _IGNORED and k not in _PROBLEM}
    options |= dict.fromkeys(entry.tuned, "tuned")
    # Two methods may share a name.
    return {"method": entry.settings["method"]} | options | _problem(entry)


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
