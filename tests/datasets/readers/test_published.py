"""The named data sets beyond Planck 2018, on their real files, against values from other codes."""

import re
import shutil

import numpy as np
import pytest
from scipy.optimize import minimize

from knotsky_hpc.config.likelihoods import DataSetSettings
from knotsky_hpc.datasets.catalogue import CATALOGUE
from knotsky_hpc.datasets.likelihood_source import load_likelihood
from knotsky_hpc.datasets.lookup import load_data_set
from knotsky_hpc.datasets.readers import spt, wmap
from knotsky_hpc.datasets.readers.cosmomc import cmb
from knotsky_hpc.datasets.readers.cosmomc.parameter_file import read_parameter_file
from knotsky_hpc.datasets.readers.cosmomc.reader import read_cosmomc
from knotsky_hpc.datasets.readers.text_files import ChecksummedReader
from knotsky_hpc.datasets.validation import select_data_set_ranges
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.windows import MATTER, MATTER_K
from knotsky_hpc.likelihoods.batches import evaluate_single_point
from knotsky_hpc.likelihoods.cuts import apply_cuts
from knotsky_hpc.likelihoods.interface import compute_normalised_residuals

pytestmark = pytest.mark.full
CALIBRATION = {"A_planck": 1.000442}


@pytest.fixture(scope="module")
def padded_best_fit(best_fit):
    """Planck's best fit, padded with zeros above l = 2508."""
    return {name: np.pad(D_l, (0, 3000)) for name, D_l in (best_fit | {"bb": np.zeros(2509)}).items()}


@pytest.fixture(scope="module")
def camb_spectra(best_fit):
    """Planck's best fit, extended to l = 3400 by CAMB with linear lensing, and CAMB's linear matter spectrum."""
    import camb

    parameters = camb.set_params(
        ombh2=0.0223828, omch2=0.1201075, H0=67.32117, tau=0.05430842, As=np.exp(3.044784) * 1e-10, ns=0.9660499,
        lmax=3500, lens_potential_accuracy=0, redshifts=[0], kmax=4, WantTransfer=True,
    )  # fmt: skip
    results = camb.get_results(parameters)
    tt, ee, _, te = results.get_lensed_scalar_cls(3400, CMB_unit="muK").T
    spectra = {name: np.r_[best_fit[name], D_l[2509:]] for name, D_l in {"tt": tt, "te": te, "ee": ee}.items()}
    matter = results.get_matter_power_interpolator(nonlinear=False).P(0, MATTER_K)
    # The reference values rescale no distances.
    return spectra | {MATTER: matter, "pk 0.35 0.25": matter}


def find_file(data_root, name):
    return next(data_root.rglob(name))


def compute_gaussian_chi2(likelihood, spectra, nuisance):
    return np.sum(
        np.linalg.solve(
            likelihood.cholesky, likelihood.bandpowers.value - likelihood.predict_bandpowers(spectra, nuisance)
        )
        ** 2
    )


@pytest.mark.parametrize(
    ("file", "chi2", "bands"),
    [
        ("B03_NA_21July05.newdat", 30.15, 24),
        ("CBI2.0_2_to_14.newdat", 14.19, 13),
        ("CBIpol_2.0_final.newdat", 8.67, 13),
        ("acbar2007.newdat", 35.55, 26),
        ("acbar2007_l2000.newdat", 28.87, 22),
        ("acbar2007_v3_corr.newdat", 40.68, 25),
        ("ACBAR_lge800_.dataset", 17.46, 7),
    ],
)
def test_cosmomc_files_give_reference_chi_squared(data_root, padded_best_fit, file, chi2, bands):
    likelihood = apply_cuts(read_cosmomc(find_file(data_root, file), ChecksummedReader()), {"tt": (0, 9000)}, file)
    assert len(likelihood.bandpowers.value) == bands
    # The reference leaves out the polarisation that leaks into CBI's TT bands.
    assert compute_gaussian_chi2(
        likelihood, padded_best_fit | dict.fromkeys(("te", "ee"), padded_best_fit["bb"]), {}
    ) == pytest.approx(chi2, abs=0.006)


