"""Running cells as a Slurm job array, through submitit."""

import getpass
import math
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ccgjax.checks import InputError, explained, require_one_of
from ccgjax.sweeps.cells import Cell
from ccgjax.sweeps.worker import stopping, work

_DEFAULTS = {"job_name": "ccgjax", "time": 240, "stderr_to_stdout": True}
_SQUEUE_TRIES = 40  # about 20 minutes, as a busy controller may fail for a while


class Requeued:
    """The job's function. Its cells resume from their checkpoints, so it simply runs again."""

    def __call__(self, job: dict[str, Any]) -> None:
        work(job)

    def checkpoint(self, job: dict[str, Any]) -> Any:
        from submitit.helpers import DelayedSubmission

        stopping.set()
        return DelayedSubmission(self, job)


class Slurm:
    """One job for each cell, or for each set of seeds that train together."""

    def __init__(
        self,
        logs: Path,
        parameters: Mapping[str, Any],
        at_once: int,
        job_for: Callable[[Sequence[Cell]], dict[str, Any]],
    ) -> None:
        with explained("--slurm needs submitit (python -m pip install submitit)", ImportError):
            from submitit import SlurmExecutor
        for name in parameters:
            require_one_of("key of [slurm]", name, sorted(SlurmExecutor._valid_parameters()))
        if missing := [name for name in ("sbatch", "squeue", "srun") if not shutil.which(name)]:
            raise InputError(f"--slurm needs a Slurm cluster, but {missing[0]} is not on the PATH")
        self.executor = SlurmExecutor(logs, max_num_timeout=100)
        parameters = _DEFAULTS | dict(parameters)
        self.executor.update_parameters(**parameters | {"time": minutes(parameters["time"])})
        self.at_once, self.job_for = at_once, job_for

    def run(self, groups: Sequence[Sequence[Cell]], ended: Callable[[Cell], None]) -> None:
        from submitit.core.utils import FailedJobError

        size = self.at_once
        pieces = [cells[i : i + size] for cells in groups for i in range(0, len(cells), size)]
        pieces = pieces[: _largest_array()]  # the sweep comes back for the rest
        with explained("Slurm refused the jobs", FailedJobError):
            jobs = self.executor.map_array(Requeued(), map(self.job_for, pieces))
        array = jobs[0].job_id.partition("_")[0]
        print(f"submitted {len(jobs)} to Slurm, as job {array}", file=sys.stderr)

        cells, pause = [cell for piece in pieces for cell in piece], 1.0
        try:
            while _is_queued(array):
                time.sleep(pause := min(1.2 * pause, 30))
                for cell in cells:
                    ended(cell)
        except KeyboardInterrupt:
            subprocess.run(["scancel", array], check=False)
            raise
        for job, piece in zip(jobs, pieces, strict=True):
            for cell in piece:
                if cell.is_open():
                    cell.fail(f"Slurm job {job.job_id} ended early; see {job.paths.stdout}")
                ended(cell)


def minutes(time: Any) -> int:
    """From any of Slurm's forms of a time limit. Given text, submitit fails to requeue a job."""
    if not (found := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", str(time))):
        raise InputError(f'time under [slurm] must be minutes, or like "04:00:00", not {time!r}')
    fields = [int(field) for field in found[2].split(":")]
    seconds = [3600, 60, 1] if found[1] or len(fields) == 3 else [60, 1]
    total = sum(field * unit for field, unit in zip(fields, seconds, strict=False))
    return 24 * 60 * int(found[1] or 0) + math.ceil(total / 60)


def _largest_array() -> int:
    """The site's limit, or else Slurm's default."""
    settings = _ask("scontrol", "show", "config").stdout if shutil.which("scontrol") else ""
    limits = re.findall(r"(?:MaxArraySize\s*= |max_array_tasks=)([1-9]\d*)", settings)
    return min(map(int, limits), default=1000)


def _is_queued(array: str) -> bool:
    """Asks squeue, as submitit's own check needs an accounting database."""
    command = ["squeue", "--all", "--noheader", "--user", getpass.getuser(), "--format", "%F"]
    failures = 0
    while (listed := _ask(*command)).returncode:
        if (failures := failures + 1) == _SQUEUE_TRIES:
            raise OSError(
                f"squeue keeps failing ({listed.stderr.strip()}). Job {array} goes on, and the "
                "same command later runs what is left"
            )
        time.sleep(30)
    return array in listed.stdout.split()


def _ask(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, check=False)
