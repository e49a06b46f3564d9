"""The files, CSV columns and fields of result.json that version 0.1.0 writes."""

import json
import shutil
import tomllib
from contextlib import chdir
from pathlib import Path

import h5py
import numpy as np
import pytest

from knotsky_hpc import Analysis, Result, Samples
from knotsky_hpc.report.collect import collect

FROZEN = Path(__file__).with_name("frozen")
RUN_FILES = """
    result.json samples.h5 pk.png chain.txt chain.paramnames chain.ranges chain.properties.ini chain_dead-birth.txt
    analysis.json
"""
RESULT_FIELDS = {
    "": """
        format_version spectrum spectrum_parameters penalty ln_z ln_z_err evaluations rejected cpu_seconds max_ln_l
        parameters modes verification sampling seed configuration priors data table versions multinest notes
    """,
    "parameters": "lnk_1 A_0 A_1 A_2 ln_A_s n_s sigma8",
    "parameters.n_s": "mean sd median interval_68 interval_95 best derived constrained at_edge",
    "verification": "samples probes shift shift_err scatter differences rejected posterior_err corrected",
    "sampling": "ln_z ln_z_err nested_ln_z nested_ln_z_err effective_samples attempts",
    "table": "sha256 class_version rebuilt_because",
    "configuration": "model data priors sampler theory verification",
    "priors": "omega_b omega_cdm h tau lnk_1 A_0",
    "data": "mock",
}
MULTINEST_FIELDS = """
    estimator nested_ln_z nested_ln_z_err importance_ln_z importance_ln_z_err evaluations live_points version
"""
SAMPLE_ARRAYS = {
    "posterior": "values ln_l weights",
    "nested": "values ln_l birth",
    "bands": "lnk quantiles best power_law",
    "fits/mock tt": "ell value error model",
}
RUN_TABLES = {
    "evidence": """
        run spectrum ln_z ln_z_err delta_ln_z delta_ln_z_err baseline verdict jeffreys cosmology note comparison
        simulated seed
    """,
    "knots": "run spectrum knot lnk lnk_low_68 lnk_high_68 A A_low_68 A_high_68",
    "parameters": """
        run spectrum parameter mean sd median low_68 high_68 low_95 high_95 best derived constrained at_edge
    """,
    "checks": "run spectrum max_ln_l draws shift shift_err scatter effective_samples evaluations cpu_seconds",
}
QUESTION_TABLES = {
    "average_models": "ladder model run prior posterior posterior_err",
    "average_spectrum": """
        ladder k A_low_95 A_low_68 A_median A_high_68 A_high_95 n_s_low_95 n_s_low_68 n_s_median n_s_high_68
        n_s_high_95 divergence
    """,
    "null_test": """
        ladder gain gain_err model skies exceeding p p_low_95 p_high_95 largest_err exact_spectra nested_runs
        cpu_seconds
    """,
    "null_skies": "ladder amplitude sky model ln_z ln_z_err delta_ln_z shift scatter",
    "detection": """
        ladder feature parameter amplitude level skies detected chance chance_low_95 chance_high_95 median_gain
    """,
    "other_priors": "ladder varied low high model ln_z ln_z_err delta_ln_z delta_ln_z_err verdict method because",
}
QUESTIONS = """
[grid]
"model.spectrum" = ["LS_0", "LS_1"]

[questions]
average = {}
priors = { A = [[0, 4]] }

[questions.null]
skies = 4
draws = 3
level = 0.2
feature = { spectrum = "modulated", vary = "A_mod", amplitudes = [2.0], skies = 2 }
"""


def execute_block(name, replacements):
    """Execute a Python block of the manual, with text replaced to reduce its cost, and return its variables."""
    code, variables = (FROZEN / f"docs/{name}.py.txt").read_text(encoding="utf-8"), {}
    for old, new in replacements.items():
        assert old in code
        code = code.replace(old, new)
    exec(compile(code, name, "exec"), variables)
    return variables


def find_missing_figures(directory, names):
    paths = [f"figures/{name}.{suffix}" for name in names.split() for suffix in ("png", "pdf")]
    return [path for path in paths if not (directory / path).is_file()]


@pytest.fixture(scope="module")
def cost_reduction(small_analysis):
    return {'"data": {"likelihoods": ["mock"]}': f"**{tomllib.loads(small_analysis)!r}"}


@pytest.fixture(scope="module")
def campaign(cost_reduction, tmp_path_factory):
    """The output directory of the manual's campaign in Python, reduced to LS_1, one process and no figures."""
    replacements = {'["LS_0", "LS_1"]': '["LS_1"]', "pool))": "pool), 1)", 'Path("out")).': 'Path("out"), False).'}
    with chdir(directory := tmp_path_factory.mktemp("released")):
        variables = execute_block("campaigns_1", cost_reduction | replacements)
    assert variables["failures"] == {}
    return directory / "out"


@pytest.fixture
def run_file(run_command, small_analysis, tmp_path):
    """Run the small analysis with further TOML `tables` and `--set` changes, and return its output directory."""

    def run_with_changes(tables, *changes):
        (tmp_path / "a.toml").write_text(small_analysis + tables)
        run_command("run", tmp_path / "a.toml", "-o", tmp_path / "out", "-j", 1, *(f"--set={each}" for each in changes))
        return tmp_path / "out"

    return run_with_changes