def test_vsa_lognormal_gives_reference_chi_squared(data_root, padded_best_fit):
    files, path = ChecksummedReader(), find_file(data_root, "VSAF.dataset")
    data = cmb.read_dataset(read_parameter_file(path, files), files)
    uncalibrated = cmb.CosmoMCBandpowers(**vars(data) | {"calibration": 0.0}).build_likelihood()
    assert -2 * uncalibrated.exact(padded_best_fit, {}) == pytest.approx(16.96, abs=0.006)

    listed = np.array(
        [line.split("=")[1].split() for line in path.read_text().splitlines() if re.match(r" *data\d", line)], float
    )
    residuals = (listed[:, 0] - uncalibrated.predict_bandpowers(padded_best_fit, {})) / listed[:, 1:].mean(axis=1)
    assert residuals @ residuals == pytest.approx(15.52, abs=0.006)

    upper = read_cosmomc(find_file(data_root, "VSA_lge600.dataset"), ChecksummedReader())
    assert upper.exact(padded_best_fit, {}) == pytest.approx(
        data.build_likelihood().select_bands(np.arange(16) >= 8).exact(padded_best_fit, {})
    )


@pytest.mark.parametrize(
    ("name", "bands", "limits"),
    [
        ("acbar2004.TT", 7, (993, 1919)),
        ("acbar2008.TT", 21, (600, 2025)),
        ("cbi2004.TT", 8, (650, 1490)),
        ("vsa2004.TT", 5, (894, 1407)),
        ("boomerang2003.TT", 7, (925, 1400)),
        ("sdss.main", 19, (0.01578, 0.2049)),
        ("sdss.lrg", 15, (0.01195, 0.0998)),
        ("2dfgrs.final", 32, (0.02212, 0.1468)),
    ],
)
def test_default_cuts_match_verde_and_peiris(data_root, padded_best_fit, name, bands, limits):
    likelihood = load_likelihood(entry := DataSetSettings(name=name)).likelihood
    assert len(likelihood.bandpowers.ell) == bands
    assert likelihood.bandpowers.ell[[0, -1]] == pytest.approx(limits, rel=1e-3)
    if name.endswith("TT"):
        with_tails = apply_cuts(load_data_set(name).likelihood, select_data_set_ranges(entry), name).exact(
            padded_best_fit, {}
        )
        assert likelihood.exact(padded_best_fit, {}) == pytest.approx(with_tails, abs=0.005)
        assert evaluate_single_point(likelihood, padded_best_fit, {}) == pytest.approx(with_tails, abs=0.03)


@pytest.mark.parametrize(
    ("name", "fixed", "expected", "chi2"),
    [
        ("sdss.main", {}, {"b_sdss": 1.229**0.5}, 21.5),
        ("2dfgrs.final", {"Q_2df": 4.0}, {"b_2df": 2.032**0.5}, 38.6),
        ("sdss.lrg", {}, {"b_lrg": 3.669**0.5, "Q_lrg": 18.1}, 26.7),
    ],
)
def test_galaxies_give_reference_bias_and_chi_squared(camb_spectra, name, fixed, expected, chi2):
    likelihood = load_data_set(name).likelihood
    best = minimize(
        lambda x: -2 * likelihood.exact(camb_spectra, fixed | dict(zip(expected, x, strict=True))),
        [1.0] * len(expected),
    )
    assert best.x == pytest.approx(list(expected.values()), rel=3e-3)
    assert best.fun == pytest.approx(chi2, abs=0.06)


def compute_spt_sz_chi2(directory, tt, amplitudes):
    """Evaluate chi-squared directly from the files, since its value depends on CAMB's version by about 0.1."""
    path, ell = directory / "Spectrum_spt2500deg2_lps12.newdat", np.arange(50, 3301)
    values = np.loadtxt(path, skiprows=13, max_rows=47, usecols=1)
    covariance = np.loadtxt(path, skiprows=13 + 2 * 47, max_rows=47)
    names = "sz", "poisson_point_source", "clustered_point_source"
    templates = [np.interp(ell, *np.loadtxt(directory / f"dl_{name}_2500.txt").T) for name in names]
    windows = np.array([np.loadtxt(directory / f"windows/window_lps12/window_{band + 1}")[:, 1] for band in range(47)])
    residuals = values - windows @ ((tt[ell] + np.dot(amplitudes, templates)) * (ell + 0.5) / (ell + 1))
    return residuals @ np.linalg.solve(covariance, residuals)


