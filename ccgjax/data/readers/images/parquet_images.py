"""Images in Parquet files, as Hugging Face's `datasets` stores them."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ccgjax.checks import InputError
from ccgjax.data.cache import Decoding, cached
from ccgjax.data.part import Part
from ccgjax.data.readers.formats.parquet import (
    arrow_schema,
    batches_of,
    blaming,
    class_names,
    with_names,
)
from ccgjax.data.readers.images import decoding
from ccgjax.data.readers.options import ReadOptions
from ccgjax.data.readers.tables.cells import Sheet, label_column, word


def image_columns(files: Sequence[Path]) -> list[str]:
    structs = (field for field in arrow_schema(files) if pa.types.is_struct(field.type))
    return [field.name for field in structs if field.type.get_field_index("bytes") >= 0]


def read_images(files: Sequence[Path], reading: ReadOptions) -> Part:
    """Reads the shards of one split."""
    reading.refuse(files[0], but=["label", "image_size"])
    schema, pictures = arrow_schema(files), image_columns(files)
    if len(pictures) != 1:
        raise InputError(f"{files[0]} has {len(pictures)} columns of images, but must have one")
    (picture,) = pictures

    def stored() -> Iterator[decoding.Picture]:
        for path, first, (column,) in batches_of(files, [picture], 32):
            for row, cell in enumerate(column.to_pylist(), first):
                where = f"in {path}, row {row}"
                if cell and cell["bytes"] is not None:
                    yield decoding.Picture(io.BytesIO(cell["bytes"]), where)
                elif cell and cell.get("path"):
                    yield decoding.Picture(path.parent / cell["path"], f"{cell['path']} {where}")
                else:
                    raise InputError(f"there is no image {where}")

    def decode() -> Decoding:
        length = sum(pq.read_metadata(path).num_rows for path in files)
        if not length:
            raise InputError(f"{files[0]} has no rows")
        return decoding.decoding(stored, length, reading)

    labels, notes = _labels(files, schema, picture, reading) if reading.labelled else ([], [])
    key = files[0].resolve(), decoding.choices(reading)
    found = decoding.Decoded.of(*cached(files[0].name, key, files, decode))
    part = Part.labelled(found.x, labels)
    return part._replace(notes=[*notes, *found.notes], pixels=found.pixels)


def _labels(
    files: Sequence[Path], schema: Any, picture: str, reading: ReadOptions
) -> tuple[Any, Any]:
    coded = class_names(schema)
    usual = ["label"] if "label" in schema.names else list(coded)
    if not (usual := usual or [name for name in schema.names if name != picture]):
        raise InputError(f"{files[0]} has images, but no column of labels")
    places = [schema.names.index(name) for name in (usual if coded else usual[-1:])]
    name = schema.names[
        label_column(Sheet(files[0], schema.names, True, iter, declared=((), places)), reading)
    ]
    labels = []
    for path, row, (column,) in batches_of(files, [name]):
        with blaming(path):
            cells = with_names(column, coded.get(name)).cast(pa.string()).fill_null("").to_pylist()
        labels += (words := [word(cell.strip(), literal=True) for cell in cells])
        if "" in words:
            raise InputError(f"{path}, row {row + words.index('')}: there is no label")
    return labels, [f"The label is column {name!r}."]
