"""The goodness of fit of a result of version 0.1.0, which stores bandpowers but no chi-squared."""

from pathlib import Path

from scipy.special import chdtrc

from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.results.result import MIN_FIT_P_VALUE
from knotsky_hpc.results.samples import load_bandpower_fits

# Bands at lower multipoles are far from Gaussian. This also omits galaxies, whose `ell` is a wavenumber.
_MIN_ELL = 30
# The covariance is not stored, so the test allows for errors whose squares are too small by this factor.
_VARIANCE_FACTOR = 3.0


def describe_stored_misfit(directory: Path) -> str:
    """Return a clause on the first spectrum in samples.h5 that its best sample clearly does not fit, or "".

    chi-squared is the minimum over a calibration c of sum ((value - c model) / error)^2. A run whose samples cannot be
    read is not judged.
    """
    try:
        fits = load_bandpower_fits(directory)
    except KnotskyError:
        return ""
    for name, fit in fits.items():
        is_used = (fit.ell >= _MIN_ELL) & (fit.error > 0)
        value, model = fit.value[is_used] / fit.error[is_used], fit.model[is_used] / fit.error[is_used]
        if model.any():
            chi2 = float(value @ value - (value @ model) ** 2 / (model @ model))
            if chdtrc(len(value), chi2 / _VARIANCE_FACTOR) < MIN_FIT_P_VALUE:
                return f"chi-squared is about {chi2:.0f} for {len(value)} bands of {name}"
    return ""
