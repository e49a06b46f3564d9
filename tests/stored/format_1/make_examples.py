"""Create the archives in this directory: one example of everything that Knotsky stores, from simulated data.

    PYTHONPATH=CHECKOUT python make_examples.py [EXAMPLE ...]

CHECKOUT is a checkout of 9b4bb25, the release that wrote format 1. The campaign needs what tests/slurm_cluster.py
needs. Each archive holds the inputs and the output directory `out`, without the figures, reports and text chains,
which Knotsky never reads. The archives stand for users' files, so never regenerate them with a later version.
"""

import json
import os
import socket
import subprocess
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

ARCHIVE_DIRECTORY = Path(__file__).resolve().parent
OMITTED_PATTERNS = ("*.png", "*.pdf", "*.html", "*.md", "*.tex", "chain*", ".drawn", ".tabled")
MOCK = '{ name = "mock", spectra = "TT", lmax = 60 }'
SIMULATED_MAP = '{ name = "simulated_map", nside = 32, beam = 120, lmin = 28, lmax = 50, galactic_cut = 60 }'
POWER_LAW = 'spectrum = "power_law"'
ANALYSIS = """\
[model]
{model}

[data]
likelihoods = [{likelihood}]

[sampler]
live_points = 32
target_error = 0.5

[verification]
pilot = 4

[priors]
omega_b = 0.0224
omega_cdm = 0.12
h = 0.673
tau = 0.054
{extra}
"""
CAMPAIGN = """\
A = [2, 4]

[grid]
"model.spectrum" = ["LS_0", "LS_1"]

[questions.average]

[questions.null]
skies = 2
draws = 3

[questions.priors]
A = [[2.2, 3.8]]

[slurm]
options = ["--hold"]
"""
USER_FUNCTIONS = """\
import numpy as np


def tilted(k, ln_A_s=3.04, n_s=0.965):
    return 1e-10 * np.exp(ln_A_s) * (k / 0.05) ** (n_s - 1)


def ln_l(spectra, gain=1.0):
    return -(((gain * spectra["tt"][:, 40:60].mean(axis=1) - 1430) / 60) ** 2) / 2
"""
USER_OBJECT = """\
import numpy as np

from knotsky_hpc.foundations.priors import Normal, Uniform
from knotsky_hpc.foundations.windows import Windows
from knotsky_hpc.likelihoods.gaussian import Term, gaussian
from knotsky_hpc.likelihoods.interface import Bandpowers

ell, value, error = np.array([20, 50]), np.array([900.0, 1430.0]), np.array([90.0, 60.0])
likelihood = gaussian(
    Bandpowers(("tt", "tt"), ell, value, error),
    np.diag(error**2),
    [Term(Windows({"tt": np.eye(51)[ell]}), {"gain": 2}), Term((ell / 50) ** -0.5, {"dust": 1})],
    {"gain": Normal(1, 0.01), "dust": Uniform(0, 50)},
)
"""
# The process exits during verification without releasing its claim, as if it had been killed.
KILLED_RUN = """\
import os
from knotsky_hpc import Analysis

def exit_during_verification(progress):
    if "CLASS" in progress.phase and progress.done >= 2:
        os._exit(0)

os.environ["KNOTSKY_CHECKPOINT_SECONDS"] = "0"
Analysis.from_toml("analysis.toml").run("out", 1, exit_during_verification)
"""


def write_analysis(model=POWER_LAW, likelihood=MOCK, extra="", path="analysis.toml"):
    Path(path).write_text(ANALYSIS.format(model=model, likelihood=likelihood, extra=extra))


def run_command(*arguments, env=None):
    subprocess.run([sys.executable, "-m", "knotsky_hpc", *arguments], check=True, env=os.environ | (env or {}))


def run_analysis(path="analysis.toml", output_directory="out"):
    run_command("run", path, "-o", output_directory, "-j", "1")
    if not Path(output_directory, "evidence.csv").exists():
        run_command("collect", output_directory, "--no-figures")


def make_run():
    write_analysis()
    run_analysis()


