"""Scoring a model on labelled examples that it has not learnt."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ccgjax import metrics
from ccgjax.checks import InputError
from ccgjax.common.late import pd
from ccgjax.data.dataset import listed
from ccgjax.data.labels import as_array, in_order
from ccgjax.data.notes import WARNING
from ccgjax.model import pages
from ccgjax.model.learnt import Learnt
from ccgjax.model.lessons import Lesson
from ccgjax.model.policy import Policy
from ccgjax.model.predicting import Answers, answers
from ccgjax.model.progress import counted, features_of
from ccgjax.model.tables import percent, text_table

_LEAST_PROBABILITY = float(np.finfo(np.float32).eps)  # as scikit-learn's log loss has it
_MOST_LINES = 20


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """A model's scores on labelled examples. Print it, or show it in a notebook.

    Attributes:
        examples: how many were scored.
        already_learnt: how many more were left out, as the model has learnt them.
        accuracy: the share that it labelled right.
        balanced_accuracy: the mean of the classes' recalls.
        commonest_class_share: the accuracy of always naming the commonest class among them.
        log_loss: the mean of minus the natural logarithm of each label's probability.
        calibration_error: the mean gap between its confidence and its accuracy, over 15 bins.
        auroc: the area under the ROC curve if there are two classes, and otherwise None.
        classes: a DataFrame of each `class`, its `examples`, its `precision` and its `recall`.
        confusion: a DataFrame of counts, with a row for each label and a column for each answer.
        mistakes: a DataFrame of each wrong `input`, its `label`, the `predicted` class and that
            class's `probability`. The most confident come first.
        notes: sentences on how the examples were read.
    """

    examples: int
    already_learnt: int
    accuracy: float
    balanced_accuracy: float
    commonest_class_share: float
    log_loss: float
    calibration_error: float
    auroc: float | None
    classes: Any
    confusion: Any
    mistakes: Any
    notes: Sequence[str]
    _reliability: pages.Reliability
    _shown: Sequence[pages.Shown | None]

    def as_json(self) -> dict[str, Any]:
        """Returns its figures and its classes as plain values. One that is undefined is None."""
        figures = {k: v for k, v in vars(self).items() if isinstance(v, int | float | None)}
        classes = self.classes.astype(object).where(self.classes.notna(), None).to_dict("records")
        return figures | {"classes": classes, "notes": list(self.notes)}

    def html(self) -> str:
        """Returns a whole page, which needs no other file."""
        return pages.document("Evaluation", self._repr_html_())

    def __str__(self) -> str:
        figures = [f"{name}: {value}" for name, value in self._figures().items()]
        sections = ["\n".join([*self._sentences(), *figures]), text_table(self._classes())]
        if len(self.mistakes):
            shown = self.mistakes.assign(probability=self.mistakes.probability.map("{:.2g}".format))
            sections += ["The most confident mistakes:", text_table(shown, _MOST_LINES)]
        return "\n\n".join(sections)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        cards = [
            pages.card(
                shown,
                row.input,
                f"labelled {row.label}",
                f"taken for {row.predicted}, {row.probability:.0%}",
            )
            for shown, row in zip(self._shown, self.mistakes.itertuples(), strict=False)
        ]
        return pages.fragment(
            "Evaluation",
            *map(pages.paragraph, self._sentences()),
            pages.figures(self._figures()),
            pages.section("The most confident mistakes", pages.sheet(cards)),
            pages.charts(self.confusion, self._reliability),
            pages.section("Classes", pages.table(self._classes())),
        )

    def _sentences(self) -> list[str]:
        known = (
            f" Skipped {self.already_learnt:,} that it has learnt." if self.already_learnt else ""
        )
        return [*self.notes, f"Scored {counted(self.examples)}.{known}"]

    def _figures(self) -> dict[str, str]:
        return {
            "Accuracy": f"{self.accuracy:.1%}",
            "Balanced accuracy": f"{self.balanced_accuracy:.1%}",
            "Commonest class": f"{self.commonest_class_share:.1%}",
            "Log loss": f"{self.log_loss:.3f}",
            "Calibration error": f"{self.calibration_error:.1%}",
        } | ({} if self.auroc is None else {"AUROC": f"{self.auroc:.3f}"})

    def _classes(self) -> Any:
        return self.classes.assign(
            **{name: self.classes[name].map(percent) for name in ("precision", "recall")}
        )


def evaluated(
    learnt: Learnt,
    policy: Policy,
    lessons: Iterable[Lesson],
    priors: str | None,
    known_rows: str | None,
) -> tuple[Evaluation, list[str]]:
    """Returns the evaluation, and any warnings."""
    classes, notes, skipped = [learnt.classes[c] for c in in_order(learnt.classes)], [], 0
    y, names, probabilities, parts = [], [], [], []
    for lesson in lessons:
        notes += lesson.notes
        learnt.classifier.encoding.check(lesson.rows, f" of {lesson.examples.sources[0]}")
        new = np.arange(len(lesson.x)) if known_rows == "new" else _not_learnt(learnt, lesson)
        skipped += len(lesson.x) - len(new)
        if len(new):
            rows = lesson.rows.select(new)
            notes += (
                WARNING + text for text in learnt.classifier.column_warnings(rows.sample().inputs())
            )
            classes, indices = policy.indexed(classes, lesson.classes, notes)
            pieces = answers(learnt, features_of(learnt.classifier.encoding, rows), priors)
            probabilities.append(Answers.joined(pieces).probabilities)
            y, names = [*y, *indices[rows.y]], [*names, *map(lesson.examples.place, new)]
            parts += [(rows, row) for row in range(len(new))]
    if not y:
        raise InputError(
            f"the model has learnt all {counted(skipped)}, so they cannot show how it does on new "
            "ones. If they only equal those that it has learnt, give --known-rows new"
        )
    if unknown := [classes[c] for c in np.unique(y) if c >= len(learnt.classes)]:
        notes.append(
            f"{WARNING}the model has no class {listed(unknown)}, so those examples count as wrong."
        )
    p = np.pad(np.vstack(probabilities), [(0, 0), (0, len(classes) - len(learnt.classes))])
    y, labels = np.array(y), as_array(classes)

    wrong = np.flatnonzero(p.argmax(1) != y)
    wrong = wrong[np.argsort(-p[wrong].max(1), kind="stable")]
    mistakes = {"input": [names[i] for i in wrong], "label": labels[y[wrong]]}
    mistakes |= {"predicted": labels[p[wrong].argmax(1)], "probability": p[wrong].max(1)}
    examples = (rows.select([row]) for rows, row in (parts[i] for i in wrong[: pages.MOST_CARDS]))
    evaluation = Evaluation(
        already_learnt=skipped,
        mistakes=pd.DataFrame(mistakes),
        notes=tuple(note for note in notes if not note.startswith(WARNING)),
        _shown=[pages.shown(learnt.form, example)[0] for example in examples],
        **scores(p, y, labels),
    )
    return evaluation, [note.removeprefix(WARNING) for note in notes if note.startswith(WARNING)]


def scores(p: np.ndarray, y: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """Computes the figures of an Evaluation, from each example's probabilities and class index."""
    predicted, size = p.argmax(1), len(labels)
    is_right = predicted == y
    examples, named, right = (
        np.bincount(each, minlength=size) for each in (y, predicted, y[is_right])
    )
    precision, recall = (right / np.where(n > 0, n, np.nan) for n in (named, examples))
    classes = {"class": labels, "examples": examples, "precision": precision, "recall": recall}
    own = p[np.arange(len(y)), y].clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    return {
        "examples": len(y),
        "accuracy": float(is_right.mean()),
        "balanced_accuracy": float(np.nanmean(recall)),
        "commonest_class_share": float(examples.max() / len(y)),
        "log_loss": float(-np.log(own, dtype=float).mean()),
        "calibration_error": float(metrics.calibration_error(p.max(1), is_right)),
        "auroc": _auroc(p[:, 1], y == 1) if size == 2 and examples.all() else None,
        "classes": pd.DataFrame(classes)[examples + named > 0].reset_index(drop=True),
        "confusion": pages.confusion_of(y, predicted, labels),
        "_reliability": pages.Reliability.of(p.max(1), is_right),
    }


def _auroc(scores: np.ndarray, is_positive: np.ndarray) -> float:
    """Returns the chance that a positive example outscores a negative one, with a tie as a half."""
    ranks, positives = pd.Series(scores).rank().to_numpy(), int(is_positive.sum())
    wins = ranks[is_positive].sum() - math.comb(positives + 1, 2)
    return float(wins / positives / (len(scores) - positives))


def _not_learnt(learnt: Learnt, lesson: Lesson) -> np.ndarray:
    """Finds the examples that the model has not learnt under any label."""
    known, offered = learnt.examples, lesson.examples
    is_learnt = np.isin(offered.hashes, known.hashes)
    if learnt.is_table and offered.extras.any():  # an id or a date may show that a row is another
        is_learnt = np.isin(offered.hashes + offered.extras, known.hashes + known.extras)
        is_learnt |= np.isin(offered.hashes, known.hashes[known.extras == 0])
    return np.flatnonzero(~is_learnt)
