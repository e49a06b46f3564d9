"""Tables, their cells and findings, independent of the output format."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from knotsky_hpc.comparison.bayes_factors import BayesFactor


@dataclass(frozen=True, slots=True)
class MathCell:
    """A number or symbol in each notation. It is not escaped, so it must never contain a user's text."""

    text: str
    latex: str
    html: str


type TableCell = str | MathCell
"""A string is text, and every format escapes it."""
type TableRow = dict[TableCell, TableCell]
"""Cells by column heading."""
type CsvRecord = Sequence[str | float | None]


@dataclass(frozen=True)
class ReportTable:
    """A table: rounded `rows` for HTML, Markdown and LaTeX, and `records` at full precision for CSV."""

    name: str
    """The stem of its file names."""
    section: str
    caption: str
    header: Sequence[TableCell]
    rows: Sequence[Sequence[TableCell]]
    csv_columns: str
    """The names of the items of a record, separated by spaces."""
    records: Iterable[CsvRecord]


@dataclass(frozen=True)
class Finding:
    """A result as text, which opens its section of the page and is printed in the terminal."""

    section: str
    text: str
    is_headline: bool = False
    """Whether it serves as the report's headline if no run has free knots."""


def arrange_rows(
    rows: Sequence[Mapping[TableCell, TableCell]], columns: Iterable[TableCell]
) -> tuple[list[TableCell], list[list[TableCell]]]:
    """Return the header and the rows in the order of `columns`, omitting columns that are entirely empty."""
    header = [column for column in columns if not rows or any(row.get(column) for row in rows)]
    return header, [[row.get(column, "") for column in header] for row in rows]


def count_decimals(error: float) -> int:
    """Return the number of decimals that shows two significant digits of `error`."""
    return min(max(1 - int(f"{error:.1e}".partition("e")[2]), 0), 12) if error > 0 else 5


def format_with_error(value: float, error: float, *, signed: bool = False) -> str:
    """Return "value ± error" with two decimals, or more if the error would round to zero."""
    decimals = max(count_decimals(error) - 1, 2) if error > 0 else 2
    return f"{value:{'+' if signed else ''}z.{decimals}f} ± {error:.{decimals}f}"


def format_bayes_factor(factor: BayesFactor) -> str:
    """Return ln B with its sign and error, as in "+3.00 ± 0.04"."""
    return format_with_error(factor.value, factor.error, signed=True)


def format_number(text: str) -> MathCell:
    """Convert a formatted number, which may contain "±", to a cell."""
    return MathCell(text, text.replace("±", r"\pm"), text.replace("-", "&minus;"))


def format_interval(median: float, low: float, high: float) -> MathCell:
    """Return the median with asymmetric errors, which are its distances from `high` and `low`."""
    decimals = count_decimals(min(median - low, high - median) or high - low)
    centre, minus, plus = (f"{value:z.{decimals}f}" for value in (median, median - low, high - median))
    return MathCell(
        f"{centre} +{plus} -{minus}",
        f"{centre}^{{+{plus}}}_{{-{minus}}}",
        f'{centre.replace("-", "&minus;")}<span class="errors"><span>+{plus}</span> <span>&minus;{minus}</span></span>',
    )


def format_annotation(text: str) -> MathCell:
    """Return a parenthesis to follow a number. `text` may contain letters, digits, spaces and ".,-%"."""
    latex = text.replace("%", r"\%").replace(" ", r"\ ")
    return MathCell(f" ({text})", rf"\ (\mathrm{{{latex}}})", f" ({text})")


def concatenate_math(parts: Sequence[MathCell]) -> MathCell:
    """Join cells in each notation, with no separator."""
    return MathCell("".join(p.text for p in parts), "".join(p.latex for p in parts), "".join(p.html for p in parts))
