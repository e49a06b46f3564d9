"""The CPU time of one computation, which may share its pool with others and may span several jobs."""

from weakref import WeakKeyDictionary

from knotsky_hpc.foundations.parallel.pool import Pool

_start_seconds: WeakKeyDictionary[Pool, float] = WeakKeyDictionary()
"""For each pool, the CPU time that belongs to earlier computations."""


def reset_cpu_timer(pool: Pool) -> None:
    """Exclude the CPU time that `pool` has used so far from every `CpuTimer` that is created later."""
    _start_seconds[pool] = pool.get_cpu_seconds()


class CpuTimer:
    """Measure the CPU time on all processes of `pool` since the last `reset_cpu_timer`, plus `previous_seconds`."""

    def __init__(self, pool: Pool, previous_seconds: float = 0.0) -> None:
        self._pool = pool
        self._offset_seconds = previous_seconds - _start_seconds.get(pool, 0.0)

    def get_seconds(self) -> float:
        """Return the CPU time so far."""
        return self._offset_seconds + self._pool.get_cpu_seconds()

    def subtract_seconds(self, seconds: float) -> None:
        """Exclude `seconds` from the total, such as the time spent on results that were discarded."""
        self._offset_seconds -= seconds
