import json
import os
import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.storage import locks
from knotsky_hpc.foundations.storage.atomic import write_atomically
from knotsky_hpc.foundations.storage.locks import lock_directory


@pytest.mark.parametrize("runner", ["local"], indirect=True)
def test_lock_names_its_owner_and_is_stale_once_the_owner_is_killed(runner):
    owner = runner.start_script("""
        from knotsky_hpc.foundations.storage.atomic import write_atomically
        from knotsky_hpc.foundations.storage.locks import lock_directory
        with lock_directory(Path("out")), write_atomically(Path("out/result.json")) as temporary:
            temporary.touch()
            write_line("locked")
            time.sleep(100)
    """)
    owner.stdout.readline()
    directory = runner.directory / "out"
    with pytest.raises(KnotskyError, match=f"process {owner.pid} on {socket.gethostname()}"), lock_directory(directory):
        pass
    owner.kill()
    os.waitid(os.P_PID, owner.pid, os.WEXITED | os.WNOWAIT)  # The process is now a zombie.
    with lock_directory(directory):
        pass
    assert list(directory.iterdir()) == []


def write_lock_token(directory, age_seconds=0.0, **changes):
    with lock_directory(directory):
        (token,) = (directory / locks.LOCK_NAME).iterdir()
        owner = json.loads(token.read_text()) | changes
    token.parent.mkdir()
    token.write_text(json.dumps(owner))
    os.utime(token, (time.time() - age_seconds,) * 2)


def test_lock_of_another_host_is_valid_before_the_timeout(tmp_path):
    write_lock_token(tmp_path, age_seconds=locks.LOCK_TIMEOUT_SECONDS / 2, host="node7")
    with pytest.raises(KnotskyError, match="on node7"), lock_directory(tmp_path):
        pass


@pytest.mark.parametrize(
    "token_changes",
    [{"host": "node7", "age_seconds": 2 * locks.LOCK_TIMEOUT_SECONDS}, {"birth": "1"}],
    ids=["heartbeat timeout", "reused pid"],
)
def test_exactly_one_contender_takes_over_a_stale_lock(tmp_path, token_changes):
    def try_lock(_):
        barrier.wait()
        try:
            with lock_directory(tmp_path):
                barrier.wait()
        except KnotskyError:
            barrier.wait()
            return False
        return True

    barrier = Barrier(8, timeout=20)
    for _ in range(10):
        write_lock_token(tmp_path, **token_changes)
        with ThreadPoolExecutor(8) as threads:
            assert sum(threads.map(try_lock, range(8))) == 1


def test_lock_owner_updates_heartbeat(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.01)
    with lock_directory(tmp_path):
        (token,) = (tmp_path / locks.LOCK_NAME).iterdir()
        os.utime(token, (0, 0))
        time.sleep(0.3)
        assert token.stat().st_mtime > time.time() - 60


def test_write_fails_after_the_lock_is_lost(tmp_path):
    with lock_directory(tmp_path):
        shutil.rmtree(tmp_path / locks.LOCK_NAME)
        with pytest.raises(KnotskyError, match="taken over"), write_atomically(tmp_path / "result.json") as temporary:
            temporary.touch()
