"""Run a campaign on local cores, or on the ranks of one MPI job.

While many tasks remain, each process runs whole tasks by itself, which needs no communication. The last few tasks
write a checkpoint and resume one at a time on the whole pool. Results do not depend on the number of processes.
"""

import logging
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from knotsky_hpc.campaign.directories import apply_moves, lock_campaign, plan_moves
from knotsky_hpc.campaign.manifest import RUNS_DIRECTORY
from knotsky_hpc.campaign.plan import Plan
from knotsky_hpc.campaign.stages import CampaignTask
from knotsky_hpc.campaign.tasks import describe_error, run_task
from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.parallel.cpu_timer import reset_cpu_timer
from knotsky_hpc.foundations.progress import Progress
from knotsky_hpc.foundations.storage.atomic import guard_write
from knotsky_hpc.run.analysis import Analysis, ProgressListener

ProgressDisplayFactory = Callable[[str, bool], AbstractContextManager[ProgressListener]]
"""Creates a listener from a task's name, and a flag that is true if no other task reports at the same time."""

_POLL_INTERVAL_SECONDS = 1.0
# The approximate speed-up of one emulator run on any number of processes.
_MAX_EMULATOR_SPEEDUP = 4


def get_shared_pool_threshold(tasks: list[CampaignTask], process_count: int) -> int:
    """Return the task count at or below which sharing the pool is faster than one task per process."""
    last_task = tasks[-1]
    if last_task.kind == "run" and Analysis(last_task.document, last_task.source).has_expensive_likelihood:
        return process_count // 2
    return min(process_count // 2, _MAX_EMULATOR_SPEEDUP)


def run_grid(
    plan: Plan, folder: Path, pool: parallel.Pool, display: ProgressDisplayFactory | None = None
) -> dict[str, str]:
    """Run every unfinished task of a campaign.

    Parameters
    ----------
    plan
        The campaign, from `Plan.of` or `Plan.from_toml`.
    folder
        The campaign's output directory.
    pool
        The processes, as `parallel.run` passes them to its function.
    display
        Creates the progress listener of each task. By default no progress is shown.

    Returns
    -------
    The error message of each failed task, by task name. A failure does not stop the other tasks.
    """
    display = display or (lambda *_: nullcontext(lambda _: None))
    errors: dict[str, str | None] = {}
    with lock_campaign(folder):
        moves = plan_moves(folder, plan.manifest)
        apply_moves(folder, plan.manifest, moves)
        plan.warn_of_outdated_runs(folder)
        for stage in plan.build_stages(folder, moves.unfinished_runs):
            threshold = get_shared_pool_threshold(stage.tasks, pool.size)
            if pool.size > 1 and (len(stage.tasks) > threshold or not stage.is_parallel):
                with _create_task_lock_directory(folder) as task_locks:
                    for worker_errors in pool.map(
                        _run_worker_tasks,
                        _WorkerContext(stage.tasks, folder, task_locks, pool.size - threshold, display),
                        range(pool.size),
                    ):
                        errors |= worker_errors
            for task in stage.tasks:
                if task.name not in errors:
                    reset_cpu_timer(pool)
                    with display(task.name, True) as listener:
                        errors[task.name] = _try_task(task, folder, pool, listener)
    # A failed prerequisite is not listed: the run that needs it repeats it, and reports the error.
    names = [*plan.tasks, *(task.name for task in plan.diagnostic_tasks)]
    return {name: message for name in names if (message := errors.get(name)) is not None}


def _try_task(task: CampaignTask, directory: Path, pool: parallel.Pool, listener: ProgressListener) -> str | None:
    """Run `task`, and return its error message, or None if it succeeds."""
    try:
        run_task(task, directory, pool, listener)
    except parallel.WorkerLostError:
        raise
    except Exception as error:
        logging.getLogger(__name__).warning("%s has failed. The other tasks continue.", task.name)
        return describe_error(error)
    return None


@dataclass(frozen=True)
class _WorkerContext:
    tasks: list[CampaignTask]
    campaign_directory: Path
    task_lock_directory: Path
    """The master runs tasks too, so there is no dispatcher: a process takes a task by creating a directory here."""
    idle_threshold: int
    """The number of idle processes at which the remaining tasks switch to the shared pool."""
    display: ProgressDisplayFactory


class _SwitchToSharedPool(BaseException):
    """Interrupts a single-process task after a checkpoint, so that it can resume on the whole pool."""


@contextmanager
def _create_task_lock_directory(campaign_directory: Path) -> Iterator[Path]:
    task_locks = campaign_directory / RUNS_DIRECTORY / ".taken"
    shutil.rmtree(task_locks, ignore_errors=True)
    with guard_write(task_locks):
        (task_locks / "idle").mkdir(parents=True)
    try:
        yield task_locks
    finally:
        shutil.rmtree(task_locks, ignore_errors=True)


def _run_worker_tasks(context: _WorkerContext, worker_index: int) -> dict[str, str | None]:
    """Lock and run tasks until none is left. Return the error message, or None, of each that ended."""
    errors = {}
    for index, task in enumerate(context.tasks):
        if _try_lock(context.task_lock_directory / str(index)):
            try:
                with context.display(task.name, False) as listener:
                    errors[task.name] = _try_task(
                        task,
                        context.campaign_directory,
                        parallel.create_serial_pool(),
                        _add_idle_check(context, listener),
                    )
            except _SwitchToSharedPool:
                break
    _try_lock(context.task_lock_directory / "idle" / str(worker_index))
    return errors


def _try_lock(lock_path: Path) -> bool:
    with guard_write(lock_path):
        try:
            lock_path.mkdir()
        except FileExistsError:
            return False
    return True


def _add_idle_check(context: _WorkerContext, listener: ProgressListener) -> ProgressListener:
    """Wrap `listener` to raise `_SwitchToSharedPool` once enough processes are idle."""
    next_poll_time = 0.0

    def report_progress(progress: Progress) -> None:
        nonlocal next_poll_time
        listener(progress)
        if time.monotonic() >= next_poll_time:
            next_poll_time = time.monotonic() + _POLL_INTERVAL_SECONDS
            if len(list(context.task_lock_directory.glob("idle/*"))) >= context.idle_threshold:
                raise _SwitchToSharedPool

    return report_progress
