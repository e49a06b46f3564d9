"""`theory.method = "class"`, which reuses each CLASS solve."""

import math

import numpy as np
import pytest
from scipy.special import logsumexp

from knotsky_hpc.model.problem import make_sampling_problem
from knotsky_hpc.sampling.chains import ChainEnsemble
from knotsky_hpc.sampling.reparameterisation import Reparameterisation

CLASS_THEORY = {"method": "class"}


@pytest.mark.full
def test_fixed_cosmology_needs_one_solve_and_matches_quadrature(make_mock_analysis, class_runs, tmp_path):
    priors, sampler = {"ln_A_s": [2.9, 3.2], "n_s": 0.966}, {"live_points": 16, "sweeps": 1}
    analysis = make_mock_analysis("power_law", priors, theory=CLASS_THEORY, sampler=sampler)
    emulated = make_mock_analysis("power_law", priors)
    ln_l = emulated.log_likelihood(emulated.prior_transform((np.arange(2000)[:, None] + 0.5) / 2000))
    analysis.validate_for_sampling()
    class_runs.clear()
    result = analysis.run(tmp_path, 1)
    assert result.ln_z == pytest.approx(logsumexp(ln_l) - math.log(len(ln_l)), abs=3 * result.ln_z_err)
    assert result.evaluations > 100
    assert len(class_runs) == 1


def test_semi_fast_steps_move_the_knots_with_one_solve(make_mock_analysis, class_runs):
    """The range of the amplitudes includes spectra whose non-linear correction needs whole CLASS runs."""
    analysis = make_mock_analysis("LS_2", {"tau": [0.04, 0.07]}, theory=CLASS_THEORY)
    problem, rng = make_sampling_problem(analysis.model, analysis.settings), np.random.default_rng(0)
    start = np.array([[0.5, 0.3, 0.35, 0.85, 0.85, 0.85, 0.85]])
    samples = start + 2e-4 * rng.standard_normal((100, 7))
    class_runs.clear()
    chains = ChainEnsemble(problem, Reparameterisation.from_sample(problem, samples, None), start, problem(start), rng)
    chains.run_semi_fast_steps(problem.semi_fast_block, samples)
    assert chains.likelihood.evaluation_count.total > 0
    assert (chains.unit != start).tolist() == [[False, *6 * [True]]]
    assert chains.ln_l == problem(chains.unit)
    assert not problem.semi_fast_block.is_cheap(np.array([[0.5, 0.3, 0.35, 0.2, 0.2, 0.2, 0.2]]))
    assert len(class_runs) == 1
