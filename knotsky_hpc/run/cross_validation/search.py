"""The cross-validation of one analysis: a cached fit for each fold and penalty, and the selection of the penalty."""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from knotsky_hpc.config.cross_validation import CrossValidationSettings
from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError, NewerFormatError
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.storage.formats import stored_as, to_record
from knotsky_hpc.foundations.storage.state_names import StateName
from knotsky_hpc.model.fitting.laplace import draw_start_points
from knotsky_hpc.model.model import Model
from knotsky_hpc.results.cross_validation import (
    FOLD_FIT_FILENAME,
    SELECTION_FILENAME,
    FoldFit,
    PenaltySelection,
    choose_penalty,
    compute_penalty_scores,
)
from knotsky_hpc.results.identity import compute_fingerprint
from knotsky_hpc.results.result import is_simulated
from knotsky_hpc.run.cross_validation.folds import FoldAssignment, assign_folds, check_folds_determined
from knotsky_hpc.run.cross_validation.scoring import Fold
from knotsky_hpc.run.emulator_selection import ensure_emulator
from knotsky_hpc.run.preparation import ModelBuilder

_PHASE = "cross-validating"


@dataclass(frozen=True)
class FoldTask:
    """One fit: the held-out fold, from 1, and the penalty."""

    fold: Annotated[int, stored_as("fold")]
    penalty: Annotated[float, stored_as("penalty")]


@dataclass(frozen=True)
class FoldFitter:
    """The state that all fits share, which each worker receives once.

    Attributes
    ----------
    model
        In double precision.
    assignments
        The folds of each likelihood's bands, by its name.
    start_points
        The optimiser's starting points, of shape (parameter_count, start_count).
    """

    model: Model
    assignments: dict[str, FoldAssignment]
    start_points: Array
    _cached_fold: dict[int, Fold] = field(default_factory=dict)

    @classmethod
    def from_model(cls, model: Model, options: CrossValidationSettings) -> FoldFitter:
        """Assign the data of `model` to folds, and draw the starting points."""
        return cls(
            model.with_double_precision(), _assign_model_folds(model, options), draw_start_points(model, options.starts)
        )

    def fit_task(self, task: FoldTask) -> FoldFit:
        """Fit and score one fold at one penalty. Consecutive tasks on one fold reuse its factorised covariances."""
        if task.fold not in self._cached_fold:
            self._cached_fold.clear()
            self._cached_fold[task.fold] = Fold.from_assignments(task.fold, self.model, self.assignments)
        try:
            return self._cached_fold[task.fold].fit_penalty(task.penalty, self.start_points)
        except KnotskyError as error:
            raise KnotskyError(f"cross_validation, fold {task.fold} at penalty {task.penalty:g}: {error}") from None


def _assign_model_folds(model: Model, options: CrossValidationSettings) -> dict[str, FoldAssignment]:
    fiducial = draw_start_points(model, 1)
    spectra = {name: values[0] for name, values in model.emulated.compute_spectra(fiducial).items()}
    nuisance = {name: float(values[0]) for name, values in model.layout.select_nuisance(fiducial).items()}
    assignments = assign_folds(model.data.components, options, spectra, nuisance)
    fitted_names = set(model.parameters.free_names) - {*model.data.nuisance, "tau"}
    check_folds_determined(model.data.components, assignments, options.folds, len(fitted_names))
    return assignments


