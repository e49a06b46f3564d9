"""Baselines, and the cases in which a Bayes factor gets no verdict, in every table and sentence."""

import math
from dataclasses import replace

import numpy as np
import pytest

from knotsky_hpc.campaign.manifest import Manifest
from knotsky_hpc.campaign.requests import DiagnosticRequest, NullTestRequest, PriorSensitivityRequest
from knotsky_hpc.report.collect import collect
from knotsky_hpc.results.diagnostics import NullSimulations, PriorChangeEvidence, RealisationEvidences
from knotsky_hpc.results.power_law import PowerLawFit, PowerLawRecord
from knotsky_hpc.results.result import BestFit
from knotsky_hpc.results.samples import BandpowerFit, Samples

# A(k = 1e-6) = 3.044 + 0.13 ln(5e4) = 4.45, with a standard deviation of 0.11.
RED_FIT = PowerLawFit(ln_A_s=3.044, ln_A_s_sd=0.01, n_s=0.87, n_s_sd=0.01, correlation=0.0)
POOR_FIT = BestFit(
    ln_l=-95, parameters={}, chi2={"b": 190}, band_count={"b": 19}, deviance={"b": 190}, p_value={"b": 1e-30}
)
TRUNCATION = "the prior on A_0 truncates the power law's posterior"


def make_uniform(low, high):
    return {"kind": "uniform", "low": low, "high": high}


def make_record(nesting, fit=None, **fields):
    return PowerLawRecord(nesting=nesting, fit=fit, **fields)


def get_verdict_columns(row):
    return row["verdict"], row["jeffreys"], row["cosmology"]


@pytest.fixture
def collect_summary(tmp_path):
    return lambda: collect(tmp_path, figures=False).summary


def test_cutoff_is_compared_with_power_law_and_not_with_ls_0(write_run, collect_evidences, collect_summary):
    write_run("knots", "LS_0", -100.0)
    write_run("line", "power_law", -98.30)
    write_run("cutoff", "features:cutoff", -98.62, power_law=make_record("nested"))
    rows = collect_evidences()
    assert float(rows["cutoff"]["delta_ln_z"]) == pytest.approx(-0.32)
    assert (rows["cutoff"]["baseline"], rows["cutoff"]["verdict"]) == ("line", "inconclusive")
    assert [(rows[name]["verdict"], rows[name]["delta_ln_z"]) for name in ("knots", "line")] == [
        ("baseline", "0.0")
    ] * 2
    assert (
        "no appreciable evidence for features over a power law: features:cutoff has Δ ln Z = -0.32" in collect_summary()
    )


def test_baseline_must_share_the_priors_of_amplitude_and_index(write_run, collect_evidences):
    narrow = {"n_s": make_uniform(0.9, 1.0)}
    write_run("form", "mine:form", -96.0, priors=narrow, power_law=make_record("nested"))
    write_run("knots", "LS_0", -100.0)
    write_run("wide", "power_law", -99.0)
    assert collect_evidences()["form"]["note"] == "no power_law with these data, theory and priors"
    write_run("narrow", "power_law", -97.0, priors=narrow)
    assert collect_evidences()["form"]["delta_ln_z"] == "1.0"


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (make_record("power_law"), "both models are power laws"),
        (make_record("not_nested"), "does not contain the power law"),
        (make_record("other_priors"), "not under the baseline's priors"),
        (make_record("other_tensors"), "the baseline has none"),
        (None, "does not record whether"),
    ],
)
def test_form_that_does_not_extend_the_power_law_gets_a_number_but_no_verdict(
    record, expected, write_run, collect_evidences, collect_summary
):
    write_run("line", "power_law", -100.0)
    write_run("form", "mine:form", -90.0, power_law=record)
    row = collect_evidences()["form"]
    assert (row["delta_ln_z"], *get_verdict_columns(row)) == ("10.0", "", "", "")
    assert expected in row["note"]
    assert "but there is no verdict, because" in collect_summary()


