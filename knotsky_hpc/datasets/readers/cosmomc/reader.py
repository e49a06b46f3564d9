"""Identify the format of a CosmoMC file, and call its reader."""

from pathlib import Path

from knotsky_hpc.datasets.readers.cosmomc.cmb import read_dataset, read_newdat
from knotsky_hpc.datasets.readers.cosmomc.galaxies import read_galaxy_spectrum
from knotsky_hpc.datasets.readers.cosmomc.lensing import read_binned_gaussian
from knotsky_hpc.datasets.readers.cosmomc.parameter_file import read_parameter_file
from knotsky_hpc.datasets.readers.text_files import ChecksummedReader
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.likelihoods.gaussian import GaussianBandpowers


def read_cosmomc(path: Path, files: ChecksummedReader, tag: str | None = None) -> GaussianBandpowers:
    """Read a .newdat or .dataset file. `tag` is the suffix of a galaxy survey's nuisance parameters."""
    if path.suffix.lower() == ".newdat":
        return read_newdat(path, files).build_likelihood()
    parameters = read_parameter_file(path, files)
    if "num_mpk_points_full" in parameters:
        return read_galaxy_spectrum(parameters, files, tag)
    if "like_approx" in parameters:
        return read_binned_gaussian(parameters, files)
    if "num_points" not in parameters or parameters.get_flag("all_l_exact"):
        raise KnotskyError(
            f"{path} is neither a .newdat file, nor a .dataset file of bandpowers (with num_points or like_approx) or "
            "of a galaxy spectrum (with num_mpk_points_full)."
        )
    return read_dataset(parameters, files).build_likelihood()
