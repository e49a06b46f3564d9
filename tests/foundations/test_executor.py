import contextlib
import os
import resource
import signal
import struct
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest

from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.interrupts import Interrupted
from knotsky_hpc.foundations.parallel import create_serial_pool
from knotsky_hpc.foundations.progress import Progress
from knotsky_hpc.foundations.storage import journal
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class


@stored_class("Mode")
@dataclass(frozen=True)
class Mode:
    weight: Annotated[float, stored_as("weight")]
    mean: Annotated[np.ndarray, stored_as("mean")]


@stored_class("State")
@dataclass(frozen=True)
class State:
    step: Annotated[int, stored_as("step")]
    points: Annotated[np.ndarray | None, stored_as("points")] = None
    modes: Annotated[tuple[Mode, ...], stored_as("modes")] = ()
    extras: Annotated[tuple, stored_as("extras")] = ()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "checkpoint"


@pytest.fixture
def open_executor(path):
    return lambda **options: CheckpointedExecutor.open_checkpoint(create_serial_pool(), path, "LS_3", **options)


def test_values_round_trip_bit_for_bit(open_executor):
    points = np.asfortranarray(np.random.default_rng(1).normal(size=(5, 3)).astype(np.float32))
    nan = struct.unpack(">d", bytes.fromhex("fff8000000000123"))[0]
    extras = (True, None, "é\n", 2**100, -0.0, -np.inf, np.float32(0.1), np.int64(3), [1], {"a": (2,)})
    with open_executor() as executor:
        executor.save_state(
            "state", State(7, points, (Mode(nan, np.array([], dtype=bool)), Mode(0.1, points[::2, 1])), extras)
        )
    with open_executor() as executor:
        state = executor.load_state("state", State)
        assert executor.load_state("other", State) is None
    assert (state.points.tobytes("A"), state.points.strides) == (points.tobytes("A"), points.strides)
    assert struct.pack(">d", state.modes[0].weight).hex() == "fff8000000000123"
    assert (state.modes[0].mean.dtype, state.modes[1].mean.tolist()) == (bool, points[::2, 1].tolist())
    assert repr(state.extras) == repr(extras)


@pytest.mark.parametrize("value", [np.array([print]), print], ids=["object array", "function"])
def test_values_that_need_pickle_are_rejected(open_executor, value):
    with pytest.raises((TypeError, ValueError)), open_executor() as executor:
        executor.save_state("state", State(0, extras=(value,)))


def test_resumed_map_skips_completed_tasks(open_executor):
    computed, progress = [], []

    def compute_square(failing_task, x):
        if x == failing_task:
            raise ZeroDivisionError
        computed.append(x)
        return State(x * x)

    with pytest.raises(ZeroDivisionError), open_executor() as executor:
        executor.map_tasks("squares", compute_square, 3, range(5), State)
    with open_executor(on_progress=progress.append) as executor:
        assert executor.map_tasks("squares", compute_square, None, range(5), State, "squaring") == [
            State(x * x) for x in range(5)
        ]
    assert computed == [0, 1, 2, 3, 4]
    assert progress == [Progress("squaring", done, 5) for done in (3, 4, 5)]


def test_namespaces_are_isolated_and_drops_persist(open_executor):
    with open_executor(interval=0) as executor:
        for namespace in executor, executor.with_namespace("a"):
            namespace.map_tasks("round", max, 0, [1], int)
        executor.with_namespace("a").save_state("state", State(1), drop=["round"])
    with open_executor() as executor:
        assert executor.load_state("state", State) is None
        assert executor.with_namespace("a").load_state("state", State) == State(1)
        assert [
            namespace.map_tasks("round", max, 0, [2], int) for namespace in (executor, executor.with_namespace("a"))
        ] == [[1], [2]]


def test_truncated_or_corrupt_file_resumes_from_last_commit(open_executor, path, caplog):
    commit_offsets = []
    with open_executor(interval=0) as executor:
        executor.save_state("old", State(1))
        commit_offsets.append(path.stat().st_size)
        executor.save_state("new", State(2), drop=["old"])
        commit_offsets.append(path.stat().st_size)
        contents = path.read_bytes()
    for offset in range(1, len(contents), 7):
        for damaged in contents[:offset], contents[:offset] + bytes([contents[offset] ^ 1]) + contents[offset + 1 :]:
            path.write_bytes(damaged)
            caplog.clear()
            with open_executor() as executor:
                loaded = executor.load_state("old", State), executor.load_state("new", State)
                executor.discard_checkpoint()
            assert loaded == (State(1) if offset >= commit_offsets[0] else None, None)
            if len(damaged) != commit_offsets[0]:
                assert ("previous checkpoint" if offset >= commit_offsets[0] else "starting again") in caplog.text


def test_states_are_saved_after_a_corrupt_tail(open_executor, path):
    with open_executor() as executor:
        executor.save_state("first", State(1))
    path.write_bytes(path.read_bytes() + bytes(1000))
    with open_executor() as executor:
        executor.save_state("second", State(2))
    with open_executor() as executor:
        assert (executor.load_state("first", State), executor.load_state("second", State)) == (State(1), State(2))


def test_file_is_compacted_and_backup_replaces_an_empty_file(open_executor, path):
    with open_executor(interval=0) as executor:
        for step in range(20):
            executor.save_state("state", State(step, np.zeros(125_000)))
            assert path.stat().st_size < 4.2e6
    path.write_bytes(b"")
    with open_executor() as executor:
        assert executor.load_state("state", State).step >= 15
        executor.discard_checkpoint()
    assert list(path.parent.iterdir()) == []


