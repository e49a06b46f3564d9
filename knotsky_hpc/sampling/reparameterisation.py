"""A bijection between the unit cube and unbounded coordinates y, in which the posterior is nearly standard logistic.

The columns of an ordered group are mapped through their pooled empirical distribution function, and then from order
statistics to independent variables. The other columns are whitened by a Gaussian whose mean and precision may depend on
the ordered ones (`whitening`). This non-centred parameterisation removes the funnels of free-knot splines. Periodic
columns are first rotated, so that the ends of their interval lie where the sample is sparsest.

The Jacobian is exact, so a poor fit costs time and biases no result.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from knotsky_hpc.foundations.arrays import Array, Indices, Mask
from knotsky_hpc.foundations.order_statistics import from_sorted_uniform, to_sorted_uniform
from knotsky_hpc.sampling.problem import GaussianApproximation, SamplingProblem
from knotsky_hpc.sampling.whitening import MAX_EXPONENT, factorise_precision, transform_conditionally

_QUANTILE_LEVELS = np.linspace(0, 1, 49)
_BRANCH_CUT_CANDIDATES = np.arange(32) / 32


@dataclass(frozen=True)
class ConstantApproximation:
    """A `GaussianApproximation` that does not depend on the ordered columns, for models that supply none."""

    columns: Indices
    design: Array  # D, (row_count, column_count)
    target: Array  # t, (row_count,)

    @classmethod
    def from_sample(cls, problem: SamplingProblem, unit: Array) -> ConstantApproximation:
        """Match the mean and covariance of the unordered columns of `unit` (point_count, ndim)."""
        ordered_columns = [column for group in problem.ordered_groups for column in group]
        columns = np.setdiff1d(np.arange(problem.ndim), ordered_columns)
        x = problem.to_linear(unit)[:, columns]
        covariance = np.atleast_2d(np.cov(x.T))
        design = np.linalg.inv(np.linalg.cholesky(covariance + np.diag(1e-8 * covariance.diagonal() + 1e-20)))
        return cls(columns, design, design @ x.mean(axis=0))

    def __call__(self, unit: Array) -> tuple[Array, Array]:
        """Return D and t, repeated along a last axis for each row of `unit`."""
        count = len(unit)
        return np.repeat(self.design[..., None], count, axis=2), np.repeat(self.target[:, None], count, axis=1)


@dataclass(frozen=True)
class Reparameterisation:
    """The map between the unit cube and y.

    Attributes
    ----------
    ordered_groups
        As in `SamplingProblem`.
    group_quantiles
        For each group, equally spaced quantiles of its pooled unit values.
    approximation
        The Gaussian that whitens the unordered columns.
    has_gaussian_prior
        For each of `approximation.columns`, whether its prior is Gaussian.
    branch_cuts
        For each rotated periodic column, the unit value to which y = -inf and y = +inf map.
    """

    ordered_groups: tuple[tuple[int, ...], ...]
    group_quantiles: tuple[Array, ...]
    approximation: GaussianApproximation
    has_gaussian_prior: Mask
    branch_cuts: dict[int, float]

    @classmethod
    def from_sample(
        cls,
        problem: SamplingProblem,
        unit: Array,
        approximation: GaussianApproximation | None,
        branch_cut_sample: Array | None = None,
    ) -> Reparameterisation:
        """Fit the map to a sample.

        Parameters
        ----------
        unit
            The sample, shape (point_count, ndim).
        approximation
            The model's Gaussian approximation, or None to use the mean and covariance of `unit`.
        branch_cut_sample
            The points that the branch cuts avoid, by default `unit`.
        """
        # A model's own approximation is linear in the unrotated columns.
        rotated_columns = () if approximation else problem.periodic_columns
        branch_cut_sample = unit if branch_cut_sample is None else branch_cut_sample
        branch_cuts = {column: _find_branch_cut(branch_cut_sample[:, column]) for column in rotated_columns}
        if not approximation:
            approximation = ConstantApproximation.from_sample(problem, _rotate_columns(unit, branch_cuts, -1))
        group_quantiles = tuple(_compute_pooled_quantiles(unit[:, group].ravel()) for group in problem.ordered_groups)
        has_gaussian_prior = np.isin(approximation.columns, problem.gaussian_columns)
        return cls(problem.ordered_groups, group_quantiles, approximation, has_gaussian_prior, branch_cuts)

    def to_unit(self, y: Array) -> tuple[Array, Array]:
        """Map `y` (point_count, ndim) to the unit cube.

        Returns
        -------
        The unit points (point_count, ndim), and the prior's log-density in y (point_count,). That is
        ln |det(d unit / dy)|, plus ln n! for each ordered group of n columns.
        """
        unit, ln_prior = np.full_like(y, 0.5), np.zeros(len(y))
        for group, quantiles in zip(self.ordered_groups, self.group_quantiles, strict=True):
            clipped = np.clip(y[:, group], -MAX_EXPONENT, MAX_EXPONENT)
            ln_prior[np.abs(clipped).max(axis=1) == MAX_EXPONENT] = -np.inf
            widths = np.diff(quantiles)
            fractional_bins = to_order_statistics(clipped) * len(widths)
            bins = np.minimum(fractional_bins.astype(np.intp), len(widths) - 1)
            unit[:, group] = np.minimum(quantiles[bins] + (fractional_bins - bins) * widths[bins], 1)
            ln_prior += (np.log(widths * len(widths))[bins] + compute_ln_logistic_density(clipped)).sum(axis=1)
        columns = self.approximation.columns
        x, ln_jacobian = self._transform_unordered_columns(unit, y.T[columns], inverse=False)
        deviates = x[self.has_gaussian_prior]
        x[self.has_gaussian_prior] = ndtr(deviates)
        unit[:, columns] = x.T
        ln_prior += ln_jacobian - (deviates**2 + np.log(2 * np.pi)).sum(axis=0) / 2
        return _rotate_columns(unit, self.branch_cuts, 1), ln_prior

    def compute_ln_prior(self, y: Array) -> Array:
        """Return the prior's log-density (point_count,) at `y` (point_count, ndim)."""
        return self.to_unit(y)[1]

    def from_unit(self, problem: SamplingProblem, unit: Array) -> Array:
        """Map `unit` (point_count, ndim) to y. This is the inverse of `to_unit`."""
        unit, y = _rotate_columns(unit, self.branch_cuts, -1), np.empty_like(unit)
        for group, quantiles in zip(self.ordered_groups, self.group_quantiles, strict=True):
            group_y = from_order_statistics(np.interp(unit[:, group], quantiles, _QUANTILE_LEVELS))
            y[:, group] = np.clip(group_y, -0.99 * MAX_EXPONENT, 0.99 * MAX_EXPONENT)
        columns = self.approximation.columns
        whitened, _ = self._transform_unordered_columns(unit, problem.to_linear(unit).T[columns], inverse=True)
        y[:, columns] = whitened.T
        return y

    def _transform_unordered_columns(self, unit: Array, values: Array, inverse: bool) -> tuple[Array, Array]:
        """Apply `transform_conditionally` to `values`, with the Gaussian at the ordered columns of `unit`."""
        factor, whitened_mean = factorise_precision(*self.approximation(unit), self.has_gaussian_prior)
        return transform_conditionally(factor, whitened_mean, self.has_gaussian_prior, values, inverse)


