"""From whatever a user gives a model to learn or to forget, to examples in its form."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ccgjax.checks import InputError, explained, require_one_of
from ccgjax.common.late import pd
from ccgjax.data import limits
from ccgjax.data.copies import row_hashes
from ccgjax.data.dataset import checked_inputs, checked_part, listed, typed_labels
from ccgjax.data.forms import Expected, InputForm
from ccgjax.data.inputs import (
    conform,
    is_a_path,
    pictures_in,
    privately,
    read_inputs,
    with_all_columns,
)
from ccgjax.data.labels import checked_label, index_of
from ccgjax.data.lazy import Source, mapped
from ccgjax.data.notes import WARNING
from ccgjax.data.part import Part
from ccgjax.data.paths import existing, read_parts
from ccgjax.data.preprocess.row_ids import id_of
from ccgjax.data.preprocess.tables import read_table
from ccgjax.data.readers.images import decoding
from ccgjax.data.readers.options import COLUMN_OPTIONS, TEXT_OPTIONS, Pixels, ReadOptions
from ccgjax.data.readers.tables.cells import frame_sheet
from ccgjax.data.sentences import are_sentences
from ccgjax.data.split import Split
from ccgjax.model.examples import Examples
from ccgjax.model.sources import folders_names, require_unlabelled
from ccgjax.nets.backbones import USUAL_SIZE

READING_OPTIONS = (
    *("label", "ignore", "keep", "categorical", "header", "text_column", "sheet", "class_level"),
    *TEXT_OPTIONS,
)
#: The names of sources that are no files.
IN_MEMORY = ("the DataFrame", "the inputs")
_TEXT = InputForm((), "text")


class Lesson(NamedTuple):
    """The examples of one file, folder or call.

    Attributes:
        x: the inputs, in that form.
        examples: their `y` are indices among these `classes`.
        from_file: whether the lesson may come again as a whole.
        has_only_text: whether plain sentences stand for rows that have other columns too.
    """

    form: InputForm
    x: Source
    classes: Sequence[Any]
    examples: Examples
    from_file: bool
    notes: Sequence[str] = ()
    id_columns: Sequence[str] = ()
    has_only_text: bool = False

    @property
    def rows(self) -> Split:
        return Split.whole(self.x, self.examples.y)

    @property
    def has_ids(self) -> bool:
        return bool(self.examples.ids[0])


def reading_for(
    options: Mapping[str, Any], given: Mapping[str, Any], id_columns: Sequence[Any] = ()
) -> ReadOptions:
    """Checks the options that a user gives for reading, for a model that has these `options`."""
    for name in given:
        require_one_of("argument", name, READING_OPTIONS)
    side = options.get("backbone_size", USUAL_SIZE)
    return ReadOptions.of(**given, mixed_size=side, square=True, id_columns=tuple(id_columns))


def read_lesson(
    source: Any,
    labels: Any,
    reading: ReadOptions,
    like: InputForm | None,
    known: Sequence[Any] | None,
    ids: Any = None,
    *,
    to_score: bool = False,
) -> Lesson:
    """Reads one of `sources_in`.

    Args:
        source: its inputs.
        labels: one for all or one for each, or None if the source has its own.
        reading: with the side of the model's photos as `mixed_size`.
        like: the model's form, if it has learnt anything.
        known: the model's classes, or None if no labels are needed.
        ids: one for each input, in place of the reading's `id_columns`.
        to_score: the examples will not be learnt, so their test set is read if they have one.
    """
    expected, is_frame = (
        Expected(like, growing=bool(like) and not to_score),
        hasattr(source, "columns"),
    )
    name = str(source) if is_a_path(source) else IN_MEMORY[0 if is_frame else 1]
    if known is not None:
        require_unlabelled(source, labels, known)
    only_contents = known is None and like is not None and like.is_text
    with privately(source) as (inside, named):
        if is_frame and not only_contents:
            part = _read_frame(source, labels, reading, expected)
        elif is_a_path(source) and labels is None and not only_contents:
            part = _read_labelled(existing(inside), name, reading, expected, to_score)
        else:
            part = _labelled_apart(inside, labels, reading, like, known)
    notes, has_only_text = list(part.notes), part.form.is_text and not part.x.dtype.names
    if like and like.is_text and has_only_text:
        part = part._replace(
            x=with_all_columns(np.asarray(part.x), like, name, notes),
            schema=like.schema or part.schema,
        )
    form, x = _conformed(part, name, like, reading.mixed_size)
    examples = Examples.named(content_hashes(form, x), part.y, [*map(named, part.names)] or name)
    if part.names and all(re.fullmatch(rf"{re.escape(name)}:\d+", n) for n in examples.sources):
        rows = [int(each.rpartition(":")[2]) for each in examples.sources]  # the lines of one file
        examples = Examples.named(examples.hashes, part.y, name)._replace(
            row=np.array(rows, np.int32)
        )
    elif part.rows is not None and not part.names:
        examples = examples._replace(row=part.rows.astype(np.int32))
    if part.extras is not None and not form.is_text:
        examples = examples._replace(extras=part.extras)
    if ids is not None or part.ids is not None:
        examples = examples._replace(ids=part.ids if ids is None else _checked_ids(ids, part))
    return Lesson(
        form, x, part.classes, examples, is_a_path(source), notes, part.id_columns, has_only_text
    )


def id_text(value: Any) -> str:
    """Writes an id as text: 7, 7.0 and "7" are one id, and a tuple is several columns."""
    parts = value if isinstance(value, tuple) else (value,)
    if any(np.any(pd.isna(part)) or not str(part).strip() for part in parts):
        raise InputError(f"an id must be text or a number, not {value!r}")
    return id_of(parts)


def _checked_ids(ids: Any, part: Part) -> np.ndarray:
    texts = np.array([id_text(each) for each in ([ids] if np.isscalar(ids) else ids)], object)
    if part.rows is not None:
        raise InputError(
            "some inputs were left out for a blank text or label, so the ids no longer line up "
            "with them. Remove those inputs and their ids, or give an id_column"
        )
    if len(texts) != len(part.y):
        raise InputError(
            f"there must be one id for each of {len(part.y):,} inputs, not {len(texts):,}"
        )
    return texts


def _read_labelled(
    path: Path, name: str, reading: ReadOptions, expected: Expected, to_score: bool
) -> Part:
    parts = read_parts(path, reading, expected)
    if to_score and len(parts) > 1:
        part = parts[split := "test" if "test" in parts else "val"]
        notes = [*part.notes, f"Of {name}, only the {split} set was scored."]
        return part._replace(classes=typed_labels(part.classes), notes=notes)
    if len(parts) > 1 and "train" not in parts:
        raise InputError(f"{name} has {' and '.join(parts)}, but no train")
    part = parts.pop("train", None) or parts.popitem()[1]
    notes = [f"Its {split} set was left out, so that it can still test." for split in parts]
    return part._replace(classes=typed_labels(part.classes), notes=[*part.notes, *notes])


def _read_frame(frame: Any, labels: Any, reading: ReadOptions, expected: Expected) -> Part:
    """Reads a DataFrame as a file is read. Labels that come apart become one more column."""

    reading.refuse("a DataFrame", but=COLUMN_OPTIONS)
    if not len(frame):
        raise InputError("the DataFrame has no rows")
    sheet, schema = frame_sheet(frame), expected.schema
    (block,) = sheet.blocks(())
    if labels is not None:
        column = (schema and schema.label) or _label_name(labels, frame)
        given = _labels(labels, np.zeros((len(block), 1)))
        block = block.set_axis(sheet.names, axis=1)
        block = block.assign(**{column: np.array(given.classes, object)[given.y].astype(str)})
        sheet, reading = frame_sheet(block), reading._replace(label=column)
    part = read_table([sheet.path], lambda: sheet, expected.passed_on(reading), expected)
    column = block.iloc[:, sheet.named([str(part.schema and part.schema.label)])[0] or 0]
    typed = given.classes if labels is not None else column.unique().tolist()  # type: ignore[possibly-unbound]
    places = [index_of(typed, label) for label in part.classes]
    own = zip(typed_labels(part.classes), places, strict=True)
    return part._replace(classes=[label if i is None else typed[i] for label, i in own])


def _label_name(labels: Any, frame: Any) -> str:
    """A Series that is one of the frame's columns takes its place. One made from it must not."""
    name = getattr(labels, "name", None)
    is_another = name in list(frame.columns) and not np.array_equal(frame[name], labels)
    return "(label)" if not name or is_another else str(name)


