"""A numerical test of whether a spectrum contains the power law within its prior."""

from collections.abc import Callable, Collection, Mapping

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.priors import Fixed, Normal, Prior
from knotsky_hpc.primordial.interface import Spectrum
from knotsky_hpc.primordial.names import KNOT_BASELINE
from knotsky_hpc.primordial.parametric import POWER_LAW, repeat_grid
from knotsky_hpc.results.power_law import Nesting

_DISTANCE_TO_LAST_SCATTERING = 14_000.0  # Mpc
# From the quadrupole to k = 0.5 / Mpc. The spacing is uneven, so that no oscillation is aliased to a constant.
_LNK = np.log(2 / _DISTANCE_TO_LAST_SCATTERING) + np.log(3500) * np.linspace(0, 1, 256) ** 0.8
# The tolerance in ln P: a tenth of the cosmic variance per unit ln k, which is 1 / l, and at least 0.2%.
_TOLERANCE = np.maximum(0.1 / (_DISTANCE_TO_LAST_SCATTERING * np.exp(_LNK)), 0.002)
_DRAW_COUNT, _START_COUNT, _MAX_ITERATIONS = 512, 4, 40
# Quantiles of the priors of ln_A_s and n_s at which a nested spectrum must reproduce the power law.
_TEST_QUANTILES = ({"ln_A_s": 0.35, "n_s": 0.45}, {"ln_A_s": 0.65, "n_s": 0.55})
# Limits in the unit cube. A bound is approached but not evaluated, and a Gaussian prior ends at three sigma.
_BOUNDED_MARGIN, _GAUSSIAN_MARGIN = 1e-9, 0.00135
_REJECTED_RESIDUAL = 1e6


def classify_nesting(spectrum: Spectrum, priors: Mapping[str, Prior], shared_names: Collection[str] = ()) -> Nesting:
    """Decide how a spectrum relates to the power law, within its priors and over the observable wavenumbers.

    A spectrum equals a power law if |ln P - ln P_power_law| < max(0.1 / l, 0.002) from l = 2 to k = 0.5 / Mpc, with
    l = 14,000 Mpc k. A limit at the end of a prior therefore counts, such as a cut-off beyond the horizon.

    Parameters
    ----------
    spectrum
        The form of P(k).
    priors
        The resolved priors, which include those of every parameter of `spectrum`.
    shared_names
        The parameters of `spectrum` that its baseline varies too, besides ln_A_s and n_s.

    Returns
    -------
    "power_law" if it is one throughout its prior; "nested" if it contains the power law with the same ln_A_s and n_s;
    "other_priors" if it contains a power law only through other parameters, or only at some values of `shared_names`;
    "other_tensors" if it would be nested but for tensors that its baseline lacks; and otherwise "not_nested".
    """
    if spectrum.baseline == KNOT_BASELINE:
        # Whether the free knots' priors admit the fitted power law is decided against the baseline's posterior.
        return "nested" if spectrum.ordered_parameters else "power_law"
    spectrum_priors = {name: priors[name] for name in spectrum.priors}
    # The draws concentrate at the bounds, where limits lie.
    unit_points = np.random.default_rng(0).beta(0.2, 0.2, (_DRAW_COUNT, len(spectrum_priors)))
    unit_points[::2] = np.random.default_rng(1).random(unit_points[::2].shape)
    compute_curvature = _make_residual_function(spectrum, spectrum_priors, match_index=False)
    departures = np.abs(compute_curvature(unit_points)).max(axis=0)
    if (departures[departures < _REJECTED_RESIDUAL] < 1).all():
        return "power_law"
    if spectrum_priors.keys() >= POWER_LAW.priors.keys():
        conditional_priors = (
            _fix_at_quantiles(spectrum_priors, dict.fromkeys(shared_names, quantiles["ln_A_s"]) | quantiles)
            for quantiles in _TEST_QUANTILES
        )
        residual_functions = (_make_residual_function(spectrum, each, match_index=True) for each in conditional_priors)
        if all(_has_root(compute_residuals, unit_points) for compute_residuals in residual_functions):
            has_tensors = spectrum.has_tensors(_transform_unit_points(spectrum_priors, unit_points))
            return "other_tensors" if has_tensors and "r" not in spectrum_priors else "nested"
    return "other_priors" if _has_root(compute_curvature, unit_points) else "not_nested"


def _fix_at_quantiles(priors: Mapping[str, Prior], quantiles: Mapping[str, float]) -> dict[str, Prior]:
    values = {name: _transform_unit_values(priors[name], np.array(level)) for name, level in quantiles.items()}
    return {**priors, **{name: Fixed(float(value)) for name, value in values.items()}}


def _transform_unit_values(prior: Prior, unit: Array) -> Array:
    if isinstance(prior, Fixed):
        return np.full(unit.shape, prior.value)
    margin = _GAUSSIAN_MARGIN if isinstance(prior, Normal) else _BOUNDED_MARGIN
    return prior(margin + (1 - 2 * margin) * unit)


def _transform_unit_points(priors: Mapping[str, Prior], unit_points: Array) -> Array:
    rows = [_transform_unit_values(prior, unit) for prior, unit in zip(priors.values(), unit_points.T, strict=True)]
    return np.array(rows).reshape(len(priors), len(unit_points))


def _make_residual_function(
    spectrum: Spectrum, priors: Mapping[str, Prior], match_index: bool
) -> Callable[[Array], Array]:
    """Return a map from unit points (point_count, ndim) to residuals (k_count, point_count), in units of tolerance.

    The residuals are from the best straight line in ln k. With `match_index`, its slope is n_s - 1 and only its
    intercept is fitted, so that the spectrum may use any pivot.
    """
    basis, _ = np.linalg.qr(np.vander(_LNK, 1 if match_index else 2) / _TOLERANCE[:, None])

    def compute_residuals(unit_points: Array) -> Array:
        spectrum_values = _transform_unit_points(priors, unit_points)
        log_power = spectrum(spectrum_values, repeat_grid(_LNK, len(unit_points)))
        if match_index:
            log_power = log_power - (spectrum_values[list(priors).index("n_s")] - 1) * _LNK[:, None]
        is_valid = np.isfinite(log_power).all(axis=0) & ~spectrum.is_rejected(spectrum_values)
        scaled = np.where(is_valid, log_power, 0) / _TOLERANCE[:, None]
        return np.where(is_valid, scaled - basis @ (basis.T @ scaled), _REJECTED_RESIDUAL)

    return compute_residuals


def _has_root(compute_residuals: Callable[[Array], Array], unit_points: Array) -> bool:
    """Return whether all residuals are below 1 at one of `unit_points`, or after least squares from the best few."""
    departures = np.abs(compute_residuals(unit_points)).max(axis=0)
    if departures.min() < 1 or not unit_points.shape[1]:
        return bool(departures.min() < 1)

    from scipy.optimize import least_squares

    def compute_point_residuals(unit_point: Array) -> Array:
        return compute_residuals(unit_point[None])[:, 0]

    solutions = (
        least_squares(compute_point_residuals, start, bounds=(0, 1), max_nfev=_MAX_ITERATIONS)
        for start in unit_points[np.argsort(departures, kind="stable")[:_START_COUNT]]
    )
    return any(np.abs(solution.fun).max() < 1 for solution in solutions)
