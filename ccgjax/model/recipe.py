"""From a model's options and the form of its inputs to a classifier that has learnt nothing."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self, get_args

import numpy as np

from ccgjax.checks import InputError, require_one_of
from ccgjax.data.forms import InputForm
from ccgjax.data.records import as_records
from ccgjax.data.split import Split
from ccgjax.learners.blend import Heads
from ccgjax.model.backbone import with_absolute_backbone
from ccgjax.model.classifier import FittedClassifier
from ccgjax.model.encoding import Encoding, suited_to
from ccgjax.settings import importing
from ccgjax.settings.experiment import Experiment
from ccgjax.settings.options import Option, described, flag
from ccgjax.settings.problem import Problem
from ccgjax.settings.registry import EXACT_METHOD, METHODS, TABLE_METHOD, find_method
from ccgjax.settings.resolve import Settings, code_in, resolve_without_data

PHOTO_BACKBONE = "dinov2-small"
_OF_THE_BACKBONE = ("backbone", "backbone_size", "precision")
# Two models may differ in these, and still merge.
_FREE = {
    "data",
    "setting",
    "method",
    "backbone",
    "backbone_size",
    "batch_size",
    "priors",
    "shuffle",
}
_SHUFFLE = Option(True, "learn each lesson in a random order", bool, (), many=False)
_EXACT_ROOM = 64  # classes cost a head of statistics little, and each new room compiles anew


class Recipe(NamedTuple):
    """All that it takes to make a model's classifier again, with the same backbone."""

    options: Mapping[str, Any]
    settings: Settings
    encoding: Encoding

    @classmethod
    def for_inputs(cls, options: Mapping[str, Any], form: InputForm) -> Self:
        settings = with_absolute_backbone(settings_for(options, form))
        encoding = _encoding(settings, form)
        return cls(options, suited_to(encoding, settings), encoding)

    @property
    def method(self) -> str:
        """The method, as its user named it."""
        name, heads = self.settings["method"], self.settings["method.heads"]
        return heads if self.settings.is_exact and heads not in (None, "both") else name

    @property
    def shuffles(self) -> bool:
        return self.options.get("shuffle", True)

    def classifier(
        self, encoding: Encoding, width: int, classes: Sequence[Any]
    ) -> FittedClassifier:
        """Makes a classifier of `width` inputs, as a first lesson of these classes would."""
        settings = self.settings
        if not settings.is_exact:  # whose defaults, such as its memory, may depend on the classes
            backbone = {name: settings[name] for name in _OF_THE_BACKBONE}
            settings = settings_for(self.options, encoding.form).overridden(**backbone)
        room = _EXACT_ROOM if settings.is_exact else 2
        inputs = InputForm((width,), "float32")
        problem = Problem.of_one_task(classes, inputs, settings["batch_size"], room)
        made = FittedClassifier.create(settings, encoding, problem, seed=0)
        if settings.is_exact and not settings["method.priors"]:  # an edit gives it no new default
            return made.with_settings(made.settings.overridden(priors=None))
        return made

    def encoding_for(self, form: InputForm) -> Encoding:
        """Returns the encoding of a table whose categories have changed, with no scale yet."""
        if not self.encoding.backbone:
            return _encoding(self.settings, form)
        return self.encoding._replace(form=form)

    def relocated(self, backbone: str) -> Self:
        """Takes the same weights from another place."""
        if not (old := self.encoding.backbone):
            raise InputError("this model learns from a table, so it takes no --backbone")
        settings = with_absolute_backbone(self.settings.overridden(backbone=backbone))
        new = _encoding(settings, self.encoding.form).backbone
        if not new or not new.is_like(old):
            raise InputError(
                f"the model has learnt with {old.name}, and {backbone} has other weights"
            )
        options = {**self.options, "backbone": backbone}
        return type(self)(options, settings, self.encoding._replace(backbone=new))

    def require_like(self, other: Self) -> None:
        """Refuses to merge with another recipe. Weights are the same wherever they lie."""
        for (what, own), theirs in zip(self._about().items(), other._about().values(), strict=True):
            if own != theirs:
                raise InputError(f"models of unlike {what} cannot merge: {own}, and {theirs}")
        first, second = self.encoding.backbone, other.encoding.backbone
        if first and second and not first.is_like(second):
            raise InputError("models of unlike backbones cannot merge: their config files differ")

    def require_options(self, options: Mapping[str, Any]) -> None:
        """Refuses options that differ from those with which the model was made."""
        own = self.settings
        asked = settings_for({**self.options, **options}, self.encoding.form)
        for name in options:
            keys = ["method", "method.heads"] if name == "method" else [own.method.key(name)]
            differs = any(own[key] != asked[key] for key in keys if asked[key] is not None)
            if differs or (name == "shuffle" and options[name] != self.shuffles):
                raise InputError(f"the model was made with another {flag(name)}, which it keeps")

    def _about(self) -> dict[str, Any]:
        backbone, pixels = self.encoding.backbone, self.encoding.form.pixels
        size = f" at {backbone.size} pixels" if backbone and backbone.size else ""
        weights = (
            backbone and f"{backbone.precision or 'float32'} weights {backbone.checksum}{size}"
        )
        chosen = self.settings.changed() if self.settings.is_exact else self.options
        options = described({name: value for name, value in chosen.items() if name not in _FREE})
        return {
            "backbones": weights or "none",
            "levels of grey": pixels and pixels.levels,
            "options": f"{self.method} {options}".strip(),
        }


