"""The sampler's inputs for a model: the problem on the unit cube, and the options."""

from dataclasses import replace
from functools import partial

from knotsky_hpc.config import AnalysisSettings
from knotsky_hpc.model.knot_approximation import fit_knot_approximation
from knotsky_hpc.model.model import Model
from knotsky_hpc.sampling.problem import SamplerOptions, SamplingProblem
from knotsky_hpc.theory.backends import get_backend_class

SAMPLING_ERROR_FRACTION = 0.4
"""The sampler's fraction of the target error of ln Z. Verification, whose points cost far more, gets the rest."""


def make_sampling_problem(model: Model, settings: AnalysisSettings) -> SamplingProblem:
    """Return the likelihood that `settings.theory.method` selects, with the structure of the parameter space."""
    parameters, likelihood = model.parameters, model.select_likelihood(settings.theory.method)
    has_approximation = parameters.ordered_columns and model.projection
    return SamplingProblem(
        log_likelihood=likelihood.compute_ln_l,
        ndim=len(parameters.free_names),
        ordered_groups=parameters.ordered_columns,
        gaussian_columns=parameters.gaussian_columns,
        periodic_columns=parameters.periodic_columns,
        fit_approximation=partial(fit_knot_approximation, model) if has_approximation else None,
        fast_block=likelihood.make_fast_block(),
        semi_fast_block=likelihood.make_semi_fast_block(),
    )


def make_sampler_options(settings: AnalysisSettings, ndim: int) -> SamplerOptions:
    """Return the default options for the theory backend and `ndim` free parameters, overridden by [sampler]."""
    sampler = settings.sampler
    if get_backend_class(settings.theory.method).is_expensive:
        defaults = SamplerOptions(
            target_error=sampler.target_error,
            live_points=32 * ndim,
            block_size=1,
            initial_cycle_count=4,
            min_ess_per_chain=4,
            max_evaluations=20_000_000,
        )
    else:
        defaults = SamplerOptions(target_error=SAMPLING_ERROR_FRACTION * sampler.target_error)
    return replace(defaults, **sampler.model_dump(exclude={"target_error", "method", "multinest"}, exclude_none=True))
