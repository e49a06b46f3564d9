"""A finished run as text for the terminal."""

import math
import re
from pathlib import Path

from knotsky_hpc.results.result import MIN_FIT_P_VALUE, BestFit, MarginalMode, ParameterEstimate, Result

_MAX_LISTED_MODES = 4


def format_summary(result: Result, output_directory: Path) -> str:
    """Return the evidence, the parameters, the best fit and the verification of a run."""
    verification = result.verification
    lines = [result.headline, ""]
    for name, estimate in result.parameters.items():
        lines.append(f"  {name:<10} {_format_estimate(estimate):<24} {_describe_estimate(name, estimate)}".rstrip())
    if result.best_fit:
        lines += ["", *_format_best_fit(result.best_fit)]
    lines += ["", *(f"{mass:5.0%} of the posterior has its {mode}" for mode, mass in result.modes.items())]
    if result.has_poor_fit:
        lines.append(f"This model does not fit the data: {result.poor_fit_reason} (p < {MIN_FIT_P_VALUE:g}).")
    lines += result.notes
    if result.power_law and (widening := result.power_law.describe_widening(result.priors)):
        lines.append(f"To avoid truncating the power law's posterior: {widening}.")
    if result.simulated:
        lines.append("The sky is simulated.")
    if verification.samples:
        lines.append(
            f"Verified with CLASS and clik at {verification.samples} draws and {verification.probes} probes: "
            f"shift {verification.shift:+.3f} +- {verification.shift_err:.3f}, scatter {verification.scatter:.3f}."
        )
    lines.append(
        f"{result.evaluations:,} evaluations, of which {result.rejected + verification.rejected:,} had zero "
        f"likelihood; {result.cpu_seconds:,.0f} s of CPU. The results are in {output_directory}"
    )
    return "\n".join(lines)


def _count_decimals(sd: float) -> int:
    return max(1 - math.floor(math.log10(sd)), 0) if sd > 0 else 5


def _format_mean(estimate: ParameterEstimate | MarginalMode) -> str:
    digits = _count_decimals(estimate.sd)
    return f"{estimate.mean:>z10.{digits}f} +- {estimate.sd:.{digits}f}"


def _format_estimate(estimate: ParameterEstimate) -> str:
    if estimate.modes:
        listed = [f"{_format_mean(mode)} ({mode.mass:.1%})" for mode in estimate.modes[:_MAX_LISTED_MODES]]
        remainder = f" or {len(estimate.modes) - len(listed)} more" if len(estimate.modes) > len(listed) else ""
        return " or ".join([listed[0], *map(str.strip, listed[1:])]) + remainder
    if limit := estimate.limit:
        return f"{'':>4}{limit.relation} {limit.value:z.{_count_decimals(limit.scale)}f} (95%)"
    return _format_mean(estimate)


def _describe_estimate(name: str, estimate: ParameterEstimate) -> str:
    if estimate.derived:
        return "derived" if estimate.constrained else "derived; not constrained by the data"
    # Knots that the data do not need are prior-dominated, so they always reach the edges.
    if not estimate.at_edge or re.fullmatch(r"(lnk|A|P)_\d+", name):
        return ""
    return f"truncated by the {' and the '.join(estimate.at_edge)} edge of its prior"


def _format_best_fit(fit: BestFit) -> list[str]:
    priors = f"; Gaussian priors add {fit.prior_chi2:.2f} to chi-squared" if fit.prior_chi2 else ""
    lines = [f"Best fit: ln L = {fit.ln_l:.2f}{priors}"]
    for name, chi2 in fit.chi2.items():
        line = f"  {name:<{max(map(len, fit.chi2))}}  chi-squared {chi2:z.1f}"
        if fit.has_distinct_deviance(name):
            line += f", deviance {fit.deviance[name]:.1f}"
        if name in fit.band_count:
            line += f" for {fit.band_count[name]} bands"
        lines.append(line + (f", p = {fit.p_value[name]:.2g}" if name in fit.p_value else ""))
    return lines
