"""ccgjax against eager PyTorch and Avalanche, on whichever device JAX finds.

    python -m experiments.speed [--avalanche path/to/its/python]

Needs PyTorch beside ccgjax, and an otherwise idle machine. Writes results/speed.json.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

import jax
import numpy as np
import torch

import ccgjax
from ccgjax._fast.cores import request_cpu_devices
from experiments.common import save_result
from experiments.speed.race import Race


def time_avalanche(python, stream, form):
    batches = stream[:250]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "stream.npz"
        np.savez(path, x=np.vstack([b.x for b in batches]), y=np.hstack([b.y for b in batches]))
        script = [
            python,
            "-m",
            "experiments.speed.avalanche_replay",
            path,
            json.dumps([*form.values()]),
        ]
        return json.loads(
            subprocess.check_output(script, stderr=subprocess.STDOUT).splitlines()[-1]
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--avalanche", help="the Python of an environment with avalanche-lib")
    args = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the GPU is shared with the peers
    request_cpu_devices(2)  # as `ccgjax run` does, and before JAX starts
    data = ccgjax.data.load("cifar100")
    result = {}
    each_task = 4 if jax.default_backend() == "cpu" else 24
    for method, count in [("deepccg", each_task), ("er", 8 * each_task)]:
        race = Race(method, data)
        result[method] = race.run(count)
        if method == "deepccg":
            result[method]["selection_ms"] = race.ours.selection_ms()
        print(method, result[method], flush=True)
    if args.avalanche:
        timing = time_avalanche(args.avalanche, race.ours.stream, result["er"]["pytorch_form"])
        milliseconds = round(1000 * timing["seconds"], 1)
        speedup = round(milliseconds / result["er"]["ccgjax_ms"], 2)
        result["avalanche"] = {"ms": milliseconds, "speedup": speedup, "version": timing["version"]}
        print("avalanche", result["avalanche"])
    save_result("speed", result | {"pytorch": torch.__version__})


if __name__ == "__main__":
    main()
