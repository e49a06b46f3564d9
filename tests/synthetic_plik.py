"""A copy of the full plik with a synthetic covariance, to exercise the code. It gives no Planck result."""

import shutil
from pathlib import Path

import numpy as np
from astropy.io import fits

from knotsky_hpc.datasets.readers.clik import wrapper
from knotsky_hpc.datasets.readers.clik.files import read_clik_file


def make_synthetic_plik(source: Path, scratch: Path) -> Path:
    """Each row has an error of 2.5% and correlates with its neighbours. The built-in check is that of this matrix."""
    directory = shutil.copytree(source, scratch / "plik_stand_in.clik", copy_function=shutil.copyfile)
    for path in (directory, *directory.rglob("*")):
        path.chmod(0o755)
    likelihood_directory = directory / "clik/lkl_0"
    measured, used = (
        read_clik_file(likelihood_directory / name).reshape(-1, 3, 3) for name in ("Rq_hat", "criterion_gauss_mask")
    )
    pairs = read_clik_file(likelihood_directory / "criterion_gauss_ordering").astype(int).reshape(-1, 2)
    errors = 0.025 * np.concatenate([measured[used[:, i, j] == 1, i, j] for i, j in pairs])
    rows = np.arange(len(errors))
    inverse = np.linalg.inv(0.1 ** np.abs(rows[:, None] - rows)) / np.outer(errors, errors)
    fits.writeto(likelihood_directory / "criterion_gauss_mat", inverse.ravel(), overwrite=True)
    value = float(wrapper.open_clipy(directory)(read_clik_file(directory / "clik/check_param")))
    (directory / "clik/_mdb").write_text(f"n_lkl_object int 1\ncheck_value float {value!r}\n")
    return directory
