"""The assignment of bands to folds, and to the bins in which held-out data are scored (Verde & Peiris 2008)."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from knotsky_hpc.config.cross_validation import CrossValidationSettings, SplitMethod
from knotsky_hpc.config.section import normalise_case
from knotsky_hpc.foundations.arrays import Array, Indices, Mask
from knotsky_hpc.foundations.errors import KnotskyError, suggest_name
from knotsky_hpc.foundations.windows import Spectra
from knotsky_hpc.likelihoods.interface import (
    MAX_LOW_ELL,
    Likelihood,
    PartitionableLikelihood,
    compute_signal_to_noise,
    get_cross_validation_role,
)

SHARED_FOLD = 0
"""The fold of the bands that are always fitted and never scored. The other folds are numbered from 1."""
# Below this multipole, EE measures tau.
_REIONISATION_ELL = 30
# (S/N)^2 of the low multipoles on the full sky, the sum of l + 1/2. It is the default if they have no bandpowers.
_FULL_SKY_SNR_SQUARED = ((MAX_LOW_ELL + 1) ** 2 - 4) / 2
_DEFAULT_SPLIT_METHODS: Mapping[str, SplitMethod] = {
    "bands": "interleaved",
    "low_l": "interleaved",
    "alternate": "alternate",
    "tau": "shared",
}


@dataclass(frozen=True)
class FoldAssignment:
    """The fold and the bin of each band of one likelihood, each of shape (band_count,).

    A likelihood that cannot be partitioned counts as a single band. A bin is one term of the score: it may span
    likelihoods, and lies within one fold.
    """

    fold: Indices
    bin: Indices


def assign_folds(
    likelihoods: Mapping[str, Likelihood],
    options: CrossValidationSettings,
    spectra: Spectra,
    nuisance: Mapping[str, float],
) -> dict[str, FoldAssignment]:
    """Assign the bands of each likelihood to folds and bins.

    Parameters
    ----------
    spectra, nuisance
        One fiducial point, which determines each band's signal-to-noise ratio.

    Raises
    ------
    KnotskyError
        If `options.split` is invalid for these likelihoods, or a fold would be empty.
    """
    methods = _resolve_split_methods(likelihoods, options)
    interleaved = {name: likelihood for name, likelihood in likelihoods.items() if methods[name] == "interleaved"}
    assignments = _interleave_bands(interleaved, options, spectra, nuisance) if interleaved else {}
    for name, likelihood in likelihoods.items():
        if name not in assignments:
            first_bin, method = (
                1 + max((assignment.bin.max() for assignment in assignments.values()), default=-1),
                methods[name],
            )
            ell, measures_tau = _get_band_multipoles(likelihood)
            bins = np.unique(ell, return_inverse=True)[1]
            folds = (
                bins % options.folds + 1
                if method == "alternate"
                else method
                if isinstance(method, int)
                else SHARED_FOLD
            )
            assignments[name] = FoldAssignment(np.where(measures_tau, SHARED_FOLD, folds), first_bin + bins)
    _check_folds_nonempty(assignments, methods, options.folds)
    return {name: assignments[name] for name in likelihoods}


def _resolve_split_methods(
    likelihoods: Mapping[str, Likelihood], options: CrossValidationSettings
) -> dict[str, SplitMethod]:
    """Complete `options.split`. Each unsplit experiment, in order, goes to the first fold that has the fewest."""
    methods: dict[str, SplitMethod] = {}
    for key, method in options.split.items():
        location = f'cross_validation.split."{key}"'
        if (name := normalise_case(key, likelihoods)) not in likelihoods:
            raise KnotskyError(f"{location}: this analysis has no such likelihood. {suggest_name(key, likelihoods)}")
        if isinstance(method, int) and method > options.folds:
            raise KnotskyError(
                f"{location}: there is no fold {method}, since cross_validation.folds is {options.folds}."
            )
        if method != "shared" and get_cross_validation_role(likelihoods[name]) == "tau":
            raise KnotskyError(f'{location}: this is the information on tau, which is never scored. Leave it "shared".')
        if method in ("interleaved", "alternate") and not _supports_split(likelihoods[name], method):
            raise KnotskyError(
                f"{location}: this likelihood has no bands that can be {method}. Give it a fold's number."
            )
        methods[name] = method
    high_l_names = [name for name, likelihood in likelihoods.items() if _is_high_l(likelihood)]
    if len(high_l_names) == 1 and high_l_names[0] not in methods:
        # If it were unsplit, the fit that holds it out would have no data on the acoustic peaks.
        if not _supports_split(likelihoods[high_l_names[0]], "interleaved"):
            raise KnotskyError(
                f"cross_validation: {high_l_names[0]} is the only CMB spectrum above l = {MAX_LOW_ELL}, and cannot be "
                "divided, so a fold would have no such data. Use a likelihood of bandpowers, or set model.penalty."
            )
        methods[high_l_names[0]] = "interleaved"
    for name, likelihood in likelihoods.items():
        if name not in methods:
            emptiest = min(range(1, options.folds + 1), key=list(methods.values()).count)
            methods[name] = _DEFAULT_SPLIT_METHODS.get(get_cross_validation_role(likelihood), emptiest)
    return methods


def _is_high_l(likelihood: Likelihood) -> bool:
    return get_cross_validation_role(likelihood) in ("bands", "experiment") and likelihood.windows.lmax > MAX_LOW_ELL


def _supports_split(likelihood: Likelihood, method: SplitMethod) -> bool:
    if not isinstance(likelihood, PartitionableLikelihood):
        return method == "interleaved" and get_cross_validation_role(likelihood) == "low_l"
    return method == "alternate" or set(likelihood.bandpowers.spectrum) <= {"tt", "te", "ee", "bb"}


def _interleave_bands(
    likelihoods: Mapping[str, Likelihood],
    options: CrossValidationSettings,
    spectra: Spectra,
    nuisance: Mapping[str, float],
) -> dict[str, FoldAssignment]:
    """Put the low multipoles in the first bin and the rest in bins of the same S/N, which alternate among folds."""
    multipoles = [_get_band_multipoles(likelihood) for likelihood in likelihoods.values()]
    ell, measures_tau = map(np.concatenate, zip(*multipoles, strict=True))
    snr_squared = np.concatenate(
        [
            compute_signal_to_noise(likelihood, spectra, nuisance) ** 2
            if isinstance(likelihood, PartitionableLikelihood)
            else [np.nan]
            for likelihood in likelihoods.values()
        ]
    )
    is_low = (ell <= MAX_LOW_ELL) & ~measures_tau
    low_l_snr_squared = snr_squared[is_low].sum() if (ell[is_low] < _REIONISATION_ELL).any() else np.nan
    target = (
        options.signal_to_noise**2
        if options.signal_to_noise
        else low_l_snr_squared
        if low_l_snr_squared > 0
        else _FULL_SKY_SNR_SQUARED
    )
    bins = np.zeros(len(ell), dtype=np.intp)
    bins[ell > MAX_LOW_ELL] = is_low.any() + assign_equal_bins(
        ell[ell > MAX_LOW_ELL], snr_squared[ell > MAX_LOW_ELL], target
    )
    folds = np.where(measures_tau, SHARED_FOLD, bins % options.folds + 1)
    ends = np.cumsum([len(bands[0]) for bands in multipoles])[:-1]
    return dict(
        zip(likelihoods, map(FoldAssignment, np.split(folds, ends), np.split(bins, ends), strict=True), strict=True)
    )


def _get_band_multipoles(likelihood: Likelihood) -> tuple[Array, Mask]:
    """Return each band's multipole, and whether it measures tau."""
    if not isinstance(likelihood, PartitionableLikelihood):
        return np.array([2.0]), np.array([False])
    bands = likelihood.bandpowers
    return bands.ell, (np.array(bands.spectrum) == "ee") & (bands.ell < _REIONISATION_ELL)


