"""`data.foregrounds = "fixed"`: each foreground parameter is fixed at its best fit for a power law.

This follows Knotted Sky I (Aslanyan et al. 2014). The fit does not depend on the analysis's own spectrum, so all
models on the same data get the same values.
"""

import logging
from functools import cache
from typing import Any

from knotsky_hpc.config import AnalysisSettings
from knotsky_hpc.config.parameter_names import SHARED_NAMES
from knotsky_hpc.datasets.loading import collect_foreground_names, collect_nuisance_priors
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.model.fitting.laplace import fit_laplace_approximation
from knotsky_hpc.model.model import Model
from knotsky_hpc.model.parameters import ParameterSpace
from knotsky_hpc.primordial.interface import Spectrum

_EMULATOR_HINT = (
    'With foregrounds = "varied", build an emulator by `knotsky table build --for FILE`, and name it in theory.table. '
    "Or fix the foregrounds yourself, in [priors]."
)


def select_foregrounds_to_fix(settings: AnalysisSettings, parameters: ParameterSpace) -> list[str]:
    """Return the free foreground parameters if `data.foregrounds` is "fixed", and otherwise an empty list."""
    if settings.data.foregrounds == "varied":
        return []
    names = [name for name in collect_foreground_names(settings.data) if name in parameters.free_names]
    if not names:
        _warn_no_foregrounds()
    return names


def build_power_law_document(settings: AnalysisSettings, spectrum: Spectrum) -> dict[str, Any]:
    """Return the analysis file of the fit: a power law with free foregrounds, and without the priors of `spectrum`."""
    document = settings.model_dump(mode="json", include={"data", "priors", "cosmology", "theory"})
    shared_names = {*SHARED_NAMES, *collect_nuisance_priors(settings.data)} - {"ln_A_s", "n_s"}
    spectrum_names = {name.lower() for name in {*spectrum.priors, *spectrum.prior_families} - shared_names}
    document["priors"] = {key: prior for key, prior in document["priors"].items() if key.lower() not in spectrum_names}
    document["data"]["foregrounds"], document["model"] = "varied", {"spectrum": "power_law"}
    return document


def fit_foregrounds(model: Model) -> dict[str, float]:
    """Return every parameter of the power-law `model` at its posterior maximum, rounded to six significant digits."""
    if missing := model.theory.missing_capability:
        raise KnotskyError(
            f'foregrounds = "fixed" needs a best fit before the run can build its emulator for {missing}.\n'
            f"{_EMULATOR_HINT}"
        )
    values = fit_laplace_approximation(model).values
    if (is_outside := model.emulated.find_out_of_range(values[:, None])[:, 0]).any():
        name = list(model.parameters.priors)[is_outside.argmax()]
        raise KnotskyError(
            f'foregrounds = "fixed": the best fit for a power law has {name} beyond the emulator\'s range.\n'
            f"{_EMULATOR_HINT}"
        )
    return {name: float(f"{value:.6g}") for name, value in zip(model.parameters.priors, values, strict=True)}


@cache
def _warn_no_foregrounds() -> None:
    """Warn once in each process, since a grid may have many runs on data without foregrounds."""
    logging.getLogger(__name__).warning('foregrounds = "fixed" changes nothing for data that have no free foregrounds.')
