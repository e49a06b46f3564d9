import numpy as np
import pytest

from knotsky_hpc.datasets.truth import PLANCK_BEST_FIT
from knotsky_hpc.theory.boltzmann import solver as boltzmann
from knotsky_hpc.theory.boltzmann.full_sky_lensing import compute_lensed_cl


def test_lensed_spectra_match_accurate_lensing_of_class():
    """CLASS lenses a few multipoles and splines between them, which is poor in its last interval."""
    with boltzmann.solve_class(
        PLANCK_BEST_FIT, {"l_max_scalars": 1000, "delta_l_max": 800, "accurate_lensing": 1}
    ) as solver:
        unlensed, expected = solver.raw_cl(1800), solver.lensed_cl(800)
    actual = compute_lensed_cl(unlensed, 800)
    for name in ("tt", "te", "ee"):
        correction = np.arange(801) ** 2 * (expected[name] - unlensed[name][:801])
        assert np.arange(801) ** 2 * (actual[name] - expected[name]) == pytest.approx(
            0, abs=0.02 * np.abs(correction).max()
        )
    assert actual["bb"][2:] / expected["bb"][2:] == pytest.approx(1, abs=1e-3)
