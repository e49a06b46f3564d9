"""Fixtures for every layer's tests."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from slurm_cluster import start_private_slurm
from tiny_run import TINY_ANALYSIS

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data_root() -> Path:
    """The directory of real data, for tests marked `full`."""
    root = os.environ.get("KNOTSKY_DATA")
    if not root or not Path(root).is_dir():
        pytest.fail("This test needs the real data: set KNOTSKY_DATA to their directory.", pytrace=False)
    return Path(root).resolve()


@pytest.fixture(scope="session")
def python():
    """Runs Python with the given arguments, under this environment's mpiexec if `ranks` is given."""

    def run_python(*args, ranks=None, env=None, cwd=None, timeout=600) -> subprocess.CompletedProcess[str]:
        launcher = [] if ranks is None else [Path(sys.executable).with_name("mpiexec"), "-n", ranks]
        command = [str(argument) for argument in (*launcher, sys.executable, *args)]
        environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
        return subprocess.run(
            command,
            env=environment,
            cwd=cwd,
            timeout=timeout,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )

    return run_python


@pytest.fixture(scope="session")
def knotsky(python):
    """Runs the real command: knotsky(*args, ranks=None, env=None, cwd=None, timeout=600). `env` adds variables."""
    return lambda *args, **options: python("-m", "knotsky_hpc", *args, **options)


@pytest.fixture(scope="session")
def tiny_result(tmp_path_factory) -> Path:
    """The output directory of benchmarks/tiny.toml, run uninterrupted on one process. Copy it before changing it."""
    from knotsky_hpc import Analysis

    directory = tmp_path_factory.mktemp("tiny")
    Analysis.from_toml(TINY_ANALYSIS).run(directory, processes=1)
    return directory


@pytest.fixture(scope="session")
def slurm_daemons():
    with start_private_slurm() as cluster:
        yield cluster


@pytest.fixture
def slurm(slurm_daemons):
    """A private Slurm with an empty queue, for tests marked `full`: knotsky("submit", ..., env=slurm.env)."""
    yield slurm_daemons
    slurm_daemons.cancel_all_jobs()


@pytest.fixture(scope="session", autouse=True)
def isolate_slurm():
    """Without the fixture `slurm`, Slurm's commands fail at once instead of reaching the user's cluster."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_"))]:
            patch.delenv(name)
        patch.setenv("SLURM_CONF", os.devnull)
        yield


@pytest.fixture(scope="session")
def make_mock_analysis():
    """A factory of analyses of a small mock sky. The cosmology is fixed unless `priors` frees it."""
    from knotsky_hpc import Analysis
    from knotsky_hpc.datasets.truth import PLANCK_BEST_FIT

    def make_analysis(spectrum="LS_1", priors=None, **sections):
        fixed = {name: PLANCK_BEST_FIT[name] for name in ("omega_b", "omega_cdm", "h", "tau")}
        return Analysis(
            {
                "model": {"spectrum": spectrum},
                "data": {"likelihoods": [{"name": "mock", "spectra": "TT", "lmax": 500}]},
                "priors": fixed | (priors or {}),
                "sampler": {"live_points": 256},
                "verification": {"pilot": 6},
                **sections,
            }
        )

    return make_analysis


@pytest.fixture
def class_runs(monkeypatch):
    """The cosmology of each CLASS run for spectra during the test, which starts with no cached solve."""
    from knotsky_hpc.theory import reusing_backend
    from knotsky_hpc.theory.class_backend import ClassBackend

    cosmologies, run_class = [], ClassBackend.run_class

    def record_run(self, cosmology, *arguments, **options):
        cosmologies.append(cosmology)
        return run_class(self, cosmology, *arguments, **options)

    monkeypatch.setattr(ClassBackend, "run_class", record_run)
    reusing_backend._solve_cached.cache_clear()
    return cosmologies