def test_form_without_n_s_is_subtracted_from_the_power_law_with_its_amplitude_prior(
    write_run, edit_result, collect_evidences
):
    write_run("line", "power_law", -100.0)
    write_run("form", "mine:form", -99.0, spectrum_parameters=("ln_A_s",), power_law=make_record("power_law"))
    edit_result("form", lambda record: record["priors"].pop("n_s"))
    assert (collect_evidences()["form"]["delta_ln_z"], collect_evidences()["form"]["verdict"]) == ("1.0", "")


@pytest.mark.parametrize(("alpha_range", "verdict"), [((-0.2, 0.2), "favoured"), ((0.01, 0.2), "")])
def test_nesting_of_running_follows_from_its_prior_without_a_record(alpha_range, verdict, write_run, collect_evidences):
    write_run("line", "power_law", -100.0)
    options = {"spectrum_parameters": ("ln_A_s", "n_s", "alpha_s"), "parameters": {"alpha_s": {}}}
    write_run("running", "running", -90.0, priors={"alpha_s": make_uniform(*alpha_range)}, **options)
    assert collect_evidences()["running"]["verdict"] == verdict


def test_knot_confined_away_from_the_power_law_gets_no_verdict(write_run, collect_evidences):
    write_run("a", "LS_0", -100.0)
    write_run("b", "LS_1", -90.0, priors={"A_1": make_uniform(0, 1)})
    assert "does not contain the power law" in collect_evidences()["b"]["note"]


@pytest.mark.parametrize(
    ("prior", "is_truncated"),
    [
        (make_uniform(-2, 4), True),
        (make_uniform(-2, 4.6), True),
        (make_uniform(-2, 4.7), False),
        ({"kind": "fixed", "value": 4.0}, True),
        ({"kind": "fixed", "value": 4.4}, False),
        ({"kind": "normal", "mean": 3.5, "sd": 0.1}, True),
        ({"kind": "normal", "mean": 3.5, "sd": 1.0}, False),
    ],
    ids=str,
)
def test_user_prior_that_truncates_the_power_law_withholds_the_verdict(
    prior, is_truncated, write_run, collect_evidences
):
    write_run("a", "LS_0", -100.0, priors={"A_0": prior}, power_law=make_record("power_law", RED_FIT))
    write_run("b", "CS_1", -88.0, priors={"A_0": prior, "A_1": make_uniform(-20, 20)})
    row = collect_evidences()["b"]
    assert (row["delta_ln_z"], row["verdict"]) == ("12.0", "" if is_truncated else "favoured")
    assert (TRUNCATION in row["note"]) == is_truncated


def test_baseline_at_its_bound_withholds_the_verdict_without_a_fit(write_run, collect_evidences, collect_summary):
    write_run("a", "LS_0", -100.0, parameters={"A_0": {"median": 3.98, "at_edge": ("high",)}})
    write_run("b", "LS_1", -87.6)
    assert get_verdict_columns(collect_evidences()["b"]) == ("", "", "")
    assert f"Δ ln Z = +12.40 ± 0.04 against LS_0, but there is no verdict, because {TRUNCATION}" in collect_summary()


def test_widened_range_is_noted_and_never_subtracted_from_the_default_range(write_run, collect_evidences):
    write_run("a", "LS_0", -100.0)
    record = make_record("nested", RED_FIT, widened=dict.fromkeys(("A_0", "A_1", "A_2"), (-2, 4)))
    write_run("b", "LS_1", -87.6, priors=dict.fromkeys(record.widened, make_uniform(-2, 5.1)), power_law=record)
    row = collect_evidences()["b"]
    assert row["delta_ln_z"] == ""
    assert row["note"].endswith("; default range of A widened to [-2, 5.1]")


@pytest.mark.parametrize(
    ("baseline_fit", "model_fit", "ln_z", "verdict"),
    [
        (POOR_FIT, POOR_FIT, -90.0, ""),
        (None, POOR_FIT, -110.0, ""),
        (POOR_FIT, None, -110.0, ""),
        (POOR_FIT, None, -20.0, "favoured"),
    ],
)
def test_poor_fit_withholds_the_verdict_unless_the_model_repairs_it(
    baseline_fit, model_fit, ln_z, verdict, write_run, collect_evidences, collect_summary, tmp_path
):
    write_run("a", "LS_0", -100.0, best_fit=baseline_fit)
    write_run("b", "LS_1", ln_z, best_fit=model_fit)
    assert collect_evidences()["b"]["verdict"] == verdict
    reason = "does not fit the data: chi-squared is 190.0 for 19 bands"
    assert (reason in collect_summary()) == (reason in (tmp_path / "report.html").read_text()) == (not verdict)


