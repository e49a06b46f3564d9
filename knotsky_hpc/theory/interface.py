"""What a run or Cobaya requires of a theory backend."""

from collections.abc import Collection, Mapping
from typing import ClassVar, NamedTuple, Protocol

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.windows import Spectra
from knotsky_hpc.primordial.interface import LogPowerFunction, Spectrum


class BackgroundScales(NamedTuple):
    """Observables that do not depend on P(k): 100 times the acoustic angle, and the drag sound horizon in Mpc."""

    theta_s_100: float
    r_drag: float


class CosmologySolution(Protocol):
    """The observables of one cosmology, for any primordial spectrum.

    Whatever does not depend on P(k) belongs in this object, so that a caller that keeps it need not compute it again.
    Any method may raise `ClassComputationError`, which means that the likelihood is zero.
    """

    def compute_spectra(
        self,
        names: tuple[str, ...],
        lmax: int,
        log_power: LogPowerFunction,
        tensor_log_power: LogPowerFunction | None = None,
    ) -> Spectra:
        """Return the lensed CMB spectra `names`, each of shape (lmax + 1,), in the units of `Spectra`.

        `log_power` is ln(1e10 P) as a function of ln k. `tensor_log_power` is ln(1e10 P_t), and replaces r and n_t.
        """

    def compute_sigma8(self, log_power: LogPowerFunction) -> float:
        """Return the linear rms matter fluctuation today in spheres of radius 8 Mpc/h."""

    def compute_background_scales(self) -> BackgroundScales:
        """Return the observables that do not depend on P(k)."""


class TheoryBackend(Protocol):
    """A source of `CosmologySolution`s: the emulator or CLASS."""

    is_exact: ClassVar[bool]
    """Whether its results are the reference, and so need no verification."""
    is_expensive: ClassVar[bool]
    """Whether a new cosmology costs seconds, and not microseconds."""

    def check_capabilities(self) -> None:
        """Raise KnotskyError if the backend cannot compute the spectra that it was configured for."""

    def check_spectrum(self, spectrum: Spectrum, values: Array, lmax: int) -> None:
        """Raise KnotskyError unless P(k) at `values` (parameter_count, point_count) is resolved up to `lmax`."""

    def describe_inaccuracy(self, log_power: LogPowerFunction) -> str | None:
        """Return why the spectra of this P(k) are inaccurate, or None if they are not."""

    def add_hubble_values(self, values: Mapping[str, float], required: Collection[str] = ()) -> dict[str, float]:
        """Return `values`, which hold one of h, H0 and theta_s_100, with h and the `required` others added."""

    def solve_cosmology(self, values: Mapping[str, float]) -> CosmologySolution:
        """Return the solution at `values`, which include h. Raise KnotskyError outside the backend's range."""
