"""The truth of a null test's simulations, against that of a simulated sky with the same parameters."""

import numpy as np
import pytest

from knotsky_hpc import KnotskyError
from knotsky_hpc.config import TruthSettings
from knotsky_hpc.config.questions import InjectedFeatureSettings, NullTestSettings
from knotsky_hpc.datasets.truth import PLANCK_BEST_FIT, compute_true_spectra
from knotsky_hpc.primordial.parametric import compute_power_law
from knotsky_hpc.run.diagnostics.null_models import NullTestModels
from knotsky_hpc.run.diagnostics.null_test import validate_null_test
from knotsky_hpc.run.diagnostics.null_truth import compute_truth


def compute_with_r(k, ln_A_s, n_s, r):
    return 1e-10 * np.exp(ln_A_s) * (k / 0.05) ** (n_s - 1)


def compute_with_n_eff(k, ln_A_s, n_s, N_eff):
    return 1e-10 * np.exp(ln_A_s) * (k / 0.05) ** (n_s - 1)


def compute_with_h0(k, ln_A_s, n_s, H0, omega_b=0.03):
    return 1e-10 * np.exp(ln_A_s) * omega_b / 0.0224 * (k / 0.05) ** (n_s - 1)


@pytest.mark.parametrize(
    ("function", "name", "value"),
    [
        (compute_with_r, "r", 0.5),
        pytest.param(compute_with_n_eff, "N_eff", 4.0, marks=pytest.mark.full),
        pytest.param(compute_with_h0, "H0", 75.0, marks=pytest.mark.full),
    ],
)
def test_feature_argument_named_like_a_cosmological_parameter_reaches_class(make_mock_analysis, function, name, value):
    analysis = make_mock_analysis("LS_0")
    end_knots = compute_power_law(np.log([1e-6, 1]), PLANCK_BEST_FIT["ln_A_s"], PLANCK_BEST_FIT["n_s"])
    point = analysis.parameters.insert_fixed_values(end_knots[None])[:, 0]
    sequence = NullTestModels([analysis.model], analysis.settings, point)
    truth = compute_truth(sequence, InjectedFeatureSettings(spectrum=function, vary=name, amplitudes=[value]), value)
    expected = compute_true_spectra(TruthSettings(spectrum=function, parameters={name: value}), 500)
    assert truth.spectra["tt"][2:] == pytest.approx(expected["tt"][2:], rel=1e-4)
    assert (truth.values[name], truth.values["omega_b"]) == (value, PLANCK_BEST_FIT["omega_b"])
    assert np.abs(truth.spectra["tt"][2:] / compute_truth(sequence, None, None).spectra["tt"][2:] - 1).max() > 0.02


def test_feature_with_a_cosmological_parameter_in_the_wrong_units_is_rejected(make_mock_analysis):
    feature = InjectedFeatureSettings(spectrum=compute_with_h0, vary="H0", amplitudes=[70.0, 0.7])
    with pytest.raises(KnotskyError, match=r"questions\.null\.feature\.H0: .*km/s/Mpc"):
        validate_null_test(make_mock_analysis("LS_0"), NullTestSettings(feature=feature))
