import os
import signal
import subprocess
import time
from pathlib import Path

import numpy  # noqa: F401, ICN001  Loads the BLAS whose threads are counted.
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.errors import KnotskyError

OPEN_MPI = pytest.param("openmpi", marks=pytest.mark.full)
under_mpi = pytest.mark.parametrize("runner", ["mpich", OPEN_MPI], indirect=True)
locally = pytest.mark.parametrize("runner", ["local"], indirect=True)


def test_map_preserves_order_and_every_rank_returns_the_result(runner):
    completed = runner.run_script(
        """
        def compute_power(exponent, x):
            time.sleep(0.02 * (x % 3))
            return x**exponent, os.getpid(), bytes(300_000)

        def main(pool):
            next(pool.map(compute_power, 5, range(9)))  # Abandoned with tasks pending.
            outer = pool.map(compute_power, 1, range(4))
            nested = [(x, [y for y, *_ in pool.map(compute_power, 1, range(x))]) for x, *_ in outer]
            assert nested == [(x, list(range(x))) for x in range(4)]
            assert list(pool.map(compute_power, 1, [])) == []
            values, pids, _ = zip(*pool.map(compute_power, 2, range(7)))
            next(pool.map(compute_power, 5, range(9)))
            return values, len(set(pids)), pool.size

        write_line(parallel.run(main, 3), parallel.run(lambda pool: list(pool.map(pow, 2, range(5))), 3))
        """,
        ranks=3,
    )
    line = "((0, 1, 4, 9, 16, 25, 36), 3, 3) [1, 2, 4, 8, 16]\n"
    assert (completed.returncode, completed.stdout) == (0, line * (1 if runner.launcher == "local" else 3)), (
        completed.stderr
    )


def test_shared_value_is_sent_once_and_old_values_are_evicted(runner):
    completed = runner.run_script("""
        def load_model(name):
            write_line("received", name, os.getpid())
            return Model(name)

        class Model:
            def __init__(self, name): self.name = name
            def __reduce__(self): return load_model, (self.name,)

        def count_models(model, _):
            import gc
            return model.name, sum(isinstance(instance, Model) for instance in gc.get_objects())

        def main(pool):
            persistent = Model("persistent")
            for index in range(8):
                for model in persistent, Model(index):
                    names, counts = zip(*pool.map(count_models, model, range(2)))
                    assert set(names) == {model.name} and max(counts) <= 5  # Four cached, and the master's latest.

        parallel.run(main, 2)
    """)
    assert completed.returncode == 0, completed.stderr
    receipts = [line for line in completed.stdout.splitlines() if "persistent" in line]
    assert len(receipts) == len(set(receipts)) > 0


def test_large_payloads_do_not_stall_on_the_gil_and_idle_workers_use_little_cpu(runner):
    completed = runner.run_script("""
        def run_task(shared, payload):
            hold_gil(0.1)
            return payload

        def main(pool):
            list(pool.map(max, 0, range(2)))
            start, cpu = time.monotonic(), pool.get_cpu_seconds()
            list(pool.map(run_task, bytes(5_000_000), [bytes(200_000) for _ in range(12)]))
            wall = time.monotonic() - start
            time.sleep(1)
            list(pool.map(max, 0, range(2)))
            write_line(wall, pool.get_cpu_seconds() - cpu)

        parallel.run(main, 2)
    """)
    wall, cpu = map(float, completed.stdout.split())
    assert wall < 1.0  # One process takes 1.2 s.
    assert cpu < 0.4


def test_cpu_time_counts_every_process_their_children_and_start_up_once(runner):
    completed = runner.run_script("""
        import subprocess
        BUSY_LOOP = "import time\\nwhile time.process_time() < 0.25: pass"
        exec(BUSY_LOOP)

        def main(pool):
            before = pool.get_cpu_seconds()
            list(pool.map(lambda _, __: subprocess.run([sys.executable, "-c", BUSY_LOOP]).returncode, None, range(2)))
            return before, pool.get_cpu_seconds() - before

        write_line(*parallel.run(main, 2), parallel.run(lambda pool: pool.get_cpu_seconds(), 2))
    """)
    startup_seconds, task_seconds, second_job_seconds = map(float, completed.stdout.split()[:3])
    assert startup_seconds >= (0.25 if runner.launcher == "local" else 0.5)
    assert 0.5 <= task_seconds < 1.5
    assert second_job_seconds < 0.2


def test_blas_has_one_thread_on_every_process(runner):
    completed = runner.run_script("""
        def get_thread_counts(_, __):
            import numpy, threadpoolctl
            return os.environ["OMP_NUM_THREADS"], {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}

        write_line(parallel.run(lambda pool: list(pool.map(get_thread_counts, None, range(2))), 2))
    """)
    assert completed.stdout.startswith("[('1', {1}), ('1', {1})]"), completed.stderr


def test_threads_and_signal_handlers_are_restored(monkeypatch):
    def get_thread_settings(_pool=None):
        threads = {library["num_threads"] for library in threadpool_info()}
        return threads, os.environ.get("OMP_NUM_THREADS"), os.environ.get("MKL_NUM_THREADS")

    handler = signal.getsignal(signal.SIGINT)
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    with threadpool_limits(2):
        assert parallel.run(get_thread_settings, 1) == ({1}, "1", "1")
        assert get_thread_settings() == ({2}, "7", None)
    assert signal.getsignal(signal.SIGINT) is handler


