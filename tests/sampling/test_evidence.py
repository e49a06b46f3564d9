"""The sampler on problems with closed-form evidences, chosen for the failure modes that they expose."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import ndtri

from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.parallel import create_serial_pool
from knotsky_hpc.sampling.evidence import estimate_evidence
from knotsky_hpc.sampling.nested import run_nested_sampling
from knotsky_hpc.sampling.problem import (
    EvaluationCount,
    FastParameterBlock,
    SamplerOptions,
    SamplingProblem,
    SemiFastBlock,
)
from knotsky_hpc.sampling.refinement import run_bridge_sampling

OPTIONS = SamplerOptions(seed=1, target_error=0.04, live_points=512, initial_cycle_count=24)


def create_gaussian(mean, covariance):
    return lambda unit: np.atleast_1d(stats.multivariate_normal(mean, covariance).logpdf(unit))


def create_correlated_problem():
    widths = np.geomspace(1e-3, 0.05, 8)
    return SamplingProblem(
        create_gaussian(np.full(8, 0.5), (0.95 + 0.05 * np.eye(8)) * np.outer(widths, widths)), 8
    ), 0.0


def create_bimodal_problem():
    """A quarter of the mass is in a narrow mode, far from the wide one."""
    narrow, wide = create_gaussian(np.full(4, 0.25), 0.01**2), create_gaussian(np.full(4, 0.7), 0.03**2)
    return SamplingProblem(
        lambda unit: np.logaddexp(narrow(unit) + math.log(0.25), wide(unit) + math.log(0.75)), 4
    ), 0.0


def create_plateau_problem():
    """Nested cubes of sides 0.7, 0.4 and 0.15, each a plateau, and no likelihood outside them."""

    def compute_ln_l(unit):
        side = 2 * np.abs(unit - 0.5).max(axis=1)
        return np.select([side < 0.15, side < 0.4, side < 0.7], [5.0, 2.0, 0.0], -np.inf)

    return SamplingProblem(compute_ln_l, 3), math.log(
        0.15**3 * math.e**5 + (0.4**3 - 0.15**3) * math.e**2 + 0.7**3 - 0.4**3
    )


def create_funnel_problem():
    """Neal's funnel: v ~ N(0, 1.5^2), and four x ~ N(0, e^v), in a box of half-width 10."""

    def compute_ln_l(unit):
        v, x = 20 * unit[:, 0] - 10, 20 * unit[:, 1:] - 10
        return stats.norm.logpdf(v, 0, 1.5) - 0.5 * (x**2).sum(axis=1) * np.exp(-v) - 2 * (v + math.log(2 * math.pi))

    inside = integrate.quad(
        lambda v: stats.norm.pdf(v, 0, 1.5) * math.erf(10 / math.sqrt(2 * math.exp(v))) ** 4, -10, 10
    )
    return SamplingProblem(compute_ln_l, 5), math.log(inside[0]) - 5 * math.log(20)


def create_ordered_problem():
    """Three sorted columns, each measured once, and a column with a Gaussian prior that is measured too."""
    positions = create_gaussian([0.2, 0.5, 0.8], 0.02**2)
    problem = SamplingProblem(
        lambda unit: positions(unit[:, :3]) + stats.norm.logpdf(1.0, ndtri(unit[:, 3]), 0.1),
        4,
        ordered_groups=((0, 1, 2),),
        gaussian_columns=(3,),
    )
    return problem, math.log(6) + stats.norm.logpdf(1.0, 0, math.hypot(1, 0.1))


def run_sampler(problem, options=OPTIONS):
    return estimate_evidence(problem, options, CheckpointedExecutor(create_serial_pool()))


@pytest.mark.parametrize(
    "create_problem",
    [
        create_correlated_problem,
        create_bimodal_problem,
        create_plateau_problem,
        create_funnel_problem,
        create_ordered_problem,
    ],
)
def test_both_estimates_agree_with_the_known_evidence(create_problem):
    problem, expected = create_problem()
    evidence = run_sampler(problem)
    assert evidence.bridge.ln_z_err <= OPTIONS.target_error
    assert evidence.bridge.ln_z == pytest.approx(expected, abs=3 * evidence.bridge.ln_z_err)
    assert evidence.nested.ln_z == pytest.approx(expected, abs=3 * evidence.nested.ln_z_err)


