"""ACT DR6, SPT-3G D1 and Sroll2 on their real files, against the values of their authors' codes."""

import pickle

import numpy as np
import pytest

from knotsky_hpc import Analysis
from knotsky_hpc.config.likelihoods import DataSetSettings
from knotsky_hpc.datasets.catalogue import get_data_set
from knotsky_hpc.datasets.likelihood_source import load_likelihood
from knotsky_hpc.datasets.loading import load_data
from knotsky_hpc.foundations.priors import Normal, Uniform
from knotsky_hpc.likelihoods.batches import evaluate_single_point
from knotsky_hpc.likelihoods.cuts import get_measured_ranges

pytestmark = pytest.mark.full
COLUMNS = {"tt": 1, "te": 2, "ee": 3, "pp": 5}
CAMB_FILE = "bf18_camb_l9000.txt"
ACT_PRIORS = {"A_act": Normal(1, 0.003), "P_act": Uniform(0.9, 1.1)}
SPT_PRIORS = {"T_cal_spt3g": Normal(1, 0.0036), "E_cal_spt3g": Uniform(0.8, 1.2)}
LENSING_NAMES = ["act_dr6.lensing", "act_planck.lensing", "act_planck_spt.lensing", "spt3g_d1.lensing"]


def read_spectra(data_root, file_name, columns=COLUMNS):
    table = np.pad(np.loadtxt(next(data_root.rglob(file_name))), ((2, 0), (0, 0)))
    return {name: table[:, column] for name, column in columns.items()}


@pytest.fixture(scope="module")
def camb_spectra(data_root):
    return read_spectra(data_root, CAMB_FILE)


def load_named_likelihood(name):
    return load_likelihood(DataSetSettings(name=name)).likelihood


def create_analysis(*likelihoods, **sections):
    return Analysis({"model": {"spectrum": "power_law"}, "data": {"likelihoods": list(likelihoods)}, **sections})


def compute_chi2(likelihood, spectra, values=()):
    """Return -2 ln L, batched and exact. Nuisance parameters after those in `values` take their priors' medians."""
    nuisance = {name: prior.median for name, prior in likelihood.nuisance.items()}
    nuisance |= zip(likelihood.nuisance, values, strict=False)
    return -2 * np.array([evaluate_single_point(likelihood, spectra, nuisance), likelihood.exact(spectra, nuisance)])


@pytest.mark.parametrize(
    ("name", "file_name", "values", "expected", "tolerance"),
    [
        ("act_dr6.TTTEEE", "ACT_DR6_TTTEEE_test_spec.txt", (1.01, 0.95), 695.58704104, 1e-6),
        ("act_dr6.TTTEEE", CAMB_FILE, (1, 1), 162.99603995, 1e-6),
        ("act_dr6.TTTEEE", CAMB_FILE, (1.002, 1.003), 165.52226967, 1e-6),
        ("spt3g_d1.TTTEEE", "SPT3G_D1_TnE_test_spec.txt", (1.001, 0.999), 166.09132499, 1e-5),
        ("spt3g_d1.TTTEEE", CAMB_FILE, (1, 1), 164.28268718, 1e-5),
        ("spt3g_d1.TTTEEE", CAMB_FILE, (1.001, 0.999), 165.46940842, 1e-5),
        ("planck_sroll2.lowl_EE", CAMB_FILE, (1,), 390.05475, 1e-5),
        ("planck_sroll2.lowl_EE", CAMB_FILE, (1.002,), 390.08540, 1e-5),
        # These three references include the response to BB, which the reader fixes at the fiducial.
        ("act_dr6.lensing", CAMB_FILE, (), 13.87528, 1e-3),
        ("act_planck.lensing", CAMB_FILE, (), 19.67556, 1e-3),
        ("act_planck_spt.lensing", CAMB_FILE, (), 37.49898, 1e-3),
        ("spt3g_d1.lensing", CAMB_FILE, (1, 1), 15.0995, 1e-3),
        ("spt3g_d1.lensing", CAMB_FILE, (0.999107, 1.007472), 16.2051, 1e-3),
    ],
)
def test_chi_squared_matches_reference(data_root, name, file_name, values, expected, tolerance):
    chi2 = compute_chi2(load_named_likelihood(name), read_spectra(data_root, file_name), values)
    assert chi2 == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("act_dr6.lensing", 14.13150), ("act_planck.lensing", 21.46180), ("act_planck_spt.lensing", 38.66901)],
)
def test_act_lensing_matches_reference_at_its_fiducial(data_root, name, expected):
    spectra = read_spectra(data_root, "cosmo2017_10K_acc3_lensedCls.dat", {"tt": 1, "ee": 2, "te": 4})
    spectra |= read_spectra(data_root, "cosmo2017_10K_acc3_lenspotentialCls.dat", {"pp": 5})
    assert compute_chi2(load_named_likelihood(name), spectra) == pytest.approx(expected, abs=1e-5)


