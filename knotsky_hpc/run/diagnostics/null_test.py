"""The null test: the evidences of a model sequence on realisations that are drawn from the data's own likelihood.

It is a parametric bootstrap of the largest log Bayes factor. Each realisation is analysed with the emulator. One set of
CLASS spectra then verifies them all, since a spectrum costs far more than a likelihood.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import batched
from typing import Annotated, Protocol, runtime_checkable

import numpy as np
from scipy.special import logsumexp

from knotsky_hpc.config.maps import MapAnalysisSettings
from knotsky_hpc.config.questions import NullTestSettings
from knotsky_hpc.datasets.joint import JointLikelihood
from knotsky_hpc.datasets.loading import describe_sources
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.foundations.storage.state_names import StateName
from knotsky_hpc.foundations.windows import Spectra
from knotsky_hpc.likelihoods.interface import Likelihood
from knotsky_hpc.results.diagnostics import NullSimulations, RealisationEvidences
from knotsky_hpc.run.diagnostics.null_models import EmulatedEvidences, NullTestModels
from knotsky_hpc.run.diagnostics.null_truth import NullTruth, compute_truth, validate_feature
from knotsky_hpc.run.preparation import ModelBuilder
from knotsky_hpc.run.verification.verifier import MAX_OUTSIDE_FRACTION
from knotsky_hpc.theory.backends import get_backend_class
from knotsky_hpc.theory.boltzmann.solver import ClassComputationError

MAX_LN_Z_ERROR = 0.3
"""The limit on the error of ln Z, for the observed data and for 95% of the realisations."""
OBSERVED_INDEX = -1
"""The realisation index that stands for the observed data."""
_BATCH_SIZE = 32
_DATA_STREAM, _SAMPLING_STREAM = 0, 1
_EMULATOR_HINT = "Build an emulator for these data with `knotsky table build --for FILE`, and name it in theory.table."


@runtime_checkable
class SimulatableLikelihood(Protocol):
    """A likelihood from which data can be drawn."""

    def simulate_data(self, spectra: Spectra, nuisance: Mapping[str, float], rng: np.random.Generator) -> Likelihood:
        """Return the same experiment, with data that are drawn for the true `spectra` and `nuisance` values."""


def validate_null_test(analysis: ModelBuilder, options: NullTestSettings) -> None:
    """Raise KnotskyError if the null test cannot run on `analysis`. This transforms no map and simulates nothing."""
    data = analysis.settings.data
    if get_backend_class(analysis.settings.theory.method).is_expensive:
        raise KnotskyError('questions.null: its thousands of evidences need theory.method = "table".')
    if any(isinstance(entry, MapAnalysisSettings) and entry.difference.width for entry in data.likelihoods):
        raise KnotskyError(
            "questions.null: its realisations have one spectrum, and this analysis has one for each hemisphere."
        )
    _check_simulatable(
        {name: likelihood for source in describe_sources(data) for name, likelihood in source.likelihoods.items()}
    )
    if options.feature:
        validate_feature(options.feature, analysis.settings.cosmology)


def _check_simulatable(likelihoods: Mapping[str, Likelihood]) -> None:
    if names := [name for name, likelihood in likelihoods.items() if not isinstance(likelihood, SimulatableLikelihood)]:
        raise KnotskyError(
            f"questions.null: no realisations can be drawn from {' or '.join(names)}. It needs bandpowers or a map. "
            "Replace Commander and SimAll, which describe only the observed sky, by a map's pixels and a prior on tau."
        )


@dataclass(frozen=True)
class RealisationEnsemble:
    """The realisations of one truth. Each is determined by its index, `options.seed` and the feature's `amplitude`."""

    sequence: NullTestModels
    truth: NullTruth
    options: NullTestSettings
    amplitude: float | None

    def make_rng(self, index: int, stream: int) -> np.random.Generator:
        """Return a generator that is independent for each amplitude, realisation `index` and `stream`."""
        amplitude_key = 0 if self.amplitude is None else 1 + int(np.float64(self.amplitude).view(np.uint64))
        return np.random.default_rng([self.options.seed, amplitude_key, index - OBSERVED_INDEX, stream])

    def get_data(self, index: int) -> JointLikelihood:
        """Simulate the realisation `index`, or return the observed data for `OBSERVED_INDEX`."""
        baseline = self.sequence.baseline
        if index == OBSERVED_INDEX:
            return baseline.data
        rng, baseline_nuisance = (
            self.make_rng(index, _DATA_STREAM),
            baseline.layout.select_nuisance(self.sequence.baseline_point),
        )
        nuisance = {name: self.truth.values.get(name, float(value)) for name, value in baseline_nuisance.items()}
        return JointLikelihood(
            {
                name: likelihood.simulate_data(self.truth.spectra, nuisance, rng)
                for name, likelihood in baseline.data.components.items()
                if isinstance(likelihood, SimulatableLikelihood)
            }
        )

    def estimate_evidences(self, index: int) -> EmulatedEvidences:
        """Estimate every model's evidence on the realisation `index`."""
        # With fewer realisations than `options.draws`, each one supplies several of the verification points.
        rng = self.make_rng(index, _SAMPLING_STREAM)
        return self.sequence.estimate_evidences(self.get_data(index), self.options.draws, rng)


