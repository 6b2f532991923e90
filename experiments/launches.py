"""What a chunk of training asks of a GPU, counted by compiling it for an H100 that is not there.

    JAX_PLATFORMS=cpu python -m experiments.launches

It needs the cuda extra, with JAX 0.12.1 or newer, but no GPU. These are counts, and not timings.
Delete experiments/results/launches.json to count again.
"""

import collections
import functools
import math
import re
import tempfile
import time
from pathlib import Path
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

import ccgjax
from ccgjax._fast import backend, chunks, compiler
from ccgjax.common.rows import bytes_of
from ccgjax.settings.build import build
from ccgjax.settings.problem import Problem
from ccgjax.settings.resolve import complete, resolve
from ccgjax.training import evaluation
from experiments.common import resumable

STEPS = 64
FINE_TUNING = {"backbone": "dinov2-small", "fine_tune": True}
#: Each row's flags, and how it departs from `backend.GPU`.
ROWS = {
    "deepccg": ({"method": "deepccg"}, {}),
    "er": ({"method": "er"}, {}),
    "deepccg-plus": ({"method": "deepccg-plus"}, {}),
    "deepccg, fine-tuning DINOv2-small": ({"method": "deepccg", **FINE_TUNING}, {}),
    "bof, with --accelerator": ({"method": "bof"}, {}),
    "deepccg, as one compiled loop": ({"method": "deepccg"}, {"host_loop": False}),
    "deepccg, embedding in chunks": ({"method": "deepccg"}, {"single_pass": False}),
    "deepccg, selecting in loops": ({"method": "deepccg"}, {"unroll": False}),
}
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
    return jax.NamedSharding(jax.sharding.Mesh(found.devices, ("gpus",)), jax.P())


def compiled(function, arguments, donate=()):
    """A program's counts, and the shapes of its results."""
    shapes = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=absent_gpus()),
        arguments,
    )
    with tempfile.TemporaryDirectory() as folder:
        options = compiler.options(backend.tuning()) | {"xla_dump_to": folder}
        began = time.process_time()
        lowered = jax.jit(function, donate_argnums=donate, compiler_options=options).lower(*shapes)
        program, seconds = lowered.compile(), time.process_time() - began
        (file,) = Path(folder).glob("*thunk_sequence_after_thunk_passes.txt")
        launches = count_launches(file.read_text())
    memory = program.memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    counts = {"launches": launches, "waits": count_waits(program.as_text()), "seconds": seconds}
    return counts | {"bytes": held + memory.temp_size_in_bytes}, lowered.out_info


def count_launches(thunks):
    """A CUDA graph is one launch, whatever it holds. A loop's body counts once."""
    launches, graph_depth = 0, math.inf
    for indent, kind in re.findall(r"(?m)^( *)\d+: (k\w+)", thunks):
        if len(indent) <= graph_depth:
            launches += kind not in ("kWhile", "kConditional")
            graph_depth = len(indent) if kind == "kCommandBuffer" else math.inf
    return launches


def count_waits(program):
    """The host must fetch a value for each branch, and for each turn of a loop of unknown length.

    Each counts once, so a program that has any may wait more often.
    """
    loops = [line for line in program.splitlines() if " while(" in line]
    unknown = sum("known_trip_count" not in line for line in loops)
    return unknown + program.count(" conditional(") + program.count("callback")


def measure(flags, tuning):
    stream = benchmark(flags)
    problem, key = Problem.of(stream), jax.random.key(0)
    programs, calls = {}, collections.Counter()

    def launch(part, update, mesh, *arguments, donate=()):
        if part not in programs:
            programs[part] = compiled(functools.partial(part, update), arguments, donate)
        calls[part] += 1
        return programs[part][1]

    with backend.tuned(backend.GPU._replace(**tuning)):
        learner = build(complete(resolve(flags), problem), problem)
        state = jax.eval_shape(learner.init, key, batch := stream[0])
        stacked = jax.tree.map(lambda a: np.zeros((STEPS, *a.shape), a.dtype), batch)
        in_place = functools.partial(launch, donate=2)
        with mock.patch.multiple(chunks, launch=launch, launch_in_place=in_place):
            chunks.learn(
                learner.update,
                key,
                state,
                chunks.Chunk(stacked, np.int32(0), np.int32(STEPS)),
                STEPS,
            )
        scoring = scoring_bytes(learner, state, batch) if "backbone" in flags else 0

    def total(name):
        turns = {chunks.whole: STEPS}  # whose loop holds nearly all of it
        return sum(turns.get(p, n) * programs[p][0][name] for p, n in calls.items())

    return {
        "launches": total("launches"),
        "waits": total("waits") + 1,  # for the losses, at the end
        # Beside a step, the caller still holds the state from before the chunk.
        "bytes": max(scoring, *(c["bytes"] for c, _ in programs.values())) + bytes_of(state),
        "processor_seconds": round(sum(counts["seconds"] for counts, _ in programs.values())),
    }


def scoring_bytes(learner, state, batch):
    """An evaluation's memory, which for a large network could be more than a step's."""
    counts, predictor = compiled(learner.predictor, (state,))
    rows = backend.tuning().images_to_score
    x, task, allowed = (
        np.resize(a, (rows, *a.shape[1:])) for a in (batch.x, batch.task, batch.allowed)
    )
    scored, _ = compiled(evaluation.call_predictor, (predictor, x, task, allowed))
    return max(counts["bytes"], scored["bytes"])


def benchmark(flags):
    """A stream with the shapes of CIFAR-100, or for the forest of the table letter."""
    shape, classes = ((16,), 26) if flags["method"] == "bof" else ((32, 32, 3), 100)
    x, y = (
        np.zeros((2 * classes, *shape), "float32" if len(shape) == 1 else "uint8"),
        np.arange(2 * classes) % classes,
    )
    return resolve(flags).experiment.stream_of(ccgjax.data.from_arrays(x, y, x, y), 0)


if __name__ == "__main__":
    resumable("launches", {name: functools.partial(measure, *row) for name, row in ROWS.items()})
