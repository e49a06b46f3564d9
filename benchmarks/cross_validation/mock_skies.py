"""Whether cross-validation tells a power law from a bent spectrum, on 20 Planck-like realisations of each.

A spline is stiff with at most 3 effective degrees of freedom, one more than a straight line, and soft with at least 4.
The bend is the index over k = 0.045-0.15 less that over 0.005-0.02. It is recovered if the best fit to the whole sky,
at the chosen penalty, has it within 3 sigma of the truth and more than 3 sigma from zero.
"""

import argparse
import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from knotsky_hpc import Analysis
from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.model.fitting.laplace import fit_laplace_approximation

MAX_STIFF_DOF, MIN_SOFT_DOF, REALISATION_COUNT = 3.0, 4.0, 20
CHORD_LNK = np.log([0.005, 0.02, 0.045, 0.15])
# The index falls from 1.05 to 0.85 at k = 0.03. No cubic spline represents this kink exactly.
KINK_LNK, TRUE_BEND = math.log(0.03), -0.2
BENT_PARAMETERS = {
    "lnk_1": KINK_LNK,
    "A_0": 3.06 - 0.05 * (KINK_LNK - math.log(1e-6)),
    "A_1": 3.06,
    "A_2": 3.06 + 0.15 * KINK_LNK,
}
TRUTHS = {"power law": ({}, 101), "bent": ({"spectrum": "LS_1", "parameters": BENT_PARAMETERS}, 201)}


def measure_realisation(truth: dict, seed: int, directory: Path) -> dict[str, float]:
    sky = {"name": "mock", "seed": seed, "truth": truth}
    analysis = Analysis({"model": {"spectrum": "smoothing_spline"}, "data": {"likelihoods": [sky]}})
    selection, model = (
        analysis.penalty_search.select_penalty(
            directory / "cache", CheckpointedExecutor(parallel.create_serial_pool())
        ),
        analysis.model,
    )
    fit = fit_laplace_approximation(replace(model, spectrum=replace(model.spectrum, penalty=selection.penalty)))
    knots = model.layout.spectrum_rows
    values = fit.values[knots, None] + 1e-5 * np.eye(knots.stop - knots.start + 1)[1:]
    slopes = np.diff(model.spectrum(values, np.repeat(CHORD_LNK[:, None], values.shape[1], axis=1)), axis=0)
    bends = slopes[2] / (CHORD_LNK[3] - CHORD_LNK[2]) - slopes[0] / (CHORD_LNK[1] - CHORD_LNK[0])
    gradient = (bends[1:] - bends[0]) / 1e-5
    return {
        "best": selection.get_score(selection.best_penalty).degrees_of_freedom,
        "chosen": selection.get_score(selection.penalty).degrees_of_freedom,
        "bend": bends[0],
        "error": math.sqrt(gradient @ fit.covariance[knots, knots] @ gradient),
    }


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("-o", "--output", type=Path, default=Path("out/mock_skies"), help="finished work is reused")
output = parser.parse_args().output
for name, (truth, first_seed) in TRUTHS.items():
    realisations = []
    for seed in range(first_seed, first_seed + REALISATION_COUNT):
        if not (path := output / f"{seed}.json").exists():
            path.write_text(json.dumps(measure_realisation(truth, seed, output)))
        realisations.append(json.loads(path.read_text()))
    best, chosen, bend, error = np.array([list(sky.values()) for sky in realisations]).T
    print(f"{name}: degrees of freedom at the best score {np.sort(best).round(1)}")
    for label, dof in (("best score", best), ("chosen penalty", chosen)):
        print(
            f"  {label}: {(dof <= MAX_STIFF_DOF).sum()} stiff, {(dof >= MIN_SOFT_DOF).sum()} soft, of "
            f"{REALISATION_COUNT}"
        )
    is_detected = np.abs(bend) > 3 * error
    print(
        f"  bend {bend.mean():+.3f}, scatter {bend.std(ddof=1):.3f}, error {error.mean():.3f}; "
        f"detected in {is_detected.sum()}"
    )
    if truth:
        print(f"  recovered in {(is_detected & (np.abs(bend - TRUE_BEND) < 3 * error)).sum()}", flush=True)
