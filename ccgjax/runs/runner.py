"""Running an experiment: from settings to finished run folders."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from ccgjax._fast import backend, hardware, processes
from ccgjax._fast.variants import Bound, Variants, unbound
from ccgjax.base import Learner
from ccgjax.checks import InputError
from ccgjax.common.files import write_json
from ccgjax.data import Dataset
from ccgjax.model.backbone import with_absolute_backbone
from ccgjax.model.classifier import FittedClassifier
from ccgjax.model.encoding import suited_to
from ccgjax.parts.schedules import start_schedules
from ccgjax.parts.wrapping import predicting_first
from ccgjax.runs import commands, distributed, folder, placement, prequential
from ccgjax.runs.data import identify, run_data
from ccgjax.runs.logs import Callback
from ccgjax.runs.machine import Execution
from ccgjax.runs.manifest import checkpoint_path, has_begun
from ccgjax.runs.plot import plot_accuracy
from ccgjax.runs.results import Record, summarise
from ccgjax.runs.seeds import Seed, finish
from ccgjax.runs.staleness import staleness
from ccgjax.runs.stored import checksum, read_run
from ccgjax.settings import groups
from ccgjax.settings.build import build, builder
from ccgjax.settings.options import Values
from ccgjax.settings.problem import Problem
from ccgjax.settings.resolve import Settings, complete, widened
from ccgjax.settings.sizes import explaining_lack_of_memory, require_room
from ccgjax.training.evaluation import score_tasks
from ccgjax.training.loop import NonFiniteError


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
    with contextlib.ExitStack() as stack:
        if execution.distributed:
            stack.enter_context(distributed.in_step())
            distributed.require_same("their options", [settings.values, execution.rerun_stale])
            starts = [checksum(Path(earlier), seed) for seed in seeds] if earlier else []
            distributed.require_same("the run that they continue", starts)
        out = stack.enter_context(distributed.own_folder(out))
        may_rerun = execution.rerun_stale and has_begun(out)
        if may_rerun and any(staleness(settings, out, identify(settings, out, data))):
            folder.set_aside(out)
        commands.warn_of_older_defaults(out, commands.older_defaults(settings, out))
        runner = Runner(commands.resumed(settings, out, execution.trust), execution, out, data)
        distributed.require_same("their data", runner.data.identity)
        part = Part(out, seeds, runner.variant({}))
        with runner.claim(part):
            (outcome,) = runner.run([part], callback if processes.index() == 0 else None)
    if isinstance(outcome, NonFiniteError):
        raise outcome
    return outcome


class Variant(NamedTuple):
    """Complete settings, and their learner."""

    settings: Settings
    learner: Learner[Any]


class Part(NamedTuple):
    """What goes into one run folder."""

    out: Path
    seeds: Sequence[int]
    variant: Variant


class Runner:
    """The data, the streams and one set of programs for all seeds, so that it compiles only once.

    Args:
        settings: with every seed that it will run.
        execution: how to run.
        begun: if a run with these settings has begun there, its split and its encoding are kept.
        data: in place of what the settings name.
        varied: the keys of continuous options that will differ between its runs.
        runs: how many it will make, by default one for each seed.
    """

    _fits = False

    def __init__(
        self,
        settings: Settings,
        execution: Execution,
        begun: Path,
        data: Dataset | None = None,
        varied: Collection[str] = (),
        runs: int | None = None,
    ) -> None:
        hardware.warn_of_idle_gpu()
        settings, self.execution = with_absolute_backbone(settings), execution
        self.on_cpu = settings.prefers_cpu and not execution.accelerator
        if self.on_cpu and not backend.on_cpu():
            message = f"{settings['method']} prunes its trees, so it runs on the CPU"
            print(f"{message}; --accelerator overrides that", file=sys.stderr)

        seeds, source = settings["seeds"], settings["continue_from"]
        with explaining_lack_of_memory(settings):
            with backend.preferring_cpu(self.on_cpu):
                self.earlier = {s: read_run(Path(source), s) for s in seeds} if source else {}
            self.data = run_data(settings, data, self.earlier, begun)  # a backbone keeps the GPU
        settings = suited_to(self.data.encoding, settings)
        problem, before = self._problem(seeds[0]), self.earlier.get(seeds[0])
        if before:
            shared = groups.divided_by_class not in settings.method.groups
            if shared and "memory" in before.settings.given:  # a budget that the user has set stays
                settings = dataclasses.replace(settings, given=settings.given | {"memory"})
            settings = widened(settings, before.problem, problem)
        self._incomplete, self._first_problem = settings, problem
        self.settings = complete(settings, problem)
        with backend.preferring_cpu(self.on_cpu):
            self.at_once, self._devices = placement.plan(
                self.settings, problem, execution, runs or len(seeds), bool(varied)
            )
            self._schedules = {s: settings.experiment.schedule(self.data.streams[s]) for s in seeds}
            make = builder(self.settings, problem, devices=self._devices) if varied else None
            self._variants = make and Variants(
                lambda **options: self._for_the_setting(make(**options)),
                varied,
                problem.blank_batch(settings.needs_boundaries),
            )

    def variant(self, options: Values, *, shared: bool = True) -> Variant:
        """With these values of the varied options. Unless `shared`, it compiles for itself."""
        settings = dataclasses.replace(self._incomplete, values=self._incomplete.values | options)
        settings = complete(settings, problem := self._first_problem)
        with backend.preferring_cpu(self.on_cpu):
            if self._variants and shared:
                learner = self._variants(options)
            else:
                learner = self._for_the_setting(build(settings, problem, devices=self._devices))
            if not self._fits:
                require_room(learner, settings, problem)
                self._fits = True
        return Variant(settings, learner)

    def claim(self, part: Part) -> AbstractContextManager[None]:
        return folder.claim(part.out, part.variant.settings.with_seeds(part.seeds), self.data)

    def run(
        self, parts: Sequence[Part], callback: Callback | None = None
    ) -> list[dict[str, Any] | NonFiniteError]:
        """Finishes each claimed folder, and gives its results or how it diverged."""
        records: dict[Path, dict[int, Record]] = {part.out: {} for part in parts}
        failures: dict[Path, NonFiniteError] = {}
        with (
            explaining_lack_of_memory(self.settings, self.at_once),
            backend.preferring_cpu(self.on_cpu),
            backend.tuned(placement.tuning_for(self.settings, self._first_problem, self.execution)),
        ):
            for places, room in self._groups(parts):
                group = [
                    (p, self._seed(p, number)) for p, number in places if p.out not in failures
                ]
                finish([seed for _, seed in group], self.execution, callback, room)
                for part, seed in group:
                    seed.conclude(functools.partial(self._kept, part.variant))
                    records[part.out][seed.number] = seed.record
                    failures |= {part.out: seed.failure} if seed.failure else {}
            return [failures.get(p.out) or self._write(p, records[p.out]) for p in parts]

    def _groups(self, parts: Sequence[Part]) -> Iterator[tuple[list[tuple[Part, int]], int]]:
        """The seeds to train together, and the room that their program is to have."""
        programs: dict[object, list[tuple[Part, int]]] = {}
        for part in parts:
            places = programs.setdefault(unbound(part.variant.learner.update)[0], [])
            places += [(part, seed) for seed in part.seeds]
        for places in programs.values():
            shared = isinstance(places[0][0].variant.learner.update, Bound) and len(programs) == 1
            for first in range(0, len(places), self.at_once):
                group = places[first : first + self.at_once]
                # An accelerator trains a spare run sooner than it compiles for a smaller group.
                padded = shared or (first > 0 and not backend.on_cpu())
                yield group, self.at_once if padded else len(group)

    def _for_the_setting(self, learner: Learner[Any]) -> Learner[Any]:
        return predicting_first(learner) if self.settings["setting"] == "prequential" else learner

    def _problem(self, seed: int) -> Problem:
        earlier = self.earlier.get(seed)
        problem = Problem.of(self.data.streams[seed], earlier.problem if earlier else None)
        return problem._replace(columns=self.data.encoding.columns_beside_text)

    def _start(self, variant: Variant, seed: int) -> FittedClassifier:
        """A seed's model before the first step."""
        stream, (settings, learner) = self.data.streams[seed], variant
        model = FittedClassifier.start(
            settings, self.data.encoding, self._problem(seed), seed, learner
        )
        if earlier := self.earlier.get(seed):
            key = jax.random.fold_in(model.key, stream.first_task)
            model = model.continuing(earlier).replaced(key=key)
        steps = len(stream) * (settings["steps_per_batch"] or 1)
        return model.replaced(state=start_schedules(model.state, steps))

    def _seed(self, part: Part, number: int) -> Seed:
        stream, experiment = self.data.streams[number], self.settings.experiment
        path = checkpoint_path(part.out, number)
        seed = Seed(self._start(part.variant, number), stream, self._schedules[number], path)
        seed.held_out = self.data.held_out_streams.get(number)
        if experiment.setting == "prequential":
            seed.predictions = prequential.Predictions(part.out, number, stream, experiment.window)
        return seed

    def _kept(self, variant: Variant, model: FittedClassifier) -> dict[str, Any]:
        """For its Record: the accuracy on the earlier run's tasks, before and after this one."""
        test = self.data.earlier_tests.get(model.seed)
        if test is None or not len(test.y):
            return {}
        tasks = len(self.earlier[model.seed].problem.tasks)
        allowed = np.array([model.problem.allowed(task) for task in range(tasks)])
        scoring = test, allowed, tasks, 0 if model.problem.task_labels else None
        states = {"before": self._start(variant, model.seed).state, "after": model.state}
        found = {k: score_tasks(model.learner, s, *scoring).accuracy for k, s in states.items()}
        return {"earlier_accuracy": found, "earlier_examples": len(test.y)}

    def _write(self, part: Part, records: dict[int, Record]) -> dict[str, Any]:
        out, settings = part.out, part.variant.settings.with_seeds(list(records))
        results = summarise(settings, self.data.streams, records)
        results["fingerprint"] = self.data.identity["fingerprint"]
        plot_accuracy(results, out / "accuracy.png")
        write_json(out / "results.json", results)  # last, as it marks the run as finished
        return results
