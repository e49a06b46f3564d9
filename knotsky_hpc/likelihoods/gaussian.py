"""The Gaussian likelihood of bandpowers, which most data sets use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Annotated, Self

import numpy as np
from numba import njit
from scipy.linalg import solve_triangular

from knotsky_hpc.foundations.arrays import Array, Indices, Mask
from knotsky_hpc.foundations.priors import Fixed, Prior
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.foundations.windows import Spectra, Windows, stack_windows
from knotsky_hpc.likelihoods.batches import (
    evaluate_single_point,
    to_band_major,
    to_single_point_batch,
    validate_nuisance_values,
)
from knotsky_hpc.likelihoods.corrections import BandpowerCorrections
from knotsky_hpc.likelihoods.interface import (
    Bandpowers,
    ConditionalLikelihood,
    CrossValidationRole,
    ReferenceLikelihood,
)


@stored_class("Term")
@dataclass(frozen=True, eq=False)
class Term:
    """One additive term of the predicted bandpowers: `shape` times the amplitude, prod(parameter ** power).

    Attributes
    ----------
    shape
        Windows on the theory spectra, or a fixed template of shape (band_count,) in the units of the bandpowers.
    powers
        The exponent of each nuisance parameter in the amplitude: {"A": -2} divides the term by A^2.
    """

    shape: Annotated[Windows | Array, stored_as("shape")]
    powers: Annotated[Mapping[str, float], stored_as("powers")] = field(default_factory=dict)


@stored_class("GaussianBandpowers")
@dataclass(frozen=True, eq=False)
class GaussianBandpowers:
    """A `PartitionableLikelihood` with ln L = -r^T C^-1 r / 2 and r = data - sum of terms. Build it with `gaussian`.

    With C = K K^T, the data, windows and templates are whitened by K^-1 once, so each point costs a sum of squares.

    Attributes
    ----------
    cholesky
        The lower-triangular K, of shape (band_count, band_count).
    windows
        The whitened windows of the terms that have windows, concatenated.
    templates
        Shape (template_count, band_count): the whitened templates that have a variable amplitude.
    powers
        `Term.powers` of the terms in `windows`, then of those in `templates`.
    offset
        Shape (band_count,): the sum of the constant templates, not whitened.
    corrections
        Departures from the Gaussian form, if any.
    reference
        The code that `exact` calls. It is None if there is none, or the data have been cut or simulated.
    """

    bandpowers: Annotated[Bandpowers, stored_as("bandpowers")]
    nuisance: Annotated[Mapping[str, Prior], stored_as("nuisance")]
    cholesky: Annotated[Array, stored_as("cholesky")]
    windows: Annotated[Windows, stored_as("windows")]
    templates: Annotated[Array, stored_as("templates")]
    powers: Annotated[tuple[Mapping[str, float], ...], stored_as("powers")]
    offset: Annotated[Array, stored_as("offset")]
    corrections: Annotated[BandpowerCorrections | None, stored_as("distortions")]
    role: Annotated[CrossValidationRole, stored_as("role")]
    reference: Annotated[ReferenceLikelihood | None, stored_as("folder")]

    def __getstate__(self) -> dict[str, object]:
        """Omit cached properties, so that a user's object has the same checksum before and after evaluation."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def whitened_data(self) -> Array:
        """K^-1 (data - offset), of shape (band_count,)."""
        return np.asarray(self._whitener @ (self.bandpowers.value - self.offset))

    @property
    def errors(self) -> Array:
        """1 for each whitened band, divided by its term's amplitude at the prior medians if that exceeds 1."""
        medians = {
            name: np.array([prior.value]) if isinstance(prior, Fixed) else prior(np.array([0.5]))
            for name, prior in self.nuisance.items()
        }
        magnitudes = np.maximum(np.abs(self._compute_amplitudes(medians, 1)), 1)
        return np.repeat(1 / magnitudes, len(self.offset))[: self.windows.size]

    @property
    def foregrounds(self) -> tuple[str, ...]:
        """The nuisance parameters that multiply only templates."""
        signal_names = {name for powers in self.powers[: len(self.powers) - len(self.templates)] for name in powers}
        return tuple(dict.fromkeys(name for powers in self.powers for name in powers if name not in signal_names))

    def __call__(self, bands: Array, nuisance: Mapping[str, Array]) -> Array:
        """Return ln L (point_count,) from whitened `bands` (point_count, windows.size)."""
        whitened_bands = to_band_major(bands, self.windows.size)
        amplitudes = self._compute_amplitudes(nuisance, len(bands))
        if self.corrections is None:
            return _compute_ln_l(whitened_bands, amplitudes, self.templates, self.whitened_data)
        models = self._compute_models(whitened_bands, amplitudes)
        return self.corrections.compute_ln_l(models, self.bandpowers.value, self._whitener)

    def exact(self, spectra: Spectra, nuisance: Mapping[str, float]) -> float:
        """Return ln L of one point, by `reference` if it is set. `corrections` are integrated by quadrature."""
        if self.reference is not None:
            return self.reference(spectra, nuisance)
        if self.corrections is None:
            return evaluate_single_point(self, spectra, nuisance)
        model = self.predict_bandpowers(spectra, nuisance)
        return self.corrections.integrate_ln_l(model, self.bandpowers.value, self._whitener)

    def predict_bandpowers(self, spectra: Spectra, nuisance: Mapping[str, float]) -> Array:
        """Return the sum of the terms at one point, of shape (band_count,)."""
        amplitudes = self._compute_amplitudes(to_single_point_batch(nuisance), 1)
        return self._compute_models(self.windows(spectra)[:, None], amplitudes)[:, 0]

    def select_bands(self, keep: Mask) -> Self:
        """Return the marginal likelihood of the bandpowers at which `keep` is true, with covariance C[keep, keep]."""
        if keep.all():
            return self
        kept_rows = self.cholesky[keep]
        cholesky = np.linalg.cholesky(kept_rows @ kept_rows.T)
        # This matrix undoes the old whitening, selects the bands, and applies the new whitening.
        rewhitener = solve_triangular(cholesky, kept_rows, lower=True)
        term_slices = [slice(start, start + len(keep)) for start in range(0, self.windows.size, len(keep))]
        weights = {
            name: np.vstack([_multiply_nonzero_rows(rewhitener, weight[rows]) for rows in term_slices])
            for name, weight in self.windows.weights.items()
        }
        return replace(
            self,
            bandpowers=self.bandpowers.select_bands(keep),
            cholesky=cholesky,
            windows=_trim_windows(weights, self.windows),
            templates=self.templates @ rewhitener.T,
            offset=self.offset[keep],
            corrections=self.corrections and self.corrections.select_bands(keep),
            reference=None,
        )

    def build_conditionals(self, groups: Sequence[Indices]) -> ConditionalLikelihood:
        """Return the function that gives ln L of each group of bandpowers, conditional on the preceding groups."""
        order = np.concatenate(groups)
        whitener = invert_cholesky(np.linalg.cholesky(self.cholesky[order] @ self.cholesky[order].T))
        return partial(self._compute_conditionals, order, np.cumsum([len(group) for group in groups]), whitener)

    def simulate_data(self, spectra: Spectra, nuisance: Mapping[str, float], rng: np.random.Generator) -> Self:
        """Return the likelihood of bandpowers drawn about the prediction, with the published covariance."""
        model = self.predict_bandpowers(spectra, nuisance)
        residual = self.cholesky @ rng.normal(size=len(self.offset))
        value = self.corrections.simulate_values(model, residual, rng) if self.corrections else model + residual
        return replace(self, bandpowers=replace(self.bandpowers, value=value), reference=None)

    @cached_property
    def _whitener(self) -> Array:
        return invert_cholesky(self.cholesky)

    def _compute_conditionals(
        self, order: Indices, group_ends: Indices, whitener: Array, bands: Array, nuisance: Mapping[str, Array]
    ) -> Array:
        """Return ln L (point_count, group_count). `whitener` is triangular, so [:n, :n] whitens the first n bands."""
        amplitudes = self._compute_amplitudes(nuisance, len(bands))
        models = self._compute_models(to_band_major(bands, self.windows.size), amplitudes)[order]
        data = self.bandpowers.value[order]
        if self.corrections is None:
            ln_l_by_band = -((whitener @ (data[:, None] - models)) ** 2) / 2
            group_indices = np.searchsorted(group_ends, np.arange(len(order)), "right")
            return np.asarray(ln_l_by_band.T @ np.eye(len(group_ends))[group_indices])
        cumulative_ln_l = [
            self.corrections.select_bands(order[:n]).compute_ln_l(models[:n], data[:n], whitener[:n, :n].copy())
            if n
            else np.zeros(len(bands))
            for n in group_ends
        ]
        return np.diff(cumulative_ln_l, axis=0, prepend=0).T

    @np.errstate(all="ignore")
    def _compute_amplitudes(self, nuisance: Mapping[str, Array], point_count: int) -> Array:
        """Return the amplitude of each term in `powers`, of shape (term_count, point_count)."""
        amplitudes = np.ones((len(self.powers), point_count))
        for row, powers in zip(amplitudes, self.powers, strict=True):
            for name, power in powers.items():
                factor = validate_nuisance_values(nuisance[name], point_count) ** abs(power)
                (np.multiply if power > 0 else np.divide)(row, factor, out=row)
        return amplitudes

    @np.errstate(all="ignore")
    def _compute_models(self, whitened_bands: Array, amplitudes: Array) -> Array:
        """Return the predicted bandpowers, not whitened, of shape (band_count, point_count)."""
        terms = whitened_bands.reshape(-1, len(self.offset), whitened_bands.shape[1])
        total = (terms * amplitudes[: len(terms), None]).sum(axis=0) + self.templates.T @ amplitudes[len(terms) :]
        return np.asarray(self.cholesky @ total + self.offset[:, None])


