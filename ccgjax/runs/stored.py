"""A finished seed of a run, as a `FittedClassifier` model."""

import warnings
import zlib
from pathlib import Path

import numpy as np

from ccgjax import checkpoint
from ccgjax.checks import InputError, require_one_of
from ccgjax.common.files import damaged
from ccgjax.model.classifier import FittedClassifier
from ccgjax.model.encoding import Encoding
from ccgjax.runs.manifest import checkpoint_path, trusted_manifest
from ccgjax.runs.staleness import edited_sources
from ccgjax.settings.problem import Problem
from ccgjax.settings.resolve import Settings


def read_run(folder: Path, seed: int | None, trust: bool = False) -> FittedClassifier:
    """All that it inherited is written out, so the run that it continued may be gone."""
    manifest = trusted_manifest(folder, trust)
    with damaged(folder / "run.json"):
        settings, encoding = Settings.from_json(manifest), Encoding.from_json(manifest["encoding"])
    seed = settings.experiment.seeds[0] if seed is None else seed
    require_one_of(f"seed of {folder}", seed, settings["seeds"])

    if edited := edited_sources(settings.with_values({"stream": None}), folder):
        names = " and ".join(edited)
        warnings.warn(f"the source of {names} has changed since {folder} began", stacklevel=1)

    notes = checkpoint.read_notes(path := checkpoint_path(folder, seed))
    with damaged(path):
        if notes["record"]["steps"] < notes["length"] or notes.get("more_to_learn"):
            raise InputError(f"seed {seed} of {folder} has not finished; its command resumes it")
        problem = Problem.from_json(notes["problem"])
    return FittedClassifier.blank(settings, encoding, problem, seed).loaded(path)[0]


def checksum(folder: Path, seed: int) -> str:
    """Of what a seed has learnt. It is of the arrays as stored, so no conversion changes it."""
    problem = checkpoint.read_notes(path := checkpoint_path(folder, seed))["problem"]
    crc = zlib.crc32(repr((problem["classes"], problem["tasks"])).encode())
    with np.load(path) as archive:
        for name in filter("header".__ne__, archive.files):
            crc = zlib.crc32(archive[name].tobytes(), crc)
    return f"{crc:08x}"
