"""What a model knows, and where it may be wrong."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ccgjax.checks import InputError
from ccgjax.common.late import pd
from ccgjax.data.forms import InputForm
from ccgjax.data.inputs import read_inputs
from ccgjax.data.labels import as_array, in_order
from ccgjax.data.readers.documents import read_documents
from ccgjax.data.readers.options import ReadOptions
from ccgjax.data.split import Split
from ccgjax.model import pages
from ccgjax.model.estimates import left_out
from ccgjax.model.examples import Examples
from ccgjax.model.learnt import Learnt
from ccgjax.model.lessons import content_hashes
from ccgjax.model.tables import percent, text_table

_MOST_LINES = 20
_SUSPECT_RATIO = 3


class _Findings(NamedTuple):
    summary: str
    classes: Any
    confusions: Any
    suspects: Any


class Inspection(_Findings):
    """What a model's left-out examples show of it. Print it, or show it in a notebook.

    Attributes:
        summary: a sentence on the model.
        classes: a DataFrame of each `class`, its `examples` and its estimated `accuracy`.
        confusions: a DataFrame of each `class`, what it is `taken for` and how many `times`.
        suspects: a DataFrame of each `example` that may be mislabelled, its `label`, the label's
            `probability` and the `likelier` class. That probability is under a third of its
            class's median, and those that fall furthest short come first.
    """

    # These are no fields, so that it unpacks as its four findings.
    _charts: tuple[Any, pages.Reliability]
    _to_show: tuple[InputForm, Examples]

    def html(self) -> str:
        """Returns a whole page. It shows the suspects whose files are still where they were."""
        return pages.document("Inspection", self._repr_html_())

    def __str__(self) -> str:
        sections = [self.summary, text_table(self._classes())]
        if len(self.confusions):
            sections += ["Most often confused:", text_table(self.confusions, _MOST_LINES // 2)]
        if len(self.suspects):
            shown = self.suspects.assign(probability=self.suspects.probability.map("{:.2g}".format))
            sections += ["Most likely to be mislabelled:", text_table(shown, _MOST_LINES)]
        return "\n\n".join(sections)

    __repr__ = __str__  # type: ignore[assignment]

    def _repr_html_(self) -> str:
        cards = [
            pages.card(shown, row.example, f"labelled {row.label}", f"more like {row.likelier}")
            for shown, row in zip(
                _originals(*self._to_show), self.suspects.itertuples(), strict=False
            )
        ]
        return pages.fragment(
            "Inspection",
            pages.paragraph(self.summary),
            pages.section("Most likely to be mislabelled", pages.sheet(cards)),
            pages.charts(*self._charts),
            pages.section("Classes", pages.table(self._classes())),
        )

    def _classes(self) -> Any:
        return self.classes.assign(accuracy=self.classes.accuracy.map(percent))


def inspected(learnt: Learnt, summary: str) -> Inspection:
    names, (example, predicted, own, confidence) = as_array(learnt.classes), left_out(learnt)
    y, size = learnt.examples.y[example], len(names)
    scored, right = (np.bincount(y, weights, size) for weights in (None, predicted == y))
    classes = {
        "class": names,
        "examples": np.bincount(learnt.examples.y, minlength=size),
        "accuracy": right / np.where(scored > 0, scored, np.nan),
    }
    wrong = np.flatnonzero(predicted != y)
    # A rare or hard class gets low probabilities as a whole, which says nothing against its labels.
    medians = pd.Series(own.clip(-80)).groupby(y).transform("median").to_numpy()
    shortfall = own.clip(-80) - medians
    odd = wrong[shortfall[wrong] < -np.log(_SUSPECT_RATIO)]
    odd = odd[np.argsort(shortfall[odd], kind="stable")]
    suspects = {
        "example": learnt.examples.names()[example[odd]],
        "label": names[y[odd]],
        "probability": np.exp(own[odd], dtype=float),
        "likelier": names[predicted[odd]],
    }
    pairs, times = np.unique(y[wrong].astype(int) * size + predicted[wrong], return_counts=True)
    confusions = {"class": names[pairs // size], "taken for": names[pairs % size], "times": times}
    inspection = Inspection(
        summary,
        pd.DataFrame(classes).iloc[in_order(learnt.classes)].reset_index(drop=True),
        pd.DataFrame(confusions).iloc[np.argsort(-times, kind="stable")].reset_index(drop=True),
        pd.DataFrame(suspects),
    )
    is_known, ranks = np.isfinite(confidence), np.argsort(in_order(learnt.classes))
    confusion = pages.confusion_of(ranks[y], ranks[predicted], names[in_order(learnt.classes)])
    reliability = pages.Reliability.of(confidence[is_known], (predicted == y)[is_known])
    inspection._charts = confusion, reliability
    inspection._to_show = (
        learnt.form,
        learnt.examples._replace(blocks=()).select(example[odd[: pages.MOST_CARDS]]),
    )
    return inspection


def _originals(form: InputForm, examples: Examples) -> Iterator[pages.Shown | None]:
    """Reads the examples from their files again, and shows only what has the same content."""
    found = {}
    for source in filter(os.path.isfile, examples.sources if form.is_text or form.is_image else ()):
        with contextlib.suppress(InputError, OSError):
            x = _read_again(Path(source), form)
            hashes = content_hashes(form, x)
            wanted = Split.whole(x, np.zeros(len(x))).select(np.isin(hashes, examples.hashes))
            found |= dict(
                zip(hashes[wanted.rows].tolist(), pages.shown(form, wanted), strict=False)
            )
    return map(found.get, examples.hashes.tolist())


def _read_again(path: Path, form: InputForm) -> Any:
    x = read_inputs(path, form)[1]
    if (
        form.is_text and path.suffix.lower() == ".txt" and not x.dtype.names
    ):  # it may be one document
        return np.append(np.asarray(x), read_documents([path], ReadOptions()))
    return x
