"""CLASS's transfer functions at one cosmology, and the CMB spectra that follow from them for a batch of P(k).

C_l^XY = 4 pi times the integral over ln k of P(k) Delta_l^X(k) Delta_l^Y(k). The wavenumbers, the quadrature, the
interpolation in l and the lensing are CLASS's own, so the result is that of a CLASS run on the same P(k).
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.foundations.windows import Spectra
from knotsky_hpc.theory.boltzmann import kernels
from knotsky_hpc.theory.boltzmann.configuration import TENSOR_LMAX
from knotsky_hpc.theory.boltzmann.full_sky_lensing import compute_lensed_cl
from knotsky_hpc.theory.boltzmann.small_angle_lensing import compute_lensed_cl_batch
from knotsky_hpc.theory.boltzmann.solver import compute_class_dl_factor
from knotsky_hpc.theory.boltzmann.splines import compute_spline_quadrature, interpolate_cl

type PowerFunction = Callable[[Array], Array]
"""P, of shape (k_count, point_count), as a function of ln k, of shape (k_count,), with k in 1/Mpc."""

# The largest relative difference from CLASS's own unlensed C_l. Rounding to single precision gives about 1e-7.
_MAX_RELATIVE_ERROR = 1e-5
# CLASS computes this many multipoles past the first at or above a limit, so that the spline's end does not matter.
_EXTRA_TENSOR_MULTIPOLE_COUNT = 2


class UnsupportedSolveError(KnotskyError):
    """The transfer functions do not reproduce CLASS's own spectra, so that each P(k) needs its own CLASS run."""


@stored_class("TransferFunctions")
@dataclass(frozen=True)
class TransferFunctions:
    """Transfer functions on one grid in k.

    Attributes
    ----------
    k
        In 1/Mpc, of shape (k_count,).
    weights
        The quadrature weights 4 pi d ln k, of shape (k_count,).
    fields
        By the field's letter (t, e, b or p), in single precision, each of shape (ell_count, k_count).
    """

    k: Annotated[Array, stored_as("k")]
    weights: Annotated[Array, stored_as("weights")]
    fields: Annotated[dict[str, Array], stored_as("fields")]

    @classmethod
    def from_fields(cls, k: Array, fields: Mapping[str, Array]) -> Self:
        """Add CLASS's quadrature weights, and drop the last wavenumbers if all `fields` vanish there."""
        weights = 4 * np.pi * compute_spline_quadrature(k) / k
        count = np.flatnonzero(np.any([values.any(axis=0) for values in fields.values()], axis=0))[-1] + 1
        return cls(
            k[:count], weights[:count], {name: each[:, :count].astype(np.float32) for name, each in fields.items()}
        )

    def integrate_spectra(self, names: tuple[str, ...], power: PowerFunction) -> list[Array]:
        """Return C_l (ell_count, point_count) for each pair of fields in `names`, such as "te"."""
        weighted_power = self.weights[:, None] * power(np.log(self.k))
        return [np.multiply(self.fields[x], self.fields[y], dtype=float) @ weighted_power for x, y in map(tuple, names)]


