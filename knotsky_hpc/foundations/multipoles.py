"""The conversion between C_l and D_l."""

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Indices


def compute_dl_factor(ell: Array | Indices, spectrum: str = "tt") -> Array:
    """Return D_l / C_l: l (l + 1) / 2 pi, or [L (L + 1)]^2 / 2 pi for the lensing potential.

    Parameters
    ----------
    ell
        Multipoles, of any shape.
    spectrum
        The spectrum's name. Only "pp" differs from the default.

    Returns
    -------
    The dimensionless factor, in the shape of `ell`. It is zero at l = 0.
    """
    laplacian = ell * (ell + 1.0)
    return np.asarray((laplacian**2 if spectrum == "pp" else laplacian) / (2 * np.pi))
