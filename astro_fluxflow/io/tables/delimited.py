"""Read a list of positions whose cells are separated by commas, tabs, semicolons, bars or spaces.

Astropy's readers of such text drop rows that start with # or follow a stray quote, so this uses `csv`.
"""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from astropy.table import Table

from ...errors import InputError
from .sky_columns import Choice, find_pair, is_blank, is_subheading, required_pair

# A comma may be a decimal mark, and a space may be part of a name, so they come last.
_DELIMITERS = "\t;|, "
# More than any title above the column names.
_MOST_TITLE_LINES = 50
_COMMENT_MARK = re.compile(r"^\s*#+[^\S\t]*(\w+: )?")
# What a spreadsheet saves for a formula that failed, as a look-up of a position may.
_FAILED_FORMULA = re.compile(r"#(N/A|(VALUE|REF|NUM|DIV/0)!|NAME\?)")
_RULE = re.compile(r"[-+|: ]*-{4}[-+|: ]*")
_ANGLE = re.compile(r"\W*\d[\d\Wehdms]*")
_AXIS_OR_UNIT = re.compile(r"\b(r\.?a|dec?|decl\w*|alpha|delta|[lbxy]|g?lon|g?lat|h|hours?|rad\w*)\b", re.I)


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("#") and not _FAILED_FORMULA.match(line)


def _evenly_spaced(line: str, delimiter: str) -> str:
    """Where spaces separate cells, treat any white space as one space, and keep ``RA (deg)`` in one cell."""
    if delimiter != " ":
        return line
    return re.sub(r"(?<=[A-Za-z.]) (?=[(\[])", "", " ".join(line.split()))


def _split(line: str, delimiter: str) -> list[str]:
    (cells,) = csv.reader([_evenly_spaced(line, delimiter)], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in cells]


def _delimiter(line: str) -> str:
    return next((each for each in _DELIMITERS if each in line.strip(" ")), " ")


def _distinct(names: list[str]) -> list[str]:
    """Name each column that has no name by its number, and tell repeated names apart."""
    result: list[str] = []
    for number, name in enumerate(names, 1):
        name = name or f"col{number}"
        while name in result:
            name += "_"
        result.append(name)
    return result


@dataclass(frozen=True)
class _Layout:
    """The columns' ``names``, the ``pair`` that holds positions, and the line at which the rows ``start``."""

    names: list[str]
    pair: tuple[int, int]
    delimiter: str
    start: int

    def position_cells(self, line: str) -> list[str]:
        cells = _split(line, self.delimiter)
        return [cells[index] for index in self.pair] if len(cells) > max(self.pair) else []

    def has_position(self, line: str) -> bool:
        cells = self.position_cells(line)
        return bool(cells) and all(map(_ANGLE.fullmatch, cells))

    def is_row(self, line: str) -> bool:
        """Tell a row, which may have a name such as #1, from a comment, a rule or an empty line."""
        if not _is_comment(line):
            return bool(line.strip(" ")) and not _RULE.fullmatch(line)
        cells = self.position_cells(line)
        if not cells or 0 in self.pair or (self.delimiter == " " and line.split()[0] == "#"):
            return False
        return all(_ANGLE.fullmatch(cell) or is_blank(cell) for cell in cells)

    def units_row(self, line: str) -> list[str] | None:
        """Return a line of units as a row. Between spaces, it has no cell for a column without a unit."""
        line = _COMMENT_MARK.sub("", line)
        cells = self.position_cells(line)
        if self.delimiter == " " and len(line.split()) == 2:
            cells = line.split() if self.pair[0] < self.pair[1] else line.split()[::-1]
        if not cells or not is_subheading(*cells):
            return None
        units = dict(zip(self.pair, cells, strict=True))
        return [units.get(index, "") for index in range(len(self.names))]

    def padded(self, cells: list[str], number: int) -> list[str]:
        """Give the row on line ``number`` a cell for each column."""
        width = len(self.names)
        cells = [cell.strip() for cell in cells]
        if len(cells) == width:
            return cells
        # Spreadsheets leave out empty cells at the end. With tabs or spaces, any cell could be missing.
        fewest = max(self.pair) + 1 if self.delimiter in ",;" else width
        if any(cells) and (len(cells) < fewest or any(cells[width:])):
            raise InputError(
                f"line {number} has {len(cells)} cells for {width} columns; give each row every column, "
                "quote a cell that holds the separator, and start a note with #."
            )
        return (cells + [""] * width)[:width]