@stored_class("CmbTransfer")
@dataclass(frozen=True)
class CmbTransfer:
    """All that the CMB spectra of one cosmology depend on, apart from the primordial spectra.

    Attributes
    ----------
    ell
        CLASS's multipoles, of shape (ell_count,). They extend beyond `lensed_lmax`, for the lensing sums.
    lensed_lmax
        The last multipole at which the lensed spectra are accurate.
    has_accurate_lensing
        Whether lensing is that of `compute_lensed_cl`, and not CLASS's default.
    scalars
        t and e at every `ell`, and p at the first ones.
    limber
        p at the remaining `ell`, in Limber's approximation.
    tensors
        t, e and b at the first `ell`, or None if the tensor modes were not solved.
    """

    ell: Annotated[Array, stored_as("ell")]
    lensed_lmax: Annotated[int, stored_as("lensed_lmax")]
    has_accurate_lensing: Annotated[bool, stored_as("accurate_lensing")]
    scalars: Annotated[TransferFunctions, stored_as("scalars")]
    limber: Annotated[TransferFunctions, stored_as("limber")]
    tensors: Annotated[TransferFunctions | None, stored_as("tensors")]

    @classmethod
    def from_solver(cls, solver: Any, has_accurate_lensing: bool, power: PowerFunction) -> Self:
        """Read a `classy.Class` that is computed up to its harmonic module, for a flat universe.

        Parameters
        ----------
        solver
            It must be linear, and its tensor spectrum, if it has one, must equal its scalar spectrum.
        has_accurate_lensing
            See the attribute.
        power
            The solver's primordial spectrum, as a batch of one.

        Raises
        ------
        UnsupportedSolveError
            If the result does not reproduce the solver's unlensed spectra.
        """
        lmax, source_k = solver.pt.l_scalar_max, kernels.get_source_wavenumbers(solver)
        ell, expected = kernels.get_class_multipoles(solver, lmax), solver.raw_cl(lmax)
        k = kernels.get_class_wavenumbers(solver, source_k[np.searchsorted(source_k, kernels.get_cmb_k_max(solver))])
        t, e, p = kernels.read_scalar_transfer_functions(solver, ell, k)
        limber_ell, tensors = ell[len(p) :], None
        limber = _read_limber_transfer(solver, limber_ell, power, expected["pp"][limber_ell.astype(int)])
        if solver.pt.has_tensors:
            count = min(int(np.searchsorted(ell, TENSOR_LMAX)) + 1 + _EXTRA_TENSOR_MULTIPOLE_COUNT, len(ell))
            fields = dict(zip("teb", kernels.read_tensor_transfer_functions(solver, count, k), strict=True))
            tensors = TransferFunctions.from_fields(k, fields)
        scalars = TransferFunctions.from_fields(k, {"t": t, "e": e, "p": p})
        transfer = cls(ell, lmax - solver.pr.delta_l_max, has_accurate_lensing, scalars, limber, tensors)
        transfer._check_spectra(power, expected)
        return transfer

    def compute_unlensed_cl(self, power: PowerFunction, tensor_power: PowerFunction | None = None) -> dict[str, Array]:
        """Return CLASS's dimensionless C_l of tt, te, ee, bb and pp, each of shape (ell[-1] + 1, point_count).

        Raises ValueError for a `tensor_power` if `tensors` is None.
        """
        tt, te, ee, low_ell_pp = self.scalars.integrate_spectra(("tt", "te", "ee", "pp"), power)
        pp = np.vstack([low_ell_pp, *self.limber.integrate_spectra(("pp",), power)])
        unlensed = _interpolate_spectra(self.ell, {"tt": tt, "te": te, "ee": ee, "pp": pp}, int(self.ell[-1]))
        unlensed["bb"] = np.zeros_like(unlensed["ee"])
        if tensor_power:
            if self.tensors is None:
                raise ValueError("A tensor spectrum needs a solve with has_tensors=True.")
            names = ("tt", "te", "ee", "bb")
            for name, cl in zip(names, self.tensors.integrate_spectra(names, tensor_power), strict=True):
                unlensed[name][: TENSOR_LMAX + 1] += interpolate_cl(self.ell[: len(cl)], cl, TENSOR_LMAX)
        return unlensed

    def compute_lensed_spectra(
        self, lmax: int, power: PowerFunction, tensor_power: PowerFunction | None = None
    ) -> Spectra:
        """Compute the lensed spectra of a batch.

        Parameters
        ----------
        lmax
            The last multipole, at most `lensed_lmax`.
        power, tensor_power
            The primordial spectra of the scalar and the tensor modes.

        Returns
        -------
        tt, te, ee and pp, and bb with accurate lensing, of shape (point_count, lmax + 1), in the units of `Spectra`.
        """
        if lmax > self.lensed_lmax:
            raise ValueError(f"lmax = {lmax} exceeds the solve's lensed_lmax = {self.lensed_lmax}.")
        unlensed = self.compute_unlensed_cl(power, tensor_power)
        if self.has_accurate_lensing:
            points = [
                compute_lensed_cl({name: cl[:, point] for name, cl in unlensed.items()}, lmax)
                for point in range(unlensed["tt"].shape[1])
            ]
            lensed = {name: np.column_stack([each[name] for each in points]) for name in points[0]}
            lensed["pp"] = unlensed["pp"][: lmax + 1]
        else:
            # CLASS lenses its own multipoles, up to the second above lensed_lmax, and interpolates once more.
            ell = self.ell[: np.searchsorted(self.ell, self.lensed_lmax, "right") + 2]
            at_ell = compute_lensed_cl_batch(unlensed, ell.astype(int)) | {"pp": unlensed["pp"][ell.astype(int)]}
            lensed = _interpolate_spectra(ell, at_ell, lmax)
        all_ell = np.arange(lmax + 1.0)
        return {
            name: np.ascontiguousarray(cl.T) * compute_class_dl_factor(name, all_ell) for name, cl in lensed.items()
        }

    def _check_spectra(self, power: PowerFunction, expected: Mapping[str, Array]) -> None:
        actual, ell = self.compute_unlensed_cl(power, power if self.tensors else None), slice(2, self.lensed_lmax + 1)
        for name in ("tt", "ee", "pp"):
            error = np.abs(actual[name][ell, 0] / expected[name][ell] - 1).max()
            if not error < _MAX_RELATIVE_ERROR:
                raise UnsupportedSolveError(
                    f"With these settings, CLASS's transfer functions give a {name} spectrum that differs from its own "
                    f"by {error:.1e}, and the limit is {_MAX_RELATIVE_ERROR:g}. The solve cannot be reused."
                )


def _interpolate_spectra(known_ell: Array, spectra: Mapping[str, Array], lmax: int) -> dict[str, Array]:
    """Apply `interpolate_cl` to all the `spectra` in one call."""
    values = interpolate_cl(known_ell, np.stack(list(spectra.values()), axis=1), lmax)
    return dict(zip(spectra, np.moveaxis(values, 1, 0), strict=True))


def _read_limber_transfer(solver: Any, ell: Array, power: PowerFunction, expected_cl: Array) -> TransferFunctions:
    """Return the lensing potential at CLASS's wavenumbers for it (transfer_get_q_limber_list in its source).

    CLASS does not expose these values, so they are computed from its sources. Each multipole is then scaled to give
    `expected_cl` for `power`, which accounts for CLASS's interpolation in time, and for A_L.
    """
    first_lnk, last_lnk = np.log(kernels.get_source_wavenumbers(solver)[[0, -1]])
    lnk = np.arange(first_lnk, last_lnk, np.log(solver.pr.q_logstep_limber))
    potential = np.sqrt(kernels.compute_limber_integrand(solver, ell, lnk))
    (cl,) = TransferFunctions.from_fields(np.exp(lnk), {"p": potential}).integrate_spectra(("pp",), power)
    return TransferFunctions.from_fields(np.exp(lnk), {"p": potential * np.sqrt(expected_cl[:, None] / cl)})
