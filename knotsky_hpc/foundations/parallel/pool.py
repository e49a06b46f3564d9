"""The master's side of a parallel map: dispatch tasks, cache shared values on the workers, and collect replies."""

import itertools
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from knotsky_hpc.foundations import interrupts
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.parallel.messages import (
    ReplyMessage,
    SharedValueMessage,
    TaskBatchMessage,
    WarmUpMessage,
    serialise_message,
)
from knotsky_hpc.foundations.parallel.resources import get_process_cpu_seconds
from knotsky_hpc.foundations.parallel.scheduler import TaskScheduler

MAX_SHARED_VALUE_COUNT = 4
"""The size of the workers' least-recently-used cache of shared values."""


class WorkerLostError(KnotskyError):
    """A worker has exited, so the pool cannot be used any more."""


class WorkerTransport(Protocol):
    """The master's connection to workers that are indexed from 0. It raises WorkerLostError if one of them exits.

    Attributes
    ----------
    worker_count
        The number of workers, without the master.
    master_has_core
        Whether the master has its own core, and so can run tasks too.
    startup_seconds
        Each worker's CPU time before its first task.
    """

    worker_count: int
    master_has_core: bool
    startup_seconds: Sequence[float]

    def send_message(self, worker: int, message: bytes) -> None:
        """Queue `message` for `worker`, without blocking."""

    def flush_messages(self, workers: Sequence[int]) -> None:
        """Block until the queued messages of `workers`, which must be idle, have been sent."""

    def poll_replies(self, wait: bool) -> tuple[list[int], list[tuple[int, bytes]]]:
        """Return the worker of each newly finished task, and each newly received reply as (worker, message).

        A large reply may be received by a later call than the one that reports its task as finished. If `wait`, block
        until either list is non-empty.
        """


@dataclass
class _SharedValue:
    value: object  # The reference prevents reuse of its id.
    key: int
    message: bytes
    recipients: set[int] = field(default_factory=set)


@dataclass
class _MapState:
    scheduler: TaskScheduler
    pending_count: int = 0
    """The number of tasks that were sent to workers and have no reply yet."""
    replies: deque[ReplyMessage] = field(default_factory=deque)


