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
from ccgjax.data.forms import WARNING, InputForm, Reading
from ccgjax.data.inputs import is_a_path
from ccgjax.data.sources import reading_of
from ccgjax.model import storage
from ccgjax.model.classes import as_array, checked_label, in_order, index_of, required_index
from ccgjax.model.exact import Exact
from ccgjax.model.export import export
from ccgjax.model.inspection import Inspection, inspected
from ccgjax.model.lessons import READING_OPTIONS, read_lesson
from ccgjax.model.sources import as_inputs, sources_in
from ccgjax.model.starting import checked_options, relocated, settings_for, started
from ccgjax.model.taught import Taught, counted
from ccgjax.nets.backbones import USUAL_SIZE
from ccgjax.settings.options import flag

StrPath = str | os.PathLike[str]


class Model:
    """A classifier of photos, text or tables that keeps learning. Each change gives a new one.

    Inputs are a path or a list of paths; a DataFrame or an array; PIL images; or sentences.
    [Teach a model](../../how-to/model.md) is the guide.

    Args:
        method: by default `blend` for photos and text, and `committee` for tables.
        backbone: by default dinov2-small for photos, and all-MiniLM-L6-v2 for text.
        **options: `backbone_size`, and the method's own, as a run takes them.

    Examples:
        >>> model = ccgjax.Model("lda").learn([[0.0], [1.0], [8.0], [9.0]], list("aabb"))
        >>> model = model.rename("b", "far").forget([[0.0]], "a")
        >>> model.counts, model.predict([[7.0]]).tolist()
        ({'a': 1, 'far': 2}, ['far'])
    """

    __slots__ = ("_notes", "_options", "_taught")

    def __init__(
        self, method: str | None = None, backbone: StrPath | None = None, **options: Any
    ) -> None:
        given = {"method": method, "backbone": backbone and os.fspath(backbone), **options}
        self._options = checked_options(given)
        self._taught: Taught | None = None
        self._notes: tuple[str, ...] = ()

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
    def accuracy(self) -> float | None:
        """Estimated from up to 1,000 examples, each left out in turn. None with too few."""
        right, scored = self._taught.score() if self._taught else (0, 0)
        return right / scored if scored else None

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on the change that gave this model, such as how many examples were new."""
        return self._notes

    def learn(
        self, inputs: Any, labels: Any = None, *, known_rows: str | None = None, **reading: Any
    ) -> Self:
        """A model that has learnt these examples too.

        A photo or a sentence that it knows is not learnt again, but takes its new label. A table's
        file that comes again adds only its new rows.

        Args:
            inputs: the examples.
            labels: one for each input, or one for all. A table or a folder may hold its own.
            known_rows: a table's rows that equal known ones are the "same" examples, or "new".
            **reading: the options of `ccgjax.data.load`, such as `label` for a table's column.
        """
        require_one_of("known_rows", known_rows or "new", ["same", "new"])
        taught, notes = self._taught, []
        for source in sources_in(inputs, self._form, labels is not None):
            how = self._reading(reading, taught)
            lesson = read_lesson(source, labels, how, taught.classes if taught else ())
            taught, more = (taught or started(self._options, lesson)).after(lesson, known_rows)
            notes += more
        return self._with(taught, notes)

    def forget(
        self, inputs: Any = None, labels: Any = None, *, classes: Any = (), **reading: Any
    ) -> Self:
        """A model that never learnt these examples, nor any of these classes.

        The arguments are as in `learn`, but only a table's rows need their labels. A name that
        `inspect` gives works too. If any example or class is unknown, none is forgotten.
        """
        taught = self._exact("forget")
        names = [classes] if np.isscalar(classes) else list(classes)
        if inputs is None and not names:
            raise InputError("name the examples or the classes to forget")
        indices = [required_index(taught.classes, name) for name in names]
        gone = [np.flatnonzero(np.isin(taught.examples.y, indices))]
        inputs = list(inputs) if isinstance(inputs, Iterator) else inputs
        items = inputs if isinstance(inputs, list | tuple) else [inputs]
        if items and all(map(is_a_path, items)):
            absent = [item for item in items if not os.path.exists(item)]  # noqa: PTH110 (never raises)
            by_name = {item: found for item in absent if len(found := taught.named(item))}
            gone += by_name.values()
            if by_name:
                inputs = [item for item in items if item not in by_name] or None
        if inputs is not None:
            how, known = self._reading(reading, taught), taught.classes if taught.is_table else None
            for source in sources_in(inputs, taught.form, labels is not None):
                lesson = read_lesson(source, labels, how, known)
                gone.append(taught.found(lesson, np.concatenate(gone)))
        every = np.unique(np.concatenate(gone))
        return self._with(taught.without(every), [f"Forgot {counted(len(every))}."])

    def rename(self, old: Any, new: Any) -> Self:
        """A model in which a class has another name. If that is a class already, the two join."""
        taught = self._learnt()
        index, new = required_index(taught.classes, old), checked_label(new)
        if (other := index_of(taught.classes, new)) in (None, index):
            classes = [new if c == index else name for c, name in enumerate(taught.classes)]
            return self._with(taught.with_classes(classes), [f"Renamed {old!r} to {new!r}."])
        exact = self._exact("join classes")
        examples = exact.examples.changed(np.flatnonzero(exact.examples.y == index), y=other)
        joined = exact.afresh(examples, exact.classes, exact.form)
        return self._with(joined, [f"Joined {old!r} to {new!r}."])

    def merge(self, *others: "Model") -> Self:
        """A model that has learnt the others' examples too. Those that they share count once.

        They need the same backbone and method. Where labels differ, the later model's count.
        """
        if odd := [other for other in others if not isinstance(other, Model)]:
            raise InputError(f"merge takes models, not {type(odd[0]).__name__}; see Model.load")
        first, *rest = [model for model in (self, *others) if model._taught] or [self]
        taught, notes = first._taught, []
        for other in rest:
            first._exact("merge")
            assert isinstance(taught, Exact)
            taught, more = taught.merged(other._exact("merge"))
            notes += more
        return self._with(taught, notes, first._options)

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
        """Writes one file, in one step. It replaces a model, but nothing else."""
        storage.write(Path(path).expanduser(), self.__getstate__())

    @classmethod
    def load(cls, path: StrPath, *, backbone: StrPath | None = None) -> Self:
        """Opens a saved model, which runs no code. `backbone` says where its weights are now."""
        model, stored = cls(), storage.read(path := Path(path).expanduser())
        with damaged(path):
            model.__setstate__(stored)
        if backbone is None:
            return model
        taught = model._taught and relocated(model._taught, os.fspath(backbone))
        return model._with(taught, [], model._options | {"backbone": os.fspath(backbone)})

    def __getstate__(self) -> storage.Stored:
        return storage.as_stored(self._options, self._taught)

    def __setstate__(self, stored: storage.Stored) -> None:
        self._options, self._notes = stored[1]["options"], ()
        self._taught = storage.from_stored(*stored)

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
        self, taught: Taught | None, notes: Sequence[str], options: Mapping[str, Any] | None = None
    ) -> Self:
        for note in notes:
            if note.startswith(WARNING):
                warnings.warn(note.removeprefix(WARNING), stacklevel=3)
        model = type(self)()
        model._options, model._taught = dict(self._options if options is None else options), taught
        model._notes = tuple(note for note in notes if not note.startswith(WARNING))
        return model

    def _learnt(self) -> Taught:
        if not self._taught:
            raise InputError("this model has learnt nothing. `learn` returns the model that has")
        return self._taught

    def _exact(self, edit: str) -> Exact:
        if not isinstance(taught := self._learnt(), Exact):
            raise InputError(f"nothing has changed. {taught.cannot(edit)}")
        return taught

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

    def _reading(self, options: Mapping[str, Any], taught: Taught | None) -> Reading:
        for name in options:
            require_one_of("argument", name, READING_OPTIONS)
        side = self._options.get("backbone_size", USUAL_SIZE)
        form = taught and taught.form
        return reading_of(**options)._replace(
            like=form, growing=bool(form), mixed_size=side, square=True
        )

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
