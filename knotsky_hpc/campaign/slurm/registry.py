"""slurm/jobs.json, the registry of a campaign's submitted jobs. Imports no numerical library."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from knotsky_hpc.campaign.slurm import commands
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.storage.atomic import write_atomically
from knotsky_hpc.foundations.storage.formats import from_record, get_stored_fields, read_record, stored_as, to_record

FORMAT_VERSION = 1
SUBMISSIONS_DIRECTORY = "slurm"
_REGISTRY_FILE = f"{SUBMISSIONS_DIRECTORY}/jobs.json"


@dataclass(frozen=True)
class SlurmJob:
    """One task of an array."""

    job_id: Annotated[str, stored_as("number")]
    fingerprint: Annotated[str, stored_as("fingerprint")]
    log: Annotated[str, stored_as("log")]
    """Relative to the campaign directory."""


@dataclass
class JobRegistry:
    """The jobs that were submitted for one campaign."""

    job_name: Annotated[str, stored_as("job_name")] = field(default_factory=lambda: f"knotsky-{os.urandom(4).hex()}")
    """Slurm reuses job IDs, so a job belongs to the campaign only if it also has this name."""
    jobs: Annotated[dict[str, SlurmJob], stored_as("jobs")] = field(default_factory=dict)
    """The latest job of each task, by task name."""
    collector_job_id: Annotated[str | None, stored_as("collector")] = None

    @classmethod
    def load_from_directory(cls, campaign_directory: Path) -> JobRegistry:
        """Read the registry of a campaign, or return an empty one if nothing was submitted."""
        try:
            record = read_record(campaign_directory / _REGISTRY_FILE, FORMAT_VERSION)
            if missing_keys := set(get_stored_fields(cls())) - record.keys():
                raise KeyError(missing_keys)
            return from_record(cls, record)
        except FileNotFoundError, NotADirectoryError:
            return cls()
        except OSError, ValueError, KeyError, TypeError, AttributeError:
            raise KnotskyError(
                f"Cannot read {campaign_directory / _REGISTRY_FILE}. "
                "Cancel this campaign's jobs with scancel, and delete that file."
            ) from None

    def save_to_directory(self, campaign_directory: Path) -> None:
        """Write the registry atomically."""
        with write_atomically(campaign_directory / _REGISTRY_FILE) as temporary:
            temporary.write_text(json.dumps(to_record(self)) + "\n")

    def query_queue(self) -> dict[str, str]:
        """Return Slurm's state of each active job, by job ID. An empty registry does not query Slurm."""
        return commands.query_queue(self.job_name) if self.jobs else {}
