"""Training seeds to the end of their streams, with evaluation and checkpoints on the way."""

import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from ccgjax._fast import backend, compiler, processes
from ccgjax.common.files import damaged
from ccgjax.data import Stream
from ccgjax.migrations.runs import converted_record
from ccgjax.model.classifier import FittedClassifier
from ccgjax.runs.confusion import write_confusion
from ccgjax.runs.logs import Callback, Log, open_log
from ccgjax.runs.machine import Execution, device_name
from ccgjax.runs.prequential import Predictions
from ccgjax.runs.results import Record
from ccgjax.settings.experiment import Schedule
from ccgjax.training.chunking import MOST_ON_THE_DEVICE, Pace, Run
from ccgjax.training.evaluation import Scores, evaluate
from ccgjax.training.loop import NonFiniteError, Progress, train
from ccgjax.training.parallel import in_one_program

Outcome = Progress[Any] | NonFiniteError
_SMALL_TEST_SET = 2**26  # bytes


@dataclasses.dataclass
class Seed:
    """How far one seed has come. It starts from its checkpoint if there is one, or from `fresh`."""

    fresh: dataclasses.InitVar[FittedClassifier]
    stream: Stream
    schedule: Schedule
    path: Path
    predictions: Predictions | None = None  # in a prequential run
    held_out: Stream | None = None  # to learn once it has been scored
    failure: NonFiniteError | None = None

    def __post_init__(self, fresh: FittedClassifier) -> None:
        # One name for the pair, so that an interrupt cannot fall between updating the two.
        self.latest, self.number = (fresh, Record()), fresh.seed
        if self.path.exists():
            model, notes = fresh.loaded(self.path)
            with damaged(self.path):
                record = Record(**converted_record(notes["record"]))
            self.latest = model.replaced(steps=record.steps), record

    @property
    def model(self) -> FittedClassifier:
        return self.latest[0]

    @property
    def record(self) -> Record:
        return self.latest[1]

    @functools.cached_property
    def _stream_to_score(self) -> Stream:
        """An accelerator scores a small test set sooner than the host can read it from disk."""
        if not backend.tuning().accelerator:
            return self.stream
        data, test = self.stream.data, self.stream.data.test
        if len(test.y) * test.select(slice(1)).inputs().nbytes > _SMALL_TEST_SET:
            return self.stream
        in_memory = test._replace(source=test.inputs(), rows=np.arange(len(test.y)))
        return self.stream.replaced(data=dataclasses.replace(data, test=in_memory))

    def compile_evaluation(self, together: bool) -> None:
        """Scores the first task and drops the result, which leaves its programs compiled."""
        state = self.model.state
        if together:  # training returns such a state committed, which selects another program
            state = jax.device_put(state, backend.devices()[0])
        evaluate(self.model.learner, state, self.stream, tasks=1)

    def _scores(self, progress: Progress[Any], begun: int) -> Scores:
        learner, stream = self.model.learner, self._stream_to_score
        try:
            if stream.test_period:
                return evaluate(learner, progress.state, stream.seen_by(progress.step))
            return evaluate(learner, progress.state, stream, tasks=stream.scorable(begun))
        except FloatingPointError:  # weights can be finite, and yet overflow
            raise NonFiniteError("prediction", progress.step) from None

    def take(self, outcome: Outcome, seconds: float, log: Log) -> Progress[Any] | None:
        """Advances by a chunk and returns it, unless the seed has diverged."""
        if isinstance(outcome, NonFiniteError):
            self.failure = self.failure or outcome
        elif not self.failure:
            try:
                self._advance(outcome, seconds, log)
                return outcome
            except NonFiniteError as error:
                self.failure = error
        return None

    def _advance(self, progress: Progress[Any], seconds: float, log: Log) -> None:
        log.steps(progress)
        record, stream = self.record.after_chunk(progress, seconds), self.stream
        if self.predictions:
            self.predictions.add(progress.predictions)
        if progress.step in self.schedule.points:
            began, learnt = time.perf_counter(), stream.tasks_learnt(progress.step)
            begun = len(stream.tasks) if stream.mixes_tasks else math.ceil(learnt)
            if self.predictions:
                scores, summary = self.predictions.scored()
                record = record._replace(prequential=summary)
            else:
                scores = self._scores(progress, begun)
            seconds, is_row = time.perf_counter() - began, progress.step in self.schedule.rows
            record = record.after_evaluation(
                scores, learnt, begun, is_row, seconds, by_example=bool(stream.test_period)
            )
            each = {f"accuracy/task-{t}": a for t, a in enumerate(scores.accuracies, 1)}
            log.tell(progress.step, {"accuracy": record.accuracy_curve[-1]["accuracy"], **each})
            if progress.step == len(stream):
                record = record.beside_the_commonest(
                    scores, np.bincount(stream.data.train.y).argmax()
                )
                write_confusion(self.path.parent, self.number, stream.data.classes, scores)
        self.latest = self.model.replaced(state=progress.state, steps=progress.step), record

    def save(self, log: Log) -> None:
        log.sync()
        if self.predictions:
            self.predictions.sync()
        self._write()

    def conclude(self, on_earlier_tasks: Callable[[FittedClassifier], dict[str, Any]]) -> None:
        """Takes the last score, and then learns the rows that were held out for scoring."""
        model, record = self.latest
        if self.failure or record.held_out_learnt is not None:
            return
        self.latest = model, (record := record._replace(**on_earlier_tasks(model)))
        if self.held_out is not None:
            key, state = jax.random.fold_in(model.key, model.steps), model.state
            for progress in train(model.learner, key, state, self.held_out):
                state = progress.state
            count = len(self.held_out.data.train.y)
            self.latest = model.replaced(state=state), record._replace(held_out_learnt=count)
            self._write()

    def _write(self) -> None:
        model, record = self.latest
        waiting = self.held_out is not None and record.held_out_learnt is None
        notes = {"record": record._asdict(), "length": len(self.stream), "more_to_learn": waiting}
        model.save(self.path, notes)


