"""From a run's settings to a prepared stream for each seed."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ccgjax.checks import InputError
from ccgjax.common.files import damaged
from ccgjax.data import Dataset, Stream, with_boundaries, with_epochs
from ccgjax.data.forms import Expected, InputForm
from ccgjax.data.notes import WARNING, look_alikes
from ccgjax.data.readers.options import MIXED_SIZE, ReadOptions
from ccgjax.data.sources import read, reconcile
from ccgjax.data.split import Split
from ccgjax.migrations.runs import EARLIER_READINGS
from ccgjax.model.classifier import FittedClassifier
from ccgjax.model.encoding import Encoding
from ccgjax.runs.learnt import held_out_stream, read_learnt, without_learnt_tests
from ccgjax.runs.manifest import has_begun, read_manifest
from ccgjax.runs.prequential import in_stored_order
from ccgjax.runs.split import held_out_rows, with_stored_split
from ccgjax.runs.staleness import has_data
from ccgjax.runs.unseen_classes import relabelled, without_unseen_classes
from ccgjax.settings.experiment import Experiment
from ccgjax.settings.importing import find_object
from ccgjax.settings.options import flag, parameters_of
from ccgjax.settings.resolve import Settings

_NEED_DATA = """data test label ignore categorical header image_size task_column task_folders
encoding delimiter decimal keep sheet class_level per_class imbalance label_noise outliers
text_column"""


class RunData(NamedTuple):
    """
    Attributes:
        identity: the data's `classes` and `fingerprint`, by which a change is noticed.
        held_out: as in `held_out_rows`.
        earlier_tests: those of a continued run's old classes.
        learnt: the hashes of a user's rows that the model has learnt once the run has ended.
        held_out_streams: to learn after each seed is scored, if its held-out rows are to be.
    """

    streams: dict[int, Stream]
    encoding: Encoding
    identity: dict[str, Any]
    held_out: np.ndarray | None
    earlier_tests: dict[int, Split]
    learnt: np.ndarray | None
    held_out_streams: dict[int, Stream]


def identify(settings: Settings, begun: Path, given: Dataset | None = None) -> dict[str, Any]:
    """What shows whether a run's data has changed. It builds no learner, and computes nothing."""
    like = None
    if source := settings["continue_from"]:
        like = InputForm.from_json(read_manifest(Path(source))["encoding"]["form"])
    return _identity(settings.experiment, _source(settings, given, like, begun)[0])


