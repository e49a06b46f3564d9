"""The best fit of any model, by the emulator or by CLASS, as a record for result.json."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.model.fitting.formulas import find_formula_maxima
from knotsky_hpc.model.fitting.goodness_of_fit import find_saturated_fit
from knotsky_hpc.model.fitting.knots import find_knot_maxima
from knotsky_hpc.model.fitting.laplace import fit_laplace_approximation
from knotsky_hpc.model.fitting.objective import FitObjective
from knotsky_hpc.model.model import Model
from knotsky_hpc.model.point import describe_rejections, get_fiducial_point
from knotsky_hpc.model.posterior import PosteriorSample
from knotsky_hpc.primordial.names import KNOT_BASELINE
from knotsky_hpc.results.result import BestFit
from knotsky_hpc.sampling.population_search import select_distinct_points

_SAMPLE_START_COUNT, _MIN_START_DISTANCE = 4, 0.05
# An ascent from a sample must gain this much to replace the search's own result, which no seed affects.
_MIN_GAIN = 0.01
# If CLASS and the emulator differ by more in ln L, the emulator's maximum is only a starting point.
_MAX_EMULATOR_ERROR = 0.5
_CLASS_CALLS_PER_PARAMETER = 40


@dataclass(frozen=True)
class OptimisedPoint:
    """The best fit, as `values` of shape (parameter_count, 1) and as the `record` that result.json stores."""

    values: Array
    record: BestFit


def find_best_point(model: Model, method: str, posterior: PosteriorSample | None = None) -> OptimisedPoint:
    """Maximise ln L - prior_chi2 / 2 over the free parameters. The result is deterministic.

    Parameters
    ----------
    model
        The spectrum, data and priors.
    method
        `theory.method`. With "class", the emulator locates the maximum where it can, and CLASS evaluates it.
    posterior
        Samples, whose best point in each mode is a further start.

    Raises
    ------
    KnotskyError
        If the likelihood is zero at every start.
    """
    objective = FitObjective.from_model(model)
    if model.select_likelihood(method).is_exact:
        values, ln_l = _maximise_with_class(objective, posterior)
    else:
        values = _maximise_with_emulator(objective, posterior)
        ln_l = objective.double_model.emulated.compute_terms(values)[:, 0]
    if not np.isfinite(ln_l).all():
        causes = describe_rejections(model, values[:, 0], ln_l)
        raise KnotskyError(" ".join(["No best fit: the likelihood is zero at every starting point.", *causes]))
    return OptimisedPoint(values, _build_record(objective, values, ln_l))


def _maximise_with_emulator(objective: FitObjective, posterior: PosteriorSample | None) -> Array:
    """Return the best of the global search's result and of the ascents from `posterior`, shape (parameter_count, 1)."""
    best = _find_global_maximum(objective)
    if posterior is None:
        return best
    starts = _select_best_samples(objective, posterior)
    from_samples = objective.select_best_point(np.hstack([objective.find_local_maxima(starts), starts]))
    return from_samples if objective.evaluate(from_samples)[0] > objective.evaluate(best)[0] + _MIN_GAIN else best


def _find_global_maximum(objective: FitObjective) -> Array:
    spectrum = objective.model.spectrum
    if spectrum.baseline == KNOT_BASELINE:
        return find_knot_maxima(objective)[:, :1]
    if spectrum.penalty is None:
        return find_formula_maxima(objective)[:, :1]
    start = get_fiducial_point(objective.model)[:, None]
    with suppress(KnotskyError):
        # This fit differentiates the stiff penalty analytically.
        start = fit_laplace_approximation(objective.model).values[:, None]
    return objective.select_best_point(np.hstack([start, objective.find_local_maxima(start)]))


