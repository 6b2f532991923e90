"""The jobs that time a step, in ccgjax and in PyTorch, and those that time whole commands."""

import importlib.util
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial

import jax
import numpy as np

import ccgjax
from ccgjax._fast import backend
from ccgjax.learners.bof import RECOMMENDED
from ccgjax.nets.precision import frozen_in_bfloat16
from ccgjax.nets.transformer import VisionTransformer
from ccgjax.runs import machine
from experiments.speed.steps import Steps, timed

#: Steps are timed from the middle of this task, counted from 0. Eager DeepCCG's cost depends on it.
TASK = 12
SEEDS_IN_A_TABLE = 16


def our_step(method, options, context, runs=1):
    """A step of one run through `train` or `train_together`, from `TASK` to the stream's end."""
    ours = Steps(method, ccgjax.data.load("cifar100"), False, **options | context.options)
    stream = ours.stream
    start, _ = ours.position(min(TASK, len(stream.tasks) - 1), 0)
    start -= start % 50  # where a run's own chunks would start

    def chunks():
        run = ours.key, ours.state, stream
        if runs == 1:
            return ccgjax.train(ours.learner, *run, start=start, stops=stream.boundaries)
        # Copies of the stream, so that no two runs share their batches.
        keys, streams = jax.random.split(ours.key, runs), [stream.replaced() for _ in range(runs)]
        places = {"starts": [start] * runs, "stops": [stream.boundaries] * runs}
        return ccgjax.train_together(ours.learner, keys, [ours.state] * runs, streams, **places)

    with backend.tuned(ours.tuning):
        list(itertools.islice(chunks(), 2))  # compiles, also for a state that a chunk has made
        context.await_turn()
        return {"ms": 1000 * timed(lambda: list(chunks())) / runs / (len(stream) - start)}


def pytorch_step(method, way, forms, context):
    """The best of three timings of the fastest of these forms, with its batches on the device."""
    if not importlib.util.find_spec("torch"):
        return {"skipped": "PyTorch is not installed"}
    import torch

    from experiments.speed.race import Race

    race, steps = Race(method, ccgjax.data.load("cifar100")), 1 if context.miniature else 64
    position = race.ours.position(min(TASK, len(race.ours.stream.tasks) - 1), steps)
    rivals = {form: race.rival(form, way) for form in race.forms(way)[forms]}

    def seconds(form):
        torch.manual_seed(0)  # the same replay draws, and so the sizes that cuDNN has tuned for
        return race.time_rival(rivals[form], *position, steps)

    for form in rivals:
        seconds(form)
    if method == "deepccg":
        race.require_same_loss(race.rival(form, way))
    context.await_turn()
    best = min(rivals, key=seconds)
    ms = 1000 * min(seconds(best) for _ in range(3))
    return {"ms": ms, "form": best._asdict(), "pytorch": torch.__version__}


def command(method, precision, seeds, context):
    """`ccgjax run` from an empty compile cache, with the images already decoded."""
    ccgjax.data.load("cifar100")
    seeds = min(seeds, 2) if context.miniature else seeds
    shutil.rmtree(out := context.out / "commands" / f"{method}-{precision}-{seeds}", True)
    line = [sys.executable, "-m", "ccgjax", "run", "--data", "cifar100", "--method", method]
    line += ["--precision", precision, "--out", out, "--seeds", *map(str, range(seeds))]
    line += [f"--{name.replace('_', '-')}={value}" for name, value in context.options.items()]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        seconds = timed(partial(subprocess.run, line, env=environment, check=True))
    runs = json.loads((out / "results.json").read_text("utf-8"))["runs"]
    each = ("accuracy", "steps", "seconds", "evaluation_seconds")
    return {"seconds": seconds, "runs": [{name: run[name] for name in each} for run in runs]}


def forest(options, on_cpu, context):
    """A row's time for a forest, on made-up data of letter's shape."""
    rows, small = (64, {"trees": 2, "depth": 3}) if context.miniature else (4096, {})
    x, y = np.random.default_rng(0).normal(size=(rows, 16)), np.arange(rows) % 26
    stream = ccgjax.data.shuffled(ccgjax.data.from_arrays(x, y, x, y), batch_size=256)
    with backend.preferring_cpu(on_cpu):
        learner, key = ccgjax.bof(num_classes=26, **options | small), jax.random.key(0)
        state = jax.jit(learner.init)(key, stream[0])
        next(ccgjax.train(learner, key, state, stream))  # compiles
        context.await_turn()
        seconds = timed(lambda: list(ccgjax.train(learner, key, state, stream)))
        return {"ms": 1000 * seconds / rows, "device": machine.device_name()}


def transformer(peer, context):
    """A frozen ViT-B/16 with random weights, in bfloat16, on 256 images that are on the device."""
    count, depth = (1, 1) if context.miniature else (256, 12)
    images = np.random.default_rng(0).normal(size=(count, 224, 224, 3)).astype(np.float32)
    if not peer:
        net = VisionTransformer(768, depth, 12, 3072, False, False, 1e-6, 16, 14, "direct", 0)
        net, images = frozen_in_bfloat16(net), jax.device_put(images)
        embed = partial(jax.jit(net.infer), *net.init(jax.random.key(0), images[:1]), images)
        fetch = np.asarray
    elif importlib.util.find_spec("timm"):
        import timm
        import torch

        from experiments.speed.peer import DEVICE

        net = timm.create_model("vit_base_patch16_224", num_classes=0, depth=depth)
        images = torch.tensor(images).permute(0, 3, 1, 2).to(DEVICE, torch.bfloat16)
        embed = partial(torch.inference_mode()(net.to(DEVICE, torch.bfloat16).eval()), images)
        fetch = torch.Tensor.cpu
    else:
        return {"skipped": "timm is not installed"}
    fetch(embed())
    context.await_turn()
    seconds = min(timed(lambda: fetch([embed() for _ in range(8)][-1])) for _ in range(3))
    return {"images_a_second": 8 * count / seconds}


METHODS, PRECISIONS = ("deepccg", "er"), ("bfloat16", "float32")
FORESTS = {"pruned": RECOMMENDED, "exact": {"trees": 8, "depth": 8}}
#: These compile side by side, and are then timed one at a time.
STEPS = {
    # `torch.compile` is slow, so each of its forms gets a process.
    **{
        f"step/{m}/pytorch compiled/form {i}": partial(pytorch_step, m, "compiled", slice(i, i + 1))
        for m in METHODS
        for i in range(4)
    },
    **{
        f"step/{m}/pytorch {way}": partial(pytorch_step, m, way, slice(None))
        for m in METHODS
        for way in ("eager", "graphs")
    },
    **{
        f"step/{m}/ccgjax {p}": partial(our_step, m, {"precision": p})
        for m in METHODS
        for p in PRECISIONS
    },
    **{
        f"step/er/ccgjax {p} together": partial(
            our_step, "er", {"precision": p}, runs=SEEDS_IN_A_TABLE
        )
        for p in PRECISIONS
    },
    **{
        f"step/{name} forest/{'cpu' if on_cpu else 'accelerator'}": partial(forest, options, on_cpu)
        for name, options in FORESTS.items()
        for on_cpu in (True, False)
    },
    "step/transformer/ccgjax": partial(transformer, False),
    "step/transformer/timm": partial(transformer, True),
}
COMMANDS = {
    "command/deepccg/bfloat16/1": partial(command, "deepccg", "bfloat16", 1),
    "command/er/bfloat16/16": partial(command, "er", "bfloat16", SEEDS_IN_A_TABLE),
    "command/deepccg/float32/3": partial(command, "deepccg", "float32", 3),
}
