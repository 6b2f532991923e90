"""Parquet files: plain tables, with the names of classes that Hugging Face's `datasets` stores."""

import json
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ccgjax.checks import InputError, explained
from ccgjax.data import limits
from ccgjax.data.readers.options import ReadOptions
from ccgjax.data.readers.tables.cells import Sheet, TableFormat, block_rows


def withholds_labels(files: Sequence[Path], reading: ReadOptions) -> bool:
    """Hugging Face gives every example of a secret test set the label -1."""
    schema = arrow_schema(files)
    if not (coded := [name for name in class_names(schema) if reading.label in (None, name)]):
        return False
    return all((np.asarray(batch[0]) == -1).all() for _, _, batch in batches_of(files, coded[-1:]))


def blaming(path: Path) -> Any:
    return explained(f"cannot read {path}", pa.ArrowException, OSError)


def arrow_schema(files: Sequence[Path]) -> Any:
    schemas = []
    for path in files:
        with blaming(path):
            schemas.append(pq.read_schema(path))
        if schemas[-1].names != schemas[0].names:
            raise InputError(f"{path} has other columns than {files[0]}")
    return schemas[0]


def batches_of(files: Sequence[Path], names: list[str], size: int = 4096) -> Iterator[Any]:
    """Each batch of rows, after its file and the number of its first row there."""
    for path in files:
        with blaming(path), pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            row = 1
            for batch in file.iter_batches(size, columns=names, use_threads=False):
                yield path, row, [batch[name] for name in names]
                row += len(batch)


def class_names(schema: Any) -> dict[str, list[str]]:
    """For each column of class indices, the names that Hugging Face's metadata gives them."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {k: list(v["names"]) for k, v in features.items() if "names" in v}
    except (KeyError, TypeError, ValueError):
        return {}


def with_names(column: Any, names: list[str] | None) -> Any:
    if names is None:
        return column
    return pa.array([names[i] if i in range(len(names)) else None for i in column.to_pylist()])


def open_shards(files: Sequence[Path], reading: ReadOptions) -> Sheet:
    """Opens files that each hold some of one table's rows."""
    schema = arrow_schema(files)
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    known = reading.known_columns.names if reading.known_columns else ()
    wanted = {reading.label, *reading.keep, *known}
    names: list[str] = [name for name in schema.names if name not in index or name in wanted]
    limits.require_few_columns(files[0], len(names))
    coded, literal = class_names(schema), reading.literal_cells

    def plain(column: Any, as_text: bool) -> Any:
        """Arrow writes out the rest, as pandas would make floats of integers that have gaps."""
        kind, types = column.type, pa.types
        whole = types.is_nested(kind) or kind in (pa.binary(), pa.large_binary())
        numeric = types.is_integer(kind) or types.is_floating(kind)
        stays = whole or (numeric and not as_text) or (types.is_duration(kind) and not literal)
        return column if stays else column.cast(pa.string())

    def blocks(texts: Collection[int]) -> Iterator[Any]:
        start = 0
        for path, _, columns in batches_of(files, names, block_rows(cells)):
            named = enumerate(map(with_names, columns, map(coded.get, names)))
            with blaming(path):
                block = pa.table({str(i): plain(c, i in texts) for i, c in named}).to_pandas()
            yield block.set_axis(block.index + start)
            start += len(block)

    cells = len(names) + 1024 * any(pa.types.is_nested(field.type) for field in schema)
    labels = [i for i, name in enumerate(names) if name in coded]
    labels = labels[-1:] if labels[-1:] == [len(names) - 1] else labels
    return Sheet(files[0], names, True, blocks, declared=((), labels))


FORMAT = TableFormat(
    "Parquet", [".parquet", ".pq"], lambda path, reading: open_shards([path], reading)
)