def _labelled_apart(
    source: Any, labels: Any, reading: ReadOptions, like: InputForm | None, known: Any
) -> Part:
    """Reads inputs that have no labels in them."""
    schema = None
    reading._replace(label=None if known is None else reading.label).refuse(
        "inputs whose labels come apart", but=TEXT_OPTIONS
    )
    may_be_photos = like.is_image if like else not are_sentences(source)
    if may_be_photos and (pictures := pictures_in(source)):
        x, pixels, notes = decoding.read_pictures(pictures, Expected(like).passed_on(reading))
        names = [picture.where for picture in pictures]
        if labels is None and known is not None:
            labels = folders_names([picture.file for picture in pictures], known)
    elif like or is_a_path(source) or are_sentences(source):
        form = like or _TEXT
        names, x, notes = read_inputs(
            source, form, **{k: getattr(reading, k) for k in TEXT_OPTIONS}
        )
        names, pixels = [*names] if form.is_text and is_a_path(source) else [], form.pixels
        schema = form.schema
    else:
        x, pixels, names, notes = checked_inputs("the inputs", source), None, [], []
    if labels is None and known is not None:
        raise InputError("these inputs need labels: one for each of them, or one for all")
    part = _labels(0 if labels is None else labels, np.zeros((len(x), 1)))
    part = part._replace(x=x, schema=schema, pixels=pixels, notes=notes, names=names)
    if not part.form.is_text:
        return part
    warnings = [note for note in part.notes if note.startswith(WARNING)]
    return part._replace(notes=warnings).without_blanks("the inputs")


