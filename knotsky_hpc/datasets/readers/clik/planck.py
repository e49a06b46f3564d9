"""Read plik_lite, Commander and SimAll (Planck 2018 V, A&A 641, A5), and lensing (Planck 2018 VIII, A&A 641, A8).

Each reader takes the path of a clik directory and its parsed files, and sets clik as the likelihood's `reference`.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from knotsky_hpc.datasets.readers.clik.files import ClikContents, DamagedDataError
from knotsky_hpc.datasets.readers.clik.priors import CALIBRATION_POWERS, CALIBRATION_PRIOR
from knotsky_hpc.datasets.readers.clik.wrapper import CMB_ORDER, create_clik_reference
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.multipoles import compute_dl_factor
from knotsky_hpc.foundations.windows import Windows
from knotsky_hpc.likelihoods.batches import evaluate_single_point
from knotsky_hpc.likelihoods.commander import Commander, build_splines
from knotsky_hpc.likelihoods.cuts import find_window_edges
from knotsky_hpc.likelihoods.gaussian import (
    GaussianBandpowers,
    Term,
    compute_standard_deviations,
    gaussian,
    invert_cholesky,
)
from knotsky_hpc.likelihoods.interface import Bandpowers
from knotsky_hpc.likelihoods.simall import SimAll

PLIK_BIN_COUNTS = {"tt": 215, "te": 199, "ee": 199}
"""In the order of plik_lite's data file."""

_COMMANDER_CHECK_TOLERANCE = 1e-5


def read_plik_lite(directory: Path, contents: ClikContents) -> GaussianBandpowers:
    """Read the foreground-marginalised high-l likelihood, which is Gaussian about the binned D_l / A_planck^2."""
    metadata = contents["clik/lkl_0/_mdb"]
    version, lmin, lmax = metadata["cmbonly_version"], metadata["lmin"], metadata["lmax"]
    stems = (f"cl_cmb_plik_v{version}", f"c_matrix_plik_v{version}", "blmin", "blmax", "bweight")
    # The bin limits and the weights are indexed by l - lmin.
    data, matrix, first, last, ell_weights = (contents[f"clik/lkl_0/_external/{stem}.dat"] for stem in stems)

    all_spectra = np.repeat(list(PLIK_BIN_COUNTS), list(PLIK_BIN_COUNTS.values()))
    is_used = np.isin(all_spectra, _get_present_spectra(contents["clik/lkl_0/has_cl"]))
    spectra = all_spectra[is_used]
    bins = np.concatenate([np.arange(count) for count in PLIK_BIN_COUNTS.values()])[is_used]
    triangle = np.tril(matrix.reshape(len(data), len(data)))
    covariance = (triangle + np.tril(triangle, -1).T)[np.ix_(is_used, is_used)]

    # The files bin C_l. Each band is rescaled to a weighted mean of D_l, which leaves chi^2 unchanged.
    ell = np.arange(lmin, lmax + 1)
    is_in_bin = (first[bins, None] <= ell - lmin) & (ell - lmin <= last[bins, None])
    weights = np.pad(is_in_bin * ell_weights[: len(ell)] * 2 * np.pi / (ell * (ell + 1)), ((0, 0), (lmin, 0)))
    scale = 1 / weights.sum(axis=1)
    covariance *= np.outer(scale, scale)
    windows = Windows(
        {name: weights * (scale * (spectra == name))[:, None] for name in PLIK_BIN_COUNTS if name in spectra}
    )
    edges = lmin + np.column_stack([first[bins], last[bins]])
    centres, values = data[is_used, 0], data[is_used, 1] * scale
    bandpowers = Bandpowers(tuple(spectra.tolist()), centres, values, compute_standard_deviations(covariance), edges)
    terms, reference = [Term(windows, CALIBRATION_POWERS)], create_clik_reference(directory)
    return gaussian(bandpowers, covariance, terms, CALIBRATION_PRIOR, role="bands", reference=reference)


def read_polarised_plik_lite(directory: Path, contents: ClikContents) -> GaussianBandpowers:
    """Read TT, TE and EE from a TT directory, whose files hold all three. clik would evaluate only TT."""
    has_cl = np.isin(CMB_ORDER, list(PLIK_BIN_COUNTS))
    return replace(read_plik_lite(directory, {**contents, "clik/lkl_0/has_cl": has_cl}), reference=None)


