"""Replace a likelihood's nuisance parameter by that of another likelihood, such as a calibration that they share."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from knotsky_hpc.foundations.priors import Prior
from knotsky_hpc.foundations.windows import Spectra
from knotsky_hpc.likelihoods.commander import Commander
from knotsky_hpc.likelihoods.gaussian import GaussianBandpowers
from knotsky_hpc.likelihoods.interface import Likelihood, ReferenceLikelihood
from knotsky_hpc.likelihoods.simall import SimAll


def replace_parameter(likelihood: Likelihood, old_name: str, new_name: str, prior: Prior) -> Likelihood:
    """Return `likelihood` as a function of the parameter `new_name` in place of `old_name`.

    Parameters
    ----------
    likelihood
        It is returned unchanged if it has no parameter `old_name`.
    old_name, new_name
        The parameter to replace, and its replacement.
    prior
        The default prior of `new_name`.

    Raises
    ------
    TypeError
        If `likelihood` has the parameter, and is not a `GaussianBandpowers`, `Commander` or `SimAll`.
    """
    if old_name not in likelihood.nuisance:
        return likelihood
    if not isinstance(likelihood, GaussianBandpowers | Commander | SimAll):
        raise TypeError(f"Cannot replace the parameter {old_name} of a {type(likelihood).__name__}.")
    if isinstance(likelihood, GaussianBandpowers):
        powers = tuple(_rename_key(each, old_name, new_name) for each in likelihood.powers)
        likelihood = replace(likelihood, powers=powers)
    if likelihood.reference is not None:
        likelihood = replace(likelihood, reference=partial(_call_reference, likelihood.reference, old_name, new_name))
    return replace(likelihood, nuisance=_rename_key(likelihood.nuisance, old_name, new_name) | {new_name: prior})


def _rename_key[T](mapping: Mapping[str, T], old_key: str, new_key: str) -> dict[str, T]:
    return {new_key if key == old_key else key: value for key, value in mapping.items()}


def _call_reference(
    reference: ReferenceLikelihood, old_name: str, new_name: str, spectra: Spectra, nuisance: Mapping[str, float]
) -> float:
    return reference(spectra, {**nuisance, old_name: nuisance[new_name]})
