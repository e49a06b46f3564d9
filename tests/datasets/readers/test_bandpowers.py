"""A user's bandpower, covariance and window files, against SciPy's multivariate normal."""

import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from knotsky_hpc.config import DataSettings
from knotsky_hpc.datasets.loading import collect_nuisance_priors, compute_data_checksums, load_data
from knotsky_hpc.datasets.validation import validate_with_catalogue
from knotsky_hpc.foundations.errors import KnotskyError

ELL = np.arange(61)
SPECTRA = {"tt": 900.0 + 5 * ELL, "ee": 0.02 + 1e-3 * ELL}
BANDS = "lmin,lmax,D_l,error\n10,19,1000.5,40\n20,39,1020,30\n40,60,1180.25,20\n"
BANDS_WITHOUT_ERRORS = "lmin,lmax,D_l\n10,19,1000.5\n20,39,1020\n40,60,1180.25\n"
COVARIANCE = np.array([[1600, 300, 0], [300, 900, -100], [0, -100, 400]])
CORRELATION = COVARIANCE / np.outer([40, 30, 20], [40, 30, 20])
TOP_HATS = np.array([(low <= ELL) * (high >= ELL) / (high - low + 1) for low, high in [(10, 19), (20, 39), (40, 60)]])
VALUES = np.array([1000.5, 1020, 1180.25])
ENTRY = {"name": "bandpowers", "path": "bands.csv", "spectrum": "TT", "quantity": "D_l", "units": "uK^2"}


def build_data(*entries):
    return validate_with_catalogue(DataSettings, {"likelihoods": list(entries)}, "")


def load_bandpowers(**settings):
    (likelihood,) = load_data(build_data(ENTRY | settings)).components.values()
    return likelihood.bandpowers


def compute_expected_ln_l(model, covariance):
    density = multivariate_normal(VALUES, covariance).logpdf
    return density(model) - density(VALUES)


def format_rows(rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in np.asarray(rows).tolist())


def make_covariance_case(matrix, bands=BANDS):
    return {"bands": bands, "covariance": "c", "files": {"c": format_rows(matrix)}}


def make_window_case(matrix, header="", **settings):
    return {"windows": "w", "files": {"w": header + format_rows(matrix)}} | settings


def make_heading_case(old, new):
    return {"bands": BANDS.replace(old, new)}


@pytest.fixture
def compute_ln_l(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def compute_from_files(bands=BANDS, files=(), **settings):
        for name, contents in {"bands.csv": bands, **dict(files)}.items():
            if isinstance(contents, str):
                Path(name).write_bytes(contents.encode())
            else:
                np.save(name, contents)
        entry = {key: value for key, value in (ENTRY | settings).items() if value is not None}
        return load_data(build_data(entry)).compute_exact_ln_l(SPECTRA, {})[0]

    return compute_from_files


@pytest.mark.parametrize(
    "bands",
    [
        BANDS,
        "\ufeff" + BANDS.replace("\n", "\r\n"),
        "Our bandpowers, 2024\n\n" + BANDS.upper().replace(",", "\t") + "\n# The end\n",
        "# " + BANDS.replace(",", "  ").replace("D_l", "Dl [uK^2]"),
        BANDS.replace(",", ";").replace(".", ",") + ";;;\n",
        'L min,L max,Value (uK2),Sigma\n"10","19","1000,5","40"\n20,39,1020,30\n40,60,"1180,25",20\n',
        "lmin,lmax,Dl,err,spec,note\n-,-,uK2,uK2,-,-\n10,19,1000.5,40,TT,a\n20,39,1020,30,TT,b\n40,60,1180.25,20,TT,c\n",
        ",sigma,ell_max,ell_min,Dl,spectrum\n0,20,60,40,1180.25,tt\n1,30,39,20,1020,TT\n2,40,19,10,1.0005D3,TT\n",
        "lmin,lmax,Dl,err,note\n10,19,1000.5,40,deep field in the north\n20,39,1020,30,a\n40,60,1180.25,20,\n",
        BANDS.replace("0\n", "0,deep field in the far north\n").replace("error", "error,note"),
        "lmin,lmax,Dl_TT,variance [uK^4]\n10,19,1000.5,1600\n20,39,1020,900\n40,60,1180.25,400\n",
        "# lmin lmax Dl -dDl +dDl\n10 19 1000.5 40 40\n20 39 1020 30 30\n40 60 1180.25 20 20\n",
        "lmin,lmax,Dl,sigma^2,1sigma\n10,19,1000.5,1600,40\n20,39,1020,900,30\n40,60,1180.25,400,20\n",
    ],
)
def test_ln_l_is_independent_of_file_format(compute_ln_l, bands):
    expected = compute_expected_ln_l(TOP_HATS @ SPECTRA["tt"], np.diag(np.diag(COVARIANCE)))
    assert compute_ln_l(bands) == pytest.approx(expected)


def test_heading_supplies_spectrum(compute_ln_l):
    assert compute_ln_l("l,Dl_EE,sigma_EE\n10,0.05,0.01\n", spectrum=None) == pytest.approx(-2)


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("c.txt", format_rows(COVARIANCE, " ")),
        ("c.txt", format_rows(COVARIANCE.reshape(-1, 1))),
        ("c.txt", "0,1,2\n" + format_rows(COVARIANCE)),
        ("c.txt", ",0,1,2\n" + format_rows(np.column_stack([range(3), COVARIANCE]))),
        ("c.txt", "  0 1 2\n" + format_rows(np.column_stack([range(3), COVARIANCE]), " ")),
        ("c.txt", ",15,30,50\n" + format_rows(np.column_stack([[15, 30, 50], COVARIANCE]))),
        ("c.txt", ";a;b;c\n" + format_rows(np.column_stack([["a", "b", "c"], COVARIANCE]), ";")),
        ("c.npy", COVARIANCE),
        ("c.npy", COVARIANCE.astype(">f4").ravel()),
    ],
)
@pytest.mark.parametrize("bands", [BANDS, BANDS_WITHOUT_ERRORS], ids=["errors", "no_errors"])
def test_covariance_formats(compute_ln_l, bands, name, contents):
    expected = compute_expected_ln_l(TOP_HATS @ SPECTRA["tt"], COVARIANCE)
    assert compute_ln_l(bands, {name: contents}, covariance=name) == pytest.approx(expected)


