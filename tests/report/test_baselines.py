"""The choice of each run's baseline."""

import pytest

from knotsky_hpc.results.theory_version import TheoryVersion

NARROW = {"kind": "uniform", "low": 2, "high": 4}


def test_a_bayes_factor_is_the_difference_with_errors_in_quadrature(write_run, collect_evidences):
    write_run("a", "LS_0", -100.0, 0.03)
    write_run("b", "CS_2", -101.75, 0.04)
    rows = collect_evidences()
    assert list(rows["b"])[:5] == ["run", "spectrum", "ln_z", "ln_z_err", "delta_ln_z"]
    assert float(rows["b"]["delta_ln_z"]) == -1.75
    assert float(rows["b"]["delta_ln_z_err"]) == pytest.approx(0.05)
    assert [rows["b"][key] for key in ("baseline", "verdict", "jeffreys", "cosmology")] == [
        *("a", "disfavoured", "substantial", "weak")
    ]
    assert (float(rows["a"]["delta_ln_z"]), float(rows["a"]["delta_ln_z_err"])) == (0, 0)


@pytest.mark.parametrize(
    "difference",
    [
        {"data": {"planck2018.lite_TT": "another checksum"}},
        {"data": {"planck2018.lite_TT": "a", "planck2018.lensing": "b"}},
        {"settings": {"data": {"likelihoods": [{"name": "planck2018.lite_TT", "lmax": 800}]}}},
        {"settings": {"theory": {"nonlinear": "none"}}},
        {"settings": {"model": {"k_max": 0.5}}},
        {"settings": {"priors": {"M_NU": 0.3}}},
        {"settings": {"cosmology": {"N_eff": 3.5}}},
        {"settings": {"a_later_section": {"key": 1}}},
        {"theory_version": TheoryVersion(revision=99, emulator="t", class_version="3.4", nonlinear="power_law")},
        {"priors": {"h": NARROW}},
        {"priors": {"tau": {"kind": "fixed", "value": 0.05}}},
        {"priors": {"A_0": NARROW}},
        {"priors": {"A_3": NARROW}},
    ],
    ids=str,
)
def test_incompatible_runs_have_no_bayes_factor(difference, write_run, collect_evidences):
    write_run("a", "LS_0", -100.0)
    write_run("b", "LS_2", -90.0, **difference)
    row = collect_evidences()["b"]
    assert (row["ln_z"], row["delta_ln_z"], row["delta_ln_z_err"], row["verdict"]) == ("-90.0", "", "", "")


@pytest.mark.parametrize(
    "difference",
    [
        {"seed": 2},
        {"settings": {"priors": {"m_nu": 0.06}, "cosmology": {"N_eff": 3.044}}},
        {"settings": {"sampler": {"live_points": 99}, "verification": {"pilot": 4}}},
        {"priors": {"A_1": NARROW, "lnk_1": {"kind": "fixed", "value": -5}}},
        {"data": {"y": "2", "x": "1"}},
    ],
    ids=str,
)
def test_irrelevant_difference_keeps_the_bayes_factor(difference, write_run, collect_evidences):
    write_run("a", "LS_0", -100.0, data={"x": "1", "y": "2"})
    write_run("b", "LS_2", -90.0, **{"data": {"x": "1", "y": "2"}} | difference)
    assert collect_evidences()["b"]["delta_ln_z"] == "10.0"


def test_end_knots_are_matched_by_position_not_name(write_run, collect_evidences):
    write_run("a", "LS_0", -100.0, priors={"A_1": NARROW})
    write_run("same name", "LS_1", -90.0, priors={"A_1": NARROW})
    write_run("same position", "LS_1", -90.0, priors={"A_2": NARROW})
    rows = collect_evidences()
    assert (rows["same name"]["delta_ln_z"], rows["same position"]["delta_ln_z"]) == ("", "10.0")


def test_each_data_set_has_its_own_baseline_and_cs_0_serves_as_one(write_run, collect_evidences):
    write_run("a", "LS_0", -100.0)
    write_run("b", "LS_1", -101.0)
    write_run("c", "CS_0", -500.0, data={"other": "x"})
    write_run("d", "LS_1", -497.0, data={"other": "x"})
    assert [row["delta_ln_z"] for row in collect_evidences().values()] == ["0.0", "-1.0", "0.0", "3.0"]


def test_the_baseline_has_the_same_seed_or_else_the_least_error(write_run, collect_evidences):
    write_run("loose", "LS_0", -100.0, 0.09, seed=1)
    write_run("cubic", "CS_0", -100.0, 0.01, seed=1)
    write_run("tight", "LS_0", -100.5, 0.02, seed=2)
    for seed in (1, 2, 3):
        write_run(f"seed {seed}", "LS_1", -99.0, seed=seed)
    rows = collect_evidences()
    assert [(rows[f"seed {seed}"]["baseline"], rows[f"seed {seed}"]["delta_ln_z"]) for seed in (1, 2, 3)] == [
        *(("loose", "1.0"), ("tight", "1.5"), ("tight", "1.5"))
    ]


def test_run_without_evidence_is_tabulated_but_never_compared(write_run, collect_evidences):
    write_run("a", "LS_0", None)
    write_run("b", "LS_1", -90.0)
    assert [(row["ln_z"], row["delta_ln_z"]) for row in collect_evidences().values()] == [("", ""), ("-90.0", "")]
    write_run("a", "LS_0", -90.0)
    write_run("b", "LS_1", None)
    assert collect_evidences()["b"]["delta_ln_z"] == ""


def test_form_that_takes_a_derived_form_of_h_is_compared(write_run, collect_evidences):
    write_run("a", "power_law", -100.0)
    options = {"spectrum_parameters": ("ln_A_s", "n_s", "H0"), "parameters": {"H0": {"derived": True}}}
    write_run("b", "mine:form", -99.0, **options)
    assert collect_evidences()["b"]["delta_ln_z"] == "1.0"


def test_fitted_foreground_values_do_not_change_the_comparison_key(write_run, collect_evidences):
    for name, spectrum, value, overrides in (
        ("a", "LS_0", 1.0, {}),
        ("b", "LS_1", 1.00001, {}),
        ("c", "LS_1", 2, {"a_ps": 2}),
    ):
        settings = {"data": {"foregrounds": "fixed"}, "priors": overrides}
        write_run(name, spectrum, -100.0, priors={"A_ps": {"kind": "fixed", "value": value}}, settings=settings)
    assert [collect_evidences()[name]["baseline"] for name in "bc"] == ["a", ""]
