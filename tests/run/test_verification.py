"""Verification against real CLASS, on emulators with errors planted in them."""

import math
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
import planted_errors
import pytest

from knotsky_hpc import KnotskyError
from knotsky_hpc.config import VerificationSettings
from knotsky_hpc.datasets.truth import PLANCK_BEST_FIT
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.parallel import create_serial_pool
from knotsky_hpc.model.exact import ExactEvaluation, ExactLikelihood
from knotsky_hpc.model.posterior import PosteriorSample
from knotsky_hpc.model.problem import make_sampler_options, make_sampling_problem
from knotsky_hpc.primordial.parametric import compute_power_law, repeat_grid
from knotsky_hpc.run.verification.probes import build_power_law_probes
from knotsky_hpc.run.verification.reweighting import VerificationDraws, reweight_posterior
from knotsky_hpc.run.verification.verifier import VerificationError, verify_posterior
from knotsky_hpc.sampling.evidence import estimate_evidence
from knotsky_hpc.theory.emulator.table import load_emulator


@pytest.fixture(scope="module")
def reference(make_mock_analysis, tmp_path_factory):
    return make_mock_analysis().run(tmp_path_factory.mktemp("reference"))


def assert_results_agree(result, reference):
    assert result.ln_z == pytest.approx(reference.ln_z, abs=3 * math.hypot(result.ln_z_err, reference.ln_z_err))
    for name in ("ln_A_s", "n_s"):
        expected = reference.parameters[name]
        assert result.parameters[name].mean == pytest.approx(expected.mean, abs=0.1 * expected.sd)


@pytest.mark.parametrize(("error", "size"), [(planted_errors.plant_offset, 0.0025), (planted_errors.plant_tilt, 0.004)])
def test_small_error_is_corrected_by_reweighting(make_mock_analysis, reference, tmp_path, error, size):
    faulty = {"table": error(tmp_path / "table.h5", size)}
    result = make_mock_analysis(theory=faulty, sampler={"live_points": 512}).run(tmp_path / "out")
    assert result.verification.scatter > 0.2
    assert result.verification.corrected
    assert result.table.rebuilt_because is None
    assert_results_agree(result, reference)


@pytest.mark.full
def test_suppressed_mode_is_detected_and_restored_by_a_new_emulator(make_mock_analysis, reference, tmp_path):
    result = make_mock_analysis(theory={"table": planted_errors.plant_suppressed_mode(tmp_path / "table.h5", 3.0)}).run(
        tmp_path / "out"
    )
    assert "may hide a mode" in result.table.rebuilt_because
    assert list(result.modes.values()) == pytest.approx(list(reference.modes.values()), abs=0.04)
    assert_results_agree(result, reference)


@pytest.mark.parametrize("low", [True, False])
@pytest.mark.parametrize("spectrum", ["LS_1", "CS_3"])
def test_probes_detect_a_suppressed_mode_at_either_end(make_mock_analysis, tmp_path, spectrum, low):
    model = make_mock_analysis(spectrum).model
    lnk = np.linspace(np.log(1e-6), 0, model.spectrum.knot_count + 2)
    log_power = compute_power_law(lnk, PLANCK_BEST_FIT["ln_A_s"], PLANCK_BEST_FIT["n_s"])
    best = model.parameters.insert_fixed_values(np.concatenate([lnk[1:-1], log_power])[None])
    probes = build_power_law_probes(model, PosteriorSample(best, np.zeros(1), np.ones(1), 1.0))
    faulty = model.with_emulator(
        load_emulator(Path(planted_errors.plant_suppressed_mode(tmp_path / "table.h5", 3.0, low)))
    )
    true_depth, faulty_depth = (
        likelihood.compute_terms(best).sum() - likelihood.compute_terms(probes).sum(axis=0)
        for likelihood in (model.emulated, faulty.emulated)
    )
    assert np.abs(true_depth).max() < 0.5
    assert faulty_depth[0 if low else 1] > 10


