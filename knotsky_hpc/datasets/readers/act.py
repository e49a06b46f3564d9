"""Read ACT DR6: the foreground-marginalised TT, TE and EE bandpowers, and lensing alone or with Planck and SPT-3G."""

import io
from pathlib import Path
from typing import Literal

import numpy as np

from knotsky_hpc.datasets.readers.components import (
    CONVERGENCE_TO_POTENTIAL,
    E_FIELD_COUNTS,
    apply_hartlap_correction,
    build_lensing_bandpowers,
    build_spectrum_terms,
)
from knotsky_hpc.datasets.readers.text_files import ChecksummedReader, index_by_multipole, validate_covariance
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.multipoles import compute_dl_factor
from knotsky_hpc.foundations.priors import Normal, Prior, Uniform
from knotsky_hpc.foundations.windows import Windows, stack_windows
from knotsky_hpc.likelihoods.cuts import find_window_edges
from knotsky_hpc.likelihoods.gaussian import GaussianBandpowers, Term, compute_standard_deviations, gaussian
from knotsky_hpc.likelihoods.interface import Bandpowers

_SACC_SHA256 = "c887dc9178d81f5e5e0ce76eca0cd3c9f089056630ab78a1cc4bb28ff8751c29"
_CORRECTIONS_SHA256 = "306465b6235825d1135c279e1314b44dd319fd2e396b22781245dd7a986d7ea5"
_MUSE_SHA256 = "736970558290e1810448241b20fda62fcc3480da6f81a7c676b4476ce722381c"
_SACC_TABLES = {"tt": "data:cl_00", "te": "data:cl_0e", "ee": "data:cl_ee"}

# By variant: the covariance for use with CMB spectra, its number of rows, and the number of simulations behind it.
_LENSING_COVARIANCES = {
    "act": ("covmat_act.txt", 18, 796),
    "act_planck": ("covmat_actplanck.txt", 27, 400),
    "act_planck_spt": ("covmat_actplanckspt3g_analytic_offdiagonal_no_cmbmarg.txt", 43, 400),
}
# Indices into the 18 bins of ACT, 9 of Planck and 16 of SPT-3G. ACT's baseline range is L = 40 to 763.
_BASELINE_BINS = np.r_[2:12, 18:43]


def read_act_dr6(path: Path, files: ChecksummedReader) -> GaussianBandpowers:
    """Read the ACT DR6 "lite" TT, TE and EE likelihood (Louis et al., arXiv:2503.14452).

    "Lite" means that the foregrounds are marginalised. It is Gaussian about W D_l / (A_act^2 P_act^n), with the windows
    W, the calibration A_act, the polarisation efficiency P_act, and n = 0, 1 and 2 for TT, TE and EE.

    Parameters
    ----------
    path
        dr6_data_cmbonly.fits: FITS tables of bandpowers, windows and covariance, in the SACC format.
    files
        The reader that accumulates the checksum.

    Returns
    -------
    The likelihood of 135 bandpowers, in uK^2.
    """
    from astropy.io import fits

    weights, values = {}, []
    with fits.open(io.BytesIO(files.read_bytes(path, _SACC_SHA256))) as hdus:
        # The window tables share one EXTNAME.
        window_tables = {
            str(hdu.header["SACCNAME"]): hdu.data for hdu in hdus if hdu.name.upper() == "WINDOW:BANDPOWER"
        }
        for name, table_name in _SACC_TABLES.items():
            table = hdus[table_name].data
            window_table = window_tables[str(table["window"][0])]
            rows = index_by_multipole(window_table["values"], window_table["weight"].T[table["window_ind"]])
            weights[name] = rows[:, : int(find_window_edges(rows).max()) + 1]
            values.append(table["value"])
        covariance = validate_covariance(np.array(hdus["covariance"].data, dtype=float), path)
    spectra = tuple(name for name, rows in weights.items() for _ in rows)
    edges = np.vstack([find_window_edges(rows) for rows in weights.values()])
    errors = compute_standard_deviations(covariance)
    bandpowers = Bandpowers(spectra, edges.mean(axis=1), np.concatenate(values, dtype=float), errors, edges)
    powers = {name: {"A_act": -2, "P_act": -e_count} for name, e_count in E_FIELD_COUNTS.items()}
    nuisance: dict[str, Prior] = {"A_act": Normal(1, 0.003), "P_act": Uniform(0.9, 1.1)}
    return gaussian(bandpowers, covariance, build_spectrum_terms(weights, powers), nuisance, role="bands")


