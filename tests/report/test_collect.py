"""Run directories in every state, and the tables of knots and parameters."""

import math
import shutil

import pytest

from knotsky_hpc.campaign.state import FAILURE_FILE, write_status_file
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.report.collect import collect
from knotsky_hpc.report.page import MAX_PAGE_ROWS
from knotsky_hpc.results.result import BestFit


def test_missing_failed_and_damaged_runs_are_listed_and_the_rest_tabulated(
    write_manifest, write_run, edit_result, collect_evidences, read_csv, tmp_path
):
    write_manifest({name: {} for name in ("base", "good", "missing", "failed", "truncated", "stale", "incomplete")})
    for number in (0, 1, 4, 5, 6):
        write_run(str(number), f"LS_{number}", -100.0 - number)
    shutil.rmtree(tmp_path / "2")
    write_status_file(tmp_path / "3" / FAILURE_FILE, "The disk is full.", "logs/3.txt")
    (tmp_path / "4/result.json").write_text((tmp_path / "4/result.json").read_text()[:300])
    shutil.copy(tmp_path / "0/analysis.json", tmp_path / "5")
    edit_result("6", lambda record: record["priors"].pop("A_7"))
    write_run("not in the manifest", "LS_9", 0.0)

    assert {name: row["delta_ln_z"] for name, row in collect_evidences().items()} == {"base": "0.0", "good": "-1.0"}
    assert {row["run"]: row["state"] for row in read_csv("problems")} == {
        "missing": "not started",
        "failed": "failed",
        **dict.fromkeys(("truncated", "stale", "incomplete"), "damaged"),
    }
    page = (tmp_path / "report.html").read_text()
    assert "The disk is full." in page
    assert "logs/3.txt" in page


def test_single_run_is_collected_in_its_own_directory(write_run, tmp_path):
    write_run("alone", "LS_3", -100.0)
    assert "LS_3 has ln Z = -100.00" in collect(tmp_path / "alone", figures=False).report_path.read_text()


def test_runs_without_manifest_are_sorted_naturally_and_labelled_by_settings(write_run, collect_evidences):
    write_run("LS_10", "LS_10", -1.0)
    write_run("LS_2", "LS_2", -1.0)
    write_run("superseded/LS_2", "LS_2", -5.0)
    write_run("linear/LS_2", "LS_2", -1.0, settings={"theory": {"nonlinear": "none"}})
    assert [(name, row["comparison"]) for name, row in collect_evidences().items()] == [
        ("LS_2", "theory.nonlinear = power_law"),
        ("LS_10", "theory.nonlinear = power_law"),
        ("linear/LS_2", "theory.nonlinear = none"),
    ]


def test_directory_without_runs_is_rejected_and_unchanged(tmp_path):
    with pytest.raises(KnotskyError, match="contains no runs"):
        collect(tmp_path)
    with pytest.raises(KnotskyError, match="is not a directory"):
        collect(tmp_path / "typo")
    assert not list(tmp_path.iterdir())


def test_knot_table_includes_end_knots_and_fixed_knots(write_run, read_csv, tmp_path):
    write_run("a", "LS_2", -1.0, priors={"lnk_2": {"kind": "fixed", "value": -3.0}})
    collect(tmp_path, figures=False)
    positions = [[float(row[key]) for key in ("lnk", "lnk_low_68", "lnk_high_68")] for row in read_csv("knots")]
    assert positions == [[math.log(1e-6)] * 3, [-9, -9.1, -8.8], [-3] * 3, [0] * 3]
    assert "$-9.00^{+0.20}_{-0.10}$" in (tmp_path / "knots.tex").read_text()


def test_prior_dominated_and_truncated_parameters_are_marked(write_run, read_csv, tmp_path):
    overrides = {
        "sigma8": {"median": 0.8, "derived": True, "constrained": False},
        "n_s": {"median": 0.96, "derived": True, "constrained": True},
        "tau": {"median": 0.5, "at_edge": ("low",)},
    }
    write_run("a", "LS_1", -1.0, parameters=overrides)
    collect(tmp_path, figures=False)
    assert (tmp_path / "parameters.md").read_text().splitlines()[2::2] == [
        "| run | spectrum | h | tau | sigma8 | n_s |",
        "| a | LS_1 | 0.6732 +0.0061 -0.0054 | 0.50 +0.20 -0.10 ‡ | 0.80 +0.20 -0.10 † | 0.96 +0.20 -0.10 |",
    ]
    assert [row["constrained"] for row in read_csv("parameters")] == ["", "False", "True", ""]


def test_parameters_with_names_like_those_of_knots_are_tabulated(write_run, read_csv, tmp_path):
    write_run("knots", "LS_1", -1.0, parameters={"A_143": {}})
    write_run("user", "mine:bumps", -1.0, parameters={"A_1": {}, "lnk_1": {}})
    collect(tmp_path, figures=False)
    tabulated = {(row["run"], row["parameter"]) for row in read_csv("parameters")}
    assert {("knots", "A_143"), ("user", "A_1"), ("user", "lnk_1")} <= tabulated
    assert ("knots", "A_1") not in tabulated


def test_page_and_summary_are_truncated_but_files_include_every_run(write_run, read_csv, tmp_path):
    text = write_run("0", "LS_0", -1.0).model_dump_json()
    for number in range(1, MAX_PAGE_ROWS + 2):
        (tmp_path / str(number)).mkdir()
        (tmp_path / f"{number}/result.json").write_text(text)
    collected = collect(tmp_path, figures=False)
    assert len(read_csv("evidence")) == MAX_PAGE_ROWS + 2
    assert f"the first {MAX_PAGE_ROWS} of {MAX_PAGE_ROWS + 2} rows" in collected.report_path.read_text()
    assert f"<td>{MAX_PAGE_ROWS}</td>" not in collected.report_path.read_text()
    assert "more, in evidence.csv" in collected.summary


def test_collect_without_figures_imports_no_numerical_library(write_run, knotsky, tmp_path):
    best_fit = BestFit(ln_l=-90.0, parameters={}, chi2={"planck2018.lite_TT": 180.0})
    write_run("LS_0", "LS_0", -100.0, best_fit=best_fit)
    write_run("LS_1", "LS_1", -97.0, best_fit=best_fit)
    process = knotsky("collect", tmp_path, "--no-figures", env={"PYTHONPROFILEIMPORTTIME": 1})
    assert process.returncode == 0, process.stderr
    assert "+3.00 ± 0.04  favoured  strong" in process.stdout
    assert str(tmp_path / "report.html") in process.stdout
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "jinja2" in imported
    assert not imported & {"numpy", "h5py", "matplotlib", "scipy", "numba"}
