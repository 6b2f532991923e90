"""Running an experiment: from settings to finished run folders."""

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ccgjax._fast import backend, hardware
from ccgjax.checks import InputError
from ccgjax.common.files import write_json
from ccgjax.data import Dataset
from ccgjax.model.encoding import with_absolute_backbone, with_text_backbone
from ccgjax.model.fitted import Fitted
from ccgjax.parts.schedules import start_schedules
from ccgjax.parts.wrapping import predicting_first
from ccgjax.runs import commands, folder, prequential
from ccgjax.runs.data import identify, run_data
from ccgjax.runs.logs import Callback
from ccgjax.runs.machine import Execution
from ccgjax.runs.manifest import checkpoint_path, has_begun
from ccgjax.runs.plot import plot_accuracy
from ccgjax.runs.results import summarise
from ccgjax.runs.seeds import Seed, finish
from ccgjax.runs.sizes import explaining_lack_of_memory, require_room
from ccgjax.runs.staleness import staleness
from ccgjax.runs.stored import read_run
from ccgjax.settings import groups
from ccgjax.settings.build import build
from ccgjax.settings.problem import Problem
from ccgjax.settings.resolve import Settings, complete, widened
from ccgjax.training.evaluation import score_tasks


def run(
    settings: Settings,
    out: Path,
    execution: Execution,
    data: Dataset | None = None,
    callback: Callback | None = None,
) -> dict[str, Any]:
    """Runs, or resumes, every seed in the folder `out`. Returns what results.json holds."""
    earlier, seeds = settings["continue_from"], settings["seeds"]
    if earlier and Path(earlier).resolve() == out.resolve():
        raise InputError(f"the run in {out} stays as it is, so continuing it needs another --out")
    may_rerun = execution.rerun_stale and has_begun(out)
    if may_rerun and any(staleness(settings, out, identify(settings, out, data))):
        folder.set_aside(out)
    commands.warn_of_older_defaults(out, commands.older_defaults(settings, out))
    runner = Runner(commands.resumed(settings, out, execution.trust), execution, out, data)
    with runner.claim(out, seeds):
        return runner.run({out: seeds}, callback)[0]


class Runner:
    """The data, the streams and one learner for all seeds, so that it compiles only once.

    If a run with these settings has `begun` in that folder, its split and its encoding are kept.
    """

    def __init__(
        self, settings: Settings, execution: Execution, begun: Path, data: Dataset | None = None
    ) -> None:
        hardware.warn_of_idle_gpu()
        settings, self.execution = with_absolute_backbone(settings), execution
        self.on_cpu = settings.method.row_by_row and not execution.accelerator
        if self.on_cpu and not backend.on_cpu():
            message = f"{settings['method']} learns row by row, so it runs on the CPU"
            print(f"{message}; --accelerator overrides that", file=sys.stderr)

        seeds, source = settings["seeds"], settings["continue_from"]
        with explaining_lack_of_memory(settings):
            with backend.preferring_cpu(self.on_cpu):
                self.earlier = {s: read_run(Path(source), s) for s in seeds} if source else {}
            self.data = run_data(settings, data, self.earlier, begun)  # a backbone keeps the GPU
        settings = with_text_backbone(settings, self.data.encoding)
        problem, before = self._problem(seeds[0]), self.earlier.get(seeds[0])
        if before:
            shared = groups.divided_by_class not in settings.method.groups
            if shared and "memory" in before.settings.given:  # a budget that the user has set stays
                settings = dataclasses.replace(settings, given=settings.given | {"memory"})
            settings = widened(settings, before.problem, problem)
        self.settings = complete(settings, problem)
        with backend.preferring_cpu(self.on_cpu):
            usual = 1 if backend.on_cpu() else len(backend.devices())
            self.at_once = min(execution.seeds_at_once or usual, len(seeds))
            # Seeds that train together need the cores themselves.
            self.learner = build(self.settings, problem, split_cores=self.at_once == 1)
            if settings["setting"] == "prequential":
                self.learner = predicting_first(self.learner)
            require_room(self.learner, self.settings, problem)

    def claim(self, out: Path, seeds: Sequence[int]) -> AbstractContextManager[None]:
        return folder.claim(out, self.settings.with_seeds(seeds), self.data)

    def run(
        self, folders: Mapping[Path, Sequence[int]], callback: Callback | None = None
    ) -> list[dict[str, Any]]:
        """Finishes the given seeds of each claimed folder, and writes its results."""
        places = [(out, seed) for out, seeds in folders.items() for seed in seeds]
        records: dict[Path, dict[int, Any]] = {out: {} for out in folders}
        with (
            explaining_lack_of_memory(self.settings, self.at_once),
            backend.preferring_cpu(self.on_cpu),
            backend.tuned(backend.tuning()._replace(deterministic=self.execution.deterministic)),
        ):
            for first in range(0, len(places), self.at_once):
                group = {at: self._seed(*at) for at in places[first : first + self.at_once]}
                finish(list(group.values()), self.execution, callback)
                for (out, number), seed in group.items():
                    seed.conclude(self._kept)
                    records[out][number] = seed.record
            return [self._write(out, records[out]) for out in folders]

    def _problem(self, seed: int) -> Problem:
        earlier = self.earlier.get(seed)
        return Problem.of(self.data.streams[seed], earlier.problem if earlier else None)

    def _start(self, seed: int) -> Fitted:
        """A seed's model before the first step."""
        stream, settings = self.data.streams[seed], self.settings
        model = Fitted.start(settings, self.data.encoding, self._problem(seed), seed, self.learner)
        if earlier := self.earlier.get(seed):
            key = jax.random.fold_in(model.key, stream.first_task)
            model = model.continuing(earlier).replaced(key=key)
        steps = len(stream) * (settings["steps_per_batch"] or 1)
        return model.replaced(state=start_schedules(model.state, steps))

    def _seed(self, out: Path, number: int) -> Seed:
        stream, experiment = self.data.streams[number], self.settings.experiment
        path = checkpoint_path(out, number)
        seed = Seed(self._start(number), stream, experiment.schedule(stream), path)
        seed.held_out = self.data.held_out_streams.get(number)
        if experiment.setting == "prequential":
            seed.predictions = prequential.Predictions(out, number, stream, experiment.window)
        return seed

    def _kept(self, model: Fitted) -> dict[str, float | None] | None:
        """The accuracy on the earlier run's tasks, before and after this one."""
        test = self.data.earlier_tests.get(model.seed)
        if test is None or not len(test.y):
            return None
        tasks = len(self.earlier[model.seed].problem.tasks)
        allowed = np.array([model.problem.allowed(task) for task in range(tasks)])
        scoring = test, allowed, tasks, 0 if model.problem.task_labels else None
        states = {"before": self._start(model.seed).state, "after": model.state}
        return {k: score_tasks(self.learner, s, *scoring).accuracy for k, s in states.items()}

    def _write(self, out: Path, records: dict[int, Any]) -> dict[str, Any]:
        settings = self.settings.with_seeds(list(records))
        results = summarise(settings, self.data.streams, records)
        results["fingerprint"] = self.data.identity["fingerprint"]
        plot_accuracy(results, out / "accuracy.png")
        write_json(out / "results.json", results)  # last, as it marks the run as finished
        return results
