"""Planck's multi-frequency high-l likelihood, plik (Planck 2018 V, A&A 641, A5)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.special import ndtr

from knotsky_hpc.foundations.arrays import Array, Indices, Mask
from knotsky_hpc.foundations.priors import Prior
from knotsky_hpc.foundations.windows import Spectra, Windows
from knotsky_hpc.likelihoods.batches import evaluate_single_point, to_band_major, to_single_point_batch
from knotsky_hpc.likelihoods.gaussian import GaussianBandpowers
from knotsky_hpc.likelihoods.interface import (
    Bandpowers,
    ConditionalLikelihood,
    CrossValidationRole,
    ReferenceLikelihood,
)

SZ_CIB_PARAMETERS = ("xi_sz_cib", "A_sz", "A_cib_217")
"""The template of the SZ-CIB correlation has the amplitude xi_sz_cib sqrt(A_sz A_cib_217)."""

ROWS_KEY = "rows"
"""The name under which `Plik.data` reads the predicted rows, in place of a spectrum."""

_SZ_PRIOR_SLOPE, _SZ_PRIOR_MEAN, _SZ_PRIOR_SD = 1.6, 9.5, 3
_MAX_SZ_AMPLITUDE = 10.0


@dataclass(frozen=True, eq=False)
class Plik:
    """A `PartitionableLikelihood` that is Gaussian in the *rows*: the bins of each frequency cross-spectrum.

    The prediction for row r is prod_c(c ** gains[c][r]) (D[bin_of_row[r]] + sum_t amplitude_t templates[r, t]), where
    c runs over the calibration parameters and D is the binned CMB spectrum.

    Attributes
    ----------
    windows
        The bins of the CMB spectra, as means of D_l.
    bin_of_row
        Shape (row_count,): indices into the bands of `windows`.
    gains
        The exponents of each calibration parameter, of shape (row_count,).
    amplitudes
        The names of the parameters that multiply a template.
    templates
        Shape (row_count, len(amplitudes) + 2), in uK^2: those of `amplitudes`, the SZ-CIB correlation, and a constant.
    spectral_indices
        The values of the foregrounds' spectral indices at which `templates` are valid.
    compute_foregrounds
        Returns the calibrated foregrounds of one point, of shape (row_count,), in clik's units. This slow function
        replaces `templates` at other spectral indices.
    scale
        Shape (row_count,): the factor from clik's binned C_l to binned D_l.
    data
        The Gaussian likelihood of the predicted rows.
    reference
        The code that `exact` calls. It is None if the data have been cut or simulated.
    sz_prior
        Whether ln L includes `compute_ln_sz_prior`.
    """

    windows: Windows
    errors: Array
    nuisance: Mapping[str, Prior]
    bin_of_row: Indices
    gains: Mapping[str, Array]
    amplitudes: tuple[str, ...]
    templates: Array
    spectral_indices: Mapping[str, float]
    compute_foregrounds: Callable[[Mapping[str, float]], Array]
    scale: Array
    data: GaussianBandpowers
    reference: ReferenceLikelihood | None
    sz_prior: bool = False
    role: CrossValidationRole = "bands"

    @property
    def bandpowers(self) -> Bandpowers:
        """The measured rows."""
        return self.data.bandpowers

    @property
    def foregrounds(self) -> tuple[str, ...]:
        """Every nuisance parameter but the overall calibration."""
        return tuple(name for name in self.nuisance if name != "A_planck")

    def __call__(self, bands: Array, nuisance: Mapping[str, Array]) -> Array:
        """Return ln L (point_count,) from binned D_l (point_count, windows.size), in uK^2."""
        return self.data(self._compute_whitened_rows(bands, nuisance), {}) + self._compute_ln_prior(nuisance)

    def exact(self, spectra: Spectra, nuisance: Mapping[str, float]) -> float:
        """Return ln L of one point, by `reference` if it is set."""
        if self.reference is None:
            return evaluate_single_point(self, spectra, nuisance)
        ln_prior = float(np.sum(self._compute_ln_prior(to_single_point_batch(nuisance))))
        return self.reference(spectra, nuisance) + ln_prior

    def predict_bandpowers(self, spectra: Spectra, nuisance: Mapping[str, float]) -> Array:
        """Return the prediction for `bandpowers.value` at one point, in uK^2."""
        return self.data.predict_bandpowers(self._compute_single_point_rows(spectra, nuisance), {})

    def select_bands(self, keep: Mask) -> Self:
        """Return the marginal likelihood of the rows at which `keep` is true."""
        return replace(self, data=self.data.select_bands(keep), reference=None)

    def build_conditionals(self, groups: Sequence[Indices]) -> ConditionalLikelihood:
        """Return the function that gives each group's conditional ln L. The SZ prior is added to the first group."""
        return partial(self._compute_conditionals, self.data.build_conditionals(groups))

    def simulate_data(self, spectra: Spectra, nuisance: Mapping[str, float], rng: np.random.Generator) -> Self:
        """Return the likelihood of rows drawn about the prediction, with the published covariance."""
        rows = self._compute_single_point_rows(spectra, nuisance)
        return replace(self, data=self.data.simulate_data(rows, {}, rng), reference=None)

    def _compute_conditionals(
        self, row_conditionals: ConditionalLikelihood, bands: Array, nuisance: Mapping[str, Array]
    ) -> Array:
        ln_l = row_conditionals(self._compute_whitened_rows(bands, nuisance), {})
        ln_l[:, 0] += self._compute_ln_prior(nuisance)
        return ln_l

    def _compute_ln_prior(self, nuisance: Mapping[str, Array]) -> Array | float:
        return compute_ln_sz_prior(nuisance) if self.sz_prior else 0.0

    def _compute_single_point_rows(self, spectra: Spectra, nuisance: Mapping[str, float]) -> Spectra:
        return {ROWS_KEY: self._compute_rows(self.windows(spectra)[None], to_single_point_batch(nuisance))[:, 0]}

    @np.errstate(all="ignore")
    def _compute_whitened_rows(self, bands: Array, nuisance: Mapping[str, Array]) -> Array:
        whitener = self.data.windows.weights[ROWS_KEY]
        return np.asarray(whitener @ self._compute_rows(bands, nuisance)[: whitener.shape[1]]).T

    @np.errstate(all="ignore")
    def _compute_rows(self, bands: Array, nuisance: Mapping[str, Array]) -> Array:
        """Return the predicted rows before any cut, of shape (row_count, point_count)."""
        point_count = len(bands)
        cmb = to_band_major(bands, self.windows.size)[self.bin_of_row]
        gain = np.exp(np.transpose(list(self.gains.values())) @ np.log([nuisance[name] for name in self.gains]))
        if any((nuisance[name] != value).any() for name, value in self.spectral_indices.items()):
            points = ({name: nuisance[name][index] for name in self.nuisance} for index in range(point_count))
            foregrounds = np.transpose([self.scale * self.compute_foregrounds(point) for point in points])
            return np.asarray(gain * cmb + foregrounds)
        xi, sz, cib = (nuisance.get(name, np.zeros(point_count)) for name in SZ_CIB_PARAMETERS)
        amplitudes = [*(nuisance[name] for name in self.amplitudes), xi * np.sqrt(sz * cib), np.ones(point_count)]
        return np.asarray(gain * (cmb + self.templates @ np.array(amplitudes)))


