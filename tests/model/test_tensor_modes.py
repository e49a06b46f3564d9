"""A user's spectrum that returns tensors."""

import classy
import numpy as np
import pytest

from knotsky_hpc import KnotskyError
from knotsky_hpc.config import TruthSettings
from knotsky_hpc.datasets.truth import PLANCK_BEST_FIT, build_true_extension
from knotsky_hpc.model.point import get_fiducial_point
from knotsky_hpc.theory.boltzmann.solver import FIXED_CLASS_SETTINGS, T_CMB

R, N_T, ALPHA_T = 0.5, -0.2, -0.03
DATA = {
    "likelihoods": [
        {"name": "python", "function": lambda spectra: -spectra["tt"][:, 10] / 100, "spectra": "TT", "lmax": 150}
    ]
}


def compute_scalars(k, ln_A_s, n_s):
    return 1e-10 * np.exp(ln_A_s) * (k / 0.05) ** (n_s - 1)


def compute_scalars_and_tensors(k, ln_A_s, n_s, r=R):
    index = N_T + ALPHA_T / 2 * np.log(k / 0.05)
    return compute_scalars(k, ln_A_s, n_s), r * compute_scalars(k, ln_A_s, 1 + index)


@pytest.fixture(scope="module")
def class_tensors():
    """D_l of the same tensor spectrum, from CLASS's own analytic form."""
    solver = classy.Class()
    cosmology = {name: PLANCK_BEST_FIT[name] for name in ("omega_b", "omega_cdm", "h")} | {
        "tau_reio": PLANCK_BEST_FIT["tau"]
    }
    primordial = {"A_s": 1e-10 * np.exp(PLANCK_BEST_FIT["ln_A_s"]), "r": R, "n_t": N_T, "alpha_t": ALPHA_T}
    solver.set(
        FIXED_CLASS_SETTINGS
        | cosmology
        | primordial
        | {"modes": "t", "output": "tCl,pCl", "lensing": "no", "l_max_tensors": 1000}
    )
    solver.compute()
    spectra = solver.raw_cl(150)
    solver.struct_cleanup()
    factor = spectra["ell"] * (spectra["ell"] + 1) / (2 * np.pi) * (1e6 * T_CMB) ** 2
    return {name: spectra[name] * factor for name in ("tt", "te", "ee", "bb")}


@pytest.fixture(scope="module")
def models(make_mock_analysis):
    return [
        make_mock_analysis(function, data=DATA).model for function in (compute_scalars_and_tensors, compute_scalars)
    ]


def test_emulator_adds_the_tensors_of_class(models, class_tensors):
    values = [get_fiducial_point(model)[:, None] for model in models]
    both, scalars = (model.emulated.compute_spectra(point) for model, point in zip(models, values, strict=True))
    for name in ("tt", "te", "ee"):
        scale = np.abs(class_tensors[name]).max()
        assert (both[name] - scalars[name])[0, 2:151] == pytest.approx(
            class_tensors[name][2:], rel=0.01, abs=1e-3 * scale
        )
    ln_l_change = models[0].emulated.compute_terms(values[0]) - models[1].emulated.compute_terms(values[1])
    assert ln_l_change.item() == pytest.approx(-class_tensors["tt"][10] / 100, rel=0.005)


def test_exact_theory_adds_the_tensors_of_class(models, class_tensors):
    both, scalars = (model.exact.compute_spectra(get_fiducial_point(model)) for model in models)
    assert (both["tt"] - scalars["tt"])[2:100] == pytest.approx(class_tensors["tt"][2:100], rel=0.01)


def test_argument_named_r_does_not_add_tensors_twice(make_mock_analysis):
    assert not make_mock_analysis(compute_scalars_and_tensors, {"r": [0, 1]}, data=DATA).parameters.extension


def test_truth_keeps_its_own_tensor_parameters():
    truth = TruthSettings.model_validate(
        {"spectrum": lambda k, n_t: (2e-9, 1e-10 * k**n_t), "parameters": {"n_t": -0.1}}
    )
    assert not build_true_extension(truth)


def test_second_source_of_tensors_is_refused(make_mock_analysis):
    analysis = make_mock_analysis(lambda k, n_s: (2e-9 * k ** (n_s - 1), 1e-10), {"r": 0.1}, data=DATA)
    with pytest.raises(KnotskyError, match="would add a second one"):
        analysis.load_model()


def test_cosmology_outside_the_trained_range_is_not_extrapolated(models):
    model = models[0]
    cosmology = model.layout.compute_cosmology(get_fiducial_point(model)[:, None]) * 1.05
    with pytest.raises(KnotskyError, match=r"omega_b = .* is outside its prior"):
        model.tensors.check_range(cosmology, model.parameters.cosmology_names)
