"""Our side of the step benchmarks: a learner placed in the middle of a task, with a real memory."""

import time
from collections.abc import Sequence

import jax
import numpy as np

import ccgjax
from ccgjax._fast import backend
from ccgjax.common.rows import pad_rows
from ccgjax.memory import match_means
from ccgjax.runs.machine import Execution
from ccgjax.runs.placement import tuning_for
from ccgjax.settings.build import build
from ccgjax.settings.problem import Problem
from ccgjax.settings.resolve import complete, resolve


def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


class Steps:
    def __init__(self, method, data, split_cores=True, **options):
        settings = resolve({"data": "cifar100", "method": method, **options})
        self.method, self.stream = method, settings.experiment.stream_of(data, 0)
        problem = Problem.of(self.stream)
        cores = tuple(backend.devices()[:2]) if split_cores and backend.on_cpu() else ()
        self.learner = build(settings := complete(settings, problem), problem, devices=cores)
        self.tuning = tuning_for(settings, problem, Execution())
        self.key = jax.random.key(0)
        self.state = jax.jit(self.learner.init)(self.key, self.stream[0])

    def position(self, task, steps=1):
        """Readies the state for a task's middle steps. Returns the first, and the stored rows."""
        step = (sum((0, *self.stream.boundaries)[task : task + 2]) - steps) // 2
        filled, slots = self._memory_at(step)
        slots = jax.tree.map(
            lambda new, old: jax.device_put(new, old.sharding), slots, self.state.memory
        )
        count = jax.device_put(np.int32(10 * step), self.state.examples.sharding)
        self.state = self.state._replace(memory=slots, examples=count)
        return step, filled

    def train(self, step, steps):
        batches = Window(self.stream, step, steps)
        *_, last = ccgjax.train(
            self.learner, jax.random.fold_in(self.key, step), self.state, batches
        )
        self.state = last.state

    def replayed_rows(self):
        """Which of the stored rows DeepCCG draws in `loss`."""
        key = jax.random.split(jax.random.fold_in(self.key, 0), 3)[0]
        slots = ccgjax.memory.sample_slots(key, self.state.memory, 10)
        return np.cumsum(np.asarray(self.state.memory.mask))[np.asarray(slots)] - 1

    def loss(self, batch):
        (progress,) = ccgjax.train(self.learner, self.key, self.state, [batch])
        return progress.losses[0]

    def selection_ms(self, repeats=500):
        """DeepCCG's selection alone, in a compiled loop. Its cost does not depend on the values."""
        batch, stored = self.stream[0], self.state.memory

        @jax.jit
        def loop(z):
            def select(key):
                return match_means(key, stored, z, batch, z[:10], 10)

            return jax.lax.map(select, jax.random.split(self.key, repeats))

        z = np.random.default_rng(0).random((len(stored.y), 88), np.float32)
        loop(z).block_until_ready()
        return round(1000 * timed(lambda: loop(z).block_until_ready()) / repeats, 2)

    def _memory_at(self, step):
        """A memory like that of a real run at this step: its filled rows, and all its slots."""
        rows = jax.tree.map(lambda *a: np.concatenate(a), *self.stream[:step])
        rows, size = rows._replace(progress=None), len(self.state.memory.y)
        if self.method == "er":
            chosen = np.resize(np.random.default_rng(0).permutation(len(rows.y)), size)
            return (jax.tree.map(lambda a: a[chosen], rows),) * 2
        classes = np.unique(rows.y)
        first = np.concatenate([np.resize(np.flatnonzero(rows.y == c), 10) for c in classes])
        filled = jax.tree.map(lambda a: a[first], rows)
        source = np.full(size, len(first))  # a row of padding
        source[(10 * classes[:, None] + np.arange(10)).ravel()] = np.arange(len(first))
        return filled, jax.tree.map(lambda a: a[source], pad_rows(filled, len(first) + 1))


class Window(Sequence):
    """Some of a stream's batches. They are made as they are read, so the host's work is timed."""

    def __init__(self, stream, start, length):
        self.stream, self.steps = stream, range(start, start + length)

    def __len__(self):
        return len(self.steps)

    def __getitem__(self, index):
        return self.stream[self.steps[index]]
