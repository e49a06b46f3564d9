"""The subprocess that loads the MultiNest library. It requests each ln L from its parent, and writes no files.

The library cannot share a process with an analysis: it exits on its own errors, discards exceptions from the
likelihood, and keeps state between calls.

MultiNest requests one value at a time, but its next proposals are determined until it accepts one. So they can be
prefetched: a fork of this process rejects every proposal in order to list them, and the parent evaluates them as a
batch. The original process receives only true values, in its own order, so prefetching changes only the cost.

Messages are arrays of doubles. The key of a point is the sum of its coordinates.

    response  the next prefetch count, the tolerance of these keys, then the key and ln L of each point
    request   the number of values used from the last response, then the key and the coordinates of each point

The last request has no points. The result follows it: each point's coordinates, call index and ln L.
"""

import json
import os
import signal
import sys
from array import array
from multiprocessing.connection import Connection
from typing import Any

# MultiNest excludes points at or below this ln L from the prior, which would change the evidence.
_LOG_ZERO = -1e100
_REJECTED_LN_L = -1e90


class _RemoteLikelihood:
    def __init__(self, pipe: Connection, live_points: int) -> None:
        self.pipe, self.live_points, self.call_count, self.used_count = pipe, live_points, 0, 0
        # In a fork: the request being assembled, and the number of points that it still lacks.
        self.request, self.pending_count = array("d"), 0
        self._receive_response()

    def evaluate_point(self, cube: Any, ndim: int, _column_count: int) -> float:
        """Return ln L at `cube[:ndim]`, and write the call index after it. This is MultiNest's callback."""
        point = cube[:ndim]
        key = sum(point)
        if not self.pending_count and not self._is_prefetched(key):
            self._request_values(key, point)
        if self.pending_count:
            self.request.extend((key, *point))
            self.pending_count -= 1
            if not self.pending_count:
                self.pipe.send_bytes(self.request)
                os._exit(0)
            return _REJECTED_LN_L
        cube[ndim] = self.call_count
        self.call_count, self.used_count = self.call_count + 1, self.used_count + 1
        return float(self.values[self.used_count - 1])

    def _is_prefetched(self, key: float) -> bool:
        return self.used_count < len(self.keys) and abs(self.keys[self.used_count] - key) <= self.key_tolerance

    def _request_values(self, key: float, point: list[float]) -> None:
        """Return after the response in the original process, and with `pending_count` set in a fork."""
        # The initial live points are accepted whatever their values, so all of them can be prefetched.
        count = self.live_points - self.call_count if self.call_count < self.live_points else self.prefetch_count
        if count == 1:
            self.pipe.send_bytes(array("d", (self.used_count, key, *point)))
            self._receive_response()
        elif child_pid := os.fork():
            if status := os.waitpid(child_pid, 0)[1]:
                raise ChildProcessError(f"the prefetch process exited with status {os.waitstatus_to_exitcode(status)}")
            self._receive_response()
        else:
            self.pending_count, self.request = count, array("d", [self.used_count])

    def _receive_response(self) -> None:
        response = array("d", self.pipe.recv_bytes())
        self.prefetch_count, self.key_tolerance = int(response[0]), response[1]
        self.keys, self.values, self.used_count = response[2::2], response[3::2], 0


def _exit_on_exception(failure: sys.UnraisableHookArgs) -> None:
    print(f"{failure.exc_type.__name__}: {failure.exc_value}", flush=True)
    os._exit(1)


def main(descriptor: int, options: dict[str, Any]) -> None:
    """Call `pymultinest.run` with `options`, and exchange messages on the file `descriptor`."""
    # The parent terminates this process after it has saved its checkpoint.
    signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT))
    # An exception cannot propagate through Fortran, which would continue with an undefined value.
    sys.unraisablehook = _exit_on_exception
    # pymultinest would initialise MPI. It would also import matplotlib, which doubles the cost of a fork.
    sys.modules.update(dict.fromkeys(("mpi4py", "pymultinest.watch")))  # type: ignore[arg-type]
    import pymultinest

    pipe, point_bytes = Connection(descriptor), b""
    likelihood = _RemoteLikelihood(pipe, options["n_live_points"])

    def store_points(
        _point_count: int, _live_count: int, _column_count: int, _live_points: Any, posterior: Any, *_: Any
    ) -> None:
        nonlocal point_bytes
        point_bytes = posterior[:, :-1].tobytes()  # The last column is the posterior weight.

    pymultinest.run(
        likelihood.evaluate_point,
        None,
        n_params=options["n_dims"] + 1,
        importance_nested_sampling=True,
        multimodal=False,
        verbose=True,  # Otherwise it does not print the error of the importance sampling estimate.
        n_iter_before_update=10_000,
        log_zero=_LOG_ZERO,
        resume=False,
        write_output=False,
        dump_callback=store_points,
        **options,
    )
    pipe.send_bytes(array("d", [likelihood.used_count]))
    pipe.send_bytes(point_bytes)


if __name__ == "__main__":
    main(int(sys.argv[1]), json.loads(sys.argv[2]))
