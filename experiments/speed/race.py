"""The time of a training step over the CIFAR-100 stream, in ccgjax and in the PyTorch peers.

A DeepCCG step costs more as the memory covers more tasks. So the sides take a few steps in the
middle of each task, from the same memory, in turn so that the machine's drift falls on all alike.
"""

import functools
import itertools

import jax
import numpy as np
import torch

from ccgjax.memory import Search
from experiments.speed import graphed, peer
from experiments.speed.steps import Steps, timed


class Race:
    def __init__(self, method, data):
        if (jax.default_backend() == "cpu") != (peer.DEVICE.type == "cpu"):
            raise SystemExit(f"JAX is on {jax.default_backend()} but PyTorch is on {peer.DEVICE}")
        # JAX multiplies float32 in TensorFloat-32 too.
        torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
        self.ours = Steps(method, data)
        self.middle = (len(self.ours.stream.tasks) - 1) // 2

    def forms(self, way):
        by_task = (False, True) if self.ours.method == "deepccg" and way == "eager" else (False,)
        return [peer.Form(*f) for f in itertools.product((False, True), (False, True), by_task)]

    def rival(self, form, way):
        """`way` is "eager", "graphs", or "compiled", which has graphs and bfloat16 too."""
        if way != "eager":
            return graphed.Graphed(
                self.ours.method, form, self.ours.stream, Search(), compiled=way == "compiled"
            )
        if self.ours.method == "er":
            return peer.ER(form, len(self.ours.stream.data.classes))
        return peer.DeepCCG(form, Search())

    def time_rival(self, rival, step, filled, steps):
        """Its batches are on the device before the clock starts."""
        stored = rival.place(peer.Rows.of(filled))
        batches = [peer.Rows.of(batch) for batch in self.ours.stream[step : step + steps]]
        peer.wait()

        def work():
            for i, batch in enumerate(batches, step):
                rival.step(stored, batch, 10 * i)
            peer.wait()

        return timed(work) / steps

    def fastest_rival(self, steps):
        """Tries each eager form three times, on the same replay draws, and goes by its best."""
        forms = self.forms("eager")
        rivals, times = {form: self.rival(form, "eager") for form in forms}, {}
        position = self.ours.position(self.middle, steps)
        for form in forms * 3:
            torch.manual_seed(0)
            times.setdefault(form, []).append(self.time_rival(rivals[form], *position, steps))
        best = min(forms, key=lambda form: min(times[form]))
        if self.ours.method == "deepccg":
            self.require_same_loss(self.rival(best, "eager"))
        return best, rivals[best]

    def require_same_loss(self, rival):
        """Shows that both sides compute the same DeepCCG step."""
        step, filled = self.ours.position(self.middle)
        batch = self.ours.stream[step]
        rival.net.load(jax.device_get(self.ours.state.params))
        replayed = torch.tensor(self.ours.replayed_rows(), device=peer.DEVICE)
        theirs = rival.step(rival.place(peer.Rows.of(filled)), peer.Rows.of(batch), 0, replayed)
        rounding = 5e-2 if getattr(rival, "compiled", False) else 1e-2  # that one is in bfloat16
        np.testing.assert_allclose(self.ours.loss(batch), theirs.item(), rtol=rounding)

    def run(self, steps):
        tasks = range(len(self.ours.stream.tasks))
        compile_seconds = timed(lambda: self.ours.train(0, 1))
        form, rival = self.fastest_rival(max(steps // 6, 1))
        if peer.DEVICE.type == "cuda":  # cuDNN tunes itself for each size of batch that it meets
            for task in tasks:
                self.time_rival(rival, *self.ours.position(task, steps), steps)
        ours, theirs = [], []
        for task in tasks:
            step, filled = self.ours.position(task, steps)
            ours.append(timed(functools.partial(self.ours.train, step, steps)) / steps)
            theirs.append(self.time_rival(rival, step, filled, steps))
        return {
            "steps_timed": steps * len(ours),
            "ccgjax_ms": round(1000 * np.mean(ours), 2),
            "pytorch_ms": round(1000 * np.mean(theirs), 2),
            "speedup": round(np.mean(theirs) / np.mean(ours), 2),
            "compile_seconds": round(compile_seconds, 1),
            "pytorch_form": form._asdict(),
        }
