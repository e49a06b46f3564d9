"""Sequential verification: exact likelihoods at stratified posterior draws, until the correction is precise enough."""

import math
from dataclasses import dataclass
from itertools import count

import numpy as np

from knotsky_hpc.config import VerificationSettings
from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.storage.state_names import StateName
from knotsky_hpc.model.exact import ExactEvaluation, ExactLikelihood
from knotsky_hpc.model.model import Model
from knotsky_hpc.model.posterior import PosteriorSample
from knotsky_hpc.results.result import VerificationSummary
from knotsky_hpc.run.verification.probes import (
    build_power_law_probes,
    compute_ln_l_excess,
    select_distant_probes,
    select_high_curvature_indices,
)
from knotsky_hpc.run.verification.reweighting import (
    MAX_MEAN_BIAS_SIGMA,
    ReweightedPosterior,
    VerificationDraws,
    reweight_posterior,
)
from knotsky_hpc.sampling.nested import NestedRun

MIN_MODE_MASS = 0.005
"""A mode with less posterior mass gets no draws, only a probe at its best point."""
MAX_OUTSIDE_FRACTION = 0.002
"""The fraction of the posterior that may lie outside the emulator's range."""
MIN_REWEIGHTING_EFFICIENCY = 0.3
MAX_PROBE_ERROR = 0.5
"""A larger error in ln L at the high-curvature probe extends the pilot to `EXTENDED_PILOT_COUNT` draws."""
EXTENDED_PILOT_COUNT = 64
_PHASE = "verifying with CLASS and clik"


class VerificationError(Exception):
    """The emulator fails on this posterior. A new one must be accurate at `region` (parameter_count, point_count)."""

    def __init__(self, reason: str, region: Array) -> None:
        super().__init__(reason)
        self.region = region


@dataclass(frozen=True)
class VerifiedPosterior:
    """The posterior after reweighting, and the summary that result.json stores."""

    posterior: PosteriorSample
    summary: VerificationSummary


def verify_posterior(
    model: Model,
    posterior: PosteriorSample,
    nested: NestedRun,
    options: VerificationSettings,
    allowed_error: float,
    rng: np.random.Generator,
    executor: CheckpointedExecutor,
) -> VerifiedPosterior:
    """Evaluate the exact likelihood at more and more posterior draws, and correct the evidence and the posterior.

    The draws are stratified by mode. The first round, the pilot, also evaluates the probes.

    Parameters
    ----------
    posterior
        Equally weighted samples of the emulated posterior.
    nested
        The nested sampling run, whose dead points supply the distant probes.
    allowed_error
        The target for the standard error of the shift in ln Z. That for the posterior means is `MAX_MEAN_BIAS_SIGMA`.

    Raises
    ------
    VerificationError
        If the posterior leaves the emulator's range, a probe suggests a suppressed mode, or the targets would need more
        than `options.max_draws` draws.
    """
    _check_emulator_coverage(model, posterior)
    labels = model.layout.assign_modes(posterior.values)
    strata = [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]
    strata = [stratum for stratum in strata if len(stratum) >= MIN_MODE_MASS * len(labels)]
    curved_indices = select_high_curvature_indices(model, posterior)
    power_law_probes = build_power_law_probes(model, posterior)
    distant_count = options.pilot // 4 - len(curved_indices) - power_law_probes.shape[1]
    sampled_modes = {labels[stratum[0]] for stratum in strata}
    distant_probes = select_distant_probes(model, posterior, nested, sampled_modes, distant_count, rng)
    probes = np.hstack([distant_probes, power_law_probes])

    draw_count = options.pilot
    if curved_indices and model.theory.nonlinear == "halofit":
        # Halofit is discontinuous for a few spectra with knots, and a small pilot could miss them all.
        draw_count = max(draw_count, EXTENDED_PILOT_COUNT)
    evaluations: dict[int, ExactEvaluation] = {}
    for round_index in count():
        indices, masses = _allocate_draws(strata, draw_count)
        new_indices = [index for index in dict.fromkeys(indices.tolist()) if index not in evaluations]
        points = list(posterior.values.T[new_indices])
        if is_pilot := round_index == 0:
            points += [*probes.T, *posterior.values.T[curved_indices]]
        state_name = f"{draw_count} {StateName.VERIFICATION_SUFFIX}"
        results = executor.map_tasks(
            state_name, ExactLikelihood.evaluate, model.exact, points, ExactEvaluation, phase=_PHASE
        )
        evaluations |= zip(new_indices, results, strict=False)
        draws = VerificationDraws(indices, masses, [evaluations[index] for index in indices.tolist()])
        estimate = reweight_posterior(model, posterior, draws)
        if is_pilot:
            extra_ln_l = np.array([result.ln_l for result in results[len(new_indices) :]])
            probe_ln_l, curved_ln_l = np.split(extra_ln_l, [probes.shape[1]])
            _check_no_suppressed_mode(model, posterior, estimate, probes, probe_ln_l)
            curved_errors = np.abs(curved_ln_l - estimate.posterior.ln_l[curved_indices])
            if draw_count < EXTENDED_PILOT_COUNT and (curved_errors > MAX_PROBE_ERROR).any():
                draw_count = EXTENDED_PILOT_COUNT
                continue
        error_ratio = max(estimate.shift_err / allowed_error, estimate.posterior_err / MAX_MEAN_BIAS_SIGMA)
        if error_ratio <= 1 and estimate.efficiency >= MIN_REWEIGHTING_EFFICIENCY:
            break
        # The errors follow Student's t, and fall as 1 / sqrt(draw_count - 3).
        required_count = 3 + (draw_count - 3) * error_ratio**2
        if estimate.efficiency < MIN_REWEIGHTING_EFFICIENCY or required_count > max(options.max_draws, draw_count):
            raise VerificationError(_describe_failure(posterior, draws, estimate, required_count), posterior.values)
        # Take an even number, 20% above the estimate, so that the next round is probably the last. One outlier among a
        # few draws inflates the estimate, so the count grows at most fourfold.
        draw_count = min(2 * math.ceil(0.6 * required_count), 4 * draw_count, max(options.max_draws, draw_count + 1))
    summary = _summarise_verification(posterior, draws, estimate, probes.shape[1] + len(curved_indices))
    return VerifiedPosterior(estimate.posterior, summary)


