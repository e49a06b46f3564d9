"""The check of MultiNest, which is optional."""

import math
import os
from collections.abc import Iterator

from knotsky_hpc.cli.checks.interface import CheckResult
from knotsky_hpc.foundations import parallel

WIDTH = 0.1
"""The unit square extends five sigma from the mean, so Z = 2 pi WIDTH^2."""


def check_multinest() -> Iterator[CheckResult]:
    """Run MultiNest on a two-dimensional Gaussian, and compare ln Z with the analytic value."""
    from knotsky_hpc.foundations.executor import CheckpointedExecutor
    from knotsky_hpc.sampling.multinest.driver import MultiNestOptions, run_multinest
    from knotsky_hpc.sampling.multinest.process import INSTALL_HINT, LIBRARY_PATH_VARIABLE, MultiNestNotInstalledError
    from knotsky_hpc.sampling.problem import SamplerOptions, SamplingProblem

    problem = SamplingProblem(lambda unit: -((unit - 0.5) ** 2).sum(axis=1) / (2 * WIDTH**2), 2)
    try:
        run = run_multinest(
            problem,
            SamplerOptions(max_evaluations=100_000),
            MultiNestOptions(50, 0.3, 0.5),
            CheckpointedExecutor(parallel.create_serial_pool()),
        )
    except MultiNestNotInstalledError as error:
        if os.environ.get(LIBRARY_PATH_VARIABLE):
            yield CheckResult("FAULT", error.summary, INSTALL_HINT)
        else:
            yield CheckResult("note", f'{error.summary} Only sampler.method = "multinest" needs it.', INSTALL_HINT)
        return
    (ln_z, ln_z_err), expected = run.nested_estimate, math.log(2 * math.pi * WIDTH**2)
    message = f"Version {run.version} gives ln Z = {ln_z:.2f} +- {ln_z_err:.2f} for a Gaussian of {expected:.2f}."
    yield (
        CheckResult("ok", message)
        if abs(ln_z - expected) < 4 * ln_z_err
        else CheckResult("FAULT", message, INSTALL_HINT)
    )
