"""Global maximisation for a parametric spectrum, whose likelihood may have many local maxima."""

from dataclasses import replace

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.model.fitting.objective import BOUND_MARGIN, FitObjective
from knotsky_hpc.primordial.parametric import POWER_LAW
from knotsky_hpc.sampling.population_search import search_population, select_distinct_points

_DRAW_COUNT, _FEATURELESS_DRAW_COUNT = 2048, 16
# The number of points kept, and of steps that each takes, in each stage of the population search.
_STAGES = ((1024, 12), (256, 24), (64, 48))
_LOCAL_SEARCH_COUNT = 6
_MIN_START_DISTANCE = 0.01


def find_formula_maxima(objective: FitObjective) -> Array:
    """Return local maxima, shape (parameter_count, maximum_count), by decreasing objective.

    The search varies the spectrum's own parameters about the best power law. Its candidates include points with each
    of those at zero or at a bound, which is where a formula reduces to the power law.
    """
    parameters, spectrum, rng = objective.parameters, objective.model.spectrum, np.random.default_rng(0)
    if spectrum == POWER_LAW:
        return objective.find_local_maxima(objective.find_start())
    start = dict(zip(parameters.priors, objective.find_start()[:, 0], strict=True)) | _fit_power_law(objective)
    power_law_point = np.array([[start[name]] for name in parameters.priors])
    spectrum_names = [name for name in parameters.free_names if name in spectrum.priors]
    searched_names = [name for name in spectrum_names if name not in POWER_LAW.priors]
    if not searched_names:
        return objective.find_local_maxima(power_law_point)
    columns = [parameters.free_names.index(name) for name in searched_names]
    population = np.repeat(objective.to_unit(power_law_point), _DRAW_COUNT, axis=0)
    population[:, columns] = rng.random((_DRAW_COUNT, len(columns)))

    featureless_points = [objective.to_unit(power_law_point)]
    zeros = objective.to_unit(np.zeros_like(power_law_point))[0] + BOUND_MARGIN
    for column in columns:
        for unit_value in (0, 1, zeros[column]):
            featureless_points.append(population[:_FEATURELESS_DRAW_COUNT].copy())
            featureless_points[-1][:, column] = unit_value
    best_featureless = objective.select_best_point(objective.to_values(np.vstack(featureless_points)))

    population = search_population(objective.evaluate_unit_points, population, columns, _STAGES, rng)
    indices = select_distinct_points(population[:, columns], _LOCAL_SEARCH_COUNT, _MIN_START_DISTANCE)
    starts = objective.to_values(population[indices])
    return objective.sort_points(
        np.hstack([objective.find_local_maxima(np.hstack([starts, best_featureless])), best_featureless])
    )


def _fit_power_law(objective: FitObjective) -> dict[str, float]:
    """Return the best-fit power law's values of the parameters that it shares with the model."""
    priors, nuisance = objective.parameters.priors, objective.model.data.nuisance
    power_law_priors = {name: priors[name] for name in objective.parameters.cosmology_names}
    power_law_priors |= {name: priors.get(name, default) for name, default in POWER_LAW.priors.items()}
    # A likelihood may read a form of h that is derived, and so has no prior.
    power_law_priors |= {name: priors[name] for name in nuisance if name in priors}
    parameters = replace(objective.parameters, priors=power_law_priors)
    best = find_formula_maxima(objective.with_spectrum(POWER_LAW, parameters))[:, 0]
    return {name: value for name, value in zip(parameters.priors, best.tolist(), strict=True) if name in priors}
