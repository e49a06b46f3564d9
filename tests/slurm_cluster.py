"""A real Slurm of one node, on loopback, that only commands with its SLURM_CONF can reach.

    with start_private_slurm() as cluster:
        subprocess.run(["sbatch", ...], env=os.environ | cluster.env)

Tests get it as the fixture `slurm`. It needs root, and Debian's munge, slurmctld, slurmd and slurm-client.
"""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

MAX_ARRAY_SIZE = 4
PARTITION = "test"

_CONFIGURATION = """\
ClusterName=knotsky
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
# A requeued job waits until its credential has expired.
AuthInfo=socket={directory}/munge.socket,cred_expire=10
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MaxArraySize={max_array_size}
ReturnToService=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=16 RealMemory=16000
PartitionName={partition} Nodes=ALL Default=YES
"""


@dataclass(frozen=True)
class SlurmCluster:
    directory: Path

    @property
    def env(self) -> dict[str, str]:
        """The variables that point Slurm's commands at this cluster."""
        return {"SLURM_CONF": str(self.directory / "slurm.conf")}

    def run_command(self, *command: object, check: bool = True) -> str:
        process = subprocess.run(
            list(map(str, command)), env=os.environ | self.env, capture_output=True, text=True, check=False, timeout=60
        )
        assert not (check and process.returncode), process.stderr
        return process.stdout

    def wait_until(self, condition: Callable[[], object], timeout: float = 300) -> None:
        deadline = time.monotonic() + timeout
        while not condition():
            assert time.monotonic() < deadline, "\n".join(
                log.read_text()[-2000:] for log in self.directory.glob("*.log")
            )
            time.sleep(0.3)

    def wait_for_empty_queue(self, timeout: float = 300) -> None:
        self.wait_until(lambda: not self.run_command("squeue", "--noheader"), timeout)

    def cancel_all_jobs(self) -> None:
        self.run_command("scancel", f"--partition={PARTITION}")
        self.wait_for_empty_queue(60)


@contextmanager
def start_private_slurm(max_array_size: int = MAX_ARRAY_SIZE) -> Iterator[SlurmCluster]:
    missing = [name for name in ("munged", "slurmctld", "slurmd", "sbatch") if not shutil.which(name)]
    assert not missing, f"A private Slurm needs {', '.join(missing)}: see the packages in .ci/run."
    assert os.getuid() == 0, "A private Slurm needs root."
    with ExitStack() as stack:
        # Not pytest's directory: a socket's path must be short, and munge requires it to be world-readable.
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        directory.chmod(0o755)
        cluster, host = SlurmCluster(directory), socket.gethostname().partition(".")[0]
        (directory / "slurm.conf").write_text(
            _CONFIGURATION.format(
                host=host,
                ports=_find_free_ports(),
                directory=directory,
                max_array_size=max_array_size,
                partition=PARTITION,
            )
        )
        cluster.run_command("mungekey", "--create", f"--keyfile={directory}/munge.key")
        files = [f"--{kind}-file={directory}/munge.{kind}" for kind in ("key", "pid", "seed")]
        stack.enter_context(
            _start_daemon(cluster, "munged", "--foreground", f"--socket={directory}/munge.socket", *files)
        )
        cluster.wait_until((directory / "munge.socket").exists, 30)
        stack.enter_context(_start_daemon(cluster, "slurmctld", "-D", "-c"))
        stack.enter_context(_start_daemon(cluster, "slurmd", "-D"))
        cluster.wait_until(lambda: cluster.run_command("sinfo", "-h", "-o", "%T", check=False).strip() == "idle", 60)
        stack.callback(cluster.cancel_all_jobs)
        yield cluster


@contextmanager
def _start_daemon(cluster: SlurmCluster, *command: str) -> Iterator[None]:
    with (cluster.directory / f"{command[0]}.log").open("w") as log:
        process = subprocess.Popen(
            command,
            env=os.environ | cluster.env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=cluster.directory,
        )
    try:
        yield
    finally:
        process.terminate()
        process.wait(60)


def _find_free_ports() -> list[int]:
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return [first.getsockname()[1], second.getsockname()[1]]