def test_form_that_shares_n_eff_is_compared_with_the_power_law_that_varies_it(write_run, collect_evidences):
    options = {"priors": {"N_eff": make_uniform(2, 4)}, "parameters": {"N_eff": {}}}
    write_run("usual", "power_law", -120.0)
    write_run("extended", "power_law", -100.0, **options)
    record = make_record("nested", shared_parameters=("N_eff",))
    write_run("form", "mine:form", -102.0, spectrum_parameters=("ln_A_s", "n_s", "N_eff"), power_law=record, **options)
    row = collect_evidences()["form"]
    assert (row["baseline"], row["verdict"]) == ("extended", "disfavoured")


AT_BOUND = {"median": 0.1003, "down": 0.0002, "up": 0.0003, "at_edge": ("low",)}


@pytest.mark.parametrize(
    ("baseline_estimate", "model_estimate", "ln_z", "verdict"),
    [
        (AT_BOUND, AT_BOUND, -90.0, ""),
        (AT_BOUND, AT_BOUND, -103.0, "disfavoured"),
        (AT_BOUND, {"median": 0.12, "up": 0.002}, -90.0, "favoured"),
        (AT_BOUND | {"median": 0.111, "up": 0.006}, AT_BOUND, -90.0, "favoured"),
        (AT_BOUND | {"median": 0.125, "up": 0.02}, AT_BOUND, -90.0, "favoured"),
    ],
)
def test_knots_get_no_verdict_for_imitating_an_excluded_cosmology(
    baseline_estimate, model_estimate, ln_z, verdict, write_run, collect_evidences
):
    priors = {"omega_cdm": make_uniform(0.1, 0.2)}
    write_run("a", "LS_0", -100.0, priors=priors, parameters={"omega_cdm": baseline_estimate})
    write_run("b", "LS_2", ln_z, priors=priors, parameters={"omega_cdm": model_estimate})
    row = collect_evidences()["b"]
    assert row["verdict"] == verdict
    assert ("omega_cdm beyond its prior's bound at 0.1" in row["note"]) == (not verdict)


@pytest.mark.parametrize(
    ("scatter_sigma", "calibration", "verdict"), [(1.0, 1.0, "favoured"), (1.0, 1.1, "favoured"), (3.2, 1.0, "")]
)
def test_result_without_a_best_fit_is_judged_by_its_stored_bandpowers(
    scatter_sigma, calibration, verdict, write_run, collect_evidences, tmp_path
):
    write_run("a", "LS_0", -100.0)
    write_run("b", "LS_1", -90.0, samples=True)
    model, error = np.full(20, 1000.0), np.full(20, 10.0)
    value = calibration * model + scatter_sigma * error * (-1) ** np.arange(20)
    fits = {"bandpowers tt": BandpowerFit(np.linspace(50, 1000, 20), value, error, model)}
    replace(Samples.load(tmp_path / "b"), fits=fits).save_to_directory(tmp_path / "b")
    row = collect_evidences()["b"]
    assert row["verdict"] == verdict
    assert ("chi-squared is about 205 for 20 bands" in row["note"]) == (not verdict)


def test_headline_reports_withheld_verdict_with_the_others(write_run, collect_summary):
    write_run("a", "LS_0", -100.0)
    write_run("b", "LS_1", -101.0)
    write_run("c", "LS_2", -80.0, best_fit=POOR_FIT)
    assert "this excludes 1 run with no verdict (c: the model does not fit" in collect_summary()


