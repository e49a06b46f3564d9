"""Cross-validation in a campaign, locally and on Slurm."""

import csv
import json
import re

import pytest
from tiny_run import ROOT, SPECIAL_CHARACTERS, make_document, read_reproducible_outputs, write_analysis_file

from knotsky_hpc import Analysis, KnotskyError, Result
from knotsky_hpc.campaign.plan import Plan
from knotsky_hpc.campaign.tasks import run_task
from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.results.cross_validation import SELECTION_FILENAME, PenaltySelection

SPLINE = {"spectrum": "smoothing_spline", "knots": [2e-4, 2e-3, 0.01]}
CHANGES = [
    "--set=model.spectrum=smoothing_spline",
    f"--set=model.knots={SPLINE['knots']}",
    "--set=data.likelihoods.0.lmax=120",
]
GRID = f"""
[cross_validation]
penalties = [0, 1, 100]
[slurm]
throttle = 1
[[grid.sky]]
label = {json.dumps(SPECIAL_CHARACTERS)}
[[grid.sky]]
label = "other"
"data.likelihoods.0.seed" = 2
"cross_validation.reuse" = {json.dumps(SPECIAL_CHARACTERS)}
"""


def make_plan(*skies, forms=({"label": "chosen"},), **tables):
    values = [{"label": label, "data.likelihoods.0.seed": seed} for seed, (label, _) in enumerate(skies)]
    values = [
        value | ({"cross_validation.reuse": reuse} if reuse else {})
        for value, (_, reuse) in zip(values, skies, strict=True)
    ]
    return Plan.of(make_document(model=SPLINE, grid={"sky": values, "form": list(forms)}, **tables), "a.toml")


def test_fits_precede_the_runs_and_are_shared(tmp_path):
    forms = {"label": "chosen"}, {"label": "free", "model.penalty": 0}, {"label": "again", "sampler.seed": 2}
    plan = make_plan(("a", "A"), ("b", "a"), ("c", None), forms=forms, cross_validation={"folds": 3})
    assert [(stage.name, len(stage.tasks)) for stage in plan.build_stages(tmp_path, plan.tasks)] == [
        ("fit", 72),
        ("run", 9),
    ]
    assert plan.prerequisites["b-chosen"] == plan.prerequisites["a-again"] != plan.prerequisites["c-chosen"]
    assert not plan.prerequisites["b-free"]


def test_fingerprint_depends_only_on_the_cross_validation_in_use():
    def get_fingerprints(*skies, **tables):
        plan = make_plan(
            *skies, forms=({"label": "chosen"}, {"label": "line", "model.spectrum": "power_law"}), **tables
        )
        return [plan.tasks[name].fingerprint for name in ("b-chosen", "b-line")]

    own, reused = get_fingerprints(("a", None), ("b", None)), get_fingerprints(("a", None), ("b", "a"))
    changed = get_fingerprints(("a", None), ("b", "a"), cross_validation={"folds": 3})
    assert len({own[0], reused[0], changed[0]}) == 3
    assert own[1] == reused[1] == changed[1]


@pytest.mark.parametrize(
    ("skies", "message"),
    [
        ([("alpha", None), ("b", "alpa")], 'no label "alpa". Did you mean "alpha"'),
        ([("a", "b"), ("b", "a")], "reuses a penalty itself"),
        ([("a", "free")], "a-free does not choose"),
    ],
)
def test_invalid_penalty_reuse_is_rejected(skies, message):
    with pytest.raises(KnotskyError, match=f"a.toml: cross_validation.reuse: .*{message}"):
        make_plan(*skies, forms=({"label": "chosen"}, {"label": "free", "model.penalty": 0}))


def test_run_selects_the_penalty_and_writes_the_report(knotsky, tmp_path):
    file, out = (
        write_analysis_file(tmp_path / "one.toml", "[cross_validation]\npenalties = [0.5, 1, 100]"),
        tmp_path / "out",
    )
    process = knotsky("run", file, "-o", out, "-j", 1, *CHANGES)
    assert process.returncode == 0, process.stderr
    result, selection = Result.load(out), PenaltySelection.read_file(out / SELECTION_FILENAME)
    assert (result.penalty, result.ln_z) == (selection.penalty, None)
    assert selection.description in process.stdout
    rows = list(csv.DictReader((out / "scores.csv").read_text().splitlines()))
    assert [(float(row["score"]), row["chosen"]) for row in rows] == [
        (score.score, str(score.penalty == selection.penalty)) for score in selection.scores
    ]
    assert "sigma8" in (out / "smoothing.csv").read_text()
    assert {"scores.png", "reconstruction.png"} <= {path.name for path in out.glob("figures/*")}

    (out / SELECTION_FILENAME).write_text("{")
    assert re.search(f"{SELECTION_FILENAME} is damaged", knotsky("collect", out, "--no-figures").stdout)


