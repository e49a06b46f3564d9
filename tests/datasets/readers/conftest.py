"""Fixtures for Planck's likelihoods: the real ones, and synthetic clik directories of the same format."""

from dataclasses import replace

import numpy as np
import pytest
from analytic_spectra import ELL, make_analytic_spectra
from astropy.io import fits
from scipy.interpolate import CubicSpline
from scipy.io import FortranFile

from knotsky_hpc.datasets.catalogue import CATALOGUE
from knotsky_hpc.datasets.readers.clik import files as clik_files

BEST_FIT_FILE = "COM_PowerSpect_CMB-base-plikHM-TTTEEE-lowl-lowE-lensing-minimum-theory_R3.01.txt"


@pytest.fixture(scope="session")
def analytic_spectra():
    return make_analytic_spectra()


@pytest.fixture(scope="session")
def best_fit(data_root):
    table = np.loadtxt(next(data_root.rglob(BEST_FIT_FILE)), skiprows=1)
    return {name: np.pad(table[:, column], (2, 0)) for name, column in {"tt": 1, "te": 2, "ee": 3, "pp": 5}.items()}


def write_clik_directory(directory, files):
    for name, value in {"_mdb": {}, **files}.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(value, dict):
            path.write_text("".join(f"{key} {type(item).__name__} {item}\n" for key, item in value.items()))
        elif isinstance(value, fits.HDUList):
            value.writeto(path)
        elif path.name.startswith("c_matrix"):
            with FortranFile(path, "w") as file:
                file.write_record(value)
        elif path.suffix == ".dat":
            np.savetxt(path, value)
        else:
            fits.writeto(path, np.asarray(value))


def make_cmb_files(has_cl, metadata, check=None):
    return {
        "clik/_mdb": {"n_lkl_object": 1, **(check or {})},
        "clik/lmax": np.where(has_cl, metadata["lmax"], -1),
        "clik/lkl_0/has_cl": has_cl,
        "clik/lkl_0/_mdb": {"unit": 1, **metadata},
    }


def draw_covariance(errors, rng):
    mixing = np.eye(len(errors)) + 0.2 * rng.normal(size=(len(errors),) * 2) / np.sqrt(len(errors))
    return mixing @ mixing.T * np.outer(errors, errors)


def make_plik_files(has_cl, spectra, rng):
    first = 11 * np.arange(215)
    centres = 35 + np.concatenate([first, first[:199], first[:199]])
    centres_by_spectrum = zip(("tt", "te", "ee"), np.split(centres, [215, 414]), strict=True)
    values = np.concatenate([spectra[name][ell] * 2 * np.pi / (ell * (ell + 1)) for name, ell in centres_by_spectrum])
    errors = 0.1 * abs(values) + 1 / centres**2
    external = {
        "cl_cmb_plik_v22": np.column_stack([centres, rng.normal(values, errors), errors]),
        "c_matrix_plik_v22": np.tril(draw_covariance(errors, rng)),
        "blmin": first,
        "blmax": first + 10,
        "bweight": rng.uniform(0.95, 1.05, 2479) / 11,
    }
    metadata = {"lkl_type": "plik_cmbonly", "lmin": 30, "lmax": 2508, "cmbonly_version": 22}
    return make_cmb_files(has_cl, metadata) | {
        f"clik/lkl_0/_external/{key}.dat": value for key, value in external.items()
    }


