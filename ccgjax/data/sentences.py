"""Text as inputs: an array of Python strings, with one whole sentence or document a row."""

import hashlib
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

from ccgjax.checks import InputError
from ccgjax.common.late import pd
from ccgjax.data.records import whole_texts


def as_rows(sentences: Iterable[str]) -> np.ndarray:
    """Trimmed, and with one form of accent, space and line end, so that formats read alike."""

    def tidied(sentence: str) -> str:
        whole = sentence.encode(errors="replace").decode()  # JSON can hold half of a character
        plain = unicodedata.normalize("NFC", whole).replace("\xa0", " ")
        return plain.strip().replace("\r\n", "\n").replace("\r", "\n")

    return np.fromiter(map(tidied, sentences), object)


def are_sentences(x: Any) -> bool:
    """Whether it is a list, a Series or an array with a string a row."""
    listed = isinstance(x, list | tuple) or getattr(x, "ndim", None) == 1
    return listed and any(isinstance(cell, str) for cell in x)


def checked_sentences(name: str, x: Any) -> np.ndarray:
    """From a list, a Series or an array of strings. One that is missing becomes blank."""
    cells = x if isinstance(x, list | tuple) else np.asarray(x, object)
    if isinstance(cells, np.ndarray):
        cells = cells[:, 0] if cells.shape[1:] == (1,) else cells
        if cells.ndim != 1:
            found = f"of shape {cells.shape}" if cells.ndim else f"a {type(x).__name__}"
            raise InputError(f"{name} must be a list of sentences, not {found}")
    if not len(cells):
        raise InputError(f"{name} has no sentences")
    for row, cell in enumerate(cells):
        if not isinstance(cell, str) and pd.isna(cell) is not True:
            raise InputError(f"row {row} of {name} must be a sentence, not {cell!r:.60}")
    return as_rows(cell if isinstance(cell, str) else "" for cell in cells)


def sentence_hashes(sentences: Iterable[str]) -> np.ndarray:
    """64 bits for each."""
    digests = (hashlib.blake2b(s.encode(), digest_size=8).digest() for s in sentences)
    return np.fromiter(map(int.from_bytes, digests), np.uint64)


def copies_among(texts: Any) -> np.ndarray:
    """Numbers texts from 0. Copies share a number, whatever their case and punctuation."""
    wordings = [_wording(text) for text in whole_texts(np.asarray(texts))]
    # Blank texts beside other columns are no copies of each other.
    wordings = [wording or f" {row}" for row, wording in enumerate(wordings)]
    return np.unique(sentence_hashes(wordings), return_inverse=True)[1]


def _wording(sentence: str) -> str:
    plain = unicodedata.normalize("NFKC", sentence).casefold()
    return "".join(c for c in plain if not (c.isspace() or unicodedata.category(c)[0] == "P"))
