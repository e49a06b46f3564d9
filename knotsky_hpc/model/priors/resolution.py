"""Resolution of the default priors and the user's settings into a `ParameterSpace`."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import groupby, pairwise

from knotsky_hpc.config.cosmology import check_class_names, make_cosmology_extension
from knotsky_hpc.config.parameter_names import (
    check_argument_names,
    match_names,
    select_hubble_name,
    split_extension_parameters,
)
from knotsky_hpc.config.plausibility import check_plausibility, get_physical_bounds, has_known_meaning
from knotsky_hpc.config.priors import (
    LogUniformPriorSettings,
    NormalPriorSettings,
    PeriodicPriorSettings,
    PriorSetting,
)
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.priors import UNSET, Fixed, LogUniform, Normal, Periodic, Prior, Uniform, merge_defaults
from knotsky_hpc.model.parameters import ParameterSpace
from knotsky_hpc.primordial.interface import Spectrum
from knotsky_hpc.theory.boltzmann.extension import CosmologyExtension
from knotsky_hpc.theory.defaults import EXTENSION_DEFAULTS
from knotsky_hpc.theory.hubble import HUBBLE_NAMES
from knotsky_hpc.theory.tensor_sources import find_own_tensor_parameters

COSMOLOGY_PRIORS: Mapping[str, Prior] = {
    "omega_b": Uniform(0.020, 0.025),
    "omega_cdm": Uniform(0.1, 0.2),
    "h": Uniform(0.55, 0.85),
    "tau": Uniform(0.02, 0.20),
}
MAX_EXTENSION_PARAMETERS = 6
# A knot's prior may exceed the end knots by this much in ln k, so that it can end at a rounded value.
_LNK_TOLERANCE = 1e-3


def resolve_parameters(
    spectrum: Spectrum,
    nuisance: Mapping[str, Prior],
    given: Mapping[str, PriorSetting],
    cosmology: Mapping[str, PriorSetting | str] | None = None,
) -> ParameterSpace:
    """Replace the default priors by the user's. One name is one parameter, whichever components read it.

    Parameters
    ----------
    spectrum, nuisance
        The form of P(k), and the likelihoods' parameters with their default priors.
    given
        The section [priors]. Its keys ``A``, ``lnk`` and ``P`` stand for the knots that have no prior of their own.
    cosmology
        The section [cosmology].
    """
    given, extension_settings = split_extension_parameters(given, cosmology or {}, "priors")
    check_argument_names(spectrum.priors, nuisance, extension_settings)
    class_strings = {name: setting for name, setting in extension_settings.items() if isinstance(setting, str)}

    hubble_name = select_hubble_name(given, "priors") or "h"
    base_priors = {hubble_name if name == "h" else name: prior for name, prior in COSMOLOGY_PRIORS.items()}
    derived_names = set(HUBBLE_NAMES) - {hubble_name}
    defaults = merge_defaults(base_priors, spectrum.priors, nuisance)
    defaults = {name: prior for name, prior in defaults.items() if name not in derived_names}

    families = spectrum.prior_families
    keys = match_names(given, [*defaults, *families], "priors", (*EXTENSION_DEFAULTS, *HUBBLE_NAMES))
    # Each parameter's setting, under the name that the user gave it: its own, or its family's.
    settings = {
        name: (family, given[keys[family]]) for family in families if family in keys for name in families[family]
    }
    settings |= {name: (name, given[key]) for name, key in keys.items() if name in defaults}
    settings |= {name: (name, setting) for name, setting in extension_settings.items() if not isinstance(setting, str)}

    priors = dict(defaults)
    for name, (label, setting) in settings.items():
        bounds = get_physical_bounds(name, defaults.get(name, UNSET), spectrum, nuisance)
        priors[name] = _create_prior(label, setting, *bounds)
        if has_known_meaning(name, spectrum):
            check_plausibility(label, priors[name], "priors")
    if missing := [name for name, prior in priors.items() if prior == UNSET]:
        raise KnotskyError(f"priors: give a range or a value for {', '.join(missing)}, as in {missing[0]} = [0, 1].")

    extension_names = {*EXTENSION_DEFAULTS, *extension_settings} - find_own_tensor_parameters(spectrum, priors)
    extension = _create_extension({name: priors[name] for name in priors if name in extension_names}, class_strings)
    # CLASS only reads the names here, so any h serves.
    check_class_names(extension, {"h": 0.7} | {name: prior.median for name, prior in priors.items()}, "cosmology")
    priors = {name: priors[name] for name in (*base_priors, *extension.varied, *defaults)}
    priors |= _confine_knot_positions(spectrum, priors, keys)
    groups = groupby(spectrum.ordered_parameters, priors.get)
    ordered = tuple(tuple(names) for prior, names in groups if not isinstance(prior, Fixed))
    return ParameterSpace(priors, ordered, extension, frozenset(settings.keys() & priors.keys()))


def _create_prior(name: str, setting: PriorSetting, physical_low: float, physical_high: float) -> Prior:
    """Return the prior that `setting` describes. A Gaussian with no range is truncated at the physical bounds."""
    match setting:
        case NormalPriorSettings():
            (mean, sd), (low, high) = setting.normal, setting.range or (physical_low, physical_high)
            if not low - 3 * sd < mean < high + 3 * sd:
                cause = "its range" if setting.range else "the physical range"
                raise KnotskyError(
                    f"priors.{name}: a Gaussian of {mean:g} +- {sd:g} lies over 3 sigma outside {cause}, "
                    f"[{low:g}, {high:g}]."
                )
            return Normal(mean, sd, low, high)
        case LogUniformPriorSettings():
            return LogUniform(*setting.log_uniform)
        case PeriodicPriorSettings():
            return Periodic(*setting.range)
        case list():
            return Uniform(*setting)
        case _:
            return Fixed(setting)


def _create_extension(priors: Mapping[str, Prior], class_strings: Mapping[str, str]) -> CosmologyExtension:
    """Build the extension from its parameters' priors and the string-valued inputs of CLASS."""
    values = {name: prior.value if isinstance(prior, Fixed) else None for name, prior in priors.items()}
    extension = make_cosmology_extension({**class_strings, **values}, "cosmology")
    if len(extension.varied) > MAX_EXTENSION_PARAMETERS:
        raise KnotskyError(
            f"cosmology: at most {MAX_EXTENSION_PARAMETERS} extension parameters can vary, but "
            f"{len(extension.varied)} do."
        )
    return extension


