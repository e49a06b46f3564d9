"""clik directories that the user specifies by path."""

import shutil
import sys
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
from astropy.io import fits
from scipy.integrate import dblquad
from synthetic_plik import make_synthetic_plik

from knotsky_hpc.config import DataSettings
from knotsky_hpc.datasets.catalogue import CATALOGUE, DEFAULT_DOWNLOADS
from knotsky_hpc.datasets.loading import collect_nuisance_priors
from knotsky_hpc.datasets.lookup import load_data_set
from knotsky_hpc.datasets.readers.clik import wrapper
from knotsky_hpc.datasets.readers.clik.directories import (
    compute_check_values,
    load_clik_directory,
    locate_clik_directory,
)
from knotsky_hpc.datasets.readers.clik.files import read_clik_file
from knotsky_hpc.datasets.readers.clik.priors import get_recommended_priors
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.priors import UNSET, Fixed, Normal, Uniform
from knotsky_hpc.likelihoods.batches import evaluate_single_point
from knotsky_hpc.likelihoods.cuts import apply_cuts
from knotsky_hpc.likelihoods.full_spectra import FullSpectraLikelihood
from knotsky_hpc.likelihoods.plik import Plik, compute_ln_sz_prior

LENSING_STEM = "smicadx12_Dec5_ftl_mv2_ndclpp_p_teb_consext8"
UNIT_CALIBRATION = {"A_planck": 1.0}


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "ln_l"),
    [
        ("plik_lite_v22_TTTEEE.clik", -292.286),
        ("plik_lite_v22_TT.clik", -103.599),
        ("simall_100x143_offlike5_EE_Aplanck_B.clik", -197.99),
        ("plik_lite_v18_TT.clik", -101.798),
        ("commander_dx12_v3_2_29.clik", -11.6257),
        (f"{LENSING_STEM}.clik_lensing", -4.42102),
        (f"{LENSING_STEM}_CMBmarged.clik_lensing", -4.60457),
    ],
)
def test_real_directory_is_batched_and_gives_check_value(data_root, name, ln_l):
    directory = locate_clik_directory(name)
    check = directory / ("clik_lensing/cl_fid" if "lensing" in name else "clik/check_param")
    spectra, point = wrapper.open_clik(directory).unpack_vector(
        np.append(read_clik_file(check), [1.0] * ("lensing" in name))
    )
    likelihood = load_clik_directory(directory)
    assert not isinstance(likelihood, FullSpectraLikelihood)
    assert [likelihood.exact(spectra, point), evaluate_single_point(likelihood, spectra, point)] == pytest.approx(
        [ln_l] * 2, rel=5e-6
    )


@pytest.mark.full
@pytest.mark.parametrize("name", DEFAULT_DOWNLOADS)
def test_path_matches_named_data_set_batched_and_unbatched(best_fit, name):
    named = load_data_set(name)
    batched, unbatched = (load_clik_directory(named.path, batched=batched) for batched in (True, False))
    expected = evaluate_single_point(named.likelihood, best_fit, UNIT_CALIBRATION)
    assert batched.nuisance == unbatched.nuisance == named.likelihood.nuisance
    assert evaluate_single_point(batched, best_fit, UNIT_CALIBRATION) == expected
    assert unbatched.exact(best_fit, UNIT_CALIBRATION) == pytest.approx(expected, abs=1e-7)
    assert evaluate_single_point(unbatched, best_fit, UNIT_CALIBRATION) == pytest.approx(expected, abs=0.02)


@pytest.fixture
def directory(synthetic_data, tmp_path):
    """A synthetic Commander directory with a built-in check."""
    name = CATALOGUE["planck2018.lowl_TT"].directory_name
    return shutil.copytree(synthetic_data[0] / "plc" / name, tmp_path / "mine.clik")


