"""Expand [grid] into its axes, and into the overrides of the analysis file for each combination of their values."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from knotsky_hpc.campaign.names import build_run_name, format_label
from knotsky_hpc.foundations.errors import KnotskyError

MAX_RUN_COUNT = 100_000


@dataclass(frozen=True)
class AxisValue:
    """One value of an axis: its display `label`, and the `changes` that it makes, by dotted key."""

    label: str
    name_part: str
    """Its contribution to the name of a run."""
    changes: dict[str, Any]


@dataclass(frozen=True)
class GridCell:
    """One combination of axis values, which defines one run. `labels` are by axis, and `changes` by dotted key."""

    name: str
    labels: dict[str, str]
    changes: dict[str, Any]
    values: dict[str, AxisValue] = field(default_factory=dict)
    """By axis."""


def parse_axes(grid: object) -> dict[str, list[AxisValue]]:
    """Validate the [grid] table and return the values of each axis, in the order of the file."""
    if not isinstance(grid, Mapping) or not grid:
        raise KnotskyError('grid: give it at least one axis, such as "model.spectrum" = ["LS_0", "LS_1"].')
    specification = list(_flatten_axes(grid, ""))
    if (run_count := math.prod(len(entries) for _, entries in specification)) > MAX_RUN_COUNT:
        raise KnotskyError(
            f"grid: it has {run_count:,} runs, and the limit is {MAX_RUN_COUNT:,}. Split it into several files."
        )
    axes = [(axis, [_parse_axis_value(axis, entry) for entry in entries]) for axis, entries in specification]
    for (first_axis, first_values), (second_axis, second_values) in itertools.combinations(axes, 2):
        if first_axis.lower() == second_axis.lower():
            raise KnotskyError(f'grid: the axis "{first_axis}" appears twice.')
        if shared_keys := get_changed_keys(first_values) & get_changed_keys(second_values):
            raise KnotskyError(
                f'grid: the axes "{first_axis}" and "{second_axis}" both set {min(shared_keys)}. Set it in one of them.'
            )
    return dict(axes)


def get_changed_keys(values: Sequence[AxisValue]) -> set[str]:
    """Return the dotted keys, in lower case, that any of `values` sets."""
    return {key.lower() for value in values for key in value.changes}


def iterate_cells(axes: Mapping[str, Sequence[AxisValue]]) -> Iterator[GridCell]:
    """Yield every combination of axis values, with the last axis varying fastest."""
    for values in itertools.product(*axes.values()):
        changes = [change for value in values for change in value.changes.items()]
        # A whole list is set before one of its entries, whichever axis comes first.
        changes.sort(key=lambda change: change[0].count("."))
        labels = {axis: value.label for axis, value in zip(axes, values, strict=True)}
        yield GridCell(
            build_run_name([value.name_part for value in values]),
            labels,
            dict(changes),
            dict(zip(axes, values, strict=True)),
        )


def _flatten_axes(table: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Sequence[Any]]]:
    """Yield each axis and its entries. TOML parses an unquoted dotted key as nested tables, which are joined."""
    for key, specification in table.items():
        axis = prefix + key
        if isinstance(specification, Mapping) and {"from", "to"} & {name.lower() for name in specification}:
            yield axis, _parse_range(axis, {name.lower(): number for name, number in specification.items()})
        elif isinstance(specification, Mapping) and specification:
            yield from _flatten_axes(specification, f"{axis}.")
        elif isinstance(specification, list) and specification:
            yield axis, specification
        else:
            raise KnotskyError(
                f'grid: "{axis}" needs a list of values, or {{ from = 1, to = 10 }}, not {specification!r}.'
            )


def _parse_range(axis: str, specification: Mapping[str, Any]) -> range:
    bounds = {"step": 1, **specification}
    if set(bounds) != {"from", "to", "step"} or any(type(number) is not int for number in bounds.values()):
        raise KnotskyError(f'grid: "{axis}": a range needs the integers "from" and "to", and may have "step".')
    if bounds["step"] < 1 or bounds["to"] < bounds["from"]:
        raise KnotskyError(f'grid: "{axis}": a range counts upward, and this one is empty.')
    if (bounds["to"] - bounds["from"]) // bounds["step"] >= MAX_RUN_COUNT:
        raise KnotskyError(
            f'grid: "{axis}" alone exceeds the limit of {MAX_RUN_COUNT:,} runs. Split it into several files.'
        )
    return range(bounds["from"], bounds["to"] + 1, bounds["step"])


def _parse_axis_value(axis: str, entry: Any) -> AxisValue:
    label = next((key for key in entry if key.lower() == "label"), None) if isinstance(entry, Mapping) else None
    if label is None:
        if "." not in axis and (not isinstance(entry, Mapping) or any("." in key for key in entry)):
            raise KnotskyError(
                f'grid: "{axis}" is not a dotted key such as "model.spectrum", so each of its values must be a table '
                'with a label, such as { label = "wide", "priors.tau" = [0.02, 0.2] }.'
            )
        text = format_label(entry)
        is_self_describing = isinstance(entry, str) or (
            isinstance(entry, list) and all(isinstance(item, str) for item in entry)
        )
        return AxisValue(text, text if is_self_describing else f"{axis.rpartition('.')[2]}={text}", {axis: entry})
    if not isinstance(text := entry[label], str) or not text.strip():
        raise KnotskyError(f'grid: "{axis}": a label is text in quotes, not {text!r}.')
    overrides = {axis if key.lower() == "value" else key: value for key, value in entry.items() if key != label}
    return AxisValue(text, text, dict(_flatten_keys(overrides, "", inside_list=False)))


def _flatten_keys(table: Mapping[str, Any], prefix: str, inside_list: bool) -> Iterator[tuple[str, Any]]:
    """Yield dotted keys and values. A table below a section's key is a value, as in tau = { normal = [0, 1] }."""
    for key, value in table.items():
        nested = isinstance(value, Mapping) and bool(value)
        indexed = nested and all(name.isdecimal() for name in value)
        if indexed or (nested and (inside_list or "." not in prefix + key)):
            yield from _flatten_keys(value, f"{prefix}{key}.", inside_list or indexed)
        else:
            yield prefix + key, value
