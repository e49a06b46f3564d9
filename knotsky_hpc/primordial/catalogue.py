"""The spectra that `model.spectrum` can name. To add one, implement `Spectrum` and add an entry to `CATALOGUE`.

Settings are validated against this module, so it imports a spectrum's code, and NumPy, only to build it.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from knotsky_hpc.foundations.user_code import get_registered_function, is_user_code
from knotsky_hpc.primordial.names import DEFAULT_K_RANGE, parse_knot_name

if TYPE_CHECKING:
    from knotsky_hpc.primordial.interface import Spectrum

MAX_KNOT_COUNT = 20
_KNOT_OPTION_NAMES = ("k_min", "k_max")


@dataclass(frozen=True)
class SpectrumEntry:
    """Where a spectrum is defined, and the keys of [model] that it reads."""

    target: str
    """As "module:name", the `Spectrum` itself or, if there are `option_names`, a function that returns it."""
    option_names: tuple[str, ...] = ()
    """The function takes these as optional keyword arguments."""


CATALOGUE: Mapping[str, SpectrumEntry] = {
    "power_law": SpectrumEntry("knotsky_hpc.primordial.parametric:POWER_LAW"),
    "running": SpectrumEntry("knotsky_hpc.primordial.parametric:RUNNING"),
    "modulated": SpectrumEntry("knotsky_hpc.primordial.parametric:MODULATED"),
    "smoothing_spline": SpectrumEntry(
        "knotsky_hpc.primordial.smoothing:SmoothingSpline.from_knots", ("knots", "penalty")
    ),
}
"""Every built-in spectrum except LS_n and CS_n, whose names contain their number of free knots."""


def normalise_spectrum_name(name: str) -> str:
    """Return the canonical spelling of `name`, such as "LS_2" for "ls2". Raise ValueError if it names no spectrum."""
    if is_user_code(name):
        return name
    if parsed := parse_knot_name(name):
        family, knot_count = parsed
        if knot_count > MAX_KNOT_COUNT:
            raise ValueError(f'"{name}" has too many knots. The limit is {MAX_KNOT_COUNT}.')
        return f"{family}_{knot_count}"
    if (canonical := name.strip().lower()) not in CATALOGUE:
        raise ValueError(
            f'no spectrum "{name}". Choose LS_n or CS_n (n from 0 to {MAX_KNOT_COUNT}), {", ".join(CATALOGUE)}, '
            'or your own as "module:function".'
        )
    return canonical


def get_option_names(name: str) -> tuple[str, ...]:
    """Return the keys of [model] that the spectrum with this canonical name reads."""
    if is_user_code(name):
        return ()
    return _KNOT_OPTION_NAMES if parse_knot_name(name) else CATALOGUE[name].option_names


def build_spectrum(name: str, options: Mapping[str, Any] | None = None) -> Spectrum:
    """Build the spectrum with this canonical name.

    Parameters
    ----------
    name
        A key of `CATALOGUE`, "LS_n", "CS_n", or a user's "module:function".
    options
        The keys of [model]. Those that the spectrum does not read, or whose value is None, are ignored.
    """
    from knotsky_hpc.primordial.knots import KnotSpline
    from knotsky_hpc.primordial.user import UserSpectrum

    options = {key: value for key, value in (options or {}).items() if value is not None}
    if is_user_code(name):
        return UserSpectrum.from_function(name, get_registered_function(name, options.get("checksum", "")))
    if parsed := parse_knot_name(name):
        family, knot_count = parsed
        k_min, k_max = map(options.get, _KNOT_OPTION_NAMES, DEFAULT_K_RANGE, strict=True)
        return KnotSpline(knot_count, family == "CS", math.log(k_min), math.log(k_max))
    entry = CATALOGUE[name]
    target, arguments = resolve_name(entry.target), {key: options[key] for key in entry.option_names if key in options}
    spectrum: Spectrum = target(**arguments) if entry.option_names else target
    return spectrum
