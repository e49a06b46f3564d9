"""The check of MPI. When run as a program, this module is one rank of the test job."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from knotsky_hpc.cli.checks.interface import CheckResult
from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.parallel.launcher import detect_launch
from knotsky_hpc.foundations.subprocesses import run_program

TIMEOUT_SECONDS = 20.0
_OUTPUT_PREFIX = "knotsky: "
_MANUAL_TEST_HINT = "To test a launcher, run this command under it, as in `srun --mpi=pmi2 -n 2 knotsky doctor`."


def check_mpi() -> Iterator[CheckResult]:
    """Check that the MPI library loads, and that the launcher starts a single job with it."""
    launch = detect_launch()
    if launch and launch.size > 1:
        yield CheckResult("ok", f"One job of {_get_job_size()} ranks, started by {launch.launcher}.")
        return
    # Loading the library can abort a process on a login node.
    library = run_program([sys.executable, "-m", "mpi4py", "--mpi-lib-version"], TIMEOUT_SECONDS)
    launcher = shutil.which("mpiexec") or shutil.which("mpirun")
    if library.failure:
        is_absent = "cannot load MPI library" in library.failure and not (launcher or os.environ.get("MPI4PY_LIBMPI"))
        hint = "For more than one node, load your cluster's MPI module. On a laptop, `pip install mpich`."
        if is_absent:
            yield CheckResult("note", "There is no MPI library, so runs use the cores of this machine.", hint)
        else:
            yield CheckResult("FAULT", f"mpi4py cannot load an MPI library: {library.failure}", hint)
        return
    library_name = " ".join(re.split("[,\n]", library.output.strip())[0].replace("Version:", "").split())
    if launch or "SLURM_JOB_ID" in os.environ:
        # Here mpiexec would wait for the resources that this process occupies.
        yield CheckResult(
            "note", f"The library is {library_name}. The launcher is not tested from inside a job.", _MANUAL_TEST_HINT
        )
    elif launcher is None:
        yield CheckResult("note", f"The library is {library_name}, and there is no mpiexec on PATH.", _MANUAL_TEST_HINT)
    else:
        yield _run_test_job(launcher, library_name)


def _run_test_job(launcher: str, library: str) -> CheckResult:
    # Open MPI (4, and then 5) refuses two ranks on one core, which is not a fault of the installation.
    oversubscription = {
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    }
    job = run_program(
        [launcher, "-n", "2", sys.executable, "-m", __name__], TIMEOUT_SECONDS, os.environ | oversubscription
    )
    reports = re.findall(f"{_OUTPUT_PREFIX}(.*)", job.output)
    if reports == ["2"] and not job.failure:
        return CheckResult("ok", f"{launcher} starts one job of 2 ranks with {library}.")
    if reports and not reports[0].isdigit():
        fault = CheckResult("FAULT", f"{launcher}: {reports[0]}")
    else:
        outcome = f"failed: {job.failure}" if job.failure else f"did not start one job of 2 ranks with {library}."
        fault = CheckResult(
            "FAULT", f"`{launcher} -n 2` {outcome}", f"Use the mpiexec that comes with the library. {_MANUAL_TEST_HINT}"
        )
    bundled_launcher = Path(sys.executable).with_name("mpiexec")
    if bundled_launcher.exists() and not bundled_launcher.samefile(launcher):
        return replace(
            fault, hint=f"This environment has its own, {bundled_launcher}. Put its directory first on PATH."
        )
    return fault


def _get_job_size() -> int:
    """Return the number of ranks, with the same start-up and the same checks as a run."""
    return parallel.run(lambda pool: pool.size, processes=1)


if __name__ == "__main__":
    try:
        outcome = str(_get_job_size())
    except KnotskyError as error:
        outcome = str(error)
    if parallel.is_master():
        # A single write, because the ranks of separate jobs share the stream.
        sys.stdout.write(f"{_OUTPUT_PREFIX}{outcome}\n")
