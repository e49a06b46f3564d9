"""Read the South Pole Telescope's bandpowers: SPT-SZ, and the foreground-marginalised SPT-3G 2018 and D1."""

from pathlib import Path

import numpy as np

from knotsky_hpc.datasets.readers.components import E_FIELD_COUNTS, build_spectrum_terms
from knotsky_hpc.datasets.readers.cosmomc.cmb import read_newdat
from knotsky_hpc.datasets.readers.text_files import ChecksummedReader, validate_covariance
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.priors import Normal, Prior, Uniform
from knotsky_hpc.likelihoods.gaussian import GaussianBandpowers, Term, compute_standard_deviations, gaussian
from knotsky_hpc.likelihoods.interface import Bandpowers

SPT_SZ_FOREGROUNDS = {
    "A_sz_spt": ("dl_sz_2500.txt", Normal(5.5, 3.0, low=0)),
    "A_ps_spt": ("dl_poisson_point_source_2500.txt", Normal(19.3, 3.5, low=0)),
    "A_cl_spt": ("dl_clustered_point_source_2500.txt", Normal(5.0, 2.5, low=0)),
}
"""The template file and prior of the SZ, Poisson and clustered amplitudes, which are D_l at l = 3000 in uK^2."""

SPT3G_ABERRATION = -0.0004826
"""The observer's velocity along the line of sight, in units of c, averaged over the SPT-3G field."""
_SPT3G_BIN_EDGES = np.r_[300:2000:50, 2000:3001:100]


def read_spt_sz(path: Path, files: ChecksummedReader) -> GaussianBandpowers:
    """Read the SPT-SZ TT likelihood (Story et al. 2013, ApJ 779, 86) from the .newdat file at `path`.

    It is Gaussian about the binned CMB plus the three `SPT_SZ_FOREGROUNDS`. The covariance includes the beam and
    calibration errors.
    """
    data = read_newdat(path, files)
    terms = [
        Term(data.windows({"tt": files.read_window(path.parent / file_name)[0]}), {name: 1})
        for name, (file_name, _) in SPT_SZ_FOREGROUNDS.items()
    ]
    return data.build_likelihood(terms, {name: prior for name, (_, prior) in SPT_SZ_FOREGROUNDS.items()})


def read_spt3g_2018(path: Path, files: ChecksummedReader, aberration: float = SPT3G_ABERRATION) -> GaussianBandpowers:
    """Read the SPT-3G 2018 "lite" TT, TE and EE likelihood (Balkenhol 2024) from the bandpower file at `path`.

    It is Gaussian about the aberrated, binned spectra, with each T field divided by T_cal and each E field by
    E_cal T_cal^s. The published calibrations are correlated; s = cov(T, E) / var(T) makes the two priors independent.
    """
    directory = path.parent
    (t_variance, te_covariance), (_, e_variance) = files.read_matrix(directory / "lite_cal_cov.txt", 2, 2)
    slope = float(te_covariance / t_variance)
    nuisance = {
        "T_cal_spt3g": Normal(1, float(t_variance**0.5)),
        "E_cal_spt3g": Normal(1, float((e_variance - slope * te_covariance) ** 0.5)),
    }
    weights = _read_aberrated_windows(directory, files, aberration)
    spectra = np.repeat(list(weights), [len(rows) for rows in weights.values()])
    powers = {
        name: {"T_cal_spt3g": e_count - 2 - slope * e_count, "E_cal_spt3g": -e_count}
        for name, e_count in E_FIELD_COUNTS.items()
    }
    band_count, terms = len(spectra), build_spectrum_terms(weights, powers)

    covariance_path = directory / "spt3g_2018_ttteee_cov_lite.txt"
    covariance = validate_covariance(files.read_matrix(covariance_path, band_count, band_count), covariance_path)
    # All spectra end in the same bin, and TT starts at a later one.
    all_edges = np.column_stack([_SPT3G_BIN_EDGES[:-1], _SPT3G_BIN_EDGES[1:] - 1])
    edges = np.vstack([all_edges[-len(rows) :] for rows in weights.values()])
    values, errors = files.read_matrix(path, band_count), compute_standard_deviations(covariance)
    bandpowers = Bandpowers(tuple(spectra.tolist()), edges.mean(axis=1), values, errors, edges)
    return gaussian(bandpowers, covariance, terms, nuisance)


def read_spt3g_d1(path: Path, files: ChecksummedReader) -> GaussianBandpowers:
    """Read the SPT-3G D1 "lite" TT, TE and EE likelihood (Camphuis et al., arXiv:2506.20707).

    It is Gaussian about the aberrated, binned D_l / (T_cal_spt3g^2 E_cal_spt3g^n), with n E fields in the spectrum.

    Parameters
    ----------
    path
        The bandpower file. The covariance and the directory of windows are beside it.
    files
        The reader that accumulates the checksum.

    Returns
    -------
    The likelihood of 196 bandpowers, in uK^2.
    """
    weights = _read_aberrated_windows(path.parent, files, SPT3G_ABERRATION)
    spectra = tuple(name for name, rows in weights.items() for _ in rows)
    covariance_path = path.with_name("SPT3G_D1_TnE_lite_cov.txt")
    covariance = validate_covariance(files.read_matrix(covariance_path, len(spectra), len(spectra)), covariance_path)
    first_ell = np.concatenate([400 + 50 * np.arange(len(rows)) for rows in weights.values()])
    edges = np.column_stack([first_ell, first_ell + 49])
    values, errors = files.read_matrix(path, len(spectra)), compute_standard_deviations(covariance)
    bandpowers = Bandpowers(spectra, edges.mean(axis=1), values, errors, edges)
    powers = {name: {"T_cal_spt3g": -2, "E_cal_spt3g": -e_count} for name, e_count in E_FIELD_COUNTS.items()}
    nuisance: dict[str, Prior] = {"T_cal_spt3g": Normal(1, 0.0036), "E_cal_spt3g": Uniform(0.8, 1.2)}
    return gaussian(bandpowers, covariance, build_spectrum_terms(weights, powers), nuisance, role="bands")


def _read_aberrated_windows(directory: Path, files: ChecksummedReader, velocity: float) -> dict[str, Array]:
    """Return the windows (band_count, lmax + 1) of TT, TE and EE, from the subdirectory in candl's layout."""
    paths = {name: directory / "windows" / f"{name.upper()}_lxl_window_functions.txt" for name in E_FIELD_COUNTS}
    return {name: _apply_aberration(files.read_window(path), velocity) for name, path in paths.items()}


def _apply_aberration(weights: Array, velocity: float) -> Array:
    """Return windows on D_l that bin C_l - velocity l dC_l/dl (Jeong et al. 2014), by central differences."""
    ell = np.arange(weights.shape[1])
    ell_factor = np.maximum(ell * (ell + 1), 1)
    derivative_weights = np.pad(-velocity * weights * ell * ell_factor, ((0, 0), (1, 1)))
    # These are the padded columns of l = 2 and of lmax, where no central difference exists.
    derivative_weights[:, [3, -2]] = 0
    return np.asarray(weights + (derivative_weights[:, :-2] - derivative_weights[:, 2:]) / (2 * ell_factor))
