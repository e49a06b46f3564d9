"""Run directories after a change of the analysis file, and their statuses."""

import shutil

import pytest
from tiny_run import make_document, read_reproducible_outputs

from knotsky_hpc import KnotskyError
from knotsky_hpc.campaign.directories import apply_moves, lock_campaign, plan_moves
from knotsky_hpc.campaign.manifest import Manifest
from knotsky_hpc.campaign.plan import Plan
from knotsky_hpc.campaign.state import RunStatus, read_run_state
from knotsky_hpc.foundations.storage.locks import lock_directory

SPECTRA = {"model.spectrum": ["power_law"]}


def update_campaign(directory, grid, changes=None):
    """Apply a grid to `directory`, and return the names of its unfinished runs."""
    manifest = Plan.of(make_document(grid=grid), changes=changes).manifest
    with lock_campaign(directory):
        apply_moves(directory, manifest, moves := plan_moves(directory, manifest))
    return moves.unfinished_runs


def read_statuses(directory):
    return [read_run_state(directory, run).status for run in Manifest.load_from_directory(directory).runs]


@pytest.fixture
def finished_run(tmp_path, tiny_result):
    assert update_campaign(tmp_path, SPECTRA) == ["power_law"]
    return shutil.copytree(tiny_result, tmp_path / "runs" / "power_law")


def test_only_an_added_model_is_unfinished(tmp_path, finished_run):
    assert update_campaign(tmp_path, {"model.spectrum": ["LS_0", "power_law"]}) == ["LS_0"]
    assert read_statuses(tmp_path) == [RunStatus.NOT_STARTED, RunStatus.FINISHED]


def test_changed_setting_supersedes_the_result_and_reverting_restores_it(tmp_path, finished_run, tiny_result):
    assert update_campaign(tmp_path, SPECTRA, {"priors.h": 0.7}) == ["power_law"]
    assert not finished_run.exists()
    (kept,) = (tmp_path / "superseded").iterdir()
    assert read_reproducible_outputs(kept) == read_reproducible_outputs(tiny_result)
    assert update_campaign(tmp_path, SPECTRA) == []
    assert read_reproducible_outputs(finished_run) == read_reproducible_outputs(tiny_result)


def test_result_is_reused_under_a_new_name(tmp_path, finished_run):
    assert update_campaign(tmp_path, SPECTRA | {"sampler.seed": [2, 1]}) == ["power_law-seed=2"]
    swapped = [{"label": "power_law-seed=1", "sampler.seed": 2}, {"label": "other", "sampler.seed": 1}]
    assert update_campaign(tmp_path, {"seeds": swapped}) == ["power_law-seed=1"]
    assert read_statuses(tmp_path) == [RunStatus.NOT_STARTED, RunStatus.FINISHED]


def test_resource_limits_do_not_invalidate_a_result(tmp_path, finished_run):
    assert update_campaign(tmp_path, SPECTRA, {"sampler.max_evaluations": 10**12, "slurm.ranks": 4}) == []


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("result.json", lambda text: text[:100]),
        ("analysis.json", lambda text: ""),
        ("analysis.json", lambda text: text.replace("0.673", "0.7")),
    ],
)
def test_damaged_or_mismatched_result_is_superseded_and_kept(tmp_path, finished_run, name, damage):
    (finished_run / name).write_text(damage((finished_run / name).read_text()))
    assert read_statuses(tmp_path) == [RunStatus.DAMAGED]
    assert update_campaign(tmp_path, SPECTRA) == ["power_law"]
    assert read_statuses(tmp_path) == [RunStatus.NOT_STARTED]
    assert len(list(tmp_path.glob("superseded/*/chain.txt"))) == 1


def test_running_run_is_reported_and_not_moved(tmp_path, finished_run):
    (finished_run / "result.json").unlink()
    with lock_directory(finished_run):
        assert read_statuses(tmp_path) == [RunStatus.RUNNING]
        with pytest.raises(KnotskyError, match="is in use"):
            update_campaign(tmp_path, SPECTRA, {"priors.h": 0.7})
    assert read_statuses(tmp_path) == [RunStatus.STOPPED]


def test_grid_rejects_the_directory_of_a_single_run(tiny_result):
    assert read_statuses(tiny_result) == [RunStatus.FINISHED]
    with pytest.raises(KnotskyError, match="holds a single run"):
        update_campaign(tiny_result, SPECTRA)


@pytest.mark.parametrize(
    ("text", "message"), [(None, "has no campaign.json"), ("{", "damaged"), ('{"format_version": 2}', "newer")]
)
def test_unreadable_manifest_error_names_the_cause(tmp_path, text, message):
    if text:
        (tmp_path / "campaign.json").write_text(text)
    with pytest.raises(KnotskyError, match=message):
        Manifest.load_from_directory(tmp_path)
