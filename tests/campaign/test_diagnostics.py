"""[questions]: planning, running and reporting the diagnostic tasks."""

import csv
import math
import re
import tomllib

import numpy as np
import pytest
from tiny_run import ROOT, make_document

from knotsky_hpc import Analysis, KnotskyError, Result
from knotsky_hpc.campaign.local import run_grid
from knotsky_hpc.campaign.plan import Plan
from knotsky_hpc.foundations import parallel
from knotsky_hpc.report import figures
from knotsky_hpc.report.collect import collect
from knotsky_hpc.report.figures import diagnostics
from knotsky_hpc.results.diagnostics import PriorChangeEvidence
from knotsky_hpc.results.samples import Samples
from knotsky_hpc.run.diagnostics.prior_change import ReweightingError, reweight_evidence

GRID = '[grid]\n"model.spectrum" = ["CS_0", "power_law", "LS_1", "LS_0", "CS_1"]\n'
FEATURE = '[questions.null.feature]\nspectrum = "modulated"\namplitudes = [1, 2]\n'


def make_plan(text, grid=GRID):
    return Plan.of(make_document(**tomllib.loads(grid + text)), "q.toml")


@pytest.mark.parametrize(
    ("prior", "expected"),
    [('"equal"', [1 / 3] * 3), ('"Half"', [0.5, 0.25, 0.25]), ("{ cs_0 = 3, LS_1 = 0, CS_1 = 1.0 }", [0.75, 0, 0.25])],
)
def test_power_law_counts_once_in_the_model_prior(prior, expected):
    (request,) = make_plan(f"[Questions.AVERAGE]\nprior = {prior}").manifest.diagnostic_requests
    assert request.run_names == {"LS_0": "LS_0", "LS_1": "LS_1", "CS_1": "CS_1"}
    assert list(request.model_prior.values()) == pytest.approx(expected)


def test_each_model_sequence_has_its_own_request():
    plan = make_plan('"data.likelihoods.0.seed" = [1, 2]\n[questions.null]')
    assert [(request.name, request.run_names["LS_1"]) for request in plan.manifest.diagnostic_requests] == [
        ("1", "LS_1-seed=1"),
        ("2", "LS_1-seed=2"),
    ]
    assert len({task.directory for task in plan.diagnostic_tasks}) == 2


def test_diagnostic_directory_changes_only_with_its_inputs():
    def list_directories(text):
        return {
            task.directory for task in make_plan(f"[questions.null]\n{text}\n{FEATURE}vary = 'a_mod'").diagnostic_tasks
        }

    assert list_directories("") == list_directories("level = 0.1")
    assert len(list_directories("") & list_directories("skies = 50")) == 2
    assert not list_directories("") & list_directories("seed = 2")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[questions]", "ask at least one"),
        ("[questions.nul]", 'Did you mean "null"'),
        ("[questions.average]\nprior = { LS_0 = 1, CS_0 = 1 }", "LS_0 and CS_0 are one model"),
        ("[questions.average]\nprior = { LS_0 = 1, LS_1 = 1 }", "CS_1 has no weight"),
        ("[questions.average]\nprior = { LS_0 = -1 }", "non-negative weights"),
        ("[questions.null]\nskies = 1000000", "questions.null.skies"),
        (f"[questions.null]\nskies = 10\n{FEATURE}vary = 'A_mod'", "no feature could be detected"),
        (f"{FEATURE}vary = 'height'", 'no parameter "height"'),
        ("[theory]\nmethod = 'class'\n[questions.null]", 'theory.method = "table"'),
        ("[questions.priors]\nA = [4, 2]", "reversed"),
        ("[questions.priors]\nA = [[0, 4], [0, 4]]", "twice"),
        ("[questions.priors]\nk = [[-9, -1]]", "not of ln k"),
        ("[questions.priors]\nk = [[1e-4, 5]]", "must lie between the end knots"),
    ],
)
def test_invalid_question_is_rejected_at_planning(text, message):
    with pytest.raises(KnotskyError, match=f"^q.toml: .*{re.escape(message)}"):
        make_plan(text)


def test_amplitude_range_is_rejected_if_a_knot_has_its_own_prior():
    with pytest.raises(KnotskyError, match="A_0 has a prior of its own"):
        Plan.of(
            make_document(
                **tomllib.loads(
                    GRID.replace('"power_law", ', "") + "[questions.priors]\nA = [2, 3]\n[priors]\nA_0 = [2, 4]"
                )
            )
        )


