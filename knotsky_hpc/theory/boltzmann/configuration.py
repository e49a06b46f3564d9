"""CLASS's precision settings for an extended cosmology, a fine feature, BB or high multipoles."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from knotsky_hpc.foundations.windows import Spectra
from knotsky_hpc.theory.boltzmann.extension import CosmologyExtension
from knotsky_hpc.theory.boltzmann.full_sky_lensing import compute_lensed_cl
from knotsky_hpc.theory.boltzmann.solver import (
    MATTER_K_MAX,
    PIVOT_K,
    compute_class_dl_factor,
    get_class_lmax,
    get_lensed_spectra,
    solve_class,
)

MAX_FAST_LENSING_LMAX = 4000
"""Up to this l, and without BB, CLASS's default lensing is accurate enough."""
MAX_THEORY_LMAX = 9000
TENSOR_LMAX = 1000


def get_low_k_refinement(resolution_factor: int) -> float:
    """Return the factor by which CLASS's steps in ln k shrink at low k, where they are widest."""
    return 1.0 if resolution_factor == 1 else 3.6 * resolution_factor


def solve_thermodynamics(cosmology: Mapping[str, float], extension: CosmologyExtension) -> AbstractContextManager[Any]:
    """Solve CLASS for the background and the ionisation history only."""
    return solve_class(cosmology, extension.make_class_settings(cosmology), "thermodynamics")


def solve_tensors(
    cosmology: Mapping[str, float], extension: CosmologyExtension, primordial: Mapping[str, object]
) -> AbstractContextManager[Any]:
    """Solve CLASS for the tensor modes only, up to `TENSOR_LMAX`, with the `primordial` spectrum's settings."""
    settings = {"modes": "t", "output": "tCl,pCl", "lensing": "no", "l_max_tensors": TENSOR_LMAX}
    return solve_class(cosmology, {**settings, **primordial, **extension.make_class_settings(cosmology)}, "harmonic")


@dataclass(frozen=True)
class ClassConfiguration:
    """How CLASS is run. With `has_accurate_lensing`, `compute_lensed_cl` replaces its lensing module."""

    extension: CosmologyExtension = field(default_factory=CosmologyExtension)
    has_accurate_lensing: bool = False
    resolution_factor: int = 1

    @classmethod
    def from_requirements(cls, extension: CosmologyExtension, lmax: int, bb: bool, resolution_factor: int) -> Self:
        """Select accurate lensing for BB, for a high `lmax`, or if `extension` sets CLASS's `accurate_lensing`."""
        is_requested = str(dict(extension.fixed).get("accurate_lensing", 0)).lower() in ("1", "1.0", "yes")
        return cls(extension, bb or lmax > MAX_FAST_LENSING_LMAX or is_requested, resolution_factor)

    def get_l_max_scalars(self, lmax: int) -> int:
        """Return CLASS's `l_max_scalars` for data up to `lmax`."""
        return max(lmax, 2500) if self.has_accurate_lensing else get_class_lmax(lmax)

    def solve_cosmology(
        self,
        cosmology: Mapping[str, float],
        l_max_scalars: int,
        settings: Mapping[str, object],
        skip_lensing: bool = False,
    ) -> AbstractContextManager[Any]:
        """Call `solve_class` with this configuration's precision settings, which `settings` may override."""
        precision: dict[str, object] = {"l_max_scalars": l_max_scalars}
        if (factor := self.resolution_factor) > 1:
            precision |= {"l_logstep": 1.12 ** (1 / factor), "q_logstep_spline": 400 / get_low_k_refinement(factor)}
        if self.has_accurate_lensing:
            # Lensing needs the potential far beyond l. The unlensed spectra are damped there, and need no higher k.
            precision |= {"delta_l_max": max(l_max_scalars // 3, 2000), "P_k_max_1/Mpc": MATTER_K_MAX}
            precision |= {"k_max_tau0_over_l_max": 1.25} if l_max_scalars > MAX_FAST_LENSING_LMAX else {}
        merged = {**precision, **settings, **self.extension.make_class_settings(cosmology)}
        return solve_class(cosmology, merged, "harmonic" if self.has_accurate_lensing or skip_lensing else "lensing")

    def get_lensed_spectra(self, solver: Any, lmax: int) -> Spectra:
        """Return tt, te, ee and pp, and bb with accurate lensing, each of shape (lmax + 1,)."""
        if not self.has_accurate_lensing:
            return get_lensed_spectra(solver, lmax)
        unlensed, ell = solver.raw_cl(solver.pt.l_scalar_max), np.arange(lmax + 1.0)
        spectra = {**compute_lensed_cl(unlensed, lmax), "pp": unlensed["pp"][: lmax + 1]}
        return {name: values * compute_class_dl_factor(name, ell) for name, values in spectra.items()}

    def compute_tensor_spectra(self, cosmology: Mapping[str, float], ln_A_s: float) -> Spectra:
        """Return the unlensed spectra of the tensor modes, of shape (TENSOR_LMAX + 1,). Empty without tensors."""
        if not (tensor_parameters := self.extension.get_tensor_parameters(cosmology)):
            return {}
        r, n_t = tensor_parameters
        primordial = {"A_s": 1e-10 * np.exp(ln_A_s), "k_pivot": PIVOT_K, "r": 1.0, "n_t": n_t, "alpha_t": 0.0}
        with solve_tensors(cosmology, self.extension, primordial) as solver:
            raw = solver.raw_cl(TENSOR_LMAX)
        return {name: r * raw[name] * compute_class_dl_factor(name, raw["ell"]) for name in ("tt", "te", "ee", "bb")}
