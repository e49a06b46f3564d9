"""The Wishart likelihood of independent bandpowers, which is exact on a full sky and so includes low-l skewness.

See Percival & Brown (2006, MNRAS 372, 1104).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from numba import njit

from knotsky_hpc.foundations.arrays import Array, Indices, Mask
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.priors import Prior
from knotsky_hpc.foundations.windows import Spectra, Windows
from knotsky_hpc.likelihoods.batches import evaluate_single_point, to_band_major, validate_nuisance_values
from knotsky_hpc.likelihoods.interface import Bandpowers, ConditionalLikelihood, CrossValidationRole

# Indices on the axis of spectra, which holds either TT alone or all three.
_TT, _TE, _EE = range(3)


@dataclass(frozen=True, eq=False)
class WishartBandpowers:
    """A `PartitionableLikelihood` with ln L = -sum_bins dof [tr(M C^-1) - ln det(M C^-1) - n] / 2.

    M is a bin's measured n x n matrix of T (n = 1) or of T and E (n = 2), and C is signal plus noise. ln L is 0 for a
    perfect fit, and -inf if C is not positive definite. The bands are all bins of TT, then those of TE and EE if n = 2.

    Attributes
    ----------
    bandpowers
        The measured D_l in uK^2, with the noise subtracted.
    noise
        Shape (spectrum_count, bin_count), as D_l in uK^2.
    dof
        The degrees of freedom of each bin, of shape (bin_count,).
    templates
        The contribution to the bands, of shape (band_count,), of each nuisance parameter at an amplitude of 1.
    """

    windows: Windows
    bandpowers: Bandpowers
    noise: Array
    dof: Array
    nuisance: Mapping[str, Prior] = field(default_factory=dict)
    templates: Mapping[str, Array] = field(default_factory=dict)
    role: CrossValidationRole = "bands"

    @cached_property
    def measured(self) -> Array:
        """The elements of M, including noise, of shape (spectrum_count, bin_count)."""
        return self.bandpowers.value.reshape(self.noise.shape) + self.noise

    @property
    def errors(self) -> Array:
        """The standard deviations of the bandpowers."""
        return self.bandpowers.error

    @property
    def foregrounds(self) -> tuple[str, ...]:
        """The amplitudes of `templates`."""
        return tuple(self.templates)

    def __call__(self, bands: Array, nuisance: Mapping[str, Array]) -> Array:
        """Return ln L (point_count,) from binned D_l (point_count, band_count) in uK^2."""
        kernel = _compute_temperature_terms if len(self.noise) == 1 else _compute_polarised_terms
        traces, determinants = kernel(self._compute_signal(bands, nuisance), self.measured, self.noise, self.dof)
        # NumPy's logarithm is vectorised, and numba's is not.
        return np.asarray((self.dof @ np.log(determinants, out=determinants) - traces) / 2)

    def exact(self, spectra: Spectra, nuisance: Mapping[str, float]) -> float:
        """Return ln L of one point."""
        return evaluate_single_point(self, spectra, nuisance)

    def predict_bandpowers(self, spectra: Spectra, nuisance: Mapping[str, float]) -> Array:
        """Return the signal at one point, without noise, of shape (band_count,)."""
        return self.windows(spectra) + sum(nuisance[name] * template for name, template in self.templates.items())

    def select_bands(self, keep: Mask) -> Self:
        """Return the marginal likelihood of some bins. `keep` must select either TT alone or all spectra in each."""
        kept_bins, *kept_polarisation = kept_by_spectrum = keep.reshape(self.noise.shape)
        if np.any(kept_polarisation) and (kept_by_spectrum != kept_bins).any():
            raise KnotskyError("TE and EE of a simulated sky can be kept only in the same bins as TT.")
        names = ("tt", "te", "ee") if np.any(kept_polarisation) else ("tt",)
        return replace(
            self,
            windows=Windows({name: self.windows.weights[name][keep] for name in names}),
            bandpowers=self.bandpowers.select_bands(keep),
            noise=np.ascontiguousarray(self.noise[: len(names), kept_bins]),
            dof=self.dof[kept_bins],
            templates={name: template[keep] for name, template in self.templates.items()},
        )

    def build_conditionals(self, groups: Sequence[Indices]) -> ConditionalLikelihood:
        """Return the function that gives ln L of each group of bandpowers, conditional on the preceding groups.

        Only some marginals have a closed form. In each bin, the union of the first i groups must contain nothing, TT
        alone, EE alone or all spectra, for every i.
        """
        is_included = np.cumsum([np.isin(np.arange(self.noise.size), group) for group in groups], axis=0) > 0
        is_included = is_included.reshape(len(groups), *self.noise.shape)
        spectrum_counts = is_included.sum(axis=1)
        marginals = [is_included.all(axis=1)]
        if len(self.noise) > 1:
            marginals = [is_included[:, index] & (spectrum_counts == 1) for index in (_TT, _EE)] + marginals
        if (np.any(marginals, axis=0) != (spectrum_counts > 0)).any():
            raise KnotskyError("A bin of a simulated sky can be divided only into TT or EE, and the rest.")
        # A conditional ln L is the difference of the marginal ln L of consecutive unions.
        return partial(self._compute_conditionals, np.diff(np.hstack(marginals).astype(float), axis=0, prepend=0))

    def simulate_data(self, spectra: Spectra, nuisance: Mapping[str, float], rng: np.random.Generator) -> Self:
        """Return the likelihood of a Wishart draw at this point. Its errors are those of the true spectra."""
        total = self.predict_bandpowers(spectra, nuisance).reshape(self.noise.shape) + self.noise
        if not _is_positive_definite(total):
            raise KnotskyError("The true spectra plus the noise must be finite and positive definite.")
        variance = 2 * total**2
        if len(total) > 1:
            variance[_TE] = total[_TE] ** 2 + total[_TT] * total[_EE]
        value, error = _draw_wishart(total, self.dof, rng) - self.noise, np.sqrt(variance / self.dof)
        return replace(self, bandpowers=replace(self.bandpowers, value=value.ravel(), error=error.ravel()))

    def _compute_conditionals(self, weights: Array, bands: Array, nuisance: Mapping[str, Array]) -> Array:
        """Sum each bin's marginal ln L of TT, of EE and of all spectra, with `weights` (group_count, term_count)."""
        total = self._compute_signal(bands, nuisance).reshape(*self.noise.shape, -1) + self.noise[..., None]
        measured = self.measured[..., None]
        auto_spectra = slice(_TT, _EE + 1, _EE - _TT)
        with np.errstate(all="ignore"):
            terms = [1 + np.log(ratio) - ratio for ratio in measured[auto_spectra] / total[auto_spectra]]
            if len(total) > 1:
                (tt, te, ee), (m_tt, m_te, m_ee) = total, measured
                inverse_det = 1 / (tt * ee - te**2)
                trace = (m_tt * ee + m_ee * tt - 2 * m_te * te) * inverse_det
                terms.append(2 + np.log((m_tt * m_ee - m_te**2) * inverse_det) - trace)
            ln_l = np.vstack([self.dof[:, None] * term / 2 for term in terms]).T @ weights.T
        return np.where(np.isnan(ln_l), -np.inf, ln_l)

    def _compute_signal(self, bands: Array, nuisance: Mapping[str, Array]) -> Array:
        """Return the bands plus the templates, of shape (band_count, point_count)."""
        signal = to_band_major(bands, self.noise.size)
        for name, template in self.templates.items():
            signal = signal + np.outer(template, validate_nuisance_values(nuisance[name], len(bands)))
        return signal


