"""Submit the tasks that are neither finished nor queued: job arrays for each stage, and then the collector."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from knotsky_hpc.campaign import directories
from knotsky_hpc.campaign.plan import Plan
from knotsky_hpc.campaign.slurm import commands
from knotsky_hpc.campaign.slurm.registry import SUBMISSIONS_DIRECTORY, JobRegistry, SlurmJob
from knotsky_hpc.campaign.slurm.scripts import JobScriptBuilder
from knotsky_hpc.campaign.stages import TASK_FORMAT_VERSION, CampaignStage, CampaignTask
from knotsky_hpc.campaign.state import RunStatus, read_run_state
from knotsky_hpc.foundations import interrupts
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.storage.atomic import write_atomically
from knotsky_hpc.foundations.storage.formats import from_record, parse_record, to_record
from knotsky_hpc.foundations.storage.locks import is_locked, lock_directory
from knotsky_hpc.results.identity import (
    check_directory_identity,
    get_base_fingerprint,
    is_same_fingerprint,
    write_identity_file,
)
from knotsky_hpc.run.analysis import Analysis


@dataclass(frozen=True)
class JobArray:
    """One sbatch call, for at most MaxArraySize tasks of one stage."""

    stage: str
    tasks: list[CampaignTask]
    arguments: list[str]
    needs_finished_runs: bool
    """Whether it reads the finished runs, and so waits for those that were queued earlier too."""

    @property
    def is_registered(self) -> bool:
        """Whether the job registry lists its tasks. Those that only fill the cache are not monitored."""
        return self.needs_finished_runs or self.stage == "run"


@dataclass(frozen=True)
class Submission:
    """The scripts and sbatch calls of one `knotsky submit`."""

    campaign_directory: Path
    registry: JobRegistry
    queue: dict[str, str]
    moves: directories.DirectoryMoves
    files: dict[Path, str]
    arrays: list[JobArray]
    collector_arguments: list[str]

    @property
    def run_count(self) -> int:
        """The number of runs to submit, without prerequisites and diagnostics."""
        return sum(len(array.tasks) for array in self.arrays if array.stage == "run")

    @property
    def has_jobs(self) -> bool:
        """Whether anything must be submitted, including a collector for queued runs that lack one."""
        return bool(self.arrays or (self.queue and self.registry.collector_job_id not in self.queue))

    def submit_jobs(self, submit_job: Callable[[list[str], list[CampaignTask]], str]) -> str:
        """Pass each job's arguments and tasks to `submit_job`, which returns a job ID. Return the collector's.

        Each array depends on the previous one, so that the throttle applies to all. `afterany` also accepts failures.
        """
        queued_ids = {job_id.partition("_")[0] for job_id in self.queue} - {self.registry.collector_job_id}
        job_ids: list[str] = []
        for array in self.arrays:
            dependencies = [*(sorted(queued_ids) if array.needs_finished_runs else ()), *job_ids[-1:]]
            job_ids.append(
                submit_job(
                    [*_build_dependency_options(dependencies), *array.arguments],
                    array.tasks if array.is_registered else [],
                )
            )
        return submit_job(
            [*_build_dependency_options([*sorted(queued_ids), *job_ids[-1:]]), *self.collector_arguments], []
        )


def plan_submission(plan: Plan, scripts: JobScriptBuilder, array_size: int) -> Submission:
    """Return what `submit_campaign` would submit, in arrays of at most `array_size` tasks. Nothing is written."""
    campaign_directory = scripts.campaign_directory
    registry = JobRegistry.load_from_directory(campaign_directory)
    queue, moves = registry.query_queue(), _plan_directory_moves(plan, campaign_directory)
    queued = {name: job for name, job in registry.jobs.items() if job.job_id in queue}
    _check_queued_runs_unchanged(plan, queued, campaign_directory)
    names = [name for name in moves.unfinished_runs if name not in queued]
    names = [name for name in names if not is_locked(campaign_directory / plan.tasks[name].directory)]
    stages = plan.build_stages(
        campaign_directory, names, {task.name for task in plan.diagnostic_tasks if _is_queued(queued, task)}
    )
    submission_number = 1 + max(
        (int(path.name) for path in campaign_directory.glob(f"{SUBMISSIONS_DIRECTORY}/*") if path.name.isdecimal()),
        default=0,
    )
    submission_directory, name = (
        Path(SUBMISSIONS_DIRECTORY, f"{submission_number:03}"),
        f"--job-name={registry.job_name}",
    )
    files, arrays = {}, []
    for stage in stages:
        script, task_file = (
            campaign_directory / submission_directory / f"{stage.name}.sbatch",
            campaign_directory / submission_directory / f"{stage.name}.jsonl",
        )
        parts = list(
            _split_into_arrays(
                stage, script, scripts, array_size, name, needs_finished_runs=stage.tasks[0] in plan.diagnostic_tasks
            )
        )
        files[script] = scripts.render_array_script(task_file, stage.is_parallel)
        files[task_file] = "".join(json.dumps(to_record(task)) + "\n" for part in parts for task in part.tasks)
        arrays += parts
    script = campaign_directory / submission_directory / "collect.sbatch"
    files[script] = scripts.render_collector_script()
    collector = [
        name,
        *scripts.build_sbatch_options(submission_directory / "collect.log", is_parallel=False),
        str(script),
    ]
    return Submission(campaign_directory, registry, queue, moves, files, arrays, collector)


def submit_campaign(plan: Plan, scripts: JobScriptBuilder) -> Submission:
    """Lock the campaign, update its directories, and submit its remaining tasks."""
    campaign_directory, array_size = scripts.campaign_directory, commands.query_max_array_size()
    with (
        directories.lock_campaign(campaign_directory)
        if plan.manifest.axes
        else lock_directory(campaign_directory / SUBMISSIONS_DIRECTORY)
    ):
        submission = plan_submission(plan, scripts, array_size)
        if plan.manifest.axes:
            directories.apply_moves(campaign_directory, plan.manifest, submission.moves)
            plan.warn_of_outdated_runs(campaign_directory)
        elif submission.arrays:
            with lock_directory(campaign_directory):
                write_identity_file(campaign_directory, _build_single_analysis(plan).identity)
        if submission.has_jobs:
            _send_submission(submission)
    return submission


def read_task(path: Path, line: int) -> tuple[CampaignTask, Path]:
    """Return the task at the zero-based index `line` of a task file, and its campaign directory."""
    try:
        with path.open(encoding="utf-8") as task_file:
            task_line = next(text for index, text in enumerate(task_file) if index == line)
        return from_record(CampaignTask, parse_record(task_line, path, TASK_FORMAT_VERSION)), path.parents[2]
    except OSError, ValueError, TypeError, StopIteration:
        raise KnotskyError(f"Cannot read task {line} from {path}. Submit the campaign again.") from None


def _build_single_analysis(plan: Plan) -> Analysis:
    (task,) = plan.tasks.values()
    return Analysis(task.document, task.source)


def _plan_directory_moves(plan: Plan, campaign_directory: Path) -> directories.DirectoryMoves:
    if plan.manifest.axes:
        directories.check_not_single_run(campaign_directory)
        return directories.plan_moves(campaign_directory, plan.manifest)
    check_directory_identity(campaign_directory, _build_single_analysis(plan).identity)
    (run,) = plan.manifest.runs
    if (state := read_run_state(campaign_directory, run)).status == RunStatus.DAMAGED:
        raise KnotskyError(state.detail)
    return directories.DirectoryMoves(unfinished_runs=[] if state.status == RunStatus.FINISHED else [run.name])


def _is_queued(queued: dict[str, SlurmJob], task: CampaignTask) -> bool:
    return task.name in queued and is_same_fingerprint(queued[task.name].fingerprint, task.fingerprint)


def _check_queued_runs_unchanged(plan: Plan, queued: dict[str, SlurmJob], campaign_directory: Path) -> None:
    names = {get_base_fingerprint(task.fingerprint): name for name, task in plan.tasks.items()}
    names |= {task.fingerprint: name for name, task in plan.tasks.items()}
    for name, job in queued.items():
        if (name in plan.tasks or job.fingerprint in names) and names.get(job.fingerprint) != name:
            raise KnotskyError(
                f"The file has changed the run {name}, which is still in the queue as job {job.job_id}. "
                f"Wait for it, or stop it with `knotsky cancel {campaign_directory}`, and submit again."
            )


def _split_into_arrays(
    stage: CampaignStage, script: Path, scripts: JobScriptBuilder, array_size: int, name: str, needs_finished_runs: bool
) -> Iterator[JobArray]:
    for first_index in range(0, len(stage.tasks), array_size):
        stem = script.with_name(f"{stage.name}-{first_index // array_size}")
        log = stem.relative_to(scripts.campaign_directory)
        tasks = [
            replace(task, log=f"{log}_{index}.log")
            for index, task in enumerate(stage.tasks[first_index : first_index + array_size])
        ]
        options = scripts.build_sbatch_options(Path(f"{log}_%a.log"), stage.is_parallel)
        indices = f"--array=0-{len(tasks) - 1}%{scripts.slurm.throttle}"
        arguments = [name, indices, *scripts.build_requeue_options(), *options, *map(str, (script, first_index, stem))]
        yield JobArray(stage.name, tasks, arguments, needs_finished_runs)


def _build_dependency_options(job_ids: list[str]) -> list[str]:
    return [f"--dependency=afterany:{':'.join(job_ids)}"] if job_ids else []


def _send_submission(submission: Submission) -> None:
    registry, campaign_directory = submission.registry, submission.campaign_directory
    for path, text in submission.files.items():
        with write_atomically(path) as temporary:
            temporary.write_text(text, encoding="utf-8", errors="surrogateescape")

    def submit_job(arguments: list[str], tasks: list[CampaignTask]) -> str:
        # Each job is recorded at once, so a later refusal, such as a site's limit on queued jobs, loses none.
        with interrupts.defer_interrupts():
            job_id = commands.submit_job(arguments)
            for index, task in enumerate(tasks):
                registry.jobs[task.name] = SlurmJob(f"{job_id}_{index}", task.fingerprint, task.log or "")
            registry.save_to_directory(campaign_directory)
        return job_id

    previous_collector_id = registry.collector_job_id
    registry.collector_job_id = submission.submit_jobs(submit_job)
    registry.save_to_directory(campaign_directory)
    if previous_collector_id and submission.queue.get(previous_collector_id) == "PENDING":
        commands.cancel_jobs(registry.job_name, [previous_collector_id])
