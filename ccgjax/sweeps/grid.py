"""Reading a sweep file, and multiplying it out into rows."""

import contextlib
import itertools
import math
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ccgjax.checks import InputError, require_one_of
from ccgjax.common.files import require_format
from ccgjax.common.text import read_text
from ccgjax.runs.commands import method_in, settings_of
from ccgjax.runs.manifest import trusted_manifest
from ccgjax.settings.experiment import Experiment
from ccgjax.settings.options import Option
from ccgjax.settings.registry import METHODS, find_method
from ccgjax.settings.resolve import Settings

FORMAT = 1
MOST_ROWS = 100_000


class Candidate(NamedTuple):
    """One choice of a row's tuned options, with its validation run, and its run if it is chosen."""

    options: dict[str, Any]
    trial: Settings
    final: Settings


class Row(NamedTuple):
    """One combination of options, for all its seeds.

    Attributes:
        candidates: if it is tuned, each choice of the tuned options.
    """

    settings: Settings
    name: str | None
    candidates: tuple[Candidate, ...]


class Sweep(NamedTuple):
    path: Path
    rows: tuple[Row, ...]
    slurm: dict[str, Any]


def read_sweep(path: Path, trust: bool = False) -> Sweep:
    """`trust` is for the code that any runs to continue name."""
    text = read_text(path)
    try:
        if not (top := _keys(tomllib.loads(text))):
            raise InputError("it sets no key, so it names nothing to run")
        require_format(path, top.pop("format", FORMAT), FORMAT)
        slurm, tuning = (_table(name, top.pop(name, {})) for name in ("slurm", "tuning"))
        grids = top.pop("grid", {})
        grids = [_table("grid", grid) for grid in (grids if isinstance(grids, list) else [grids])]
        with contextlib.chdir(path.parent):  # where users' modules are found
            rows = _rows(top, grids or [{}], tuning, trust)
    except (InputError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path}: {error}") from None
    return Sweep(path, rows, slurm)


def _keys(table: Mapping[str, Any]) -> dict[str, Any]:
    """Keys may be written like flags or like Python names."""
    plain = {key.replace("-", "_"): value for key, value in table.items()}
    if len(plain) < len(table):
        twice = next(key for key in table if "-" in key and key.replace("-", "_") in table)
        raise InputError(f"{twice} is given twice, once with - and once with _")
    return plain


