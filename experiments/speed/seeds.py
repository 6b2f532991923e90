"""Two seeds of `er` on CIFAR-100: in turn, sharded over two devices, and under vmap on one.

python -m experiments.speed.seeds
"""

import time
from unittest import mock

import jax
import optax

import ccgjax
from ccgjax._fast import chunks
from ccgjax._fast.cores import request_cpu_devices
from experiments.common import save_result

STEPS = 128


def main():
    request_cpu_devices(2)
    data, keys = ccgjax.data.load("cifar100"), [jax.random.key(seed) for seed in range(2)]
    streams = [ccgjax.data.disjoint(data, seed=seed)[:STEPS] for seed in range(2)]

    def prepare(net):
        learner = ccgjax.er(net, optax.sgd(0.1), num_classes=100, memory_size=1000)
        return learner, [jax.jit(learner.init)(key, streams[0][0]) for key in keys]

    split, split_states = prepare(ccgjax.nets.split_over_cores(ccgjax.nets.ResNet18()))
    whole, states = prepare(ccgjax.nets.ResNet18())

    def in_turn(batches):
        for run in zip(keys, split_states, batches, strict=True):
            yield from ccgjax.train(split, *run)

    def together(devices):
        def run(batches):
            with mock.patch.object(chunks, "_suits_vmap", return_value=True):
                yield from ccgjax.train_together(whole, keys, states, batches, devices=devices)

        return run

    ways = {"in turn": in_turn, "sharded": together(None), "vmap": together(jax.devices()[:1])}
    milliseconds = {}
    for name, way in ways.items():
        list(way([stream[:1] for stream in streams]))  # compiles
        began = time.perf_counter()
        list(way(streams))
        milliseconds[name] = round(1000 * (time.perf_counter() - began) / (2 * STEPS), 1)
    print(milliseconds)
    save_result("seeds", {"ms_a_step_a_seed": milliseconds})


if __name__ == "__main__":
    main()
