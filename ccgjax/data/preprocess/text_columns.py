"""Whether a table is one of sentences, and which of its columns has them."""

import collections
import re
from collections.abc import Collection, Mapping

import numpy as np

from ccgjax.checks import InputError
from ccgjax.data import limits
from ccgjax.data.notes import WARNING
from ccgjax.data.preprocess.column_types import NAMED, TEXT, ColumnType, Sample, words_of
from ccgjax.data.readers.tables.cells import Sheet, distinct, is_numeric

_TEXT_NAME = re.compile(
    r"(.* )?(text|sentence|utterance|message|body|content|review|query|question|tweet|description"
    r"|comment|headline|title|subject|document|sms)s?( \d+)?"
)
# Chinese, Japanese and Thai have no spaces, so two of their characters count as a word.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]{1,2}|(?<!\S)\W*[^\W\d_]")
_SENTENCE_WORDS, _FEW_OTHERS = 3, 3


def is_text_name(name: str) -> bool:
    return bool(_TEXT_NAME.fullmatch(words_of(name)))


def holds_sentences(sample: Sample, column: int) -> bool:
    """Whether its texts have several words, and most of them come only once."""
    counts = _counts(sample, column)
    once = sum(count == 1 for count in counts.values())
    return _words(counts) >= _SENTENCE_WORDS and 2 * once > len(counts)


def text_column(
    sheet: Sheet,
    sample: Sample,
    kinds: Mapping[int, ColumnType],
    asked: Collection[int],
    notes: list[str],
    *,
    must: bool,
) -> int | None:
    """The column to learn from alone, unless the table has other inputs that are worth more.

    Args:
        sheet: the table.
        sample: of its rows.
        kinds: of the columns that could be inputs.
        asked: those that the user wants as numbers or categories.
        notes: gains one for sentences that are not used.
        must: the model reads text, so the table has to give some.
    """
    worded = [
        i
        for i, kind in kinds.items()
        if kind.rule is None and kind.drop_reason in ("", TEXT) and sheet.names[i]
        if i not in asked and i not in sheet.declared[0]
    ]
    named = [i for i in worded if is_text_name(sheet.names[i])]
    words = {i: _words(_counts(sample, i)) for i in worded}
    found = [
        i for i in worded if holds_sentences(sample, i) or (i in named and words[i] >= 2) or must
    ]
    usable = [
        i for i, kind in kinds.items() if not kind.drop_reason and kind.rule != {"unseen": True}
    ]
    if not found:
        # Short phrases, such as names of products, if they cannot be categories and stand alone.
        many = [
            i for i in worded if kinds[i].drop_reason or len(_counts(sample, i)) > limits.CATEGORIES
        ]
        rest = [
            i for i in kinds if i not in many and (i in usable or kinds[i].drop_reason != NAMED)
        ]
        found = [i for i in many if i in named or words[i] >= 2]
        if {*usable} - {*found} or (rest and not {*found} & {*named}):
            return None
    if not found and must:
        raise InputError(f"the model reads text, but {sheet.path} has no column of sentences")
    if not found:
        return None

    best = max(found, key=lambda i: (i in named and words[i] >= 2, words[i], i in named))
    others = [i for i in usable if i not in found]
    spare = best in named and len(others) <= _FEW_OTHERS and not {*others} & {*asked}
    if must or not others or (spare and not _tell_of_labels(sample, others)):
        return best
    notes.append(
        f"{WARNING * (best in named)}{'the' if best in named else 'The'} table has other inputs, "
        f"so {sheet.title(best)} is not read as sentences. --text-column learns from it alone."
    )
    return None


def _counts(sample: Sample, column: int) -> dict[str, int]:
    if is_numeric(sample.rows.dtypes.iloc[column]):
        return {}
    codes, cells = distinct(sample.rows, column)
    counts = collections.Counter(np.array(cells, object)[codes].tolist())
    return {text: count for text, count in counts.items() if text}


def _words(texts: Collection[str]) -> float:
    """In a usual one of them."""
    some = list(texts)[:: 1 + len(texts) // 500]
    return float(np.median([len(_WORD.findall(text[:2000])) for text in some] or [0]))


def _tell_of_labels(sample: Sample, columns: Collection[int]) -> bool:
    """Whether a tree on these columns is clearly better than chance on rows that it has not met."""
    from sklearn.model_selection import KFold, cross_val_predict  # imported late, as it is slow
    from sklearn.tree import DecisionTreeClassifier

    def numbers(column: int) -> np.ndarray:
        if is_numeric((cells := sample.rows.iloc[:, column]).dtype):
            return cells.rank().to_numpy(float, na_value=0)
        codes, texts = distinct(sample.rows, column)
        return np.unique(texts, return_inverse=True)[1][codes]

    assert sample.labels is not None
    _, y, counts = np.unique(sample.labels, return_inverse=True, return_counts=True)
    if len(y) < 10 or 2 * len(counts) > len(y) or len(counts) < 2:
        return False
    tree = DecisionTreeClassifier(min_samples_leaf=3, class_weight="balanced", random_state=0)
    x, folds = np.stack(list(map(numbers, columns)), 1), KFold(5, shuffle=True, random_state=0)
    recall = np.mean(np.bincount(y, cross_val_predict(tree, x, y, cv=folds) == y) / counts)
    chance = 1 / len(counts)
    error = chance * np.sqrt((chance * (1 - chance) / counts).sum())
    return bool(recall > chance + max(0.1 * (1 - chance), 3 * error))
