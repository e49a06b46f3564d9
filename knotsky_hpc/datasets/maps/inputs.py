"""The map, mask, beam and noise that an entry's settings describe: read from files, or simulated."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from knotsky_hpc.config.maps import MAX_PIXEL_ELL, MapSettings, SimulatedMapSettings
from knotsky_hpc.datasets.lookup import locate_file
from knotsky_hpc.datasets.maps.asymmetry import HEMISPHERE_SIGNS, HemisphereOffset
from knotsky_hpc.datasets.maps.masks import build_combined_mask, compute_pole, read_map_with_frame
from knotsky_hpc.datasets.truth import compute_true_spectra
from knotsky_hpc.foundations.arrays import Array, Mask
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.likelihoods.maps.estimation import ELL_MARGIN
from knotsky_hpc.sky import degrade
from knotsky_hpc.sky.beams import compute_gaussian_beam, compute_pixel_window
from knotsky_hpc.sky.curves import CurveKind, read_curve
from knotsky_hpc.sky.dipole import remove_dipole
from knotsky_hpc.sky.fits import MapFile
from knotsky_hpc.sky.healpix import ARCMIN, compute_dl_per_cl, get_band_limit, get_nside
from knotsky_hpc.sky.observation import (
    Observation,
    check_finite_pixels,
    find_unseen_pixels,
    get_microkelvin_per_unit,
    sample_unmasked_values,
)
from knotsky_hpc.sky.simulate import simulate_asymmetric_sky, simulate_gaussian_sky

MAX_SIMULATED_ELL = 3000


class MapInput(Protocol):
    """A real or simulated temperature map. Only `build_observation` is expensive."""

    @property
    def nside(self) -> int:
        """The map's HEALPix resolution."""

    @property
    def frames(self) -> tuple[str | None, str | None]:
        """The coordinate frame of the map, and that of a mask or template that states none."""

    @property
    def mask(self) -> Array:
        """The product of all masks and cuts, before apodisation, of shape (12 nside^2,)."""

    @property
    def transfer(self) -> Array:
        """The beam times the pixel window, for l = 0 to 4 nside."""

    def validate_inputs(self) -> None:
        """Raise `KnotskyError` for any error that can be detected without a spherical harmonic transform."""

    def build_observation(self) -> Observation:
        """Return the map in uK, less the monopole and dipole of its unmasked pixels."""


@dataclass(frozen=True)
class SimulatedMapInput:
    """The `MapInput` of a Gaussian realisation, in Galactic coordinates."""

    entry: SimulatedMapSettings
    frames = ("galactic", "galactic")

    @property
    def nside(self) -> int:
        """The map's HEALPix resolution."""
        return self.entry.nside

    @cached_property
    def mask(self) -> Array:
        """The product of all masks and cuts."""
        return build_combined_mask(self.entry, self.nside, *self.frames)

    @cached_property
    def transfer(self) -> Array:
        """The beam times the pixel window."""
        return _build_beam(self.entry.beam, self.nside, self.entry.lmax) * compute_pixel_window(self.nside)

    def validate_inputs(self) -> None:
        """Read and combine the masks."""
        _ = self.mask

    def simulate_map(self) -> Array:
        """Return the unmasked realisation with its beam and noise, in uK, of shape (12 nside^2,)."""
        lmax = min(get_band_limit(self.nside), MAX_SIMULATED_ELL)
        entry, transfer = self.entry, self.transfer[: lmax + 1]

        def compute_cl(offset: HemisphereOffset | None) -> Array:
            return compute_true_spectra(entry.truth, lmax, offset)["tt"] / compute_dl_per_cl(lmax)

        if entry.asymmetry is None:
            return simulate_gaussian_sky(compute_cl(None) * transfer**2, self.nside, entry.noise, entry.seed)
        north, south = (
            compute_cl(HemisphereOffset.from_asymmetry(entry.asymmetry, sign)) for sign in HEMISPHERE_SIGNS.values()
        )
        pole = compute_pole(entry.axis, "galactic")
        return simulate_asymmetric_sky(north, south, pole, transfer, self.nside, entry.noise, entry.seed)

    def build_observation(self) -> Observation:
        """Simulate the map, and remove the monopole and dipole of its unmasked pixels."""
        values = remove_dipole(self.simulate_map(), self.mask > 0)
        noise = _build_noise_spectrum(self.entry.noise, self.nside, self.entry.lmax)
        return Observation(values, np.zeros(len(values), bool), self.mask, self.transfer, noise, None)


