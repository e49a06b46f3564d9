"""Over many realisations, the pixel likelihood is unbiased and nearly independent of the MASTER bandpowers."""

from dataclasses import replace

import healpy as hp
import numpy as np

from knotsky_hpc.likelihoods.maps.estimation import build_pixel_data, compute_bin_edges
from knotsky_hpc.sky import degrade
from knotsky_hpc.sky.apodise import apodise_mask
from knotsky_hpc.sky.dipole import remove_dipole
from knotsky_hpc.sky.frames import to_unit_vector
from knotsky_hpc.sky.masks import make_hemisphere_mask, make_latitude_mask
from knotsky_hpc.sky.master import MaskSpectra, MasterEstimator, compute_pseudo_spectrum
from knotsky_hpc.sky.observation import Observation
from knotsky_hpc.sky.simulate import simulate_gaussian_sky

REALISATION_COUNT, ELL = 1000, np.arange(96)
D_L, BEAM = 900 + 15.0 * ELL, hp.gauss_beam(np.radians(2), 95)


def test_pixel_scores_are_standard_normal_and_uncorrelated_with_first_bandpower():
    mask = (
        make_hemisphere_mask(32, to_unit_vector(96, 30)) & make_latitude_mask(32, to_unit_vector(0, 90), 15)
    ).astype(np.float32)
    weight, edges, smoothing = (
        apodise_mask(mask, 30),
        compute_bin_edges(31, 64, None, BEAM),
        degrade.compute_smoothing_filter(32, BEAM),
    )
    first_bin = MasterEstimator.from_mask_spectra(MaskSpectra.from_mask(weight, edges[-1] - 1), BEAM, edges).estimator[
        list(edges).index(31)
    ]
    C_l = D_L * 2 * np.pi / np.maximum(ELL * (ELL + 1), 1) * BEAM**2 * (ELL > 1)
    maps = [remove_dipole(simulate_gaussian_sky(C_l, 32, 0, seed), mask > 0) for seed in range(REALISATION_COUNT)]
    observation = Observation(maps[0], mask < 0, mask, BEAM, 0 * BEAM, None)
    data = replace(build_pixel_data(observation, degrade.degrade_mask(mask), [], D_L, 1), fiducial=D_L[:48])

    degraded_maps = np.array([degrade.degrade_map(values, smoothing)[data.pixels] for values in maps]).T
    degraded_maps += np.random.default_rng(0).normal(size=degraded_maps.shape)
    whitened = data.whiten_vectors(data.fiducial, np.hstack([degraded_maps, data.compute_modes(data.fiducial)]))[2]
    bandpowers = [first_bin @ compute_pseudo_spectrum(values, weight, edges[-1] - 1) for values in maps]
    for lmin in (2, 21):
        modes = whitened[:, REALISATION_COUNT + lmin**2 : REALISATION_COUNT + 31**2]
        G = modes.T @ modes
        scores = (((modes.T @ whitened[:, :REALISATION_COUNT]) ** 2).sum(axis=0) - np.trace(G)) / np.sqrt(
            2 * np.sum(G**2)
        )
        deviations = scores.mean(), scores.std() - 1, np.corrcoef(scores, bandpowers)[0, 1]
        assert np.abs(deviations).max() < 3 / np.sqrt(REALISATION_COUNT)
