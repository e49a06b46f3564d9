"""Progress updates from a long computation."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """The progress of the current phase.

    Attributes
    ----------
    phase
        The name of the phase, as shown to the user.
    completed, total
        The amount of work done so far and in all, in a unit that the phase chooses.
    detail
        Text to show beside the progress bar.
    later_phase_seconds
        An estimate of the wall time of the phases that follow this one.
    """

    phase: str
    completed: float
    total: float
    detail: str = ""
    later_phase_seconds: float = 0.0


@dataclass(frozen=True)
class ProgressReporter:
    """Pass updates to `on_progress`, or ignore them if it is None."""

    on_progress: Callable[[Progress], None] | None = None

    def report_progress(self, phase: str, completed: float, total: float, detail: str = "") -> None:
        """Send one `Progress` with these fields."""
        if self.on_progress is not None:
            self.on_progress(Progress(phase, completed, total, detail))
