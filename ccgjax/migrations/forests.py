"""The forest's state in format 1: one flat tuple, where today each wrapper holds its own part."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

_MARK = "/forests/0/trees/alpha"
# Calibration chose among 11 powers, which are these of today's 65.
_POWERS, _OLD_POWERS = np.geomspace(2**-12, 2**4, 65, dtype=np.float32), slice(46, 57)


def converted(arrays: dict[str, Any], fresh: Mapping[str, Any]) -> dict[str, Any]:
    """Converts each forest, at any depth of the state, and leaves all else as it is."""
    for root in [name.removesuffix(_MARK) for name in arrays if name.endswith(_MARK)]:
        old = _under(f"{root}/", arrays)
        new = _wrapped(old, calibrated=f"{root}/power_losses" in fresh)
        arrays = {name: a for name, a in arrays.items() if not name.startswith(f"{root}/")}
        new = _prefixed(f"{root}/", new)
        for trees in [name.removesuffix("nodes") for name in new if name.endswith("/trees/nodes")]:
            if (mean := fresh.get(f"{trees}splits/mean")) is not None:
                new |= _prefixed(trees, _unpacked(_under(trees, new), mean.shape[-2]))
                del new[f"{trees}nodes"]
        arrays |= new
    return arrays


def _unpacked(trees: dict[str, Any], d: int) -> dict[str, Any]:
    """A pruned forest was stored node by node, each as [root | mean]."""
    trees = {name: array.mT for name, array in trees.items()}
    nodes = trees.pop("nodes")
    if nodes.shape[-2] == 2 * d:
        return trees | {"splits/mean": nodes[..., d:, :], "splits/root": nodes[..., :d, :]}
    if nodes.shape[-2] != d * (d + 1):
        return {}  # it is another forest's, as loading will say
    nodes = nodes.reshape(*nodes.shape[:-2], d, d + 1, -1)
    return trees | {"splits/mean": nodes[..., d, :], "splits/root": nodes[..., :d, :]}


def _wrapped(old: dict[str, Any], calibrated: bool) -> dict[str, Any]:
    """From the inside out, as `bof` wraps."""
    state = _raced(old)
    scaler = _under("scaler/", old) | {"clip": np.float32(5)}
    state = _prefixed("latest/", state) | _prefixed("scaler/", scaler)
    if memory := _under("memory/", old):
        memory["rows"] = np.pad(memory["rows"], [(0, 0), (0, 1)])  # with the task 0
        key = jax.random.key_data(jax.random.split(jax.random.wrap_key_data(old["key"]), 3)[2])
        state = _prefixed("latest/", state) | _prefixed("memory/", memory)
        state["key"] = np.asarray(key)
    if calibrated:
        state = _prefixed("latest/", state) | _calibration(old)
    return {name: np.asarray(array) for name, array in state.items()}


def _raced(old: dict[str, Any]) -> dict[str, Any]:
    state = {name: old[name] for name in ("mean_probability", "seen", "examples")}
    for name, array in _under("race/", old).items():
        state["race/rows_since_new_class" if name == "calm" else f"race/{name}"] = array
    for place in range(len(old["mean_probability"])):
        entrant = _prefixed("forest/", _under(f"forests/{place}/", old))
        entrant |= {name: old[name].copy() for name in ("seen", "examples", "key")}
        state |= _prefixed(f"entrants/{place}/", entrant)
    return state


def _calibration(old: dict[str, Any]) -> dict[str, Any]:
    """It chooses the same power as before, and takes all classes so far as settled."""
    own = old["power_losses"][old.get("race/leader", old["mean_probability"].argmax())]
    losses = np.full(len(_POWERS), own.max() + 1, np.float32)
    losses[_OLD_POWERS] = own - 0.1 * np.log(_POWERS[_OLD_POWERS]) ** 2  # which today's prior adds
    counts = old["seen"] * max(old["examples"] // max(old["seen"].sum(), 1), 1)
    return {
        "power_losses": losses,
        "scored": old["examples"].copy(),
        "waiting": np.int32(0),
        "counts": counts.astype(np.int32),
        "arrivals": np.zeros(len(counts), np.int32),
    }


def _under(prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}


def _prefixed(prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    return {prefix + name: array for name, array in arrays.items()}
