"""The saturated ln L of each kind of likelihood, from which a deviance follows.

The deviance 2 (ln L_saturated - ln L) is r^T C^-1 r for Gaussian bands. For other bands it tends to a chi-squared
variable with one degree of freedom for each band (Wilks's theorem), whatever the normalisation of ln L.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.likelihoods.commander import Commander
from knotsky_hpc.likelihoods.gaussian import GaussianBandpowers
from knotsky_hpc.likelihoods.interface import HasBandpowers, Likelihood
from knotsky_hpc.likelihoods.maps.master import MasterLikelihood
from knotsky_hpc.likelihoods.maps.pixel_expansion import PixelLikelihood
from knotsky_hpc.likelihoods.plik import MAX_LN_SZ_PRIOR, Plik
from knotsky_hpc.likelihoods.simall import SimAll
from knotsky_hpc.likelihoods.wishart import WishartBandpowers
from knotsky_hpc.sampling.optimiser import maximise_function


@dataclass(frozen=True)
class SaturatedFit:
    """The model with one free parameter for each band. A field is None where the likelihood does not define it."""

    band_count: int | None
    ln_l: float | None


def find_saturated_fit(likelihood: Likelihood) -> SaturatedFit:
    """Return the number of bands of `likelihood`, and the maximum of its ln L over their predicted values."""
    band_count = len(likelihood.bandpowers.value) if isinstance(likelihood, HasBandpowers) else None
    match likelihood:
        case GaussianBandpowers(corrections=corrections) if corrections is not None:
            data, whitener = likelihood.bandpowers.value, np.linalg.inv(likelihood.cholesky)
            return SaturatedFit(band_count, float(corrections.compute_ln_l(data[:, None].copy(), data, whitener)[0]))
        case Plik(sz_prior=True):
            return SaturatedFit(band_count, MAX_LN_SZ_PRIOR)
        case GaussianBandpowers() | WishartBandpowers() | MasterLikelihood() | Plik():
            return SaturatedFit(band_count, 0.0)
        case SimAll():
            return SaturatedFit(len(likelihood.ln_probabilities), float(likelihood.ln_probabilities.max(axis=1).sum()))
        case Commander():
            pieces, (low, high) = likelihood.splines.pieces, likelihood.splines.bounds.T
            medians = pieces[np.arange(len(pieces)), np.abs(pieces[..., 1]).argmin(axis=1), 0]
            return _maximise_over_bands(
                likelihood, medians, 1.001 * low, 0.999 * high, dict.fromkeys(likelihood.nuisance, 1.0)
            )
        case PixelLikelihood():
            fiducial = likelihood.data.fiducial[likelihood.expansion.ell]
            return _maximise_over_bands(likelihood, fiducial, 1e-3 * fiducial, 1e3 * fiducial, {})
    return SaturatedFit(band_count, None)


def _maximise_over_bands(
    likelihood: Likelihood, start: Array, low: Array, high: Array, nuisance: Mapping[str, float]
) -> SaturatedFit:
    """Maximise ln L numerically over the logarithms of the bands, between `low` and `high`."""

    def compute_ln_l(ln_bands: Array) -> Array:
        return likelihood(np.exp(ln_bands), {name: np.full(len(ln_bands), value) for name, value in nuisance.items()})

    maximum = maximise_function(compute_ln_l, np.log(start)[None], np.log(low), np.log(high), tolerance=1e-3)
    return SaturatedFit(len(start), maximum.value)
