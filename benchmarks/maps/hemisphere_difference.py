"""The error from treating the hemispheres of examples/asymmetry.toml as independent, measured on simulated maps.

    python benchmarks/maps/hemisphere_difference.py [REALISATION_COUNT]

Near a power law, a hemisphere's ln L is quadratic in the dA, with a score s that depends on the map and a Fisher matrix
F that does not. The product of the two likelihoods assumes that s_north - s_south has the covariance F_north + F_south.
This script measures that covariance, and recomputes the Bayes factor with it. It also measures the response to an
injected asymmetry.
"""

import sys

import numpy as np
from scipy.stats import multivariate_normal
from trials import load_example

from knotsky_hpc.config.maps import MAX_PIXEL_ELL
from knotsky_hpc.datasets.maps.asymmetry import interpolate_difference
from knotsky_hpc.datasets.maps.inputs import create_map_input
from knotsky_hpc.datasets.maps.masks import compute_pole
from knotsky_hpc.datasets.truth import PLANCK_BEST_FIT, compute_fiducial_tt
from knotsky_hpc.likelihoods.maps.estimation import compute_bin_edges
from knotsky_hpc.sky import degrade
from knotsky_hpc.sky.apodise import apodise_mask
from knotsky_hpc.sky.dipole import remove_dipole
from knotsky_hpc.sky.healpix import compute_dl_per_cl
from knotsky_hpc.sky.master import MaskSpectra, MasterEstimator, compute_pseudo_spectrum
from knotsky_hpc.sky.simulate import simulate_asymmetric_sky, simulate_gaussian_sky
from knotsky_hpc.theory.emulator.evaluation import emulate_spectra

REALISATION_COUNT = int(sys.argv[1]) if sys.argv[1:] else 1000
INJECTION_COUNT, INJECTED_DA = min(50, REALISATION_COUNT), 0.1
PRIOR_WIDTHS = (0.03, 0.1, 0.3)
NSIDE = 128
ELL_COUNT, PIXEL_ELL_COUNT = 3 * NSIDE, 3 * degrade.NSIDE
FIRST_SEED = 2

analysis = load_example("asymmetry", {"model.spectrum": "power_law"})
(entry,), model, D_l = analysis.settings.data.likelihoods, analysis.model, compute_fiducial_tt()[:ELL_COUNT]
k = entry.difference.k


def compute_log_derivatives(step: float = 0.05) -> np.ndarray:
    """Return d ln D_l / dA at each node, of shape (node_count, ELL_COUNT), by central differences."""
    points = np.repeat([[PLANCK_BEST_FIT[name]] for name in model.parameters.priors], len(k), axis=1)
    cosmology, log_power = model.layout.compute_cosmology(points), model.layout.get_log_power(points)

    def emulate_tt(offsets: np.ndarray) -> np.ndarray:
        spectra = emulate_spectra(
            model.theory.emulator, cosmology, lambda lnk: log_power(lnk) + interpolate_difference(k, offsets, lnk), True
        )
        return spectra["tt"][:, :ELL_COUNT]

    offsets = step * np.eye(len(k))
    return (emulate_tt(offsets) - emulate_tt(-offsets)) / (2 * step) / np.maximum(D_l, 1e-9)


LOG_DERIVATIVES = compute_log_derivatives()


class HemisphereEstimator:
    """The score and the Fisher matrix of a hemisphere's two likelihoods for the nodes' amplitudes, at Planck's fit."""

    def __init__(self, prefix: str) -> None:
        patch, map_input = entry.patches[prefix], create_map_input(entry.patches[prefix])
        self.mask, self.apodised_mask = map_input.mask, apodise_mask(map_input.mask, patch.apodisation)
        self.transfer, self.observed_map = map_input.transfer[:ELL_COUNT], map_input.build_observation().values

        measured = model.data.components[f"{prefix}.master"].measured
        edges = compute_bin_edges(*patch.master_range, None, self.transfer)
        self.lmax = edges[-1] - 1
        mask_spectra = MaskSpectra.from_mask(self.apodised_mask, self.lmax)
        master = MasterEstimator.from_mask_spectra(mask_spectra, self.transfer, edges)
        self.estimator = master.estimator[(edges[:-1] > MAX_PIXEL_ELL) & (edges[:-1] <= patch.lmax)]
        self.mean_bands = measured.windows @ D_l
        rescaling = measured.fiducial / self.mean_bands
        band_derivatives = measured.windows @ (LOG_DERIVATIVES * D_l).T * rescaling[:, None]
        weighted_derivatives = np.linalg.solve(measured.covariance, band_derivatives)
        self.band_weights = weighted_derivatives.T * rescaling

        data, low_D_l = model.data.components[f"{prefix}.pixels"].data, D_l[:PIXEL_ELL_COUNT]
        self.pixels, ell = data.pixels, np.arange(PIXEL_ELL_COUNT)
        whitened = data.whiten_vectors(low_D_l, np.hstack([np.eye(len(self.pixels)), data.compute_modes(low_D_l)]))[2]
        whitened_pixels, whitened_modes = np.hsplit(whitened, [len(self.pixels)])
        self.mode_projection, self.mode_gram = whitened_modes.T @ whitened_pixels, whitened_modes.T @ whitened_modes
        self.mode_weights = np.repeat(LOG_DERIVATIVES[:, ell] * (ell <= MAX_PIXEL_ELL), 2 * ell + 1, axis=1)

        pixel_fisher = self.mode_weights @ self.mode_gram**2 @ self.mode_weights.T / 2
        self.fisher = pixel_fisher + band_derivatives.T @ weighted_derivatives

    def compute_score(self, values: np.ndarray, degraded_values: np.ndarray) -> np.ndarray:
        """Return d ln L / dA (node_count,) for a map, given at its own resolution and at Nside 16."""
        modes = self.mode_projection @ degraded_values[self.pixels]
        pseudo_spectrum = compute_pseudo_spectrum(remove_dipole(values, self.mask > 0), self.apodised_mask, self.lmax)
        pixel_score = self.mode_weights @ (modes**2 - np.diag(self.mode_gram)) / 2
        return pixel_score + self.band_weights @ (self.estimator @ pseudo_spectrum - self.mean_bands)


