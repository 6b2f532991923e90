"""What happens to a model's inputs between the reader and the learner."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ccgjax import nets
from ccgjax.bayes import scaling
from ccgjax.bayes.scaling import Scaler
from ccgjax.checks import InputError, require_one_of
from ccgjax.data import Dataset, embedded
from ccgjax.data.dataset import listed
from ccgjax.data.features import frozen
from ccgjax.data.forms import InputForm
from ccgjax.data.lazy import mapped
from ccgjax.data.split import Split
from ccgjax.model.rescaling import Moves, later_scaler
from ccgjax.nets.backbones import ENCODERS, REPOSITORIES, repository_of, weights_file
from ccgjax.nets.precision import frozen_in_bfloat16
from ccgjax.nets.sentences import USUAL_ENCODER, sentence_encoder
from ccgjax.settings.options import flag
from ccgjax.settings.resolve import Settings


class Backbone(NamedTuple):
    """A frozen network, and a checksum of its weights. A sentence encoder has no `size`."""

    name: str
    size: int | None
    precision: str | None
    checksum: str

    def network(self) -> Any:
        """An Embedding of images, or a SentenceEncoder."""
        encoder = None if self.size else sentence_encoder(self.name)
        if (f"{encoder.checksum:08x}" if encoder else _checksum(self.name)) != self.checksum:
            raise InputError(f"the weights of {self.name} are not those that the run used")
        if not self.size:
            return encoder
        net = nets.pretrained(self.name, size=self.size)
        return frozen_in_bfloat16(net) if self.precision == "bfloat16" else net


class Encoding(NamedTuple):
    """It moves with each training set, and then holds for all inputs until the next.

    Attributes:
        form: of the inputs as they are read.
        scaler: for each column, or one for all pixels.
        takes_missing: whether NaN is allowed, as the scaler or the learner fills it in.
        scaler_inside: the scaler goes on moving, so the learner's network applies it.
    """

    form: InputForm
    scaler: Scaler | None = None
    backbone: Backbone | None = None
    takes_missing: bool = False
    scaler_inside: bool = False

    @classmethod
    def fit(cls, settings: Settings, form: InputForm, train: Split) -> Self:
        asked, name, raw = settings["standardise"], settings["backbone"], settings.method.raw_inputs
        if form.is_text:
            return cls(form, backbone=_text_backbone(settings))
        if name and _is_for_text(name):
            raise InputError(
                f"{name} is a sentence encoder, but the inputs are {form}"
                + "; --text-column names a table's sentences" * bool(form.schema)
            )
        if settings["precision"] == "bfloat16" and not (settings.has_network or name):
            raise InputError("--precision applies to a network, and this run has none")
        if name:
            if asked:
                raise InputError("--standardise does not apply to the images of a backbone")
            about = name, settings["backbone_size"], settings["precision"]
            trained = settings["fine_tune"] or settings["adapter"]
            return cls(form, backbone=None if trained else Backbone(*about, _checksum(name)))
        if settings["backbone_size"] is not None:
            raise InputError("--backbone-size needs a --backbone")
        benchmark = settings["data"] == "digits" and not (settings["stream"] or settings["scaling"])
        if not (asked or (asked is None and not (raw or benchmark or form.dtype == "uint8"))):
            return cls(form, takes_missing=raw)
        return cls(form, fitted_scaler(form, train, settings["scaling"] or "robust"), None, True)

    def after(self, train: Split, robust: bool, moves: Moves) -> Self:
        """Given more training rows."""
        if (old := self.scaler) is None:
            return self
        if self.scaler_inside:
            return self._replace(scaler=scaling.observe_at_once(old, _numbers(self.form, train)))
        return self._replace(scaler=later_scaler(old, _numbers(self.form, train), robust, moves))

    def with_form(self, form: InputForm) -> Self:
        """For a table that has gained categories, and perhaps inputs for them."""
        if self.scaler and form.shape != self.form.shape:
            return self._replace(form=form, scaler=scaling.widened(self.scaler, form.shape[0]))
        return self._replace(form=form)

    def apply(self, data: Dataset) -> Dataset:
        notes = known = (*data.notes, *wild_note(self.form, self.scaler))
        for name, split in [("training", data.train), (data.test_kind, data.test)]:
            if self.check(split, f" ({name})") and self.scaler:
                notes = (*known, "Missing values count as their column's middle.")
        if self.backbone:
            return embedded(data, self.backbone.network())
        if self.scaler is None:
            return data
        encode = self.function()
        return data.map(lambda s: s._replace(source=mapped(encode, s.source)), notes=notes)

    def function(self) -> Callable[[np.ndarray], np.ndarray]:
        """The same, for any rows of its form."""
        if self.backbone and self.form.is_text:
            return self.backbone.network()
        if self.backbone:
            example = np.zeros((1, *self.form.shape), self.form.dtype)
            return frozen(self.backbone.network(), example)[0]
        if (scaler := self.scaler) is None or self.scaler_inside:
            return np.asarray
        return lambda x: np.asarray(scaling.standardise(scaler, x))

    def check(self, rows: Split, where: str) -> bool:
        """Refuses values that the learner could not take. Returns whether any is missing."""
        missing = False
        for piece in rows.pieces() if self.form.dtype not in ("uint8", "text") else ():
            if np.isfinite(x := piece.inputs()).all():
                continue
            if len(found := np.argwhere(np.isinf(x) if self.takes_missing else ~np.isfinite(x))):
                what = "an infinite" if self.takes_missing else "a missing or infinite"
                raise InputError(f"row {piece.rows[found[0, 0]]}{where} has {what} value")
            missing = True
        return missing

    def as_json(self) -> dict[str, Any]:
        scaler = self.scaler and scaling.figures_of(self.scaler, with_sample=self.scaler_inside)
        backbone = self.backbone and self.backbone._asdict()
        return self._asdict() | {
            "form": self.form.as_json(),
            "scaler": scaler,
            "backbone": backbone,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**stored)._replace(
            form=InputForm.from_json(stored["form"]),
            scaler=stored["scaler"] and scaling.given(**stored["scaler"]),
            backbone=stored["backbone"] and Backbone(**stored["backbone"]),
        )


def with_absolute_backbone(settings: Settings) -> Settings:
    """A backbone's folder as an absolute path, so that the model can be used from anywhere."""
    if (name := settings["backbone"]) is None or repository_of(name):
        return settings
    if not (path := Path(name).expanduser()).exists():
        if path.name == name:
            require_one_of("backbone", name, [*REPOSITORIES, *ENCODERS])
        weights_file(name)
    return settings.with_values({"backbone": str(path.resolve())})


