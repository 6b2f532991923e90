"""Compiles DeepCCG's programs on CIFAR-100 for an H100 that is not there.

    JAX_PLATFORMS=cpu python -m experiments.absent_gpu

It needs the cuda extra, with JAX 0.11.2 or newer, but no GPU. It fails if XLA aborts, or if a
program calls cuDNN's convolution or makes the host wait. Try it when JAX or the networks change.
"""

import functools
import sys
import time

import jax
import numpy as np
from jax.experimental import topologies

import ccgjax
from ccgjax._fast import backend, chunks, compiler, resident
from ccgjax.settings.build import build
from ccgjax.settings.problem import Problem
from ccgjax.settings.resolve import complete, resolve
from ccgjax.training import chunking, evaluation, parallel

H100 = {
    "name": '"NVIDIA H100 80GB HBM3"',
    "cuda_compute_capability": "{ major: 9 feature_extension: ACCELERATED_FEATURES }",
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 84942979072,
    "memory_bandwidth": 3352320000000,
    "l2_cache_size": 52428800,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 65536,
    "registers_per_core_limit": 65536,
    "shared_memory_per_block": 49152,
    "shared_memory_per_block_optin": 232448,
    "shared_memory_per_core": 233472,
    **{f"block_dim_limit_{k}": n for k, n in zip("xyz", (2**31 - 1, 65535, 65535), strict=True)},
    **{f"thread_dim_limit_{k}": n for k, n in zip("xyz", (1024, 1024, 64), strict=True)},
    "driver_version": '"13.0.0"',
    "runtime_version": '"12.9.0"',
    "compile_time_toolkit_version": '"12.9.0"',
    "dnn_version": '"9.10.0"',
    "cub_version": '"3.1.2"',
}


@functools.cache
def absent_gpus(count=1):
    jax.devices()  # loads the CUDA plugin
    about = " ".join(f"{key}: {value}" for key, value in H100.items())
    target = f'gpu_device_info {{ {about} }} platform_name: "CUDA" '
    target += f"dnn_version_info {{ major: 9 minor: 10 }} device_description_str: {H100['name']}"
    found = topologies.get_topology_desc("", "cuda", target_config=target, topology=f"1x1x{count}")
    return jax.NamedSharding(jax.sharding.Mesh(found.devices, ("runs",)), jax.P())


def compiled(name, function, *arguments, ours=True):
    """Checks one program, and returns the shapes of its results. A user's has XLA's defaults."""
    shapes = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=absent_gpus()), arguments
    )
    options, began = compiler.options(backend.GPU) if ours else {}, time.process_time()
    lowered = jax.jit(function, compiler_options=options).lower(*shapes)
    text = lowered.compile().as_text()
    waits, convolutions = count_waits(text), text.count("__cudnn$conv")
    seconds = time.process_time() - began
    print(f"  {name}: {waits} waits, {convolutions} convolutions, {seconds:.0f} s", flush=True)
    # The predictor embeds as much of the memory as is filled, in a loop whose length is data.
    if convolutions or (waits and "predictor" not in name):
        sys.exit(f"{name} calls cuDNN or waits for the host")
    return lowered.out_info


def count_waits(program):
    """The host must fetch a value for each branch, and for each turn of a loop of unknown length.

    Each counts once, so a program that has any may wait more often.
    """
    loops = [line for line in program.splitlines() if " while(" in line]
    unknown = sum("known_trip_count" not in line for line in loops)
    return unknown + program.count(" conditional(") + program.count("callback")


def training(learner, stream, key, state, runs):
    """The programs of one chunk, for a lone run or for several."""
    (on_device,), start = resident.uploaded([stream], [0]), np.int32(0)
    gather = functools.partial(resident.gathered, count=chunking.MOST_ON_THE_DEVICE)
    chunk = chunks.Chunk(compiled("gathering", gather, on_device, start, ours=False), start, start)
    mesh = absent_gpus().mesh if runs > 1 else None
    if mesh:
        stack = functools.partial(jax.tree.map, lambda *each: jax.numpy.stack(each))
        key, state, chunk = compiled("stacking", stack, *[(key, state, chunk)] * runs, ours=False)
        compiled("unstacking", parallel._unstacked, state, ours=False)

    def part(name, function, *arguments):
        each_run = functools.partial(chunks._for_each_run, function, learner.update, mesh)
        return compiled(f"{name}, {runs} at once", each_run, *arguments)

    carry = part("a chunk's start", chunks.begin, key, chunk, state)
    carry = part("a loop of steps", chunks.fixed_loop(50, may_idle=runs > 1), key, chunk, carry)
    part("a chunk's end", chunks.is_sound, state, carry.state)


def check(precision):
    print(f"JAX {jax.__version__}, {precision}")
    stream = benchmark(flags := {"method": "deepccg", "precision": precision})
    problem, key, batch = Problem.of(stream), jax.random.key(0), stream[0]
    learner = build(complete(resolve(flags), problem), problem)
    state = compiled("init", learner.init, key, batch, ours=False)
    for runs in (1, 3):
        training(learner, stream, key, state, runs)

    count = backend.GPU.images_to_score
    rows = jax.tree.map(lambda a: np.resize(a, (count, *a.shape[1:])), batch)
    predictor = compiled("the predictor", learner.predictor, state)
    labels = rows.task[None], rows.allowed[None]
    compiled("scoring", evaluation.outcomes_of, predictor, rows.x, rows.y, *labels)

    def predict(state, rows):
        return learner.predictor(state)(rows.x, rows.task, rows.allowed)

    compiled("a user's jit of update", learner.update, key, state, batch, ours=False)
    compiled("a user's jit of the predictor", predict, state, rows, ours=False)


def benchmark(flags):
    """A stream with the shapes of CIFAR-100."""
    x, y = np.zeros((200, 32, 32, 3), np.uint8), np.arange(200) % 100
    return resolve(flags).experiment.stream_of(ccgjax.data.from_arrays(x, y, x, y), 0)


if __name__ == "__main__":
    with backend.tuned(backend.GPU):
        for precision in ("bfloat16", "float32"):
            check(precision)
