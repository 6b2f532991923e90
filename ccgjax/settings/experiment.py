"""The options that choose a run's data, its stream and its scoring."""

import dataclasses
import functools
from typing import Any, Literal, NamedTuple

import numpy as np

from ccgjax import data as streams
from ccgjax.checks import InputError, require_at_least
from ccgjax.data import Dataset, Stream
from ccgjax.data.readers.options import MIXED_SIZE, ReadOptions
from ccgjax.data.sources import is_path
from ccgjax.settings.options import OptionClass, flag, parameters_of

Setting = Literal[
    "disjoint",
    "window",
    "class-incremental",
    "si-blurry",
    "shuffled",
    "as-given",
    "prequential",
    "permuted",
    "rotated",
    "by-task",
    "own",
]
# Each setting's function, and the options that it takes beyond those that all do.
_SETTINGS: dict[str | None, tuple[Any, set[str]]] = {
    "disjoint": (streams.disjoint, {"tasks", "task_sizes", "class_order", "class_seed"}),
    "class-incremental": (
        streams.class_incremental,
        {"tasks", "task_sizes", "class_order", "class_seed", "blur"},
    ),
    "si-blurry": (streams.si_blurry, {"tasks", "disjoint_share", "blurred_share"}),
    "window": (streams.window, {"window", "wrap", "class_order", "class_seed"}),
    "shuffled": (streams.shuffled, set()),
    "as-given": (streams.as_given, set()),
    "prequential": (streams.as_given, set()),
    "permuted": (streams.permuted, {"tasks", "task_labels"}),
    "rotated": (streams.rotated, {"tasks", "task_labels"}),
    "by-task": (streams.by_task, {"task_labels"}),
    "own": (None, {"stream"}),
}
# A prequential run scores the very rows that it learns, once each.
_NOT_PREQUENTIAL = {"test", "epochs", "eval_steps", "label_noise", "outliers", "outlier_data"}


