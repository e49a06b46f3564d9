"""The Python names of version 0.1.0, with the arguments and the code that its manual shows."""

import logging
import runpy
from pathlib import Path

import cobaya
import numpy as np
import pytest
import yaml

from knotsky_hpc import Analysis, KnotskyError
from knotsky_hpc.foundations.priors import Normal, Uniform
from knotsky_hpc.foundations.windows import Windows
from knotsky_hpc.likelihoods.interface import Likelihood

pytestmark = pytest.mark.usefixtures("user_directory")

FROZEN = Path(__file__).with_name("frozen")
THEORY = "knotsky_hpc.run.cobaya.Knotsky"
PLANCK = {"omega_b": 0.0223828, "omega_cdm": 0.1201075, "h": 0.6732117, "tau": 0.05430842}
POWER_LAW = {"ln_A_s": 3.044784, "n_s": 0.9660499}
PLANCK_D_220 = 5730.1  # Planck 2018's best-fit TT at l = 220, in uK^2.


class PeakLikelihood(Likelihood):
    """A user's class with the five members of the protocol. ln L is linear in D_220, which makes D_220 readable."""

    windows = Windows({"tt": np.eye(221)[[220]]})
    errors = np.array([1.0])
    nuisance = {"gain": Uniform(0.5, 1.5), "offset": Normal(0, 1)}  # noqa: RUF012

    def __call__(self, bands, nuisance):
        return -(nuisance["gain"] * bands[:, 0].astype(float) + nuisance["offset"]) / 1000

    def exact(self, spectra, nuisance):
        return -(nuisance["gain"] * self.windows(spectra)[0] + nuisance["offset"]) / 1000


@pytest.fixture
def preserved_logging():
    """Cobaya configures the root logger of the whole process."""
    level, handlers = logging.root.level, list(logging.root.handlers)
    yield
    logging.root.setLevel(level)
    logging.root.handlers[:] = handlers


def create_analysis(likelihood, spectrum="power_law", **priors):
    return Analysis({"model": {"spectrum": spectrum}, "data": {"likelihoods": [likelihood]}, "priors": priors})


def compute_ln_likelihood(analysis, **values):
    return analysis.log_likelihood(points=[(PLANCK | POWER_LAW | values)[name] for name in analysis.names])


def test_from_toml_applies_changes():
    analysis = Analysis.from_toml(path=FROZEN / "examples/injected_cutoff.toml", changes={"priors.h": 0.67})
    assert "lnk_cut" in analysis.names
    assert "h" not in analysis.names
    with pytest.raises(KnotskyError, match=r"absent\.toml"):
        Analysis.from_toml("absent.toml", changes=None)


def test_prior_transform_maps_the_unit_cube_onto_the_prior():
    analysis = create_analysis({"name": "mock", "spectra": "TT", "lmax": 60}, h=[0.6, 0.8])
    points = analysis.prior_transform(unit=np.full((3, len(analysis.names)), 0.25))
    assert points[:, analysis.names.index("h")] == pytest.approx([0.65] * 3)


def test_likelihood_object_is_evaluated_in_both_forms():
    evaluated = create_analysis(PeakLikelihood()).evaluate({"gain": 1.2, "offset": 0.5})
    expected = [pytest.approx(-(1.2 * PLANCK_D_220 + 0.5) / 1000, rel=3e-3)]
    assert list(evaluated.table.values()) == expected
    assert list(evaluated.exact.values()) == expected


def test_spectrum_function_is_accepted_as_an_object():
    bump = runpy.run_path("mine.py")["bump"]
    analysis = create_analysis(PeakLikelihood(), bump, height=[-0.3, 0.3], lnk_bump=[-7, -2])
    assert "width" not in analysis.names
    ln_l = compute_ln_likelihood(analysis, height=0, lnk_bump=-5, gain=1, offset=0)
    assert ln_l == pytest.approx(-PLANCK_D_220 / 1000, rel=3e-3)


def test_likelihood_function_receives_d_l():
    """With width = 50 and gain = 0, the manual's function is -(5700 / 50)^2 / 2, and it peaks near gain = 1."""
    function = runpy.run_path("my_data.py")["ln_l"]
    analysis = create_analysis({"name": "python", "function": function, "spectra": ["TT"], "lmax": 300}, gain=[0, 2])
    assert compute_ln_likelihood(analysis, gain=0) == pytest.approx(-(114**2) / 2)
    assert compute_ln_likelihood(analysis, gain=1) > -1


def test_gaussian_likelihood_sums_its_terms():
    """At gain = 0 the model is the dust template alone."""
    shown = runpy.run_path(str(FROZEN / "docs/own_data_2.py.txt"))
    analysis, residuals = shown["analysis"], shown["value"] - 20 * (shown["ell"] / 500) ** -0.5
    ln_l = compute_ln_likelihood(analysis, lnk_1=-4, A_0=3.4, A_1=3.08, A_2=2.94, gain=0, dust=20)
    assert ln_l == pytest.approx(-np.sum((residuals / shown["error"]) ** 2) / 2, rel=1e-5)


def test_bandpower_files_are_read():
    Path("bands.csv").write_text("lmin,lmax,D_l,error\n500,549,2510.4,61.0\n550,599,2417.9,55.2\n")
    np.savetxt("covariance.csv", np.diag([61.0, 55.2]) ** 2, delimiter=",")
    ell = np.arange(500, 600)
    np.savetxt("windows.csv", np.column_stack([ell, (ell < 550) / 50, (ell >= 550) / 50]), fmt="%g", delimiter=",")
    analysis = Analysis.from_toml(FROZEN / "docs/own_data_1.toml", {"model.spectrum": "power_law"})
    assert compute_ln_likelihood(analysis) > -5 > compute_ln_likelihood(analysis, ln_A_s=3.4)


def create_cobaya_model(theory, parameters):
    likelihood = {"external": lambda _self: 0.0, "requires": {"Cl": {"tt": 2500, "te": 30, "ee": 30, "pp": 400}}}
    return cobaya.get_model({"theory": theory, "likelihood": {"constant": likelihood}, "params": parameters})


@pytest.mark.usefixtures("preserved_logging")
def test_cobaya_example_gives_its_derived_parameters():
    example = yaml.safe_load((FROZEN / "examples/cobaya.yaml").read_text())
    assert example["theory"] == yaml.safe_load((FROZEN / "docs/cobaya_1.yaml").read_text())["theory"]
    model = create_cobaya_model(example["theory"], example["params"])
    point = {name: example["params"][name]["ref"] for name in model.parameterization.sampled_params()}
    assert model.logposterior(point).derived == pytest.approx([67.3, 0.81], rel=0.02)


@pytest.mark.usefixtures("preserved_logging")
def test_cobaya_theory_has_its_options_and_aliases():
    options = {"spectrum": "running", "method": "table", "nonlinear": "none"}
    options |= dict.fromkeys(["k_min", "k_max", "knots", "table", "cosmology", "varied"])
    aliases = dict(zip(["ombh2", "omch2", "H0", "tau_reio", "logA", "ns"], (PLANCK | POWER_LAW).values(), strict=True))
    derived = dict.fromkeys(["h", "theta_s_100", "rdrag"])
    model = create_cobaya_model({THEORY: options}, aliases | {"H0": 67.32117, "nrun": 0} | derived)
    assert model.logposterior({}).derived == pytest.approx([0.6732117, 1.0418, 147.05], rel=2e-3)
    assert model.provider.get_Cl(ell_factor=True)["tt"][220] == pytest.approx(PLANCK_D_220, rel=3e-3)
