"""Read Gaussian bandpowers of one spectrum in CosmoMC's later .dataset format, which lensing likelihoods use."""

import re

import numpy as np

from knotsky_hpc.datasets.readers.clik.priors import CALIBRATION_POWERS, CALIBRATION_PRIOR
from knotsky_hpc.datasets.readers.cosmomc.parameter_file import ParameterFile
from knotsky_hpc.datasets.readers.text_files import (
    MAX_BAND_COUNT,
    ChecksummedReader,
    stack_padded,
    validate_covariance,
)
from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.windows import Windows
from knotsky_hpc.likelihoods.cuts import find_window_edges
from knotsky_hpc.likelihoods.gaussian import GaussianBandpowers, Term, compute_standard_deviations, gaussian
from knotsky_hpc.likelihoods.interface import Bandpowers, CrossValidationRole


def read_binned_gaussian(parameters: ParameterFile, files: ChecksummedReader) -> GaussianBandpowers:
    """Read a .dataset file with like_approx = gaussian, and the files that it names.

    The prediction is W D + sum_X M^X (D^X - D^X_fiducial), with the bin windows W of the measured spectrum and an
    optional linear correction M^X for each spectrum X (Planck 2018 VIII, A&A 641, A8). If the file has a calibration
    parameter, the CMB spectra are divided by A_planck^2.
    """
    spectrum = parameters.get_string("covmat_cl").lower()
    is_binned_gaussian = parameters.get_string("like_approx").lower() == "gaussian" and parameters.get_flag("binned")
    if (
        not is_binned_gaussian
        or spectrum not in ("tt", "ee", "bb", "pp")
        or parameters.get_number("aberration_coeff", 0)
    ):
        raise KnotskyError(
            f"{parameters.path}: this format is supported only for binned bandpowers of one of TT, EE, BB and PP, with "
            "like_approx = gaussian and no aberration_coeff."
        )
    bin_count = parameters.get_count("nbins", maximum=MAX_BAND_COUNT)
    last_bin = parameters.get_count("use_max", bin_count, maximum=bin_count)
    indices = np.arange(parameters.get_count("use_min", 1, maximum=last_bin) - 1, last_bin)
    values = _read_named_column(parameters, files, "cl_hat_file", spectrum, bin_count)[indices]
    covariance_path = parameters.get_path("covmat_fiducial")
    full_covariance = files.read_matrix(covariance_path, bin_count, bin_count)
    covariance = validate_covariance(full_covariance[np.ix_(indices, indices)], covariance_path)
    covariance *= parameters.get_number("covmat_scale", 1)

    bin_windows = _read_bin_windows(parameters, files, "bin_window", indices)
    if spectrum not in bin_windows:
        raise KnotskyError(f"{parameters.path}: bin_window_in_order must include {spectrum.upper()}.")
    window_sets, terms = [bin_windows], []
    if (fiducial_key := "linear_correction_fiducial_file") in parameters:
        window_sets.append(_read_bin_windows(parameters, files, "linear_correction_bin_window", indices))
        terms.append(Term(-_read_named_column(parameters, files, fiducial_key, spectrum, bin_count)[indices]))
    weights = {
        name: stack_padded([windows[name] for windows in window_sets if name in windows]).sum(axis=0)
        for name in dict.fromkeys(name for windows in window_sets for name in windows)
    }

    if has_calibration := "calibration_param" in parameters:
        calibration_path = parameters.get_path("calibration_param")
        if files.read_text(calibration_path).split()[:1] not in (["A_planck"], ["calPlanck"]):
            raise KnotskyError(f"{calibration_path}: the only supported calibration parameter is A_planck.")
    if cmb_weights := {name: rows for name, rows in weights.items() if name != "pp"}:
        terms.append(Term(Windows(cmb_weights), CALIBRATION_POWERS if has_calibration else {}))
    if "pp" in weights:
        terms.append(Term(Windows({"pp": weights["pp"]})))
    bins = bin_windows[spectrum]
    centres, errors = bins @ np.arange(bins.shape[1]) / bins.sum(axis=1), compute_standard_deviations(covariance)
    bandpowers = Bandpowers((spectrum,) * len(indices), centres, values, errors, find_window_edges(bins))
    role: CrossValidationRole = "alternate" if spectrum == "pp" else "experiment"
    return gaussian(bandpowers, covariance, terms, CALIBRATION_PRIOR if has_calibration else {}, role=role)


def _read_named_column(
    parameters: ParameterFile, files: ChecksummedReader, key: str, spectrum: str, bin_count: int
) -> Array:
    """Read one column of the file `key`. The matching "_order" key names the columns, or else the last comment does."""
    path = parameters.get_path(key)
    comments = re.findall(r"^\s*#(.*)", files.read_text(path), re.MULTILINE)
    order_key = key.replace("_file", "_order")
    header = f"bin {parameters.get_string(order_key)}" if order_key in parameters else "".join(comments[-1:])
    if spectrum not in (names := header.lower().split()):
        raise KnotskyError(f"{path}: the header has no column {spectrum.upper()}.")
    if len(rows := files.read_rows(path, len(names))) < bin_count:
        raise KnotskyError(f"{path}: found {len(rows)} bands, but {parameters.path.name} has nbins = {bin_count}.")
    return rows[:, names.index(spectrum)]


def _read_bin_windows(
    parameters: ParameterFile, files: ChecksummedReader, key_prefix: str, indices: Indices
) -> dict[str, Array]:
    """Read one file for each bin in `indices`, and return weights (len(indices), lmax + 1) by spectrum."""
    names = parameters.get_string(f"{key_prefix}_in_order").lower().split()
    pattern = parameters.get_path(f"{key_prefix}_files")
    if unknown := set(names) - {"tt", "te", "ee", "bb", "pp"}:
        raise KnotskyError(
            f'{parameters.path}: {key_prefix}_in_order has "{min(unknown).upper()}"; expected TT, TE, EE, BB or PP.'
        )
    paths = [pattern.with_name(pattern.name.replace("%u", str(index + 1))) for index in indices]
    weights = stack_padded([files.read_window(path, len(names))[: len(names)] for path in paths])
    weights[..., : parameters.get_count("cl_lmin", 2)] = 0
    return dict(zip(names, weights[..., : parameters.get_count("cl_lmax") + 1].swapaxes(0, 1), strict=True))
