"""Which of a table's columns hold text, and not categories or identifiers."""

import collections
import re
from collections.abc import Collection, Mapping

import numpy as np

from ccgjax.data import limits
from ccgjax.data.preprocess.column_types import NAMED, TEXT, ColumnType, Sample, words_of
from ccgjax.data.readers.tables.cells import Sheet, distinct, is_numeric

# These are matched against a name's words, in lower case.
_TEXT_NAME = re.compile(
    r"(.* )?(text|sentence|utterance|message|body|content|review|query|question|tweet|description"
    r"|comment|headline|title|subject|document|sms)s?( \d+)?"
)
_IDENTIFYING_NAME = re.compile(r"(.* )?(\w*name|address|url)( \d+)?")
# Chinese, Japanese and Thai have no spaces, so two of their characters count as a word.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]{1,2}|(?<!\S)\W*[^\W\d_]")
_SENTENCE_WORDS = 3


def is_text_name(name: str) -> bool:
    return bool(_TEXT_NAME.fullmatch(words_of(name)))


def holds_sentences(sample: Sample, column: int, least_words: int = _SENTENCE_WORDS) -> bool:
    """Whether a column's usual text has several words, and most of its texts come only once."""
    counts = _counts(sample, column)
    once = sum(count == 1 for count in counts.values())
    return _words(counts) >= least_words and 2 * once > len(counts)


def text_columns(
    sheet: Sheet, sample: Sample, types: Mapping[int, ColumnType], kept: Collection[int]
) -> list[int]:
    """Finds the columns of text among those that could be inputs.

    Columns of names and addresses identify their rows, so they count only if they are `kept`, or
    if the table has nothing else to learn from. Then short phrases count too.
    """
    worded = worded_columns(sheet, types)
    named = [i for i in worded if is_text_name(sheet.names[i])]
    found = [i for i in worded if holds_sentences(sample, i, 2 if i in named else _SENTENCE_WORDS)]
    identifying = {i for i in found if _IDENTIFYING_NAME.fullmatch(words_of(sheet.names[i]))}
    if sentences := [i for i in found if i in kept or i not in identifying]:
        return sentences

    counts = {i: _counts(sample, i) for i in worded}
    many = [i for i in worded if types[i].drop_reason or len(counts[i]) > limits.CATEGORIES]
    phrases = {*found, *(i for i in many if i in named or _words(counts[i]) >= 2)}
    phrases |= {i for i in named if _words(counts[i]) >= 2}
    others = [types[i] for i in types if i not in phrases and types[i].rule != {"unseen": True}]
    # A date or a counter is a last resort too, which only a column that is named as text beats.
    beaten = (
        (lambda reason: reason) if phrases & {*named} else (lambda reason: reason in (NAMED, TEXT))
    )
    return sorted(phrases) if all(beaten(other.drop_reason) for other in others) else []


def worded_columns(sheet: Sheet, types: Mapping[int, ColumnType]) -> list[int]:
    return [
        i
        for i, kind in types.items()
        if kind.rule is None and kind.drop_reason in ("", TEXT)
        if sheet.names[i] and i not in sheet.declared[0]
    ]


def _counts(sample: Sample, column: int) -> dict[str, int]:
    if is_numeric(sample.rows.dtypes.iloc[column]):
        return {}
    codes, cells = distinct(sample.rows, column)
    counts = collections.Counter(np.array(cells, object)[codes].tolist())
    return {text: count for text, count in counts.items() if text}


def _words(texts: Collection[str]) -> float:
    """Counts the words in a usual one of these texts."""
    some = list(texts)[:: 1 + len(texts) // 500]
    return float(np.median([len(_WORD.findall(text[:2000])) for text in some] or [0]))
