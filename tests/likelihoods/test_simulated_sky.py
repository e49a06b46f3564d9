"""Simulated bandpowers and their Wishart likelihood, against SciPy's distributions."""

import pickle

import numpy as np
import pytest
from analytic_spectra import make_analytic_spectra
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.likelihoods.interface import HasBandpowers
from knotsky_hpc.likelihoods.simulated_sky import simulate_sky

SPECTRUM_SETS = ["TT", "TTTEEE"]


@pytest.fixture(scope="module")
def truth():
    return make_analytic_spectra()


def to_matrices(rows):
    """Convert (spectrum_count, bin_count) to symmetric matrices (bin_count, n, n)."""
    return rows.T[:, :, None] if len(rows) == 1 else rows[[0, 1, 1, 2]].T.reshape(-1, 2, 2)


def compute_total_covariance(sky, spectra):
    return to_matrices(sky.windows(spectra).reshape(sky.noise.shape) + sky.noise)


def scale_spectra(spectra, factors):
    return {name: spectra[name] * factor for name, factor in zip(("tt", "te", "ee"), factors, strict=True)}


@given(
    seed=st.integers(0, 2**32),
    spectrum_set=st.sampled_from(SPECTRUM_SETS),
    f_sky=st.floats(0.01, 1),
    factor=st.floats(0.8, 1.2),
)
def test_ln_l_matches_scipy_wishart(truth, seed, spectrum_set, f_sky, factor):
    sky = simulate_sky(truth, seed=seed, spectra=spectrum_set, f_sky=f_sky, lmax=80)
    model, measured = scale_spectra(truth, [factor, 1, 1 / factor]), to_matrices(sky.measured)

    def compute_ln_density(means):
        terms = zip(measured, sky.dof, means, strict=True)
        return sum(stats.wishart.logpdf(value, dof, mean / dof) for value, dof, mean in terms)

    assert sky.exact(model, {}) == pytest.approx(
        compute_ln_density(compute_total_covariance(sky, model)) - compute_ln_density(measured), rel=1e-7
    )


@pytest.mark.parametrize("f_sky", [0.05, 0.7])
@pytest.mark.parametrize("spectrum_set", SPECTRUM_SETS)
def test_realisations_follow_wishart_distribution(truth, spectrum_set, f_sky):
    realisations = [simulate_sky(truth, seed=seed, spectra=spectrum_set, f_sky=f_sky, lmax=40) for seed in range(1000)]
    sky, draws = realisations[0], np.array([to_matrices(sky.measured) for sky in realisations])
    for b in (0, -1):
        mean, dof = compute_total_covariance(sky, truth)[b], sky.dof[b]
        assert stats.kstest(draws[:, b, 0, 0], stats.gamma(dof / 2, scale=2 * mean[0, 0] / dof).cdf).pvalue > 1e-3
        scipy_draws = stats.wishart.rvs(dof, mean / dof, size=5000, random_state=1).reshape(-1, *mean.shape)
        for statistic in (lambda m: m[:, -1, -1], lambda m: m[:, 0, -1], np.linalg.det):
            assert stats.ks_2samp(statistic(draws[:, b]), statistic(scipy_draws)).pvalue > 1e-3

    residuals = np.array(
        [(sky.bandpowers.value - sky.predict_bandpowers(truth, {})) / sky.bandpowers.error for sky in realisations]
    )
    assert abs(residuals.mean(axis=0)).max() < 4 / np.sqrt(len(realisations))
    assert residuals.var() == pytest.approx(1, abs=0.08)

    # An unbiased likelihood has no slope at the truth, on average.
    for step in 1e-4 * np.eye(3)[: len(sky.measured)]:
        up, down = scale_spectra(truth, 1 + step), scale_spectra(truth, 1 - step)
        slopes = [sky.exact(up, {}) - sky.exact(down, {}) for sky in realisations]
        assert abs(np.mean(slopes)) < 3.5 * stats.sem(slopes)


@given(f_sky=st.floats(0.05, 1), lmax=st.integers(5, 2600), spectrum_set=st.sampled_from(SPECTRUM_SETS))
def test_bins_contain_every_mode_once(truth, f_sky, lmax, spectrum_set):
    sky = simulate_sky(truth, seed=0, spectra=spectrum_set, f_sky=f_sky, lmax=lmax)
    modes = sky.dof @ sky.windows.weights["tt"][: len(sky.dof)]
    assert modes == pytest.approx(f_sky * np.r_[0, 0, 2 * np.arange(2, lmax + 1) + 1])


def test_default_bins_are_single_multipoles_below_30(truth):
    sky = simulate_sky(truth, seed=1)
    assert isinstance(sky, HasBandpowers)
    assert not sky.nuisance
    assert sky.bandpowers.ell[:28] == pytest.approx(np.arange(2, 30))
    assert 90 < sky.bandpowers.spectrum.count("te") < 120


