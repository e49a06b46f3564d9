"""A spectrum that is defined by a user's Python function."""

import inspect
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Mask
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.priors import UNSET, Fixed, Prior
from knotsky_hpc.foundations.user_code import wrap_user_errors
from knotsky_hpc.primordial.interface import SUPPORTED_K_RANGE, Spectrum
from knotsky_hpc.primordial.parametric import LN_PIVOT, RUNNING, repeat_grid
from knotsky_hpc.primordial.user_calls import PowerSpectra, call_user_spectrum

# P is clipped to this range, so that it may be zero. The lower limit is 5e-8 of the measured amplitude.
_MIN_POWER, _MAX_POWER = 1e-16, 1e10
# Replaces P at a rejected point, so that the emulator's inputs stay finite and within its range.
_PLACEHOLDER_POWER = 2.1e-9
_VALIDATION_LNK = np.log(np.geomspace(*SUPPORTED_K_RANGE, 128))
# The change of ln P that may come from evaluating it among other k and points, as a solver's own grid causes.
_BATCH_TOLERANCE = 1e-3
_REJECTION_HINT = "To exclude a point from the prior, return -np.inf at every k."


@dataclass(frozen=True)
class UserSpectrum(Spectrum):
    """A spectrum whose `function(k, **parameters)` returns P, or the pair (P_scalar, P_tensor), at k in 1/Mpc.

    k has the shape (k_count, point_count) and each parameter (point_count,). A function that raises an error for such
    arrays is called for one point, or one k, at a time. P = -inf at every k rejects a point.
    """

    name: str
    function: Callable[..., Any]
    default_priors: Mapping[str, Prior]

    @classmethod
    def from_function(cls, name: str, function: Callable[..., Any]) -> UserSpectrum:
        """Take the arguments after k as the parameters. One with a default value has the default prior `Fixed`."""
        with wrap_user_errors(name):
            arguments = list(inspect.signature(getattr(function, "pyfunc", function)).parameters.values())
        if not arguments or any(
            argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD) for argument in arguments
        ):
            raise KnotskyError(f"{name} must take k, and then each parameter by its name, as in f(k, ln_A_s, n_s).")
        priors: dict[str, Prior] = {}
        for argument in arguments[1:]:
            if argument.default is argument.empty:
                priors[argument.name] = RUNNING.priors.get(argument.name, UNSET)
            elif isinstance(argument.default, Real) and not isinstance(argument.default, bool):
                priors[argument.name] = Fixed(float(argument.default))
        return cls(name, function, priors)

    @property
    def priors(self) -> Mapping[str, Prior]:
        """The `default_priors`."""
        return self.default_priors

    @property
    def may_have_fine_features(self) -> bool:
        """True, since the function is arbitrary."""
        return True

    @property
    def is_user_defined(self) -> bool:
        """True."""
        return True

    def __call__(self, values: Array, lnk: Array) -> Array:
        """Return A = ln(1e10 P) at `lnk`, with P clipped to a positive, finite range."""
        return _compute_log_power(self._evaluate_spectra(values, lnk)[0].scalar, lnk)

    def is_rejected(self, values: Array) -> Mask:
        """Return whether the function gives -inf at the pivot scale for each point."""
        return self._evaluate_spectra(values, np.full((1, values.shape[1]), LN_PIVOT))[1]

    def has_tensors(self, values: Array) -> bool:
        """Return whether the function gives a pair of spectra at any of these points."""
        return self._evaluate_spectra(values, np.full((1, values.shape[1]), LN_PIVOT))[0].tensor is not None

    def compute_tensor_log_power(self, values: Array, lnk: Array) -> Array:
        """Return ln(1e10 P_tensor) at `lnk`, clipped as the scalar spectrum is."""
        tensor = self._evaluate_spectra(values, lnk)[0].tensor
        return _compute_log_power(np.zeros(lnk.shape) if tensor is None else tensor, lnk)

    def validate_outputs(self, values: Array) -> None:
        """Raise KnotskyError if P is negative, zero, in the wrong units, or dependent on the rest of the batch."""
        lnk = repeat_grid(np.append(_VALIDATION_LNK, LN_PIVOT), values.shape[1])
        spectra, is_rejected = self._evaluate_spectra(values, lnk)
        if is_rejected.all():
            description = f"the point {self._describe_point(values, 0)}"
            if len(is_rejected) > 1:
                description = f"all {len(is_rejected)} points drawn from the prior, such as {description}"
            raise KnotskyError(f"{self.name} rejects {description}: it returns -inf there.")
        if (is_zero := ~spectra.scalar.any(axis=0)).any():
            raise KnotskyError(
                f"{self.name} gives P = 0 at every k for {self._describe_point(values, int(is_zero.argmax()))}. "
                f"If it calls np.vectorize, pass otypes=[float]. {_REJECTION_HINT}"
            )
        at_pivot = spectra.scalar[-1, ~is_rejected]
        if not ((at_pivot > 1e-13) & (at_pivot < 1e-5)).any():
            raise KnotskyError(
                f"{self.name} gives about {np.median(at_pivot):.2g} at k = 0.05 /Mpc, but must give P itself, which "
                "is measured to be 2e-9. Note that ln_A_s is ln(1e10 A_s)."
            )
        self._check_batch_independence(values, lnk, spectra)
        if spectra.call_mode == "per_wavenumber":
            _warn_of_scalar_calls(self.name)

    def _check_batch_independence(self, values: Array, lnk: Array, spectra: PowerSpectra) -> None:
        """Reject a function whose P at one k and point depends on the other elements of its arguments."""
        rows = slice(len(lnk) // 3, 2 * len(lnk) // 3, 3)
        for index in range(min(values.shape[1], 8)):
            single_point = self._evaluate_spectra(values[:, [index]], lnk[rows, [index]])[0]
            for in_batch, separate in ((spectra.scalar, single_point.scalar), (spectra.tensor, single_point.tensor)):
                if in_batch is None or separate is None:
                    continue
                expected, actual = in_batch[rows, index], separate[:, 0]
                if (differs := ~np.isclose(actual, expected, rtol=_BATCH_TOLERANCE, atol=_MIN_POWER)).any():
                    row = differs.argmax()
                    raise KnotskyError(
                        f"{self.name} gives P = {expected[row]:g} and then {actual[row]:g} at k = "
                        f"{np.exp(lnk[rows, index][row]):.3g} for {self._describe_point(values, index)}. P must depend "
                        "only on that k and that point: not on random numbers, or on the rest of the arrays through "
                        "k[0], np.max, np.any or the like. Use np.where to branch."
                    )

    def _evaluate_spectra(self, values: Array, lnk: Array) -> tuple[PowerSpectra, Mask]:
        """Return the validated spectra, with placeholders at the rejected points, and the mask of those points."""
        is_rejected = np.zeros(lnk.shape[1], dtype=bool)
        if not lnk.size:
            return PowerSpectra(np.empty(lnk.shape), None, "batch"), is_rejected
        k = np.exp(lnk, dtype=float)
        spectra = call_user_spectrum(self.name, self.function, k, dict(zip(self.priors, values, strict=True)))
        scalar, tensor = spectra.scalar, spectra.tensor
        if scalar.min() >= 0 and (tensor is None or tensor.min() >= 0):
            return spectra, is_rejected
        is_rejected = np.asarray((scalar == -np.inf).all(axis=0))
        scalar = np.where(is_rejected, _PLACEHOLDER_POWER, scalar)
        tensor = None if tensor is None else np.where(is_rejected, 0.0, tensor)
        for symbol, power in (("P", scalar), ("P_tensor", tensor)):
            if power is not None and not power.min() >= 0:
                row, column = np.argwhere(~(power >= 0))[0]
                raise KnotskyError(
                    f"{self.name} gives {symbol} = {power[row, column]:g} at k = {k[row, column]:.3g} for "
                    f"{self._describe_point(values, column)}. {symbol} must be a number, and not negative, over all "
                    f"the prior and from k = 1e-7 to 100. {_REJECTION_HINT}"
                )
        return PowerSpectra(scalar, tensor, spectra.call_mode), is_rejected

    def _describe_point(self, values: Array, index: int) -> str:
        return ", ".join(f"{name} = {row[index]:g}" for name, row in zip(self.priors, values, strict=True))


def _compute_log_power(power: Array, lnk: Array) -> Array:
    """Return ln(1e10 P) in the dtype of `lnk`."""
    scaled = np.clip(power, _MIN_POWER, _MAX_POWER) * 1e10
    return np.asarray(np.log(scaled.astype(lnk.dtype, copy=False)))


@cache
def _warn_of_scalar_calls(name: str) -> None:
    logging.getLogger(__name__).warning(
        "%s accepts only one k at a time, which is slow. Use np.where in place of `if`, and NumPy in place of `math`.",
        name,
    )
