"""Calibration of the errors: twenty seeds of six models on Planck, two of them verified, against a reference run."""

import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from planck import format_status, make_planck_analysis, parse_arguments

from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.storage.atomic import write_atomically
from knotsky_hpc.model.problem import make_sampler_options, make_sampling_problem
from knotsky_hpc.sampling.evidence import estimate_evidence

SPECTRA, SEEDS, VERIFIED_SEEDS = ("LS_0", "LS_1", "LS_3", "LS_5", "CS_2", "CS_4"), range(1, 21), (1, 11)
REFERENCE_SEED = 0
"""The seed of the reference run, which has 4 times the live points and 16 times the bridge sampling cycles."""


def load_or_sample(directory: Path, task: tuple[str, int]) -> dict:
    """Return the sampler's record of one run, before verification."""
    spectrum, seed = task
    if not (path := directory / f"{spectrum}-{seed}.json").exists():
        run = make_planck_analysis(spectrum, sampler={"seed": seed})
        problem = make_sampling_problem(run.model, run.settings)
        sampler_options, start = make_sampler_options(run.settings, problem.ndim), time.process_time()
        if seed == REFERENCE_SEED:
            sampler_options = replace(
                sampler_options,
                live_points=4 * sampler_options.live_points,
                initial_cycle_count=4 * sampler_options.initial_cycle_count,
                block_size=2 * sampler_options.block_size,
            )
        evidence = estimate_evidence(problem, sampler_options, CheckpointedExecutor(parallel.create_serial_pool()))
        bridge, nested = evidence.bridge, evidence.nested
        modes = run.model.layout.assign_modes(run.parameters.transform_unit_points(bridge.unit))
        weights = np.bincount(modes, minlength=3) / len(modes)
        record = {
            "ln_z": bridge.ln_z,
            "ln_z_err": bridge.ln_z_err,
            "nested": nested.ln_z,
            "nested_err": nested.ln_z_err,
            "modes": weights.tolist(),
            "effective_samples": bridge.effective_size,
            "attempts": evidence.attempt_count,
            "evaluations": evidence.evaluation_count.total,
            "cpu_seconds": time.process_time() - start,
        }
        with write_atomically(path) as temporary:
            temporary.write_text(json.dumps(record))
    return json.loads(path.read_text())


def compare_with_reference(spectrum: str, runs: list[dict], reference: dict) -> tuple:
    """Print one model's rows. Return the variance ratio and the bias of ln Z, and then those of each mode's mass."""
    columns = {key: np.array([run[key] for run in runs]) for key in reference}
    ln_z, error, nested = columns["ln_z"], columns["ln_z_err"], columns["nested"] - reference["ln_z"]
    bias, bias_err = (
        ln_z.mean() - reference["ln_z"],
        np.hypot(ln_z.std(ddof=1) / np.sqrt(len(runs)), reference["ln_z_err"]),
    )
    print(
        f"{spectrum}: reference {reference['ln_z']:.4f} +- {reference['ln_z_err']:.4f}; "
        f"bias {bias:+.4f} +- {bias_err:.4f}; "
        f"scatter {ln_z.std(ddof=1):.4f}, stated {np.sqrt(np.mean(error**2)):.4f}; "
        f"{columns['cpu_seconds'].mean():.1f} s, {columns['evaluations'].mean():,.0f} evaluations, "
        f"{np.sum(columns['attempts'] > 1)} second attempts\n"
        f"  nested estimate {nested.mean():+.2f}, scatter {nested.std(ddof=1):.2f}, "
        f"stated {columns['nested_err'].mean():.2f}"
    )
    ratios, pulls = [], []
    for mode, (weights, expected) in enumerate(zip(columns["modes"].T, reference["modes"], strict=True)):
        if 0 < expected < 1:
            stated = np.sqrt(np.mean(expected * (1 - expected) / columns["effective_samples"]))
            reference_err, scatter = (
                np.sqrt(expected * (1 - expected) / reference["effective_samples"]),
                weights.std(ddof=1),
            )
            ratios.append((scatter / stated) ** 2)
            pulls.append((weights.mean() - expected) / np.hypot(scatter / np.sqrt(len(runs)), reference_err))
            print(
                f"  mode {mode}: reference {expected:.2%} +- {reference_err:.2%}; mean {weights.mean():.2%}, "
                f"scatter {scatter:.2%}, stated {stated:.2%}"
            )
    return ln_z.var(ddof=1) / np.mean(error**2), bias, ratios, pulls


def print_pooled_ratio(title: str, variances: list[float]) -> None:
    ratio = np.sqrt(np.mean(variances))
    print(f"{title}, over the stated error, pooled: {ratio:.2f} {format_status(0.7 <= ratio <= 1.3)}", flush=True)


def main(pool: parallel.Pool) -> None:
    tasks = [(spectrum, seed) for seed in (*SEEDS[:2], REFERENCE_SEED, *SEEDS[2:]) for spectrum in SPECTRA]
    records = dict(zip(tasks, pool.map(load_or_sample, arguments.output / "calibration", tasks), strict=True))
    rows = [
        compare_with_reference(name, [records[name, seed] for seed in SEEDS], records[name, REFERENCE_SEED])
        for name in SPECTRA
    ]
    print_pooled_ratio("scatter of ln Z", [row[0] for row in rows])
    print_pooled_ratio("scatter of the modes' weights", [ratio for row in rows for ratio in row[2]])
    bias, pull = max(abs(row[1]) for row in rows), max(abs(pull) for row in rows for pull in row[3])
    print(
        f"largest bias: {bias:.4f} in ln Z {format_status(bias <= 0.1)}; {pull:.1f} sigma in a weight "
        f"{format_status(pull <= 3)}"
    )
    pulls = []
    for spectrum in SPECTRA:
        first, second = (
            make_planck_analysis(spectrum, sampler={"seed": seed}).run_on_pool(
                pool, arguments.output / ("TT" if seed == 1 else f"TT-{seed}") / spectrum
            )
            for seed in VERIFIED_SEEDS
        )
        pulls.append((first.ln_z - second.ln_z) / np.hypot(first.ln_z_err, second.ln_z_err))
        print(f"verified {first.headline} and {second.ln_z:.3f} +- {second.ln_z_err:.3f}", flush=True)
    print(f"verified pairs differ by {np.sqrt(np.mean(np.square(pulls))):.2f} of their stated error, rms")


if __name__ == "__main__":
    arguments = parse_arguments(__doc__)
    parallel.run(main, arguments.processes)
