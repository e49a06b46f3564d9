"""The sampler on multimodal and periodic likelihoods whose evidences and mode masses are known in closed form."""

from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.parallel import create_serial_pool
from knotsky_hpc.sampling.evidence import estimate_evidence
from knotsky_hpc.sampling.nested import run_nested_sampling
from knotsky_hpc.sampling.peaks import fit_gaussians
from knotsky_hpc.sampling.problem import EvaluationCount, SamplerOptions, SamplingProblem
from knotsky_hpc.sampling.refinement import run_bridge_sampling
from knotsky_hpc.sampling.reparameterisation import Reparameterisation

OPTIONS = SamplerOptions(seed=1, target_error=0.04)
SMALL_OPTIONS = replace(OPTIONS, live_points=256, initial_cycle_count=24)


def create_gaussian_sum(centres, widths, masses, periodic=()):
    """A problem whose evidence is the sum of `masses`. `centres` and `widths` are (mode_count, ndim)."""
    centres, widths = np.broadcast_arrays(centres, widths)
    ln_heights = np.log(masses) - np.log(np.sqrt(2 * np.pi) * widths).sum(axis=1)

    def compute_ln_l(unit):
        offsets = unit[:, None] - centres
        offsets[..., periodic] -= np.round(offsets[..., periodic])
        return np.logaddexp.reduce(ln_heights - ((offsets / widths) ** 2).sum(axis=2) / 2, axis=1)

    return SamplingProblem(compute_ln_l, centres.shape[1], periodic_columns=periodic)


def test_two_dozen_peaks_get_their_masses_in_two_generations():
    rng = np.random.default_rng(0)
    centres = np.column_stack([np.linspace(0.05, 0.95, 24), rng.uniform(0.1, 0.9, 24), rng.normal(0.5, 0.01, (24, 2))])
    masses = rng.dirichlet(np.ones(24))
    problem = create_gaussian_sum(centres, 0.003 * rng.lognormal(0, 0.3, centres.shape), masses)
    bridge = estimate_evidence(problem, OPTIONS, CheckpointedExecutor(create_serial_pool())).bridge
    nearest = np.abs(bridge.unit[:, :1] - centres[:, 0]).argmin(axis=1)
    errors = np.sqrt(masses * (1 - masses) / bridge.effective_size)
    assert bridge.generation_count == 2
    assert bridge.ln_z == pytest.approx(0, abs=3 * bridge.ln_z_err)
    assert np.abs((np.bincount(nearest, minlength=24) / len(nearest) - masses) / errors).max() < 4


def test_minor_mode_counts_in_every_seed():
    """The minor mode is too narrow to keep live points, and omitting its 2% is about five standard errors."""
    centres = [[0.5, 0.5, 0.5, 0.5, 0.3], [0.5, 0.5, 0.5, 0.45, 0.4]]
    widths = [[0.02, 0.02, 0.02, 0.005, 0.005], [0.02, 0.02, 0.02, 0.001, 0.003]]
    problem = create_gaussian_sum(centres, widths, [0.98, 0.02])
    runs = [
        estimate_evidence(problem, replace(SMALL_OPTIONS, seed=seed), CheckpointedExecutor(create_serial_pool())).bridge
        for seed in range(4)
    ]
    assert sum((run.ln_z / run.ln_z_err) ** 2 for run in runs) < stats.chi2(4).ppf(0.998)
    assert [np.mean(run.unit[:, 4] > 0.35) for run in runs] == pytest.approx([0.02] * 4, abs=0.01)


def test_refinement_finds_mode_hundreds_of_standard_deviations_away():
    centres, executor = np.array([[0.2, 0.5], [0.8, 0.5]]), CheckpointedExecutor(create_serial_pool())
    nested = run_nested_sampling(
        create_gaussian_sum(centres[:1], 1e-3, [1]), SMALL_OPTIONS, executor, EvaluationCount()
    )
    bridge = run_bridge_sampling(
        create_gaussian_sum(centres, 1e-3, [1, 1]), SMALL_OPTIONS, executor, nested, EvaluationCount()
    )
    assert bridge.ln_z == pytest.approx(np.log(2), abs=3 * bridge.ln_z_err)


