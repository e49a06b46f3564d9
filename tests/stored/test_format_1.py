"""Files that 9b4bb25 wrote must keep working.

These tests use only the command line, released Python names and the stored bytes. Do not adapt them to a change in the
package: if one fails, users' files no longer work.
"""

import csv
import hashlib
import json
import os
import re
import struct
import subprocess
import sys
import tarfile
import tomllib
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest

from knotsky_hpc import Analysis, KnotskyError, Result, Samples
from knotsky_hpc.campaign.local import run_grid
from knotsky_hpc.campaign.plan import Plan
from knotsky_hpc.foundations import parallel
from knotsky_hpc.report.collect import collect

ARCHIVE_DIRECTORY = Path(__file__).with_name("format_1")
SINGLE_RUNS = ["run", "map", "cross_validation", "table", "user_functions", "user_object"]
OUTPUT = Path("out")
CHECKPOINT = OUTPUT / "checkpoint"
CHECKPOINT_FRAME = struct.Struct("<QQI")
RESTART_MESSAGE = r"(?i)(?:starting again|restart).*"
NEWER_VERSION = 99


@pytest.fixture
def extract_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def extract(name):
        with tarfile.open(ARCHIVE_DIRECTORY / f"{name}.tar.xz") as archive:
            archive.extractall(filter="data")

    return extract


def run_command(*arguments):
    environment = os.environ | {"SLURM_CONF": os.devnull}
    command = [sys.executable, "-m", "knotsky_hpc", *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600, check=False)


def run_analysis(changes=None):
    return Analysis.from_toml("analysis.toml", changes).run(OUTPUT, processes=1)


def run_campaign():
    plan = Plan.of(tomllib.loads(Path("analysis.toml").read_text()))
    return parallel.run(lambda pool: run_grid(plan, OUTPUT, pool), 1)


def start_sampling():
    """Run up to the first batch of the sampler. The limit is not part of a run's identity."""
    (OUTPUT / "result.json").unlink(missing_ok=True)
    run_analysis({"sampler.max_evaluations": 1})


def read_json(path):
    return json.loads(Path(path).read_text())


def snapshot_files(directory=OUTPUT):
    """A file that is replaced by an identical copy counts as changed."""
    return {path: (path.stat().st_ino, path.read_bytes()) for path in directory.rglob("*") if path.is_file()}


def read_evidences():
    with (OUTPUT / "evidence.csv").open(encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream))