def test_save_appends_only_the_changes(open_executor, path):
    with open_executor() as executor:
        executor.map_tasks("table", lambda _, __: np.zeros(200_000), None, range(3), np.ndarray)
    before, inode = path.read_bytes(), path.stat().st_ino
    with open_executor() as executor:
        executor.save_state("state", State(1))
    assert path.stat().st_ino == inode
    assert 0 < len(path.read_bytes().removeprefix(before)) < 1000


def test_full_disk_raises_and_preserves_last_checkpoint(open_executor, path):
    with open_executor() as executor:
        executor.save_state("state", State(1))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
    try:
        with pytest.raises(KnotskyError, match=f"Cannot write {path}"), open_executor(interval=0) as executor:
            executor.save_state("state", State(2, np.zeros(100_000)))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with open_executor() as executor:
        assert executor.load_state("state", State) == State(1)


def test_mismatched_identity_format_or_class_is_rejected(open_executor, path, monkeypatch):
    with open_executor() as executor:
        executor.save_state("state", State(1))
    before = path.read_bytes()
    with (
        pytest.raises(KnotskyError, match="holds another analysis"),
        CheckpointedExecutor.open_checkpoint(create_serial_pool(), path, "LS_4"),
    ):
        pass
    assert path.read_bytes() == before
    with pytest.raises(KnotskyError, match="does not fit"), open_executor() as executor:
        executor.load_state("state", Mode)
    monkeypatch.setattr(journal, "JOURNAL_FORMAT_VERSION", journal.JOURNAL_FORMAT_VERSION + 1)
    with pytest.raises(KnotskyError, match="another version"), open_executor():
        pass


def test_cpu_time_accumulates_over_resumes_but_not_over_executors_on_one_pool(path, monkeypatch):
    def run_job(pool, file, seconds):
        with CheckpointedExecutor.open_checkpoint(pool, file, "LS_3") as executor:
            executor.save_state("state", State(1))
            monkeypatch.setattr(pool, "get_cpu_seconds", lambda: seconds)
            return executor.get_cpu_seconds()

    pool = create_serial_pool()
    assert run_job(create_serial_pool(), path, 10) == 10
    assert run_job(pool, path, 5) == 15
    assert run_job(pool, path.with_name("b"), 7) == 2


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM, signal.SIGINT])
def test_suppressed_and_repeated_signal_still_checkpoints_and_stops(open_executor, number):
    def save_states(executor):
        for step in range(1, 4):
            executor.save_state("state", State(step))
            for _ in range(2):
                with contextlib.suppress(BaseException):
                    os.kill(os.getpid(), number)

    with pytest.raises(Interrupted, match=number.name), open_executor() as executor:
        save_states(executor)
    with open_executor() as executor:
        assert executor.load_state("state", State) == State(2)


def send_usr1(runner, process):
    # Slurm signals every process of a local job. An MPI launcher forwards the signal.
    for _ in range(2):
        (os.killpg if runner.launcher == "local" else os.kill)(process.pid, signal.SIGUSR1)


def test_signalled_job_checkpoints_immediately_and_resumes_on_one_process(runner, path):
    process = runner.start_script("""
        parallel.catch_signals()
        from knotsky_hpc.foundations.executor import CheckpointedExecutor

        def run_task(_, x):
            time.sleep(100 * (x == 3))
            return x * x

        def main(pool):
            def record_progress(state):
                if state.completed == 3:
                    Path("ready").touch()
            path = Path("checkpoint")
            with CheckpointedExecutor.open_checkpoint(pool, path, "LS_3", on_progress=record_progress) as executor:
                executor.map_tasks("squares", run_task, None, range(3), int)
                executor.map_tasks("squares", run_task, None, range(4), int, "squaring")

        try:
            parallel.run(main, 2)
        except Interrupted:
            sys.exit(75)
    """)
    runner.wait_until((runner.directory / "ready").exists)
    send_usr1(runner, process)
    completed = runner.wait_for_exit(process)
    assert completed.returncode == 75, completed.stderr
    assert "Traceback" not in completed.stderr
    with CheckpointedExecutor.open_checkpoint(create_serial_pool(), path, "LS_3") as executor:
        assert executor.map_tasks("squares", lambda _, __: -1, None, range(4), int) == [0, 1, 4, -1]


def test_executors_inside_tasks_each_checkpoint_on_a_signal(runner):
    process = runner.start_script("""
        from knotsky_hpc.foundations.executor import CheckpointedExecutor

        def run_analysis(_, name):
            with CheckpointedExecutor.open_checkpoint(parallel.create_serial_pool(), Path(name), "LS_3") as executor:
                executor.save_state("name", name)
                Path(f"ready-{name}").touch()
                time.sleep(100)

        parallel.run(lambda pool: list(pool.map(run_analysis, None, "ab")), 2)
    """)
    runner.wait_until(lambda: len(list(runner.directory.glob("ready-*"))) == 2)
    process.send_signal(signal.SIGUSR1)
    assert runner.wait_for_exit(process).stderr.count("Stopped by SIGUSR1.") == 1
    for name in "ab":
        with CheckpointedExecutor.open_checkpoint(create_serial_pool(), runner.directory / name, "LS_3") as executor:
            assert executor.load_state("name", str) == name
