"""The power-law posterior of WMAP's five-year spectrum against the team's own (Dunkley et al., arXiv:0803.0586)."""

from planck import format_status, parse_arguments

from knotsky_hpc import Analysis

PUBLISHED = {
    "omega_b": (0.02273, 0.00062),
    "omega_cdm": (0.1099, 0.0062),
    "h": (0.719, 0.027),
    "tau": (0.087, 0.017),
    "n_s": (0.963, 0.015),
    "sigma8": (0.796, 0.036),
}
PRIORS = {"omega_b": [0.018, 0.027], "omega_cdm": [0.07, 0.16], "h": [0.55, 0.9], "tau": {"normal": [0.087, 0.017]}}

arguments = parse_arguments(__doc__)
analysis = Analysis({"model": {"spectrum": "power_law"}, "data": {"likelihoods": ["wmap5.TT"]}, "priors": PRIORS})
result = analysis.run(arguments.output / "wmap5", arguments.processes)
for name, (mean, sd) in PUBLISHED.items():
    estimate = result.parameters[name]
    pull = (estimate.mean - mean) / sd
    line = f"{name:<10} {estimate.mean:.5f} +- {estimate.sd:.5f}  {pull:+.2f} sigma, width x {estimate.sd / sd:.2f}"
    print(f"{line}  {format_status(abs(pull) <= 1)}")
print(f"verification: shift {result.verification.shift:+.3f}, scatter {result.verification.scatter:.3f}")