def _select_best_samples(objective: FitObjective, posterior: PosteriorSample) -> Array:
    """Return the best samples that differ from each other in the spectrum's parameters, the best one first."""
    order = np.argsort(objective.compute_prior_chi2(posterior.values) / 2 - posterior.ln_l, kind="stable")
    values, parameters = posterior.values[:, order], objective.parameters
    columns = [column for group in parameters.ordered_columns for column in group] or [
        column for column, name in enumerate(parameters.free_names) if name in objective.model.spectrum.priors
    ]
    indices = select_distinct_points(objective.to_unit(values)[:, columns], _SAMPLE_START_COUNT, _MIN_START_DISTANCE)
    return values[:, indices]


def _maximise_with_class(objective: FitObjective, posterior: PosteriorSample | None) -> tuple[Array, Array]:
    """Return the values (parameter_count, 1) and the exact terms of ln L there."""
    from scipy.optimize import minimize

    model = objective.model
    evaluations: list[tuple[float, Array, Array]] = []

    def evaluate_exact(values: Array) -> float:
        ln_l = model.reused.evaluate(values[:, 0]).terms
        evaluations.append((float(ln_l.sum() - objective.compute_prior_chi2(values)[0] / 2), values, ln_l))
        return evaluations[-1][0]

    def get_best_point() -> tuple[Array, Array]:
        return max(evaluations, key=lambda entry: entry[0])[1:]

    sample_objective = (
        -np.inf if posterior is None else evaluate_exact(_select_best_samples(objective, posterior)[:, :1])
    )
    if model.projection is not None:
        values = _maximise_with_emulator(objective, posterior)
        exact = evaluate_exact(values)
        is_accurate = np.isfinite(exact) and abs(exact - objective.evaluate(values)[0]) < _MAX_EMULATOR_ERROR
        if is_accurate and exact > sample_objective - _MIN_GAIN and not model.emulated.find_out_of_range(values).any():
            return get_best_point()
    if not evaluations:
        evaluate_exact(get_fiducial_point(model)[:, None])
    if not (ndim := len(model.parameters.free_names)) or not np.isfinite(get_best_point()[1]).all():
        return get_best_point()

    # CLASS's ln L is too noisy for finite differences, so this is a derivative-free trust-region method, COBYQA.
    centre, axes = (
        objective.to_linear(objective.to_unit(get_best_point()[0])),
        np.diag(np.subtract(*objective.bounds) / 50),
    )
    if posterior is not None:
        covariance = np.cov(objective.to_linear(objective.to_unit(posterior.values)).T, aweights=posterior.weights)
        axes = np.linalg.cholesky(covariance + 1e-14 * np.eye(ndim))

    def compute_cost(step: Array) -> float:
        point = np.clip(centre + axes @ step, *objective.bounds)
        return -evaluate_exact(objective.to_values(objective.from_linear(point)))

    max_calls = _CLASS_CALLS_PER_PARAMETER * (ndim + 1)
    minimize(compute_cost, np.zeros(ndim), method="COBYQA", options={"maxfev": max_calls, "final_tr_radius": 0.02})
    return get_best_point()


def _build_record(objective: FitObjective, values: Array, ln_l: Array) -> BestFit:
    model = objective.model
    chi2 = {name: -2 * value for name, value in zip(model.term_names, ln_l.tolist(), strict=True)}
    saturated = {name: find_saturated_fit(likelihood) for name, likelihood in model.data.components.items()}
    band_count = {name: fit.band_count for name, fit in saturated.items() if fit.band_count}
    deviance = {name: max(chi2[name] + 2 * fit.ln_l, 0.0) for name, fit in saturated.items() if fit.ln_l is not None}
    return BestFit(
        ln_l=float(ln_l.sum()),
        parameters=dict(zip(model.parameters.free_names, values[model.parameters.free_rows, 0].tolist(), strict=True)),
        chi2=chi2,
        prior_chi2=float(objective.compute_prior_chi2(values)[0]),
        band_count=band_count,
        deviance=deviance,
        p_value={name: float(chdtrc(band_count[name], value)) for name, value in deviance.items()},
    )
