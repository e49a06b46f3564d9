"""The baselines that a grid lacks: LS_0 for knots, power_law for other forms, and one spectrum for both hemispheres."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from knotsky_hpc.campaign.grid import AxisValue, GridCell
from knotsky_hpc.campaign.names import build_run_name
from knotsky_hpc.comparison.keys import (
    RunDescription,
    get_baseline_key,
    get_comparison_key,
    list_matching_baseline_keys,
)
from knotsky_hpc.config.document import apply_overrides
from knotsky_hpc.foundations.priors import get_prior_record
from knotsky_hpc.run.analysis import Analysis

type _Key = tuple[str, str]


@dataclass(frozen=True)
class PlannedRun:
    """A cell of a grid, its analysis file, and what decides its baseline."""

    cell: GridCell
    document: dict[str, Any]
    description: RunDescription
    has_penalty: bool


def describe_analysis(analysis: Analysis) -> RunDescription:
    """Describe a planned run by its declared priors. Runs that share them and their data are widened alike."""
    return RunDescription(
        analysis.settings.model_dump(mode="json", exclude_none=True),
        {name: get_prior_record(prior) for name, prior in analysis.parameters.priors.items()},
        tuple(analysis.spectrum.priors),
        analysis.checksums,
        analysis.shared_parameters,
    )


def find_missing_baselines(runs: Sequence[PlannedRun]) -> Iterator[tuple[int, GridCell, dict[str, Any]]]:
    """Yield each baseline that `runs` lack: the index of the first run that needs it, its cell and its document.

    Runs that differ only in their sampler, or in the priors of their own parameters, share one baseline.
    """
    keys = [get_comparison_key(run.description) for run in runs]
    available: set[_Key] = set()
    for key, run in zip(keys, runs, strict=True):
        if run.description.is_baseline:
            available.update((key, baseline_key) for baseline_key in list_matching_baseline_keys(run.description))
        if (width := _find_asymmetry_width(run.description)) and not width[1]:
            available.add(_get_asymmetry_key(run.description))
    for index, (key, run) in enumerate(zip(keys, runs, strict=True)):
        description = run.description
        # A smoothing spline is judged by cross-validation, and not by its evidence.
        if run.has_penalty:
            continue
        if (needed := (key, get_baseline_key(description))) not in available:
            available.add(needed)
            yield index, *_plan_spectrum_baseline(run)
        if (width := _find_asymmetry_width(description)) and (
            needed := _get_asymmetry_key(description)
        ) not in available:
            available.add(needed)
            cell = _relabel_cell(run.cell, AxisValue("0", "width=0", {}), replaced_keys={width[0]}, removed_keys=set())
            yield index, cell, apply_overrides(run.document, {width[0]: 0.0})


def _get_asymmetry_key(run: RunDescription) -> _Key:
    return get_comparison_key(run, "asymmetry"), "asymmetry"


def _find_asymmetry_width(run: RunDescription) -> tuple[str, float] | None:
    """Return the dotted key and the value of `difference.width`, if the run analyses both hemispheres."""
    for index, entry in enumerate(run.configuration["data"]["likelihoods"]):
        if isinstance(entry, dict) and entry.get("hemisphere") == "both":
            return f"data.likelihoods.{index}.difference.width", entry["difference"]["width"]
    return None


def _plan_spectrum_baseline(run: PlannedRun) -> tuple[GridCell, dict[str, Any]]:
    description, spectrum = run.description, run.description.baseline_spectrum
    own_names = {name.lower() for name in description.spectrum_only_parameters}
    user_priors = {name.lower(): (name, prior) for name, prior in description.configuration["priors"].items()}
    priors = dict(entry for folded, entry in user_priors.items() if folded not in own_names)
    cosmology_names = {name.lower() for name in description.configuration.get("cosmology", {})}
    inherited_names = {
        name: name
        for name in description.shared_parameters
        if name in description.priors and name.lower() not in {*cosmology_names, *user_priors}
    }
    for name, own_name in (description.baseline_parameters | inherited_names).items():
        if own_name.lower() in user_priors:
            priors[name] = user_priors[own_name.lower()][1]
        elif "value" in description.priors[own_name]:
            # A default argument of a user's function fixes the parameter.
            priors[name] = description.priors[own_name]["value"]
    model = {"spectrum": spectrum, **{end: description.configuration["model"][end] for end in ("k_min", "k_max")}}
    dropped_names = own_names - {name.lower() for name in description.baseline_parameters.values()}
    cell = _relabel_cell(
        run.cell,
        AxisValue(spectrum, spectrum, {}),
        replaced_keys={"model.spectrum", "model"},
        removed_keys={f"priors.{name}" for name in dropped_names},
    )
    return cell, apply_overrides(run.document, {"model": model, "priors": priors})


def _relabel_cell(cell: GridCell, value: AxisValue, replaced_keys: set[str], removed_keys: set[str]) -> GridCell:
    """Name a baseline after `cell`.

    `value` replaces the axis that sets one of `replaced_keys`, or comes first if none does. An axis that sets only
    `removed_keys` is left out of the name.
    """
    labels, name_parts = dict(cell.labels), []
    for axis, own_value in cell.values.items():
        keys = _get_lowercase_keys(own_value.changes)
        if keys & replaced_keys or (keys and keys <= removed_keys):
            labels[axis] = value.label
        if keys & replaced_keys:
            name_parts.append(value.name_part)
        elif not keys or not keys <= removed_keys:
            name_parts.append(own_value.name_part)
    return replace(
        cell,
        name=build_run_name(name_parts if value.name_part in name_parts else [value.name_part, *name_parts]),
        labels=labels,
    )


def _get_lowercase_keys(changes: Mapping[str, Any]) -> set[str]:
    return {key.lower() for key in changes}
