import heapq

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knotsky_hpc.foundations.parallel.scheduler import TaskScheduler


def simulate_map(task_seconds, rank_count, master_has_core=True):
    """Return the wall time of a map, and pairs (task, rank). The master receives no replies while it computes."""
    scheduler = TaskScheduler(len(task_seconds), rank_count - 1, master_has_core)
    now, free_at, running, task_ranks = 0.0, [0.0] * (rank_count - 1), [], []
    while True:
        while running and running[0][0] <= now:
            scheduler.complete_task(heapq.heappop(running)[1])
        for worker, tasks in scheduler.assign_tasks().items():
            for task in tasks:
                free_at[worker] = max(free_at[worker], now) + task_seconds[task]
                heapq.heappush(running, (free_at[worker], worker))
                task_ranks.append((task, worker + 1))
        if (task := scheduler.take_master_task()) is not None:
            now += task_seconds[task]
            task_ranks.append((task, 0))
        elif running:
            now = running[0][0]
        else:
            return now, task_ranks


@given(st.lists(st.floats(0.01, 5), max_size=60), st.integers(2, 20), st.booleans())
def test_every_task_runs_once(task_seconds, rank_count, master_has_core):
    _, task_ranks = simulate_map(task_seconds, rank_count, master_has_core)
    assert sorted(task for task, _ in task_ranks) == list(range(len(task_seconds)))
    assert master_has_core or all(rank for _, rank in task_ranks)


@pytest.mark.parametrize("rank_count", [2, 3, 4, 8])
def test_few_ranks_need_the_fewest_possible_rounds(rank_count):
    for tasks in range(1, 50):
        assert simulate_map([1.0] * tasks, rank_count)[0] == -(-tasks // rank_count)


@pytest.mark.parametrize(("rank_count", "efficiency"), [(2, 0.99), (8, 0.95), (32, 0.88)])
def test_uneven_tasks_keep_the_ranks_busy(rank_count, efficiency):
    task_seconds = np.random.default_rng(1).uniform(2, 5, 600)
    assert task_seconds.sum() / rank_count / simulate_map(task_seconds, rank_count)[0] > efficiency


def test_master_of_many_ranks_computes_only_if_all_tasks_are_dispatched():
    assert all(rank for _, rank in simulate_map([1.0] * 100, 16)[1])
    for tasks in range(1, 65):
        assert simulate_map([1.0] * tasks, 16)[0] == -(-tasks // 16)
