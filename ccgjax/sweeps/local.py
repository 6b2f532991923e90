"""Running cells in processes on this machine."""

import contextlib
import json
import os
import queue
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ccgjax._fast.cores import cores
from ccgjax.sweeps.cells import Cell


class Processes:
    """One process for each group of seeds, so that a crash takes only one cell with it."""

    def __init__(self, workers: int, job_for: Callable[[Sequence[Cell]], dict[str, Any]]) -> None:
        self.workers, self.job_for = workers, job_for
        self.gpus = _gpus() if workers > 1 else []
        self.running: set[subprocess.Popen[bytes]] = set()
        self.stopping, self.starting = False, threading.Lock()

    def run(self, groups: Sequence[Sequence[Cell]], ended: Callable[[Cell], None]) -> None:
        groups = list(groups)
        while len(groups) < self.workers and len(largest := max(groups, key=len)) > 1:
            at = groups.index(largest)
            groups[at : at + 1] = largest[::2], largest[1::2]
        places: queue.SimpleQueue[int] = queue.SimpleQueue()
        for place in range(self.workers):
            places.put(place)

        def run_group(cells: Sequence[Cell]) -> None:
            place = places.get()
            try:
                if any(map(Cell.is_open, cells)):
                    self._run_process(cells, place)
            finally:
                places.put(place)
            for cell in cells:
                ended(cell)

        with ThreadPoolExecutor(self.workers) as pool:
            try:
                list(pool.map(run_group, groups))
            except BaseException:
                self._stop()
                raise

    def _run_process(self, cells: Sequence[Cell], place: int) -> None:
        log, environment = cells[0].folder.parent / "log.txt", dict(os.environ)
        log.parent.mkdir(parents=True, exist_ok=True)
        if self.gpus:
            environment["CUDA_VISIBLE_DEVICES"] = self.gpus[place % len(self.gpus)]
            environment.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        own_cores = np.array_split(cores(), self.workers)[place].tolist()
        job = self.job_for(cells) | {"cores": own_cores if self.workers <= len(cores()) else None}

        with contextlib.ExitStack() as stack:
            # A lone worker shows its progress bar. Several would garble the terminal.
            output = 2 if self.workers == 1 else stack.enter_context(log.open("ab"))
            with self.starting:
                if self.stopping:
                    return
                process = subprocess.Popen(
                    [sys.executable, "-m", "ccgjax.sweeps.worker"],
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    env=environment,
                    bufsize=0,
                    start_new_session=True,  # Ctrl-C reaches it once, through us
                )
                self.running.add(stack.enter_context(process))
                assert process.stdin
                process.stdin.write(json.dumps(job).encode() + b"\n")
            status = process.wait()
            self.running.discard(process)
        if status and not self.stopping and (cell := next(filter(Cell.is_open, cells), None)):
            how = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
            cell.fail(f"its process {how}" + f"; see {log}" * (self.workers > 1))

    def _stop(self) -> None:
        with self.starting:
            self.stopping = True
            for process in list(self.running):
                assert process.stdin
                process.stdin.close()


def _gpus() -> list[str]:
    """The NVIDIA GPUs, found without JAX, which would take their memory."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in visible.split(",") if gpu]
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    listed = subprocess.run(query, capture_output=True, text=True, check=False)
    return listed.stdout.split() if listed.returncode == 0 else []
