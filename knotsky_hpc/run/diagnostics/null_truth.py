"""The true parameters and spectra of a null test's simulations: the best power law, or an injected feature.

As everywhere, one name is one parameter: an argument of the feature that is named like a cosmological or nuisance
parameter sets that parameter of the simulations too.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from knotsky_hpc.config.cosmology import make_cosmology_extension
from knotsky_hpc.config.parameter_names import SHARED_NAMES, check_argument_names, match_names, select_hubble_name
from knotsky_hpc.config.plausibility import check_point_plausibility
from knotsky_hpc.config.questions import InjectedFeatureSettings
from knotsky_hpc.datasets.truth import PLANCK_BEST_FIT
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.priors import Fixed
from knotsky_hpc.foundations.windows import Spectra
from knotsky_hpc.primordial.digest import compute_spectrum_digest
from knotsky_hpc.primordial.interface import Spectrum
from knotsky_hpc.primordial.parametric import fit_equivalent_power_law
from knotsky_hpc.run.diagnostics.null_models import NullTestModels
from knotsky_hpc.theory.boltzmann.extension import CosmologyExtension
from knotsky_hpc.theory.boltzmann.solver import COSMOLOGY_NAMES
from knotsky_hpc.theory.defaults import EXTENSION_DEFAULTS
from knotsky_hpc.theory.emulator.resolution import find_required_resolution
from knotsky_hpc.theory.hubble import HUBBLE_NAMES, add_exact_hubble_values
from knotsky_hpc.theory.tensor_sources import find_own_tensor_parameters, get_own_tensors

_POWER_LAW_NAMES = ("ln_A_s", "n_s")
# A feature takes these from the baseline unless they are given, whatever the defaults of its function.
_BASELINE_NAMES = (*_POWER_LAW_NAMES, *COSMOLOGY_NAMES, *HUBBLE_NAMES)
_LOCATION = "questions.null.feature"


class NullTruth(NamedTuple):
    """The parameters by name, and CLASS's spectra, from which realisations are drawn."""

    values: dict[str, float]
    spectra: Spectra


def build_feature_identity(feature: InjectedFeatureSettings, amplitude: float) -> object:
    """Return all that determines the realisations of `feature` at `amplitude`, apart from that number itself."""
    identity = feature.model_dump(mode="json", exclude={"amplitudes"})
    if (spectrum := feature.build_spectrum()).is_user_defined:
        values = resolve_feature_values(feature, amplitude)
        identity["user_code"] = compute_spectrum_digest(spectrum, np.array(list(values.values()))[:, None])
    return identity


def resolve_feature_values(
    feature: InjectedFeatureSettings, amplitude: float, baseline_values: Mapping[str, float] = PLANCK_BEST_FIT
) -> dict[str, float]:
    """Return the parameters of the feature's spectrum, in order. `_BASELINE_NAMES` default to `baseline_values`."""
    priors = feature.build_spectrum().priors
    values = {name: prior.value for name, prior in priors.items() if isinstance(prior, Fixed)}
    values |= {name: baseline_values[name] for name in _BASELINE_NAMES} | _get_given_values(feature, amplitude)
    if missing := [name for name in priors if name not in values]:
        raise KnotskyError(f"{_LOCATION}.parameters: {feature.spectrum} needs {', '.join(missing)}.")
    return {name: values[name] for name in priors}


def _get_given_values(feature: InjectedFeatureSettings, amplitude: float) -> dict[str, float]:
    """Return `feature.parameters`, and `amplitude` for `feature.vary`, under the spectrum's spelling of each name."""
    names = list(feature.build_spectrum().priors)
    keys = match_names(feature.parameters, names, f"{_LOCATION}.parameters")
    (varied_name,) = match_names({feature.vary: amplitude}, names, f"{_LOCATION}.vary")
    if varied_name in keys:
        raise KnotskyError(
            f"{_LOCATION}: {varied_name} takes each of the amplitudes, so leave it out of the parameters."
        )
    return {name: feature.parameters[key] for name, key in keys.items()} | {varied_name: amplitude}


def validate_feature(feature: InjectedFeatureSettings, cosmology: Mapping[str, object]) -> None:
    """Raise KnotskyError if a parameter of `feature` is missing, ambiguous or implausible."""
    spectrum = feature.build_spectrum()
    check_argument_names(spectrum.priors, (), cosmology)
    for amplitude in feature.amplitudes:
        select_hubble_name(_get_given_values(feature, amplitude), _LOCATION)
        values = resolve_feature_values(feature, amplitude)
        check_point_plausibility({name: values[name] for name in values if name in SHARED_NAMES}, spectrum, _LOCATION)


def compute_truth(
    sequence: NullTestModels, feature: InjectedFeatureSettings | None, amplitude: float | None
) -> NullTruth:
    """Return the truth at `sequence.baseline_point`, with the spectrum of `feature` at `amplitude`, if given."""
    baseline, point = sequence.baseline, sequence.baseline_point
    log_power = baseline.layout.get_log_power(point[:, None])
    power_law = dict(zip(_POWER_LAW_NAMES, fit_equivalent_power_law(log_power, 1)[:, 0].tolist(), strict=True))
    values = {
        name: value
        for name, value in zip(baseline.parameters.priors, point.tolist(), strict=True)
        if name not in baseline.spectrum.priors
    }
    if feature is None or amplitude is None:
        return NullTruth(values | power_law, baseline.exact.compute_spectra(point, log_power))

    spectrum, given_values = feature.build_spectrum(), _get_given_values(feature, amplitude)
    resolved = resolve_feature_values(feature, amplitude, PLANCK_BEST_FIT | values | power_law)
    theory = replace(baseline.theory, extension=_merge_extension(baseline.theory.extension, spectrum, resolved))
    if select_hubble_name(given_values, _LOCATION):
        values = {name: value for name, value in values.items() if name not in HUBBLE_NAMES}
    # The forms of h that are not given depend on every other parameter, so they are computed last.
    resolved = {name: value for name, value in resolved.items() if name not in HUBBLE_NAMES or name in given_values}
    cosmology = add_exact_hubble_values(values | resolved, theory.extension, spectrum.priors)
    feature_values = {name: cosmology[name] for name in spectrum.priors}
    arguments = np.array(list(feature_values.values()))[:, None]
    spectrum.validate_outputs(arguments)
    if spectrum.may_have_fine_features:
        factor = find_required_resolution(spectrum, arguments, theory.lmax, bool(theory.matter))
        theory = replace(theory, resolution_factor=factor)
    tensor_log_power = get_own_tensors(spectrum, arguments, theory.extension)
    spectra = theory(cosmology, partial(spectrum, arguments), tensor_log_power)
    return NullTruth(values | feature_values, spectra)


def _merge_extension(
    extension: CosmologyExtension, spectrum: Spectrum, values: Mapping[str, float]
) -> CosmologyExtension:
    """Return `extension` with the arguments `values` of `spectrum` that belong to it, such as r or N_eff, fixed."""
    tensor_names = find_own_tensor_parameters(spectrum, {name: Fixed(value) for name, value in values.items()})
    names = {*EXTENSION_DEFAULTS, *extension.names}.difference(tensor_names, extension.varied)
    if not (shared := {name: value for name, value in values.items() if name in names}):
        return extension
    return make_cosmology_extension({**dict.fromkeys(extension.varied), **dict(extension.fixed), **shared}, _LOCATION)
