"""`Analysis`, the Python interface to Knotsky."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from knotsky_hpc.config.document import apply_overrides, read_document
from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.blas import limit_blas_threads
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.order_statistics import to_sorted_uniform
from knotsky_hpc.foundations.progress import Progress
from knotsky_hpc.foundations.storage.locks import lock_directory
from knotsky_hpc.model.emulator_coverage import EmulatorCoverageCheck, check_cosmology_range
from knotsky_hpc.model.fitting.search import find_best_point
from knotsky_hpc.model.model import Model
from knotsky_hpc.model.point import PointEvaluation, evaluate_point
from knotsky_hpc.results.identity import USER_CODE_KEY, read_identity, write_identity_file
from knotsky_hpc.results.result import RESULT_FILENAME, BestFit, Result
from knotsky_hpc.run.cross_validation.search import PenaltySearch
from knotsky_hpc.run.preparation import ModelBuilder
from knotsky_hpc.run.resume import RunConditions, find_result_difference, warn_of_outdated_results
from knotsky_hpc.run.stages import run_stages
from knotsky_hpc.run.stored_likelihood import confirm_stored_likelihood
from knotsky_hpc.theory.backends import get_backend_class
from knotsky_hpc.theory.coordinates import BACKGROUND_ROWS

ProgressListener = Callable[[Progress], None]


class Analysis(ModelBuilder):
    """One form of the primordial spectrum, with its data and priors.

    `run` computes the evidence and the posterior. `prior_transform` and `log_likelihood` serve other samplers.
    Arrays of points have the shape (point_count, len(names)), or (len(names),) for one point.

    Parameters
    ----------
    document
        The contents of an analysis file, as nested mappings. `model.spectrum` may be a function, and an entry of
        `data.likelihoods` a `Likelihood` object.
    source
        The path of the file, if any. Error messages begin with it, and a user's modules are imported from its
        directory.

    Attributes
    ----------
    names
        The sampled parameters, in column order.
    settings
        The validated settings, with their defaults.

    Raises
    ------
    KnotskyError
        If a setting is invalid. The data and the priors are checked on first use, or by `validate_inputs`.

    Examples
    --------
    >>> analysis = Analysis({"model": {"spectrum": "LS_1"}, "data": {"likelihoods": ["mock"]}})
    >>> point = analysis.prior_transform([0.5] * len(analysis.names))
    >>> ln_l = analysis.log_likelihood(point)
    >>> result = analysis.run("out")
    """

    @classmethod
    def from_toml(cls, path: str | Path, changes: Mapping[str, Any] | None = None, check: bool = True) -> Analysis:
        """Read an analysis file.

        Parameters
        ----------
        path
            A TOML file without a [grid]. Its [slurm] section is ignored.
        changes
            Values that override the file's, by dotted key, as in {"model.spectrum": "LS_1"}.
        check
            Whether to call `validate_inputs`.

        Raises
        ------
        KnotskyError
            If the file cannot be read, has a [grid], or is invalid.
        """
        document = apply_overrides(read_document(Path(path)), changes or {})
        if any(key.lower() == "grid" for key in document):
            raise KnotskyError(
                f"{path} has a [grid], so it holds many analyses. Give it to `knotsky run` or `knotsky submit`, "
                "or remove the [grid] to use one of them."
            )
        analysis = cls({key: value for key, value in document.items() if key.lower() != "slurm"}, str(path))
        if check:
            analysis.validate_inputs()
        return analysis

    @cached_property
    def penalty_search(self) -> PenaltySearch | None:
        """The cross-validation that selects a smoothing spline's penalty, unless `model.penalty` sets it.

        Only `run` applies the selected penalty. `log_likelihood` and `evaluate` then have none.
        """
        return PenaltySearch(self) if self.settings.model.is_cross_validated else None

    @property
    def identity(self) -> dict[str, Any]:
        """All that determines the result, as stored in analysis.json."""
        search = self.penalty_search
        return self.input_identity | ({"cross_validation": search.identity} if search else {})

    @property
    def model(self) -> Model:
        """The model of `load_model`, for its likelihood. Use `prepare_model` wherever the priors matter."""
        return self.load_model()

    @property
    def has_expensive_likelihood(self) -> bool:
        """Whether the theory backend takes seconds for each cosmology. Reading it loads no data."""
        return get_backend_class(self.settings.theory.method).is_expensive

    def validate_inputs(self) -> None:
        """Raise KnotskyError if the priors, the data or the emulator are invalid.

        This takes under a second, unless `data.foregrounds` is "fixed": that fit can fail too, so it is made here.
        """
        self.fix_foregrounds()
        _ = self.checksums, self.penalty_search

    def validate_for_sampling(self, same_data_analysis: Analysis | None = None) -> None:
        """Call `validate_inputs`, and raise KnotskyError if every parameter is fixed.

        Parameters
        ----------
        same_data_analysis
            An analysis with the same data and emulator. Its checksums are reused, so that files are read only once.
        """
        if same_data_analysis is not None:
            self._nuisance_priors, self.checksums = same_data_analysis._nuisance_priors, same_data_analysis.checksums
        self.validate_inputs()
        if not self.names:
            raise KnotskyError("Every parameter is fixed, so there is nothing to sample. Use `knotsky evaluate`.")

    def prior_transform(self, unit: ArrayLike) -> Array:
        """Map the unit cube one-to-one onto the parameters, so that uniform points follow the prior of a run.

        Parameters
        ----------
        unit
            Shape (point_count, len(names)) or (len(names),), with values in [0, 1].

        Returns
        -------
        The values of `names`, in the shape of `unit`. Knots are in order of increasing ln k.

        Raises
        ------
        KnotskyError
            If `unit` has the wrong shape, or a value outside [0, 1].
        """
        points = self._validate_points(unit, "unit")
        if not ((points >= 0) & (points <= 1)).all():
            raise KnotskyError("prior_transform takes points of the unit cube, between 0 and 1.")
        parameters = self.prepare_model().parameters
        for columns in parameters.ordered_columns:
            points[:, columns] = to_sorted_uniform(np.log(np.maximum(1 - points[:, columns], 1e-300)))
        return parameters.transform_unit_points(points)[parameters.free_rows].T.reshape(np.shape(unit))

    @limit_blas_threads()
    def log_likelihood(self, points: ArrayLike) -> Array:
        """Compute ln L with the emulator or with CLASS, as `theory.method` selects.

        ln L includes the term of a `model.penalty`, and excludes the priors.

        Parameters
        ----------
        points
            The values of `names`, of shape (point_count, len(names)) or (len(names),).

        Returns
        -------
        ln L of shape (point_count,), or a scalar for one point. It is -inf where the knots are out of order, or where
        CLASS, the spectrum or the data reject the point.

        Raises
        ------
        KnotskyError
            If `points` has the wrong shape or a non-finite value, or lies outside the emulator's range.
        """
        free_values, model = self._validate_points(points, "points"), self.model
        values = model.parameters.insert_fixed_values(free_values)
        likelihood = model.select_likelihood(self.settings.theory.method)
        if not likelihood.is_exact:
            self._check_coverage(values)
        elif self.settings.theory.nonlinear == "power_law" and not model.theory.extension:
            # The emulator still supplies the non-linear correction, which hardly depends on tau.
            check_cosmology_range(model, values, BACKGROUND_ROWS)
        ln_l = likelihood.compute_terms(values).sum(axis=0)
        ln_l[~model.layout.is_ordered(values)] = -np.inf
        return cast(Array, ln_l if np.ndim(points) == 2 else ln_l[0])

    def evaluate(self, point: Mapping[str, float] | None = None) -> PointEvaluation:
        """Compute ln L of each likelihood at one point, both with the emulator and with CLASS and the data's own code.

        Parameters
        ----------
        point
            Values by parameter name. An omitted parameter takes its fixed value, or else that of Planck's best fit, or
            else the median of its prior.

        Returns
        -------
        A record of the complete `point`, and of ln L by likelihood: `table` from the emulator, or None outside its
        range, and `exact` from CLASS.

        Raises
        ------
        KnotskyError
            If a name is unknown, a value is not finite, or the knots are out of order.
        """
        return evaluate_point(self.model, point or {}, self._check_coverage)

    @limit_blas_threads()
    def find_best_fit(self) -> BestFit:
        """Maximise ln L - prior_chi2 / 2 within the priors' ranges, without sampling. The result is deterministic.

        prior_chi2 is the sum of ((value - mean) / sd)^2 over the Gaussian priors. ln L is that of `log_likelihood`.

        Returns
        -------
        The record that a run stores as `best_fit`: `ln_l`, `parameters`, and `chi2` by likelihood, among others.

        Raises
        ------
        KnotskyError
            If the emulator is used and does not cover the analysis or its best fit.
        """
        model, method = self.prepare_model(), self.settings.theory.method
        if model.select_likelihood(method).is_exact:
            return find_best_point(model, method).record
        model.emulated.require_projection()
        best = find_best_point(model, method)
        self._check_coverage(best.values)
        return best.record

    def run(
        self, folder: str | Path, processes: int | None = None, on_progress: ProgressListener | None = None
    ) -> Result:
        """Sample the posterior, verify it against CLASS, and write the results.

        An interrupted run resumes from its checkpoint, and a finished one is only read. Under mpiexec or srun, every
        rank must make this call. The numbers do not depend on the number of processes.

        Parameters
        ----------
        folder
            The output directory. It is created if necessary.
        processes
            The number of local processes, by default the number of cores, up to 8. MPI ranks replace them.
        on_progress
            A function that is called with each progress report.

        Returns
        -------
        The contents of result.json. `Samples.load(folder)` reads the samples.

        Raises
        ------
        KnotskyError
            If an input is invalid, `folder` is locked or holds another analysis, or the evidence cannot be verified to
            `sampler.target_error`.
        """
        return parallel.run(lambda pool: self.run_on_pool(pool, Path(folder), on_progress), processes)

    @limit_blas_threads()
    def run_on_pool(
        self,
        pool: parallel.Pool,
        directory: Path,
        on_progress: ProgressListener | None = None,
        cache_directory: Path | None = None,
    ) -> Result:
        """Do what `run` does, on an existing `pool`. The runs of a campaign share one `cache_directory`."""
        self.validate_for_sampling()
        self.check_user_code_unchanged()
        cache_directory = cache_directory or directory / "cache"
        with lock_directory(directory):
            write_identity_file(directory, identity := self.identity)
            if (directory / RESULT_FILENAME).exists():
                self.confirm_stored_result(directory, cache_directory)
                result = Result.load(directory)
                declared = RunConditions.from_priors(self.theory_version, self.fix_foregrounds().priors)
                if difference := find_result_difference(result, declared):
                    warn_of_outdated_results({directory: difference})
                return result
            return run_stages(self, self.penalty_search, identity, pool, directory, cache_directory, on_progress)

    def confirm_stored_result(self, directory: Path, cache_directory: Path) -> None:
        """Raise KnotskyError if the finished run in `directory` lacks `user_digests` and has another ln L."""
        if self.user_digests and USER_CODE_KEY not in (read_identity(directory) or {}):
            confirm_stored_likelihood(self.load_model(cache_directory), directory, cache_directory)

    def _validate_points(self, values: ArrayLike, argument_name: str) -> Array:
        """Return a copy of `values` of shape (point_count, len(names))."""
        points, names = np.array(values, dtype=float, ndmin=2), self.names
        if points.ndim > 2 or points.shape[1] != len(names):
            raise KnotskyError(
                f"`{argument_name}` needs a column for each of {', '.join(names)}, but its shape is {np.shape(values)}."
            )
        if not np.isfinite(points).all():
            row, column = np.argwhere(~np.isfinite(points))[0]
            index = f"{row}, {column}" if np.ndim(values) == 2 else f"{column}"
            raise KnotskyError(
                f"`{argument_name}[{index}]` ({names[column]}) is {points[row, column]}; all values must be finite."
            )
        return points

    @cached_property
    def _check_coverage(self) -> EmulatorCoverageCheck:
        return EmulatorCoverageCheck(self.model)
