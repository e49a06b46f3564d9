"""submit, status and cancel against a real Slurm."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from slurm_cluster import PARTITION
from tiny_run import ROOT, SPECIAL_CHARACTERS, TINY_ANALYSIS, read_reproducible_outputs, write_analysis_file

pytestmark = pytest.mark.full

SRUN = '[slurm]\nranks = 2\nlauncher = "srun --mpi=pmi2"\n'


@pytest.fixture
def run_knotsky(knotsky, slurm):
    def run_command(*arguments, **options):
        process = knotsky(*arguments, env=slurm.env, **options)
        assert process.returncode == 0, process.stderr
        return process.stdout

    return run_command


def has_verification_progress(log, times=1):
    """Return whether at least `times` starts of the job have logged progress in verification."""
    return log.exists() and len(re.findall(r"clik\n.*clik, \d+%", log.read_text())) >= times


def test_grid_is_split_throttled_and_collected_despite_failures(knotsky, run_knotsky, slurm, tmp_path, tiny_result):
    work_directory, label = tmp_path / SPECIAL_CHARACTERS, (SPECIAL_CHARACTERS * 7)[:200]
    cases = [f"{{ label = {json.dumps(label)} }}"]
    cases += [f'{{ label = "short{n}", sampler.seed = {n}, sampler.max_evaluations = 1 }}' for n in range(2, 6)]
    cluster = f'partition = "{PARTITION}"\ntime = 00:20:00\nmemory = "2 GB"\nthrottle = 2\noptions = ["--hold"]'
    text = f"[grid]\ncase = [{', '.join(cases)}]\n[slurm]\n{cluster}\nsetup = ['echo set up', 'cd /']"
    file, out = write_analysis_file(work_directory / "grid.toml", text), work_directory / label
    submit = "submit", "grid.toml", "-o", label

    assert "Submitted 5 of 5" in run_knotsky(*submit, cwd=work_directory)
    jobs = slurm.run_command("squeue", "-h", "-S", "i", "-o", "%A %K %l %m").split("\n")[:-1]
    assert [job.split(" ", 1)[1] for job in jobs] == ["0-3%2 20:00 2G", "0%2 20:00 2G", "N/A 20:00 2G"]
    assert "5 queued" in run_knotsky("status", out)
    assert "Submitted 0 of 5 runs; 0 finished, 5 already queued" in run_knotsky(*submit, cwd=work_directory)
    changed = knotsky(*submit, "--set", "priors.h=0.7", cwd=work_directory, env=slurm.env)
    assert "still in the queue" in changed.stderr

    file.write_text("The jobs do not read this.")
    slurm.run_command("scontrol", "release", ",".join(job.split()[0] for job in jobs))
    slurm.wait_for_empty_queue(600)
    (finished,) = out.glob("runs/*/result.json")
    assert read_reproducible_outputs(finished.parent) == read_reproducible_outputs(tiny_result)
    assert finished.parent.name in (out / "evidence.csv").read_text()
    status = run_knotsky("status", out)
    assert status.endswith("1 finished, 4 failed.\n")
    log = Path(re.findall("log: (.*)", status)[-1])
    assert log == out / "slurm/001/run-1_0.log"
    assert re.match("set up\n.*short5.*max_evaluations", log.read_text(), re.DOTALL)

    write_analysis_file(file, text)
    assert "Submitted 4 of 5 runs; 1 finished" in run_knotsky(*submit, cwd=work_directory)
    slurm.run_command("scancel", json.loads((out / "slurm/jobs.json").read_text())["collector"])
    assert "Submitted 0 of 5" in run_knotsky(*submit, cwd=work_directory)
    assert "The report comes from job" in run_knotsky("status", out)
    assert "Jobs cancelled: 5" in run_knotsky("cancel", out)
    assert not slurm.run_command("squeue", "-h")


def test_shared_map_is_prepared_once_before_the_runs(run_knotsky, slurm, tmp_path):
    sky = '{ name = "simulated_map", nside = 32, beam = 120, lmin = 31, lmax = 60, galactic_cut = 40 }'
    changes = f"--set=data.likelihoods=[{sky}]", "--set=sampler.max_evaluations=1"
    file, out = write_analysis_file(tmp_path / "grid.toml", "[grid]\nsampler.seed = [1, 2]"), tmp_path / "out"
    run_knotsky("submit", file, "-o", out, *changes)
    slurm.wait_until((out / "slurm/001/run-0_0.log").exists)
    prepared = {path: path.stat().st_mtime_ns for path in out.glob("cache/*/*")}
    slurm.wait_until(lambda: len(list(out.glob("runs/*/failure.json"))) == 2)
    assert run_knotsky("status", out).count("max_evaluations") == 2
    assert [log.name for log in out.glob("slurm/001/prepare*.log")] == ["prepare-0_0.log"]
    assert prepared
    assert {path: path.stat().st_mtime_ns for path in out.glob("cache/*/*")} == prepared


def test_job_near_its_time_limit_requeues_only_itself_and_resumes(run_knotsky, slurm, tmp_path):
    cases = '[{ label = "short", sampler.max_evaluations = 1 }, { label = "long", verification.pilot = 2000 }]'
    file = write_analysis_file(tmp_path / "grid.toml", f"[grid]\ncase = {cases}\n{SRUN}time = 30")
    out = tmp_path / "out"
    run_knotsky("submit", file, "-o", out, "--set", "verification.max_draws=5000")
    log, other = out / "slurm/001/run-0_1.log", out / "slurm/001/run-0_0.log"
    slurm.wait_until(lambda: has_verification_progress(log) and "failed" in run_knotsky("status", out))
    job = json.loads((out / "slurm/jobs.json").read_text())["jobs"]["long"]["number"]
    slurm.run_command("scontrol", "update", f"JobId={job}", "EndTime=now+80")
    slurm.wait_until(lambda: "goes back into the queue" in log.read_text())
    slurm.wait_until(lambda: slurm.run_command("squeue", "-h", "-j", job, "-o", "%T") == "PENDING\n")
    slurm.run_command("scontrol", "update", f"JobId={job}", "TimeLimit=30")
    slurm.wait_until(lambda: has_verification_progress(log, times=2))
    assert "nested sampling" not in log.read_text().partition("goes back into the queue")[2]
    assert other.read_text().count("max_evaluations") == 1
    assert not (out / "report.html").exists()


@pytest.mark.parametrize("cluster", [SRUN, "[slurm]\nranks = 2"], ids=["srun", "no MPI"])
def test_cancelled_job_resumes_to_the_same_result(run_knotsky, slurm, tmp_path, tiny_result, cluster):
    # The last set-up line keeps the timer from saving, so only the signal can.
    file = write_analysis_file(tmp_path / "one.toml", cluster + "\nsetup = 'export KNOTSKY_CHECKPOINT_SECONDS=1e6'")
    out = tmp_path / "out"
    run_knotsky("submit", file, "-o", out)
    log = out / "slurm/001/run-0_0.log"
    slurm.wait_until(lambda: log.exists() and "verifying" in log.read_text())
    assert "Jobs cancelled: 2" in run_knotsky("cancel", out)
    assert (out / "checkpoint").exists(), log.read_text()
    assert "1 stopped" in run_knotsky("status", out)
    run_knotsky("submit", file, "-o", out, "--set", "slurm.ranks=1", "--set", "slurm.launcher=[]")
    slurm.wait_for_empty_queue()
    assert "nested sampling" not in (out / "slurm/002/run-0_0.log").read_text()
    assert read_reproducible_outputs(out) == read_reproducible_outputs(tiny_result)
    assert (out / "report.html").exists()


@pytest.mark.parametrize(
    ("cluster", "cause"),
    [("setup = 'modules load python'", "modules: command not found"), ("ranks = 2\nlauncher = 'srun'", "--mpi=pmi2")],
)
def test_status_reports_a_job_that_failed_before_its_run(run_knotsky, slurm, tmp_path, cluster, cause):
    run_knotsky("submit", write_analysis_file(tmp_path / "one.toml", f"[slurm]\n{cluster}"), "-o", tmp_path / "out")
    slurm.wait_until((tmp_path / "out/slurm/001/run-0_0.exit").exists)
    run_knotsky("cancel", tmp_path / "out")
    status = run_knotsky("status", tmp_path / "out")
    assert cause in status
    assert status.endswith("1 failed.\n")


@pytest.mark.parametrize(
    ("change", "cause"),
    [("slurm.partition=none", "sbatch failed: .*invalid partition"), ("data.likelihoods=planck2018.lite_TT", "fetch")],
)
def test_nothing_is_queued_for_an_invalid_partition_or_missing_data(knotsky, slurm, tmp_path, change, cause):
    process = knotsky(
        "submit", TINY_ANALYSIS, "-o", tmp_path / "out", "--set", change, env=slurm.env | {"KNOTSKY_DATA": tmp_path}
    )
    assert process.returncode == 1
    assert re.search(cause, process.stderr)
    assert not slurm.run_command("squeue", "-h")


def test_one_job_script_requeues_and_finishes(slurm, tmp_path, tiny_result):
    log, path = tmp_path / "log", f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    options = "--parsable", "--ntasks=2", f"--output={log}", f"--export=ALL,PATH={path}"
    job = slurm.run_command("sbatch", *options, ROOT / "slurm/one_job.sbatch", TINY_ANALYSIS, tmp_path / "out").strip()
    slurm.wait_until(lambda: log.exists() and "verifying" in log.read_text())
    slurm.run_command("scancel", "--batch", "--signal=USR1", job)
    slurm.wait_for_empty_queue()
    assert "Stopped." in log.read_text()
    assert read_reproducible_outputs(tmp_path / "out") == read_reproducible_outputs(tiny_result)
