"""The status of a finished run whose samples.h5 is truncated or missing."""

import os
import shutil

import h5py
import pytest

from knotsky_hpc.cli.status import show_status
from knotsky_hpc.foundations.storage.hdf5_integrity import find_hdf5_damage


@pytest.mark.parametrize("libver", ["earliest", "v108", "latest"])
def test_truncation_is_detected_for_each_superblock_version(tmp_path, libver):
    with h5py.File(path := tmp_path / "file.h5", "w", libver=libver) as file:
        file["values"] = range(1000)
    byte_count = path.stat().st_size
    assert find_hdf5_damage(path) is None
    os.truncate(path, byte_count - 1)
    assert find_hdf5_damage(path) == f"it is truncated to {byte_count - 1:,} of {byte_count:,} bytes"


@pytest.mark.parametrize(("kept_bytes", "cause"), [(5000, "truncated"), (0, "no HDF5"), (None, "No such file")])
def test_status_reports_damaged_samples(tiny_result, tmp_path, capsys, kept_bytes, cause):
    path = shutil.copytree(tiny_result, tmp_path / "run") / "samples.h5"
    if kept_bytes is None:
        path.unlink()
    else:
        os.truncate(path, kept_bytes)
    show_status(path.parent)
    output = capsys.readouterr().out
    assert cause in output
    assert output.endswith("\n1 damaged.\n")
