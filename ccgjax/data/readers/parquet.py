"""Parquet files: plain tables, and images as Hugging Face's `datasets` stores them."""

import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ccgjax.checks import InputError, explained
from ccgjax.data import limits
from ccgjax.data.cache import Decoding, cached
from ccgjax.data.forms import Part, Reading
from ccgjax.data.readers import cell_values, images
from ccgjax.data.readers.cell_values import Block, Sheet
from ccgjax.data.readers.tables import read_table


def read_parquet(files: Sequence[Path], reading: Reading) -> Part:
    """The shards of one split."""
    schema = _schema(files)
    pictures = [i for i, field in enumerate(schema) if _is_image(field.type)]
    if not pictures:
        reading.refuse(files[0], but=["label", "ignore", "categorical", "task_column"])
        return read_table(files, reading, lambda: _sheet(files, schema, reading.ignore))
    reading.refuse(files[0], but=["label", "image_size"])
    if len(pictures) > 1:
        raise InputError(f"{files[0]} has {len(pictures)} columns of images, but must have one")
    return _read_images(files, schema, schema.names[pictures[0]], reading)


def withholds_labels(files: Sequence[Path], reading: Reading) -> bool:
    """Hugging Face gives every example of a secret test set the label -1."""
    schema = _schema(files)
    if not (coded := [name for name in _class_names(schema) if reading.label in (None, name)]):
        return False
    return all((np.asarray(batch[0]) == -1).all() for _, _, batch in _batches(files, coded[-1:]))


def _blaming(path: Path) -> Any:
    return explained(f"cannot read {path}", pa.ArrowException, OSError)


def _schema(files: Sequence[Path]) -> Any:
    schemas = []
    for path in files:
        with _blaming(path):
            schemas.append(pq.read_schema(path))
        if schemas[-1].names != schemas[0].names:
            raise InputError(f"{path} has other columns than {files[0]}")
    return schemas[0]


def _batches(files: Sequence[Path], names: list[str], size: int = 4096) -> Iterator[Any]:
    """Each batch of rows, after its file and the number of its first row there."""
    for path in files:
        with _blaming(path), pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            row = 1
            for batch in file.iter_batches(size, columns=names, use_threads=False):
                yield path, row, [batch[name] for name in names]
                row += len(batch)


def _is_image(kind: Any) -> bool:
    return pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0


def _class_names(schema: Any) -> dict[str, list[str]]:
    """For each column of class indices, the names that Hugging Face's metadata gives them."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {k: list(v["names"]) for k, v in features.items() if "names" in v}
    except (KeyError, TypeError, ValueError):
        return {}


def _named(column: Any, names: list[str] | None) -> Any:
    if names is None:
        return column
    return pa.array([names[i] if i in range(len(names)) else None for i in column.to_pylist()])


def _sheet(files: Sequence[Path], schema: Any, ignored: Sequence[str | int]) -> Sheet:
    names = [name for name in schema.names if not name.startswith("__index_level_")]
    limits.require_few_columns(files[0], len(names))
    coded = _class_names(schema)

    def blocks() -> Iterator[Block]:
        row = 1
        for _, _, columns in _batches(files, names, max(100_000 // len(names), 32)):
            columns = list(map(_named, columns, map(coded.get, names)))
            yield Block(range(row, row := row + len(columns[0])), columns)

    sheet = Sheet(files[0], names, True, blocks, ".", "row")
    for i in sorted(set(range(len(names))) - set(map(sheet.find, ignored))):
        kind = schema.field(names[i]).type
        if pa.types.is_nested(kind) or pa.types.is_binary(kind):
            raise InputError(
                f"{files[0]}, {sheet.title(i)}: it holds {kind}, not numbers or text; leave it out "
                "with --ignore"
            )
    return sheet


def _read_images(files: Sequence[Path], schema: Any, picture: str, reading: Reading) -> Part:
    def stored() -> Iterator[images.Picture]:
        for path, first, (column,) in _batches(files, [picture], 32):
            for row, cell in enumerate(column.to_pylist(), first):
                where = f"in {path}, row {row}"
                if cell and cell["bytes"] is not None:
                    yield images.Picture(io.BytesIO(cell["bytes"]), where)
                elif cell and cell.get("path"):
                    yield images.Picture(path.parent / cell["path"], f"{cell['path']} {where}")
                else:
                    raise InputError(f"there is no image {where}")

    def decode() -> Decoding:
        length = sum(pq.read_metadata(path).num_rows for path in files)
        if not length:
            raise InputError(f"{files[0]} has no rows")
        return images.decoding(stored, length, reading)

    labels, notes = _labels(files, schema, picture, reading) if reading.labelled else ([], [])
    x, _ = cached(files[0].name, (files[0].resolve(), images.choices(reading)), files, decode)
    return Part.labelled(x, labels)._replace(notes=notes)


def _labels(files: Sequence[Path], schema: Any, picture: str, reading: Reading) -> tuple[Any, Any]:
    coded = _class_names(schema)
    usual = ["label"] if "label" in schema.names else list(coded)
    if not (usual := usual or [name for name in schema.names if name != picture]):
        raise InputError(f"{files[0]} has images, but no column of labels")
    sheet = Sheet(files[0], schema.names, True, lambda: iter(()), ".", "row")
    name = schema.names[sheet.find(usual[-1] if reading.label is None else reading.label)]
    labels = []
    for path, row, (column,) in _batches(files, [name]):
        with _blaming(path):
            labels += (words := cell_values.words(_named(column, coded.get(name))))
        if "" in words:
            raise InputError(f"{path}, row {row + words.index('')}: there is no label")
    return labels, [f"The label is column {name!r}."]
