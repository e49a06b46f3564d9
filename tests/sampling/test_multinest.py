"""The real MultiNest, on problems with known evidences and in each of its silent failure modes."""

import json
import math
import os
import signal
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from anesthetic import NestedSamples

from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.storage import serialisation
from knotsky_hpc.sampling.multinest.driver import MultiNestOptions, run_multinest
from knotsky_hpc.sampling.problem import SamplerOptions, SamplingProblem

pytestmark = pytest.mark.full

OPTIONS = MultiNestOptions(live_points=100, efficiency=0.3, tolerance=0.5)
# The acceptance rate is low enough for prefetching.
LOW_EFFICIENCY_OPTIONS = MultiNestOptions(live_points=20, efficiency=0.004, tolerance=0.5)
WIDTH = 0.02
LN_Z = 3 * math.log(WIDTH * math.sqrt(2 * math.pi))

STANDALONE_SCRIPT = """
import json, os, sys
sys.modules["mpi4py"] = None
import pymultinest
options, calls = json.loads(sys.argv[1]), []
def ln_l(cube, ndim, _):
    calls.append(0)
    return -sum((x - 0.5) * (x - 0.5) for x in cube[:ndim]) / (2 * 0.02**2)
pymultinest.run(ln_l, None, 3, multimodal=False, n_iter_before_update=10_000, outputfiles_basename="m", **options)
stats = pymultinest.Analyzer(3, "m", verbose=False).get_stats()
names = [f"nested {kind}sampling global log-evidence" for kind in ("", "importance ")]
open("result.json", "w").write(json.dumps([len(calls), *([stats[name], stats[f"{name} error"]] for name in names)]))
"""


def compute_gaussian_ln_l(unit):
    return -((unit - 0.5) ** 2).sum(axis=1) / (2 * WIDTH**2)


def run_sampler(
    ln_l=compute_gaussian_ln_l, options=OPTIONS, executor=None, ndim=3, sampler_options=None, **problem_arguments
):
    return run_multinest(
        SamplingProblem(ln_l, ndim, **problem_arguments),
        sampler_options or SamplerOptions(),
        options,
        executor or CheckpointedExecutor(parallel.create_serial_pool()),
    )


def create_failing_likelihood(after, failure):
    calls = count()
    return lambda unit: failure(unit) if next(calls) >= after else compute_gaussian_ln_l(unit)


def raise_error(_):
    raise ZeroDivisionError("in the likelihood")


def list_child_pids():
    return [int(pid) for path in Path("/proc/self/task").glob("*/children") for pid in path.read_text().split()]


@pytest.fixture(scope="module")
def uninterrupted_run():
    return run_sampler()


