"""A spectrum that rejects part of its prior."""

import math

import numpy as np
import pytest

from knotsky_hpc.model.priors.rejection import estimate_prior_rejection


def solve_inflation(k, ln_A_s, n_s, mu):
    """A power law that has no solution for mu > 1."""
    return np.where(mu > 1, -np.inf, 1e-10 * np.exp(ln_A_s) * (k / 0.05) ** (n_s - 1))


def test_rejected_point_has_zero_likelihood(make_mock_analysis):
    analysis = make_mock_analysis(solve_inflation, {"mu": [0, 4]})
    accepted, rejected = analysis.log_likelihood([[3.04, 0.965, 0.5], [3.04, 0.965, 1.5]])
    assert accepted == pytest.approx(make_mock_analysis("power_law").log_likelihood([3.04, 0.965]), abs=0.01)
    assert rejected == -np.inf
    evaluated = analysis.evaluate({"mu": 1.5})
    assert evaluated.exact == evaluated.table == {"mock": -np.inf}


def test_stated_error_matches_the_scatter_over_seeds(make_mock_analysis):
    model = make_mock_analysis(solve_inflation, {"mu": [0, 20]}).model
    estimates = [estimate_prior_rejection(model, 0.3, np.random.default_rng(seed)) for seed in range(60)]
    pulls = [(each.ln_z_shift - math.log(20)) / each.ln_z_shift_err for each in estimates]
    assert max(each.ln_z_shift_err for each in estimates) <= 0.03
    assert np.sqrt(np.mean(np.square(pulls))) == pytest.approx(1, abs=0.3)


@pytest.mark.full
def test_evidence_is_that_of_the_accepted_prior(make_mock_analysis, tmp_path):
    analysis = make_mock_analysis(solve_inflation, {"mu": [0, 4], "n_s": 0.965}, verification={"pilot": 4})
    result = analysis.run(tmp_path, processes=1)
    ln_A_s = np.linspace(2.5, 3.7, 4001)
    ln_l = make_mock_analysis("power_law", {"n_s": 0.965}).log_likelihood(ln_A_s[:, None])
    expected = ln_l.max() + math.log(np.exp(ln_l - ln_l.max()).mean())
    rejection, verification = result.prior_rejection, result.verification
    assert result.ln_z - verification.shift == pytest.approx(expected, abs=3 * result.ln_z_err)
    assert rejection.share == pytest.approx(0.75, abs=4 * rejection.share_err)
    errors = result.sampling.ln_z_err, verification.shift_err, rejection.share_err / (1 - rejection.share)
    assert result.ln_z_err == pytest.approx(math.hypot(*errors))
    assert any("rejects 7" in note for note in result.notes)
