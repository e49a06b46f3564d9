"""Parse delimited text into a table. A line that could be a data row is parsed or rejected, never skipped.

A file is a preamble (titles, a header, a row of units) followed by data rows. Comments and blank lines may be anywhere.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise, zip_longest
from pathlib import Path
from statistics import median_high

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.parsing.headings import Heading, is_multipole_heading

MAX_ROW_COUNT = 1_000_000
_MAX_PREAMBLE_LINES = 1000
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 30, 2000
_WHITESPACE = " "
_DELIMITERS = ("\t", ";", "|", ",", _WHITESPACE)

_NUMBER = re.compile(r"[-+]?(\d+(\.\d*|,\d+)?|[.,]\d+)([ed][-+]?\d+)?", re.IGNORECASE)
_SPREADSHEET_ERROR = r"#(?:N/A|NAME\?|[A-Z/0]+!|#+(?=[,;\t|]\s*[-\d]))"
_VALUE = re.compile(rf"[-+~<>(]?[.,]?\d.*|[-+]?(nan|inf|infinity)|n/?a|null|\?+|{_SPREADSHEET_ERROR}", re.IGNORECASE)
"""A number, a malformed number or a missing-value marker."""
_COMMENT_LINE = re.compile(rf'\s*"?(?!{_SPREADSHEET_ERROR})#')
_QUOTED_OR_COMMENT = re.compile(rf'("[^"]*")|(?!{_SPREADSHEET_ERROR}|#\d)#.*')
_TOKEN = re.compile(r"""[^\s,;|"']+""")
_WORD_WITH_UNITS = re.compile(r"[^\s\[(]+(?:\s*(?:\[.*?\]|\(.*?\))\S*)*")
_PROSE_WORDS = frozenset({"the", "of", "and", "in", "is", "are", "for", "with", "from", "to"})
_UNIT_CELL = re.compile(r"[-:=\s]*|\[\D.*\]|\(\D.*\)|l|ell|none|unitless|dimensionless|%", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class _CsvRecord:
    """One CSV record without its comment. Cells are split on demand, which keeps a large matrix small in memory."""

    line_number: int
    text: str


@dataclass(frozen=True)
class TextTable:
    """Data rows of equal length.

    Attributes
    ----------
    header
        One heading for each column, followed by its entry in the row of units. Empty if the file has no header.
    header_mismatch
        If a line has known headings but the wrong number of them, a sentence that says so. Otherwise empty.
    preamble
        The text above the first data row.
    """

    path: Path
    header: list[str]
    header_mismatch: str
    preamble: str
    _records: list[_CsvRecord]
    _delimiter: str
    _columns: range

    @property
    def row_count(self) -> int:
        """The number of data rows."""
        return len(self._records)

    @property
    def column_count(self) -> int:
        """The number of columns, without empty unnamed ones at either end."""
        return len(self._columns)

    @property
    def line_numbers(self) -> list[int]:
        """The line of the file on which each row starts, from 1."""
        return [record.line_number for record in self._records]

    def get_strings(self, column: int) -> list[str]:
        """Return the cells of one column."""
        return [cells[column] for cells in self._iterate_rows()]

    def parse_numbers(self, columns: Sequence[int] | None = None) -> Array:
        """Convert columns to numbers, with decimal points or decimal commas and with exponents after E or D.

        Parameters
        ----------
        columns
            Indices from 0. The default is every column.

        Returns
        -------
        Finite values of shape (row_count, len(columns)).
        """
        columns = range(self.column_count) if columns is None else columns
        values = np.empty((self.row_count, len(columns)))
        first_comma, has_point, has_unambiguous_comma = None, False, False
        for index, (record, row) in enumerate(zip(self._records, self._iterate_rows(), strict=True)):
            cells = [row[column] for column in columns]
            joined = "\0".join(cells)
            try:
                values[index] = joined.translate(_TO_PYTHON_FLOAT).split("\0", len(cells) - 1)
            except ValueError:
                values[index] = np.nan
            if not np.isfinite(values[index]).all():
                raise self._describe_invalid_cell(record, row, columns)
            has_point |= "." in joined
            if "," in joined:
                with_comma = [cell for cell in cells if "," in cell]
                first_comma = first_comma or (record.line_number, with_comma[0])
                has_unambiguous_comma |= not all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", c) for c in with_comma)
        if first_comma and (has_point or not has_unambiguous_comma):
            raise KnotskyError(
                f'{self.path}, line {first_comma[0]}: the comma in "{first_comma[1]}" could be a decimal or a '
                "thousands separator. Write numbers with a decimal point and no thousands separator."
            )
        return values

    def _iterate_rows(self) -> Iterator[list[str]]:
        for record in self._records:
            yield _split_cells(record.text, self._delimiter)[self._columns.start : self._columns.stop]

    def _describe_invalid_cell(self, record: _CsvRecord, row: list[str], columns: Sequence[int]) -> KnotskyError:
        column = next(column for column in columns if not _is_finite_number(row[column]))
        heading = f" ({self.header[column]})" if self.header and self.header[column] else ""
        cause = f"{row[column][:40]!r} is not a finite number" if row[column] else "the cell is empty"
        if re.fullmatch(r"[-+]?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?", row[column]):
            cause += ". Remove the thousands separator"
        elif record is self._records[0] and 2 * sum(_is_finite_number(row[i]) for i in columns) < len(columns):
            cause += ". If this line is not data, start it with #"
        return KnotskyError(f"{self.path}, line {record.line_number}, column {column + 1}{heading}: {cause}.")


# An underscore is mapped to an invalid character because float() accepts "1_0".
_TO_PYTHON_FLOAT = str.maketrans("dD,_", "ee.?")


def parse_table(
    path: Path, text: str, is_heading: Callable[[str], bool] = is_multipole_heading, max_row_count: int = MAX_ROW_COUNT
) -> TextTable:
    """Parse rows that are delimited by commas, semicolons, tabs, vertical bars or whitespace.

    Parameters
    ----------
    path
        The name of the file in error messages.
    text
        The file's contents, with newlines as line endings.
    is_heading
        Whether the caller knows a column by this heading. It distinguishes the header from titles and comments.
    max_row_count
        A longer table is rejected before it is parsed.

    Raises
    ------
    KnotskyError
        If there are no data rows or too many, if their lengths differ, or if a quotation mark is unbalanced.
    """
    if (line_count := text.count("\n")) > 2 * MAX_ROW_COUNT:
        raise KnotskyError(f"{path} has {line_count:,} lines; the limit is {max_row_count:,} rows.")
    lines = text.replace("\N{MINUS SIGN}", "-").split("\n")
    uncommented = [_remove_comment(line) for line in lines]
    sample = list(islice(filter(_has_value, reversed(uncommented)), _SAMPLE_LINES))
    delimiter = _detect_delimiter(sample)
    records = list(_read_records(path, uncommented, delimiter))
    if len(records) > max_row_count + _MAX_PREAMBLE_LINES:
        raise KnotskyError(f"{path} has {len(records):,} lines; the limit is {max_row_count:,} rows.")

    layout = _RowLayout.from_records(path, records, delimiter, is_heading)
    first_line, header, header_mismatch = layout.split_preamble(lines, records)
    records = [record for record in records if record.line_number >= first_line]
    if len(records) > max_row_count:
        raise KnotskyError(f"{path} has {len(records):,} rows; the limit is {max_row_count:,} rows.")
    columns = _find_columns(path, records, delimiter, header)
    if header_mismatch and delimiter != _WHITESPACE:
        raise KnotskyError(f"{path}: {header_mismatch}")
    header = [*header, *[""] * columns.stop][columns.start : columns.stop] if header else []
    return TextTable(path, header, header_mismatch, "\n".join(lines[: first_line - 1]), records, delimiter, columns)


def _remove_comment(line: str) -> str:
    if "#" not in line:
        return line
    return "" if _COMMENT_LINE.match(line) else _QUOTED_OR_COMMENT.sub(lambda match: match[1] or "", line)


def _create_reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    if delimiter == _WHITESPACE:
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _split_cells(text: str, delimiter: str) -> list[str]:
    return [cell.strip().strip("'") for cell in next(_create_reader([text], delimiter))]


def _count_to_last_nonempty(cells: Sequence[str]) -> int:
    return next((len(cells) - index for index, cell in enumerate(reversed(cells)) if cell), 0)


def _is_finite_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) and bool(np.isfinite(float(cell.translate(_TO_PYTHON_FLOAT))))


