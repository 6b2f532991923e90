"""Reading back all that a finished run has learnt."""

import functools
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax

from ccgjax import checkpoint
from ccgjax.base import Learner
from ccgjax.checks import InputError, require_one_of
from ccgjax.common.files import damaged
from ccgjax.data.forms import InputForm
from ccgjax.runs.manifest import checkpoint_path, read_manifest
from ccgjax.runs.preparation import InputOptions, Preparation
from ccgjax.runs.problem import Problem
from ccgjax.runs.settings import Settings


class StoredRun(NamedTuple):
    """One seed. `form` is that of the inputs before their preparation."""

    inputs: InputOptions
    form: InputForm
    preparation: Preparation
    problem: Problem
    learner: Learner[Any]
    state: Any
    rebuild: Callable[..., tuple[Any, Learner[Any]]]

    def checksum(self) -> str:
        """Of what it has learnt."""
        crc = zlib.crc32(repr((self.problem.classes, self.problem.tasks)).encode())
        for array in jax.tree.leaves(self.state):
            crc = zlib.crc32(checkpoint.plain_array(array).tobytes(), crc)
        return f"{crc:08x}"


def read_run(folder: Path, seed: int | None) -> StoredRun:
    manifest = read_manifest(folder)
    with damaged(folder / "run.json"):
        # All that it inherited is written out, so the run that it continued may be gone.
        settings = Settings.parse(manifest["settings"] | {"continue_from": None})
        form = InputForm.from_json(manifest["data"]["form"])
        preparation = Preparation(**manifest["data"]["preparation"])
    experiment, method, options = settings
    seed = experiment.seeds[0] if seed is None else seed
    require_one_of(f"seed of {folder}", seed, experiment.seeds)

    notes = checkpoint.read_notes(path := checkpoint_path(folder, seed))
    with damaged(path):
        if notes["record"]["steps"] < notes["length"]:
            raise InputError(f"seed {seed} of {folder} has not finished; its command resumes it")
        problem = Problem.from_json(notes["problem"])
    if experiment.method == "bof":  # its limit is there to leave room for training
        options = options | {"max_bytes": sys.maxsize}
    rebuild = functools.partial(method.build, options, problem)
    _, learner = rebuild()
    fresh = jax.jit(learner.init)(jax.random.key(0), problem.blank_batch())
    state, _ = checkpoint.load(path, fresh)
    return StoredRun(InputOptions.of(settings), form, preparation, problem, learner, state, rebuild)