FAILING_SCRIPT = """
    def run_task(master, index):
        if index == 0:
            {failure}
        if os.getpid() != master:
            hold_gil(100)

    parallel.run(lambda pool: list(pool.map(run_task, os.getpid(), range(3))), 3)
"""


def test_knotsky_error_on_a_worker_stops_busy_workers_and_is_printed_once(runner):
    completed = runner.run_script(FAILING_SCRIPT.format(failure="raise KnotskyError('No such data set.')"), ranks=3)
    assert completed.returncode != 0
    assert completed.stderr.count("No such data set.") == 1
    assert "Traceback" not in completed.stderr


def test_unexpected_error_includes_the_workers_traceback(runner):
    completed = runner.run_script(FAILING_SCRIPT.format(failure="Path('/dev/full').write_text('x')"))
    assert completed.returncode != 0
    assert "No space left on device" in completed.stderr
    assert "in run_task" in completed.stderr


def test_killed_worker_terminates_the_job(runner):
    completed = runner.run_script(FAILING_SCRIPT.format(failure="os.kill(os.getpid(), signal.SIGKILL)"))
    assert completed.returncode != 0
    assert "signal 9" in completed.stdout + completed.stderr


def test_error_that_cannot_be_pickled_keeps_its_message():
    class LocalError(Exception):
        pass

    def run_task(_shared, _task):
        raise LocalError("halofit diverged")

    with pytest.raises(RuntimeError, match="LocalError: halofit diverged"):
        parallel.run(lambda pool: list(pool.map(run_task, None, [0])), 2)


def test_failed_fork_is_a_clear_error(monkeypatch):
    def fail_to_fork(*_args, **_options):
        raise BlockingIOError(11, "Resource temporarily unavailable")

    monkeypatch.setattr(subprocess, "Popen", fail_to_fork)
    with pytest.raises(KnotskyError, match="Cannot start a worker process: Resource temporarily unavailable"):
        parallel.run(lambda pool: list(pool.map(max, 0, [1])), 2)


@under_mpi
@pytest.mark.parametrize("on_master", [True, False])
def test_rank_that_fails_between_runs_does_not_hang_the_other(runner, on_master):
    completed = runner.run_script(f"""
        parallel.run(lambda pool: None)
        if parallel.is_master() == {on_master}:
            raise KnotskyError("Cannot plot.")
        parallel.run(lambda pool: None)
    """)
    assert completed.returncode != 0
    assert completed.stderr.count("Cannot plot.") == 1


@locally
def test_workers_exit_when_the_master_is_killed(runner):
    master = runner.start_script("""
        def run_task(_, __):
            write_line(os.getpid())
            hold_gil(100)

        parallel.run(lambda pool: list(pool.map(run_task, 0, range(2))), 2)
    """)
    workers = [int(master.stdout.readline()) for _ in range(2)]
    master.kill()

    def is_running(pid):
        try:
            return "zombie" not in Path(f"/proc/{pid}/status").read_text()
        except OSError:
            return False

    start = time.monotonic()
    runner.wait_until(lambda: not any(map(is_running, workers)))
    assert time.monotonic() - start < 5


@pytest.mark.full
@pytest.mark.parametrize(("runner", "library"), [("mpich", "openmpi"), ("openmpi", "mpich")], indirect=["runner"])
def test_launcher_of_another_mpi_library_is_rejected(runner, library):
    completed = runner.run_script("parallel.run(lambda pool: write_line('ran'))", library=library)
    assert completed.returncode != 0
    assert "ran" not in completed.stdout
    assert completed.stderr.count("The launcher does not match the MPI library") == 1


def test_srun_without_an_mpi_plugin_is_rejected(python):
    script = "from knotsky_hpc.foundations import parallel; parallel.run(print)"
    completed = python("-c", script, env={"SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 4, "SLURM_PROCID": 0})
    assert (completed.returncode, completed.stdout) == (1, "")
    assert "srun --mpi=pmi2" in completed.stderr


def test_warm_up_is_asynchronous_and_its_errors_are_ignored(runner):
    completed = runner.run_script(
        """
        def warm_up():
            while not Path("master continued").exists():
                time.sleep(0.01)
            Path(f"warm {os.getpid()}").touch()
            raise ImportError

        def main(pool):
            pool.warm_up_workers(warm_up)
            Path("master continued").touch()
            while len(list(Path().glob("warm *"))) < WORKERS:
                time.sleep(0.01)
            write_line(*pool.map(pow, 2, range(4)))

        parallel.run(main, 2)
    """.replace("WORKERS", "2" if runner.launcher == "local" else "1")
    )
    assert (completed.returncode, completed.stdout, completed.stderr) == (0, "1 2 4 8\n", "")


@under_mpi
def test_master_error_during_warm_up_does_not_call_mpi_abort(runner):
    completed = runner.run_script("""
        def main(pool):
            pool.warm_up_workers(lambda: (time.sleep(2), write_line("warm")))
            raise KnotskyError("Invalid setting.")

        parallel.run(main)
    """)
    assert (completed.returncode, completed.stdout.splitlines()[0]) == (1, "warm")
    assert completed.stderr.startswith("Invalid setting.\n")
    assert "MPI_Abort" not in completed.stderr
