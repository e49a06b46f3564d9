"""Entries of data.likelihoods: cuts and overlaps, users' own data, and fixed foregrounds."""

from pathlib import Path

import numpy as np
import pytest

from knotsky_hpc import Analysis
from knotsky_hpc.config import DataSettings
from knotsky_hpc.config.document import apply_overrides, read_document
from knotsky_hpc.datasets.loading import collect_nuisance_priors, load_data
from knotsky_hpc.datasets.truth import PLANCK_BEST_FIT, compute_fiducial_tt
from knotsky_hpc.datasets.validation import validate_with_catalogue
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.priors import Fixed, Uniform
from knotsky_hpc.foundations.windows import Windows
from knotsky_hpc.likelihoods.batches import evaluate_single_point
from knotsky_hpc.likelihoods.full_spectra import FullSpectraLikelihood
from knotsky_hpc.likelihoods.gaussian import Term, gaussian
from knotsky_hpc.likelihoods.interface import Bandpowers

ELL = np.arange(61)
SPECTRA = {"tt": 900.0 + 5 * ELL, "ee": 0.02 + 1e-3 * ELL}
BANDPOWER_ENTRY = {"name": "bandpowers", "path": "bands.csv", "spectrum": "TT", "quantity": "D_l", "units": "uK^2"}


def make_data_settings(*entries, **options):
    return validate_with_catalogue(DataSettings, {"likelihoods": list(entries), **options}, "")


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (["planck2018.lite_TT", "planck2015.lite_TTTEEE"], "both measure TT at l = 30 to 2508"),
        (["planck2018.lensing", "planck_pr4.lensing"], "both measure PP at l = 8 to 400"),
        (["wmap5.TT", "planck2018.lowl_TT"], "both measure TT at l = 2 to 29"),
        (["acbar2004.TT", "acbar2008.TT"], "both measure TT at l = 990 to 1920"),
        (["spt_sz.TT", {"name": "planck2018.lite_TT", "lmax": 650}], "both measure TT at l = 650 to 650"),
        (["spt3g2018.TTTEEE", {"name": "planck2018.lite_TTTEEE", "lmax": 749}], "both measure TE at l = 300 to 749"),
        (["sdss.main", {"name": "SDSS.main", "k_max": 0.1}], "listed twice"),
        ([{"name": "sdss.main", "lmax": 100}], "is cut with k_min and k_max"),
        ([{"name": "spt_sz.TT", "lmax": {"EE": 100}}], "has no EE"),
        ([{"name": "spt_sz.TT", "lmax": 100.5}], "give a non-negative integer"),
        ([{"name": "spt_sz.TT", "point_sources": True}], "has no setting point_sources"),
    ],
)
def test_overlap_or_unsupported_setting_is_rejected(entries, message):
    with pytest.raises(KnotskyError, match=message):
        make_data_settings(*entries)


def test_disjoint_entries_are_accepted_and_round_trip_through_json():
    limits = {"TT": 749, "te": 299, "EE": 299}
    for settings in (
        make_data_settings(
            "spt3g2018.TTTEEE", {"Name": "planck2018.LITE_ttteee", "LMAX": limits}, "planck2018.lowl_EE"
        ),
        make_data_settings(
            "wmap5.TT", "acbar2008.TT", "cbi2004.TT", "vsa2004.TT", "boomerang2003.TT", "sdss.lrg", BANDPOWER_ENTRY
        ),
        make_data_settings("spt_sz.TT", "planck2018.lite_TT", allow_overlap=True),
    ):
        assert validate_with_catalogue(DataSettings, settings.model_dump(mode="json"), "") == settings


def compute_first_peak_ln_l(spectra, gain, width=50.0):
    return -(((gain * spectra["tt"][:, 200:240].mean(axis=1) - 5700) / width) ** 2) / 2


def make_analysis(entry, **sections):
    return Analysis({"model": {"spectrum": "power_law"}, "data": {"likelihoods": [entry]}, **sections})


def test_user_function_receives_emulated_spectra_and_nuisance_parameters():
    entry = {"name": "python", "function": compute_first_peak_ln_l, "spectra": ["TT"], "lmax": 300}
    analysis = make_analysis(entry, priors={"gain": [0.5, 1.5]})
    assert analysis.names[-1] == "gain"
    points = [[(PLANCK_BEST_FIT | {"gain": gain})[name] for name in analysis.names] for gain in (0.98, 1.03)]
    expected = compute_first_peak_ln_l({"tt": compute_fiducial_tt()[None]}, np.array([0.98, 1.03]))
    assert analysis.log_likelihood(points) == pytest.approx(expected, abs=0.03)
    assert analysis.model.data.compute_exact_ln_l(
        {"tt": compute_fiducial_tt()}, {"gain": 1.03, "width": 50}
    ) == pytest.approx(expected[1])
    with pytest.raises(KnotskyError, match="gain"):
        make_analysis(entry).validate_inputs()
    with pytest.raises(KnotskyError, match="give the `spectra` and `lmax`"):
        make_analysis(compute_first_peak_ln_l).validate_inputs()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 0.0", r"must return one real number for each point, in the shape \(2,\)"),
        ("return spectra['tt'][:, 0] / 0", r"gives ln L = nan"),
        ("return spectra['ee']", r"raised KeyError at .*user_likelihood\.py, line 2"),
    ],
)
def test_error_in_user_function_is_attributed_to_it(tmp_path, monkeypatch, body, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "user_likelihood.py").write_text(f"def ln_l(spectra):\n    {body}\n")
    joint = load_data(
        make_data_settings({"name": "python", "function": "user_likelihood:ln_l", "spectra": "TT", "lmax": 60})
    )
    with pytest.raises(KnotskyError, match=message):
        joint(np.tile(joint.compute_bands(SPECTRA)[:, None], 2), {})


