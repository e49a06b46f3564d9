"""The data source of a map: a pixel likelihood up to l = 30, and MASTER bandpowers (Hivon et al. 2002) above."""

import hashlib
import json
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np

from knotsky_hpc.config.maps import MAX_PIXEL_ELL, MapSettings, SimulatedMapSettings
from knotsky_hpc.datasets.interface import DataDescription
from knotsky_hpc.datasets.lookup import locate_file
from knotsky_hpc.datasets.maps.cache import compute_cache_key, load_or_compute
from knotsky_hpc.datasets.maps.inputs import MapInput, create_map_input
from knotsky_hpc.datasets.maps.masks import read_auxiliary_map
from knotsky_hpc.datasets.store import compute_file_checksum
from knotsky_hpc.datasets.truth import compute_fiducial_tt, compute_truth_digest, resolve_true_values
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.priors import Normal, Prior
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.likelihoods.interface import Likelihood
from knotsky_hpc.likelihoods.maps.estimation import build_pixel_data, compute_bin_edges, estimate_bandpowers
from knotsky_hpc.likelihoods.maps.master import POINT_SOURCE_PRIORS, MasterBandpowers, MasterLikelihood
from knotsky_hpc.likelihoods.maps.pixel import PixelData
from knotsky_hpc.likelihoods.maps.pixel_expansion import PixelExpansion, PixelLikelihood, expand_pixel_likelihood
from knotsky_hpc.sky import degrade
from knotsky_hpc.sky.apodise import apodise_mask
from knotsky_hpc.sky.healpix import get_band_limit, get_nside
from knotsky_hpc.sky.master import MaskSpectra, MasterEstimator
from knotsky_hpc.sky.observation import Observation, find_unseen_pixels
from knotsky_hpc.theory.emulator.table import load_emulator

type AnyMapSettings = MapSettings | SimulatedMapSettings

MIN_TRANSFER = 0.03
"""A multipole is resolved if the beam times the pixel window is at least this."""
_MAX_TRANSFER_AT_BAND_LIMIT = 0.1
"""Above this, a map that is already at the pixel likelihood's resolution has aliased power."""
_MIN_APODISED_FRACTION = 0.05
_FILE_KEYS = ("file", "halves", "half_difference", "beam", "noise")
"""The settings whose string values name files."""
_CHECKSUM_VERSION = 1
"""Part of every map run's identity, and so independent of the cache's format version."""
_validated_keys: set[str] = set()


@stored_class("_Pixels")
@dataclass(frozen=True)
class _PixelProduct:
    """The cached inputs of a `PixelLikelihood`."""

    data: Annotated[PixelData, stored_as("data")]
    expansion: Annotated[PixelExpansion, stored_as("expansion")]


@stored_class("_Coupling")
@dataclass(frozen=True)
class _CouplingProduct:
    """The cached part of MASTER that is independent of the map's values."""

    apodised_mask: Annotated[Array, stored_as("weight")]
    estimator: Annotated[MasterEstimator, stored_as("master")]


@dataclass(frozen=True)
class MapSource:
    """The `DataSource` of a real or simulated map: pixel and MASTER likelihoods for each patch of sky."""

    entry: AnyMapSettings
    needs_preparation: ClassVar[bool] = True

    def describe_data(self) -> DataDescription:
        """Validate the files and masks, without any spherical harmonic transform."""
        check_map(self.entry)
        priors = get_map_nuisance_priors(self.entry)
        return DataDescription(priors, foreground_names=[name for name in priors if name in POINT_SOURCE_PRIORS])

    def compute_checksums(self) -> dict[str, str]:
        """Hash the settings and the contents of the files. A simulated map is identified by its settings."""
        text = json.dumps([_CHECKSUM_VERSION, _describe_by_content(self.entry)], sort_keys=True)
        return dict.fromkeys(self.entry.likelihood_names, hashlib.sha256(text.encode()).hexdigest())

    def load_likelihoods(self, cache_directory: Path | None) -> dict[str, Likelihood]:
        """Compute the likelihoods' products, or read them from `cache_directory`."""
        return build_map_likelihoods(self.entry, cache_directory)


