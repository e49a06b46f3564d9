"""Workers as MPI ranks: initialisation, the master's and the workers' connections, and a shutdown that cannot hang."""

import atexit
import functools
import math
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.parallel.launcher import OPEN_MPI, LaunchInfo
from knotsky_hpc.foundations.parallel.message_queue import MessageQueue
from knotsky_hpc.foundations.parallel.pool import WorkerLostError, WorkerTransport
from knotsky_hpc.foundations.parallel.worker import MasterConnection

if TYPE_CHECKING:
    from mpi4py import MPI

STARTUP_TAG, PAYLOAD_TAG, SHUTDOWN_TAG = range(3)
_OUTPUT_FLUSH_SECONDS = 0.3
"""Time for the launcher to forward the master's last output, which MPI_Abort can truncate."""


class MpiSession:
    """One rank's communication with its peers, which are the workers for the master, and the master for a worker.

    A rank sends a shutdown message to its peers whenever the interpreter exits, so that none of them waits forever.
    """

    def __init__(self, communicator: MPI.Intracomm) -> None:
        self.queue = MessageQueue(communicator)
        self.peers = range(1, communicator.size) if communicator.rank == 0 else range(1)
        self.closed_peers: set[int] = set()
        self.is_closed = False
        self._abort_deadline = math.inf
        self._abort_status = 0
        atexit.register(self._wait_or_abort)

    def receive_message(self) -> tuple[int, bytes] | None:
        """Return the source and body of the next received message, or None. Shutdown messages update `closed_peers`."""
        self.queue.probed.clear()
        while self.queue.received:
            message = self.queue.received.popleft()
            if message.tag != SHUTDOWN_TAG:
                return message.source, bytes(message.body)
            self.closed_peers.add(message.source)
        return None

    def close_session(self, timeout_seconds: float = math.inf, abort_status: int = 0) -> None:
        """Send each peer a shutdown message.

        At exit, the job is aborted with `abort_status` unless every peer has sent its own within `timeout_seconds`.
        """
        if not self.is_closed:
            self.is_closed = True
            self._abort_deadline, self._abort_status = time.monotonic() + timeout_seconds, abort_status
            for rank in self.peers:
                self.queue.send_message(rank, SHUTDOWN_TAG)

    def _wait_or_abort(self) -> None:
        from mpi4py import MPI

        if MPI.Is_finalized():
            return
        self.close_session()
        if not self.queue.wait_until(self._is_shutdown_complete, self._abort_deadline - time.monotonic()):
            sys.stdout.flush()
            sys.stderr.flush()
            time.sleep(_OUTPUT_FLUSH_SECONDS)
            MPI.COMM_WORLD.Abort(self._abort_status)

    def _is_shutdown_complete(self) -> bool:
        while self.receive_message():
            pass
        return len(self.closed_peers) == len(self.peers) and not self.queue.get_pending_destinations()


class MpiTransport(WorkerTransport):
    """The master's connection to the other ranks. Worker w is rank w + 1. Creating it waits for every worker."""

    master_has_core = True

    def __init__(self, session: MpiSession) -> None:
        self._session = session
        self._queue = session.queue
        self.worker_count = len(session.peers)
        startup_messages: dict[int, bytes] = {}
        while len(startup_messages) < self.worker_count:
            startup_messages.update(self.poll_replies(wait=True)[1])
        self.startup_seconds = [float(startup_messages[worker]) for worker in range(self.worker_count)]

    def send_message(self, worker: int, message: bytes) -> None:
        """Start a non-blocking send of `message` to `worker`."""
        self._queue.send_message(worker + 1, PAYLOAD_TAG, message)

    def flush_messages(self, workers: Sequence[int]) -> None:
        """Block until all sends to `workers` are complete."""
        ranks = {worker + 1 for worker in workers}
        self._queue.wait_until(lambda: ranks.isdisjoint(self._queue.get_pending_destinations()))

    def poll_replies(self, wait: bool) -> tuple[list[int], list[tuple[int, bytes]]]:
        """Report a task as finished when its reply is probed, and return the reply once it is received in full."""
        queue, closed_peers = self._queue, self._session.closed_peers
        queue.wait_until(lambda: not wait or queue.probed or queue.received or closed_peers)
        finished_workers = [message.source - 1 for message in queue.probed if message.tag == PAYLOAD_TAG]
        replies = [(rank - 1, body) for rank, body in iter(self._session.receive_message, None)]
        if closed_peers:
            raise WorkerLostError(f"Rank {min(closed_peers)} has exited. Every rank must start every run.")
        return finished_workers, replies

    def broadcast_message(self, message: bytes) -> None:
        """Send `message` to every worker, and block until the sends are complete."""
        for worker in range(self.worker_count):
            self.send_message(worker, message)
        self.flush_messages(range(self.worker_count))


class MpiConnection(MasterConnection):
    """A worker's connection to rank 0. Creating it sends `startup_seconds`, the worker's CPU time so far."""

    def __init__(self, session: MpiSession, startup_seconds: float) -> None:
        self._session = session
        session.queue.send_message(0, STARTUP_TAG, repr(startup_seconds).encode())

    def send_message(self, message: bytes) -> None:
        """Start a non-blocking send of `message` to the master."""
        self._session.queue.send_message(0, PAYLOAD_TAG, message)

    def receive_message(self, wait: bool) -> bytes | None:
        """Return the master's next message, or None if there is none and `wait` is false."""
        self._session.queue.wait_until(lambda: not wait or self._session.queue.received)
        source_and_body = self._session.receive_message()
        if self._session.closed_peers:
            raise SystemExit  # The master reports the cause, and sets the job's exit status.
        return source_and_body[1] if source_and_body else None


@functools.cache
def start_mpi_session(launch: LaunchInfo) -> MpiSession:
    """Initialise MPI once per process. Raise KnotskyError on rank 0 if the launcher belongs to another MPI library."""
    try:
        import mpi4py

        mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        cause = f"{launch.launcher} started {launch.size} ranks, but mpi4py finds no MPI library."
        hint = "Load your cluster's MPI module, or `pip install mpich`."
        raise _create_startup_error(launch, f"{cause} {hint}") from error
    library = MPI.get_vendor()[0]
    # Under Open MPI's launcher another library may crash in MPI_Init, so that case is rejected without calling it.
    if launch.launcher != OPEN_MPI or library == "Open MPI" or "Spectrum" in library:
        if not MPI.Is_initialized():
            MPI.Init_thread(MPI.THREAD_SERIALIZED)
        if MPI.COMM_WORLD.size == launch.size:
            return MpiSession(MPI.COMM_WORLD.Dup())
    plugin = "pmix" if library == "Open MPI" else "pmi2"
    raise _create_startup_error(
        launch,
        f"The launcher does not match the MPI library: {launch.launcher} started {launch.size} ranks, which {library} "
        f"would run as separate jobs. Use the mpiexec that comes with {library}, or `srun --mpi={plugin}`, or set "
        "MPI4PY_LIBMPI to the launcher's own libmpi.",
    )


def _create_startup_error(launch: LaunchInfo, message: str) -> BaseException:
    # The other ranks exit with status 0, or the launcher might kill rank 0 before it has printed the message.
    return KnotskyError(message) if launch.rank == 0 else SystemExit()
