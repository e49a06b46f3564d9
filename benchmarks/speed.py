"""Costs in units of T, the CPU time of one evaluation by CLASS and clik. Run it on an idle machine."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from planck import format_status, make_planck_analysis
from threadpoolctl import threadpool_info

from knotsky_hpc import Result
from knotsky_hpc.foundations import parallel
from knotsky_hpc.model.emulated import BATCH_SIZE
from knotsky_hpc.results.samples import Samples

EXAMPLE = Path(__file__).parents[1] / "examples" / "planck_ls3.toml"
TINY_ANALYSIS, KNOTSKY = Path(__file__).with_name("tiny.toml"), Path(sys.executable).with_name("knotsky")


def run_under_mpi(ranks: int, directory: Path) -> tuple[float, float, Result]:
    """Run the example. Return the wall seconds, the peak memory of the largest process in MB, and the result."""
    command = [KNOTSKY.with_name("mpiexec"), "-n", str(ranks), KNOTSKY, "run", EXAMPLE, "-o", directory]
    start = time.monotonic()
    usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).pid, 0)[2]
    return time.monotonic() - start, usage.ru_maxrss / 1024, Result.load(directory)


def measure_cpu_seconds(function, repeats: int) -> float:
    function()
    start = time.process_time()
    for _ in range(repeats):
        function()
    return (time.process_time() - start) / repeats


def measure_wall_seconds(*command: object) -> float:
    """Return the minimum of five runs."""
    times = []
    for _ in range(5):
        start = time.monotonic()
        subprocess.run([str(argument) for argument in command], stdout=subprocess.DEVNULL, check=True)
        times.append(time.monotonic() - start)
    return min(times)


def main(_: parallel.Pool) -> None:
    run, rng = make_planck_analysis("LS_3"), np.random.default_rng(0)
    point = run.parameters.insert_fixed_values(posterior[:1])[:, 0]
    exact_seconds = measure_cpu_seconds(lambda: run.model.exact.evaluate(point), 3)
    print(f"T = {exact_seconds:.2f} s; OpenBLAS runs its {threadpool_info()[0]['architecture']} kernel")
    for spectrum, high_l, size, target in (
        ("LS_3", "TT", BATCH_SIZE, 500_000),
        ("LS_3", "TTTEEE", BATCH_SIZE, 300_000),
        ("LS_3", "TT", 1, 0),
        ("LS_3", "TT", 100_000, 0),
        ("CS_20", "TT", BATCH_SIZE, 0),
    ):
        variant = make_planck_analysis(spectrum, high_l)
        unit = rng.random((size, len(variant.names)))
        point_seconds = (
            measure_cpu_seconds(
                lambda a=variant, u=unit: a.log_likelihood(a.prior_transform(u)), min(300_000 // size, 2000)
            )
            / size
        )
        passed = format_status(point_seconds * target <= exact_seconds) if target else ""
        print(
            f"{spectrum}, {high_l}, batches of {size}: {point_seconds * 1e6:.2f} us a point "
            f"= T / {exact_seconds / point_seconds:,.0f} {passed}"
        )
    for ranks, (seconds, memory, result) in runs.items():
        cost = result.cpu_seconds / exact_seconds
        print(f"LS_3 on {ranks}: {seconds:.1f} s; {cost:.1f} T of CPU {format_status(cost <= 50)}", end="; ")
        print(f"{memory:.0f} MB {format_status(memory <= 500)}; ln Z = {result.ln_z!r} +- {result.ln_z_err:.3f}")
    ratio, same = runs[1][0] / runs[2][0], runs[1][2].ln_z == runs[2][2].ln_z
    print(f"two ranks against one: {ratio:.2f} {format_status(ratio >= 1.85)}; the same ln Z {format_status(same)}")
    for name, seconds in startup_seconds.items():
        ratio = seconds / numpy_startup_seconds
        print(f"knotsky {name}: {seconds:.2f} s, {ratio:.1f} times Python with NumPy {format_status(ratio <= 3)}")


# The runs come first, while this process is small: a child's peak memory starts from its parent's.
with tempfile.TemporaryDirectory() as scratch:
    # A first run after an install also compiles.
    subprocess.run([KNOTSKY, "run", TINY_ANALYSIS, "-o", Path(scratch, "0")], capture_output=True, check=True)
    runs = {ranks: run_under_mpi(ranks, Path(scratch, str(ranks))) for ranks in (2, 1)}
    posterior = Samples.load(Path(scratch, "1")).posterior.values[:, :-3]
    numpy_startup_seconds = measure_wall_seconds(sys.executable, "-c", "import numpy")
    startup_seconds = {
        "--help": measure_wall_seconds(KNOTSKY, "--help"),
        "status": measure_wall_seconds(KNOTSKY, "status", Path(scratch, "1")),
    }
parallel.run(main, 1)
