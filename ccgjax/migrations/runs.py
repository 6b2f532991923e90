"""The run folders and sweep folders of earlier releases."""

import contextlib
import hashlib
import json
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from ccgjax.migrations.defaults import (
    changed_since_format_1,
    completed,
    is_own_data,
    lacked,
    old_values,
    with_added_options,
)

Json = dict[str, Any]
#: The options under which today's readers may give what a stored run read, beside its stored form.
#: In format 1, the first level of folders was always the classes.
EARLIER_READINGS: tuple[Json, ...] = ({}, {"class_level": 1})
# One value served both the run and a user's parameter of such a name.
_SERVED_BOTH, _WITH_A_NETWORK = {"backbone", "backbone_size", "standardise"}, {"fine_tune", "norm"}


def converted_manifest(stored: Json, own_options: Callable[[str], Collection[str]]) -> Json:
    """run.json. `own_options` names a method's own."""
    stored = stored if stored["format"] > 1 else _from_format_1(stored, own_options)
    return stored | {"settings": with_added_options(stored["settings"], "method.")}


def _from_format_1(stored: Json, own_options: Callable[[str], Collection[str]]) -> Json:
    flat, older = completed(stored["settings"]), lacked(stored["settings"])
    older |= {name for name, old in changed_since_format_1(flat).items() if flat.get(name) == old}
    if flat["method"] != "bof" and flat.get("memory") == 10 * len(
        stored["data"].get("classes", ())
    ):
        older.add("memory")  # the default, which may grow with the classes
    own = own_options(flat["method"])
    keys = {name: f"method.{name}" if name in own else name for name in flat}
    both = _SERVED_BOTH | _WITH_A_NETWORK if "steps_per_batch" in flat else _SERVED_BOTH
    shared = {name: flat[name] for name in both & flat.keys()}
    # It did not say what was given, so its command must still arrive at each value by itself.
    given = [keys[name] for name, value in flat.items() if value is not None and name not in older]
    new = stored | {"settings": shared | {keys[k]: v for k, v in flat.items()}, "given": given}
    data = {"earlier": []} | stored["data"]
    new |= {"split": "seeded" if is_own_data(flat) else None, "learns_held_out": False}
    return {"sources": {}} | new | {"data": data, "encoding": _encoding(data, flat)}


def converted_results(stored: Json) -> Json:
    """results.json, or a row of a sweep's plan."""
    settings = stored["settings"] if stored["format"] > 1 else completed(stored["settings"])
    return stored | {"settings": with_added_options(settings)}


def converted_record(record: Json) -> Json:
    """A seed's measurements. 0.1.0 did not keep each task's accuracy along the curve."""
    curve = [
        point | {"accuracies": point.get("accuracies")}
        for point in record.get("accuracy_curve", ())
    ]
    return record | {"accuracy_curve": curve}


def earlier_folder(
    parent: Path,
    flags: Json,
    changed: Json,
    given: Collection[str],
    users_options: Json,
    users_own: Collection[str],
    *,
    older_defaults: bool,
) -> Path | None:
    """The folder that an earlier release named after this command, if there is one.

    Args:
        parent: where to look.
        flags: the command's settings, before any data was read.
        changed: those that are not at their defaults.
        given: the names of those that the user gave.
        users_options: for a user's method, all its options. Each that had a value counted.
        users_own: those that are its own, which no change of ours touched.
        older_defaults: whether a run counts that began under defaults that have since changed.
    """
    changed = changed | {name: v for name, v in users_options.items() if v is not None}
    if "backbone_size" not in given:  # which was filled in after the naming
        changed = {name: value for name, value in changed.items() if name != "backbone_size"}
    for name, old in changed_since_format_1(flags).items():
        value = flags[name] if name in given else old
        flags, changed = flags | {name: value}, {k: v for k, v in changed.items() if k != name}
        # The batch size was filled in before the naming, and the shrinkage after it.
        counted = {"shrinkage": name in given, "batch_size": True}.get(name, value != old)
        changed |= {name: value} if counted else {}
    old = {name: value for name, value in old_values(flags).items() if name not in users_own}

    def named(values: Mapping[str, Any]) -> Path:
        counted = changed | {name: values.get(name) for name in old}
        counted = {name: v for name, v in counted.items() if name not in old or v != old[name]}
        digest = hashlib.sha256(json.dumps(counted, sort_keys=True).encode()).hexdigest()
        words = [Path(flags["data"]).stem[:40], flags["setting"], flags["method"][-40:]]
        return parent / re.sub(r"[^\w-]+", "_", "-".join([*words, digest[:10]]))

    first = named(flags | {name: value for name, value in old.items() if name not in given})
    if older_defaults and any(map(_lacks_options, [first, *first.glob("seed-*")])):
        return first
    return second if (second := named(flags)).exists() else None


def _lacks_options(folder: Path) -> bool:
    for path in (folder / "run.json", folder / "results.json"):
        with contextlib.suppress(LookupError, OSError, TypeError, ValueError):
            stored = json.loads(path.read_bytes())
            return stored["format"] == 1 and bool(lacked(stored["settings"]))
    return False


def _encoding(data: Json, settings: Json) -> Json:
    prepared, scaler, backbone = data["preparation"], None, None
    if prepared["mean"] is not None:
        scaler = {name: prepared.get(name) for name in ("mean", "deviation", "knots")}
        scaler["observed"] = 1000  # it was not stored, and only weighs the old scale against a new
        scaler["clip"] = 10 if scaler["knots"] is None else 5
    if prepared["weights"]:
        backbone = {"name": settings["backbone"], "size": settings["backbone_size"] or 224}
        backbone |= {"precision": settings.get("precision"), "checksum": prepared["weights"]}
    takes_missing = bool(scaler) or (settings["method"] == "bof" and not backbone)
    return {
        "form": data["form"],
        "scaler": scaler,
        "backbone": backbone,
        "takes_missing": takes_missing,
    }
