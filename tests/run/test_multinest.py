"""MultiNest as the sampler of real runs."""

import csv
import math
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import logsumexp
from tiny_run import TINY_ANALYSIS, make_document, read_reproducible_outputs, write_analysis_file

from knotsky_hpc import Analysis, Result
from knotsky_hpc.cli.checks import multinest as doctor
from knotsky_hpc.cli.checks.interface import run_check
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.model.exact import ExactLikelihood
from knotsky_hpc.results.result import MultiNestSummary
from knotsky_hpc.run.multinest import MultiNestEvidence, build_multinest_options, select_reported_evidence

MULTINEST_OPTIONS = "--set=sampler.method=multinest", "--set=sampler.live_points=600"


def integrate_evidence():
    analysis, axis = Analysis(make_document()), (np.arange(200) + 0.5) / 200
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    return logsumexp(analysis.log_likelihood(analysis.prior_transform(grid))) - math.log(len(grid))


def test_paper_settings_are_those_of_cosmopp():
    options = build_multinest_options(Analysis(make_document(sampler={"method": "MultiNest_Paper"})).settings, 13)
    assert (options.live_points, options.efficiency, options.tolerance) == (300, 0.3, 0.5)


def test_ineffective_or_unsafe_settings_are_rejected():
    with pytest.raises(KnotskyError, match='no effect without method = "multinest"'):
        Analysis(make_document(sampler={"multinest": {"efficiency": 0.1}}))
    with pytest.raises(KnotskyError, match="at least 28 for 13 parameters"):
        build_multinest_options(
            Analysis(make_document(sampler={"method": "multinest", "live_points": 16})).settings, 13
        )


@pytest.mark.parametrize(
    ("estimator", "importance", "ln_z", "error", "expected_text"),
    [
        ("refined", -11.2, -10, 0.01, "2.40 above"),
        ("refined", -9.5, -10, 0.5, "may have missed a mode"),
        ("nested", -11.2, -7.6, 2.414, "2.40 above"),
        ("importance", -11.2, -11.2, 1.201, "1.20 below"),
    ],
)
def test_error_includes_the_estimator_offset_and_a_possible_missed_mode(
    estimator, importance, ln_z, error, expected_text
):
    estimates = {
        "nested_ln_z": -7.6,
        "nested_ln_z_err": 0.26,
        "importance_ln_z": importance,
        "importance_ln_z_err": 0.05,
    }
    run = MultiNestSummary(estimator=estimator, evaluations=1, live_points=300, version="3.10", **estimates)
    evidence = select_reported_evidence(MultiNestEvidence(None, SimpleNamespace(ln_z=-10, ln_z_err=0.01), 1, None, run))
    assert (evidence.ln_z, evidence.ln_z_err) == pytest.approx((ln_z, error), abs=1e-3)
    assert expected_text in evidence.notes[-1]


def test_doctor_explains_how_to_install_the_missing_library(monkeypatch, tmp_path):
    (tmp_path / "pymultinest.py").write_text("raise ModuleNotFoundError(\"No module named 'pymultinest'\")")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.delenv("KNOTSKY_MULTINEST", raising=False)
    (finding,) = run_check(doctor.check_multinest)
    assert finding.status == "note"
    assert "pip install pymultinest" in finding.hint


@pytest.mark.full
def test_doctor_runs_the_library_and_reports_a_wrong_directory(monkeypatch, tmp_path):
    assert [finding.status for finding in run_check(doctor.check_multinest)] == ["ok"]
    monkeypatch.setenv("KNOTSKY_MULTINEST", str(tmp_path))
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    (finding,) = run_check(doctor.check_multinest)
    assert (finding.status, str(tmp_path) in finding.message) == ("FAULT", True)


@pytest.mark.full
def test_run_explains_how_to_install_the_missing_library(knotsky, tmp_path):
    process = knotsky(
        "run",
        TINY_ANALYSIS,
        "-o",
        tmp_path,
        "-j",
        1,
        *MULTINEST_OPTIONS,
        env={"KNOTSKY_MULTINEST": "", "LD_LIBRARY_PATH": ""},
    )
    assert process.returncode == 1
    assert "conda-forge multinest" in process.stderr
    assert "Traceback" not in process.stderr


