"""Finding where a table starts, and its names, among a file's first rows."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from batchpca.cli.cells import PADDING, is_figure, missing_words, rough_value
from batchpca.cli.options import Options
from batchpca.cli.terminal import counted, tell

_MOST_ROWS, _FEWEST_ROWS, _ENOUGH_CELLS = 1000, 8, 10_000


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


class Layout(NamedTuple):
    names: list[str] | None
    body: list[Row]
    """The first rows of data."""


def is_skipped(line: int, options: Options) -> bool:
    return any(line in lines for lines in options.skipped)


def first_rows(rows: Iterable[tuple[int, Iterable[str]]], options: Options) -> list[Row]:
    """Return enough of the numbered rows to tell the layout, less empty and skipped ones."""
    head, size = list[Row](), 0
    for line, cells in rows:
        row = Row(line, [cell.strip() if cell.strip(PADDING) else "" for cell in cells])
        if row.filled and not is_skipped(line, options):
            head.append(row)
            size += row.filled
        if len(head) == _MOST_ROWS or (size > _ENOUGH_CELLS and len(head) >= _FEWEST_ROWS):
            break
    return head


def find_layout(head: list[Row], options: Options) -> Layout:
    if not head:
        raise ValueError("it is empty.")
    missing = missing_words(options)
    numeric = _numeric_columns(head, missing)
    if not numeric:
        # Then only --columns or later rows can tell where the numbers are.
        if len(head) < 2:
            raise ValueError("it has one row, and no number.")
        has_header = options.header is not False
        return Layout(head[0].cells if has_header else None, head[has_header:])

    def is_data(row: Row) -> bool:
        return 2 * sum(is_figure(row.cell(j)) for j in numeric) > len(numeric)

    def words(row: Row) -> int:
        cells = map(row.cell, numeric)
        return sum(cell.lower() not in missing and not is_figure(cell) for cell in cells)

    def holds_values(row: Row) -> bool:
        return sum(bool(row.cell(j)) for j in numeric) > words(row)

    first = next((i for i, row in enumerate(head) if is_data(row)), len(head) - 1)
    fullest = max(row.filled for row in head[first:])
    named = [
        i
        for i, row in enumerate(head[:first])
        if 2 * words(row) > len(numeric) - (numeric[0] == 0 and not row.cell(0))
        and (row.filled > 1 or fullest == 1 or not row.cell(0))
    ]
    if named:
        start = _likeliest_names(head, named, fullest)
        has_header = options.header is not False
    else:
        start = next((i for i in range(first) if holds_values(head[i])), first)
        if _names_numbers(head[first], head[first + 1 :], numeric, missing) is not False:
            start = first
        has_header = options.header
        if has_header is None:
            has_header = _settle_header(head[start], head[start + 1 :], numeric, missing)
    if start:
        tell(f"left out as titles: {counted(start, 'row')} above line {head[start].line}")
    body = head[start + has_header :]
    if not body:
        raise ValueError("it has names but no rows.")
    return Layout(_aligned_names(head[start], body) if has_header else None, body)


def _numeric_columns(head: list[Row], missing: frozenset[str]) -> list[int]:
    # Titles, notes and names hold no number, and must not outvote a short table.
    rows = [row for row in head if any(map(is_figure, row.cells))]
    numeric = []
    for j in range(max((len(row.cells) for row in rows), default=0)):
        present = [cell for row in rows if (cell := row.cell(j)).lower() not in missing]
        numbers = sum(map(is_figure, present))
        if numbers and 2 * numbers >= len(present) and 10 * numbers >= len(rows):
            numeric.append(j)
    return numeric


def _likeliest_names(head: list[Row], named: list[int], fullest: int) -> int:
    """Return the first full row in the last run of rows of words; later ones may be bad data."""
    run = named[-1:]
    for i in reversed(named[:-1]):
        if head[i].line + 1 == head[run[0]].line and not head[i].cell(0).startswith("#"):
            run.insert(0, i)
    return max(run, key=lambda i: min(head[i].filled + (not head[i].cell(0)), fullest))


def _aligned_names(header: Row, body: list[Row]) -> list[str]:
    """R's write.table gives the row names no header cell."""
    width = len(header.cells)
    if all(len(row.cells) == width + 1 and row.cells[-1] for row in body):
        return ["", *header.cells]
    return header.cells


def _settle_header(top: Row, below: list[Row], numeric: list[int], missing: frozenset[str]) -> bool:
    verdict = _names_numbers(top, below, numeric, missing)
    if verdict is None:
        raise ValueError(
            f"line {top.line} could hold column names or data; pass --header or --no-header."
        )
    taken, option = ("column names", "--no-header") if verdict else ("data", "--header")
    tell(f"line {top.line} is taken as {taken}; if that is wrong, pass {option}")
    return verdict


def _names_numbers(
    top: Row, rows: list[Row], numeric: list[int], missing: frozenset[str]
) -> bool | None:
    """Whether a row with numbers in it names the columns; None if it may."""
    present = [j for j in numeric if top.cell(j).lower() not in missing]
    columns = [j for j in present if is_figure(top.cell(j))]
    has_words = len(columns) < len(present)
    values = np.array([rough_value(top.cell(j)) for j in columns])
    table = np.array([[rough_value(row.cell(j)) for j in columns] for row in rows[:100]])
    below = table[np.isfinite(table)]
    if not len(below) or not np.isfinite(values).all():
        return None if has_words else False
    steps, is_whole = np.diff(values), not (values % 1).any()
    are_years, years_below = _is_year(values).all(), _is_year(below).mean()
    lacks_label = not top.cell(0) and all(row.cell(0) for row in rows)
    is_doubtful = has_words or lacks_label or (are_years and not years_below)
    if len(values) < 2:
        return None if is_doubtful else False
    if not top.cell(0) and np.array_equal(values, np.arange(len(values))):
        return True
    is_ordered = (steps > 0).all() or (steps < 0).all()
    if are_years and is_ordered:
        return True if years_below < 0.5 else None
    is_long = len(table) >= _FEWEST_ROWS
    # Doses, hours and wavelengths are in order, as a row of data seldom is alone.
    is_alone = is_long and len(steps) > 1 and not (np.diff(table) * steps[0] > 0).all(axis=1).any()
    is_even = len(steps) > 2 and np.allclose(steps, steps[0])
    stands_out = values.min() > max(below.max(), 100) or 100 < values.max() < below.min()
    could_be_names = (
        (is_whole and (steps > 0).all() and np.mean(below % 1 != 0) >= 0.25)
        or (is_even and values[0] in (0, 1) and steps[0] == 1)
        or (stands_out and (is_whole or is_even or is_long))
        or is_alone
    )
    return None if is_doubtful or (is_ordered and could_be_names) else False


def _is_year(values: Any) -> Any:
    return (values >= 1800) & (values <= 2200) & (values % 1 == 0)
