"""Running cells in processes on this machine."""

import contextlib
import json
import os
import queue
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from ccgjax._fast import hardware
from ccgjax._fast.cores import cores
from ccgjax.checks import InputError
from ccgjax.sweeps.cells import Cell


class Processes:
    """One process for each family of cells. A crash takes only one cell with it."""

    def __init__(self, workers: int, job_for: Callable[[Sequence[Cell]], dict[str, Any]]) -> None:
        self.workers, self.job_for = workers, job_for
        if workers > 1 and hardware.has_tpu():
            raise InputError(
                "workers cannot share a TPU; use --seeds-at-once in place of --workers"
            )
        self.gpus = hardware.nvidia_gpus() if workers > 1 else []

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
                if running.is_locked and any(map(Cell.is_open, cells)):
                    self._run_process(cells, place, running, ended)
            finally:
                places.put(place)
            for cell in cells:
                ended(cell)

        # The workers stop once this lock is free, which it is even if we are killed.
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(self.workers) as pool:
            running = FileLock(Path(folder, "running"), thread_local=False)
            with running:
                list(pool.map(run_group, groups))

    def _run_process(
        self, cells: Sequence[Cell], place: int, running: Any, ended: Callable[[Cell], None]
    ) -> None:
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
            instructions = stack.enter_context(tempfile.TemporaryFile())
            instructions.write(json.dumps(job | {"running": running.lock_file}).encode())
            instructions.seek(0)
            process = subprocess.Popen(
                [sys.executable, "-m", "ccgjax.sweeps.worker"],
                stdin=instructions,
                stdout=output,
                stderr=output,
                env=environment,
                start_new_session=True,  # Ctrl-C reaches it once, through us
            )
            while (status := process.poll()) is None:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(5)
                for cell in filter(Cell.is_finished, cells):
                    ended(cell)
        left = list(filter(Cell.is_open, cells)) if status and running.is_locked else []
        if left and left[0].varied:  # any row may be at fault, so each gets a process of its own
            for row in dict.fromkeys(cell.folder.parent for cell in left):
                own = [cell._replace(varied=()) for cell in left if cell.folder.parent == row]
                if running.is_locked:
                    self._run_process(own, place, running, ended)
        elif left:
            how = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
            left[0].fail(f"its process {how}" + f"; see {log}" * (self.workers > 1))
