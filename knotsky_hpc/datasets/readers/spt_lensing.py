"""Read SPT-3G D1 lensing from the global minimum-variance quadratic estimator (Omori, Wu et al. 2026)."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import combinations, product
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from knotsky_hpc.datasets.readers.components import (
    CONVERGENCE_TO_POTENTIAL,
    apply_hartlap_correction,
    build_lensing_bandpowers,
)
from knotsky_hpc.datasets.readers.text_files import ChecksummedReader, stack_padded, validate_covariance
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.priors import Normal
from knotsky_hpc.foundations.windows import Spectra, Windows
from knotsky_hpc.likelihoods.gaussian import GaussianBandpowers, Term, gaussian, invert_cholesky

_PRIORS = {
    "T_cal_lens": Normal(0.999107, 0.002685),
    "E_cal_lens": Normal(1.007472, 0.004001),
    "A_tsz_lens": Normal(0.9782, 0.0223),
    "A_cib150_lens": Normal(0.9732, 0.0027),
    "A_cib220_lens": Normal(0.9998, 0.0024),
    "A_radio90_lens": Normal(0.963, 0.0084),
    "A_radio150_lens": Normal(0.9502, 0.018),
}
# The inputs of the response that follow the two calibrations: four beam modes and three polarised sidelobe fractions.
_FIXED_BEAM_INPUTS = (0, 0, 0, 0, 0.53562725, 0.68532188, 0.65800580)
_BAND_COUNT, _SIMULATION_COUNT = 17, 498
# By spectrum, the column of its linear correction and the last multipole of the sum. The weights of BB are zero.
_CORRECTIONS = {"tt": (0, 3500), "te": (1, 3000), "ee": (2, 3000), "pp": (4, 3500)}
_RESPONSE_SHA256 = "00e537a6f3c21118cf9a1092cd685c14df255842b33605cb496a36c67b269c39"
_KERNEL_JITTER = 1e-6


def read_spt3g_d1_lensing(path: Path, files: ChecksummedReader) -> GaussianBandpowers:
    """Read the likelihood in its form for use with CMB spectra.

    It is Gaussian about R(p) W C^kk + sum_X (M^X D^X - fiducial^X), with the windows W and the linear corrections M for
    X = TT, TE, EE and kk. The response R of each band to the calibrations and foregrounds p is the mean of a published
    Gaussian process. `exact` evaluates that. The batched form uses a polynomial fit to it about the priors' means.

    Parameters
    ----------
    path
        The bandpower file, in the directory GMV (global minimum variance).
    files
        The reader that accumulates the checksum.

    Returns
    -------
    The likelihood of 17 bandpowers of [L(L+1)]^2 C_L^phiphi / 2 pi.
    """
    directory, convergence = path.parent, files.read_matrix(path, _BAND_COUNT)
    covariance_path = directory / "SPT3G_D1_KK_GMV_cov_noCMBmarg.txt"
    covariance = validate_covariance(files.read_matrix(covariance_path, _BAND_COUNT, _BAND_COUNT), covariance_path)
    covariance = apply_hartlap_correction(covariance, _SIMULATION_COUNT) * CONVERGENCE_TO_POTENTIAL**2
    bins = files.read_window(directory / "windows/kk_window_functions.txt", _BAND_COUNT)[:, :3000]
    bandpowers = build_lensing_bandpowers(bins, convergence, covariance)

    paths = [directory / f"linear_corrections/window_{index}.txt" for index in range(_BAND_COUNT)]
    matrices = stack_padded([files.read_window(each, 5) for each in paths])
    corrections = Windows(
        {
            name: matrices[:, column, : lmax + 1] * (1 if name == "pp" else CONVERGENCE_TO_POTENTIAL)
            for name, (column, lmax) in _CORRECTIONS.items()
        }
    )
    fiducial = files.read_matrix(directory / "linear_corrections/fiducial_correction.txt", _BAND_COUNT, 5)
    offset = -CONVERGENCE_TO_POTENTIAL * fiducial.sum(axis=1)

    stored = np.load(io.BytesIO(files.read_bytes(directory / "emulator/emul_deb_qmv_v4.npz", _RESPONSE_SHA256)))
    responses = [_BandResponse.from_arrays(stored, index) for index in range(_BAND_COUNT)]
    terms = [Term(Windows({"pp": bins * factors[:, None]}), powers) for powers, factors in _fit_polynomial(responses)]
    whitener = invert_cholesky(np.linalg.cholesky(covariance))
    reference = partial(
        _compute_exact_ln_l, responses, Windows({"pp": bins}), corrections, bandpowers.value - offset, whitener
    )
    terms += [Term(corrections), Term(offset)]
    return gaussian(bandpowers, covariance, terms, _PRIORS, role="alternate", reference=reference)


@dataclass(frozen=True, eq=False)
class _BandResponse:
    """The mean of one band's Gaussian process: mean + k((inputs - centre) / lengths, nodes) @ weights."""

    centre: Array
    lengths: Array
    nodes: Array
    weights: Array
    mean: float

    @classmethod
    def from_arrays(cls, stored: Mapping[str, Array], index: int) -> _BandResponse:
        nodes = stored[f"X{index}"] / stored[f"len{index}"]
        noise_ratio = (stored[f"noise{index}"] ** 2 + _KERNEL_JITTER) / stored[f"var{index}"]
        kernel = _compute_matern_kernel(nodes, nodes) + noise_ratio * np.eye(len(nodes))
        weights = np.linalg.solve(kernel, stored[f"y{index}"][:, 0]) * stored[f"y{index}_scaler_scale"]
        lengths = stored["x_scaler_scale"] * stored[f"len{index}"]
        return cls(stored["x_scaler_mean"], lengths, nodes, weights, stored[f"y{index}_scaler_mean"].item())

    def __call__(self, points: Array) -> Array:
        """Return R (point_count,) at `points` (point_count, 7), whose columns are in the order of `_PRIORS`."""
        inputs = np.hstack([points[:, :2], np.tile(_FIXED_BEAM_INPUTS, (len(points), 1)), points[:, 2:]])
        return self.mean + _compute_matern_kernel((inputs - self.centre) / self.lengths, self.nodes) @ self.weights


