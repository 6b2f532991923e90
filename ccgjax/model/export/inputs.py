"""What an exported file takes, and how that becomes the rows that the model's reader would give."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
from jax import Array

from ccgjax.data import ngrams
from ccgjax.data.forms import InputForm
from ccgjax.data.preprocess.columns import category_points, spellings_of
from ccgjax.data.readers.tables.numerals import MISSING
from ccgjax.data.schema import Schema
from ccgjax.nets.sentences import SentenceEncoder

_PROBES = 7


class Inputs(NamedTuple):
    """The inputs of a file.

    Attributes:
        shapes: each one's, by its name. A size that is free has a name too.
        probes: a few made-up rows of each, to try the file on.
        as_read: from the inputs to rows of the model's form, or to what its sentence encoder takes.
        about: what a program that uses the file needs to know of them, as plain JSON.
        offsets: are subtracted from the first input in float64, before `as_read` gets it.
        limits: on the free sizes, as `jax.export` writes them.
    """

    shapes: Mapping[str, tuple[int | str, ...]]
    probes: list[np.ndarray]
    as_read: Callable[..., Any]
    about: dict[str, Any]
    offsets: np.ndarray | None = None
    limits: tuple[str, ...] = ()

    def specs(self) -> dict[str, jax.ShapeDtypeStruct]:
        """With symbolic sizes."""
        scope = jax.export.SymbolicScope(self.limits)
        return {
            name: jax.ShapeDtypeStruct(
                jax.export.symbolic_shape(",".join(map(str, shape)), scope=scope), probe.dtype
            )
            for (name, shape), probe in zip(self.shapes.items(), self.probes, strict=True)
        }

    def described(self) -> list[dict[str, Any]]:
        pairs = zip(self.shapes.items(), self.probes, strict=True)
        return [{"name": name, "shape": shape, "type": a.dtype.name} for (name, shape), a in pairs]

    def centred(self, first: Any, *others: Any) -> list[Any]:
        first = first if self.offsets is None else (first - self.offsets).astype("float32")
        return [first, *others]

    def with_tasks(self, tasks: list[list[int]]) -> Self:
        """Each row's task is the last input."""
        return self._replace(
            shapes={**self.shapes, "task": ("rows",)},
            probes=[*self.probes, np.arange(_PROBES, dtype=np.int32) % len(tasks)],
            about=self.about | {"tasks": tasks},
        )


class TextInputs(NamedTuple):
    """A text model's inputs. Tokens are (rows, tokens), or for several (rows, texts, tokens)."""

    ids: Array
    mask: Array
    ngrams: Any
    columns: Any


def inputs_for(form: InputForm, backbone: Any, bins: int = 0) -> Inputs:
    if form.is_text:
        return _text(form, backbone, bins)
    if form.schema:
        return _table(form.schema)
    shape, rng = (_PROBES, *form.shape), np.random.default_rng(0)
    probe = rng.integers(256, size=shape) if form.dtype == "uint8" else rng.normal(size=shape)
    name, about = "x", {}
    if form.dtype == "uint8" and len(form.shape) in (2, 3):
        name, about = "pixels", {"photo": _photo(form)}
    return Inputs({name: ("rows", *form.shape)}, [probe.astype(form.dtype)], lambda x: x, about)