def gaussian(
    bandpowers: Bandpowers,
    covariance: Array,
    terms: Sequence[Term],
    nuisance: Mapping[str, Prior],
    *,
    corrections: BandpowerCorrections | None = None,
    role: CrossValidationRole = "experiment",
    reference: ReferenceLikelihood | None = None,
) -> GaussianBandpowers:
    """Build the likelihood ln L = -r^T C^-1 r / 2, with r = bandpowers.value - sum of terms.

    Parameters
    ----------
    bandpowers
        The measurements, in the units of `Spectra`.
    covariance
        C, of shape (band_count, band_count). It must be positive definite.
    terms
        The additive terms of the prediction. At least one must have windows.
    nuisance
        The default prior of each parameter that the terms name.
    corrections
        Offset log-normal bands, and calibration and beam errors to marginalise.
    role
        How cross-validation assigns the bandpowers to folds.
    reference
        An independent implementation, against which results are verified.

    Returns
    -------
    A `Likelihood` that also supports cuts, cross-validation and simulations.
    """
    cholesky = np.linalg.cholesky(covariance)
    whitener, band_count = invert_cholesky(cholesky), len(cholesky)
    window_terms = [(term.shape, term.powers) for term in terms if isinstance(term.shape, Windows)]
    template_terms = [(term.shape, term.powers) for term in terms if not isinstance(term.shape, Windows)]
    variable_templates = [(shape, powers) for shape, powers in template_terms if powers]
    whitened_windows = [
        Windows({name: _multiply_nonzero_rows(whitener, weight) for name, weight in windows.weights.items()})
        for windows, _ in window_terms
    ]
    return GaussianBandpowers(
        bandpowers=bandpowers,
        nuisance=nuisance,
        cholesky=cholesky,
        windows=stack_windows(whitened_windows),
        templates=np.reshape([shape for shape, _ in variable_templates], (-1, band_count)) @ whitener.T,
        powers=(*(powers for _, powers in window_terms), *(powers for _, powers in variable_templates)),
        offset=sum((shape for shape, powers in template_terms if not powers), np.zeros(band_count)),
        corrections=corrections,
        role=role,
        reference=reference,
    )