class PenaltySearch:
    """The cross-validation of an analysis whose smoothing spline has no `model.penalty`.

    If `cross_validation.reuse` holds another analysis, the search is made on that one's data and settings.
    """

    def __init__(self, builder: ModelBuilder) -> None:
        reuse = (builder.settings.cross_validation or CrossValidationSettings()).reuse
        if isinstance(reuse, str):
            with builder.prefix_errors():
                raise KnotskyError(
                    f'cross_validation.reuse: "{reuse}" would be a label of a [grid], and there is none. '
                    "To reuse a penalty from another file, set model.penalty."
                )
        self._is_reused = reuse is not None
        self._builder = builder if reuse is None else ModelBuilder(reuse, builder.source)
        self.options = self._builder.settings.cross_validation or CrossValidationSettings()
        self._fitter: FoldFitter | None = None

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that determines the scores. They need no sampler, and use the emulator whatever `theory.method` is."""
        identity = self._builder.input_identity
        del identity["theory"]["method"], identity["sampler"], identity["verification"]
        return self.options.model_dump(mode="json", exclude={"reuse"}) | identity

    @cached_property
    def fingerprint(self) -> str:
        """The hash of `identity`."""
        return compute_fingerprint(self.identity)

    @property
    def tasks(self) -> list[FoldTask]:
        """Every pair of a fold and a penalty, ordered by fold."""
        return [FoldTask(*pair) for pair in product(range(1, self.options.folds + 1), self.options.penalties)]

    def get_fit_directory(self, task: FoldTask) -> str:
        """Return the directory of a fit, relative to the cache directory."""
        return f"cross-validation-{self.fingerprint[:12]}/fold={task.fold}-penalty={task.penalty!r}"

    def validate_folds(self) -> None:
        """Raise KnotskyError if the data cannot be assigned to folds.

        The check is left to the run if it would need a map transform, a simulation or a new emulator.
        """
        builder = self._builder
        if builder.needs_preparation or is_simulated(builder.checksums):
            return
        if not (model := builder.prepare_model()).theory.missing_capability:
            with builder.prefix_errors():
                _assign_model_folds(model, self.options)

    def get_fitter(self, cache_directory: Path, executor: CheckpointedExecutor) -> FoldFitter:
        """Return the fitter. The first call prepares the model, and builds any emulator that it needs."""
        if self._fitter is None:
            model = self._builder.prepare_model(cache_directory)
            model = ensure_emulator(model, cache_directory, executor.with_namespace(StateName.CROSS_VALIDATION))
            with self._builder.prefix_errors():
                self._fitter = FoldFitter.from_model(model, self.options)
        return self._fitter

    def cache_fit(self, task: FoldTask, cache_directory: Path) -> None:
        """Store one fit in the cache, unless it needs a new emulator, which the run will build on all its ranks."""
        if not self._builder.prepare_model(cache_directory).theory.missing_capability:
            fitter = self.get_fitter(cache_directory, CheckpointedExecutor(parallel.create_serial_pool()))
            with self._builder.prefix_errors():
                self._save_fit(fitter.fit_task(task), task, cache_directory)

    def select_penalty(self, cache_directory: Path, executor: CheckpointedExecutor) -> PenaltySelection:
        """Select the penalty from the cached fits, after computing those that are missing, damaged or stale."""
        tasks, fitter = self.tasks, self.get_fitter(cache_directory, executor)
        fits = {task: fit for task in tasks if (fit := self._load_fit(task, cache_directory)) is not None}
        missing = [task for task in tasks if task not in fits]
        with self._builder.prefix_errors():
            executor.report_progress(_PHASE, len(fits), len(tasks))
            for index, fit in executor.pool.as_completed(FoldFitter.fit_task, fitter, missing):
                fits[missing[index]] = self._save_fit(fit, missing[index], cache_directory)
                executor.report_progress(_PHASE, len(fits), len(tasks))
            scores = compute_penalty_scores(list(fits.values()))
        penalty, best_penalty = choose_penalty(scores)
        return PenaltySelection(
            fingerprint=self.fingerprint,
            reused=self._is_reused,
            penalty=penalty,
            best_penalty=best_penalty,
            edge="low" if penalty == scores[0].penalty else "high" if penalty == scores[-1].penalty else None,
            scores=tuple(scores),
            band_counts={
                name: tuple(np.bincount(assignment.fold, minlength=self.options.folds + 1).tolist())
                for name, assignment in fitter.assignments.items()
            },
            fits=tuple(fits[task] for task in tasks),
        )

    def apply_penalty(
        self, model: Model, cache_directory: Path, output_directory: Path, executor: CheckpointedExecutor
    ) -> Model:
        """Return `model` with the selected penalty, and record the selection in `output_directory`."""
        selection = self.select_penalty(cache_directory, executor)
        selection.write_file(output_directory / SELECTION_FILENAME, indent=1)
        if selection.edge:
            logging.getLogger(__name__).warning("Cross-validation: %s.", selection.description)
        return replace(model, spectrum=model.spectrum.with_penalty(selection.penalty))

    def _hash_conditions(self, cache_directory: Path) -> str:
        conditions = self._builder.resolve_conditions(cache_directory)
        return compute_fingerprint(
            {"search": self.fingerprint, "theory": to_record(conditions.theory_version), "priors": conditions.priors}
        )

    def _save_fit(self, fit: FoldFit, task: FoldTask, cache_directory: Path) -> FoldFit:
        fit = fit.with_conditions(self._hash_conditions(cache_directory))
        fit.write_file(cache_directory / self.get_fit_directory(task) / FOLD_FIT_FILENAME, indent=1)
        return fit

    def _load_fit(self, task: FoldTask, cache_directory: Path) -> FoldFit | None:
        """Return the cached fit, unless it is missing, damaged, or from another theory version or other priors."""
        try:
            fit = FoldFit.read_file(cache_directory / self.get_fit_directory(task) / FOLD_FIT_FILENAME)
        except NewerFormatError:
            raise
        except KnotskyError:
            return None
        return fit if fit.conditions == self._hash_conditions(cache_directory) else None
