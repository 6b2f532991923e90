"""From whatever a user gives a model to learn or to forget, to examples in its form."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ccgjax.checks import InputError, explained
from ccgjax.data import limits
from ccgjax.data.copies import row_hashes
from ccgjax.data.dataset import checked_inputs, checked_part, listed
from ccgjax.data.forms import TEXT_OPTIONS, InputForm, Part, Pixels, Reading
from ccgjax.data.inputs import conform, is_a_path, pictures_in, privately, read_inputs
from ccgjax.data.lazy import Source, mapped
from ccgjax.data.readers import images
from ccgjax.data.readers.files import files_under, is_image, without_sidecars
from ccgjax.data.sentences import are_sentences
from ccgjax.data.sources import existing, read_parts
from ccgjax.data.split import Split
from ccgjax.model.classes import checked_label, from_text, index_of
from ccgjax.model.examples import Examples

READING_OPTIONS = (
    *("label", "ignore", "keep", "categorical", "header", "text_column", "sheet", "class_level"),
    *TEXT_OPTIONS,
)
_TEXT = InputForm((), "text")
_FILES = """.csv .tsv .txt .tab .dat .data .json .jsonl .ndjson .parquet .pq .xlsx .xlsm .xls .arff
.gz .bz2 .xz .zip .npz .npy"""


class Lesson(NamedTuple):
    """
    Attributes:
        x: the inputs, in that form.
        examples: with `y` among these `classes`.
        from_file: whether it may come again as a whole.
    """

    form: InputForm
    x: Source
    classes: Sequence[Any]
    examples: Examples
    from_file: bool
    notes: Sequence[str] = ()

    @property
    def rows(self) -> Split:
        return Split.whole(self.x, self.examples.y)


def as_inputs(inputs: Any, form: InputForm | None) -> Any:
    """To a model of text, a string is a sentence unless it ends as a data file's name does."""
    if isinstance(inputs, str) and form and form.is_text:
        return inputs if inputs.lower().endswith(tuple(_FILES.split())) else [inputs]
    return inputs


def sources_in(inputs: Any, form: InputForm | None, labelled_apart: bool) -> Iterator[Any]:
    """Each is one lesson. Loose images stay together, as their folders' names are their classes."""
    inputs = as_inputs(inputs, form)
    is_list = isinstance(inputs, list | tuple) or getattr(inputs, "ndim", None) == 1
    items = list(inputs) if is_list else [inputs]
    if not (items and all(map(is_a_path, items))):
        yield inputs
    elif is_list and isinstance(items[0], str) and _are_text(items, form, labelled_apart):
        yield items
    else:
        are_loose = [_is_loose(path, labelled_apart) for path in map(existing, items)]
        yield from (Path(item) for item, loose in zip(items, are_loose, strict=True) if not loose)
        if any(are_loose):
            yield [Path(item) for item, loose in zip(items, are_loose, strict=True) if loose]


def read_lesson(source: Any, labels: Any, reading: Reading, known: Sequence[Any] | None) -> Lesson:
    """One of `sources_in`.

    Args:
        source: its inputs.
        labels: one for all or one for each, or None if the source has its own.
        reading: with the model's form as `like`, and the side of its photos as `mixed_size`.
        known: the model's classes, or None if no labels are needed.
    """
    like, is_frame = reading.like, hasattr(source, "columns")
    name = str(source) if is_a_path(source) else "the DataFrame" if is_frame else "the inputs"
    only_contents = known is None and like is not None and like.is_text
    with privately(source) as (inside, named):
        if only_contents or not (is_frame or is_a_path(source)):
            part = _labelled_apart(inside, labels, reading, known)
        elif is_frame:
            part = _read_frame(source, labels, reading)
        elif labels is not None:
            part = _labelled_apart(inside, labels, reading, known)
        else:
            part = _read_labelled(existing(inside), name, reading)
    form, x = _conformed(part, name, reading)
    hashes = _photo_hashes(x) if form.is_image else row_hashes(Split.whole(x, part.y))
    examples = Examples.named(hashes, part.y, [*map(named, part.names)] or name)
    return Lesson(form, x, part.classes, examples, is_a_path(source), part.notes)


def _are_text(strings: Sequence[str], form: InputForm | None, labelled_apart: bool) -> bool:
    """Or else paths."""
    if form and len(form.shape) != 1:
        return form.is_text
    return labelled_apart and not all(is_image(Path(string)) for string in strings)


def _is_loose(path: Path, labelled_apart: bool) -> bool:
    """Whether it is images that nothing but their own folder could label."""
    if not path.is_dir():
        return is_image(path)
    files = without_sidecars(files_under(path))
    return labelled_apart or (bool(files) and all(is_image(f) and f.parent == path for f in files))


def _read_labelled(path: Path, name: str, reading: Reading) -> Part:
    parts = read_parts(path, reading)
    if len(parts) > 1 and "train" not in parts:
        raise InputError(f"{name} has {' and '.join(parts)}, but no train")
    part = parts.pop("train", None) or parts.popitem()[1]
    notes = [f"Its {split} set was left out, so that it can still test." for split in parts]
    return part._replace(classes=from_text(part.classes), notes=[*part.notes, *notes])


