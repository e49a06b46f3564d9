"""CPU time and memory of `knotsky collect --no-figures` against the number of runs.

    python benchmarks/collect_scaling.py RUN_DIRECTORY 500 5000 50000

The campaigns are copies of one finished run with knots, as sequences of ten models on different data.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from knotsky_hpc.campaign.manifest import Manifest, ManifestRun
from knotsky_hpc.results.identity import IDENTITY_FILENAME, compute_fingerprint
from knotsky_hpc.results.result import RESULT_FILENAME

SPECTRA = [f"LS_{n}" for n in range(6)] + [f"CS_{n}" for n in range(1, 5)]


def replace_spectrum(result: dict, spectrum: str) -> dict:
    count = int(spectrum[3:])
    names = [f"lnk_{i + 1}" for i in range(count)] + [f"A_{i}" for i in range(count + 2)]
    return result | {
        "spectrum": spectrum,
        **{part: result[part] | dict.fromkeys(names, result[part]["A_0"]) for part in ("parameters", "priors")},
    }


def write_campaign(source: Path, size: int, directory: Path) -> None:
    result, identity_record = (json.loads((source / name).read_text()) for name in (RESULT_FILENAME, IDENTITY_FILENAME))
    runs = []
    for index in range(size):
        sky, spectrum = str(index // len(SPECTRA)), SPECTRA[index % len(SPECTRA)]
        name, identity = f"{sky}-{spectrum}", identity_record["identity"] | {"number": index}
        (directory / name).mkdir()
        (directory / name / RESULT_FILENAME).write_text(
            json.dumps(replace_spectrum(result, spectrum) | {"data": {"sky": sky}}, indent=2)
        )
        (directory / name / IDENTITY_FILENAME).write_text(json.dumps(identity_record | {"identity": identity}))
        runs.append(
            ManifestRun(name, name, spectrum, {"sky": sky, "model.spectrum": spectrum}, compute_fingerprint(identity))
        )
    Manifest(("sky", "model.spectrum"), tuple(runs)).save_to_directory(directory)


def main() -> None:
    print("runs, CPU s, peak MB")
    for size in map(int, sys.argv[2:]):
        with tempfile.TemporaryDirectory() as directory:
            write_campaign(Path(sys.argv[1]), size, Path(directory))
            command = [sys.executable, "-m", "knotsky_hpc", "collect", directory, "--no-figures"]
            discard_stdout = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
            _, status, usage = os.wait4(
                os.posix_spawn(sys.executable, command, os.environ, file_actions=discard_stdout), 0
            )
            if status or len(Path(directory, "evidence.csv").read_text().splitlines()) != size + 1:
                sys.exit("evidence.csv does not have a row for every run.")
            print(f"{size}, {usage.ru_utime + usage.ru_stime:.1f}, {usage.ru_maxrss / 1024:.0f}", flush=True)


if __name__ == "__main__":
    main()
