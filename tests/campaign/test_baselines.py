"""The baselines that a plan adds to a grid."""

import pytest

from knotsky_hpc import Analysis
from knotsky_hpc.campaign.baselines import describe_analysis
from knotsky_hpc.campaign.plan import Plan
from knotsky_hpc.comparison.keys import get_comparison_key

DATA = {"likelihoods": [{"name": "mock", "spectra": "TT", "lmax": 300}]}
SOURCE = """
import numpy as np

def step(k, ln_A_s, height, n_s=0.96):
    return 1e-10 * np.exp(ln_A_s) * (k / 0.05) ** (n_s - 1) * (1 + height * (k < 1e-3))

def neutrinos(k, ln_A_s, height, N_eff):
    return step(k / N_eff, ln_A_s, height)

def massive(k, ln_A_s, height, m_nu=0.3):
    return step(k / m_nu, ln_A_s, height)

def calibrated(k, ln_A_s, height, gain):
    return step(k / gain, ln_A_s, height)

def ln_l(spectra, gain):
    return -((gain * spectra["tt"][:, 220] - 5700) / 50) ** 2 / 2
"""


def make_plan(grid, source="", **sections):
    return Plan.of({"data": DATA, "grid": grid, **sections}, source)


def get_priors(plan, name):
    task = plan.tasks[name]
    return Analysis(task.document, task.source).parameters.priors


@pytest.mark.parametrize(
    ("spectra", "expected"),
    [
        (["LS_1", "CS_2"], ["LS_0", "LS_1", "CS_2"]),
        (["LS_1", "CS_0"], ["LS_1", "CS_0"]),
        (["LS_0", "running", "modulated"], ["LS_0", "power_law", "running", "modulated"]),
        (["power_law", "LS_1"], ["power_law", "LS_0", "LS_1"]),
        (["LS_0", "power_law"], ["LS_0", "power_law"]),
    ],
)
def test_grid_gains_exactly_the_missing_baselines(spectra, expected):
    assert list(make_plan({"model.spectrum": spectra}).tasks) == expected


def test_file_without_a_grid_stays_one_run():
    assert list(Plan.of({"data": DATA, "model": {"spectrum": "LS_1"}}).tasks) == ["LS_1"]


def test_added_baseline_is_the_run_that_the_user_would_list():
    implicit, explicit = (
        make_plan({"model.spectrum": spectra}, priors={"A": [0, 5], "tau": {"normal": [0.05, 0.01]}})
        for spectra in (["LS_1"], ["LS_0", "LS_1"])
    )
    assert implicit.manifest == explicit.manifest


def test_sampler_seeds_share_a_baseline_but_data_sets_do_not():
    plan = make_plan({"data.likelihoods.0.lmax": [200, 300], "sampler.seed": [1, 2]}, model={"spectrum": "LS_2"})
    added = [run.name for run in plan.manifest.runs if run.spectrum == "LS_0"]
    assert added == ["LS_0-lmax=200-seed=1", "LS_0-lmax=300-seed=1"]


def test_baseline_takes_the_priors_of_the_end_knots():
    priors = {"A_0": [1, 5], "a_1": [0, 9], "A_3": [2, 3], "lnk_1": -7}
    plan = make_plan({"model.spectrum": ["CS_2"]}, priors=priors, model={"k_min": 1e-5})
    baseline, model = get_priors(plan, "LS_0"), get_priors(plan, "CS_2")
    assert (baseline["A_0"], baseline["A_1"]) == (model["A_0"], model["A_3"])
    assert plan.tasks["LS_0"].document["model"]["k_min"] == 1e-5


