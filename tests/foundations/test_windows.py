import numpy as np
import pytest

from knotsky_hpc.foundations.windows import Windows, stack_windows

ELL = np.arange(200.0)
SPECTRA = {"tt": ELL, "ee": ELL**2}


def test_band_sums_over_multipoles_and_spectra():
    windows = Windows({"tt": np.ones((1, 101)), "ee": np.ones((1, 11))})
    assert windows(SPECTRA) == pytest.approx([100 * 101 / 2 + 10 * 11 * 21 / 6])
    assert (windows.size, windows.lmax) == (1, 100)


def test_batch_of_spectra_gives_a_batch_of_bands():
    bands = Windows({"tt": np.eye(4)[2:]})({"tt": np.outer([1, 10, 100], ELL)})
    assert bands.tolist() == [[2, 3], [20, 30], [200, 300]]


def test_stacked_windows_concatenate_their_bands():
    components = [Windows({"tt": np.eye(4)[2:]}), Windows({"ee": np.eye(6)[5:]}), Windows({"tt": np.eye(10)[9:]})]
    assert stack_windows(components)(SPECTRA).tolist() == [2, 3, 25, 9]
