"""The findings of Verde & Peiris with our numbers, and the emulator against CLASS over the unpenalised posteriors.

These are the runs of examples/cross_validation.toml, sampled on the emulator without verification, to save time.
"""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from knotsky_hpc import Analysis
from knotsky_hpc.campaign.plan import Plan
from knotsky_hpc.config.document import apply_overrides
from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.model.derived import compute_derived_parameters, get_derived_names
from knotsky_hpc.model.model import Model
from knotsky_hpc.model.problem import make_sampler_options, make_sampling_problem
from knotsky_hpc.primordial.parametric import compute_power_law, fit_equivalent_power_law, repeat_grid
from knotsky_hpc.results.cross_validation import SELECTION_FILENAME, PenaltySelection
from knotsky_hpc.sampling.evidence import estimate_evidence

EXAMPLE = Path(__file__).parents[2] / "examples" / "cross_validation.toml"
COSMOLOGY = ("omega_b", "omega_cdm", "h", "sigma8")
MEASURED_LNK = np.log(np.geomspace(2e-4, 0.07, 60))


@dataclass
class SampledPosterior:
    model: Model
    values: np.ndarray
    named: dict[str, np.ndarray]

    @classmethod
    def from_document(cls, document: dict, directory: Path) -> SampledPosterior:
        analysis, executor = Analysis(document), CheckpointedExecutor(parallel.create_serial_pool())
        model, path = analysis.model, directory / "posterior.npy"
        model = (
            analysis.penalty_search.apply_penalty(model, directory.parent / "cache", directory, executor)
            if analysis.penalty_search
            else model
        )
        if not path.exists():
            problem = make_sampling_problem(model, analysis.settings)
            unit = estimate_evidence(
                problem, make_sampler_options(analysis.settings, problem.ndim), executor
            ).bridge.unit
            directory.mkdir(parents=True, exist_ok=True)
            np.save(path, model.parameters.transform_unit_points(unit[:: len(unit) // 8192 | 1]))
        values, names = np.load(path), [*model.parameters.priors, *get_derived_names(model)]
        return cls(model, values, dict(zip(names, [*values, *compute_derived_parameters(model, values)], strict=True)))

    def compute_log_power(self, lnk: np.ndarray) -> np.ndarray:
        return self.model.layout.get_log_power(self.values)(repeat_grid(lnk, self.values.shape[1]))

    def describe_shape(self) -> str:
        """The index over k = 0.003-0.02, 0.02-0.07 and 0.07-0.2, and the greatest departure from a power law."""
        lnk = np.log([0.003, 0.02, 0.07, 0.2])
        slopes = 1 + np.diff(self.compute_log_power(lnk), axis=0) / np.diff(lnk)[:, None]
        power_law = fit_equivalent_power_law(self.model.layout.get_log_power(self.values), self.values.shape[1])
        departure = self.compute_log_power(MEASURED_LNK) - compute_power_law(MEASURED_LNK[:, None], *power_law)
        index = np.abs(departure.mean(axis=1) / departure.std(axis=1)).argmax()
        return (
            f"indices {', '.join(map(format_moments, slopes))}; bend at 0.02 {format_moments(slopes[1] - slopes[0])}; "
            f"departure {format_moments(departure[index])} at k = {np.exp(MEASURED_LNK[index]):.2g}"
        )

    def describe_parameters(self, *names: str) -> str:
        return "  ".join(f"{name} {format_moments(self.named[name])}" for name in names if name in self.named)

    def compare_with_class(self) -> str:
        """The emulator's largest errors at four draws, and at the extremes of the cosmology and of the last knot."""
        model, ends = self.model, self.values[[0, 1, 2, self.model.layout.spectrum_rows.stop - 1]]
        drawn = np.random.default_rng(0).choice(ends.shape[1], 4)
        galaxies, sigma8, bands = (
            [likelihood for likelihood in model.data.components.values() if likelihood.windows.matter_names],
            [],
            [0.0],
        )
        for index in {*drawn, *ends.argmin(axis=1), *ends.argmax(axis=1)}:
            values = self.values[:, [index]]
            point, log_power = (
                dict(zip(model.parameters.priors, values[:, 0], strict=True)),
                model.layout.get_log_power(values),
            )
            sigma8.append(
                abs(self.named["sigma8"][index] / model.theory.solve_cosmology(point).compute_sigma8(log_power) - 1)
            )
            for likelihood in galaxies:
                exact = likelihood.predict_bandpowers(replace(model.theory, lmax=0)(point, log_power), point)
                emulated = likelihood.predict_bandpowers(
                    {name: each[0] for name, each in model.emulated.compute_spectra(values).items()}, point
                )
                bands.append(np.abs(emulated / exact - 1).max())
        ranges = ", ".join(f"{each.min():.3g}-{each.max():.3g}" for each in ends)
        errors = f"sigma8 {max(sigma8):.3%}" + (f", galaxy bands {max(bands):.3%}" if galaxies else "")
        return f"{errors}, at {len(sigma8)} points over {ranges}"


def format_moments(values: np.ndarray) -> str:
    return f"{values.mean():.4g} +- {values.std():.2g}"


def print_comparison(data: str, runs: dict[str, SampledPosterior], selection: PenaltySelection) -> None:
    print(f"\n{data}: {selection.description}{' (reused)' if selection.reused else ''}")
    print("  deficit from the best score:", " ".join(f"{score.deficit:.2f}" for score in selection.scores))
    for form, run in runs.items():
        print(f"  {form:<12} {run.describe_parameters(*COSMOLOGY, 'n_s', 'alpha_s', 'Q_lrg')}")
        if "P_0" in run.named:
            print(f"{'':<14} {run.describe_shape()}")
    pairs = [(runs["chosen"].named[name], runs["power_law"].named[name]) for name in COSMOLOGY]
    moves = (f"{(a.mean() - b.mean()) / b.std():+.1f} sigma, width x {a.std() / b.std():.2f}" for a, b in pairs)
    print("  chosen against the power law:", "; ".join(moves), flush=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("-o", "--output", type=Path, default=Path("out/paper"), help="finished work is reused")
output, plan = parser.parse_args().output, Plan.from_toml(EXAMPLE)
posteriors: dict[str, dict[str, SampledPosterior]] = {}
for data in dict.fromkeys(run.labels["data"] for run in plan.manifest.runs):
    names = {run.labels["form"]: run.name for run in plan.manifest.runs if run.labels["data"] == data}
    posteriors[data] = {
        form: SampledPosterior.from_document(plan.tasks[name].document, output / name) for form, name in names.items()
    }
    print_comparison(data, posteriors[data], PenaltySelection.read_file(output / names["chosen"] / SELECTION_FILENAME))

reference = posteriors["WMAP"]["chosen"]
changes = {"model.knots": np.geomspace(2e-4, 0.07, 5).tolist(), "model.penalty": reference.model.spectrum.penalty}
even = SampledPosterior.from_document(apply_overrides(plan.tasks["WMAP-chosen"].document, changes), output / "even")
moved = (
    even.compute_log_power(MEASURED_LNK).mean(axis=1) - reference.compute_log_power(MEASURED_LNK).mean(axis=1)
) / reference.compute_log_power(MEASURED_LNK).std(axis=1)
print(f"\nEven knots move ln P by at most {np.abs(moved).max():.2f} sigma: {even.describe_shape()}")

print("\nWMAPext at the penalty with the best score, and at 25 times WMAP's, as the paper has it")
for penalty in (
    PenaltySelection.read_file(output / "WMAPext-chosen" / SELECTION_FILENAME).best_penalty,
    25 * reference.model.spectrum.penalty,
):
    document = apply_overrides(plan.tasks["WMAPext-chosen"].document, {"model.penalty": penalty})
    stiffer = SampledPosterior.from_document(document, output / f"WMAPext-{penalty:g}")
    print(f"  {penalty:g}: {stiffer.describe_parameters(*COSMOLOGY, 'n_s')}\n    {stiffer.describe_shape()}")

print("\nAgainst CLASS. The ranges are of omega_b, omega_cdm, h and the last knot.")
for data in ("WMAP+SDSS", "WMAP+2dFGRS", "WMAP+LRG", "WMAP", "WMAPext"):
    print(f"  {data}: {posteriors[data]['unpenalised'].compare_with_class()}", flush=True)
