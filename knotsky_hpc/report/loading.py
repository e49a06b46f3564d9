"""Load the runs in a directory: those of a campaign, a single run, or all the runs below it."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from knotsky_hpc.campaign.directories import SUPERSEDED_DIRECTORY
from knotsky_hpc.campaign.manifest import MANIFEST_FILE, Manifest, ManifestRun
from knotsky_hpc.campaign.state import RunStatus, read_run_state
from knotsky_hpc.comparison.runs import FinishedRun, RunProblem
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.report.inputs import ReportInput
from knotsky_hpc.report.naming import format_setting
from knotsky_hpc.results.identity import IDENTITY_FILENAME, read_identity
from knotsky_hpc.results.result import RESULT_FILENAME, Result

_SPECTRUM_KEY = "model.spectrum"


def load_report_input(directory: Path) -> ReportInput:
    """Load every run in `directory`. Raise KnotskyError if it contains none."""
    if not directory.is_dir():
        raise KnotskyError(f"{directory} is not a directory. Give the -o directory of `knotsky run` or `submit`.")
    if (directory / MANIFEST_FILE).exists() or read_identity(directory):
        manifest = Manifest.load_from_directory(directory)
        loaded, requests = [_load_listed_run(directory, run) for run in manifest.runs], manifest.diagnostic_requests
    else:
        loaded = _add_setting_labels([_load_unlisted_run(directory, path) for path in _find_run_directories(directory)])
        requests = ()
    if not loaded:
        raise KnotskyError(f"{directory} contains no runs: there is no {RESULT_FILENAME} in it or below it.")
    runs = [run for run in loaded if isinstance(run, FinishedRun)]
    return ReportInput(runs, [run for run in loaded if isinstance(run, RunProblem)], directory, requests)


def _load_listed_run(campaign_directory: Path, entry: ManifestRun) -> FinishedRun | RunProblem:
    state = read_run_state(campaign_directory, entry)
    if state.result is None:
        log = f" Its log is {state.log}" if state.log else ""
        return RunProblem(entry.name, state.status.value, (state.detail + log).strip())
    labels = tuple(
        f"{axis} = {label}" if "." in axis else label
        for axis, label in entry.labels.items()
        if label != entry.spectrum and axis.lower() != _SPECTRUM_KEY
    )
    return _validate_run(FinishedRun(entry.name, campaign_directory / entry.directory, state.result, labels))


def _load_unlisted_run(root: Path, directory: Path) -> FinishedRun | RunProblem:
    """Load a run that no manifest lists. It needs only its result.json."""
    name = root.resolve().name if directory == root else directory.relative_to(root).as_posix()
    try:
        if (directory / RESULT_FILENAME).exists():
            return _validate_run(FinishedRun(name, directory, Result.load(directory), ()))
        return replace(_load_listed_run(directory, Manifest.load_from_directory(directory).runs[0]), name=name)
    except KnotskyError as error:
        return RunProblem(name, RunStatus.DAMAGED.value, str(error))


def _validate_run(run: FinishedRun) -> FinishedRun | RunProblem:
    if missing_field := run.find_missing_field():
        cause = f"{run.directory / RESULT_FILENAME} has no {missing_field}. Delete it and run again."
        return RunProblem(run.name, RunStatus.DAMAGED.value, cause)
    return run


def _add_setting_labels(runs: list[FinishedRun | RunProblem]) -> list[FinishedRun | RunProblem]:
    """Label runs that have no manifest with the settings in which they differ."""
    settings = {run: dict(_flatten_settings(run.result.configuration)) for run in runs if isinstance(run, FinishedRun)}
    counts = Counter(setting for each in settings.values() for setting in each.items())
    labels = {
        run: tuple(label for key, label in each.items() if key != _SPECTRUM_KEY and counts[key, label] < len(settings))
        for run, each in settings.items()
    }
    return [replace(run, labels=labels[run]) if isinstance(run, FinishedRun) else run for run in runs]


def _flatten_settings(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted key and the label of each setting."""
    for key, value in section.items():
        if key == "likelihoods":
            for entry in value:
                if isinstance(entry, dict):
                    yield from _flatten_settings(entry, f"{entry.get('name')}.")
                else:
                    yield entry, entry
        elif isinstance(value, dict) and prefix != "priors.":
            yield from _flatten_settings(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value if key == "name" else f"{prefix}{key} = {format_setting(value)}"


def _find_run_directories(root: Path) -> Iterator[Path]:
    for path, subdirectories, filenames in os.walk(root):
        subdirectories[:] = sorted(set(subdirectories) - {SUPERSEDED_DIRECTORY}, key=_get_natural_sort_key)
        if RESULT_FILENAME in filenames or IDENTITY_FILENAME in filenames:
            yield Path(path)


def _get_natural_sort_key(name: str) -> list[str | int]:
    """Return a key that sorts LS_2 before LS_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]
