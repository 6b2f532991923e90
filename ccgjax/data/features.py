"""A data set as a frozen network sees it."""

import dataclasses
import functools
import zlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ccgjax._fast import processes
from ccgjax._fast.devices import over_devices
from ccgjax.checks import require_kind
from ccgjax.common.kinds import require_dataset
from ccgjax.common.rows import pad_rows
from ccgjax.data.cache import Decoding, cached
from ccgjax.data.dataset import Dataset
from ccgjax.data.records import columns_of, texts_of
from ccgjax.data.sentences import copies_among
from ccgjax.data.split import Split
from ccgjax.embedding import as_embedding

# A long job is cached in parts of this many rows, so that an interruption loses little.
_PART = 2048


def embedded(data: Dataset, net: Any) -> Dataset:
    """Replaces each input by its embedding under a fixed network, such as `nets.pretrained`.

    The features are computed once, on all local devices, and cached under a checksum of the inputs
    and the network. Text needs a sentence encoder. Each column of text is embedded by itself, and a
    table's other columns follow as they are.
    """
    require_dataset(data=data)
    if data.form.is_text:
        require_kind("a sentence encoder, as the data is text", "tokenizer", net=net)
        embed, identity = functools.partial(_embedded_with_columns, net), net.checksum
        data = dataclasses.replace(data, copies=copies_among(data.train.inputs()))
    else:
        embed, identity = frozen(net, data.train.source[data.train.rows[:1]])
    return data.map(lambda split: _embedded(split, embed, identity), schema=None, pixels=None)


def embedded_texts(encoder: Callable[[Any], np.ndarray], texts: np.ndarray) -> np.ndarray:
    """Embeds texts of shape (rows, columns), and joins each row's embeddings."""
    return np.hstack([encoder(column) for column in texts.T])


def _embedded_with_columns(encoder: Callable[[Any], np.ndarray], x: np.ndarray) -> np.ndarray:
    return np.hstack([embedded_texts(encoder, texts_of(x)), columns_of(x)])


def frozen(net: Any, example: Any) -> tuple[Callable[[np.ndarray], np.ndarray], int]:
    """A function that embeds any number of rows, and a checksum of its program and weights."""
    embedding = as_embedding(net)
    variables, infer = embedding.init(jax.random.key(0), example), jax.jit(embedding.infer)
    embed = over_devices(infer, variables)
    program = infer.lower(*variables, example).as_text().encode()
    arrays = [np.ascontiguousarray(leaf).view(np.uint8).data for leaf in jax.tree.leaves(variables)]
    return embed, functools.reduce(lambda crc, b: zlib.crc32(b, crc), [program, *arrays], 0)


def _embedded(split: Split, embed: Callable[[np.ndarray], np.ndarray], identity: int) -> Split:
    size = min(_PART, max(-(-len(split.y) // processes.count()), 1))
    starts = range(0, len(split.y), size)

    def part(start: int, received: np.ndarray | None = None) -> np.ndarray:
        rows = split.select(np.arange(start, min(start + size, len(split.y))))
        about = "features", identity, len(rows.y), rows.checksum()
        source, _ = cached("features", about, [], lambda: compute(rows, received))
        return source[np.arange(len(source))]

    def compute(rows: Split, received: np.ndarray | None) -> Decoding:
        pieces = (embed(piece.inputs()) for piece in [*rows.pieces()] or [rows])
        z = np.concatenate([*pieces]) if received is None else received[: len(rows.y)]
        return Decoding(z.shape[1:], np.float32, len(z), [z], {})

    def gather() -> Decoding:
        return Decoding(part(0).shape[1:], np.float32, len(split.y), map(part, starts), {})

    # Each process embeds one part of every round, and caches the others' parts too.
    for first in range(0, len(starts), processes.count()) if processes.count() > 1 else ():
        turn = starts[first : first + processes.count()]
        own = pad_rows(part(turn[processes.index() % len(turn)]), size)
        for start, received in zip(turn, processes.gathered(own), strict=False):
            part(start, received)

    about = "all features", identity, len(split.y), split.checksum()
    return Split.whole(cached("features", about, [], gather)[0], split.y, split.task)
