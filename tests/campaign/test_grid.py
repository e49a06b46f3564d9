"""The expansion of [grid] into runs, and the validation of [slurm]."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny_run import ROOT, SPECIAL_CHARACTERS, make_document, write_analysis_file

from knotsky_hpc import Analysis, KnotskyError
from knotsky_hpc.campaign.names import build_run_name
from knotsky_hpc.campaign.plan import Plan
from knotsky_hpc.run import preparation


def make_plan(text, changes=None):
    return Plan.of(make_document(**tomllib.loads(text)), "grid.toml", changes)


def list_settings(plan):
    return [Analysis(task.document).settings for task in plan.tasks.values()]


def test_every_combination_is_a_run_with_a_readable_name():
    plan = make_plan('[grid]\n"model.spectrum" = ["LS_0", "cs_2"]\n"sampler.seed" = { from = 3, to = 7, step = 4 }')
    assert plan.manifest.axes == ("model.spectrum", "sampler.seed")
    assert list(plan.tasks) == ["LS_0-seed=3", "LS_0-seed=7", "cs_2-seed=3", "cs_2-seed=7"]
    assert [(settings.model.spectrum, settings.sampler.seed) for settings in list_settings(plan)] == [
        ("LS_0", 3), ("LS_0", 7), ("CS_2", 3), ("CS_2", 7),
    ]  # fmt: skip
    last = plan.manifest.runs[-1]
    assert (last.directory, last.spectrum) == ("runs/cs_2-seed=7", "CS_2")
    assert last.labels == {"model.spectrum": "cs_2", "sampler.seed": "7"}


@pytest.mark.parametrize(
    "grid",
    [
        '[grid]\nsky = [{ label = "b", "data.likelihoods.0.seed" = 5, "priors.tau" = { normal = [0.06, 0.01] } }]',
        "[[GRID.sky]]\nLabel = 'b'\ndata.likelihoods.0.seed = 5\npriors.tau = { normal = [0.06, 0.01] }",
        "[[grid.priors.tau]]\nlabel = 'b'\nvalue = { normal = [0.06, 0.01] }\ndata.likelihoods.0.seed = 5",
    ],
)
def test_one_value_sets_several_keys_with_any_quoting(grid):
    plan = make_plan(grid)
    (settings,) = list_settings(plan)
    assert list(plan.tasks) == ["b"]
    assert (settings.data.likelihoods[0].seed, settings.data.likelihoods[0].lmax) == (5, 60)
    assert (settings.priors["tau"].normal, settings.priors["h"]) == ([0.06, 0.01], 0.673)


def test_list_entry_is_set_after_the_list():
    plan = make_plan('[grid]\ndata.likelihoods.0.seed = [8]\n"data.likelihoods" = [["mock"]]\npriors.h = [[0.6, 0.7]]')
    assert list(plan.tasks) == ["seed=8-mock-h=0.6..0.7"]
    assert [
        (settings.data.likelihoods[0].seed, settings.data.likelihoods[0].lmax) for settings in list_settings(plan)
    ] == [(8, 2500)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[grid]", "at least one axis"),
        ('[grid]\n"model.spectrum" = "LS_1"', "needs a list of values"),
        ('[grid]\n"model.spectrum" = []', "needs a list of values"),
        ('[grid]\nspectrum = ["LS_1"]', "not a dotted key"),
        ('[grid]\nsky = [{ "sampler.seed" = 1 }]', "with a label"),
        ("[grid]\nsky = [{ label = 3 }]", "a label is text"),
        ('[grid]\n"model.spectra" = ["LS_1"]', 'Did you mean "spectrum"'),
        ('[grid]\n"model.spectrum" = ["LS_1", "LS1"]', "LS_1 and LS1 are the same analysis"),
        ('[grid]\n"model.spectrum" = ["LS_1"]\nmodel.spectrum = ["LS_2"]', "appears twice"),
        ('[grid]\nsampler.seed = [1]\nsky = [{ label = "a", sampler.seed = 2 }]', "both set sampler.seed"),
        ('[grid]\ns = [{ label = "a", sampler.seed = 2 }, { label = "A", sampler.seed = 3 }]', "share the name A"),
        ("[grid]\nsampler.seed = { from = 2, to = 1 }", "is empty"),
        ("[grid]\nsampler.seed = { from = 1, to = 2.5 }", "needs the integers"),
        ("[grid]\nsampler.seed = { from = 0, to = 9223372036854775807 }", "limit of 100,000"),
        ("[grid]\nsampler.seed = { from = 0, to = 1000 }\nsampler.sweeps = { from = 1, to = 100 }", "100,100 runs"),
        ("[grid]\npriors.n_s = [0.96, 400]", "priors.n_s: it must stay .*\nThat is in the grid's run n_s=400"),
        ("[grid]\npriors.n_s = [0.96]\npriors.ln_A_s = [3]", "Every parameter is fixed"),
        ('[slurm]\ntime = "an hour"', "slurm.time: give minutes"),
        ("[slurm]\nmemory = 4", "slurm.memory: .* its unit"),
        ("[slurm]\nnodes = 2", "2 nodes need at least 2"),
        ('[slurm]\noptions = ["--array=1-3"]', "itself"),
        ('[slurm]\noptions = "--qos short"', "Join a value to its option"),
        ('[slurm]\npartiton = "a"', 'Did you mean "partition"'),
    ],
)
def test_invalid_grid_error_names_the_cause(text, message):
    with pytest.raises(KnotskyError, match=f"^grid.toml: (?!grid.toml).*{message}"):
        make_plan(text)


def test_override_of_a_grid_axis_is_rejected():
    grid = '[grid]\n"model.spectrum" = ["LS_0"]'
    assert list_settings(make_plan(grid, {"sampler.seed": 4}))[0].sampler.seed == 4
    with pytest.raises(KnotskyError, match="would have no effect"):
        make_plan(grid, {"Model.Spectrum": "LS_1"})


def test_data_are_validated_and_prepared_once_per_distinct_section(monkeypatch):
    checked = []
    monkeypatch.setattr(preparation, "compute_data_checksums", lambda data: checked.append(data) or {})
    monkeypatch.setattr(preparation, "needs_preparation", lambda data: data.likelihoods[0].seed > 1)
    plan = make_plan("[grid]\ndata.likelihoods.0.seed = [1, 2, 3]\nsampler.seed = { from = 1, to = 20 }")
    assert len(checked) == 3
    assert [(stage.name, len(stage.tasks)) for stage in plan.build_stages(Path(), list(plan.tasks))] == [
        ("prepare", 2),
        ("run", 60),
    ]
    assert [stage.name for stage in plan.build_stages(Path(), ["seed=1-seed=5"])] == ["run"]


@given(st.lists(st.text(min_size=1), min_size=1, max_size=8), st.text(min_size=1).filter(str.strip))
def test_run_name_is_a_safe_and_distinct_file_name(name_parts, suffix):
    name = build_run_name([SPECIAL_CHARACTERS * 7, *name_parts])
    assert len(name.encode()) <= 200
    assert re.fullmatch(r"\w[\w.+=-]*", name)
    assert shlex.split(name) == [name]
    assert name != build_run_name([SPECIAL_CHARACTERS * 7 + suffix, *name_parts])


def test_analysis_ignores_slurm_and_rejects_a_grid(tmp_path):
    assert Analysis.from_toml(write_analysis_file(tmp_path / "a.toml", "[slurm]\nranks = 2")).names == ["ln_A_s", "n_s"]
    with pytest.raises(KnotskyError, match="Give it to `knotsky run`"):
        Analysis.from_toml(ROOT / "examples" / "planck_ladder.toml")
