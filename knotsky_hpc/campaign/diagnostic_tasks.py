"""Run the diagnostic tasks that `diagnostics` plans, from the finished runs of a campaign."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from knotsky_hpc.campaign.manifest import ManifestRun
from knotsky_hpc.campaign.stages import CACHE_DIRECTORY, INPUTS_CHANGED_MESSAGE, CampaignTask
from knotsky_hpc.campaign.state import read_run_state
from knotsky_hpc.config.questions import (
    NullTestSettings,
)
from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.priors import get_prior_record
from knotsky_hpc.foundations.storage.formats import from_record
from knotsky_hpc.foundations.storage.locks import lock_directory
from knotsky_hpc.foundations.user_code import set_module_search_path
from knotsky_hpc.results.diagnostics import DIAGNOSTIC_FILENAME, PriorChangeEvidence
from knotsky_hpc.results.identity import CHECKPOINT_DIRECTORY, compute_fingerprint, is_same_fingerprint
from knotsky_hpc.results.result import Result
from knotsky_hpc.results.samples import Samples
from knotsky_hpc.run.analysis import Analysis, ProgressListener
from knotsky_hpc.run.diagnostics import null_models, null_test
from knotsky_hpc.run.diagnostics.prior_change import ReweightingError, reweight_evidence
from knotsky_hpc.run.resume import RunConditions, resume_or_restart


def run_diagnostic(
    task: CampaignTask, campaign_directory: Path, pool: parallel.Pool, listener: ProgressListener
) -> None:
    """Run or resume a null test or a change of prior, unless its result exists."""
    directory = campaign_directory / task.directory
    with lock_directory(directory), set_module_search_path(task.source):
        if not (directory / DIAGNOSTIC_FILENAME).exists():
            handler = _run_null_test if task.document["question"] == "null" else _run_prior_change
            handler(task, campaign_directory, pool, listener)


def _load_analysis(record: Mapping[str, Any], source: str) -> Analysis:
    analysis = Analysis(record["document"], source)
    if not is_same_fingerprint(compute_fingerprint(analysis.identity), record["run"]["fingerprint"]):
        raise KnotskyError(INPUTS_CHANGED_MESSAGE)
    return analysis


def _load_finished_run(record: Mapping[str, Any], campaign_directory: Path) -> tuple[Result, Samples]:
    state = read_run_state(campaign_directory, run := from_record(ManifestRun, record["run"]))
    if state.result is None:
        raise KnotskyError(f"This diagnostic needs the result of the run {run.name}, whose state is: {state.status}.")
    return state.result, Samples.load(campaign_directory / run.directory)


def _run_null_test(
    task: CampaignTask, campaign_directory: Path, pool: parallel.Pool, listener: ProgressListener
) -> None:
    records, directory = task.document["ladder"], campaign_directory / task.directory
    result, samples = _load_finished_run(records["LS_0"], campaign_directory)
    analyses = [_load_analysis(record, task.source) for record in records.values()]
    options = NullTestSettings.model_validate(task.document["options"])
    with CheckpointedExecutor.open_checkpoint(
        pool, directory / CHECKPOINT_DIRECTORY, task.fingerprint, on_progress=listener
    ) as executor:
        fiducial_point = null_models.find_most_probable_sample(analyses[0], samples)
        models = null_models.NullTestModels.from_analyses(
            analyses, fiducial_point, campaign_directory / CACHE_DIRECTORY, result.table.sha256
        )
        simulate = partial(
            null_test.run_null_simulations, models, list(records), options, task.document["amplitude"], executor
        )
        baseline = analyses[0].resolve_conditions(campaign_directory / CACHE_DIRECTORY)
        knot_priors = {
            f"{model}.{name}": get_prior_record(prior)
            for model, analysis in zip(records, analyses, strict=True)
            for name, prior in analysis.parameters.priors.items()
            if name not in baseline.priors
        }
        current = RunConditions(theory_version=baseline.theory_version, priors=baseline.priors | knot_priors)
        unrecorded = RunConditions(
            theory_version=result.theory_version, priors=result.priors | knot_priors, sampler_revision=1
        )
        resume_or_restart(executor, current, unrecorded, simulate).save_to_directory(directory)
        executor.discard_checkpoint()


def _run_prior_change(
    task: CampaignTask, campaign_directory: Path, pool: parallel.Pool, listener: ProgressListener
) -> None:
    original, modified = _load_analysis(task.document, task.source), Analysis(task.document["changed"], task.source)
    modified.validate_for_sampling(same_data_analysis=original)
    result, samples = _load_finished_run(task.document, campaign_directory)
    stored = RunConditions(theory_version=result.theory_version, priors=result.priors)
    if difference := original.resolve_conditions(campaign_directory / CACHE_DIRECTORY).find_difference(stored):
        run_directory = campaign_directory / from_record(ManifestRun, task.document["run"]).directory
        raise KnotskyError(
            f"No evidence computed now can be compared with that in {run_directory}: {difference}. "
            "Run the campaign in another output directory."
        )
    try:
        evidence = reweight_evidence(original, modified, result, samples)
    except ReweightingError as error:
        result = modified.run_on_pool(
            pool, campaign_directory / task.directory / "run", listener, campaign_directory / CACHE_DIRECTORY
        )
        assert result.ln_z is not None
        assert result.ln_z_err is not None
        evidence = PriorChangeEvidence(
            ln_z=result.ln_z, ln_z_err=result.ln_z_err, method="new run", rerun_reason=str(error)
        )
    evidence.save_to_directory(campaign_directory / task.directory)
