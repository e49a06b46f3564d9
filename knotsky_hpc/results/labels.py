"""The LaTeX labels of parameters, for chains, tables and figures."""

import re

_LABELS = {
    "omega_b": r"\Omega_\mathrm{b} h^2",
    "omega_cdm": r"\Omega_\mathrm{c} h^2",
    "tau": r"\tau",
    "A_planck": r"A_\mathrm{Planck}",
    "ln_A_s": r"\ln(10^{10} A_\mathrm{s})",
    "n_s": r"n_\mathrm{s}",
    "alpha_s": r"\alpha_\mathrm{s}",
    "sigma8": r"\sigma_8",
    "N_eff": r"N_\mathrm{eff}",
    "m_nu": r"\Sigma m_\nu",
    "n_t": r"n_\mathrm{t}",
}
_KNOT_LABELS = {"lnk": r"\ln k", "A": "A", "dA": r"\Delta A", "P": r"10^9\mathcal{P}"}


def get_latex_label(name: str) -> str:
    """Return the LaTeX symbol of the parameter `name`, without $ delimiters."""
    if knot := re.fullmatch(rf"({'|'.join(_KNOT_LABELS)})_(\d+)", name):
        return f"{_KNOT_LABELS[knot[1]]}_{{{knot[2]}}}"
    if survey := re.fullmatch(r"([bQ])_([A-Za-z0-9]+)", name):
        return rf"{survey[1]}_\mathrm{{{survey[2]}}}"
    return _LABELS.get(name, name.replace("_", r"\_"))