def assign_equal_bins(ell: Array, snr_squared: Array, target: float) -> Indices:
    """Group bands of increasing `ell` into bins whose sum of `snr_squared` is as near to `target` as possible.

    `ell`, `snr_squared` and the result have the shape (band_count,). Bands of equal `ell` are in the same bin.
    """
    distinct, inverse = np.unique(ell, return_inverse=True)
    bins, bin_index, total = np.empty(len(distinct), dtype=np.intp), 0, 0.0
    for index, square in enumerate(np.bincount(inverse, snr_squared)):
        if total > 0 and total + square / 2 > target:
            bin_index, total = bin_index + 1, 0.0
        bins[index], total = bin_index, total + square
    return bins[inverse]


def check_folds_determined(
    likelihoods: Mapping[str, Likelihood],
    assignments: Mapping[str, FoldAssignment],
    fold_count: int,
    parameter_count: int,
) -> None:
    """Raise KnotskyError if the data outside some fold are fewer than the free knots and cosmological parameters."""
    for fold in range(1, fold_count + 1):
        band_count = sum(
            int((~np.isin(assignments[name].fold, (SHARED_FOLD, fold))).sum())
            * (1 if isinstance(likelihood, PartitionableLikelihood) else likelihood.windows.size)
            for name, likelihood in likelihoods.items()
        )
        if band_count < parameter_count:
            raise KnotskyError(
                f"cross_validation: without fold {fold}, {band_count} band(s) are left to fit {parameter_count} "
                "parameters. Add data, divide them otherwise with cross_validation.split, or use fewer knots."
            )


def _check_folds_nonempty(
    assignments: Mapping[str, FoldAssignment], methods: Mapping[str, SplitMethod], fold_count: int
) -> None:
    filled = set(np.concatenate([assignment.fold for assignment in assignments.values()]).tolist())
    if empty := set(range(1, fold_count + 1)) - filled:
        summary = "; ".join(
            f"{name} is {_describe_split(method, assignments[name])}" for name, method in methods.items()
        )
        raise KnotskyError(
            f"cross_validation: fold {min(empty)} of {fold_count} has no data: {summary}. "
            'Add data, lower cross_validation.folds, or divide a likelihood, as in split = { NAME = "alternate" }.'
        )


def _describe_split(method: SplitMethod, assignment: FoldAssignment) -> str:
    if isinstance(method, int):
        return f"whole in fold {method}"
    return method if method == "shared" else f"{method}, in {len(set(assignment.bin))} bin(s)"
