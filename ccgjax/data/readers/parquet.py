"""Parquet files: plain tables, and images as Hugging Face's `datasets` stores them."""

import io
import json
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ccgjax.checks import InputError, explained
from ccgjax.data import limits
from ccgjax.data.cache import Decoding, cached
from ccgjax.data.forms import Part, Reading
from ccgjax.data.readers import cell_values, images
from ccgjax.data.readers.cell_values import Sheet
from ccgjax.data.readers.survey import label_column
from ccgjax.data.readers.tables import COLUMN_OPTIONS, read_table


def read_parquet(files: Sequence[Path], reading: Reading) -> Part:
    """The shards of one split."""
    schema = _schema(files)
    pictures = [i for i, field in enumerate(schema) if _is_image(field.type)]
    if not pictures:
        reading.refuse(files[0], but=COLUMN_OPTIONS)
        return read_table(files, reading, lambda: _sheet(files, schema, reading))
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


def frame_sheet(frame: Any) -> Sheet:
    block = pd.DataFrame(frame).reset_index(drop=True)
    return Sheet(
        Path("the DataFrame"), list(map(str, block.columns)), True, lambda _: iter([block])
    )


def _sheet(files: Sequence[Path], schema: Any, reading: Reading) -> Sheet:
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    known = reading.like.schema.names if reading.like and reading.like.schema else ()
    wanted = {reading.label, *reading.keep, *known}
    names: list[str] = [name for name in schema.names if name not in index or name in wanted]
    limits.require_few_columns(files[0], len(names))
    coded, tidied = _class_names(schema), cell_values.is_tidied(reading)

    def plain(column: Any, as_text: bool) -> Any:
        """Arrow writes out the rest, as pandas would make floats of integers that have gaps."""
        kind, types = column.type, pa.types
        whole = types.is_nested(kind) or kind in (pa.binary(), pa.large_binary())
        numeric = types.is_integer(kind) or types.is_floating(kind)
        stays = whole or (numeric and not as_text) or (tidied and types.is_duration(kind))
        return column if stays else column.cast(pa.string())

    def blocks(texts: Collection[int]) -> Iterator[Any]:
        start = 0
        for path, _, columns in _batches(files, names, cell_values.block_rows(cells)):
            named = enumerate(map(_named, columns, map(coded.get, names)))
            with _blaming(path):
                block = pa.table({str(i): plain(c, i in texts) for i, c in named}).to_pandas()
            yield block.set_axis(block.index + start)
            start += len(block)

    cells = len(names) + 1024 * any(pa.types.is_nested(field.type) for field in schema)
    labels = [i for i, name in enumerate(names) if name in coded]
    labels = labels[-1:] if labels[-1:] == [len(names) - 1] else labels
    return Sheet(files[0], names, True, blocks, declared=((), labels))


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
    key = files[0].resolve(), images.choices(reading)
    found = images.Decoded.of(*cached(files[0].name, key, files, decode))
    part = Part.labelled(found.x, labels)
    return part._replace(notes=[*notes, *found.notes], pixels=found.pixels)


def _labels(files: Sequence[Path], schema: Any, picture: str, reading: Reading) -> tuple[Any, Any]:
    coded = _class_names(schema)
    usual = ["label"] if "label" in schema.names else list(coded)
    if not (usual := usual or [name for name in schema.names if name != picture]):
        raise InputError(f"{files[0]} has images, but no column of labels")
    places = [schema.names.index(name) for name in (usual if coded else usual[-1:])]
    name = schema.names[
        label_column(Sheet(files[0], schema.names, True, iter, declared=((), places)), reading)
    ]
    labels = []
    for path, row, (column,) in _batches(files, [name]):
        with _blaming(path):
            cells = _named(column, coded.get(name)).cast(pa.string()).fill_null("").to_pylist()
        labels += (words := [cell_values.word(cell.strip()) for cell in cells])
        if "" in words:
            raise InputError(f"{path}, row {row + words.index('')}: there is no label")
    return labels, [f"The label is column {name!r}."]
