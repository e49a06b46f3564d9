"""Wrappers of sbatch, squeue, scancel and scontrol. They inherit the environment, including SLURM_CONF."""

import os
import re
import shutil
from collections.abc import Collection, Sequence

from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.subprocesses import run_program

DEFAULT_ARRAY_SIZE = 1001
_TERMINAL_STATES = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT"
_TIMEOUT_SECONDS = 120


def submit_job(arguments: Sequence[str]) -> str:
    """Call sbatch with `arguments`, and return the job ID."""
    output = _run_slurm_command("sbatch", "--parsable", *arguments)
    # A site's job submission plugin may print extra lines, and a federation adds ";cluster".
    if not (job_ids := re.findall(r"^(\d+)(?:;.*)?$", output, re.MULTILINE)):
        raise KnotskyError(f"sbatch gave no job ID: {output.strip()}")
    return str(job_ids[-1])


def query_queue(job_name: str) -> dict[str, str]:
    """Return the state of this user's active jobs named `job_name`, by job ID: 17, or 17_3 in an array."""
    options = "--noheader", "--array", "--all", "--states=all", "--format=%i|%T"
    rows = (
        line.strip().partition("|")
        for line in _run_slurm_command("squeue", *options, *_build_job_filter(job_name)).splitlines()
    )
    return {job_id: state for job_id, _, state in rows if state and state not in _TERMINAL_STATES.split()}


def cancel_jobs(job_name: str, job_ids: Collection[str] = ()) -> None:
    """Cancel `job_ids`, or by default all of this user's jobs named `job_name`."""
    _run_slurm_command("scancel", "--quiet", *_build_job_filter(job_name), *job_ids)


def query_max_array_size() -> int:
    """Return the largest number of tasks that the site allows in one array."""
    limits = re.findall(
        r"(?:^MaxArraySize\s*=\s*|\bmax_array_tasks=)(\d+)",
        _run_slurm_command("scontrol", "show", "config"),
        re.MULTILINE,
    )
    if (size := min(map(int, limits), default=DEFAULT_ARRAY_SIZE)) == 0:
        raise KnotskyError("This cluster allows no job arrays. Run the grid in one job: see slurm/one_job.sbatch.")
    return size


def _build_job_filter(job_name: str) -> tuple[str, str]:
    return f"--name={job_name}", f"--user={os.getuid()}"


def _run_slurm_command(*command: str) -> str:
    # The SQUEUE_* and SCANCEL_* variables set default filters, which could exclude this campaign's jobs.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    if not shutil.which(command[0]):
        raise KnotskyError(f"{command[0]} is not on PATH. Use a cluster's login node, or `knotsky run`.")
    outcome = run_program(command, _TIMEOUT_SECONDS, environment)
    if outcome.failure:
        raise KnotskyError(f"{command[0]} failed: {outcome.error_output or f'{outcome.failure}. Is Slurm down?'}")
    return outcome.output
