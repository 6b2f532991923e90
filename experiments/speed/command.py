"""The start-up time and peak memory of `ccgjax run` on CIFAR-100.

python -m experiments.speed.command
"""

import os
import re
import subprocess
import sys
import tempfile
import time

import ccgjax
from experiments.common import save_result


def main():
    """Starts the command with no compiled programs cached, then three times with the first's."""
    ccgjax.data.load("cifar100")  # so that it is decoded
    with tempfile.TemporaryDirectory() as folder:
        first, peak = _once(folder, "first", whole=True)
        later = [_once(folder, f"later{i}", whole=False)[0] for i in range(3)]
    result = {
        "seconds_to_first_step": {"first_start": first, "later_starts": later},
        "peak_gb": peak,
    }
    print(result)
    save_result("command", result)


def _once(folder, name, whole):
    # The memory is allocated whole, so a short stream peaks like a long one.
    flags = f"run --data cifar100 --method deepccg --per-class 2 --eval-every 0 --out {name}"
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/compiled"}
    environment["TQDM_MININTERVAL"] = "0"  # the first step is timed by the progress bar
    began, first_step, printed = time.perf_counter(), None, b""
    command = [sys.executable, "-m", "ccgjax", *flags.split()]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, env=environment, **pipes) as process:
        while piece := process.stderr.read1():
            printed += piece
            if first_step is None and re.search(rb" [1-9]\d*/20 ", printed):
                first_step = time.perf_counter() - began
                if not whole:
                    process.kill()
                    return round(first_step, 1), None
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(printed.decode())
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return round(first_step, 1), round(peak / 1e9, 2)


if __name__ == "__main__":
    main()
