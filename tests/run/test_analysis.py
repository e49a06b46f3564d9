"""The Python interface, and evidences against quadrature."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp
from threadpoolctl import threadpool_info, threadpool_limits

from knotsky_hpc import KnotskyError
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.parallel import create_serial_pool
from knotsky_hpc.foundations.priors import Uniform
from knotsky_hpc.foundations.windows import Windows
from knotsky_hpc.likelihoods.gaussian import Term, gaussian
from knotsky_hpc.likelihoods.interface import Bandpowers
from knotsky_hpc.model.problem import make_sampler_options, make_sampling_problem
from knotsky_hpc.sampling.constrained_chains import ConstrainedChainTask, run_constrained_chains
from knotsky_hpc.sampling.evidence import estimate_evidence

LNK_SPAN = math.log(1e6)


def test_names_are_the_free_parameters_in_order(make_mock_analysis):
    assert make_mock_analysis("CS_2", {"h": [0.6, 0.7], "A_1": 3.0}).names == [
        "h",
        "lnk_1",
        "lnk_2",
        "A_0",
        "A_2",
        "A_3",
    ]


def test_names_and_parameters_are_read_without_fitting_the_foregrounds(make_mock_analysis, monkeypatch):
    monkeypatch.setattr("knotsky_hpc.run.preparation.load_data", lambda *_: pytest.fail("The data were loaded."))
    bandpowers = Bandpowers(("tt",), np.array([20.0]), np.array([900.0]), np.array([10.0]))
    terms = [Term(Windows({"tt": np.eye(21)[[20]]})), Term(np.ones(1), {"A_dust": 1})]
    likelihood = gaussian(bandpowers, 100 * np.eye(1), terms, {"A_dust": Uniform(0, 90)})
    analysis = make_mock_analysis("power_law", data={"likelihoods": [likelihood], "foregrounds": "fixed"})
    assert analysis.names == ["ln_A_s", "n_s"]
    assert analysis.parameters.priors["A_dust"] == Uniform(0, 90)


def test_prior_transform_follows_the_priors(make_mock_analysis):
    analysis = make_mock_analysis("LS_3", {"tau": {"normal": [0.03, 0.02]}, "A": [1, 3]})
    points = dict(
        zip(analysis.names, analysis.prior_transform(np.random.default_rng(0).random((5000, 9))).T, strict=True)
    )
    expected = {"tau": stats.truncnorm((0.004 - 0.03) / 0.02, np.inf, 0.03, 0.02), "A_4": stats.uniform(1, 2)}
    # The i-th of n sorted uniform variables is Beta(i, n + 1 - i).
    expected |= {f"lnk_{i}": stats.beta(i, 4 - i, -LNK_SPAN, LNK_SPAN) for i in (1, 2, 3)}
    for name, distribution in expected.items():
        assert stats.kstest(points[name], distribution.cdf).pvalue > 0.002


@given(st.lists(st.floats(0, 1), min_size=9, max_size=9))
def test_fixed_knot_separates_its_neighbours(make_mock_analysis, unit):
    first, second, third = make_mock_analysis("LS_4", {"lnk_3": -5.0}).prior_transform(unit)[:3]
    assert -LNK_SPAN <= first <= second <= -5 + 1e-12
    assert -5 <= third <= 0


def test_log_likelihood_accepts_any_batch_size(make_mock_analysis):
    analysis = make_mock_analysis("LS_2")
    points = analysis.prior_transform(np.random.default_rng(0).random((600, 6)))
    ln_l = analysis.log_likelihood(points)
    assert (ln_l < 0).all()
    assert analysis.log_likelihood(points[599]) == pytest.approx(ln_l[599], rel=1e-4)
    assert analysis.log_likelihood(points[:0]).shape == (0,)
    assert analysis.log_likelihood(points[0, [1, 0, 2, 3, 4, 5]]) == -np.inf


@pytest.mark.parametrize(
    ("point", "message"),
    [
        ([0.7, 3.0], "a column for each"),
        ([np.nan, 3, 1], r"`points\[0\]` \(h\) is nan"),
        ([1.3, 3, 1], "outside the emulator"),
    ],
)
def test_invalid_point_is_rejected(make_mock_analysis, point, message):
    with pytest.raises(KnotskyError, match=message):
        make_mock_analysis("power_law", {"h": [0.5, 1.5]}).log_likelihood(point)


def test_equal_spectra_have_equal_likelihood_in_every_form(make_mock_analysis):
    log_power = 3.04 - 0.04 * (np.array([-LNK_SPAN, -4.0, 0.0]) - math.log(0.05))
    expected = make_mock_analysis("power_law").log_likelihood([3.04, 0.96])
    assert make_mock_analysis("running").log_likelihood([3.04, 0.96, 0.0]) == pytest.approx(expected, abs=2e-3)
    assert make_mock_analysis("CS_1").log_likelihood([-4.0, *log_power]) == pytest.approx(expected, abs=2e-3)


def test_evaluate_compares_emulator_with_class(make_mock_analysis):
    evaluation = make_mock_analysis("LS_2").evaluate({"lnk_1": -7.0, "a_0": 1.0})
    assert evaluation.point["lnk_2"] == pytest.approx(-3.5)
    assert evaluation.table["mock"] == pytest.approx(evaluation.exact["mock"], abs=0.1)


def test_evidence_of_a_free_knot_agrees_with_quadrature(make_mock_analysis):
    """The knot has a mode at each unobserved end, and its amplitude's width changes 300-fold with its position."""
    analysis = make_mock_analysis("LS_1", {"A_0": 2.9, "A_2": 2.95})
    problem = make_sampling_problem(analysis.model, analysis.settings)
    bridge = estimate_evidence(
        problem, make_sampler_options(analysis.settings, 2), CheckpointedExecutor(create_serial_pool())
    ).bridge
    grid = np.stack(np.meshgrid((np.arange(150) + 0.5) / 150, (np.arange(2000) + 0.5) / 2000), axis=-1).reshape(-1, 2)
    quadrature = logsumexp(analysis.log_likelihood(analysis.prior_transform(grid))) - math.log(len(grid))
    assert bridge.ln_z == pytest.approx(quadrature, abs=3 * bridge.ln_z_err)


