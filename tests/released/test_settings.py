"""Every TOML key and value of version 0.1.0, and the TOML of its manual and examples."""

import os
import tomllib
from pathlib import Path

import pytest

from knotsky_hpc import Analysis, KnotskyError
from knotsky_hpc.campaign.plan import Plan

pytestmark = pytest.mark.usefixtures("user_directory")

FROZEN = Path(__file__).with_name("frozen")
FILES = sorted(FROZEN.glob("*/*.toml"))
CAMPAIGN_TABLES = ("grid", "slurm", "questions")
BASE = {"model": {"spectrum": "LS_1"}, "data": {"likelihoods": ["mock"]}}
LADDER = {"grid": {"model.spectrum": ["LS_0", "LS_1"]}}
SMICA = {
    "name": "map",
    "file": "planck2018.smica_128",
    "masks": ["planck2018.common_mask_128"],
    "units": "uK",
    "coordinates": "galactic",
    "beam": 60,
    "noise": 0,
    "lmax": 250,
}
SIMULATED_MAP = {
    "name": "simulated_map",
    "nside": 32,
    "lmax": 60,
    "truth": {"spectrum": "modulated", "parameters": {"wavelength": 0.01}},
}
# The tables that a block of the manual leaves to its surrounding text.
CONTEXT = {
    "maps_2": {"data": {"likelihoods": [SIMULATED_MAP]}},
    "maps_4": {"data": {"likelihoods": [SMICA | {"hemisphere": "both"}]}},
    **{f"questions_{number}": LADDER for number in (1, 2, 3)},
}
# These name files that only the manual's reader has: bandpowers, the full plik and the Nside 2048 maps.
NEEDS_OTHER_FILES = ("own_data_1", "data_2", "maps_3")
DATA_SETS = """
    planck2018.lite_TT planck2018.lite_TTTEEE planck2018.lowl_TT planck2018.lowl_EE planck2018.lensing
    planck2015.lite_TT planck2015.lite_TTTEEE planck_pr4.lensing planck_pr4.lensing_alone spt_sz.TT spt3g2018.TTTEEE
    wmap5.TT acbar2004.TT acbar2008.TT cbi2004.TT vsa2004.TT boomerang2003.TT sdss.main 2dfgrs.final sdss.lrg
"""
MAPS = """
    planck2018.smica_2048 planck2018.common_mask_2048 planck2018.common_mask_128
    planck2018.smica_128 planck2018.commander_128 planck2018.nilc_128 planck2018.sevem_128
"""
NUISANCE_PARAMETERS = {
    "planck2018.lite_TT": "A_planck",
    "spt_sz.TT": "A_sz_spt A_ps_spt A_cl_spt",
    "spt3g2018.TTTEEE": "T_cal_spt3g E_cal_spt3g",
    "sdss.main": "b_sdss",
    "2dfgrs.final": "b_2df Q_2df",
    "sdss.lrg": "b_lrg Q_lrg",
}
SPECTRUM_PARAMETERS = {
    "LS_0": "A_0 A_1",
    "CS_0": "A_0 A_1",
    "LS_2": "lnk_1 lnk_2 A_0 A_1 A_2 A_3",
    "LS_20": "lnk_20 A_21",
    "CS_20": "lnk_20 A_21",
    "power_law": "ln_A_s n_s",
    "running": "ln_A_s n_s alpha_s",
    "modulated": "ln_A_s n_s A_mod wavelength",
    "smoothing_spline": "P_0 P_5",
}

# Each line is one valid setting.
SETTINGS = """
model = { spectrum = "CS_2", k_min = 1e-5, k_max = 0.5 }
model = { spectrum = "smoothing_spline", knots = 5, penalty = 3 }
model = { spectrum = "smoothing_spline", knots = [0.001, 0.01, 0.1] }
model = { spectrum = "./mine.py:bump" }
MODEL = { Spectrum = "ls_1" }
data = { likelihoods = ["mock"], foregrounds = "varied", allow_overlap = false }
data = { likelihoods = ["spt_sz.TT", "planck2018.lite_TT"], foregrounds = "fixed", allow_overlap = true }
sampler = { method = "knotsky", seed = 2, target_error = 0.002, live_points = 16, sweeps = 3, max_evaluations = 1000 }
sampler = { method = "multinest", multinest = { efficiency = 0.1, tolerance = 0.1, estimator = "refined" } }
sampler = { method = "multinest_paper", multinest = { estimator = "nested" } }
sampler = { method = "multinest", multinest = { estimator = "importance" } }
theory = { method = "table", nonlinear = "power_law", table = "table.h5" }
theory = { method = "class", nonlinear = "none" }
theory = { nonlinear = "halofit" }
verification = { pilot = 4, max_draws = 50 }
cosmology = { deg_ncdm = 3, accurate_lensing = 1, w0_fld = [-1.5, -0.5], recombination = "HyRec" }
cross_validation = { folds = 3, penalties = [0, 1], starts = 2, signal_to_noise = 10.0, reuse = "WMAP" }
cross_validation = { split = { a = 1, b = "interleaved", c = "alternate", d = "shared" } }
""".strip().splitlines()

