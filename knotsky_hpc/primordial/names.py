"""The names of spectra and of their parameters, and what follows from a name alone. Imports no NumPy or user code."""

import re

KNOT_BASELINE = "LS_0"
"""The power law with which knot models are compared: a linear spline with no free knots."""
PARAMETRIC_BASELINE = "power_law"
"""The power law with which all other spectra are compared."""
KNOT_FAMILY_LABELS = {"LS": "linear splines", "CS": "cubic splines"}
POWER_LAW_PARAMETERS = ("ln_A_s", "n_s")
DEFAULT_K_RANGE = (1e-6, 1.0)
"""In 1/Mpc: the default positions of the end knots."""


def parse_knot_name(name: str) -> tuple[str, int] | None:
    """Return the family ("LS" or "CS") and the number of free knots in `name`, or None for any other spectrum."""
    match = re.fullmatch(r"(LS|CS)_?(\d{1,9})", name.strip().upper())
    return (match[1], int(match[2])) if match else None


def get_knot_count(name: str) -> int | None:
    """Return the number of free knots of the spectrum `name`, or None if it is not LS_n or CS_n."""
    return parsed[1] if (parsed := parse_knot_name(name)) else None


def get_knot_position_names(knot_count: int) -> list[str]:
    """Return the parameters lnk_1 to lnk_n, the positions of n = `knot_count` free knots."""
    return [f"lnk_{index}" for index in range(1, knot_count + 1)]


def get_knot_amplitude_names(knot_count: int) -> list[str]:
    """Return the parameters A_0 to A_(n+1) for n = `knot_count`. The first and last belong to the fixed end knots."""
    return [f"A_{index}" for index in range(knot_count + 2)]


def get_prior_family(parameter_name: str) -> str:
    """Return "A", "lnk" or "P" for a spline parameter such as "A_3", and any other `parameter_name` unchanged."""
    return re.sub(r"^(A|P|lnk)_\d+$", r"\1", parameter_name)


def get_model_name(name: str) -> str:
    """Return one name for spectra that are the same model: a cubic spline with no free knots is LS_0."""
    return KNOT_BASELINE if name == "CS_0" else name


def get_baseline_name(name: str) -> str:
    """Return `Spectrum.baseline` for a canonical name."""
    return KNOT_BASELINE if parse_knot_name(name) else PARAMETRIC_BASELINE


def get_baseline_parameter_names(name: str) -> dict[str, str]:
    """Return `Spectrum.baseline_parameters` for a canonical name, if the spectrum has all the baseline's parameters."""
    if (knot_count := get_knot_count(name)) is not None:
        return get_end_amplitude_names(knot_count)
    return {parameter: parameter for parameter in POWER_LAW_PARAMETERS}


def get_end_amplitude_names(knot_count: int) -> dict[str, str]:
    """Map the two amplitudes of LS_0 to the amplitudes of the end knots of a spline with `knot_count` free knots."""
    first, *_, last = get_knot_amplitude_names(knot_count)
    return dict(zip(get_knot_amplitude_names(0), (first, last), strict=True))


def is_knot_parameter(parameter_name: str) -> bool:
    """Return whether `parameter_name` is the position or the amplitude of a knot, such as "lnk_1" or "A_0"."""
    return re.fullmatch(r"(A|lnk)_\d+", parameter_name) is not None
