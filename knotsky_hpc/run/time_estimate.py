"""An estimate of the time that the later phases of a run will take, for the progress display alone."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from knotsky_hpc.config import AnalysisSettings
from knotsky_hpc.foundations.progress import Progress
from knotsky_hpc.theory.backends import get_backend_class

# The mode search and bridge sampling together take about this multiple of the time of nested sampling.
REFINEMENT_TIME_RATIO = 0.6


@dataclass
class RunTimeEstimator:
    """A progress listener that sets `Progress.later_phase_seconds`, and forwards the report to `listener`."""

    listener: Callable[[Progress], None]
    verification_seconds: float
    get_time: Callable[[], float] = time.monotonic
    _phase: str = ""
    _start_time: float = 0.0
    _start_completed: float = 0.0
    _nested_seconds: float = 0.0

    @classmethod
    def from_settings(
        cls, listener: Callable[[Progress], None], settings: AnalysisSettings, lmax: int, process_count: int
    ) -> RunTimeEstimator:
        """Estimate the time of verification from its number of CLASS calls, and from their `lmax`."""
        # The probes add a quarter to the pilot draws.
        call_count = 0 if get_backend_class(settings.theory.method).is_exact else 1.25 * settings.verification.pilot
        seconds_per_call = 0.5 + lmax / 1000
        return cls(listener, math.ceil(call_count / process_count) * seconds_per_call)

    def __call__(self, progress: Progress) -> None:
        """Extrapolate the duration of the current phase, and forward `progress` with that of the later ones."""
        now, phase = self.get_time(), progress.phase
        if phase != self._phase or progress.completed < self._start_completed:
            self._phase, self._start_time, self._start_completed = phase, now, progress.completed
        completed = progress.completed - self._start_completed
        phase_seconds = (now - self._start_time) / completed * progress.total if completed > 0 else 0.0
        if is_nested := phase.startswith("nested"):
            self._nested_seconds = phase_seconds
        if phase.startswith("bridge sampling"):
            # The first generation is never the last.
            later_seconds = self.verification_seconds + (phase_seconds if phase.endswith("generation 1") else 0)
        elif is_nested or phase.startswith(("drawing", "searching")):
            later_seconds = self.verification_seconds + REFINEMENT_TIME_RATIO * self._nested_seconds
        else:
            later_seconds = 0.0
        self.listener(replace(progress, later_phase_seconds=later_seconds))
