"""samples.h5: the samples of a run, its credible bands of P(k), and its best-fit bandpowers."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import h5py

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError, check_format_version
from knotsky_hpc.foundations.storage.atomic import write_atomically
from knotsky_hpc.foundations.storage.formats import from_stored_fields, get_stored_fields, stored_as

FORMAT_VERSION = 1
SAMPLES_FILENAME = "samples.h5"
QUANTILE_LEVELS = (0.025, 0.16, 0.5, 0.84, 0.975)


@dataclass(frozen=True)
class WeightedSamples:
    """The posterior samples, after verification.

    Attributes
    ----------
    values
        Shape (sample_count, len(Samples.names)).
    ln_l
        The log-likelihood, with the correction from verification. Shape (sample_count,).
    weights
        Shape (sample_count,). They sum to one.
    """

    values: Annotated[Array, stored_as("values")]
    ln_l: Annotated[Array, stored_as("ln_l")]
    weights: Annotated[Array, stored_as("weights")]


@dataclass(frozen=True)
class DeadPoints:
    """The dead points of nested sampling, by increasing ln L, before verification.

    Attributes
    ----------
    values
        Shape (point_count, len(Samples.names)).
    ln_l
        Shape (point_count,).
    birth
        The ln L contour within which each point was drawn. Shape (point_count,).
    """

    values: Annotated[Array, stored_as("values")]
    ln_l: Annotated[Array, stored_as("ln_l")]
    birth: Annotated[Array, stored_as("birth")]


@dataclass(frozen=True)
class SpectrumBands:
    """Pointwise credible bands of A(k) = ln(1e10 P(k)).

    Attributes
    ----------
    lnk
        ln(k Mpc), of shape (k_count,).
    quantiles
        A at the posterior's 2.5%, 16%, 50%, 84% and 97.5% quantiles. Shape (5, k_count).
    best
        A at the best fit. Shape (k_count,).
    power_law
        A of the power law that is equivalent to the median. Shape (k_count,).
    """

    lnk: Annotated[Array, stored_as("lnk")]
    quantiles: Annotated[Array, stored_as("quantiles")]
    best: Annotated[Array, stored_as("best")]
    power_law: Annotated[Array, stored_as("power_law")]


@dataclass(frozen=True)
class BandpowerFit:
    """One measured spectrum of one likelihood, and the best fit to it.

    Every array has the shape (band_count,). The units are those of `Spectra`: D_l in μK² for TT, TE, EE and BB.

    Attributes
    ----------
    ell
        The effective multipole of each band.
    value, error
        The measured bandpowers and their standard deviations.
    model
        The bandpowers of the best fit.
    """

    ell: Annotated[Array, stored_as("ell")]
    value: Annotated[Array, stored_as("value")]
    error: Annotated[Array, stored_as("error")]
    model: Annotated[Array, stored_as("model")]


@dataclass(frozen=True)
class Samples:
    """The contents of samples.h5.

    Attributes
    ----------
    names
        The columns of `posterior.values` and `nested.values`: the free parameters, and then the derived ones.
    derived
        The number of derived parameters, which are the last of `names`.
    posterior
        The weighted posterior samples.
    nested
        The dead points of nested sampling.
    bands
        The credible bands of P(k).
    fits
        The measured and best-fit bandpowers, by likelihood and spectrum, as in "planck2018.lite_TT tt".

    Examples
    --------
    >>> samples = Samples.load("out")
    >>> mean_h = samples["h"] @ samples.posterior.weights
    """

    names: list[str]
    derived: int
    posterior: WeightedSamples
    nested: DeadPoints
    bands: SpectrumBands
    fits: dict[str, BandpowerFit]

    def __getitem__(self, name: str) -> Array:
        """Return the posterior samples of one parameter, of shape (sample_count,), to use with `posterior.weights`."""
        return self.posterior.values[:, self.names.index(name)]

    def save_to_directory(self, directory: Path) -> None:
        """Write samples.h5 to `directory`, atomically."""
        # HDF5 reports a full disk late and obscurely, so the file is made in memory.
        image = io.BytesIO()
        with h5py.File(image, "w", locking=False) as file:
            file.attrs.update(
                format_version=FORMAT_VERSION, names=self.names, derived=self.derived, levels=QUANTILE_LEVELS
            )
            file.create_group("fits", track_order=True)
            groups = {"posterior": self.posterior, "nested": self.nested, "bands": self.bands}
            for group, record in (groups | {f"fits/{name}": fit for name, fit in self.fits.items()}).items():
                for name, array in get_stored_fields(record).items():
                    file.create_dataset(f"{group}/{name}", data=array, fletcher32=True)
        with write_atomically(directory / SAMPLES_FILENAME) as temporary:
            temporary.write_bytes(image.getbuffer())

    @classmethod
    def load(cls, folder: str | Path) -> Samples:
        """Read the samples of a finished run.

        Parameters
        ----------
        folder
            The run's output directory.

        Raises
        ------
        KnotskyError
            If samples.h5 is missing, damaged, or from a newer version of Knotsky.
        """
        with _open_samples(Path(folder)) as file:
            return cls(
                names=list(file.attrs["names"]),
                derived=int(file.attrs["derived"]),
                posterior=_read_group(WeightedSamples, file["posterior"]),
                nested=_read_group(DeadPoints, file["nested"]),
                bands=_read_group(SpectrumBands, file["bands"]),
                fits=_read_fits(file),
            )


def load_bandpower_fits(directory: Path) -> dict[str, BandpowerFit]:
    """Read only `Samples.fits`. Raises KnotskyError as `Samples.load` does."""
    with _open_samples(directory) as file:
        return _read_fits(file)


@contextmanager
def _open_samples(directory: Path) -> Iterator[h5py.File]:
    path = directory / SAMPLES_FILENAME
    try:
        with h5py.File(path, locking=False) as file:
            check_format_version(path, file.attrs["format_version"], FORMAT_VERSION)
            yield file
    except (OSError, KeyError, TypeError, RuntimeError) as error:
        cause = "there is no such file" if isinstance(error, FileNotFoundError) else "it is damaged"
        raise KnotskyError(f"Cannot read {path}: {cause}.") from None


def _read_fits(file: h5py.File) -> dict[str, BandpowerFit]:
    return {name: _read_group(BandpowerFit, group) for name, group in file["fits"].items()}


def _read_group[T](cls: type[T], group: h5py.Group) -> T:
    return from_stored_fields(cls, {key: dataset[()] for key, dataset in group.items()})