north, south = HemisphereEstimator("map.north"), HemisphereEstimator("map.south")
C_l, smoothing_filter = D_l / compute_dl_per_cl(ELL_COUNT - 1), degrade.compute_smoothing_filter(NSIDE, north.transfer)


def compute_scores(values: np.ndarray, seed: int) -> np.ndarray:
    """Return the scores (2, node_count) of the north and the south. `seed` is that of the regularisation noise."""
    noise = np.random.default_rng([seed, degrade.NSIDE]).normal(size=12 * degrade.NSIDE**2)
    degraded_values = degrade.degrade_map(values, smoothing_filter) + noise
    return np.array([hemisphere.compute_score(values, degraded_values) for hemisphere in (north, south)])


def estimate_difference(scores: np.ndarray) -> np.ndarray:
    """Return the maximum-likelihood dA (..., node_count) from scores (..., 2, node_count), with the mean A free."""
    return np.linalg.solve(north.fisher, scores[..., 0, :].T).T - np.linalg.solve(south.fisher, scores[..., 1, :].T).T


def compute_log_bayes_factor(estimates: np.ndarray, covariance: np.ndarray, prior_width: float) -> np.ndarray:
    """Return ln B of a Gaussian prior on the dA against dA = 0, for Gaussian `estimates` (..., node_count)."""
    marginal_covariance = covariance + prior_width**2 * np.eye(len(k))
    return multivariate_normal.logpdf(estimates, cov=marginal_covariance) - multivariate_normal.logpdf(
        estimates, cov=covariance
    )


seeds = range(FIRST_SEED, FIRST_SEED + REALISATION_COUNT)
null_scores = np.array(
    [compute_scores(simulate_gaussian_sky(C_l * north.transfer**2, NSIDE, 0, seed), seed) for seed in seeds]
)
null_estimates = estimate_difference(null_scores)
observed_estimate = estimate_difference(compute_scores(north.observed_map, entry.noise_seed))
assumed_covariance = np.linalg.inv(north.fisher) + np.linalg.inv(south.fisher)
errors = np.sqrt(np.diag(assumed_covariance))
# The cross-covariance of the hemispheres' pixel scores has a closed form.
score_covariance = north.mode_weights @ (north.mode_gram @ south.mode_gram) ** 2 @ south.mode_weights.T / 2
cross_covariance = np.linalg.solve(north.fisher, np.linalg.solve(south.fisher, score_covariance.T).T)
analytic_covariance = assumed_covariance - cross_covariance - cross_covariance.T

print(f"{REALISATION_COUNT} realisations; nodes at k = {k}; errors of dA {errors.round(3)}", end="; ")
print(f"SMICA has {observed_estimate.round(3)}")
analytic_correlation = np.diag(score_covariance) / np.sqrt(np.diag(north.fisher * south.fisher))
simulated_correlation = np.diag(np.corrcoef(null_scores[:, 0].T, null_scores[:, 1].T), len(k))
print("correlation of the hemispheres' scores, analytic:", analytic_correlation.round(4))
print(f"  simulated (+- {REALISATION_COUNT**-0.5:.3f}):", simulated_correlation.round(3))
pulls = null_estimates / errors
print("pulls of dA: mean", pulls.mean(axis=0).round(3), end=" ")
print(f"rms {pulls.std(axis=0).round(3)} (+- {(2 * REALISATION_COUNT) ** -0.5:.3f})")
for width in PRIOR_WIDTHS:
    # Row 0 is SMICA, and the others are the null realisations.
    estimates = np.vstack([observed_estimate, null_estimates])
    ln_b = compute_log_bayes_factor(estimates, assumed_covariance, width)
    analytic_change = compute_log_bayes_factor(estimates, analytic_covariance, width) - ln_b
    simulated_change = compute_log_bayes_factor(observed_estimate, np.cov(null_estimates.T), width) - ln_b[0]
    print(
        f"width {width}: ln B of SMICA {ln_b[0]:+.2f}, which {np.mean(ln_b[1:] > ln_b[0]):.0%} of the realisations "
        f"exceed, and {np.mean(ln_b[1:] > 1):.1%} exceed 1. The analytic covariance changes SMICA's by "
        f"{analytic_change[0]:+.4f}, and any by at most {np.abs(analytic_change).max():.3f}; the simulated covariance "
        f"changes SMICA's by {simulated_change:+.3f}"
    )

pole, hemisphere_spectra = compute_pole(entry.axis, "galactic"), C_l * np.exp([[INJECTED_DA / 2], [-INJECTED_DA / 2]])
injected_scores = np.array(
    [
        compute_scores(simulate_asymmetric_sky(*hemisphere_spectra, pole, north.transfer, NSIDE, 0, seed), seed)
        for seed in seeds[:INJECTION_COUNT]
    ]
)
response = (estimate_difference(injected_scores) - null_estimates[:INJECTION_COUNT]) / INJECTED_DA
print("recovered fraction of an injected dA:", response.mean(axis=0).round(3), end=" +- ")
print((response.std(axis=0) / np.sqrt(INJECTION_COUNT)).round(3))
