"""Choosing which of a pile of unlabelled inputs to label next."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ccgjax.checks import require_at_least
from ccgjax.data.copies import number_hashes
from ccgjax.data.forms import InputForm
from ccgjax.data.inputs import is_a_path, read_inputs
from ccgjax.data.paths import cells_of, existing
from ccgjax.data.readers.npz import read_unlabelled
from ccgjax.data.records import are_blank
from ccgjax.data.split import Split
from ccgjax.model import pages
from ccgjax.model.coverage import choose
from ccgjax.model.learnt import Learnt
from ccgjax.model.lessons import content_hashes, read_lesson, reading_for
from ccgjax.model.piles import keep_pile
from ccgjax.model.predicting import Answers, answers
from ccgjax.model.progress import features_of
from ccgjax.model.recipe import Recipe
from ccgjax.model.sources import as_inputs

_PIECE = 1024


class Suggestions(pd.DataFrame):
    """A DataFrame that shows its photos or sentences in a notebook."""

    _metadata: ClassVar[list[str]] = ["shown"]  # pyright: ignore
    shown: Mapping[int, pages.Shown] = {}

    def html(self) -> str:
        """Returns a whole page, which needs no other file."""
        return pages.document("What to label next", self._repr_html_())

    def _repr_html_(self) -> str:
        guesses = zip(self["predicted"], self["probability"], strict=True)
        captions = ["" if pd.isna(label) else f"perhaps {label}, {p:.0%}" for label, p in guesses]
        each = zip(self.index, self["input"], captions, strict=True)
        cards = [pages.card(self.shown.get(place), name, caption) for place, name, caption in each]
        return pages.fragment("What to label next", pages.sheet(cards))


def suggested(
    learnt: Learnt | None,
    options: Mapping[str, Any],
    inputs: Any,
    count: int,
    text: Mapping[str, Any],
) -> Suggestions:
    """Does the work of `Model.suggest`, for a model that may have only its options so far."""
    require_at_least(1, n=count)
    inputs = as_inputs(inputs, learnt and learnt.form)
    if learnt:
        encoding, (names, rows) = learnt.classifier.encoding, learnt.classifier.read(inputs, text)
    else:
        encoding = Recipe.for_inputs(options, first_form(options, inputs, text)).encoding
        names, x, _ = read_inputs(inputs, encoding.form, **text)
        rows = Split.whole(x, np.zeros(len(x)))
    names = list(names)
    hashes = content_hashes(encoding.form, rows.source)
    fresh = np.sort(np.unique(hashes, return_index=True)[1])
    if learnt:
        fresh = fresh[~np.isin(hashes[fresh], learnt.examples.hashes)]
    if encoding.form.is_text:
        fresh = fresh[~are_blank(rows.select(fresh).inputs())]
    if len(fresh) < count:
        warnings.warn(f"only {len(fresh):,} of these inputs are yet to be learnt", stacklevel=3)

    columns: dict[str, Any] = {"predicted": None, "probability": np.nan, "familiarity": np.nan}
    chosen = fresh[:0]
    if len(fresh):
        features = np.concatenate([*features_of(encoding, rows.select(fresh), is_a_pile=True)])
        keep_pile(
            encoding, hashes[fresh] - number_hashes(features["columns"]), features["embedding"]
        )
        pieces = (features[start : start + _PIECE] for start in range(0, len(fresh), _PIECE))
        found = learnt and Answers.joined(answers(learnt, pieces, "uniform"))
        chosen = choose(encoding.form, features, learnt and learnt.examples, found, count)
        if learnt:
            own = Answers.joined(answers(learnt, [features[chosen]]))
            columns = {"predicted": own.labels(learnt), "probability": own.probabilities.max(1)}
            columns["familiarity"] = own.familiarity
    places = fresh[chosen]
    frame = Suggestions({"input": [names[i] for i in places]} | columns, index=places)
    frame.shown = dict(
        zip(frame.index, pages.shown(encoding.form, rows.select(places)), strict=False)
    )
    return frame


def first_form(options: Mapping[str, Any], inputs: Any, text: Mapping[str, Any]) -> InputForm:
    """Finds the form that these inputs would give a model as its first lesson."""
    reading = reading_for(options, text)
    if is_a_path(inputs) and (cells := cells_of(Path(inputs), reading)) is not None:
        inputs, reading = cells, reading_for(options, {})
    elif is_a_path(inputs) and Path(inputs).suffix == ".npy":
        inputs = read_unlabelled(existing(inputs))
    return read_lesson(inputs, labels=0, reading=reading, like=None, known=None).form
