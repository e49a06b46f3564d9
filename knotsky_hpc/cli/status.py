"""The `knotsky status` and `knotsky cancel` commands."""

import logging
import textwrap
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from knotsky_hpc.foundations.errors import KnotskyError

CampaignDirectoryArgument = Annotated[
    Path, typer.Argument(metavar="DIR", help="The output directory of `run` or `submit`.")
]


def show_status(directory: CampaignDirectoryArgument) -> None:
    """Show each run's state and progress, and for a failure its cause and log."""
    from knotsky_hpc.campaign.manifest import Manifest, ManifestDiagnostic, ManifestRun
    from knotsky_hpc.campaign.slurm.monitor import read_state_with_job
    from knotsky_hpc.campaign.slurm.registry import JobRegistry
    from knotsky_hpc.campaign.state import RunStatus

    manifest, registry = Manifest.load_from_directory(directory), JobRegistry.load_from_directory(directory)
    runs: list[ManifestRun | ManifestDiagnostic] = [*manifest.runs, *manifest.diagnostics]
    try:
        queue = registry.query_queue()
    except KnotskyError as error:
        queue = {}
        logging.getLogger(__name__).warning(
            "Cannot query Slurm, so queued runs are listed as not started or stopped: %s", error
        )
    counts: Counter[RunStatus] = Counter()
    width = min(max(len(run.name) for run in runs), 40)
    for run in runs:
        state = read_state_with_job(directory, run, registry, queue)
        counts[state.status] += 1
        detail = state.detail
        if state.status == RunStatus.FINISHED and state.result and state.result.ln_z is not None:
            detail = f"ln Z = {state.result.ln_z:.2f} +- {state.result.ln_z_err:.2f}"
        if state.log and state.status in (RunStatus.FAILED, RunStatus.STOPPED):
            detail += f"\nlog: {state.log}"
        line = f"{run.name:<{width}}  {state.status:<11}  {textwrap.indent(detail, ' ' * (width + 15)).strip()}"
        print(line.rstrip())
    print("\n" + ", ".join(f"{counts[status]:,} {status}" for status in RunStatus if counts[status]) + ".")
    if (job_id := registry.collector_job_id) in queue:
        print(f"The report comes from job {job_id}, which is {queue[job_id].lower()}.")


def cancel_jobs(directory: CampaignDirectoryArgument) -> None:
    """Cancel a directory's Slurm jobs. Each saves a checkpoint, and resumes when you submit again."""
    from knotsky_hpc.campaign.manifest import Manifest
    from knotsky_hpc.campaign.slurm import monitor

    Manifest.load_from_directory(directory)
    count = monitor.cancel_campaign(directory)
    print(f"Jobs cancelled: {count:,}. Submit again to resume." if count else "This directory has no job in the queue.")
