"""`knotsky run` on a grid, and the related commands that need no Slurm."""

import csv
import json
import shutil

from tiny_run import SPECIAL_CHARACTERS, make_document, read_reproducible_outputs, write_analysis_file

from knotsky_hpc.campaign.local import run_grid
from knotsky_hpc.campaign.plan import Plan
from knotsky_hpc.foundations import parallel

LABEL = (SPECIAL_CHARACTERS * 7)[:200]
FAILING_CASE = {"label": "short", "sampler.seed": 2, "sampler.max_evaluations": 1}


def test_grid_continues_after_failure_and_resubmits_only_unfinished_runs(knotsky, tmp_path, tiny_result):
    directory = tmp_path / SPECIAL_CHARACTERS
    grid = "[[grid.case]]\nlabel = 'short'\nsampler.seed = 2\nsampler.max_evaluations = 1\n[[grid.case]]\nlabel = "
    analysis_path, output_directory = (
        write_analysis_file(directory / "grid.toml", grid + json.dumps(LABEL)),
        directory / LABEL,
    )
    # CLASS reads P(k) through a shell, from a file under TMPDIR.
    process = knotsky("run", analysis_path, "-o", output_directory, "-j", 1, env={"TMPDIR": directory})
    assert process.returncode == 1
    assert "1 of 2 runs failed" in process.stderr
    assert "Traceback" not in process.stderr
    (result_path,) = output_directory.glob("runs/*/result.json")
    assert read_reproducible_outputs(result_path.parent) == read_reproducible_outputs(tiny_result)
    with (output_directory / "evidence.csv").open(encoding="utf-8-sig") as table:
        assert [row["run"] for row in csv.DictReader(table) if row["ln_z"]] == [result_path.parent.name]

    status = knotsky("status", output_directory).stdout
    assert "max_evaluations" in status
    assert f"log: {output_directory}/runs/short/error.log" in status
    assert status.endswith("1 finished, 1 failed.\n")

    before = sorted(output_directory.rglob("*"))
    dry_run = knotsky("submit", analysis_path, "-o", output_directory, "--dry-run")
    assert "Would submit 1 of 2 runs; 1 finished" in dry_run.stdout
    assert sorted(output_directory.rglob("*")) == before


def test_the_last_run_moves_to_all_processes_and_gives_the_same_result(tmp_path, tiny_result):
    def record_start(name, is_exclusive):
        from contextlib import nullcontext

        with (tmp_path / "starts").open("a") as starts:
            print(name, "on all" if is_exclusive else "on one", file=starts)
        return nullcontext(lambda progress: None)

    plan = Plan.of(make_document(grid={"case": [{"label": "good"}, FAILING_CASE]}))
    failures = parallel.run(lambda pool: run_grid(plan, tmp_path / "out", pool, record_start), processes=2)
    assert list(failures) == ["short"]
    assert sorted((tmp_path / "starts").read_text().splitlines()) == ["good on all", "good on one", "short on one"]
    assert read_reproducible_outputs(tmp_path / "out/runs/good") == read_reproducible_outputs(tiny_result)


def test_a_finished_run_is_not_touched(tmp_path, tiny_result):
    run = shutil.copytree(tiny_result, tmp_path / "runs" / "good")
    before = {path: path.stat().st_mtime_ns for path in (run, *run.iterdir())}
    plan = Plan.of(make_document(grid={"case": [{"label": "good"}, FAILING_CASE]}))
    assert list(run_grid(plan, tmp_path, parallel.create_serial_pool())) == ["short"]
    assert {path: path.stat().st_mtime_ns for path in (run, *run.iterdir())} == before


def test_status_loads_no_numerical_library(python, tiny_result):
    process = python("-X", "importtime", "-m", "knotsky_hpc", "status", tiny_result)
    assert "1 finished" in process.stdout
    loaded = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "scipy", "numba", "matplotlib", "jinja2", "mpi4py"}
