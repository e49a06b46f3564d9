"""The parent's side of the MultiNest subprocess. `host` defines the messages."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import IO

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.sampling.multinest import host

LIBRARY_PATH_VARIABLE = "KNOTSKY_MULTINEST"
INSTALL_HINT = (
    "Install it: `pip install pymultinest`, `micromamba create -p DIR -c conda-forge multinest=3.10` (or conda), and "
    f"`export {LIBRARY_PATH_VARIABLE}=DIR`."
)


class MultiNestNotInstalledError(KnotskyError):
    """pymultinest or the MultiNest library is missing."""

    @property
    def summary(self) -> str:
        """The message without `INSTALL_HINT`."""
        return str(self).partition("\n")[0]


@dataclass(frozen=True)
class MultiNestProcess:
    """A running subprocess, the pipe to it, and the file that receives its standard output and error."""

    process: subprocess.Popen[bytes]
    pipe: Connection
    output_file: IO[bytes]

    def exchange_messages(self, prefetch_count: int, key_tolerance: float, evaluations: Array) -> tuple[int, Array]:
        """Send a response, and wait for the next request.

        Parameters
        ----------
        prefetch_count
            The number of points that the next request may contain.
        key_tolerance
            The largest difference at which a key in `evaluations` matches a point.
        evaluations
            Keys and ln L, shape (point_count, 2).

        Returns
        -------
        The number of `evaluations` that MultiNest used, and the keys and coordinates of its next points. That array
        is flat, and is empty at the end of the run.
        """
        try:
            self.pipe.send_bytes(np.append((prefetch_count, key_tolerance), evaluations).data)
        except OSError:
            raise self._diagnose_exit() from None
        request = self.receive_array()
        return int(request[0]), request[1:]

    def receive_array(self) -> Array:
        """Wait for the next message, or raise KnotskyError if the subprocess has exited."""
        try:
            return np.frombuffer(self.pipe.recv_bytes())
        except EOFError, OSError:
            raise self._diagnose_exit() from None

    def read_output(self) -> str:
        """Wait for the subprocess to exit, and return all that it printed."""
        self.process.wait()
        self.output_file.seek(0)
        return self.output_file.read().decode(errors="replace")

    def _diagnose_exit(self) -> KnotskyError:
        last_line, status = self.read_output().strip().rpartition("\n")[2].strip(), self.process.returncode
        if "No module named 'pymultinest'" in last_line:
            return MultiNestNotInstalledError(f"MultiNest needs pymultinest, which is not installed.\n{INSTALL_HINT}")
        if "libmultinest.so: cannot open" in last_line:
            directory = os.environ.get(LIBRARY_PATH_VARIABLE)
            location = f"in {directory} or on the library path" if directory else "on the library path"
            return MultiNestNotInstalledError(f"There is no MultiNest library {location}.\n{INSTALL_HINT}")
        if status < 0:
            return KnotskyError(
                f"MultiNest was terminated by signal {-status}, possibly for lack of memory. Run again to resume."
            )
        return KnotskyError(f"MultiNest exited early, with status {status}. The last line of its output: {last_line}")


@contextmanager
def start_multinest(options: Mapping[str, float]) -> Iterator[MultiNestProcess]:
    """Start the subprocess with `options` for `pymultinest.run`, and kill it when the context exits."""
    parent_end, child_end = Pipe()
    with parent_end, tempfile.TemporaryFile() as output_file:
        with child_end:
            process = subprocess.Popen(
                [sys.executable, "-P", host.__file__, str(child_end.fileno()), json.dumps(options)],
                env=_build_environment(),
                stdin=subprocess.DEVNULL,
                stdout=output_file,
                stderr=output_file,
                pass_fds=[child_end.fileno()],
            )
        try:
            yield MultiNestProcess(process, parent_end, output_file)
        finally:
            process.kill()
            process.wait()


def _build_environment() -> dict[str, str]:
    """Extend the library path of the subprocess only, because conda's directory has an MPI that shadows the user's."""
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
    if value := os.environ.get(LIBRARY_PATH_VARIABLE):
        directory = Path(value).expanduser()
        directories = [str(directory / "lib"), str(directory), os.environ.get("LD_LIBRARY_PATH")]
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, directories))
    return environment
