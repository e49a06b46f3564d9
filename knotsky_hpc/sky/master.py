"""MASTER (Hivon et al. 2002): bandpowers of a masked map, corrected for the mask's coupling between multipoles.

A mask multiplies the correlation function of the sky by its own, xi(mu). So the coupling matrix is

    M_ll' = (2l' + 1) / 2 * integral of P_l(mu) xi(mu) P_l'(mu) dmu,

which Gauss-Legendre quadrature gives exactly. Only binned rows are formed, at a cost of bin_count x lmax^2.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Self

import ducc0
import numpy as np
from numpy.polynomial.legendre import legvander

from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.foundations.multipoles import compute_dl_factor
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.sky.healpix import compute_alm, compute_cl, compute_dl_per_cl, get_band_limit, get_nside

_NODES_PER_BATCH = 2048


@stored_class("Weight")
@dataclass(frozen=True, eq=False)
class MaskSpectra:
    """The statistics of an apodised mask w that MASTER needs: C_l of w and of w^2, and the mean of w^2."""

    spectrum: Annotated[Array, stored_as("spectrum")]
    squared_spectrum: Annotated[Array, stored_as("squared_spectrum")]
    mean_square: Annotated[Array, stored_as("mean_square")]

    @classmethod
    def from_mask(cls, mask: Array, lmax: int) -> Self:
        """Compute them for pseudo-spectra up to `lmax`, which need the mask's spectrum up to twice that."""
        squared = mask**2
        return cls(
            compute_cl(compute_alm(mask, min(2 * lmax, get_band_limit(get_nside(mask))))),
            compute_cl(compute_alm(squared, lmax)),
            np.asarray(squared.mean(dtype=np.float64)),
        )


@stored_class("Master")
@dataclass(frozen=True, eq=False)
class MasterEstimator:
    """The estimator of bandpowers D_b, for one mask, one transfer function and one set of bins."""

    mask_spectra: Annotated[MaskSpectra, stored_as("weight")]
    estimator: Annotated[Array, stored_as("estimator")]
    """From a pseudo-spectrum to bandpowers, of shape (bin_count, lmax + 1)."""
    response: Annotated[Array, stored_as("response")]
    """From the map's C_l, beam included, to the expected bandpowers, of shape (bin_count, band_limit + 1)."""

    @classmethod
    def from_mask_spectra(cls, mask_spectra: MaskSpectra, transfer: Array, edges: Indices) -> Self:
        """Invert the binned coupling matrix.

        Parameters
        ----------
        mask_spectra
            Those of the apodised mask.
        transfer
            The beam times the pixel window, of shape (band_limit + 1,).
        edges
            Bin b holds edges[b] <= l < edges[b + 1].

        Returns
        -------
        An estimator that is unbiased for a spectrum whose D_l is constant in each bin.
        """
        ell = np.arange(edges[-1])
        is_in_bin = (edges[:-1, None] <= ell) & (ell < edges[1:, None])
        binning = is_in_bin * compute_dl_factor(ell) / np.diff(edges)[:, None]
        mode_counts = 2 * np.arange(len(transfer)) + 1
        coupled = _apply_coupling(binning, mask_spectra.spectrum, len(transfer) - 1) * mode_counts
        binned = coupled[:, ell] @ (is_in_bin * transfer[ell] ** 2 / compute_dl_per_cl(ell[-1])).T
        return cls(mask_spectra, np.linalg.solve(binned, binning), np.linalg.solve(binned, coupled))

    def predict_pseudo_spectrum(self, C_l: Array) -> Array:
        """Return the expected pseudo-spectrum, of shape (lmax + 1,), of a map whose spectrum is `C_l`."""
        weighted = (2 * np.arange(len(C_l)) + 1) * C_l
        return np.asarray(_apply_coupling(weighted[None], self.mask_spectra.spectrum, self.estimator.shape[1] - 1)[0])

    def compute_covariance(self, pseudo_spectrum: Array) -> Array:
        """Return the covariance (bin_count, bin_count) of the bandpowers, for this expected `pseudo_spectrum`.

        In the narrow-kernel approximation (Efstathiou 2004), Cov(l, l') = 2 c_l c_l' M_ll'[w^2] / (2l' + 1). Here
        c = pseudo_spectrum / <w^2>, which includes the leaked power.
        """
        rows = self.estimator * pseudo_spectrum / self.mask_spectra.mean_square
        return np.asarray(2 * _apply_coupling(rows, self.mask_spectra.squared_spectrum, rows.shape[1] - 1) @ rows.T)


def compute_pseudo_spectrum(values: Array, mask: Array, lmax: int) -> Array:
    """Return C_l of the map `values` times `mask`, of shape (lmax + 1,)."""
    return compute_cl(compute_alm(values * mask, lmax))


def _apply_coupling(rows: Array, mask_spectrum: Array, lmax: int) -> Array:
    """Return the sum over l of rows[b, l] M_ll' / (2l' + 1), for l' up to `lmax`."""
    out, input_size, mask_size = np.zeros((len(rows), lmax + 1)), rows.shape[1], len(mask_spectrum)
    mask_coefficients = (2 * np.arange(mask_size) + 1) * mask_spectrum / (4 * np.pi)
    for legendre, weights in _iterate_quadrature(input_size + mask_size + lmax, max(input_size, mask_size, lmax + 1)):
        mask_correlation = legendre[:, :mask_size] @ mask_coefficients
        out += (rows @ legendre[:, :input_size].T * (weights * mask_correlation)) @ legendre[:, : lmax + 1]
    return out


def _iterate_quadrature(degree: int, multipole_count: int) -> Iterator[tuple[Array, Array]]:
    """Yield batches of P_l (node_count, multipole_count) and weights that average a polynomial of `degree` over mu."""
    node_count = degree // 2 + 1
    mu, weights = np.cos(ducc0.misc.GL_thetas(node_count)), ducc0.misc.GL_weights(node_count, 1) / (4 * np.pi)
    for start in range(0, node_count, _NODES_PER_BATCH):
        batch = slice(start, start + _NODES_PER_BATCH)
        yield legvander(mu[batch], multipole_count - 1), weights[batch]
