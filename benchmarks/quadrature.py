"""ln Z of LS_1 on Planck by a method that shares nothing with the sampler: quadrature over the knot's position.

At each position the other eight parameters are integrated by importance sampling from one Student distribution, which
is refitted as the position moves out from the middle. Only `Analysis.log_likelihood` and the priors are Knotsky's.
"""

import numpy as np
from planck import make_planck_analysis
from scipy import stats
from scipy.integrate import trapezoid
from scipy.special import logsumexp, ndtr, ndtri, softmax

POSITIONS = np.concatenate([np.arange(-13.8155, -10, 0.3), np.arange(-10, -0.45, 0.125), -np.geomspace(0.45, 1e-3, 9)])
FIT_DRAW_COUNT, ESTIMATE_DRAW_COUNT = 2000, 16_000

run, rng = make_planck_analysis("LS_1"), np.random.default_rng(1)
knot_column = run.names.index("lnk_1")


def draw_weighted_sample(lnk: float, mean: np.ndarray, shape: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return draws x, in which the prior is a standard Gaussian, and their ln(L prior / proposal)."""
    proposal = stats.multivariate_t(mean, shape, df=6, seed=rng)
    x = proposal.rvs(count)
    points = run.prior_transform(np.insert(ndtr(x), knot_column, 0.5, axis=1))
    points[:, knot_column] = lnk
    return x, run.log_likelihood(points) + stats.norm.logpdf(x).sum(axis=1) - proposal.logpdf(x)


def fit_proposal(lnk: float, mean: np.ndarray, shape: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Refit to the weighted draws, tempered if their ESS is low, until two iterations need no tempering."""
    untempered_count = 0
    while untempered_count < 2:
        x, ln_w = draw_weighted_sample(lnk, mean, shape, FIT_DRAW_COUNT)
        beta = next(b for b in 0.7 ** np.arange(99) if 1 / (softmax(b * ln_w) ** 2).sum() > FIT_DRAW_COUNT / 20)
        weights, untempered_count = softmax(beta * ln_w), untempered_count + (beta == 1)
        mean, shape = weights @ x, np.cov(x.T, aweights=weights)
    return mean, shape


start = ndtri(
    (np.array([0.0222, 0.12, 0.67, 0.054, 3.4, 3.2, 2.9]) - [0.02, 0.1, 0.55, 0.02, -2, -2, -2])
    / [0.005, 0.1, 0.3, 0.18, 6, 6, 6]
)
middle = np.searchsorted(POSITIONS, -6)
initial_fit = fit_proposal(POSITIONS[middle], np.append(start, 0), 0.05**2 * np.eye(8))
ln_z, error = np.empty(len(POSITIONS)), np.empty(len(POSITIONS))
for indices in (range(middle, len(POSITIONS)), range(middle - 1, -1, -1)):
    fit = initial_fit
    for index in indices:
        fit = fit_proposal(POSITIONS[index], *fit)
        ln_w = draw_weighted_sample(POSITIONS[index], *fit, ESTIMATE_DRAW_COUNT)[1]
        ln_z[index], error[index] = (
            logsumexp(ln_w) - np.log(ESTIMATE_DRAW_COUNT),
            np.std(softmax(ln_w)) * np.sqrt(ESTIMATE_DRAW_COUNT),
        )

density, span = np.exp(ln_z - ln_z.max()), -np.log(1e-6)
total, coarse = trapezoid(density, POSITIONS), trapezoid(density[::2], POSITIONS[::2])
ln_z_err = np.linalg.norm(density * error * np.gradient(POSITIONS)) / total
high_lnk = np.linspace(np.log(0.01), 0, 2000)
print(f"ln Z of LS_1 = {ln_z.max() + np.log(total / span):.4f} +- {ln_z_err:.4f}, before verification")
print(f"half of the {len(POSITIONS)} positions change it by {np.log(coarse / total):+.4f}")
print(f"the knot lies above k = 0.01 in {trapezoid(np.interp(high_lnk, POSITIONS, density), high_lnk) / total:.2%}")