def _table(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{name} must be a table, not {value!r}")
    return _keys(value)


def _rows(
    top: dict[str, Any], grids: list[dict[str, Any]], tuning: dict[str, Any], trust: bool
) -> Any:
    for key in tuning:
        require_one_of("key of [tuning]", key, ["validation", "seeds", "per_class"])
    rows: dict[str, Row] = {}
    unused, known, total = _named(top), set(), 0
    for grid in grids:
        axes, used = top | grid, set()
        name = axes.pop("name", None)
        search = {k: v for k, v in _tuned(top).items() if k not in grid} | _tuned(grid)
        if name is not None and not (isinstance(name, str) and name.strip()):
            raise InputError(f"name must be some text, not {name!r}")
        for fixed in _methods(axes, trust):
            kinds = Experiment.options() | find_method(str(fixed["method"])).options
            known |= kinds.keys()
            lists = [_values(k, v, kinds[k]) for k, v in (axes | fixed).items() if k in kinds]
            lists += [_values(k, v, None) for k, v in search.items() if k in kinds]
            if (total := total + math.prod(map(len, lists))) > MOST_ROWS:
                raise InputError(f"the grid has over {MOST_ROWS:,} combinations and candidates")
            for values in _product(axes | fixed, kinds):
                tuned = {key: options for key, options in search.items() if key in kinds}
                row = _row(values, name, tuned, kinds, tuning)
                used |= {*tuned, *values.keys() - _unused(values)}
                key = repr((row.settings.with_seeds([0]).name(), name, tuned))
                seeds = [s for r in (rows.get(key, row), row) for s in r.settings.experiment.seeds]
                rows[key] = row._replace(settings=row.settings.with_seeds([*dict.fromkeys(seeds)]))
                if math.prod(map(len, lists)) * len(row.settings.experiment.seeds) > 10 * MOST_ROWS:
                    raise InputError(f"the grid has over {10 * MOST_ROWS:,} cells")
        _require_used(_named(grid) - used, known)
        unused -= used
    _require_used(unused, known)
    return tuple(rows.values())


def _methods(axes: Mapping[str, Any], trust: bool) -> list[dict[str, Any]]:
    """Those that are named, or else that of each run to continue."""
    runs = _values("continue_from", axes["continue_from"], None) if "continue_from" in axes else []
    for run in runs if trust else ():
        trusted_manifest(Path(str(run)), trust)
    if "method" in axes or not runs:
        names = _values("method", axes.get("method", Experiment.method), None)
        return [{"method": name} for name in names]
    starts = [{"continue_from": run} for run in runs]
    return [start | {"method": settings_of(start)["method"]} for start in starts]


def _named(table: Mapping[str, Any]) -> set[str]:
    return (table.keys() - {"name", "tune"}) | _tuned(table).keys()


def _tuned(table: Mapping[str, Any]) -> dict[str, Any]:
    search = _table("tune", table.get("tune", {}))
    if both := sorted(search.keys() & table.keys()):
        raise InputError(f"{both[0]} is both fixed and tuned")
    return search


def _require_used(unused: set[str], known: set[str]) -> None:
    """An option may apply to only some of a grid's rows, but it must apply to one."""
    for key in sorted(unused):
        everything = known.union(*(method.options for method in METHODS.values()))
        sections = ["format", "grid", "name", "slurm", "tune", "tuning"]
        if key in sections:
            raise InputError(f"{key} belongs at the top of the file, before any [[grid]]")
        require_one_of("key", key, [*sorted(everything), *sections])
        raise InputError(f"{key} applies to none of the methods and settings that it is given with")


def _values(key: str, value: Any, kind: Option | None) -> list[Any]:
    """A list is an axis, unless the option itself takes a list. Then a list of lists is."""
    if value == []:
        raise InputError(f"{key} is an empty list")
    value = value if isinstance(value, list) else [value]
    if kind and kind.many and (key == "seeds" or not isinstance(value[0], list)):
        return [value]
    return value


def _product(axes: Mapping[str, Any], kinds: Mapping[str, Option]) -> Iterator[dict[str, Any]]:
    axes = {key: _values(key, value, kinds[key]) for key, value in axes.items() if key in kinds}
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def _unused(values: Mapping[str, Any]) -> set[str]:
    """The options of the other settings."""
    own = method_in(values).own_options.keys()
    names = {"data", "method", "setting", "continue_from", "task_column", "task_folders", "net"}
    names |= {"stream"} if values.get("setting", "own") == "own" else set()
    return settings_of({k: values[k] for k in names & values.keys()}).experiment.unused() - own


def _row(
    values: dict[str, Any],
    name: str | None,
    tuned: dict[str, Any],
    kinds: Mapping[str, Option],
    tuning: dict[str, Any],
) -> Row:
    own = {"batch_size", *method_in(values).own_options}
    for key in tuned.keys() & Experiment.options().keys() - own:
        raise InputError(f"{key} cannot be tuned: it changes the problem, not the method")
    dropped = {*_unused(values), *tuned}
    values = {key: value for key, value in values.items() if key not in dropped}
    # Under `tune` every list is an axis, so `depth = [6, 8]` tries each depth alone.
    tuned = {
        key: [
            v if isinstance(v, list) or not kinds[key].many else [v] for v in _values(key, a, None)
        ]
        for key, a in tuned.items()
    }
    settings = settings_of(values)
    # A continued run has only the seeds of the run before it.
    seeds = settings.experiment.seeds[:1] if settings.experiment.continue_from else [100]
    tuning = {"validation": 0.1, "seeds": seeds, "eval_every": 0} | tuning
    choices = _product(tuned, kinds) if tuned else ()
    candidates = tuple(
        Candidate(choice, settings_of(values | tuning | choice), settings_of(values | choice))
        for choice in choices
    )
    return Row(settings, name, candidates)
