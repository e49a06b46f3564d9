"""The records of cross-validation (fit.json and cross_validation.json), and the rule that selects the penalty."""

import math
import statistics
from collections.abc import Sequence
from typing import Annotated, Literal, Self

from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.storage.formats import (
    JsonRecord,
    JsonRecordFile,
    from_stored_fields,
    get_stored_fields,
    stored_as,
)

SELECTION_FILENAME = "cross_validation.json"
FOLD_FIT_FILENAME = "fit.json"


class FoldFit(JsonRecordFile):
    """The best fit to all folds but one, at one penalty, and its score on the held-out fold.

    Attributes
    ----------
    fold
        The held-out fold, from 1.
    penalty
        The roughness penalty lambda.
    parameters
        The fitted values, by name.
    ln_l
        The log-likelihood of the training data, less the penalty term.
    degrees_of_freedom
        The spline's effective degrees of freedom.
    scores
        The predictive ln L of each held-out bin. None if any has zero likelihood.
    conditions
        The hash of the theory version and the resolved priors. None in a file of version 0.1.0.
    """

    fold: Annotated[int, stored_as("fold")]
    penalty: Annotated[float, stored_as("penalty")]
    parameters: Annotated[dict[str, float], stored_as("parameters")]
    ln_l: Annotated[float, stored_as("ln_l")]
    degrees_of_freedom: Annotated[float, stored_as("freedom")]
    scores: Annotated[tuple[float, ...] | None, stored_as("scores")]
    conditions: Annotated[str | None, stored_as("conditions")] = None

    def with_conditions(self, conditions: str) -> Self:
        """Return a copy that records the hash `conditions`."""
        return from_stored_fields(type(self), get_stored_fields(self) | {"conditions": conditions})


class PenaltyScore(JsonRecord):
    """The cross-validation score of one penalty.

    Attributes
    ----------
    penalty
        The roughness penalty lambda.
    score
        The predictive ln L, summed over the bins of all folds. None if any bin has zero likelihood.
    deficit, error
        The best score less this one, and the paired standard error of that difference. None if `score` is.
    degrees_of_freedom
        The spline's effective degrees of freedom, averaged over the folds.
    """

    penalty: Annotated[float, stored_as("penalty")]
    score: Annotated[float | None, stored_as("score")]
    deficit: Annotated[float | None, stored_as("behind")]
    error: Annotated[float | None, stored_as("error")]
    degrees_of_freedom: Annotated[float, stored_as("freedom")]


class PenaltySelection(JsonRecordFile):
    """The outcome of a cross-validation.

    Attributes
    ----------
    fingerprint
        The hash of its identity, which is the same for all runs that share it.
    reused
        Whether it was made on other data than the run's.
    penalty
        The selected penalty: see `choose_penalty`.
    best_penalty
        The penalty with the highest score.
    edge
        The end of the grid of penalties at which `penalty` lies, if any.
    scores
        By increasing penalty.
    band_counts
        For each likelihood, the number of bands that are always fitted, and then the number in each fold.
    fits
        One for each fold and penalty.
    """

    fingerprint: Annotated[str, stored_as("fingerprint")]
    reused: Annotated[bool, stored_as("reused")]
    penalty: Annotated[float, stored_as("penalty")]
    best_penalty: Annotated[float, stored_as("best")]
    edge: Annotated[Literal["low", "high"] | None, stored_as("edge")]
    scores: Annotated[tuple[PenaltyScore, ...], stored_as("scores")]
    band_counts: Annotated[dict[str, tuple[int, ...]], stored_as("bands")]
    fits: Annotated[tuple[FoldFit, ...], stored_as("fits")]

    def get_score(self, penalty: float) -> PenaltyScore:
        """Return the score of a penalty of the grid."""
        return next(score for score in self.scores if score.penalty == penalty)

    @property
    def description(self) -> str:
        """The selection as a sentence, without a full stop."""
        chosen, best = self.get_score(self.penalty), self.get_score(self.best_penalty)
        text = f"λ = {chosen.penalty:g} ({chosen.degrees_of_freedom:.1f} effective degrees of freedom)"
        if best is chosen:
            text += " has the best score"
        else:
            text += (
                " is the smallest penalty within one paired standard error of the best score, "
                f"which is at λ = {best.penalty:g} ({best.degrees_of_freedom:.1f})"
            )
        if self.edge:
            text += f"; it lies at the {self.edge} edge of the grid"
            if self.penalty > 0:
                text += ", so extend cross_validation.penalties"
        return text


def compute_penalty_scores(fits: Sequence[FoldFit]) -> list[PenaltyScore]:
    """Sum the scores of each penalty over the folds, and return them by increasing penalty.

    If d_i is the score of bin i at the best penalty less that at another, the deficit of the other is sum(d_i), and its
    paired standard error is sqrt(N) sd(d_i) for N bins.
    """
    fits_by_penalty = {
        penalty: sorted((fit for fit in fits if fit.penalty == penalty), key=lambda fit: fit.fold)
        for penalty in sorted({fit.penalty for fit in fits})
    }
    bin_scores = {
        penalty: [score for fit in fold_fits for score in fit.scores or ()]
        for penalty, fold_fits in fits_by_penalty.items()
        if all(fit.scores is not None for fit in fold_fits)
    }
    if not bin_scores:
        raise KnotskyError("cross_validation: at every penalty, the held-out data have zero likelihood under the fit.")
    best_bin_scores, scores = max(bin_scores.values(), key=math.fsum), []
    for penalty, fold_fits in fits_by_penalty.items():
        total = deficit = error = None
        if penalty in bin_scores:
            differences = [best - score for score, best in zip(bin_scores[penalty], best_bin_scores, strict=True)]
            total, deficit = math.fsum(bin_scores[penalty]), math.fsum(differences)
            error = math.sqrt(len(differences)) * statistics.stdev(differences)
        mean_dof = statistics.fmean(fit.degrees_of_freedom for fit in fold_fits)
        scores.append(
            PenaltyScore(penalty=penalty, score=total, deficit=deficit, error=error, degrees_of_freedom=mean_dof)
        )
    return scores


def choose_penalty(scores: Sequence[PenaltyScore]) -> tuple[float, float]:
    """Return the smallest penalty within one paired standard error of the best score, and the best-scoring penalty.

    `scores` are in the order of increasing penalty.
    """
    finite = [score for score in scores if score.score is not None]
    selected = next(score for score in finite if (score.deficit or 0) <= (score.error or 0))
    best = next(score for score in finite if not score.deficit)
    return selected.penalty, best.penalty