def run_data(
    settings: Settings, given: Dataset | None, earlier: Mapping[int, FittedClassifier], begun: Path
) -> RunData:
    experiment, first = settings.experiment, settings.experiment.seeds[0]
    before = earlier.get(first)
    like, known = (before.encoding.form, before.problem.classes) if before else (None, ())
    data, streams, held_out = _source(settings, given, like, begun)
    identity, outliers, hashes = _identity(experiment, data), None, None
    if experiment.has_own_data() and not streams:
        source = experiment.continue_from
        data, hashes = without_learnt_tests(data, read_learnt(Path(source) if source else None))
    learns_held_out = held_out is not None and experiment.teaches_a_model()
    if has_begun(begun):
        learns_held_out &= read_manifest(begun).get("learns_held_out", False)
    for text in _warnings(data, before):
        warnings.warn(text, stacklevel=1)
    if experiment.outlier_data:
        outliers = read(experiment.outlier_data, None, ReadOptions(), Expected(data.form))

    # A stream that changes the inputs needs them raw, and a backbone embeds only those in use.
    changes_inputs = experiment.setting in ("permuted", "rotated", "own")
    # But sentences can be changed only once they are vectors.
    embeds_first = data.form.is_text and (changes_inputs or experiment.outliers)
    if changes_inputs and not embeds_first:
        streams = streams or _streams(experiment, data, known, outliers)
    source = streams[first].data if streams else data
    if has_begun(begun) and has_data(begun, identity) and _encodes_alike(settings, begun):
        with damaged(begun / "run.json"):
            encoding = Encoding.from_json(read_manifest(begun)["encoding"])
    elif before:
        encoding = before.encoding_after(source.form, source.train)
    else:
        encoding = Encoding.fit(settings, source.form, source.train)
    if encoding.backbone and experiment.per_class and not before and not embeds_first:
        streams = streams or _streams(experiment, data, known, outliers)
    if streams:
        streams = {seed: s.replaced(data=encoding.apply(s.data)) for seed, s in streams.items()}
    else:
        data = encoding.apply(data)
        streams = _streams(experiment, data, known, outliers and encoding.apply(outliers))

    earlier_tests, held_out_streams = {}, {}
    for seed, stream in streams.items():
        if experiment.epochs:
            order = None if experiment.setting == "as-given" else seed
            stream = with_epochs(stream, experiment.epochs, seed=order)
        if old := earlier.get(seed):
            if stream.task_labels != old.problem.task_labels:
                raise InputError(
                    f"{experiment.continue_from} and the {experiment.setting} setting differ in "
                    "whether they have task labels"
                )
            stream = stream.after(old.problem.classes, len(old.problem.tasks))
            # Tuning must not see the test set.
            if not (experiment.validation or changes_inputs or experiment.setting == "prequential"):
                test = relabelled(data.test, data, old.problem.classes)
                earlier_tests[seed] = test._replace(task=None)
        stream = with_boundaries(stream) if settings.needs_boundaries else stream
        if hashes and hashes.train is not None and experiment.teaches_a_model():
            stream = stream.with_repeats(hashes.train, hashes.before)
        if learns_held_out:
            held_out_streams[seed] = held_out_stream(stream, seed)
        arrange = settings.method.arrange
        streams[seed] = arrange(stream, seed=seed) if arrange else stream
    learnt = hashes.after if hashes else None
    return RunData(streams, encoding, identity, held_out, earlier_tests, learnt, held_out_streams)


def _source(
    settings: Settings, given: Dataset | None, like: InputForm | None, begun: Path
) -> tuple[Dataset, dict[int, Stream] | None, np.ndarray | None]:
    """The data as it is read, the streams if they bring it, and the rows that were held out."""
    experiment = settings.experiment

    def checked(data: Dataset, like: InputForm | None) -> Dataset:
        data = _checked(experiment.stream or experiment.data, data, like)
        prequential = experiment.setting == "prequential"
        return in_stored_order(data, experiment.validation) if prequential else data

    def read_by(
        reading: ReadOptions, expected: Expected
    ) -> tuple[Dataset, None, np.ndarray | None]:
        data = with_stored_split(_read(experiment, given, reading, expected), begun)
        return checked(data, expected.form), None, held_out_rows(data)

    if streams := _users_streams(experiment):
        return checked(streams[experiment.seeds[0]].data, like), streams, None
    reading = experiment.reading(settings["backbone_size"] or MIXED_SIZE)
    reading = reading._replace(square=bool(settings["backbone"]))
    expected = Expected(like, growing=like is not None)
    if has_begun(begun) and experiment.has_own_data() and given is None:
        # A run goes on reading its files as it began to, whatever a reader would choose today.
        stored = Expected(InputForm.from_json(read_manifest(begun)["encoding"]["form"]))
        earlier = [(reading._replace(**options), stored) for options in EARLIER_READINGS]
        for attempt in [(reading, expected), *earlier]:
            with contextlib.suppress(InputError):
                found = read_by(*attempt)
                if has_data(begun, _identity(experiment, found[0])):
                    return found
    return read_by(reading, expected)


def _identity(experiment: Experiment, data: Dataset) -> dict[str, Any]:
    """A user's stream may make classes of its own, so there the fingerprint alone decides."""
    classes = {} if experiment.stream else {"classes": list(data.classes)}
    return classes | {"fingerprint": _fingerprint(experiment, data)}


def _encodes_alike(settings: Settings, begun: Path) -> bool:
    """If not, the folder holds another run, which claiming it will say."""
    stored = read_manifest(begun)["settings"]
    return all(stored.get(name) == settings[name] for name in ("backbone", "standardise"))


