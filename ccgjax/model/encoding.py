"""What happens to a model's inputs between the reader and the learner."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ccgjax.bayes import scaling
from ccgjax.bayes.scaling import Scaler
from ccgjax.checks import InputError, require_at_least
from ccgjax.data import Dataset, embedded
from ccgjax.data.dataset import listed
from ccgjax.data.features import embedded_texts
from ccgjax.data.forms import InputForm
from ccgjax.data.lazy import Lazy, mapped
from ccgjax.data.ngrams import USUAL_BINS, hashed_ngrams
from ccgjax.data.records import columns_of, texts_of
from ccgjax.data.split import Split
from ccgjax.model.backbone import Backbone, embedder
from ccgjax.model.features import as_features
from ccgjax.model.rescaling import Moves, later_scaler
from ccgjax.nets.backbones import ENCODERS, REPOSITORIES
from ccgjax.nets.sentences import USUAL_ENCODER
from ccgjax.settings.options import flag
from ccgjax.settings.resolve import Settings


class Encoding(NamedTuple):
    """The steps from inputs as they are read to a learner's inputs.

    Attributes:
        form: that of the inputs as they are read.
        scaler: scales each column, or all pixels as one. It moves with each training set.
        backbone: embeds photos or text.
        takes_missing: whether NaN is allowed, as the scaler or the learner fills it in.
        scaler_inside: the scaler goes on moving, so the learner's network applies it.
        ngrams: the number of bins in which a text's n-grams are counted.
    """

    form: InputForm
    scaler: Scaler | None = None
    backbone: Backbone | None = None
    takes_missing: bool = False
    scaler_inside: bool = False
    ngrams: int = 0

    @property
    def columns_beside_text(self) -> int:
        return self.form.columns if self.form.is_text else 0

    @classmethod
    def fit(cls, settings: Settings, form: InputForm, train: Split) -> Self:
        asked, name, raw = settings["standardise"], settings["backbone"], settings.method.raw_inputs
        rule = settings["scaling"] or "robust"
        if form.is_text:
            columns = train._replace(source=mapped(columns_of, train.source))
            scaler = fitted_scaler(form, columns, rule) if form.columns and not raw else None
            return cls(form, scaler, _text_backbone(settings), True, ngrams=_bins(settings))
        if name and _is_for_text(name):
            hint = "; --text-column names a table's sentences" if form.schema else ""
            raise InputError(f"{name} is a sentence encoder, but the inputs are {form}{hint}")
        if settings.is_exact and settings["method.ngrams"]:
            raise InputError(f"--ngrams applies to text, but the inputs are {form}")
        if settings["precision"] == "bfloat16" and not (settings.has_network or name):
            raise InputError("--precision applies to a network, and this run has none")
        if name:
            if asked:
                raise InputError("--standardise does not apply to the images of a backbone")
            about = name, settings["backbone_size"], settings["precision"]
            trained = settings["fine_tune"] or settings["adapter"]
            return cls(form, backbone=None if trained else Backbone.for_images(*about))
        if settings["backbone_size"] is not None:
            raise InputError("--backbone-size needs a --backbone")
        benchmark = settings["data"] == "digits" and not (settings["stream"] or settings["scaling"])
        if not (asked or (asked is None and not (raw or benchmark or form.dtype == "uint8"))):
            return cls(form, takes_missing=raw)
        return cls(form, fitted_scaler(form, train, rule), None, True)

    def after(self, train: Split, robust: bool, moves: Moves) -> Self:
        """Moves the scale for more training rows. Columns beside text keep their first."""
        if (old := self.scaler) is None or self.backbone:
            return self
        if self.scaler_inside:
            return self._replace(scaler=scaling.observe_at_once(old, _numbers(self.form, train)))
        return self._replace(scaler=later_scaler(old, _numbers(self.form, train), robust, moves))

    def with_form(self, form: InputForm) -> Self:
        """For a table that has gained categories, and perhaps inputs for them."""
        if self.scaler and form.columns != self.form.columns:
            return self._replace(form=form, scaler=scaling.widened(self.scaler, form.columns))
        return self._replace(form=form)

    def apply(self, data: Dataset) -> Dataset:
        notes = known = (*data.notes, *wild_note(self.form, self.scaler))
        for name, split in [("training", data.train), (data.test_kind, data.test)]:
            if self.check(split, f" ({name})") and self.scaler:
                notes = (*known, "Missing values count as their column's middle.")
        if self.backbone:
            return self._with_ngrams_and_scale(data, embedded(data, self.backbone.network()))
        if self.scaler is None:
            return data
        encode = self.function()
        return data.map(lambda s: s._replace(source=mapped(encode, s.source)), notes=notes)

    def embedded(self, x: np.ndarray) -> np.ndarray:
        """Returns the backbone's embedding of each input."""
        assert self.backbone
        embed = embedder(self.backbone, self.form.shape, self.form.dtype)
        return embedded_texts(embed, texts_of(x)) if self.form.is_text else embed(x)

    def features(self, x: np.ndarray, embedding: np.ndarray | None = None) -> np.ndarray:
        """Computes what a model keeps of its inputs, whose embedding may be known already."""
        if not self.backbone:
            return as_features(columns=x)
        embedding = self.embedded(x) if embedding is None else embedding
        if not self.form.is_text:
            return as_features(embedding)
        return as_features(embedding, hashed_ngrams(texts_of(x), self.ngrams), columns_of(x))

    def inputs(self, features: np.ndarray) -> np.ndarray:
        """Turns `features` into the learner's inputs."""
        parts = [features["embedding"], features["ngrams"], self._scaled(features["columns"])]
        return np.hstack(parts, dtype=np.float32)

    def function(self) -> Callable[[np.ndarray], np.ndarray]:
        """Returns what `apply` does, as a function of any rows of its form."""
        return (lambda x: self.inputs(self.features(x))) if self.backbone else self._scaled

    def _scaled(self, x: np.ndarray) -> np.ndarray:
        if self.scaler is None or self.scaler_inside:
            return np.asarray(x)
        return np.asarray(scaling.standardise(self.scaler, x))

    def _with_ngrams_and_scale(self, data: Dataset, vectors: Dataset) -> Dataset:
        """Finishes embedded text. The cache has only the embeddings, which all methods share."""
        if not (self.ngrams or self.scaler):
            return vectors

        def finished(raw: Split, own: Split) -> Split:
            def fetch(rows: np.ndarray) -> np.ndarray:
                x, z = raw.source[raw.rows[rows]], own.source[rows]
                return self.inputs(self.features(x, z[:, : z.shape[1] - self.form.columns]))

            return own._replace(source=Lazy(len(own.y), fetch))

        train, test = finished(data.train, vectors.train), finished(data.test, vectors.test)
        return dataclasses.replace(vectors, train=train, test=test)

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


def suited_to(encoding: Encoding, settings: Settings) -> Settings:
    """Fills in the settings that depend on the kind of input, such as the encoder of text."""
    form = encoding.form
    if settings.is_exact and not settings["method.priors"]:
        # How many photos of each class someone has gathered says little of how common it is.
        priors = "uniform" if len(form.shape) > 1 else "observed"
        settings = settings.with_values({"method.priors": priors})
    if not (form.is_text and encoding.backbone):
        return settings
    settings = settings.overridden(backbone=encoding.backbone.name, backbone_size=None)
    return settings.overridden(ngrams=encoding.ngrams) if encoding.ngrams else settings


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
    return Backbone.for_text(name)


def _bins(settings: Settings) -> int:
    if not settings.is_exact:
        return 0
    if (bins := settings["method.ngrams"]) is None:
        return USUAL_BINS if settings["method.heads"] in (None, "both") else 0
    require_at_least(0, ngrams=bins)
    return bins


def _is_for_text(backbone: str) -> bool:
    named = backbone.removeprefix("sentence-transformers/")
    return named in ENCODERS or named != backbone or Path(backbone, "tokenizer.json").is_file()
