"""CosmoMC's formats, on small synthetic files."""

import numpy as np
import pytest

from knotsky_hpc.datasets.readers.cosmomc.reader import read_cosmomc
from knotsky_hpc.datasets.readers.text_files import ChecksummedReader
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.priors import Normal
from knotsky_hpc.foundations.windows import MATTER, MATTER_K, parse_matter_name

NEWDAT = """toy_
2 1 0 0 0 0
BAND_SELECTION
2 2
1 1
0 0
0 0
0 0
0 0
0 1.1 0.05
0 10.0 0.5
2 #iliketype
TT
1 900 30 30 50 100 109 1
2 1.0D3 40 40 100 110 119 1
1.0 0.0
0.0 1.0
EE
1 12 2 2 5 100 119 0
1.0
900 0 0
0 1600
24 0 24 4
A closing remark.
"""
GALAXIES = """name = my survey
num_mpk_points_full = 3
num_mpk_kbands_full = 3
max_mpk_points_use = 2
Q_marge = T
Q_mid = 4
Q_sigma = 1.5
kbands_file = data/k.txt
windows_file = data/w.txt
measurements_file = %DATASETDIR%m.txt
"""
FLAT_SPECTRA = {"tt": np.full(200, 1100.0), "te": np.full(200, 50.0), "ee": np.full(200, 15.0)}


@pytest.fixture
def read_toy_file(tmp_path):
    (tmp_path / "windows").mkdir()
    for band, (first, last, column) in enumerate([(100, 109, 0), (110, 119, 0), (100, 119, 2)], 1):
        ell = np.arange(first, last + 1)
        weights = np.outer((ell + 1) / (ell + 0.5) / len(ell), np.eye(4)[column])
        np.savetxt(tmp_path / f"windows/toy_{band}", np.column_stack([ell, weights]))
    (tmp_path / "k.txt").write_text("0.02\n0.1\n0.2\n")
    (tmp_path / "w.txt").write_text("0.5 0.5 0\n0 0 1\n1 0 0\n")
    (tmp_path / "m.txt").write_text("# k\n0.06 0 0 9000 500 1\n0.2 0 0 2000 100 1\n0.3 0 0 1 1 1\n")

    def read_from_text(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return read_cosmomc(tmp_path / name, ChecksummedReader())

    return read_from_text


def test_newdat_matches_offset_lognormal_formula(read_toy_file):
    """Band 2 of TT is log-normal and the EE band is Gaussian. The data are recalibrated by 1.1^2."""
    r = np.array([1.21 * 1100 * np.log(1.21 * 1100 / (1100 + 121)), 1.21 * 12 - 15])
    expected = -r @ np.linalg.solve(1.21**2 * np.array([[1600, 24], [24, 4]]), r) / 2
    for text in (NEWDAT, "\ufeff" + NEWDAT.replace("\n", "\r\n\r\n").replace(" ", "\t").replace("BAND_S", "band_s")):
        assert read_toy_file("toy.NEWDAT", text).exact(FLAT_SPECTRA, {}) == pytest.approx(expected)


def test_beam_error_matches_gaussian_beam(read_toy_file):
    gains = read_toy_file(
        "toy.newdat", NEWDAT.replace("0 1.1", "1 1.1").replace("0 10.0 0.5", "1 10.0 0.01")
    ).corrections.gains
    power = np.exp(-114.5 * 115.5 * (np.radians(np.array([10, 10.01]) / 60) / np.sqrt(8 * np.log(2))) ** 2)
    assert gains[:, 0] == pytest.approx([0.05, 1 - power[1] / power[0]], rel=2e-3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("toy_", "other_", r"windows/other_2: No such file"),
        ("24 0 24 4", "90 0 90 4", r"toy\.newdat: the covariance is not positive definite"),
        ("24 0 24 4", "24 0 0 4", r"toy\.newdat: the covariance is not symmetric: see row 1, column 2"),
        ("24 0 24 4\nA closing remark.\n", "24 0", r"toy\.newdat: unexpected end of file while reading the covariance"),
        ("1.0D3", "l000", r"toy\.newdat, line 15 \(TT band 2\): could not convert"),
        ("1.0D3", "nan", r"line 15 .*found nan; all values must be finite"),
        ("1.0D3", "-200", r"toy\.newdat: the band at l = 114 is log-normal, but"),
        ("2 2\n", "2 3\n", r"toy\.newdat: BAND_SELECTION has TT bands 2 to 3, of 2"),
        ("2 2\n1 1", "0 0\n0 0", r"toy\.newdat: BAND_SELECTION selects no bands"),
    ],
)
def test_invalid_newdat_error_names_file_and_cause(read_toy_file, old, new, message):
    with pytest.raises(KnotskyError, match=message):
        read_toy_file("toy.newdat", NEWDAT.replace(old, new))


def test_galaxy_prediction_matches_q_model(read_toy_file):
    likelihood, k = read_toy_file("g.dataset", GALAXIES), np.array([0.02, 0.1, 0.2])
    model = 1.5**2 * 200 / k * (1 + 6 * k**2) / (1 + 1.4 * k)
    point = {"b_my_survey": 1.5, "Q_my_survey": 6.0}
    assert likelihood.predict_bandpowers({MATTER: 200 / MATTER_K}, point) == pytest.approx(
        [model[:2].mean(), model[2]], rel=1e-6
    )
    assert likelihood.nuisance["Q_my_survey"] == Normal(4, 1.5)


def test_fiducial_distance_is_converted_to_omega_m(read_toy_file):
    from astropy.cosmology import FlatLambdaCDM

    cosmology = FlatLambdaCDM(100, 0.3)
    distance = (cosmology.comoving_distance(0.5).value ** 2 * 0.5 * 2997.92458 / cosmology.efunc(0.5)) ** (1 / 3)
    likelihood = read_toy_file("g.dataset", f"{GALAXIES}use_scaling = T\nredshift = 0.5\nDV_fid = {100 * distance}\n")
    assert parse_matter_name(*likelihood.windows.matter_names) == pytest.approx((0.5, 0.3), abs=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("data/w.txt", "data/absent.txt", r"absent\.txt: No such file"),
        ("data/w.txt", "k.txt", r"k\.txt: found 3 numbers; expected 3 x 3"),
        ("Q_mid = 4", "", r'g\.dataset: the line "q_mid = \.\.\." is missing'),
        ("Q_marge = T", "Q_marge = yes", 'q_marge = "yes"; expected T or F'),
        ("use = 2", "use = 4", r"max_mpk_points_use = 4; expected an integer from 1 to 3"),
        ("Q_mid = 4", "cov_file = w.txt", r"w\.txt: the covariance is not positive definite"),
        ("Q_mid = 4", "DEFAULT(g.dataset)", r"g\.dataset includes itself"),
        ("num_mpk_points_full", "points", r"g\.dataset is neither"),
    ],
)
def test_invalid_dataset_error_names_file_and_cause(read_toy_file, old, new, message):
    with pytest.raises(KnotskyError, match=message):
        read_toy_file("g.dataset", GALAXIES.replace(old, new))