@pytest.mark.full
def test_posterior_beyond_the_emulator_range_triggers_a_rebuild(make_mock_analysis, tmp_path):
    data = {"likelihoods": [{"name": "mock", "spectra": "TT", "lmax": 500, "truth": {"parameters": {"h": 1.2}}}]}
    result = make_mock_analysis("power_law", {"h": [0.8, 1.5]}, data=data).run(tmp_path)
    assert "beyond the emulator's range of h" in result.table.rebuilt_because
    assert result.verification.scatter < 0.1
    assert result.parameters["h"].mean == pytest.approx(1.2, abs=3 * result.parameters["h"].sd)
    assert result.parameters["h"].sd < 0.03


def test_region_that_no_emulator_can_cover_gives_no_result(make_mock_analysis, tmp_path):
    with pytest.raises(KnotskyError, match="No emulator can cover"):
        make_mock_analysis("power_law", {"tau": [1e-4, 0.02]}).run(tmp_path, 1)
    assert not (tmp_path / "result.json").exists()


def test_reweighting_without_bands_matches_the_closed_form():
    """With x ~ N(0, 1) and a difference of 0.3 x + 1, the shift is 1 + 0.3^2 / 2, and the mean moves to 0.3."""
    x = np.random.default_rng(0).standard_normal((3, 20_000))
    posterior = PosteriorSample(x, np.zeros(20_000), np.full(20_000, 1 / 20_000), 20_000.0)
    exact = [ExactEvaluation(np.array([0.3 * value + 1]), None) for value in x[0, :400]]
    estimate = reweight_posterior(None, posterior, VerificationDraws(np.arange(400), np.full(400, 1 / 400), exact))
    assert estimate.shift == pytest.approx(1.045, abs=3 * estimate.shift_err)
    assert estimate.shift_err == pytest.approx(0.3 / 20, rel=0.2)
    assert x @ estimate.posterior.weights == pytest.approx([0.3, 0, 0], abs=0.06)


@pytest.fixture(scope="module")
def sampled_posterior(make_mock_analysis):
    analysis = make_mock_analysis("LS_2")
    estimate = estimate_evidence(
        make_sampling_problem(analysis.model, analysis.settings),
        make_sampler_options(analysis.settings, 6),
        CheckpointedExecutor(create_serial_pool()),
    )
    values, ln_l = analysis.parameters.transform_unit_points(estimate.bridge.unit), estimate.bridge.ln_l
    return analysis.model, PosteriorSample(values, ln_l, np.full(len(ln_l), 1 / len(ln_l)), 1000.0), estimate.nested


def verify_with_error(sampled_posterior, error, executor, seed=0, **options):
    """Use the emulator plus `error(values)` as the exact likelihood, since these tests need thousands of calls."""

    def evaluate_with_error(_likelihood, point):
        return ExactEvaluation(
            sampled_posterior[0].emulated.compute_terms(point[:, None])[:, 0] + error(point[:, None]), None
        )

    with mock.patch.object(ExactLikelihood, "evaluate", evaluate_with_error):
        return verify_posterior(
            *sampled_posterior, VerificationSettings(**options), 0.1, np.random.default_rng(seed), executor
        ).summary


def test_error_confined_to_high_curvature_spectra_is_detected(sampled_posterior):
    model, posterior, _ = sampled_posterior

    def compute_curvature(values):
        lnk = repeat_grid(np.arange(np.log(2e-4), np.log(0.4), 0.05), values.shape[1])
        return np.abs(np.diff(model.layout.get_log_power(values)(lnk), 2, axis=0)).max(axis=0)

    threshold = np.quantile(compute_curvature(posterior.values), 0.95)
    for seed in range(5):
        estimate = verify_with_error(
            sampled_posterior,
            lambda values: 0.8 * (compute_curvature(values) > threshold),
            CheckpointedExecutor(create_serial_pool()),
            seed,
            max_draws=999,
        )
        assert estimate.samples >= 64 or estimate.scatter > 0.1


def test_resuming_with_higher_max_draws_matches_a_new_run(sampled_posterior):
    def compute_error(values):
        return 0.45 * np.sin(1e4 * values[-1])

    executor = CheckpointedExecutor(create_serial_pool())
    for limit in range(20, 120, 3):
        with suppress(VerificationError):
            verify_with_error(sampled_posterior, compute_error, executor, max_draws=limit)
    assert verify_with_error(sampled_posterior, compute_error, executor, max_draws=999) == verify_with_error(
        sampled_posterior, compute_error, CheckpointedExecutor(create_serial_pool()), max_draws=999
    )