def _text(form: InputForm, encoder: SentenceEncoder, bins: int) -> Inputs:
    """The tokenizer pads too, so that what it gives for several sentences can be passed on."""
    tokenizer, length = json.loads(encoder.tokenizer), min(encoder.max_tokens, 6)
    padding = {"strategy": "BatchLongest", "direction": "Right", "pad_to_multiple_of": None}
    padding |= {"pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}  # the mask hides any id
    about = {"tokenizer": tokenizer | {"padding": padding}, "max_tokens": encoder.max_tokens}
    rng = np.random.default_rng(0)
    texts = [form.texts] if form.texts > 1 else []
    ids = rng.integers(encoder.module.words, size=(_PROBES, *texts, length), dtype=np.int32)
    mask = (np.arange(length) <= rng.integers(length, size=(_PROBES, *texts, 1))).astype(np.int32)
    shapes: dict[str, Any] = dict.fromkeys(["ids", "mask"], ("rows", *texts, "tokens"))
    probes: list[np.ndarray] = [ids, mask]
    table = form.schema and form.columns and _table(form.schema)
    if form.schema:
        about["texts"] = form.schema.text_columns()
    if bins:
        shapes["ngrams"], about["ngrams"] = ("rows", bins), {"bins": bins, "steps": ngrams.RECIPE}
        probes.append(rng.integers(-9, 9, (_PROBES, bins)).astype(np.float32))
    if table:  # which comes first, as only the first input is centred
        shapes, probes, about = (
            {**table.shapes, **shapes},
            table.probes + probes,
            about | table.about,
        )

    def as_read(*inputs: Array) -> TextInputs:
        given = dict(zip(shapes, inputs, strict=True))
        columns = table.as_read(given["columns"]) if table else None
        return TextInputs(given["ids"], given["mask"], given.get("ngrams"), columns)

    limit = f"tokens <= {encoder.max_tokens}"
    return Inputs(shapes, probes, as_read, about, table.offsets if table else None, (limit,))


def _photo(form: InputForm) -> dict[str, Any]:
    height, width, channels = [*form.shape, 1][:3]
    whole = bool(form.pixels and form.pixels.whole)
    part = "all of it" if whole else "as much of its middle as has those proportions"
    mode = {1: "L", 3: "RGB", 4: "RGBA"}.get(channels)
    return {
        "height": height,
        "width": width,
        "mode": mode,
        "whole": whole,
        "levels": form.pixels and form.pixels.levels,
        "steps": (
            "Turn the photo upright by its EXIF tag, and put any transparency on white. Convert it "
            f"to Pillow's mode {mode}. Resize {part} to width {width} and height {height}, with "
            "Pillow's bicubic filter. Give the values from 0 to 255 as they are."
        ),
    }


def _table(schema: Schema) -> Inputs:
    """Each column is one number, or as many as its vectors have."""
    columns = [_column(schema, name) for name in schema.inputs if name not in schema.text_columns()]
    names = [column["name"] for column in columns for _ in range(column.get("length", 1))]
    rules = [schema.rules.get(name, {}) for name in names]
    offsets = np.array([rule.get("offset", 0) for rule in rules], float)
    unseen = np.array([rule.get("unseen", False) for rule in rules])
    codes = [[c for c in rule.get("missing", ()) if not isinstance(c, str)] for rule in rules]
    most = max(map(len, codes))
    missing = np.array([own + [np.nan] * (most - len(own)) for own in codes]).T - offsets
    points = {
        names.index(n): category_points(schema, n)
        for n, c in schema.inputs.items()
        if c is not None
    }
    shared = len(schema.later) + schema.spare()

    # Where each of the model's inputs is, among the numbers and then each category's own inputs.
    order, end = [], len(names)
    for place in range(len(names)):
        width = points[place].shape[1] - shared if place in points else 0
        order += range(end, end := end + width) if place in points else [place]

    def as_read(x: Array) -> Array:
        absent = unseen | (x[:, None] == missing.astype(np.float32)).any(1) if most else unseen
        found = [_looked_up(table, x[:, place]) for place, table in points.items()]
        own = [each[:, : each.shape[1] - shared] for each in found]
        rows = jnp.hstack([jnp.where(absent, jnp.nan, x), *own])
        if not found:
            return rows
        later = sum(each[:, each.shape[1] - shared :] for each in found)
        return jnp.hstack([rows[:, order], later]) if shared else rows[:, order]

    probe = np.random.default_rng(0).normal(size=(_PROBES, len(names)))
    for place, table in points.items():
        probe[:, place] = np.arange(_PROBES) % max(len(table) - 1, 1)
    # float32 cannot tell apart the values of a column that has an offset, such as times.
    probe = probe + offsets if offsets.any() else probe.astype(np.float32)
    shapes = {"columns": ("rows", len(names))}
    return Inputs(
        shapes, [probe], as_read, {"columns": columns}, offsets if offsets.any() else None
    )


def _column(schema: Schema, name: str) -> dict[str, Any]:
    rule = schema.rules.get(name, {})
    if schema.inputs[name] is not None:
        categories = schema.categories(name)
        return {
            "name": name,
            "kind": "category",
            "categories": categories,
            "index": spellings_of(categories),
        }
    kind = "time" if "day_first" in rule else "vector" if "length" in rule else "number"
    missing = [*MISSING, *(word for word in rule.get("missing", ()) if isinstance(word, str))]
    return {"name": name, "kind": kind, "missing": missing} | {
        k: v for k, v in rule.items() if k in ("length", "unit")
    }


def _looked_up(table: np.ndarray, index: Array) -> Array:
    """The last row is for anything that is not the index of another."""
    valid = (index >= 0) & (index < len(table) - 1) & (index == jnp.floor(index))
    rows = jnp.where(valid, index, len(table) - 1).astype("int32")
    return jnp.asarray(table).at[rows].get(mode="promise_in_bounds")
