"""Unlabelled inputs that are looked through again and again, and so are embedded only once.

The cache has one file for each backbone, with a hash and an embedding for each input.
"""

import contextlib
import hashlib
import zipfile
from pathlib import Path

import numpy as np
from filelock import FileLock

from ccgjax.common.files import atomic_write
from ccgjax.data.cache import data_cache
from ccgjax.data.clearing import trim_cache
from ccgjax.data.copies import are_repeats
from ccgjax.data.records import whole_texts
from ccgjax.data.sentences import sentence_hashes
from ccgjax.model.encoding import Encoding
from ccgjax.model.lessons import content_hashes


def kept_embeddings(encoding: Encoding) -> tuple[np.ndarray, np.ndarray]:
    """Returns the hashes and the embeddings that the cache has for this backbone."""
    faults = EOFError, KeyError, OSError, ValueError, zipfile.BadZipFile  # it is missing or damaged
    with contextlib.suppress(*faults), _path(encoding).open("rb") as file, np.load(file) as stored:
        return stored["keys"], stored["embeddings"]
    return np.zeros(0, np.uint64), np.zeros((0, 0), np.float32)


def keep_pile(encoding: Encoding, keys: np.ndarray, embeddings: np.ndarray) -> None:
    if not encoding.backbone:
        return
    with FileLock((path := _path(encoding)).with_suffix(".lock")):
        old_keys, old = kept_embeddings(encoding)
        new = np.flatnonzero(~are_repeats(keys, old_keys))
        if len(new):
            old = old.reshape(-1, embeddings.shape[1])
            _write(path, np.append(old_keys, keys[new]), np.vstack([old, embeddings[new]]))
    trim_cache(path)


def keys_of(encoding: Encoding, x: np.ndarray) -> np.ndarray:
    """Hashes what a backbone sees of each input, which is not the columns beside a text."""
    return (
        sentence_hashes(whole_texts(x))
        if encoding.form.is_text
        else content_hashes(encoding.form, x)
    )


def drop_from_piles(encoding: Encoding, keys: np.ndarray) -> None:
    """Takes forgotten photos or texts out of the cache."""
    if not (encoding.backbone and (path := _path(encoding)).exists()):
        return
    with FileLock(path.with_suffix(".lock")):
        kept, embeddings = kept_embeddings(encoding)
        if (is_gone := np.isin(kept, keys)).any():
            _write(path, kept[~is_gone], embeddings[~is_gone])


def _path(encoding: Encoding) -> Path:
    assert encoding.backbone
    key = "pile", encoding.backbone._replace(name="", commit=None), encoding.form.texts
    return data_cache() / f"{hashlib.sha256(ascii(key).encode()).hexdigest()[:24]}.bin"


def _write(path: Path, keys: np.ndarray, embeddings: np.ndarray) -> None:
    with atomic_write(path) as file:
        np.savez(file, keys=keys, embeddings=embeddings)