def test_the_error_bar_matches_the_scatter_between_seeds():
    problem, expected = create_bimodal_problem()
    options = replace(OPTIONS, live_points=256, initial_cycle_count=12, target_error=0.1)
    runs = [run_sampler(problem, replace(options, seed=seed)).bridge for seed in range(16)]
    chi2 = sum(((run.ln_z - expected) / run.ln_z_err) ** 2 for run in runs)
    assert stats.chi2(16).ppf(0.002) < chi2 < stats.chi2(16).ppf(0.998)


def test_chain_length_adapts_to_slow_mixing():
    """A thin ring, which no Gaussian fits, against a round peak."""

    def measure_evaluations_per_point(ln_l):
        nested = run_nested_sampling(
            SamplingProblem(ln_l, 3),
            replace(OPTIONS, live_points=128),
            CheckpointedExecutor(create_serial_pool()),
            EvaluationCount(),
        )
        return nested.evaluation_count.total / len(nested.ln_l)

    def compute_ring_ln_l(unit):
        return -(((np.linalg.norm(unit - 0.5, axis=1) - 0.4) / 1e-3) ** 2) / 2

    assert measure_evaluations_per_point(compute_ring_ln_l) > 2 * measure_evaluations_per_point(
        create_gaussian(np.full(3, 0.5), 0.01**2)
    )


def test_the_modes_get_their_true_weights():
    bridge = run_sampler(create_bimodal_problem()[0]).bridge
    assert np.mean(bridge.unit[:, 0] < 0.45) == pytest.approx(0.25, abs=3 * 0.43 / math.sqrt(bridge.effective_size))


def test_bridge_sampling_recovers_mode_that_nested_sampling_lost():
    near, far = create_gaussian([0.48, 0.5], 0.01**2), create_gaussian([0.54, 0.5], 0.002**2)
    executor = CheckpointedExecutor(create_serial_pool())
    unimodal_run = run_nested_sampling(SamplingProblem(near, 2), OPTIONS, executor, EvaluationCount())
    bridge = run_bridge_sampling(
        SamplingProblem(lambda unit: np.logaddexp(near(unit), far(unit)), 2),
        OPTIONS,
        executor,
        unimodal_run,
        EvaluationCount(),
    )
    assert bridge.ln_z == pytest.approx(math.log(2), abs=3 * bridge.ln_z_err)


def test_fast_steps_reuse_slow_terms():
    """The last four columns are measured only in sums with a slow function of the first two."""
    slow_batch_sizes = []

    def compute_slow_terms(unit):
        slow_batch_sizes.append(len(unit))
        return unit[:, :2] - 0.5

    def compute_ln_l(slow_terms, unit):
        residuals = np.column_stack([slow_terms, unit[:, 2:] - 0.5 + 2 * slow_terms.sum(axis=1, keepdims=True)])
        return stats.norm.logpdf(residuals, 0, 0.02).sum(axis=1)

    def cache_slow_terms(unit):
        slow_terms = compute_slow_terms(unit)
        return lambda points, rows: compute_ln_l(slow_terms[rows], points)

    problem = SamplingProblem(
        lambda unit: compute_ln_l(compute_slow_terms(unit), unit), 6, fast_block=FastParameterBlock(4, cache_slow_terms)
    )
    nested = run_nested_sampling(problem, OPTIONS, CheckpointedExecutor(create_serial_pool()), EvaluationCount())
    assert sum(slow_batch_sizes) < 0.5 * nested.evaluation_count.total
    assert nested.ln_z == pytest.approx(0, abs=3 * nested.ln_z_err)
    assert nested.ln_l == pytest.approx(problem(nested.unit))