def finish(
    seeds: Sequence[Seed], execution: Execution, callback: Callback | None, room: int
) -> None:
    """Trains the seeds together, in a program with `room` for that many.

    However that ends, their last sound states are saved. One that diverges notes its `failure`.
    """
    seeds = [seed for seed in seeds if seed.record.steps < len(seed.stream)]
    if not seeds:
        return
    numbers = dict.fromkeys(str(seed.number) for seed in seeds)
    name = f"{len(seeds)} cells of " * (len(seeds) > len(numbers))
    name += f"seed{'s' * (len(numbers) > 1)} {' '.join(numbers)}"
    total, done = sum(len(s.stream) for s in seeds), sum(s.record.steps for s in seeds)
    saved_at = clock = time.perf_counter()
    with contextlib.ExitStack() as stack:
        listening = execution.tensorboard, callback
        logs = [
            stack.enter_context(open_log(s.path.parent, s.number, s.record.steps, *listening))
            for s in seeds
        ]
        for seed in seeds:
            if seed.predictions:
                stack.enter_context(seed.predictions.opened(seed.record.examples))
        if not seeds[0].predictions and _is_on_one_accelerator(seeds[0].model.state):
            stack.enter_context(compiler.meanwhile(lambda: seeds[0].compile_evaluation(room > 1)))
        name += f" on {device_name()}"
        bar = stack.enter_context(tqdm(desc=name, total=total, initial=done, unit="step"))
        try:
            for chunk in _chunks(seeds, room):
                share = (time.perf_counter() - clock) / len(chunk)
                for index, outcome in chunk.items():
                    if progress := seeds[index].take(outcome, share, logs[index]):
                        bar.set_postfix_str(seeds[index].record.status(progress), refresh=False)
                        bar.update(len(progress.losses))
                if all(seed.failure for seed in seeds):
                    break
                if time.perf_counter() - saved_at >= execution.checkpoint_seconds:
                    for seed, log in zip(seeds, logs, strict=True):
                        seed.save(log)
                    saved_at = time.perf_counter()
                clock = time.perf_counter()
        finally:
            for seed, log in zip(seeds, logs, strict=True):
                seed.save(log)


def _is_on_one_accelerator(state: Any) -> bool:
    """Whether evaluation may compile on a second thread while this state trains.

    A CPU has no core to spare, and two threads that each use several devices can deadlock.
    """
    leaves = jax.tree.leaves(state)
    return backend.tuning().accelerator and all(len(leaf.devices()) == 1 for leaf in leaves)


def _chunks(seeds: Sequence[Seed], room: int) -> Iterator[dict[int, Outcome]]:
    seconds = 2 if processes.count() == 1 else None  # processes must cut their chunks alike
    runs = [
        Run(s.model.learner, s.model.key, s.model.state, s.stream, s.model.steps, s.schedule.points)
        for s in seeds
    ]
    if room > 1:
        yield from in_one_program(runs, Pace(MOST_ON_THE_DEVICE, seconds), room=room)
        return
    learner, key, state, stream, start, stops = runs[0]
    alone = train(learner, key, state, stream, start=start, stops=stops, chunk_seconds=seconds)
    try:
        for progress in alone:
            yield {0: progress}
    except NonFiniteError as error:
        yield {0: error}
