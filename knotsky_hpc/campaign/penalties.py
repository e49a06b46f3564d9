"""Cross-validation in a campaign: a task for each fold and penalty, and runs that reuse another's penalty."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from knotsky_hpc.campaign.grid import GridCell
from knotsky_hpc.campaign.stages import CACHE_DIRECTORY, INPUTS_CHANGED_MESSAGE, CampaignTask
from knotsky_hpc.config.document import apply_overrides
from knotsky_hpc.foundations.errors import KnotskyError, suggest_name
from knotsky_hpc.foundations.storage.formats import from_record, to_record
from knotsky_hpc.results.cross_validation import FOLD_FIT_FILENAME
from knotsky_hpc.results.identity import is_same_fingerprint
from knotsky_hpc.run.analysis import Analysis
from knotsky_hpc.run.cross_validation import search

_REUSE_KEY = "cross_validation.reuse"


class PenaltyReuseResolver:
    """Resolves `cross_validation.reuse`, a grid label, to the run whose penalty is reused."""

    def __init__(self, document: Mapping[str, Any], grid: Sequence[GridCell], source: str) -> None:
        self._document, self._source = document, source
        self._cells = {tuple(label.casefold() for label in cell.labels.values()): cell for cell in grid}
        self._labels = {label for cell in grid for label in cell.labels.values()}

    def resolve_cell(self, cell: GridCell) -> tuple[dict[str, Any], Analysis]:
        """Return the document and the analysis of `cell`.

        A label in `reuse` is replaced by the document of the run that differs from `cell` only by having that label.
        """
        document, analysis = self._build_analysis(cell)
        if not cell.labels or (label := _get_reuse_label(analysis)) is None:
            return document, analysis
        source_cell = self._find_source_cell(cell, label)
        source_document, source_analysis = self._build_analysis(source_cell)
        if not source_analysis.settings.model.is_cross_validated:
            raise KnotskyError(f"{_REUSE_KEY}: the run {source_cell.name} does not choose a penalty.")
        if (source_label := _get_reuse_label(source_analysis)) is not None and self._find_source_cell(
            source_cell, source_label
        ) is not source_cell:
            raise KnotskyError(
                f'{_REUSE_KEY}: the run {source_cell.name} reuses a penalty itself. Name "{source_label}".'
            )
        document = apply_overrides(
            document,
            {_REUSE_KEY: None if source_cell is cell else apply_overrides(source_document, {_REUSE_KEY: None})},
        )
        return document, Analysis(document, self._source)

    def _build_analysis(self, cell: GridCell) -> tuple[dict[str, Any], Analysis]:
        document = apply_overrides(self._document, cell.changes)
        return document, Analysis(document, self._source)

    def _find_source_cell(self, cell: GridCell, label: str) -> GridCell:
        labels = tuple(own_label.casefold() for own_label in cell.labels.values())
        keys = {
            (*labels[:axis], label.casefold(), *labels[axis + 1 :]) for axis in range(len(labels))
        } & self._cells.keys()
        if not keys:
            raise KnotskyError(
                f'{_REUSE_KEY}: the grid has no label "{label}". {suggest_name(label, sorted(self._labels))}'
            )
        if len(keys) > 1:
            raise KnotskyError(f'{_REUSE_KEY}: two axes of the grid have the label "{label}". Rename one.')
        return self._cells[keys.pop()]


def _get_reuse_label(analysis: Analysis) -> str | None:
    settings = analysis.settings
    reuse = settings.cross_validation.reuse if settings.cross_validation and settings.model.is_cross_validated else None
    return reuse if isinstance(reuse, str) else None


def plan_fit_tasks(penalty_search: search.PenaltySearch, document: dict[str, Any], source: str) -> list[CampaignTask]:
    """Return one task for each fold and penalty of `penalty_search`."""
    cache_paths = {cell: penalty_search.get_fit_directory(cell) for cell in penalty_search.tasks}
    return [
        CampaignTask(
            "fit",
            cache_path,
            f"{CACHE_DIRECTORY}/{cache_path}",
            document,
            source,
            penalty_search.fingerprint,
            to_record(cell),
            FOLD_FIT_FILENAME,
        )
        for cell, cache_path in cache_paths.items()
    ]


def run_fit_task(task: CampaignTask, campaign_directory: Path, *_: object) -> None:
    """Fit one fold at one penalty, and store the fit in the campaign's cache."""
    _load_search(json.dumps(task.document), task.source, task.fingerprint).cache_fit(
        from_record(search.FoldTask, task.arguments), campaign_directory / CACHE_DIRECTORY
    )


@lru_cache(1)
def _load_search(document: str, source: str, fingerprint: str) -> search.PenaltySearch:
    """Build the search once per process, since projecting the emulator takes longer than one fit."""
    penalty_search = Analysis(json.loads(document), source).penalty_search
    if penalty_search is None or not is_same_fingerprint(penalty_search.fingerprint, fingerprint):
        raise KnotskyError(INPUTS_CHANGED_MESSAGE)
    return penalty_search
