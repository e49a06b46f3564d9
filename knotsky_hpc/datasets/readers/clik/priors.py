"""The priors that Planck recommends for the nuisance parameters of its likelihoods."""

from collections.abc import Mapping, Sequence

from knotsky_hpc.foundations.priors import UNSET, Fixed, Normal, Prior, Uniform

CALIBRATION_PRIOR = {"A_planck": Normal(1, 0.0025)}
CALIBRATION_POWERS = {"A_planck": -2}
"""The `Term.powers` of CMB spectra, which are divided by the square of the overall calibration."""

_TT_FREQUENCIES = ("100", "143", "143_217", "217")
_POLARISED_FREQUENCIES = ("100", "100_143", "100_217", "143", "143_217", "217")


def _build_amplitude_priors(
    prefix: str, suffixes: Sequence[str], means: Sequence[float], sds: Sequence[float]
) -> dict[str, Prior]:
    """Return a Gaussian prior, truncated at zero, for each parameter <prefix>_<suffix>."""
    return {
        f"{prefix}_{suffix}": Normal(mean, sd, low=0) for suffix, mean, sd in zip(suffixes, means, sds, strict=True)
    }


CAMSPEC_2013: Mapping[str, Prior] = {
    "A_ps_100": Uniform(0, 360),
    "A_ps_143": Uniform(0, 270),
    "A_ps_217": Uniform(0, 450),
    "A_cib_143": Uniform(0, 20),
    "A_cib_217": Uniform(0, 80),
    "A_sz": Uniform(0, 10),
    "A_ksz": Uniform(0, 10),
    "r_ps": Uniform(0, 1),
    "r_cib": Uniform(0, 1),
    "xi_sz_cib": Uniform(0, 1),
    "n_Dl_cib": Normal(0.7, 0.2, -2, 2),
    "cal_100": Uniform(0.98, 1.02),
    "cal_217": Uniform(0.95, 1.05),
    "Bm_1_1": Uniform(-20, 20),
}

_PLIK_COMMON: Mapping[str, Prior] = {
    "cib_index": Fixed(-1.3),
    "A_cib_217": Uniform(0, 200),
    "xi_sz_cib": Uniform(0, 1),
    "A_sz": Uniform(0, 10),
    "ksz_norm": Uniform(0, 10),
    **dict.fromkeys(("ps_A_100_100", "ps_A_143_143", "ps_A_143_217", "ps_A_217_217"), Uniform(0, 400)),
    "galf_EE_index": Fixed(-2.4),
    "galf_TE_index": Fixed(-2.4),
    "A_pol": Fixed(1.0),
}

PLIK_2015: Mapping[str, Prior] = {
    **_PLIK_COMMON,
    **_build_amplitude_priors("gal545_A", _TT_FREQUENCIES, (7, 9, 21, 80), (2, 2, 8.5, 20)),
    **_build_amplitude_priors(
        "galf_EE_A",
        _POLARISED_FREQUENCIES,
        (0.06, 0.05, 0.11, 0.1, 0.24, 0.72),
        (0.012, 0.015, 0.033, 0.02, 0.048, 0.14),
    ),
    **_build_amplitude_priors(
        "galf_TE_A", _POLARISED_FREQUENCIES, (0.14, 0.12, 0.3, 0.24, 0.6, 1.8), (0.042, 0.036, 0.09, 0.072, 0.18, 0.54)
    ),
    "calib_100T": Normal(0.9990004, 0.001),
    "calib_217T": Normal(0.99501, 0.002),
    **dict.fromkeys(("calib_100P", "calib_143P", "calib_217P"), Fixed(1.0)),
}

PLIK_2018: Mapping[str, Prior] = {
    **_PLIK_COMMON,
    **_build_amplitude_priors("gal545_A", _TT_FREQUENCIES, (8.6, 10.6, 23.5, 91.9), (2, 2, 8.5, 20)),
    **_build_amplitude_priors(
        "galf_TE_A",
        _POLARISED_FREQUENCIES,
        (0.13, 0.13, 0.46, 0.207, 0.69, 1.938),
        (0.042, 0.036, 0.09, 0.072, 0.09, 0.54),
    ),
    **{
        f"galf_EE_A_{suffix}": Fixed(A)
        for suffix, A in zip(_POLARISED_FREQUENCIES, (0.055, 0.04, 0.094, 0.086, 0.21, 0.7), strict=True)
    },
    "calib_100T": Normal(1.0002, 0.0007),
    "calib_217T": Normal(0.99805, 0.00065),
    "calib_100P": Fixed(1.021),
    "calib_143P": Fixed(0.966),
    "calib_217P": Fixed(1.04),
}

_SYSTEMATICS = {"A_sbpx_": Fixed(1.0), "A_cnoise_": Fixed(1.0), "bleak_": Fixed(0.0)}
"""By the prefix of the parameters' names. Only the 2018 release has "A_sbpx_"."""


def get_recommended_priors(names: Sequence[str], directory_name: str = "") -> dict[str, Prior]:
    """Return the prior of each parameter in `names`, or `UNSET` where the user must supply one.

    The parameter names identify the release, except for a TE-only likelihood, where `directory_name` does.
    """
    release: Mapping[str, Prior] = {}
    if "n_Dl_cib" in names:
        release = CAMSPEC_2013
    elif any(name.startswith(("gal545_A", "galf_EE")) for name in names):
        release = PLIK_2018 if any(name.startswith("A_sbpx_") for name in names) else PLIK_2015
    elif any(name.startswith("galf_TE") for name in names):
        release = PLIK_2018 if "rd12" in directory_name else PLIK_2015 if "dx11" in directory_name else _PLIK_COMMON
    systematics = {name: prior for name in names for prefix, prior in _SYSTEMATICS.items() if name.startswith(prefix)}
    return {name: {**CALIBRATION_PRIOR, **systematics, **release}.get(name, UNSET) for name in names}