@stored_class("_Spectra")
@dataclass(frozen=True)
class _ExactSpectra:
    by_name: Annotated[dict[str, Array], stored_as("by_name")]


@dataclass(frozen=True)
class _VerificationSet:
    """`points` (parameter_count, draw_count) of each model, and CLASS's `spectra` at them all, in that order."""

    ensemble: RealisationEnsemble
    points: list[Array]
    spectra: list[_ExactSpectra]

    def compute_differences(self, indices: tuple[int, ...]) -> Array:
        """Return ln L_exact - ln L_emulated, of shape (len(indices), model_count, draw_count).

        Realisations are the inner loop, since those of a map share the matrix factorisation for each spectrum.
        """
        realisations, spectra, differences = list(map(self.ensemble.get_data, indices)), iter(self.spectra), []
        for model, points in zip(self.ensemble.sequence.models, self.points, strict=True):
            named_points = [dict(zip(model.parameters.priors, point, strict=True)) for point in points.T.tolist()]
            inputs = [(next(spectra).by_name, values) for values in named_points]
            exact = np.array([[data.compute_exact_ln_l(*pair).sum() for data in realisations] for pair in inputs]).T
            bands, nuisance = model.emulated.compute_bands(points), model.layout.select_nuisance(points)
            differences.append(exact - [data(bands, nuisance).sum(axis=0) for data in realisations])
        return np.stack(differences, axis=1)


def _compute_exact_spectra(sequence: NullTestModels, task: tuple[int, Array]) -> _ExactSpectra:
    model_index, point = task
    return _ExactSpectra(dict(sequence.models[model_index].exact.compute_spectra(point)))


