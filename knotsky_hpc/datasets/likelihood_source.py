"""Loading of an entry that gives one likelihood: a data set of the catalogue, a user's files or a user's code."""

import math
from collections.abc import Iterable
from functools import partial

from knotsky_hpc.config.likelihoods import (
    MAX_LIKELIHOOD_ELL,
    BandpowerSettings,
    ClikSettings,
    CosmoMCSettings,
    DataSetSettings,
    LikelihoodSettings,
    UserLikelihoodSettings,
)
from knotsky_hpc.datasets.catalogue import COSMOMC_SKIES, get_data_set, get_data_sets
from knotsky_hpc.datasets.entries import FileDataSet
from knotsky_hpc.datasets.interface import LoadedLikelihood
from knotsky_hpc.datasets.lookup import load_data_set, locate_file
from knotsky_hpc.datasets.overlap import SATELLITE_SKY, SkyCoverage
from knotsky_hpc.datasets.readers.bandpowers.reader import BandpowerFileReader
from knotsky_hpc.datasets.readers.clik.directories import (
    compute_directory_checksum,
    get_directory_ranges,
    load_clik_directory,
    locate_clik_directory,
)
from knotsky_hpc.datasets.readers.cosmomc.reader import read_cosmomc
from knotsky_hpc.datasets.readers.text_files import ChecksummedReader
from knotsky_hpc.datasets.validation import select_data_set_ranges
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.user_code import get_registered_function
from knotsky_hpc.likelihoods.cuts import apply_cuts, get_measured_ranges, truncate_window_tails
from knotsky_hpc.likelihoods.full_spectra import FullSpectraLikelihood, get_function_parameters
from knotsky_hpc.likelihoods.interface import Likelihood, PartitionableLikelihood

type _FileSettings = ClikSettings | CosmoMCSettings | BandpowerSettings

_LIKELIHOOD_ATTRIBUTES = ("windows", "errors", "nuisance", "exact")
"""A user's callable that has all of these implements `Likelihood`."""


def load_likelihood(entry: LikelihoodSettings) -> LoadedLikelihood:
    """Load the likelihood of `entry` and apply its cuts, or raise `KnotskyError`."""
    match entry:
        case DataSetSettings():
            loaded = _load_catalogue_data_set(entry)
        case ClikSettings():
            loaded = _load_clik_directory(entry)
        case UserLikelihoodSettings():
            loaded = LoadedLikelihood(_load_user_likelihood(entry), entry.checksum)
        case CosmoMCSettings() | BandpowerSettings():
            loaded = _load_text_files(entry)
    if (lmax := loaded.likelihood.windows.lmax) > MAX_LIKELIHOOD_ELL:
        raise KnotskyError(
            f"{entry.likelihood_name} reads spectra up to l = {lmax}, and the limit is {MAX_LIKELIHOOD_ELL}. Set lmax."
        )
    return loaded


def _load_catalogue_data_set(entry: DataSetSettings) -> LoadedLikelihood:
    data_set = get_data_set(entry.name)
    copy = load_data_set(entry.name, **{key: True for key in data_set.option_names if getattr(entry, key)})
    likelihood = copy.likelihood
    if entry.has_cuts or (data_set.is_always_cut and isinstance(likelihood, PartitionableLikelihood)):
        likelihood = truncate_window_tails(apply_cuts(likelihood, select_data_set_ranges(entry), entry.name))
    return LoadedLikelihood(likelihood, copy.checksum)


def _load_clik_directory(entry: ClikSettings) -> LoadedLikelihood:
    directory = locate_clik_directory(entry.path)
    likelihood = _apply_cuts(load_clik_directory(directory, entry.sz_prior, entry.batched), entry)
    coverage = SkyCoverage(entry.likelihood_name, SATELLITE_SKY, get_directory_ranges(directory, likelihood))
    return LoadedLikelihood(likelihood, compute_directory_checksum(directory), coverage)


def _load_text_files(entry: CosmoMCSettings | BandpowerSettings) -> LoadedLikelihood:
    reader = ChecksummedReader()
    if isinstance(entry, CosmoMCSettings):
        uncut = read_cosmomc(locate_file(entry.path), reader, entry.label)
    else:
        uncut = BandpowerFileReader(
            path=locate_file(entry.path),
            spectrum=entry.spectrum or (),
            covariance=locate_file(entry.covariance) if entry.covariance else None,
            windows=[locate_file(path) for path in entry.windows or ()],
            **entry.model_dump(
                include={"quantity", "units", "counts", "columns", "windows_from", "windows_act_on", "calibration"}
            ),
        ).build_likelihood(reader, partial(_select_ranges, entry), MAX_LIKELIHOOD_ELL)
    likelihood = truncate_window_tails(_apply_cuts(uncut, entry))
    return LoadedLikelihood(likelihood, reader.checksum, _infer_coverage(entry, likelihood, reader))


def _infer_coverage(
    entry: CosmoMCSettings | BandpowerSettings, likelihood: Likelihood, reader: ChecksummedReader
) -> SkyCoverage:
    """Identify the sky of a user's files by their checksum, or, for CosmoMC's formats, by their name or as lensing.

    The sky of any other files is labelled by their checksum, so that they overlap only with the same data.
    """
    name, ranges = entry.likelihood_name, get_measured_ranges(likelihood)
    for data_set in get_data_sets().values():
        if isinstance(data_set, FileDataSet) and reader.checksum.startswith(data_set.checksum):
            return SkyCoverage(name, data_set.sky, ranges, data_set.embedded_ranges)
    if isinstance(entry, CosmoMCSettings):
        for prefix, sky in COSMOMC_SKIES.items():
            if reader.paths[0].name.lower().startswith(prefix):
                return SkyCoverage(name, sky, ranges)
        if "pp" in ranges:
            return SkyCoverage(name, SATELLITE_SKY, ranges)
    return SkyCoverage(name, reader.checksum, ranges)


def _apply_cuts(likelihood: Likelihood, entry: _FileSettings) -> Likelihood:
    if not entry.has_cuts:
        return likelihood
    spectra = (
        likelihood.bandpowers.spectrum
        if isinstance(likelihood, PartitionableLikelihood)
        else likelihood.windows.weights
    )
    return apply_cuts(likelihood, _select_ranges(entry, spectra), entry.likelihood_name)


def _select_ranges(entry: _FileSettings, spectra: Iterable[str]) -> dict[str, tuple[float, float]]:
    """Return the range that the entry's cuts keep, for each of `spectra` that they keep."""
    return entry.select_ranges(dict.fromkeys(spectra, (0, math.inf)), entry.likelihood_name)


def _load_user_likelihood(entry: UserLikelihoodSettings) -> Likelihood:
    """Return the user's object if it implements `Likelihood`, and otherwise wrap it as a function of the spectra."""
    function = get_registered_function(entry.function, entry.checksum)
    if all(hasattr(function, name) for name in _LIKELIHOOD_ATTRIBUTES):
        if entry.spectra or entry.lmax:
            raise KnotskyError(f"{entry.function} has its own windows, so `spectra` and `lmax` do not apply.")
        likelihood: Likelihood = function
        return likelihood
    if not (entry.spectra and entry.lmax):
        raise KnotskyError(
            f"{entry.function}: give the `spectra` and `lmax` that it reads, as in "
            f'{{ name = "python", function = "{entry.function}", spectra = ["TT"], lmax = 2000 }}.'
        )
    lmax = dict.fromkeys(map(str.lower, entry.spectra), entry.lmax)
    return FullSpectraLikelihood(entry.function, function, lmax, get_function_parameters(entry.function, function))
