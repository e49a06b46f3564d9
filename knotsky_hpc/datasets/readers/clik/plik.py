"""Read the full plik likelihood, by extracting its bins, calibrations and foreground templates from clipy."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from knotsky_hpc.datasets.readers.clik.wrapper import CMB_ORDER, create_clik_reference, open_clipy
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.priors import Fixed, Prior
from knotsky_hpc.foundations.windows import Windows, stack_windows
from knotsky_hpc.likelihoods.cuts import find_window_edges
from knotsky_hpc.likelihoods.gaussian import Term, compute_standard_deviations, gaussian
from knotsky_hpc.likelihoods.interface import Bandpowers
from knotsky_hpc.likelihoods.plik import ROWS_KEY, SZ_CIB_PARAMETERS, Plik

_SPECTRA_BY_E_COUNT = np.array(["tt", "te", "ee"])


def read_plik(directory: Path, nuisance: Mapping[str, Prior]) -> Plik:
    """Read the likelihood in `directory`. `nuisance` has the prior of each of its parameters."""
    # clipy's model is an array (bin, map, map) whose first `mt` maps are of T, and the rest of E. `oo` holds the flat
    # index of each row in that array, `bns_0` the binning of C_l, `rqh_f` the data and `siginv` the inverse covariance.
    library = open_clipy(directory)
    bins, first_maps, second_maps = np.unravel_index(library.oo, library.rq_shape)
    e_counts = (first_maps >= library.mt).astype(int) + (second_maps >= library.mt)
    ell = np.arange(library.lmin, library.lmin + library.bns_0.shape[1])
    dl_weights = np.pad(library.bns_0 * 2 * np.pi / (ell * (ell + 1)), ((0, 0), (library.lmin, 0)))
    weights, scale = dl_weights / dl_weights.sum(axis=1, keepdims=True), 1 / dl_weights.sum(axis=1)[bins]

    # Rows of different frequencies share one band for each pair of CMB spectrum and bin.
    band_keys, bin_of_row = np.unique(e_counts * len(weights) + bins, return_inverse=True)
    band_e_counts, band_bins = np.divmod(band_keys, len(weights))
    windows = stack_windows(
        [
            Windows({str(_SPECTRA_BY_E_COUNT[count]): weights[band_bins[band_e_counts == count]]})
            for count in np.unique(e_counts)
        ]
    )

    spectral_indices = {
        name: prior.value for name, prior in nuisance.items() if name.endswith("_index") and isinstance(prior, Fixed)
    }
    unit_point = dict.fromkeys(nuisance, 1.0) | spectral_indices
    gains = _measure_gain_exponents(directory, unit_point)
    amplitudes = tuple(name for name in nuisance if name not in {*gains, *spectral_indices})

    covariance = np.linalg.inv(library.siginv) * np.outer(scale, scale)
    edges, spectra = find_window_edges(weights)[bins], tuple(_SPECTRA_BY_E_COUNT[e_counts].tolist())
    errors = compute_standard_deviations(covariance)
    bandpowers = Bandpowers(spectra, edges.mean(axis=1), scale * library.rqh_f, errors, edges)
    rows_per_band = np.eye(len(band_keys))[bin_of_row] / scale[:, None]
    return Plik(
        windows=windows,
        errors=np.einsum("rb,rb->b", rows_per_band, library.siginv @ rows_per_band) ** -0.5,
        nuisance=nuisance,
        bin_of_row=bin_of_row,
        gains=gains,
        amplitudes=amplitudes,
        templates=scale[:, None] * _measure_templates(directory, unit_point, amplitudes),
        spectral_indices=spectral_indices,
        compute_foregrounds=partial(_compute_clipy_rows, directory, 0),
        scale=scale,
        data=gaussian(bandpowers, covariance, [Term(Windows({ROWS_KEY: np.eye(len(scale))}))], {}),
        reference=create_clik_reference(directory),
    )


def _measure_gain_exponents(directory: Path, unit_point: dict[str, float]) -> dict[str, Array]:
    """Return `Plik.gains`, by doubling each parameter in turn and measuring the change in the response to the CMB."""

    def compute_gain(point: Mapping[str, float]) -> Array:
        return _compute_clipy_rows(directory, 1, point) - _compute_clipy_rows(directory, 0, point)

    unit_gain = compute_gain(unit_point)
    exponents = {name: np.round(np.log2(compute_gain(unit_point | {name: 2.0}) / unit_gain), 6) for name in unit_point}
    return {name: values for name, values in exponents.items() if values.any()}


def _measure_templates(directory: Path, unit_point: dict[str, float], amplitudes: tuple[str, ...]) -> Array:
    """Return `Plik.templates` in clik's units, by setting each amplitude to 1 in turn with the others at 0."""
    zero_point = unit_point | dict.fromkeys(amplitudes, 0.0)
    constant = _compute_clipy_rows(directory, 0, zero_point)
    templates = {name: _compute_clipy_rows(directory, 0, zero_point | {name: 1.0}) - constant for name in amplitudes}
    sz_and_cib = _compute_clipy_rows(directory, 0, zero_point | dict.fromkeys(SZ_CIB_PARAMETERS, 1.0))
    correlation = sz_and_cib - constant - sum(templates.get(name, 0) for name in SZ_CIB_PARAMETERS)
    return np.column_stack([*templates.values(), correlation, constant])


def _compute_clipy_rows(directory: Path, C_l: float, nuisance: Mapping[str, float]) -> Array:
    """Return clipy's predicted rows, of shape (row_count,), for CMB spectra that all equal the constant `C_l`."""
    library = open_clipy(directory)
    spectra = np.full((len(CMB_ORDER), max(library.lmax) + 1), float(C_l))
    return np.asarray(library.get_model_rq(spectra, dict(nuisance)).ravel()[library.oo])
