import os
import shutil
import tempfile
from pathlib import Path

import pytest

from knotsky_hpc.foundations import caches


@pytest.fixture
def node_environment(tmp_path):
    """The environment of a compute node whose home directory is not writable, even by root."""
    (tmp_path / "scratch").mkdir()
    names = "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "MPLCONFIGDIR", "NUMBA_CACHE_DIR"
    return dict.fromkeys(names, "") | {"HOME": os.devnull, "TMPDIR": str(tmp_path / "scratch")}


def test_ranks_use_scratch_cache_when_home_and_package_are_read_only(python, node_environment, tmp_path):
    package = tmp_path / "package"
    package.mkdir()
    (package / "__pycache__").touch()  # A file at this path blocks the cache directory even for root.
    shutil.copy(caches.__file__, package)
    (package / "script.py").write_text("""
import caches
caches.configure_cache_directories()
import matplotlib, numba

@numba.njit(cache=True)
def double(x):
    return 2 * x

assert double(2) == 4
print(matplotlib.get_cachedir())
""")
    completed = python(package / "script.py", ranks=2, env=node_environment)
    assert (completed.returncode, completed.stderr) == (0, "")
    assert completed.stdout.count(node_environment["TMPDIR"]) == 2
    assert list((tmp_path / "scratch").rglob("*double*.nbi"))


def test_writable_home_sets_no_variables(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path)})
    caches.configure_cache_directories()
    assert os.environ == {"HOME": str(tmp_path)}


def test_world_writable_scratch_directory_is_not_used(monkeypatch, node_environment):
    shared_directory = Path(node_environment["TMPDIR"]) / f"knotsky-cache-{os.getuid()}"
    shared_directory.mkdir()
    shared_directory.chmod(0o777)
    monkeypatch.setattr(os, "environ", node_environment)
    monkeypatch.setattr(tempfile, "tempdir", node_environment["TMPDIR"])
    caches.configure_cache_directories()
    assert Path(node_environment["MPLCONFIGDIR"]).parent.stat().st_mode & 0o777 == 0o700
