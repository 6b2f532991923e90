"""The options that choose a run's data, its stream and its scoring."""

import dataclasses
from typing import Any, Literal, NamedTuple

from ccgjax import data as streams
from ccgjax.base import InputError
from ccgjax.data import Dataset, Stream
from ccgjax.data.forms import Form, Reading
from ccgjax.runs.methods import METHODS
from ccgjax.runs.options import Options, flag, option

# The options that each setting takes, beyond those that all do.
_TAKES = {
    "disjoint": {"tasks", "class_order"},
    "class-incremental": {"tasks", "class_order", "blur"},
    "window": {"window", "wrap", "class_order"},
    "shuffled": set(),
    "as-given": set(),
}


class Schedule(NamedTuple):
    """The steps after which a run is scored. Those that end a task give a row of its matrix."""

    rows: set[int]
    points: set[int]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Experiment(Options):
    data: str = option("digits", "digits, miniimagenet, a TFDS name, or your own file or folder")
    test: str | None = option(None, "a path to the test set (default: hold out a fifth)")
    label: str | None = option(
        None, "a table's labels: a name, or a position from 0 (default: last)"
    )
    ignore: tuple[str, ...] | None = option(None, "columns to leave out")
    categorical: tuple[str, ...] | None = option(None, "columns whose numbers are categories")
    header: bool | None = option(
        None, "whether a table's first row has names (default: work it out)"
    )
    method: str = option(
        "deepccg", f"{', '.join(METHODS)} (the forest), or your own as module:function"
    )
    setting: Literal["disjoint", "window", "class-incremental", "shuffled", "as-given"] | None = (
        option(
            None,
            "the stream (default: disjoint for named data, class-incremental for a path, "
            "and shuffled for bof)",
        )
    )
    seeds: tuple[int, ...] = option((0,), "one run for each")
    tasks: int | None = option(None, "how many (default: 2 classes each, or 5 from 50 classes up)")
    window: int | None = option(None, "classes in the window (default: 2, or 5 from 50 classes up)")
    wrap: bool = option(False, "let the window wrap round, so that every example is used")
    blur: float | None = option(None, "move each example in time by noise of this many tasks")
    class_order: tuple[str, ...] | None = option(None, "all labels, in order (default: by seed)")
    per_class: int | None = option(None, "train on at most this many examples a class")
    imbalance: float | None = option(None, "thin the classes to a long tail, of this ratio")
    label_noise: float | None = option(None, "give this share of the examples a wrong label")
    outliers: float | None = option(None, "make this share of the stream examples of no class")
    outlier_data: str | None = option(None, "where they come from (default: scrambled inputs)")
    validation: float | None = option(
        None, "hold out this share of the training set, and score on it in place of the test set"
    )
    image_size: int | None = option(None, "crop and resize images to this many pixels a side")
    batch_size: int | None = option(
        None, "new examples a step (default: 10, or 256 without gradients)"
    )
    eval_every: int = option(1, "evaluate after this many tasks, and at the end; 0: only then")
    eval_steps: int | None = option(None, "also evaluate every this many steps")
    continue_from: str | None = option(None, "go on learning from this finished run")

    def check(self) -> None:
        for name in sorted(self.unused() & self.given().keys()):
            raise InputError(f"{flag(name)} does not apply to the {self.setting} setting")
        seeds = self.seeds
        if len(set(seeds)) < len(seeds) or not all(0 <= seed < 2**32 for seed in seeds):
            raise InputError(
                f"--seeds must differ and lie from 0 to 2**32 - 1, unlike {list(seeds)}"
            )
        if self.eval_every < 0:
            raise InputError(f"--eval-every cannot be negative, as {self.eval_every} is")
        if self.eval_steps is not None and self.eval_steps < 1:
            raise InputError(f"--eval-steps must be at least 1, not {self.eval_steps}")
        if self.outlier_data and self.outliers is None:
            raise InputError("--outlier-data needs --outliers, their share of the stream")

    def unused(self) -> set[str]:
        """The options of the other settings."""
        return set().union(*_TAKES.values()) - _TAKES[str(self.setting)]

    def reading(self, mixed_size: int, like: Form | None) -> Reading:
        columns = self.label, self.ignore or (), self.categorical or (), self.header
        return Reading(*columns, self.image_size, mixed_size, like)

    def stream(self, data: Dataset, seed: int, outliers: Dataset | None = None) -> Stream:
        # Validation comes first, so that what is scored is neither thinned nor mislabelled.
        if self.validation is not None:
            data = data.validation(self.validation, seed=seed)
        if self.per_class is not None:
            data = data.limit(self.per_class, seed=seed)
        if self.imbalance is not None:
            data = streams.long_tailed(data, self.imbalance, seed=seed)
        if self.label_noise is not None:
            data = streams.with_label_noise(data, self.label_noise, seed=seed)
        if self.outliers is not None:
            data = streams.with_outliers(data, self.outliers, source=outliers, seed=seed)

        common: dict[str, Any] = {"batch_size": self.batch_size}
        if self.setting == "as-given":
            return streams.as_given(data, **common)
        if self.setting == "shuffled":
            return streams.shuffled(data, seed=seed, **common)
        common |= {"seed": seed, "class_order": self.class_order}
        if self.setting == "window":
            return streams.window(data, length=self.window, wrap=self.wrap, **common)
        if self.setting == "disjoint":
            return streams.disjoint(data, tasks=self.tasks, **common)
        return streams.class_incremental(data, tasks=self.tasks, blur=self.blur or 0, **common)

    def schedule(self, stream: Stream) -> Schedule:
        every, end = self.eval_every, len(stream)
        rows = {*(stream.boundaries[every - 1 :: every] if every else ()), end}
        return Schedule(
            rows, rows.union(range(self.eval_steps or end, end, self.eval_steps or end))
        )