def test_campaign_writes_its_files(campaign):
    paths = ["campaign.json", "report.html", *(f"runs/LS_1/{name}" for name in RUN_FILES.split())]
    assert [path for path in paths if not (campaign / path).is_file()] == []


@pytest.mark.parametrize(("path", "fields"), RESULT_FIELDS.items(), ids=RESULT_FIELDS)
def test_result_json_has_its_fields(campaign, path, fields):
    record = json.loads((campaign / "runs/LS_1/result.json").read_bytes())
    for key in filter(None, path.split(".")):
        record = record[key]
    assert set(fields.split()) <= set(record)


def test_samples_file_has_its_arrays(campaign):
    with h5py.File(campaign / "runs/LS_1/samples.h5", locking=False) as file:
        assert {"format_version", "names", "derived", "levels"} <= set(file.attrs)
        for group, names in SAMPLE_ARRAYS.items():
            assert set(names.split()) <= set(file[group])


@pytest.mark.parametrize(("name", "columns"), RUN_TABLES.items(), ids=RUN_TABLES)
def test_table_has_its_columns(campaign, read_table, name, columns):
    assert {row["run"] for row in read_table(campaign, name, columns)} == {"LS_0", "LS_1"}


def test_problems_table_has_its_columns(campaign, read_table):
    assert read_table(campaign, "problems", "run state cause") == []


def test_manual_block_returns_the_finished_result(campaign, cost_reduction, tmp_path, monkeypatch):
    shutil.copytree(campaign / "runs/LS_1", tmp_path / "out")
    monkeypatch.chdir(tmp_path)
    variables = execute_block("results_1", cost_reduction)
    assert variables["ln_l"].shape == (1000,)
    record = json.loads(Path("out/result.json").read_bytes())
    assert (variables["result"].ln_z, variables["result"].ln_z_err) == (record["ln_z"], record["ln_z_err"])
    again = variables["analysis"].run(folder="out", processes=1, on_progress=lambda progress: None)
    assert again.ln_z == record["ln_z"]


def test_samples_reproduce_the_mean_of_the_result(campaign):
    result, samples = Result.load(folder=campaign / "runs/LS_1"), Samples.load(folder=campaign / "runs/LS_1")
    mean = np.average(samples["A_1"], weights=samples.posterior.weights)
    assert mean == pytest.approx(result.parameters["A_1"].mean)


@pytest.mark.full
def test_collect_takes_one_run(campaign, tmp_path):
    directory = shutil.copytree(campaign / "runs/LS_1", tmp_path / "run")
    assert "LS_1" in collect(folder=directory).summary
    assert (directory / "report.html").is_file()
    assert find_missing_figures(directory, "spectra departures indices knots corner_knots residuals") == []


@pytest.mark.full
def test_questions_write_their_tables_and_figures(run_file, run_command, read_table):
    directory = run_file(QUESTIONS)
    for name, columns in QUESTION_TABLES.items():
        assert read_table(directory, name, columns)
    assert find_missing_figures(directory, "evidence parameters corner average null_test other_priors") == []
    assert (directory / "questions").is_dir()
    assert "finished" in run_command("status", directory)


@pytest.mark.full
def test_cross_validation_writes_its_tables_and_figures(run_file, read_table):
    tables = """
[model]
spectrum = "smoothing_spline"
knots = [2e-4, 2e-3, 0.01]

[cross_validation]
penalties = [0.5, 100]

[grid]
form = [{ label = "chosen" }, { label = "given", "model.penalty" = 1 }]
"""
    directory = run_file(tables, "data.likelihoods.0.lmax=120")
    assert read_table(directory, "scores", "data penalty degrees_of_freedom score behind_best paired_error chosen best")
    assert read_table(directory, "smoothing", "data run form penalty parameter mean sd")
    assert find_missing_figures(directory, "scores reconstruction fixed_penalty") == []
    choice = json.loads((directory / "runs/chosen/cross_validation.json").read_bytes())
    assert {"penalty", "best", "scores", "bands", "fits"} <= set(choice)
    result = json.loads((directory / "runs/chosen/result.json").read_bytes())
    assert (result["penalty"], result["ln_z"], result["ln_z_err"]) == (choice["penalty"], None, None)


@pytest.mark.full
def test_hemispheres_write_their_table_and_figures(run_file, read_table):
    entry = '{ name = "simulated_map", nside = 32, beam = 120, lmin = 31, lmax = 60, hemisphere = "both" }'
    tables = '[model]\nspectrum = "LS_0"\n[grid]\n"data.likelihoods.0.difference.width" = [0.0, 0.1]\n'
    directory = run_file(tables, f"data.likelihoods=[{entry}]")
    columns = "comparison width run direct direct_err reweighted reweighted_err verdict jeffreys"
    assert read_table(directory, "hemispheres", columns)
    assert find_missing_figures(directory, "masks bandpowers") == []
    assert "dA_1" in Result.load(directory / "runs/width=0.1").parameters
    assert (directory / "cache").is_dir()


@pytest.mark.full
def test_multinest_adds_its_fields(small_analysis, tmp_path):
    document = tomllib.loads(small_analysis) | {"model": {"spectrum": "power_law"}}
    document["sampler"]["method"] = "multinest"
    reports = []
    Analysis(document).run(tmp_path, processes=1, on_progress=reports.append)
    assert reports
    assert set(MULTINEST_FIELDS.split()) <= set(json.loads((tmp_path / "result.json").read_bytes())["multinest"])
