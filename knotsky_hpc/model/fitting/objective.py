"""The function that a best fit maximises, and its local maximisation on the emulator."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
from scipy.special import ndtr

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.priors import ContinuousPrior
from knotsky_hpc.model.fitting.laplace import compute_ln_prior, make_differentiable_model
from knotsky_hpc.model.model import Model
from knotsky_hpc.model.parameters import ParameterSpace
from knotsky_hpc.model.point import get_fiducial_point
from knotsky_hpc.primordial.interface import Spectrum
from knotsky_hpc.sampling.optimiser import maximise_function
from knotsky_hpc.sampling.problem import SamplingProblem

# The quantile of a larger normal deviate has too few digits for finite differences.
MAX_DEVIATE = 6.5
TOLERANCE = 2e-3
# The margin from the unit cube's faces. A user's formula may be undefined exactly at a prior's bound.
BOUND_MARGIN = 1e-11
_START_DRAW_COUNT = 1024
# The span of three consecutive knots in ln k. The emulator samples P(k) every 0.05, and misjudges a narrower spike.
MIN_SPIKE_WIDTH = 0.2


@dataclass(frozen=True)
class FitObjective:
    """ln L - prior_chi2 / 2, where prior_chi2 sums ((value - mean) / sd)^2 over the Gaussian priors.

    Other priors only bound the search. `unit_points` have the shape (point_count, ndim), and `values` the shape
    (parameter_count, point_count). *Linear* coordinates are those of the unit cube, except that each parameter with a
    Gaussian prior has its normal deviate.
    """

    model: Model
    """In single precision, for searching."""
    double_model: Model
    """In double precision, for derivatives and reported values."""

    @classmethod
    def from_model(cls, model: Model) -> FitObjective:
        """Build the objective of a single-precision model."""
        return cls(model, model.with_double_precision())

    @property
    def parameters(self) -> ParameterSpace:
        """The model's parameter space."""
        return self.model.parameters

    def with_spectrum(self, spectrum: Spectrum, parameters: ParameterSpace) -> FitObjective:
        """Return the objective of another spectrum with the same cosmological priors and data."""
        models = (replace(model, spectrum=spectrum, parameters=parameters) for model in (self.model, self.double_model))
        return FitObjective(*models)

    def to_unit(self, values: Array) -> Array:
        """Map values to the unit cube."""
        priors, rows = self.parameters.priors, self.parameters.rows
        columns = [
            cast("ContinuousPrior", priors[name]).compute_cdf(values[rows[name]]) for name in self.parameters.free_names
        ]
        return np.array(columns).reshape(-1, values.shape[1]).T

    def to_values(self, unit_points: Array) -> Array:
        """Apply `normalise_points`, and map the result to values strictly inside the priors' bounds."""
        unit_points = np.clip(self.normalise_points(unit_points), BOUND_MARGIN, 1 - BOUND_MARGIN)
        return self.parameters.transform_unit_points(unit_points)

    def normalise_points(self, unit_points: Array) -> Array:
        """Wrap the periodic coordinates, sort the knots' positions, and widen any spike to MIN_SPIKE_WIDTH."""
        unit_points = unit_points.copy()
        unit_points[:, self.parameters.periodic_columns] %= 1
        for group in self.parameters.ordered_columns:
            unit_points[:, group] = np.sort(unit_points[:, group], axis=1)
            prior = self.parameters.priors[self.parameters.free_names[group[0]]]
            for left, right in zip(group, group[2:], strict=False):
                minimum_position = np.minimum(unit_points[:, left] + MIN_SPIKE_WIDTH / (prior.high - prior.low), 1)
                unit_points[:, right] = np.maximum(unit_points[:, right], minimum_position)
        return unit_points

    def compute_prior_chi2(self, values: Array) -> Array:
        """Return prior_chi2, shape (point_count,)."""
        # Adding zero turns -0.0 into 0.0.
        return -2 * compute_ln_prior(list(self.parameters.priors.values()), values.T) + 0.0

    def evaluate(self, values: Array) -> Array:
        """Return the objective (point_count,) with the unsmoothed likelihoods, in double precision."""
        return self._evaluate_model(self.double_model, values)

    def evaluate_unit_points(self, unit_points: Array) -> Array:
        """Return the objective (point_count,) in single precision."""
        return self._evaluate_model(self.model, self.to_values(unit_points))

    def to_linear(self, unit_points: Array) -> Array:
        """Replace the quantiles of Gaussian priors by normal deviates."""
        return SamplingProblem(
            self.evaluate_unit_points, unit_points.shape[1], gaussian_columns=self.parameters.gaussian_columns
        ).to_linear(unit_points)

    def from_linear(self, points: Array) -> Array:
        """Invert `to_linear`."""
        unit_points = points.copy()
        unit_points[:, self.parameters.gaussian_columns] = ndtr(points[:, self.parameters.gaussian_columns])
        return unit_points

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """The bounds of the linear coordinates. Those of a periodic one are widened by half a period on each side."""
        low, high = np.zeros(len(self.parameters.free_names)), np.ones(len(self.parameters.free_names))
        periodic_columns = list(self.parameters.periodic_columns)
        low[periodic_columns], high[periodic_columns] = -0.5, 1.5
        gaussian_columns = list(self.parameters.gaussian_columns)
        low[gaussian_columns], high[gaussian_columns] = -MAX_DEVIATE, MAX_DEVIATE
        return low, high

    def find_start(self) -> Array:
        """Return Planck's best fit (parameter_count, 1) or, if its likelihood is zero, the best of many prior draws."""
        start = self.to_values(self.to_unit(get_fiducial_point(self.model)[:, None]) + BOUND_MARGIN)
        if np.isfinite(self.evaluate(start)).all():
            return start
        draws = self.to_values(np.random.default_rng(0).random((_START_DRAW_COUNT, len(self.parameters.free_names))))
        return self.select_best_point(np.hstack([start, draws]))

    def find_local_maxima(self, starts: Array) -> Array:
        """Ascend from each column of the values `starts` by Newton's method, and return the values reached."""
        if not self.parameters.free_names:
            return starts
        smoothed = make_differentiable_model(self.double_model)

        def evaluate_linear(points: Array) -> Array:
            return self._evaluate_model(smoothed, self.to_values(self.from_linear(points)))

        maxima = [
            maximise_function(evaluate_linear, start[None], *self.bounds, tolerance=TOLERANCE).x
            for start in self.to_linear(self.to_unit(starts))
        ]
        return self.to_values(self.from_linear(np.array(maxima)))

    def sort_points(self, values: Array) -> Array:
        """Return the columns of `values` by decreasing objective."""
        return values[:, np.argsort(-self.evaluate(values), kind="stable")]

    def select_best_point(self, values: Array) -> Array:
        """Return the column of `values` that has the highest objective, shape (parameter_count, 1)."""
        return self.sort_points(values)[:, :1]

    def _evaluate_model(self, model: Model, values: Array) -> Array:
        return np.asarray(model.emulated.compute_terms(values).sum(axis=0) - self.compute_prior_chi2(values) / 2)
