"""A sweep on a real one-node Slurm, which this test starts on 127.0.0.1.

It runs only with CCGJAX_TEST_SLURM=1, as root, with Debian's slurm-wlm installed.
"""

import contextlib
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from helpers import assert_equal, outcome
from test_sweep import TOP, finished, in_new_process, lines, toy_files  # noqa: F401 (a fixture)

from ccgjax import cli

pytestmark = pytest.mark.skipif(
    not os.environ.get("CCGJAX_TEST_SLURM"), reason="set CCGJAX_TEST_SLURM=1 to start a Slurm"
)

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={home}/munge,cred_expire=5
SlurmUser=root
StateSaveLocation={home}
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/controller.pid
SlurmdPidFile={home}/node.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/linear
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=2
ReturnToService=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=1
PartitionName=low Nodes={host} Default=YES PriorityTier=1
PartitionName=high Nodes={host} PriorityTier=2
"""


def ask(command):
    return subprocess.run(command.split(), capture_output=True, text=True).stdout.strip()


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, ask("squeue") + ask("sinfo")
        time.sleep(0.1)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def cluster(monkeypatch):
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as daemons:

        def start(command):
            process = daemons.enter_context(subprocess.Popen(command.split()))
            daemons.callback(process.terminate)

        home, host = Path(folder), socket.gethostname().partition(".")[0]
        ports = free_port(), free_port()
        (home / "slurm.conf").write_text(CONFIGURATION.format(home=home, host=host, ports=ports))
        (home / "key").write_bytes(os.urandom(64))
        (home / "key").chmod(0o600)
        monkeypatch.setenv("SLURM_CONF", str(home / "slurm.conf"))
        files = f"--socket={home}/munge --key-file={home}/key --pid-file={home}/munge.pid"
        start(f"munged --foreground --force {files} --seed-file={home}/seed")
        wait_for((home / "munge").exists, 20)
        start("slurmctld -D")
        start("slurmd -D")
        daemons.callback(ask, "scancel --user root")
        wait_for(lambda: ask("sinfo --noheader --format %t") == "idle", 30)
        yield


def test_a_preempted_job_requeues_and_resumes(cluster):
    Path("grid.toml").write_text(
        TOP + "pause = 1.0\njitter = 1\nseeds = [0, 1]\nslurm.time = '1:00:00'"
    )
    process = in_new_process("--slurm --checkpoint-seconds 0")

    def after_steps(count):
        wait_for(lambda: len(lines("steps")) >= count or process.poll() is not None)
        return ask("squeue --noheader --states RUNNING --format %i")

    first = after_steps(4)
    ask("sbatch --partition high --output /dev/null --wrap true")
    wait_for(lambda: "Restarts=1" in ask(f"scontrol show job {first}"))
    # The warning that Slurm sends before a job's time is up makes it requeue itself.
    wait_for(lambda: not ask("squeue --noheader --partition high"))
    second = after_steps(len(lines("steps")) + 4)
    ask(f"scancel --signal USR2 {second}")
    wait_for(lambda: any("Requeued job" in f.read_text() for f in Path("out/slurm").glob("*.out")))

    table, errors = process.communicate(timeout=300)
    assert process.returncode == 0 and "over 2 seeds" in table, errors
    assert len(lines("steps")) < 2 * 16 + 8  # starting again would repeat at least 8 steps
    flags = "--data blobs.npz --method toy:means --eval-every 0 --jitter 1 --seeds 0 1 --out whole"
    assert cli.main(["run", *flags.split()]) == 0
    for seed, path in enumerate(sorted(finished())):
        assert_equal(outcome(path.parent, seed), outcome(Path("whole"), seed))
