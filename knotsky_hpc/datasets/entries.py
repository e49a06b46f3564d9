"""The types of catalogue entry: how each is found on disk, read, verified and downloaded.

Settings are validated against the catalogue, so NumPy and the readers are imported only when a copy is read.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, ClassVar, Protocol, override

from knotsky_hpc.datasets.overlap import SATELLITE_SKY, ObservableRanges
from knotsky_hpc.datasets.store import compute_file_checksum, find_by_name
from knotsky_hpc.foundations.errors import KnotskyError

if TYPE_CHECKING:
    from knotsky_hpc.likelihoods.interface import Likelihood

type Downloader = Callable[[str, Path], None]
"""Download a URL to a path, or raise `DownloadError`."""


class DownloadError(Exception):
    """A URL gave no usable data. The message is a clause that states the cause."""


class CatalogueEntry(Protocol):
    """What `knotsky data` needs to list, verify and fetch a data set or a map."""

    @property
    def summary(self) -> str:
        """The contents, for `knotsky data list`."""

    @property
    def search_target(self) -> str:
        """The file or directory that `find_copies` searches for, as a phrase for error messages."""

    @property
    def url(self) -> str:
        """The default source of `download_copy`."""

    def find_copies(self, root: Path) -> Iterator[Path]:
        """Yield the copies under `root`, intact or not, shallowest first."""

    def verify_copy(self, path: Path) -> None:
        """Raise `DamagedDataError` unless the copy at `path` holds the published data."""

    def download_copy(self, name: str, url: str, staging_directory: Path, download_file: Downloader) -> Path:
        """Download and verify a copy of the entry `name`, and return its path, a child of `staging_directory`."""


@dataclass(frozen=True)
class LocalDataSet:
    """An intact copy of a data set, and its likelihood before any cuts."""

    path: Path
    """The clik directory, or the main file."""
    likelihood: Likelihood
    checksum: str
    """SHA-256 of the numbers that were read, independent of their location and formatting."""
    files: Sequence[Path]


@dataclass(frozen=True, kw_only=True)
class DataSet(ABC):
    """A `CatalogueEntry` that gives a likelihood. Each subclass handles one layout of files."""

    reader: str
    """The function that builds the likelihood, as "module:function"."""
    ranges: ObservableRanges
    """The range of each observable, before any cuts."""
    sky: str = SATELLITE_SKY
    """Data sets with the same `sky` must not overlap in `ranges`."""
    embedded_ranges: ObservableRanges = field(default_factory=dict)
    """Other measurements of the same sky that the likelihood has been marginalised with."""
    tau_prior: tuple[float, float] | None = None
    """The mean and standard deviation of the Gaussian on tau that its authors use in place of low-l EE."""
    is_tau_prior_preferred: bool = False
    """Whether published combinations use `tau_prior` in place of those of their other data sets."""
    shared_parameters: Mapping[str, str] = field(default_factory=dict)
    """By the name of a parameter of other data sets, the parameter of this one that replaces it in a joint analysis."""
    url: str = ""
    """The remote directory from which the files are downloaded one by one."""
    default_cuts: ObservableRanges = field(default_factory=dict)
    """The ranges that are kept where the analysis file sets no cut."""
    option_names: tuple[str, ...] = ()
    """The Boolean keys that the analysis file may set. `reader` receives them as keyword arguments."""
    is_always_cut: ClassVar[bool] = False
    """Whether bands and window tails are trimmed even if the analysis file sets no cut."""

    @property
    def summary(self) -> str:
        """The range of each observable."""
        return ", ".join(f"{name.upper()} {low}-{high}" for name, (low, high) in self.ranges.items())

    @abstractmethod
    def read_copy(self, path: Path, **options: bool) -> LocalDataSet:
        """Read and verify the copy at `path`, or raise `DamagedDataError`. `options` are passed to `reader`."""

    def verify_copy(self, path: Path) -> None:
        """Raise `DamagedDataError` unless the copy at `path` holds the published data."""
        self.read_copy(path)


@dataclass(frozen=True, kw_only=True)
class ClikDataSet(DataSet):
    """A clik directory. `reader` takes its path and its `ClikContents`."""

    directory_name: str
    checksums: Mapping[str, str | float]
    """By relative path, the digest or approximate checksum of each file that is read."""
    archive_urls: tuple[str, ...] = ()
    """Mirrors of a tar archive that contains the directory. They take precedence over `url`."""

    @property
    def search_target(self) -> str:
        """The clik directory."""
        return f"directory {self.directory_name}"

    def find_copies(self, root: Path) -> Iterator[Path]:
        """Yield the directories of this name under `root`."""
        return find_by_name(self.directory_name, root)

    @override
    def read_copy(self, path: Path, **options: bool) -> LocalDataSet:
        from knotsky_hpc.datasets.readers.clik import files as clik_files

        contents = clik_files.read_verified_files(path, self.checksums)
        digests = "".join(
            f"{clik_files.compute_digest(numbers)} {file}\n" for file, numbers in sorted(contents.items())
        )
        likelihood = resolve_name(self.reader)(path, contents, **options)
        files = [path / file for file in self.checksums]
        return LocalDataSet(path, likelihood, hashlib.sha256(digests.encode()).hexdigest(), files)

    def download_copy(self, name: str, url: str, staging_directory: Path, download_file: Downloader) -> Path:  # noqa: ARG002
        """Download each file of the directory, whose parent is at `url`."""
        directory = staging_directory / self.directory_name
        for file in self.checksums:
            download_file(f"{url.rstrip('/')}/{self.directory_name}/{file}", directory / file)
        self.verify_copy(directory)
        return directory


@dataclass(frozen=True, kw_only=True)
class FileDataSet(DataSet):
    """A main file, from which the reader finds any others. `reader` takes its path and a `ChecksummedReader`."""

    file_name: str
    checksum: str
    """A prefix of the `ChecksummedReader`'s checksum after all files are read."""
    reader_arguments: Mapping[str, str] = field(default_factory=dict)
    subdirectory_urls: Mapping[str, str] = field(default_factory=dict)
    """By name, the remote parent of each subdirectory that does not come from `url`. A mirror must hold them all."""
    is_always_cut: ClassVar[bool] = True

    @property
    def search_target(self) -> str:
        """The main file."""
        return f"file {self.file_name}"

    def find_copies(self, root: Path) -> Iterator[Path]:
        """Yield the main files of this name under `root`."""
        return find_by_name(self.file_name, root, Path.is_file)

    @override
    def read_copy(self, path: Path, **options: bool) -> LocalDataSet:
        return self._read_files(path, None, options)

    def download_copy(self, name: str, url: str, staging_directory: Path, download_file: Downloader) -> Path:
        """Download each file that the reader opens from the directory at `url`, into a directory called `name`."""
        directory = staging_directory / name

        def download_missing_file(path: Path) -> None:
            # A downloaded file names the next one before any checksum has been verified.
            if not path.resolve().is_relative_to(directory.resolve()):
                raise DownloadError(f"its files name {path}, which is outside their directory")
            relative_path = path.relative_to(directory)
            base_url = self.subdirectory_urls.get(relative_path.parts[0], url) if url == self.url else url
            download_file(f"{base_url.rstrip('/')}/{relative_path.as_posix()}", path)

        self._read_files(directory / self.file_name, download_missing_file, {})
        return directory

    def _read_files(
        self, path: Path, download_missing_file: Callable[[Path], None] | None, options: Mapping[str, bool]
    ) -> LocalDataSet:
        from knotsky_hpc.datasets.readers.clik.files import DamagedDataError
        from knotsky_hpc.datasets.readers.text_files import ChecksummedReader

        read_likelihood, files = resolve_name(self.reader), ChecksummedReader(download_missing_file)
        try:
            likelihood = read_likelihood(path, files, **self.reader_arguments, **options)
        except (KnotskyError, ValueError, IndexError) as error:
            raise DamagedDataError(str(error).rstrip(".")) from None
        if not files.checksum.startswith(self.checksum):
            raise DamagedDataError("it, or a file that it names, does not hold the published numbers")
        return LocalDataSet(path, likelihood, files.checksum, files.paths)