def _read_frame(frame: Any, labels: Any, reading: Reading) -> Part:
    """As a file is read. Labels that come apart from it become one more column."""
    from ccgjax.data.readers import parquet, tables  # which are slow to import

    reading.refuse("a DataFrame", but=tables.COLUMN_OPTIONS)
    if not len(frame):
        raise InputError("the DataFrame has no rows")
    sheet, schema = parquet.frame_sheet(frame), reading.like and reading.like.schema
    (block,) = sheet.blocks(())
    if labels is not None:
        column = (schema and schema.label) or str(getattr(labels, "name", None) or "(label)")
        given = _labels(labels, np.zeros((len(block), 1)))
        block = block.set_axis(sheet.names, axis=1)
        block = block.assign(**{column: np.array(given.classes, object)[given.y].astype(str)})
        sheet, reading = parquet.frame_sheet(block), reading._replace(label=column)
    part = tables.read_table([sheet.path], reading, lambda: sheet)
    column = block.iloc[:, sheet.named([str(part.schema and part.schema.label)])[0] or 0]
    typed = given.classes if labels is not None else column.unique().tolist()  # type: ignore[possibly-unbound]
    places = [index_of(typed, label) for label in part.classes]
    own = zip(from_text(part.classes), places, strict=True)
    return part._replace(classes=[label if i is None else typed[i] for label, i in own])


def _labelled_apart(source: Any, labels: Any, reading: Reading, known: Any) -> Part:
    """Inputs with no labels in them."""
    like, schema = reading.like, None
    reading._replace(label=None if known is None else reading.label).refuse(
        "inputs whose labels come apart", but=TEXT_OPTIONS
    )
    may_be_photos = like.is_image if like else not are_sentences(source)
    if may_be_photos and (pictures := pictures_in(source)):
        x, pixels, notes = images.read_pictures(pictures, reading)
        names = [picture.where for picture in pictures]
        if labels is None and known is not None:
            labels = _folders_names([picture.file for picture in pictures], known)
    elif like or is_a_path(source) or are_sentences(source):
        form = like or _TEXT
        names, x, notes = read_inputs(source, reading._replace(like=form, labelled=False))
        names, pixels = [*names] if form.is_text and is_a_path(source) else [], form.pixels
        schema = form.schema
    else:
        x, pixels, names, notes = checked_inputs("the inputs", source), None, [], []
    if labels is None and known is not None:
        raise InputError("these inputs need labels: one for each of them, or one for all")
    part = _labels(0 if labels is None else labels, np.zeros((len(x), 1)))
    part = part._replace(x=x, schema=schema, pixels=pixels, notes=notes, names=names)
    return part._replace(notes=()).without_blanks("the inputs") if part.form.is_text else part


def _labels(labels: Any, x: np.ndarray) -> Part:
    is_one = isinstance(labels, str | bytes) or not hasattr(labels, "__len__")
    with explained("labels must be text or numbers, one for each input", TypeError):
        part = checked_part("train", x, [labels] * len(x) if is_one else labels)
    part = part._replace(classes=[*map(checked_label, part.classes)])
    if len(part.classes) > 10 and any(isinstance(c, float) and c % 1 for c in part.classes):
        raise InputError(f"the labels are measurements, not classes: {listed(part.classes[:3])}")
    limits.require_few_classes("the labels", len(part.classes))
    return part


def _folders_names(files: Sequence[Any], known: Sequence[Any]) -> Sequence[Any] | None:
    """A lone folder may well be called "new", so it names a class only if that is known."""
    if not all(isinstance(file, Path) for file in files):
        return None
    names = [file.absolute().parent.name for file in files]
    if len(set(names)) == 1 and index_of(known, names[0]) is None:
        raise InputError(
            f"{names[0]!r} is no class of the model. If these images show one, name it with "
            f"--class, or in Python as the labels; or else give a folder with a folder for each"
        )
    return from_text(names)


def _conformed(part: Part, name: str, reading: Reading) -> tuple[InputForm, Source]:
    """Photos get the backbone's size whatever they came in, so that no lesson decides it."""
    like, found, side = reading.like, part.form, reading.mixed_size
    if found.is_text and not (like and not like.is_text):
        return like if like and like.schema else found, part.x
    if found.is_text or (like and like.is_text):
        raise InputError(f"{name} has inputs of {found}, but the model's are {like}")
    if like is None and len(found.shape) > 1:
        like = InputForm((side, side, 3), "uint8", None, part.pixels or Pixels(whole=True))
    if like is None:
        return found._replace(dtype="float32"), mapped(lambda x: x.astype(np.float32), part.x)
    if like.schema and part.schema:
        return found, part.x
    return like, like.as_read(conform(part.x, like, name), name)


def _photo_hashes(x: Source) -> np.ndarray:
    """Of the pixels, so that a photo is the same under any name and in any lossless format."""
    pieces = (piece.inputs() for piece in Split.whole(x, np.zeros(len(x))).pieces())
    digests = (hashlib.sha256(photo.tobytes()).digest()[:8] for each in pieces for photo in each)
    return np.fromiter(map(int.from_bytes, digests), np.uint64)