def with_text_backbone(settings: Settings, encoding: Encoding) -> Settings:
    """For text, with the encoder that it got even by default, and with no size in pixels."""
    if not (encoding.form.is_text and encoding.backbone):
        return settings
    return settings.overridden(backbone=encoding.backbone.name, backbone_size=None)


def fitted_scaler(form: InputForm, train: Split, rule: scaling.Scaling) -> Scaler:
    """One-hot inputs stay as they are."""
    one_hot = _are_one_hot(form)
    sample = np.zeros((0, len(one_hot))) if rule == "robust" else None
    blank = scaling.given(0 * one_hot, 1 * one_hot, sample=sample)
    return scaling.observe_at_once(blank, _numbers(form, train))


def wild_note(form: InputForm, scaler: Scaler | None) -> tuple[str, ...]:
    if not (scaler and (wild := scaling.wild_columns(scaler)).any()):
        return ()
    names = listed(np.array(form.input_names())[wild].tolist())
    return (f"Columns with wild values or a heavy tail are scaled by rank: {names}.",)


def _numbers(form: InputForm, train: Split) -> Iterator[np.ndarray]:
    """The rows in pieces, with one-hot inputs as missing."""
    one_hot = _are_one_hot(form)
    return (np.where(one_hot, np.nan, p.inputs().reshape(-1, len(one_hot))) for p in train.pieces())


def _are_one_hot(form: InputForm) -> np.ndarray:
    if form.schema is None:
        return np.zeros(len(form.input_names()), bool)
    return np.array(form.schema.are_one_hot())


def _text_backbone(settings: Settings) -> Backbone:
    if (name := settings["backbone"] or USUAL_ENCODER) in REPOSITORIES:
        raise InputError(f"{name} is for images, but the data is text; leave out --backbone")
    sized = "backbone_size" in settings.given
    for option in ["standardise", "fine_tune", "adapter", *["backbone_size"] * sized]:
        if settings[option]:
            raise InputError(
                f"{flag(option)} does not apply to text, whose encoder is used as it is"
            )
    if settings["precision"] == "bfloat16" and not settings.has_network:
        raise InputError("--precision applies to a network that learns, and this run has none")
    return Backbone(name, None, None, f"{sentence_encoder(name).checksum:08x}")


def _is_for_text(backbone: str) -> bool:
    named = backbone.removeprefix("sentence-transformers/")
    return named in ENCODERS or named != backbone or Path(backbone, "tokenizer.json").is_file()


def _checksum(backbone: str) -> str:
    return f"{zlib.crc32(weights_file(backbone).read_bytes()):08x}"