def _find_heading(lines: list[str], choice: Choice) -> tuple[int, str] | None:
    """Index the line that names the position columns, and give its delimiter. It may be a comment."""
    text = [index for index, line in enumerate(lines) if line.strip() and not _is_comment(line)]
    comments = range(text[0] if text else len(lines))
    by_name = None if choice and all(map(str.isdecimal, choice)) else choice
    # A title or an earlier comment may mention RA and Dec too, in words between spaces.
    for candidates in (text[:_MOST_TITLE_LINES], *([index] for index in reversed(comments))):
        for delimiter, index in product(_DELIMITERS, candidates):
            names = _split(_COMMENT_MARK.sub("", lines[index]), delimiter)
            if find_pair(names, by_name) or find_pair(names, None):
                return index, delimiter
    return None


def _layout(lines: list[str], choice: Choice) -> _Layout:
    first = next((index for index, line in enumerate(lines) if line.strip() and not _is_comment(line)), None)
    heading = _find_heading(lines, choice)
    if heading:
        index, delimiter = heading
        names = _split(_COMMENT_MARK.sub("", lines[index]), delimiter)
        start = index + 1
        if first is not None and first > index:
            # A comment is typed by hand, and need not be separated as the rows are.
            fitting = (each for each in _DELIMITERS if len(_split(lines[first], each)) == len(names))
            delimiter = next(fitting, delimiter)
    elif first is None:
        raise InputError("it is not a table; give one row a position under a line of column names.")
    else:
        delimiter = _delimiter(lines[first])
        names = _split(lines[first].rstrip(delimiter), delimiter)
        start = first + 1
        if sum(bool(_ANGLE.fullmatch(cell)) for cell in names) >= 2:
            if not choice and _AXIS_OR_UNIT.search(" ".join(lines[:first])):
                raise InputError(
                    "its comments do not name each column; put the names on a line of their own."
                )
            names = [""] * len(names)
            start = 0
    names = _distinct(names)
    return _Layout(names, required_pair(names, choice), delimiter, start)


def _continuations(cells: list[str]) -> Iterator[str]:
    """Yield the lines of quoted cells after their first."""
    return (line for cell in cells for line in cell.split("\n")[1:])


def _rows(lines: list[str], layout: _Layout) -> Iterator[list[str]]:
    kept: dict[int, str] = {}
    for number, line in enumerate(lines[layout.start :], layout.start + 1):
        units = None if kept else layout.units_row(line)
        if units:
            yield units
        elif layout.is_row(line):
            kept[number] = _evenly_spaced(line, layout.delimiter) + "\n"
    reader = csv.reader(kept.values(), delimiter=layout.delimiter, skipinitialspace=True, strict=True)
    numbers = list(kept)
    while reader.line_num < len(numbers):
        first = reader.line_num
        number = numbers[first]
        try:
            cells = next(reader)
            if reader.line_num > first + 1 and any(map(layout.has_position, _continuations(cells))):
                raise csv.Error("a quoted cell holds further rows")
        except csv.Error as error:
            raise InputError(f"line {number} has an unmatched quotation mark; close or remove it.") from error
        if cells:
            yield layout.padded(cells, number)


def read_delimited(text: str, choice: Choice) -> Table:
    """Read every column as text, so that a name such as 007 survives."""
    lines = text.split("\n")
    layout = _layout(lines, choice)
    for number, line in enumerate(lines[: max(layout.start - 1, 0)], 1):
        if not _is_comment(line) and layout.has_position(line):
            raise InputError(f"line {number} has a position above the column names; put the names first.")
    return Table(rows=list(_rows(lines, layout)) or None, names=layout.names, dtype=[str] * len(layout.names))