@pytest.mark.parametrize("spectrum", ["LS_3", "CS_3"])
def test_guided_chains_decorrelate_and_preserve_the_prior(make_mock_analysis, spectrum):
    analysis, rng = make_mock_analysis(spectrum), np.random.default_rng(0)
    problem = make_sampling_problem(analysis.model, analysis.settings)
    start, others = problem.draw_from_prior(2000, rng), problem.draw_from_prior(500, rng)
    approximation = problem.fit_approximation(others[np.argsort(problem(others))[-32:]])
    flat = replace(problem, log_likelihood=lambda unit: np.zeros(len(unit)))
    unit = run_constrained_chains(
        flat, ConstrainedChainTask(start, np.zeros(len(start)), others, -1.0, approximation, 1e-4, 20, rng)
    ).unit
    assert np.abs(np.corrcoef(start.T, unit.T).diagonal(problem.ndim)).max() < 0.3
    for values in (unit[:, :3].ravel(), unit[:, 5], stats.triang(0, 0, 1).cdf(np.abs(unit[:, 4] - unit[:, 5]))):
        assert stats.kstest(values, "uniform").pvalue > 0.002


def test_batch_uses_one_blas_thread_and_restores_the_limit(make_mock_analysis):
    def get_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def compute_log_power(lnk):
        observed_counts.update(get_thread_counts())
        return 3 + 0 * lnk

    model, observed_counts = make_mock_analysis().model, set()
    with threadpool_limits(2):
        model.emulated.compute_bands(model.parameters.transform_unit_points(np.full((3, 4), 0.5)), compute_log_power)
        assert (observed_counts, get_thread_counts()) == ({1}, {2})
