"""The model that people teach, correct, combine and ship."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from ccgjax.base import Learner
from ccgjax.checks import InputError, require_one_of, require_share
from ccgjax.common.files import damaged
from ccgjax.common.late import pd
from ccgjax.data.labels import as_array, checked_label, in_order, index_of, required_index, spelling
from ccgjax.data.notes import WARNING
from ccgjax.model import fitting, forgetting, storage, vectors
from ccgjax.model.estimates import estimate
from ccgjax.model.evaluation import Evaluation, evaluated
from ccgjax.model.examples import Examples
from ccgjax.model.inspection import Inspection, inspected
from ccgjax.model.learning import after_lesson, after_merging
from ccgjax.model.learnt import Learnt
from ccgjax.model.lessons import read_lesson, reading_for
from ccgjax.model.piles import drop_from_piles
from ccgjax.model.policy import Policy
from ccgjax.model.predicting import Answers, answers
from ccgjax.model.progress import counted, features_of
from ccgjax.model.recipe import Recipe, checked_options
from ccgjax.model.sources import as_inputs, sources_in

StrPath = str | os.PathLike[str]


class Model:
    """A classifier of photos, text or tables that keeps learning. Each change gives a new one.

    Inputs are a path or a list of paths; a DataFrame or an array; PIL images; or sentences.
    [Teach a model](../../how-to/model.md) is the guide.

    Args:
        method: by default `blend` for photos and text, and `committee` for tables. It may be your
            own function from `num_classes` to a `Learner`, [as for a
            run](../../how-to/own-method.md).
        backbone: by default dinov2-small for photos, and all-MiniLM-L6-v2 for text.
        **options: `keep_last`, as in `learn`; `shuffle=False`, to learn rows in their order; and
            `backbone_size` and the method's own options, as a run takes them.

    Examples:
        >>> model = ccgjax.Model("lda").learn([[0.0], [1.0], [8.0], [9.0]], list("aabb"))
        >>> model = model.rename("b", "far").forget([[0.0]], "a")
        >>> model.counts, model.predict([[7.0]]).tolist()
        ({'a': 1, 'far': 2}, ['far'])
    """

    __slots__ = ("_learnt", "_notes", "_options", "_policy", "_seen")

    def __init__(
        self,
        method: str | Callable[..., Learner[Any]] | None = None,
        backbone: StrPath | None = None,
        **options: Any,
    ) -> None:
        self._policy = Policy().keeping(options.pop("keep_last", None))
        self._options = checked_options({"method": method, "backbone": backbone, **options})
        self._learnt: Learnt | None = None
        self._notes: tuple[str, ...] = ()
        self._seen: storage.Versions = {}  # shared with every model that is made from this one

    @property
    def classes(self) -> tuple[Any, ...]:
        """The labels, sorted. They are the columns of `predict_proba`."""
        return tuple(self.counts)

    @property
    def counts(self) -> dict[Any, int]:
        """How many examples each class has."""
        if not (learnt := self._learnt):
            return {}
        counts = learnt.counts
        return {learnt.classes[c]: int(counts[c]) for c in in_order(learnt.classes)}

    @property
    def examples(self) -> Any:
        """A DataFrame of each example's `name`, `id`, `label`, `source` and time `learnt`.

        The one that was given last comes last. `forget` takes the names.
        """
        known = self._learnt.examples if self._learnt else Examples.none()
        columns = {
            "name": known.names(),
            "id": np.where(known.ids == "", None, known.ids),  # type: ignore[arg-type]
            "label": as_array(self._learnt.classes if self._learnt else [])[known.y],
            "source": np.array(known.sources, object)[known.source],
            "learnt": pd.to_datetime(known.time, utc=True),
        }
        return pd.DataFrame(columns).iloc[np.argsort(known.order)].reset_index(drop=True)

    @property
    def accuracy(self) -> float | None:
        """An estimate from about 1,000 examples, each left out in turn, or None with too few."""
        found = self._learnt and estimate(self._learnt)
        return found and found.accuracy

    @property
    def balanced_accuracy(self) -> float | None:
        """The same estimate, with each class counting alike however rare it is."""
        found = self._learnt and estimate(self._learnt)
        return found and found.balanced_accuracy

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
        learnt, policy, notes = self._learnt, self._policy.keeping(keep_last), []
        sources = list(sources_in(inputs, learnt and learnt.form, labels is not None))
        if ids is not None and (id_column is not None or len(sources) > 1):
            raise InputError("ids are for the inputs of one lesson, and take no id_column")
        for source in sources:
            columns = (forgetting.as_list(id_column) or policy.id_columns) if ids is None else ()
            how = reading_for(self._options, reading, columns)
            names = [*learnt.classes, *policy.aliases] if learnt else ()
            lesson = read_lesson(source, labels, how, learnt and learnt.form, names, ids)
            if id_column is not None and not lesson.has_ids:
                raise InputError("--id-column is for a table that has its own labels")
            policy = policy.identifying_by(lesson.id_columns)
            before = learnt or Recipe.for_inputs(self._options, lesson.form)
            learnt, more = after_lesson(before, lesson, policy, known_rows)
            notes += more
        return self._with(learnt, notes, policy=policy)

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
        request = forgetting.Request(inputs, labels, classes, ids, before, reading)
        gone = forgetting.chosen(learnt := self._required(), self._policy, request)
        rest = fitting.without(learnt, gone)
        drop_from_piles(learnt.classifier.encoding, learnt.examples.text_hashes()[gone])
        return self._with(rest, [f"Forgot {counted(len(gone))}."])

    def rename(self, old: Any, new: Any) -> Self:
        """Returns a model in which a class has another name. If that is a class, the two join.

        Later examples that have the old name count as the new. Renaming the old name to itself
        ends that.
        """
        learnt, new = self._required(), checked_label(new)
        if spelling(old) == spelling(new) and spelling(old) in self._policy.aliases:
            policy = self._policy.renaming(old, new)
            return self._with(learnt, [f"{old!r} may now name a class of its own."], policy=policy)
        index = required_index(learnt.classes, old)
        if (other := index_of(learnt.classes, new)) in (None, index):
            classes = [new if c == index else name for c, name in enumerate(learnt.classes)]
            after, note = fitting.renamed(learnt, classes), f"Renamed {old!r} to {new!r}."
        else:
            examples = learnt.examples.changed(np.flatnonzero(learnt.examples.y == index), y=other)
            after = fitting.refit(learnt.recipe, examples, learnt.classes, learnt.form)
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
        first, *rest = [model for model in (self, *others) if model._learnt] or [self]
        learnt, policy, notes = first._learnt, self._policy.merged(first._policy, ()), []
        for other in rest:
            assert learnt
            policy = policy.merged(other._policy, learnt.classes)
            learnt, more = after_merging(learnt, other._required(), policy, known_rows)
            # Again, as a class that the merge has emptied may now be one of the other's aliases.
            policy, notes = policy.merged(other._policy, learnt.classes), notes + more
        for other in others:
            self._seen |= other._seen | self._seen
        return self._with(learnt, notes, first._options, policy)

    def predict(
        self, inputs: Any, *, reject: float | None = None, priors: str | None = None, **text: str
    ) -> np.ndarray:
        """Returns the likeliest labels.

        Args:
            inputs: as `learn` takes them, but with no need for labels.
            reject: an input whose `familiarity` is below this gets None.
            priors: "observed" follows how often each class has come, and "uniform" counts all
                alike. By default they are observed, but uniform for photos.
            **text: a text table's `encoding`, `delimiter` and `decimal`.
        """
        found = Answers.joined(self._answers(inputs, text, reject, priors)[1])
        return found.labels(self._required(), reject)

    def predict_proba(self, inputs: Any, *, priors: str | None = None, **text: str) -> np.ndarray:
        """Returns the probability of each of `classes`, given that the input is of one of them."""
        return Answers.joined(self._answers(inputs, text, None, priors)[1]).probabilities

    def familiarity(self, inputs: Any, **text: str) -> np.ndarray:
        """Says how like its examples each input is. About 5% from known classes fall below 0.05."""
        return Answers.joined(self._answers(inputs, text)[1]).familiarity

    def predictions(
        self, inputs: Any, *, reject: float | None = None, priors: str | None = None, **text: str
    ) -> Any:
        """Returns a DataFrame of each `input`, its `label`, `probability` and `familiarity`."""
        names, pieces = self._answers(inputs, text, reject, priors)
        found = Answers.joined(pieces)
        columns = {"input": list(names), "label": found.labels(self._required(), reject)}
        columns |= {"probability": found.probabilities.max(1), "familiarity": found.familiarity}
        return pd.DataFrame(columns)

    def embed(self, inputs: Any, **text: str) -> np.ndarray:
        """Returns each input's features: its embedding, and then any columns, scaled."""
        return vectors.embedded(self._required(), self._features(inputs, text)[1])

    def neighbours(self, inputs: Any, n: int = 5, **text: str) -> Any:
        """Finds the `n` learnt examples nearest to each input, which show why it gets its label.

        The result is a DataFrame of the `input`, the `neighbour`'s name, its `label` and its
        `distance`. It is indexed by the input's place among the inputs.
        """
        return vectors.neighbours(self._required(), *self._features(inputs, text), n)

    def suggest(self, inputs: Any, n: int = 20, **text: str) -> Any:
        """Chooses `n` unlabelled inputs to label next, even before it has learnt any.

        They are doubtful or unfamiliar, unlike each other, and not yet learnt. The result is a
        DataFrame of the `input`, its `predicted` label, `probability` and `familiarity`. It is
        indexed by place among the inputs. Their embeddings stay in the cache for the next round.
        """
        from ccgjax.model.suggesting import suggested  # imported late, as it needs pandas

        return suggested(self._learnt, self._options, inputs, n, text)

    def evaluate(
        self,
        inputs: Any,
        labels: Any = None,
        *,
        priors: str | None = None,
        known_rows: str | None = None,
        **reading: Any,
    ) -> Evaluation:
        """Scores labelled examples, and leaves out any that it has learnt.

        Args:
            inputs: as `learn` takes them. If they have a test set, only that is scored.
            labels: as in `learn`.
            priors: as in `predict`.
            known_rows: "new" scores even those that equal learnt examples.
            **reading: as in `learn`.
        """
        require_one_of("known_rows", known_rows or "new", ["same", "new"])
        learnt, policy = self._required(), self._policy
        how = reading_for(self._options, reading)
        names = [*learnt.classes, *policy.aliases]
        lessons = (
            read_lesson(source, labels, how, learnt.form, names, to_score=True)
            for source in sources_in(inputs, learnt.form, labels is not None)
        )
        evaluation, cautions = evaluated(learnt, policy, lessons, priors, known_rows)
        for caution in cautions:
            warnings.warn(caution, stacklevel=2)
        return evaluation

    def inspect(self) -> Inspection:
        """Gives each class's accuracy, the pairs that it confuses, and likely wrong labels."""
        return inspected(self._required(), str(self))

    def export(self, path: StrPath, *, priors: str | None = None) -> None:
        """Writes a `.onnx` or a `.jax` file that predicts without ccgjax, with JSON beside it.

        It warns if the file holds training rows. `priors` is as in `predict`.
        """
        from ccgjax.model.export import export_model  # imported late, as few commands need it

        if storage.is_ours(Path(path).expanduser()):
            raise InputError(f"{path} is a model, which an export must not replace")
        for note in export_model(self._required(), path, priors):
            warnings.warn(note, stacklevel=2)

    def save(self, path: StrPath) -> None:
        """Writes one file, in one step. It replaces a model, but nothing else.

        It refuses if another program has changed that file since this model was loaded from it.
        """
        stored = storage.as_stored(self._options, self._policy, self._learnt)
        storage.write(Path(path).expanduser(), stored, self._seen)

    @classmethod
    def load(cls, path: StrPath, *, backbone: StrPath | None = None, trust: bool = False) -> Self:
        """Opens a saved model.

        Args:
            path: its file.
            backbone: where its weights are now, if they have moved.
            trust: run the code of a method that it names, even if you have not imported that.
        """
        model = cls()
        stored = storage.read(path := Path(path).expanduser(), model._seen)
        with damaged(path):
            model._options, model._policy, model._learnt = storage.from_stored(stored, path, trust)
        if backbone is None:
            return model
        if not model._learnt:
            return model._with(None, [], model._options | {"backbone": os.fspath(backbone)})
        return model._with_recipe(model._learnt.recipe.relocated(os.fspath(backbone)))

    def __getstate__(self) -> storage.Stored:
        arrays, about = storage.as_stored(self._options, self._policy, self._learnt)
        return arrays, about | {"seen": {str(path): own for path, own in self._seen.items()}}

    def __setstate__(self, stored: storage.Stored) -> None:
        self._options, self._policy, self._learnt = storage.from_stored(stored, "it", trust=True)
        self._notes = ()
        self._seen = {Path(path): own for path, own in stored[1].get("seen", {}).items()}

    def __str__(self) -> str:
        if not (learnt := self._learnt):
            return "A model that has learnt nothing."
        backbone, count = learnt.classifier.encoding.backbone, len(learnt.classes)
        size = (
            f"{counted(len(learnt.examples.y))} of {count:,} {'class' if count == 1 else 'classes'}"
        )
        how = learnt.recipe.method + (f" on {backbone.name}" if backbone else "")
        if count == 1:
            return f"{size}, by {how}. It needs a second class to tell anything apart."
        found = estimate(learnt)
        return f"{size}, by {how}. {found or 'It has too few examples to estimate its accuracy.'}"

    def __repr__(self) -> str:
        return f"<Model: {self}>"

    def _with(
        self,
        learnt: Learnt | None,
        notes: Sequence[str],
        options: Mapping[str, Any] | None = None,
        policy: Policy | None = None,
    ) -> Self:
        for note in notes:
            if note.startswith(WARNING):
                warnings.warn(note.removeprefix(WARNING), stacklevel=3)
        model = type(self)()
        model._options, model._learnt = dict(self._options if options is None else options), learnt
        model._notes = tuple(note for note in notes if not note.startswith(WARNING))
        model._policy = (policy or self._policy).among(learnt.classes if learnt else ())
        model._seen = self._seen
        return model

    def _required(self) -> Learnt:
        if not self._learnt:
            raise InputError("this model has learnt nothing. Write `model = model.learn(...)`")
        return self._learnt

    def _with_recipe(self, recipe: Recipe) -> Self:
        """Changes what leaves the state as it is, such as where the backbone lies."""
        learnt = self._required()
        classifier = learnt.classifier.replaced(encoding=recipe.encoding).with_settings(
            recipe.settings
        )
        return self._with(
            learnt.replaced(classifier=classifier, options=recipe.options), [], recipe.options
        )

    def _requiring(self, options: Mapping[str, Any]) -> Self:
        """Takes a command's options. All but the priors must be those that it was made with."""
        if not (learnt := self._learnt):
            return self._with(None, [], checked_options(self._options | dict(options)))
        recipe, options = learnt.recipe, dict(options)
        priors = options.pop("priors", None) if recipe.settings.is_exact else None
        recipe.require_options(options)
        if not priors:
            return self
        options = checked_options({**recipe.options, "priors": priors})
        return self._with_recipe(
            Recipe(options, recipe.settings.overridden(priors=priors), recipe.encoding)
        )

    def _features(
        self, inputs: Any, text: Mapping[str, Any]
    ) -> tuple[Iterable[str], Iterator[np.ndarray]]:
        classifier = self._required().classifier
        names, rows = classifier.read(as_inputs(inputs, classifier.encoding.form), text)
        return names, features_of(classifier.encoding, rows)

    def _answers(
        self,
        inputs: Any,
        text: Mapping[str, Any],
        reject: float | None = None,
        priors: str | None = None,
    ) -> tuple[Iterable[str], Iterator[Answers]]:
        """Returns each input's name, and the answers in pieces. Mistakes are raised at once."""
        learnt, (names, features) = self._required(), self._features(inputs, text)
        if reject is not None:
            require_share("[]", reject=reject)
            scored = found.scored if (found := estimate(learnt)) else 0
            if 0 < reject * (1 + scored) <= 1:
                message = f"with {counted(scored)} left out, no familiarity is below {reject}"
                warnings.warn(f"{message}, so nothing is rejected", stacklevel=3)
        return names, answers(learnt, features, priors)
