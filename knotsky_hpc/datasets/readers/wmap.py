"""Build an approximate WMAP TT likelihood from the published unbinned spectrum (Nolta et al. 2009, ApJS 180, 296)."""

from pathlib import Path

import numpy as np

from knotsky_hpc.datasets.readers.text_files import ChecksummedReader
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.priors import Normal
from knotsky_hpc.foundations.windows import Windows
from knotsky_hpc.likelihoods.interface import MAX_LOW_ELL, Bandpowers
from knotsky_hpc.likelihoods.wishart import WishartBandpowers

BIN_WIDTH = 5
POINT_SOURCE_PARAMETER, POINT_SOURCE_PRIOR = "A_ps_wmap", Normal(0.0, 20.0)
"""D_l at l = 1000, in uK^2, of the point sources that remain after the WMAP team's subtraction."""

# The search for the change of pixel weighting skips this many rows, in which the cosmic variance varies rapidly.
_FIRST_SEARCH_ROW = 100


def read_wmap_tt(
    path: Path, files: ChecksummedReader, width: int = BIN_WIDTH, point_sources: bool = False
) -> WishartBandpowers:
    """Read a WMAP spectrum as independent chi-squared variables D_l + N_l.

    N_l and the degrees of freedom are chosen so that the WMAP team's fiducial spectrum gives the file's errors.

    Parameters
    ----------
    path
        A table of l, D_l, the total error, the noise error and the cosmic-variance error, in uK^2.
    width
        The bin width above `MAX_LOW_ELL`. The weights dof_l / (D_l + N_l) lose no information if the ratio of the
        model to the fiducial spectrum is constant within a bin.
    point_sources
        Whether to add `POINT_SOURCE_PARAMETER`.
    """
    ell, value, error, _, cosmic_error = files.read_rows(path, 5).T[:5]
    fiducial = _recover_fiducial_spectrum(ell, value, error, cosmic_error)
    total = fiducial * error / cosmic_error
    # This effective sky fraction reproduces the asymmetric low-l intervals in the header of the five-year file.
    low_ell_dof = np.maximum(1 - ell / 150, 0.83) * (2 * ell + 1)
    dof = np.where(ell <= MAX_LOW_ELL, low_ell_dof, 2 * (fiducial / cosmic_error) ** 2)

    starts = np.r_[ell[ell <= MAX_LOW_ELL], ell[ell > MAX_LOW_ELL][::width]]
    edges = np.column_stack([starts, np.r_[starts[1:] - 1, ell[-1]]])
    is_in_bin = (edges[:, :1] <= ell) & (ell <= edges[:, 1:])
    weights = is_in_bin * dof / total
    weights /= weights.sum(axis=1, keepdims=True)
    errors = weights @ total * np.sqrt(2 / (is_in_bin @ dof))
    return WishartBandpowers(
        windows=Windows({"tt": np.pad(weights, ((0, 0), (int(ell[0]), 0)))}),
        bandpowers=Bandpowers(("tt",) * len(edges), weights @ ell, weights @ value, errors, edges),
        noise=(weights @ (total - fiducial))[None],
        dof=is_in_bin @ dof,
        nuisance={POINT_SOURCE_PARAMETER: POINT_SOURCE_PRIOR} if point_sources else {},
        templates={POINT_SOURCE_PARAMETER: weights @ (ell * (ell + 1)) / (1000 * 1001)} if point_sources else {},
    )


def _recover_fiducial_spectrum(ell: Array, value: Array, error: Array, cosmic_error: Array) -> Array:
    """Solve cosmic_error = D_l / (f sqrt(l + 1/2)) for the team's fiducial D_l, which the file does not list.

    The effective sky fraction f has a step where the pixel weighting changes. It is fitted to the data on each side.
    """
    shape = cosmic_error * np.sqrt(ell + 0.5)
    step_row = _FIRST_SEARCH_ROW + np.abs(np.diff(np.log(shape[_FIRST_SEARCH_ROW:]))).argmax()
    is_above = ell > ell[step_row]
    f_below, f_above = (
        np.average((value / shape)[side], weights=(shape / error)[side] ** 2) for side in (~is_above, is_above)
    )
    return np.asarray(shape * np.where(is_above, f_above, f_below))
