"""Reading a table from a file. What could be misread is refused, with its place and the cause."""

import csv
import io
import math
import re
import tokenize
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "."})
_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.:])\d{1,2}\1\d{1,4}|\d{4}-\d\d|\d{1,2}/\d{4}")
# A number with a decimal comma, grouped digits, a currency, a percent sign or a unit after a space.
_FORMATTED_NUMBER = re.compile(
    r"(?:[A-Z]{3} )?[^\w]*\d[\d.,'\u2019_\s]*(?:[eE][-+]?\d+)?[^\w]*(?:\s[^\W\d]{1,3})?"
)
_TOTALS = frozenset({"total", "totals", "grand total", "sum"})
_ROWS_THAT_SUM_BY_CHANCE = 8
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)
_MOST_NAMES_SHOWN = 12


class _Column(NamedTuple):
    number: int
    top: str
    body: Sequence[str]


def read_npy(path: Path) -> Any:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (SyntaxError, tokenize.TokenError):
        raise ValueError("its .npy header is damaged.") from None


def read_csv(path: Path, has_header: bool | None) -> tuple[Any, list[str]]:
    """Return the numeric columns as a table, and notes that say which were used."""
    lines, rows = _read_rows(path)
    columns = [
        _Column(i, cells[0], cells[1:])
        for i, cells in enumerate(zip(*rows, strict=True), 1)
        if any(cells)
    ]
    numeric = [column for column in columns if _is_numeric(column.body)]
    if has_header is None:
        has_header = _starts_with_names(numeric, lines[0])
    if has_header and not columns[0].top:
        # Data frames write their row labels so.
        numeric = [column for column in numeric if column is not columns[0]]
    if not numeric:
        raise ValueError("no column holds numbers; separate columns by commas, semicolons or tabs.")

    def name(column: _Column) -> str:
        return repr(column.top) if has_header and column.top else f"#{column.number}"

    def listed(some: Sequence[_Column]) -> str:
        return ", ".join(map(name, some[:_MOST_NAMES_SHOWN])) + ", ..." * (
            len(some) > _MOST_NAMES_SHOWN
        )

    lines = lines[has_header:]
    table = np.empty((len(lines), len(numeric)))
    for j, column in enumerate(numeric):
        cells = column.body if has_header else (column.top, *column.body)
        table[:, j] = [_number(cell) for cell in cells]
        if len(bad := np.flatnonzero(np.isnan(table[:, j]))):
            raise ValueError(
                f"line {lines[bad[0]]}, column {name(column)}: {_complaint(cells[bad[0]])}"
            )
        if abs(table[0, j]) > 2**53 and all(cell.lstrip("+-").isdecimal() for cell in cells):
            # Nanosecond timestamps outrun float64, and PCA does not depend on the origin.
            table[:, j] = [int(cell) - int(cells[0]) for cell in cells]
    if _ends_with_totals(table, rows[-1]):
        raise ValueError(f"line {lines[-1]} is a row of totals, not an observation; remove it.")
    notes = [f"using {len(table)} rows of {len(numeric)} columns: {listed(numeric)}"]
    used = {column.number for column in numeric}
    if labels := [column for column in columns if column.number not in used]:
        notes.append(f"left out as labels: {listed(labels)}")
    return table, notes


def _read_rows(path: Path) -> tuple[list[int], list[list[str]]]:
    """Return the line numbers and the cells of the rows that are not empty."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(
            "it is neither a .npy file nor UTF-8 text; save it as CSV in UTF-8."
        ) from None
    starts = [line for line in text.split("\n", 100)[:100] if line.strip()][:2]
    unquoted = ["".join(line.split('"')[::2]) for line in starts]
    delimiter = next((mark for mark in "\t;" if all(mark in line for line in unquoted)), ",")
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    lines, rows, line = [], [], 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                lines.append(line)
                rows.append(cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line}: check its quotation marks ({error}).") from None
    if len(rows) < 2:
        raise ValueError("it has fewer than two rows.")
    width = min(map(len, rows))
    for line, row in zip(lines, rows, strict=True):
        if any(row[width:]):
            short = next(n for n, cells in zip(lines, rows, strict=True) if len(cells) == width)
            raise ValueError(
                f"line {line} has {len(row)} cells but line {short} has {width}; remove any "
                "title or note, and give every row the same columns."
            )
        del row[width:]
    return lines, rows


def _number(cell: str) -> float:
    """Return the cell's finite value, or NaN."""
    try:
        value = float(cell)
    except ValueError:
        return math.nan
    return value if math.isfinite(value) and "_" not in cell else math.nan


def _looks_numeric(cell: str) -> bool:
    if not math.isnan(_number(cell)) or _INFINITY.fullmatch(cell):
        return True
    return bool(_FORMATTED_NUMBER.fullmatch(cell) and not _DATE_OR_TIME.match(cell))


def _is_numeric(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if cell.lower() not in _MISSING]
    return bool(present) and 2 * sum(map(_looks_numeric, present)) >= len(present)


def _complaint(cell: str) -> str:
    if cell.lower() in _MISSING:
        return f"the value is missing ({cell!r}); fill it in or remove the row."
    if " " in cell and not any(math.isnan(_number(word)) for word in cell.split()):
        return f"{cell!r} is not one number; separate columns by commas, semicolons or tabs."
    if _looks_numeric(cell) and not _INFINITY.fullmatch(cell):
        return f"{cell!r} is not a plain number; write it like -1234.5, under one row of names."
    return f"{cell!r} is not a finite number; correct it, or remove titles, notes and units."


def _ends_with_totals(table: Any, last_row: list[str]) -> bool:
    if last_row[0].lower().rstrip(":") in _TOTALS:
        return True
    is_sum = np.allclose(table[:-1].sum(axis=0), table[-1], rtol=1e-6, atol=0)
    return bool(len(table) > _ROWS_THAT_SUM_BY_CHANCE and is_sum and table[-1].all())


def _starts_with_names(numeric: list[_Column], line: int) -> bool:
    tops = [column.top for column in numeric if column.top.lower() not in _MISSING]
    numbers = [value for value in map(_number, tops) if not math.isnan(value)]
    if not numbers:
        # A row of nothing but missing or infinite values is data, and will be refused as such.
        return (
            not numeric
            or not all(map(_INFINITY.fullmatch, tops))
            or not any(c.top for c in numeric)
        )
    if numeric[0].number == 1 and not numeric[0].top and numbers == list(range(len(numbers))):
        return True
    if len(numbers) < len(tops) or _could_be_names(numbers, numeric):
        raise ValueError(
            f"line {line} could hold column names or data; pass --header or --no-header."
        )
    return False


def _could_be_names(numbers: list[float], numeric: list[_Column]) -> bool:
    """Whether a first row is like years or column numbers, and the rows below it are not."""

    def is_like_names(row: list[float]) -> bool:
        return all(value.is_integer() for value in row) and sorted(set(row)) in (row, row[::-1])

    if len(numbers) < 2 or not is_like_names(numbers):
        return False
    below = np.array([[_number(cell) for cell in column.body[:100]] for column in numeric])
    steps = np.diff(numbers)
    is_even = len(numbers) > 3 and steps.min() == steps.max()
    stands_out = min(numbers) > below.max() or max(numbers) < below.min() or min(numbers) >= 1800
    return bool(
        (below % 1).any() or (is_even and numbers[0] == 0) or (stands_out and min(numbers) > 100)
    )
