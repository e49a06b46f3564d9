"""A separate primordial spectrum for each hemisphere: A_north = A + dA / 2 and A_south = A - dA / 2.

A = ln(1e10 P) is the model's spectrum, which all-sky data see. dA is a linear spline in ln k. All other parameters are
common to both hemispheres.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from knotsky_hpc.config import DataSettings
from knotsky_hpc.config.maps import DifferenceSettings, MapAnalysisSettings
from knotsky_hpc.datasets.joint import JointLikelihood
from knotsky_hpc.datasets.maps.asymmetry import get_hemisphere_sign, interpolate_difference
from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.model.parameters import ParameterSpace
from knotsky_hpc.primordial.interface import LogPowerFunction


@dataclass(frozen=True)
class HemisphereSplit:
    """The assignment of likelihoods to hemispheres. A sign is +1 for north, -1 for south and 0 for the whole sky.

    Attributes
    ----------
    k
        The nodes of dA, in 1/Mpc.
    difference_rows
        The row of dA at each node in an array of parameter values.
    signs
        The signs that occur among the likelihoods, in increasing order.
    sign_index_by_likelihood, sign_index_by_band
        Indices into `signs`.
    """

    k: Sequence[float]
    difference_rows: list[int]
    signs: list[int]
    sign_index_by_likelihood: Indices
    sign_index_by_band: Indices

    @classmethod
    def from_settings(
        cls, asymmetry: DifferenceSettings, parameters: ParameterSpace, data: JointLikelihood
    ) -> HemisphereSplit:
        """Assign each likelihood of `data` to the hemisphere that its name gives."""
        signs = sorted({get_hemisphere_sign(name) for name in data.components})
        by_likelihood = np.array([signs.index(get_hemisphere_sign(name)) for name in data.components])
        by_band = np.repeat(by_likelihood, [likelihood.windows.size for likelihood in data.components.values()])
        rows = [parameters.rows[name] for name in asymmetry.parameter_names]
        return cls(asymmetry.k, rows, signs, by_likelihood, by_band)

    def shift_log_power(self, sign: int, values: Array, mean: LogPowerFunction) -> LogPowerFunction:
        """Return A + sign dA / 2, where `mean` is A, and dA is read from `values` (parameter_count, point_count)."""
        difference = values[self.difference_rows]
        return lambda lnk: mean(lnk) + interpolate_difference(self.k, sign / 2 * difference, lnk)

    def split_log_power(self, values: Array, mean: LogPowerFunction) -> list[LogPowerFunction]:
        """Return `shift_log_power` for each of `signs`."""
        return [self.shift_log_power(sign, values, mean) for sign in self.signs]

    def merge_bands(self, bands_by_sign: list[Array]) -> Array:
        """From one array (band_count, ...) for each of `signs`, take each band from that of its own hemisphere."""
        return _select_rows(bands_by_sign, self.sign_index_by_band)

    def merge_terms(self, terms_by_sign: list[Array]) -> Array:
        """From one array (likelihood_count, ...) for each of `signs`, take each term from that of its hemisphere."""
        return _select_rows(terms_by_sign, self.sign_index_by_likelihood)


def find_asymmetry(data: DataSettings) -> DifferenceSettings | None:
    """Return the settings of dA, or None unless a map lets the hemispheres differ."""
    maps = (entry for entry in data.likelihoods if isinstance(entry, MapAnalysisSettings))
    return next((entry.difference for entry in maps if entry.difference.width), None)


def _select_rows(arrays: list[Array], array_index_by_row: Indices) -> Array:
    return np.asarray(np.array(arrays)[array_index_by_row, np.arange(len(array_index_by_row))])