def test_user_functions_are_imported_from_the_analysis_directory(tmp_path):
    (tmp_path / "mine.py").write_text("def tilted(k, tilt=0.0):\n    return 2e-9 * k**tilt\n")
    request = (
        "[questions.priors]\nA = [2, 4]\n"
        "[questions.null.feature]\nspectrum = 'mine:tilted'\nvary = 'tilt'\namplitudes = [0.1]"
    )
    changes = {"data.likelihoods.0.truth.spectrum": "mine:tilted"}
    plan = Plan.of(make_document(**tomllib.loads(GRID + request)), str(tmp_path / "q.toml"), changes)
    assert len(plan.diagnostic_tasks) == 5


@pytest.mark.parametrize("grid", ["", '[grid]\n"model.spectrum" = ["LS_0", "power_law"]\n'])
def test_questions_require_a_model_sequence(grid):
    with pytest.raises(KnotskyError, match="need a model sequence"):
        make_plan("[questions.average]", grid)


def test_reweighting_matches_the_closed_form_or_raises(tiny_result):
    def reweight_to(**priors):
        new = Analysis(make_document(priors=make_document()["priors"] | priors))
        return reweight_evidence(Analysis(make_document()), new, result, samples)

    result, samples = Result.load(tiny_result), Samples.load(tiny_result)
    median = result.parameters["ln_A_s"].median
    assert reweight_to(ln_A_s=[2.5, median]).ln_z == pytest.approx(
        result.ln_z + math.log(0.6 / (median - 2.5)), abs=0.01
    )
    assert reweight_to().method == "unchanged"
    for prior, message in (([2.4, 3.7], "reaches beyond"), ([median, median + 1e-5], "effective samples")):
        with pytest.raises(ReweightingError, match=message):
            reweight_to(ln_A_s=prior)


def read_rows(directory, name):
    with (directory / f"{name}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.full
def test_null_test_rejects_likelihoods_that_cannot_be_simulated(data_root):
    with pytest.raises(
        KnotskyError, match=r"no realisations can be drawn from planck2018\.lowl_TT or planck2018\.lowl_EE"
    ):
        Plan.from_toml(ROOT / "examples/planck_average.toml", {"questions.null.skies": 10})


@pytest.mark.full
@pytest.mark.parametrize(("name", "tasks"), [("average", 0), ("null", 4), ("priors", 18)])
def test_examples_plan_the_expected_tasks(data_root, name, tasks):
    assert len(Plan.from_toml(ROOT / f"examples/planck_{name}.toml").diagnostic_tasks) == tasks


@pytest.mark.full
def test_all_diagnostics_run_on_a_small_mock(monkeypatch, tmp_path):
    monkeypatch.setattr(
        figures,
        "FIGURE_BUILDERS",
        (diagnostics.plot_averages, diagnostics.plot_null_tests, diagnostics.plot_prior_sensitivity),
    )
    plan = make_plan(
        "[questions.average]\n[questions.priors]\nA = [2, 4]\nends = [1e-5, 1]\n"
        "[questions.null]\nskies = 19\ndraws = 3\n"
        "[questions.null.feature]\nspectrum = 'LS_1'\nvary = 'A_1'\namplitudes = [3.8]\nskies = 3\n"
        "parameters = { lnk_1 = -6.2, A_0 = -1.5, A_2 = -1.5 }",
        '[grid]\n"model.spectrum" = ["LS_0", "LS_1"]\n',
    )
    assert parallel.run(lambda pool: run_grid(plan, tmp_path, pool), 1) == {}
    assert plan.build_stages(tmp_path, []) == []
    summary = collect(tmp_path).summary
    assert {"average", "null_test", "other_priors"} <= {path.stem for path in tmp_path.glob("figures/*.png")}

    # The null test's own method, on the real sky, against the ordinary runs.
    for row in (row for row in read_rows(tmp_path, "null_skies") if row["sky"] == "real"):
        run = Result.load(tmp_path / "runs" / row["model"])
        assert float(row["ln_z"]) == pytest.approx(run.ln_z, abs=3 * math.hypot(run.ln_z_err, float(row["ln_z_err"])))
    # Under the null, the mean of a Bayes factor is about one, so few skies can gain much.
    assert (
        np.median([float(row["delta_ln_z"]) for row in read_rows(tmp_path, "null_skies") if not row["amplitude"]]) <= 0
    )
    assert read_rows(tmp_path, "detection")[0]["chance"] == "1.0", summary

    tasks_by_name = {task.name.partition(" from")[0]: task for task in plan.diagnostic_tasks}
    reweighted, moved = (
        PriorChangeEvidence.load_from_directory(tmp_path / tasks_by_name[f"LS_1 with {key}"].directory)
        for key in ("A", "ends")
    )
    assert (reweighted.method, moved.method) == ("reweighted", "new run")
