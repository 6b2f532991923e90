"""The form of a classifier's inputs, which all later data is read into."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from ccgjax.checks import InputError
from ccgjax.data.lazy import Source, mapped
from ccgjax.data.readers.options import KnownColumns, Pixels, ReadOptions
from ccgjax.data.schema import Schema
from ccgjax.migrations.schemas import converted_schema


class InputForm(NamedTuple):
    """What one input looks like. A run keeps it, and reads all later data into the same.

    Text has the shape () and the dtype "text", even if the schema has other columns beside it.
    """

    shape: tuple[int, ...]
    dtype: str
    schema: Schema | None = None
    pixels: Pixels | None = None

    def __str__(self) -> str:
        if not self.is_text:
            return f"{self.dtype}{list(self.shape)}"
        texts = "text" if self.texts == 1 else f"{self.texts} texts"
        return f"{texts} and float32[{self.columns}]" if self.columns else texts

    @property
    def is_text(self) -> bool:
        return self.dtype == "text"

    @property
    def is_image(self) -> bool:
        return self.dtype == "uint8" and self.shape[2:] in [(1,), (3,)]

    @property
    def columns(self) -> int:
        """How many numbers a table's row has, beside any text."""
        if self.is_text:
            return self.schema.width() if self.schema else 0
        return self.shape[0] if len(self.shape) == 1 else 0

    @property
    def texts(self) -> int:
        """How many texts an input has."""
        return len(self.schema.text_columns()) if self.schema else int(self.is_text)

    def with_schema(self, schema: Schema) -> Self:
        return self._replace(shape=() if self.is_text else (schema.width(),), schema=schema)

    @property
    def has_pixels(self) -> bool:
        """Whether an image file can become such an input, in grey or with transparency too."""
        channels = self.shape[2:] in [(), (1,), (2,), (3,), (4,)]
        return self.dtype == "uint8" and len(self.shape) > 1 and channels

    @classmethod
    def of(cls, x: Source, schema: Schema | None = None, pixels: Pixels | None = None) -> Self:
        dtype = "text" if x.dtype.hasobject else x.dtype.name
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
        schema = stored["schema"] and Schema(**converted_schema(stored["schema"]))
        pixels = Pixels.from_json(stored.get("pixels"))
        return cls(tuple(stored["shape"]), stored["dtype"], schema, pixels)


class Expected(NamedTuple):
    """What a classifier that has already learnt expects of further data.

    Attributes:
        form: the form to read it into, or None if the data decides.
        growing: a table's new categories join the form's schema, as it is about to be learnt.
    """

    form: InputForm | None = None
    growing: bool = False

    @property
    def schema(self) -> Schema | None:
        return self.form and self.form.schema

    def passed_on(self, options: ReadOptions) -> ReadOptions:
        """Adds the little that a reader needs to know of the form to its options."""
        if schema := self.schema:
            categories = [each for name in schema.inputs for each in schema.categories(name)]
            known = KnownColumns(schema.names, schema.header, categories, schema.literal_cells)
            return options._replace(known_columns=known)
        if self.form and self.form.has_pixels:
            return options._replace(image_shape=self.form.shape, pixels=self.form.pixels)
        return options

    def require_images(self) -> None:
        if self.form and not self.form.has_pixels:
            wanted = "the rows of a table" if self.schema and not self.form.is_text else self.form
            raise InputError(f"these are images, but the inputs must be {wanted}")


ANYTHING = Expected()
