"""MultiNest on Planck against our own sampler: its two estimates, and bridge sampling from its posterior.

    python benchmarks/multinest_bias.py --seeds 3 --efficiency 0.3

It shares its runs with peers.py. Every ln Z is the emulator's: verification would shift them all equally.
"""

import argparse
import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from peer_samplers import LikelihoodMeter, run_knotsky, run_multinest_sampler
from peers import load_or_measure
from planck import format_status

from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.parallel.resources import limit_threads
from knotsky_hpc.foundations.storage import serialisation
from knotsky_hpc.model.problem import make_sampler_options, make_sampling_problem
from knotsky_hpc.sampling.multinest.driver import MultiNestOutput
from knotsky_hpc.sampling.refinement import run_bridge_sampling


def refine_multinest_run(meter: LikelihoodMeter, seed: int, state_path: Path) -> dict:
    problem, nested = (
        make_sampling_problem(meter.analysis.model, meter.analysis.settings),
        serialisation.decode_state(state_path.read_bytes(), MultiNestOutput).nested,
    )
    sampler_options = replace(make_sampler_options(meter.analysis.settings, problem.ndim), seed=seed)
    bridge = run_bridge_sampling(
        problem, sampler_options, CheckpointedExecutor(parallel.create_serial_pool()), nested, nested.evaluation_count
    )
    meter.evaluation_count = bridge.evaluation_count.total
    return {"": (bridge.ln_z, bridge.ln_z_err)}


def format_offsets(estimates: list, ln_z: float, digits: int = 2) -> str:
    values, errors = np.transpose(estimates)
    return f"{', '.join(f'{value - ln_z:+.{digits}f}' for value in values)} (± {errors.mean():.{digits}f})"


def format_row(spectrum: str, efficiency: float, seeds: range, output: Path) -> str:
    reference_records = [
        load_or_measure(output / f"ours/ours-{spectrum}-{seed}.json", run_knotsky, spectrum, seed, math.inf)
        for seed in (1, 2, 3)
    ]
    values, errors = np.transpose([record["estimates"][""] for record in reference_records])
    ln_z, error = values.mean(), np.linalg.norm(errors) / len(errors)
    name, runs, refinements = "multinest" if efficiency == 0.3 else f"multinest_{efficiency}", [], []
    for seed in seeds:
        path = output / f"peers/{name}-{spectrum}-{seed}.json"
        runs.append(
            load_or_measure(path, partial(run_multinest_sampler, efficiency=efficiency), spectrum, seed, math.inf)
        )
        sampler = partial(refine_multinest_run, state_path=path.with_suffix(".state"))
        refinements.append(load_or_measure(output / f"ours/refined_{path.name}", sampler, spectrum, seed, math.inf))
    bridge_estimates = [record["estimates"][""] for record in refinements]
    agree = all(abs(value - ln_z) <= 3 * math.hypot(error, bridge_error) for value, bridge_error in bridge_estimates)
    cells = [
        spectrum,
        f"{ln_z:.3f} ± {error:.3f}",
        f"{efficiency:g}",
        f"{format_offsets(bridge_estimates, ln_z, 3)} {format_status(agree)}",
        *(format_offsets([run["estimates"][kind] for run in runs], ln_z) for kind in ("nested", "importance")),
        f"{np.mean([run['evaluations'] for run in runs]):,.0f}",
        " + ".join(f"{np.mean([run['cpu_seconds'] / run['T'] for run in group]):.1f}" for group in (runs, refinements)),
    ]
    return f"| {' | '.join(cells)} |"


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("-o", "--output", type=Path, default=Path("out/benchmarks/peers"))
parser.add_argument("--models", nargs="+", default=["LS_0", "LS_1", "LS_3"])
parser.add_argument("--efficiency", type=float, default=0.3)
parser.add_argument("--seeds", type=int, default=3)
arguments = parser.parse_args()
with limit_threads():
    rows = [
        format_row(spectrum, arguments.efficiency, range(1, arguments.seeds + 1), arguments.output)
        for spectrum in arguments.models
    ]
print("\n| model | our ln Z | efficiency | bridge | nested | importance | its evaluations | its CPU + bridge, T |")
print("|---" * 8 + "|", *rows, sep="\n")