def _labels(labels: Any, x: np.ndarray) -> Part:
    is_one = isinstance(labels, str | bytes) or not hasattr(labels, "__len__")
    if (
        not is_one
        and getattr(labels, "ndim", 1) == 1
        and any(isinstance(each, list | tuple | set) and len(each) != 1 for each in labels)
    ):
        raise InputError("the labels hold lists, but an example takes one label")
    with explained("labels must be text or numbers, one for each input", TypeError):
        part = checked_part("train", x, [labels] * len(x) if is_one else labels)
    part = part._replace(classes=[*map(checked_label, part.classes)])
    if len(part.classes) > 10 and any(isinstance(c, float) and c % 1 for c in part.classes):
        raise InputError(f"the labels are measurements, not classes: {listed(part.classes[:3])}")
    limits.require_few_classes("the labels", len(part.classes))
    return part


def _conformed(
    part: Part, name: str, like: InputForm | None, side: int
) -> tuple[InputForm, Source]:
    """Photos get the backbone's size whatever they came in, so that no lesson decides it."""
    found = part.form
    if found.is_text and not (like and not like.is_text):
        return like if like and like.schema and not like.columns else found, part.x
    if found.is_text or (like and like.is_text):
        raise InputError(f"{name} has inputs of {found}, but the model's are {like}")
    if like is None and len(found.shape) > 1:
        like = InputForm((side, side, 3), "uint8", None, part.pixels or Pixels(whole=True))
    if like is None:
        return found._replace(dtype="float32"), mapped(lambda x: x.astype(np.float32), part.x)
    if like.schema and part.schema:
        return found, part.x
    return like, like.as_read(conform(part.x, like, name), name)


def content_hashes(form: InputForm, x: Source) -> np.ndarray:
    """Hashes each input. A photo is the same under any name, and in any lossless format."""
    if not form.is_image:
        return row_hashes(Split.whole(x, np.zeros(len(x))))
    pieces = (piece.inputs() for piece in Split.whole(x, np.zeros(len(x))).pieces())
    digests = (hashlib.sha256(photo.tobytes()).digest()[:8] for each in pieces for photo in each)
    return np.fromiter(map(int.from_bytes, digests), np.uint64)