def read_act_lensing(
    path: Path, files: ChecksummedReader, variant: Literal["act", "act_planck", "act_planck_spt"]
) -> GaussianBandpowers:
    """Read ACT DR6 lensing (Qu et al., arXiv:2304.05202) in its baseline range, in the form for use with CMB spectra.

    It is Gaussian about B C^kk + N (C^kk - C^kk_fiducial) + sum_X M^X (C^X - C^X_fiducial). B bins the convergence
    spectrum, and N and M are the estimators' linear responses to it and to the lensed X = TT, TE and EE. SPT-3G's bins
    have no N or M. BB is fixed at the fiducial: its whole term is 0.01 sigma, which does not justify emulating it.

    Parameters
    ----------
    path
        The file of binned N and M. ACT's directory v1.2 is beside it.
    files
        The reader that accumulates the checksum.
    variant
        ACT alone, with Planck PR4, or with both Planck PR4 and SPT-3G MUSE (arXiv:2504.20038).

    Returns
    -------
    The likelihood of 10, 19 or 35 bandpowers of [L(L+1)]^2 C_L^phiphi / 2 pi. It has no nuisance parameters.
    """
    # The variants are located by the same `path`, so each reads all files: a download of one must be valid for all.
    directory = path.parent / "v1.2"
    corrections = np.load(io.BytesIO(files.read_bytes(path, _CORRECTIONS_SHA256)))
    muse = np.load(io.BytesIO(files.read_bytes(directory / "muse_likelihood.npz", _MUSE_SHA256)))
    values, binning = [], []
    for experiment, bin_count in (("act", 18), ("planck", 9)):
        values.append(files.read_matrix(directory / f"clkk_bandpowers_{experiment}.txt", bin_count))
        binning.append(files.read_matrix(directory / f"binning_matrix_{experiment}.txt", bin_count, 3000))
    values.append(muse["d_kk"])
    binning.append(index_by_multipole(np.arange(1.0, 5001), muse["bpwf"]))
    covariances = {
        name: files.read_matrix(directory / file_name, row_count, row_count)
        for name, (file_name, row_count, _) in _LENSING_COVARIANCES.items()
    }

    file_name, row_count, simulation_count = _LENSING_COVARIANCES[variant]
    indices = _BASELINE_BINS[row_count > _BASELINE_BINS]
    covariance = validate_covariance(covariances[variant][np.ix_(indices, indices)], directory / file_name)
    covariance = apply_hartlap_correction(covariance, simulation_count) * CONVERGENCE_TO_POTENTIAL**2
    bins = stack_windows([Windows({"pp": rows}) for rows in binning]).weights["pp"][indices]
    bandpowers = build_lensing_bandpowers(bins, np.concatenate(values)[indices], covariance)

    def read_response(key: str) -> Array:
        rows = corrections[key][: len(indices)]
        return np.pad(rows, ((0, len(indices) - len(rows)), (0, 0)))

    response = read_response("N1_kk")
    ell_count = response.shape[1]
    weights = {"pp": bins[:, : max(ell_count, int(find_window_edges(bins).max()) + 1)].copy()}
    weights["pp"][:, :ell_count] += response
    fiducial_response = response @ corrections["fid_kk"]
    # The responses act on C_l, and are zero at l = 0.
    dl_factor = compute_dl_factor(np.maximum(np.arange(ell_count, dtype=float), 1))
    for name in E_FIELD_COUNTS:
        response = read_response(f"M_{name}")
        weights[name] = CONVERGENCE_TO_POTENTIAL * response / dl_factor
        fiducial_response += response @ corrections[f"fid_{name}"]
    terms = [Term(Windows(weights)), Term(-CONVERGENCE_TO_POTENTIAL * fiducial_response)]
    return gaussian(bandpowers, covariance, terms, {}, role="alternate")
