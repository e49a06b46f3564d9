"""The theory for Cobaya, in Cobaya itself."""

import logging
from pathlib import Path

import cobaya
import numpy as np
import pytest
from cobaya.log import LoggedError
from cobaya.yaml import yaml_load_file

from knotsky_hpc.datasets.truth import PLANCK_BEST_FIT

EXAMPLES = Path(__file__).parents[2] / "examples"
THEORY, LENSING = "knotsky_hpc.run.cobaya.Knotsky", "planck_2018_lensing.native"
PLANCK = {name: PLANCK_BEST_FIT[name] for name in ("omega_b", "omega_cdm", "h", "tau", "ln_A_s", "n_s")}


@pytest.fixture(autouse=True)
def restore_logging():
    """Cobaya sets up the root logger, for the whole process."""
    level, handlers = logging.root.level, list(logging.root.handlers)
    yield
    logging.root.setLevel(level)
    logging.root.handlers[:] = handlers


def make_cobaya_model(params, requested_lmax=None, **options):
    likelihood = {"external": lambda _self: 0.0, "requires": {"Cl": requested_lmax or {"tt": 2500, "pp": 2500}}}
    return cobaya.get_model({"theory": {THEORY: options}, "likelihood": {"any": likelihood}, "params": params})


def omit_parameters(*names):
    return {name: value for name, value in PLANCK.items() if name not in names}


def test_spectra_and_derived_parameters_match_planck_in_cobaya_units():
    """Planck's best fit has D_220 = 5730.1 uK^2, [L(L+1)]^2 C_L / 2 pi = 1.339e-7 at L = 50, and these values."""
    model = make_cobaya_model(PLANCK | {"sigma8": None, "rdrag": None, "H0": None})
    assert model.logposterior({}).derived == pytest.approx([0.8120, 147.05, 67.32117], rel=2e-3)
    dl, cl = model.provider.get_Cl(ell_factor=True), model.provider.get_Cl(units="K2")
    assert dl["tt"][220] == pytest.approx(5730.1, rel=2e-3)
    assert cl["tt"][220] == pytest.approx(5730.1e-12 * 2 * np.pi / (220 * 221), rel=2e-3)
    assert dl["pp"][50] == pytest.approx(1.339e-7, rel=0.01)
    assert cl["pp"][50] == pytest.approx(dl["pp"][50] * 2 * np.pi / (50 * 51) ** 2)


def test_h_from_acoustic_angle_matches_class():
    from knotsky_hpc.theory.boltzmann.solver import solve_class

    with solve_class(PLANCK | {"h": 0.72}, {}, "thermodynamics") as solver:
        angle = float(solver.theta_s_100)
    model = make_cobaya_model(
        omit_parameters("h", "omega_b") | {"ombh2": PLANCK["omega_b"], "theta_s_100": angle, "H0": None}
    )
    assert model.logposterior({}).derived == pytest.approx([72], abs=0.01)


def test_class_backend_derives_scales_outside_the_emulator_range():
    """CLASS gives 100 theta_s = 1.1453 and r_drag = 115.81 at h = 0.67."""
    dense = omit_parameters("h") | {
        "omega_b": 0.0224,
        "omega_cdm": 0.3,
        "theta_s_100": 1.1453,
        "H0": None,
        "rdrag": None,
    }
    model = make_cobaya_model(dense, {"tt": 30}, method="class", nonlinear="none")
    assert model.logposterior({}).derived == pytest.approx([67, 115.81], rel=1e-3)


def test_class_backend_puts_the_spectrum_in_a_fast_block(class_runs):
    sampled = {"H0": {"prior": [60, 80]}, "logA": {"prior": [2, 4]}, "n_s": {"prior": [0.9, 1]}}
    params = omit_parameters("h", "ln_A_s", "n_s") | sampled | {"h": None}
    model = make_cobaya_model(params, {"tt": 30}, method="class", nonlinear="none")
    model.likelihood["any"].speed = 1000
    blocks, oversampling = model.get_param_blocking_for_sampler(oversample_power=0.4)
    assert blocks == [["H0"], ["logA", "n_s"]]
    assert oversampling[1] > 5 * oversampling[0]
    quadrupoles = []
    for ln_A_s in (3.0, 3.1):
        assert model.logposterior([67.1, ln_A_s, 0.96]).derived == pytest.approx([0.671])
        quadrupoles.append(model.provider.get_Cl()["tt"][2])
    assert quadrupoles[1] / quadrupoles[0] == pytest.approx(np.exp(0.1), rel=1e-5)
    assert len(class_runs) == 1


