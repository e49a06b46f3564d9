"""Tasks as plain data, so that a Slurm job can read one from a file. Imports no numerical library."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from knotsky_hpc.foundations.storage.formats import stored_as

TASK_FORMAT_VERSION = 1
CACHE_DIRECTORY = "cache"
INPUTS_CHANGED_MESSAGE = "The data, the emulator or Knotsky have changed since this run was planned. Start it again."


@dataclass(frozen=True)
class CampaignTask:
    """One unit of work. Paths are relative to the campaign directory."""

    kind: Annotated[str, stored_as("kind")]
    """A key of `tasks.TASK_KINDS`. Task files store it, so those keys never change."""
    name: Annotated[str, stored_as("name")]
    directory: Annotated[str, stored_as("folder")]
    document: Annotated[dict[str, Any], stored_as("document")]
    source: Annotated[str, stored_as("source")]
    fingerprint: Annotated[str, stored_as("fingerprint")]
    arguments: Annotated[dict[str, Any], stored_as("arguments")] = field(default_factory=dict)
    output_file: Annotated[str | None, stored_as("product")] = None
    """The file whose existence marks it as finished. A task without one is repeated whenever a run needs it."""
    log: Annotated[str | None, stored_as("log")] = None
    """The path of its Slurm log."""

    def is_done(self, campaign_directory: Path) -> bool:
        """Return whether `output_file` exists."""
        return self.output_file is not None and (campaign_directory / self.directory / self.output_file).exists()


@dataclass(frozen=True)
class CampaignStage:
    """The tasks of one kind, which do not depend on one another."""

    name: str
    tasks: list[CampaignTask]
    is_parallel: bool
    """Whether a task can use several processes."""
