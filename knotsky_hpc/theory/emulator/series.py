"""Sparse multivariate Chebyshev series in an emulator's coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Annotated

import numpy as np
from numba import njit

from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.theory.coordinates import BASE_COORDINATE_ROWS, COORDINATE_EXTENSION_ROWS, to_coordinates
from knotsky_hpc.theory.defaults import EXTENSION_DEFAULTS
from knotsky_hpc.theory.emulator.specification import SHIPPED_SPECIFICATION, EmulatorSpecification


@stored_class("Series")
@dataclass(frozen=True)
class ChebyshevSeries:
    """Output j is the sum over terms t of coefficients[t, j] times the product over v of T_exponents[t, v](x_v)."""

    exponents: Annotated[Indices, stored_as("exponents")]
    coefficients: Annotated[Array, stored_as("coefficients")]

    def __call__(self, x: Array) -> Array:
        """Return the outputs (output_count, point_count) at `x` (variable_count, point_count)."""
        return np.asarray(self.coefficients.T @ evaluate_chebyshev_terms(self.exponents, x))

    def select_outputs(self, outputs: Indices) -> ChebyshevSeries:
        """Return the series of these `outputs`, without the terms that they do not use."""
        is_used = np.asarray(self.coefficients[:, outputs].any(axis=1))
        is_used[0] = True
        return ChebyshevSeries(self.exponents[is_used], self.coefficients[np.ix_(np.flatnonzero(is_used), outputs)])


class VariableTransform:
    """The map from an emulator's coordinates to the variables of its series, which lie in [-1, 1].

    `low` and `high`, of shape (coordinate_count, 1), bound the valid region. An incremental emulator uses the scaling
    of the shipped one, whose series it includes.
    """

    def __init__(self, specification: EmulatorSpecification) -> None:
        region = specification.valid_region
        self.low, self.high = np.array(region.low)[:, None], np.array(region.high)[:, None]
        reference = SHIPPED_SPECIFICATION.valid_region if specification.is_incremental else region
        base_ranges = zip(reference.low[BASE_COORDINATE_ROWS], reference.high[BASE_COORDINATE_ROWS], strict=True)
        corners = _to_natural_variables(np.array(list(product(*base_ranges))).T)
        minimum = np.vstack([corners.min(axis=1, keepdims=True), self.low[COORDINATE_EXTENSION_ROWS]])
        maximum = np.vstack([corners.max(axis=1, keepdims=True), self.high[COORDINATE_EXTENSION_ROWS]])
        self.centre = (minimum + maximum) / 2
        # An extension parameter has no effect at its default. A series that is centred there needs the fewest terms.
        for row, name in enumerate(specification.extension.varied, len(corners)):
            self.centre[row] = np.clip(EXTENSION_DEFAULTS.get(name, self.centre[row]), minimum[row], maximum[row])
        self.scale = 1 / np.where(maximum > minimum, np.maximum(maximum - self.centre, self.centre - minimum), np.inf)

    def make_coordinates(self, cosmology: Array, power_law: Array) -> Array:
        """Return `to_coordinates(cosmology, power_law)`, clipped to the valid region."""
        return np.asarray(np.minimum(np.maximum(to_coordinates(cosmology, power_law), self.low), self.high))

    def __call__(self, coordinates: Array) -> Array:
        """Return the variables (coordinate_count + 1, point_count) of `coordinates` inside the valid region."""
        return np.asarray((_to_natural_variables(coordinates) - self.centre) * self.scale)


def _to_natural_variables(coordinates: Array) -> Array:
    """Return the combinations of `coordinates` in which the spectra are closest to low-order polynomials."""
    omega_b, omega_cdm, h, tau, ln_A_s, n_s, *extension_parameters = coordinates
    ln_b, ln_m, ln_h = np.log(omega_b), np.log(omega_b + omega_cdm), np.log(h)
    # The multipole of the reionisation bump. It is redundant, but low-l polarisation is nearly a function of it alone.
    bump_ell = np.exp((np.log(tau) + ln_m / 2 - ln_b) / 3 + (ln_m - 2 * ln_h) / 10)
    return np.array([ln_b, np.log(omega_cdm), ln_h, np.sqrt(tau), ln_A_s, n_s, bump_ell, *extension_parameters])


@njit(cache=True, fastmath=True)
def evaluate_chebyshev_terms(exponents: Indices, x: Array) -> Array:
    """Evaluate products of Chebyshev polynomials.

    Parameters
    ----------
    exponents
        The degree in each variable, of shape (term_count, variable_count).
    x
        Shape (variable_count, point_count).

    Returns
    -------
    Shape (term_count, point_count), in the dtype of `x`.
    """
    point_count, max_degree = x.shape[1], max(int(exponents.max()), 1)
    chebyshev = np.ones((len(x), max_degree + 1, point_count), x.dtype)
    for v in range(len(x)):
        for p in range(point_count):
            chebyshev[v, 1, p] = x[v, p]
        for n in range(2, max_degree + 1):
            for p in range(point_count):
                chebyshev[v, n, p] = (x[v, p] + x[v, p]) * chebyshev[v, n - 1, p] - chebyshev[v, n - 2, p]
    out = np.ones((len(exponents), point_count), x.dtype)
    for t in range(len(exponents)):
        for v in range(len(x)):
            if exponents[t, v]:
                degree = exponents[t, v]
                for p in range(point_count):
                    out[t, p] *= chebyshev[v, degree, p]
    return out


def merge_series(components: Sequence[ChebyshevSeries]) -> ChebyshevSeries:
    """Return one series with the concatenated outputs of `components`. Its terms are in order of first use."""
    all_exponents = np.vstack([series.exponents for series in components])
    _, first_use, inverse = np.unique(all_exponents, axis=0, return_index=True, return_inverse=True)
    exponents, term_indices = all_exponents[np.sort(first_use)], first_use.argsort().argsort()[inverse]
    coefficients = np.zeros((len(exponents), sum(series.coefficients.shape[1] for series in components)))
    row = column = 0
    for series in components:
        term_count, output_count = series.coefficients.shape
        coefficients[term_indices[row : row + term_count], column : column + output_count] = series.coefficients
        row, column = row + term_count, column + output_count
    return ChebyshevSeries(exponents, coefficients)
