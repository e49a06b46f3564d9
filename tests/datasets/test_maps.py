"""Map entries of data.likelihoods: file formats, invalid input, the cache, and comparisons with real data."""

from pathlib import Path

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits

from knotsky_hpc import Analysis
from knotsky_hpc.config.maps import MapSettings, SimulatedMapSettings
from knotsky_hpc.datasets.loading import load_data
from knotsky_hpc.datasets.maps import source as map_source
from knotsky_hpc.datasets.maps.inputs import FileMapInput, SimulatedMapInput
from knotsky_hpc.datasets.truth import compute_fiducial_tt
from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.model.problem import make_sampler_options, make_sampling_problem
from knotsky_hpc.primordial.parametric import MODULATED
from knotsky_hpc.results.result import Result
from knotsky_hpc.sampling.evidence import estimate_evidence
from knotsky_hpc.sky import degrade
from knotsky_hpc.sky.beams import compute_pixel_window
from knotsky_hpc.sky.simulate import simulate_gaussian_sky

ELL = np.arange(96)
BEAM = hp.gauss_beam(np.radians(2), 95)
TRANSFER = BEAM * compute_pixel_window(32)[:96]
LATITUDE = hp.pix2ang(32, np.arange(12 * 32**2), lonlat=True)[1]
MASK = (LATITUDE > 25) * 1.0
BASE_ENTRY = {"name": "map", "file": "sky.fits", "masks": "mask.fits", "beam": 120, "noise": 0, "lmax": 60}


def write_fits_map(name, values, **header):
    hp.write_map(name, values, **{"coord": "G", "column_units": "uK", "dtype": np.float64, "overwrite": True} | header)


@pytest.fixture(scope="module")
def sky():
    """A noiseless realisation of the fiducial spectrum at Nside 32, in uK."""
    C_l = compute_fiducial_tt()[:96] * 2 * np.pi / np.maximum(ELL * (ELL + 1), 1) * TRANSFER**2
    return simulate_gaussian_sky(C_l, 32, 0, 1).astype(float)


@pytest.fixture(autouse=True)
def default_map_files(tmp_path, monkeypatch, sky, request):
    if not request.node.get_closest_marker("full"):
        monkeypatch.setenv("KNOTSKY_DATA", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)
    write_fits_map("sky.fits", sky)
    write_fits_map("mask.fits", MASK)


def make_analysis(*other_entries, **overrides):
    entry = {key: value for key, value in (BASE_ENTRY | overrides).items() if value is not None}
    analysis = Analysis({"model": {"spectrum": "power_law"}, "data": {"likelihoods": [entry, *other_entries]}})
    analysis.validate_inputs()
    return analysis


def load_components(cache_directory=None, **overrides):
    return load_data(make_analysis(**overrides).settings.data, cache_directory).components


def compute_ln_l(**overrides):
    return [likelihood.exact({"tt": compute_fiducial_tt()}, {}) for likelihood in load_components(**overrides).values()]


def test_likelihood_is_independent_of_file_format(sky):
    dipole = 3000 * np.sin(np.radians(LATITUDE))
    write_fits_map(
        "other.fits", hp.reorder([0 * sky, 2.7255 + (sky + dipole) / 1e6], r2n=True), nest=True, column_units="K_CMB"
    )
    write_fits_map("fine.fits", hp.ud_grade(MASK, 64), coord=None)
    np.savetxt("beam.csv", np.column_stack([ELL, TRANSFER]), delimiter=",")
    other = compute_ln_l(
        file="other.fits", column=2, masks="fine.fits", coordinates="Galactic", beam="beam.csv", pixel_window=False
    )
    assert other == pytest.approx(compute_ln_l(), abs=1e-3)


@pytest.mark.parametrize(("fill_value", "masks"), [(np.nan, "mask.fits"), (0, "mask.fits"), (hp.UNSEEN, [])])
def test_missing_data_under_mask_do_not_affect_fit(sky, fill_value, masks):
    write_fits_map("partial.fits", np.where(MASK, sky, fill_value))
    pixels, master = load_components(file="partial.fits", masks=masks).values()
    assert pixels.expansion.chi2 == pytest.approx(len(pixels.data.pixels), abs=3 * np.sqrt(2 * len(pixels.data.pixels)))
    assert hp.pix2ang(16, pixels.data.pixels, lonlat=True)[1].min() > 25 + 8
    np.testing.assert_allclose(
        master.bandpowers.value, load_components(lmin=31)["map.master"].bandpowers.value, rtol=1e-4
    )