PRIORS = """
priors = { omega_b = [0.021, 0.024], omega_cdm = 0.12, h = { normal = [0.67, 0.01] } }
priors = { tau = { normal = [0.054, 0.007], range = [0.01, 0.1] } }
priors = { A = [0, 4], lnk = [-9, -1], A_0 = [2, 4] }
priors = { lnk_1 = [-6, -4] }
priors = { N_eff = [1.5, 5], m_nu = 0.12, r = [0, 0.1], n_t = 0 }
""".strip().splitlines()

CAMPAIGN_SETTINGS = """
grid = { "sampler.seed" = { from = 1, to = 5, step = 2 }, "data.likelihoods.0.seed" = [1, 2] }
grid = { "priors.tau" = [[0.02, 0.2], 0.054, { label = "narrow", value = [0.04, 0.07] }] }
slurm = { partition = "short", account = "cmb", time = "02:00:00", memory = "4G", nodes = 2, ranks = 4 }
slurm = { time = 30, launcher = "srun --mpi=pmi2", throttle = 5, requeues = 1, setup = ["module load mpich"] }
slurm = { time = "1-12", options = ["--qos=long"], container = "knotsky.sif", container_options = ["--no-privs"] }
questions.average = { prior = "half" }
questions.average = { prior = { LS_0 = 4, LS_1 = 2 } }
questions.null = { skies = 30, seed = 2, draws = 4, level = 0.1 }
questions.null.feature = { spectrum = "modulated", vary = "A_mod", amplitudes = [1.0], skies = 5 }
questions.null.feature = { spectrum = "running", vary = "alpha_s", amplitudes = [0.1], parameters = { n_s = 0.9 } }
questions.priors = { A = [[2, 4]], k = [[1e-4, 0.3]], ends = [[1e-5, 0.5]] }
""".strip().splitlines()

BANDPOWERS = {"name": "bandpowers", "path": "bands.csv", "quantity": "D_l", "units": "uK^2"}
MAP = {"name": "map", "file": "map.fits", "noise": 30}
TRUTH = {
    "spectrum": "LS_1",
    "k_min": 1e-5,
    "k_max": 0.5,
    "parameters": {"lnk_1": -3.9, "A_0": 2.62, "A_1": 3.08, "A_2": 2.94, "N_eff": 3.2},
    "cosmology": {"deg_ncdm": 3},
}
MASK = {"file": "masks.fits", "column": 4, "ordering": "NESTED", "coordinates": "galactic"}
FRAMES = ("galactic", "ecliptic", "equatorial")
LIKELIHOODS = [
    *DATA_SETS.split(),
    {"name": "planck2018.lite_TTTEEE", "lmin": 100, "lmax": {"TE": 999}, "spectra": ["TE", "EE"]},
    {"name": "sdss.lrg", "k_min": 0.02, "k_max": 0.09},
    {"name": "wmap5.TT", "point_sources": True},
    {"name": "mock", "seed": 3, "truth": TRUTH, "spectra": "TT", "lmax": 9000},
    {"name": "mock", "spectra": "TTTEEE", "noise_t": 10, "noise_p": 20, "knee": 5, "beam": 3, "f_sky": 0.4},
    {"name": "clik", "path": "plik.clik", "label": "plik", "sz_prior": False, "batched": False},
    {"name": "clik", "path": "plik.clik", "lmin": 50, "lmax": 900, "spectra": ["TT"]},
    {"name": "cosmomc", "path": "acbar.newdat", "label": "acbar", "lmin": 800, "lmax": 2000, "spectra": ["TT"]},
    {"name": "cosmomc", "path": "sdss.dataset", "k_min": 0.02, "k_max": 0.1},
    *(BANDPOWERS | {"quantity": "C_l", "units": units} for units in ("mK^2", "K^2", "dimensionless")),
    BANDPOWERS | {"spectrum": ["TT", "TE", "EE", "BB", "PP"], "counts": [1, 2, 3, 4, 5], "calibration": 0.01},
    BANDPOWERS | {"columns": ["skip", "lmin", "lmax", "value", "error"], "covariance": "covariance.csv"},
    BANDPOWERS | {"windows": ["a.txt", "b.txt"], "windows_from": 2, "windows_act_on": "C_l"},
    BANDPOWERS | {"label": "mine", "lmin": 100, "lmax": 900, "spectra": ["TT"]},
    *(MAP | {"units": units} for units in ("K", "mK", "uK")),
    *(MAP | {"coordinates": frame, "axis": frame} for frame in FRAMES),
    *(MAP | {"hemisphere": hemisphere} for hemisphere in ("full", "north", "south", "both")),
    MAP | {"column": 2, "ordering": "RING", "beam": 5, "pixel_window": False, "axis": [96, 30]},
    MAP | {"column": "I_STOKES", "ordering": "NESTED", "beam": "beam.txt", "noise": "noise.txt"},
    MAP | {"lmin": 4, "lmax": 500, "masks": ["mask.fits", MASK], "galactic_cut": 20, "apodisation": 60},
    MAP | {"bin_width": 20, "point_sources": True, "templates": ["dust.fits", MASK], "noise_seed": 2},
    MAP | {"hemisphere": "both", "difference": {"width": 0.1, "k": [0.001, 0.1]}},
    {"name": "map", "file": "map.fits", "half_difference": "hd.fits"},
    {"name": "map", "halves": ["hm1.fits", "hm2.fits"]},
    SIMULATED_MAP | {"seed": 2, "beam": 120, "noise": 10, "asymmetry": {"dA": 0.1}},
    SIMULATED_MAP | {"asymmetry": {"k": [0.001, 0.01], "dA": [0.3, 0]}},
]