def assert_contains(actual, expected):
    """`actual` may have more keys than `expected`, at any depth."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    else:
        assert actual == expected


@pytest.mark.parametrize("example", [*SINGLE_RUNS, "campaign"])
def test_results_and_samples_load_completely(extract_example, example):
    extract_example(example)
    result_paths = list(OUTPUT.rglob("result.json"))
    assert result_paths
    for path in result_paths:
        stored, loaded = read_json(path), Result.load(path.parent).model_dump(mode="json")
        assert_contains(loaded, stored)
        assert loaded["theory_version"] == {
            "revision": 1,
            "emulator": stored["table"]["sha256"],
            "class_version": stored["versions"]["classy"],
            "nonlinear": "power_law",
        }
        samples = Samples.load(path.parent)
        with h5py.File(path.with_name("samples.h5"), locking=False) as file:
            np.testing.assert_array_equal(samples.posterior.weights, file["posterior/weights"])
            for index, name in enumerate(file.attrs["names"]):
                np.testing.assert_array_equal(samples[name], file["posterior/values"][:, index])


@pytest.mark.parametrize("example", SINGLE_RUNS)
def test_finished_run_is_returned_and_no_file_changes(extract_example, example):
    extract_example(example)
    before = snapshot_files()
    assert run_analysis().ln_z == read_json(OUTPUT / "result.json")["ln_z"]
    assert snapshot_files() == before


def test_finished_campaign_runs_no_task_and_moves_nothing(extract_example):
    extract_example("campaign")
    manifest_path, before = OUTPUT / "campaign.json", snapshot_files()
    manifest = read_json(manifest_path)
    assert run_campaign() == {}
    assert snapshot_files() | {manifest_path: None} == before | {manifest_path: None}
    assert_contains(read_json(manifest_path), manifest)


@pytest.mark.parametrize("example", [*SINGLE_RUNS, "campaign"])
def test_collect_gives_the_same_evidences(extract_example, example):
    extract_example(example)
    stored_rows, stored_tables = read_evidences(), sorted(OUTPUT.glob("*.csv"))
    for path in stored_tables:
        path.unlink()
    collect(OUTPUT, False)
    assert all(path.exists() for path in stored_tables)
    for row, stored_row in zip(read_evidences(), stored_rows, strict=True):
        assert row["run"] == stored_row["run"]
        for column, value in stored_row.items():
            if value and "ln_z" in column:
                assert float(row[column]) == float(value)


def test_changed_user_code_does_not_get_the_stored_result(extract_example):
    extract_example("user_object")
    source = Path("bandpowers.py")
    source.write_text(source.read_text().replace("1430.0", "1530.0"))
    with pytest.raises(KnotskyError):
        run_analysis()


def test_status_reads_the_manifest_and_the_ledger(extract_example):
    extract_example("campaign")
    manifest = read_json(OUTPUT / "campaign.json")
    completed = run_command("status", OUTPUT)
    assert completed.returncode == 0, completed.stderr
    assert f"{len(manifest['runs']) + len(manifest['steps'])} finished" in completed.stdout


def test_queued_run_task_finds_its_result(extract_example):
    extract_example("campaign")
    before = snapshot_files()
    completed = run_command("task", (OUTPUT / "slurm/001/run.jsonl").absolute(), 1, "-j", 1)
    assert completed.returncode == 0, completed.stderr
    assert f"{read_json(OUTPUT / 'runs/LS_1/result.json')['ln_z']:.3f}" in completed.stdout
    assert snapshot_files() == before


def test_queued_question_task_gives_the_same_answer_or_names_what_changed(extract_example):
    extract_example("campaign")
    task_path = (OUTPUT / "slurm/001/question.jsonl").absolute()
    tasks = list(map(json.loads, task_path.read_text().splitlines()))
    line_index = next(index for index, task in enumerate(tasks) if task["document"]["question"] == "prior")
    answer_path = OUTPUT / tasks[line_index]["folder"] / "answer.json"
    stored = read_json(answer_path)
    answer_path.unlink()
    completed = run_command("task", task_path, line_index, "-j", 1)
    if completed.returncode:
        assert re.search(r"theory_version\.\w+ was|prior of \w+ was", completed.stderr)
        assert not answer_path.exists()
    else:
        assert read_json(answer_path)["ln_z"] == pytest.approx(stored["ln_z"], abs=1e-9)


def test_built_table_keeps_its_checksum(extract_example):
    extract_example("table")
    assert read_json(OUTPUT / "result.json")["table"]["sha256"] in run_command("table", "info", "table.h5").stdout


def test_map_cache_is_reused_while_the_shipped_table_is_the_same(extract_example):
    extract_example("map")
    stored_checksum, before = read_json(OUTPUT / "result.json")["table"]["sha256"], snapshot_files(OUTPUT / "cache")
    with pytest.raises(KnotskyError, match="max_evaluations"):
        start_sampling()
    after = snapshot_files(OUTPUT / "cache")
    assert before.items() <= after.items()
    assert after == before or stored_checksum not in run_command("table", "info").stdout


def encode_checkpoint_record(head):
    text = json.dumps(head).encode()
    return CHECKPOINT_FRAME.pack(len(text), 0, zlib.crc32(text)) + text


def replace_checkpoint_header(*heads):
    content = CHECKPOINT.read_bytes()
    header_size = CHECKPOINT_FRAME.size + CHECKPOINT_FRAME.unpack_from(content)[0]
    CHECKPOINT.write_bytes(b"".join(map(encode_checkpoint_record, heads)) + content[header_size:])


def hash_identity():
    identity = read_json(OUTPUT / "analysis.json")["identity"]
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()


def test_checkpoint_resumes_or_restarts_for_a_true_reason(extract_example, caplog):
    extract_example("checkpoint")
    expected, marker_seconds = read_json("expected.json"), 1e6
    # Only a resumed run inherits the CPU time of the last commit.
    CHECKPOINT.write_bytes(CHECKPOINT.read_bytes() + encode_checkpoint_record(["commit", marker_seconds]))
    run_analysis()
    result = read_json(OUTPUT / "result.json")
    is_same_theory = result["theory_version"] == {
        "revision": 1,
        "emulator": expected["table"]["sha256"],
        "class_version": expected["versions"]["classy"],
        "nonlinear": "power_law",
    }
    assert result["priors"] == expected["priors"]
    if restart := re.search(RESTART_MESSAGE, caplog.text):
        assert result["cpu_seconds"] < marker_seconds
        assert ("sampler" if is_same_theory else "theory_version") in restart[0]
        assert result["ln_z"] == pytest.approx(expected["ln_z"], abs=5 * np.hypot(result["ln_z_err"], 0.02))
    else:
        assert is_same_theory
        assert result["cpu_seconds"] > marker_seconds
        assert result["sampling"]["ln_z"] == pytest.approx(expected["sampling"]["ln_z"], abs=1e-9)
        assert result["ln_z"] == pytest.approx(expected["ln_z"], abs=5 * np.hypot(result["ln_z_err"], 0.002))
    assert not CHECKPOINT.exists()
    assert not (OUTPUT / ".claim").exists()


def test_checkpoint_with_other_resolved_priors_restarts_and_says_why(extract_example, caplog):
    """The same identity with another prior, as after a change to a default."""
    extract_example("checkpoint")
    analysis_path, marker_path = Path("analysis.toml"), OUTPUT / "analysis.json"
    analysis_path.write_text(analysis_path.read_text().replace("n_s = [0.8, 1.2]", "n_s = [0.8, 1.21]"))
    marker = read_json(marker_path)
    marker["identity"]["priors"]["n_s"] = [0.8, 1.21]
    marker_path.write_text(json.dumps(marker))
    replace_checkpoint_header(["knotsky checkpoint", 1, hash_identity()])
    with pytest.raises(KnotskyError, match="max_evaluations"):
        start_sampling()
    assert re.search(f"{RESTART_MESSAGE}(priors|theory_version|sampler)", caplog.text)


def test_checkpoint_of_another_emulator_restarts_and_says_why(extract_example, caplog):
    extract_example("checkpoint")
    expected = read_json("expected.json")
    theory_version = {"revision": 1, "emulator": "0" * 64, "class_version": "3.4.5.0", "nonlinear": "power_law"}
    conditions = {"theory_version": theory_version, "priors": expected["priors"], "sampler_revision": 1}
    replace_checkpoint_header(["knotsky checkpoint", 1, hash_identity()], ["conditions", conditions])
    with pytest.raises(KnotskyError, match="max_evaluations"):
        start_sampling()
    assert re.search(f"{RESTART_MESSAGE}theory_version", caplog.text)


def set_newer_version(path):
    if path.suffix == ".h5":
        with h5py.File(path, "r+", locking=False) as file:
            file.attrs["format_version"] = NEWER_VERSION
    elif path.name == "checkpoint":
        replace_checkpoint_header(["knotsky checkpoint", NEWER_VERSION, hash_identity()])
    elif path.name == "product.bin":
        body = json.dumps({"format_version": NEWER_VERSION}).encode() + b"\n"
        path.write_bytes(hashlib.sha256(body).digest() + body)
    else:
        record = path.read_text().splitlines()[0] if path.suffix == ".jsonl" else path.read_text()
        path.write_text(json.dumps(json.loads(record) | {"format_version": NEWER_VERSION}) + "\n")


def load_samples():
    Samples.load(OUTPUT)


def collect_report():
    """The collector reports an unreadable file, and continues with the others."""
    collect(OUTPUT, False)
    return (OUTPUT / "report.html").read_text(encoding="utf-8")


def get_status_error():
    return run_command("status", OUTPUT).stderr


def get_task_error():
    return run_command("task", (OUTPUT / "slurm/001/run.jsonl").absolute(), 0, "-j", 1).stderr


@pytest.mark.parametrize(
    ("example", "pattern", "read_file"),
    [
        ("run", "out/analysis.json", run_analysis),
        ("run", "out/analysis.json", collect_report),
        ("run", "out/result.json", run_analysis),
        ("run", "out/samples.h5", load_samples),
        ("table", "table.h5", run_analysis),
        ("checkpoint", "out/checkpoint", run_analysis),
        ("checkpoint", "out/.claim/*", run_analysis),
        ("map", "out/cache/pixels-*/product.bin", start_sampling),
        ("cross_validation", "out/cache/*/*/fit.json", start_sampling),
        ("cross_validation", "out/cross_validation.json", collect_report),
        ("campaign", "out/campaign.json", run_campaign),
        ("campaign", "out/campaign.json", collect_report),
        ("campaign", "out/runs/LS_1/analysis.json", run_campaign),
        ("campaign", "out/runs/LS_1/result.json", run_campaign),
        ("campaign", "out/runs/LS_1/result.json", collect_report),
        ("campaign", "out/questions/null-*/answer.json", collect_report),
        ("campaign", "out/slurm/jobs.json", get_status_error),
        ("campaign", "out/slurm/001/run.jsonl", get_task_error),
    ],
)
def test_newer_format_is_refused_by_name_and_left_untouched(extract_example, example, pattern, read_file):
    extract_example(example)
    path = min(Path().glob(pattern))
    set_newer_version(path)
    before = snapshot_files(Path())[path]
    try:
        message = read_file()
    except KnotskyError as error:
        message = str(error)
    assert re.search(rf"{re.escape(path.name)}.*newer", str(message))
    assert snapshot_files(Path())[path] == before
    assert not (OUTPUT / "superseded").exists()
