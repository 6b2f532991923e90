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
from ccgjax.common.late import pd
from ccgjax.data.cache import data_cache
from ccgjax.data.clearing import trim_cache
from ccgjax.data.copies import number_hashes
from ccgjax.data.ngrams import hashed_ngrams
from ccgjax.data.records import columns_of, texts_of
from ccgjax.data.split import Split
from ccgjax.model.encoding import Encoding
from ccgjax.model.features import as_features
from ccgjax.model.progress import features_of


def pile_features(encoding: Encoding, rows: Split, hashes: np.ndarray) -> np.ndarray:
    """Returns the features of inputs that all differ, and embeds only those that are new."""
    if not encoding.backbone:
        return np.concatenate([*features_of(encoding, rows)])
    texts = rows.inputs() if encoding.form.is_text else None
    keys = hashes if texts is None else hashes - number_hashes(columns_of(texts))
    path = _path(encoding)
    with FileLock(path.with_suffix(".lock")):
        kept, embeddings = _read(path)
        first = np.unique(keys, return_index=True)[1]
        if len(new := np.sort(first[~np.isin(keys[first], kept)])):
            found = features_of(encoding._replace(ngrams=0), rows.select(new))
            embeddings += [piece["embedding"] for piece in found]
            _write(path, kept := np.append(kept, keys[new]), np.vstack(embeddings))
    trim_cache(path)
    z = np.vstack(embeddings)[pd.Index(kept).get_indexer(pd.Index(keys))]
    if texts is None:
        return as_features(z)
    return as_features(z, hashed_ngrams(texts_of(texts), encoding.ngrams), columns_of(texts))


def drop_from_piles(encoding: Encoding, keys: np.ndarray) -> None:
    """Takes forgotten photos or texts out of the cache."""
    if not (encoding.backbone and (path := _path(encoding)).exists()):
        return
    with FileLock(path.with_suffix(".lock")):
        kept, embeddings = _read(path)
        if (is_gone := np.isin(kept, keys)).any():
            _write(path, kept[~is_gone], embeddings[0][~is_gone])


def _path(encoding: Encoding) -> Path:
    assert encoding.backbone
    key = "pile", encoding.backbone._replace(name="", commit=None), encoding.form.texts
    return data_cache() / f"{hashlib.sha256(ascii(key).encode()).hexdigest()[:24]}.bin"


def _read(path: Path) -> tuple[np.ndarray, list[np.ndarray]]:
    faults = EOFError, KeyError, OSError, ValueError, zipfile.BadZipFile  # it is missing or damaged
    with contextlib.suppress(*faults), path.open("rb") as file, np.load(file) as stored:
        return stored["keys"], [stored["embeddings"]]
    return np.zeros(0, np.uint64), []


def _write(path: Path, keys: np.ndarray, embeddings: np.ndarray) -> None:
    with atomic_write(path) as file:
        np.savez(file, keys=keys, embeddings=embeddings)
