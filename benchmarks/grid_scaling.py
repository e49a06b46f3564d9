"""CPU time of `submit --dry-run` and `status` against the size of a grid, and of starting up.

    python benchmarks/grid_scaling.py RUN_DIRECTORY 500 5000 20000

The grids range over ten models and many seeds on Planck. For `status`, each run gets a copy of RUN_DIRECTORY's result.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from knotsky_hpc.campaign.manifest import Manifest
from knotsky_hpc.results.identity import IDENTITY_FILENAME, compute_fingerprint
from knotsky_hpc.results.result import RESULT_FILENAME

LADDER = Path(__file__).parents[1] / "examples" / "planck_ladder.toml"
KNOTSKY = [sys.executable, "-m", "knotsky_hpc"]


def measure_cpu_seconds(*command: object) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    environment = os.environ | {"SLURM_CONF": os.devnull}
    subprocess.run(list(map(str, command)), env=environment, capture_output=True, check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def write_finished_runs(source: Path, size: int, directory: Path) -> None:
    (model,), runs = Manifest.load_from_directory(source).runs, []
    result, identity_record = (
        (source / RESULT_FILENAME).read_text(),
        json.loads((source / IDENTITY_FILENAME).read_text()),
    )
    for name in map(str, range(size)):
        identity = identity_record["identity"] | {"number": name}
        (directory / name).mkdir()
        (directory / name / RESULT_FILENAME).write_text(result)
        (directory / name / IDENTITY_FILENAME).write_text(json.dumps(identity_record | {"identity": identity}))
        runs.append(replace(model, name=name, directory=name, fingerprint=compute_fingerprint(identity)))
    Manifest(("number",), tuple(runs)).save_to_directory(directory)


def main() -> None:
    source = Path(sys.argv[1])
    startup_commands = {"import numpy": [sys.executable, "-c", "import numpy"], "--help": [*KNOTSKY, "--help"]}
    for name, command in (startup_commands | {"status of one run": [*KNOTSKY, "status", source]}).items():
        print(f"{name}: {min(measure_cpu_seconds(*command) for _ in range(7)):.3f} s", flush=True)
    for size in map(int, sys.argv[2:]):
        with tempfile.TemporaryDirectory() as name:
            seeds = f"--set=grid.sampler.seed={{ from = 1, to = {size // 10} }}"
            dry_run_seconds = measure_cpu_seconds(*KNOTSKY, "submit", LADDER, "-o", name, "--dry-run", seeds)
            write_finished_runs(source, size, Path(name))
            print(
                f"{size} runs: dry run {dry_run_seconds:.1f} s, "
                f"status {measure_cpu_seconds(*KNOTSKY, 'status', name):.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
