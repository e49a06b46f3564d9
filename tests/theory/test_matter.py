"""The matter spectrum that galaxy windows read."""

import numpy as np
import pytest

from knotsky_hpc.foundations.windows import (
    MATTER,
    MATTER_K,
    Windows,
    compute_matter_weights,
    format_rescaled_matter_name,
)
from knotsky_hpc.primordial.parametric import compute_power_law
from knotsky_hpc.theory.boltzmann import solver as boltzmann
from knotsky_hpc.theory.class_backend import ClassBackend
from knotsky_hpc.theory.emulator.evaluation import emulate_spectra
from knotsky_hpc.theory.emulator.matter import compute_volume_distance
from knotsky_hpc.theory.emulator.projection import project_emulator
from knotsky_hpc.theory.emulator.table import load_emulator

EMULATOR, LRG = load_emulator(), format_rescaled_matter_name(0.35, 0.25)
DENSE_COSMOLOGY = {"omega_b": 0.0192, "omega_cdm": 0.141, "h": 0.584, "tau": 0.09}
COLUMN = np.array([[value] for value in DENSE_COSMOLOGY.values()])


def compute_log_power(lnk):
    return compute_power_law(lnk, 3.1, 0.96)


def test_matter_only_windows_match_class():
    k = np.geomspace(2e-3, 2, 150)
    with boltzmann.solve_class(
        DENSE_COSMOLOGY,
        {"output": "mPk", "lensing": "no", "P_k_max_h/Mpc": 3, **boltzmann.make_power_law_settings(3.1, 0.96)},
    ) as solver:
        expected = np.ravel(solver.get_pk_all(k * 0.584, 0.0, nonlinear=False)) * 0.584**3
    weights, zeros = compute_matter_weights(k), np.zeros((len(k), len(MATTER_K)))
    windows = Windows({MATTER: np.vstack([weights, zeros]), LRG: np.vstack([zeros, weights])})
    exact = windows(
        ClassBackend(EMULATOR, windows.lmax, "power_law", matter=windows.matter_names)(
            DENSE_COSMOLOGY, compute_log_power
        )
    )
    emulated = project_emulator(EMULATOR, windows, exact / 10, COLUMN[:, 0], COLUMN[:, 0], True)(
        COLUMN, compute_log_power
    )[:, 0]
    assert exact[: len(k)] == pytest.approx(expected, rel=1e-3)
    assert emulated == pytest.approx(exact, rel=3e-3)
    assert emulated == pytest.approx(
        windows(emulate_spectra(EMULATOR, COLUMN, compute_log_power, True, windows.matter_names))[0], rel=1e-6
    )


def test_volume_distance_matches_einstein_de_sitter():
    comoving, z = 2 * (1 - 1.35**-0.5), 0.35
    assert compute_volume_distance(z, np.ones(1)) == pytest.approx(
        2997.92458 * np.cbrt(comoving**2 * z / 1.35**1.5), rel=1e-8
    )


def test_overestimated_distances_shift_a_feature_to_lower_k_and_conserve_its_variance():
    """This universe is denser than the fiducial one, so its true distances are the shorter."""

    def compute_bump(lnk):
        return -(((lnk - np.log(0.02)) / 0.1) ** 2)

    spectra = emulate_spectra(EMULATOR, COLUMN, compute_bump, False, (MATTER, LRG))
    true, observed = (MATTER_K**3 * spectra[name][0] for name in (MATTER, LRG))
    assert observed.sum() == pytest.approx(true.sum(), rel=1e-4)
    assert observed @ MATTER_K < 0.96 * true @ MATTER_K


def test_window_outside_the_k_grid_is_rejected():
    with pytest.raises(ValueError, match="between"):
        compute_matter_weights(np.array([0.1, 10]))