@dataclass(frozen=True)
class FileMapInput:
    """The `MapInput` of FITS files: one map, a map and its half-difference, or the maps of two data splits."""

    entry: MapSettings

    @cached_property
    def _files_and_frames(self) -> list[tuple[MapFile, str | None]]:
        entry = self.entry
        names = entry.halves or [name for name in (entry.file, entry.half_difference) if name is not None]
        (first, first_frame), *others = files = [read_map_with_frame(name, entry) for name in names]
        for file, frame in others:
            if len(file.values) != len(first.values) or (first_frame and frame and first_frame != frame):
                raise KnotskyError(f"{first.path} and {file.path} must have the same Nside and coordinates.")
            if np.array_equal(file.values, first.values, equal_nan=True):
                raise KnotskyError(f"{first.path} and {file.path} hold the same map, so they give no noise estimate.")
        return files

    @property
    def _files(self) -> list[MapFile]:
        return [file for file, _ in self._files_and_frames]

    @property
    def nside(self) -> int:
        """The map's HEALPix resolution."""
        return get_nside(self._files[0].values)

    @property
    def frames(self) -> tuple[str | None, str | None]:
        """The frame of the first file, and the setting `coordinates`."""
        _, map_frame = self._files_and_frames[0]
        return map_frame, self.entry.coordinates

    @cached_property
    def mask(self) -> Array:
        """The product of all masks and cuts, with the unseen pixels of every file masked too."""
        # A map that is already at the pixel likelihood's resolution has its mask degraded like any other.
        mask = build_combined_mask(self.entry, self.nside, *self.frames, keep_resolution=self.nside == degrade.NSIDE)
        if get_nside(mask) > self.nside:
            mask = degrade.degrade_mask(mask).astype(np.float32)
        for file in self._files:
            mask[find_unseen_pixels(file.values)] = 0
            check_finite_pixels(file, mask > 0)
        if not mask.any():
            raise KnotskyError(f"Every pixel of {self._files[0].path} is masked or unseen.")
        return mask

    @cached_property
    def transfer(self) -> Array:
        """The beam of the settings or the header, times the pixel window unless `pixel_window` is false."""
        file = self._files[0]
        if (beam := file.fwhm if self.entry.beam is None else self.entry.beam) is None:
            raise KnotskyError(
                f"The header of {file.path} does not state its beam. Set beam to a FWHM in arcmin or a file of b_l."
            )
        pixel_window = compute_pixel_window(self.nside) if self.entry.pixel_window else 1
        return _build_beam(beam, self.nside, self.entry.lmax) * pixel_window

    @cached_property
    def _microkelvin_factors(self) -> list[float]:
        """The factor that converts each file to uK."""
        is_unmasked, files, units = self.mask > 0, self._files, self.entry.units
        if not self.entry.half_difference:
            return [get_microkelvin_per_unit(file, is_unmasked, units) for file in files]
        # A half-difference has no CMB signal against which to check its units, so it takes the map's.
        map_file, difference_file = files
        factor = get_microkelvin_per_unit(map_file, is_unmasked, units)
        if not units and difference_file.units != map_file.units:
            raise KnotskyError(
                f"{map_file.path} and {difference_file.path} must have the same units. If they do, set units."
            )
        return [factor, factor]

    @cached_property
    def _noise_spectrum(self) -> Array:
        return _build_noise_spectrum(self.entry.noise or 0.0, self.nside, self.entry.lmax)

    def validate_inputs(self) -> None:
        """Read the maps, masks and noise spectrum, and check the maps' units."""
        _ = self._microkelvin_factors, self._noise_spectrum

    def build_observation(self) -> Observation:
        """Convert the maps to uK, and remove their monopoles and dipoles. Two splits give a mean and a difference."""
        is_unmasked = self.mask > 0
        is_missing = np.zeros(len(is_unmasked), bool)
        for file in self._files:
            has_no_data = find_unseen_pixels(file.values) | ~np.isfinite(file.values) | (file.values == 0)
            is_missing |= ~is_unmasked & has_no_data
        maps = [
            _clean_map(file, factor, is_unmasked, is_missing)
            for file, factor in zip(self._files, self._microkelvin_factors, strict=True)
        ]
        if self.entry.halves:
            maps = [(maps[0] + maps[1]) / 2, (maps[0] - maps[1]) / 2]
        half_difference = maps[1] if len(maps) > 1 else None
        return Observation(maps[0], is_missing, self.mask, self.transfer, self._noise_spectrum, half_difference)


