"""An adapter for likelihood functions that read every multipole: a user's function, or any clik likelihood."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline

from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.priors import UNSET, Fixed, Prior
from knotsky_hpc.foundations.user_code import wrap_user_errors
from knotsky_hpc.foundations.windows import Spectra, Windows, stack_windows
from knotsky_hpc.likelihoods.approximate_spectra import compute_approximate_spectrum
from knotsky_hpc.likelihoods.batches import to_band_major, to_single_point_batch, validate_nuisance_values

# The node spacing is interpolated linearly in l. A spline through the nodes follows the acoustic peaks to 1e-4.
_NODE_SPACING_ELLS, _NODE_SPACINGS = (33, 270, 1500, 9000), (1, 8, 8, 60)


@dataclass(frozen=True, eq=False)
class FullSpectraLikelihood:
    """A `Likelihood` whose bands are the spectra at a subset of multipoles, the nodes.

    `__call__` passes `function` a cubic spline through the nodes, and `exact` passes it the unmodified spectra.

    Attributes
    ----------
    name
        The function's name, for error messages.
    function
        `function(spectra, **nuisance)` returns ln L of shape (point_count,). Each spectrum has shape
        (point_count, lmax + 1), and each nuisance parameter has shape (point_count,).
    lmax
        The highest multipole of each spectrum that `function` reads.
    """

    name: str
    function: Callable[..., ArrayLike]
    lmax: Mapping[str, int]
    nuisance: Mapping[str, Prior]
    foregrounds: tuple[str, ...] = ()

    @cached_property
    def windows(self) -> Windows:
        """One band for each node of each spectrum."""
        return stack_windows(
            [Windows({name: 1.0 * (ell[:, None] == np.arange(ell[-1] + 1))}) for name, ell in self._nodes.items()]
        )

    @property
    def errors(self) -> Array:
        """The cosmic variance D_l / sqrt(l delta_l) at each node, a lower bound for any experiment."""
        return np.concatenate(
            [
                compute_approximate_spectrum(name, 1.0 * ell) / np.sqrt(ell * np.gradient(ell))
                for name, ell in self._nodes.items()
            ]
        )

    def __call__(self, bands: Array, nuisance: Mapping[str, Array]) -> Array:
        """Return ln L (point_count,). A point with a non-finite band gives -inf, and is not passed to `function`."""
        values = to_band_major(bands, self.windows.size).astype(np.float64)
        is_finite = np.isfinite(values).all(axis=0)
        boundaries = np.cumsum([len(ell) for ell in self._nodes.values()])[:-1]
        node_values = np.split(values[:, is_finite], boundaries)
        spectra = {
            name: at_nodes.T @ basis for (name, basis), at_nodes in zip(self._splines.items(), node_values, strict=True)
        }
        ln_l = np.full(len(bands), -np.inf)
        if is_finite.any():
            batch = {name: validate_nuisance_values(nuisance[name], len(bands))[is_finite] for name in self.nuisance}
            ln_l[is_finite] = self._call_function(spectra, batch)
        return ln_l

    def exact(self, spectra: Spectra, nuisance: Mapping[str, float]) -> float:
        """Return ln L of one point, without interpolation."""
        spectra_batch = {name: spectra[name][None, : lmax + 1].copy() for name, lmax in self.lmax.items()}
        nuisance_batch = to_single_point_batch({name: nuisance[name] for name in self.nuisance})
        return float(self._call_function(spectra_batch, nuisance_batch)[0])

    def _call_function(self, spectra: Spectra, nuisance: Mapping[str, Array]) -> Array:
        point_count = len(next(iter(spectra.values())))
        with wrap_user_errors(self.name), np.errstate(all="ignore"):
            ln_l = np.asarray(self.function(spectra, **nuisance))
        if ln_l.dtype.kind not in "fiu" or ln_l.shape != (point_count,):
            raise KnotskyError(
                f"{self.name} must return one real number for each point, in the shape ({point_count},), and not "
                f"{ln_l.dtype} in the shape {ln_l.shape}."
            )
        if (is_invalid := ~(ln_l < np.inf)).any():
            raise KnotskyError(
                f"{self.name} gives ln L = {ln_l[is_invalid][0]}. For a point that it rejects, it must give -inf."
            )
        return ln_l.astype(np.float64)

    @cached_property
    def _nodes(self) -> dict[str, Indices]:
        ell = [2]
        while ell[-1] < max(self.lmax.values()):
            ell.append(ell[-1] + int(np.interp(ell[-1], _NODE_SPACING_ELLS, _NODE_SPACINGS)))
        return {name: np.array([*(node for node in ell if node < lmax), lmax]) for name, lmax in self.lmax.items()}

    @cached_property
    def _splines(self) -> dict[str, Array]:
        """The interpolation matrix of each spectrum, of shape (node_count, lmax + 1)."""
        return {
            name: np.pad(CubicSpline(ell, np.eye(len(ell)), axis=1)(np.arange(2, ell[-1] + 1)), ((0, 0), (2, 0)))
            for name, ell in self._nodes.items()
        }


def get_function_parameters(name: str, function: Callable[..., ArrayLike]) -> dict[str, Prior]:
    """Return the default priors of the arguments of `function` after the spectra.

    An argument with a numerical default is fixed at that value, and one without a default needs a prior from the user.
    Arguments with any other default are not parameters. `name` is the function's name, for error messages.
    """
    with wrap_user_errors(name):
        arguments = list(inspect.signature(function).parameters.values())
    if not arguments or any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in arguments):
        raise KnotskyError(
            f"{name} must take the spectra, and then each parameter by its name, as in f(spectra, gain)."
        )
    return {
        each.name: Fixed(float(each.default)) if isinstance(each.default, Real) else UNSET
        for each in arguments[1:]
        if each.default is each.empty or (isinstance(each.default, Real) and not isinstance(each.default, bool))
    }
