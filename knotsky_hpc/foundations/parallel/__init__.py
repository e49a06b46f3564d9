"""A master-worker task pool: over MPI ranks under a launcher, and over local processes otherwise.

`run` creates a `Pool` for a job. The pool assigns tasks with a `TaskScheduler`, and sends the classes of `messages`
through a `WorkerTransport` (`mpi` or `local`) to workers, each of which executes `run_worker`.
"""

from knotsky_hpc.foundations.parallel.job import catch_signals, run
from knotsky_hpc.foundations.parallel.launcher import is_master
from knotsky_hpc.foundations.parallel.pool import Pool, WorkerLostError, create_serial_pool

__all__ = ["Pool", "WorkerLostError", "catch_signals", "create_serial_pool", "is_master", "run"]