def test_semi_fast_steps_preserve_the_evidence_and_the_posterior():
    """The two ordered columns share one Gaussian, so Z = 2! / 2. Steps are cheap only in half of the last column."""
    slow_values, is_ordered = [], []

    def compute_ln_l(unit):
        slow_values.extend(unit[:, 0].tolist())
        is_ordered.append((unit[:, 1] <= unit[:, 2]).all())
        return stats.norm.logpdf(unit - 0.5 - np.outer(unit[:, 0] - 0.5, [0, 0, 0, 1]), 0, 0.03).sum(axis=1)

    block = SemiFastBlock(3, lambda unit: unit[:, 3] > 0.5)
    evidence = run_sampler(SamplingProblem(compute_ln_l, 4, ordered_groups=((1, 2),), semi_fast_block=block))
    samples = evidence.bridge.unit.reshape(-1, 4)
    assert evidence.bridge.ln_z == pytest.approx(0, abs=3 * evidence.bridge.ln_z_err)
    assert evidence.nested.ln_z == pytest.approx(0, abs=3 * evidence.nested.ln_z_err)
    # The extremes of two normal deviates have the means -+ 1 / sqrt(pi).
    assert samples.mean(axis=0) == pytest.approx(0.5 + 0.03 / math.sqrt(math.pi) * np.array([0, -1, 1, 0]), abs=2e-3)
    assert samples[:, 3].std() == pytest.approx(0.03 * math.sqrt(2), rel=0.03)
    assert all(is_ordered)
    assert len(set(slow_values)) < 0.7 * len(slow_values)


def test_a_smaller_target_is_reached():
    assert run_sampler(create_funnel_problem()[0], replace(OPTIONS, target_error=0.003)).bridge.ln_z_err <= 0.003


def test_a_flat_likelihood_has_its_own_value_as_evidence():
    bridge = run_sampler(SamplingProblem(lambda unit: np.full(len(unit), -3.0), 2)).bridge
    assert bridge.ln_z == pytest.approx(-3.0, abs=3 * bridge.ln_z_err)


def test_points_of_zero_likelihood_are_counted():
    evidence = run_sampler(create_plateau_problem()[0])
    assert (
        evidence.evaluation_count.total
        > evidence.evaluation_count.rejected
        >= np.sum(evidence.nested.ln_l < -1e20)
        > 100
    )


@pytest.mark.parametrize("stop_after", [3, 40, 200, 330])
def test_a_run_that_fails_and_resumes_gives_the_same_digits(tmp_path, stop_after):
    problem, options = create_ordered_problem()[0], replace(OPTIONS, live_points=128, block_size=64, sweeps=1)
    calls = []

    def count_and_evaluate(unit):
        calls.append(len(unit))
        return problem.log_likelihood(unit)

    uninterrupted = run_sampler(replace(problem, log_likelihood=count_and_evaluate), options)
    total, remaining_calls = len(calls), iter(range(len(calls) * stop_after // 340))

    def evaluate_until_failure(unit):
        if next(remaining_calls, None) is None:
            raise OSError
        return problem.log_likelihood(unit)

    with (
        pytest.raises(OSError, match=r"^$"),
        CheckpointedExecutor.open_checkpoint(create_serial_pool(), tmp_path / "checkpoint", "") as executor,
    ):
        estimate_evidence(replace(problem, log_likelihood=evaluate_until_failure), options, executor)
    calls.clear()
    with CheckpointedExecutor.open_checkpoint(create_serial_pool(), tmp_path / "checkpoint", "") as executor:
        resumed = estimate_evidence(replace(problem, log_likelihood=count_and_evaluate), options, executor)
    assert (resumed.bridge.ln_z, resumed.evaluation_count) == (
        uninterrupted.bridge.ln_z,
        uninterrupted.evaluation_count,
    )
    assert len(calls) < total


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "returned NaN"), (np.inf, "returned NaN"), (-np.inf, "likelihood is zero at")]
)
def test_invalid_or_zero_likelihood_raises(value, message):
    with pytest.raises(KnotskyError, match=message):
        run_sampler(SamplingProblem(lambda unit: np.full(len(unit), value), 2))


def test_exceeding_max_evaluations_raises():
    with pytest.raises(KnotskyError, match="max_evaluations"):
        run_sampler(create_correlated_problem()[0], replace(OPTIONS, max_evaluations=10_000))
