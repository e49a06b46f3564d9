"""The pixel likelihood against a dense Gaussian, and its expansion against its exact value."""

import pickle
from dataclasses import replace

import healpy as hp
import numpy as np
import pytest
from numpy.polynomial.legendre import legval
from scipy.linalg import null_space
from scipy.stats import multivariate_normal

from knotsky_hpc.likelihoods.maps.estimation import build_pixel_data
from knotsky_hpc.likelihoods.maps.pixel_expansion import PixelLikelihood, expand_pixel_likelihood
from knotsky_hpc.likelihoods.maps.pixel_modes import compute_free_modes
from knotsky_hpc.sky.observation import Observation
from knotsky_hpc.sky.simulate import simulate_gaussian_sky

ELL = np.arange(65)
D_L = 1000 + 10.0 * ELL
DL_TO_CL = 2 * np.pi / np.maximum(ELL * (ELL + 1), 1) * (ELL > 1)
UNIT_VECTORS = np.array(hp.pix2vec(16, np.arange(3072))).T
IS_KEPT = (UNIT_VECTORS[:, 0] > 0) & (np.abs(UNIT_VECTORS[:, 2]) > 0.3)
BEAM, NOISE = hp.gauss_beam(np.radians(10), 64), np.where(ELL < 40, 3e-3, 1e-3)
TEMPLATE = np.exp(-5 * np.abs(UNIT_VECTORS[:, 2]))


def make_pixel_data(values):
    sky = Observation(values, np.zeros(3072, bool), IS_KEPT * 1.0, BEAM, NOISE, None)
    return build_pixel_data(sky, IS_KEPT, [TEMPLATE], D_L / 3, seed=1)


@pytest.fixture(scope="module")
def likelihood():
    data = make_pixel_data(simulate_gaussian_sky(D_L * DL_TO_CL * BEAM**2 + NOISE, 16, 0, 3))
    return PixelLikelihood(data, expand_pixel_likelihood(data, 2, 30))


def test_exact_ln_l_matches_dense_gaussian(likelihood):
    model = D_L * (1 + 0.3 * np.sin(ELL))
    C_l = np.where(ELL <= 30, model, likelihood.data.fiducial) * DL_TO_CL * BEAM**2 + NOISE - 1e-3
    points = UNIT_VECTORS[IS_KEPT]
    covariance = legval(points @ points.T, (2 * ELL + 1) / (4 * np.pi) * C_l) + np.eye(len(points)) * (
        1 + 1e-3 / hp.nside2pixarea(16)
    )
    complement = null_space(np.column_stack([np.ones(len(points)), points, TEMPLATE[IS_KEPT]]).T)
    factor = np.linalg.cholesky(complement.T @ covariance @ complement)
    expected = multivariate_normal.logpdf(np.linalg.solve(factor, likelihood.data.values @ complement)[:, None]).sum()
    assert likelihood.exact({"tt": model}, {}) == pytest.approx(expected - np.log(np.diag(factor)).sum(), abs=1e-6)


def test_ln_l_is_invariant_to_monopole_dipole_and_template(likelihood):
    data = likelihood.data
    contaminated = replace(data, values=data.values + (500 + UNIT_VECTORS @ [90, -70, 300] + 800 * TEMPLATE)[IS_KEPT])
    assert contaminated.compute_ln_l(D_L) == pytest.approx(data.compute_ln_l(D_L), abs=1e-6)


def test_fiducial_fit_converges_from_one_third_of_true_power(likelihood):
    assert likelihood.data.fiducial[25] == pytest.approx(D_L[25], rel=0.2)
    assert likelihood.expansion.chi2 == pytest.approx(IS_KEPT.sum(), abs=3 * np.sqrt(2 * IS_KEPT.sum()))


@pytest.mark.parametrize(
    ("factor", "tolerance"),
    [
        (np.where(ELL == 2, 1e-3, 1), 1e-4),
        (np.where(ELL == 17, 40, 1), 1e-4),
        (1.2, 0.1),
        (0.85, 0.1),
        (1 - np.exp(-ELL / 4), 0.15),
    ],
)
def test_expansion_is_exact_for_one_multipole_and_accurate_otherwise(likelihood, factor, tolerance):
    model = {"tt": likelihood.data.fiducial * factor}
    fast = likelihood(likelihood.windows(model)[None].astype(np.float32), {})[0]
    assert fast == pytest.approx(likelihood.exact(model, {}), abs=tolerance)


def test_expansion_is_bounded_and_never_nan(likelihood):
    rng, fiducial = np.random.default_rng(0), likelihood.data.fiducial[2:31]
    extreme_spectra = fiducial * np.exp(
        rng.normal(0, 12, (4000, 1)) + rng.normal(0, 2, (4000, 1)) * np.log(ELL[2:31] / 15)
    )
    assert np.isfinite(ln_l := likelihood(extreme_spectra, {})).all()
    assert ln_l.max() < likelihood.expansion.fiducial_ln_l + 3
    assert (likelihood(np.outer([-1, np.nan, np.inf], fiducial), {}) == -np.inf).all()
    assert likelihood.exact({"tt": -D_L}, {}) == -np.inf


def test_mode_basis_matches_pixel_basis(likelihood):
    data = likelihood.data
    _, values, whitened = data.whiten_vectors(data.fiducial, compute_free_modes(data, 2, 30))
    model = {"tt": D_L * (1 + 0.9 * np.sin(ELL))}
    mode_ln_l = replace(likelihood, simulated_projection=values @ whitened).exact(model, {})
    assert mode_ln_l == pytest.approx(likelihood.exact(model, {}) - likelihood.expansion.fiducial_ln_l, abs=1e-6)


def test_realisations_have_requested_spectrum(likelihood):
    truth, rng, step = likelihood.data.fiducial * (1.3 - ELL / 60), np.random.default_rng(0), 0.01
    realisations = [likelihood.simulate_data({"tt": truth}, {}, rng) for _ in range(100)]
    for shape in (ELL > 0, ELL < 10, ELL > 25):
        spectra = [{"tt": truth * np.exp(change * shape)} for change in (-step, 0, step)]
        low, middle, high = np.array([[sky.exact(each, {}) for each in spectra] for sky in realisations]).T
        # At the truth the slope of ln L has mean 0, and its variance is the mean curvature.
        scores = (high - low) / 2 / np.sqrt(np.mean(2 * middle - high - low))
        assert (scores.mean(), scores.std()) == pytest.approx((0, 1), abs=0.3)
    sky = pickle.loads(pickle.dumps(realisations[0]))
    assert sky(truth[None, 2:31], {})[0] == pytest.approx(sky.exact({"tt": truth}, {}), abs=0.1)
