"""Running an experiment: from settings to finished run folders."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ccgjax._fast import backend, hardware
from ccgjax.base import Key
from ccgjax.checks import InputError
from ccgjax.common.files import write_json
from ccgjax.data import Dataset
from ccgjax.parts.growing import grow
from ccgjax.parts.schedules import start_schedules
from ccgjax.runs import folder, prequential
from ccgjax.runs.changes import is_own_data
from ccgjax.runs.data import run_data
from ccgjax.runs.logs import Callback
from ccgjax.runs.machine import Execution
from ccgjax.runs.manifest import checkpoint_path
from ccgjax.runs.plot import plot_accuracy
from ccgjax.runs.preparation import located
from ccgjax.runs.problem import Problem
from ccgjax.runs.results import summarise
from ccgjax.runs.seeds import Seed, finish
from ccgjax.runs.settings import Settings
from ccgjax.runs.sizes import require_room
from ccgjax.runs.stored import read_run
from ccgjax.training.evaluation import score_tasks


def run(
    settings: Settings,
    out: Path,
    execution: Execution,
    data: Dataset | None = None,
    callback: Callback | None = None,
) -> dict[str, Any]:
    """Runs, or resumes, every seed in the folder `out`. Returns what results.json holds."""
    earlier, seeds = settings.experiment.continue_from, settings.experiment.seeds
    if earlier and Path(earlier).resolve() == out.resolve():
        raise InputError(f"the run in {out} stays as it is, so continuing it needs another --out")
    runner = Runner(settings, execution, data)
    with runner.claim(out, seeds):
        return runner.run({out: seeds}, callback)[0]


class Runner:
    """The data, the streams and one learner for all seeds, so that it compiles only once."""

    def __init__(
        self, settings: Settings, execution: Execution, data: Dataset | None = None
    ) -> None:
        experiment, self.execution = settings.experiment, execution
        hardware.warn_of_idle_gpu()
        usual = 1 if backend.on_cpu() else len(backend.devices())
        self.at_once = min(execution.seeds_at_once or usual, len(experiment.seeds))
        self.settings = _, method, options = located(settings)

        source = experiment.continue_from
        self.earlier = {s: read_run(Path(source), s) for s in experiment.seeds} if source else {}
        before = self.earlier.get(experiment.seeds[0])
        self.streams, self.about_data, self.earlier_tests = run_data(
            self.settings, data, self.earlier
        )
        problem = self._problem(experiment.seeds[0])
        options = method.widened(options, before.problem, problem) if before else options
        # Seeds that train together need the cores themselves.
        alone, own = self.at_once == 1, is_own_data(settings.as_dict())
        options, self.learner = method.build(options, problem, split_cores=alone, own_data=own)
        self.settings = settings._replace(options=options)
        if experiment.setting == "prequential":
            self.learner = prequential.predicting_first(self.learner)
        require_room(self.learner, problem, options)

    def claim(self, out: Path, seeds: Sequence[int]) -> AbstractContextManager[None]:
        earlier = [self.earlier[seed].checksum() for seed in seeds if seed in self.earlier]
        about = self.about_data | {"earlier": earlier}
        return folder.claim(out, self.settings.with_seeds(seeds), about, self.execution.rerun_stale)

    def run(
        self, folders: Mapping[Path, Sequence[int]], callback: Callback | None = None
    ) -> list[dict[str, Any]]:
        """Finishes the given seeds of each claimed folder, and writes its results."""
        places = [(out, seed) for out, seeds in folders.items() for seed in seeds]
        records: dict[Path, dict[int, Any]] = {out: {} for out in folders}
        kept: dict[int, Any] = {}
        execution = self.execution
        for first in range(0, len(places), self.at_once):
            group = {place: self._seed(*place) for place in places[first : first + self.at_once]}
            with backend.tuned(backend.tuning()._replace(deterministic=execution.deterministic)):
                finish(list(group.values()), execution, callback)
            for (out, number), seed in group.items():
                records[out][number], kept[number] = seed.record, self._kept(seed)
        return [self._write(out, records[out], kept) for out in folders]

    def _problem(self, seed: int) -> Problem:
        earlier = self.earlier.get(seed)
        return Problem.of(self.streams[seed], earlier.problem if earlier else None)

    def _start(self, number: int) -> tuple[Key, Any]:
        """A seed's key for training, and its state before the first step."""
        stream = self.streams[number]
        init_key, key = jax.random.split(jax.random.key(number))
        state = jax.jit(self.learner.init)(init_key, stream[0])
        if earlier := self.earlier.get(number):
            key, grown = jax.random.fold_in(key, stream.first_task), grow(earlier.state, state)
            state = jax.tree.map(_placed_like, grown, state)
        if "schedule" in self.settings.method.shared_options:
            state = start_schedules(state, len(stream) * self.settings.options["steps_per_batch"])
        return key, state

    def _seed(self, out: Path, number: int) -> Seed:
        stream, (key, state) = self.streams[number], self._start(number)
        schedule = self.settings.experiment.schedule(stream)
        path, problem = checkpoint_path(out, number), self._problem(number)
        seed = Seed(self.learner, stream, problem, number, key, state, schedule, path)
        if (experiment := self.settings.experiment).setting == "prequential":
            seed.predictions = prequential.Predictions(out, number, stream, experiment.window)
        return seed

    def _kept(self, seed: Seed) -> dict[str, float | None] | None:
        """The accuracy on the earlier run's tasks, before and after this one."""
        test = self.earlier_tests.get(seed.number)
        if test is None or not len(test.y):
            return None
        tasks = len(self.earlier[seed.number].problem.tasks)
        allowed = np.array([seed.problem.allowed(task) for task in range(tasks)])
        scoring = test, allowed, tasks, 0 if seed.problem.task_labels else None
        states = {"before": self._start(seed.number)[1], "after": seed.latest[0]}
        return {k: score_tasks(self.learner, s, *scoring).accuracy for k, s in states.items()}

    def _write(self, out: Path, records: dict[int, Any], kept: dict[int, Any]) -> dict[str, Any]:
        results = summarise(self.settings.with_seeds(list(records)), self.streams, records, kept)
        results["fingerprint"] = self.about_data["fingerprint"]
        plot_accuracy(results, out / "accuracy.png")
        write_json(out / "results.json", results)  # last, as it marks the run as finished
        return results


def _placed_like(array: jax.Array, like: jax.Array) -> jax.Array:
    """On the devices of a fresh state, where a resumed run would have it too."""
    return jax.device_put(array, like.sharding) if like.committed else array
