"""The model that people teach, correct, combine and ship."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from ccgjax.checks import InputError, require_one_of, require_share
from ccgjax.common.files import damaged
from ccgjax.data.forms import InputForm
from ccgjax.data.labels import (
    as_array,
    checked_label,
    in_order,
    index_of,
    required_index,
    spelling,
)
from ccgjax.data.notes import WARNING
from ccgjax.data.readers.options import ReadOptions
from ccgjax.model import forgetting, storage
from ccgjax.model.exact import Exact
from ccgjax.model.examples import Examples
from ccgjax.model.export import export
from ccgjax.model.inspection import Inspection, inspected
from ccgjax.model.learning import after_lesson, after_merging
from ccgjax.model.lessons import READING_OPTIONS, Lesson, read_lesson
from ccgjax.model.policy import Policy
from ccgjax.model.sources import as_inputs, sources_in
from ccgjax.model.starting import EXACT_METHOD, checked_options, relocated, settings_for, started
from ccgjax.model.taught import Taught, counted
from ccgjax.model.trained import Trained, Trials
from ccgjax.nets.backbones import USUAL_SIZE
from ccgjax.settings.options import flag

StrPath = str | os.PathLike[str]


def _as_list(values: Any) -> list[Any]:
    if values is None:
        return []
    return [values] if np.isscalar(values) else list(values)


class Model:
    """A classifier of photos, text or tables that keeps learning. Each change gives a new one.

    Inputs are a path or a list of paths; a DataFrame or an array; PIL images; or sentences.
    [Teach a model](../../how-to/model.md) is the guide.

    Args:
        method: by default `blend` for photos and text, and `committee` for tables.
        backbone: by default dinov2-small for photos, and all-MiniLM-L6-v2 for text.
        **options: `keep_last`, as in `learn`; and `backbone_size` and the method's own options,
            as a run takes them.

    Examples:
        >>> model = ccgjax.Model("lda").learn([[0.0], [1.0], [8.0], [9.0]], list("aabb"))
        >>> model = model.rename("b", "far").forget([[0.0]], "a")
        >>> model.counts, model.predict([[7.0]]).tolist()
        ({'a': 1, 'far': 2}, ['far'])
    """

    __slots__ = ("_notes", "_options", "_policy", "_seen", "_taught")

    def __init__(
        self, method: str | None = None, backbone: StrPath | None = None, **options: Any
    ) -> None:
        self._policy = Policy().keeping(options.pop("keep_last", None))
        given = {"method": method, "backbone": backbone and os.fspath(backbone), **options}
        self._options = checked_options(given)
        self._taught: Taught | None = None
        self._notes: tuple[str, ...] = ()
        self._seen: storage.Versions = {}  # shared with every model that is made from this one

    @property
    def classes(self) -> tuple[Any, ...]:
        """The labels, sorted. They are the columns of `predict_proba`."""
        return tuple(self.counts)

    @property
    def counts(self) -> dict[Any, int]:
        """How many examples each class has."""
        if not (taught := self._taught):
            return {}
        counts = np.bincount(taught.examples.y, minlength=len(taught.classes))
        return {taught.classes[c]: int(counts[c]) for c in in_order(taught.classes)}

    @property
    def examples(self) -> Any:
        """A DataFrame of each example's `name`, `id`, `label`, `source` and time `learnt`.

        The one that was given last comes last. `forget` takes the names.
        """
        known = self._taught.examples if self._taught else Examples.none()
        columns = {
            "name": known.names(),
            "id": np.where(known.ids == "", None, known.ids),  # type: ignore[arg-type]
            "label": as_array(self._taught.classes if self._taught else [])[known.y],
            "source": np.array(known.sources, object)[known.source],
            "learnt": pd.to_datetime(known.time, utc=True),
        }
        return pd.DataFrame(columns).iloc[np.argsort(known.order)].reset_index(drop=True)

    @property
    def accuracy(self) -> float | None:
        """Estimated from up to 1,000 examples, each left out in turn. None with too few."""
        right, scored = self._taught.score() if self._taught else (0, 0)
        return right / scored if scored else None

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on the change that gave this model, such as how many examples were new."""
        return self._notes

    def learn(
        self,
        inputs: Any,
        labels: Any = None,
        *,
        ids: Any = None,
        id_column: str | int | Sequence[str | int] | None = None,
        keep_last: int | str | None = None,
        known_rows: str | None = None,
        **reading: Any,
    ) -> Self:
        """Returns a model that has learnt these examples too. One that it knows is replaced.

        Args:
            inputs: the examples.
            labels: one for each input, or one for all. A table or a folder may hold its own.
            ids: one for each input. Without ids, an example is known by its content.
            id_column: the column or columns that hold a table's ids. The model remembers them.
            keep_last: from now on, keep only this many examples, or "all".
            known_rows: says that a table's rows which equal known ones are the "same" examples,
                or "new" ones. "same" also confirms a change of many labels.
            **reading: the options of `ccgjax.data.load`, such as `label` for a table's column.
        """
        require_one_of("known_rows", known_rows or "new", ["same", "new"])
        taught, policy, notes = self._taught, self._policy.keeping(keep_last), []
        sources = list(sources_in(inputs, self._form, labels is not None))
        if ids is not None and (id_column is not None or len(sources) > 1):
            raise InputError("ids are for the inputs of one lesson, and take no id_column")
        for source in sources:
            columns = (_as_list(id_column) or policy.id_columns) if ids is None else ()
            how = self._reading(reading, columns)
            names = [*taught.classes, *policy.aliases] if taught else ()
            lesson = read_lesson(source, labels, how, taught and taught.form, names, ids)
            if id_column is not None and not lesson.has_ids:
                raise InputError("--id-column is for a table that has its own labels")
            policy = policy.identifying_by(lesson.id_columns)
            taught, more = after_lesson(taught or self._blank(lesson), lesson, policy, known_rows)
            notes += more
        return self._with(taught, notes, policy=policy)

    def forget(
        self,
        inputs: Any = None,
        labels: Any = None,
        *,
        classes: Any = (),
        ids: Any = (),
        before: Any = None,
        **reading: Any,
    ) -> Self:
        """Returns a model that never learnt some examples. If any is unknown, none is forgotten.

        Args:
            inputs: examples as `learn` takes them, or their names in `examples`.
            labels: those of a table's rows, if it does not hold them itself.
            classes: whole classes.
            ids: those that the examples were learnt with.
            before: a date or a time. All that was learnt before it is forgotten.
            **reading: as in `learn`.
        """
        gone = self._chosen(inputs, labels, classes, ids, before, reading)
        return self._with(self._learnt().without(gone), [f"Forgot {counted(len(gone))}."])

    def rename(self, old: Any, new: Any) -> Self:
        """Returns a model in which a class has another name. If that is a class, the two join.

        Later examples that have the old name count as the new. Renaming the old name to itself
        ends that.
        """
        taught, new = self._learnt(), checked_label(new)
        if spelling(old) == spelling(new) and spelling(old) in self._policy.aliases:
            policy = self._policy.renaming(old, new)
            return self._with(taught, [f"{old!r} may now name a class of its own."], policy=policy)
        index = required_index(taught.classes, old)
        if (other := index_of(taught.classes, new)) in (None, index):
            classes = [new if c == index else name for c, name in enumerate(taught.classes)]
            after, note = taught.with_classes(classes), f"Renamed {old!r} to {new!r}."
        else:
            examples = taught.examples.changed(np.flatnonzero(taught.examples.y == index), y=other)
            after = taught.refit(examples, taught.classes, taught.form)
            note = f"Joined {old!r} to {new!r}."
        return self._with(after, [note], policy=self._policy.renaming(old, new))

    def merge(self, *others: "Model", known_rows: str | None = None) -> Self:
        """Returns a model that has learnt the others' examples too, as `learn` would.

        They need the same backbone and method. Examples that they share count once, and where
        their labels differ, the later model's count. `known_rows` is as in `learn`.
        """
        require_one_of("known_rows", known_rows or "new", ["same", "new"])
        if odd := [other for other in others if not isinstance(other, Model)]:
            raise InputError(f"merge takes models, not {type(odd[0]).__name__}; see Model.load")
        first, *rest = [model for model in (self, *others) if model._taught] or [self]
        taught, policy, notes = first._taught, self._policy.merged(first._policy, ()), []
        for other in rest:
            assert taught
            policy = policy.merged(other._policy, taught.classes)
            taught, more = after_merging(taught, other._learnt(), policy, known_rows)
            # Again, as a class that the merge has emptied may now be one of the other's aliases.
            policy, notes = policy.merged(other._policy, taught.classes), notes + more
        for other in others:
            self._seen |= other._seen | self._seen
        return self._with(taught, notes, first._options, policy)

    def predict(self, inputs: Any, *, reject: float | None = None, **text: str) -> np.ndarray:
        """The likeliest labels, or None for an input whose `familiarity` is below `reject`.

        For a text table, the methods that predict also take `encoding`, `delimiter` and `decimal`.
        """
        return self._labels(*self._all_predictions(inputs, text, reject)[1:], reject)

    def predict_proba(self, inputs: Any, **text: str) -> np.ndarray:
        """The probability of each of `classes`, given that the input is of one of them."""
        return self._all_predictions(inputs, text)[1]

    def familiarity(self, inputs: Any, **text: str) -> np.ndarray:
        """How like its examples each input is. About 5% from known classes fall below 0.05."""
        return self._all_predictions(inputs, text)[2]

    def predictions(self, inputs: Any, *, reject: float | None = None, **text: str) -> Any:
        """A DataFrame with the columns `input`, `label`, `probability` and `familiarity`."""
        names, probabilities, familiarity = self._all_predictions(inputs, text, reject)
        columns = {"input": list(names), "label": self._labels(probabilities, familiarity, reject)}
        columns |= {"probability": probabilities.max(1), "familiarity": familiarity}
        return pd.DataFrame(columns)

    def inspect(self) -> Inspection:
        """Its classes and their accuracy, the pairs that it confuses, and likely wrong labels."""
        return inspected(self._learnt(), str(self))

    def export(self, path: StrPath) -> None:
        """Writes a `.onnx` or a `.jax` file that predicts without ccgjax.

        It warns if the file holds training rows.
        """
        taught = self._learnt()
        if storage.is_ours(Path(path).expanduser()):
            raise InputError(f"{path} is a model, which an export must not replace")
        for note in export(taught.fitted, path, taught.familiarity):
            warnings.warn(note, stacklevel=2)

    def save(self, path: StrPath) -> None:
        """Writes one file, in one step. It replaces a model, but nothing else.

        It refuses if another program has changed that file since this model was loaded from it.
        """
        stored = storage.as_stored(self._options, self._policy, self._taught)
        storage.write(Path(path).expanduser(), stored, self._seen)

    @classmethod
    def load(cls, path: StrPath, *, backbone: StrPath | None = None) -> Self:
        """Opens a saved model, which runs no code. `backbone` says where its weights are now."""
        model = cls()
        stored = storage.read(path := Path(path).expanduser(), model._seen)
        with damaged(path):
            model._options, model._policy, model._taught = storage.from_stored(stored)
        if backbone is None:
            return model
        taught = model._taught and relocated(model._taught, os.fspath(backbone))
        return model._with(taught, [], model._options | {"backbone": os.fspath(backbone)})

    def __getstate__(self) -> storage.Stored:
        arrays, about = storage.as_stored(self._options, self._policy, self._taught)
        return arrays, about | {"seen": {str(path): own for path, own in self._seen.items()}}

    def __setstate__(self, stored: storage.Stored) -> None:
        self._options, self._policy, self._taught = storage.from_stored(stored)
        self._notes = ()
        self._seen = {Path(path): own for path, own in stored[1].get("seen", {}).items()}

    def __str__(self) -> str:
        if not (taught := self._taught):
            return "A model that has learnt nothing."
        backbone, (right, scored) = taught.fitted.encoding.backbone, taught.score()
        size = f"{counted(len(taught.examples.y))} of {len(taught.classes):,} class"
        how = taught.method + (f" on {backbone.name}" if backbone else "")
        estimate = "It has too few examples to estimate its accuracy."
        if scored and len(taught.classes) > 1:
            estimate = f"Estimated accuracy: {right / scored:.1%}, from {scored:,} left out."
        return f"{size}{'es' * (len(taught.classes) > 1)}, by {how}. {estimate}"

    def __repr__(self) -> str:
        return f"<Model: {self}>"

    @property
    def _form(self) -> InputForm | None:
        return self._taught and self._taught.form

    def _with(
        self,
        taught: Taught | None,
        notes: Sequence[str],
        options: Mapping[str, Any] | None = None,
        policy: Policy | None = None,
    ) -> Self:
        for note in notes:
            if note.startswith(WARNING):
                warnings.warn(note.removeprefix(WARNING), stacklevel=3)
        model = type(self)()
        model._options, model._taught = dict(self._options if options is None else options), taught
        model._notes = tuple(note for note in notes if not note.startswith(WARNING))
        model._policy = (policy or self._policy).among(taught.classes if taught else ())
        model._seen = self._seen
        return model

    def _learnt(self) -> Taught:
        if not self._taught:
            raise InputError("this model has learnt nothing. Write `model = model.learn(...)`")
        return self._taught

    def _blank(self, lesson: Lesson) -> Taught:
        fitted = started(self._options, lesson)
        if fitted.settings["method"] == EXACT_METHOD:
            return Exact(fitted, Examples.none())
        with fitted.on_its_device():
            return Trained(fitted, Examples.none(), Trials.blank(fitted), self._options)

    def _chosen(
        self, inputs: Any, labels: Any, classes: Any, ids: Any, before: Any, reading: Any
    ) -> np.ndarray:
        """Returns the indices of the examples that `forget` is asked to drop."""
        taught = self._learnt()
        classes, ids = _as_list(classes), _as_list(ids)
        if inputs is None and before is None and not (classes or ids):
            raise InputError("name the examples or the classes to forget")
        known, indices = taught.examples, [required_index(taught.classes, c) for c in classes]
        gone = [np.flatnonzero(np.isin(known.y, indices))]
        if ids:
            gone.append(forgetting.with_ids(known, ids))
        if before is not None:
            gone.append(forgetting.learnt_before(known, before))
        by_name, inputs = forgetting.by_names(taught, inputs)
        read = [np.zeros(0, int)]
        if inputs is not None:
            how = self._reading(reading)
            names = [*taught.classes, *self._policy.aliases] if taught.is_table else None
            for source in sources_in(inputs, taught.form, labels is not None):
                lesson, taken = (
                    read_lesson(source, labels, how, taught.form, names),
                    np.concatenate(read),
                )
                read.append(forgetting.in_lesson(taught, lesson, self._policy, taken))
        found = np.concatenate(read)
        missing = forgetting.missing_from_folders(known, found, inputs)
        return np.unique(np.concatenate([*gone, by_name, found, missing]))

    def _requiring(self, options: Mapping[str, Any]) -> Self:
        """For a command that repeats the options with which the model was made."""
        if not (taught := self._taught):
            return self._with(None, [], checked_options(self._options | dict(options)))
        own = taught.fitted.settings
        asked = settings_for(self._options | dict(options), taught.form)
        for name in options:
            keys = ["method", "method.heads"] if name == "method" else [own.method.key(name)]
            if any(own[key] != asked[key] for key in keys if asked[key] is not None):
                raise InputError(f"the model was made with another {flag(name)}, which it keeps")
        return self

    def _reading(self, options: Mapping[str, Any], id_columns: Sequence[Any] = ()) -> ReadOptions:
        for name in options:
            require_one_of("argument", name, READING_OPTIONS)
        side = self._options.get("backbone_size", USUAL_SIZE)
        return ReadOptions.of(**options, mixed_size=side, square=True, id_columns=tuple(id_columns))

    def _predicting(
        self, inputs: Any, text: Mapping[str, Any], reject: float | None = None
    ) -> tuple[Iterable[str], Iterator[tuple[np.ndarray, np.ndarray]]]:
        """Each input's name, and in blocks its probabilities and familiarity."""
        taught = self._learnt()
        names, rows = taught.fitted.read(as_inputs(inputs, taught.form), text)
        if reject is not None:
            require_share("[]", reject=reject)
            if 0 < reject * (1 + (scored := taught.score()[1])) <= 1:
                message = f"with {counted(scored)} left out, no familiarity is below {reject}"
                warnings.warn(f"{message}, so nothing is rejected", stacklevel=4)
        order = in_order(taught.classes)
        return names, ((np.exp(p[:, order]), f) for p, f in taught.predictions(rows))

    def _all_predictions(
        self, inputs: Any, text: Mapping[str, Any], reject: float | None = None
    ) -> tuple[Iterable[str], np.ndarray, np.ndarray]:
        names, blocks = self._predicting(inputs, text, reject)
        probabilities, familiarity = map(np.concatenate, zip(*blocks, strict=True))
        return names, probabilities, familiarity

    def _labels(self, p: np.ndarray, familiarity: np.ndarray, reject: float | None) -> np.ndarray:
        labels = as_array(self.classes)[p.argmax(1)]
        return labels if reject is None else np.where(familiarity < reject, None, labels)  # type: ignore[arg-type]
