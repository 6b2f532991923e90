"""Running an experiment: from settings to finished run folders."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import jax

from ccgjax.data import load
from ccgjax.devices import request_cpu_devices
from ccgjax.files import write_json
from ccgjax.runs import folder
from ccgjax.runs.machine import Execution
from ccgjax.runs.plot import plot_accuracy
from ccgjax.runs.results import summarise
from ccgjax.runs.seeds import Seed, finish
from ccgjax.runs.settings import Settings


def run(settings: Settings, out: Path, execution: Execution) -> dict[str, Any]:
    """Runs, or resumes, every seed in the folder `out`. Returns what results.json holds."""
    runner, seeds = Runner(settings, execution), settings.experiment.seeds
    with runner.claim(out, seeds):
        return runner.run({out: seeds})[0]


class Runner:
    """The data, the streams and one learner for all seeds, so that it compiles only once."""

    def __init__(self, settings: Settings, execution: Execution) -> None:
        experiment, self.execution = settings.experiment, execution
        self.data = load(experiment.data, image_size=experiment.image_size)
        request_cpu_devices(max(execution.seeds_at_once or 0, 2))
        usual = 1 if jax.default_backend() == "cpu" else 4 * jax.local_device_count()
        self.at_once = min(execution.seeds_at_once or usual, len(experiment.seeds))

        method = settings.method.resolve(self.data)
        method = dataclasses.replace(method, split_cores=self.at_once == 1)
        self.settings = settings._replace(method=method)
        self.streams = {
            seed: method.arrange(experiment.stream(self.data, seed), seed)
            for seed in experiment.seeds
        }
        # Tracing brings out mistakes in the options before they are written to a folder.
        stream = self.streams[experiment.seeds[0]]
        self.learner = method.build(stream)
        jax.eval_shape(jax.jit(self.learner.init), jax.random.key(0), stream[0])

    def claim(self, out: Path, seeds: Sequence[int]) -> AbstractContextManager[None]:
        return folder.claim(out, self.settings.with_seeds(seeds), self.data)

    def run(self, folders: Mapping[Path, Sequence[int]]) -> list[dict[str, Any]]:
        """Finishes the given seeds of each claimed folder, and writes its results."""
        places = [(out, seed) for out, seeds in folders.items() for seed in seeds]
        records: dict[Path, dict[int, Any]] = {out: {} for out in folders}
        for first in range(0, len(places), self.at_once):
            group = {place: self._seed(*place) for place in places[first : first + self.at_once]}
            finish(list(group.values()), self.execution.checkpoint_seconds)
            for (out, number), seed in group.items():
                records[out][number] = seed.record
        return [self._write(out, records[out]) for out in folders]

    def _seed(self, out: Path, number: int) -> Seed:
        path, every = folder.checkpoint_path(out, number), self.settings.experiment.eval_every
        return Seed(self.learner, self.streams[number], number, path, every)

    def _write(self, out: Path, records: dict[int, Any]) -> dict[str, Any]:
        results = summarise(self.settings.with_seeds(list(records)), self.streams, records)
        plot_accuracy(results, out / "accuracy.png")
        write_json(out / "results.json", results)  # last, as it marks the run as finished
        return results
