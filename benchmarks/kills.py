"""kill -9 a run's master or a worker at random moments, resume on another number of ranks, and compare the results.

    python benchmarks/kills.py DIRECTORY --kills 100

Each run is killed up to 15 times. Run the script again to continue: DIRECTORY/runs.jsonl has a line for each run.
"""

import argparse
import itertools
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

TINY_ANALYSIS = Path(__file__).with_name("tiny.toml")
MARKER_VARIABLE = "KNOTSKY_KILLS_DIRECTORY"
MAX_DELAYS = {"drawing": 0.2, "nested": 0.15, "bridge": 0.05, "verifying": 1.5, "writing": 0.5}
"""The phases in order, each with the longest delay of a kill after its start, in seconds."""


def start_job(directory: Path, ranks: int, interval: float) -> subprocess.Popen:
    launcher = [Path(sys.executable).with_name("mpiexec"), "-n", str(ranks)]
    command = [*launcher, sys.executable, "-m", "knotsky_hpc", "run", TINY_ANALYSIS, "-o", directory]
    with directory.with_suffix(".log").open("w") as log:
        return subprocess.Popen(
            [*command, "--set", "sampler.live_points=4096"],
            env=os.environ | {MARKER_VARIABLE: str(directory), "KNOTSKY_CHECKPOINT_SECONDS": str(interval)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )


def find_rank_pids(directory: Path) -> dict[int, int]:
    """Return the process ID of each rank that this script started on `directory`."""
    pids = {}
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            variables = (path / "environ").read_bytes().split(b"\0")
            if (
                os.fsencode(f"{MARKER_VARIABLE}={directory}") in variables
                and b"knotsky_hpc" in (path / "cmdline").read_bytes()
            ):
                pids |= {int(item[9:]): int(path.name) for item in variables if item.startswith(b"PMI_RANK=")}
    return pids


def read_cpu_seconds(pid: int) -> float:
    try:
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9
    except OSError:
        return 0.0


def read_phase(directory: Path) -> str:
    phases = re.findall(r"^\[[\d:]+\] ([^,\n]+)", directory.with_suffix(".log").read_text(), re.MULTILINE)
    return phases[-1] if phases else ""


def read_reproducible_outputs(directory: Path) -> tuple[dict, bytes, bytes]:
    """Return the result without its CPU time, and both chain files."""
    result = json.loads((directory / "result.json").read_text()) | {"cpu_seconds": None}
    return result, (directory / "chain.txt").read_bytes(), (directory / "chain_dead-birth.txt").read_bytes()


def kill_random_rank(
    job: subprocess.Popen, directory: Path, ranks: int, target: str, rng: random.Random
) -> dict | None:
    """Kill one rank at a random moment after the run has reached the target phase. Return None if it ends first."""

    def wait_until(predicate: Callable[[], object]) -> None:
        while job.poll() is None and not predicate():
            time.sleep(0.01)

    while job.poll() is None and len(pids := find_rank_pids(directory)) < ranks:
        time.sleep(0.2)
    later_phases = tuple(MAX_DELAYS)[list(MAX_DELAYS).index(target) :]
    wait_until(lambda: read_phase(directory).startswith(later_phases))
    if job.poll() is not None:
        return None
    # The master's CPU time, so that a busy machine does not move every kill to the start of a phase.
    end, deadline = read_cpu_seconds(pids[0]) + rng.uniform(0, MAX_DELAYS[target]), time.monotonic() + 10
    wait_until(lambda: read_cpu_seconds(pids[0]) >= end or time.monotonic() > deadline)
    killed_rank = rng.randrange(ranks)
    try:
        os.kill(pids[killed_rank], signal.SIGKILL)
    except ProcessLookupError:
        return None
    job.wait(120)
    while find_rank_pids(directory):
        time.sleep(0.1)
    return {"ranks": ranks, "victim": "worker" if killed_rank else "master", "phase": read_phase(directory)}


def run_with_kills(directory: Path, rng: random.Random, max_kill_count: int) -> list[dict]:
    """Complete one run, resuming after each kill, and return the records of the kills."""
    targets = sorted(
        rng.choices(list(MAX_DELAYS), weights=(1, 5, 2, 2, 1), k=max_kill_count), key=list(MAX_DELAYS).index
    )
    kills, ranks = [], 0
    for target in (*targets, None):
        ranks = rng.choice([count for count in (1, 1, 2, 2, 2, 3) if count != ranks])
        # With an interval of 0 the run saves at every step, so that kills also interrupt checkpoint writes.
        job = start_job(directory, ranks, rng.choice([0, 0, 0.1]))
        if not (kill := target and kill_random_rank(job, directory, ranks, target, rng)):
            break
        kills.append(kill)
    if job.wait(900):
        sys.exit(directory.with_suffix(".log").read_text())
    return kills


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    root = arguments.directory.absolute()
    root.mkdir(parents=True, exist_ok=True)
    record_path = root / "runs.jsonl"
    record_path.touch()
    run_with_kills(root / "uninterrupted", random.Random(0), 0)
    runs = [json.loads(line) for line in record_path.read_text().splitlines()]
    for index in itertools.count(len(runs)):
        if (remaining_count := arguments.kills - sum(len(run["kills"]) for run in runs)) <= 0:
            break
        shutil.rmtree(root / f"run-{index}", ignore_errors=True)
        kills = run_with_kills(
            root / f"run-{index}", random.Random(1000 * arguments.seed + index), min(remaining_count, 15)
        )
        runs.append(
            {
                "kills": kills,
                "same": read_reproducible_outputs(root / f"run-{index}")
                == read_reproducible_outputs(root / "uninterrupted"),
            }
        )
        with record_path.open("a") as stream:
            print(json.dumps(runs[-1]), file=stream)
    kills, identical_count = [kill for run in runs for kill in run["kills"]], sum(run["same"] for run in runs)
    print(f"{len(kills)} kills in {len(runs)} runs, of which {identical_count} gave the uninterrupted result.")
    for key in ("victim", "ranks", "phase"):
        print(f"{key}: {dict(Counter(kill[key] for kill in kills))}")
    sys.exit(identical_count < len(runs))


if __name__ == "__main__":
    main()
