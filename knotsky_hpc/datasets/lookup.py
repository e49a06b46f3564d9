"""Lookup of intact local copies under KNOTSKY_DATA. Nothing here downloads."""

from collections.abc import Callable, Sequence
from pathlib import Path

from knotsky_hpc.datasets import catalogue
from knotsky_hpc.datasets.entries import LocalDataSet, MapEntry
from knotsky_hpc.datasets.store import compute_file_checksum, find_by_name, get_data_root
from knotsky_hpc.foundations.errors import KnotskyError

# An analysis requests its data several times at start-up. This holds the last copy of each, with its files' metadata.
_CACHE: dict[str, tuple[LocalDataSet, list[object]]] = {}


def load_data_set(name: str, **options: bool) -> LocalDataSet:
    """Read the shallowest intact copy of the data set `name`, or raise `KnotskyError`.

    `options` are among the data set's `option_names`. The likelihood has no cuts.
    """
    data_set = catalogue.get_data_set(name)
    key = repr((data_set, options))

    def read_if_changed(path: Path) -> None:
        copy, metadata = _CACHE.get(key, (None, []))
        if copy is None or copy.path != path or _get_file_metadata(copy.files) != metadata:
            copy = data_set.read_copy(path, **options)
            _CACHE[key] = copy, _get_file_metadata(copy.files)

    _find_first_valid_copy(name, read_if_changed)
    return _CACHE[key][0]


def find_intact_copy(name: str) -> Path:
    """Return the shallowest copy of the data set or map `name` that passes verification, or raise `KnotskyError`."""
    return _find_first_valid_copy(name, catalogue.get_entry(name).verify_copy)


def locate_file(name: str) -> Path:
    """Resolve `name` as a map of the catalogue, else as a path, else as a file anywhere under KNOTSKY_DATA."""
    if isinstance(entry := catalogue.CATALOGUE.get(name.lower()), MapEntry):
        return _find_first_valid_copy(name.lower(), entry.verify_checksum)
    path, root = Path(name).expanduser(), get_data_root()
    if path.is_file():
        return path
    copies = [
        copy for copy in find_by_name(path.name, root, Path.is_file) if copy.parts[-len(path.parts) :] == path.parts
    ]
    if not copies:
        raise KnotskyError(f'There is no file "{name}" here or under {root}. `knotsky data list` shows the named data.')
    if other := next(
        (copy for copy in copies[1:] if compute_file_checksum(copy) != compute_file_checksum(copies[0])), None
    ):
        raise KnotskyError(f'"{name}" could be {copies[0]} or {other}, and they differ. Give the path.')
    return copies[0]


def _find_first_valid_copy(name: str, validate_copy: Callable[[Path], None]) -> Path:
    """Return the shallowest copy for which `validate_copy` raises no `DamagedDataError`."""
    from knotsky_hpc.datasets.readers.clik.files import DamagedDataError

    entry, root, errors = catalogue.get_entry(name), get_data_root(), []
    for path in entry.find_copies(root):
        try:
            validate_copy(path)
        except DamagedDataError as error:
            errors.append(f"{path} is damaged: {error}")
        else:
            return path
    if errors:
        raise KnotskyError(f"{name}: {errors[0]}.\nRun `knotsky data fetch {name}` for a new copy.")
    raise KnotskyError(
        f"{name}: there is no {entry.search_target} under {root}.\n"
        f"Run `knotsky data fetch {name}`, or set KNOTSKY_DATA to a directory that holds it."
    )


def _get_file_metadata(files: Sequence[Path]) -> list[object]:
    statuses = (file.stat() if file.exists() else None for file in files)
    return [status and (status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses]
