"""Power-law posteriors against Planck's, evidences against independent values, and each model's verification."""

import math

from planck import SEQUENCE_SPECTRA, format_status, make_planck_analysis, parse_arguments, run_planck_analysis

NAMES = ("omega_b", "omega_cdm", "h", "tau", "ln_A_s", "n_s", "sigma8")
# Planck 2018 VI, Table 2: means, then standard deviations.
PUBLISHED = {
    ("TTTEEE", True): (
        (0.02237, 0.1200, 0.6736, 0.0544, 3.044, 0.9649, 0.8111),
        (0.00015, 0.0012, 0.0054, 0.0073, 0.014, 0.0042, 0.0060),
    ),
    ("TT", False): ((0.02212, 0.1206, 0.6688, 0.0522, 3.040, 0.9626), (0.00022, 0.0021, 0.0092, 0.0080, 0.016, 0.0057)),
}
# From two separately written codes, with their tolerances: ln Z of LS_0, and the others less that.
EVIDENCES = {"LS_0": (-340.5, 0.4), "LS_1": (-0.61, 0.2), "LS_3": (-1.77, 0.3)}

arguments = parse_arguments(__doc__)
for (high_l, lensing), columns in PUBLISHED.items():
    result = make_planck_analysis("power_law", high_l, lensing).run(
        arguments.output / high_l / "power_law", arguments.processes
    )
    print(f"power law, {high_l}{' + lensing' if lensing else ''}")
    for name, mean, sd in zip(NAMES, *columns, strict=False):
        estimate = result.parameters[name]
        pull, ratio = (estimate.mean - mean) / sd, estimate.sd / sd
        status = format_status(abs(pull) <= 0.3 and abs(ratio - 1) <= 0.15)
        print(
            f"  {name:<10} {estimate.mean:.5f} +- {estimate.sd:.5f}  {pull:+.2f} sigma, width x {ratio:.2f}  {status}",
            flush=True,
        )

for high_l in ("TTTEEE", "TT"):
    print(f"model sequence, {high_l}")
    baseline = run_planck_analysis("LS_0", high_l, arguments)
    for spectrum in SEQUENCE_SPECTRA:
        result = run_planck_analysis(spectrum, high_l, arguments)
        verification, delta = result.verification, result.ln_z - baseline.ln_z
        line = f"  {spectrum} ln Z {result.ln_z:.3f} +- {result.ln_z_err:.3f}"
        line += f"  delta {delta:+.3f} +- {math.hypot(result.ln_z_err, baseline.ln_z_err) * (result != baseline):.3f}"
        line += (
            f"  shift {verification.shift:+.3f}  scatter {verification.scatter:.3f} "
            f"{format_status(verification.scatter <= 0.15)}"
        )
        if high_l == "TT" and spectrum in EVIDENCES:
            value, tolerance = EVIDENCES[spectrum]
            line += f"  against {value} {format_status(abs((delta or result.ln_z) - value) <= tolerance)}"
        print(f"{line}  {result.cpu_seconds:.0f} s", flush=True)
