"""The time of a training step over the CIFAR-100 stream, in ccgjax and in the PyTorch peer.

A DeepCCG step costs more as the memory covers more tasks. So both sides take a few steps in the
middle of each of the 20 tasks, from the same memory, taking turns so that the machine's drift
falls on both alike.
"""

import itertools
import time

import jax
import numpy as np
import torch

import ccgjax
from ccgjax import memory
from ccgjax.common.rows import pad_rows
from ccgjax.memory.matching import match_means
from ccgjax.runs.problem import Problem
from ccgjax.runs.settings import Settings
from experiments.speed import peer


def timed(work):
    began = time.perf_counter()
    work()
    peer.wait()
    return time.perf_counter() - began


def memory_at(stream, step, method):
    """A memory like that of a real run at this step: its filled rows, and all its slots."""
    rows = jax.tree.map(lambda *a: np.concatenate(a), *stream[:step])._replace(progress=None)
    if method == "er":
        filled = jax.tree.map(
            lambda a: a[np.random.default_rng(0).permutation(len(a))[:1000]], rows
        )
        return filled, filled
    classes = np.unique(rows.y)
    first = np.concatenate([np.flatnonzero(rows.y == c)[:10] for c in classes])
    filled = jax.tree.map(lambda a: a[first], rows)
    source = np.full(1000, len(first))  # a row of padding
    source[(10 * classes[:, None] + np.arange(10)).ravel()] = np.arange(len(first))
    return filled, jax.tree.map(lambda a: a[source], pad_rows(filled, len(first) + 1))


class Race:
    def __init__(self, method, data):
        settings = Settings.parse({"data": "cifar100", "method": method})
        self.method, self.stream = method, settings.experiment.stream(data, 0)
        problem = Problem.of(self.stream, None)
        self.learner = settings.method.resolve(problem).learner(problem)
        self.key = jax.random.key(0)
        self.state = jax.jit(self.learner.init)(self.key, self.stream[0])

    def position(self, task, steps=1):
        """Readies our side for a task's middle steps. Returns the first, and the memory's rows."""
        step = self.stream.boundaries[task] - 125 - steps // 2
        filled, slots = memory_at(self.stream, step, self.method)
        slots = jax.tree.map(
            lambda new, old: jax.device_put(new, old.sharding), slots, self.state.memory
        )
        count = jax.device_put(np.int32(10 * step), self.state.examples.sharding)
        self.state = self.state._replace(memory=slots, examples=count)
        return step, filled

    def ours(self, step, steps):
        batches = self.stream[step : step + steps]
        key = jax.random.fold_in(self.key, step)
        *_, last = ccgjax.train(self.learner, key, self.state, batches)
        self.state = last.state

    def theirs(self, rival, stored, step, steps):
        for i in range(step, step + steps):
            rival.step(stored, peer.Rows.of(self.stream[i]), 10 * i)

    def rival(self, form):
        return peer.ER(form) if self.method == "er" else peer.DeepCCG(form, memory.Search())

    def fastest_form(self, steps):
        """Tries each form three times, on the same replay draws, and goes by its best time."""
        step, filled = self.position(9)
        by_task = (False, True) if self.method == "deepccg" else (False,)
        forms = [peer.Form(*f) for f in itertools.product((False, True), (False, True), by_task)]
        rivals, times = {form: self.rival(form) for form in forms}, {form: [] for form in forms}
        for form in forms * 3:
            torch.manual_seed(0)
            stored = peer.Rows.of(filled)
            times[form].append(
                timed(lambda f=form, s=stored: self.theirs(rivals[f], s, step, steps))
            )
        return min(forms, key=lambda form: min(times[form]))

    def require_same_loss(self, form):
        """Shows that both sides compute the same DeepCCG step."""
        step, filled = self.position(9)
        rival, batch = self.rival(form), self.stream[step]
        rival.net.load(jax.device_get(self.state.params))
        slots = memory.sample_slots(
            jax.random.split(jax.random.fold_in(self.key, 0), 3)[0], self.state.memory, 10
        )
        rows = np.cumsum(np.asarray(self.state.memory.mask))[np.asarray(slots)] - 1
        replayed = torch.tensor(rows, device=peer.DEVICE)
        theirs = rival.step(peer.Rows.of(filled), peer.Rows.of(batch), 0, replayed)
        (ours,) = ccgjax.train(self.learner, self.key, self.state, [batch])
        np.testing.assert_allclose(ours.losses[0], theirs.item(), rtol=1e-2)

    def run(self, steps):
        compile_seconds = timed(lambda: self.ours(0, 1))
        form = self.fastest_form(max(steps // 6, 1))
        if self.method == "deepccg":
            self.require_same_loss(form)
        rival, ours, theirs = self.rival(form), [], []
        if peer.DEVICE.type == "cuda":  # cuDNN tunes itself for each size of batch that it meets
            for task in range(len(self.stream.tasks)):
                step, filled = self.position(task)
                self.theirs(rival, peer.Rows.of(filled), step, min(steps, 24))
        for task in range(len(self.stream.tasks)):
            step, filled = self.position(task, steps)
            stored = peer.Rows.of(filled)
            ours.append(timed(lambda at=step: self.ours(at, steps)) / steps)
            theirs.append(timed(lambda at=step, s=stored: self.theirs(rival, s, at, steps)) / steps)
        return {
            "steps_timed": steps * len(ours),
            "ccgjax_ms": round(1000 * np.mean(ours), 2),
            "pytorch_ms": round(1000 * np.mean(theirs), 2),
            "speedup": round(np.mean(theirs) / np.mean(ours), 2),
            "compile_seconds": round(compile_seconds, 1),
            "pytorch_form": form._asdict(),
        }

    def selection_ms(self, repeats=500):
        """DeepCCG's selection alone, in a compiled loop. Its cost does not depend on the values."""
        batch, stored = self.stream[0], self.state.memory

        @jax.jit
        def loop(z):
            def select(key):
                return match_means(key, stored, z, batch, z[:10], 10)

            return jax.lax.map(select, jax.random.split(self.key, repeats))

        z = np.random.default_rng(0).random((1000, 88), np.float32)
        loop(z).block_until_ready()
        return round(1000 * timed(lambda: loop(z).block_until_ready()) / repeats, 2)