def test_window_orientations_and_quantities(compute_ln_l):
    windows = TOP_HATS * ELL / (TOP_HATS @ ELL)[:, None]
    expected = pytest.approx(compute_expected_ln_l(windows @ SPECTRA["tt"], COVARIANCE))
    files = {
        "cov.txt": format_rows(COVARIANCE),
        "by_l.csv": "l,1,2,3\n" + format_rows(np.column_stack([ELL, windows.T])[5:]),
        "indexed.csv": ",l,a,b,c\n" + format_rows(np.column_stack([ELL - 5, ELL, windows.T])[5:]),
        "bare.csv": format_rows(windows[:, 2:]),
        "bare.npy": windows.T,
        "on_cl.csv": format_rows(np.column_stack([ELL, (windows * ELL * (ELL + 1) / (2 * np.pi)).T])),
        **{f"{band}.txt": format_rows(np.column_stack([ELL, row]), " ") for band, row in enumerate(windows)},
    }
    compute = partial(compute_ln_l, format_rows(VALUES[:, None]), files, covariance="cov.txt")
    assert compute(windows="by_l.csv") == expected
    assert compute(windows="indexed.csv") == expected
    assert compute(windows=["0.txt", "1.txt", "2.txt"]) == expected
    assert compute(windows="bare.csv", windows_from=2) == expected
    assert compute(windows="bare.npy", windows_from=0) == expected
    assert compute(windows="on_cl.csv", windows_act_on="C_l") == expected
    with pytest.raises(KnotskyError, match=r"on_cl\.csv: the window of band 1 sums to 39\.\d; expected about 1"):
        compute(windows="on_cl.csv")


@pytest.mark.parametrize(
    ("units", "scale"), [("µK²", 1), ("MK^2", 1e-6), ("K2", 1e-12), ("Dimensionless", 2.7255e6**-2)]
)
def test_c_l_units_with_two_spectra_and_cuts(compute_ln_l, units, scale):
    C_l = [SPECTRA[name][ell] * 2 * np.pi / (ell * (ell + 1)) for name, ell in (("tt", 7), ("tt", 8), ("ee", 7))]
    residuals, errors = np.array([1.0, -2.0, 0.5]), 0.1 * np.array(C_l)
    bands = format_rows(np.column_stack([[7, 8, 7], scale * (C_l + residuals * errors), scale * errors]))
    settings = {"columns": ["l", "value", "error"], "quantity": "cl", "spectrum": ["TT", "ee"], "counts": [2, 1]}
    compute = partial(compute_ln_l, bands, units=units, **settings)
    assert compute() == pytest.approx(-5.25 / 2)
    assert compute(lmin={"TT": 8}) == pytest.approx(-4.25 / 2)
    assert compute(spectra="EE") == pytest.approx(-0.25 / 2)