@pytest.mark.full
def test_slurm_runs_wait_for_the_fits_and_equal_local_runs(knotsky, slurm, tmp_path):
    file, slurm_directory, local_directory = (
        write_analysis_file(tmp_path / "grid.toml", GRID),
        tmp_path / "there",
        tmp_path / "here",
    )
    submit = "submit", file, "-o", slurm_directory, *CHANGES, "--set", 'slurm.options=["--hold"]'
    assert "Submitted 2 of 2" in knotsky(*submit, env=slurm.env).stdout
    jobs = [line.split() for line in slurm.run_command("squeue", "-h", "-S", "i", "-o", "%F %K %E").splitlines()]
    assert [job[1] for job in jobs] == ["0-3%1", "0-1%1", "0-1%1", "N/A"]
    assert jobs[2][2].startswith(f"afterany:{jobs[1][0]}")
    slurm.run_command("scontrol", "release", ",".join(job[0] for job in jobs))
    slurm.wait_until((slurm_directory / "slurm/001/run-0_0.log").exists, 900)
    fits = {path: path.stat().st_mtime_ns for path in slurm_directory.glob("cache/*/*/fit.json")}
    slurm.wait_for_empty_queue(900)
    assert len(fits) == 6
    assert {path: path.stat().st_mtime_ns for path in slurm_directory.glob("cache/*/*/fit.json")} == fits
    assert "It is reused for other." in (slurm_directory / "report.html").read_text()

    process = knotsky("run", file, "-o", local_directory, "-j", 1, *CHANGES)
    assert process.returncode == 0, process.stderr
    run_directories = sorted(local_directory.glob("runs/*"))
    for local_run in run_directories:
        slurm_run = slurm_directory / "runs" / local_run.name
        assert read_reproducible_outputs(local_run) == read_reproducible_outputs(slurm_run)
        assert (local_run / SELECTION_FILENAME).read_text() == (slurm_run / SELECTION_FILENAME).read_text()
    original, reused = (PenaltySelection.read_file(directory / SELECTION_FILENAME) for directory in run_directories)
    assert reused == original.model_copy(update={"reused": True})


@pytest.mark.full
@pytest.mark.usefixtures("data_root")
def test_verde_peiris_example_assigns_folds_and_finds_a_red_tilt(tmp_path):
    plan = Plan.from_toml(ROOT / "examples" / "cross_validation.toml", {"verification.pilot": 4})
    assert [(stage.name, len(stage.tasks)) for stage in plan.build_stages(tmp_path, plan.tasks)] == [
        ("fit", 72),
        ("run", 28),
    ]
    result = run_task(plan.tasks["WMAP+LRG-chosen"], tmp_path, parallel.create_serial_pool(), lambda _: None)
    selection = PenaltySelection.read_file(tmp_path / "runs" / "WMAP+LRG-chosen" / SELECTION_FILENAME)
    assert (selection.reused, selection.band_counts["sdss.main"], result.penalty) == (
        True,
        (0, 10, 9),
        selection.penalty,
    )
    # Dunkley et al. give 0.963 +- 0.015 for a power law.
    assert result.parameters["n_s"].mean == pytest.approx(0.963, abs=2 * result.parameters["n_s"].sd)

    assignments = (
        Analysis(plan.tasks["WMAPext-chosen"].document)
        .penalty_search.get_fitter(tmp_path, CheckpointedExecutor(parallel.create_serial_pool()))
        .assignments
    )
    folds = {name: set(assignment.fold) for name, assignment in assignments.items()}
    assert folds == {
        "wmap5.TT": {1, 2},
        "vsa2004.TT": {1},
        "acbar2004.TT": {1},
        "cbi2004.TT": {2},
        "boomerang2003.TT": {2},
    }


@pytest.mark.full
@pytest.mark.usefixtures("data_root")
def test_planck_prefers_a_straight_line_with_published_parameters(tmp_path):
    plan = Plan.from_toml(ROOT / "examples" / "cross_validation_planck.toml", {"cross_validation.penalties": [0, 1e4]})
    selection = Analysis(plan.tasks["chosen"].document).penalty_search.select_penalty(
        tmp_path, CheckpointedExecutor(parallel.create_serial_pool())
    )
    assert selection.best_penalty == 1e4
    assert (selection.band_counts["planck2018.lowl_EE"], selection.band_counts["planck2018.lowl_TT"]) == (
        (1, 0, 0),
        (0, 1, 0),
    )
    # Planck 2018 VI, Table 2. Half of the data may deviate by about one of its sigmas.
    for fit in (fit for fit in selection.fits if fit.penalty):
        for name, mean, sd in (("omega_b", 0.02237, 0.00015), ("omega_cdm", 0.12, 0.0012), ("tau", 0.0544, 0.0073)):
            assert fit.parameters[name] == pytest.approx(mean, abs=2.5 * sd)


@pytest.mark.full
@pytest.mark.usefixtures("data_root")
def test_empty_fold_is_rejected_at_planning():
    with pytest.raises(KnotskyError, match=r"a\.toml: cross_validation: fold 2 of 2 has no data: cbi2004\.TT is whole"):
        Plan.of(
            {"model": SPLINE, "data": {"likelihoods": "cbi2004.TT"}, "cross_validation": {"split": {"cbi2004.TT": 1}}},
            "a.toml",
        )
