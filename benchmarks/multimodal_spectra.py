"""Calibration on multimodal posteriors: five user-defined spectra, ten seeds each, against a cubature.

Mode weights are the posterior masses of 24 equal intervals of the feature's position or frequency. Nothing is verified.
"""

import json
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from multimodal.cubature import Cubature
from planck import format_status, parse_arguments

from knotsky_hpc import Analysis
from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.storage.atomic import write_atomically
from knotsky_hpc.model.problem import make_sampler_options, make_sampling_problem
from knotsky_hpc.sampling.evidence import estimate_evidence

INPUT_DIRECTORY, SEEDS = Path(__file__).parent / "multimodal", range(1, 11)
INTERVAL_COUNT, MIN_INTERVAL_MASS = 24, 0.002


def create_height_axis(limit: float, count: int) -> np.ndarray:
    """Nodes from -`limit` to `limit` that are densest near zero."""
    return limit * np.sinh(np.linspace(-4, 4, count)) / np.sinh(4)


# For each analysis, the axes of the cubature's grid and its reference point.
GRIDS = {
    "needle": (
        {
            "lnk_bump": np.concatenate([np.arange(-12, -4, 0.25), np.linspace(-4, -2, 81), np.linspace(-1.9, 0, 10)]),
            "height": create_height_axis(0.9, 49),
        },
        [-3.0, 0.06],
    ),
    "fast_oscillation": (
        {"omega_log": np.linspace(10, 55, 61), "A_log": np.linspace(0, 0.15, 11), "phase": np.linspace(0, 1, 9)},
        [30, 0, 0],
    ),
    "slow_oscillation": (
        {"omega_log": np.linspace(3, 12, 31), "A_log": np.linspace(0, 0.06, 13), "phase": np.linspace(0, 1, 17)},
        [5, 0, 0],
    ),
    "bump": ({"lnk_bump": np.linspace(-6.5, -2.5, 101), "height": create_height_axis(0.5, 61)}, [-4, 0]),
    "wave_packet": ({"lnk_packet": np.linspace(-6, -2, 201), "height": np.linspace(-0.15, 0.15, 41)}, [-3.5, 0.05]),
}


def load_analysis(output_directory: Path, name: str) -> Analysis:
    changes = {"theory.table": str(output_directory / "table.h5")} if name == "fast_oscillation" else {}
    return Analysis.from_toml(INPUT_DIRECTORY / f"{name}.toml", changes)


def get_intervals(name: str) -> tuple[str, np.ndarray]:
    """The parameter that separates the modes, and the edges of its intervals."""
    parameter, axis = next(iter(GRIDS[name][0].items()))
    return parameter, np.linspace(axis[0], axis[-1], INTERVAL_COUNT + 1)


def run_sampler(analysis: Analysis, name: str, seed: int) -> dict:
    problem, start = make_sampling_problem(analysis.model, analysis.settings), time.process_time()
    evidence = estimate_evidence(
        problem,
        replace(make_sampler_options(analysis.settings, problem.ndim), seed=seed),
        CheckpointedExecutor(parallel.create_serial_pool()),
    )
    bridge, (parameter, edges) = evidence.bridge, get_intervals(name)
    values = analysis.prior_transform(bridge.unit)[:, analysis.names.index(parameter)]
    return {
        "ln_z": bridge.ln_z,
        "ln_z_err": bridge.ln_z_err,
        "masses": (np.histogram(values, edges)[0] / len(values)).tolist(),
        "effective_samples": bridge.effective_size,
        "evaluations": evidence.evaluation_count.total,
        "cpu_seconds": time.process_time() - start,
    }


def run_cubature(analysis: Analysis, name: str) -> dict:
    ln_evidences = Cubature(analysis, *GRIDS[name]).integrate_intervals(get_intervals(name)[1])
    evidences, scrambling_count = np.exp(ln_evidences - ln_evidences.max()), len(ln_evidences)
    totals = evidences.sum(axis=1)
    masses = evidences.mean(axis=0) / totals.mean()
    residuals = (evidences - totals[:, None] * masses) / totals.mean()
    return {
        "ln_z": np.log(totals.mean()) + ln_evidences.max(),
        "ln_z_err": totals.std(ddof=1) / totals.mean() / np.sqrt(scrambling_count),
        "masses": masses.tolist(),
        "mass_errors": (residuals.std(axis=0, ddof=1) / np.sqrt(scrambling_count)).tolist(),
    }


