"""The fit to the training folds at one penalty, and its predictive score on the held-out fold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.special import logsumexp, ndtri, softmax

from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.priors import Fixed
from knotsky_hpc.likelihoods.interface import ConditionalLikelihood, Likelihood, PartitionableLikelihood
from knotsky_hpc.likelihoods.simall import make_differentiable
from knotsky_hpc.model.fitting.laplace import LaplaceFit, get_search_bounds, maximise_posterior
from knotsky_hpc.model.model import Model
from knotsky_hpc.primordial.interface import Spectrum
from knotsky_hpc.results.cross_validation import FoldFit
from knotsky_hpc.run.cross_validation.folds import FoldAssignment

# Nuisance parameters are marginalised by importance sampling, with 2^10 Sobol points from their Laplace approximation,
# whose standard deviations are multiplied by _PROPOSAL_SCALE.
_LOG2_DRAW_COUNT, _PROPOSAL_SCALE = 10, 1.3


@dataclass(frozen=True)
class _SplitLikelihood:
    """One likelihood, divided into training and held-out bands.

    Attributes
    ----------
    rows
        Its rows among the model's bands.
    nuisance
        The names of its nuisance parameters.
    training
        Returns ln L of the training bands, as one column. None if every band is held out.
    held_out
        Returns that column, and then ln L of each of `bins`, conditional on the training bands and the earlier bins.
    bins
        The held-out bins, in increasing order.
    """

    rows: slice
    nuisance: frozenset[str]
    training: ConditionalLikelihood | None
    held_out: ConditionalLikelihood
    bins: Indices


@dataclass(frozen=True)
class Fold:
    """The data of a double-precision `model`, with the fold `number` held out."""

    number: int
    model: Model
    likelihoods: list[_SplitLikelihood]

    @classmethod
    def from_assignments(cls, number: int, model: Model, assignments: Mapping[str, FoldAssignment]) -> Fold:
        """Split each likelihood of `model` according to its entry in `assignments`."""
        components = model.data.components
        edges = np.cumsum([0, *(likelihood.windows.size for likelihood in components.values())]).tolist()
        likelihoods = [
            _split_likelihood(make_differentiable(likelihood), slice(*bounds), assignments[name], number)
            for (name, likelihood), bounds in zip(components.items(), pairwise(edges), strict=True)
        ]
        return cls(number, model, likelihoods)

    @property
    def held_out_nuisance(self) -> list[str]:
        """The free nuisance parameters that only the held-out data constrain."""
        trained = {name for likelihood in self.likelihoods if likelihood.training for name in likelihood.nuisance}
        return [
            name
            for name in self.model.parameters.free_names
            if name in self.model.data.nuisance and name not in trained
        ]

    def compute_training_ln_l(self, values: Array) -> Array:
        """Return ln L of the training data, of shape (point_count,), at `values` (parameter_count, point_count)."""
        bands, nuisance = self.model.emulated.compute_bands(values), self.model.layout.select_nuisance(values)
        terms = [
            likelihood.training(bands[likelihood.rows].T, nuisance)[:, 0]
            for likelihood in self.likelihoods
            if likelihood.training
        ]
        return np.asarray(np.sum(terms, axis=0))

    def fit_penalty(self, penalty: float, start_points: Array) -> FoldFit:
        """Maximise the penalised posterior of the training data, and score the maximum on the held-out data.

        `start_points` has the shape (parameter_count, start_count). Raises KnotskyError if the maximum lies outside the
        emulator's range.
        """
        model = self.model
        spline = model.spectrum.with_penalty(penalty)
        names = [name for name in model.parameters.free_names if name not in self.held_out_nuisance]
        best = maximise_posterior(self.compute_training_ln_l, replace(model, spectrum=spline), names, start_points)
        if (is_outside := model.emulated.find_out_of_range(best.values[:, None])[:, 0]).any():
            name = list(model.parameters.priors)[is_outside.argmax()]
            raise KnotskyError(
                f"The best fit has {name} = {best.values[is_outside.argmax()]:.4g}, beyond the emulator's range. "
                "Narrow that prior, or build an emulator with `knotsky table build --for FILE`."
            )
        scores = self.compute_scores(best.values)
        return FoldFit(
            fold=self.number,
            penalty=penalty,
            parameters={name: best.values[model.parameters.rows[name]] for name in names},
            ln_l=best.ln_l,
            degrees_of_freedom=compute_degrees_of_freedom(spline, best),
            scores=tuple(scores) if np.isfinite(scores).all() else None,
        )

    def compute_scores(self, point: Array) -> Array:
        """Return ln L of each held-out bin, conditional on the training data and on the earlier bins.

        `point` has the shape (parameter_count,), and the result (bin_count,). `held_out_nuisance` are marginalised.
        """
        bins = np.unique(np.concatenate([likelihood.bins for likelihood in self.likelihoods]))
        bands, marginalised_names = self.model.emulated.compute_bands(point[:, None]), self.held_out_nuisance
        scores = np.zeros(len(bins))
        for is_marginalised in (False, True):
            likelihoods = [
                likelihood
                for likelihood in self.likelihoods
                if len(likelihood.bins) and likelihood.nuisance.isdisjoint(marginalised_names) != is_marginalised
            ]
            if likelihoods:
                compute_terms = partial(self._compute_bin_ln_l, likelihoods, bands)
                terms = (
                    self._marginalise_scores(compute_terms, point)
                    if is_marginalised
                    else compute_terms(point[:, None])[0]
                )
                term_bins = np.concatenate([likelihood.bins for likelihood in likelihoods])
                np.add.at(scores, np.searchsorted(bins, term_bins), terms)
        return scores

    def _compute_bin_ln_l(self, likelihoods: Sequence[_SplitLikelihood], bands: Array, values: Array) -> Array:
        """Return ln L (point_count, bin_count) for `values` that differ only in their nuisance parameters."""
        repeated, nuisance = np.repeat(bands, values.shape[1], axis=1), self.model.layout.select_nuisance(values)
        terms = np.hstack(
            [likelihood.held_out(repeated[likelihood.rows].T, nuisance)[:, 1:] for likelihood in likelihoods]
        )
        return np.where(np.isnan(terms), -np.inf, terms)

    def _marginalise_scores(self, compute_terms: Callable[[Array], Array], point: Array) -> Array:
        """Return each term's posterior mean over `held_out_nuisance`, plus a constant that makes their sum ln Z."""
        from scipy.stats import qmc

        names, parameters = self.held_out_nuisance, self.model.parameters
        rows, priors = [parameters.rows[name] for name in names], [parameters.priors[name] for name in names]
        if not np.isfinite(initial_terms := compute_terms(point[:, None])[0]).all():
            return np.asarray(initial_terms)
        best = maximise_posterior(lambda values: compute_terms(values).sum(axis=1), self.model, names, point[:, None])
        cholesky = _PROPOSAL_SCALE * np.linalg.cholesky(best.covariance)
        low, high = np.array(list(map(get_search_bounds, priors))).T
        normal = ndtri(qmc.Sobol(len(names), rng=0).random_base2(_LOG2_DRAW_COUNT))
        draws = best.values[rows] + normal @ cholesky.T
        is_inside = ((low <= draws) & (draws <= high)).all(axis=1)
        values = np.repeat(point[:, None], is_inside.sum(), axis=1)
        values[rows] = draws[is_inside].T
        terms = compute_terms(values)
        ln_proposal = -(normal[is_inside] ** 2 + np.log(2 * np.pi)).sum(axis=1) / 2 - np.log(np.diag(cholesky)).sum()
        ln_prior = sum(
            prior.compute_ln_density(column)
            for prior, column in zip(priors, draws[is_inside].T, strict=True)
            if not isinstance(prior, Fixed)
        )
        ln_weights = terms.sum(axis=1) + ln_prior - ln_proposal
        means = softmax(ln_weights) @ np.where(np.isfinite(terms), terms, 0)
        return np.asarray(means + (logsumexp(ln_weights) - np.log(len(draws)) - means.sum()) / len(means))


