"""Parameters' symbols, for table headings."""

from knotsky_hpc.report.cells import MathCell, TableCell
from knotsky_hpc.results.labels import get_latex_label

_HTML_SYMBOLS = {
    "omega_b": "&Omega;<sub>b</sub><i>h</i><sup>2</sup>",
    "omega_cdm": "&Omega;<sub>c</sub><i>h</i><sup>2</sup>",
    "h": "<i>h</i>",
    "tau": "<i>&tau;</i>",
    "A_planck": "<i>A</i><sub>Planck</sub>",
    "ln_A_s": "ln(10<sup>10</sup><i>A</i><sub>s</sub>)",
    "n_s": "<i>n</i><sub>s</sub>",
    "alpha_s": "<i>&alpha;</i><sub>s</sub>",
    "sigma8": "<i>&sigma;</i><sub>8</sub>",
}


def get_symbol(name: str) -> TableCell:
    """Return the symbol of a parameter, or its name as text if it has none."""
    return MathCell(name, get_latex_label(name), _HTML_SYMBOLS[name]) if name in _HTML_SYMBOLS else name
