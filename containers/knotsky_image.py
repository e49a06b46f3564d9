"""Start-up hook that every Python interpreter in the container image imports."""

import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from knotsky_hpc.foundations import caches


def check_environment_not_cleaned() -> None:
    """Exit if Apptainer removed the launcher's variables, since N ranks would silently run as N separate jobs."""
    # Apptainer adds USER_PATH to the host's variables, so it is lost with them.
    if "APPTAINER_CONTAINER" in os.environ and "USER_PATH" not in os.environ:
        sys.stderr.write(
            "Knotsky does not run under --cleanenv, --containall or --compat: they hide the launcher's variables, so "
            "each rank would run as a job of its own. Leave the option out; the image ignores the host's Python.\n"
        )
        os._exit(1)  # Python is still starting, and would report SystemExit as a fatal error.


def copy_numba_cache() -> None:
    """Copy the image's numba cache to a directory unique to this build, since numba reads only a writable cache."""
    caches.configure_cache_directories()
    (image_cache,) = Path(sys.prefix, "compiled").iterdir()
    cache = Path(os.environ.get("NUMBA_CACHE_DIR") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "numba"))
    destination = cache if cache.name == image_cache.name else cache.expanduser() / image_cache.name
    # When ranks start concurrently, one rename succeeds and the others raise OSError.
    with suppress(OSError):
        if not destination.exists():
            destination.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=destination.parent) as staging_directory:
                shutil.copytree(image_cache, Path(staging_directory, "copy")).rename(destination)
    os.environ["NUMBA_CACHE_DIR"] = str(destination)


check_environment_not_cleaned()
copy_numba_cache()