def test_fixed_foregrounds_are_independent_of_spectrum():
    """Noiseless data with 35 units of dust, through a user's own likelihood object."""
    ell = np.arange(20, 600, 20)
    rows, dust = np.eye(600)[ell], 100 / ell
    measured = Bandpowers(("tt",) * len(ell), ell, compute_fiducial_tt()[ell] + 35 * dust, np.full(len(ell), 10.0))
    terms = [Term(Windows({"tt": rows})), Term(dust, {"A_dust": 1})]
    dust_likelihood = gaussian(measured, 100 * np.eye(len(ell)), terms, {"A_dust": Uniform(0, 90)})
    priors = {name: PLANCK_BEST_FIT[name] for name in ("omega_b", "omega_cdm", "h", "tau")}
    analyses = [
        Analysis(
            {
                "model": {"spectrum": name},
                "data": {"likelihoods": [dust_likelihood], "foregrounds": "Fixed"},
                "priors": priors | spectrum_priors,
            }
        )
        for name, spectrum_priors in (("LS_2", {"A": [0, 4]}), ("power_law", {"n_s": 1.0}))
    ]
    first, second = (each.fix_foregrounds().priors["A_dust"] for each in analyses)
    assert isinstance(first, Fixed)
    assert first == second
    assert first.value == pytest.approx(35, abs=0.2)
    assert "A_dust" in make_analysis(dust_likelihood).names
    assert make_analysis(dust_likelihood).checksums == analyses[0].checksums

    for prior_overrides, message in (
        ({"N_eff": 4.0}, "before the run can build its emulator"),
        ({"omega_cdm": 0.35}, "omega_cdm beyond"),
    ):
        document = {"model": {"spectrum": "LS_0"}, "data": {"likelihoods": [dust_likelihood], "foregrounds": "fixed"}}
        with pytest.raises(KnotskyError, match=f'foregrounds = "fixed".*{message}'):
            Analysis(document | {"priors": priors | prior_overrides}).validate_inputs()


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("acbar2008.TT", "acbar2007_v3_corr.newdat"),
        ("planck_pr4.lensing", "smicadx12_Dec5_ftl_mv2_ndclpp_p_teb_agr2.dataset"),
    ],
)
def test_other_file_of_known_experiment_overlaps_it(data_root, name, path):
    with pytest.raises(KnotskyError, match="both measure"):
        collect_nuisance_priors(make_data_settings(name, {"name": "cosmomc", "path": path}))


def test_interpolated_spectra_resolve_acoustic_peaks():
    received_spectra = []

    def record_spectra(spectra):
        received_spectra.append(spectra["tt"][0])
        return np.zeros(1)

    evaluate_single_point(
        FullSpectraLikelihood("record", record_spectra, {"tt": 4000}, {}), {"tt": compute_fiducial_tt()}, {}
    )
    assert received_spectra[0][2:] == pytest.approx(compute_fiducial_tt()[2:4001], rel=3e-4)


@pytest.mark.full
def test_planck_spt_example_runs_with_fixed_foregrounds(data_root, tmp_path):
    document = read_document(Path(__file__).parents[2] / "examples/planck_spt.toml")
    grid = document.pop("grid")
    short_run = {"model.spectrum": "LS_0", "sampler.target_error": 0.5, "verification.pilot": 4}
    varied, fixed = (
        Analysis(apply_overrides(document, short_run | {"data.foregrounds": foregrounds}))
        for foregrounds in grid["data.foregrounds"]
    )
    assert varied.names == [*fixed.names, "A_sz_spt", "A_ps_spt", "A_cl_spt"]
    # The priors on the sources come from other measurements.
    assert fixed.fix_foregrounds().priors["A_ps_spt"].value == pytest.approx(19.3, abs=3.5)
    assert fixed.fix_foregrounds().priors["A_cl_spt"].value == pytest.approx(5.0, abs=2.5)
    result = fixed.run(tmp_path, processes=1)
    assert result.parameters["h"].mean == pytest.approx(0.674, abs=0.015)
    assert result.verification.scatter < 0.3
