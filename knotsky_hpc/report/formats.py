"""Write a table as CSV, Markdown, LaTeX or plain text, escaping users' labels for each format."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from knotsky_hpc.foundations.storage.atomic import write_atomically
from knotsky_hpc.report.cells import MathCell, ReportTable, TableCell

_SPREADSHEET_FORMULA = re.compile(r"\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?\d*\.?\d+(e[+-]?\d+)?")
# An underscore within a word does not start emphasis, so LS_0 needs no escape.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_])")
_LATEX_ESCAPES = {
    **{character: "\\" + character for character in "#$%&_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    "-": "-{}",
    **{
        letter: "$\\" + unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda") + "$"
        for letter in "αβγδεζηθικλμνξπρστυφχψω"
    },
    **{
        letter: "$\\" + unicodedata.name(letter).split()[-1].title().replace("Lamda", "Lambda") + "$"
        for letter in "ΓΔΘΛΞΠΣΦΨΩ"
    },
    "\N{SCRIPT SMALL L}": r"$\ell$",
    "²": "$^2$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
}
_MAX_UNWRAPPED_LENGTH = 30
"""LaTeX wraps a column whose text is longer."""


def write_table(table: ReportTable, directory: Path) -> None:
    """Write `table` into `directory` as .csv, .md and .tex files."""
    with (
        write_atomically(directory / f"{table.name}.csv") as path,
        path.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(table.csv_columns.split())
        writer.writerows(
            [_escape_formula(item) if isinstance(item, str) else item for item in row] for row in table.records
        )
    for suffix, lines in {"md": _format_markdown(table), "tex": _format_latex(table)}.items():
        with (
            write_atomically(directory / f"{table.name}.{suffix}") as path,
            path.open("w", encoding="utf-8", errors="replace") as file,
        ):
            file.writelines(f"{line}\n" for line in lines)


def normalise_text(text: str) -> str:
    """Return `text` on one line in Unicode NFC, with a space for each unprintable character."""
    if not text.isprintable():
        text = "".join(character if character.isprintable() else " " for character in text)
    return unicodedata.normalize("NFC", text)


def format_plain_table(table: ReportTable, max_rows: int) -> str:
    """Return the header and the first `max_rows` rows, aligned for a terminal."""
    rows = table.header, *table.rows[:max_rows]
    cells = [[cell.text if isinstance(cell, MathCell) else normalise_text(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells]
    if len(table.rows) > max_rows:
        lines.append(f"... and {len(table.rows) - max_rows:,} more, in {table.name}.csv")
    return "\n".join(lines)


def _escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would execute as a formula."""
    return f"'{text}" if _SPREADSHEET_FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _format_markdown(table: ReportTable) -> Iterator[str]:
    def format_row(row: Sequence[TableCell]) -> str:
        cells = (
            cell.text if isinstance(cell, MathCell) else _MARKDOWN_SPECIAL.sub(r"\\\g<0>", normalise_text(cell))
            for cell in row
        )
        return f"| {' | '.join(cells)} |"

    yield from (table.caption, "", format_row(table.header), "|" + "---|" * len(table.header))
    yield from map(format_row, table.rows)


def _format_latex(table: ReportTable) -> Iterator[str]:
    """Yield the lines of a `tabular` environment that needs no package."""

    def format_row(row: Sequence[TableCell]) -> str:
        return (
            " & ".join(f"${cell.latex}$" if isinstance(cell, MathCell) else _escape_latex(cell) for cell in row)
            + r" \\"
        )

    columns = (
        "p{4.5cm}" if any(isinstance(cell, str) and len(cell) > _MAX_UNWRAPPED_LENGTH for cell in column) else "l"
        for column in zip(table.header, *table.rows, strict=True)
    )
    yield f"% {_escape_latex(table.caption)}".replace("-{}", "-")
    yield r"{\renewcommand{\arraystretch}{1.3}%"
    yield from (rf"\begin{{tabular}}{{{''.join(columns)}}}", r"\hline", format_row(table.header), r"\hline")
    yield from map(format_row, table.rows)
    yield from (r"\hline", r"\end{tabular}}")


def _escape_latex(text: str) -> str:
    # A long word gets break points, so that it cannot overflow into the next column.
    pieces = re.split(r"(?<=\S{15})(?=\S)", normalise_text(text))
    return r"\hskip0pt plus1em{}".join(
        "".join(_LATEX_ESCAPES.get(letter, letter) for letter in piece) for piece in pieces
    )