def read_lensing(directory: Path, contents: ClikContents) -> GaussianBandpowers:
    """Read the Gaussian likelihood of the lensing potential's bandpowers.

    The prediction is (W + M^pp) D^pp + sum_X M^X D^X / A_planck^2 - c. W bins the potential's spectrum, M is the linear
    response of the estimator to the potential and to the CMB spectra X, and c is that response for the fiducial model.
    """
    metadata = contents["clik_lensing/_mdb"]
    bin_count, ell = metadata["nbins"], np.arange(metadata["lmax"] + 1)
    bins = contents["clik_lensing/bins"].reshape(bin_count, len(ell))
    potential_response, *cmb_responses = contents["clik_lensing/cors"].reshape(bin_count, -1, len(ell)).swapaxes(0, 1)
    covariance = np.linalg.inv(contents["clik_lensing/siginv"].reshape(bin_count, bin_count))
    bandpowers = Bandpowers(
        spectrum=("pp",) * bin_count,
        ell=bins @ ell / bins.sum(axis=1),
        value=contents["clik_lensing/pp_hat"],
        error=compute_standard_deviations(covariance),
        edges=find_window_edges(bins),
    )
    cmb_weights = dict(zip(_get_present_spectra(contents["clik_lensing/hascl"]), cmb_responses, strict=True))
    terms = [
        *([Term(Windows(cmb_weights), CALIBRATION_POWERS)] if cmb_weights else []),
        Term(Windows({"pp": bins + potential_response})),
        Term(-contents["clik_lensing/cor0"]),
    ]
    reference = create_clik_reference(directory)
    return gaussian(bandpowers, covariance, terms, CALIBRATION_PRIOR, role="alternate", reference=reference)


def read_commander(directory: Path, contents: ClikContents) -> Commander:
    """Read the low-l TT likelihood, and run its built-in check, because its tables have no exact checksum."""
    metadata = contents["clik/lkl_0/_mdb"]
    (grid, x, curvature), mu, covariance, fiducial = contents["clik/lkl_0/_external/sigma.fits"]
    unnormalised = Commander(
        windows=_build_unbinned_windows("tt", metadata["lmin"], metadata["lmax"]),
        nuisance=CALIBRATION_PRIOR,
        splines=build_splines(grid, x, curvature, mu),
        whitener=invert_cholesky(np.linalg.cholesky(covariance)),
        offset=0.0,
        reference=create_clik_reference(directory),
    )
    likelihood = replace(unnormalised, offset=float(unnormalised(fiducial[None], {"A_planck": np.ones(1)})[0]))

    check_vector, expected = contents["clik/check_param"], contents["clik/_mdb"]["check_value"]
    C_l, calibration = check_vector[:-1], check_vector[-1]
    spectra = {"tt": C_l * compute_dl_factor(np.arange(len(C_l), dtype=float))}
    actual = evaluate_single_point(likelihood, spectra, {"A_planck": calibration})
    if not abs(actual - expected) < _COMMANDER_CHECK_TOLERANCE:
        raise DamagedDataError(f"its built-in check gives ln L = {actual:.6f} instead of {expected:.6f}")
    return likelihood


def read_simall(directory: Path, contents: ClikContents) -> SimAll:
    """Read the low-l EE likelihood."""
    metadata = contents["clik/lkl_0/_mdb"]
    windows = _build_unbinned_windows("ee", metadata["lmin"], metadata["lmax"])
    ln_probabilities = contents["clik/lkl_0/probEE"].reshape(windows.size, metadata["nstepsEE"])
    return SimAll(windows, CALIBRATION_PRIOR, ln_probabilities, metadata["stepEE"], create_clik_reference(directory))


def _get_present_spectra(has_cl: Array) -> list[str]:
    return [name for name, is_present in zip(CMB_ORDER, has_cl, strict=True) if is_present]


def _build_unbinned_windows(spectrum: str, lmin: int, lmax: int) -> Windows:
    return Windows({spectrum: np.eye(lmax + 1)[lmin:]})
