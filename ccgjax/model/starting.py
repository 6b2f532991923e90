"""From a model's options and the form of its first lesson to its learner."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

import numpy as np

from ccgjax._fast import backend
from ccgjax.checks import InputError, require_one_of
from ccgjax.data.forms import InputForm
from ccgjax.data.split import Split
from ccgjax.learners.blend import Heads
from ccgjax.model.encoding import Encoding, with_absolute_backbone, with_text_backbone
from ccgjax.model.fitted import Fitted
from ccgjax.model.lessons import Lesson
from ccgjax.model.taught import Taught, features_of
from ccgjax.settings.experiment import Experiment
from ccgjax.settings.options import flag
from ccgjax.settings.problem import Problem
from ccgjax.settings.registry import METHODS, TABLE_METHOD
from ccgjax.settings.resolve import Settings, code_in, complete, resolve

EXACT_METHOD, PHOTO_BACKBONE = "blend", "dinov2-small"
_OF_THE_BACKBONE = ("backbone", "backbone_size", "precision")


def checked_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """As plain values. Without a method, the first lesson decides which of them apply."""
    options = {name: value for name, value in given.items() if value is not None}
    if "method" in options:
        settings_for(options, None)
    every = {k: option for method in METHODS.values() for k, option in method.options.items()}
    every |= Experiment.options() | METHODS[options.get("method", EXACT_METHOD)].options
    for name in options:
        require_one_of("option", name, every)
    return {name: every[name].convert(name, value) for name, value in options.items()}


def settings_for(options: Mapping[str, Any], form: InputForm | None) -> Settings:
    """Without a form, it only checks the options."""
    if code := code_in(options):
        raise InputError(f"a model's file runs no code, so it cannot use {code[0]}; a run can")
    for name in sorted(options.keys() & {*Experiment.options(), "fine_tune", "adapter"}):
        if name not in ("method", "batch_size"):
            raise InputError(f"{flag(name)} is no option of a model, though a run takes it")
    is_table = form is not None and len(form.shape) == 1
    flags = {"data": "arrays/", "setting": "as-given", "method": EXACT_METHOD}
    flags |= {"method": TABLE_METHOD} if is_table else {}
    flags |= {"backbone": PHOTO_BACKBONE} if form and form.is_image else {}
    flags |= options
    if (name := flags["method"]) in get_args(Heads) and name in METHODS:
        flags = {"heads": name} | flags | {"method": EXACT_METHOD}
        if width := getattr(METHODS[name].own_options.get("random_features"), "default", None):
            flags = {"random_features": width} | flags
    settings = resolve(flags)
    if settings.method.boundaries or settings.method.arrange or settings["adapter"]:
        raise InputError(f"{name} needs a stream of tasks, which a run has and a model has not")
    if is_table and settings["backbone"]:
        hint = "; --text-column names a table's sentences" * bool(form and form.schema)
        raise InputError(f"--backbone is for photos and text, but these inputs are {form}{hint}")
    return settings


def started(options: Mapping[str, Any], lesson: Lesson) -> Fitted:
    """Makes the learner for a first lesson. It has learnt nothing yet."""
    settings = with_absolute_backbone(settings_for(options, lesson.form))
    encoding = Encoding.fit(settings, lesson.form, lesson.rows.select(slice(0)))
    shape = next(features_of(encoding, lesson.rows.select(slice(1)))).shape[1:]
    settings = with_text_backbone(settings, encoding)
    return _blank(settings, encoding, InputForm(shape, "float32"), lesson.classes)


def restarted(
    options: Mapping[str, Any],
    old: Fitted,
    form: InputForm,
    inputs: InputForm,
    classes: Sequence[Any],
) -> Fitted:
    """Makes the learner that a first lesson of this form would, with the backbone of an old one."""
    settings = settings_for(options, form)
    if old.encoding.backbone:
        settings = settings.overridden(**{name: old.settings[name] for name in _OF_THE_BACKBONE})
        return _blank(settings, old.encoding._replace(form=form), inputs, classes)
    no_rows = Split.whole(np.zeros((0, *form.shape), np.float32), np.zeros(0))
    return _blank(settings, Encoding.fit(settings, form, no_rows), inputs, classes)


def _blank(
    settings: Settings, encoding: Encoding, inputs: InputForm, classes: Sequence[Any]
) -> Fitted:
    scales = encoding.scaler is not None and settings["method"] != EXACT_METHOD
    problem = Problem([], [[0, 1]], False, inputs, settings["batch_size"], 2).with_classes(classes)
    problem = problem._replace(classes=[], spare=problem.capacity)
    settings = complete(settings, problem)
    with backend.preferring_cpu(settings.prefers_cpu):
        return Fitted.start(settings, encoding._replace(scaler_inside=scales), problem, seed=0)


def relocated(taught: Taught, backbone: str) -> Taught:
    """With the same weights, from another place."""
    fitted = taught.fitted
    if not (old := fitted.encoding.backbone):
        raise InputError("this model learns from a table, so it takes no --backbone")
    settings = with_absolute_backbone(fitted.settings.overridden(backbone=backbone))
    new = Encoding.fit(settings, taught.form, Split.whole(np.zeros(0), np.zeros(0))).backbone
    if not new or new.checksum != old.checksum:
        raise InputError(f"the model has learnt with {old.name}, and {backbone} has other weights")
    encoding = fitted.encoding._replace(backbone=new)
    return taught.replaced(fitted=fitted.replaced(settings=settings, encoding=encoding))
