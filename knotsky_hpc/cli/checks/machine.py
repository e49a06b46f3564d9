"""Checks of the installed libraries, the threads and the cache directories."""

import io
import os
import platform
import re
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from importlib import import_module, metadata
from pathlib import Path

from knotsky_hpc.cli.checks.interface import REINSTALL_HINT, CheckResult, format_root_cause
from knotsky_hpc.foundations.parallel.launcher import detect_launch
from knotsky_hpc.foundations.parallel.resources import get_core_count, limit_threads
from knotsky_hpc.foundations.version import __version__

_IMPORT_NAMES = {"clipy-like": "clipy"}
_TEST_FILE_BYTES = 2**20


def check_libraries() -> Iterator[CheckResult]:
    """Import each requirement. mpi4py's top level loads no MPI library."""
    names = [re.split(r"[^\w-]", line)[0] for line in metadata.requires("knotsky_hpc") or () if "extra ==" not in line]
    names_by_error: dict[str, list[str]] = {}
    for name in names:
        try:
            with redirect_stdout(io.StringIO()):
                import_module(_IMPORT_NAMES.get(name, name))
        except Exception as error:
            names_by_error.setdefault(format_root_cause(error), []).append(name)
    for reason, failed_names in names_by_error.items():
        yield CheckResult("FAULT", f"Cannot import {', '.join(failed_names)}: {reason}", REINSTALL_HINT)
    if not names_by_error:
        python_version = platform.python_version()
        yield CheckResult("ok", f"Knotsky {__version__} on Python {python_version}; all {len(names)} libraries import.")


def check_threads() -> Iterator[CheckResult]:
    """Check that BLAS can be limited to one thread, and report the available cores."""
    from threadpoolctl import threadpool_info

    import_module("scipy.linalg")  # With NumPy, it loads every BLAS that a run uses.
    with limit_threads():
        pools = threadpool_info()
    if multithreaded_paths := [pool["filepath"] for pool in pools if pool["num_threads"] != 1]:
        hint = "Export OMP_NUM_THREADS=1 before you start Knotsky, or ranks will oversubscribe the cores."
        yield CheckResult("FAULT", f"{', '.join(multithreaded_paths)} cannot be limited to one thread.", hint)
    else:
        api_names = ", ".join(sorted({pool["internal_api"] for pool in pools})) or "no threaded library detected"
        yield CheckResult(
            "ok",
            f"One thread for each process ({api_names}); {get_core_count()} of {os.cpu_count()} cores are available.",
        )
    if detect_launch() is None and get_core_count() == 1 and os.cpu_count() != 1:
        hint = "Request more cores, as with `srun --cpus-per-task=8`, or start ranks with mpiexec."
        yield CheckResult("note", "This process is bound to one core, so a run will use one process.", hint)


def check_caches() -> Iterator[CheckResult]:
    """Check the temporary directory, and report the cache that `foundations.caches` selected for compiled code."""
    try:
        with tempfile.TemporaryFile() as file:
            file.write(bytes(_TEST_FILE_BYTES))
    except OSError as error:
        hint = "CLASS reads P(k) from a file there. Set TMPDIR to a directory with free space, preferably node-local."
        yield CheckResult("FAULT", f"Cannot write a temporary file: {error.strerror}.", hint)
        return
    temporary_directory, numba_directory = tempfile.gettempdir(), os.environ.get("NUMBA_CACHE_DIR")
    if numba_directory and Path(numba_directory).is_relative_to(temporary_directory):
        hint = "To compile once for all nodes, set NUMBA_CACHE_DIR to a shared, writable directory."
        yield CheckResult(
            "note", f"Compiled code is cached in {numba_directory}, which other nodes and later jobs may not see.", hint
        )
    else:
        cache_location = numba_directory or "the package or your cache directory"
        yield CheckResult("ok", f"Temporary files go to {temporary_directory}, and compiled code to {cache_location}.")