def load_or_compute(output_directory: Path, task: tuple[str, int | None]) -> dict:
    """The record of one seed of an analysis, or of its cubature if the seed is None."""
    name, seed = task
    if not (path := output_directory / f"{name}-{seed or 'cubature'}.json").exists():
        analysis = load_analysis(output_directory, name)
        record = run_sampler(analysis, name, seed) if seed else run_cubature(analysis, name)
        with write_atomically(path) as temporary:
            temporary.write_text(json.dumps(record))
    return json.loads(path.read_text())


def compare_runs(name: str, runs: list[dict], cubature: dict) -> tuple[float, float, np.ndarray, np.ndarray]:
    """Print one row. Return the variance over the stated one and the mean's pull, for ln Z and then for each mass."""
    columns = {key: np.array([run[key] for run in runs]) for key in runs[0]}
    scatter, stated = columns["ln_z"].std(ddof=1), np.sqrt(np.mean(columns["ln_z_err"] ** 2))
    bias = columns["ln_z"].mean() - cubature["ln_z"]
    bias_error = np.hypot(stated / np.sqrt(len(runs)), cubature["ln_z_err"])
    print(
        f"| {name} | {cubature['ln_z']:.4f} ± {cubature['ln_z_err']:.4f} | {bias:+.4f} ± {bias_error:.4f} "
        f"| {scatter:.4f} | {stated:.4f} | {columns['evaluations'].mean():,.0f} | {columns['cpu_seconds'].mean():.1f} |"
    )
    selected = np.array(cubature["masses"]) > MIN_INTERVAL_MASS
    expected, errors = (np.array(cubature[key])[selected] for key in ("masses", "mass_errors"))
    masses = columns["masses"][:, selected]
    variances = expected * (1 - expected) * np.mean(1 / columns["effective_samples"])
    pulls = (masses.mean(axis=0) - expected) / np.sqrt(variances / len(runs) + errors**2)
    return (scatter / stated) ** 2, bias / bias_error, masses.var(axis=0, ddof=1) / variances, pulls


def main(pool: parallel.Pool) -> None:
    output_directory = (arguments.output / "multimodal").resolve()
    output_directory.mkdir(parents=True, exist_ok=True)
    if not (emulator_path := output_directory / "table.h5").exists():
        command = ["table", "build", "--for", INPUT_DIRECTORY / "fast_oscillation.toml", "-o", emulator_path]
        subprocess.run([sys.executable, "-m", "knotsky_hpc", *command], check=True)
    tasks = [(name, seed) for name in GRIDS for seed in (None, *SEEDS)]
    records = dict(zip(tasks, pool.map(load_or_compute, output_directory, tasks), strict=True))
    print("| spectrum | ln Z by cubature | sampler's mean minus that | scatter | stated error | evaluations | CPU s |")
    rows = [compare_runs(name, [records[name, seed] for seed in SEEDS], records[name, None]) for name in GRIDS]
    variances, pulls, mass_variances, mass_pulls = (np.hstack(column) for column in zip(*rows, strict=True))
    ratio, largest_pull = np.sqrt(variances.mean()), np.abs(pulls).max()
    print(f"scatter of ln Z over its stated error, pooled: {ratio:.2f} {format_status(0.7 <= ratio <= 1.3)}")
    print(
        f"largest difference from the cubature: {largest_pull:.1f} standard errors {format_status(largest_pull <= 3)}"
    )
    print(
        f"masses of {len(mass_pulls)} intervals: scatter over the error that effective_samples implies "
        f"{np.sqrt(mass_variances.mean()):.2f}; the means differ from the cubature's by "
        f"{np.sqrt(np.mean(mass_pulls**2)):.2f} standard errors rms, and {np.abs(mass_pulls).max():.1f} at most"
    )


if __name__ == "__main__":
    arguments = parse_arguments(__doc__)
    parallel.run(main, arguments.processes)
