"""Telling a user how much has been done."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ccgjax._fast import backend
from ccgjax.common.late import pd
from ccgjax.data.split import Split
from ccgjax.model.encoding import Encoding
from ccgjax.model.piles import kept_embeddings, keys_of

_FEW_TO_EMBED = 64


def counted(count: Any) -> str:
    return f"{count:,} example" if count == 1 else f"{count:,} examples"


def progress(what: str, total: int) -> Any:
    """Makes a bar that shows only on a terminal, and only once the work has proved long."""
    return tqdm(desc=what, total=total, leave=False, disable=None, delay=1)


def features_of(
    encoding: Encoding, rows: Split, *, is_a_pile: bool = False
) -> Iterator[np.ndarray]:
    """Yields the rows' features in pieces, with a bar while a backbone embeds them.

    Any that were in a pile are not embedded again, unless they are too few to be worth looking up.
    """
    if not encoding.backbone:
        yield from (encoding.features(piece.inputs()) for piece in rows.pieces())
        return
    looks_up = is_a_pile or len(rows.y) > _FEW_TO_EMBED
    keys, embeddings = kept_embeddings(encoding) if looks_up else ((), None)
    index = pd.Index(keys) if len(keys) else None
    # A backbone pads each call to whole batches.
    size = 1024 if encoding.form.is_text else 2 * backend.tuning().images_to_embed
    with progress("Embedding", len(rows.y)) as bar:
        for start in range(0, len(rows.y), size):
            x, z = rows.select(slice(start, start + size)).inputs(), None
            if index is not None and embeddings is not None:
                places = index.get_indexer(pd.Index(keys_of(encoding, x)))
                z, is_new = embeddings[places], places < 0
                if is_new.any():
                    z[is_new] = encoding.embedded(x[is_new])
            features = encoding.features(x, z)
            bar.update(len(features))
            yield features
