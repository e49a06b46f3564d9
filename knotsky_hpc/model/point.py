"""Evaluation of the likelihood at one point whose parameters are given by name."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from knotsky_hpc.config.parameter_names import match_names, select_hubble_name
from knotsky_hpc.config.plausibility import check_point_plausibility
from knotsky_hpc.datasets.truth import PLANCK_BEST_FIT, compute_fiducial_log_power
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.priors import Fixed
from knotsky_hpc.model.model import Model
from knotsky_hpc.theory.boltzmann.solver import ClassComputationError
from knotsky_hpc.theory.defaults import EXTENSION_DEFAULTS
from knotsky_hpc.theory.hubble import HUBBLE_NAMES, add_exact_hubble_values


@dataclass(frozen=True)
class PointEvaluation:
    """The terms of ln L at one point. The field names are the keys of `knotsky evaluate --json`.

    Attributes
    ----------
    point
        The value of every parameter.
    table
        Each term on the emulator, or None if the emulator is not valid at this point.
    exact
        Each term from CLASS and the data set's own code.
    rejections
        The cause of each -inf in `exact`.
    """

    point: dict[str, float]
    table: dict[str, float] | None
    exact: dict[str, float]
    rejections: tuple[str, ...] = ()


def evaluate_point(
    model: Model, given: Mapping[str, float], check_coverage: Callable[[Array], None]
) -> PointEvaluation:
    """Evaluate the emulated and the exact likelihood at one point.

    Parameters
    ----------
    model
        The spectrum, data and priors.
    given
        Parameter values by name. Any other parameter takes its fixed value, or else that of Planck's best fit, or else
        the median of its prior.
    check_coverage
        Raises KnotskyError for values (parameter_count, point_count) at which the emulator is not valid.
    """
    point = _complete_point(model, given)
    values = np.array(list(point.values()))[:, None]
    if not (np.isfinite(values).all() and model.layout.is_ordered(values).all()):
        raise KnotskyError("The point must be finite, with its knots in order between the end knots.")

    def label_terms(terms: Array) -> dict[str, float]:
        return dict(zip(model.term_names, terms.tolist(), strict=True))

    emulated = None
    with suppress(KnotskyError):
        check_coverage(values)
        emulated = label_terms(model.emulated.compute_terms(values)[:, 0])
    exact = model.exact.evaluate(values[:, 0]).terms
    return PointEvaluation(point, emulated, label_terms(exact), describe_rejections(model, values[:, 0], exact))


def describe_rejections(model: Model, point: Array, ln_l: Array) -> tuple[str, ...]:
    """Return the causes of any -inf in `ln_l` (term_count,) at `point` (parameter_count,), with CLASS's own message."""
    if model.layout.is_rejected(point[:, None]).any():
        return ("The spectrum's function rejects this point.",)
    if np.isneginf(ln_l).all():
        try:
            model.exact.compute_spectra(point)
        except ClassComputationError as error:
            return (f"CLASS rejects this point: {error}",)
    return tuple(
        f"{name} rejects this point: the spectra or nuisance parameters are outside the range that it accepts."
        for name, value in zip(model.term_names, ln_l, strict=True)
        if value == -np.inf
    )


def _complete_point(model: Model, given: Mapping[str, float]) -> dict[str, float]:
    """Return every parameter. Knots that are not given are spaced evenly along Planck's best-fit power law."""
    priors, spectrum = model.parameters.priors, model.spectrum
    values = PLANCK_BEST_FIT | {
        name: EXTENSION_DEFAULTS[name] for name in model.parameters.extension.varied if name in EXTENSION_DEFAULTS
    }
    values |= {name: prior.value for name, prior in priors.items() if isinstance(prior, Fixed)}
    requested = _match_point(model, given)
    values |= requested
    if (hubble_name := select_hubble_name(requested, "point")) and hubble_name not in priors:
        sampled_name = select_hubble_name(priors, "priors") or "h"
        point = {name: values.get(name, priors[name].median) for name in priors if name != sampled_name}
        try:
            values |= add_exact_hubble_values(point | requested, model.parameters.extension, [sampled_name])
        except ClassComputationError as error:
            raise KnotskyError(f"CLASS rejects this point: {error}") from None
    values = spectrum.get_default_point(compute_fiducial_log_power, values) | values
    # Anything else that Planck did not fit takes the median of its prior.
    return {name: values[name] if name in values else prior.median for name, prior in priors.items()}


def _match_point(model: Model, given: Mapping[str, float]) -> dict[str, float]:
    """Return the given values under the parameters' own names, with any form of h."""
    priors, extension = model.parameters.priors, model.parameters.extension
    keys = match_names(given, list(dict.fromkeys([*priors, *HUBBLE_NAMES])), "point")
    values = {name: float(given[key]) for name, key in keys.items()}
    if not all(map(math.isfinite, values.values())):
        raise KnotskyError(f"point: every value must be finite, but they are {values}.")
    check_point_plausibility(values, model.spectrum, "point")
    for name in values.keys() & {*EXTENSION_DEFAULTS, *dict(extension.fixed)} - {*extension.varied}:
        if values[name] != priors[name].median:
            raise KnotskyError(
                f"point.{name}: this parameter is fixed at {priors[name].median:g}. Change its prior instead, or "
                "give it a range."
            )
    return values


def get_fiducial_point(model: Model) -> Array:
    """Return Planck's best fit, clipped to the priors, shape (parameter_count,)."""
    priors = model.parameters.priors
    return np.array(
        [np.clip(value, priors[name].low, priors[name].high) for name, value in _complete_point(model, {}).items()]
    )