def _is_positive_definite(total: Array) -> bool:
    if not (np.isfinite(total).all() and (total[_TT] > 0).all()):
        return False
    return len(total) == 1 or bool((total[_TT] * total[_EE] > total[_TE] ** 2).all())


def _draw_wishart(total: Array, dof: Array, rng: np.random.Generator) -> Array:
    """Draw M with mean `total` (spectrum_count, bin_count) by Bartlett's decomposition: T, then E regressed on T."""
    tt = total[_TT] * rng.chisquare(dof) / dof
    if len(total) == 1:
        return np.array([tt])
    conditional_variance = total[_EE] - total[_TE] ** 2 / total[_TT]
    slope = rng.normal(total[_TE] / total[_TT], np.sqrt(conditional_variance / (dof * tt)))
    return np.array([tt, slope * tt, slope**2 * tt + conditional_variance * rng.chisquare(dof - 1) / dof])


@njit(cache=True, error_model="numpy")
def _compute_temperature_terms(bands: Array, measured: Array, noise: Array, dof: Array) -> tuple[Array, Array]:
    """Return sum_bins dof (M / C - 1), of shape (point_count,), and M / C, of shape (bin_count, point_count)."""
    traces, ratios = np.zeros(bands.shape[1]), np.empty(bands.shape)
    for b in range(len(dof)):
        band, out, m_tt, n_tt, weight = bands[b], ratios[b], measured[_TT, b], noise[_TT, b], dof[b]
        for p in range(len(traces)):
            ratio = m_tt / (band[p] + n_tt)
            is_valid = (ratio > 0) & (ratio < np.inf)
            traces[p] += weight * (ratio - 1) if is_valid else np.inf
            out[p] = ratio if is_valid else 1.0
    return traces, ratios


@njit(cache=True, error_model="numpy")
def _compute_polarised_terms(bands: Array, measured: Array, noise: Array, dof: Array) -> tuple[Array, Array]:
    """Return sum_bins dof (tr(M C^-1) - 2), of shape (point_count,), and det(M C^-1), of (bin_count, point_count).

    The prefixes s_, m_ and n_ denote the signal, the measurement and the noise.
    """
    bin_count, point_count = len(dof), bands.shape[1]
    traces, determinants = np.zeros(point_count), np.empty((bin_count, point_count))
    for b in range(bin_count):
        s_tt, s_te, s_ee, out = bands[b], bands[_TE * bin_count + b], bands[_EE * bin_count + b], determinants[b]
        m_tt, m_te, m_ee = measured[_TT, b], measured[_TE, b], measured[_EE, b]
        m_det, n_tt, n_ee, weight = m_tt * m_ee - m_te**2, noise[_TT, b], noise[_EE, b], dof[b]
        for p in range(point_count):
            tt, te, ee = s_tt[p] + n_tt, np.float64(s_te[p]), s_ee[p] + n_ee
            inverse_det = 1 / (tt * ee - te * te)
            ratio = m_det * inverse_det
            is_valid = (tt > 0) & (ratio > 0) & (ratio < np.inf)
            traces[p] += weight * ((m_tt * ee + m_ee * tt - 2 * m_te * te) * inverse_det - 2) if is_valid else np.inf
            out[p] = ratio if is_valid else 1.0
    return traces, determinants
