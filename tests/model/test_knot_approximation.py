"""The conditional Gaussian approximation for free knots, against the likelihood that it approximates."""

import numpy as np
import pytest

from knotsky_hpc.model.fitting.objective import FitObjective
from knotsky_hpc.model.fitting.search import find_best_point
from knotsky_hpc.model.knot_approximation import fit_knot_approximation


@pytest.mark.parametrize(
    "priors",
    [{}, {"h": {"log_uniform": [0.55, 0.85]}}, {"A": {"log_uniform": [0.1, 6]}}],
    ids=["uniform", "log-uniform h", "log-uniform amplitudes"],
)
def test_approximation_has_the_peak_and_width_of_the_likelihood(make_mock_analysis, priors):
    model = make_mock_analysis("LS_1", {"lnk_1": [-5, -3], **priors}).model
    best = FitObjective.from_model(model).to_unit(find_best_point(model, "table").values)
    approximation = fit_knot_approximation(model, best)
    design, target = (array[..., 0] for array in approximation(best))
    covariance = np.linalg.inv(design.T @ design)
    mean = covariance @ design.T @ target
    assert (mean - best[0, approximation.columns]) / np.sqrt(np.diag(covariance)) == pytest.approx(0, abs=0.3)

    # A step to one standard deviation along any principal axis lowers a Gaussian ln L by 1/2.
    variances, axes = np.linalg.eigh(covariance)
    steps = np.zeros((len(axes), best.shape[1]))
    steps[:, approximation.columns] = (axes * np.sqrt(variances)).T
    compute_ln_l = model.emulated.compute_ln_l
    decrease = compute_ln_l(best) - (compute_ln_l(best + steps) + compute_ln_l(best - steps)) / 2
    assert decrease == pytest.approx(0.5, abs=0.15)
