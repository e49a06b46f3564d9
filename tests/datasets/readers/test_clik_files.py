"""Checksums and lookup of the named clik data sets."""

import shutil

import numpy as np
import pytest
from astropy.io import fits

from knotsky_hpc.datasets.catalogue import CATALOGUE, DEFAULT_DOWNLOADS
from knotsky_hpc.datasets.lookup import load_data_set
from knotsky_hpc.datasets.readers.clik import files as clik_files
from knotsky_hpc.datasets.readers.clik import planck
from knotsky_hpc.foundations.errors import KnotskyError

COMMANDER_TABLES = "clik/lkl_0/_external/sigma.fits"


@pytest.fixture
def copy_data_set(planck_spectra, tmp_path, monkeypatch):
    """Return a function that makes a writable copy of a data set in a new data directory."""

    def copy_data_set(name):
        source = load_data_set(name).path
        directory = shutil.copytree(source, tmp_path / "deep" / "down" / source.name, copy_function=shutil.copyfile)
        for path in (directory, *directory.rglob("*")):
            path.chmod(0o755)
        monkeypatch.setenv("KNOTSKY_DATA", str(tmp_path))
        return directory

    return copy_data_set


def change_one_number(path):
    if path.name == "_mdb":
        path.write_text(path.read_text().replace("int ", "int 1", 1) or "extra int 1\n")
    elif path.name.startswith("c_matrix"):
        raw = bytearray(path.read_bytes())
        raw[4 + 8 * 614 + 3] ^= 1
        path.write_bytes(raw)
    elif path.suffix == ".dat":
        numbers = np.loadtxt(path)
        numbers.flat[100] *= 1.000001
        np.savetxt(path, numbers)
    else:
        with fits.open(path, mode="update") as hdus:
            numbers, index = hdus[0].data.flat, hdus[0].data.size // 3
            numbers[index] = -numbers[index] or 1


@pytest.mark.parametrize("name", DEFAULT_DOWNLOADS)
def test_corruption_of_any_file_is_rejected_with_file_name(copy_data_set, name):
    directory = copy_data_set(name)
    for file in CATALOGUE[name].checksums:
        path = directory / file
        original = path.read_bytes()
        corruptions = [change_one_number, lambda path: path.write_bytes(b"<html>\xff"), type(path).unlink]
        if original:
            corruptions.append(lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]))
        for corrupt in corruptions:
            corrupt(path)
            with pytest.raises(KnotskyError) as error_info:
                load_data_set(name)
            assert f"{directory} is damaged: {file} " in str(error_info.value)
            assert f"knotsky data fetch {name}" in str(error_info.value)
            path.write_bytes(original)
    load_data_set(name)


@pytest.mark.full
@pytest.mark.parametrize("name", DEFAULT_DOWNLOADS)
def test_every_file_that_clik_reads_has_a_checksum(data_root, name):
    directory = load_data_set(name).path
    files = {str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file()}
    assert {file for file in files if not file.endswith(".theory_cl")} == set(CATALOGUE[name].checksums)


def test_small_change_in_commander_tables_is_rejected(copy_data_set):
    path, rng = copy_data_set("planck2018.lowl_TT") / COMMANDER_TABLES, np.random.default_rng(5)
    original = path.read_bytes()
    for hdu, plane in [(0, (0,)), (0, (1,)), (0, (2,)), (1, ()), (2, ()), (3, ())]:
        for factor in (-1, 1.001):
            with fits.open(path, mode="update") as hdus:
                array = hdus[hdu].data[plane]
                array[tuple(rng.integers(1000 if length == 1000 else 28) for length in array.shape)] *= factor
            with pytest.raises(KnotskyError, match=r"sigma\.fits does not hold"):
                load_data_set("planck2018.lowl_TT")
            path.write_bytes(original)


def test_commander_accepts_extra_multipoles_and_rounding(copy_data_set, planck_spectra):
    expected = load_data_set("planck2018.lowl_TT").likelihood.exact(planck_spectra, {"A_planck": 1.0})
    with fits.open(copy_data_set("planck2018.lowl_TT") / COMMANDER_TABLES, mode="update") as hdus:
        extra_count = 250 - hdus[0].header["LMAX"]
        hdus[0].header["LMAX"] = 250
        hdus[0].data = np.pad(np.nextafter(hdus[0].data, 0), ((0, 0), (0, extra_count), (0, 0)), mode="edge")
        for hdu in hdus[1:]:
            hdu.data = np.pad(hdu.data.astype(np.float32), (0, extra_count), mode="edge")
    assert load_data_set("planck2018.lowl_TT").likelihood.exact(planck_spectra, {"A_planck": 1.0}) == pytest.approx(
        expected, abs=1e-4
    )


def test_commander_verifies_built_in_check(planck_spectra):
    copy = load_data_set("planck2018.lowl_TT")
    contents = {file: clik_files.read_clik_file(copy.path / file) for file in CATALOGUE["planck2018.lowl_TT"].checksums}
    modified = {"clik/_mdb": {"check_value": contents["clik/_mdb"]["check_value"] + 1e-4}}
    with pytest.raises(clik_files.DamagedDataError, match="built-in check"):
        planck.read_commander(copy.path, contents | modified)


def get_checksum(name):
    return load_data_set(name).checksum


def test_checksum_is_independent_of_formatting(copy_data_set):
    name = "planck2018.lite_TT"
    original_checksum = get_checksum(name)
    assert len({original_checksum, *map(get_checksum, DEFAULT_DOWNLOADS[2:])}) == 4
    directory = copy_data_set(name)
    fits.setval(directory / "clik/lmax", "ORIGIN", value="elsewhere")
    weights, metadata = directory / "clik/lkl_0/_external/bweight.dat", directory / "clik/lkl_0/_mdb"
    np.savetxt(weights, np.loadtxt(weights), fmt="%.20e", newline="\r\n")
    metadata.write_text("".join(reversed(metadata.read_text().splitlines(keepends=True))))
    assert get_checksum(name) == original_checksum
    assert len(bytes.fromhex(original_checksum)) == 32


def test_intact_copy_takes_precedence_over_shallower_damaged_copy(copy_data_set, tmp_path):
    directory = copy_data_set("planck2018.lowl_EE")
    (tmp_path / directory.name).mkdir()
    assert load_data_set("planck2018.lowl_EE").path == directory


def test_missing_data_error_names_directory_and_command(tmp_path, monkeypatch):
    monkeypatch.setenv("KNOTSKY_DATA", str(tmp_path / "absent"))
    for function in (load_data_set, get_checksum):
        with pytest.raises(KnotskyError, match=r"(?s)plik_lite_v22_TT\.clik under .*absent.*knotsky data fetch"):
            function("planck2018.lite_TT")
    assert not any(tmp_path.iterdir())


def test_unknown_name_error_has_suggestion():
    with pytest.raises(KnotskyError, match=r'Did you mean "planck2018\.lite_TT"'):
        load_data_set("planck2018.lite_T")


def test_catalogue_imports_no_numerical_libraries(python):
    script = "import sys, knotsky_hpc.datasets.lookup, knotsky_hpc.cli.data; print(*sys.modules)"
    modules = set(python("-c", script).stdout.split())
    assert "knotsky_hpc.cli.data" in modules
    assert not modules & {"numpy", "scipy", "numba", "astropy", "pooch"}
