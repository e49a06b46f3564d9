"""Match a campaign's run directories to its analysis file. Directories are only renamed, so no result is lost."""

import logging
import os
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from knotsky_hpc.campaign.manifest import FORMAT_VERSION, MANIFEST_FILE, RUNS_DIRECTORY, Manifest, ManifestRun
from knotsky_hpc.campaign.state import RunStatus, read_run_state
from knotsky_hpc.foundations.errors import KnotskyError, NewerFormatError
from knotsky_hpc.foundations.storage.atomic import guard_write
from knotsky_hpc.foundations.storage.formats import check_not_newer
from knotsky_hpc.foundations.storage.locks import is_locked, lock_directory
from knotsky_hpc.results.identity import IDENTITY_FILENAME, compute_fingerprint, get_base_fingerprint, read_identity

SUPERSEDED_DIRECTORY = "superseded"


@dataclass
class DirectoryMoves:
    """The renames that a changed analysis file requires. Paths are relative to the campaign directory."""

    superseded: list[str] = field(default_factory=list)
    """Directories that are damaged, or whose settings differ from those of the run with their name."""
    reused: dict[str, str] = field(default_factory=dict)
    """Maps a run's directory to an existing directory that holds the same analysis under another name."""
    unfinished_runs: list[str] = field(default_factory=list)
    """The names of the runs that have no result after the renames."""


def lock_campaign(campaign_directory: Path) -> AbstractContextManager[None]:
    """Return a lock that excludes every other command that changes this campaign's directories."""
    check_not_single_run(campaign_directory)
    return lock_directory(campaign_directory / RUNS_DIRECTORY)


def check_not_single_run(campaign_directory: Path) -> None:
    """Raise KnotskyError if `campaign_directory` is the output directory of a single run."""
    if (campaign_directory / IDENTITY_FILENAME).exists():
        raise KnotskyError(
            f"{campaign_directory} holds a single run, and this file has a [grid]. Choose another directory."
        )


def plan_moves(campaign_directory: Path, manifest: Manifest) -> DirectoryMoves:
    """Return the renames that `apply_moves` must make for `manifest`. Nothing is written."""
    check_not_newer(campaign_directory / MANIFEST_FILE, FORMAT_VERSION)
    states = {run.name: read_run_state(campaign_directory, run) for run in manifest.runs}
    if newer_state := next((state for state in states.values() if state.is_newer_format), None):
        raise NewerFormatError(newer_state.detail)
    statuses = {name: state.status for name, state in states.items()}
    moves = DirectoryMoves(
        superseded=[run.directory for run in manifest.runs if statuses[run.name] == RunStatus.DAMAGED]
    )
    reusable_runs = _find_reusable_runs(
        campaign_directory, {run.directory for run in manifest.runs}.difference(moves.superseded)
    )
    for run in manifest.runs:
        status = statuses[run.name]
        if status != RunStatus.FINISHED and (reusable_run := reusable_runs.get(run.fingerprint)):
            relative_path, reusable_status = reusable_run
            if status != RunStatus.RUNNING and (
                reusable_status == RunStatus.FINISHED or not _has_started(campaign_directory, run, status)
            ):
                if status != RunStatus.DAMAGED and (campaign_directory / run.directory).exists():
                    moves.superseded.append(run.directory)
                moves.reused[run.directory], status = relative_path, reusable_status
        if status != RunStatus.FINISHED or _lacks_user_digests(campaign_directory, run):
            moves.unfinished_runs.append(run.name)
    return moves


def apply_moves(campaign_directory: Path, manifest: Manifest, moves: DirectoryMoves) -> None:
    """Rename the run directories as `moves` lists, and save `manifest`."""
    for relative_path in (*moves.superseded, *moves.reused.values()):
        if is_locked(campaign_directory / relative_path):
            raise KnotskyError(f"{campaign_directory / relative_path} must be renamed, but is in use. Stop that run.")
    new_paths = {}
    with guard_write(campaign_directory):
        for relative_path in moves.superseded:
            (campaign_directory / SUPERSEDED_DIRECTORY).mkdir(exist_ok=True)
            new_paths[relative_path] = f"{SUPERSEDED_DIRECTORY}/{Path(relative_path).name}.{os.urandom(4).hex()}"
            (campaign_directory / relative_path).rename(campaign_directory / new_paths[relative_path])
        for relative_path, reusable_run in moves.reused.items():
            (campaign_directory / new_paths.get(reusable_run, reusable_run)).rename(campaign_directory / relative_path)
    manifest.save_to_directory(campaign_directory)
    if superseded_count := len(set(moves.superseded).difference(moves.reused.values())):
        logging.getLogger(__name__).warning(
            "Directories that were damaged or had other settings were moved to %s: %d.",
            campaign_directory / SUPERSEDED_DIRECTORY,
            superseded_count,
        )


def _lacks_user_digests(campaign_directory: Path, run: ManifestRun) -> bool:
    """Whether a result lacks the digests of the user's code, so that its task must test it against that code."""
    base_fingerprint = get_base_fingerprint(run.fingerprint)
    return (
        base_fingerprint != run.fingerprint
        and compute_fingerprint(read_identity(campaign_directory / run.directory) or {}) == base_fingerprint
    )


def _has_started(campaign_directory: Path, run: ManifestRun, status: RunStatus) -> bool:
    return status != RunStatus.DAMAGED and (campaign_directory / run.directory / IDENTITY_FILENAME).exists()


def _find_reusable_runs(campaign_directory: Path, expected_paths: set[str]) -> dict[str, tuple[str, RunStatus]]:
    """Return the undamaged directories outside `expected_paths`, by fingerprint. A finished run has priority."""
    reusable_runs: dict[str, tuple[str, RunStatus]] = {}
    for relative_path in (
        f"{parent}/{path.name}"
        for parent in (RUNS_DIRECTORY, SUPERSEDED_DIRECTORY)
        for path in (campaign_directory / parent).glob("*")
    ):
        if (
            relative_path not in expected_paths
            and (identity := read_identity(campaign_directory / relative_path)) is not None
        ):
            fingerprint = compute_fingerprint(identity)
            status = read_run_state(campaign_directory, ManifestRun("", relative_path, "", {}, fingerprint)).status
            if status == RunStatus.FINISHED or (status != RunStatus.DAMAGED and fingerprint not in reusable_runs):
                reusable_runs[fingerprint] = relative_path, status
    return reusable_runs