def _read(
    experiment: Experiment, given: Dataset | None, reading: ReadOptions, expected: Expected
) -> Dataset:
    if given is None:
        return read(experiment.data, experiment.test, reading, expected)
    if experiment.test:
        raise InputError("--test goes with a path, but a Dataset has its own test set")
    reading.refuse("a Dataset")
    return given


def _checked(name: str, data: Dataset, like: InputForm | None) -> Dataset:
    if odd := [c for c in data.classes if not isinstance(c, str | int | float)]:
        raise InputError(f"a run folder holds labels that are text or numbers, not {odd[0]!r}")
    return reconcile(name, data, like)


def _warnings(data: Dataset, before: FittedClassifier | None) -> Iterator[str]:
    yield from (note.removeprefix(WARNING) for note in data.notes if note.startswith(WARNING))
    if before:
        own = look_alikes(data.classes)
        for pair in look_alikes(dict.fromkeys([*data.classes, *before.problem.classes])):
            if pair not in own:
                yield f"with the earlier run's, the labels {pair} count as two classes."
        if len(data.form.shape) == 1:  # new classes may well have values of their own
            known = relabelled(data.train, data, before.problem.classes)
            yield from before.column_warnings(known.sample().inputs(), to_learn=True)


def _streams(
    experiment: Experiment, data: Dataset, known: Any, outliers: Dataset | None
) -> dict[int, Stream]:
    new = without_unseen_classes(data, known)
    if order := experiment.class_order:
        gone = {*map(str, (*known, *data.classes))} - {*map(str, new.classes)}
        order = tuple(label for label in order if label not in gone)
        experiment = dataclasses.replace(experiment, class_order=order)
    build = (
        (lambda sample, seed: _call(experiment, seed, data=sample))
        if experiment.stream
        else experiment.stream_of
    )
    return {seed: build(experiment.sample(new, seed, outliers), seed) for seed in experiment.seeds}


def _users_streams(experiment: Experiment) -> dict[int, Stream] | None:
    """Those of a --stream that brings its own data."""
    if not experiment.stream:
        return None
    found = find_object(experiment.stream)
    if callable(found) and "data" in parameters_of(found):
        return None
    for name in sorted(experiment.changed().keys() & set(_NEED_DATA.split())):
        raise InputError(f"{flag(name)} does not apply, as {experiment.stream} brings its own data")
    streams = {seed: _call(experiment, seed) for seed in experiment.seeds}
    if experiment.validation is None:
        return streams
    return {seed: s.validation(experiment.validation, seed=seed) for seed, s in streams.items()}


def _call(experiment: Experiment, seed: int, **data: Dataset) -> Stream:
    stream = find_object(name := str(experiment.stream))
    if callable(stream):
        offered = data | {"seed": seed, "batch_size": experiment.batch_size}
        for key, parameter in parameters_of(stream).items():
            if key not in offered and parameter.default is parameter.empty:
                raise InputError(
                    f"{name} needs {key}, but a run gives only data, seed and batch_size"
                )
        stream = stream(**{key: offered[key] for key in parameters_of(stream) if key in offered})
    if not isinstance(stream, Stream):
        raise InputError(f"{name} must give a ccgjax.data.Stream, not {type(stream).__name__}")
    if stream.batch_size != experiment.batch_size:
        raise InputError(
            f"{name} gives batches of {stream.batch_size}, but --batch-size is "
            f"{experiment.batch_size}; let it take batch_size, or set that flag to match"
        )
    return stream


def _fingerprint(experiment: Experiment, data: Dataset) -> str:
    """The same for every seed, so that a report can tell whether two runs had the same data."""
    found = find_object(experiment.stream) if experiment.stream else None
    if callable(found) and "data" not in parameters_of(found):
        return _call(experiment, 0).fingerprint()
    return found.fingerprint() if isinstance(found, Stream) else data.fingerprint()
