"""Checks that the emulator is valid at points whose likelihood will not be verified against CLASS."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.model.model import Model
from knotsky_hpc.model.point import get_fiducial_point
from knotsky_hpc.primordial.parametric import compute_power_law, fit_equivalent_power_law

_LN_A_S_GRID = np.arange(-6, 9, 0.05)
_MIN_LN_L_IMPROVEMENT = 10.0


def check_cosmology_range(model: Model, values: Array, rows: slice = slice(None)) -> None:
    """Raise KnotskyError if these `rows` of the cosmology of `values` leave the emulator's range."""
    model.emulated.backend.check_cosmology(model.layout.compute_cosmology(values), rows)


@dataclass(frozen=True)
class EmulatorCoverageCheck:
    """All validity checks of the emulator of `model`. The result of `find_out_of_range_amplitude` is cached."""

    model: Model

    def __call__(self, values: Array) -> None:
        """Raise KnotskyError unless the emulator is accurate at `values` (parameter_count, point_count)."""
        model, backend = self.model, self.model.emulated.backend
        model.emulated.require_projection()
        cosmology = model.layout.compute_cosmology(values)
        backend.check_cosmology(cosmology)
        if model.tensors:
            model.tensors.check_range(cosmology, model.parameters.cosmology_names)
        backend.check_spectrum(model.spectrum, model.layout.get_spectrum_values(values), model.theory.lmax)
        if (preferred := self._out_of_range_amplitude) is not None:
            ln_A_s, _ = fit_equivalent_power_law(model.layout.get_log_power(values), values.shape[1])
            if backend.is_amplitude_out_of_range(ln_A_s).any():
                raise KnotskyError(
                    f"These data prefer ln_A_s near {preferred:.1f}, far outside the emulator's range. {backend.hint}"
                )

    @cached_property
    def _out_of_range_amplitude(self) -> float | None:
        return find_out_of_range_amplitude(self.model)


def find_out_of_range_amplitude(model: Model) -> float | None:
    """Return the ln_A_s that the data prefer, if it is too far outside the emulator's range for accurate lensing.

    The priors include out-of-range amplitudes, but the emulator's errors there are irrelevant if the data exclude them.
    """
    if not model.theory.lmax:
        return None
    values = np.repeat(get_fiducial_point(model)[:, None], len(_LN_A_S_GRID), axis=1)
    log_power = partial(compute_power_law, ln_A_s=_LN_A_S_GRID, n_s=np.array(0.965))
    ln_l = model.emulated.compute_data_ln_l(values, log_power)
    is_in_range = ~model.emulated.backend.is_amplitude_out_of_range(_LN_A_S_GRID)
    return float(_LN_A_S_GRID[ln_l.argmax()]) if ln_l.max() > ln_l[is_in_range].max() + _MIN_LN_L_IMPROVEMENT else None
