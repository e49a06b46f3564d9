"""Test a map's two likelihoods for bias, correct errors and independence, on many realisations of one spectrum.

    python benchmarks/maps/bias.py CACHE_DIRECTORY [REALISATION_COUNT PIXEL_REALISATION_COUNT]

A score is d ln L / d ln(amplitude) at the truth, divided by its expected rms. It should have mean 0 and rms 1.
"""

import sys
from pathlib import Path

import numpy as np
from trials import NSIDE_128_SKY

from knotsky_hpc.config.maps import SimulatedMapSettings
from knotsky_hpc.datasets.maps.source import build_map_likelihoods
from knotsky_hpc.datasets.truth import compute_true_spectra

cache_directory = Path(sys.argv[1])
realisation_count, pixel_realisation_count = map(int, sys.argv[2:]) if sys.argv[2:] else (400, 100)
LN_AMPLITUDE_STEP = 0.02
BAND_LIMIT = 3 * NSIDE_128_SKY["nside"] - 1
ELL = np.arange(BAND_LIMIT + 1)


def compute_score(likelihood, D_l: np.ndarray, is_scaled: np.ndarray) -> float:
    """Return the normalised score, by central differences, of the amplitude of the multipoles `is_scaled`."""
    factors = np.exp(np.outer([-LN_AMPLITUDE_STEP, 0, LN_AMPLITUDE_STEP], is_scaled))
    low, middle, high = likelihood(likelihood.windows({"tt": D_l * factors}), {})
    return (high - low) / 2 / np.sqrt(2 * middle - high - low)


for hemisphere in ("north", "full"):
    pulls, chi2, master_scores, pixel_scores = [], [], [], []
    for seed in range(realisation_count):
        lmin = 2 if seed < pixel_realisation_count else 31
        overrides = {"seed": seed, "noise_seed": seed, "lmin": lmin, "hemisphere": hemisphere}
        entry = SimulatedMapSettings.model_validate(NSIDE_128_SKY | overrides)
        *pixel_likelihoods, master = build_map_likelihoods(entry, cache_directory).values()
        truth = compute_true_spectra(entry.truth, BAND_LIMIT)
        D_l, data, mean = truth["tt"], master.measured, master.predict_bandpowers(truth, {})
        pulls.append((data.value - mean) / (mean + data.noise) * (data.fiducial + data.noise) / master.errors)
        chi2.append(-2 * master.exact(truth, {}))
        master_scores.append(compute_score(master, D_l, ELL > 0))
        pixel_scores += [[compute_score(pixels, D_l, ell < ELL) for ell in (0, 20)] for pixels in pixel_likelihoods]
    pulls, pixel_scores = np.array(pulls), np.array(pixel_scores)
    print(
        f"\n{hemisphere}: {realisation_count} realisations; standard error {realisation_count**-0.5:.2f} of a mean, "
        f"and {(2 * realisation_count) ** -0.5:.2f} of an rms"
    )
    print("bandpower pulls, mean", pulls.mean(axis=0).round(2), "rms", pulls.std(axis=0).round(2), sep="\n")
    print(f"mean chi-squared {np.mean(chi2):.2f} for {pulls.shape[1]} bins")
    print(f"MASTER score: mean {np.mean(master_scores):+.3f}, rms {np.std(master_scores):.3f}")
    if pixel_realisation_count:
        print(f"{pixel_realisation_count} realisations, pixel scores of all multipoles and of l > 20:", end=" ")
        print("mean", pixel_scores.mean(axis=0).round(2), "rms", pixel_scores.std(axis=0).round(2))
        correlations = np.corrcoef(pulls[: len(pixel_scores), 0], pixel_scores.T)[0, 1:]
        print("their correlation with the first bandpower:", correlations.round(2), flush=True)
