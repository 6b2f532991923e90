"""Everything that needs a GPU, most valuable first.

    python -m experiments.accelerator --data cifar100.npz --minutes 30

The .npz holds x_train, y_train, x_test and y_test. Each job runs in a process of its own, and its
result goes into OUT/accelerator.json. The same command goes on where the last one stopped.
"""

import argparse
import contextlib
import fnmatch
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ccgjax._fast.cores import cores
from ccgjax.common.files import write_json
from ccgjax.runs import machine
from experiments.accelerator.jobs import JOBS, Context
from experiments.accelerator.speeds import STEPS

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


class Job:
    """One job's process. It tells us in a file that it awaits its turn, which we give on stdin."""

    def __init__(self, name, arguments):
        self.name, (self.ready, self.result) = name, files_of(name, arguments.out)
        self.ready.unlink(missing_ok=True)
        environment = os.environ | {
            "CIFAR100_PATH": str(arguments.data.resolve()),
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # the jobs share the GPU
        }
        command = [sys.executable, "-m", "experiments.accelerator", *sys.argv[1:], "--job", name]
        self.process = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE)

    def is_compiling(self):
        return self.process.poll() is None and not self.ready.exists()

    def finish(self, deadline):
        self.process.communicate(timeout=deadline - time.monotonic())
        status = self.process.returncode
        return {"failed": status} if status else json.loads(self.result.read_text("utf-8"))

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(GRACE_SECONDS - 2)
        self.process.kill()


def files_of(name, out):
    (folder := out / "jobs").mkdir(parents=True, exist_ok=True)
    return [folder / f"{name.replace('/', '-')}.{kind}" for kind in ("ready", "json")]


def in_turn(names, arguments, deadline):
    """Starts the jobs side by side, and yields each one's name and result."""
    jobs = [Job(name, arguments) for name in names]
    try:
        while len(jobs) > 1 and any(map(Job.is_compiling, jobs)) and time.monotonic() < deadline:
            time.sleep(0.1)
        for job in jobs:
            yield job.name, job.finish(deadline)
    finally:
        with ThreadPoolExecutor(len(jobs)) as pool:
            list(pool.map(Job.stop, jobs))


def run_here(arguments):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    ready, result = files_of(arguments.job, arguments.out)

    def await_turn():
        ready.touch()
        sys.stdin.read()

    found = JOBS[arguments.job](Context(arguments.out, arguments.miniature, await_turn))
    write_json(result, found | machine.describe())


def main():
    arguments = parse()
    if arguments.job:
        return run_here(arguments)

    deadline = time.monotonic() + 60 * arguments.minutes - GRACE_SECONDS
    path = arguments.out / "accelerator.json"
    results = json.loads(path.read_text("utf-8")) if path.exists() else {}
    names = [n for n in JOBS if any(fnmatch.fnmatch(n, pattern) for pattern in arguments.only)]
    due = [n for n in names if n not in results or results[n].keys() & {"failed", "skipped"}]
    steps, size = [name for name in due if name in STEPS], 2 * len(cores())
    groups = [steps[first : first + size] for first in range(0, len(steps), size)]
    try:
        for group in groups + [[name] for name in due if name not in STEPS]:
            for name, result in in_turn(group, arguments, deadline):
                results[name] = result
                write_json(path, results)
    except subprocess.TimeoutExpired:
        print("time is up; the same command goes on from here")
    for name in filter(results.__contains__, names):
        shown = {k: v for k, v in results[name].items() if k not in ("versions", "hardware")}
        print(f"{name}: {shown}")
    return int(any("failed" in results.get(name, ()) for name in names))


if __name__ == "__main__":
    sys.exit(main())
