"""Mixtures of multivariate Student t distributions: the proposal q of independence steps and of bridge sampling."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, softmax

from knotsky_hpc.foundations.arrays import Array, Indices

_EM_ITERATION_COUNT = 12
_DEFENSIVE_WEIGHT, _DEFENSIVE_DEGREES_OF_FREEDOM = 0.04, 3.0


@dataclass(frozen=True)
class StudentMixture:
    """The density q(y) = sum_k weight_k t(y; mean_k, scale_k, nu_k)."""

    weights: Array  # (component_count,), with sum 1
    means: Array  # (component_count, ndim)
    cholesky_factors: Array  # (component_count, ndim, ndim), of the scale matrices
    inverse_factors: Array  # The inverses of `cholesky_factors`.
    degrees_of_freedom: Array  # nu, (component_count,)

    @classmethod
    def from_scale_matrices(
        cls, weights: Array, means: Array, scales: Array, degrees_of_freedom: Array
    ) -> StudentMixture:
        """Build a mixture from positive definite `scales` (component_count, ndim, ndim)."""
        factors = np.linalg.cholesky(scales)
        return cls(weights, means, factors, np.linalg.inv(factors), degrees_of_freedom)

    def add_components(self, weights: Array, means: Array, scales: Array, degrees_of_freedom: float) -> StudentMixture:
        """Return a mixture with additional components. The existing weights are multiplied by 1 - sum(`weights`)."""
        return StudentMixture.from_scale_matrices(
            np.append((1 - weights.sum()) * self.weights, weights),
            np.vstack([self.means, means]),
            np.concatenate([self.cholesky_factors @ self.cholesky_factors.mT, scales]),
            np.append(self.degrees_of_freedom, np.full(len(weights), degrees_of_freedom)),
        )

    def add_defensive_component(self, mean: Array, scale: Array) -> StudentMixture:
        """Return a mixture with one more component, whose heavy tails limit importance weights (Hesterberg 1995)."""
        weights = np.full(1, _DEFENSIVE_WEIGHT)
        return self.add_components(weights, mean[None], scale[None], _DEFENSIVE_DEGREES_OF_FREEDOM)

    def compute_ln_components(self, y: Array) -> Array:
        """Return ln(weight_k t_k(y)), shape (component_count, point_count), at `y` (point_count, ndim)."""
        component_count, ndim = self.means.shape
        whitened = (self.inverse_factors.reshape(-1, ndim) @ y.T).reshape(component_count, ndim, -1)
        whitened -= self.inverse_factors @ self.means[..., None]
        nu = self.degrees_of_freedom
        ln_norm = gammaln((nu + ndim) / 2) - gammaln(nu / 2) - ndim / 2 * np.log(nu * np.pi) + np.log(self.weights)
        ln_norm -= np.log(self.cholesky_factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        squared_distances = np.einsum("kdp,kdp->kp", whitened, whitened)
        return np.asarray(ln_norm[:, None] - (nu[:, None] + ndim) / 2 * np.log1p(squared_distances / nu[:, None]))

    def compute_ln_density(self, y: Array) -> Array:
        """Return ln q (point_count,) at `y` (point_count, ndim)."""
        ln_components = self.compute_ln_components(y)
        ln_largest = ln_components.max(axis=0)
        return np.asarray(ln_largest + np.log(np.exp(ln_components - ln_largest).sum(axis=0)))

    def draw_points(self, count: int, rng: np.random.Generator) -> Array:
        """Return independent draws, shape (count, ndim)."""
        components = rng.choice(len(self.weights), count, p=self.weights)
        nu = self.degrees_of_freedom[components]
        deviates = rng.standard_normal((count, self.means.shape[1])) * np.sqrt(nu / rng.chisquare(nu))[:, None]
        return np.asarray(self.means[components] + np.einsum("pij,pj->pi", self.cholesky_factors[components], deviates))


def fit_mixture(y: Array, component_count: int, rng: np.random.Generator) -> StudentMixture:
    """Fit a mixture by expectation-maximisation (Dempster, Laird & Rubin 1977), and add a defensive component.

    The maximisation step is that of a Gaussian mixture, with shrinkage. Each component has nu = ndim + 10.

    Parameters
    ----------
    y
        An equally weighted sample, shape (point_count, ndim).
    component_count
        The initial number of components. One whose responsibilities sum to 1 or less is removed.
    """
    ndim = y.shape[1]
    sample_covariance = np.atleast_2d(np.cov(y.T)) + 1e-6 * np.eye(ndim)
    responsibilities = np.eye(component_count)[_assign_initial_clusters(y, component_count, rng)].T
    for _ in range(_EM_ITERATION_COUNT if component_count > 1 else 1):
        responsibilities = responsibilities[responsibilities.sum(axis=1) > 1]
        counts = responsibilities.sum(axis=1)
        means = responsibilities @ y / counts[:, None]
        scatter = np.array(
            [(weights * (y - mean).T) @ (y - mean) for weights, mean in zip(responsibilities, means, strict=True)]
        )
        # Shrinkage toward the component's own variances reduces noise. That toward the sample's covariance is weak, so
        # that a narrow mode stays narrow.
        variances = scatter / counts[:, None, None] * np.eye(ndim)
        scales = (scatter + 2 * ndim * variances + 0.1 * sample_covariance) / (counts + 2 * ndim)[:, None, None]
        degrees_of_freedom = np.full(len(counts), ndim + 10.0)
        mixture = StudentMixture.from_scale_matrices(counts / counts.sum(), means, scales, degrees_of_freedom)
        responsibilities = softmax(mixture.compute_ln_components(y), axis=0)
    return mixture.add_defensive_component(y.mean(axis=0), sample_covariance)


def _assign_initial_clusters(y: Array, cluster_count: int, rng: np.random.Generator) -> Indices:
    """Label each row of `y` by the nearest of the k-means++ centres (Arthur & Vassilvitskii 2007)."""
    min_squared_distances, labels = np.full(len(y), np.inf), np.zeros(len(y), dtype=int)
    for cluster in range(cluster_count):
        weights = min_squared_distances + 1e-12
        centre = y[rng.choice(len(y), p=None if cluster == 0 else weights / weights.sum())]
        squared_distances = ((y - centre) ** 2).sum(axis=1)
        labels[squared_distances < min_squared_distances] = cluster
        min_squared_distances = np.minimum(squared_distances, min_squared_distances)
    return labels
