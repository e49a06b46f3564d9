"""The time of each command and of the Python interface, on a small and a large input. Run it on an idle machine.

python benchmarks/commands.py LADDER

LADDER is the finished directory of examples/planck_ladder.toml. Whole runs have scripts of their own.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BENCHMARK_DIRECTORY = Path(__file__).absolute().parent
TINY_ANALYSIS, EXAMPLES = BENCHMARK_DIRECTORY / "tiny.toml", BENCHMARK_DIRECTORY.parent / "examples"
PLANCK_ANALYSIS = EXAMPLES / "planck_ls3.toml"
LARGE_OVERRIDES = ("--set=model.spectrum=CS_20", "--set=data.likelihoods.0=planck2018.lite_TTTEEE")
FIRST_EVALUATION_SCRIPT = f"""
import numpy
from knotsky_hpc import Analysis
analysis = Analysis.from_toml({str(PLANCK_ANALYSIS)!r})
analysis.log_likelihood(analysis.prior_transform(numpy.full(13, 0.5)))
"""


def time_command(title: str, *arguments: object, **variables: str) -> None:
    program = [sys.executable] if arguments[0] == "-c" else [sys.executable, "-m", "knotsky_hpc"]
    start = time.monotonic()
    subprocess.run([*program, *map(str, arguments)], env=os.environ | variables, capture_output=True, check=True)
    print(f"{time.monotonic() - start:6.2f} s  {title}", flush=True)


with tempfile.TemporaryDirectory() as name:
    scratch = Path(name)
    time_command(
        "Python, from start-up to one ln L, just after an install", "-c", FIRST_EVALUATION_SCRIPT, NUMBA_CACHE_DIR=name
    )
    time_command("the same, later", "-c", FIRST_EVALUATION_SCRIPT, NUMBA_CACHE_DIR=name)
    time_command("run, one parameter at l <= 60", "run", TINY_ANALYSIS, "-o", scratch / "tiny", "-j", 1)
    time_command("run, already finished", "run", TINY_ANALYSIS, "-o", scratch / "tiny", "-j", 1)
    time_command("evaluate, l <= 60", "evaluate", TINY_ANALYSIS)
    time_command("evaluate, CS_20 on Planck TTTEEE", "evaluate", PLANCK_ANALYSIS, *LARGE_OVERRIDES)
    for nside in (128, 2048):
        time_command(f"simulate, Nside {nside}", "simulate", "-o", scratch / f"{nside}.fits", f"--set=nside={nside}")
    for seeds in (1, 500):
        grid = scratch / "grid.toml"
        axis = f'[grid]\n"sampler.seed" = {{ from = 1, to = {seeds} }}\n'
        grid.write_text((EXAMPLES / "planck_ladder.toml").read_text().replace("[grid]\n", axis))
        time_command(f"submit --dry-run, {10 * seeds} runs", "submit", grid, "-o", scratch / "grid", "--dry-run")
    ladder = shutil.copytree(sys.argv[1], scratch / "ladder")
    time_command("collect, one run", "collect", scratch / "tiny")
    time_command("collect, the ladder", "collect", ladder)
    time_command("collect --no-figures, the ladder", "collect", ladder, "--no-figures")
    time_command("status, the ladder", "status", ladder)
    time_command("data list", "data", "list")
    time_command("table info", "table", "info")