def _has_value(line: str) -> bool:
    return any(_VALUE.fullmatch(token[0]) for token in _TOKEN.finditer(line))


def _detect_delimiter(sample: Sequence[str]) -> str:
    """Choose the delimiter with the best score. Spaces do not delimit if tabs, semicolons or bars already do."""
    sample = [line[:_SAMPLE_CHARACTERS] for line in sample]
    best = max(_DELIMITERS, key=lambda delimiter: _score_delimiter(sample, delimiter))
    for delimiter in "\t;|" if best == _WHITESPACE else "":
        rows = [_split_cells(line, delimiter) for line in sample if delimiter in line.strip()]
        is_regular = 2 * len(rows) > len(sample) and len(set(map(len, rows))) == 1 and any(map(all, rows))
        if is_regular and any(map(_NUMBER.fullmatch, rows[0])):
            return delimiter
    return best


def _score_delimiter(sample: Sequence[str], delimiter: str) -> tuple[int, int, int]:
    """Rank by the digits that end up in numeric cells, then by the count of those cells, then by equal row lengths."""
    rows = [_split_cells(line, delimiter) for line in sample]
    numbers = [cell for row in rows for cell in row if _NUMBER.fullmatch(cell)]
    return sum(map(str.isdigit, "".join(numbers))), len(numbers), -len(set(map(len, rows)))


