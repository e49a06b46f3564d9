"""Cosmological parameters beyond omega_b, omega_cdm, h and tau, as settings for CLASS."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.storage.formats import stored_as
from knotsky_hpc.theory.boltzmann.solver import COSMOLOGY_NAMES
from knotsky_hpc.theory.defaults import EXTENSION_DEFAULTS

TENSOR_PARAMETERS = frozenset({"r", "n_t"})

# At CLASS's default temperature for a massive neutrino.
_N_EFF_PER_MASSIVE_NEUTRINO = 1.0132


@dataclass(frozen=True)
class CosmologyExtension:
    """The names of the varied additional parameters, and the values of the fixed ones. False if it has neither."""

    varied: Annotated[tuple[str, ...], stored_as("varied")] = ()
    fixed: Annotated[tuple[tuple[str, float | str], ...], stored_as("fixed")] = ()

    def __bool__(self) -> bool:
        return bool(self.varied or self.fixed)

    def __str__(self) -> str:
        fixed = (f"{name} = {value}" for name, value in self.fixed)
        return ", ".join([*(f"free {name}" for name in self.varied), *fixed])

    @property
    def names(self) -> frozenset[str]:
        """The names of both the varied and the fixed parameters."""
        return frozenset([*self.varied, *dict(self.fixed)])

    @property
    def cosmology_names(self) -> tuple[str, ...]:
        """The names of the rows of an array of cosmologies."""
        return (*COSMOLOGY_NAMES, *self.varied)

    def make_cosmology_column(self, values: Mapping[str, float]) -> Array:
        """Return the cosmology in `values` as an array of shape (parameter_count, 1)."""
        return np.array([[values[name]] for name in self.cosmology_names], dtype=float)

    def select_scalar_cosmology(self, values: Mapping[str, float]) -> dict[str, float]:
        """Return the cosmology in `values`, with a varied r and n_t at zero: no transfer function depends on them."""
        return {name: 0.0 if name in TENSOR_PARAMETERS else float(values[name]) for name in self.cosmology_names}

    def make_class_settings(self, values: Mapping[str, float]) -> dict[str, object]:
        """Return CLASS's settings for the scalar modes, with the varied parameters at `values`.

        `m_nu` is the sum of the masses, in eV, of `deg_ncdm` degenerate neutrinos.
        """
        merged = self._merge_values(values)
        settings: dict[str, object] = {name: value for name, value in merged.items() if name not in EXTENSION_DEFAULTS}
        if merged.keys() & {"N_eff", "m_nu", "deg_ncdm"} and "N_ncdm" not in merged:
            n_eff, total_mass = (float(merged.get(name, EXTENSION_DEFAULTS[name])) for name in ("N_eff", "m_nu"))
            massive_count = float(merged.get("deg_ncdm", 1))
            massless_count = n_eff - _N_EFF_PER_MASSIVE_NEUTRINO * massive_count
            settings = {"N_ur": massless_count, "m_ncdm": max(total_mass / massive_count, 1e-5), **settings}
        return settings

    def get_tensor_parameters(self, values: Mapping[str, float]) -> tuple[float, float] | None:
        """Return r and n_t, or None without tensors. n_t defaults to -r / 8, as in single-field inflation."""
        merged = self._merge_values(values)
        return (r := float(merged["r"]), float(merged.get("n_t", -r / 8))) if "r" in merged else None

    def _merge_values(self, values: Mapping[str, float]) -> dict[str, float | str]:
        return {**dict(self.fixed), **{name: float(values[name]) for name in self.varied}}
