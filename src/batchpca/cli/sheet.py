"""A file's table, before its columns have roles."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from batchpca.cli.cells import PADDING
from batchpca.cli.options import Options
from batchpca.cli.terminal import counted, tell

_NOTE = re.compile(r"[#*(]|\S+: |.*(\s\S+){3}")
_MOST_NOTES = 100


@dataclass
class Sheet:
    columns: list[pl.Series]
    """Text as typed and "" for none, except where the file or its reader knows the type."""
    names: list[str] | None
    lines: Any
    """Each row's number in the file."""
    line_word: str
    decimal: str | None
    index_width: int = 0
    """How many of the first columns the file declares as row labels."""

    def name(self, column: int) -> str:
        return (self.names[column] if self.names else "") or f"#{column + 1}"

    def quoted(self, column: int) -> str:
        return repr(self.names[column]) if self.names and self.names[column] else self.name(column)

    def place(self, row: int, column: int) -> str:
        return f"{self.line_word} {self.lines[row]}, column {self.quoted(column)}"

    def keep(self, rows: Any) -> None:
        if not rows.all():
            mask = pl.Series(rows)
            self.columns, self.lines = [c.filter(mask) for c in self.columns], self.lines[rows]


def tidy_sheet(
    columns: Sequence[pl.Series],
    names: list[str] | None,
    lines: Any,
    line_word: str,
    decimal: str | None,
    options: Options,
) -> Sheet:
    """Return the sheet without padding, empty and skipped rows, and notes below the table."""
    padded = None if names is None else (names + [""] * len(columns))[: len(columns)]
    sheet = Sheet([trimmed(column) for column in columns], padded, lines, line_word, decimal)
    filled = np.zeros(len(lines), np.int32)
    for column in sheet.columns:
        if column.dtype == pl.String:
            filled += (column != "").to_numpy()
        else:
            filled += column.is_not_null().to_numpy() if column.has_nulls() else 1
    for skipped in options.skipped:
        filled[(lines >= skipped.start) & (lines < skipped.stop)] = 0
    filled[_start_of_notes(sheet, filled) :] = 0
    sheet.keep(filled > 0)
    return sheet


def trimmed(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column
    if not column.str.contains(f"^[{PADDING}]").any():
        return column.str.strip_chars_end().fill_null("")
    cell = pl.first()
    text = pl.when(cell.str.strip_chars(PADDING) != "").then(cell.str.strip_chars())
    return column.to_frame().select(text.otherwise(pl.lit(""))).to_series()


def can_be_text(column: pl.Series) -> bool:
    return not column.dtype.is_nested() and column.dtype not in (pl.Binary, pl.Duration)


def as_texts(column: pl.Series) -> pl.Series:
    if not can_be_text(column):
        raise ValueError(f"column {column.name!r} holds {column.dtype}, which cannot be a label.")
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0").fill_null("")
    if column.dtype == pl.Datetime:
        return column.cast(pl.String).str.replace(r"( 00:00:00)?\.0+$", "").fill_null("")
    return column if column.dtype == pl.String else trimmed(column.cast(pl.String))


def _start_of_notes(sheet: Sheet, filled: Any) -> int:
    """Return where the last rows begin that hold only a remark, such as the source."""
    rows, start = np.flatnonzero(filled), len(filled)
    for before, row in zip(rows[-2::-1][:_MOST_NOTES], rows[::-1], strict=False):
        cells = [cell for c in sheet.columns if (cell := c[int(row)]) not in (None, "")]
        if not all(isinstance(cell, str) and re.search(r"[^\W\d]{2}", cell) for cell in cells):
            break
        if 2 * len(cells) > filled.max():
            break
        if row - before > 1 or _NOTE.match(cells[0]):
            start = row
    if count := int(np.count_nonzero(filled[start:])):
        where = f"{sheet.line_word} {sheet.lines[start]}"
        tell(f"left out as notes: {counted(count, 'row')} from {where} on")
    return int(start)