def test_spt_sz_gives_reference_foregrounds_and_chi_squared(data_root, camb_spectra):
    likelihood = load_likelihood(DataSetSettings(name="spt_sz.TT")).likelihood
    assert likelihood.foregrounds == tuple(likelihood.nuisance)

    def compute_prior_chi2(x):
        return sum(((A - prior.mean) / prior.sd) ** 2 for A, prior in zip(x, likelihood.nuisance.values(), strict=True))

    best = minimize(
        lambda x: (
            compute_prior_chi2(x) - 2 * likelihood.exact(camb_spectra, dict(zip(likelihood.nuisance, x, strict=True)))
        ),
        [5, 19, 5],
    )
    assert best.x == pytest.approx([3.37, 22.27, 4.98], abs=0.06)
    assert compute_prior_chi2(best.x) == pytest.approx(1.2, abs=0.1)
    directory = find_file(data_root, CATALOGUE["spt_sz.TT"].file_name).parent
    expected = compute_spt_sz_chi2(directory, camb_spectra["tt"], best.x)
    assert best.fun - compute_prior_chi2(best.x) == pytest.approx(expected, abs=0.01)


def test_spt_3g_gives_reference_chi_squared(data_root, camb_spectra):
    path, unit = find_file(data_root, CATALOGUE["spt3g2018.TTTEEE"].file_name), {"T_cal_spt3g": 1.0, "E_cal_spt3g": 1.0}
    unaberrated = spt.read_spt3g_2018(path, ChecksummedReader(), aberration=0)
    assert -2 * unaberrated.exact(camb_spectra, unit) == pytest.approx(140.9, abs=0.1)
    assert -2 * apply_cuts(unaberrated, {"tt": (0, 9000)}, "").exact(camb_spectra, unit) == pytest.approx(40.1, abs=0.1)

    # The aberration and the calibration, as the data's own description gives them.
    ell, T, E = np.arange(2, 3201), 1.004, 0.99
    C_l = {name: camb_spectra[name][ell] / (ell * (ell + 1)) for name in ("tt", "te", "ee")}
    aberrated = {name: np.r_[0, 0, (C + 0.0004826 * ell * np.gradient(C)) * ell * (ell + 1)] for name, C in C_l.items()}
    calibrated = {"tt": aberrated["tt"] / T**2, "te": aberrated["te"] / (T * E), "ee": aberrated["ee"] / E**2}
    likelihood, (t_t, t_e), (_, e_e) = (
        load_data_set("spt3g2018.TTTEEE").likelihood,
        *np.loadtxt(path.parent / "lite_cal_cov.txt"),
    )
    point = {"T_cal_spt3g": T, "E_cal_spt3g": E / T ** (t_e / t_t)}
    assert likelihood.exact(camb_spectra, point) == pytest.approx(unaberrated.exact(calibrated, unit), abs=1e-3)
    T, E = (
        prior(np.random.default_rng(seed).random(100_000)) for seed, prior in enumerate(likelihood.nuisance.values())
    )
    assert np.cov(T, E * T ** (t_e / t_t)) == pytest.approx(np.array([[t_t, t_e], [t_e, e_e]]), rel=0.05)


@pytest.mark.parametrize(
    ("suffix", "chi2"),
    [
        ("teb_consext8", 8.8639),
        ("teb_consext8_CMBmarged", 9.0820),
        ("agr2", 13.8414),
        ("agr2_CMBmarged", 13.5002),
        ("PS1", 8.6978),
        ("PS1_CMBmarged", 8.5062),
    ],
)
def test_lensing_dataset_matches_cobaya(data_root, best_fit, suffix, chi2):
    likelihood = read_cosmomc(find_file(data_root, f"*{suffix}.dataset"), ChecksummedReader())
    assert -2 * likelihood.exact(best_fit, CALIBRATION) == pytest.approx(chi2, abs=1e-4)
    if name := {"PS1": "planck_pr4.lensing", "PS1_CMBmarged": "planck_pr4.lensing_alone"}.get(suffix):
        assert -2 * load_likelihood(DataSetSettings(name=name)).likelihood.exact(
            best_fit, CALIBRATION
        ) == pytest.approx(chi2, abs=1e-4)