def _allocate_draws(strata: list[Indices], draw_count: int) -> tuple[Indices, Array]:
    """Return the sample index of each draw, and the posterior mass that it represents.

    Each stratum gets one draw, and the others are apportioned by mass (the Sainte-Laguë method). So a larger
    `draw_count` keeps every earlier draw.
    """
    masses = np.array([len(stratum) for stratum in strata]) / sum(map(len, strata))
    sizes = np.zeros(len(strata), dtype=int)
    for _ in range(draw_count):
        sizes[np.argmax(np.where(sizes, masses / (sizes + 0.5), np.inf))] += 1
    indices = np.concatenate([np.resize(stratum, size) for stratum, size in zip(strata, sizes, strict=True)])
    return indices, np.repeat(masses / sizes, sizes)


def _check_emulator_coverage(model: Model, posterior: PosteriorSample) -> None:
    fractions = model.emulated.find_out_of_range(posterior.values).mean(axis=1)
    if fractions.max() > MAX_OUTSIDE_FRACTION:
        name = list(model.parameters.priors)[fractions.argmax()]
        raise VerificationError(
            f"{fractions.max():.1%} of the posterior lies beyond the emulator's range of {name}", posterior.values
        )


def _check_no_suppressed_mode(
    model: Model, posterior: PosteriorSample, estimate: ReweightedPosterior, probes: Array, exact_ln_l: Array
) -> None:
    if (excess := compute_ln_l_excess(model, posterior, estimate, probes, exact_ln_l)).any():
        # Each failed probe gets a tenth of the posterior's weight in the new emulator's training region.
        region = np.repeat(probes[:, excess > 0], len(posterior.ln_l) // 10, axis=1)
        raise VerificationError(
            f"away from the posterior, CLASS's ln L is {excess.max():.1f} above the emulator's: it may hide a mode",
            np.hstack([posterior.values, region]),
        )


def _summarise_verification(
    posterior: PosteriorSample, draws: VerificationDraws, estimate: ReweightedPosterior, probe_count: int
) -> VerificationSummary:
    differences = draws.exact_ln_l - posterior.ln_l[draws.indices]
    return VerificationSummary(
        samples=len(draws.indices),
        shift=estimate.shift,
        scatter=_compute_scatter(differences, draws.masses),
        shift_err=estimate.shift_err,
        posterior_err=estimate.posterior_err,
        corrected=estimate.offset is not None or estimate.weight_scatter > MAX_MEAN_BIAS_SIGMA,
        probes=probe_count,
        rejected=int(np.sum(differences == -np.inf)),
        differences=tuple(differences[np.isfinite(differences)]),
    )


def _compute_scatter(differences: Array, masses: Array) -> float:
    """Return the weighted standard deviation of the finite `differences`, or inf if there are fewer than two."""
    is_finite = np.isfinite(differences)
    return math.sqrt(np.cov(differences[is_finite], aweights=masses[is_finite])) if is_finite.sum() > 1 else math.inf


def _describe_failure(
    posterior: PosteriorSample, draws: VerificationDraws, estimate: ReweightedPosterior, required_count: float
) -> str:
    scatter = _compute_scatter(draws.exact_ln_l - posterior.ln_l[draws.indices], draws.masses)
    finding = f"the emulator's ln L differs from CLASS's with a scatter of {scatter:.2g}"
    if estimate.efficiency < MIN_REWEIGHTING_EFFICIENCY:
        return f"{finding}, too much to reweight"
    return (
        f"{finding}, and to correct for that would take about {required_count:.0f} exact evaluations, more than "
        "verification.max_draws"
    )
