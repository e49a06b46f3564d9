"""The keys that decide which runs can be compared, for campaigns and reports alike."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal

from knotsky_hpc.primordial.names import (
    KNOT_BASELINE,
    PARAMETRIC_BASELINE,
    get_baseline_name,
    get_baseline_parameter_names,
    get_model_name,
)
from knotsky_hpc.results.result import Result
from knotsky_hpc.theory.defaults import EXTENSION_DEFAULTS

BASE_COSMOLOGY = ("omega_b", "omega_cdm", "h", "H0", "theta_s_100", "tau")
"""A spectrum may take one of these as an argument, but the baseline has it too."""
_EXTENSION_NAMES = {name.lower(): name for name in EXTENSION_DEFAULTS}
# Sections that leave the evidence unchanged, or that the key covers in resolved form.
_IGNORED_SECTIONS = ("sampler", "verification", "cross_validation", "priors")

type PriorRecord = Mapping[str, Any]
"""An entry of `Result.priors`."""
type Hypothesis = Literal["spectrum", "asymmetry"]
"""What a Bayes factor tests: the form of P(k), or a difference between the hemispheres."""


@dataclass(frozen=True)
class RunDescription:
    """The properties of a planned or finished run that decide which evidences it can be compared with."""

    configuration: Mapping[str, Any]
    priors: Mapping[str, PriorRecord]
    spectrum_parameters: Collection[str]
    data_checksums: Mapping[str, str]
    shared_parameters: Collection[str]
    """Those of `spectrum_parameters` that the cosmology or a likelihood reads too, and that the baseline must have."""
    theory_version: str = ""
    """Empty for a planned run, because all the runs of one plan share it."""

    @classmethod
    def from_result(cls, result: Result) -> RunDescription:
        """Describe a finished run."""
        theory_version = result.theory_version.model_dump_json()
        # A user's likelihood is also identified by a digest of what it returns.
        checksums = {name: checksum + result.user_code.get(name, "") for name, checksum in result.data.items()}
        shared = result.power_law.shared_parameters if result.power_law else ()
        return cls(result.configuration, result.priors, result.spectrum_parameters, checksums, shared, theory_version)

    @property
    def spectrum(self) -> str:
        """The canonical value of `model.spectrum`."""
        return str(self.configuration["model"]["spectrum"])

    @property
    def model_name(self) -> str:
        """`spectrum`, with one name for equivalent models: CS_0 becomes LS_0."""
        return get_model_name(self.spectrum)

    @property
    def is_knot_model(self) -> bool:
        """Whether the spectrum is LS_n or CS_n."""
        return self.baseline_spectrum == KNOT_BASELINE

    @property
    def baseline_spectrum(self) -> str:
        """The power law with which this spectrum is compared."""
        return get_baseline_name(self.spectrum)

    @property
    def is_baseline(self) -> bool:
        """Whether the spectrum is that power law."""
        return self.model_name == self.baseline_spectrum

    @property
    def baseline_parameters(self) -> dict[str, str]:
        """The spectrum's name for each parameter that it shares with its baseline, by the baseline's name."""
        names = get_baseline_parameter_names(self.spectrum)
        return {name: own_name for name, own_name in names.items() if own_name in self.spectrum_parameters}

    @property
    def spectrum_only_parameters(self) -> set[str]:
        """The parameters that belong to the spectrum alone."""
        return set(self.spectrum_parameters).difference(BASE_COSMOLOGY, self.shared_parameters)


def get_comparison_key(run: RunDescription, hypothesis: Hypothesis = "spectrum") -> str:
    """Return the key that two runs must share for their evidences to give a Bayes factor.

    The key contains the data, the theory and its version, and every setting and resolved prior that does not belong to
    `hypothesis`. A setting counts unless it is known to be irrelevant, so that a new one cannot be overlooked.
    """
    configuration = {name: section for name, section in run.configuration.items() if name not in _IGNORED_SECTIONS}
    likelihoods = configuration["data"]["likelihoods"]
    if hypothesis == "spectrum":
        tested_parameters = run.spectrum_only_parameters
        configuration["model"] = [configuration["model"][end] for end in ("k_min", "k_max")]
    else:
        tested_parameters = {name for name in run.priors if name.startswith("dA_")}
        likelihoods = [entry | {"difference": None} if isinstance(entry, dict) else entry for entry in likelihoods]
    priors = {name: prior for name, prior in run.priors.items() if name not in tested_parameters}
    configuration["cosmology"], priors = _separate_fixed_extension(run, priors)
    if configuration["data"].get("foregrounds") == "fixed":
        # Each job fits these values from the settings and the data, and a last digit may depend on its CPU.
        user_names = {name.lower() for name in (*run.configuration["priors"], *run.shared_parameters)}
        priors = {name: prior for name, prior in priors.items() if "value" not in prior or name.lower() in user_names}
    configuration["data"] = configuration["data"] | {"likelihoods": sorted(map(_serialise_key, likelihoods))}
    return _serialise_key([run.data_checksums, configuration, run.theory_version, priors])


def _separate_fixed_extension(
    run: RunDescription, priors: Mapping[str, PriorRecord]
) -> tuple[dict[str, object], dict[str, PriorRecord]]:
    """Return the extension parameters that are fixed away from their defaults, and `priors` without any fixed one.

    [cosmology], [priors] or a default argument may fix one, and `priors` lists it only if a function takes it.
    """
    own_names = {name.lower() for name in run.spectrum_only_parameters}
    settings = [
        *run.configuration.get("cosmology", {}).items(),
        *(
            (key, setting)
            for key, setting in run.configuration.get("priors", {}).items()
            if key.lower() in _EXTENSION_NAMES and key.lower() not in own_names
        ),
    ]
    extension = {_EXTENSION_NAMES.get(key.lower(), key): setting for key, setting in settings}
    extension |= {
        name: prior["value"]
        for name, prior in priors.items()
        if name in EXTENSION_DEFAULTS and "value" in prior and name.lower() not in own_names
    }
    remaining = {name: prior for name, prior in priors.items() if not (name in extension and "value" in prior)}
    # An omitted n_t is -r / 8, and not its default.
    return {
        name: value
        for name, value in extension.items()
        if name not in remaining and (name == "n_t" or value != EXTENSION_DEFAULTS.get(name))
    }, remaining


def get_baseline_key(run: RunDescription, names: Collection[str] | None = None) -> str:
    """Return the baseline's spectrum and the priors that `run` shares with it, or only those in `names`.

    A run's baseline has the same comparison key, and this key among its `list_matching_baseline_keys`.
    """
    priors = {name: run.priors[own] for name, own in run.baseline_parameters.items() if names is None or name in names}
    return _serialise_key([run.baseline_spectrum, priors])


def list_matching_baseline_keys(baseline: RunDescription) -> list[str]:
    """Return the baseline keys that match `baseline`. A user's spectrum may lack `ln_A_s`, `n_s` or both."""
    names = list(baseline.baseline_parameters)
    sizes = range(len(names) + 1) if baseline.spectrum == PARAMETRIC_BASELINE else [len(names)]
    return [get_baseline_key(baseline, subset) for size in sizes for subset in combinations(names, size)]


def get_sequence_key(run: RunDescription) -> tuple[str, str]:
    """Return what the runs of a model sequence share: the comparison key, and the sections that it ignores."""
    return get_comparison_key(run), _serialise_key([run.configuration.get(name) for name in _IGNORED_SECTIONS])


def _serialise_key(value: object) -> str:
    return json.dumps(value, sort_keys=True)