def make_commander_files(spectra, rng):
    """Return log-normal tables that extend beyond l = 29, as Planck's do. The built-in check is at ln L = 0."""
    ell = ELL[2:41]
    reference, width = spectra["tt"][2:41], np.sqrt(2 / (2 * ell + 1))
    steps = np.linspace(-5.2, 5.2, 1000)
    grid, x = reference[:, None] * np.exp(width[:, None] * steps), np.clip(steps, -5, 5)
    tables = np.array([grid, [x] * len(ell), [CubicSpline(row, x)(row, 2) for row in grid]])
    primary = fits.PrimaryHDU(tables, fits.Header({"LMIN": 2, "LMAX": 40, "NBIN": 1000}))
    extensions = (rng.normal(0, 0.01, len(ell)), draw_covariance(np.ones(len(ell)), rng), reference)
    metadata = {"lkl_type": "gibbs_gauss", "lmin": 2, "lmax": 29, "version": 3, "delta_l": 1000}
    return make_cmb_files([1, 0, 0, 0, 0, 0], metadata | {"free_calib": "A_planck"}, {"check_value": 0.0}) | {
        "clik/check_param": np.r_[0, 0, (reference * 2 * np.pi / (ell * (ell + 1)))[:28], 1],
        "clik/lkl_0/_external/sigma.fits": fits.HDUList([primary, *map(fits.ImageHDU, extensions)]),
    }


def make_simall_files(rng):
    metadata = {"lkl_type": "simall", "lmin": 2, "lmax": 29, "nstepsEE": 3000, "stepEE": 1e-4, "free_calib": "A_planck"}
    return make_cmb_files([0, 1, 0, 0, 0, 0], metadata) | {"clik/lkl_0/probEE": rng.normal(-7, 1, 28 * 3000)}


def make_lensing_files(rng):
    size, length = 4, 401
    response = rng.uniform(size=(size, 4, length)) * np.array([1e-4, 1e-14, 1e-12, 1e-13])[:, None]
    files = {
        "_mdb": {"nbins": size, "itype": 4, "has_calib": 1, "renorm": 1, "ren1": 1, "lmax": length - 1},
        "hascl": [1, 1, 0, 1, 0, 0],
        "bins": np.pad(np.repeat(np.eye(size), 98, axis=1) / 98, ((0, 0), (9, 0))).ravel(),
        "cors": (response * (np.arange(length) > 1)).ravel(),
        "cor0": np.full(size, 5e-9),
        "cl_fid": np.zeros(4 * length),
        "pp_hat": np.linspace(8e-8, 4e-8, size),
        "siginv": np.linalg.inv(draw_covariance(np.full(size, 5e-9), rng)).ravel(),
    }
    return {f"clik_lensing/{name}": value for name, value in files.items()}


@pytest.fixture(scope="session")
def synthetic_data(tmp_path_factory, analytic_spectra):
    """A data directory, and the catalogue entries that describe it."""
    root, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(1)
    files_by_data_set = {
        "planck2018.lite_TT": make_plik_files([1, 0, 0, 0, 0, 0], analytic_spectra, rng),
        "planck2018.lite_TTTEEE": make_plik_files([1, 1, 0, 1, 0, 0], analytic_spectra, rng),
        "planck2018.lowl_TT": make_commander_files(analytic_spectra, rng),
        "planck2018.lowl_EE": make_simall_files(rng),
        "planck2018.lensing": make_lensing_files(rng),
    }
    data_sets = {}
    for name, files in files_by_data_set.items():
        directory = root / "plc" / CATALOGUE[name].directory_name
        write_clik_directory(directory, files)
        checksum_functions = {
            file: clik_files.compute_approximate_checksum if file.endswith(".fits") else clik_files.compute_digest
            for file in files
        }
        checksums = {
            file: checksum(clik_files.read_clik_file(directory / file)) for file, checksum in checksum_functions.items()
        }
        data_sets[name] = replace(CATALOGUE[name], checksums=checksums)
    return root, data_sets


@pytest.fixture(params=["synthetic", pytest.param("real", marks=pytest.mark.full)])
def planck_spectra(request, monkeypatch):
    """Select the real or the synthetic Planck directories in the catalogue, and return spectra that fit them."""
    if request.param == "real":
        return request.getfixturevalue("best_fit")
    root, data_sets = request.getfixturevalue("synthetic_data")
    monkeypatch.setenv("KNOTSKY_DATA", str(root))
    for name, entry in data_sets.items():
        monkeypatch.setitem(CATALOGUE, name, entry)
    return request.getfixturevalue("analytic_spectra")
