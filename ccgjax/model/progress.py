"""Telling a user how much has been done."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ccgjax._fast import backend
from ccgjax.data.split import Split
from ccgjax.model.encoding import Encoding


def counted(count: Any) -> str:
    return f"{count:,} example" if count == 1 else f"{count:,} examples"


def progress(what: str, total: int) -> Any:
    """Makes a bar that shows only on a terminal, and only once the work has proved long."""
    return tqdm(desc=what, total=total, leave=False, disable=None, delay=1)


def features_of(encoding: Encoding, rows: Split) -> Iterator[np.ndarray]:
    """Yields the rows' features in pieces, with a bar while a backbone embeds them."""
    if not encoding.backbone:
        yield from (encoding.features(piece.inputs()) for piece in rows.pieces())
        return
    # A backbone pads each call to whole batches.
    size = 1024 if encoding.form.is_text else 2 * backend.tuning().images_to_embed
    with progress("Embedding", len(rows.y)) as bar:
        for start in range(0, len(rows.y), size):
            features = encoding.features(rows.select(slice(start, start + size)).inputs())
            bar.update(len(features))
            yield features
