"""The cores, threads and CPU time of this process."""

import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


def get_core_count() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def get_process_cpu_seconds() -> float:
    """Return the CPU time since this process started, including that of its terminated children."""
    usages = resource.getrusage(resource.RUSAGE_SELF), resource.getrusage(resource.RUSAGE_CHILDREN)
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


@contextmanager
def limit_threads() -> Iterator[None]:
    """Limit BLAS, OpenMP and CLASS to one thread. More would oversubscribe the cores, and change the rounding."""
    from threadpoolctl import threadpool_limits

    # threadpoolctl limits the loaded libraries. Those loaded later, CLASS and child processes read the variables.
    previous_values = {name: os.environ[name] for name in _THREAD_VARIABLES if name in os.environ}
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
    try:
        with threadpool_limits(1):
            yield
    finally:
        for name in _THREAD_VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(previous_values)
