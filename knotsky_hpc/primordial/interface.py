"""The interface between a form of the primordial spectrum and the rest of Knotsky."""

# ruff: noqa: ARG002  (default implementations ignore arguments that overrides use)

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Protocol

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Indices, Mask
from knotsky_hpc.foundations.priors import Prior
from knotsky_hpc.primordial.names import DEFAULT_K_RANGE, PARAMETRIC_BASELINE, POWER_LAW_PARAMETERS

LogPowerFunction = Callable[[Array], Array]
"""Maps ln k to A = ln(1e10 P) for a batch of points. Both have the shape (k_count, point_count)."""

SUPPORTED_K_RANGE = (1e-7, 100.0)
"""In 1/Mpc: every spectrum must be defined over this range, which exceeds CLASS's at both ends."""


class Spectrum(Protocol):
    """A form of the primordial spectrum, A(ln k) = ln(1e10 P), with k in 1/Mpc.

    A subclass defines `priors` and `__call__`, and overrides the other members where their defaults do not apply.
    Every argument named `values` has the shape (parameter_count, point_count), with rows in the order of `priors`.
    """

    @property
    def priors(self) -> Mapping[str, Prior]:
        """The parameters, in order, with their default priors. A periodic parameter has a `Periodic` prior."""

    def __call__(self, values: Array, lnk: Array) -> Array:
        """Return A at `lnk`. Both have the shape (k_count, point_count) and the same dtype."""

    @property
    def prior_families(self) -> Mapping[str, Sequence[str]]:
        """Keys of [priors] that each set the prior of several parameters, and the names of those parameters."""
        return {}

    @property
    def ordered_parameters(self) -> Sequence[str]:
        """The positions of free knots: values of ln k that must increase, within `lnk_range`."""
        return ()

    @property
    def linear_parameters(self) -> Sequence[str]:
        """Amplitudes in which A is linear, exactly or to first order, when the other parameters are held fixed."""
        return ()

    @property
    def lnk_range(self) -> tuple[float, float]:
        """The range of ln k over which the spectrum is reconstructed and plotted."""
        return math.log(DEFAULT_K_RANGE[0]), math.log(DEFAULT_K_RANGE[1])

    @property
    def baseline(self) -> str:
        """The name of the power law against which Bayes factors are taken."""
        return PARAMETRIC_BASELINE

    @property
    def baseline_parameters(self) -> Mapping[str, str]:
        """For each parameter of the baseline that this spectrum also has, its name in this spectrum."""
        return {name: name for name in POWER_LAW_PARAMETERS if name in self.priors}

    @property
    def may_have_fine_features(self) -> bool:
        """Whether each point must be tested against the emulator's resolution in k."""
        return False

    @property
    def is_user_defined(self) -> bool:
        """Whether P(k) comes from a user's function, whose parameters and outputs Knotsky cannot know in advance."""
        return False

    @property
    def mode_names(self) -> Sequence[str]:
        """The posterior modes that are known in advance, indexed by `assign_modes`. Empty if there are none."""
        return ()

    @property
    def penalty(self) -> float | None:
        """The weight lambda of the roughness penalty. None for a spectrum that has no such penalty."""
        return None

    @property
    def roughness(self) -> Array:
        """The matrix R (row_count, parameter_count) for which the penalty adds -lambda |R values|^2 to ln L."""
        return np.zeros((0, len(self.priors)))

    def with_knot_count(self, knot_count: int) -> Spectrum:
        """Return the same kind of spline with `knot_count` free knots."""
        raise TypeError(f"{type(self).__name__} has no free knots.")

    def with_penalty(self, penalty: float) -> Spectrum:
        """Return the same spectrum with lambda = `penalty`."""
        raise TypeError(f"{type(self).__name__} has no roughness penalty.")

    def compute_ln_penalty(self, values: Array) -> Array:
        """Return the term -lambda |R values|^2 of ln L, shape (point_count,)."""
        if self.penalty is None:
            return np.zeros(values.shape[1])
        return np.asarray(-self.penalty * ((self.roughness @ values) ** 2).sum(axis=0))

    def assign_modes(self, values: Array) -> Indices:
        """Return each point's index into `mode_names`, or zeros if that is empty."""
        return np.zeros(values.shape[1], dtype=np.intp)

    def is_ordered(self, values: Array) -> Mask:
        """Return whether each point's `ordered_parameters` increase within `lnk_range`, shape (point_count,)."""
        return np.ones(values.shape[1], dtype=bool)

    def is_rejected(self, values: Array) -> Mask:
        """Return whether the spectrum excludes each point from the prior, shape (point_count,).

        At such a point `__call__` returns a finite placeholder, which has no meaning.
        """
        return np.zeros(values.shape[1], dtype=bool)

    def has_tensors(self, values: Array) -> bool:
        """Return whether the spectrum supplies its own tensor spectrum at any of these points."""
        return False

    def compute_tensor_log_power(self, values: Array, lnk: Array) -> Array:
        """Return ln(1e10 P_t) at `lnk`, where r = P_t / P. Both have the shape (k_count, point_count)."""
        return np.full(lnk.shape, -np.inf)

    def get_tensor_log_power(self, values: Array) -> LogPowerFunction | None:
        """Return `compute_tensor_log_power` at these points as a function of ln k, or None if there are no tensors."""
        return partial(self.compute_tensor_log_power, values) if self.has_tensors(values) else None

    def get_default_point(self, reference: LogPowerFunction, known: Mapping[str, float]) -> dict[str, float]:
        """Return parameter values at which the spectrum follows `reference`, given the `known` values.

        Parameters for which the spectrum has no preferred value are omitted.
        """
        return {}

    def build_probe_points(self, reference: LogPowerFunction) -> Array:
        """Return values (parameter_count, probe_count) that follow `reference` wherever the CMB measures P(k).

        Verification evaluates them with CLASS, to detect posterior modes that the emulator suppresses.
        """
        return np.empty((len(self.priors), 0))

    def validate_outputs(self, values: Array) -> None:
        """Raise KnotskyError if the spectrum's outputs at `values` cannot be a primordial spectrum."""
        return