def checked_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns them as plain values. Without a method, the first lesson decides which apply."""
    options = {name: _by_name(name, value) for name, value in given.items() if value is not None}
    importing.trust(code_in(options))
    if "method" in options:
        settings_for(options, None)
    every = {k: option for method in METHODS.values() for k, option in method.options.items()}
    every |= Experiment.options() | {"shuffle": _SHUFFLE}
    every |= find_method(options.get("method", EXACT_METHOD)).options
    for name in options:
        require_one_of("option", name, every)
    return {name: every[name].convert(name, value) for name, value in options.items()}


def settings_for(options: Mapping[str, Any], form: InputForm | None) -> Settings:
    """Resolves a model's options for inputs of this form. Without one, it only checks them."""
    for name in sorted(options.keys() & {*Experiment.options(), "fine_tune", "adapter"}):
        if name not in ("method", "batch_size"):
            raise InputError(f"{flag(name)} is no option of a model, though a run takes it")
    is_table = form is not None and len(form.shape) == 1
    flags = {"method": TABLE_METHOD if is_table else EXACT_METHOD}
    flags |= {"backbone": PHOTO_BACKBONE} if form and form.is_image else {}
    flags |= {name: value for name, value in options.items() if name != "shuffle"}
    if (name := flags["method"]) in get_args(Heads) and name in METHODS:
        flags = {"heads": name} | flags | {"method": EXACT_METHOD}
        if width := getattr(METHODS[name].own_options.get("random_features"), "default", None):
            flags = {"random_features": width} | flags
    settings = resolve_without_data(flags)
    if settings.needs_boundaries or settings.method.arrange or settings["adapter"]:
        raise InputError(f"{name} needs a stream of tasks, which a run has and a model has not")
    if is_table and settings["backbone"]:
        hint = "; --text-column names a table's sentences" if form and form.schema else ""
        raise InputError(f"--backbone is for photos and text, but these inputs are {form}{hint}")
    return settings


def _by_name(option: str, value: Any) -> Any:
    """Names a function or a path as text, which is all that a model's file can hold of them."""
    if option == "method" and isinstance(value, tuple):
        raise InputError("method must be a name, or the function that builds the Learner")
    if option in ("method", "net") and not isinstance(value, str):
        return importing.name_of(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _encoding(settings: Settings, form: InputForm) -> Encoding:
    if form.is_text:
        no_rows = as_records(np.zeros((0, form.texts), object), np.zeros((0, form.columns)))
    else:
        no_rows = np.zeros((0, *form.shape), form.dtype)
    return Encoding.fit(settings, form, Split.whole(no_rows, np.zeros(0)))
