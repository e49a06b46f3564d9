"""The shipped emulator against CLASS, and its file."""

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.parallel import create_serial_pool
from knotsky_hpc.foundations.windows import Windows
from knotsky_hpc.primordial.knots import KnotSpline
from knotsky_hpc.primordial.parametric import compute_power_law
from knotsky_hpc.theory.boltzmann import solver as boltzmann
from knotsky_hpc.theory.class_backend import ClassBackend
from knotsky_hpc.theory.emulator import layout
from knotsky_hpc.theory.emulator.evaluation import emulate_spectra
from knotsky_hpc.theory.emulator.matter import compute_sigma8_integrand, emulate_matter_spectrum
from knotsky_hpc.theory.emulator.projection import project_emulator
from knotsky_hpc.theory.emulator.specification import SHIPPED_SPECIFICATION, TrainingRegion
from knotsky_hpc.theory.emulator.table import SHIPPED_EMULATOR_PATH, load_emulator, save_emulator
from knotsky_hpc.theory.training.validation import measure_emulator_errors

EMULATOR = load_emulator()
LOW, HIGH = (0.020, 0.1, 0.55, 0.02), (0.025, 0.2, 0.85, 0.20)
PLANCK = {"omega_b": 0.0223828, "omega_cdm": 0.1201075, "h": 0.6732117, "tau": 0.05430842}
COLUMN = np.array([[value] for value in PLANCK.values()])


def compute_best_fit_log_power(lnk):
    return compute_power_law(lnk, 3.044784, 0.9660499)


def test_shipped_emulator_matches_its_specification():
    assert EMULATOR.specification == SHIPPED_SPECIFICATION
    assert EMULATOR.class_version == boltzmann.get_class_version()
    assert SHIPPED_EMULATOR_PATH.stat().st_size < 10e6


def test_emulator_matches_class_across_the_prior_with_oscillations():
    errors = measure_emulator_errors(
        EMULATOR,
        TrainingRegion((*LOW, 2.5, 0.8), (*HIGH, 3.7, 1.2), 2),
        2508,
        CheckpointedExecutor(create_serial_pool()),
        seed=7,
    )
    assert errors["TT"].max() < 0.01
    assert np.sqrt(np.mean(errors["TT, l < 250"] ** 2)) < 0.002
    assert errors["sigma8"].max() < 0.003


def test_nonlinear_correction_reproduces_halofit_for_a_power_law():
    """This compares the external spectrum with CLASS's own power law too, and the emulator with both."""
    settings = {"l_max_scalars": 3000, "non_linear": "halofit", "P_k_max_1/Mpc": 3.0}
    lnk = np.linspace(np.log(1e-4), 0, 60)
    with boltzmann.solve_class(PLANCK, settings | boltzmann.make_power_law_settings(3.044784, 0.9660499)) as solver:
        halofit, matter = (
            boltzmann.get_lensed_spectra(solver, 2508),
            solver.get_pk_all(np.exp(lnk), 0.0, nonlinear=False),
        )
    exact, emulated = (
        ClassBackend(EMULATOR, 2508, "power_law")(PLANCK, compute_best_fit_log_power),
        emulate_spectra(EMULATOR, COLUMN, compute_best_fit_log_power, True),
    )
    for name, tolerance in {"tt": 1e-4, "ee": 2e-4, "pp": 3e-3}.items():
        assert exact[name][30:] == pytest.approx(halofit[name][30:], rel=tolerance)
    for name, tolerance in {"tt": 5e-4, "ee": 2e-3, "pp": 3e-3}.items():
        assert emulated[name][0, 30:2509] == pytest.approx(halofit[name][30:], rel=tolerance)
    assert emulate_matter_spectrum(EMULATOR, COLUMN, compute_best_fit_log_power, lnk[:, None]).ravel() == pytest.approx(
        matter.ravel(), rel=3e-3
    )


def test_sigma8_matches_planck_best_fit():
    assert np.sqrt(compute_sigma8_integrand(EMULATOR, COLUMN, compute_best_fit_log_power)[1].sum()) == pytest.approx(
        0.8120059, rel=2e-3
    )