@pytest.mark.parametrize(("name", "ln_l"), [("lite_TT", -102.34403873289027), ("lite_TTTEEE", -280.9388125627618)])
def test_plik_lite_2015_gives_reference_ln_l(data_root, name, ln_l):
    table = np.pad(np.loadtxt(find_file(data_root, "Dl_planck2015fit.dat")), ((2, 0), (0, 0)))
    likelihood, spectra = (
        load_data_set(f"planck2015.{name}").likelihood,
        dict(zip(("tt", "te", "ee"), table.T[1:], strict=True)),
    )
    assert evaluate_single_point(likelihood, spectra, {"A_planck": 1.0}) == pytest.approx(ln_l, abs=1e-7)
    assert likelihood.exact(spectra, {"A_planck": 1.0}) == pytest.approx(ln_l, abs=1e-7)


@pytest.mark.parametrize(("file", "chi2"), [("5yr_v3p1", 1073.8), ("7yr_v4p1", 1246.4), ("9yr_v5", 1210.5)])
def test_wmap_gives_reference_chi_squared(data_root, best_fit, file, chi2):
    single = wmap.read_wmap_tt(find_file(data_root, f"wmap_tt_spectrum_{file}.txt"), ChecksummedReader(), width=1)
    assert np.sum(compute_normalised_residuals(single, best_fit, {})[31:] ** 2) == pytest.approx(chi2, abs=0.06)


def test_wmap_binning_preserves_ln_l_differences(data_root, best_fit):
    path, ell = find_file(data_root, CATALOGUE["wmap5.TT"].file_name), np.arange(len(best_fit["tt"]))
    tilted = {"tt": best_fit["tt"] * (1 + 0.03 * np.log((ell + 1) / 300))}
    likelihoods = [wmap.read_wmap_tt(path, ChecksummedReader(), width) for width in (1, wmap.BIN_WIDTH)]
    single, binned = (likelihood.exact(tilted, {}) - likelihood.exact(best_fit, {}) for likelihood in likelihoods)
    assert abs(single) > 3
    assert binned == pytest.approx(single, rel=0.005)


def test_wmap_low_ell_intervals_match_published_values(data_root):
    text = find_file(data_root, CATALOGUE["wmap5.TT"].file_name).read_text()
    published = np.array(re.findall(r"^# +(\d+)" + r" +(\d+)\." * 5, text, re.MULTILINE), dtype=float)
    likelihood, D_l, ln_ratios = load_data_set("wmap5.TT").likelihood, np.geomspace(10, 1e6, 4000), []
    for band, (_, _, *limits) in enumerate(published):
        single_band = likelihood.select_bands(np.arange(len(likelihood.dof)) == band)
        density = np.exp(single_band(D_l[:, None], {}))
        order = np.argsort(-density)
        mass = np.cumsum((density * D_l)[order]) / np.sum(density * D_l)
        computed = [extremum(D_l[order][mass < level]) for level in (0.683, 0.954) for extremum in (np.min, np.max)]
        ln_ratios.append(np.log(computed) - np.log(limits))
    assert len(ln_ratios) == 31
    assert np.sqrt(np.mean(np.square(ln_ratios))) < 0.05
    assert np.abs(np.mean(ln_ratios, axis=0)).max() < 0.025


def test_wmap_point_sources_add_white_spectrum(best_fit):
    likelihood, ell = load_likelihood(DataSetSettings(name="wmap5.TT", point_sources=True)).likelihood, np.arange(2509)
    with_point_sources = {"tt": best_fit["tt"] + 50 * ell * (ell + 1) / (1000 * 1001)}
    assert likelihood.exact(best_fit, {"A_ps_wmap": 50.0}) == pytest.approx(
        likelihood.exact(with_point_sources, {"A_ps_wmap": 0.0})
    )


def test_modified_or_missing_window_is_rejected(data_root, tmp_path, monkeypatch):
    source = find_file(data_root, "VSAF.dataset").parent
    (tmp_path / "windows").mkdir()
    for file in source.rglob("VSAF*"):
        shutil.copyfile(file, tmp_path / file.relative_to(source))
    monkeypatch.setenv("KNOTSKY_DATA", str(tmp_path))
    window = tmp_path / "windows/VSAF12"
    window.write_bytes(window.read_bytes().replace(b"\n", b" \r\n"))
    load_data_set("vsa2004.TT")
    window.write_text(window.read_text().replace("2.44", "2.45", 1))
    with pytest.raises(KnotskyError, match=r"(?s)not hold the published numbers.*knotsky data fetch vsa2004\.TT"):
        load_data_set("vsa2004.TT")
    window.unlink()
    with pytest.raises(KnotskyError, match="windows/VSAF12: No such file"):
        load_data_set("vsa2004.TT")
