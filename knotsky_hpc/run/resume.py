"""Whether a checkpoint or a result was written with the current theory, priors and sampler."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.priors import Prior, get_prior_record
from knotsky_hpc.foundations.storage.formats import JsonRecord, from_record, get_stored_fields, stored_as, to_record
from knotsky_hpc.foundations.storage.state_names import SAMPLER_REVISION
from knotsky_hpc.foundations.storage.state_store import StaleCheckpointError
from knotsky_hpc.results.result import Result
from knotsky_hpc.results.theory_version import TheoryVersion
from knotsky_hpc.sampling.nested import LN_ZERO
from knotsky_hpc.sampling.problem import SamplingProblem

# A prior that was fitted to the data, such as a fixed foreground, can differ in its sixth digit between CPUs.
_PRIOR_TOLERANCE = 2e-5
_PROBE_COUNT = 8
# The relative and the absolute tolerance. The emulator's ln L is in single precision.
_LN_L_TOLERANCES = 1e-4, 0.01


class RunConditions(JsonRecord):
    """What determines a run's numbers besides its settings and data, and can change with the version of Knotsky."""

    theory_version: Annotated[TheoryVersion, stored_as("theory_version")]
    priors: Annotated[dict[str, Any], stored_as("priors")]
    """The resolved prior of each parameter, as in result.json."""
    sampler_revision: Annotated[int, stored_as("sampler_revision")] = SAMPLER_REVISION

    @classmethod
    def from_priors(cls, theory_version: TheoryVersion, priors: Mapping[str, Prior]) -> Self:
        """Return the conditions of a run with the installed sampler."""
        return cls(
            theory_version=theory_version, priors={name: get_prior_record(prior) for name, prior in priors.items()}
        )

    def find_difference(self, stored: RunConditions) -> str | None:
        """Describe the first condition that has changed since `stored`, or return None."""
        stored_theory = get_stored_fields(stored.theory_version)
        for key, value in get_stored_fields(self.theory_version).items():
            if stored_theory[key] != value:
                return f"theory_version.{key} was {stored_theory[key]}, and is now {value}"
        if list(stored.priors) != list(self.priors):
            return f"the priors were on {', '.join(stored.priors)}, and are now on {', '.join(self.priors)}"
        for name, prior in self.priors.items():
            if not _is_same_prior(stored.priors[name], prior):
                return f"the prior of {name} was {stored.priors[name]}, and is now {prior}"
        if stored.sampler_revision != self.sampler_revision:
            return f"the sampler's revision was {stored.sampler_revision}, and is now {self.sampler_revision}"
        return None


def _is_same_prior(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    return first.keys() == second.keys() and all(
        value == second[key] or (key != "kind" and math.isclose(value, second[key], rel_tol=_PRIOR_TOLERANCE))
        for key, value in first.items()
    )


def find_result_difference(result: Result, declared: RunConditions) -> str | None:
    """Describe how a finished result differs from the `declared` conditions of its settings, or return None.

    The data decide which ranges are widened, so those of `result` are compared as they were before.
    """
    widened = result.power_law.widened if result.power_law else {}
    ranges = {name: result.priors[name] | {"low": low, "high": high} for name, (low, high) in widened.items()}
    return declared.find_difference(RunConditions(theory_version=result.theory_version, priors=result.priors | ranges))


def warn_of_outdated_results(differences: Mapping[Path, str]) -> None:
    """Log one warning for the finished runs in `differences`, which maps each directory to what has changed."""
    if differences:
        directory, difference = next(iter(differences.items()))
        logging.getLogger(__name__).warning(
            "%s%s finished under other defaults or another theory: %s. Stored results are kept, and are not subtracted "
            "from new ones. For the current numbers, use a new output directory.",
            directory,
            f" and {len(differences) - 1:,} more" if len(differences) > 1 else "",
            difference,
        )


def resume_or_restart[T](
    executor: CheckpointedExecutor, current: RunConditions, unrecorded: RunConditions, compute: Callable[[], T]
) -> T:
    """Return `compute()`, which continues from the checkpoint of `executor` unless that is stale.

    A stale checkpoint is deleted, with a warning that gives the reason.

    Parameters
    ----------
    current
        The conditions of this process. A new checkpoint records them.
    unrecorded
        The conditions to assume for a checkpoint of version 0.1.0, which records none.
    compute
        It may raise StaleCheckpointError, and is then called once more on an empty checkpoint.
    """
    if not executor.has_states:
        executor.reset_checkpoint(to_record(current))
        return compute()
    stored = unrecorded if executor.conditions is None else from_record(RunConditions, executor.conditions)
    if (reason := current.find_difference(stored)) is None:
        try:
            return compute()
        except StaleCheckpointError as error:
            reason = error.reason
    executor.reset_checkpoint(to_record(current), reason)
    return compute()


def check_stored_points(problem: SamplingProblem, executor: CheckpointedExecutor) -> None:
    """Raise StaleCheckpointError unless `problem` reproduces the ln L of points in a checkpoint without conditions.

    Version 0.1.0 did not record the resolved priors. Its points are in the unit cube, so their ln L tests the priors
    and the likelihood together.
    """
    if executor.conditions is not None or not (states := executor.read_untyped_states()):
        return
    unit, stored_ln_l = max(_find_points(states), key=lambda pair: len(pair[1]), default=(None, np.empty(0)))
    if unit is None:
        raise StaleCheckpointError("it records neither its priors nor any point at which to test them")
    if unit.shape[1] != problem.ndim:
        raise StaleCheckpointError(f"the priors left {unit.shape[1]} parameters free, and now leave {problem.ndim}")
    ranks = np.unique(np.linspace(0, len(unit) - 1, _PROBE_COUNT).astype(int))
    rows = np.argsort(stored_ln_l)[ranks]
    expected, actual = stored_ln_l[rows], np.maximum(problem(unit[rows]), LN_ZERO)
    is_reproduced = np.isclose(actual, expected, *_LN_L_TOLERANCES)
    if not is_reproduced.all():
        index = np.flatnonzero(~is_reproduced)[-1]
        raise StaleCheckpointError(
            f"the likelihood or the priors have changed: a stored point had ln L = {expected[index]:.3f}, "
            f"and now has {actual[index]:.3f}"
        )


def _find_points(node: object) -> Iterator[tuple[Array, Array]]:
    """Yield unit (point_count, ndim) and ln L (point_count,) of each format 1 state, where the likelihood is not 0."""
    if isinstance(node, dict) and {"unit", "ln_l"} <= node.keys():
        if node["unit"].ndim == 2 and (is_nonzero := node["ln_l"] > LN_ZERO).any():
            yield node["unit"][is_nonzero], node["ln_l"][is_nonzero]
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _find_points(child)
