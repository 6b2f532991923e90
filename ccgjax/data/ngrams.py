"""A text's words and runs of characters, counted in a fixed number of hashed bins."""

import collections
import functools
import itertools
import unicodedata
import zlib
from collections.abc import Sequence

import numpy as np

USUAL_BINS = 2000
_RUNS = (2, 3, 4)
#: For programs in other languages. `hashed_ngrams` does exactly this.
RECIPE = (
    "Normalise the text to NFKC, and fold its case. Put spaces around each punctuation mark and "
    "symbol (Unicode's categories P and S), and split it into words at white space. There are two "
    "kinds of term. The first is each word, and each pair of neighbours joined by a space, with an "
    "empty word at both ends. The second is each run of 2, 3 or 4 characters within a word that "
    "has a space added at both ends. For each different term, take the CRC-32 h of its UTF-8, and "
    "add 1 + ln(its count) to bin h mod bins, or subtract it if h is 2^31 or more. Scale each kind "
    "to length 1, and sum them, over all the text columns. Scale the largest size to "
    "127, and round."
)


def hashed_ngrams(texts: np.ndarray, bins: int) -> np.ndarray:
    """Turns texts of shape (rows, columns) into int8 of shape (rows, bins), by the `RECIPE`."""
    found = np.zeros((len(texts), bins), np.int8)
    for row, own in enumerate(texts if bins else ()):
        kinds = (terms for text in own for terms in _terms_in(text))
        total = np.sum([_binned(terms, bins) for terms in kinds], axis=0)
        found[row] = np.round(total * 127 / max(np.abs(total).max(), 1e-9))
    return found


def _terms_in(text: str) -> tuple[list[int], list[int]]:
    """Returns the hashes of both kinds of term."""
    words = unicodedata.normalize("NFKC", text).casefold().translate(_SPACING).split()
    pairs = map(" ".join, itertools.pairwise(["", *words, ""]))
    runs = itertools.chain.from_iterable(map(_runs_in, words))
    return [zlib.crc32(term.encode()) for term in (*words, *pairs)], list(runs)


@functools.lru_cache(maxsize=2**15)
def _runs_in(word: str) -> list[int]:
    padded = f" {word} "
    runs = (padded[i : i + size] for size in _RUNS for i in range(len(padded) - size + 1))
    return [zlib.crc32(run.encode()) for run in runs]


def _binned(terms: Sequence[int], bins: int) -> np.ndarray:
    counts = collections.Counter(terms)
    hashes, times = (np.fromiter(each, np.int64, len(counts)) for each in (counts, counts.values()))
    found = np.bincount(hashes % bins, np.where(hashes >> 31, -1, 1) * (1 + np.log(times)), bins)
    return found / max(np.linalg.norm(found), 1e-9)


class _Spacing(dict[int, str]):
    """A table for `str.translate`, which makes each punctuation mark and symbol a word."""

    def __missing__(self, code: int) -> str:
        is_mark = unicodedata.category(character := chr(code))[0] in "PS"
        return self.setdefault(code, f" {character} " if is_mark else character)


_SPACING = _Spacing()