class Schedule(NamedTuple):
    """The steps after which a run is scored. Those that end a task give a row of its matrix."""

    rows: set[int]
    points: set[int]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Experiment(OptionClass):
    """What a run learns from, and when it is scored.

    Attributes:
        data: digits, cifar10, cifar100, miniimagenet, a TFDS name, or your own file or folder.
        test: a path to the test set (default: hold out a fifth).
        label: a table's labels: a name, or a position from 0 (default: last).
        ignore: columns to leave out.
        keep: columns to learn from, though they look like identifiers or times.
        categorical: columns whose numbers are categories.
        header: whether a table's first row has names (default: work it out).
        encoding: of a text table (default: UTF-8, UTF-16 or Windows-1252, whichever fits).
        delimiter: between its cells: a character, tab or space (default: work it out).
        decimal: its decimal mark. The other may then separate thousands (default: work it out).
        sheet: which of a workbook's to read.
        class_level: how many folders down an image set has its classes; the first is 1.
        text_column: a table's sentences, to learn from alone (default: work it out).
        task_column: a table's column that names each row's task.
        task_folders: each folder or file inside --data is a task.
        method: one of those below, or yours as module:function. Tables get committee, text blend.
        setting: the stream (default: disjoint for named data, class-incremental for a path,
            shuffled for a forest, and by-task for data that names its tasks).
        stream: your own, as module:function, in place of --setting.
        seeds: one run for each.
        tasks: how many (default: 2 classes each, or 5 from 50 classes up; else 5 tasks).
        task_sizes: how many classes each task has, as in: 6 2 2.
        task_labels: tell the learner the task, on a permuted, rotated or by-task stream.
        epochs: passes over each task (default: 1).
        window: classes in the window (default: 2, or 5 from 50 classes up), or rows in that of a
            prequential plot.
        wrap: let the window wrap round, so that every example is used.
        blur: move each example in time by noise of this many tasks.
        disjoint_share: of the classes in si-blurry, those that keep to one task (default: 0.5).
        blurred_share: of the other classes' examples, those that it pools (default: 0.1).
        class_order: all labels, in order (default: by seed).
        class_seed: order the classes as the toolboxes PyCIL and PILOT do; theirs is 1993.
        per_class: train on at most this many examples a class.
        imbalance: thin the classes to a long tail, of this ratio.
        label_noise: give this share of the examples a wrong label.
        outliers: make this share of the stream examples of no class.
        outlier_data: where they come from (default: scrambled inputs).
        validation: hold out this share of the training set to score on.
        image_size: resize images to this many pixels a side.
        batch_size: new examples a step (default: 10, or 256 without gradients; 64 in si-blurry; in
            the prequential setting 1 for class-means and lda).
        eval_every: evaluate after this many tasks, and at the end; 0: only then.
        eval_steps: also evaluate every this many steps.
        continue_from: go on learning from this finished run.
    """

    data: str = "digits"
    test: str | None = None
    label: str | None = None
    ignore: tuple[str, ...] | None = None
    keep: tuple[str, ...] | None = None
    categorical: tuple[str, ...] | None = None
    header: bool | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    class_level: int | None = None
    text_column: str | None = None
    task_column: str | None = None
    task_folders: bool = False
    method: str = "deepccg"
    setting: Setting | None = None
    stream: str | None = None
    seeds: tuple[int, ...] = (0,)
    tasks: int | None = None
    task_sizes: tuple[int, ...] | None = None
    task_labels: bool = False
    epochs: int | None = None
    window: int | None = None
    wrap: bool = False
    blur: float | None = None
    disjoint_share: float | None = None
    blurred_share: float | None = None
    class_order: tuple[str, ...] | None = None
    class_seed: int | None = None
    per_class: int | None = None
    imbalance: float | None = None
    label_noise: float | None = None
    outliers: float | None = None
    outlier_data: str | None = None
    validation: float | None = None
    image_size: int | None = None
    batch_size: int | None = None
    eval_every: int = 1
    eval_steps: int | None = None
    continue_from: str | None = None

    def check(self) -> None:
        for name in sorted(self.unused() & self.changed().keys()):
            raise InputError(f"{flag(name)} does not apply to the {self.setting} setting")
        seeds = self.seeds
        if len(set(seeds)) < len(seeds) or not all(0 <= seed < 2**32 for seed in seeds):
            raise InputError(
                f"--seeds must differ and lie from 0 to 2**32 - 1, unlike {list(seeds)}"
            )
        if self.class_seed is not None and self.class_order:
            raise InputError("--class-seed and --class-order both order the classes; give one")
        if not 0 <= (self.class_seed or 0) < 2**32:
            raise InputError(f"--class-seed must lie from 0 to 2**32 - 1, unlike {self.class_seed}")
        if self.eval_every < 0:
            raise InputError(f"--eval-every cannot be negative, as {self.eval_every} is")
        if self.eval_steps is not None and self.eval_steps < 1:
            raise InputError(f"--eval-steps must be at least 1, not {self.eval_steps}")
        if self.setting == "own" and not self.stream:
            raise InputError("--setting own needs a --stream, as module:function")
        require_at_least(1, **{"--epochs": 1 if self.epochs is None else self.epochs})
        if self.setting == "prequential" and self.window is not None:
            require_at_least(1, **{"--window": self.window})
        if self.outlier_data and self.outliers is None:
            raise InputError("--outlier-data needs --outliers, their share of the stream")

    def unused(self) -> set[str]:
        """The options of the other settings."""
        others = set().union(*(takes for _, takes in _SETTINGS.values()))
        if self.setting == "prequential":
            return others - {"window"} | _NOT_PREQUENTIAL
        return others - _SETTINGS[self.setting][1]

    def usual_setting(self) -> str | None:
        """The one that the other options imply, if any."""
        return (
            "own" if self.stream else "by-task" if self.task_column or self.task_folders else None
        )

    def has_own_data(self) -> bool:
        """Whether it can change under the same name."""
        return is_path(self.data) or self.stream is not None

    def teaches_a_model(self) -> bool:
        """Whether its held-out rows are to be learnt too, as it leaves its data as it is."""
        changes = self.validation, self.per_class, self.imbalance, self.label_noise, self.outliers
        plain = self.setting not in ("permuted", "rotated", "own", "prequential")
        return self.has_own_data() and plain and all(change is None for change in changes)

    def source(self) -> dict[str, Any]:
        """The options that can decide what is read, whatever the method."""
        others = {"method", "seeds", "eval_every", "eval_steps"}
        return {name: value for name, value in self.changed().items() if name not in others}

    def reading(self, mixed_size: int = MIXED_SIZE) -> ReadOptions:
        own = {name: getattr(self, name) for name in ReadOptions._fields if name in self.options()}
        return ReadOptions.of(**own, mixed_size=mixed_size)

    def sample(self, data: Dataset, seed: int, outliers: Dataset | None = None) -> Dataset:
        prequential = self.setting == "prequential"
        # Validation comes first, so that what is scored is neither thinned nor mislabelled.
        for change, amount in [
            (Dataset.validation, None if prequential else self.validation),
            (Dataset.limit, self.per_class),
            (streams.long_tailed, self.imbalance),
            (streams.with_label_noise, self.label_noise),
            (functools.partial(streams.with_outliers, source=outliers), self.outliers),
        ]:
            data = data if amount is None else change(data, amount, seed=seed)
        return dataclasses.replace(data, test=data.train) if prequential else data

    def stream_of(self, data: Dataset, seed: int) -> Stream:
        """One pass in the setting's order."""
        function, takes = _SETTINGS[self.setting]
        given = {
            "length" if k == "window" else k: v for k, v in self.changed().items() if k in takes
        }
        if given.pop("class_seed", None) is not None:
            # Published orders come from NumPy's first generator, whose draws never change.
            order = np.random.RandomState(self.class_seed).permutation(data.train.present())
            given["class_order"] = [data.classes[c] for c in order]
        seeded = {"seed": seed} if "seed" in parameters_of(function) else {}
        return function(data, batch_size=self.batch_size, **given, **seeded)

    def schedule(self, stream: Stream) -> Schedule:
        every, end = self.eval_every, len(stream)
        rows = {*(stream.boundaries[every - 1 :: every] if every else ()), end}
        stride = self.eval_steps or end
        periodic = stream.test_steps() if every else ()
        return Schedule(rows, rows.union(range(stride, end, stride), periodic))