def test_hemispheres_get_no_verdict_from_a_poor_fit(write_run, read_csv, collect_summary):
    for width, ln_z in ((0.0, -100.0), (0.1, -90.0)):
        entry = {"name": "map", "hemisphere": "both", "difference": {"k": [0.01], "width": width}}
        priors = {"dA_1": {"kind": "normal", "mean": 0.0, "sd": width}} if width else {}
        write_run(
            f"w{width}", "LS_0", ln_z, priors=priors, settings={"data": {"likelihoods": [entry]}}, best_fit=POOR_FIT
        )
    assert "+10.00 ± 0.04 at a prior width of 0.1 (no verdict: the model does not fit" in collect_summary()
    assert [row["verdict"] for row in read_csv("hemispheres")] == [""]


@pytest.fixture
def write_red_tilted_sequence(write_run, write_manifest, tmp_path):
    """Write a campaign of LS_0 and LS_1 on a sky with n_s = 0.87, with these ranges of A and these questions."""

    def write_files(baseline_high, model_high, **questions):
        write_manifest({model: {"model.spectrum": model} for model in ("LS_0", "LS_1")})
        for index, (ln_z, high) in enumerate(((-100.0, baseline_high), (-88.0, model_high))):
            priors = {f"A_{knot}": make_uniform(-2, high) for knot in range(index + 2)}
            write_run(
                str(index), f"LS_{index}", ln_z, priors=priors, samples=True, power_law=make_record("nested", RED_FIT)
            )
        request = DiagnosticRequest(name="", run_names={"LS_0": "LS_0", "LS_1": "LS_1"}, **questions)
        replace(Manifest.load_from_directory(tmp_path), diagnostic_requests=(request,)).save_to_directory(tmp_path)

    return write_files


def test_average_and_null_test_report_a_truncated_baseline(write_red_tilted_sequence, collect_summary, tmp_path):
    write_red_tilted_sequence(
        4, 4, model_prior={"LS_0": 0.5, "LS_1": 0.5}, null_test=NullTestRequest(directory="null", level=0.05)
    )
    null, real = (
        RealisationEvidences(ln_z=[-100, z], ln_z_err=[0.03] * 2, shift=[0, 0], scatter=0) for z in (-101, -88)
    )
    effort = {"exact_spectrum_count": 1, "nested_run_count": 0, "cpu_seconds": 1}
    NullSimulations(
        spectra=["LS_0", "LS_1"], truth={}, realisations=[null] * 9, observed=real, **effort
    ).save_to_directory(tmp_path / "null")
    assert collect_summary().count(f"This supports no verdict on features, because {TRUNCATION}.") == 2


def test_average_refuses_runs_with_different_resolved_priors(write_red_tilted_sequence, collect_summary):
    write_red_tilted_sequence(4, 5.1, model_prior={"LS_0": 0.5, "LS_1": 0.5})
    assert "no model average yet: it needs LS_1" in collect_summary()


def test_prior_sensitivity_gives_no_verdict_under_a_truncating_range(
    write_red_tilted_sequence, collect_summary, read_csv, tmp_path
):
    priors = [
        PriorSensitivityRequest(prior_kind="A", low=0, high=h, directories={"LS_0": f"{h}a", "LS_1": f"{h}b"})
        for h in (4, 6)
    ]
    write_red_tilted_sequence(5.1, 5.1, prior_changes=priors)
    for directory, ln_z in {"4a": -112.0, "4b": -90.0, "6a": -100.0, "6b": -88.5}.items():
        PriorChangeEvidence(ln_z=ln_z, ln_z_err=0.1 / math.sqrt(2), method="new run").save_to_directory(
            tmp_path / directory
        )
    assert "ranges from +11.50 ± 0.10" in (summary := collect_summary())
    assert "to +12.00" in summary
    assert {row["high"]: row["verdict"] for row in read_csv("other_priors")} == {
        "4.0": "",
        "6.0": "favoured",
        "5.1": "favoured",
    }


def test_single_run_reports_poor_fit(write_run, collect_summary):
    write_run("a", "power_law", -100.0, best_fit=POOR_FIT)
    assert "no verdict, because power_law does not fit the data: chi-squared is 190.0 for 19" in collect_summary()