def test_splits_and_half_difference_give_cross_spectrum(sky):
    first_split, second_split = (sky + np.random.default_rng(seed).normal(0, 40, len(sky)) for seed in (1, 2))
    mean, difference = (first_split + second_split) / 2, (first_split - second_split) / 2
    for name, values in {"one": first_split, "two": second_split, "mean": mean, "difference": difference}.items():
        write_fits_map(f"{name}.fits", values)
    full_sky = {"lmin": 31, "masks": [], "noise": None, "bin_width": 30}
    from_splits = load_components(file=None, halves=["one.fits", "two.fits"], **full_sky)["map.master"].bandpowers.value
    from_half_difference = load_components(file="mean.fits", half_difference="difference.fits", **full_sky)[
        "map.master"
    ].bandpowers.value
    D_l = (hp.anafast(first_split, second_split, iter=0) * ELL * (ELL + 1) / (2 * np.pi))[31:61]
    expected = D_l.mean() / np.mean(TRANSFER[31:61] ** 2)
    assert [*from_splits, *from_half_difference] == pytest.approx([expected, expected], rel=2e-3)


def test_flat_noise_spectrum_equals_white_noise():
    np.savetxt("noise.txt", np.column_stack([ELL, np.full(96, np.radians(10) ** 2)]))
    assert compute_ln_l(noise="noise.txt", lmin=31) == pytest.approx(compute_ln_l(noise=600, lmin=31))
    assert compute_ln_l(noise=600, lmin=31) != pytest.approx(compute_ln_l(lmin=31), abs=0.01)
    with pytest.raises(KnotskyError, match="stated noise is more than all the power"):
        compute_ln_l(noise=20_000, lmin=31)


@pytest.mark.parametrize(
    ("cuts", "pole"),
    [
        ({"hemisphere": "north"}, (96.384, 29.811)),
        ({"hemisphere": "South", "axis": "Galactic"}, (0, -90)),
        ({"hemisphere": "north", "axis": [227, -27]}, (227, -27)),
    ],
)
def test_hemisphere_is_centred_on_pole_in_any_frame(sky, cuts, pole):
    write_fits_map("ecliptic.fits", sky, coord="E")
    for name, rotation in {"sky.fits": np.eye(3), "ecliptic.fits": hp.Rotator(coord="EG").mat}.items():
        selected_pixels = np.flatnonzero(
            FileMapInput(MapSettings.model_validate(BASE_ENTRY | cuts | {"file": name, "masks": []})).mask
        )
        centre = rotation @ np.mean(hp.pix2vec(32, selected_pixels), axis=1)
        np.testing.assert_allclose(centre, hp.ang2vec(*pole, lonlat=True) / 2, atol=0.01)


def test_wrong_beam_logs_warning(sky, caplog):
    write_fits_map("low.fits", hp.alm2map(hp.map2alm(sky, 47), 16, fwhm=np.radians(7)))
    load_components(file="low.fits", beam=437, lmax=30)
    assert not caplog.text
    load_components(file="low.fits", beam=640, lmax=30)
    assert "times the power of Planck's best fit" in caplog.text
    write_fits_map(
        "low.fits", hp.alm2map(hp.map2alm(sky, 47), 16, fwhm=np.radians(10.5)) + 2 * np.cos(np.arange(3072) ** 2)
    )
    load_components(file="low.fits", beam=640, lmax=30)
    assert "No smooth spectrum fits" in caplog.text


