"""Transforms, pixel windows, frames and masks, against healpy, astropy and closed forms."""

import healpy as hp
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st

from knotsky_hpc.sky import degrade, healpix
from knotsky_hpc.sky.apodise import apodise_mask
from knotsky_hpc.sky.beams import compute_gaussian_beam, compute_pixel_window
from knotsky_hpc.sky.dipole import remove_dipole
from knotsky_hpc.sky.frames import get_rotation_matrix, to_unit_vector
from knotsky_hpc.sky.masks import make_hemisphere_mask, make_latitude_mask, resample_mask
from knotsky_hpc.sky.simulate import simulate_gaussian_sky


def get_pixel_vectors(nside):
    return np.array(hp.pix2vec(nside, np.arange(12 * nside**2))).T


@pytest.mark.parametrize("nside", [12, 512])
def test_map_spectrum_matches_healpy(nside):
    values = np.random.default_rng(0).normal(size=12 * nside**2)
    actual = healpix.compute_cl(healpix.compute_alm(values, 24, iterations=1))
    np.testing.assert_allclose(actual, hp.anafast(values, lmax=24, iter=1), rtol=1e-7)


def test_gaussian_beam_matches_healpy():
    np.testing.assert_allclose(compute_gaussian_beam(60, 300), hp.gauss_beam(np.radians(1), 300))


def test_pixel_window_matches_healpix_value():
    assert compute_pixel_window(16)[30] == pytest.approx(0.842238, abs=1e-5)


@pytest.mark.full
@pytest.mark.parametrize("nside", [2**n for n in range(4, 12)])
def test_pixel_windows_match_healpix_tables(data_root, nside):
    table = fits.getdata(next(data_root.rglob(f"pixel_window_n{nside:04}.fits"))).field(0).ravel()
    np.testing.assert_allclose(compute_pixel_window(nside)[: 2 * nside], table[: 2 * nside], rtol=3e-5)


@pytest.mark.parametrize(("frame", "astropy_frame"), [("ecliptic", "barycentricmeanecliptic"), ("equatorial", "fk5")])
def test_rotations_match_astropy(frame, astropy_frame):
    expected = SkyCoord(l=[10, 200], b=[-30, 70], unit="deg", frame="galactic").transform_to(astropy_frame)
    actual = get_rotation_matrix("galactic", frame) @ np.array([to_unit_vector(10, -30), to_unit_vector(200, 70)]).T
    np.testing.assert_allclose(actual, expected.cartesian.xyz.value, atol=2e-6)


@given(st.floats(0, 360), st.floats(-90, 90), st.sampled_from([4, 6, 16]))
def test_hemispheres_are_disjoint_and_equal(longitude, latitude, nside):
    north, south = (make_hemisphere_mask(nside, sign * to_unit_vector(longitude, latitude)) for sign in (1, -1))
    assert not (north & south).any()
    assert north.sum() == south.sum() >= 6 * nside**2 - 4 * nside


def test_latitude_mask_removes_sin_latitude_of_the_sky():
    assert make_latitude_mask(64, to_unit_vector(40, 10), 30).mean() == pytest.approx(0.5, abs=0.002)


def test_resampled_mask_matches_healpy_and_preserves_holes():
    mask = (np.random.default_rng(1).random(12 * 16**2) > 0.1).astype(np.float32)
    np.testing.assert_array_equal(resample_mask(mask, 64), hp.ud_grade(mask, 64))
    np.testing.assert_array_equal(resample_mask(mask, 8), hp.ud_grade(mask, 8) == 1)


def test_rotated_hemisphere_is_centred_on_the_ecliptic_pole():
    rotated = resample_mask(
        (get_pixel_vectors(32)[:, 2] > 0).astype(np.float32), 32, get_rotation_matrix("ecliptic", "galactic")
    )
    sin_latitude = get_pixel_vectors(32) @ hp.ang2vec(96.384, 29.811, lonlat=True)
    np.testing.assert_array_equal(rotated[np.abs(sin_latitude) > 0.04], sin_latitude[np.abs(sin_latitude) > 0.04] > 0)


@pytest.mark.parametrize(("width", "radius"), [(1200, np.radians(20)), (30, 4 * hp.nside2resol(16))])
def test_apodisation_follows_the_distance_to_the_nearest_cut_pixel(width, radius):
    points = get_pixel_vectors(16)
    mask = (np.abs(points @ to_unit_vector(30, 50)) > 0.2).astype(np.float32)
    mask[[0, 1500, 3071]] = 0
    x = np.sqrt(np.clip((1 - (points @ points[mask == 0].T).max(axis=1)) / (1 - np.cos(radius)), 0, 1))
    np.testing.assert_allclose(apodise_mask(mask, width), mask * (1 - np.cos(np.pi * x)) / 2, atol=1e-6)


def test_dipole_removal_ignores_masked_pixels():
    points = get_pixel_vectors(16)
    is_unmasked = points[:, 0] > 0.3
    values = np.where(is_unmasked, 50 + points @ [300.0, -200, 100], 1e5).astype(np.float32)
    assert np.abs(remove_dipole(values, is_unmasked)[is_unmasked]).max() < 1e-3


def test_degraded_map_has_a_ten_degree_beam():
    rng, size = np.random.default_rng(2), hp.Alm.getsize(47)
    alm = rng.normal(size=size) + 1j * rng.normal(size=size) * (np.arange(size) > 47)
    input_beam = compute_gaussian_beam(200, 128)
    degraded = degrade.degrade_map(
        hp.alm2map(hp.almxfl(alm, input_beam), 32), degrade.compute_smoothing_filter(32, input_beam)
    )
    expected = hp.alm2map(hp.almxfl(alm, compute_pixel_window(16)), 16, fwhm=np.radians(10))
    np.testing.assert_allclose(degraded, expected, atol=1e-4)


def test_degraded_mask_edge_is_at_the_80_percent_point_of_the_beam():
    # That is 0.84 sigma, or 3.7 degrees with the pixel window.
    latitude = np.degrees(np.arcsin(get_pixel_vectors(16) @ to_unit_vector(0, 40)))
    is_unmasked = degrade.degrade_mask(get_pixel_vectors(64) @ to_unit_vector(0, 40) > 0)
    assert latitude[~is_unmasked].max() < 3.9
    assert latitude[is_unmasked].min() > 3.5


def test_simulated_sky_has_the_input_spectrum_and_noise():
    C_l = np.where(np.arange(96) < 48, 3.0, 0)
    measured = np.mean([hp.anafast(simulate_gaussian_sky(C_l, 32, 1000, seed), lmax=63) for seed in range(40)], axis=0)
    noise = np.radians(1000 / 60) ** 2
    assert measured[:4].mean() == pytest.approx(3 + noise, rel=0.2)
    assert measured[10:48].mean() == pytest.approx(3 + noise, rel=0.02)
    assert measured[48:].mean() == pytest.approx(noise, rel=0.03)


def test_seed_fixes_the_large_scales_at_every_nside():
    coarse, fine = (simulate_gaussian_sky(np.ones(nside) * (np.arange(nside) < 8), nside, 0, 5) for nside in (16, 32))
    np.testing.assert_allclose(hp.map2alm(coarse, 7), hp.map2alm(fine, 7), atol=1e-4)
