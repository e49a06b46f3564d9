"""The state of a run, read from its directory, and its status files. Imports no numerical library."""

import json
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from knotsky_hpc.campaign.manifest import ManifestDiagnostic, ManifestRun
from knotsky_hpc.foundations.errors import KnotskyError, NewerFormatError
from knotsky_hpc.foundations.storage.atomic import write_atomically
from knotsky_hpc.foundations.storage.formats import read_record
from knotsky_hpc.foundations.storage.hdf5_integrity import find_hdf5_damage
from knotsky_hpc.foundations.storage.locks import is_locked
from knotsky_hpc.results.identity import IDENTITY_FILENAME, compute_fingerprint, is_same_fingerprint, read_identity
from knotsky_hpc.results.result import RESULT_FILENAME, Result

STATUS_FORMAT_VERSION = 1
PROGRESS_FILE = "progress.json"
FAILURE_FILE = "failure.json"


class RunStatus(StrEnum):
    """The status of a run, as `knotsky status` prints it."""

    FINISHED = "finished"
    RUNNING = "running"
    QUEUED = "queued"
    """Only the scheduler knows this, so `read_run_state` never returns it."""
    STOPPED = "stopped"
    NOT_STARTED = "not started"
    FAILED = "failed"
    DAMAGED = "damaged"


@dataclass(frozen=True)
class RunState:
    """The status of a run, with its progress or error, its log and its result."""

    status: RunStatus
    detail: str = ""
    """The progress of a run that is running or stopped, or what is wrong with one that is failed or damaged."""
    log: Path | None = None
    result: Result | None = None
    """Set for a finished run, even if it counts as damaged because of its samples."""
    is_newer_format: bool = False
    """Whether the run counts as damaged only because a newer Knotsky wrote one of its files."""


def read_run_state(campaign_directory: Path, run: ManifestRun | ManifestDiagnostic) -> RunState:
    """Return the state of `run`. It is finished only if its result is intact and matches its fingerprint."""
    try:
        return _read_state(campaign_directory, run)
    except NewerFormatError as error:
        return RunState(RunStatus.DAMAGED, str(error), is_newer_format=True)


def _read_state(campaign_directory: Path, run: ManifestRun | ManifestDiagnostic) -> RunState:
    directory = campaign_directory / run.directory
    if not directory.is_dir():
        return RunState(RunStatus.NOT_STARTED)
    if isinstance(run, ManifestDiagnostic):
        return (
            RunState(RunStatus.FINISHED)
            if (directory / run.output_file).exists()
            else _read_unfinished_state(directory, campaign_directory, has_started=True)
        )
    identity, has_result = read_identity(directory), (directory / RESULT_FILENAME).exists()
    if identity is None and (has_result or (directory / IDENTITY_FILENAME).exists()):
        return RunState(RunStatus.DAMAGED, f"{directory / IDENTITY_FILENAME} is missing or damaged.")
    if identity is not None and not is_same_fingerprint(compute_fingerprint(identity), run.fingerprint):
        return RunState(RunStatus.DAMAGED, f"{directory} holds an analysis with other settings or data.")
    if has_result:
        try:
            return _check_samples(directory, Result.load(directory))
        except NewerFormatError:
            raise
        except KnotskyError as error:
            return RunState(RunStatus.DAMAGED, str(error))
    return _read_unfinished_state(directory, campaign_directory, has_started=bool(identity))


def _check_samples(directory: Path, result: Result) -> RunState:
    if cause := find_hdf5_damage(path := directory / "samples.h5"):
        return RunState(
            RunStatus.DAMAGED, f"{path} is damaged: {cause}. Delete {RESULT_FILENAME} and run again.", result=result
        )
    return RunState(RunStatus.FINISHED, result=result)


def _read_unfinished_state(directory: Path, campaign_directory: Path, has_started: bool) -> RunState:
    if is_locked(directory):
        return _read_status_file(RunStatus.RUNNING, directory / PROGRESS_FILE, campaign_directory)
    if (directory / FAILURE_FILE).exists():
        return _read_status_file(RunStatus.FAILED, directory / FAILURE_FILE, campaign_directory)
    return (
        _read_status_file(RunStatus.STOPPED, directory / PROGRESS_FILE, campaign_directory)
        if has_started
        else RunState(RunStatus.NOT_STARTED)
    )


def write_status_file(path: Path, detail: str, log: str | None = None) -> None:
    """Write progress.json or failure.json. `log` is relative to the campaign. A failed write is ignored."""
    with suppress(KnotskyError), write_atomically(path) as temporary:
        temporary.write_text(json.dumps({"detail": detail, "log": log}) + "\n")


def _read_status_file(status: RunStatus, path: Path, campaign_directory: Path) -> RunState:
    try:
        record = read_record(path, STATUS_FORMAT_VERSION)
        return RunState(status, record["detail"], record["log"] and campaign_directory / record["log"])
    except OSError, ValueError, KeyError, TypeError:
        return RunState(status)