def _confine_knot_positions(
    spectrum: Spectrum, priors: Mapping[str, Prior], user_names: Collection[str]
) -> dict[str, Prior]:
    """Return the priors of the knots' positions. Each knot in `user_names` confines the others to either side of it."""
    names, (lnk_min, lnk_max), confined = spectrum.ordered_parameters, spectrum.lnk_range, {}
    for index, name in enumerate(names):
        prior = priors[name]
        if name not in user_names and not isinstance(prior, Fixed):
            low = max([prior.low, *(priors[other].high for other in names[:index] if other in user_names)])
            high = min([prior.high, *(priors[other].low for other in names[index:] if other in user_names)])
            if low >= high:
                raise KnotskyError(f"priors: no room is left for {name} between the ranges of the other knots.")
            prior = replace(prior, low=low, high=high)
        if prior.low < lnk_min - _LNK_TOLERANCE or prior.high > lnk_max + _LNK_TOLERANCE:
            raise KnotskyError(
                f"priors.{name}: a knot must lie between the end knots, at ln k = {lnk_min:.4g} to "
                f"{lnk_max:.4g}. model.k_min and model.k_max move those."
            )
        confined[name] = prior
    for (left, left_prior), (right, right_prior) in pairwise(confined.items()):
        is_shared = left_prior == right_prior
        if isinstance(left_prior, Fixed) if is_shared else left_prior.high > right_prior.low:
            raise KnotskyError(
                f"priors: {left} must lie below {right}. Give them one range, or ranges that do not overlap."
            )
    return confined