def make_campaign():
    """Submitted to Slurm, cancelled while held, and then run locally: it has a ledger, task files and results."""
    sys.path.insert(0, str(ARCHIVE_DIRECTORY.parents[1]))
    from slurm_cluster import start_private_slurm

    write_analysis('spectrum = "LS_0"', extra=CAMPAIGN)
    with start_private_slurm() as cluster:
        run_command("submit", "analysis.toml", "-o", "out", env=cluster.env | {"KNOTSKY_DATA": "data"})
    run_analysis()


def make_map():
    write_analysis(likelihood=SIMULATED_MAP)
    run_analysis()


def make_cross_validation():
    model = 'spectrum = "smoothing_spline"\nknots = [2e-4, 2e-3, 0.01]'
    write_analysis(model, MOCK.replace("60", "120"), "\n[cross_validation]\npenalties = [1, 100]")
    run_analysis()


def make_table():
    """A run with a table from `table build`."""
    write_analysis(extra='\n[cosmology]\nN_eff = 3.2\n\n[theory]\ntable = "table.h5"')
    run_command("table", "build", "--for", "analysis.toml", "-o", "table.h5", "-j", "1")
    run_analysis()


def make_user_functions():
    Path("functions.py").write_text(USER_FUNCTIONS)
    likelihood = '{ name = "python", function = "functions:ln_l", spectra = ["TT"], lmax = 60 }'
    write_analysis('spectrum = "functions:tilted"', likelihood, "ln_A_s = [2.7, 3.4]")
    run_analysis()


def make_user_object():
    Path("bandpowers.py").write_text(USER_OBJECT)
    write_analysis(likelihood='"bandpowers:likelihood"', extra="n_s = 0.965")
    run_analysis()


def make_checkpoint():
    """A killed run with its claim. expected.json is the result of the same analysis without an interruption."""
    write_analysis(extra="ln_A_s = [2.5, 3.7]\nn_s = [0.8, 1.2]")
    subprocess.run([sys.executable, "-c", KILLED_RUN], check=True)
    for token in Path("out/.claim").iterdir():
        token.write_text(json.dumps(json.loads(token.read_text()) | {"host": "node1", "namespace": "pid:[1]"}))
    with tempfile.TemporaryDirectory() as output_directory:
        run_command("run", "analysis.toml", "-o", output_directory, "-j", "1")
        Path("expected.json").write_bytes(Path(output_directory, "result.json").read_bytes())


def replace_local_paths(directory):
    """Only job scripts and task files hold absolute paths."""
    for script in directory.glob("out/slurm/*/*"):
        text = script.read_text().replace(sys.executable, "/home/user/venv/bin/python")
        script.write_text(text.replace(str(directory), "/home/user/study"))


def write_archive(directory, archive_path):
    local_names = [str(directory), sys.prefix, socket.gethostname(), *os.environ["PYTHONPATH"].split(os.pathsep)]
    with tarfile.open(archive_path, "w:xz", format=tarfile.GNU_FORMAT) as archive:
        for path in sorted(directory.rglob("*")):
            if path.is_file() and not any(map(path.match, (*OMITTED_PATTERNS, "*.pyc"))):
                content = path.read_bytes()
                assert not any(name.encode() in content for name in local_names if len(name) > 4), path
                member = tarfile.TarInfo(path.relative_to(directory).as_posix())
                member.size = len(content)
                with path.open("rb") as stream:
                    archive.addfile(member, stream)


EXAMPLES = {
    "run": make_run,
    "checkpoint": make_checkpoint,
    "campaign": make_campaign,
    "map": make_map,
    "cross_validation": make_cross_validation,
    "user_functions": make_user_functions,
    "user_object": make_user_object,
    "table": make_table,
}

if __name__ == "__main__":
    for example in sys.argv[1:] or EXAMPLES:
        with tempfile.TemporaryDirectory() as temporary_directory, chdir(temporary_directory):
            EXAMPLES[example]()
            replace_local_paths(Path.cwd())
            write_archive(Path.cwd(), ARCHIVE_DIRECTORY / f"{example}.tar.xz")
