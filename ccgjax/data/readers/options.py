"""What a reader is told about the files that it reads."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from ccgjax.checks import InputError, require_one_of

#: Images that differ in size get this many pixels a side.
MIXED_SIZE = 64
TEXT_OPTIONS = ("encoding", "delimiter", "decimal")
#: A table takes these options in any format.
COLUMN_OPTIONS = ("label", "ignore", "categorical", "keep", "task_column", "text_column", "decimal")
_IMAGE_OPTIONS = ("image_size", "class_level")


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


class KnownColumns(NamedTuple):
    """The columns of an earlier table, which help to tell a header from a first row.

    Attributes:
        header: whether that table had one. If not, the names are "0", "1" and so on.
        categories: the values of all its columns of categories.
        literal_cells: cells are taken as they are written. See `Schema`.
    """

    names: Sequence[str]
    header: bool
    categories: Sequence[str]
    literal_cells: bool


class ReadOptions(NamedTuple):
    """The options of `ccgjax.data.load`, and these.

    Attributes:
        labelled: False if labels are neither needed nor read.
        id_columns: unless it is None, a table's rows are identified: by these columns if it names
            any, and by those that are no inputs. A row with no label is then left out.
        known_columns: the columns that a table is expected to have.
        image_shape: the shape to give every image. By default the images decide.
        mixed_size: the side to give images that differ in size.
        pixels: how to resize images and set their levels. None crops them, as benchmarks do.
        square: images are for a backbone, which would crop any that kept another shape.
    """

    label: str | int | None = None
    ignore: Sequence[str | int] = ()
    categorical: Sequence[str | int] = ()
    keep: Sequence[str | int] = ()
    text_column: str | int | None = None
    task_column: str | int | None = None
    task_folders: bool = False
    header: bool | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    image_size: int | None = None
    class_level: int | None = None
    labelled: bool = True
    id_columns: Sequence[str | int] | None = None
    known_columns: KnownColumns | None = None
    image_shape: tuple[int, ...] | None = None
    mixed_size: int = MIXED_SIZE
    pixels: Pixels | None = Pixels(whole=True)
    square: bool = False

    @classmethod
    def of(cls, **options: Any) -> Self:
        """Checks options as a user gives them, where one column need not be in a list."""
        for name in options.keys() & {"ignore", "categorical", "keep"}:
            columns = options[name]
            options[name] = (columns,) if isinstance(columns, str | int) else columns
        delimiter = options.get("delimiter")
        delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(delimiter or "", delimiter)
        if delimiter is not None and (
            len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n'
        ):
            raise InputError(f"--delimiter takes one character, tab or space, not {delimiter!r}")
        require_one_of("--decimal", options.get("decimal") or ".", ".,")
        return cls(**{name: v for name, v in options.items() if v is not None})._replace(
            delimiter=delimiter
        )

    @property
    def literal_cells(self) -> bool:
        return bool(self.known_columns and self.known_columns.literal_cells)

    @property
    def resizes_whole(self) -> bool:
        """Whether images that are stored as arrays are resized whole, as earlier ones were."""
        return bool(self.image_shape and self.pixels and self.pixels.whole)

    def refuse(self, source: Any, *, but: Iterable[str] = ()) -> None:
        """Refuses the options that mean nothing for this kind of source."""
        for name in (*COLUMN_OPTIONS, "header", "sheet", *_IMAGE_OPTIONS, *TEXT_OPTIONS):
            if name not in but and getattr(self, name) not in (None, (), []):
                kind = "image files" if name in _IMAGE_OPTIONS else "tables"
                raise InputError(f"--{name.replace('_', '-')} applies to {kind}, not to {source}")
