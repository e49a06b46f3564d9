"""Display names for groups of runs, data sets and settings."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from knotsky_hpc.comparison.runs import FinishedRun


def name_groups(groups: Sequence[Sequence[FinishedRun]]) -> list[str]:
    """Return a unique name for each group: the labels that distinguish it from other groups, or else its data."""
    shared_labels = [_get_shared_labels(group) for group in groups]
    label_counts = Counter(label for labels in shared_labels for label in labels)
    names = [
        ", ".join(label for label in labels if label_counts[label] < len(groups)) or format_data_name(group[0])
        for labels, group in zip(shared_labels, groups, strict=True)
    ]
    name_counts, seen_counts = Counter(names), Counter[str]()
    for index, name in enumerate(names):
        if name_counts[name] > 1:
            seen_counts[name] += 1
            names[index] = f"{name} ({seen_counts[name]})"
    return names


def _get_shared_labels(runs: Sequence[FinishedRun]) -> list[str]:
    return [label for label in runs[0].labels if all(label in run.labels for run in runs)]


def format_data_name(run: FinishedRun) -> str:
    """Name the run's data sets, as in "planck2018 lite_TT + lowl_EE"."""
    by_source: dict[str, list[str]] = {}
    for name in run.result.data:
        source, _, part = name.partition(".")
        by_source.setdefault(source, []).append(part)
    return ", ".join(f"{source} {' + '.join(parts)}".strip() for source, parts in by_source.items())


def format_setting(setting: Any) -> str:
    """Format a value, list or nested section of the configuration on one line."""
    if isinstance(setting, dict):
        parts = (
            f"{key} ({format_setting(item)})" if isinstance(item, dict) else f"{key} = {format_setting(item)}"
            for key, item in setting.items()
            if item != {}
        )
        return ", ".join(parts)
    if isinstance(setting, list):
        return f"[{', '.join(map(format_setting, setting))}]"
    return f"{setting:.8g}" if isinstance(setting, float) else str(setting)


def format_count(count: int, noun: str) -> str:
    """Return "1 run" or "2 runs"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
