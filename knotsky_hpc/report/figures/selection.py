"""Select the runs that the figures show. Their number is limited, so that the cost does not grow with the campaign."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from knotsky_hpc.comparison.runs import FinishedRun, RunProblem
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.report.inputs import ReportInput
from knotsky_hpc.report.sequences import PlottedSequence, group_sequences
from knotsky_hpc.results.samples import Samples

MAX_SEQUENCE_COUNT = 6
MAX_SEQUENCE_LENGTH = 22
MAX_PANEL_ROWS = 8
MAX_MODEL_PAIRS = 3


@dataclass(frozen=True)
class ModelPair:
    """The samples of a comparison's leading model and then of its baseline. Either may be absent."""

    file_suffix: str
    caption_suffix: str
    samples: dict[FinishedRun, Samples]


@dataclass
class FigureSelection:
    """The input of every figure: the selected model sequences, and a cache of their samples."""

    report_input: ReportInput
    sequences: list[PlottedSequence]
    limit_notes: list[str]
    """A sentence for each limit that the runs exceed."""
    unreadable: list[RunProblem] = field(default_factory=list)
    """The runs whose samples `load_samples` has failed to read."""
    _samples_cache: dict[FinishedRun, Samples | None] = field(default_factory=dict)

    @classmethod
    def from_report_input(cls, report_input: ReportInput) -> FigureSelection:
        """Select the first sequences, and the first runs of each."""
        sequences, comparison_count = group_sequences(report_input), len(report_input.comparisons)
        selected = sequences[:MAX_SEQUENCE_COUNT]
        max_length = max((len(sequence.entries) for sequence in selected), default=0)
        notes = []
        if len(sequences) > MAX_SEQUENCE_COUNT:
            notes.append(f"The figures show the first {MAX_SEQUENCE_COUNT} of {len(sequences):,} model sequences.")
        if max_length > MAX_SEQUENCE_LENGTH:
            notes.append(f"The figures show the first {MAX_SEQUENCE_LENGTH} runs of a model sequence.")
        if max_length > MAX_PANEL_ROWS:
            notes.append(f"Panels of P(k) show the first {MAX_PANEL_ROWS} runs of a model sequence.")
        if comparison_count > MAX_MODEL_PAIRS:
            notes.append(
                f"Corner plots and residuals show the first {MAX_MODEL_PAIRS} of {comparison_count:,} comparisons."
            )
        return cls(
            report_input, [replace(each, entries=each.entries[:MAX_SEQUENCE_LENGTH]) for each in selected], notes
        )

    def load_samples(self, run: FinishedRun) -> Samples | None:
        """Return the samples of `run`, or None if its samples.h5 cannot be read."""
        if run not in self._samples_cache:
            try:
                self._samples_cache[run] = Samples.load(run.directory)
            except KnotskyError as error:
                self._samples_cache[run] = None
                cause = f"{error} The tables still include the run, from its result.json."
                self.unreadable.append(RunProblem(run.name, "damaged", cause))
        return self._samples_cache[run]

    def select_model_pairs(self) -> Iterator[ModelPair]:
        """Yield the leading model and its baseline for each of the first `MAX_MODEL_PAIRS` comparisons."""
        comparisons = self.report_input.comparisons
        for number, comparison in enumerate(comparisons[:MAX_MODEL_PAIRS], 1):
            leading = comparison.leading_factor[0] if comparison.verdict_factors else comparison.entries[-1].run
            baseline = next(entry.baseline for entry in comparison.entries if entry.run is leading)
            if loaded := {run: samples for run in (leading, baseline) if run and (samples := self.load_samples(run))}:
                suffixes = (f"_{number}", f" ({comparison.name})") if len(comparisons) > 1 else ("", "")
                yield ModelPair(*suffixes, loaded)
