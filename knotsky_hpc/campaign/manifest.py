"""campaign.json, which lists the runs and diagnostics of a campaign. Imports no numerical library."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from knotsky_hpc.campaign.requests import DiagnosticRequest
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.storage.atomic import write_atomically
from knotsky_hpc.foundations.storage.formats import from_record, read_record, stored_as, to_record
from knotsky_hpc.results.identity import IDENTITY_FILENAME, compute_fingerprint, read_identity

FORMAT_VERSION = 1
MANIFEST_FILE = "campaign.json"
RUNS_DIRECTORY = "runs"
SINGLE_RUN_DIRECTORY = "."
"""The relative directory of the only run of an analysis file without a [grid]."""


@dataclass(frozen=True)
class ManifestRun:
    """One run of a campaign."""

    name: Annotated[str, stored_as("name")]
    directory: Annotated[str, stored_as("folder")]
    """Relative to the campaign directory."""
    spectrum: Annotated[str, stored_as("spectrum")]
    labels: Annotated[dict[str, str], stored_as("labels")]
    """Its label on each axis of the grid. A label is the user's text, and may hold any character."""
    fingerprint: Annotated[str, stored_as("fingerprint")]
    """The hash of every input that determines its result."""


@dataclass(frozen=True)
class ManifestDiagnostic:
    """A diagnostic task, which reads finished runs."""

    name: Annotated[str, stored_as("name")]
    directory: Annotated[str, stored_as("folder")]
    fingerprint: Annotated[str, stored_as("fingerprint")]
    output_file: Annotated[str, stored_as("product")]
    """The file in its directory whose existence marks it as finished."""


@dataclass(frozen=True)
class Manifest:
    """The contents of campaign.json."""

    axes: Annotated[tuple[str, ...], stored_as("axes")]
    """In the order of the file. The last varies fastest along `runs`."""
    runs: Annotated[tuple[ManifestRun, ...], stored_as("runs")]
    diagnostics: Annotated[tuple[ManifestDiagnostic, ...], stored_as("steps")] = ()
    diagnostic_requests: Annotated[tuple[DiagnosticRequest, ...], stored_as("questions")] = ()

    @classmethod
    def load_from_directory(cls, directory: str | Path) -> Manifest:
        """Read the manifest in `directory`. The directory of a single run gives that run, and no axes."""
        path = Path(directory, MANIFEST_FILE)
        try:
            if not path.exists() and (identity := read_identity(path.parent)) is not None:
                spectrum = identity["model"]["spectrum"]
                return cls(
                    (), (ManifestRun(spectrum, SINGLE_RUN_DIRECTORY, spectrum, {}, compute_fingerprint(identity)),)
                )
            return from_record(cls, read_record(path, FORMAT_VERSION))
        except FileNotFoundError, NotADirectoryError:
            raise KnotskyError(
                f"{directory} has no {MANIFEST_FILE} and no readable {IDENTITY_FILENAME}. "
                "Give the directory that `knotsky run` or `knotsky submit` wrote to."
            ) from None
        except OSError as error:
            raise KnotskyError(f"Cannot read {path}: {error.strerror}.") from None
        except ValueError, KeyError, TypeError:
            raise KnotskyError(
                f"{path} is damaged. Run or submit the campaign again: finished runs are kept."
            ) from None

    def save_to_directory(self, directory: Path) -> None:
        """Write campaign.json in `directory`, atomically."""
        record = {"format_version": FORMAT_VERSION, **to_record(self)}
        with write_atomically(directory / MANIFEST_FILE) as temporary:
            temporary.write_text(json.dumps(record, indent=1) + "\n")
