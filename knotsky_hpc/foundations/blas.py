"""A BLAS thread limit that is cheap enough to apply to every batch of points.

NumPy and SciPy each load their own BLAS thread pool, whose idle threads busy-wait. Small matrix products that alternate
between the two libraries then run up to thirty times slower than on one thread.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  numba calls SciPy's BLAS, which threadpoolctl finds only once it is loaded.
from threadpoolctl import ThreadpoolController


@cache
def _find_blas_libraries() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread within the block.

    This takes microseconds, whereas `threadpoolctl.threadpool_limits` scans the loaded libraries on every call.
    """
    controllers = _find_blas_libraries().lib_controllers
    previous_counts = [(library, count) for library in controllers if (count := library.num_threads) > 1]
    for library, _ in previous_counts:
        library.set_num_threads(1)
    try:
        yield
    finally:
        for library, count in previous_counts:
            library.set_num_threads(count)