def test_calibration_adds_outer_product_of_model(compute_ln_l):
    model, diagonal = TOP_HATS @ SPECTRA["tt"], np.diag(np.diag(COVARIANCE))
    marginal = multivariate_normal(model, diagonal + 0.05**2 * np.outer(model, model))
    expected = marginal.logpdf(VALUES) - multivariate_normal(VALUES, diagonal).logpdf(VALUES)
    assert compute_ln_l(calibration=0.05) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"units": None}, "units: this is required"),
        ({"quantity": None}, "quantity: this is required"),
        ({"spectrum": None}, r'bands\.csv has no column "spectrum"'),
        ({"label": "my field"}, 'label: .*no spaces.*"my_field"'),
        ({"quantity": "C_l"}, r'bands\.csv: a column is headed "D_l", but quantity is "C_l"'),
        ({"units": "K^2"}, r"bands\.csv: as D_l in K\^2, the bands are 1e\+12 times"),
        (make_heading_case("error", "sigma^2"), r'headed "sigma\^2", which may state a power'),
        (make_heading_case("error", "2sigma"), 'headed "2sigma"'),
        (make_heading_case("error", "error [%]"), r'headed "error \[%\]"'),
        (make_heading_case("error", "sigma_Cl"), 'headed "sigma_Cl", but quantity is "D_l"'),
        (make_heading_case("D_l", "D_l [mK^2]"), r"but `units` implies uK\^2"),
        (make_heading_case("error\n", "error\n-,-,mK2,mK2\n"), r"but `units` implies uK\^2"),
        (make_heading_case("D_l", "Dl_EE"), "its headings name the spectrum EE, but `spectrum` is TT"),
        (make_heading_case("D_l", "Dl (EE)"), "its headings name the spectrum EE"),
        (make_heading_case("D_l,error", "Dl_TT,err_EE"), "different spectra: EE, TT"),
        (make_heading_case("D_l,error", "Dl_TT,Dl_EE"), '"Dl_TT" and "Dl_EE" could each be'),
        ({"bands": BANDS.partition("\n")[2]}, r"bands\.csv has no header for its 4 columns"),
        ({"bands": "l,Dl,error\n15,1000,40\n30,1020,30\n"}, "band centres, which do not determine the binning"),
        ({"bands": "l,Dl,-dDl,+dDl\n2,1000,40,90\n3,1020,30,30\n"}, r"line 2: the errors -40 \+90 are asymmetric"),
        ({"bands": "l Dl err note\n2 1000 40 deep field\n3 990 40 wide field\n"}, "4 headings, but the rows have 5"),
        ({"bands": BANDS.replace("1020", "")}, r"bands\.csv, line 3, column 3 \(D_l\): the cell is empty"),
        ({"bands": BANDS.replace("1020", "n/a")}, "line 3, .*'n/a' is not a finite number"),
        ({"bands": BANDS.replace("1000.5", "1000.5*")}, r"line 2, .*'1000\.5\*' is not a finite number"),
        ({"bands": BANDS.replace("1000.5,40", "?,?")}, "line 2, .* is not a finite number"),
        ({"bands": BANDS.replace("1000.5", "nan")}, "line 2, .*'nan' is not a finite number"),
        ({"bands": BANDS.replace("1020", '"1,020"')}, 'line 3: the comma in "1,020" could be a decimal'),
        ({"bands": BANDS.replace(",20\n", ",0\n")}, "line 4: the error is 0; expected a positive number"),
        ({"bands": BANDS.replace("40,60", "40,1e9")}, "line 4: .* expected integers with 2 <= lmin <= lmax <= 20000"),
        ({"bands": BANDS + BANDS.partition("\n")[2]}, "line 5: the TT band repeats that of line 2"),
        ({"bands": BANDS + "30,50,1100,20\n"}, "line 5: the TT band overlaps that of line 3"),
        ({"bands": "l,Dl,err\n" + "2,1000,40\n" * 3001}, "has 3,001 rows; the limit is 3,000"),
        ({"covariance": "absent.txt"}, r'no file "absent\.txt"'),
        (make_covariance_case(np.ones((3, 3))), "c: the covariance is not positive definite"),
        (make_covariance_case(np.tril(COVARIANCE)), "c: the covariance is not symmetric"),
        (make_covariance_case(np.eye(2)), "c has 2 rows of 2 numbers; expected 3 rows of 3"),
        (make_covariance_case(100 * COVARIANCE), "c: the column of errors is 0.1 times"),
        (make_covariance_case(CORRELATION), "c is a correlation matrix"),
        (make_covariance_case(CORRELATION, BANDS_WITHOUT_ERRORS), "c is a correlation matrix"),
        (make_covariance_case(np.linalg.inv(COVARIANCE)), "c is an inverse covariance"),
        (make_covariance_case(np.linalg.inv(COVARIANCE), BANDS_WITHOUT_ERRORS), "cosmic variance, so it is an inverse"),
        (make_covariance_case(1e12 * COVARIANCE, BANDS_WITHOUT_ERRORS), "times the bandpowers, so it is an inverse"),
        (make_covariance_case([[0.25]], "l,Dl,err\n9,1000,2\n"), "c is an inverse covariance"),
        (make_window_case(TOP_HATS), "w: it has no column of l: set `windows_from`"),
        (make_window_case(TOP_HATS.T), "w: it has no column of l: set `windows_from`"),
        (
            make_window_case(np.c_[ELL, TOP_HATS.T], windows_from=0),
            "found 4 windows for 3 bands.*remove `windows_from`",
        ),
        (
            make_window_case(np.c_[ELL, TOP_HATS[::-1].T]),
            "line 2: the band is at l = 14.5, but window 1 covers l = 40 to",
        ),
        (make_window_case(np.c_[TOP_HATS.T, ELL], "a,b,c,l\n"), "w: l is column 4"),
        ({"lmin": 45}, r"bandpowers\.bands: the cuts leave no bands\. It has TT from 10 to 60"),
        ({"spectra": ["EE"]}, "has no EE, but only TT"),
    ],
)
def test_invalid_input_is_rejected_with_cause(compute_ln_l, settings, message):
    with pytest.raises(KnotskyError, match=message):
        compute_ln_l(**settings)


