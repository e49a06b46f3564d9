"""Model sequences: runs that differ only in their number of knots, and form one line or column of a figure."""

from collections import defaultdict
from dataclasses import dataclass

from knotsky_hpc.comparison.baselines import ComparedRun
from knotsky_hpc.comparison.keys import get_sequence_key
from knotsky_hpc.primordial.names import KNOT_FAMILY_LABELS, parse_knot_name
from knotsky_hpc.report.inputs import ReportInput
from knotsky_hpc.report.naming import name_groups


@dataclass(frozen=True)
class PlottedSequence:
    """The runs of one family of spectra with the same settings, by increasing number of knots."""

    name: str
    entries: list[ComparedRun]

    @property
    def is_simulated(self) -> bool:
        """Whether the data are simulated."""
        return self.entries[0].run.is_simulated


def group_sequences(report_input: ReportInput) -> list[PlottedSequence]:
    """Return the sequences with free knots, then those with only a baseline, then those of parametric spectra."""
    groups: dict[tuple[int, tuple[str, str]], list[ComparedRun]] = defaultdict(list)
    for index, comparison in enumerate(report_input.comparisons):
        for entry in comparison.entries:
            groups[index, get_sequence_key(entry.run.description)].append(entry)
    names = name_groups([[entry.run for entry in entries] for entries in groups.values()])
    has_real_data = not all(run.is_simulated for run in report_input.runs)
    sequences = []
    for name, entries in zip(names, groups.values(), strict=True):
        prefixes = [name] if len(groups) > 1 else []
        prefixes += ["simulated"] if has_real_data and entries[0].run.is_simulated else []
        for family, members in _split_by_family(entries).items():
            sequences.append(PlottedSequence(", ".join([*prefixes, family]), members))
    return sorted(sequences, key=lambda sequence: {None: 2, 0: 1}.get(sequence.entries[-1].run.knot_count, 0))


def _split_by_family(entries: list[ComparedRun]) -> dict[str, list[ComparedRun]]:
    families = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.run.knot_count or 0):
        parsed = parse_knot_name(entry.run.result.spectrum)
        families[KNOT_FAMILY_LABELS[parsed[0]] if parsed else "parametric spectra"].append(entry)
    # LS_0 and CS_0 are the same model, so either starts both sequences, and needs none of its own.
    baselines = [entry for entry in entries if entry.run.knot_count == 0][:1]
    has_free_knots = any(entry.run.knot_count for entry in entries)
    return {
        family: baselines + members if members[0].run.knot_count else members
        for family, members in families.items()
        if not (has_free_knots and members == baselines)
    }
