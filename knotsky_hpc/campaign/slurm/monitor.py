"""Combine run states with Slurm's job states, and cancel jobs. Imports no numerical library."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from knotsky_hpc.campaign.manifest import ManifestDiagnostic, ManifestRun
from knotsky_hpc.campaign.slurm import commands
from knotsky_hpc.campaign.slurm.registry import JobRegistry
from knotsky_hpc.campaign.state import PROGRESS_FILE, RunState, RunStatus, read_run_state
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.results.identity import is_same_fingerprint

_CANCEL_TIMEOUT_SECONDS = 90
_TAIL_BYTES, _TAIL_LINES = 2000, 3


def read_state_with_job(
    campaign_directory: Path, run: ManifestRun | ManifestDiagnostic, registry: JobRegistry, queue: Mapping[str, str]
) -> RunState:
    """Return the state of `run`. Its directory decides whether it is finished; Slurm adds queueing and job failures."""
    state, job = read_run_state(campaign_directory, run), registry.jobs.get(run.name)
    if (
        job is None
        or not is_same_fingerprint(job.fingerprint, run.fingerprint)
        or state.status in (RunStatus.FINISHED, RunStatus.DAMAGED)
    ):
        return state
    log = campaign_directory / job.log
    if state.status == RunStatus.FAILED and state.log == log and queue.get(job.job_id) != "PENDING":
        return state
    if slurm_state := queue.get(job.job_id):
        status = RunStatus.RUNNING if slurm_state in ("RUNNING", "COMPLETING") else RunStatus.QUEUED
        progress = state.detail if state.status != RunStatus.FAILED else ""
        return RunState(status, f"job {job.job_id} {slurm_state.lower()}; {progress}".removesuffix("; "), log)
    if state.status == RunStatus.RUNNING:
        return state
    if (cause := _describe_job_failure(log, campaign_directory / run.directory / PROGRESS_FILE)) is not None:
        return RunState(RunStatus.FAILED, cause, log)
    return (
        replace(state, status=RunStatus.STOPPED, log=log)
        if state.status == RunStatus.NOT_STARTED and log.exists()
        else state
    )


def cancel_campaign(campaign_directory: Path) -> int:
    """Cancel the campaign's jobs, wait while they write checkpoints, and return their number."""
    registry = JobRegistry.load_from_directory(campaign_directory)
    if not (queue := registry.query_queue()):
        return 0
    # Cancel the collector first, since the end of the runs would otherwise start it.
    if registry.collector_job_id in queue:
        commands.cancel_jobs(registry.job_name, [registry.collector_job_id])
    commands.cancel_jobs(registry.job_name)
    deadline = time.monotonic() + _CANCEL_TIMEOUT_SECONDS
    while remaining_jobs := registry.query_queue():
        if time.monotonic() > deadline:
            raise KnotskyError(
                f"The jobs are cancelled, but Slurm still holds {len(remaining_jobs)}, such as {min(remaining_jobs)}."
            )
        time.sleep(1)
    return len(queue)


def _describe_job_failure(log: Path, progress: Path) -> str | None:
    """Return the exit status and log tail of a crashed job, or None if the run has made progress since."""
    exit_file = log.with_suffix(".exit")
    with suppress(OSError):
        if not progress.exists() or progress.stat().st_mtime <= exit_file.stat().st_mtime:
            status = exit_file.read_text().strip()
            with log.open("rb") as stream:
                stream.seek(max(stream.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
                lines = [line for line in stream.read().decode(errors="replace").splitlines() if line.strip()]
            hint = ", killed, possibly for exceeding its memory limit" if status == "137" else ""
            return "\n".join([f"The job ended with status {status}{hint}.", *lines[-_TAIL_LINES:]])
    return None
