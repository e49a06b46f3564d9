"""Workers as child processes, connected by pipes. The master only dispatches and sleeps, so it needs no core."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing import connection

from knotsky_hpc.foundations import interrupts
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.parallel.pool import WorkerLostError, WorkerTransport
from knotsky_hpc.foundations.parallel.worker import MasterConnection, run_worker
from knotsky_hpc.foundations.subprocesses import describe_exit_status

# A new interpreter, because a fork is unsafe with threads, and multiprocessing's spawn runs the user's script again.
_WORKER_SCRIPT = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    f"from {__name__} import run_worker_process; run_worker_process(int(sys.argv[1]))"
)
_PR_SET_PDEATHSIG = 1


class LocalTransport(WorkerTransport):
    """The master's connection to child processes. Each one is started when it is sent its first message."""

    master_has_core = False

    def __init__(self, worker_count: int) -> None:
        self.worker_count = worker_count
        self.startup_seconds = [0.0] * worker_count
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._pipes: dict[int, connection.Connection] = {}
        self._unsent_messages: dict[int, list[bytes]] = {}

    def send_message(self, worker: int, message: bytes) -> None:
        """Queue `message`. A pipe write blocks, so deferring it to `flush_messages` lets workers start concurrently."""
        if worker not in self._pipes:
            self._start_worker(worker)
        self._unsent_messages.setdefault(worker, []).append(message)

    def flush_messages(self, workers: Sequence[int]) -> None:
        """Write the queued messages of `workers` in round-robin order."""
        while pending_workers := [worker for worker in workers if self._unsent_messages[worker]]:
            for worker in pending_workers:
                try:
                    self._pipes[worker].send_bytes(self._unsent_messages[worker].pop(0))
                except OSError:
                    raise self._describe_lost_worker(worker) from None

    def poll_replies(self, wait: bool) -> tuple[list[int], list[tuple[int, bytes]]]:
        """Read one reply from each worker whose pipe is readable."""
        readable_pipes = connection.wait(self._pipes.values(), None if wait else 0)
        finished_workers = [worker for worker, pipe in self._pipes.items() if pipe in readable_pipes]
        return finished_workers, [(worker, self._read_reply(worker)) for worker in finished_workers]

    def stop_workers(self, timeout_seconds: float) -> None:
        """Signal the workers to checkpoint and exit, and kill those that are still running after `timeout_seconds`."""
        for worker, process in self._processes.items():
            self._pipes[worker].close()
            process.send_signal(signal.SIGUSR1)
        deadline = time.monotonic() + timeout_seconds
        for process in self._processes.values():
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
            process.kill()
            process.wait()

    def _start_worker(self, worker: int) -> None:
        with interrupts.defer_interrupts():
            # The child inherits the signal mask, so a signal stays pending until it has installed its handlers.
            previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, interrupts.SIGNALS)
            try:
                master_end, worker_end = connection.Pipe()
                with worker_end:
                    command = [sys.executable, "-c", _WORKER_SCRIPT, str(worker_end.fileno()), *map(str, sys.path)]
                    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[worker_end.fileno()])
            except OSError as error:
                raise KnotskyError(f"Cannot start a worker process: {error.strerror}. Use fewer processes.") from error
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
            self._pipes[worker], self._processes[worker] = master_end, process

    def _read_reply(self, worker: int) -> bytes:
        try:
            return self._pipes[worker].recv_bytes()
        except EOFError, OSError:
            raise self._describe_lost_worker(worker) from None

    def _describe_lost_worker(self, worker: int) -> WorkerLostError:
        process = self._processes[worker]
        status = process.wait()
        hint = " If memory ran out, use fewer processes." if status == -signal.SIGKILL else ""
        return WorkerLostError(f"Worker process {process.pid} {describe_exit_status(status)}.{hint}")


class _PipeConnection(MasterConnection):
    def __init__(self, descriptor: int) -> None:
        # A task's subprocesses must not inherit the pipe, or the master would see no EOF when this process exits.
        os.set_inheritable(descriptor, False)
        # The original descriptor stays open until exit, so EOF guarantees the master that `process.wait` returns.
        self._pipe = connection.Connection(os.dup(descriptor))

    def send_message(self, message: bytes) -> None:
        try:
            self._pipe.send_bytes(message)
        except OSError:
            raise SystemExit from None

    def receive_message(self, wait: bool) -> bytes | None:
        try:
            return self._pipe.recv_bytes() if wait or self._pipe.poll() else None
        except EOFError, OSError:
            raise SystemExit from None


def run_worker_process(descriptor: int) -> None:
    """Run a child process's worker loop, with `descriptor` as its end of the pipe to the master."""
    if sys.platform == "linux":
        import ctypes

        # Exit with the master, even during a task. On other systems the closed pipe stops the worker after its task.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    interrupts.install_handlers(raising=False)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, interrupts.SIGNALS)
    run_worker(_PipeConnection(descriptor), cpu_start=0.0)
