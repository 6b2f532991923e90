"""What happens to a run's inputs between the reader and the learner."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ccgjax import nets
from ccgjax.bayes import scaling
from ccgjax.checks import InputError
from ccgjax.data import Dataset, embedded
from ccgjax.data.features import frozen
from ccgjax.data.forms import InputForm
from ccgjax.data.lazy import mapped
from ccgjax.nets.backbones import REPOSITORIES, USUAL_SIZE, weights_file
from ccgjax.nets.precision import frozen_in_bfloat16
from ccgjax.runs.changes import is_own_data
from ccgjax.runs.column_scales import input_names, moments, wild_knots, wild_note
from ccgjax.runs.column_warnings import out_of_range
from ccgjax.runs.settings import Settings


class InputOptions(NamedTuple):
    """What a run's settings ask of its inputs."""

    backbone: str | None
    backbone_size: int | None
    standardise: bool | None
    precision: str | None
    frozen: bool
    raw: bool
    robust: bool

    @classmethod
    def of(cls, settings: Settings) -> Self:
        options = settings.method.shared_options
        shared = {name: settings.options[name] for name in options}
        if shared.get("precision") == "bfloat16" and not ("net" in shared or shared["backbone"]):
            raise InputError("--precision applies to a network, and this run has none")
        asked = [shared.get(name) for name in cls._fields[:4]]
        own, chosen = is_own_data(settings.as_dict()), shared.get("scaling")
        robust = chosen == "robust" or (chosen is None and bool(own or shared["standardise"]))
        return cls._make([*asked, not shared.get("fine_tune"), settings.method.raw_inputs, robust])


class Preparation(NamedTuple):
    """It is fixed by a run's first training set, and kept for all that comes later.

    Attributes:
        mean, deviation: if the inputs are standardised; one for each column, or one for all pixels.
        weights: a checksum of the frozen backbone's file.
        knots: under robust scaling, the quantiles of each column that is scaled by rank.
    """

    mean: list[float] | None = None
    deviation: list[float] | None = None
    weights: str | None = None
    knots: list[list[float] | None] | None = None

    @classmethod
    def fit(cls, inputs: InputOptions, data: Dataset) -> Self:
        if inputs.backbone:
            if inputs.standardise:
                raise InputError("--standardise does not apply to the images of a backbone")
            return cls(weights=_checksum(inputs) if inputs.frozen else None)
        if inputs.backbone_size is not None:
            raise InputError("--backbone-size needs a --backbone")
        unasked = inputs.raw or data.form.dtype == "uint8"
        if inputs.standardise is False or (inputs.standardise is None and unasked):
            return cls()
        if inputs.robust:
            mean, deviation = moments(data)
            return cls(mean, deviation, knots=wild_knots(data, deviation))
        # The rule of 0.1.0, which its runs need in order to resume.
        if inputs.standardise is None and all(
            (np.abs(piece.inputs()) <= 1).all()
            for split in (data.train, data.test)
            for piece in split.pieces()
        ):
            return cls()
        return cls(*moments(data))

    def apply(self, inputs: InputOptions, data: Dataset) -> Dataset:
        notes = known = (*data.notes, *wild_note(data, self.knots or []))
        for name, split in [("training", data.train), (data.test_kind, data.test)]:
            for piece in split.pieces() if data.form.dtype != "uint8" else ():
                if self.check(inputs, piece.inputs(), piece.rows, f" ({name})") and self.mean:
                    notes = (*known, "Missing values count as their column's middle.")
        if self.weights:
            return embedded(data, self._backbone(inputs))
        if self.mean is None:
            return data
        return data.map(
            lambda s: s._replace(source=mapped(self._standardise, s.source)), notes=notes
        )

    def function(self, inputs: InputOptions, form: InputForm) -> Callable[[np.ndarray], np.ndarray]:
        """The same, for any rows of that form."""
        if self.weights:
            return frozen(self._backbone(inputs), np.zeros((1, *form.shape), form.dtype))[0]
        return np.asarray if self.mean is None else self._standardise

    def range_warnings(self, rows: np.ndarray, form: InputForm) -> list[str]:
        """For rows that came after the training set that it was fitted to."""
        if self.mean is None or self.deviation is None:
            return []
        return list(out_of_range(rows, input_names(form), self.mean, self.deviation))

    def check(self, inputs: InputOptions, x: np.ndarray, rows: Any, where: str) -> bool:
        """Refuses values that the learner could not take. Returns whether any is missing."""
        if np.isfinite(x).all():
            return False
        tolerant = self.mean or (inputs.raw and not inputs.backbone)
        if len(found := np.argwhere(np.isinf(x) if tolerant else ~np.isfinite(x))):
            what = "an infinite" if tolerant else "a missing or infinite"
            raise InputError(f"row {rows[found[0, 0]]}{where} has {what} value")
        return True

    def _standardise(self, x: np.ndarray) -> np.ndarray:
        scores = (x - np.asarray(self.mean)) / np.asarray(self.deviation)
        if wild := [i for i, knots in enumerate(self.knots or ()) if knots]:
            shape, knots = (-1, len(self.mean or ())), np.array([*filter(None, self.knots or ())])
            scores = scores.reshape(shape)
            scores[:, wild] = scaling.rank_scores(x.reshape(shape)[:, wild], knots)
        furthest = 10 if self.knots is None else scaling.CLIP
        return np.nan_to_num(scores).clip(-furthest, furthest).astype(np.float32).reshape(x.shape)

    def _backbone(self, inputs: InputOptions) -> Any:
        if _checksum(inputs) != self.weights:
            raise InputError(f"the weights of {inputs.backbone} are not those that the run used")
        net = nets.pretrained(str(inputs.backbone), size=inputs.backbone_size or USUAL_SIZE)
        return frozen_in_bfloat16(net) if inputs.precision == "bfloat16" else net


def located(settings: Settings) -> Settings:
    """With a backbone's folder as an absolute path, so that the run can be used from anywhere."""
    backbone, size = InputOptions.of(settings)[:2]
    if backbone is None:
        return settings
    if backbone not in REPOSITORIES:
        weights_file(backbone)
        backbone = str(Path(backbone).expanduser().resolve())
    found = {"backbone": backbone, "backbone_size": USUAL_SIZE if size is None else size}
    return settings._replace(options=settings.options | found)


def _checksum(inputs: InputOptions) -> str:
    return f"{zlib.crc32(weights_file(str(inputs.backbone)).read_bytes()):08x}"
