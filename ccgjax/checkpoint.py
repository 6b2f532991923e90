"""A state in one file: a NumPy .npz archive, written atomically, with no pickle."""

import contextlib
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ccgjax.base import PyTree, State
from ccgjax.checks import InputError, explained
from ccgjax.common.files import atomic_write, require_format
from ccgjax.migrations.states import converted_state

__all__ = ["load", "read_notes", "save"]

FORMAT = 2
#: A model's file holds a state of the format above, beside a table that has changed since.
MODEL_FORMAT = 3
_FAULTS = zipfile.BadZipFile, EOFError, KeyError, OSError, RuntimeError, ValueError


def save(path: str | os.PathLike[str], state: PyTree, notes: Mapping[str, Any] = {}) -> None:
    """Writes any pytree of arrays, with notes: plain JSON values, such as the step."""
    write_arrays(Path(path), arrays_of(state), notes, FORMAT)


def write_arrays(
    path: Path, arrays: Mapping[str, Any], notes: Mapping[str, Any], format: int
) -> None:
    dtypes = {name: array.dtype.name for name, array in arrays.items()}
    header = json.dumps({"format": format, "dtypes": dtypes, "notes": dict(notes)})
    with atomic_write(path) as file:
        np.savez(file, allow_pickle=False, header=np.array(header.encode()), **arrays)


def read_notes(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The notes alone."""
    with _open(Path(path)) as (_, header):
        return header["notes"]


def load(path: str | os.PathLike[str], like: State) -> tuple[State, dict[str, Any]]:
    """Returns the state and the notes. `like` is any state of the same learner."""
    arrays, header = read_arrays(Path(path))
    return restored(arrays, like, header["format"], path), header["notes"]


def read_header(path: Path, kind: str) -> tuple[dict[str, Any], list[int]]:
    """The header alone, and the checksums that the archive records for its arrays."""
    with _open(path, kind) as (archive, header):
        return header, [entry.CRC for entry in archive.zip.infolist()]


def read_arrays(path: Path, kind: str = "checkpoint") -> tuple[dict[str, Any], dict[str, Any]]:
    """The arrays by name, and the header, which has the format and the notes."""
    with _open(path, kind) as (archive, header):
        # NumPy stores the types that it lacks, such as bfloat16, as plain bytes.
        return {name: archive[name].view(dtype) for name, dtype in header["dtypes"].items()}, header


def arrays_of(state: PyTree) -> dict[str, np.ndarray]:
    """By path, as in "state/memory/x"."""
    return {name: np.asarray(plain_array(leaf)) for name, leaf in _leaves(_stored(state)).items()}


def restored(arrays: Mapping[str, Any], like: State, format: int, path: Any) -> State:
    """The state that has these arrays, which were stored in that format at that path."""
    require_format(path, format, FORMAT)
    wanted = _leaves(stored := _stored(like))
    if format < FORMAT:
        arrays = converted_state(arrays, wanted)
    if odd := sorted(wanted.keys() ^ arrays.keys()):
        side = "lacks" if odd[0] in wanted else "has an extra"
        raise InputError(f"{path} is from another kind of learner: it {side} {odd[0]}")

    def restore(name: str, leaf: Any) -> Any:
        array, raw = arrays[name], plain_array(leaf)
        if (array.dtype, array.shape) != (raw.dtype, raw.shape):
            raise InputError(
                f"{path} has {name} as {array.dtype}{list(array.shape)}, "
                f"but this learner needs {raw.dtype}{list(raw.shape)}"
            )
        if not isinstance(leaf, jax.Array):
            return array if isinstance(leaf, np.ndarray) else type(leaf)(array)
        if _is_key(leaf):
            array = jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf))
        return jax.device_put(array, leaf.sharding if leaf.committed else None)

    leaves = [restore(name, leaf) for name, leaf in wanted.items()]
    return jax.tree.map(
        lambda node, loaded: node.from_stored(loaded) if _has_own_layout(node) else loaded,
        like,
        jax.tree.unflatten(jax.tree.structure(stored), leaves),
        is_leaf=_has_own_layout,
    )


def _stored(state: PyTree) -> PyTree:
    """A fast path's layout gives way to the plain one, so that it can change and files need not."""
    return jax.tree.map(
        lambda node: node.as_stored() if _has_own_layout(node) else node,
        state,
        is_leaf=_has_own_layout,
    )


def _has_own_layout(node: Any) -> bool:
    return hasattr(node, "as_stored")


@contextlib.contextmanager
def _open(path: Path, kind: str = "checkpoint") -> Iterator[tuple[Any, dict[str, Any]]]:
    if not path.is_file():
        raise InputError(f"there is no {kind} at {path}")
    problem = f"{path} is damaged, or is not a {kind}"
    with path.open("rb") as file, explained(problem, *_FAULTS):
        archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
        header = json.loads(archive["header"].item())
        require_format(path, header["format"], MODEL_FORMAT if kind == "model" else FORMAT)
        yield archive, header


def _leaves(state: PyTree) -> dict[str, Any]:
    name = jax.tree_util.keystr
    leaves = jax.tree.leaves_with_path(state)
    named = {f"state/{name(path, simple=True, separator='/')}": leaf for path, leaf in leaves}
    if len(named) != len(leaves):
        raise InputError("two arrays of this state have the same path, joined with '/'")
    return named


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.numpy.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def plain_array(leaf: Any) -> Any:
    """A leaf as an array that NumPy can hold: a typed random key becomes its integers."""
    if _is_key(leaf):
        return jax.random.key_data(leaf)
    return leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)
