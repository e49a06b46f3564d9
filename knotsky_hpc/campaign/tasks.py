"""Run one task of a campaign, on a local core or in a Slurm job, and record its progress or failure."""

import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from knotsky_hpc.campaign.diagnostic_tasks import run_diagnostic
from knotsky_hpc.campaign.penalties import run_fit_task
from knotsky_hpc.campaign.stages import CACHE_DIRECTORY, INPUTS_CHANGED_MESSAGE, CampaignTask
from knotsky_hpc.campaign.state import FAILURE_FILE, PROGRESS_FILE, write_status_file
from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.errors import KnotskyError, NewerFormatError
from knotsky_hpc.foundations.progress import Progress
from knotsky_hpc.foundations.storage.atomic import write_atomically
from knotsky_hpc.foundations.storage.locks import DirectoryLockedError
from knotsky_hpc.results.identity import compute_fingerprint, is_same_fingerprint, read_identity
from knotsky_hpc.results.result import Result
from knotsky_hpc.run.analysis import Analysis, ProgressListener

ERROR_LOG_FILE = "error.log"
_PROGRESS_INTERVAL_SECONDS = 5.0


@dataclass(frozen=True)
class TaskKind:
    """The function that runs one kind of task."""

    handler: Callable[[CampaignTask, Path, parallel.Pool, ProgressListener], Result | None]
    is_parallel: bool
    """Whether one task can use several processes."""


def run_task(
    task: CampaignTask, campaign_directory: Path, pool: parallel.Pool, listener: ProgressListener
) -> Result | None:
    """Run or resume `task`. An error is recorded in its directory, and raised again."""
    with _record_status(task, campaign_directory, listener) as record_progress:
        return TASK_KINDS[task.kind].handler(task, campaign_directory, pool, record_progress)


def _prepare_data(task: CampaignTask, campaign_directory: Path, *_: object) -> None:
    _load_planned_analysis(task).load_model(campaign_directory / CACHE_DIRECTORY)


def _run_analysis(
    task: CampaignTask, campaign_directory: Path, pool: parallel.Pool, listener: ProgressListener
) -> Result:
    return _load_planned_analysis(task).run_on_pool(
        pool, campaign_directory / task.directory, listener, campaign_directory / CACHE_DIRECTORY
    )


def _load_planned_analysis(task: CampaignTask) -> Analysis:
    analysis = Analysis(task.document, task.source)
    if not is_same_fingerprint(compute_fingerprint(analysis.identity), task.fingerprint):
        raise KnotskyError(INPUTS_CHANGED_MESSAGE)
    return analysis


TASK_KINDS = {
    "prepare": TaskKind(_prepare_data, is_parallel=False),
    "fit": TaskKind(run_fit_task, is_parallel=False),
    "run": TaskKind(_run_analysis, is_parallel=True),
    "question": TaskKind(run_diagnostic, is_parallel=True),
}
"""Each kind is one stage, and the stages run in this order."""


def describe_error(error: Exception) -> str:
    """Return the message of `error`, with its type unless it is a KnotskyError."""
    return str(error) if isinstance(error, KnotskyError) else f"{type(error).__name__}: {error}"


@contextmanager
def _record_status(
    task: CampaignTask, campaign_directory: Path, listener: ProgressListener
) -> Iterator[Callable[[Progress], None]]:
    """Yield a listener that also writes progress.json. On an error, write failure.json."""
    directory, next_write_time = campaign_directory / task.directory, 0.0

    # A run reports only while it holds the directory lock, so two processes never both write here.
    def record_progress(progress: Progress) -> None:
        nonlocal next_write_time
        if not next_write_time:
            _remove_files(directory, FAILURE_FILE, ERROR_LOG_FILE)
        if time.monotonic() >= next_write_time:
            next_write_time = time.monotonic() + _PROGRESS_INTERVAL_SECONDS
            write_status_file(
                directory / PROGRESS_FILE,
                f"{progress.phase}, {progress.completed / (progress.total or 1):.0%}",
                task.log,
            )
        listener(progress)

    try:
        yield record_progress
    except NewerFormatError:
        raise
    except Exception as error:
        identity = read_identity(directory)
        owns_directory = (
            is_same_fingerprint(compute_fingerprint(identity), task.fingerprint)
            if identity
            else directory != campaign_directory
        )
        if owns_directory and not isinstance(error, DirectoryLockedError):
            write_status_file(
                directory / FAILURE_FILE,
                describe_error(error),
                task.log or _write_error_log(error, task, campaign_directory),
            )
        raise
    _remove_files(directory, PROGRESS_FILE, FAILURE_FILE, ERROR_LOG_FILE)


def _write_error_log(error: Exception, task: CampaignTask, campaign_directory: Path) -> str | None:
    log = Path(task.directory, ERROR_LOG_FILE)
    try:
        with write_atomically(campaign_directory / log) as temporary:
            temporary.write_text("".join(traceback.format_exception(error)), encoding="utf-8", errors="replace")
    except KnotskyError:
        return None
    return str(log)


def _remove_files(directory: Path, *names: str) -> None:
    for name in names:
        with suppress(OSError):
            (directory / name).unlink()
