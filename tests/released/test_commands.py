"""The commands, flags, exit codes, environment variables, make targets and paths of version 0.1.0."""

import os
import signal
import subprocess
import sys
import time
from importlib.metadata import entry_points
from pathlib import Path

import pytest

from knotsky_hpc import Analysis, KnotskyError

ROOT = Path(__file__).parents[2]
MODEL = '[model]\nspectrum = "power_law"\n'
COMMAND_LINES = """
demo -o out --output out -j 1 --processes 1
run a.toml -o out --output out -j 1 --processes 1 --set sampler.seed=2
submit a.toml -o out --output out --set sampler.seed=2 --dry-run
task tasks.jsonl 0 -j 1 --processes 1
status out
cancel out
collect out --figures --no-figures
evaluate a.toml h=0.68 --set sampler.seed=2 --json
simulate a.toml -o sky.fits --output sky.fits --set nside=256
doctor
data fetch wmap5.TT --url mirror
data verify wmap5.TT
table build -o t.h5 --output t.h5 --for a.toml --lmax 9000 --bb --whole-prior -j 1 --processes 1
table info t.h5
table check t.h5 --cosmologies 2 -j 1 --processes 1
""".strip().splitlines()
PATHS = """
    setup.py README.md requirements.lock slurm/one_job.sbatch slurm/array.sbatch.j2 slurm/collect.sbatch.j2
    slurm/setup.sh.j2 containers/knotsky.def containers/build-without-registry containers/first_run.toml
"""


@pytest.mark.parametrize("line", COMMAND_LINES)
def test_command_has_its_flags(run_command, line):
    """The parser rejects an unknown command or flag before it acts on --help."""
    assert f"knotsky {line.split()[0]}" in run_command(*line.split(), "--help")


def test_unknown_flag_exits_with_2(run_command):
    assert "--no-such-flag" in run_command("run", "--no-such-flag", "--help", exit_code=2)


def test_error_exits_with_1(run_command, tmp_path):
    assert str(tmp_path) in run_command("status", tmp_path, exit_code=1)


def test_version_is_printed(run_command):
    assert run_command("--version").startswith("knotsky ")


def test_console_script_is_installed():
    (script,) = entry_points(group="console_scripts", name="knotsky")
    assert callable(script.load())


@pytest.mark.parametrize("target", ["demo", "test", "test-full", "test-container", "lint", "lock"])
def test_make_target_has_a_recipe(target):
    """Under --question, make runs nothing, and exits with 1 for a phony target with a recipe."""
    assert subprocess.run(["make", "--question", target], cwd=ROOT, capture_output=True, check=False).returncode == 1


def test_paths_exist():
    examples = Path(__file__).with_name("frozen").glob("examples/*")
    paths = [*PATHS.split(), *(f"examples/{path.name.removesuffix('.txt')}" for path in examples)]
    assert [path for path in paths if not (ROOT / path).is_file()] == []


def test_checkpoint_interval_is_read_from_the_environment(monkeypatch, user_directory):
    monkeypatch.setenv("KNOTSKY_CHECKPOINT_SECONDS", "often")
    likelihood = {"name": "python", "function": "my_data:ln_l", "spectra": ["TT"], "lmax": 300}
    document = {"model": {"spectrum": "power_law"}, "data": {"likelihoods": [likelihood]}, "priors": {"gain": 1.0}}
    with pytest.raises(KnotskyError, match="KNOTSKY_CHECKPOINT_SECONDS"):
        Analysis(document).run("out", processes=1)


@pytest.mark.full
def test_signal_exits_with_75_and_leaves_a_checkpoint(small_analysis, tmp_path):
    (tmp_path / "a.toml").write_text(MODEL + small_analysis)
    command = [sys.executable, "-m", "knotsky_hpc", "run", "a.toml", "-o", "out", "-j", "1"]
    checkpoint, deadline = tmp_path / "out/checkpoint", time.monotonic() + 600
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"KNOTSKY_CHECKPOINT_SECONDS": "0.01"}) as process:
        while process.poll() is None and not checkpoint.exists() and time.monotonic() < deadline:
            time.sleep(0.02)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 75
    assert checkpoint.exists()


@pytest.mark.full
def test_doctor_exits_with_1_for_a_wrong_multinest_prefix(run_command, tmp_path):
    variables = {"KNOTSKY_MULTINEST": str(tmp_path), "KNOTSKY_DATA": str(tmp_path), "LD_LIBRARY_PATH": ""}
    lines = run_command("doctor", exit_code=1, variables=variables).splitlines()
    assert ["FAULT", "MultiNest"] in [line.split()[:2] for line in lines]


@pytest.mark.full
def test_data_verify_exits_with_1_for_missing_data(run_command, tmp_path):
    assert "wmap5.TT" in run_command(
        "data", "verify", "wmap5.TT", exit_code=1, variables={"KNOTSKY_DATA": str(tmp_path)}
    )