def run_null_simulations(
    sequence: NullTestModels,
    model_names: list[str],
    options: NullTestSettings,
    amplitude: float | None,
    executor: CheckpointedExecutor,
) -> NullSimulations:
    """Simulate, analyse and verify the realisations of one truth.

    Parameters
    ----------
    model_names
        One for each of `sequence.models`.
    amplitude
        That of `options.feature`. If None, the truth is the power law, and the observed data are analysed too.

    Raises
    ------
    KnotskyError
        If a posterior leaves the emulator's range, or the errors of ln Z exceed `MAX_LN_Z_ERROR`.
    """
    _check_simulatable(sequence.baseline.data.components)
    feature = None if amplitude is None else options.feature
    indices = list(range(feature.skies) if feature else range(OBSERVED_INDEX, options.skies))
    try:
        ensemble = RealisationEnsemble(sequence, compute_truth(sequence, feature, amplitude), options, amplitude)
        emulated = executor.map_tasks(
            StateName.NULL_SKIES,
            RealisationEnsemble.estimate_evidences,
            ensemble,
            indices,
            EmulatedEvidences,
            phase="computing evidences on realisations",
        )
        _check_emulator_coverage(emulated)
        points = _select_verification_points(emulated, options.draws)
        tasks = [(model_index, point) for model_index, values in enumerate(points) for point in values.T]
        spectra = executor.map_tasks(
            StateName.NULL_SPECTRA,
            _compute_exact_spectra,
            sequence,
            tasks,
            _ExactSpectra,
            phase="computing CLASS spectra",
        )
    except ClassComputationError as error:
        raise KnotskyError(f"questions.null: CLASS rejects a spectrum of these simulations: {error}") from None
    differences = executor.map_tasks(
        StateName.NULL_DIFFERENCES,
        _VerificationSet.compute_differences,
        _VerificationSet(ensemble, points, spectra),
        list(batched(indices, _BATCH_SIZE, strict=False)),
        np.ndarray,
        phase="verifying realisations",
    )
    realisations = list(map(_correct_evidences, emulated, np.concatenate(differences), strict=True))
    observed = None if feature else realisations.pop(0)
    _check_evidence_errors(realisations, observed)
    return NullSimulations(
        spectra=model_names,
        truth=ensemble.truth.values,
        realisations=realisations,
        observed=observed,
        exact_spectrum_count=len(spectra),
        nested_run_count=sum(evidences.nested_run_count for evidences in emulated),
        cpu_seconds=executor.get_cpu_seconds(),
    )


def _select_verification_points(emulated: list[EmulatedEvidences], draw_count: int) -> list[Array]:
    """Take posterior draws across the range of Bayes factors, mostly at the top, where the spectra are most curved."""
    order = np.argsort([evidences.ln_z[0] - max(evidences.ln_z[1:]) for evidences in emulated], kind="stable")
    selected = order[np.rint((len(order) - 1) * np.linspace(0, 1, draw_count) ** 2).astype(int)]
    return [
        np.column_stack([emulated[index].points[model_index][:, draw] for draw, index in enumerate(selected)])
        for model_index in range(len(emulated[0].points))
    ]


def _correct_evidences(emulated: EmulatedEvidences, differences: Array) -> RealisationEvidences:
    """Shift each ln Z by ln mean(exp(d)) over its row d of `differences` (model_count, draw_count).

    The points are not drawn from this realisation's posterior, so the error of the shift is the full scatter of d.
    """
    if not np.isfinite(differences).all():
        raise KnotskyError(
            f"questions.null: a realisation has zero likelihood at a verification point. {_EMULATOR_HINT}"
        )
    shift = logsumexp(differences, axis=1) - np.log(differences.shape[1])
    scatter = float(np.sqrt(differences.var(axis=1, ddof=1).mean()))
    return RealisationEvidences(
        ln_z=(emulated.ln_z + shift).tolist(),
        ln_z_err=np.hypot(emulated.ln_z_err, scatter).tolist(),
        shift=shift.tolist(),
        scatter=scatter,
    )


def _check_emulator_coverage(emulated: list[EmulatedEvidences]) -> None:
    # The limit is looser than a run's, because a few thousand weighted draws measure so small a fraction poorly.
    if (fraction := max(evidences.outside_fraction for evidences in emulated)) > 10 * MAX_OUTSIDE_FRACTION:
        raise KnotskyError(
            f"questions.null: {fraction:.0%} of a realisation's posterior lies beyond the emulator's range. "
            f"{_EMULATOR_HINT}"
        )


def _check_evidence_errors(realisations: list[RealisationEvidences], observed: RealisationEvidences | None) -> None:
    simulated_error = float(np.quantile([max(evidences.ln_z_err) for evidences in realisations], 0.95))
    if (error := max(simulated_error, *(observed.ln_z_err if observed else [0]))) > MAX_LN_Z_ERROR:
        raise KnotskyError(
            f"questions.null: the emulator differs from CLASS so much that ln Z has errors of {error:.2g}, and the "
            f"limit is {MAX_LN_Z_ERROR}. {_EMULATOR_HINT}"
        )