def test_unordered_knots_have_zero_likelihood():
    knots = {"lnk_1": {"prior": [-9, 0]}, "lnk_2": -4, **{f"A_{i}": 3.05 for i in range(4)}}
    model = make_cobaya_model(omit_parameters("ln_A_s", "n_s") | knots, spectrum="LS_2")
    assert [model.loglike([lnk], return_derived=False) for lnk in (-5, -3)] == [0, -np.inf]


@pytest.mark.parametrize(
    ("params", "requested_lmax", "options", "message"),
    [
        (PLANCK | {"h": 1.3}, None, {}, "h = 1.3 is outside the emulator's range"),
        (omit_parameters("h") | {"theta_s_100": 1.3}, None, {}, "requires an h outside the emulator's range"),
        (PLANCK | {"H0": 67}, None, {}, "Two of the parameters fix h"),
        (omit_parameters("tau"), None, {}, "missing from params: tau"),
        (PLANCK | {"nnu": 3.5}, None, {}, "need an emulator for a cosmology with N_eff = 3.5"),
        (PLANCK, {"tt": 9000, "bb": 9000}, {}, "table build --lmax 9000 --bb"),
        (PLANCK, {"tp": 100}, {}, "no spectrum tp"),
        (
            PLANCK | {"A_log": 0.1, "omega_log": 60, "phase": 0},
            None,
            {"spectrum": f"{EXAMPLES}/features.py:oscillation"},
            "requires resolution_factor=4",
        ),
    ],
)
def test_unsupported_input_raises_instead_of_zero_likelihood(params, requested_lmax, options, message):
    with pytest.raises(LoggedError, match=message):
        make_cobaya_model(params, requested_lmax, **options).logposterior({})


@pytest.fixture
def packages(data_root, tmp_path):
    """The real files, where `cobaya-install` would have put them."""
    directory = tmp_path / "packages/data/planck_supp_data_and_covmats"
    directory.mkdir(parents=True)
    (directory / "lensing").symlink_to(next(data_root.rglob("2018/*consext8.dataset")).parents[1])
    (directory / "version.dat").write_text("v2.1")
    return str(tmp_path / "packages")


@pytest.mark.full
def test_planck_lensing_likelihood_matches_known_value_at_best_fit(packages):
    """8.8639 is for Planck's spectra, from CAMB with HMcode."""
    info = {"theory": {THEORY: None}, "likelihood": {LENSING: None}, "packages_path": packages}
    model = cobaya.get_model(info | {"params": PLANCK | {"A_planck": 1.000442}})
    assert -2 * model.loglike({}, return_derived=False) == pytest.approx(8.8639, abs=0.15)


@pytest.mark.full
def test_example_is_sampled_and_verified_by_cobaya_reweighting(packages, tmp_path):
    paths = {"packages_path": packages, "output": str(tmp_path / "chain")}
    info = yaml_load_file(str(EXAMPLES / "cobaya.yaml")) | paths
    info["sampler"]["mcmc"] = {"max_samples": 200, "seed": 1}
    chain = cobaya.run(info)[1].products()["sample"].data
    post_info = yaml_load_file(str(EXAMPLES / "cobaya_verify.yaml")) | paths
    post_info["post"]["thin"] = int(0.7 * chain["weight"].sum() / 3)
    exact = cobaya.post(post_info)[1].products()["sample"][0].data
    assert len(exact) >= 2
    for _, row in exact.iterrows():
        original = chain.loc[(chain[["A_1", "A_planck"]] - row[["A_1", "A_planck"]]).abs().sum(axis=1).idxmin()]
        assert 1e-5 < abs(row[f"chi2__{LENSING}"] - original[f"chi2__{LENSING}"]) < 0.1
