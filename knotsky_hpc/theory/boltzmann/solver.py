"""Calls to CLASS (Blas, Lesgourgues & Tram 2011), with the conventions that every result shares."""

import math
import shlex
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.multipoles import compute_dl_factor
from knotsky_hpc.foundations.windows import Spectra, is_matter
from knotsky_hpc.theory.coordinates import BASE_COORDINATES, BASE_COSMOLOGY_ROWS

COSMOLOGY_NAMES = BASE_COORDINATES[BASE_COSMOLOGY_ROWS]
T_CMB = 2.7255
"""In K."""
PIVOT_K = 0.05
"""In 1/Mpc."""
MATTER_K_MAX = 5.0
"""In 1/Mpc: the largest k of CLASS's matter spectrum, where that is required."""
# One 0.06 eV neutrino; with N_ur they make N_eff = 3.044. Helium follows from BBN, which is CLASS's default.
FIXED_CLASS_SETTINGS = {
    "T_cmb": T_CMB,
    "N_ncdm": 1,
    "m_ncdm": 0.06,
    "N_ur": 2.0308,
    "output": "tCl,pCl,lCl,mPk",
    "lensing": "yes",
}

# CLASS raises one exception type for invalid parameters and for system errors. These substrings identify the latter.
_SYSTEM_ERROR_MARKERS = ("external command", "could not allocate", "could not open", "out of memory", "Your table")


class ClassComputationError(Exception):
    """CLASS rejects these parameters, so their likelihood is zero."""


@cache
def get_class_version() -> str:
    """Return the version of the installed `classy`."""
    return version("classy")


def get_required_lmax(lmax: int, spectra: Iterable[str]) -> int:
    """Return the multipole up to which to compute, for data that read the named `spectra` up to `lmax`.

    Lensing transfers polarisation power from l of thousands, where it far exceeds that at low l.
    """
    return lmax if all(name == "tt" or is_matter(name) for name in spectra) else max(lmax, 2500)


def get_class_lmax(lmax: int) -> int:
    """Return `l_max_scalars` for data up to `lmax`, with a margin for lensing: 3000 for Planck."""
    return max(500 * math.ceil((lmax + 490) / 500), 1000)


@contextmanager
def solve_class(
    cosmology: Mapping[str, float], settings: Mapping[str, object], last_module: str = "lensing"
) -> Iterator[Any]:
    """Yield a computed `classy.Class`, and free its memory on exit.

    Parameters
    ----------
    cosmology
        Values of `COSMOLOGY_NAMES`. Other keys are ignored.
    settings
        CLASS's input parameters, which override `FIXED_CLASS_SETTINGS`.
    last_module
        The last module of CLASS to run, such as "thermodynamics".

    Raises
    ------
    ClassComputationError
        If the computation fails at these parameters.
    KnotskyError
        For invalid input or a system error, neither of which may count as zero likelihood.
    """
    import classy

    omega_b, omega_cdm, h, tau = (float(cosmology[name]) for name in COSMOLOGY_NAMES)
    solver = classy.Class()
    solver.set(
        {**FIXED_CLASS_SETTINGS, "omega_b": omega_b, "omega_cdm": omega_cdm, "h": h, "tau_reio": tau, **settings}
    )
    try:
        solver.compute([last_module])
        yield solver
    except classy.CosmoComputationError as error:
        cause = " ".join(str(error).split("=>")[-1].split())
        if any(marker.lower() in cause.lower() for marker in _SYSTEM_ERROR_MARKERS):
            raise KnotskyError(f"CLASS failed with a system error: {cause}") from None
        raise ClassComputationError(cause) from None
    except classy.CosmoSevereError as error:
        raise KnotskyError(f"CLASS refused its input: {' '.join(str(error).split())}") from None
    finally:
        solver.struct_cleanup()


def make_power_law_settings(ln_A_s: float, n_s: float) -> dict[str, object]:
    """Return CLASS's settings for P(k) = 1e-10 exp(ln_A_s) (k / PIVOT_K)^(n_s - 1)."""
    return {"A_s": float(np.exp(ln_A_s)) * 1e-10, "n_s": float(n_s), "k_pivot": PIVOT_K}


def make_primordial_grid(resolution_factor: int) -> Array:
    """Return the ln k through which CLASS splines ln P. They exceed its k range, and are dense enough for a kink."""
    return np.arange(np.log(1e-7), np.log(1e2), 0.005 / resolution_factor)


def convert_log_power(log_power: Array) -> Array:
    """Return P from ln(1e10 P), clipped because a cubic spline between close knots can overshoot a double's range."""
    return 1e-10 * np.exp(np.clip(log_power, -100, 100))


@contextmanager
def write_external_spectrum(
    log_power: Callable[[Array], Array],
    resolution_factor: int = 1,
    tensor_power: Callable[[Array], Array] | None = None,
) -> Iterator[dict[str, object]]:
    """Write P(k) to a temporary file, and yield the settings that make CLASS read it.

    Parameters
    ----------
    log_power
        ln(1e10 P) as a function of ln k, of shape (k_count,), with k in 1/Mpc.
    resolution_factor
        The factor by which the grid in ln k is denser than the default.
    tensor_power
        The tensor spectrum P_t as a function of k.
    """
    lnk = make_primordial_grid(resolution_factor)
    columns = [np.exp(lnk), convert_log_power(log_power(lnk))]
    if tensor_power:
        columns.append(tensor_power(columns[0]))
    with tempfile.TemporaryDirectory(prefix="knotsky-") as directory:
        path = Path(directory, "pk.txt")
        np.savetxt(path, np.column_stack(columns), fmt="%.12e")
        command = f"cat {shlex.quote(str(path))}"
        yield {"Pk_ini_type": "external_Pk", "command": command, "k_per_decade_primordial": 400 * resolution_factor}


def compute_class_dl_factor(name: str, ell: Array) -> Array:
    """Return the factor from CLASS's dimensionless C_l of the spectrum `name` to the units of `Spectra`."""
    factor = compute_dl_factor(ell, name)
    return factor if name == "pp" else factor * (1e6 * T_CMB) ** 2


def get_lensed_spectra(solver: Any, lmax: int) -> Spectra:
    """Return tt, te, ee and pp from CLASS's default lensing, each of shape (lmax + 1,)."""
    spectra = solver.lensed_cl(lmax)
    return {name: spectra[name] * compute_class_dl_factor(name, spectra["ell"]) for name in ("tt", "te", "ee", "pp")}
