"""Read a galaxy power spectrum in CosmoMC's .dataset format."""

import re

import numpy as np
from scipy.integrate import quad
from scipy.optimize import brentq

from knotsky_hpc.datasets.readers.cosmomc.parameter_file import ParameterFile
from knotsky_hpc.datasets.readers.text_files import (
    MAX_BAND_COUNT,
    ChecksummedReader,
    validate_covariance,
    wrap_parse_errors,
)
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.priors import Normal, Prior, Uniform
from knotsky_hpc.foundations.windows import MATTER, Windows, compute_matter_weights, format_rescaled_matter_name
from knotsky_hpc.likelihoods.gaussian import GaussianBandpowers, Term, compute_standard_deviations, gaussian
from knotsky_hpc.likelihoods.interface import Bandpowers

BIAS_PRIOR, FLAT_Q_PRIOR = Uniform(0.3, 4.0), Uniform(0.0, 60.0)
LRG_REDSHIFT, LRG_OMEGA_M = 0.35, 0.25
"""The fiducial geometry of Tegmark et al. (2006, Phys. Rev. D 74, 123507), which is CosmoMC's default."""
_SPEED_OF_LIGHT_KM_S = 299_792.458
_K_COLUMN, _POWER_COLUMN, _ERROR_COLUMN = 0, 3, 4


def read_galaxy_spectrum(parameters: ParameterFile, files: ChecksummedReader, tag: str | None) -> GaussianBandpowers:
    """Read a .dataset file with the key num_mpk_points_full, and the files that it names.

    The likelihood is Gaussian about the windowed b^2 P_linear(k), in (Mpc/h)^3. If q_marge is set, this is multiplied
    by (1 + Q k^2) / (1 + A k) (Cole et al. 2005, MNRAS 362, 505).

    Parameters
    ----------
    tag
        The nuisance parameters are b_<tag> and Q_<tag>. The default is the survey's name in the file.
    """
    tag = re.sub(r"\W", "_", tag or parameters.get_string("name", parameters.path.stem), flags=re.ASCII)
    band_count, bands = _get_selection(parameters, "points")
    node_count, nodes = _get_selection(parameters, "kbands")
    k = files.read_matrix(parameters.get_path("kbands_file"), node_count)[nodes]
    weights = files.read_matrix(parameters.get_path("windows_file"), band_count, node_count)[bands, nodes]
    data_path = parameters.get_path("measurements_file")
    if len(rows := files.read_rows(data_path, _ERROR_COLUMN + 1)) != band_count:
        raise KnotskyError(
            f"{data_path}: found {len(rows)} bands, but {parameters.path.name} has num_mpk_points_full = {band_count}."
        )
    if "cov_file" in parameters:
        covariance_path = parameters.get_path("cov_file")
        full_covariance = files.read_matrix(covariance_path, band_count, band_count)
    else:
        covariance_path, full_covariance = data_path, np.diag(rows[:, _ERROR_COLUMN] ** 2)
    covariance = validate_covariance(full_covariance[bands, bands], covariance_path)
    with wrap_parse_errors(parameters.get_path("kbands_file")):
        interpolation = compute_matter_weights(k)

    spectrum, bias_name, q_name = _get_spectrum_name(parameters), f"b_{tag}", f"Q_{tag}"
    nuisance: dict[str, Prior] = {bias_name: BIAS_PRIOR}
    terms = [Term(Windows({spectrum: weights @ interpolation}), {bias_name: 2})]
    if parameters.get_flag("q_marge"):
        if parameters.get_flag("q_flat"):
            nuisance[q_name] = FLAT_Q_PRIOR
        else:
            nuisance[q_name] = Normal(parameters.get_number("q_mid"), parameters.get_number("q_sigma"))
        damped_weights = weights / (1 + parameters.get_number("ag", 1.4) * k)
        terms = [
            Term(Windows({spectrum: damped_weights @ interpolation}), {bias_name: 2}),
            Term(Windows({spectrum: damped_weights * k**2 @ interpolation}), {bias_name: 2, q_name: 1}),
        ]
    errors = compute_standard_deviations(covariance)
    bandpowers = Bandpowers((MATTER,) * len(weights), rows[bands, _K_COLUMN], rows[bands, _POWER_COLUMN], errors)
    return gaussian(bandpowers, covariance, terms, nuisance, role="alternate")


def _get_selection(parameters: ParameterFile, axis: str) -> tuple[int, slice]:
    """Return the full length and the selected range of the measurements ("points") or the window's k ("kbands")."""
    count = parameters.get_count(f"num_mpk_{axis}_full", maximum=MAX_BAND_COUNT)
    last = parameters.get_count(f"max_mpk_{axis}_use", count, maximum=count)
    return count, slice(parameters.get_count(f"min_mpk_{axis}_use", 1, maximum=last) - 1, last)


def _get_spectrum_name(parameters: ParameterFile) -> str:
    """Return the key in `Spectra` of the matter spectrum in the survey's fiducial geometry.

    The file's DV_fid, which is H_0 D_V in km/s, is converted to the Omega_m of flat LCDM with that distance.
    """
    if not parameters.get_flag("use_scaling"):
        return MATTER
    redshift = parameters.get_number("redshift", LRG_REDSHIFT)
    if "dv_fid" not in parameters:
        return format_rescaled_matter_name(redshift, LRG_OMEGA_M)

    def compute_distance_residual(omega_m: float) -> float:
        def compute_inverse_hubble(z: float) -> float:
            return float((omega_m * (1 + z) ** 3 + 1 - omega_m) ** -0.5)

        volume = quad(compute_inverse_hubble, 0, redshift)[0] ** 2 * redshift * compute_inverse_hubble(redshift)
        return float(_SPEED_OF_LIGHT_KM_S * volume ** (1 / 3) - parameters.get_number("dv_fid"))

    if not (redshift > 0 and compute_distance_residual(0.0) > 0 > compute_distance_residual(1.0)):
        raise KnotskyError(
            f"{parameters.path}: no flat LCDM model has H_0 D_V = {parameters.get_string('dv_fid')} km/s at "
            f"z = {redshift:g}."
        )
    return format_rescaled_matter_name(redshift, round(brentq(compute_distance_residual, 0, 1), 6))
