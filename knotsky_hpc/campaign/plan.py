"""Turn an analysis file into validated stages of tasks, for the local runner and for Slurm."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from knotsky_hpc.campaign.baselines import PlannedRun, describe_analysis, find_missing_baselines
from knotsky_hpc.campaign.diagnostics import QUESTIONS_KEY, plan_diagnostics
from knotsky_hpc.campaign.grid import GridCell, get_changed_keys, iterate_cells, parse_axes
from knotsky_hpc.campaign.manifest import (
    RUNS_DIRECTORY,
    SINGLE_RUN_DIRECTORY,
    Manifest,
    ManifestDiagnostic,
    ManifestRun,
)
from knotsky_hpc.campaign.penalties import PenaltyReuseResolver, plan_fit_tasks
from knotsky_hpc.campaign.stages import CACHE_DIRECTORY, CampaignStage, CampaignTask
from knotsky_hpc.campaign.state import read_run_state
from knotsky_hpc.campaign.tasks import TASK_KINDS
from knotsky_hpc.config import validate_document
from knotsky_hpc.config.document import apply_overrides, read_document
from knotsky_hpc.config.slurm import SlurmDocument, SlurmSettings
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.results.identity import compute_fingerprint
from knotsky_hpc.results.theory_version import TheoryVersion
from knotsky_hpc.run.analysis import Analysis
from knotsky_hpc.run.resume import RunConditions, find_result_difference, warn_of_outdated_results


@dataclass(frozen=True)
class Plan:
    """A validated campaign: its manifest, Slurm settings and tasks."""

    manifest: Manifest
    slurm: SlurmSettings
    tasks: dict[str, CampaignTask]
    """By run name."""
    prerequisites: dict[str, list[CampaignTask]]
    """By run name, the tasks that fill the cache for it. Tasks with the same name are shared."""
    diagnostic_tasks: list[CampaignTask]
    """The tasks that read finished runs. Each writes to a directory named by the hash of its inputs."""
    conditions: dict[str, RunConditions]
    """By run name, the theory version and the declared priors."""

    @classmethod
    def from_toml(cls, path: str | Path, changes: Mapping[str, Any] | None = None) -> Plan:
        """Plan the analysis file at `path`. `changes` overrides settings by dotted key."""
        return cls.of(read_document(Path(path)), str(path), changes)

    @classmethod
    def of(cls, document: Mapping[str, Any], source: str = "", changes: Mapping[str, Any] | None = None) -> Plan:
        """Plan a campaign, and validate every run and its data. A grid gains the baselines that it lacks.

        Parameters
        ----------
        document
            The contents of an analysis file, with or without a [grid].
        source
            The file's path. Error messages begin with it, and users' modules are imported from its directory.
        changes
            Overrides by dotted key, as in ``{"sampler.seed": 2}``.
        """
        document = apply_overrides(document, changes or {})
        sections = {
            key.lower(): document.pop(key) for key in list(document) if key.lower() in ("grid", "slurm", QUESTIONS_KEY)
        }
        slurm = validate_document(SlurmDocument, {"slurm": sections.get("slurm", {})}, source).slurm
        try:
            axes, grid = (
                _parse_grid(sections["grid"], changes or {}) if "grid" in sections else ((), [GridCell("", {}, {})])
            )
            checker = _RunChecker(PenaltyReuseResolver(document, grid, source), source)
            checked = list(map(checker.check_cell, grid))
            _check_distinct([entry.run for entry in checked])
            checked = _add_baselines(checked, checker) if axes else checked
            runs = [(entry.run, entry.task, entry.description) for entry in checked]
            requests, diagnostic_tasks = (
                plan_diagnostics(sections[QUESTIONS_KEY], runs, source) if QUESTIONS_KEY in sections else ([], [])
            )
        except KnotskyError as error:
            message = str(error).removeprefix(f"{source}: ")
            raise KnotskyError(f"{source}: {message}".removeprefix(": ")) from None
        tasks = {entry.run.name: entry.task for entry in checked}
        prerequisites = {entry.run.name: entry.prerequisites for entry in checked}
        diagnostics = tuple(
            ManifestDiagnostic(task.name, task.directory, task.fingerprint, task.output_file or "")
            for task in diagnostic_tasks
        )
        return cls(
            Manifest(axes, tuple(entry.run for entry in checked), diagnostics, tuple(requests)),
            slurm,
            tasks,
            prerequisites,
            diagnostic_tasks,
            {entry.run.name: entry.conditions for entry in checked},
        )

    @property
    def input_directories(self) -> set[Path]:
        """The directories of the files that the settings name by path."""
        texts = {text for task in self.tasks.values() for text in _iterate_strings(task.document) if "/" in text}
        texts |= {text.rpartition(":")[0] for text in texts if ".py:" in text}
        return {path.absolute().parent for text in texts if (path := Path(text).expanduser()).is_file()}

    def warn_of_outdated_runs(self, campaign_directory: Path) -> None:
        """Log a warning if any run in `campaign_directory` finished with other resolved priors or another theory."""
        results = ((run, read_run_state(campaign_directory, run).result) for run in self.manifest.runs)
        warn_of_outdated_results(
            {
                campaign_directory / run.directory: difference
                for run, result in results
                if result and (difference := find_result_difference(result, self.conditions[run.name]))
            }
        )

    def build_stages(
        self, campaign_directory: Path, names: Collection[str], queued: Collection[str] = ()
    ) -> list[CampaignStage]:
        """Return the stages that remain for the runs in `names`, without the tasks in `queued`. They run in order."""
        needed = {task.name: task for name in names for task in self.prerequisites[name]}
        auxiliary_tasks = [
            task
            for task in (*needed.values(), *self.diagnostic_tasks)
            if not (task.name in queued or task.is_done(campaign_directory))
        ]
        tasks = [*(self.tasks[name] for name in names), *auxiliary_tasks]
        stages = (
            CampaignStage(name, [task for task in tasks if task.kind == name], kind.is_parallel)
            for name, kind in TASK_KINDS.items()
        )
        return [stage for stage in stages if stage.tasks]


def _iterate_strings(node: object) -> Iterator[str]:
    if isinstance(node, str):
        yield node
    elif isinstance(node, Mapping | list):
        for child in node.values() if isinstance(node, Mapping) else node:
            yield from _iterate_strings(child)


def _parse_grid(grid: object, changes: Mapping[str, Any]) -> tuple[tuple[str, ...], list[GridCell]]:
    axes = parse_axes(grid)
    for axis, values in axes.items():
        for key in changes:
            if any(f"{key.lower()}.".startswith(f"{varied}.") for varied in get_changed_keys(values)):
                raise KnotskyError(f'--set {key} would have no effect, since the grid\'s axis "{axis}" sets it.')
    return tuple(axes), list(iterate_cells(axes))


@dataclass(frozen=True)
class _CheckedRun(PlannedRun):
    run: ManifestRun
    task: CampaignTask
    prerequisites: list[CampaignTask]
    conditions: RunConditions


@dataclass(frozen=True)
class _RunChecker:
    """Checks the runs of a grid. Data and cross-validations that several runs share are checked once."""

    penalty_resolver: PenaltyReuseResolver
    source: str
    _first_by_data: dict[tuple[str, str | None], Analysis] = field(default_factory=dict)
    _theory_versions: dict[str, TheoryVersion] = field(default_factory=dict)
    _fit_tasks: dict[str, list[CampaignTask]] = field(default_factory=dict)

    def check_cell(self, cell: GridCell) -> _CheckedRun:
        try:
            return self.check_analysis(cell, *self.penalty_resolver.resolve_cell(cell))
        except KnotskyError as error:
            raise KnotskyError(
                f"{error}\nThat is in the grid's run {cell.name}." if cell.name else str(error)
            ) from None

    def check_analysis(self, cell: GridCell, document: dict[str, Any], analysis: Analysis) -> _CheckedRun:
        data = analysis.settings.data.model_dump_json()
        analysis.validate_for_sampling(
            same_data_analysis=self._first_by_data.setdefault((data, analysis.settings.theory.table), analysis)
        )
        if (search := analysis.penalty_search) and search.fingerprint not in self._fit_tasks:
            search.validate_folds()
            self._fit_tasks[search.fingerprint] = plan_fit_tasks(search, document, self.source)
        spectrum = analysis.settings.model.spectrum
        name, directory = (
            (cell.name, f"{RUNS_DIRECTORY}/{cell.name}") if cell.name else (spectrum, SINGLE_RUN_DIRECTORY)
        )
        run = ManifestRun(name, directory, spectrum, cell.labels, compute_fingerprint(analysis.identity))
        prerequisites = list(self._fit_tasks[search.fingerprint]) if search else []
        if cell.name and analysis.needs_preparation:
            cache_name = f"data-{hashlib.sha256(data.encode()).hexdigest()[:12]}"
            prerequisites.append(
                CampaignTask(
                    "prepare", cache_name, f"{CACHE_DIRECTORY}/{cache_name}", document, self.source, run.fingerprint
                )
            )
        task = CampaignTask("run", name, directory, document, self.source, run.fingerprint)
        if (theory := analysis.settings.theory.model_dump_json()) not in self._theory_versions:
            self._theory_versions[theory] = analysis.theory_version
        conditions = RunConditions.from_priors(self._theory_versions[theory], analysis.fix_foregrounds().priors)
        has_penalty = analysis.spectrum.penalty is not None
        return _CheckedRun(
            cell, document, describe_analysis(analysis), has_penalty, run, task, prerequisites, conditions
        )


def _add_baselines(runs: list[_CheckedRun], checker: _RunChecker) -> list[_CheckedRun]:
    """Insert each missing baseline before the first run that needs it."""
    names, fingerprints = {entry.run.name.casefold() for entry in runs}, {entry.run.fingerprint for entry in runs}
    added: dict[int, list[_CheckedRun]] = defaultdict(list)
    for index, cell, document in find_missing_baselines(runs):
        try:
            analysis = Analysis(document, checker.source)
            baseline = checker.check_analysis(cell, document, analysis)
        except KnotskyError as error:
            logging.getLogger(__name__).warning("The baseline of %s cannot be run. %s", runs[index].run.name, error)
            continue
        if baseline.run.fingerprint in fingerprints:
            continue
        if cell.name.casefold() in names:
            unique_cell = replace(cell, name=f"{cell.name}-{baseline.run.fingerprint[:8]}")
            baseline = checker.check_analysis(unique_cell, document, analysis)
        names.add(baseline.run.name.casefold())
        fingerprints.add(baseline.run.fingerprint)
        added[index].append(baseline)
    return [entry for index, run in enumerate(runs) for entry in (*added[index], run)]


def _check_distinct(runs: list[ManifestRun]) -> None:
    by_name: dict[str, ManifestRun] = {}
    by_fingerprint: dict[str, ManifestRun] = {}
    for run in runs:
        if (other := by_fingerprint.setdefault(run.fingerprint, run)) is not run:
            raise KnotskyError(f"grid: the runs {other.name} and {run.name} are the same analysis. Remove one.")
        # Some file systems ignore letter case.
        if by_name.setdefault(run.name.casefold(), run) is not run:
            raise KnotskyError(f"grid: two runs would share the name {run.name}. Give their values distinct labels.")
