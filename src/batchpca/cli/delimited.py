"""CSV and TSV. The first rows tell the dialect and the layout, and polars reads the body."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from batchpca.cli.cells import EITHER_WAY, MISSING, looks_numeric, proven_decimal, without_unit
from batchpca.cli.layout import Layout, Row, find_layout, first_rows, is_skipped
from batchpca.cli.options import Options
from batchpca.cli.roles import named_as_labels
from batchpca.cli.sheet import Sheet, tidy_sheet
from batchpca.cli.terminal import tell
from batchpca.extras import require

_PLAIN = {
    # A code such as 02134 stays text.
    mark: re.compile(rf"(?!0[0-9]{{3}})[-+]?([0-9]{{1,15}}|[0-9]*[{mark}][0-9]+)([eE][-+]?[0-9]+)?")
    for mark in ".,"
}
_LONGEST_CELL = 2**31 - 1


def read_delimited(content: bytes, options: Options) -> Sheet:
    content = _as_utf8(content, options.encoding)
    if b"\0" in content[:4096]:
        raise ValueError(
            "it holds NUL bytes, but is not Parquet, xlsx or .npy; unpack it, or pass --encoding."
        )
    if b"\r" in content[: 2**20].replace(b"\r\n", b"")[:-1]:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if options.delimiter == " ":
        content = re.sub(rb"[ \t]+", b" ", re.sub(rb"(?m)^[ \t]+", b"", content))
    csv.field_size_limit(_LONGEST_CELL)
    delimiter, head = _split_head(content, options)
    if f'{delimiter} "'.encode() in content[: 2**20]:
        # polars takes a quotation mark after a space for a character.
        gap = rf'("[^"]*")|(?<={re.escape(delimiter)}) +(?=")'
        content = re.sub(gap.encode(), rb"\1", content)
    layout = find_layout(head, options)
    if delimiter == "," and not options.delimiter:
        _refuse_split_decimals(head, layout)
        _refuse_spaced_columns(layout)

    source, first_line = io.BytesIO(content), layout.body[0].line
    start = sum(map(len, itertools.islice(source, first_line - 1)))
    width = max(len(layout.names or ()), *(len(row.cells) for row in layout.body))
    labels = named_as_labels(layout.names, width, options)
    candidates = [j for j in range(width) if j not in labels]
    decimal = options.decimal or _decimal_of_head(layout, candidates, delimiter)
    # Where a point could separate thousands, only the cell's text can tell.
    is_plain = decimal == "." or content.find(b".", start) < 0
    floats = _float_columns(layout, candidates, decimal or ".") if is_plain else {}
    dialect = {
        "separator": delimiter,
        "skip_lines": first_line - 1,
        "quote_char": '"' if _has_quoted_cells(content, start, delimiter) else None,
        "decimal_comma": decimal == "," != delimiter,
    }
    frame = _read_with_floats(content, width, floats, dialect)
    if frame is None:
        frame = _read_as_text(content, width, dialect, options)
    lines = first_line + np.arange(frame.height)
    if dialect["quote_char"] and pl.String in frame.dtypes:
        inside = pl.sum_horizontal(pl.col(pl.String).str.count_matches("\n", literal=True))
        lines[1:] += frame.select(inside.cum_sum()).to_series().to_numpy()[:-1]
    sheet = tidy_sheet(frame.get_columns(), layout.names, lines, "line", decimal, options)
    # Without names, spectra can have any lengths.
    is_ragged = options.eigenvalues and not layout.names
    _refuse_long_rows(sheet, width if is_ragged else len(layout.names or layout.body[0].cells))
    del sheet.columns[width:]
    return sheet


def _as_utf8(content: bytes, encoding: str | None) -> bytes:
    if encoding:
        try:
            return content.decode(encoding).removeprefix("\ufeff").encode()
        except (LookupError, UnicodeError) as error:
            raise ValueError(f"--encoding {encoding} does not fit: {error}.") from None
    if content.isascii():
        # Decoding and encoding would change nothing, and take half as long as parsing.
        return content
    text = require("bs4", "cli").UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    if not text.original_encoding.startswith("utf"):
        tell(f"read as {text.original_encoding}; if the names look wrong, pass --encoding")
    return str(text.unicode_markup).encode()


def _rows(content: bytes, delimiter: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    reader, line = csv.reader(text, delimiter=delimiter, strict=strict, skipinitialspace=True), 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line}: check its quotation marks ({error}).") from None


def _split_head(content: bytes, options: Options) -> tuple[str, list[Row]]:
    """Return the delimiter that sets the most numbers apart, and the first rows split by it."""
    if options.delimiter:
        marks = [options.delimiter]
    else:
        marks = [mark for mark in "\t;|" if mark.encode() in content[: 2**20]] + [","]
    heads = {mark: first_rows(_rows(content, mark), options) for mark in marks}

    def numbers_per_row(mark: str) -> float:
        rows = [row for row in heads[mark] if len(row.cells) > 1]
        numbers = sum(looks_numeric(without_unit(cell)) for row in rows for cell in row.cells)
        return numbers / max(len(heads[mark]), 1)

    best = max(marks, key=numbers_per_row) if len(marks) > 1 else marks[0]
    if best == options.decimal and not options.delimiter and b'"' not in content:
        return ";", first_rows(_rows(content, ";"), options)
    return best, heads[best]


def _refuse_split_decimals(head: list[Row], layout: Layout) -> None:
    """One name over rows such as 1,5 is a column with decimal commas, or a title over two."""
    rows = [row.cells for row in layout.body]
    has_one_name = len(head) > len(rows) and len(head[-len(rows) - 1].cells) == 1
    is_split = all(re.fullmatch(r"-?\d+(,\d+)?", ",".join(cells)) for cells in rows)
    if has_one_name and is_split and max(map(len, rows)) == 2:
        raise ValueError(
            f"line {layout.body[0].line}: commas could separate columns or decimals; "
            "pass --delimiter , or --decimal ,"
        )


def _refuse_spaced_columns(layout: Layout) -> None:
    """Rows such as 120 200 255 are three columns, or one with grouped thousands."""
    if not all(re.fullmatch(r"-?\d+( \d{3})+", ",".join(row.cells)) for row in layout.body):
        return
    lines = [row.cells[0] for row in layout.body] + (layout.names or [])
    if len({len(line.split()) for line in lines}) == 1:
        raise ValueError(
            f"line {layout.body[0].line}: spaces could separate columns or thousands; "
            "pass --delimiter space, or --delimiter , for one column."
        )


def _could_group_thousands(cells: list[str]) -> bool:
    """Whether a column mixes numbers such as 1.234 and 987."""
    return all(
        any(re.fullmatch(pattern, cell) for cell in cells)
        for pattern in (EITHER_WAY, r"-?[1-9][0-9]{2}")
    )


def _decimal_of_head(layout: Layout, columns: list[int], delimiter: str) -> str | None:
    table = [[without_unit(row.cell(j)) for row in layout.body] for j in columns]
    numbers = [cell for column in table for cell in column if looks_numeric(cell)]
    if decimal := proven_decimal(numbers):
        doubtful = (cell for cell in numbers if "." in cell and re.match(EITHER_WAY, cell))
        if (decimal, delimiter) == (".", ";") and (example := next(doubtful, None)):
            tell(f"the point in {example!r} is taken as the decimal mark; else pass --decimal ,")
        return decimal
    if delimiter == ";" or any("," in cell for cell in numbers):
        return None
    if delimiter == ",":
        return "."
    if any(map(_could_group_thousands, table)):
        return None
    if example := next((cell for cell in numbers if "." in cell), None):
        tell(f"the point in {example!r} is taken as the decimal mark; else pass --decimal ,")
        return "."
    return None


def _float_columns(layout: Layout, columns: list[int], decimal: str) -> dict[int, str]:
    """Return the columns that start with plain numbers, each with its word for a missing one."""
    floats = {}
    for j in columns:
        cells = {row.cell(j) for row in layout.body} - {""}
        words = {cell for cell in cells if not _PLAIN[decimal].fullmatch(cell)}
        if len(words) <= 1 and words < cells and {word.lower() for word in words} <= MISSING:
            floats[j] = words.pop() if words else "NA"
    return floats


def _has_quoted_cells(content: bytes, start: int, delimiter: str) -> bool:
    """Where there is none, a quotation mark is just a character, as in 5" disk."""
    quote = content.find(b'"', start)
    openings = (f'{mark}"'.encode() for mark in (delimiter, "\n"))
    return quote == start or (quote > 0 and any(content.find(o, quote - 1) > 0 for o in openings))


