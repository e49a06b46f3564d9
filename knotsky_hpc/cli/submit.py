"""The `knotsky submit` command, and `knotsky task`, which its jobs run."""

import itertools
import logging
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from knotsky_hpc.cli.options import (
    AnalysisFileArgument,
    OutputDirectoryOption,
    OverridesOption,
    ProcessCountOption,
    parse_assignments,
)
from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.errors import KnotskyError

if TYPE_CHECKING:
    from knotsky_hpc.campaign.slurm.submit import Submission


def submit_analysis(
    analysis_path: AnalysisFileArgument,
    output_directory: OutputDirectoryOption,
    overrides: OverridesOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Validate the input and print the jobs, but write nothing.")
    ] = False,
) -> None:
    """Submit an analysis or a grid to Slurm. A repeated command submits only unfinished runs that are not queued."""
    from knotsky_hpc.campaign.plan import Plan
    from knotsky_hpc.campaign.slurm import commands
    from knotsky_hpc.campaign.slurm.scripts import JobScriptBuilder
    from knotsky_hpc.campaign.slurm.submit import plan_submission, submit_campaign
    from knotsky_hpc.datasets.store import get_data_root

    plan = Plan.from_toml(analysis_path.absolute(), parse_assignments(overrides))
    scripts = JobScriptBuilder(
        plan.slurm,
        output_directory.absolute(),
        get_data_root(),
        (analysis_path.absolute().parent, *plan.input_directories),
    )
    if dry_run:
        try:
            max_array_size = commands.query_max_array_size()
        except KnotskyError as error:
            max_array_size = commands.DEFAULT_ARRAY_SIZE
            logging.getLogger(__name__).warning(
                "Cannot query Slurm, so arrays are limited to %d tasks: %s", max_array_size, error
            )
        submission = plan_submission(plan, scripts, max_array_size)
        _print_jobs(submission)
    else:
        submission = submit_campaign(plan, scripts)
    run_count, unfinished_count = len(plan.tasks), len(submission.moves.unfinished_runs)
    print(
        f"{'Would submit' if dry_run else 'Submitted'} {submission.run_count:,} of {run_count:,} runs; "
        f"{run_count - unfinished_count:,} finished, "
        f"{unfinished_count - submission.run_count:,} already queued or running."
    )
    if not dry_run:
        print(f"Next: knotsky {'status' if unfinished_count else 'collect'} {shlex.quote(str(output_directory))}")


def _print_jobs(submission: Submission) -> None:
    if not submission.has_jobs:
        return
    for path, text in submission.files.items():
        if path.suffix == ".sbatch":
            print(f"==> {path} <==\n{text}")
    job_numbers = itertools.count(1)

    def print_sbatch_command(arguments: list[str], _: object) -> str:
        job_id = f"JOB{next(job_numbers)}"
        print(f"{job_id}: {shlex.join(['sbatch', *arguments])}\n")
        return job_id

    submission.submit_jobs(print_sbatch_command)


def run_array_task(
    tasks_path: Annotated[Path, typer.Argument(metavar="TASKS")],
    line_index: Annotated[int, typer.Argument(metavar="LINE")],
    process_count: ProcessCountOption = None,
) -> None:
    """Run one task of a submitted job array."""

    def run_master(pool: parallel.Pool) -> None:
        from knotsky_hpc.campaign.slurm.submit import read_task
        from knotsky_hpc.campaign.tasks import run_task
        from knotsky_hpc.cli.progress import display_progress
        from knotsky_hpc.cli.summary import format_summary

        task, campaign_directory = read_task(tasks_path, line_index)
        with display_progress(task.name) as listener:
            result = run_task(task, campaign_directory, pool, listener)
        if result:
            print(format_summary(result, campaign_directory / task.directory))

    parallel.run(run_master, process_count)
