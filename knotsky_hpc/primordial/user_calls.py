"""Calls of a user's P(k), which may be written for a batch, for one point at a time, or for one k at a time."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.user_code import wrap_user_errors

type CallMode = Literal["batch", "per_point", "per_wavenumber"]

# What `if`, `math` and most of SciPy raise when they receive an array in place of a number.
_ARRAY_ARGUMENT_ERRORS = (ValueError, TypeError, IndexError)


class PowerSpectra(NamedTuple):
    """The unvalidated outputs of a user's function, each in the shape of k. `tensor` is None if it returns only one."""

    scalar: Array
    tensor: Array | None
    call_mode: CallMode


def call_user_spectrum(name: str, function: Callable[..., Any], k: Array, values: Mapping[str, Array]) -> PowerSpectra:
    """Evaluate `function(k, **values)` with the largest arrays that it accepts.

    Parameters
    ----------
    name
        The function's name, for error messages.
    k
        Wavenumbers in 1/Mpc, shape (k_count, point_count).
    values
        Each parameter's values, shape (point_count,).
    """
    callers = [_call_batch, _call_per_point, _call_per_wavenumber]
    if isinstance(function, np.vectorize) and not (function.signature or function.excluded):
        # np.vectorize takes its dtype from the first result, so one integer 0 would truncate every P to 0.
        function, callers = function.pyfunc, callers[-1:]
    errors: list[Exception] = []
    with wrap_user_errors(name), np.errstate(all="ignore"):
        for caller in callers:
            try:
                return caller(name, function, k, values)
            except _ARRAY_ARGUMENT_ERRORS as error:
                errors.append(error)
    descriptions = [_describe_error(name, error) for error in (errors[-1], errors[0])]
    if descriptions[0] == descriptions[1]:
        raise KnotskyError(descriptions[0])
    raise KnotskyError(f"Called with one k and one point, {descriptions[0]}\nCalled with arrays, {descriptions[1]}")


def _describe_error(name: str, error: Exception) -> str:
    try:
        with wrap_user_errors(name):
            raise error
    except KnotskyError as described:
        return str(described)


def _call_batch(name: str, function: Callable[..., Any], k: Array, values: Mapping[str, Array]) -> PowerSpectra:
    output = function(k.copy(), **{key: row.copy() for key, row in values.items()})
    return PowerSpectra(*_split_output(name, output, k.shape), "batch")


def _call_per_point(name: str, function: Callable[..., Any], k: Array, values: Mapping[str, Array]) -> PowerSpectra:
    outputs = [function(column.copy(), **_select_point(values, index)) for index, column in enumerate(k.T)]
    return PowerSpectra(*_stack_columns([_split_output(name, each, k.shape[:1]) for each in outputs]), "per_point")


def _call_per_wavenumber(
    name: str, function: Callable[..., Any], k: Array, values: Mapping[str, Array]
) -> PowerSpectra:
    columns = []
    for index, column in enumerate(k.T):
        point = _select_point(values, index)
        outputs = [function(wavenumber, **point) for wavenumber in column]
        if any(isinstance(each, tuple) for each in outputs):
            pairs = [each if isinstance(each, tuple) else (each, 0.0) for each in outputs]
            columns.append(_split_output(name, tuple(zip(*pairs, strict=True)), column.shape))
        else:
            columns.append(_split_output(name, np.transpose(outputs), column.shape))
    return PowerSpectra(*_stack_columns(columns), "per_wavenumber")


def _select_point(values: Mapping[str, Array], index: int) -> dict[str, np.floating]:
    return {key: row[index] for key, row in values.items()}


def _stack_columns(columns: list[tuple[Array, Array | None]]) -> tuple[Array, Array | None]:
    scalar = np.column_stack([each for each, _ in columns])
    if all(tensor is None for _, tensor in columns):
        return scalar, None
    return scalar, np.column_stack([np.zeros(len(scalar)) if tensor is None else tensor for _, tensor in columns])


def _split_output(name: str, output: Any, shape: tuple[int, ...]) -> tuple[Array, Array | None]:
    """Return the scalar spectrum and any tensor spectrum, broadcast to `shape`."""
    if not (isinstance(output, tuple) or np.shape(output) == (2, *shape)):
        return _broadcast_power(name, output, shape), None
    if len(output) != 2:
        raise KnotskyError(f"{name} returns {len(output)} spectra. It must return P, or the pair (P_scalar, P_tensor).")
    return _broadcast_power(name, output[0], shape), _broadcast_power(name, output[1], shape)


def _broadcast_power(name: str, output: Any, shape: tuple[int, ...]) -> Array:
    power = np.asarray(output)
    if power.dtype.kind not in "fiu" or power.shape not in (shape, shape[1:], ()):
        raise KnotskyError(
            f"{name} must return real numbers in the shape of k, {shape}, and not {power.dtype} in the "
            f"shape {power.shape}."
        )
    if np.ma.is_masked(output):
        power = np.where(np.ma.getmaskarray(output), np.nan, power)
    return np.broadcast_to(power, shape)