def _read_with_floats(
    content: bytes, width: int, floats: dict[int, str], dialect: dict[str, Any]
) -> pl.DataFrame | None:
    """Parse numbers while reading, which is faster. Return None where their text is needed."""
    if not floats:
        return None
    try:
        frame = _read_body(content, width, floats, dialect)
    except pl.exceptions.PolarsError:
        return None
    # A row of NA must not pass for an empty one.
    has_void = frame.select(pl.all_horizontal(pl.all().is_null()).any()).item()
    if has_void and any(word.encode() in content for word in set(floats.values())):
        return None
    return frame


def _read_as_text(
    content: bytes, width: int, dialect: dict[str, Any], options: Options
) -> pl.DataFrame:
    with contextlib.suppress(pl.exceptions.PolarsError):
        return _read_body(content, width, {}, dialect)
    # polars names no line, and also objects to surplus cells that are empty or to be skipped.
    for line, cells in _rows(content, dialect["separator"], strict=True):
        if any(cells[width:]) and line > dialect["skip_lines"] and not is_skipped(line, options):
            raise ValueError(_too_long(line, width))
    try:
        return _read_body(content, width, {}, dialect | {"truncate_ragged_lines": True})
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"check its quotation marks ({str(error).splitlines()[0]}).") from None


def _read_body(
    content: bytes, width: int, floats: dict[int, str], dialect: dict[str, Any]
) -> pl.DataFrame:
    return pl.read_csv(
        content,
        has_header=False,
        # One spare column takes a trailing separator that the first rows lack.
        schema={str(j): pl.Float64 if j in floats else pl.String for j in range(width + 1)},
        null_values={str(j): word for j, word in floats.items()} or None,
        missing_columns="insert",
        **dialect,
    )


def _too_long(line: int, width: int) -> str:
    return (
        f"line {line} has more than the table's {width} cells; put quotation marks round a cell "
        "that holds the delimiter, or pass --delimiter."
    )


def _refuse_long_rows(sheet: Sheet, width: int) -> None:
    """A stray delimiter moves the cells after it into the wrong columns."""
    for column in sheet.columns[width:]:
        is_filled = column != "" if column.dtype == pl.String else column.is_not_null()
        if is_filled.any():
            raise ValueError(_too_long(sheet.lines[is_filled.arg_true()[0]], width))
