"""Folds, scores and the selection of the penalty, on synthetic Gaussian bandpowers, where all have closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import simpson
from scipy.stats import multivariate_normal, norm

from knotsky_hpc import Analysis, KnotskyError
from knotsky_hpc.config.cross_validation import CrossValidationSettings
from knotsky_hpc.datasets.joint import JointLikelihood
from knotsky_hpc.datasets.truth import compute_fiducial_tt
from knotsky_hpc.foundations.priors import Normal, Uniform
from knotsky_hpc.foundations.windows import Windows
from knotsky_hpc.likelihoods.gaussian import Term, gaussian
from knotsky_hpc.likelihoods.interface import Bandpowers
from knotsky_hpc.model.model import Model
from knotsky_hpc.model.priors.resolution import resolve_parameters
from knotsky_hpc.primordial.smoothing import SmoothingSpline
from knotsky_hpc.results.cross_validation import FoldFit, PenaltySelection, choose_penalty, compute_penalty_scores
from knotsky_hpc.run.cross_validation.folds import SHARED_FOLD, assign_equal_bins, assign_folds
from knotsky_hpc.run.cross_validation.search import FoldFitter, FoldTask
from knotsky_hpc.theory.emulator.table import load_emulator

FIXED = {"omega_b": 0.0224, "omega_cdm": 0.12, "h": 0.673, "tau": 0.054}
SPLINE = SmoothingSpline.from_knots([1e-5, 4e-3, 0.02, 0.3])


def get_spectra():
    return {"tt": compute_fiducial_tt(), "ee": compute_fiducial_tt() * 1e-5}


def make_covariance(ell, name="tt"):
    """Return a covariance in which neighbouring bands have a correlation of 0.6."""
    error, index = get_spectra()[name][ell] * 2 / np.sqrt(ell + 0.5), np.arange(len(ell))
    return np.outer(error, error) * 0.6 ** np.abs(index - index[:, None])


def make_experiment(ell, role, name="tt", nuisance=None, shift=1.0):
    ell = np.array(ell)
    covariance, rng = make_covariance(ell, name), np.random.default_rng(ell[0])
    value = shift * rng.multivariate_normal(get_spectra()[name][ell], covariance, method="cholesky")
    bands = Bandpowers((name,) * len(ell), ell.astype(float), value, np.sqrt(np.diag(covariance)))
    term = Term(Windows({name: np.eye(ell.max() + 1)[ell]}), dict.fromkeys(nuisance or {}, 1))
    return gaussian(bands, covariance, [term], nuisance or {}, role=role)


def make_fitter(likelihoods, priors=FIXED, spline=SPLINE, **options):
    data = JointLikelihood(likelihoods)
    model = Model.from_components(
        resolve_parameters(spline, data.nuisance, priors), spline, data, load_emulator(), "none"
    )
    return FoldFitter.from_model(model, CrossValidationSettings(**options))


def predict_bandpowers(model, fit, likelihood_name, **changes):
    point = FIXED | fit.parameters | changes
    values = np.array([[point.get(name, 1.0)] for name in model.parameters.priors])
    rows = np.cumsum([0, *(likelihood.windows.size for likelihood in model.data.components.values())])
    index = list(model.data.components).index(likelihood_name)
    return (
        model.data.components[likelihood_name].cholesky
        @ model.emulated.compute_bands(values)[rows[index] : rows[index + 1], 0]
    )


def test_fit_degrees_of_freedom_and_score_match_penalised_least_squares():
    ell = np.arange(4, 500, 8)
    fitter = make_fitter({"sky": (sky := make_experiment(ell, "bands"))}, folds=3)
    fit, is_held_out = fitter.fit_task(FoldTask(2, 5.0)), fitter.assignments["sky"].fold == 2
    covariance, knots = make_covariance(ell), np.array([fit.parameters[name] for name in SPLINE.priors])
    model = predict_bandpowers(fitter.model, fit, "sky")
    steps = [
        predict_bandpowers(fitter.model, fit, "sky", **{name: fit.parameters[name] + 1e-4}) for name in SPLINE.priors
    ]
    design, residual = (np.array(steps) - model).T[~is_held_out] / 1e-4, sky.bandpowers.value - model
    weight, stiffness = (
        np.linalg.inv(covariance[~is_held_out][:, ~is_held_out]),
        2 * 5.0 * SPLINE.roughness.T @ SPLINE.roughness,
    )
    fisher = design.T @ weight @ design
    assert knots == pytest.approx(
        np.linalg.solve(fisher + stiffness, design.T @ weight @ (residual[~is_held_out] + design @ knots)), abs=1e-3
    )
    assert fit.degrees_of_freedom == pytest.approx(np.trace(np.linalg.solve(fisher + stiffness, fisher)), abs=0.03)

    gain = covariance[is_held_out][:, ~is_held_out] @ weight
    conditional = multivariate_normal(
        gain @ residual[~is_held_out],
        covariance[is_held_out][:, is_held_out] - gain @ covariance[~is_held_out][:, is_held_out],
    )
    assert sum(fit.scores) == pytest.approx(
        conditional.logpdf(residual[is_held_out]) - conditional.logpdf(conditional.mean)
    )
    assert len(fit.scores) == len(set(fitter.assignments["sky"].bin[is_held_out]))
    assert [fitter.fit_task(FoldTask(2, penalty)).degrees_of_freedom for penalty in (0.0, 1e7)] == pytest.approx(
        [4, 2], abs=0.01
    )


def test_largest_penalty_gives_one_straight_line_for_any_knot_count():
    likelihoods, priors = (
        {"sky": make_experiment(range(4, 900, 8), "bands")},
        FIXED | {"h": [0.5, 0.9], "omega_cdm": [0.08, 0.2]},
    )
    few, many = (
        make_fitter(likelihoods, priors, SmoothingSpline.from_knots(count)).fit_task(FoldTask(1, 1e8))
        for count in (3, 20)
    )
    assert (many.ln_l, sum(many.scores)) == pytest.approx((few.ln_l, sum(few.scores)), abs=0.01)


@pytest.mark.parametrize("prior", [Normal(1, 0.05), Uniform(0.5, 1.1)])
def test_calibration_of_held_out_data_is_marginalised(prior):
    ell = np.arange(300, 600, 30)
    small_scale = make_experiment(ell, "experiment", nuisance={"gain": prior}, shift=1.1)
    fitter = make_fitter({"sky": make_experiment(range(4, 300, 8), "experiment"), "small": small_scale})
    fit = fitter.fit_task(FoldTask(2, 1.0))
    assert "gain" not in fit.parameters
    assert "gain" in fitter.fit_task(FoldTask(1, 1.0)).parameters
    gain = np.linspace(0.5, min(prior.high, 1.5), 2001)
    density = norm(1, 0.05).pdf(gain) if isinstance(prior, Normal) else 1 / 0.6
    residuals = small_scale.bandpowers.value - gain[:, None] * predict_bandpowers(fitter.model, fit, "small")
    ln_l = -np.einsum("gi,ij,gj->g", residuals, np.linalg.inv(make_covariance(ell)), residuals) / 2
    assert sum(fit.scores) == pytest.approx(np.log(simpson(np.exp(ln_l) * density, x=gain)), abs=0.005)


def test_tau_data_are_fitted_in_every_fold_and_never_scored():
    polarisation = make_experiment(range(2, 9), "bands", "ee", shift=2)
    fitter = make_fitter(
        {"sky": make_experiment(range(4, 300, 8), "bands"), "EE": polarisation}, FIXED | {"tau": [0.02, 0.2]}
    )
    tt_fitter = FoldFitter.from_model(
        replace(fitter.model, data=JointLikelihood({"sky": fitter.model.data.components["sky"]})),
        CrossValidationSettings(),
    )
    assert (fitter.assignments["EE"].fold == SHARED_FOLD).all()
    for fold in (1, 2):
        fit, tt_fit = fitter.fit_task(FoldTask(fold, 1.0)), tt_fitter.fit_task(FoldTask(fold, 1.0))
        assert fit.ln_l < tt_fit.ln_l - 1
        point = np.array([(FIXED | fit.parameters)[name] for name in fitter.model.parameters.priors])
        assert fit.scores == pytest.approx(tt_fitter._cached_fold[fold].compute_scores(point))


def test_fold_assignment_follows_verde_and_peiris():
    small_scale = {
        name: make_experiment(range(600 + index, 900, 50), "experiment") for index, name in enumerate("abcd")
    }
    likelihoods = {
        "sky": make_experiment(range(2, 300), "bands"),
        "galaxies": make_experiment(range(40, 45), "alternate"),
        **small_scale,
    }
    assignments = assign_folds(likelihoods, CrossValidationSettings(split={"B": 1}), get_spectra(), {})
    assert assignments["galaxies"].fold.tolist() == [1, 2, 1, 2, 1]
    assert [set(assignments[name].fold) for name in "abcd"] == [{2}, {1}, {1}, {2}]
    sky, ell = assignments["sky"], np.arange(2, 300)
    assert ell[sky.bin == 0].tolist() == list(range(2, 33))
    assert (sky.fold == sky.bin % 2 + 1).all()
    squares = np.bincount(sky.bin, (ell + 0.5) / 4)
    assert np.sqrt(squares[1:-1] / squares[0]) == pytest.approx(1, abs=0.15)
    bins = np.concatenate([np.unique(assignment.bin) for assignment in assignments.values()])
    assert len(set(bins)) == len(bins)


@given(st.lists(st.tuples(st.integers(33, 80), st.floats(0, 10)), min_size=1), st.floats(1, 30))
def test_bins_are_consecutive_in_ell_and_never_split_a_multipole(bands, size):
    ell, squares = np.array(bands).T
    bins = assign_equal_bins(ell, squares, size)
    assert (bins[ell.argsort()] == np.sort(bins)).all()
    assert len(set(zip(ell, bins, strict=True))) == len(set(ell))
    assert set(bins) == set(range(bins.max() + 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": {"one": 1}}, "fold 2 of 2 has no data: one is whole in fold 1"),
        ({"split": {"one": "alternate"}, "folds": 4}, r"fold 4 of 4 has no data: one is alternate, in 3 bin"),
        ({"split": {"one": 3}}, "there is no fold 3"),
        ({"split": {"ones": 1}}, 'Did you mean "one"'),
    ],
)
def test_invalid_split_is_rejected(options, message):
    with pytest.raises(KnotskyError, match=message):
        assign_folds(
            {"one": make_experiment([50, 60, 70], "experiment")}, CrossValidationSettings(**options), get_spectra(), {}
        )


def test_underdetermined_fold_is_rejected():
    likelihoods = {
        "only": make_experiment(range(40, 400, 9), "experiment"),
        "lensing": make_experiment(range(40, 45), "alternate"),
    }
    assert set(make_fitter(likelihoods).assignments["only"].fold) == {1, 2}
    with pytest.raises(KnotskyError, match=r"without fold 1, 2 band\(s\) are left to fit 4 parameters"):
        make_fitter(likelihoods, split={"only": 1})


def make_fits(**scores):
    return [
        FoldFit(
            fold=fold,
            penalty=float(name[1:]),
            parameters={},
            ln_l=0,
            degrees_of_freedom=2,
            scores=terms and terms[half],
        )
        for name, terms in scores.items()
        for fold, half in ((2, slice(2, 4)), (1, slice(0, 2)))
    ]


def test_smallest_penalty_within_one_paired_standard_error_is_selected():
    # The bins differ by 100, which an unpaired error would count.
    best = np.array([0.0, -100, -200, -300])
    steady, erratic = tuple(best - [0.3, 0.2, 0.3, 0.2]), tuple(best - [2, -1, 2, -1])
    scores = compute_penalty_scores(make_fits(p0=None, p1=steady, p2=erratic, p3=steady, p4=tuple(best), p5=erratic))
    assert [score.deficit for score in scores] == pytest.approx([None, 1, 2, 1, 0, 2])
    assert scores[2].error == pytest.approx(2 * np.sqrt(3))
    assert choose_penalty(scores) == (2, 4)
    selection = PenaltySelection(
        fingerprint="", reused=False, penalty=2, best_penalty=4, edge="low", scores=scores[2:], band_counts={}, fits=()
    )
    assert "low edge of the grid" in selection.description
    with pytest.raises(KnotskyError, match="at every penalty"):
        compute_penalty_scores(make_fits(p0=None, p1=None))


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"folds": 1}, "folds"),
        ({"penalties": [1, 1.0]}, "set model.penalty"),
        ({"penalties": [-1, 1]}, "penalties"),
        ({"split": {"mock": 0}}, "number of a fold"),
        ({"reuse": "other"}, "a.toml: .*there is none"),
    ],
)
def test_invalid_settings_are_named(section, message):
    document = {"model": {"spectrum": "smoothing_spline"}, "data": {"likelihoods": "mock"}, "cross_validation": section}
    with pytest.raises(KnotskyError, match=message):
        Analysis(document, "a.toml").validate_inputs()
