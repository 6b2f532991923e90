"""What the readers share: their instructions, and what they give back."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ccgjax.checks import InputError, require_one_of
from ccgjax.data.lazy import Source

#: The side given to images that differ in size.
MIXED_SIZE = 64
#: Begins a note on something that is probably a mistake in the data.
WARNING = "Warning: "
TEXT_OPTIONS = ("encoding", "delimiter", "decimal")
SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["test", "testing"], "test"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
}


class Schema(NamedTuple):
    """A table's columns.

    Attributes:
        names: all of them, in the file's order. Without a header they are "0", "1" and so on.
        inputs: None for each input that is a number, or its categories, which are one-hot.
        room: how many inputs a column of categories gets, if not one each. Further categories are
            hashed.
        blank_is_missing: an empty or unknown category gives NaN, and not zeros.
    """

    names: list[str]
    header: bool
    label: str | None
    inputs: dict[str, list[str] | None]
    room: dict[str, int] = {}  # noqa: RUF012 (never changed)
    blank_is_missing: bool = False

    def widths(self) -> list[int]:
        return [1 if k is None else self.room.get(n, len(k)) for n, k in self.inputs.items()]

    def width(self) -> int:
        return sum(self.widths())


class InputForm(NamedTuple):
    """What one input looks like. A run keeps it, and reads all later data into the same."""

    shape: tuple[int, ...]
    dtype: str
    schema: Schema | None = None

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    @classmethod
    def of(cls, x: Source, schema: Schema | None = None) -> Self:
        return cls(tuple(x.shape[1:]), x.dtype.name, schema)

    def input_names(self) -> list[str]:
        """The column that each input comes from. An image's pixels count as one."""
        if self.schema is None:
            return list(map(str, range(self.shape[0] if len(self.shape) == 1 else 1)))
        return np.repeat(list(self.schema.inputs), self.schema.widths()).tolist()

    def as_json(self) -> dict[str, Any]:
        return self._asdict() | {"schema": self.schema and self.schema._asdict()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        schema = stored["schema"] and Schema(**stored["schema"])
        return cls(tuple(stored["shape"]), stored["dtype"], schema)


class Reading(NamedTuple):
    """The options of `load`, and these.

    Attributes:
        task_column: a table's column that names each row's task.
        task_folders: whether each file or folder inside the path is a task.
        like: the form to read into. By default the data decides.
        labelled: False if labels are neither needed nor read.
    """

    label: str | int | None = None
    ignore: Sequence[str | int] = ()
    categorical: Sequence[str | int] = ()
    header: bool | None = None
    image_size: int | None = None
    mixed_size: int = MIXED_SIZE
    like: InputForm | None = None
    labelled: bool = True
    task_column: str | int | None = None
    task_folders: bool = False
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None

    def with_text(self, encoding: str | None, delimiter: str | None, decimal: str | None) -> Self:
        delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(delimiter or "", delimiter)
        if delimiter is not None and (
            len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n'
        ):
            raise InputError(f"--delimiter takes one character, tab or space, not {delimiter!r}")
        require_one_of("--decimal", decimal or ".", ".,")
        return self._replace(encoding=encoding, delimiter=delimiter, decimal=decimal)

    def refuse(self, source: Any, *, but: Iterable[str] = ()) -> None:
        """Refuses the options that mean nothing for this kind of source."""
        for name in (
            "label",
            "ignore",
            "categorical",
            "header",
            "task_column",
            "image_size",
            *TEXT_OPTIONS,
        ):
            if name not in but and getattr(self, name) not in (None, (), []):
                kind = "image files" if name == "image_size" else "tables"
                raise InputError(f"--{name.replace('_', '-')} applies to {kind}, not to {source}")


class Part(NamedTuple):
    """The examples of one split, as its reader found them.

    Attributes:
        classes, y: its labels, and each example's index among them.
        notes: choices that the reader made, for the user to see.
        tasks: the name of each example's task, if the file gives one.
    """

    x: Source
    classes: Sequence[Any]
    y: np.ndarray
    schema: Schema | None = None
    notes: Sequence[str] = ()
    tasks: Sequence[str] | None = None

    @classmethod
    def labelled(cls, x: Source, labels: Iterable[Any]) -> Self:
        index: dict[Any, int] = {}
        y = np.fromiter((index.setdefault(label, len(index)) for label in labels), np.int32)
        return cls(x, list(index), y)


def look_alikes(names: Iterable[Any]) -> list[str]:
    """A few pairs that differ only in case, accents' spelling or a full stop."""
    spellings: dict[str, list[Any]] = {}
    for name in names:
        if len(str(name)) > 1:  # a and A may well be two classes
            plain = unicodedata.normalize("NFKC", str(name)).casefold().strip(". ")
            spellings.setdefault(plain, []).append(name)
    return [f"{alike[0]!r} and {alike[1]!r}" for alike in spellings.values() if len(alike) > 1][:3]


def split_named(path: Path) -> str | None:
    """The split that a file's name or its folder's gives, as in data/train-00000.parquet."""
    for name in (path.stem, path.parent.name):
        if found := [SPLITS[word] for word in re.split("[^a-z]+", name.lower()) if word in SPLITS]:
            return found[-1]
    return None