def create_map_input(entry: MapSettings | SimulatedMapSettings) -> MapInput:
    """Return the `MapInput` of `entry`. No file is read until a property needs it."""
    return FileMapInput(entry) if isinstance(entry, MapSettings) else SimulatedMapInput(entry)


def _clean_map(file: MapFile, microkelvin_per_unit: float, is_unmasked: Mask, is_missing: Mask) -> Array:
    """Return the map as float32 in uK, with no monopole or dipole, and with zero in its missing pixels."""
    # The mean temperature is subtracted first, or single precision would lose the anisotropies.
    monopole = np.median(sample_unmasked_values(file.values, is_unmasked))
    values = (np.where(is_missing, 0, file.values - monopole) * microkelvin_per_unit).astype(np.float32)
    values = remove_dipole(values, is_unmasked)
    values[is_missing] = 0
    return values


def _build_beam(setting: float | str, nside: int, lmax: int) -> Array:
    """Return b_l for l = 0 to 4 nside, from a Gaussian FWHM in arcmin or from a file, which is padded with zeros."""
    if not isinstance(setting, str):
        return compute_gaussian_beam(setting, 4 * nside)
    beam = _read_ell_function(setting, "beam", nside, lmax)
    if not 0.9 < beam[2] < 1.1 or beam.max() > 1.1:
        raise KnotskyError(
            f"{setting} is not a beam: b_2 must be between 0.9 and 1.1 and no b_l above 1.1, but b_2 = {beam[2]:g} and "
            f"the maximum is {beam.max():g}."
        )
    return np.pad(beam, (0, 4 * nside + 1 - len(beam)))


def _build_noise_spectrum(setting: float | str, nside: int, lmax: int) -> Array:
    """Return N_l in uK^2 for l = 0 to 4 nside, from a level in uK arcmin or a file, whose last value is repeated."""
    if not isinstance(setting, str):
        return np.full(4 * nside + 1, (setting * ARCMIN) ** 2)
    if (noise := _read_ell_function(setting, "noise", nside, lmax)).min() < 0:
        raise KnotskyError(f"{setting} is not a noise spectrum: it is negative at l = {noise.argmin()}.")
    return np.pad(noise, (0, 4 * nside + 1 - len(noise)), mode="edge")


def _read_ell_function(name: str, kind: CurveKind, nside: int, lmax: int) -> Array:
    """Read a beam or a noise spectrum. The pixel covariance and MASTER's coupling matrix both need it beyond `lmax`."""
    required_lmax = min(lmax + ELL_MARGIN if lmax > MAX_PIXEL_ELL else degrade.LMAX, get_band_limit(nside))
    if len(values := read_curve(locate_file(name), kind)) <= required_lmax:
        raise KnotskyError(
            f"{name} ends at l = {len(values) - 1}, and for lmax = {lmax} it must reach {required_lmax}."
        )
    return values[: 4 * nside + 1]
