"""From a run's settings to a prepared stream for each seed."""

import dataclasses
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ccgjax.checks import InputError
from ccgjax.data import Dataset, Stream, with_epochs
from ccgjax.data.dataset import Split
from ccgjax.data.forms import MIXED_SIZE, WARNING, InputForm, Reading, look_alikes
from ccgjax.data.sources import read, reconcile
from ccgjax.runs.column_scales import sample_rows
from ccgjax.runs.column_warnings import suspicious_columns
from ccgjax.runs.experiment import Experiment
from ccgjax.runs.importing import find_object
from ccgjax.runs.options import flag, parameters_of
from ccgjax.runs.preparation import InputOptions, Preparation
from ccgjax.runs.prequential import in_stored_order
from ccgjax.runs.settings import Settings
from ccgjax.runs.stored import StoredRun
from ccgjax.runs.unseen_classes import relabelled, without_unseen_classes

_NEED_DATA = """data test label ignore categorical header image_size task_column task_folders
encoding delimiter decimal per_class imbalance label_noise outliers"""


class RunData(NamedTuple):
    """`about` goes in run.json. `earlier_tests` covers a continued run's old classes."""

    streams: dict[int, Stream]
    about: dict[str, Any]
    earlier_tests: dict[int, Split]


def run_data(settings: Settings, data: Dataset | None, earlier: Mapping[int, StoredRun]) -> RunData:
    experiment, inputs, seeds = (
        settings.experiment,
        InputOptions.of(settings),
        settings.experiment.seeds,
    )
    before = earlier.get(seeds[0])
    like, known = (before.form, before.problem.classes) if before else (None, ())
    streams = _users_streams(experiment)
    if streams is None:
        data = _read(experiment, data, experiment.reading(inputs.backbone_size or MIXED_SIZE, like))
    else:
        data = streams[seeds[0]].data
    data = _checked(experiment.stream or experiment.data, data, like)
    for text in _warnings(data, before):
        warnings.warn(text, stacklevel=1)
    outliers, prequential = None, experiment.setting == "prequential"
    if prequential:
        data = in_stored_order(data, experiment.validation)
    if experiment.outlier_data:
        outliers = read(experiment.outlier_data, None, Reading(like=data.form))

    # A stream that changes the inputs needs them raw, and a backbone embeds only those in use.
    changes_inputs = experiment.setting in ("permuted", "rotated", "own")
    if changes_inputs:
        streams = streams or _streams(experiment, data, known, outliers)
    source = streams[seeds[0]].data if streams else data
    preparation = before.preparation if before else Preparation.fit(inputs, source)
    about = {
        "classes": list(source.classes),
        "fingerprint": _fingerprint(experiment, data),
        "form": source.form.as_json(),
        "preparation": preparation._asdict(),
    }
    if preparation.weights and experiment.per_class and not before:
        streams = streams or _streams(experiment, data, known, outliers)
    if streams:
        streams = {
            k: s.replaced(data=preparation.apply(inputs, s.data)) for k, s in streams.items()
        }
    else:
        data = preparation.apply(inputs, data)
        streams = _streams(
            experiment, data, known, outliers and preparation.apply(inputs, outliers)
        )

    earlier_tests = {}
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
            if experiment.validation is None and not changes_inputs and not prequential:
                earlier_tests[seed] = relabelled(data.test, data, old.problem.classes)._replace(
                    task=None
                )
        arrange = settings.method.arrange
        streams[seed] = arrange(stream, seed=seed) if arrange else stream
    return RunData(streams, about, earlier_tests)


def _read(experiment: Experiment, given: Dataset | None, reading: Reading) -> Dataset:
    if given is None:
        return read(experiment.data, experiment.test, reading)
    if experiment.test:
        raise InputError("--test goes with a path, but a Dataset has its own test set")
    reading.refuse("a Dataset")
    return given


def _checked(name: str, data: Dataset, like: InputForm | None) -> Dataset:
    if odd := [c for c in data.classes if not isinstance(c, str | int | float)]:
        raise InputError(f"a run folder holds labels that are text or numbers, not {odd[0]!r}")
    return reconcile(name, data, like)


def _warnings(data: Dataset, before: StoredRun | None) -> Iterator[str]:
    yield from (note.removeprefix(WARNING) for note in data.notes if note.startswith(WARNING))
    yield from suspicious_columns(data)
    if before:
        own = look_alikes(data.classes)
        for pair in look_alikes(dict.fromkeys([*data.classes, *before.problem.classes])):
            if pair not in own:
                yield f"with the earlier run's, the labels {pair} count as two classes."
        if len(data.form.shape) == 1:
            yield from before.preparation.range_warnings(sample_rows(data), data.form)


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
    for name in sorted(experiment.given().keys() & set(_NEED_DATA.split())):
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
