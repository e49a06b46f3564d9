"""A finished run of 0.1.0 is kept, and its user is told if the same settings now mean other priors."""

import json
import tarfile
import tomllib
from pathlib import Path

import pytest

from knotsky_hpc import Analysis, Result
from knotsky_hpc.campaign.plan import Plan
from knotsky_hpc.results.power_law import PowerLawRecord
from knotsky_hpc.run.resume import RunConditions, find_result_difference

OUTPUT = Path("out")
TRUNCATED_GAUSSIAN = {"kind": "normal", "mean": 0.054, "sd": 0.02, "low": 0.02, "high": 0.2}


def extract_example(name, directory, monkeypatch):
    monkeypatch.chdir(directory)
    with tarfile.open(Path(__file__).with_name("format_1") / f"{name}.tar.xz") as archive:
        archive.extractall(filter="data")


def store_tau_prior(directory, theory_version):
    record = json.loads((path := directory / "result.json").read_text())
    record["priors"]["tau"] = TRUNCATED_GAUSSIAN
    path.write_text(json.dumps(record | {"theory_version": theory_version.model_dump()}))


def test_single_run_names_the_prior_that_differs(tmp_path, monkeypatch, caplog):
    extract_example("run", tmp_path, monkeypatch)
    analysis = Analysis.from_toml("analysis.toml")
    store_tau_prior(OUTPUT, analysis.theory_version)
    assert analysis.run(OUTPUT, processes=1).priors["tau"] == TRUNCATED_GAUSSIAN
    assert "out finished under other defaults or another theory: the prior of tau was" in caplog.text


def test_campaign_warns_once(tmp_path, monkeypatch, caplog):
    extract_example("campaign", tmp_path, monkeypatch)
    plan = Plan.of(tomllib.loads(Path("analysis.toml").read_text()))
    for run in plan.manifest.runs:
        store_tau_prior(OUTPUT / run.directory, plan.conditions[run.name].theory_version)
    plan.warn_of_outdated_runs(OUTPUT)
    assert caplog.text.count("the prior of tau was") == 1
    assert f"and {len(plan.tasks) - 1} more" in caplog.text


@pytest.mark.parametrize("is_widened", [False, True])
def test_same_declared_priors_are_no_difference(is_widened, tmp_path, monkeypatch):
    extract_example("run", tmp_path, monkeypatch)
    result = Result.load(OUTPUT)
    declared = RunConditions(theory_version=result.theory_version, priors=result.priors)
    name = result.spectrum_parameters[-1]
    prior = result.priors[name]
    record = PowerLawRecord(nesting="nested", widened={name: (prior["low"], prior["high"])} if is_widened else {})
    changed = result.model_copy(update={"priors": result.priors | {name: prior | {"high": 9}}, "power_law": record})
    assert (find_result_difference(changed, declared) is None) == is_widened
