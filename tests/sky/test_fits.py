"""Maps as healpy writes them."""

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits

from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.sky.fits import read_map, write_map
from knotsky_hpc.sky.observation import find_unseen_pixels, parse_temperature_unit
from knotsky_hpc.sky.simulate import simulate_gaussian_sky

SKY = simulate_gaussian_sky(1 / np.arange(1.0, 40) ** 2, 16, 0, 1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "map.fits"


def test_nested_three_column_map_is_read_with_its_metadata(path):
    columns = hp.reorder([SKY, 2 * SKY, 3 * SKY], r2n=True)
    header = [("FWHM", 1.5, "FWHM in degrees")]
    hp.write_map(path, columns, nest=True, coord="E", column_units="mK", extra_header=header, dtype=np.float64)
    file = read_map(path, "q_polarisation")
    np.testing.assert_allclose(file.values, 2 * SKY)
    np.testing.assert_allclose(read_map(path, 3).values, 3 * SKY)
    assert (file.units, file.coordinates, file.fwhm) == ("mK", "ecliptic", 90)
    with pytest.raises(KnotskyError, match='Did you mean "TEMPERATURE"'):
        read_map(path, "temp_erature")
    with pytest.raises(KnotskyError, match="no column 4"):
        read_map(path, 4)


def test_fwhm_card_without_unit_is_ignored(path):
    hp.write_map(path, SKY, extra_header=[("FWHM", 5.0)])
    assert read_map(path).fwhm is None


def test_omitted_pixels_of_partial_map_are_unseen(path):
    hp.write_map(path, np.where(np.arange(len(SKY)) < 1000, hp.UNSEEN, SKY), partial=True, dtype=np.float32)
    values = read_map(path).values
    assert np.flatnonzero(find_unseen_pixels(values)).tolist() == list(range(1000))
    np.testing.assert_array_equal(values[1000:], SKY[1000:])


def test_written_map_is_readable_by_healpy(path):
    write_map(path, SKY, 5.0, {"omega_cdm": 0.12})
    np.testing.assert_array_equal(hp.read_map(path), SKY)
    assert fits.getval(path, "omega_cdm", 1) == 0.12


@pytest.mark.parametrize(("nested", "true_ordering"), [(True, "RING"), (False, "NESTED")])
def test_ordering_contradicted_by_values_is_rejected(path, nested, true_ordering):
    hp.write_map(path, SKY if nested else hp.reorder(SKY, r2n=True), nest=nested)
    with pytest.raises(KnotskyError, match=f'Set ordering = "{true_ordering}"'):
        read_map(path)
    np.testing.assert_array_equal(read_map(path, ordering=true_ordering).values, SKY)


def make_fits_table(count):
    return fits.BinTableHDU.from_columns([fits.Column("T", "E", array=np.ones(count))])


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: path.write_text("1 2 3\n"), "not a complete FITS file"),
        (lambda path: path.touch(), "not a complete FITS file"),
        (lambda path: (hp.write_map(path, SKY), path.write_bytes(path.read_bytes()[:9000])), "not a complete FITS"),
        (lambda path: fits.writeto(path, np.ones((4, 4))), "holds no table"),
        (lambda path: make_fits_table(100).writeto(path), "holds 100 values"),
        (lambda path: make_fits_table(192).writeto(path), "does not state its ORDERING"),
    ],
)
def test_invalid_map_file_is_rejected(path, write, cause):
    write(path)
    with pytest.raises(KnotskyError, match=cause):
        read_map(path)


def test_common_unit_spellings_are_parsed():
    spellings = ["K_CMB", "Kcmb", "mK, thermodynamic", "muK", "uK_CMB", "\N{MICRO SIGN}K", "K_RJ", "MJy/sr", "uK^2"]
    assert [parse_temperature_unit(text) for text in spellings] == ["K", "K", "mK", "uK", "uK", "uK", None, None, None]