def _read_records(path: Path, lines: Sequence[str], delimiter: str) -> Iterator[_CsvRecord]:
    """Yield the records that have a non-empty cell. A quoted cell may continue on lines that are not data rows."""
    reader, start = _create_reader(lines, delimiter, strict=True), 0
    try:
        for cells in reader:
            stop: int = reader.line_num  # type: ignore[attr-defined]
            if any(_has_value(line) and len(_TOKEN.findall(line)) > 1 for line in lines[start + 1 : stop]):
                raise csv.Error(f"a quotation mark encloses the numbers up to line {stop}")
            if any(map(str.strip, cells)):
                yield _CsvRecord(start + 1, " ".join(lines[start:stop]))
            start = stop
    except csv.Error as error:
        raise KnotskyError(f"{path}, line {start + 1}: invalid CSV ({error}). Check its quotation marks.") from None


def _find_columns(path: Path, records: Sequence[_CsvRecord], delimiter: str, header: Sequence[str]) -> range:
    """Check that all rows have one length, and exclude the empty, unnamed columns at either end."""
    lengths, filled_lengths, has_first_column = [], [], bool(header and header[0])
    for record in records:
        cells = _split_cells(record.text, delimiter)
        lengths.append(len(cells))
        filled_lengths.append(_count_to_last_nonempty(cells))
        has_first_column |= bool(cells[0])
    if len(set(lengths)) > 1 and len(set(filled_lengths)) > 1:
        counts = Counter(lengths)
        expected = len(header) if len(header) in counts else counts.most_common(1)[0][0]
        record, length = next(pair for pair in zip(records, lengths, strict=True) if pair[1] != expected)
        hint = " Put text that contains the delimiter in double quotes." if length > expected else ""
        raise KnotskyError(
            f"{path}, line {record.line_number}: expected {expected} columns, as in the other rows, but found "
            f"{length} in {record.text.strip()[:60]!r}.{hint}"
        )
    stop = max(*filled_lengths, min(_count_to_last_nonempty(header), *lengths))
    return range(0 if has_first_column else 1, stop)


