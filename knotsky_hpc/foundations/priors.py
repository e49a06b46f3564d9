"""Normalised one-dimensional priors.

Every prior has the bounds ``low`` and ``high``, and a ``median``. Every prior but `Fixed` also has, elementwise:

``prior(unit)``
    The quantile transform, from [0, 1] to the parameter's values.
``prior.compute_cdf(values)``
    Its inverse, the cumulative distribution function.
``prior.compute_ln_density(values)``
    ln of the normalised density with respect to the parameter itself; -inf outside the bounds.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from scipy.special import ndtr, ndtri

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.storage.formats import from_stored_fields, get_stored_fields, stored_as, stored_class


@stored_class("Uniform")
@dataclass(frozen=True)
class Uniform:
    """The density 1 / (high - low) on [low, high]."""

    low: Annotated[float, stored_as("low")]
    high: Annotated[float, stored_as("high")]

    @property
    def median(self) -> float:
        """The median of the prior."""
        return self.low + (self.high - self.low) / 2

    def __call__(self, unit: Array) -> Array:
        """Return the quantiles at the probabilities `unit`, which lie in [0, 1]."""
        return self.low + (self.high - self.low) * unit

    def compute_cdf(self, values: Array) -> Array:
        """Return the probability below each of `values`."""
        return np.clip((values - self.low) / (self.high - self.low), 0, 1)

    def compute_ln_density(self, values: Array) -> Array:
        """Return ln of the density at `values`, which is -inf outside [low, high]."""
        return _restrict_to_bounds(self, values, -math.log(self.high - self.low))


@stored_class("Periodic")
@dataclass(frozen=True)
class Periodic(Uniform):
    """A uniform prior on a circle: ``low`` and ``high`` are the same point, as for a phase."""

    @property
    def period(self) -> float:
        """The length of the circle, high - low."""
        return self.high - self.low

    def wrap_values(self, values: Array) -> Array:
        """Shift each value by whole periods into [low, high]."""
        return np.asarray(self.low + (values - self.low) % self.period)


@stored_class("LogUniform")
@dataclass(frozen=True)
class LogUniform:
    """The density 1 / (x ln(high / low)) on [low, high], with 0 < low."""

    low: Annotated[float, stored_as("low")]
    high: Annotated[float, stored_as("high")]

    @property
    def median(self) -> float:
        """The median of the prior."""
        return math.sqrt(self.low) * math.sqrt(self.high)

    @property
    def ln_width(self) -> float:
        """The width in the logarithm, ln(high / low)."""
        return math.log(self.high) - math.log(self.low)

    def __call__(self, unit: Array) -> Array:
        """Return the quantiles at the probabilities `unit`, which lie in [0, 1]."""
        return np.clip(np.exp(math.log(self.low) + self.ln_width * unit), self.low, self.high)

    def compute_cdf(self, values: Array) -> Array:
        """Return the probability below each of `values`."""
        return np.clip((np.log(np.maximum(values, self.low)) - math.log(self.low)) / self.ln_width, 0, 1)

    def compute_ln_density(self, values: Array) -> Array:
        """Return ln of the density at `values`, which is -inf outside [low, high]."""
        return _restrict_to_bounds(self, values, -np.log(np.maximum(values, self.low)) - math.log(self.ln_width))


@stored_class("Normal")
@dataclass(frozen=True)
class Normal:
    """A Gaussian, truncated to [low, high] and normalised there. ``mean`` and ``sd`` are those before truncation."""

    mean: Annotated[float, stored_as("mean")]
    sd: Annotated[float, stored_as("sd")]
    low: Annotated[float, stored_as("low")] = -math.inf
    high: Annotated[float, stored_as("high")] = math.inf

    @property
    def median(self) -> float:
        """The median of the prior."""
        return float(self(np.array(0.5)))

    @property
    def retained_mass(self) -> float:
        """The probability of [low, high] under the untruncated Gaussian."""
        _, start, stop = self._compute_tail_probabilities()
        return abs(stop - start)

    def __call__(self, unit: Array) -> Array:
        """Return the quantiles at the probabilities `unit`, which lie in [0, 1]."""
        scale, start, stop = self._compute_tail_probabilities()
        quantile = np.minimum(np.maximum(start + (stop - start) * unit, 1e-300), 1 - 1e-16)
        return np.asarray(np.minimum(np.maximum(self.mean + scale * ndtri(quantile), self.low), self.high))

    def compute_cdf(self, values: Array) -> Array:
        """Return the probability below each of `values`."""
        scale, start, stop = self._compute_tail_probabilities()
        return np.asarray(np.clip((ndtr((values - self.mean) / scale) - start) / (stop - start), 0, 1))

    def compute_ln_density(self, values: Array) -> Array:
        """Return ln of the density at `values`, which is -inf outside [low, high]."""
        ln_normalisation = math.log(self.sd * math.sqrt(2 * math.pi) * self.retained_mass)
        return _restrict_to_bounds(self, values, -(((values - self.mean) / self.sd) ** 2) / 2 - ln_normalisation)

    def _compute_tail_probabilities(self) -> tuple[float, float, float]:
        """Return a signed scale, and Phi((bound - mean) / scale) at ``low`` and at ``high``."""
        # ndtr has full relative precision only in the lower tail, so an interval in the upper tail is mirrored.
        scale = -self.sd if self.low > self.mean else self.sd
        return scale, ndtr((self.low - self.mean) / scale), ndtr((self.high - self.mean) / scale)


@stored_class("Fixed")
@dataclass(frozen=True)
class Fixed:
    """A parameter that is not sampled."""

    value: Annotated[float, stored_as("value")]

    @property
    def low(self) -> float:
        """The lower bound, which is `value`."""
        return self.value

    @property
    def high(self) -> float:
        """The upper bound, which is `value`."""
        return self.value

    @property
    def median(self) -> float:
        """The median of the prior."""
        return self.value


type ContinuousPrior = Uniform | Periodic | LogUniform | Normal
type Prior = ContinuousPrior | Fixed

UNSET = Uniform(-math.inf, math.inf)
"""The default of a parameter whose prior the user must give."""


_STORED_KINDS: dict[type[Prior], str] = {
    Uniform: "uniform",
    Periodic: "periodic",
    LogUniform: "log_uniform",
    Normal: "normal",
    Fixed: "fixed",
}


def merge_defaults(*groups: Mapping[str, Prior]) -> dict[str, Prior]:
    """Join the default priors of components that may share parameters, whatever their order.

    A distribution takes precedence over a fixed value, such as the default of a function's argument. Where two
    distributions or two fixed values disagree, the result is `UNSET`, so the user must choose.
    """
    merged: dict[str, Prior] = {}
    for name in dict.fromkeys(name for group in groups for name in group):
        defaults = {group[name] for group in groups if name in group} - {UNSET}
        candidates = {prior for prior in defaults if not isinstance(prior, Fixed)} or defaults
        merged[name] = candidates.pop() if len(candidates) == 1 else UNSET
    return merged


def get_prior_record(prior: Prior) -> dict[str, Any]:
    """Return `prior` as result.json stores it: its "kind", and those of its fields that are finite."""
    finite_fields = {key: value for key, value in get_stored_fields(prior).items() if math.isfinite(value)}
    return {"kind": _STORED_KINDS[type(prior)], **finite_fields}


def parse_prior_record(record: Mapping[str, Any]) -> Prior:
    """Invert `get_prior_record`."""
    (cls,) = (cls for cls, kind in _STORED_KINDS.items() if kind == record["kind"])
    return from_stored_fields(cls, {key: value for key, value in record.items() if key != "kind"})


def _restrict_to_bounds(prior: ContinuousPrior, values: Array, ln_density: Array | float) -> Array:
    return np.where((values >= prior.low) & (values <= prior.high), ln_density, -np.inf)
