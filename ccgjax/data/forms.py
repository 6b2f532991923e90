"""What the readers share: their instructions, and what they give back."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ccgjax.checks import InputError, require_one_of
from ccgjax.data.lazy import Lazy, Source, mapped
from ccgjax.data.schema import Schema

#: The side given to images that differ in size.
MIXED_SIZE = 64
#: Begins a note on something that is probably a mistake in the data.
WARNING = "Warning: "
TEXT_OPTIONS = ("encoding", "delimiter", "decimal")
SPLITS = {
    **dict.fromkeys(["train", "training", "trainset", "trainingset"], "train"),
    **dict.fromkeys(["test", "testing", "testset", "evaluation", "holdout"], "test"),
    **dict.fromkeys(["val", "valid", "validation", "valset", "dev", "eval"], "val"),
}


class Pixels(NamedTuple):
    """How image files became inputs of one size and 8 bits.

    Attributes:
        whole: the whole image is resized, and not only its middle.
        levels: the values of a deeper image that became black and white. None is its type's range.
    """

    whole: bool = False
    levels: tuple[float, float] | None = None

    @classmethod
    def from_json(cls, stored: Mapping[str, Any] | None) -> Self | None:
        if stored is None:
            return None
        return cls(stored["whole"], stored["levels"] and tuple(stored["levels"]))


class InputForm(NamedTuple):
    """What one input looks like. A run keeps it, and reads all later data into the same.

    A sentence has the shape () and the dtype "text".
    """

    shape: tuple[int, ...]
    dtype: str
    schema: Schema | None = None
    pixels: Pixels | None = None

    def __str__(self) -> str:
        return self.dtype if self.is_text else f"{self.dtype}{list(self.shape)}"

    @property
    def is_text(self) -> bool:
        return self.dtype == "text"

    @property
    def is_image(self) -> bool:
        return self.dtype == "uint8" and self.shape[2:] in [(1,), (3,)]

    @classmethod
    def of(cls, x: Source, schema: Schema | None = None, pixels: Pixels | None = None) -> Self:
        dtype = "text" if x.dtype == object else x.dtype.name
        return cls(tuple(x.shape[1:]), dtype, schema, pixels)

    def input_names(self) -> list[str]:
        """The column that each input comes from. An image's pixels count as one."""
        if self.schema is None:
            return list(map(str, range(self.shape[0] if len(self.shape) == 1 else 1)))
        return self.schema.input_names()

    def as_read(self, x: Source, name: object) -> Source:
        """An array of this form, with the codes that its table's reader takes as missing."""
        rules = self.schema.rules if self.schema else {}
        if centred := [column for column, rule in rules.items() if "offset" in rule]:
            raise InputError(
                f"the model centres the column {centred[0]!r}, and {name} does not show whether "
                "that has been done; give a table or a DataFrame"
            )
        codes = [
            (place, code)
            for place, column in enumerate(self.input_names() if rules else ())
            for code in rules.get(column, {}).get("missing", ())
            if not isinstance(code, str)
        ]

        def blanked(rows: np.ndarray) -> np.ndarray:
            rows = rows.astype(np.float32)
            for place, code in codes:
                rows[rows[:, place] == code, place] = np.nan
            return rows

        return mapped(blanked, x) if codes else x

    def as_json(self) -> dict[str, Any]:
        parts = {"schema": self.schema, "pixels": self.pixels}
        return self._asdict() | {name: part and part._asdict() for name, part in parts.items()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        schema = stored["schema"] and Schema(**stored["schema"])
        pixels = Pixels.from_json(stored.get("pixels"))
        return cls(tuple(stored["shape"]), stored["dtype"], schema, pixels)


class Reading(NamedTuple):
    """The options of `load`, and these.

    Attributes:
        task_column: a table's column that names each row's task.
        task_folders: whether each file or folder inside the path is a task.
        like: the form to read into. By default the data decides.
        growing: a table's new categories join that form's schema, as it is about to be learnt.
        labelled: False if labels are neither needed nor read.
        pixels: how to read image files, unless `like` says. None crops them, as benchmarks do.
        square: images are for a backbone, which would crop any that kept another shape.
        id_columns: unless it is None, a table's rows are identified: by these columns if it names
            any, and by those that are no inputs. A row with no label is then left out.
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
    keep: Sequence[str | int] = ()
    sheet: str | None = None
    class_level: int | None = None
    growing: bool = False
    pixels: Pixels | None = Pixels(whole=True)
    square: bool = False
    text_column: str | int | None = None
    id_columns: Sequence[str | int] | None = None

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
            "text_column",
            "keep",
            "sheet",
            "image_size",
            "class_level",
            *TEXT_OPTIONS,
        ):
            if name not in but and getattr(self, name) not in (None, (), []):
                kind = "image files" if name in ("image_size", "class_level") else "tables"
                raise InputError(f"--{name.replace('_', '-')} applies to {kind}, not to {source}")


class Part(NamedTuple):
    """The examples of one split, as its reader found them.

    Attributes:
        classes, y: its labels, and each example's index among them.
        notes: choices that the reader made, for the user to see.
        tasks: the name of each example's task, if the file gives one.
        time_direction: 1 if a column of times rises through the rows, and -1 if it falls.
        names: where each example is, unless it is simply that row of the file.
        rows: the number of each example's row, from 1, if some rows were left out.
        ids, extras: each row's id, and a hash of its columns that are no inputs, if asked for.
        id_columns: the names of the columns that the ids come from.
    """

    x: Source
    classes: Sequence[Any]
    y: np.ndarray
    schema: Schema | None = None
    notes: Sequence[str] = ()
    tasks: Sequence[str] | None = None
    pixels: Pixels | None = None
    time_direction: int = 0
    names: Sequence[str] = ()
    rows: np.ndarray | None = None
    ids: np.ndarray | None = None
    id_columns: Sequence[str] = ()
    extras: np.ndarray | None = None

    @property
    def form(self) -> InputForm:
        return InputForm.of(self.x, self.schema, self.pixels)

    @classmethod
    def labelled(cls, x: Source, labels: Iterable[Any]) -> Self:
        index: dict[Any, int] = {}
        y = np.fromiter((index.setdefault(label, len(index)) for label in labels), np.int32)
        return cls(x, list(index), y)

    def without_blanks(self, name: object) -> Self:
        """Of sentences. A blank one has nothing to teach, and a class may go with it."""
        if not (kept := np.flatnonzero(self.x != "")).size:
            raise InputError(f"every text in {name} is blank")
        if not (blanks := len(self.x) - len(kept)):
            return self
        note = f"{WARNING}in {name}, {blanks:,} of the {len(self.x):,} texts are blank: left out."
        part = self._only(kept, note)
        return part._replace(names=[f"{name}:{row}" for row in np.asarray(part.rows).tolist()])

    def without_unlabelled(self, name: object) -> Self:
        """Leaves out the rows whose label is blank, as it may not be known yet."""
        if "" not in self.classes:
            return self
        if not (kept := np.flatnonzero(self.y != self.classes.index(""))).size:
            raise InputError(f"no row of {name} has a label")
        blanks = f"{len(self.y) - len(kept):,} of the {len(self.y):,} rows"
        return self._only(kept, f"In {name}, {blanks} have no label, and were left out.")

    def _only(self, kept: np.ndarray, note: str) -> Self:
        present, y = np.unique(self.y[kept], return_inverse=True)
        in_memory = isinstance(self.x, np.ndarray)
        return self._replace(
            x=self.x[kept] if in_memory else Lazy(len(kept), lambda rows: self.x[kept[rows]]),
            classes=[self.classes[c] for c in present],
            y=y.astype(np.int32),
            notes=[*self.notes, note],
            tasks=self.tasks and [self.tasks[row] for row in kept.tolist()],
            rows=kept + 1 if self.rows is None else self.rows[kept],
            ids=None if self.ids is None else self.ids[kept],
            extras=None if self.extras is None else self.extras[kept],
        )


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
        if found := [SPLITS[word] for word in words_in(name) if word in SPLITS]:
            return found[-1]
    return None


def words_in(name: str) -> list[str]:
    """In lower case, from a name such as seg_train2 or TrainImages."""
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
