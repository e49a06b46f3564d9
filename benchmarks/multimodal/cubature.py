"""ln Z by a method that shares nothing with the sampler. Only the likelihood on the unit cube is Knotsky's.

A product grid spans the whole prior of the feature's parameters. Given those, the other ("inner") parameters have one
peak, which one Newton step locates at each node. Scrambled Sobol points then integrate all the parameters: they fall in
each cell in proportion to its approximate mass, and around the interpolated inner peak. The approximations affect only
the variance, which independent scramblings measure.
"""

from itertools import product

import numpy as np
from scipy import stats
from scipy.interpolate import RegularGridInterpolator
from scipy.special import logsumexp, ndtr, softmax

from knotsky_hpc import Analysis
from knotsky_hpc.model.problem import make_sampling_problem

SCRAMBLING_COUNT, POINT_COUNT = 16, 2**13
INNER_DISTRIBUTION = stats.logistic(scale=0.62)


class Cubature:
    """`axes` are the grid's nodes by parameter, from end to end of its uniform prior. `reference` is one point."""

    def __init__(self, analysis: Analysis, axes: dict[str, np.ndarray], reference: list[float]) -> None:
        self.analysis, self.axes, self.rng = analysis, list(axes.values()), np.random.default_rng(0)
        self.log_likelihood = make_sampling_problem(analysis.model, analysis.settings).log_likelihood
        self.outer = [analysis.names.index(name) for name in axes]
        self.inner = [column for column in range(len(analysis.names)) if column not in self.outer]
        self.is_gaussian = np.isin(self.inner, analysis.parameters.gaussian_columns)
        self.centre, self.cholesky_factor = self.fit_inner_gaussian(np.array(reference))

    def compute_ln_integrand(self, outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
        """ln(L prior). `inner` holds normal deviates for Gaussian priors, and unit coordinates for the others."""
        unit = np.full((len(inner), len(self.analysis.names)), 0.5)
        unit[:, self.inner] = np.where(self.is_gaussian, ndtr(inner), inner)
        unit[:, self.outer] = (outer - [axis[0] for axis in self.axes]) / [np.ptp(axis) for axis in self.axes]
        inside = ((unit[:, self.inner] > 0) & (unit[:, self.inner] < 1)).all(axis=1)
        ln_prior = stats.norm.logpdf(inner[:, self.is_gaussian]).sum(axis=1) - np.log([*map(np.ptp, self.axes)]).sum()
        return np.where(inside, self.log_likelihood(np.where(inside[:, None], unit, 0.5)) + ln_prior, -np.inf)

    def fit_inner_gaussian(self, reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and Cholesky factor of the inner parameters at `reference`, by tempered importance sampling."""
        mean, covariance = np.where(self.is_gaussian, 0, 0.5), np.diag(np.where(self.is_gaussian, 1, 0.05))
        untempered_count = 0
        while untempered_count < 3:
            proposal = stats.multivariate_t(mean, covariance, df=6, seed=self.rng)
            draws = proposal.rvs(1500)
            ln_weights = self.compute_ln_integrand(reference, draws) - proposal.logpdf(draws)
            beta = next(b for b in 0.7 ** np.arange(99) if 1 / (softmax(b * ln_weights) ** 2).sum() > 100)
            weights, untempered_count = softmax(beta * ln_weights), untempered_count + (beta == 1)
            mean, covariance = weights @ draws, np.cov(draws.T, aweights=weights)
        return mean, np.linalg.cholesky(covariance)

    def scan_grid(self) -> tuple[RegularGridInterpolator, np.ndarray]:
        """The inner peak's offset in standard deviations, and the probability with which each cell is sampled."""
        shape, nodes = [len(axis) for axis in self.axes], np.array(list(product(*self.axes)))
        forward, backward = (
            np.column_stack(
                [
                    self.compute_ln_integrand(nodes, np.tile(self.centre + sign * step, (len(nodes), 1)))
                    for step in self.cholesky_factor.T
                ]
            )
            for sign in (1, -1)
        )
        offsets = (forward - backward) / 2
        ln_peak = self.compute_ln_integrand(nodes, self.centre + offsets @ self.cholesky_factor.T)
        # The power 0.8 widens the peaks, and the floor keeps every cell in the integral.
        mass = np.exp(0.8 * (ln_peak - ln_peak.max())).reshape(shape)
        for axis in self.axes:
            mass = np.moveaxis(mass[1:] + mass[:-1], 0, -1) * np.diff(axis)
        interpolator = RegularGridInterpolator(self.axes, offsets.reshape(*shape, -1), bounds_error=False)
        return interpolator, 0.97 * mass / mass.sum() + 0.03 / mass.size

    def integrate_intervals(self, edges: np.ndarray) -> np.ndarray:
        """ln of the evidence between `edges` of the first axis: (SCRAMBLING_COUNT, len(edges) - 1)."""
        interpolate_offsets, probabilities = self.scan_grid()
        estimates = []
        for _ in range(SCRAMBLING_COUNT):
            sobol = stats.qmc.Sobol(1 + len(self.analysis.names), rng=self.rng).random(POINT_COUNT)
            cell_quantiles, fractions, quantiles = np.split(sobol.clip(1e-12), [1, 1 + len(self.axes)], axis=1)
            cells = np.unravel_index(np.searchsorted(probabilities.cumsum(), cell_quantiles[:, 0]), probabilities.shape)
            lows = np.column_stack([axis[cell] for axis, cell in zip(self.axes, cells, strict=True)])
            widths = np.column_stack([np.diff(axis)[cell] for axis, cell in zip(self.axes, cells, strict=True)])
            outer, deviates = lows + fractions * widths, INNER_DISTRIBUTION.ppf(quantiles)
            inner = self.centre + (interpolate_offsets(outer) + deviates) @ self.cholesky_factor.T
            ln_proposal = np.log(probabilities[cells] / widths.prod(axis=1) / self.cholesky_factor.diagonal().prod())
            ln_proposal += INNER_DISTRIBUTION.logpdf(deviates).sum(axis=1)
            ln_terms = self.compute_ln_integrand(outer, inner) - ln_proposal - np.log(POINT_COUNT)
            intervals = np.digitize(outer[:, 0], edges[1:-1])
            estimates.append([logsumexp(ln_terms[intervals == index]) for index in range(len(edges) - 1)])
        return np.array(estimates)
