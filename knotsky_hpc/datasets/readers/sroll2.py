"""Read Planck's low-l EE likelihood from the Sroll2 maps (Pagano et al., arXiv:1908.09856)."""

from pathlib import Path

import numpy as np

from knotsky_hpc.datasets.readers.clik.priors import CALIBRATION_PRIOR
from knotsky_hpc.datasets.readers.text_files import ChecksummedReader
from knotsky_hpc.foundations.windows import Windows
from knotsky_hpc.likelihoods.simall import SimAll


def read_sroll2(path: Path, files: ChecksummedReader) -> SimAll:
    """Read the table of ln P, in the text form that Cobaya uses. The formula is SimAll's.

    Parameters
    ----------
    path
        The table: 3000 rows for D_l in steps of 1e-4 uK^2, and 28 columns for l = 2 to 29.
    files
        The reader that accumulates the checksum.
    """
    ln_probabilities = np.ascontiguousarray(files.read_matrix(path, 3000, 28).T)
    return SimAll(Windows({"ee": np.eye(30)[2:]}), CALIBRATION_PRIOR, ln_probabilities, step=1e-4, reference=None)