def read_document(path):
    return BASE | tomllib.loads(path.read_text(encoding="utf-8")) | CONTEXT.get(path.stem, {})


def needs_real_data(path):
    return any(name in str(read_document(path)) for name in (DATA_SETS + MAPS).split())


def get_stem(path):
    return path.stem


@pytest.mark.parametrize("line", SETTINGS)
def test_setting_is_accepted(line):
    shown = tomllib.loads(line)
    others = {key: value for key, value in BASE.items() if key not in map(str.lower, shown)}
    assert isinstance(Analysis(others | shown), Analysis)


@pytest.mark.parametrize("entry", LIKELIHOODS)
def test_likelihood_entry_is_accepted(entry):
    assert isinstance(Analysis(BASE | {"data": {"likelihoods": [entry]}}), Analysis)


@pytest.mark.parametrize("table", ["model", "data", "sampler", "theory", "verification", "cross_validation"])
def test_unknown_key_is_refused(table):
    """Otherwise the acceptance of a key would not show that it still exists."""
    with pytest.raises(KnotskyError, match="no_such_key"):
        Analysis(BASE | {table: BASE.get(table, {}) | {"no_such_key": 1}})


@pytest.mark.parametrize("line", PRIORS)
def test_prior_frees_or_fixes_its_parameter(line):
    priors = tomllib.loads(line)["priors"]
    names = Analysis(BASE | {"priors": priors}).names
    for name in priors.keys() - {"A", "lnk"}:
        assert (name in names) == isinstance(priors[name], list | dict)


@pytest.mark.parametrize(("spectrum", "parameters"), SPECTRUM_PARAMETERS.items())
def test_spectrum_has_its_parameters(spectrum, parameters):
    priors = {"wavelength": [0.005, 0.05]} if spectrum == "modulated" else {}
    names = Analysis(BASE | {"model": {"spectrum": spectrum}, "priors": priors}).names
    assert {"omega_b", "omega_cdm", "h", "tau", *parameters.split()} <= set(names)


@pytest.mark.parametrize("line", CAMPAIGN_SETTINGS)
def test_campaign_setting_is_accepted(line):
    base = BASE | LADDER | {"data": {"likelihoods": [{"name": "mock"}]}}
    assert isinstance(Plan.of(base | tomllib.loads(line)), Plan)


@pytest.mark.parametrize("path", FILES, ids=get_stem)
def test_frozen_file_is_accepted_without_real_data(path):
    document = read_document(path)
    if needs_real_data(path) or path.stem in NEEDS_OTHER_FILES:
        assert isinstance(Analysis({key: document[key] for key in document if key not in CAMPAIGN_TABLES}), Analysis)
    else:
        assert isinstance(Plan.of(document), Plan)


def test_data_command_lists_every_name(run_command, tmp_path):
    output = run_command("data", "list", variables={"KNOTSKY_DATA": str(tmp_path)})
    assert {*DATA_SETS.split(), *MAPS.split(), str(tmp_path)} <= set(output.split())


@pytest.mark.full
@pytest.mark.parametrize(
    "path", [path for path in FILES if needs_real_data(path) and path.stem not in NEEDS_OTHER_FILES], ids=get_stem
)
def test_frozen_file_is_planned_on_real_data(path):
    assert os.environ.get("KNOTSKY_DATA"), "This test needs the real data: set KNOTSKY_DATA."
    assert isinstance(Plan.of(read_document(path)), Plan)


@pytest.mark.full
@pytest.mark.parametrize(("name", "parameters"), NUISANCE_PARAMETERS.items())
def test_data_set_has_its_nuisance_parameters(name, parameters):
    analysis = Analysis(BASE | {"data": {"likelihoods": [name]}, "priors": {"tau": 0.054}})
    assert set(parameters.split()) <= set(analysis.names)