def replace_in_file(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_unsupported_variant_falls_back_to_clik(directory, analytic_spectra):
    replace_in_file(directory / "clik/lkl_0/_mdb", "delta_l int 1000", "delta_l int 0")
    likelihood = load_clik_directory(directory)
    assert isinstance(likelihood, FullSpectraLikelihood)
    scaled_spectra = {"tt": 1.3 * analytic_spectra["tt"]}
    assert evaluate_single_point(likelihood, scaled_spectra, UNIT_CALIBRATION) == pytest.approx(
        wrapper.compute_clik_ln_l(directory, scaled_spectra, UNIT_CALIBRATION)
    )
    with pytest.raises(KnotskyError, match="cannot be cut"):
        apply_cuts(likelihood, {"tt": (5, 20)}, "mine")


def test_unknown_parameter_has_unset_prior(directory):
    replace_in_file(directory / "clik/lkl_0/_mdb", "A_planck", "gain")
    assert load_clik_directory(directory).nuisance == {"gain": UNSET}


def test_failed_built_in_check_is_rejected(directory):
    replace_in_file(directory / "clik/_mdb", "float 0.0", "float -0.5")
    with pytest.raises(KnotskyError, match=r"mine\.clik is damaged: its built-in check gives ln L = -?0\.0000 instead"):
        load_clik_directory(directory)


def test_invalid_or_unsupported_directory_error_names_cause(directory):
    with pytest.raises(KnotskyError, match="is not a clik directory"):
        locate_clik_directory(str(directory / "clik"))
    with pytest.raises(KnotskyError, match=r'no directory "other\.clik"'):
        locate_clik_directory("other.clik")
    replace_in_file(directory / "clik/lkl_0/_mdb", "gibbs_gauss", "CAMspec")
    with pytest.raises(KnotskyError, match=r"(?s)unsupported likelihood type CAMspec.*need the compiled clik"):
        load_clik_directory(directory)


def test_overlapping_directories_are_rejected(directory):
    duplicate = shutil.copytree(directory, directory.with_name("again.clik"))
    entries = [{"name": "clik", "path": str(path)} for path in (directory, duplicate)]
    with pytest.raises(KnotskyError, match=r'"clik\.mine" and "clik\.again" both measure TT at l = 2 to 29'):
        collect_nuisance_priors(DataSettings(likelihoods=entries))
    assert list(collect_nuisance_priors(DataSettings(likelihoods=entries, allow_overlap=True))) == ["A_planck"]


def test_compiled_library_is_used_if_installed(directory, analytic_spectra, monkeypatch):
    """A mock with the library's interface: tuples for the limits and the names, and an array for ln L."""

    class MockClik:
        def __init__(self, path):
            assert path == str(directory)

        def get_lmax(self):
            return (29, -1, -1, -1, -1, -1)

        def get_extra_parameter_names(self):
            return ("A_planck",)

        def __call__(self, vector):
            return np.array([-vector[10] * vector[30]])

    monkeypatch.setitem(sys.modules, "clik", SimpleNamespace(clik=MockClik))
    monkeypatch.setattr(wrapper, "import_compiled_clik", wrapper.import_compiled_clik.__wrapped__)
    shutil.rmtree(directory / "clik/lkl_0/_external")
    (directory / "clik/check_param").unlink()
    assert load_clik_directory(directory).exact(analytic_spectra, {"A_planck": 2.0}) == pytest.approx(
        -2 * analytic_spectra["tt"][10] * 2 * np.pi / 110
    )


def test_sz_prior_has_unit_mean_over_default_ranges():
    assert dblquad(lambda a, b: np.exp(compute_ln_sz_prior({"A_sz": a, "ksz_norm": b})), 0, 10, 0, 10)[
        0
    ] == pytest.approx(100)


def test_recommended_priors_depend_on_release():
    assert get_recommended_priors(["A_cib_217", "n_Dl_cib"])["A_cib_217"] == Uniform(0, 80)
    assert get_recommended_priors(["gal545_A_217"])["gal545_A_217"] == Normal(80, 20, low=0)
    assert get_recommended_priors(["galf_TE_A_100"], "renamed.clik")["galf_TE_A_100"] == UNSET


@pytest.mark.full
@pytest.mark.parametrize("spectra", ["TT", "TE", "EE", "TTTEEE"])
def test_2018_priors_match_cobaya(spectra):
    defaults = getattr(import_module(f"cobaya.likelihoods.planck_2018_highl_plik.{spectra}"), spectra).get_defaults()
    cobaya_parameters = defaults["params"]
    for name, prior in get_recommended_priors(list(cobaya_parameters), defaults["clik_file"]).items():
        expected = (
            cobaya_parameters[name].get("prior", cobaya_parameters[name].get("value"))
            if isinstance(cobaya_parameters[name], dict)
            else cobaya_parameters[name]
        )
        if isinstance(prior, Fixed):
            assert prior.value == expected
        elif isinstance(prior, Normal):
            assert (prior.mean, prior.sd) == (expected["loc"], expected["scale"])
        else:
            assert (prior.low, prior.high) == (expected["min"], expected["max"])


@pytest.mark.full
def test_batched_plik_matches_clik_with_synthetic_covariance(data_root, best_fit, tmp_path):
    incomplete = locate_clik_directory("plik_rd12_HM_v22_TT.clik")
    if not (incomplete / "clik/lkl_0/criterion_gauss_mat").exists():
        with pytest.raises(KnotskyError, match=r"(?s)cannot read .*criterion_gauss_mat.*Is the directory complete"):
            load_clik_directory(incomplete)
    directory = make_synthetic_plik(incomplete, tmp_path)
    likelihood, rng = load_clik_directory(directory, sz_prior=False), np.random.default_rng(1)
    assert isinstance(likelihood, Plik)
    assert compute_check_values(directory) is not None
    assert sum(not isinstance(prior, Fixed) for prior in likelihood.nuisance.values()) == 15

    def draw_point():
        return {n: p.value if isinstance(p, Fixed) else float(p(rng.random())) for n, p in likelihood.nuisance.items()}

    for point in (draw_point(), draw_point(), draw_point() | {"cib_index": -1.1, "A_sbpx_143_143_TT": 0.3}):
        expected = wrapper.compute_clik_ln_l(directory, best_fit, point)
        assert evaluate_single_point(likelihood, best_fit, point) == pytest.approx(expected, rel=1e-9)
        for variant in (load_clik_directory(directory), load_clik_directory(directory, batched=False)):
            assert variant.exact(best_fit, point) == pytest.approx(expected + compute_ln_sz_prior(point), abs=1e-5)

    keep = likelihood.bandpowers.edges[:, 1] <= 1000
    covariance = np.linalg.inv(fits.getdata(directory / "clik/lkl_0/criterion_gauss_mat").reshape(len(keep), -1))
    r = ((likelihood.bandpowers.value - likelihood.predict_bandpowers(best_fit, point)) / likelihood.scale)[keep]
    marginal = -r @ np.linalg.solve(covariance[np.ix_(keep, keep)], r) / 2
    assert apply_cuts(likelihood, {"tt": (0, 1000)}, "plik").exact(best_fit, point) == pytest.approx(marginal)
    terms = likelihood.build_conditionals([np.flatnonzero(keep)])
    assert terms(likelihood.windows(best_fit)[None], {n: np.array([x]) for n, x in point.items()}) == pytest.approx(
        marginal
    )
    assert -2 * likelihood.simulate_data(best_fit, point, rng).exact(best_fit, point) == pytest.approx(
        len(keep), rel=0.2
    )