def test_spt_lensing_polynomial_matches_gaussian_process_over_the_prior(camb_spectra):
    likelihood, rng = load_named_likelihood("spt3g_d1.lensing"), np.random.default_rng(0)
    points = np.column_stack([prior(rng.random(100)) for prior in likelihood.nuisance.values()])
    batched, exact = np.transpose([compute_chi2(likelihood, camb_spectra, point) for point in points])
    assert np.ptp(exact) > 1
    assert batched == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize("name", ["act_dr6.TTTEEE", "spt3g_d1.TTTEEE", *LENSING_NAMES])
def test_catalogue_ranges_match_files(data_root, name):
    assert get_measured_ranges(load_named_likelihood(name)) == get_data_set(name).ranges


def test_p_act_cuts_planck_and_shares_the_calibration(camb_spectra, best_fit):
    # A worker process receives a pickled copy.
    data = pickle.loads(pickle.dumps(load_data(create_analysis("P-ACT").settings.data)))
    plik = data.components["planck2018.lite_TTTEEE"]
    assert data.nuisance == ACT_PRIORS
    assert len(plik.bandpowers.value) == 114 + 69 + 69
    assert compute_chi2(plik, camb_spectra, [1.002]) == pytest.approx(223.96388, abs=1e-4)
    for name, expected in {
        "planck2018.lite_TTTEEE": 220.59728,
        "planck2018.lowl_TT": 23.25148,
        "planck_sroll2.lowl_EE": 390.04817,
    }.items():
        assert compute_chi2(data.components[name], best_fit, [1.000442]) == pytest.approx(expected, abs=1e-4)


def test_spt_lensing_shares_the_calibrations_of_the_spectra(camb_spectra):
    data = load_data(create_analysis("spt3g_d1.lensing", "spt3g_d1.TTTEEE").settings.data)
    assert {name: prior for name, prior in data.nuisance.items() if "_cal_" in name} == SPT_PRIORS
    assert compute_chi2(data.components["spt3g_d1.lensing"], camb_spectra) == pytest.approx(15.0995, abs=1e-3)


@pytest.mark.parametrize(
    ("likelihoods", "nuisance", "tau_prior"),
    [
        (["act_dr6.TTTEEE"], ACT_PRIORS, (0.0566, 0.0058)),
        (["spt3g_d1.TTTEEE"], SPT_PRIORS, (0.051, 0.006)),
        (["act_dr6.TTTEEE", "spt3g_d1.TTTEEE"], ACT_PRIORS | SPT_PRIORS, (0.051, 0.006)),
        (["CMB-SPA"], ACT_PRIORS | SPT_PRIORS, (0.051, 0.006)),
        (["ACT"], ACT_PRIORS, None),
        (["P-ACT"], ACT_PRIORS, None),
        (["Planck2018"], {"A_planck": Normal(1, 0.0025)}, None),
    ],
)
def test_default_priors_are_the_published_ones(data_root, likelihoods, nuisance, tau_prior):
    priors = create_analysis(*likelihoods).parameters.priors
    power_law_names = {"omega_b", "omega_cdm", "h", "tau", "ln_A_s", "n_s"}
    assert {name: prior for name, prior in priors.items() if name not in power_law_names} == nuisance
    tau = priors["tau"]
    assert ((tau.mean, tau.sd) if isinstance(tau, Normal) else None) == tau_prior


def test_cmb_spa_within_the_shipped_emulator_agrees_with_class(data_root):
    analysis = create_analysis({"name": "CMB-SPA", "lmax": 3500})
    evaluation = analysis.evaluate()
    ln_l = analysis.log_likelihood([evaluation.point[name] for name in analysis.names])
    assert ln_l == pytest.approx(sum(evaluation.exact.values()), abs=0.3)
