"""MASTER against its definition by Wigner symbols, and against the full sky's closed forms."""

import healpy as hp
import numpy as np
from ducc0.misc import wigner3j_int

from knotsky_hpc.sky.apodise import apodise_mask
from knotsky_hpc.sky.frames import to_unit_vector
from knotsky_hpc.sky.masks import make_hemisphere_mask
from knotsky_hpc.sky.master import MaskSpectra, MasterEstimator, compute_pseudo_spectrum

EDGES = np.array([2, 8, 16, 24, 33])
ELL = np.arange(48)
BEAM = hp.gauss_beam(np.radians(3), 47)


def compute_coupling_matrix(mask_spectrum):
    """Hivon et al. 2002, Eq. A31."""
    matrix, padded = np.zeros((33, 48)), np.pad(mask_spectrum, (0, 80))
    for l1, l2 in np.ndindex(matrix.shape):
        first, symbols = wigner3j_int(l1, l2, 0, 0)
        l3 = first + np.arange(len(symbols))
        matrix[l1, l2] = (2 * l2 + 1) / (4 * np.pi) * np.sum((2 * l3 + 1) * padded[l3] * symbols**2)
    return matrix


def test_piecewise_constant_spectrum_is_recovered_through_the_wigner_coupling_matrix():
    mask = apodise_mask(make_hemisphere_mask(16, to_unit_vector(20, 30)).astype(np.float32), 30)
    master, matrix = (
        MasterEstimator.from_mask_spectra(MaskSpectra.from_mask(mask, 32), BEAM, EDGES),
        compute_coupling_matrix(hp.anafast(mask, lmax=47, iter=0)),
    )
    bandpowers, C_l = np.array([900.0, 700, 1100, 1500]), np.zeros(48)
    C_l[2:33] = np.repeat(bandpowers, np.diff(EDGES)) * 2 * np.pi / (ELL * (ELL + 1))[2:33] * BEAM[2:33] ** 2
    np.testing.assert_allclose(master.estimator @ matrix @ C_l, bandpowers, rtol=1e-5)
    np.testing.assert_allclose(master.predict_pseudo_spectrum(BEAM), matrix @ BEAM, rtol=1e-5)
    np.testing.assert_allclose(master.response @ BEAM, master.estimator @ matrix @ BEAM, rtol=1e-5)


def test_full_sky_gives_bin_means_and_cosmic_variance():
    mask, values = np.ones(12 * 16**2), np.random.default_rng(0).normal(size=12 * 16**2)
    master, dl_factor = (
        MasterEstimator.from_mask_spectra(MaskSpectra.from_mask(mask, 32), np.ones(48), EDGES),
        (ELL * (ELL + 1) / (2 * np.pi))[:33],
    )

    def sum_bins(spectrum):
        return np.add.reduceat(spectrum, EDGES[:-1])

    expected = sum_bins(hp.anafast(values, lmax=32, iter=0) * dl_factor) / np.diff(EDGES)
    np.testing.assert_allclose(master.estimator @ compute_pseudo_spectrum(values, mask, 32), expected, rtol=1e-3)
    variance = sum_bins(2 * dl_factor**2 / (2 * ELL[:33] + 1)) / np.diff(EDGES) ** 2
    np.testing.assert_allclose(np.diag(master.compute_covariance(np.ones(33))), variance, rtol=1e-3)
