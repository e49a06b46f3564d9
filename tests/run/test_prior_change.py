"""The evidence under another prior, against quadrature for a Gaussian likelihood of one parameter."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from knotsky_hpc.run.diagnostics.prior_change import ReweightingError, reweight_evidence

LIKELIHOOD = stats.norm(0.96, 0.005)
GRID = np.linspace(0.9, 1.02, 4001)
UNIFORM = [0.8, 1.2], stats.uniform(0.8, 0.4)
LOG_UNIFORM = {"log_uniform": [0.5, 2]}, stats.loguniform(0.5, 2)


class GridSamples(dict):
    """The posterior of n_s on GRID, in place of `Samples`."""

    def __init__(self, weights):
        super().__init__(n_s=GRID)
        self.posterior = SimpleNamespace(weights=weights / weights.sum())


def make_normal(mean, sd):
    return {"normal": [mean, sd]}, stats.norm(mean, sd)


def compute_ln_evidence(prior):
    return np.log(np.trapezoid(LIKELIHOOD.pdf(GRID) * prior.pdf(GRID), GRID))


def reweight_grid(make_mock_analysis, old, new, effective_samples=1e6):
    (old_setting, old_prior), (new_setting, _) = old, new
    result = SimpleNamespace(
        ln_z=compute_ln_evidence(old_prior),
        ln_z_err=0.0,
        prior_rejection=None,
        power_law=SimpleNamespace(fit=None),
        sampling=SimpleNamespace(effective_samples=effective_samples),
        verification=SimpleNamespace(scatter=0.0),
    )
    analyses = (make_mock_analysis("power_law", {"n_s": setting}) for setting in (old_setting, new_setting))
    return reweight_evidence(*analyses, result, GridSamples(LIKELIHOOD.pdf(GRID) * old_prior.pdf(GRID)))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (LOG_UNIFORM, UNIFORM),
        (UNIFORM, ({"log_uniform": [0.85, 1.1]}, stats.loguniform(0.85, 1.1))),
        (UNIFORM, ({"normal": [0.97, 0.01], "range": [0.95, 1.0]}, stats.truncnorm(-2, 3, 0.97, 0.01))),
        (make_normal(0.95, 0.05), make_normal(0.965, 0.004)),
        (make_normal(1.0, 0.1), UNIFORM),
        # The posterior lies 8 standard deviations from both priors, beyond all but 1e-15 of their mass.
        (make_normal(0.80, 0.02), make_normal(0.81, 0.02)),
    ],
)
def test_reweighted_evidence_matches_quadrature(make_mock_analysis, old, new):
    assert reweight_grid(make_mock_analysis, old, new).ln_z == pytest.approx(compute_ln_evidence(new[1]), abs=2e-3)


def test_prior_that_few_samples_support_needs_a_new_run(make_mock_analysis):
    with pytest.raises(ReweightingError, match="effective samples"):
        reweight_grid(make_mock_analysis, make_normal(0.95, 0.05), make_normal(0.98, 0.001), effective_samples=5000)
