"""Progress on standard error: a progress bar on a terminal, and plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from knotsky_hpc.foundations.progress import Progress

_LOG_INTERVAL_SECONDS = 15.0


class RemainingTimeEstimator:
    """A linear extrapolation of the progress since the start of the current phase."""

    def __init__(self) -> None:
        self.phase, self._start_time, self._start_completed = "", 0.0, 0.0

    def format_remaining_time(self, progress: Progress) -> str:
        """Record `progress`, and return the time for this phase and the later ones, or "" before there is a rate."""
        now = time.monotonic()
        if progress.phase != self.phase or progress.completed < self._start_completed:
            self.phase, self._start_time, self._start_completed = progress.phase, now, progress.completed
        if progress.completed <= self._start_completed:
            return ""
        seconds_per_unit = (now - self._start_time) / (progress.completed - self._start_completed)
        seconds = seconds_per_unit * (progress.total - progress.completed) + progress.later_phase_seconds
        return f"about {timedelta(seconds=round(seconds))} left"


@contextmanager
def display_progress(label: str = "", is_exclusive: bool = True) -> Iterator[Callable[[Progress], None]]:
    """Yield a progress listener. It draws a bar only if `is_exclusive`: no other listener shares the terminal."""
    open_display = _open_progress_bar if is_exclusive and sys.stderr.isatty() else _open_progress_log
    with open_display(f"{label}: " if label else "", RemainingTimeEstimator()) as listener:
        yield listener


@contextmanager
def _open_progress_log(prefix: str, estimator: RemainingTimeEstimator) -> Iterator[Callable[[Progress], None]]:
    start_time, next_line_time = time.monotonic(), 0.0

    def print_progress(progress: Progress) -> None:
        nonlocal next_line_time
        is_new_phase = progress.phase != estimator.phase
        remaining_time, now = estimator.format_remaining_time(progress), time.monotonic()
        if is_new_phase or now >= next_line_time:
            # The second line of a phase comes early, because it is the first with a time estimate.
            next_line_time = now + (_LOG_INTERVAL_SECONDS / 5 if is_new_phase else _LOG_INTERVAL_SECONDS)
            fields = [prefix + progress.phase]
            if not is_new_phase:
                fields += [f"{progress.completed / progress.total:.0%}", remaining_time, progress.detail]
            line = ", ".join(filter(None, fields))
            print(f"[{timedelta(seconds=round(now - start_time))}] {line}", file=sys.stderr, flush=True)

    yield print_progress


@contextmanager
def _open_progress_bar(prefix: str, estimator: RemainingTimeEstimator) -> Iterator[Callable[[Progress], None]]:
    from rich import progress as rich_progress
    from rich.console import Console

    phase_column, *later_columns = (
        rich_progress.TextColumn(f"{{task.fields[{name}]}}", markup=False) for name in ("phase", "remaining", "detail")
    )
    columns = phase_column, rich_progress.BarColumn(20), rich_progress.TimeElapsedColumn(), *later_columns
    with rich_progress.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("", total=None, phase=f"{prefix}preparing", remaining="", detail="")

        def update_bar(progress: Progress) -> None:
            bar.update(
                task,
                total=1,
                # At 100%, Rich would stop the elapsed time.
                completed=min(progress.completed / progress.total, 0.999),
                phase=prefix + progress.phase,
                remaining=estimator.format_remaining_time(progress),
                detail=progress.detail,
            )

        yield update_bar