@pytest.mark.parametrize(
    ("write_files", "overrides", "message"),
    [
        (lambda sky: write_fits_map("mask.fits", 0 * MASK), {}, "mask.fits keeps nothing"),
        (None, {"hemisphere": "south", "axis": "galactic"}, "masks and cuts keep no pixel"),
        (None, {"masks": "sky.fits"}, "sky.fits is not a mask"),
        (
            lambda sky: write_fits_map("sky.fits", np.where(LATITUDE > 88, np.nan, sky)),
            {},
            "NaN or infinity in 4 pixels",
        ),
        (None, {"lmax": 65}, "Nside of 32 the map resolves only l <= 64"),
        (None, {"beam": 600}, "its beam the map resolves only l <= 34"),
        (None, {"beam": None}, "does not state its beam. Set beam"),
        (None, {"noise": None}, "the noise must be stated"),
        (None, {"file": "absent.fits"}, 'no file "absent.fits"'),
        (None, {"file": "planck2018.smica_2048"}, "knotsky data fetch planck2018.smica_2048"),
        (None, {"coordinates": "ecliptic"}, "states that it is galactic"),
        (None, {"units": "mK"}, "would vary by .* Set units"),
        (lambda sky: write_fits_map("sky.fits", sky, column_units="K"), {}, "as its header says.* Set units"),
        (lambda sky: write_fits_map("sky.fits", sky, column_units=None), {}, "does not state its units"),
        (lambda sky: write_fits_map("sky.fits", sky, column_units="MJy/sr"), {}, "not a CMB temperature"),
        (
            lambda sky: write_fits_map("sky.fits", sky, coord=None),
            {"masks": [], "hemisphere": "north"},
            "Set coordinates",
        ),
        (lambda sky: write_fits_map("mask.fits", MASK, coord=None), {}, "mask.fits does not state its COORDSYS"),
        (lambda sky: write_fits_map("sky.fits", hp.ud_grade(sky, 16)), {"lmax": 30}, "alias"),
        (lambda sky: write_fits_map("sky.fits", hp.ud_grade(sky, 8)), {"lmax": 10}, "the minimum is 16"),
        (lambda sky: write_fits_map("dust.fits", hp.ud_grade(sky, 16)), {"templates": "dust.fits"}, "the map's Nside"),
        (lambda sky: np.savetxt("b.txt", BEAM[:50]), {"beam": "b.txt"}, "ends at l = 49"),
        (lambda sky: np.savetxt("b.txt", 100 * BEAM), {"beam": "b.txt"}, "is not a beam"),
        (None, {"file": None, "noise": None, "halves": ["sky.fits", "sky.fits"]}, "hold the same map"),
        (None, {"half_difference": "sky.fits"}, "both give the noise"),
        (None, {"lmin": 61}, "must not be above lmax"),
        (None, {"difference": {"width": 0.1}}, 'needs hemisphere = "both"'),
        (None, {"hemisphere": "both", "difference": {"k": [0.1, 0.01]}}, "increasing order"),
        (None, {"hemisphere": "both", "axis": "galactic"}, "masks and cuts keep no pixel"),
        (None, {"axis": [0, 100]}, "longitude, latitude"),
    ],
)
def test_invalid_input_is_rejected_at_validation(sky, write_files, overrides, message):
    if write_files:
        write_files(sky)
    with pytest.raises(KnotskyError, match=message):
        make_analysis(**overrides)


def test_mask_with_too_few_pixels_is_rejected():
    write_fits_map("mask.fits", (LATITUDE > 75) * 1.0)
    with pytest.raises(KnotskyError, match="the pixel likelihood needs 100"):
        load_components()


def test_bins_too_narrow_for_mask_are_rejected():
    write_fits_map("mask.fits", (LATITUDE > 60) * 1.0)
    with pytest.raises(KnotskyError, match="Raise bin_width"):
        load_components(lmin=31, bin_width=2)


def test_range_dominated_by_leakage_is_rejected():
    write_fits_map("sky.fits", simulate_gaussian_sky(np.where(ELL < 31, 30, 0.3), 32, 0, 1))
    write_fits_map("mask.fits", (np.abs(LATITUDE) > 2) * 1.0)
    with pytest.raises(KnotskyError, match="has leaked in"):
        load_components(lmin=31)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("planck2018.lowl_TT", "both measure TT at l = 2 to 29"),
        (BASE_ENTRY | {"lmin": 50}, "both measure TT at l = 50 to 60"),
        ("simulated_map", "simulates its own sky"),
    ],
)
def test_overlapping_entries_are_rejected(other, message):
    with pytest.raises(KnotskyError, match=message):
        make_analysis(other)


def test_maps_with_disjoint_ranges_combine_with_point_sources():
    analysis = make_analysis(BASE_ENTRY | {"lmin": 31, "point_sources": True}, lmax=30)
    assert list(analysis.checksums) == ["map.pixels", "map.master"]
    assert analysis.names[-1] == "A_ps"


def test_checksums_depend_on_contents_and_settings_but_not_file_names(sky):
    original = make_analysis().checksums
    write_fits_map("copy.fits", sky)
    assert make_analysis(file="copy.fits", beam=120.0).checksums == original
    assert all(
        make_analysis(**{key: 2}).checksums != original for key in ("noise_seed", "noise", "galactic_cut", "beam")
    )
    write_fits_map("mask.fits", (LATITUDE > 30) * 1.0)
    assert make_analysis().checksums != original