def _compute_pooled_quantiles(values: Array) -> Array:
    """Return strictly increasing quantiles of `values`, mixed with uniform points so that they span all of [0, 1]."""
    uniform_points = np.linspace(0, 1, max(len(values) // 6, 2 * len(_QUANTILE_LEVELS)))
    quantiles = np.quantile(np.concatenate([values, uniform_points]), _QUANTILE_LEVELS)
    return np.asarray((1 - 1e-6) * quantiles + 1e-6 * _QUANTILE_LEVELS)


def _find_branch_cut(values: Array) -> float:
    """Return the minimum of a von Mises kernel density estimate of `values`, which have period 1."""
    density = np.exp(8 * np.cos(2 * np.pi * (values - _BRANCH_CUT_CANDIDATES[:, None]))).sum(axis=1)
    return float(_BRANCH_CUT_CANDIDATES[density.argmin()])


def _rotate_columns(unit: Array, branch_cuts: dict[int, float], sign: int) -> Array:
    """Add `sign` times its branch cut to each periodic column, modulo 1."""
    rotated = unit.copy() if branch_cuts else unit
    for column, cut in branch_cuts.items():
        rotated[:, column] = (unit[:, column] + sign * cut) % 1
    return rotated


def compute_ln_logistic_density(y: Array) -> Array:
    """Return the standard logistic log-density, ln[sigmoid(y) sigmoid(-y)], elementwise."""
    return np.asarray(-np.abs(y) - 2 * np.log1p(np.exp(-np.abs(y))))


def to_order_statistics(y: Array) -> Array:
    """Map independent standard logistic variables (..., n) to uniform order statistics 0 < x_1 < ... < x_n < 1."""
    return to_sorted_uniform(-np.log1p(np.exp(y)))


def from_order_statistics(x: Array) -> Array:
    """Invert `to_order_statistics`, for `x` (..., n) sorted along its last axis."""
    return np.asarray(np.log(np.maximum(np.expm1(-from_sorted_uniform(x)), 1e-30)))