def invert_cholesky(cholesky: Array) -> Array:
    """Return the whitening matrix K^-1, C-contiguous, for the lower-triangular factor K of a covariance K K^T."""
    return np.ascontiguousarray(solve_triangular(cholesky, np.eye(len(cholesky)), lower=True))


def compute_standard_deviations(covariance: Array) -> Array:
    """Return the square root of the diagonal of `covariance`."""
    return np.sqrt(np.diag(covariance))


def _multiply_nonzero_rows(matrix: Array, weights: Array) -> Array:
    """Return matrix @ weights, skipping the zero rows of `weights`, which are the bands of other spectra."""
    is_nonzero = weights.any(axis=1)
    return np.asarray(matrix[:, is_nonzero] @ weights[is_nonzero])


def _trim_windows(weights: Mapping[str, Array], original: Windows) -> Windows:
    """Zero the rounding residue of removed bands, in place, and drop trailing zeros so that a cut lowers lmax."""
    trimmed = {}
    for name, weight in weights.items():
        weight[np.abs(weight) <= 1e-11 * np.abs(original.weights[name]).max(axis=0)] = 0
        if weight.any():
            end = np.flatnonzero(weight.any(axis=0))[-1] + 1
            trimmed[name] = np.ascontiguousarray(weight[:, :end])
    return Windows(trimmed)


@njit(cache=True, error_model="numpy")
def _compute_ln_l(bands: Array, amplitudes: Array, templates: Array, data: Array) -> Array:
    """Return -|data - sum of terms|^2 / 2 for whitened inputs. b, t and p index bands, terms and points."""
    band_count, point_count = len(data), bands.shape[1]
    window_term_count, first_amplitude = len(bands) // band_count, amplitudes[0]
    chi2, residual = np.zeros(point_count), np.empty(point_count)
    for b in range(band_count):
        value, first_band = data[b], bands[b]
        if len(amplitudes) == 1:
            for p in range(point_count):
                chi2[p] += (value - first_amplitude[p] * first_band[p]) ** 2
            continue
        for p in range(point_count):
            residual[p] = value - first_amplitude[p] * first_band[p]
        for t in range(1, window_term_count):
            amplitude, band = amplitudes[t], bands[t * band_count + b]
            for p in range(point_count):
                residual[p] -= amplitude[p] * band[p]
        for t in range(len(templates)):
            amplitude, template_value = amplitudes[window_term_count + t], templates[t, b]
            for p in range(point_count):
                residual[p] -= amplitude[p] * template_value
        for p in range(point_count):
            chi2[p] += residual[p] ** 2
    return np.where(np.isnan(chi2), -np.inf, -chi2 / 2)
