"""The resolution of parameter names and priors, and parameters that several components share."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from knotsky_hpc import Analysis, KnotskyError, config
from knotsky_hpc.config.document import apply_overrides
from knotsky_hpc.datasets.truth import PLANCK_BEST_FIT, build_true_extension, resolve_true_values
from knotsky_hpc.datasets.validation import get_declared_coverages, validate_with_catalogue
from knotsky_hpc.foundations.circular import unwrap_about_mean
from knotsky_hpc.foundations.priors import UNSET, Fixed, Normal, Periodic, Uniform, merge_defaults
from knotsky_hpc.model.derived import compute_derived_parameters, get_derived_names
from knotsky_hpc.model.priors.optical_depth import resolve_tau_prior
from knotsky_hpc.model.priors.resolution import resolve_parameters
from knotsky_hpc.model.problem import make_sampling_problem
from knotsky_hpc.primordial.parametric import POWER_LAW
from knotsky_hpc.theory.acoustic_angle import AcousticAngle, solve_exact_h
from knotsky_hpc.theory.boltzmann import solver as boltzmann
from knotsky_hpc.theory.boltzmann.extension import CosmologyExtension

QUANTILE_LEVELS = np.linspace(0.001, 0.999, 21)
DENSITIES = {name: PLANCK_BEST_FIT[name] for name in ("omega_b", "omega_cdm", "tau")}


def compute_slow_roll(k, ln_A_s, r):
    return 1e-10 * np.exp(ln_A_s) * (k / 0.05) ** (-r / 4)


def compute_wiggles(k, size, phase):
    return 2.1e-9 * (1 + size * np.cos(np.log(k / 0.05) + 2 * np.pi * phase))


def compute_peak_ln_l(spectra):
    return -(((spectra["tt"][:, 220] - 5730) / 40) ** 2) / 2


def create_analysis(spectrum="power_law", priors=None, ln_l=compute_peak_ln_l, **sections):
    data = {"likelihoods": [{"name": "python", "function": ln_l, "spectra": ["TT"], "lmax": 220}]}
    return Analysis({"model": {"spectrum": spectrum}, "data": data, "priors": priors or {}, **sections})


def compute_quantiles(analysis, name):
    values = analysis.parameters.transform_unit_points(np.repeat(QUANTILE_LEVELS[:, None], len(analysis.names), axis=1))
    return values[analysis.parameters.rows[name]]


@pytest.mark.parametrize(
    ("name", "setting", "expected"),
    [
        ("omega_b", {"normal": [0.019, 0.001]}, stats.norm(0.019, 0.001)),
        ("omega_cdm", {"normal": [0.1099, 0.0062]}, stats.norm(0.1099, 0.0062)),
        ("n_s", {"normal": [1.2, 0.1]}, stats.norm(1.2, 0.1)),
        ("H0", {"normal": [73, 1]}, stats.norm(73, 1)),
        ("r", {"normal": [0, 0.1]}, stats.halfnorm(0, 0.1)),
        ("h", {"normal": [0.7, 0.1], "range": [0.6, 0.9]}, stats.truncnorm(-1, 2, 0.7, 0.1)),
        ("m_nu", {"log_uniform": [0.001, 0.3]}, stats.loguniform(0.001, 0.3)),
    ],
)
def test_prior_is_the_requested_distribution(name, setting, expected):
    analysis = create_analysis(priors={name: setting})
    assert compute_quantiles(analysis, name) == pytest.approx(expected.ppf(QUANTILE_LEVELS))
    assert analysis.parameters.user_specified == {name}
    assert np.isfinite(analysis.parameters.cosmology_bounds).all()


@pytest.mark.parametrize(
    ("spectrum", "priors", "message"),
    [
        ("power_law", {"Omega_cdm": 0.2645}, "factor h^2"),
        ("power_law", {"OMEGA_B": 0.0493}, "factor h^2"),
        ("power_law", {"Omega_m": 0.3}, "factor h^2"),
        ("power_law", {"A_s": 2e-9}, "ln(1e10 A_s)"),
        ("power_law", {"h": 0.7, "theta_s_100": 1.04}, "Keep one"),
        ("power_law", {"H0": 0.67}, "km/s/Mpc"),
        ("power_law", {"theta_s_100": 0.0104}, "100 times"),
        ("power_law", {"h": {"normal": [67, 1]}}, "use H0"),
        ("power_law", {"n_s": {"range": [0.9, 1], "periodic": True}}, "not periodic"),
        ("power_law", {"n_s": {"log_uniform": [-3, 1]}}, "not of its logarithm"),
        ("LS_1", {"A": [1e-9, 4e-9]}, "not P itself"),
        ("LS_1", {"A_1": {"normal": [2e-9, 1e-10]}}, "not P itself"),
        ("LS_1", {"A": [-22, -18]}, "wrong units"),
        (lambda k, Omega_m: k * Omega_m, {"Omega_m": [0, 1]}, "independently of the cosmology"),
        (lambda k, n_eff: k * n_eff, {"n_eff": [2, 4]}, "differ only in letter case"),
    ],
)
def test_misleading_prior_is_rejected(spectrum, priors, message):
    with pytest.raises(KnotskyError, match=re.escape(message)):
        _ = create_analysis(spectrum, priors).parameters


@pytest.mark.parametrize(
    ("point", "message"), [({"Omega_cdm": 0.26}, "factor h"), ({"h": 67.0}, "use H0"), ({"ln_A_s": 2e-9}, "not P")]
)
def test_misleading_value_is_rejected_at_a_point_and_in_a_truth(point, message):
    with pytest.raises(KnotskyError, match=message):
        create_analysis().evaluate(point)
    with pytest.raises(KnotskyError, match=message):
        resolve_true_values(config.TruthSettings(parameters=point))


def test_override_keeps_meaningful_letter_case():
    changed = apply_overrides(
        {"priors": {"omega_b": 0.022, "tau": 0.05}}, {"priors.Omega_b": 0.049, "priors.TAU": 0.06}
    )
    assert changed == {"priors": {"omega_b": 0.022, "tau": 0.06, "Omega_b": 0.049}}


def test_spectrum_argument_r_reaches_the_cosmology():
    parameters = create_analysis(compute_slow_roll, {"r": [0, 0.5]}).parameters
    assert (parameters.extension.varied, parameters.free_names.count("r")) == (("r",), 1)
    truth = config.TruthSettings(spectrum=compute_slow_roll, parameters={"r": 0.14})
    assert (build_true_extension(truth).fixed, resolve_true_values(truth)["r"]) == ((("r", 0.14),), 0.14)


@pytest.mark.full
def test_shared_r_gives_the_likelihood_of_the_same_power_law_with_tensors(data_root):
    document = {"data": {"likelihoods": ["planck2018.lowl_TT"]}, "priors": {"r": [0, 0.5]}}
    shared = Analysis(document | {"model": {"spectrum": compute_slow_roll}}).evaluate({"r": 0.14})
    power_law = Analysis(document | {"model": {"spectrum": "power_law"}}).evaluate({"r": 0.14, "n_s": 0.965})
    # CLASS samples a user's spectrum twice as finely as a built-in one. Without tensors, ln L is higher by 3.
    assert shared.exact == pytest.approx(power_law.exact, abs=0.005)
    assert shared.exact["planck2018.lowl_TT"] == pytest.approx(-14.70, abs=0.01)


def test_likelihood_reads_the_cosmology_and_the_spectrum():
    def compute_ln_l(spectra, H0, n_s, gain=1.0):
        return gain * (H0 + 1000 * n_s) + 0 * spectra["tt"][:, 2]

    analysis = create_analysis(priors=DENSITIES | {"gain": [1, 2]}, ln_l=compute_ln_l)
    assert analysis.names == ["h", "ln_A_s", "n_s", "gain"]
    assert analysis.log_likelihood([0.7, 3.0, 0.9, 2.0]) == pytest.approx(1940)
    assert analysis.model.emulated.make_fast_block() is None


def test_shared_default_does_not_depend_on_order():
    groups = [{"gain": Fixed(1.0)}, {"gain": Normal(1, 0.1)}, {"gain": UNSET}]
    assert merge_defaults(*groups) == merge_defaults(*groups[::-1]) == {"gain": Normal(1, 0.1)}
    assert merge_defaults({"gain": Uniform(0, 1)}, {"gain": Uniform(0, 2)}) == {"gain": UNSET}


def test_periodic_prior_reaches_the_sampler_and_has_circular_moments():
    priors = DENSITIES | {"size": {"log_uniform": [0.001, 0.3]}, "phase": {"range": [0, 1], "periodic": True}}
    analysis = create_analysis(compute_wiggles, priors)
    assert make_sampling_problem(analysis.model, analysis.settings).periodic_columns == (analysis.names.index("phase"),)
    expected = stats.norm(-0.003, 0.013).ppf(QUANTILE_LEVELS)
    assert unwrap_about_mean(
        expected % 1, np.full(len(QUANTILE_LEVELS), 1 / len(QUANTILE_LEVELS)), Periodic(0, 1)
    ) == pytest.approx(expected)


@pytest.mark.parametrize("cosmology", [(0.0224, 0.12, 0.67), (0.02, 0.2, 0.45), (0.025, 0.1, 1.0)])
def test_acoustic_angle_gives_the_h_of_class(cosmology):
    point = dict(zip(boltzmann.COSMOLOGY_NAMES, (*cosmology, 0.06), strict=True))
    with boltzmann.solve_class(point, {}, "thermodynamics") as solver:
        angle = solver.theta_s_100
    assert solve_exact_h(point, CosmologyExtension(), angle) == pytest.approx(point["h"], rel=1e-5)
    h = AcousticAngle(CosmologyExtension()).solve_h(np.array([[*point.values()]]).T, np.array([angle]))
    assert h == pytest.approx(point["h"], rel=1e-3)


@pytest.mark.parametrize(("name", "bounds"), [("H0", [60, 80]), ("theta_s_100", [1.0, 1.1])])
def test_each_form_of_h_gives_the_same_likelihood(name, bounds):
    expected = create_analysis(priors=DENSITIES).log_likelihood([PLANCK_BEST_FIT["h"], 3.0, 0.96])
    analysis = create_analysis(priors=DENSITIES | {name: bounds})
    assert analysis.log_likelihood([PLANCK_BEST_FIT[name], 3.0, 0.96]) == pytest.approx(expected, rel=2e-3)
    point = analysis.parameters.insert_fixed_values(np.array([[PLANCK_BEST_FIT[name], 3.0, 0.96]]))[:, 0]
    assert analysis.model.exact.compute_named_values(point)["h"] == pytest.approx(PLANCK_BEST_FIT["h"], abs=1e-4)


@pytest.mark.full
@pytest.mark.parametrize(
    ("likelihoods", "given", "expected", "note"),
    [
        (["spt3g2018.TTTEEE"], {}, 0.054, "published"),
        (["wmap5.TT"], {}, 0.087, "published"),
        (["wmap5.TT", "planck2018.lowl_EE"], {}, 0.11, None),
        (["spt3g2018.TTTEEE"], {"tau": [0.04, 0.1]}, 0.07, None),
        (["spt3g2018.TTTEEE", "planck2018.lowl_EE"], {}, 0.11, None),
        (["planck2018.lowl_EE"], {"tau": config.NormalPriorSettings(normal=[0.0506, 0.0086])}, 0.0506, "count twice"),
        (["planck2018.lowl_TT"], {"tau": config.NormalPriorSettings(normal=[0.0506, 0.0086])}, 0.0506, None),
    ],
)
def test_tau_prior_counts_once(data_root, likelihoods, given, expected, note):
    parameters = resolve_tau_prior(
        resolve_parameters(POWER_LAW, {}, given), config.DataSettings(likelihoods=likelihoods)
    )
    assert parameters.priors["tau"].median == pytest.approx(expected, abs=1e-6)
    assert [note in text for text in parameters.notes] == ([True] if note else [])


def test_marginalised_lensing_overlaps_with_the_cmb_spectra():
    def validate_data(*likelihoods):
        return validate_with_catalogue(config.DataSettings, {"likelihoods": list(likelihoods)}, "")

    with pytest.raises(KnotskyError, match="same sky twice"):
        validate_data("planck2018.lite_TT", "planck_pr4.lensing_alone")
    assert len(get_declared_coverages(validate_data("planck2018.lowl_EE", "planck_pr4.lensing_alone"))) == 2


def test_best_fit_of_a_formula_when_the_likelihood_reads_a_derived_form_of_h():
    def compute_ln_l(spectra, H0):
        return compute_peak_ln_l(spectra) - (H0 - 70) ** 2 / 2

    fit = create_analysis("running", DENSITIES | {"n_s": 0.965}, compute_ln_l).find_best_fit()
    assert fit.parameters["h"] == pytest.approx(0.7, abs=2e-3)


@pytest.mark.full
@pytest.mark.parametrize("extension", [{}, {"N_eff": 3.5}], ids=["base", "N_eff"])
def test_acoustic_angle_with_class_gives_the_likelihood_of_its_h(extension):
    theory = {"method": "class", "nonlinear": "none"}
    by_angle = create_analysis(priors=DENSITIES | extension | {"theta_s_100": [1.0, 1.1]}, theory=theory)
    by_h = create_analysis(priors=DENSITIES | extension, theory=theory)
    point = DENSITIES | {"h": 0.7}
    settings = by_h.parameters.extension.make_class_settings(point | extension)
    with boltzmann.solve_class(point, settings, "thermodynamics") as solver:
        angle = solver.theta_s_100
    expected = by_h.log_likelihood([0.7, 3.0, 0.96])
    assert by_angle.log_likelihood([angle, 3.0, 0.96]) == pytest.approx(expected, rel=1e-3)

    # Where the emulator does not apply, the derived h must come from CLASS.
    model = replace(by_angle.model, is_covered=False)
    derived = compute_derived_parameters(model, model.parameters.insert_fixed_values(np.array([[angle, 3.0, 0.96]])))
    assert get_derived_names(model) == ["h"]
    assert derived[0, 0] == pytest.approx(0.7, rel=1e-5)


def test_broad_periodic_posterior_has_its_mean_within_the_range():
    values = (np.arange(1000) + 0.5) / 1000
    weights = (1 + 0.5 * np.cos(2 * np.pi * (values - 0.6))) / 1000
    assert weights @ unwrap_about_mean(values, weights, Periodic(0, 1)) == pytest.approx(0.6, abs=1e-3)