def test_products_are_cached_and_corruption_is_detected(tmp_path, monkeypatch):
    cache_directory, bands = tmp_path / "cache", np.full((1, 29), 900.0)
    first = load_components(cache_directory)
    load_components(cache_directory, noise_seed=2)
    assert sorted(path.name.split("-")[0] for path in cache_directory.iterdir()) == [
        "bandpowers",
        "coupling",
        "pixels",
        "pixels",
    ]
    monkeypatch.delattr(map_source._ProductBuilder, "observation")
    assert load_components(cache_directory)["map.pixels"](bands, {}) == first["map.pixels"](bands, {})
    damaged = next(cache_directory.glob("bandpowers*/product.bin"))
    damaged.write_bytes(damaged.read_bytes()[:-1])
    with pytest.raises(KnotskyError, match="is damaged"):
        load_components(cache_directory)


def test_modulated_spectrum_matches_published_formula():
    k = np.array([[1e-4], [1e-3], [1e-2], [0.1]])
    A = MODULATED(np.array([[np.log(22.154)], [0.9619], [3], [0.01]]), np.log(k))
    np.testing.assert_allclose(1e-10 * np.exp(A), 2.2154e-9 * (k / 0.05) ** -0.0381 + 3e-10 * np.c_[[1, -1, 1, -1]])


