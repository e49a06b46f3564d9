"""One run under MPICH and Open MPI, on 1, 2 and 16 ranks. All must agree to the last digit.

    python benchmarks/ranks.py DIRECTORY

Open MPI is Debian's. Run the script again to continue.
"""

import os
import subprocess
import sys
from pathlib import Path

from kills import TINY_ANALYSIS, read_reproducible_outputs

LAUNCHERS = {
    "MPICH": ([Path(sys.executable).with_name("mpiexec")], {}),
    "Open MPI": (["mpiexec.openmpi", "--allow-run-as-root", "--oversubscribe"], {"MPI4PY_LIBMPI": "libmpi.so.40"}),
}


def main() -> None:
    results = []
    for ranks in (1, 2, 16):
        for name, (launcher, variables) in LAUNCHERS.items():
            directory = Path(sys.argv[1], f"{name}-{ranks}")
            if not (directory / "result.json").exists():
                run = [
                    sys.executable,
                    "-m",
                    "knotsky_hpc",
                    "run",
                    TINY_ANALYSIS,
                    "-o",
                    directory,
                    "--set=sampler.live_points=4096",
                ]
                command = [*launcher, "-n", str(ranks), *run]
                subprocess.run(command, env=os.environ | variables, stdout=subprocess.DEVNULL, check=True)
            results.append(read_reproducible_outputs(directory))
            comparison = "the same" if results[-1] == results[0] else "A DIFFERENT"
            print(
                f"{name}, {ranks} ranks: ln Z = {results[-1][0]['ln_z']!r}, {comparison} result and chains", flush=True
            )
    sys.exit(any(result != results[0] for result in results))


if __name__ == "__main__":
    main()
