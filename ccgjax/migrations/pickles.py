"""Estimators that 0.1.0 and 0.2.0 pickled.

Such a pickle names each class of the state by its module, and gives a named tuple's fields by
position. A class that has gone since has a stand-in here.
"""

import importlib
import math
import re
import sys
import types
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from ccgjax.bayes import scaling

Json = dict[str, Any]
# The parameters that 0.1.0 lacked, with the values that do as it did.
_LACKED: Json = {"scaling": "standard"}
_FOREST_LACKED: Json = _LACKED | {"cutoff": 0.0, "race": False, "memory": 0}
_GONE = {"state_", "_form", "_room", "_seed", "_categories", "_scaler", "_steps"}


class BOFState(NamedTuple):
    forests: Any
    mean_probability: Any
    power_losses: Any
    scaler: Any
    seen: Any
    examples: Any
    key: Any
    race: Any = None
    memory: Any = None


class Categories(NamedTuple):
    numbers: dict[Any, int]
    width: int


def register_stand_ins() -> None:
    """Puts them where old pickles look."""
    vars(importlib.import_module("ccgjax.learners.bof"))["BOFState"] = BOFState
    module = types.ModuleType("ccgjax.estimators.categories")
    sys.modules[module.__name__] = module
    vars(module)["Categories"] = Categories


def converted_estimator(old: Json, settings_of: Callable[[Json, Json], Json]) -> Json:
    """An estimator's attributes as today's pickles them.

    `settings_of` gives the stored settings for its parameters and a stored problem.
    """
    lacked = {
        k: v for k, v in (_FOREST_LACKED if "trees" in old else _LACKED).items() if k not in old
    }
    if "state_" not in old:
        return old | lacked
    options, (shape, dtype), state = old["_options"] | lacked, old["_form"], old["state_"]
    pixels = "net" in old and dtype == np.uint8 and len(shape) in (2, 3) and min(shape[:2]) > 8
    form = {"shape": shape, "dtype": "uint8" if pixels else "float32", "schema": None}
    problem = {"classes": list(old["_slots"]), "spare": old["_room"] - len(old["_slots"])}
    problem |= {"tasks": [list(range(old["_room"]))], "task_labels": False, "form": form}
    problem["batch_size"], scaler = options.get("batch_size", 256), None
    if "trees" in old:
        options["calibrate"] = old["calibrate"]  # which could change at any time
    elif not pixels:
        state, scaler = _with_one_scaler(state, old["_scaler"], math.prod(shape))
    encoding = {"form": form | {"schema": _schema(old)}, "scaler": scaler, "backbone": None}
    model = settings_of(options, problem) | {
        "format": 1,
        "encoding": encoding | {"takes_missing": not pixels, "scaler_inside": bool(scaler)},
        "problem": problem,
        "seed": old["_seed"],
        "key": jax.random.key_data(jax.random.key(old["_seed"])),
        "steps": old.get("_steps", 0) + 1,
        "arrays": _by_path(state),
    }
    kept = {name: value for name, value in old.items() if name not in _GONE}
    return kept | lacked | {"_model": model, "_options": options}


def _with_one_scaler(state: Any, standard: Any, columns: int) -> tuple[Any, Json]:
    """DeepCCG's state with a Scaler in its network, and that scaler's figures."""
    blank = scaling.fresh(columns, "robust", sample_rows=0)
    if isinstance(inside := state.stats[0], scaling.Scaler):
        sample: Any = inside.sample
        rows = np.asarray(sample.rows).view(np.float32)[: int(sample.offered)]
        figures = inside._asdict() | {"sample": rows, "offered": int(sample.offered)}
        inside = inside._replace(sample=sample._replace(rows=sample.rows[:0]))
    else:  # scikit-learn's StandardScaler kept the figures, and nothing was clipped
        figures = {"mean": standard.mean_, "deviation": np.sqrt(standard.var_), "clip": 1e6}
        figures["observed"] = standard.n_samples_seen_
        mean, deviation = map(np.ravel, state.stats[:2])
        inside = blank._replace(mean=mean, deviation=deviation, clip=np.float32(1e6))
    return state._replace(stats=(inside, state.stats[-1])), figures


def _schema(old: Json) -> Json | None:
    if not (categories := old.get("_categories")):
        return None
    names = list(map(str, old.get("feature_names_in_", range(old["n_features_in_"]))))

    def word(value: Any) -> str:
        text = unicodedata.normalize("NFC", str(value).strip())
        return re.sub(r"^\+?(-?\d+)([.,]0{1,2}|\.0+)?$", r"\1", text)

    inputs: Json = dict.fromkeys(names)
    inputs |= {names[place]: list(map(word, each.numbers)) for place, each in categories.items()}
    room = {names[place]: each.width for place, each in categories.items()}
    schema = {"names": names, "header": True, "label": None, "inputs": inputs}
    return schema | {"room": room, "blank_is_missing": True}


def _by_path(state: Any) -> Json:
    name, leaves = jax.tree_util.keystr, jax.tree.leaves_with_path(state)
    return {f"state/{name(p, simple=True, separator='/')}": np.asarray(a) for p, a in leaves}
