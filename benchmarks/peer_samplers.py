"""The samplers that peers.py compares. Each takes a metered likelihood and a seed, and returns its estimates by name.

An estimate is ln Z and the error that the sampler reports. At its CPU limit a sampler returns its current estimate.
"""

import logging
import math
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from knotsky_hpc import Analysis
from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.parallel.resources import get_process_cpu_seconds
from knotsky_hpc.foundations.storage import serialisation
from knotsky_hpc.model.problem import make_sampler_options, make_sampling_problem
from knotsky_hpc.run.multinest import build_multinest_options
from knotsky_hpc.sampling.evidence import estimate_evidence
from knotsky_hpc.sampling.multinest.driver import run_multinest


class CpuLimitReached(BaseException):
    """Not an Exception, so that the samplers cannot catch it."""


class LikelihoodMeter:
    """Count an analysis's evaluations and their CPU time, and raise CpuLimitReached after `cpu_limit` seconds."""

    def __init__(self, analysis: Analysis, cpu_limit: float) -> None:
        self.analysis, self.ndim, self.cpu_limit, self.start = (
            analysis,
            len(analysis.names),
            cpu_limit,
            get_process_cpu_seconds(),
        )
        self.evaluation_count, self.likelihood_seconds, self.is_stopped, self.encoded_run = 0, 0.0, False, b""
        self.prior = partial(self.call_timed, analysis.prior_transform)
        self.ln_l = partial(self.call_counted, analysis.log_likelihood)

    @property
    def seconds(self) -> float:
        return get_process_cpu_seconds() - self.start

    def call_timed(self, function, points):
        start = time.process_time()
        values = function(points)
        self.likelihood_seconds += time.process_time() - start
        return values

    def call_counted(self, function, points):
        previous_count, self.evaluation_count = (
            self.evaluation_count,
            self.evaluation_count + np.size(points) // self.ndim,
        )
        if previous_count // 64 != self.evaluation_count // 64 and self.seconds > self.cpu_limit:
            self.is_stopped = True
            raise CpuLimitReached
        return self.call_timed(function, points)


def run_knotsky(meter: LikelihoodMeter, seed: int) -> dict:
    """Knotsky's sampler with its default options, and without verification, which the other samplers lack."""
    settings = meter.analysis.settings
    problem = make_sampling_problem(meter.analysis.model, settings)
    evidence = estimate_evidence(
        problem,
        replace(make_sampler_options(settings, problem.ndim), seed=seed),
        CheckpointedExecutor(parallel.create_serial_pool()),
    )
    meter.evaluation_count, meter.likelihood_seconds = evidence.evaluation_count.total, math.nan
    return {"": (evidence.bridge.ln_z, evidence.bridge.ln_z_err)}


def run_multinest_sampler(meter: LikelihoodMeter, seed: int, efficiency: float = 0.3) -> dict:
    """The settings of Knotted Sky I, with the efficiency and tolerance that MultiNest's README gives for evidences."""
    settings = meter.analysis.settings
    problem = make_sampling_problem(meter.analysis.model, settings)
    problem = replace(problem, log_likelihood=partial(meter.call_counted, problem.log_likelihood))
    sampler_options, options = make_sampler_options(settings, meter.ndim), build_multinest_options(settings, meter.ndim)
    with suppress(CpuLimitReached):
        run = run_multinest(
            problem,
            replace(sampler_options, seed=seed),
            replace(options, efficiency=efficiency),
            CheckpointedExecutor(parallel.create_serial_pool()),
        )
        meter.evaluation_count, meter.encoded_run = run.nested.evaluation_count.total, serialisation.encode_state(run)
        return {"nested": run.nested_estimate, "importance": run.importance_estimate}
    return {"": None}


def run_nautilus(meter: LikelihoodMeter, seed: int, n_eff: int = 10_000, **options) -> dict:
    """Vectorised, without the points of the exploration, as it advises for an unbiased evidence."""
    from nautilus import Sampler

    sampler = Sampler(meter.prior, meter.ln_l, meter.ndim, vectorized=True, seed=seed, **options)
    with suppress(CpuLimitReached):
        sampler.run(n_eff=n_eff, discard_exploration=True)
    return {"": None if sampler.log_z is None else (sampler.log_z, 1 / math.sqrt(max(sampler.n_eff, 1)))}


def run_ultranest(meter: LikelihoodMeter, seed: int, use_slice_sampler: bool = False) -> dict:
    """Vectorised MLFriends; or, as it advises where that is inefficient, a vectorised slice sampler."""
    from ultranest import ReactiveNestedSampler, mlfriends, popstepsampler

    np.random.seed(seed)  # noqa: NPY002
    logging.getLogger("ultranest").addHandler(logging.NullHandler())
    # UltraNest accepts only finite values.
    sampler = ReactiveNestedSampler(
        meter.analysis.names, lambda points: np.maximum(meter.ln_l(points), -1e100), meter.prior, vectorized=True
    )
    options, latest = {}, {}
    if use_slice_sampler:
        direction = popstepsampler.generate_mixture_random_direction
        sampler.stepsampler = popstepsampler.PopulationSimpleSliceSampler(128, 2 * meter.ndim, direction)
        options["region_class"] = mlfriends.RobustEllipsoidRegion
    with suppress(CpuLimitReached):
        result = sampler.run(show_status=False, viz_callback=lambda info, **_: latest.update(info), **options)
        return {"": (result["logz"], result["logzerr"])}
    return {"": (np.logaddexp(latest["logz"], latest["logz_remain"]), math.nan) if latest else None}


def run_dynesty(meter: LikelihoodMeter, seed: int) -> dict:
    """The static sampler, which it advises for evidences, at its defaults. It cannot be vectorised."""
    from dynesty import NestedSampler

    cpu_limit, meter.cpu_limit = meter.cpu_limit, math.inf
    sampler = NestedSampler(meter.ln_l, meter.prior, meter.ndim, rstate=np.random.default_rng(seed))
    # The criterion of `run_nested`.
    for _ in sampler.sample(dlogz=1e-3 * (sampler.nlive - 1) + 0.01, save_bounds=False):
        if meter.seconds > cpu_limit:
            meter.is_stopped = True
            break
    sampler.add_final_live(print_progress=False)
    return {"": (sampler.results.logz[-1], sampler.results.logzerr[-1])}


PEERS = {
    "multinest": run_multinest_sampler,
    "nautilus": run_nautilus,
    # Its defaults suit expensive likelihoods. These trade evaluations for less training.
    "nautilus_lean": partial(run_nautilus, n_eff=1000, n_live=500, n_networks=1, n_batch=256),
    "ultranest": run_ultranest,
    "ultranest_slice": partial(run_ultranest, use_slice_sampler=True),
    "dynesty": run_dynesty,
}
