"""Cosmology beyond the four base parameters."""

from pathlib import Path

import numpy as np
import pytest

from knotsky_hpc import Analysis, KnotskyError
from knotsky_hpc.datasets.truth import PLANCK_BEST_FIT
from knotsky_hpc.primordial.parametric import compute_power_law
from knotsky_hpc.theory.boltzmann import solver as boltzmann
from knotsky_hpc.theory.boltzmann.extension import CosmologyExtension
from knotsky_hpc.theory.class_backend import ClassBackend
from knotsky_hpc.theory.emulator.table import load_emulator


def test_extension_parameters_follow_tau_from_either_section(make_mock_analysis):
    analysis = make_mock_analysis(
        "power_law", {"n_eff": [2, 4], "h": [0.6, 0.7]}, cosmology={"w0_fld": [-1.2, -0.8], "Omega_Lambda": 0}
    )
    assert analysis.names == ["h", "N_eff", "w0_fld", "ln_A_s", "n_s"]
    with pytest.raises(KnotskyError, match="needs an emulator for a cosmology with free N_eff"):
        analysis.log_likelihood([0.67, 3, -1, 3, 1])


def test_parameter_at_its_default_needs_no_new_emulator(make_mock_analysis):
    with_defaults = make_mock_analysis("power_law", {"N_eff": 3.044, "m_nu": 0.06, "r": 0})
    assert with_defaults.log_likelihood([3, 1]) == make_mock_analysis("power_law").log_likelihood([3, 1])


@pytest.mark.parametrize(
    ("priors", "cosmology", "message"),
    [
        ({"Neff": [2, 4]}, {}, 'Did you mean "N_eff"'),
        ({"N_eff": [0, 4]}, {}, "must stay above"),
        ({"r": [-1, 1]}, {}, "at or above 0"),
        ({"N_eff": 3}, {"n_eff": 4}, "given twice"),
        ({"N_eff": 3}, {"N_ur": 2}, "set the same quantity"),
        ({}, {"N_ncdm": 3, "m_ncdm": "0.02,0.02,0.02"}, "alone would change N_eff"),
        ({}, {"N_ur": 3.044}, "alone would change N_eff"),
        ({"N_eff": 3.5}, {"T_ncdm": 0.6}, "set the same quantity"),
        ({"n_t": [-1, 1]}, {}, "without tensors"),
        ({}, {"m_nu": "heavy"}, "must be a number"),
        ({}, {"H0": 70}, r"go in \[priors\]"),
        ({}, {"A_s": 2e-9}, r"\[model\] gives it"),
        ({}, {"w_zero": -0.9}, "w_zero"),
    ],
)
def test_invalid_cosmology_is_rejected_with_cause(make_mock_analysis, priors, cosmology, message):
    with pytest.raises(KnotskyError, match=message):
        make_mock_analysis("power_law", priors, cosmology=cosmology).validate_inputs()


@pytest.mark.parametrize("species", [1, 3])
def test_class_reproduces_requested_neutrino_parameters(species):
    settings = CosmologyExtension(("N_eff", "m_nu"), (("deg_ncdm", species),)).make_class_settings(
        {"N_eff": 3.6, "m_nu": 0.3}
    )
    with boltzmann.solve_class(PLANCK_BEST_FIT, settings, "background") as solver:
        assert solver.Neff() == pytest.approx(3.6, abs=1e-3)
        assert solver.Omega_nu() * PLANCK_BEST_FIT["h"] ** 2 == pytest.approx(0.3 / 93.14, rel=2e-3)


@pytest.mark.full
def test_bb_with_tensors_matches_camb():
    import camb

    parameters = camb.set_params(
        ombh2=PLANCK_BEST_FIT["omega_b"],
        omch2=PLANCK_BEST_FIT["omega_cdm"],
        H0=100 * PLANCK_BEST_FIT["h"],
        tau=PLANCK_BEST_FIT["tau"],
        mnu=0.06,
    )
    parameters.InitPower.set_params(As=1e-10 * np.exp(3.04), ns=0.965, r=0.1, nt=-0.0125, ntrun=0)
    parameters.WantTensors = True
    parameters.set_for_lmax(3000, lens_potential_accuracy=2, nonlinear=False)
    expected = camb.get_results(parameters).get_total_cls(1000, CMB_unit="muK")[:, 2]
    theory = ClassBackend(load_emulator(), 2500, "none", extension=CosmologyExtension((), (("r", 0.1),)), bb=True)
    actual = theory(PLANCK_BEST_FIT, lambda lnk: compute_power_law(lnk, 3.04, 0.965))["bb"]
    assert actual[30:1001] == pytest.approx(expected[30:], rel=0.02)


@pytest.mark.full
def test_n_eff_example_recovers_simulated_value_and_caches_its_emulator(tmp_path):
    sky = {"name": "mock", "spectra": "TT", "lmax": 400, "truth": {"parameters": {"N_eff": 3.6}}}
    overrides = {
        **{f"priors.{name}": PLANCK_BEST_FIT[name] for name in ("omega_b", "omega_cdm", "h", "tau")},
        "data.likelihoods": [sky],
        "sampler.live_points": 128,
        "verification.pilot": 4,
    }
    example = Path(__file__).parents[2] / "examples/planck_n_eff.toml"
    result = Analysis.from_toml(example, overrides).run(tmp_path)
    estimate = result.parameters["N_eff"]
    assert estimate.mean == pytest.approx(3.6, abs=3 * estimate.sd)
    # A third of the prior's spread.
    assert estimate.sd < 3.5 / 12**0.5 / 3
    assert result.verification.scatter < 0.1
    (emulator_path,) = (
        p for p in tmp_path.glob("cache/table-*/table.h5") if load_emulator(p).checksum == result.table.sha256
    )
    point = Analysis.from_toml(example, overrides | {"theory.table": str(emulator_path)}).evaluate({"N_eff": 3.6})
    assert point.table["mock"] == pytest.approx(point.exact["mock"], abs=0.15)
