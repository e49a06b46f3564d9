"""Downloads of data sets and maps. Nothing appears under KNOTSKY_DATA until it is complete and verified."""

import gzip
import shutil
import tarfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pooch

from knotsky_hpc.datasets.catalogue import get_entry
from knotsky_hpc.datasets.entries import ClikDataSet, Downloader, DownloadError
from knotsky_hpc.datasets.lookup import find_intact_copy
from knotsky_hpc.datasets.readers.clik.files import DamagedDataError
from knotsky_hpc.datasets.store import get_data_root
from knotsky_hpc.foundations.errors import KnotskyError

TIMEOUT_SECONDS = 60

type ProgressCallback = Callable[[int, int], None]
"""Takes the bytes received and the bytes expected. The latter is zero if the server does not state it."""


@dataclass(frozen=True)
class InstalledCopy:
    """The outcome of one download."""

    path: Path
    backup_path: Path | None
    """The new name of a damaged copy that occupied `path`."""


def fetch_missing(
    names: Sequence[str], on_progress: ProgressCallback, url: str | None = None
) -> dict[str, InstalledCopy]:
    """Download the catalogue entries among `names` that have no intact copy, from the mirror `url` if it is given."""
    missing = {name: get_entry(name) for name in names if not _has_intact_copy(name)}
    archives: dict[tuple[str, ...], dict[str, ClikDataSet]] = {}
    unarchived = []
    for name, entry in missing.items():
        if isinstance(entry, ClikDataSet) and entry.archive_urls:
            archives.setdefault((url,) if url else entry.archive_urls, {})[name] = entry
        else:
            unarchived.append(name)
    if url and unarchived and len(missing) > 1:
        raise KnotskyError(f"{unarchived[0]} is in no archive, so with --url it must be fetched by itself.")
    root, download_file = get_data_root(), partial(_download_file, on_progress=on_progress)
    installed: dict[str, InstalledCopy] = {}
    try:
        for urls, members in archives.items():
            installed |= _fetch_archive(urls, members, root, download_file)
        for name in unarchived:
            # Two data sets may share their files.
            if not _has_intact_copy(name):
                installed[name] = _fetch_entry(name, url or missing[name].url, root, download_file)
    except OSError as error:
        raise KnotskyError(
            f"cannot write data under {root}: {error.strerror or error}.\n"
            "Set KNOTSKY_DATA to a writable directory with 1 GB free (3 GB for the Nside 2048 maps)."
        ) from None
    return installed


def _has_intact_copy(name: str) -> bool:
    try:
        find_intact_copy(name)
    except KnotskyError:
        return False
    return True


@contextmanager
def _create_staging_directory(root: Path) -> Iterator[Path]:
    """Yield a directory inside `root`, for an atomic rename. It is hidden, so that lookups skip a partial download."""
    root.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".fetch-", dir=root) as directory:
        yield Path(directory)


def _fetch_archive(
    urls: Sequence[str], members: Mapping[str, ClikDataSet], root: Path, download_file: Downloader
) -> dict[str, InstalledCopy]:
    failures = []
    for url in urls:
        with _create_staging_directory(root) as staging_directory:
            archive, extracted = staging_directory / "archive", staging_directory / "extracted"
            try:
                download_file(url, archive)
                _extract_archive(archive, extracted)
                staged = {name: _stage_member(entry, extracted, staging_directory) for name, entry in members.items()}
            except DownloadError as error:
                failures.append(f"  {url}: {error}\n")
            else:
                return {name: _install_copy(directory, root) for name, directory in staged.items()}
    raise KnotskyError(
        f"could not fetch {', '.join(members)}:\n{''.join(failures)}"
        f"Try again, name a mirror with --url, or download the archive elsewhere and unpack it under {root}."
    )


def _fetch_entry(name: str, url: str, root: Path, download_file: Downloader) -> InstalledCopy:
    with _create_staging_directory(root) as staging_directory:
        try:
            staged = get_entry(name).download_copy(name, url, staging_directory, download_file)
        except (DownloadError, DamagedDataError, KnotskyError) as error:
            raise KnotskyError(
                f"could not fetch {name}:\n  {url}: {error}\n"
                f"Try again, name a mirror with --url, or download its files elsewhere and put them under {root}."
            ) from None
        return _install_copy(staged, root)


def _download_file(url: str, path: Path, on_progress: ProgressCallback) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    progress = _ProgressAdapter(on_progress)
    download = pooch.HTTPDownloader(progressbar=progress, chunk_size=1 << 16, timeout=TIMEOUT_SECONDS)
    try:
        download(url, str(path), None)
    except (OSError, ValueError) as error:
        # Network errors are OSErrors too, but only file system errors have an errno.
        if getattr(error, "errno", None):
            raise
        raise DownloadError(f"the download failed ({_get_root_cause(error)})") from None


def _get_root_cause(error: BaseException) -> BaseException:
    while error.__context__ is not None:
        error = error.__context__
    return error


def _extract_archive(archive: Path, directory: Path) -> None:
    try:
        with tarfile.open(archive) as tar:
            tar.extractall(directory, filter="data")
    except tarfile.FilterError as error:
        raise DownloadError(f"the archive is unsafe to unpack ({error})") from None
    except tarfile.TarError, EOFError, gzip.BadGzipFile, zlib.error:
        raise DownloadError("the response is not a complete tar archive") from None


def _stage_member(entry: ClikDataSet, extracted: Path, staging_directory: Path) -> Path:
    """Return a verified copy of the entry's directory, with no symbolic links into `extracted`."""
    directory = next(entry.find_copies(extracted), None)
    if directory is None:
        raise DownloadError(f"the archive holds no {entry.directory_name}")
    try:
        entry.verify_copy(directory)
    except DamagedDataError as error:
        raise DownloadError(f"its {entry.directory_name} is damaged: {error}") from None
    return Path(shutil.copytree(directory, staging_directory / entry.directory_name))


def _install_copy(staged: Path, root: Path) -> InstalledCopy:
    path, backup_path = root / staged.name, None
    if path.exists(follow_symlinks=False):
        candidates = (root / f"{staged.name}.damaged-{number}" for number in count(1))
        backup_path = path.rename(next(each for each in candidates if not each.exists(follow_symlinks=False)))
    return InstalledCopy(staged.rename(path), backup_path)


@dataclass
class _ProgressAdapter:
    """The methods of a tqdm progress bar that pooch calls."""

    on_progress: ProgressCallback
    total: int = 0
    received: int = 0

    def update(self, size: int) -> None:
        self.received += size
        self.on_progress(min(self.received, self.total or self.received), self.total)

    def reset(self) -> None:
        self.received = 0

    def close(self) -> None:
        pass
