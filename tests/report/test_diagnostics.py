"""The sections that [questions] requests, on synthetic diagnostics whose statistics are known."""

import math
from dataclasses import replace

import pytest

from knotsky_hpc.campaign.manifest import Manifest
from knotsky_hpc.campaign.requests import DiagnosticRequest, NullTestRequest, PriorSensitivityRequest
from knotsky_hpc.campaign.state import FAILURE_FILE, write_status_file
from knotsky_hpc.report.collect import collect
from knotsky_hpc.results.diagnostics import NullSimulations, PriorChangeEvidence, RealisationEvidences


@pytest.fixture
def write_sequence(write_run, write_manifest, tmp_path):
    """write_sequence(ln Z by model, **questions) makes tmp_path a campaign. None is a run without a result."""

    def write_files(evidences, **questions):
        write_manifest({model: {"model.spectrum": model} for model in evidences})
        for number, (model, ln_z) in enumerate(evidences.items()):
            if ln_z is not None:
                write_run(str(number), model, ln_z, samples=True, parameters={"A_0": {"median": 3.0 - 2 * number}})
        request = DiagnosticRequest(name="", run_names={model: model for model in evidences}, **questions)
        replace(Manifest.load_from_directory(tmp_path), diagnostic_requests=(request,)).save_to_directory(tmp_path)

    return write_files


def test_model_weight_is_prior_times_evidence(write_sequence, read_csv, tmp_path):
    write_sequence({"LS_0": -100.0, "LS_1": -100.0 + math.log(9)}, model_prior={"LS_0": 0.75, "LS_1": 0.25})
    assert "LS_1 is the most probable" in collect(tmp_path, figures=False).summary
    assert [float(row["posterior"]) for row in read_csv("average_models")] == pytest.approx([0.25, 0.75])
    # At the lowest k, A is N(3, 0.2) under LS_0 and N(1, 0.2) under LS_1.
    first = read_csv("average_spectrum")[0]
    assert float(first["A_median"]) == pytest.approx(1 + 0.2 * 0.431, abs=0.02)
    assert float(first["A_high_68"]) == pytest.approx(3 - 0.2 * 0.358, abs=0.03)
    entropy = math.log(0.2 * math.sqrt(2 * math.pi * math.e)) - 0.25 * math.log(0.25) - 0.75 * math.log(0.75)
    assert float(first["divergence"]) == pytest.approx(math.log(24) - entropy, abs=0.15)


def test_the_index_of_a_straight_line_is_one_plus_its_slope(write_sequence, read_csv, tmp_path):
    write_sequence({"LS_0": -100.0, "LS_1": None}, model_prior={"LS_0": 1.0, "LS_1": 0.0})
    collect(tmp_path, figures=False)
    for row in read_csv("average_spectrum"):
        index_sd = 0.2 * math.sqrt(2) / math.log(1e6)
        actual = [float(row[f"n_s_{end}_68"]) for end in ("low", "high")]
        assert actual == pytest.approx([1 - index_sd, 1 + index_sd], abs=2e-3)


def test_there_is_no_average_while_a_model_is_missing(write_sequence, read_csv, tmp_path):
    write_sequence({"LS_0": -100.0, "LS_1": None}, model_prior={"LS_0": 0.5, "LS_1": 0.5})
    assert "no model average yet: it needs LS_1" in collect(tmp_path, figures=False).summary
    assert read_csv("average_models") == []


def write_simulations(directory, statistics, real=None):
    def make_evidences(statistic):
        return RealisationEvidences(
            ln_z=[-100.0, statistic - 100], ln_z_err=[0.03, 0.04], shift=[0.0, 0.0], scatter=0.01
        )

    fields = {
        "realisations": list(map(make_evidences, statistics)),
        "observed": None if real is None else make_evidences(real),
    }
    NullSimulations(
        spectra=["LS_0", "LS_1"], truth={}, exact_spectrum_count=12, nested_run_count=0, cpu_seconds=1, **fields
    ).save_to_directory(directory)


NULL_TEST_REQUEST = NullTestRequest(
    directory="null", level=0.05, feature="step", varied_parameter="height", injected=[(1.0, "one"), (2.0, "two")]
)


def test_p_value_counts_observed_data_and_detection_uses_significance_level(write_sequence, read_csv, tmp_path):
    write_sequence({"LS_0": -100.0, "LS_1": -64.5}, null_test=NULL_TEST_REQUEST)
    write_simulations(tmp_path / "null", range(39), real=35.5)
    # With 39 null realisations, p <= 0.05 allows one exceedance.
    write_simulations(tmp_path / "one", [10, 36.5, 37.5, 50])
    write_status_file(tmp_path / "two" / FAILURE_FILE, "CLASS failed.")
    summary = collect(tmp_path, figures=False).summary
    ((test,), (detection,)) = read_csv("null_test"), read_csv("detection")
    assert (test["exceeding"], float(test["p"]), float(test["gain_err"])) == ("3", 0.1, pytest.approx(0.05))
    assert (detection["amplitude"], detection["chance"]) == ("1.0", "0.5")
    assert "height = 2 has no result" in summary
    assert "CLASS failed." in summary
    assert "Do not trust" not in summary


def test_null_test_warns_if_its_evidences_disagree_with_the_runs(write_sequence, tmp_path):
    write_sequence({"LS_0": -100.0, "LS_1": -99.0}, null_test=NULL_TEST_REQUEST)
    write_simulations(tmp_path / "null", range(39), real=0.0)
    assert "Do not trust this test: for LS_1" in collect(tmp_path, figures=False).summary


def test_damaged_diagnostic_is_reported_and_stale_tables_are_deleted(write_sequence, tmp_path):
    write_sequence({"LS_0": -100.0, "LS_1": -100.0}, null_test=NULL_TEST_REQUEST)
    write_simulations(tmp_path / "null", range(39), real=0.0)
    collect(tmp_path, figures=False)
    (tmp_path / "null/answer.json").write_text("{")
    assert "answer.json is damaged" in collect(tmp_path, figures=False).summary
    assert not list(tmp_path.glob("null_*"))


def test_a_bayes_factor_takes_the_baseline_under_the_same_prior(write_sequence, read_csv, tmp_path):
    priors = [
        PriorSensitivityRequest(prior_kind="A", low=low, high=4, directories={"LS_0": f"{low}a", "LS_1": f"{low}b"})
        for low in (0, 2)
    ]
    write_sequence({"LS_0": -100.0, "LS_1": -101.0}, prior_changes=priors)
    for directory, ln_z in {"0a": -98.0, "0b": -98.5, "2b": -90.0}.items():
        PriorChangeEvidence(ln_z=ln_z, ln_z_err=0.1, method="reweighted").save_to_directory(tmp_path / directory)
    assert "Missing evidences: 1" in collect(tmp_path, figures=False).summary
    actual = [(row["low"], row["delta_ln_z"], row["method"]) for row in read_csv("other_priors")]
    assert actual == [("0.0", "-0.5", "reweighted"), ("-20", "-1.0", "the run itself")]