@pytest.mark.full
def test_spectra_match_planck_best_fit(data_root):
    """Planck's come from CAMB with HMcode, and Knotsky's use halofit. Non-linear lensing adds 1% to TT by l = 2500."""
    (path,) = data_root.rglob("COM_PowerSpect_CMB-base-plikHM-TTTEEE-lowl-lowE-lensing-minimum-theory_R3.01.txt")
    _, tt, _, ee, _, pp = np.loadtxt(path, skiprows=1).T
    actual = emulate_spectra(EMULATOR, COLUMN, compute_best_fit_log_power, True)
    assert actual["tt"][0, 2:2000] == pytest.approx(tt[:1998], rel=4e-3)
    assert actual["tt"][0, 2000:2509] == pytest.approx(tt[1998:], rel=1e-2)
    assert actual["ee"][0, 30:2509] == pytest.approx(ee[28:], rel=1e-2)
    assert actual["pp"][0, 8:401] == pytest.approx(pp[6:399], rel=2e-2)


@given(st.integers(0, 1000), st.booleans())
def test_spectra_are_finite_and_positive_for_any_knots(seed, cubic):
    rng, knots = np.random.default_rng(seed), KnotSpline(6, cubic)
    values = np.vstack([np.sort(rng.uniform(knots.lnk_min, 0, (6, 8)), axis=0), rng.uniform(-2, 4, (8, 8))])
    bands = _LOW_ELL_EE_PROJECTION(rng.uniform(LOW, HIGH, (8, 4)).T, lambda lnk: knots(values, lnk))
    assert np.isfinite(bands).all()
    assert (bands > 0).all()


_LOW_ELL_EE_PROJECTION = project_emulator(EMULATOR, Windows({"ee": np.eye(30)[2:]}), np.full(28, 0.01), LOW, HIGH, True)


@pytest.mark.parametrize(("oscillation_amplitude", "max_distance"), [(0.0, 0.1), (0.05, 0.5)])
def test_projection_matches_full_emulator_within_a_fraction_of_the_errors(oscillation_amplitude, max_distance):
    ell, rng = np.arange(2001), np.random.default_rng(1)
    windows = Windows({"tt": (ell // 20 == np.arange(1, 100)[:, None]) / 20})
    errors = windows(emulate_spectra(EMULATOR, COLUMN, compute_best_fit_log_power, True))[0] / np.sqrt(
        400 * np.arange(1.5, 100)
    )
    cosmology = COLUMN * (1 + 0.03 * rng.standard_normal((4, 20)))

    def compute_log_power(lnk):
        return compute_best_fit_log_power(lnk) + oscillation_amplitude * np.sin(3 * lnk)

    projected = project_emulator(EMULATOR, windows, errors, LOW, HIGH, True)(cosmology, compute_log_power).T
    expected = windows(emulate_spectra(EMULATOR, cosmology, compute_log_power, True))
    assert np.linalg.norm((projected - expected) / errors, axis=1).max() < max_distance


@given(st.floats(0.8, 1.12))
def test_scaled_node_interpolation_is_exact_for_a_quintic(angle):
    curve = np.polynomial.Polynomial([1, -2, 0.5, 3, -1, 0.7], domain=[0, 4500])
    ell = layout.get_block_multipoles("tt high", SHIPPED_SPECIFICATION)[:122]
    out = np.empty((len(ell), 2))
    layout.interpolate_scaled_nodes(
        np.repeat(curve(layout.get_scaled_ell_nodes(SHIPPED_SPECIFICATION))[:, None], 2, axis=1),
        np.array([1.0, angle]),
        out,
        30.0,
    )
    assert out == pytest.approx(curve(ell[:, None] * [1.0, angle]), abs=1e-9)


def test_impossible_optical_depth_raises_class_computation_error():
    with pytest.raises(boltzmann.ClassComputationError):
        ClassBackend(EMULATOR, 100, "none")(PLANCK | {"tau": 1e-4}, compute_best_fit_log_power)


def test_failed_external_command_is_a_system_error():
    settings = {"Pk_ini_type": "external_Pk", "command": "cat /dev/null/absent", "l_max_scalars": 50}
    with pytest.raises(KnotskyError, match="failed with a system error"), boltzmann.solve_class(PLANCK, settings):
        pass


def test_emulator_file_round_trips_and_corruption_is_detected(tmp_path):
    save_emulator(EMULATOR, path := tmp_path / "table.h5")
    assert load_emulator(path).checksum == EMULATOR.checksum
    with h5py.File(path, "r+", locking=False) as file:
        file["blocks/tt high/outputs"][3, 3] += 1e-3
    with pytest.raises(KnotskyError, match="checksum"):
        load_emulator(path)
    path.write_bytes(path.read_bytes()[:100_000])
    with pytest.raises(KnotskyError, match="damaged"):
        load_emulator(path)
