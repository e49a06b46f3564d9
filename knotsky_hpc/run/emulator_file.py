"""The build of an emulator into a file of the user's choice, as by `knotsky table build`."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.parallel import Pool
from knotsky_hpc.foundations.progress import Progress
from knotsky_hpc.foundations.storage.locks import lock_directory
from knotsky_hpc.model.emulator_coverage import find_out_of_range_amplitude
from knotsky_hpc.results.identity import compute_fingerprint
from knotsky_hpc.run.analysis import Analysis
from knotsky_hpc.run.emulator_selection import ensure_emulator, specify_prior_emulator
from knotsky_hpc.theory.emulator.specification import SHIPPED_SPECIFICATION
from knotsky_hpc.theory.emulator.table import save_emulator
from knotsky_hpc.theory.training.build import build_emulator, hash_specification

_PLANCK_LIKE_DOCUMENT = {"model": {"spectrum": "power_law"}, "data": {"likelihoods": ["mock"]}}


def build_emulator_file(
    output_path: Path,
    pool: Pool,
    on_progress: Callable[[Progress], None],
    analysis_path: Path | None = None,
    lmax: int = 0,
    bb: bool = False,
    whole_prior: bool = False,
) -> None:
    """Build an emulator, with a checkpoint in the directory `<output_path>.building`.

    Parameters
    ----------
    analysis_path
        The analysis whose prior and data the emulator covers. By default that is a Planck-like analysis if `lmax` or
        `bb` is given, and otherwise the specification is that of the shipped emulator.
    lmax
        A lower limit on the largest multipole.
    bb
        Whether to include BB even if the data do not need it.
    whole_prior
        Whether to train uniformly over the prior, even where a run would train around the posterior.
    """
    if output_path.exists():
        raise KnotskyError(f"{output_path} exists. Choose another name, or delete it.")
    analysis, model, specification = None, None, SHIPPED_SPECIFICATION
    if analysis_path:
        analysis = Analysis.from_toml(analysis_path, {"theory.table": None}, check=False)
    elif lmax or bb:
        analysis = Analysis(_PLANCK_LIKE_DOCUMENT)
    if analysis:
        model, theory = analysis.model, analysis.model.theory
        ln_A_s = find_out_of_range_amplitude(model) if model.projection else None
        model = replace(model, theory=replace(theory, lmax=max(theory.lmax, lmax), bb=theory.bb or bb))
        specification = specify_prior_emulator(model, ln_A_s)
    directory = output_path.with_name(f"{output_path.name}.building")
    key = compute_fingerprint({"recipe": hash_specification(specification), "data": analysis and analysis.checksums})
    with (
        lock_directory(directory),
        CheckpointedExecutor.open_checkpoint(pool, directory / "checkpoint", key, on_progress=on_progress) as executor,
    ):
        if model and (model.theory.missing_capability or not analysis_path) and not whole_prior:
            save_emulator(ensure_emulator(model, directory, executor).theory.emulator, output_path)
        else:
            save_emulator(build_emulator(specification, executor), output_path)
        executor.discard_checkpoint()
    shutil.rmtree(directory)