class Pool:
    """Run tasks on the processes of a job. `run` and `create_serial_pool` create one.

    Attributes
    ----------
    size
        The number of processes that can run tasks.
    """

    def __init__(self, transport: WorkerTransport | None, cpu_start: float) -> None:
        self.size: int = transport.worker_count + transport.master_has_core if transport else 1
        self._transport = transport
        self._cpu_start = cpu_start
        self._worker_cpu_seconds = list(transport.startup_seconds) if transport else []
        self._shared_values: dict[int, _SharedValue] = {}
        self._key_counter = itertools.count()
        self._active_map: _MapState | None = None

    def map[S, T, R](self, function: Callable[[S, T], R], shared: S, tasks: Iterable[T]) -> Iterator[R]:
        """Yield `function(shared, task)` for each task, in the order of `tasks`.

        Parameters
        ----------
        function
            Must be picklable by cloudpickle, as must the other arguments and the results.
        shared
            The first argument of every call. It is cached on the workers by `id`, so it must never be modified.
        tasks
            The second argument of each call.
        """
        buffered_results: dict[int, R] = {}
        next_index = 0
        for index, result in self.as_completed(function, shared, tasks):
            buffered_results[index] = result
            while next_index in buffered_results:
                yield buffered_results.pop(next_index)
                next_index += 1

    def as_completed[S, T, R](
        self, function: Callable[[S, T], R], shared: S, tasks: Iterable[T]
    ) -> Iterator[tuple[int, R]]:
        """Yield (task index, result) in order of completion. The arguments are those of `map`."""
        if self._transport is not None:
            yield from self._distribute_tasks(self._transport, function, shared, list(tasks))
            return
        for index, task in enumerate(tasks):
            interrupts.raise_if_interrupted()
            yield index, function(shared, task)

    def warm_up_workers(self, function: Callable[[], object]) -> None:
        """Make each worker call `function` while the master continues, for example to import what its tasks need."""
        if self._transport is not None:
            self.wait_for_pending()
            for worker in (workers := range(self._transport.worker_count)):
                self._transport.send_message(worker, serialise_message(WarmUpMessage(function)))
            self._transport.flush_messages(workers)

    @property
    def is_busy(self) -> bool:
        """Whether any worker has a pending task."""
        return bool(self._active_map and self._active_map.pending_count)

    def get_cpu_seconds(self) -> float:
        """Return this job's CPU time on all its processes and their children, up to each worker's latest reply."""
        return get_process_cpu_seconds() - self._cpu_start + sum(self._worker_cpu_seconds)

    def wait_for_pending(self) -> None:
        """Wait for the pending tasks of a suspended or abandoned map. Workers run only one map at a time."""
        while self._transport and self._active_map and self.is_busy:
            self._collect_replies(self._transport, self._active_map, wait=True)

    def _distribute_tasks[S, T, R](
        self, transport: WorkerTransport, function: Callable[[S, T], R], shared: S, tasks: list[T]
    ) -> Iterator[tuple[int, Any]]:
        state = _MapState(TaskScheduler(len(tasks), transport.worker_count, transport.master_has_core))
        for _ in tasks:
            interrupts.raise_if_interrupted()
            # The caller may have run another map while this generator was suspended.
            if self._active_map is not state:
                self.wait_for_pending()
                self._active_map = state
            while True:
                self._collect_replies(transport, state, wait=False)
                self._dispatch_tasks(transport, state, function, shared, tasks)
                if state.replies:
                    reply = state.replies.popleft()
                    if reply.error is not None:
                        raise reply.error
                    yield reply.index, reply.value
                    break
                if (index := state.scheduler.take_master_task()) is not None:
                    yield index, function(shared, tasks[index])
                    break
                self._collect_replies(transport, state, wait=True)

    def _collect_replies(self, transport: WorkerTransport, state: _MapState, wait: bool) -> None:
        if not state.pending_count:
            return
        finished_workers, messages = transport.poll_replies(wait)
        for worker in finished_workers:
            state.scheduler.complete_task(worker)
        state.pending_count -= len(messages)
        for worker, message in messages:
            reply: ReplyMessage = pickle.loads(message)
            self._worker_cpu_seconds[worker] = max(self._worker_cpu_seconds[worker], reply.cpu_seconds)
            state.replies.append(reply)

    def _dispatch_tasks[S, T, R](
        self, transport: WorkerTransport, state: _MapState, function: Callable[[S, T], R], shared: S, tasks: list[T]
    ) -> None:
        assignments = state.scheduler.assign_tasks()
        if not assignments:
            return
        cached = self._cache_shared_value(shared)
        live_keys = tuple(entry.key for entry in self._shared_values.values())
        idle_workers = []
        for worker, indices in assignments.items():
            indexed_tasks = [(index, tasks[index]) for index in indices]
            message = serialise_message(TaskBatchMessage(function, cached.key, live_keys, indexed_tasks))
            if worker not in cached.recipients:
                transport.send_message(worker, cached.message)
                cached.recipients.add(worker)
            transport.send_message(worker, message)
            state.pending_count += len(indices)
            if state.scheduler.get_pending_count(worker) == len(indices):
                idle_workers.append(worker)
        # A large message is transferred only while both ends poll, and the master may be about to run a task.
        transport.flush_messages(idle_workers)

    def _cache_shared_value(self, value: object) -> _SharedValue:
        if (entry := self._shared_values.pop(id(value), None)) is None:
            key = next(self._key_counter)
            entry = _SharedValue(value, key, serialise_message(SharedValueMessage(key, value)))
        self._shared_values[id(value)] = entry
        if len(self._shared_values) > MAX_SHARED_VALUE_COUNT:
            del self._shared_values[next(iter(self._shared_values))]
        return entry


def create_serial_pool() -> Pool:
    """Return a pool that runs its tasks in this process and counts CPU time from now. A task may create one."""
    return Pool(None, get_process_cpu_seconds())