def test_prefetching_reproduces_standalone_multinest(python, tmp_path):
    sizes = []
    run = run_sampler(lambda unit: sizes.append(len(unit)) or compute_gaussian_ln_l(unit), LOW_EFFICIENCY_OPTIONS)
    assert sum(size > 50 for size in sizes) > 50
    options = {
        "n_live_points": 20,
        "sampling_efficiency": 0.004,
        "seed": int(SamplerOptions().create_rng(9).integers(30_000)),
    }
    library = {"LD_LIBRARY_PATH": f"{os.environ.get('KNOTSKY_MULTINEST')}/lib:{os.environ.get('LD_LIBRARY_PATH')}"}
    process = python("-c", STANDALONE_SCRIPT, json.dumps(options), env=library, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    calls, nested_estimate, importance_estimate = json.loads((tmp_path / "result.json").read_text())
    assert run.nested.evaluation_count.total == calls
    assert [*run.nested_estimate, *run.importance_estimate] == pytest.approx(
        [*nested_estimate, *importance_estimate], abs=1e-6
    )


def test_anesthetic_finds_the_live_points_and_the_evidence(uninterrupted_run):
    nested = uninterrupted_run.nested
    samples = NestedSamples(nested.unit, logL=nested.ln_l, logL_birth=nested.birth)
    assert samples.nlive.tolist() == [100] * (len(nested.ln_l) - 100) + list(range(100, 0, -1))
    assert nested.ln_l == pytest.approx(compute_gaussian_ln_l(nested.unit))
    assert nested.ln_z == pytest.approx(samples.logZ(), abs=0.02)
    assert uninterrupted_run.nested_estimate[0] == pytest.approx(LN_Z, abs=3 * uninterrupted_run.nested_estimate[1])


@pytest.mark.parametrize(
    ("ln_l", "problem_arguments", "expected"),
    [
        # By default MultiNest would renormalise the prior to the 6% that is allowed, and be 2.7 too high.
        (lambda unit: np.where(np.abs(unit - 0.5).max(axis=1) < 0.2, compute_gaussian_ln_l(unit), -np.inf), {}, LN_Z),
        (
            lambda unit: compute_gaussian_ln_l(unit - [-0.3, 0, 0.3]),
            {"ordered_groups": ((0, 1, 2),)},
            LN_Z + math.log(6),
        ),
        (compute_gaussian_ln_l, {"ndim": 1}, LN_Z / 3),
    ],
    ids=["zero likelihood", "ordered", "one dimension"],
)
def test_evidences_in_closed_form(ln_l, problem_arguments, expected):
    run = run_sampler(ln_l, **problem_arguments)
    assert run.nested_estimate[0] == pytest.approx(expected, abs=3 * run.nested_estimate[1])
    assert run.nested.ln_z == pytest.approx(expected, abs=3 * run.nested_estimate[1])


def test_repeated_resumes_give_identical_result(tmp_path):
    options, failures = replace(OPTIONS, live_points=300), 0
    while True:
        try:
            with CheckpointedExecutor.open_checkpoint(
                parallel.create_serial_pool(), tmp_path / "checkpoint", "one"
            ) as executor:
                run = run_sampler(create_failing_likelihood(2500, raise_error), options, executor)
            break
        except ZeroDivisionError:
            failures += 1
    assert failures >= 2
    assert serialisation.encode_state(run) == serialisation.encode_state(run_sampler(options=options))


def test_expensive_points_are_evaluated_once_and_result_is_independent_of_pool_size(uninterrupted_run):
    options, executor, evaluated_points = (
        replace(OPTIONS, is_expensive=True),
        CheckpointedExecutor(parallel.create_serial_pool()),
        [],
    )

    def record_and_evaluate(unit):
        evaluated_points.append(unit.tobytes())
        return compute_gaussian_ln_l(unit)

    for after in (40, 333):
        with pytest.raises(ZeroDivisionError):
            run_sampler(
                lambda unit, after=after: (
                    raise_error(unit) if len(evaluated_points) == after else record_and_evaluate(unit)
                ),
                options,
                executor,
            )
    assert serialisation.encode_state(
        run_sampler(record_and_evaluate, options, executor)
    ) == serialisation.encode_state(uninterrupted_run)
    assert len(evaluated_points) == uninterrupted_run.nested.evaluation_count.total
    # Three at a time, as on three ranks.
    (pool := parallel.create_serial_pool()).size = 3
    assert serialisation.encode_state(
        run_sampler(record_and_evaluate, options, CheckpointedExecutor(pool))
    ) == serialisation.encode_state(uninterrupted_run)
    assert len(evaluated_points) > 2 * uninterrupted_run.nested.evaluation_count.total


def test_checkpoint_of_diverging_run_is_truncated(uninterrupted_run, caplog):
    executor = CheckpointedExecutor(parallel.create_serial_pool())
    with pytest.raises(ZeroDivisionError):
        run_sampler(
            create_failing_likelihood(500, raise_error), replace(OPTIONS, efficiency=0.8, is_expensive=True), executor
        )
    assert serialisation.encode_state(
        run_sampler(options=replace(OPTIONS, is_expensive=True), executor=executor)
    ) == serialisation.encode_state(uninterrupted_run)
    assert "diverges from the checkpoint" in caplog.text


@pytest.mark.parametrize(
    ("ln_l", "error", "message"),
    [
        (create_failing_likelihood(0, raise_error), ZeroDivisionError, "in the likelihood"),
        (create_failing_likelihood(200, raise_error), ZeroDivisionError, "in the likelihood"),
        (
            create_failing_likelihood(200, lambda unit: compute_gaussian_ln_l(unit) * np.nan),
            KnotskyError,
            "returned NaN",
        ),
        (lambda unit: np.full(len(unit), -np.inf), KnotskyError, "likelihood is zero at all"),
    ],
)
def test_a_failing_likelihood_ends_the_run_and_multinest_with_it(ln_l, error, message):
    before = list_child_pids()
    with pytest.raises(error, match=message):
        run_sampler(ln_l)
    assert list_child_pids() == before


def test_a_killed_multinest_is_an_error():
    before = list_child_pids()

    def kill_host(unit):
        (host_pid,) = set(list_child_pids()) - set(before)
        os.kill(host_pid, signal.SIGKILL)
        return compute_gaussian_ln_l(unit)

    with pytest.raises(KnotskyError, match="terminated by signal 9"):
        run_sampler(create_failing_likelihood(200, kill_host))


def test_the_limit_on_evaluations_holds():
    with pytest.raises(KnotskyError, match=r"max_evaluations during nested sampling by MultiNest"):
        run_sampler(options=LOW_EFFICIENCY_OPTIONS, sampler_options=SamplerOptions(max_evaluations=1000))