def _split_likelihood(likelihood: Likelihood, rows: slice, assignment: FoldAssignment, fold: int) -> _SplitLikelihood:
    is_held_out = assignment.fold == fold
    bins = np.unique(assignment.bin[is_held_out])
    training: ConditionalLikelihood | None
    held_out: ConditionalLikelihood
    if isinstance(likelihood, PartitionableLikelihood) and is_held_out.any():
        training_bands = np.flatnonzero(~is_held_out)
        bands_by_bin = [np.flatnonzero(is_held_out & (assignment.bin == index)) for index in bins]
        training = None if is_held_out.all() else likelihood.build_conditionals([training_bands])
        held_out = likelihood.build_conditionals([training_bands, *bands_by_bin])
    else:
        held_out = partial(_evaluate_unsplit, likelihood, is_held_out.all())
        training = None if is_held_out.all() else held_out
    return _SplitLikelihood(rows, frozenset(likelihood.nuisance), training, held_out, bins)


def _evaluate_unsplit(likelihood: Likelihood, is_held_out: bool, bands: Array, nuisance: Mapping[str, Array]) -> Array:
    """Return the conditionals of a likelihood that is entirely training data, or else one held-out bin."""
    ln_l = likelihood(bands, nuisance)
    return np.column_stack([np.zeros(len(bands)), ln_l] if is_held_out else [ln_l])


def compute_degrees_of_freedom(spline: Spectrum, fit: LaplaceFit) -> float:
    """Return the spline's effective degrees of freedom, n - 2 lambda tr(R C R^T).

    n is the number of free knots, C their covariance with the other parameters marginalised, and R the roughness
    matrix. This is the trace of the smoother matrix, which falls from n at lambda = 0 to 2 for a straight line.
    """
    knots = [index for index, name in enumerate(spline.priors) if name in fit.names]
    rows = [fit.names.index(name) for name in spline.priors if name in fit.names]
    roughness, covariance = spline.roughness[:, knots], np.linalg.inv(fit.curvature)[np.ix_(rows, rows)]
    return float(len(knots) - 2 * (spline.penalty or 0.0) * np.trace(roughness @ covariance @ roughness.T))
