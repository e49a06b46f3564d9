"""Assign tasks to processes. The scheduler has no clock and does no I/O, so tests can simulate it with any timings."""

import math
from collections import deque

MAX_RANKS_WITH_COMPUTING_MASTER = 8
"""Up to this many ranks, the gain from the master's core exceeds the loss from its slower dispatching."""
MAX_QUEUE_DEPTH = 4
"""The largest number of pending tasks per worker. They keep it busy while the master runs a task of its own."""


class TaskScheduler:
    """The schedule of one map of `task_count` tasks. Tasks and workers are indexed from 0.

    A master without its own core (`master_has_core` is false) only dispatches.
    """

    def __init__(self, task_count: int, worker_count: int, master_has_core: bool) -> None:
        rank_count = worker_count + 1
        round_count = math.ceil(task_count / rank_count)
        # With many ranks, the master computes only if all tasks can be queued at once and it saves the workers a round.
        saves_round = round_count <= 1 or (round_count <= MAX_QUEUE_DEPTH and task_count > round_count * worker_count)
        self._is_master_computing = master_has_core and (rank_count <= MAX_RANKS_WITH_COMPUTING_MASTER or saves_round)
        self._unassigned_tasks = deque(range(task_count))
        self._pending_counts = [0] * worker_count

    def assign_tasks(self) -> dict[int, list[int]]:
        """Return the indices of the tasks to send now, by worker. Each goes to the worker with the shortest queue."""
        assignments: dict[int, list[int]] = {}
        while self._unassigned_tasks and self._pending_counts:
            min_pending = min(self._pending_counts)
            # A computing master reserves as many tasks as a worker has pending, so that all ranks finish together.
            max_depth, reserved_count = (MAX_QUEUE_DEPTH, max(min_pending, 1)) if self._is_master_computing else (1, 0)
            if min_pending >= max_depth or len(self._unassigned_tasks) <= reserved_count:
                break
            worker = self._pending_counts.index(min_pending)
            self._pending_counts[worker] += 1
            assignments.setdefault(worker, []).append(self._unassigned_tasks.popleft())
        return assignments

    def take_master_task(self) -> int | None:
        """Return the index of the master's next task, or None if it should wait. Call `assign_tasks` first."""
        return self._unassigned_tasks.popleft() if self._is_master_computing and self._unassigned_tasks else None

    def complete_task(self, worker: int) -> None:
        """Record that `worker` has finished one task."""
        self._pending_counts[worker] -= 1

    def get_pending_count(self, worker: int) -> int:
        """Return the number of unfinished tasks that are assigned to `worker`."""
        return self._pending_counts[worker]