def check_map(entry: AnyMapSettings) -> None:
    """Validate the files, masks, resolution and templates, without any spherical harmonic transform.

    Entries that differ only in their realisation are validated once in each process.
    """
    if isinstance(entry, SimulatedMapSettings):
        resolve_true_values(entry.truth)
    for patch in entry.patches.values():
        key = compute_cache_key(_describe_by_content(patch, "seed", "noise_seed", "truth", "asymmetry"))
        if key not in _validated_keys:
            map_input = create_map_input(patch)
            map_input.validate_inputs()
            _check_resolution(patch, map_input)
            _read_templates(patch, map_input)
            _validated_keys.add(key)


def get_map_nuisance_priors(entry: AnyMapSettings) -> dict[str, Prior]:
    """Return the default priors of the hemispheres' difference dA, and then of the point source amplitude."""
    difference_priors = dict.fromkeys(entry.difference.parameter_names, Normal(0.0, entry.difference.width))
    return {**difference_priors, **(POINT_SOURCE_PRIORS if entry.point_sources else {})}


def build_map_likelihoods(entry: AnyMapSettings, cache_directory: Path | None) -> dict[str, Likelihood]:
    """Return the likelihoods of every patch, by name. Products are cached in `cache_directory`, if it is given."""
    check_map(entry)
    likelihoods = (
        each for patch in entry.patches.values() for each in _build_patch_likelihoods(patch, cache_directory)
    )
    return dict(zip(entry.likelihood_names, likelihoods, strict=True))


def _build_patch_likelihoods(entry: AnyMapSettings, cache_directory: Path | None) -> Iterator[Likelihood]:
    builder, priors = _ProductBuilder(entry, cache_directory), get_map_nuisance_priors(entry)
    checksums = [_get_fiducial_emulator_checksum()]
    # Only a user's spectrum has a digest. It changes the cache key when something that the function reads changes.
    if isinstance(entry, SimulatedMapSettings) and (truth_digest := compute_truth_digest(entry.truth)):
        checksums.append(truth_digest)
    if ell_range := entry.pixel_range:
        settings = _describe_by_content(entry, "lmin", "lmax", "apodisation", "bin_width", "point_sources")
        build = partial(builder.build_pixel_product, *ell_range)
        product = load_or_compute(cache_directory, "pixels", [settings, ell_range, *checksums], _PixelProduct, build)
        _warn_if_poor_fit(product, is_real_sky=isinstance(entry, MapSettings))
        difference_priors = {name: priors[name] for name in entry.difference.parameter_names}
        yield PixelLikelihood(product.data, product.expansion, difference_priors)
    if ell_range := entry.master_range:
        settings = _describe_by_content(entry, "noise_seed", "templates", "point_sources")
        measure = partial(builder.measure_bandpowers, *ell_range)
        bandpowers = load_or_compute(cache_directory, "bandpowers", [settings, *checksums], MasterBandpowers, measure)
        yield MasterLikelihood(bandpowers, priors)


@dataclass(frozen=True)
class _ProductBuilder:
    """Compute the products of one patch. The map is read or simulated at most once, and only on a cache miss."""

    entry: AnyMapSettings
    cache_directory: Path | None

    @cached_property
    def map_input(self) -> MapInput:
        return create_map_input(self.entry)

    @cached_property
    def observation(self) -> Observation:
        return self.map_input.build_observation()

    def build_pixel_product(self, lmin: int, lmax: int) -> _PixelProduct:
        is_unmasked = degrade.degrade_mask(self.observation.mask)
        templates = _read_templates(self.entry, self.map_input)
        data = build_pixel_data(self.observation, is_unmasked, templates, compute_fiducial_tt(), self.entry.noise_seed)
        return _PixelProduct(data, expand_pixel_likelihood(data, lmin, lmax))

    def measure_bandpowers(self, lmin: int, lmax: int) -> MasterBandpowers:
        mask, transfer = self.observation.mask, self.observation.transfer[: get_band_limit(self.map_input.nside) + 1]
        edges = compute_bin_edges(lmin, lmax, self.entry.bin_width, transfer)

        def compute_coupling() -> _CouplingProduct:
            apodised_mask = apodise_mask(mask, self.entry.apodisation)
            if (fraction := np.mean(apodised_mask**2) / np.mean(mask**2)) < _MIN_APODISED_FRACTION:
                raise KnotskyError(
                    f"Apodisation leaves only {fraction:.1%} of the unmasked sky: the mask has too many holes."
                )
            mask_spectra = MaskSpectra.from_mask(apodised_mask, edges[-1] - 1)
            return _CouplingProduct(apodised_mask, MasterEstimator.from_mask_spectra(mask_spectra, transfer, edges))

        inputs = [_hash_array(mask), _hash_array(transfer), self.entry.apodisation, edges.tolist()]
        coupling = load_or_compute(self.cache_directory, "coupling", inputs, _CouplingProduct, compute_coupling)
        return estimate_bandpowers(
            self.observation, coupling.apodised_mask, coupling.estimator, edges, lmin, lmax, compute_fiducial_tt()
        )