def test_bands_above_ell_limit_are_rejected_before_allocation(compute_ln_l):
    bands = "lmin,lmax,D_l,error\n" + "".join(f"{ell},{ell + 2},100,10\n" for ell in range(2, 9002, 3))
    tracemalloc.start()
    try:
        with pytest.raises(KnotskyError, match="line 3001: the band extends to l = 9001, and the limit is 9000"):
            compute_ln_l(bands)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    assert compute_ln_l(BANDS + "9000,9500,1,1\n", lmax=60) == pytest.approx(compute_ln_l())


def test_checksum_depends_on_values_only(compute_ln_l):
    checksums = []
    for bands, scale in [(BANDS, 1), (BANDS.replace("\n", "\r\n"), 1), (BANDS.replace("1020", "1021"), 1), (BANDS, 2)]:
        compute_ln_l(bands, {"c.npy": scale * COVARIANCE}, covariance="c.npy")
        checksums.append(compute_data_checksums(build_data(ENTRY | {"covariance": "c.npy"}))["bandpowers.bands"])
    assert checksums[0] == checksums[1]
    assert len(set(checksums)) == 3
    with pytest.raises(KnotskyError, match=r'"bandpowers\.bands" and "again" both measure TT at l = 10 to 60'):
        collect_nuisance_priors(build_data(ENTRY, ENTRY | {"label": "again"}))


@pytest.mark.full
def test_planck_spectrum_files(data_root):
    path = data_root / "planck_spectra/COM_PowerSpect_CMB-TT-full_R3.01.txt"
    with pytest.raises(KnotskyError, match=r"line 2: .* are asymmetric.* the last is on line 29"):
        load_bandpowers(path=path)
    bands = load_bandpowers(path=path, lmin=30, lmax=200)
    np.testing.assert_allclose(np.c_[bands.ell, bands.value, bands.error], np.loadtxt(path)[28:199, :3])
    with pytest.raises(KnotskyError, match="band centres, which do not determine the binning"):
        load_bandpowers(path=path.with_name("COM_PowerSpect_CMB-TT-binned_R3.01.txt"))


@pytest.mark.full
def test_wmap_spectrum_files(data_root):
    path = data_root / "wmap_spectra/wmap_binned_tt_spectrum_7yr_v4p1.txt"
    columns = ["l", "lmin", "lmax", "value", "error", "skip", "skip"]
    with pytest.raises(KnotskyError, match="has no header for its 7 columns"):
        load_bandpowers(path=path)
    bands = load_bandpowers(path=path, columns=columns)
    np.testing.assert_allclose(np.c_[bands.ell, bands.edges, bands.value, bands.error], np.loadtxt(path)[:, :5])
    with pytest.raises(KnotskyError, match=r"\(l\+1\) C_l / 2 pi, which is neither C_l nor D_l"):
        load_bandpowers(path=path.with_name("wmap_binned_te_spectrum_7yr_v4p1.txt"), columns=columns, spectrum="TE")
