"""Directories of synthetic results, whose evidences the tests choose."""

import csv
import json
import math

import numpy as np
import pytest

from knotsky_hpc.campaign import manifest
from knotsky_hpc.report.collect import collect
from knotsky_hpc.results.identity import compute_fingerprint, write_identity_file
from knotsky_hpc.results.result import EmulatorRecord, ParameterEstimate, Result, SamplingSummary, VerificationSummary
from knotsky_hpc.results.samples import BandpowerFit, DeadPoints, Samples, SpectrumBands, WeightedSamples


def _make_estimate(median=1.0, down=0.1, up=0.2, **flags):
    intervals = {"interval_68": (median - down, median + up), "interval_95": (median - 2 * down, median + 2 * up)}
    return ParameterEstimate(mean=median, sd=up, median=median, best=median, **intervals, **flags)


def _make_result(
    spectrum, ln_z, error=0.03, *, data=None, seed=1, priors=None, settings=None, parameters=None, **fields
):
    spectrum_estimates = {"ln_A_s": _make_estimate(3.0), "n_s": _make_estimate(0.96)}
    if spectrum[:2] in ("LS", "CS"):
        count = int(spectrum[3:])
        spectrum_estimates = {f"lnk_{i + 1}": _make_estimate(-9.0 + i) for i in range(count)}
        spectrum_estimates |= {f"A_{i}": _make_estimate(3.0) for i in range(count + 2)}
    free = {"h": _make_estimate(0.6732, 0.0054, 0.0061), **spectrum_estimates}
    priors = {name: {"kind": "uniform", "low": -20, "high": 4} for name in free} | (priors or {})
    data = data or {"planck2018.lite_TT": "a"}
    configuration = {
        "model": {"spectrum": spectrum, "k_min": 1e-6, "k_max": 1.0},
        "data": {"likelihoods": list(data)},
        "sampler": {"seed": seed},
        "theory": {"method": "table", "nonlinear": "power_law"},
    }
    for section, changes in (settings or {}).items():
        configuration[section] = configuration.get(section, {}) | changes
    record = {
        "spectrum": spectrum,
        "spectrum_parameters": tuple(spectrum_estimates),
        "ln_z": ln_z,
        "ln_z_err": None if ln_z is None else error,
        "evaluations": 1000,
        "rejected": 0,
        "cpu_seconds": 1.0,
        "max_ln_l": -90.0,
        "parameters": {name: each for name, each in free.items() if "value" not in priors[name]}
        | {name: _make_estimate(**overrides) for name, overrides in (parameters or {}).items()},
        "modes": {},
        "verification": VerificationSummary(samples=16, shift=0.01, scatter=0.05, shift_err=0.01),
        "sampling": SamplingSummary(
            ln_z=0, ln_z_err=0, nested_ln_z=0, nested_ln_z_err=0, effective_samples=900, attempts=1
        ),
        "seed": seed,
        "configuration": configuration,
        "priors": priors,
        "data": data,
        "table": EmulatorRecord(sha256="t", class_version="3.4"),
        "versions": {"classy": "3.4"},
    }
    return Result(**record | fields)


def _make_samples(result):
    rng, size, names = np.random.default_rng(0), 2000, list(result.parameters)
    values = np.column_stack([rng.normal(each.mean, each.sd, size) for each in result.parameters.values()])
    lnk, ell = np.linspace(math.log(1e-6), 0, 40), np.arange(30.0, 900, 40)
    line = 3 - 0.04 * lnk
    return Samples(
        names,
        0,
        WeightedSamples(values, np.zeros(size), np.full(size, 1 / size)),
        DeadPoints(values[:2], np.zeros(2), np.zeros(2)),
        SpectrumBands(lnk, line + np.linspace(-0.1, 0.1, 5)[:, None], line, line),
        {"planck2018.lite_TT tt": BandpowerFit(ell, ell + 5 * rng.normal(size=len(ell)), np.full(len(ell), 5.0), ell)},
    )


@pytest.fixture
def write_run(tmp_path):
    """write_run(name, spectrum, ln_z, error, ...) writes a finished run below tmp_path."""

    def write_files(name, *args, samples=False, **options):
        result = _make_result(*args, **options)
        result.save_to_directory(tmp_path / name)
        if samples:
            _make_samples(result).save_to_directory(tmp_path / name)
        return result

    return write_files


@pytest.fixture
def write_manifest(tmp_path):
    """write_manifest({name: labels}) makes tmp_path a campaign, with numbered run directories and no results."""

    def write_files(labels):
        runs = []
        for number, (name, each) in enumerate(labels.items()):
            write_identity_file(tmp_path / str(number), identity := {"number": number})
            runs.append(manifest.ManifestRun(name, str(number), "", each, compute_fingerprint(identity)))
        manifest.Manifest(tuple(runs[0].labels), tuple(runs)).save_to_directory(tmp_path)

    return write_files


@pytest.fixture
def read_csv(tmp_path):
    """read_csv(name) returns the rows of a CSV file in tmp_path."""

    def read_rows(name):
        with (tmp_path / f"{name}.csv").open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    return read_rows


@pytest.fixture
def collect_evidences(tmp_path, read_csv):
    """collect_evidences() collects tmp_path, and returns the rows of evidence.csv by run."""

    def collect_rows():
        collect(tmp_path, figures=False)
        return {row["run"]: row for row in read_csv("evidence")}

    return collect_rows


@pytest.fixture
def edit_result(tmp_path):
    """edit_result(name, change) passes the record of a run's result.json through `change`."""

    def apply_change(name, change):
        path = tmp_path / name / "result.json"
        change(record := json.loads(path.read_text()))
        path.write_text(json.dumps(record))

    return apply_change