def _compute_matern_kernel(first: Array, second: Array) -> Array:
    """Return the Matern 5/2 correlation between the rows of `first` and those of `second`."""
    distance = np.sqrt(5) * cdist(first, second)
    return np.asarray((1 + distance + distance**2 / 3) * np.exp(-distance))


def _fit_polynomial(responses: list[_BandResponse]) -> list[tuple[dict[str, int], Array]]:
    """Return the powers and coefficients (band_count,) of each monomial of a quadratic fit to R.

    It has cross terms only among the calibrations and A_tsz_lens. The points lie within 2 sigma of the priors' means.
    """
    means, sds = np.array([(prior.mean, prior.sd) for prior in _PRIORS.values()]).T
    foreground_steps = np.vstack([np.zeros(5), np.eye(5), -np.eye(5)])
    steps = np.array([[t, e, *others] for t, e, others in product((-1, 0, 1), (-1, 0, 1), foreground_steps)])
    points = means + 2 * sds * steps
    linear = np.eye(len(_PRIORS), dtype=int)
    cross_terms = [first + second for first, second in combinations(linear[:3], 2)]
    exponents = np.vstack([0 * linear[0], linear, 2 * linear, cross_terms])
    design = (points[:, None] ** exponents).prod(axis=2)
    coefficients = np.linalg.lstsq(design, np.column_stack([response(points) for response in responses]))[0]
    powers = [{name: power for name, power in zip(_PRIORS, row, strict=True) if power} for row in exponents.tolist()]
    return list(zip(powers, coefficients, strict=True))


@np.errstate(all="ignore")
def _compute_exact_ln_l(
    responses: list[_BandResponse],
    bins: Windows,
    corrections: Windows,
    data: Array,
    whitener: Array,
    spectra: Spectra,
    nuisance: Mapping[str, float],
) -> float:
    point = np.array([[nuisance[name] for name in _PRIORS]])
    model = np.concatenate([response(point) for response in responses]) * bins(spectra) + corrections(spectra)
    chi2 = float(np.sum((whitener @ (data - model)) ** 2))
    return -chi2 / 2 if np.isfinite(chi2) else -np.inf
