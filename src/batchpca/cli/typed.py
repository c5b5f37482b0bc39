"""Parquet files and workbooks, whose cells have types."""

import datetime
import io
import json
import re
from typing import Any

import numpy as np
import polars as pl

from batchpca.cli.cells import EITHER_WAY
from batchpca.cli.layout import find_layout, first_rows
from batchpca.cli.options import Options
from batchpca.cli.sheet import Sheet, tidy_sheet, trimmed
from batchpca.cli.terminal import listed, tell
from batchpca.extras import require

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def read_parquet(content: bytes, options: Options) -> Sheet:
    try:
        frame = pl.read_parquet(content)
        about = pl.read_parquet_metadata(io.BytesIO(content))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise ValueError(f"it is damaged ({str(error).splitlines()[0]}).") from None
    names = ["" if _PANDAS_INDEX.fullmatch(name) else name for name in frame.columns]
    index = json.loads(about.get("pandas", "{}")).get("index_columns", [])
    is_index = [
        name in index or not shown for name, shown in zip(frame.columns, names, strict=True)
    ]
    # pandas writes its index last, and shows it first.
    order = sorted(range(frame.width), key=lambda j: not is_index[j])
    columns = [trimmed(frame.to_series(j)) for j in order]
    rows = np.arange(1, frame.height + 1)
    sheet = Sheet(columns, [names[j] for j in order], rows, "row", options.decimal, sum(is_index))
    for skipped in options.skipped:
        sheet.keep((sheet.lines < skipped.start) | (sheet.lines >= skipped.stop))
    return sheet


def read_workbook(content: bytes, options: Options) -> Sheet:
    calamine = require("python_calamine", "cli")
    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        values = _chosen_sheet(book, options.sheet, calamine).to_python(skip_empty_area=False)
    except calamine.CalamineError as error:
        raise ValueError(f"it cannot be read as a workbook ({error}).") from None
    rows = [[_text(value, options.decimal or ".") for value in row] for row in values]
    layout = find_layout(first_rows(enumerate(rows, 1), options), options)
    first = layout.body[0].line
    columns = [pl.Series(cells, dtype=pl.String) for cells in zip(*rows[first - 1 :], strict=True)]
    lines = np.arange(first, len(rows) + 1)
    return tidy_sheet(columns, layout.names, lines, "row", options.decimal, options)


def _chosen_sheet(book: Any, wanted: str | None, calamine: Any) -> Any:
    names = book.sheet_names
    all_names = listed([repr(name) for name in names])

    def load(name: str) -> Any:
        return book.get_sheet_by_name(name, load_merged_cells=False)

    if wanted is not None:
        if wanted in names:
            return load(wanted)
        if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
            return load(names[int(wanted) - 1])
        raise ValueError(f"there is no sheet {wanted!r}; the sheets are {all_names}.")
    visible = calamine.SheetVisibleEnum.Visible
    shown = [about.name for about in book.sheets_metadata if about.visible == visible]
    sheet = next(filter(_has_numbers, map(load, shown)), None) or load((shown or names)[0])
    if len(names) > 1:
        tell(f"using sheet {sheet.name!r} of {all_names}; --sheet picks another")
    return sheet


def _has_numbers(sheet: Any) -> bool:
    return any(type(value) in (int, float) for row in sheet.to_python(nrows=100) for value in row)


def _text(value: Any, decimal: str) -> str:
    """Spell a cell so that it reads back exactly: a sheet can mix numbers with their text."""
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        return (text + "0" if re.match(EITHER_WAY, text) else text).replace(".", decimal)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return str(value)
