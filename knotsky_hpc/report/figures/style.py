"""A figure with its caption, and the style and labels that all figures share."""

import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.artist import Artist
from matplotlib.figure import Figure

from knotsky_hpc.foundations.storage.atomic import write_atomically
from knotsky_hpc.report.formats import normalise_text
from knotsky_hpc.report.page import SavedFigure
from knotsky_hpc.results.labels import get_latex_label

DPI = 160
# The Okabe-Ito palette, which is safe for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
MARKERS = "s^oDvP"
GREY = "#666666"
STYLE: dict[str, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.linewidth": 0.7,
    "axes.formatter.useoffset": False,
    "xtick.direction": "in",
    "ytick.direction": "in",
    "xtick.top": True,
    "ytick.right": True,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Journals refuse Type 3 fonts.
}
INDEX_LABEL = r"$n_\mathrm{s}(k)$"
BANDPOWER_LABEL = r"$\mathcal{D}_\ell\ [\mu\mathrm{K}^2]$"
BAYES_FACTOR_LABEL = r"$\Delta\ln Z$ against LS_0"


@dataclass(frozen=True)
class CaptionedFigure:
    """A figure that has been drawn. `name` is the stem of its file names."""

    name: str
    section: str
    caption: str
    figure: Figure
    is_simulated: bool

    def save_to_directory(self, directory: Path) -> SavedFigure:
        """Write the PDF and PNG files into `directory`."""
        if self.is_simulated:
            # The file may be used without its caption.
            self.figure.text(1, 1, "simulated sky", ha="right", va="bottom", color=GREY, style="italic")
        self.figure.draw_without_rendering()
        self.figure.set_layout_engine(None)
        box = self.figure.get_tightbbox().padded(0.05)
        for suffix in ("pdf", "png"):
            with write_atomically(path := directory / f"{self.name}.{suffix}") as temporary:
                self.figure.savefig(temporary, dpi=DPI, bbox_inches=box)
        return SavedFigure(self.section, self.caption, path, box.width)


def escape_label(text: str, width: int = 44) -> str:
    """Wrap a user's text, and protect it from mathtext and from legends, which skip labels that start with "_"."""
    wrapped = textwrap.fill(normalise_text(text), width, max_lines=8, placeholder=" …").replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{wrapped}" if wrapped.startswith("_") else wrapped


def format_parameter_label(name: str) -> str:
    """Return a parameter's symbol as an axis label. A name that is no identifier may be invalid mathtext."""
    return f"${get_latex_label(name)}$" if name.isidentifier() else escape_label(name)


def add_legend_below(figure: Figure, column_count: int) -> None:
    """Add one legend for the labels of all the panels, and enlarge the figure by its height."""
    handles_by_label: dict[str, Artist] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        handles_by_label |= zip(labels, handles, strict=True)
    legend = figure.legend(handles_by_label.values(), handles_by_label, loc="outside lower center", ncols=column_count)
    figure.set_figheight(figure.get_figheight() + legend.get_window_extent().height / figure.dpi)