def test_noise_matches_knox_formula(truth):
    sky = simulate_sky(truth, seed=1, noise_t=60, noise_p=120, knee=20, beam=300, lmax=29)
    white = 20 * 21 / (2 * np.pi) * np.radians(1) ** 2 * np.exp(20 * 21 * (np.radians(5) / 2.354820) ** 2)
    assert sky.noise[:, 18] == pytest.approx([white, 0, 8 * white])


@pytest.mark.parametrize("spectrum_set", SPECTRUM_SETS)
def test_seed_is_reproducible_and_float32_bands_suffice(truth, spectrum_set):
    sky, same_seed, other_seed = (simulate_sky(truth, seed=seed, spectra=spectrum_set) for seed in (1, 1, 2))
    bands = np.tile(sky.windows(truth).astype(np.float32)[:, None], 5).T
    assert pickle.loads(pickle.dumps(same_seed))(bands, {}) == pytest.approx([sky.exact(truth, {})] * 5, abs=1e-3)
    assert other_seed.exact(truth, {}) != sky.exact(truth, {})


@pytest.mark.parametrize("spectrum_set", SPECTRUM_SETS)
def test_unphysical_spectra_give_minus_infinity(truth, spectrum_set):
    sky = simulate_sky(truth, seed=1, spectra=spectrum_set)
    bands = np.tile(sky.windows(truth), (6, 1))
    bands[1:4, 5] = np.nan, np.inf, -1e9
    bands[4] = -1e9 * abs(bands[4])
    bands[5, -1] = -np.inf
    ln_l = sky(bands, {})
    assert np.isfinite(ln_l[0])
    assert (ln_l[1:] == -np.inf).all()
    if spectrum_set == "TTTEEE":
        assert sky.exact(scale_spectra(truth, [1, 10, 1]), {}) == -np.inf


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"spectra": "EE"}, "spectra must be"),
        ({"noise_t": -1}, "noise_t"),
        ({"noise_p": np.nan}, "noise_p"),
        ({"f_sky": 0}, "f_sky"),
        ({"f_sky": 1.1}, "f_sky"),
        ({"lmax": 9000}, "between 2 and 2600"),
        ({"beam": 600}, "Lower lmax"),
        ({"f_sky": 0.01, "lmax": 3}, "too few modes"),
    ],
)
def test_invalid_settings_are_rejected(truth, settings, cause):
    with pytest.raises(KnotskyError, match=cause):
        simulate_sky(truth, seed=1, **settings)


def test_unphysical_truth_is_rejected(truth):
    with pytest.raises(KnotskyError, match="positive definite"):
        simulate_sky(scale_spectra(truth, [1, 10, 1]), seed=1)


@pytest.mark.parametrize("spectrum_set", SPECTRUM_SETS)
def test_ln_l_is_additive_over_bins(truth, spectrum_set):
    sky = simulate_sky(truth, seed=2, spectra=spectrum_set, lmax=300)
    low = sky.bandpowers.ell < 100
    partial_ln_l = [sky.select_bands(keep).exact(truth, {}) for keep in (low, ~low)]
    assert sum(partial_ln_l) == pytest.approx(sky.exact(truth, {}))
    assert max(partial_ln_l) < 0


def test_select_bands_accepts_tt_only_and_rejects_polarisation_only(truth):
    sky = simulate_sky(truth, seed=2, lmax=300)
    temperature = np.array(sky.bandpowers.spectrum) == "tt"
    temperature_only = simulate_sky(truth, seed=2, spectra="TT", lmax=300)
    assert sky.select_bands(temperature).exact(truth, {}) == pytest.approx(temperature_only.exact(truth, {}))
    with pytest.raises(KnotskyError, match="same bins as TT"):
        sky.select_bands(~temperature)


def test_ee_marginal_matches_scipy_gamma_and_conditionals_sum_to_total(truth):
    sky = simulate_sky(truth, seed=2, lmax=60)
    ee = np.array(sky.bandpowers.spectrum) == "ee"
    first, rest = sky.build_conditionals([np.flatnonzero(ee), np.flatnonzero(~ee)])(sky.windows(truth)[None], {})[0]

    def compute_ln_density(means):
        return stats.gamma.logpdf(sky.measured[2], sky.dof / 2, scale=2 * means / sky.dof).sum()

    assert first == pytest.approx(
        compute_ln_density(compute_total_covariance(sky, truth)[:, 1, 1]) - compute_ln_density(sky.measured[2])
    )
    assert first + rest == pytest.approx(sky.exact(truth, {}))
