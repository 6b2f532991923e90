"""Everything that needs a GPU, most valuable first.

    python -m experiments.accelerator --data cifar100.npz --minutes 30

The .npz holds x_train, y_train, x_test and y_test. Each job runs in a process of its own, and its
result goes into OUT/accelerator.json. The same command goes on where the last one stopped.
"""

import argparse
import fnmatch
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from ccgjax.common.files import write_json
from experiments.accelerator.jobs import JOBS, Context

# A job has this long to save its checkpoints once the time is up.
GRACE_SECONDS = 15


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="CIFAR-100, as an .npz")
    parser.add_argument("--minutes", type=float, default=30, help="stop within this many")
    parser.add_argument("--out", type=Path, default=Path("runs/accelerator"))
    parser.add_argument("--only", nargs="+", default=["*"], help="patterns of the jobs to run")
    parser.add_argument("--miniature", action="store_true", help="tiny sizes, to try the script")
    parser.add_argument("--job", choices=JOBS, help=argparse.SUPPRESS)
    return parser.parse_args()


def in_new_process(name, arguments, seconds):
    """The job's result, or None if time ran out."""
    output = arguments.out / "job.json"
    output.unlink(missing_ok=True)
    environment = os.environ | {
        "CIFAR100_PATH": str(arguments.data.resolve()),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # the GPU is shared with PyTorch and workers
    }
    command = [sys.executable, "-m", "experiments.accelerator", *sys.argv[1:], "--job", name]
    with subprocess.Popen(command, env=environment) as process:
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(GRACE_SECONDS - 2)
            finally:
                process.kill()
                return None  # noqa: B012 (a second time-out changes nothing)
    return {"failed": status} if status else json.loads(output.read_text("utf-8"))


def main():
    arguments, began = parse(), time.monotonic()
    arguments.out.mkdir(parents=True, exist_ok=True)
    if arguments.job:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        result = JOBS[arguments.job](Context(arguments.out, arguments.miniature))
        return write_json(arguments.out / "job.json", result)

    path = arguments.out / "accelerator.json"
    results = json.loads(path.read_text("utf-8")) if path.exists() else {}
    names = [n for n in JOBS if any(fnmatch.fnmatch(n, pattern) for pattern in arguments.only)]
    for name in names:
        if name not in results or results[name].keys() & {"failed", "skipped"}:
            seconds = 60 * arguments.minutes - GRACE_SECONDS - (time.monotonic() - began)
            if seconds <= 0 or (result := in_new_process(name, arguments, seconds)) is None:
                print(f"time is up at {name}; the same command goes on from there")
                break
            results[name] = result
            write_json(path, results)
        print(f"{name}: {results[name]}", flush=True)
    return int(any("failed" in results.get(name, ()) for name in names))


if __name__ == "__main__":
    sys.exit(main())
