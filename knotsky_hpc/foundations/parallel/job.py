"""Run a job: one function on the master process, with a pool of MPI ranks or local worker processes."""

import itertools
from collections.abc import Callable
from typing import cast

from knotsky_hpc.foundations import interrupts
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.parallel.launcher import detect_launch
from knotsky_hpc.foundations.parallel.messages import FinishMessage, serialise_message
from knotsky_hpc.foundations.parallel.mpi import MpiConnection, MpiSession, MpiTransport, start_mpi_session
from knotsky_hpc.foundations.parallel.pool import Pool
from knotsky_hpc.foundations.parallel.resources import get_core_count, get_process_cpu_seconds, limit_threads
from knotsky_hpc.foundations.parallel.worker import run_worker

MAX_DEFAULT_PROCESS_COUNT = 8
"""This is enough for one run, and limits the load on a shared login node."""
CHECKPOINT_TIMEOUT_SECONDS = 15.0
"""After a signal, a worker may need to finish a CLASS call and checkpoint a run of its own. Slurm allows 30 s."""
SHUTDOWN_TIMEOUT_SECONDS = 1.0
"""The time that workers get to exit when they have nothing to checkpoint."""

_job_counter = itertools.count()


def catch_signals() -> None:
    """Make SIGUSR1, SIGTERM and SIGINT raise Interrupted from now on. Call it before the heavy imports."""
    # If a rank exited before MPI was initialised, the others would hang. So ranks defer the signal until `run`.
    launch = detect_launch()
    interrupts.install_handlers(raising=launch is None or launch.size == 1)


def run[R](main: Callable[[Pool], R], processes: int | None = None) -> R:
    """Return `main(pool)`, with one thread on each process.

    Under an MPI launcher every rank must call this. Rank 0 runs `main`, the other ranks run its tasks, and all ranks
    return its result. If `main` fails, rank 0 raises the error and the other ranks exit silently.

    Parameters
    ----------
    main
        The job. It receives the `Pool`.
    processes
        Without a launcher, the number of local worker processes; with 1, tasks run in this process. The default is
        the number of available cores, up to `MAX_DEFAULT_PROCESS_COUNT`.
    """
    if processes is not None and processes < 1:
        raise KnotskyError(f"The number of processes must be at least 1, not {processes}.")
    # The CPU time of interpreter start-up counts toward the first job.
    cpu_start = get_process_cpu_seconds() if next(_job_counter) else 0.0
    launch = detect_launch()
    with interrupts.handle_signals(), limit_threads():
        if launch is None or launch.size == 1:
            default_count = 1 if launch else min(get_core_count(), MAX_DEFAULT_PROCESS_COUNT)
            return _run_locally(main, processes or default_count, cpu_start)
        session = start_mpi_session(launch)
        if launch.rank == 0:
            return _run_master(main, session, cpu_start)
        return cast("R", run_worker(MpiConnection(session, get_process_cpu_seconds() - cpu_start), cpu_start))


def _run_locally[R](main: Callable[[Pool], R], process_count: int, cpu_start: float) -> R:
    from knotsky_hpc.foundations.parallel.local import LocalTransport

    transport = LocalTransport(process_count)
    timeout_seconds = SHUTDOWN_TIMEOUT_SECONDS
    try:
        with interrupts.allow_interrupts():
            return main(Pool(transport if process_count > 1 else None, cpu_start))
    except interrupts.Interrupted:
        timeout_seconds = CHECKPOINT_TIMEOUT_SECONDS
        raise
    finally:
        transport.stop_workers(timeout_seconds)


def _run_master[R](main: Callable[[Pool], R], session: MpiSession, cpu_start: float) -> R:
    if session.is_closed:
        raise KnotskyError("The other ranks stopped when an earlier run failed. Launch the job again.")
    pool = None
    try:
        with interrupts.allow_interrupts():
            transport = MpiTransport(session)
            pool = Pool(transport, cpu_start)
            result = main(pool)
            pool.wait_for_pending()
        transport.broadcast_message(serialise_message(FinishMessage(result)))
    except interrupts.Interrupted:
        session.close_session(CHECKPOINT_TIMEOUT_SECONDS, interrupts.EXIT_CODE)
        raise
    except BaseException:
        # Idle workers exit by themselves once warmed up. Wait for that, since MPI_Abort's output would hide the error.
        session.close_session(CHECKPOINT_TIMEOUT_SECONDS if pool and not pool.is_busy else SHUTDOWN_TIMEOUT_SECONDS, 1)
        raise
    return result
