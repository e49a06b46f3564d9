"""ln L from a reused CLASS solve against whole CLASS runs, over finished posteriors on Planck, and the time of each.

Each cosmology is a posterior sample of the first run. At each, every run contributes the P(k) of one random sample and
that of its most sharply kinked sample, among the samples whose cosmologies are nearest.

python benchmarks/reused_solve.py out/ladder/runs/LS_3 out/ladder/runs/CS_4
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
from planck import format_status, make_planck_analysis

from knotsky_hpc import Result, Samples
from knotsky_hpc.foundations.parallel.resources import limit_threads
from knotsky_hpc.foundations.storage.serialisation import encode_state
from knotsky_hpc.primordial.parametric import repeat_grid
from knotsky_hpc.theory.boltzmann.solver import COSMOLOGY_NAMES
from knotsky_hpc.theory.reusable_solve import compute_reused_spectra, solve_reusable

BATCH_SIZE, SAMPLE_COUNT, NEIGHBOUR_COUNT = 32, 4000, 400
KINK_LNK, KINK_STEP = np.linspace(np.log(2e-4), np.log(0.3), 1000, retstep=True)


def measure_cpu_time(function, *arguments):
    """Return the function's result, and its CPU time in seconds."""
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def load_posterior(directory: Path, rng: np.random.Generator):
    """Return a finished run's model, and equally weighted samples of shape (parameter_count, SAMPLE_COUNT)."""
    analysis = make_planck_analysis(Result.load(directory).configuration["model"]["spectrum"])
    samples = Samples.load(directory)
    rows = rng.choice(len(samples.posterior.weights), SAMPLE_COUNT, p=samples.posterior.weights)
    points = np.column_stack([samples[name][rows] for name in analysis.names])
    return analysis.model, analysis.parameters.insert_fixed_values(points)


def select_neighbours(values: np.ndarray, cosmology: np.ndarray) -> np.ndarray:
    """Return the samples that are nearest to `cosmology`, with it in place of their own."""
    rows = slice(len(cosmology))
    offsets = np.linalg.solve(np.linalg.cholesky(np.cov(values[rows])), values[rows] - cosmology[:, None])
    neighbours = values[:, np.argsort((offsets**2).sum(axis=0))[:NEIGHBOUR_COUNT]]
    neighbours[rows] = cosmology[:, None]
    return neighbours


def compute_reused_ln_l(model, solve, values: np.ndarray) -> np.ndarray:
    """Return ln L of a batch, by the data's own code."""
    spectra = compute_reused_spectra(model.theory, solve, model.layout.get_log_power(values), values.shape[1])
    ln_l = []
    for index, point in enumerate(values.T):
        point_spectra = {name: batch[index] for name, batch in spectra.items()}
        ln_l.append(model.data.compute_exact_ln_l(point_spectra, model.exact.compute_named_values(point)).sum())
    return np.array(ln_l)


def main(arguments: argparse.Namespace) -> None:
    rng = np.random.default_rng(0)
    posteriors = {directory.name: load_posterior(directory, rng) for directory in arguments.runs}
    first_model, first_values = next(iter(posteriors.values()))
    differences, whole_seconds, solve_seconds, reused_seconds = [], [], [], []
    for cosmology in first_values[: len(COSMOLOGY_NAMES), : arguments.cosmologies].T:
        named_cosmology = dict(zip(COSMOLOGY_NAMES, cosmology, strict=True))
        solve, seconds = measure_cpu_time(solve_reusable, first_model.theory, named_cosmology)
        solve_seconds.append(seconds)
        for name, (model, values) in posteriors.items():
            neighbours = select_neighbours(values, cosmology)
            log_power = model.layout.get_log_power(neighbours)(repeat_grid(KINK_LNK, NEIGHBOUR_COUNT))
            kinks = np.abs(np.diff(log_power, 2, axis=0)).max(axis=0) / KINK_STEP
            indices = np.array([kinks.argmax(), *rng.choice(NEIGHBOUR_COUNT, BATCH_SIZE - 1)])
            ln_l, seconds = measure_cpu_time(partial(compute_reused_ln_l, model, solve), neighbours[:, indices])
            reused_seconds.append(seconds / BATCH_SIZE)
            for index, reused in zip(indices[:2], ln_l, strict=False):
                whole, seconds = measure_cpu_time(model.exact.evaluate, neighbours[:, index])
                differences.append(reused - whole.ln_l)
                whole_seconds.append(seconds)
                print(
                    f"{name}: change of slope {kinks[index]:6.2f}, ln L {whole.ln_l:.2f}, error {differences[-1]:+.1e}"
                )
    rms, whole = np.sqrt(np.mean(np.square(differences))), np.median(whole_seconds)
    speedup = whole / np.median(reused_seconds)
    print(
        f"ln L over {len(differences)} points: {rms:.1e} rms, at most {np.abs(differences).max():.1e} "
        f"{format_status(rms <= 0.01)}\n"
        f"T = {whole:.2f} s. A solve takes {np.median(solve_seconds) / whole:.2f} T and "
        f"{len(encode_state(solve)) / 1e6:.1f} MB\n"
        f"an exact likelihood in batches of {BATCH_SIZE}: T / {speedup:.0f} {format_status(speedup >= 250)}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="+", help="output directories of runs on the default Planck data")
    parser.add_argument("--cosmologies", type=int, default=3)
    with limit_threads():
        main(parser.parse_args())