@pytest.fixture(scope="module")
def campaign(knotsky, tmp_path_factory):
    directory = tmp_path_factory.mktemp("campaign")
    file = write_analysis_file(directory / "grid.toml", '[grid]\nsampler.method = ["multinest", "multinest_paper"]')
    process = knotsky("run", file, "-o", directory / "out", "-j", 2, MULTINEST_OPTIONS[1])
    assert process.returncode == 0, process.stderr
    return directory / "out"


@pytest.mark.full
def test_each_method_reports_its_estimator_with_a_calibrated_error(campaign):
    refined, paper = (Result.load(campaign / f"runs/{name}") for name in ("multinest", "multinest_paper"))
    quadrature = integrate_evidence()
    for result in refined, paper:
        assert result.verification.samples
        assert result.ln_z == pytest.approx(quadrature + result.verification.shift, abs=3 * result.ln_z_err)
    assert (refined.multinest.estimator, paper.multinest.estimator) == ("refined", "nested")
    assert refined.ln_z == pytest.approx(refined.sampling.ln_z + refined.verification.shift)
    assert paper.ln_z == pytest.approx(paper.multinest.nested_ln_z + paper.verification.shift)
    offset = paper.multinest.nested_ln_z - quadrature
    assert paper.ln_z_err > math.hypot(paper.multinest.nested_ln_z_err, offset) - 0.01
    assert ("above" if offset > 0 else "below") in paper.notes[0]
    with (campaign / "evidence.csv").open() as table:
        assert [float(row["ln_z"]) for row in csv.DictReader(table)] == pytest.approx([refined.ln_z, paper.ln_z])
    assert "includes that offset" in (campaign / "report.html").read_text()


@pytest.mark.full
def test_killed_run_in_a_long_path_resumes_under_mpi_to_the_same_result(knotsky, campaign, tmp_path):
    directory = tmp_path / ("a long name, " * 16)
    arguments = "run", TINY_ANALYSIS, "-o", directory, *MULTINEST_OPTIONS
    environment = os.environ | {"KNOTSKY_CHECKPOINT_SECONDS": "0"}
    command = [sys.executable, "-m", "knotsky_hpc", *arguments, "-j", "1"]
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as first:
        while not (directory / "checkpoint").exists():
            with pytest.raises(subprocess.TimeoutExpired):
                first.wait(0.01)
        first.kill()
    assert b"multinest/page 0" in (directory / "checkpoint").read_bytes()
    assert b"multinest/scan" not in (directory / "checkpoint").read_bytes()
    assert "live_points is 600 there, and 200 here" in knotsky(*arguments, "--set=sampler.live_points=200").stderr
    process = knotsky(*arguments, ranks=2)
    assert process.returncode == 0, process.stderr
    assert "bridge sampling measured ln Z" in process.stdout
    assert read_reproducible_outputs(directory) == read_reproducible_outputs(campaign / "runs/multinest")


@pytest.mark.full
def test_slurm_gives_the_same_result(knotsky, slurm, campaign, tmp_path):
    process = knotsky("submit", TINY_ANALYSIS, "-o", tmp_path / "out", *MULTINEST_OPTIONS, env=slurm.env)
    assert process.returncode == 0, process.stderr
    slurm.wait_until((tmp_path / "out/result.json").exists)
    assert read_reproducible_outputs(tmp_path / "out") == read_reproducible_outputs(campaign / "runs/multinest")


@pytest.mark.full
def test_exact_likelihood_is_unbatched_and_resumes_past_max_evaluations(monkeypatch, tmp_path):
    calls = []

    emulated = Analysis(make_document()).prepare_model().emulated

    def compute_ln_l(_likelihood, unit):
        calls.append(len(unit))
        return emulated.compute_ln_l(unit)

    # The emulator replaces CLASS, whose thousand calls would take too long.
    monkeypatch.setattr(ExactLikelihood, "compute_ln_l", compute_ln_l)
    sampler = {"method": "multinest", "live_points": 24, "target_error": 0.2}
    with pytest.raises(KnotskyError, match="max_evaluations during nested sampling by MultiNest"):
        Analysis(make_document(theory={"method": "class"}, sampler=sampler | {"max_evaluations": 30})).run(tmp_path, 1)
    result = Analysis(make_document(theory={"method": "class"}, sampler=sampler)).run(tmp_path, 1)
    assert (set(calls), len(calls)) == ({1}, result.evaluations)
    assert result.ln_z == pytest.approx(integrate_evidence(), abs=3 * result.ln_z_err)
