"""Plan the diagnostic tasks that [questions] adds to a campaign: null tests and changes of prior."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from knotsky_hpc.campaign.manifest import ManifestRun
from knotsky_hpc.campaign.requests import DiagnosticRequest, NullTestRequest, PriorKind, PriorSensitivityRequest
from knotsky_hpc.campaign.stages import CampaignTask
from knotsky_hpc.comparison.keys import RunDescription, get_sequence_key
from knotsky_hpc.config import validate_document
from knotsky_hpc.config.document import apply_overrides
from knotsky_hpc.config.questions import (
    DiagnosticDocument,
    NullTestSettings,
    PriorSensitivitySettings,
)
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.storage.formats import to_record
from knotsky_hpc.foundations.user_code import set_module_search_path
from knotsky_hpc.results.diagnostics import DIAGNOSTIC_FILENAME
from knotsky_hpc.results.identity import compute_fingerprint
from knotsky_hpc.run.analysis import Analysis
from knotsky_hpc.run.diagnostics import null_test, null_truth

QUESTIONS_KEY = "questions"


@dataclass(frozen=True)
class _SequenceRun:
    run: ManifestRun
    document: dict[str, Any]
    analysis: Analysis

    @property
    def record(self) -> dict[str, Any]:
        return {"run": to_record(self.run), "document": self.document}


def plan_diagnostics(
    table: object, runs: Sequence[tuple[ManifestRun, CampaignTask, RunDescription]], source: str
) -> tuple[list[DiagnosticRequest], list[CampaignTask]]:
    """Validate the [questions] `table`, and return the request of each model sequence and all their tasks."""
    with set_module_search_path(source):
        questions = validate_document(DiagnosticDocument, {QUESTIONS_KEY: table}, source).questions
    if not (questions.average or questions.null or questions.priors):
        raise KnotskyError(
            "questions: ask at least one, with [questions.average], [questions.null] or [questions.priors]."
        )
    sequences, requests, tasks = _group_sequences(runs), [], list[CampaignTask]()
    for sequence in sequences:
        labels = [member.run.labels for member in sequence.values()]
        shared_labels = [label for axis, label in labels[0].items() if all(entry[axis] == label for entry in labels)]
        request = DiagnosticRequest(
            name=", ".join(shared_labels) if len(sequences) > 1 else "",
            run_names={model: member.run.name for model, member in sequence.items()},
        )
        if questions.average:
            request.model_prior = _normalise_model_prior(questions.average.prior, list(sequence))
        if questions.null:
            request.null_test = _plan_null_test(questions.null, sequence, source, tasks)
        if questions.priors:
            request.prior_changes = list(_plan_prior_changes(questions.priors, sequence, source, tasks))
        requests.append(request)
    return requests, tasks


def _group_sequences(runs: Sequence[tuple[ManifestRun, CampaignTask, RunDescription]]) -> list[dict[str, _SequenceRun]]:
    """Group the runs with knots into sequences, each by model name with LS_0 first."""
    sequences: dict[tuple[str, str], dict[str, _SequenceRun]] = defaultdict(dict)
    with_knots = [entry for entry in runs if entry[2].is_knot_model]
    # LS_0 comes first. CS_0, the same model under another name, comes last and is used only if LS_0 is absent.
    with_knots.sort(key=lambda entry: (entry[2].spectrum != entry[2].model_name, not entry[2].is_baseline))
    for run, task, description in with_knots:
        member = _SequenceRun(run, task.document, Analysis(task.document, task.source))
        sequences[get_sequence_key(description)].setdefault(description.model_name, member)
    unmatched_runs = [
        next(iter(sequence.values())) for sequence in sequences.values() if "LS_0" not in sequence or len(sequence) < 2
    ]
    if unmatched_runs or not sequences:
        detail = f" The run {unmatched_runs[0].run.name} is in none." if unmatched_runs else ""
        raise KnotskyError(
            "questions: they need a model sequence: LS_0 and models with knots that differ in nothing else. "
            f'Give the [grid] an axis such as "model.spectrum" = ["LS_0", "LS_1"].{detail}'
        )
    return [{"LS_0": sequence["LS_0"]} | sequence for sequence in sequences.values()]


def _normalise_model_prior(weights: str | Mapping[str, float], models: list[str]) -> dict[str, float]:
    if isinstance(weights, str):
        weights = dict.fromkeys(models, 1.0) | ({"LS_0": len(models) - 1.0} if weights == "half" else {})
    if mismatched_models := sorted(set(weights) ^ set(models)):
        problem = "has no weight; 0 leaves it out" if mismatched_models[0] in models else "is not in the model sequence"
        raise KnotskyError(f"questions.average.prior: {mismatched_models[0]} {problem}.")
    return {model: weights[model] / sum(weights.values()) for model in models}


def _add_task(tasks: list[CampaignTask], name: str, document: dict[str, Any], source: str, inputs: object) -> str:
    """Append a task to `tasks`, and return its directory, which is named by the hash of `inputs`."""
    key = compute_fingerprint({"question": document["question"], "deciding": inputs})
    directory = f"{QUESTIONS_KEY}/{document['question']}-{key[:12]}"
    tasks.append(
        CampaignTask(
            "question", f"{name} ({key[:6]})", directory, document, source, key, output_file=DIAGNOSTIC_FILENAME
        )
    )
    return directory


def _plan_null_test(
    options: NullTestSettings, sequence: Mapping[str, _SequenceRun], source: str, tasks: list[CampaignTask]
) -> NullTestRequest:
    null_test.validate_null_test(sequence["LS_0"].analysis, options)
    document = {
        "question": "null",
        "ladder": {model: member.record for model, member in sequence.items()},
        "options": options.model_dump(mode="json", exclude_unset=True),
    }
    shared_inputs = [[member.run.fingerprint for member in sequence.values()], options.seed, options.draws]
    directory = _add_task(tasks, "null skies", document | {"amplitude": None}, source, [*shared_inputs, options.skies])
    if (feature := options.feature) is None:
        return NullTestRequest(directory=directory, level=options.level)
    injected = []
    for amplitude in feature.amplitudes:
        name = f"skies with {feature.vary} = {amplitude:g}"
        inputs = [*shared_inputs, null_truth.build_feature_identity(feature, amplitude), amplitude]
        injected.append((amplitude, _add_task(tasks, name, document | {"amplitude": amplitude}, source, inputs)))
    return NullTestRequest(
        directory=directory,
        level=options.level,
        feature=feature.spectrum,
        varied_parameter=feature.vary,
        injected=injected,
    )


def _get_prior_changes(prior_kind: PriorKind, low: float, high: float) -> dict[str, Any]:
    if prior_kind == "ends":
        return {"model.k_min": low, "model.k_max": high}
    return {"priors.A": [low, high]} if prior_kind == "A" else {"priors.lnk": [math.log(low), math.log(high)]}


def _check_shared_amplitude_prior(prior_kind: PriorKind, analysis: Analysis) -> None:
    """Reject a knot with its own amplitude prior, which a change of `priors.A` would not affect."""
    for name, prior in analysis.settings.priors.items():
        if prior_kind == "A" and re.fullmatch(r"a_\d+", name.lower()) and not isinstance(prior, int | float):
            raise KnotskyError(f"questions.priors.A: {name} has a prior of its own. Give all knots one, as priors.A.")


def _plan_prior_changes(
    options: PriorSensitivitySettings, sequence: Mapping[str, _SequenceRun], source: str, tasks: list[CampaignTask]
) -> Iterator[PriorSensitivityRequest]:
    kinds: tuple[PriorKind, ...] = ("A", "k", "ends")
    for prior_kind, (low, high) in ((kind, pair) for kind in kinds for pair in getattr(options, kind)):
        _check_shared_amplitude_prior(prior_kind, sequence["LS_0"].analysis)
        directories = {}
        for model, member in sequence.items():
            changed = apply_overrides(member.document, _get_prior_changes(prior_kind, low, high))
            try:
                (analysis := Analysis(changed, source)).validate_for_sampling(
                    same_data_analysis=sequence["LS_0"].analysis
                )
            except KnotskyError as error:
                cause = str(error).removeprefix(f"{source}: ")
                raise KnotskyError(f"questions.priors.{prior_kind}: [{low:g}, {high:g}] gives {cause}") from None
            document = {"question": "prior", **member.record, "changed": changed}
            name = f"{member.run.name} with {prior_kind} from {low:g} to {high:g}"
            directories[model] = _add_task(tasks, name, document, source, [member.run.fingerprint, analysis.identity])
        yield PriorSensitivityRequest(prior_kind=prior_kind, low=low, high=high, directories=directories)