def test_user_form_gets_a_power_law_with_its_priors_and_default_arguments(tmp_path):
    (tmp_path / "stepped.py").write_text(SOURCE)
    grid = {"priors.height": [[-0.1, 0.1], [-0.2, 0.2]]}
    plan = make_plan(grid, str(tmp_path / "a.toml"), model={"spectrum": "stepped:step"}, priors={"ln_A_s": [2, 4]})
    assert [run.spectrum for run in plan.manifest.runs] == ["power_law", "stepped:step", "stepped:step"]
    priors = get_priors(plan, "power_law")
    assert (priors["ln_A_s"].low, priors["n_s"].value) == (2, 0.96)


def test_each_fixed_extension_value_gets_its_own_baseline():
    plan = make_plan({"model.spectrum": ["LS_1"], "priors.m_nu": [0.06, 0.5]})
    assert list(plan.tasks) == ["LS_0-m_nu=0.06", "LS_1-m_nu=0.06", "LS_0-m_nu=0.5", "LS_1-m_nu=0.5"]


USER_DATA = {"likelihoods": [{"name": "python", "function": "stepped:ln_l", "spectra": ["TT"], "lmax": 300}]}


@pytest.mark.parametrize(
    ("function", "sections", "expected"),
    [
        ("neutrinos", {"priors": {"N_eff": [2, 4]}}, "free N_eff"),
        ("neutrinos", {"cosmology": {"N_eff": [2, 4]}}, "free N_eff"),
        ("neutrinos", {"priors": {"N_eff": 3.5}}, "N_eff = 3.5"),
        ("neutrinos", {"cosmology": {"N_eff": 3.044}}, ""),
        ("massive", {}, "m_nu = 0.3"),
        ("calibrated", {"priors": {"gain": [0.9, 1.1]}, "data": USER_DATA}, ""),
    ],
)
def test_baseline_has_the_parameters_that_a_form_shares(function, sections, expected, tmp_path):
    (tmp_path / "stepped.py").write_text(SOURCE)
    sections = sections | {"priors": sections.get("priors", {}) | {"height": [-0.1, 0.1]}}
    plan = make_plan({"model.spectrum": [f"stepped:{function}"]}, str(tmp_path / "a.toml"), **sections)
    baseline, model = (Analysis(task.document, task.source) for task in plan.tasks.values())
    assert str(baseline.parameters.extension) == str(model.parameters.extension) == expected
    assert get_comparison_key(describe_analysis(baseline)) == get_comparison_key(describe_analysis(model))


def test_baselines_with_one_label_get_distinct_names():
    forms = [{"label": f"n{low}", "model.spectrum": "running", "priors.n_s": [low, 1.1]} for low in (0.8, 0.9)]
    plan = make_plan({"form": forms})
    baselines = [run.name for run in plan.manifest.runs if run.spectrum == "power_law"]
    assert [get_priors(plan, name)["n_s"].low for name in baselines] == [0.8, 0.9]


def test_baseline_with_nothing_to_sample_is_skipped(caplog):
    priors = {"omega_b": 0.022, "omega_cdm": 0.12, "h": 0.67, "tau": 0.05, "ln_A_s": 3.0, "n_s": 0.96}
    assert list(make_plan({"model.spectrum": ["running"]}, priors=priors).tasks) == ["running"]
    assert "The baseline of running cannot be run" in caplog.text


def test_hemisphere_grid_gains_the_run_with_one_spectrum():
    entry = {"name": "simulated_map", "nside": 64, "lmax": 100, "hemisphere": "both"}
    grid = {"data.likelihoods.0.difference.width": [0.1, 0.3]}
    plan = make_plan(grid, data={"likelihoods": [entry]}, model={"spectrum": "LS_0"})
    assert list(plan.tasks) == ["width=0", "width=0.1", "width=0.3"]
    assert "dA_1" not in get_priors(plan, "width=0")


def test_questions_are_asked_of_the_added_baseline():
    (asked,) = make_plan(
        {"model.spectrum": ["LS_1"]}, questions={"average": {"prior": "equal"}}
    ).manifest.diagnostic_requests
    assert asked.model_prior == {"LS_0": 0.5, "LS_1": 0.5}