@dataclass(frozen=True)
class _RowLayout:
    """The form of a typical data row, against which the lines at the top of a file are classified."""

    path: Path
    delimiter: str
    is_heading: Callable[[str], bool]
    typical_row: list[str]
    numeric_columns: frozenset[int]

    @classmethod
    def from_records(
        cls, path: Path, records: Sequence[_CsvRecord], delimiter: str, is_heading: Callable[[str], bool]
    ) -> _RowLayout:
        rows = (_split_cells(record.text, delimiter) for record in reversed(records))
        sample = list(islice((row for row in rows if any(map(_NUMBER.fullmatch, row))), _SAMPLE_LINES))
        if not sample:
            raise KnotskyError(f"{path} has no rows of numbers.")
        numeric = [frozenset(i for i, cell in enumerate(row) if _NUMBER.fullmatch(cell)) for row in sample]
        typical_count = median_high(map(len, numeric))
        index = next(index for index, columns in enumerate(numeric) if len(columns) == typical_count)
        return cls(path, delimiter, is_heading, sample[index], numeric[index])

    def split_preamble(self, lines: Sequence[str], records: Sequence[_CsvRecord]) -> tuple[int, list[str], str]:
        """Return the line number of the first data row, and `header` and `header_mismatch` of `TextTable`."""
        first_index = next(index for index, record in enumerate(records) if self._is_complete_row(record))
        if len(records) > first_index + 1 and self._parse_numbered_header(records[first_index].text):
            first_index += 1
        first_line, preamble = records[first_index].line_number, records[:first_index]
        header_line, header = self._find_header(lines, first_line)
        has_known_header = any(map(self.is_heading, header))
        header_is_record = any(record.line_number == header_line for record in preamble)
        for record in preamble:
            cells = _split_cells(record.text, self.delimiter)
            if record.line_number == header_line:
                continue
            if record.line_number < header_line and header_is_record:
                is_data = 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > sum(map(bool, cells)) > 1
            elif record.line_number > header_line > 0 and all(map(_is_unit_cell, cells)):
                pairs = zip_longest(header, cells[: len(header)], fillvalue="")
                header, is_data = [f"{name} [{unit}]" if unit.strip("-:= ") else name for name, unit in pairs], False
            else:
                is_data = (has_known_header and record.line_number > header_line) or self._could_be_data(record)
            if is_data:
                first_line = record.line_number
                break
        return first_line, header, "" if has_known_header else self._describe_header_mismatch(preamble)

    def _is_complete_row(self, record: _CsvRecord) -> bool:
        cells = _split_cells(record.text, self.delimiter)
        return all(index < len(cells) and _NUMBER.fullmatch(cells[index]) for index in self.numeric_columns)

    def _could_be_data(self, record: _CsvRecord) -> bool:
        """Return whether a line above the first complete row may be a malformed row, with any delimiter."""
        if self._parse_numbered_header(record.text):
            return False
        cells, tokens = _split_cells(record.text, self.delimiter), _TOKEN.findall(record.text)
        is_value = [bool(_VALUE.fullmatch(token)) for token in tokens]
        return any(is_value) and (
            is_value[0]
            or tokens[0] == self.typical_row[0]
            or 2 * sum(is_value) >= len(self.numeric_columns)
            or (len(cells) == len(self.typical_row) and any(_VALUE.fullmatch(cells[i]) for i in self.numeric_columns))
        )

    def _find_header(self, lines: Sequence[str], first_line: int) -> tuple[int, list[str]]:
        """Return the line number and cells of the header, or (0, []).

        In order of priority: known headings, known headings in a comment, any headings. The nearest line wins a tie.
        """
        candidates = []
        for line_number in range(max(1, first_line - _MAX_PREAMBLE_LINES), first_line):
            line = lines[line_number - 1][: csv.field_size_limit()]
            is_comment = bool(_COMMENT_LINE.match(line))
            for cells in self._parse_header_candidates(line.lstrip(" \t#") if is_comment else line, is_comment):
                is_unit_row = len(cells) > 1 and all(map(_is_unit_cell, cells[1:]))
                is_known = any(map(self.is_heading, cells)) and not is_unit_row
                if is_known or not (is_comment or all(map(_is_unit_cell, cells))):
                    candidates.append((is_known, not is_comment, line_number, cells))
        return max(candidates, key=lambda candidate: candidate[:3])[2:] if candidates else (0, [])

    def _parse_header_candidates(self, line: str, is_comment: bool) -> Iterator[list[str]]:
        """Yield each way to split `line` into one heading for each column."""
        if not is_comment and (numbered := self._parse_numbered_header(line)):
            yield numbered
        for text in dict.fromkeys([_remove_comment(line), line]):
            splits = [_split_cells(text, delimiter) for delimiter in (self.delimiter, *_DELIMITERS[:-1])]
            if is_comment or self.delimiter == _WHITESPACE:
                # Two spaces separate headings of several words, and units in brackets belong to the preceding word.
                splits += [
                    re.split(r"\s\s+", text.strip()),
                    _WORD_WITH_UNITS.findall(text),
                ]
            for cells in splits:
                is_prose = not _PROSE_WORDS.isdisjoint(map(str.lower, cells))
                if self._has_row_length(cells) and not is_prose and not self._has_values(cells):
                    yield cells

    def _has_row_length(self, cells: Sequence[str]) -> bool:
        row = self.typical_row
        return _count_to_last_nonempty(cells) <= len(row) and _count_to_last_nonempty(row) <= len(cells) and any(cells)

    def _has_values(self, cells: Sequence[str]) -> bool:
        """Return whether these cells are data: one is a number, or they are not mostly words."""
        is_value = [bool(_VALUE.fullmatch(cell)) and not self.is_heading(cell) for cell in cells]
        return any(map(_NUMBER.fullmatch, cells)) or (any(is_value) and not any(map(self.is_heading, cells)))

    def _parse_numbered_header(self, line: str) -> list[str]:
        """Return the cells of a header such as "0,1,2", ",0,1,2" or "l,75,125", or [] for any other line."""
        cells = _split_cells(line, self.delimiter)
        if self.delimiter == _WHITESPACE and len(cells) == len(self.typical_row) - 1:
            cells = ["", *cells]
        if not self._has_row_length(cells):
            return []
        corner, *labels = cells[: _count_to_last_nonempty(cells)]
        from_zero, from_one = ([str(start + index) for index in range(len(labels))] for start in (0, 1))
        if corner == "0":
            return cells if len(labels) > 1 and labels == from_one else []
        if _VALUE.fullmatch(corner) or (corner and 0 not in self.numeric_columns):
            return []
        is_numbered = len(labels) > 1 and labels in (from_zero, from_one)
        # A matrix that is indexed by l has increasing labels, and its last row starts with the last of them.
        numbers = [float(label.translate(_TO_PYTHON_FLOAT)) for label in labels if _NUMBER.fullmatch(label)]
        is_increasing = len(numbers) == len(labels) > 1 and all(a < b for a, b in pairwise([1.0, *numbers]))
        is_labelled = not corner and is_increasing and labels[-1] == self.typical_row[0]
        return cells if is_numbered or is_labelled or (labels and is_multipole_heading(corner)) else []

    def _describe_header_mismatch(self, preamble: Sequence[_CsvRecord]) -> str:
        for record in reversed(preamble):
            cells = _split_cells(record.text, self.delimiter)
            if sum(map(self.is_heading, cells)) > 1 and not self._has_row_length(cells):
                return (
                    f"line {record.line_number} has {len(cells)} headings, but the rows have "
                    f"{len(self.typical_row)} columns. Put each cell that contains the delimiter in double quotes, and "
                    "remove any thousands separators."
                )
        return ""


def _is_unit_cell(cell: str) -> bool:
    heading = Heading.from_text(cell)
    return bool(_UNIT_CELL.fullmatch(cell) or (heading.unit and not heading.name))
