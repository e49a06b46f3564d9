"""Sensitivity of Table 2 of Knotted Sky I: best fits to the mean spectrum of Eq. 4.1, with one change at a time.

    python benchmarks/maps/feature_forecast.py

It uses no map and no sampler. Delta ln L is the maximum ln L less that of LS_0, and ln B is about 4 to 7 lower for
each knot that the data constrain. "peak" and "trough" are LS_1's two modes.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from knotsky_hpc.foundations.windows import Windows
from knotsky_hpc.likelihoods.maps.fiducial import gaussianise_ratio
from knotsky_hpc.primordial.knots import KnotSpline
from knotsky_hpc.primordial.parametric import MODULATED
from knotsky_hpc.sky.beams import compute_gaussian_beam
from knotsky_hpc.sky.healpix import ARCMIN
from knotsky_hpc.theory.coordinates import TAU_ROW
from knotsky_hpc.theory.emulator.projection import project_emulator
from knotsky_hpc.theory.emulator.table import load_emulator

# The cosmology is omega_b, omega_cdm, h and tau. In a point, the knots' ln k and then their amplitudes follow it.
TRUE_COSMOLOGY = np.array([0.022032, 0.12038, 0.6704, 0.0925])
COSMOLOGY_LOW, COSMOLOGY_HIGH = (0.02, 0.1, 0.55, 0.02), (0.025, 0.2, 0.85, 0.2)
EDGES, ELL = np.r_[2:31, 31:1752:20], np.arange(1751)
BINS = ((EDGES[:-1, None] <= ELL) & (EDGES[1:, None] > ELL)) / np.diff(EDGES)[:, None]
MODE_COUNTS, BIN_CENTRES = np.diff(EDGES**2), BINS @ ELL
theory = project_emulator(
    load_emulator(),
    Windows({"tt": BINS}),
    750 * np.sqrt(2 / MODE_COUNTS),
    COSMOLOGY_LOW,
    COSMOLOGY_HIGH,
    True,
    np.float64,
)


@dataclass(frozen=True)
class ForecastCase:
    """The noise in uK arcmin, the sky coverage, the prior and the likelihood of one forecast."""

    noise: float = 30
    lmax: int = 1750
    f_sky: float = 0.68
    A_max: float = 4
    determinant: bool = True
    """Whether ln L above l = 30 includes the determinant of its model-dependent covariance."""
    blur: float = 0
    """The FWHM in arcmin of smoothing that is in the data and not in the model."""

    def find_best_fit(self, A_mod: float, *k: float) -> tuple[float, np.ndarray]:
        """Return the maximum ln L and its parameters, for knots that start at `k`, in 1/Mpc."""
        truth, knots = np.array([[3.098018], [0.9619], [A_mod], [0.01]]), KnotSpline(len(k), False)
        signal = theory(TRUE_COSMOLOGY[:, None], lambda lnk: MODULATED(truth, lnk))[:, 0]
        # The beam of 5 arcmin and the pixel window of Nside 2048 make 5.14.
        noise = BINS @ ((self.noise * ARCMIN / compute_gaussian_beam(5.14, 1750)) ** 2 * ELL * (ELL + 1) / (2 * np.pi))
        data, is_used = signal * (BINS @ compute_gaussian_beam(self.blur, 1750) ** 2) + noise, self.lmax > BIN_CENTRES
        inverse_errors, is_high_ell = (
            np.sqrt(MODE_COUNTS * self.f_sky * is_used / 2)[:, None],
            (is_used & (BIN_CENTRES > 30))[:, None],
        )

        def compute_residuals(points: np.ndarray) -> np.ndarray:
            cosmology, knot_values = np.vsplit(points, [len(TRUE_COSMOLOGY)])
            ratio = data[:, None] / (theory(cosmology, lambda lnk: knots(knot_values.copy(), lnk)) + noise[:, None])
            tau_pull = (cosmology[TAU_ROW] - 0.0851) / 0.014
            if self.determinant:
                return np.vstack([inverse_errors * gaussianise_ratio(ratio), tau_pull])
            # The paper's code is unbinned, and each multipole's scatter adds ratio^2 to the mean of its chi-squared.
            scatter = np.sqrt(np.diff(EDGES))[:, None] * is_high_ell * ratio
            return np.vstack(
                [inverse_errors * np.where(is_high_ell, ratio - 1, gaussianise_ratio(ratio)), scatter, tau_pull]
            )

        low, high = (
            np.r_[COSMOLOGY_LOW, [-13] * len(k), [-2] * (len(k) + 2)],
            np.r_[COSMOLOGY_HIGH, [0] * len(k), [self.A_max] * (len(k) + 2)],
        )
        steps = np.diag(high - low) * 1e-4
        solution = least_squares(
            lambda point: compute_residuals(point[:, None])[:, 0],
            np.r_[TRUE_COSMOLOGY, np.log(k), 2.87 - 0.06 * np.log([1e-6, *k, 1])],
            lambda point: (
                (compute_residuals(point[:, None] + steps) - compute_residuals(point[:, None] - steps))
                / 2
                / np.diag(steps)
            ),
            (low, high),
            x_scale="jac",
            ftol=1e-6,
        )
        return -solution.cost, solution.x


CASES = {
    "as the example": ForecastCase(),
    "no determinant": ForecastCase(determinant=False),
    "noise 100": ForecastCase(noise=100),
    "the whole sky": ForecastCase(f_sky=1),
    "lmax 1250": ForecastCase(lmax=1250),
    "A up to 6": ForecastCase(A_max=6),
    **{f"blur {blur}": ForecastCase(blur=blur) for blur in (0.85, 1.05, 1.2)},
    **{f"blur {blur}, no determinant": ForecastCase(blur=blur, determinant=False) for blur in (0.85, 1.05)},
}
for name, case in CASES.items():
    for A_mod in (1, 3):
        (baseline_ln_l, baseline_point), *modes = (
            case.find_best_fit(A_mod, *k) for k in ((), (0.01,), (0.1,), (0.012, 0.09))
        )
        peak, trough, ls_2 = (
            f"{ln_l - baseline_ln_l:5.1f} at k = {np.exp(point[len(TRUE_COSMOLOGY)]):.3f}" for ln_l, point in modes
        )
        *_, first_amplitude, last_amplitude = baseline_point
        n_s = 1 + (last_amplitude - first_amplitude) / np.log(1e6)
        print(f"{name:26} A_mod {A_mod}: n_s {n_s:.3f}; delta ln L: peak {peak}, trough {trough}, LS_2 {ls_2[:5]}")
