"""Checkpointed execution: the one object through which a long computation runs tasks, saves state and reports progress.

`CheckpointedExecutor` only coordinates its parts: a `Pool`, a `StateStore`, a `ProgressReporter` and a `CpuTimer`.
"""

import copy
import logging
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from knotsky_hpc.foundations import interrupts
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.parallel import Pool
from knotsky_hpc.foundations.parallel.cpu_timer import CpuTimer, reset_cpu_timer
from knotsky_hpc.foundations.progress import Progress, ProgressReporter
from knotsky_hpc.foundations.storage.journal import Journal
from knotsky_hpc.foundations.storage.serialisation import check_keys_declared
from knotsky_hpc.foundations.storage.state_store import StateStore


class CheckpointedExecutor:
    """Execute tasks on `pool` and checkpoint their results by name, so that a restarted process skips completed tasks.

    `CheckpointedExecutor(pool)` stores states in memory only, and `open_checkpoint` backs them with a file. States are
    held by reference until the file is written, so their arrays must not be modified after they are saved.
    """

    def __init__(
        self,
        pool: Pool,
        on_progress: Callable[[Progress], None] | None = None,
        journal: Journal | None = None,
        interval: float = math.inf,
    ) -> None:
        self.pool = pool
        self._journal = Journal() if journal is None else journal
        self._store = StateStore(self._journal)
        self._reporter = ProgressReporter(on_progress)
        self._timer = CpuTimer(pool, self._journal.cpu_seconds)
        self._writer = _CheckpointWriter(self._journal, self._timer, interval)

    @classmethod
    @contextmanager
    def open_checkpoint(
        cls,
        pool: Pool,
        path: Path,
        identity: str,
        interval: float | None = None,
        on_progress: Callable[[Progress], None] | None = None,
    ) -> Iterator[CheckpointedExecutor]:
        """Yield an executor that resumes from `path`, and writes it periodically and whenever the block exits.

        Within the block, SIGUSR1, SIGTERM and SIGINT raise `Interrupted`.

        Parameters
        ----------
        pool
            The processes that run the tasks.
        path
            The checkpoint file, which need not exist.
        identity
            Identifies the computation. A file that was written with another identity raises KnotskyError.
        interval
            Seconds between writes. The default is KNOTSKY_CHECKPOINT_SECONDS, or 60 if that is not set.
        on_progress
            Receives each `Progress`.
        """
        interval = _read_default_interval() if interval is None else interval
        executor = cls(pool, on_progress, Journal(path, identity), interval)
        with interrupts.handle_signals(), interrupts.defer_interrupts():
            try:
                with interrupts.allow_interrupts():
                    yield executor
            except Exception:
                with suppress(KnotskyError):  # A failed write must not replace the original error.
                    executor._writer.write_checkpoint()
                raise
            except BaseException:
                executor._writer.write_checkpoint()
                raise
            else:
                executor._writer.write_checkpoint()
            finally:
                reset_cpu_timer(pool)

    @property
    def has_states(self) -> bool:
        """Whether any namespace holds a state or a task result."""
        return bool(self._journal.values)

    @property
    def conditions(self) -> dict[str, Any] | None:
        """The conditions last passed to `reset_checkpoint`, by this process or an earlier one."""
        return self._journal.conditions

    def with_namespace(self, namespace: str) -> CheckpointedExecutor:
        """Return an executor with the same pool and checkpoint, whose state names are nested under `namespace`."""
        executor = copy.copy(self)
        executor._store = self._store.with_namespace(namespace)
        return executor

    def load_state[R](self, name: str, cls: type[R]) -> R | None:
        """Return the state last saved under `name`, by this process or an earlier one, or None."""
        return self._store.get_state(name, cls)

    def read_untyped_states(self) -> list[Any]:
        """Return this namespace's values that come from the file, with dataclasses as dictionaries."""
        return self._store.read_untyped_states()

    def save_state(self, name: str, state: object, drop: Iterable[str] = ()) -> None:
        """Store `state` under `name` and delete the states and map results named in `drop`, atomically."""
        self._store.put_state(name, state, drop)
        self._writer.write_if_due()

    def map_tasks[S, T, R](
        self,
        name: str,
        function: Callable[[S, T], R],
        shared: S,
        tasks: Iterable[T],
        cls: type[R],
        phase: str | None = None,
    ) -> list[R]:
        """Return `function(shared, task)` for each task, computing only the results that are not yet stored.

        Parameters
        ----------
        name
            The name of the stored results. They are keyed by task index, so a name must refer to the same list of
            tasks until it is dropped by `save_state`.
        function, shared, tasks
            As for `Pool.map`.
        cls
            The type of a result, which is needed to decode it from the file.
        phase
            If given, progress is reported under this name after each task.
        """
        check_keys_declared(cls)
        tasks = list(tasks)
        missing_indices = [index for index in range(len(tasks)) if not self._store.has_result(name, index)]
        completed_count = len(tasks) - len(missing_indices)
        if phase is not None:
            self.report_progress(phase, completed_count, len(tasks))
        for position, result in self.pool.as_completed(function, shared, [tasks[index] for index in missing_indices]):
            self._store.put_result(name, missing_indices[position], result)
            self._writer.write_if_due()
            completed_count += 1
            if phase is not None:
                self.report_progress(phase, completed_count, len(tasks))
        return [self._store.get_result(name, index, cls) for index in range(len(tasks))]

    def report_progress(self, phase: str, completed: float, total: float, detail: str = "") -> None:
        """Report a `Progress` with these fields, and write the checkpoint if it is due."""
        self._reporter.report_progress(phase, completed, total, detail)
        self._writer.write_if_due()

    def get_cpu_seconds(self) -> float:
        """Return the CPU time on all processes, including that of earlier jobs up to their last checkpoint."""
        return self._timer.get_seconds()

    def reset_checkpoint(self, conditions: dict[str, Any], reason: str | None = None) -> None:
        """Delete the states of all namespaces, and record `conditions` with those that follow. `reason` is logged."""
        if reason is not None:
            logger = logging.getLogger(__name__)
            logger.warning("Starting again without the checkpoint %s: %s.", self._journal.path, reason)
        with interrupts.defer_interrupts():
            self._timer.subtract_seconds(self._journal.cpu_seconds)
            self._journal.reset_values(conditions)

    def discard_checkpoint(self) -> None:
        """Delete the checkpoint files. Call this once the final results are written."""
        self._journal.discard_files()


class _CheckpointWriter:
    """Write the journal, with the CPU time so far, at most every `interval` seconds. All namespaces share one."""

    def __init__(self, journal: Journal, timer: CpuTimer, interval: float) -> None:
        self._journal = journal
        self._timer = timer
        self._interval = interval
        self._next_write_time = time.monotonic() + interval

    def write_if_due(self) -> None:
        interrupts.raise_if_interrupted()
        if time.monotonic() >= self._next_write_time:
            self.write_checkpoint()

    def write_checkpoint(self) -> None:
        with interrupts.defer_interrupts():
            self._journal.save_changes(self._timer.get_seconds())
            self._next_write_time = time.monotonic() + self._interval


def _read_default_interval() -> float:
    text = os.environ.get("KNOTSKY_CHECKPOINT_SECONDS") or "60"
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise KnotskyError(f'KNOTSKY_CHECKPOINT_SECONDS must be a number of seconds, such as 60, not "{text}".')