def compute_ln_sz_prior(nuisance: Mapping[str, Array]) -> Array:
    """Return the logarithm of plik's joint prior ksz_norm + 1.6 A_sz = 9.5 +- 3 uK^2, of shape (point_count,).

    The Gaussian is divided by its mean over the default ranges [0, 10] x [0, 10], so that ln Z stays normalised.
    """
    total = nuisance["ksz_norm"] + _SZ_PRIOR_SLOPE * nuisance["A_sz"]
    return np.asarray(-(((total - _SZ_PRIOR_MEAN) / _SZ_PRIOR_SD) ** 2) / 2 + MAX_LN_SZ_PRIOR)


def _compute_ln_sz_mean() -> float:
    """Average the Gaussian over the square, using the second antiderivative of phi(x), which is x Phi(x) + phi(x)."""
    corner_totals = _MAX_SZ_AMPLITUDE * np.array([1 + _SZ_PRIOR_SLOPE, _SZ_PRIOR_SLOPE, 1, 0])
    x = (corner_totals - _SZ_PRIOR_MEAN) / _SZ_PRIOR_SD
    antiderivatives = x * ndtr(x) + np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)
    integral = np.sqrt(2 * np.pi) * _SZ_PRIOR_SD**2 * (antiderivatives @ [1, -1, -1, 1])
    return float(np.log(integral / (_SZ_PRIOR_SLOPE * _MAX_SZ_AMPLITUDE**2)))


MAX_LN_SZ_PRIOR = -_compute_ln_sz_mean()
"""The maximum of `compute_ln_sz_prior`."""
