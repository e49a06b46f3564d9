"""The two backends through their common interface, and the emulator's range checks."""

import numpy as np
import pytest

from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.multipoles import compute_dl_factor
from knotsky_hpc.primordial.parametric import compute_power_law
from knotsky_hpc.theory.backends import create_backend
from knotsky_hpc.theory.class_backend import ClassBackend
from knotsky_hpc.theory.coordinates import BACKGROUND_ROWS, BASE_COORDINATES, to_coordinates, to_cosmology
from knotsky_hpc.theory.emulator.table import load_emulator
from knotsky_hpc.theory.emulator_backend import EmulatorBackend

REFERENCE = ClassBackend(load_emulator(), 250, "none")
PLANCK = {"omega_b": 0.0223828, "omega_cdm": 0.1201075, "H0": 67.32117, "tau": 0.05430842}


def compute_log_power(lnk):
    return compute_power_law(lnk, 3.044784, 0.9660499)


@pytest.mark.parametrize("method", ["table", "class"])
def test_backend_reproduces_planck_best_fit(method):
    """Planck's best fit has D_220 = 5730.1 uK^2, sigma_8 = 0.8120 and r_drag = 147.05 Mpc."""
    backend = create_backend(method, REFERENCE)
    backend.check_capabilities()
    solution = backend.solve_cosmology(backend.add_hubble_values(PLANCK))
    spectra = solution.compute_spectra(("tt",), 220, compute_log_power)
    assert backend.is_exact == (method == "class")
    assert spectra["tt"][220:] == pytest.approx([5730.1], rel=2e-3)
    assert solution.compute_sigma8(compute_log_power) == pytest.approx(0.8120, rel=2e-3)
    assert solution.compute_background_scales().r_drag == pytest.approx(147.05, rel=1e-3)


@pytest.mark.parametrize("tau", [0.3, np.nan])
def test_range_check_names_the_parameter_and_covers_only_the_requested_rows(tau):
    backend, cosmology = EmulatorBackend(REFERENCE), np.array([[0.022, 0.12, 0.7, 0.05], [0.022, 0.12, 0.7, tau]]).T
    backend.check_cosmology(cosmology, BACKGROUND_ROWS)
    with pytest.raises(KnotskyError, match=f"tau = {tau} is outside the emulator's range, 0.01 to 0.22"):
        backend.check_cosmology(cosmology)


def test_emulator_reports_amplitude_outside_its_range():
    backend = EmulatorBackend(REFERENCE)
    assert backend.describe_inaccuracy(compute_log_power) is None
    assert "ln_A_s = 4.04" in backend.describe_inaccuracy(lambda lnk: compute_log_power(lnk) + 1)


def test_power_law_rows_lie_between_tau_and_the_extension():
    cosmology = ["omega_b", "omega_cdm", "h", "tau", "N_eff"]
    coordinates = to_coordinates(np.array(cosmology), np.array(["ln_A_s", "n_s"]))
    assert coordinates.tolist() == [*BASE_COORDINATES, "N_eff"]
    assert to_cosmology(coordinates).tolist() == cosmology


def test_dl_factor_is_squared_only_for_the_lensing_potential():
    ell = np.array([0, 2, 100_000], dtype=np.int32)
    assert 2 * np.pi * compute_dl_factor(ell) == pytest.approx([0, 6, 1.00001e10])
    assert 2 * np.pi * compute_dl_factor(ell, "pp") == pytest.approx([0, 36, 1.00001e10**2])
