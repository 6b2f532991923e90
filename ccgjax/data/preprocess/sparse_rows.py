"""From a file in LIBSVM's format to dense rows of the expected width."""

from pathlib import Path

import numpy as np

from ccgjax.checks import InputError
from ccgjax.data import limits
from ccgjax.data.cache import Decoding, cached
from ccgjax.data.forms import InputForm
from ccgjax.data.part import Part
from ccgjax.data.readers import libsvm
from ccgjax.data.schema import Schema


def read_libsvm(path: Path, like: InputForm | None) -> Part:
    def decode() -> Decoding:
        length, low, high = libsvm.extent(path)
        first, width, notes = low, high + 1 - low, []
        if like:
            if len(like.shape) != 1 or (like.schema and like.schema.label is not None):
                raise InputError(f"{path} is in LIBSVM's format, but the training data was not")
            first, width = int(like.schema.names[0]) if like.schema else low, like.shape[0]
            if low < first or high >= first + width:
                span = f"{first} to {first + width - 1}"
                notes.append(f"{path} has indices outside the training data's {span}: left out.")
        limits.require_few_columns(path, width)
        found = {"first": first, "notes": notes, "labels": []}
        blocks = libsvm.dense_blocks(path, first, width, found["labels"])
        return Decoding((width,), np.float32, length, blocks, found)

    x, found = cached(path.name, (path.resolve(), like), [path], decode)
    names = [str(found["first"] + i) for i in range(x.shape[1])]
    schema = Schema(names, False, None, dict.fromkeys(names))
    return Part.labelled(x, found["labels"])._replace(schema=schema, notes=found["notes"])