def test_mode_across_periodic_boundary_is_sampled_as_one_gaussian():
    problem = create_gaussian_sum([[0.995, 0.5]], 0.01, [1], periodic=(0,))
    bridge = estimate_evidence(problem, SMALL_OPTIONS, CheckpointedExecutor(create_serial_pool())).bridge
    assert bridge.ln_z == pytest.approx(0, abs=3 * bridge.ln_z_err)
    assert np.mean(bridge.unit[:, 0] < 0.5) == pytest.approx(stats.norm.sf(0.5), abs=0.03)
    assert bridge.acceptance_rate > 0.8


def test_ridge_around_whole_period_has_correct_evidence_and_marginal():
    """Every branch cut crosses this posterior: a von Mises distribution, and a Gaussian whose mean follows it."""

    def compute_ln_l(unit):
        angle = 2 * np.pi * unit[:, 0]
        ridge = stats.norm.logpdf(unit[:, 1], 0.5 + 0.2 * np.sin(angle), 0.01)
        return np.cos(angle) + ridge

    bridge = estimate_evidence(
        SamplingProblem(compute_ln_l, 2, periodic_columns=(0,)),
        SMALL_OPTIONS,
        CheckpointedExecutor(create_serial_pool()),
    ).bridge
    assert bridge.ln_z == pytest.approx(np.log(np.i0(1)), abs=3 * bridge.ln_z_err)
    expected = stats.vonmises(1).expect(np.cos)
    error = 0.6 / np.sqrt(bridge.effective_size)
    assert np.cos(2 * np.pi * bridge.unit[:, 0]).mean() == pytest.approx(expected, abs=3 * error)


def test_resume_during_peak_search_gives_identical_result(tmp_path):
    centres = np.column_stack([np.linspace(0.05, 0.95, 12), np.tile([0.2, 0.5, 0.8], 4)])
    problem = create_gaussian_sum(centres, 0.003, np.full(12, 1 / 12))
    options, search_rounds = (
        replace(OPTIONS, live_points=128, initial_cycle_count=24, target_error=0.1, min_ess_per_chain=4),
        count(1),
    )
    expected = estimate_evidence(problem, options, CheckpointedExecutor(create_serial_pool()))

    def fail_in_second_round(progress):
        if "peaks" in progress.phase and next(search_rounds) == 2:
            raise InterruptedError

    path = tmp_path / "checkpoint"
    with (
        pytest.raises(InterruptedError),
        CheckpointedExecutor.open_checkpoint(
            create_serial_pool(), path, "", on_progress=fail_in_second_round
        ) as executor,
    ):
        estimate_evidence(problem, options, executor)
    with CheckpointedExecutor.open_checkpoint(create_serial_pool(), path, "") as executor:
        resumed = estimate_evidence(problem, options, executor)
    assert (resumed.bridge.ln_z, resumed.evaluation_count) == (expected.bridge.ln_z, expected.evaluation_count)


@given(st.integers(0, 1000))
def test_newton_fit_recovers_correlated_gaussian(seed):
    rng = np.random.default_rng(seed)
    factor = np.geomspace(0.003, 5, 4)[:, None] * np.linalg.qr(rng.standard_normal((4, 4)))[0]
    centres, axes = fit_gaussians(
        lambda y: -((y @ np.linalg.inv(factor)) ** 2).sum(axis=-1) / 2, rng.normal(0, 5, (1, 4)) @ factor
    )
    assert centres @ np.linalg.inv(factor) == pytest.approx(0, abs=1e-3)
    assert np.linalg.svd(axes[0] @ np.linalg.inv(factor))[1] == pytest.approx(1, abs=1e-3)


@given(st.floats(1e-6, 1 - 1e-6), st.floats(0, 0.999))
def test_reparameterisation_of_narrow_sample_covers_cube_with_exact_jacobian(position, phase):
    problem = SamplingProblem(np.sum, 2, periodic_columns=(1,))
    reparameterisation = Reparameterisation.from_sample(
        problem, np.random.default_rng(0).normal([0.3, 0.123], 1e-4, (200, 2)), None
    )
    unit = np.array([[position, phase + 1e-4 * np.pi]])
    y = reparameterisation.from_unit(problem, unit)
    restored, ln_prior = reparameterisation.to_unit(y)
    jacobian = (
        reparameterisation.to_unit(y + 1e-4 * np.eye(2))[0] - reparameterisation.to_unit(y - 1e-4 * np.eye(2))[0]
    ) / 2e-4
    assert restored == pytest.approx(unit, abs=1e-9)
    assert ln_prior[0] == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-3)