def test_exported_map_equals_simulated_entry(knotsky, tmp_path):
    entry = '{ name = "simulated_map", nside = 32, beam = 120, lmax = 60, galactic_cut = 40, seed = 1 }'
    (tmp_path / "a.toml").write_text(f'[model]\nspectrum = "LS_0"\n[data]\nlikelihoods = [{entry}]\n')
    process = knotsky("simulate", "a.toml", "-o", "simulated.fits", "--set", "seed=7", cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert fits.getval("simulated.fits", "n_s", 1) == pytest.approx(0.96605, abs=1e-5)
    simulated_data = load_data(Analysis.from_toml("a.toml", {"data.likelihoods.0.seed": 7}).settings.data)
    ln_l_from_file = compute_ln_l(file="simulated.fits", masks=[], galactic_cut=40, beam=None, noise=30)
    assert ln_l_from_file == pytest.approx(
        simulated_data.compute_exact_ln_l({"tt": compute_fiducial_tt()}, {}).tolist(), abs=1e-3
    )


BOTH_HEMISPHERES = {"hemisphere": "both", "axis": [0, 0], "difference": {"k": [0.001, 0.004], "width": 0.2}}


def test_joint_hemispheres_match_separate_analyses(tmp_path):
    two_hemispheres = make_analysis(**BOTH_HEMISPHERES)
    assert two_hemispheres.names[-2:] == ["dA_1", "dA_2"]
    assert two_hemispheres.checksums == make_analysis(**BOTH_HEMISPHERES | {"difference": None}).checksums
    cosmology, offset, tilt = [0.022, 0.12, 0.67, 0.06], 0.3, 0.2
    # A difference that is linear in ln k over the whole range gives each hemisphere a different power law.
    wide_nodes = make_analysis(**BOTH_HEMISPHERES | {"difference": {"k": [1e-6, 1.0], "width": 1}})
    wide_nodes.prepare_model(tmp_path / "cache")
    point, expected = [*cosmology, 3.0, 0.96, *(offset + tilt * np.log(np.array([1e-6, 1]) / 0.05))], []
    for hemisphere, sign in (("north", 0.5), ("south", -0.5)):
        (single_hemisphere := make_analysis(hemisphere=hemisphere, axis=[0, 0])).prepare_model(tmp_path / "cache")
        expected += single_hemisphere.model.emulated.compute_terms(
            np.c_[[*cosmology, 3.0 + sign * offset, 0.96 + sign * tilt]]
        )[:, 0].tolist()
    actual = wide_nodes.evaluate(dict(zip(wide_nodes.names, point, strict=True)))
    assert list(actual.table) == ["map.north.pixels", "map.north.master", "map.south.pixels", "map.south.master"]
    assert list(actual.table.values()) == pytest.approx(expected, abs=0.01)
    assert list(actual.exact.values()) == pytest.approx(expected, abs=0.3)
    # The dA change the bands, so they must not be in a fast block, whose steps reuse the bands.
    assert make_sampling_problem(wide_nodes.model, wide_nodes.settings).fast_block is None
    assert wide_nodes.model.with_emulator(wide_nodes.emulator).emulated.compute_terms(np.c_[point])[
        :, 0
    ] == pytest.approx(expected, abs=0.01)


def test_simulated_asymmetry_has_expected_sign_and_size():
    sky = {"nside": 32, "beam": 120, "noise": 0, "axis": "galactic"}
    isotropic, asymmetric = (
        SimulatedMapInput(SimulatedMapSettings(**sky, asymmetry=asymmetry)).simulate_map()
        for asymmetry in (None, {"dA": 0.4})
    )
    for selected_pixels, expected in ((LATITUDE > 10, 0.2), (LATITUDE < -10, -0.2)):
        assert np.log(np.var(asymmetric[selected_pixels]) / np.var(isotropic[selected_pixels])) == pytest.approx(
            expected, abs=0.01
        )


SMICA = {"file": "planck2018.smica_128", "units": "uK", "coordinates": "galactic", "beam": 60, "lmax": 250}


@pytest.mark.full
def test_smica_bandpowers_match_published_spectrum(data_root):
    ell, D_l = np.loadtxt(next(data_root.rglob("COM_PowerSpect_CMB-TT-full_R3.01.txt")), usecols=(0, 1)).T
    master = load_components(**SMICA, masks="planck2018.common_mask_128", lmin=31)["map.master"]
    published = master.windows({"tt": np.pad(D_l, (int(ell[0]), 0))})
    pulls = (master.bandpowers.value - published) / master.errors
    # It is the same sky under another mask, so the two must be closer than two independent realisations.
    assert np.abs(pulls).max() < 2
    assert np.sqrt(np.mean(pulls**2)) < 0.8
    assert np.mean(master.bandpowers.value / published) == pytest.approx(1, abs=0.01)


@pytest.mark.full
def test_degraded_smica_matches_published_nside_16_map(data_root):
    map_input = FileMapInput(MapSettings.model_validate(BASE_ENTRY | SMICA | {"masks": []}))
    smoothing_filter = (hp.gauss_beam(np.radians(640 / 60), 64) * compute_pixel_window(16))[:48] / map_input.transfer[
        :48
    ]
    reference = hp.read_map(next(data_root.rglob("map_smica_nside_16.fits")))
    assert np.std(degrade.degrade_map(map_input.build_observation().values, smoothing_filter) - reference) < 0.01


@pytest.mark.full
def test_smica_pixel_amplitude_matches_commander(data_root):
    settings = SMICA | {"file": "map_smica_nside_16.fits", "beam": 640, "lmax": 29}
    pixels = load_components(**settings, masks="com_mask_cutoff_0.9_nside_16.fits")["map.pixels"]
    reference = load_data(make_analysis("planck2018.lowl_TT", lmin=31).settings.data).components["planck2018.lowl_TT"]
    amplitudes = np.linspace(0.6, 1.3, 141)
    spectra = {"tt": np.outer(amplitudes, compute_fiducial_tt())}
    peaks = [
        amplitudes[likelihood(likelihood.windows(spectra), {"A_planck": np.ones(141)}).argmax()]
        for likelihood in (pixels, reference)
    ]
    # Either has an error of 0.05, and they share most of their sky.
    assert peaks[0] == pytest.approx(peaks[1], abs=0.05)


@pytest.mark.full
def test_wmap_map_in_millikelvin_matches_planck_power(data_root):
    wmap = {"file": "wmap_band_iqumap_r9_7yr_W_v4_udgraded32.fits", "units": "mK", "beam": 13, "lmax": 30}
    fiducial = load_components(**wmap, masks="wmap_temperature_analysis_mask_r9_7yr_v4_udgraded32.fits")[
        "map.pixels"
    ].data.fiducial
    assert fiducial[20] / compute_fiducial_tt()[20] == pytest.approx(1, abs=0.25)


@pytest.mark.full
def test_hemispheres_example_writes_results_and_figures(knotsky, data_root, tmp_path):
    text = (Path(__file__).parents[2] / "examples/hemispheres.toml").read_text()
    (tmp_path / "short.toml").write_text(
        text[: text.index("[grid]")]
        + '[grid]\n"data.likelihoods.0.hemisphere" = ["north", "south"]\n"model.spectrum" = ["power_law"]\n'
        + "[sampler]\nlive_points = 256\ntarget_error = 0.3\n[verification]\npilot = 4\n"
    )
    process = knotsky("run", "short.toml", "-o", "out", "-j", 1, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    north, south = (Result.load(path.parent) for path in sorted(tmp_path.glob("out/**/result.json")))
    assert north.data != south.data
    for result in (north, south):
        assert result.verification.scatter < 0.3
        n_s = result.parameters["n_s"]
        assert n_s.mean == pytest.approx(0.965, abs=3 * n_s.sd)
    assert {"masks.png", "bandpowers.png"} <= {path.name for path in tmp_path.glob("out/figures/*")}


@pytest.mark.full
def test_asymmetry_example_recovers_injected_asymmetry(knotsky, data_root, tmp_path):
    sky = 'name = "simulated_map", nside = 64, beam = 100, lmax = 128, galactic_cut = 40, hemisphere = "both"'
    text = (Path(__file__).parents[2] / "examples/asymmetry.toml").read_text().replace("0.03, 0.1, ", "")
    (tmp_path / "short.toml").write_text(
        text[: text.index("[[data")]
        + f"[data]\nlikelihoods = [{{ {sky}, asymmetry = {{ dA = 0.4 }} }}]\n"
        + text[text.index("[priors]") :]
        + "[sampler]\nlive_points = 256\ntarget_error = 0.3\n[verification]\npilot = 4\n"
    )
    process = knotsky("run", "short.toml", "-o", "out", "-j", 1, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert "at a prior width of 0.3 (favoured)" in " ".join(process.stdout.split())
    actual = Result.load(next(tmp_path.glob("out/runs/*0.3*"))).parameters["dA_2"]
    assert actual.mean == pytest.approx(0.4, abs=3 * actual.sd)
    assert (tmp_path / "out/figures/hemispheres.png").exists()


@pytest.mark.full
@pytest.mark.parametrize("spectrum", ["LS_0", "LS_2"])
@pytest.mark.parametrize("hemisphere", ["north", "south", "full"])
def test_pixel_expansion_is_accurate_over_smica_posterior(data_root, tmp_path_factory, hemisphere, spectrum):
    entry = BASE_ENTRY | SMICA | {"masks": "planck2018.common_mask_128", "hemisphere": hemisphere}
    analysis = Analysis(
        {
            "model": {"spectrum": spectrum},
            "data": {"likelihoods": [entry]},
            "priors": {"tau": {"normal": [0.0851, 0.014]}},
            "sampler": {"live_points": 256, "target_error": 0.3},
        }
    )
    model = analysis.prepare_model(tmp_path_factory.getbasetemp() / "smica")
    problem, pixels = make_sampling_problem(model, analysis.settings), model.data.components["map.pixels"]
    bridge = estimate_evidence(
        problem,
        make_sampler_options(analysis.settings, problem.ndim),
        CheckpointedExecutor(parallel.create_serial_pool()),
    ).bridge
    bands = model.emulated.compute_bands(
        model.parameters.transform_unit_points(np.random.default_rng(0).choice(bridge.unit, 24))
    )[:29].T
    errors = pixels(bands, {}) - [pixels.exact({"tt": np.pad(row, (2, 0))}, {}) for row in bands]
    assert np.sqrt(np.mean(errors**2)) < 0.1


BANDPOWER_SCRIPT = """
import resource, time
from knotsky_hpc.config.maps import MapSettings
from knotsky_hpc.datasets.maps.source import build_map_likelihoods
from knotsky_hpc.datasets.truth import compute_fiducial_tt
entry = MapSettings(file="fine.fits", masks="planck2018.common_mask_128", coordinates="galactic", noise=30, lmin=31)
start = time.process_time()
(master,) = build_map_likelihoods(entry, None).values()
print(-2 * master.exact({"tt": compute_fiducial_tt()}, {}), len(master.errors), time.process_time() - start)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)
"""


@pytest.mark.full
def test_nside_2048_map_recovers_spectrum_within_4_gigabytes(knotsky, python, data_root):
    assert knotsky("simulate", "-o", "fine.fits").returncode == 0
    process = python("-c", BANDPOWER_SCRIPT)
    chi2, bin_count, _, gigabytes = map(float, process.stdout.split())
    assert chi2 == pytest.approx(bin_count, abs=3 * np.sqrt(2 * bin_count))
    assert gigabytes < 4
