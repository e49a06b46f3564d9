"""Which parameter a name refers to: in [priors], at a point, in a simulated sky, and in a user's function."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from knotsky_hpc.config.section import normalise_case
from knotsky_hpc.foundations.errors import KnotskyError, suggest_name
from knotsky_hpc.foundations.names import is_same_name
from knotsky_hpc.theory.boltzmann.solver import COSMOLOGY_NAMES
from knotsky_hpc.theory.defaults import EXTENSION_DEFAULTS
from knotsky_hpc.theory.hubble import HUBBLE_NAMES

SHARED_NAMES = (*COSMOLOGY_NAMES, *HUBBLE_NAMES[1:], *EXTENSION_DEFAULTS)
"""An argument of a user's function that has one of these names is the cosmology's parameter."""

# Other codes' names for Knotsky's parameters.
_SYNONYMS = {
    "ombh2": "omega_b",
    "omegabh2": "omega_b",
    "omch2": "omega_cdm",
    "omegach2": "omega_cdm",
    "tau_reio": "tau",
    "100*theta_s": "theta_s_100",
    "theta_s": "theta_s_100",
    "nnu": "N_eff",
    "neff": "N_eff",
    "mnu": "m_nu",
}
_DERIVED_NAMES = ("sigma8", "sigma_8", "s8", "z_reio", "rdrag", "r_drag")
_APPROXIMATE_ANGLES = ("theta_mc", "theta_mc_100", "cosmomc_theta")
_CLASS_NAMES = ("Omega_k", "Omega_Lambda", "Omega_fld", "w0_fld", "wa_fld", "YHe", "N_ur", "m_ncdm", "deg_ncdm")
_POWER_LAW_NAMES = ("ln_A_s", "n_s", "alpha_s")


def explain_name(name: str) -> str | None:
    """Return how to express a cosmological quantity that is not one of Knotsky's parameters, or None for any other."""
    folded = name.lower()
    if folded in ("omega_b", "omega_cdm", "omega_c") and name.startswith("O"):
        physical = "omega_b" if folded == "omega_b" else "omega_cdm"
        return (
            f"{name} is a fraction of the critical density. The parameter is the physical density "
            f"{physical} = {name} h^2, in lower case, which is smaller by the factor h^2 (about 0.45)."
        )
    if folded == "omega_m":
        return (
            "The matter density follows from omega_b, omega_cdm and m_nu: Omega_m h^2 = omega_b + omega_cdm + "
            "m_nu / 93.14 eV. Use those, which include the factor h^2."
        )
    if folded in _SYNONYMS:
        return f'Did you mean "{_SYNONYMS[folded]}"?'
    if folded in _APPROXIMATE_ANGLES:
        return f"{name} is CosmoMC's approximation to the acoustic angle. The parameter is theta_s_100 = 100 theta_s."
    if folded in _DERIVED_NAMES:
        return f"{name} follows from the other parameters, and cannot be set or passed to a function."
    if class_name := next((known for known in _CLASS_NAMES if known.lower() == folded), None):
        return f"{class_name} is an input of CLASS: give it in [cosmology], in that letter case."
    return None


def match_names(
    given: Iterable[str], known: Sequence[str], location: str, suggestions: Sequence[str] = ()
) -> dict[str, str]:
    """Map each of the `known` names that is given to the key that gives it.

    Raises KnotskyError for an unknown or repeated name. The message begins with `location`, and may propose one of
    `suggestions`.
    """
    keys: dict[str, str] = {}
    for key in given:
        name = key if key in known else next((each for each in known if is_same_name(each, key)), None)
        if name is None:
            hint = explain_name(key) or suggest_name(key, [*known, *suggestions])
            if key.lower() in ("a_s", "as", "loga") and "ln_A_s" in known:
                hint = "The parameter is ln_A_s = ln(1e10 A_s), which is about 3.04."
            raise KnotskyError(f'{location}: this analysis has no parameter "{key}". {hint}')
        if name in keys:
            raise KnotskyError(f'{location}: "{name}" is given twice.')
        keys[name] = key
    return keys


def split_extension_parameters[T, U](
    parameters: Mapping[str, T], cosmology: Mapping[str, U], location: str
) -> tuple[dict[str, T], dict[str, T | U]]:
    """Move N_eff, m_nu, r and n_t from `parameters` to the section `cosmology`, and normalise their letter case."""
    moved = {
        key: value for key, value in parameters.items() if normalise_case(key, EXTENSION_DEFAULTS) in EXTENSION_DEFAULTS
    }
    extension: dict[str, T | U] = {}
    entries: list[tuple[str, T | U]] = [*cosmology.items(), *moved.items()]
    for key, value in entries:
        if (name := normalise_case(key, EXTENSION_DEFAULTS)) in extension:
            raise KnotskyError(f'{location}: "{name}" is given twice, among the parameters or in the cosmology.')
        extension[name] = value
    return {key: value for key, value in parameters.items() if key not in moved}, extension


def select_hubble_name(given: Iterable[str], location: str) -> str | None:
    """Return which of h, H0 and theta_s_100 is among the `given` keys. Raises KnotskyError if several are."""
    keys = list(given)
    found = [name for name in HUBBLE_NAMES if any(is_same_name(name, key) for key in keys)]
    if len(found) > 1:
        raise KnotskyError(f"{location}: {found[0]} and {found[1]} both fix the expansion rate. Keep one.")
    return found[0] if found else None


def check_argument_names(
    spectrum_names: Collection[str], nuisance_names: Collection[str], cosmology: Mapping[str, object]
) -> None:
    """Reject a parameter of a spectrum or likelihood that could be mistaken for another, but is independent of it.

    `cosmology` holds the extension parameters of the analysis.
    """
    all_names = list(dict.fromkeys([*SHARED_NAMES, *cosmology, *spectrum_names, *nuisance_names]))
    for name in (*spectrum_names, *nuisance_names):
        if name in SHARED_NAMES or name in cosmology:
            if isinstance(cosmology.get(name), str):
                raise KnotskyError(
                    f"cosmology.{name} is also a function's argument, so it must be a number or a prior."
                )
            continue
        if hint := explain_name(name):
            raise KnotskyError(f'The argument "{name}" would vary independently of the cosmology. {hint}')
        if other := next((each for each in all_names if each != name and each.lower() == name.lower()), None):
            raise KnotskyError(
                f'The parameters "{name}" and "{other}" differ only in letter case. Spell them alike if they are one '
                "parameter, or else rename your own."
            )
        if name in _POWER_LAW_NAMES and name not in spectrum_names:
            raise KnotskyError(
                f'A likelihood has the argument "{name}", which is not a parameter of this spectrum, and so would vary '
                "independently of it. Use a spectrum that has it, or rename the argument."
            )