def _describe_by_content(entry: AnyMapSettings, *excluded_keys: str) -> dict[str, Any]:
    """Return the settings as JSON, with each file's checksum in place of its name.

    `difference` is always excluded, because it is a prior and does not change the data.
    """

    def replace_file_names(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {child_key: replace_file_names(child_key, item) for child_key, item in value.items()}
        if isinstance(value, list):
            return [replace_file_names(key, item) for item in value]
        return compute_file_checksum(locate_file(value)) if key in _FILE_KEYS and isinstance(value, str) else value

    return dict(replace_file_names("", entry.model_dump(mode="json", exclude={"difference", *excluded_keys})))


def _hash_array(array: Array) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()


@cache
def _get_fiducial_emulator_checksum() -> str:
    """Return the checksum of the shipped emulator, on which `compute_fiducial_tt` depends."""
    return load_emulator().checksum


def _check_resolution(entry: AnyMapSettings, map_input: MapInput) -> None:
    nside, transfer = map_input.nside, map_input.transfer
    if nside < degrade.NSIDE:
        raise KnotskyError(f"The map has Nside {nside}, and the minimum is {degrade.NSIDE}.")
    unresolved_ells = 2 + np.flatnonzero(transfer[2 : 2 * nside + 1] < MIN_TRANSFER)
    max_ell, cause = (
        (unresolved_ells[0] - 1, "its beam") if len(unresolved_ells) else (2 * nside, f"its Nside of {nside}")
    )
    if entry.lmax > max_ell:
        raise KnotskyError(
            f"lmax is {entry.lmax}, but because of {cause} the map resolves only l <= {max_ell}. Lower lmax."
        )
    if nside == degrade.NSIDE and transfer[get_band_limit(nside)] > _MAX_TRANSFER_AT_BAND_LIMIT:
        raise KnotskyError(
            f"At Nside {nside}, a beam this narrow lets smaller scales alias into the pixels. Give the map at a higher "
            "Nside, or one that was smoothed by 400 arcmin or more before it was degraded."
        )


def _read_templates(entry: AnyMapSettings, map_input: MapInput) -> list[Array]:
    templates = []
    for settings in entry.templates:
        file, rotation = read_auxiliary_map(settings, *map_input.frames)
        if rotation is not None or get_nside(file.values) != map_input.nside:
            raise KnotskyError(f"The template {file.path} must have the map's Nside and coordinates.")
        if not np.isfinite(file.values).all() or find_unseen_pixels(file.values).any():
            raise KnotskyError(f"The template {file.path} has NaN or unseen pixels. It must cover the whole sky.")
        templates.append(file.values)
    return templates


def _warn_if_poor_fit(product: _PixelProduct, is_real_sky: bool) -> None:
    """Warn if chi-squared is 5 sigma from its mean, or if a real map's power is far from Planck's.

    The second test detects a wrong beam, which the first misses because the fiducial spectrum is fitted to the map.
    """
    logger, chi2 = logging.getLogger(__name__), product.expansion.chi2
    hint = "Check the beam and the noise, and look for foregrounds at the mask's edge."
    degrees_of_freedom = len(product.data.pixels) - product.data.templates.shape[1]
    if abs(chi2 - degrees_of_freedom) > 5 * math.sqrt(2 * degrees_of_freedom):
        message = "No smooth spectrum fits the map's pixels: chi-squared is %.0f for %d degrees of freedom. %s"
        logger.warning(message, chi2, degrees_of_freedom, hint)
    elif is_real_sky:
        power_ratio = product.data.fiducial[MAX_PIXEL_ELL] / compute_fiducial_tt()[MAX_PIXEL_ELL]
        if not 0.7 < power_ratio < 1.4:
            message = "Around l = %d the map has %.2g times the power of Planck's best fit. %s"
            logger.warning(message, MAX_PIXEL_ELL, power_ratio, hint)