@dataclass(frozen=True, kw_only=True)
class MapEntry:
    """A `CatalogueEntry` for a HEALPix map or mask, whose name may replace a path in a map's settings."""

    file_name: str
    url_prefix: str
    sha256: str | None = None

    @property
    def summary(self) -> str:
        """The file format."""
        return "HEALPix file"

    @property
    def search_target(self) -> str:
        """The FITS file."""
        return f"file {self.file_name}"

    @property
    def url(self) -> str:
        """The URL of the file itself."""
        return self.url_prefix + self.file_name

    def find_copies(self, root: Path) -> Iterator[Path]:
        """Yield the files of this name under `root`."""
        return find_by_name(self.file_name, root, Path.is_file)

    def verify_checksum(self, path: Path) -> None:
        """Raise `DamagedDataError` if `sha256` is known and the file at `path` does not match it."""
        from knotsky_hpc.datasets.readers.clik.files import DamagedDataError

        if self.sha256 is not None and self.sha256 != compute_file_checksum(path):
            raise DamagedDataError("it has the wrong checksum")

    def verify_copy(self, path: Path) -> None:
        """Verify the checksum, and then read the whole map, which raises `KnotskyError` if it is incomplete."""
        from knotsky_hpc.sky.fits import read_map

        self.verify_checksum(path)
        read_map(path)

    def download_copy(self, name: str, url: str, staging_directory: Path, download_file: Downloader) -> Path:  # noqa: ARG002
        """Download the file at `url`."""
        download_file(url, path := staging_directory / self.file_name)
        self.verify_copy(path)
        return path
