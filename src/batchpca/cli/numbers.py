"""Turning a sheet's columns into numbers. What could be misread is refused, with its place."""

import re

import polars as pl

from batchpca.cli import cells
from batchpca.cli.options import Options
from batchpca.cli.sheet import Sheet
from batchpca.cli.terminal import tell

_EXACT_INTEGERS = 2**53


def is_missing(column: pl.Series, options: Options) -> pl.Series:
    if column.dtype == pl.String:
        return column.str.to_lowercase().is_in(list(cells.missing_words(options)))
    return column.is_null()


def holds_numbers(column: pl.Series, options: Options) -> bool:
    """Whether a column is meant as numbers, whatever has strayed into it."""
    if column.dtype != pl.String:
        return column.dtype.is_numeric()
    number = f"{cells.NUMBER_LIKE}|{cells.QUANTITY}"
    if not column.str.contains(number).any():
        return False
    present = column.filter(~is_missing(column, options))
    is_number = present.str.contains(number) & ~present.str.contains(cells.DATE_OR_TIME)
    if not is_number.any():
        return False
    # One word, such as "pending", can fill most of a column of measurements.
    if 2 * is_number.sum() >= len(present):
        return True
    words = present.filter(~is_number).unique()
    return present.filter(is_number).n_unique() >= (~words.str.contains(cells.NOT_DETECTED)).sum()


def drop_units(sheet: Sheet, j: int, options: Options) -> None:
    """Take from a column's cells the unit, currency or percent sign that they all have."""
    if sheet.columns[j].dtype != pl.String:
        return
    for unit in rf"[0-9]({cells.SUFFIX})", rf"\s*({cells.UNIT})\s*":
        text = sheet.columns[j]
        if not is_missing(text.head(1), options).all() and not re.search(unit, text[0]):
            continue
        is_present = ~is_missing(text, options)
        units = text.filter(is_present).str.extract(unit).str.strip_chars().unique()
        if len(units) == 1 and units[0]:
            tell(f"column {sheet.quoted(j)} is read without its {units[0]!r}")
            bare = text.str.replace(units[0], "", literal=True).str.strip_chars()
            sheet.columns[j] = bare.str.replace(r"^([-+(])\s+", "$1").zip_with(is_present, text)


def settle_decimal(sheet: Sheet, used: list[int], options: Options) -> str:
    decimal = sheet.decimal or _decimal_of_all_rows(sheet, used)
    if decimal == ",":
        if not options.decimal:
            tell("a comma is the decimal mark")
        for text in options.na_values:
            if re.search(r"\d,\d", text):
                raise ValueError(
                    f"--na-values {text} could be one number or two; write decimals with a point "
                    "there, and repeat the option for each value."
                )
    return decimal


def _decimal_of_all_rows(sheet: Sheet, used: list[int]) -> str:
    texts = {j: sheet.columns[j] for j in used if sheet.columns[j].dtype == pl.String}
    votes = {
        mark: sum(column.str.contains(pattern).sum() for column in texts.values())
        for mark, pattern in cells.PROVES.items()
    }
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    for j, column in texts.items():
        if len(rows := column.str.contains(cells.EITHER_WAY).arg_true()):
            raise ValueError(
                f"{sheet.place(rows[0], j)}: {column[rows[0]]!r} could have decimals or "
                "thousands; pass --decimal . or --decimal ,"
            )
    return "."


def to_numbers(sheet: Sheet, j: int, decimal: str, options: Options) -> tuple[pl.Series, int]:
    """Return column j as floats, null or NaN where missing, and the origin taken from them."""
    column = plain = sheet.columns[j]
    if column.dtype == pl.String:
        plain = _plain_text(sheet, j, decimal, options)
    elif not column.dtype.is_numeric() and column.dtype != pl.Boolean:
        raise ValueError(f"column {sheet.quoted(j)} holds {column.dtype}, not numbers.")
    values = plain.cast(pl.Float64, strict=False)
    if codes := cells.missing_numbers(options):
        # A float32 column holds a code such as -99.99 in its own precision.
        stored = pl.Series(codes).cast(column.dtype if column.dtype.is_float() else pl.Float64)
        values = values.set(values.is_in(stored.cast(pl.Float64).to_list()).fill_null(False), None)
    if values.is_infinite().any():
        row = values.is_infinite().arg_true()[0]
        raise ValueError(_complaint(sheet, row, j, decimal))
    first = next(iter(values.drop_nulls().head(1)), 0)
    if abs(first) > _EXACT_INTEGERS and not column.dtype.is_float() and not options.eigenvalues:
        whole = plain.cast(pl.Int128, strict=False)
        if whole.null_count() == plain.null_count():
            # Nanosecond timestamps outrun float64, and PCA does not depend on the origin.
            shifted = (whole - pl.Series([int(first)], dtype=pl.Int128)).cast(pl.Float64)
            return shifted.set(values.is_null(), None), int(first)
    return values, 0


def _plain_text(sheet: Sheet, j: int, decimal: str, options: Options) -> pl.Series:
    """Return the cells spelled like -1234.5, and null where missing."""
    text = sheet.columns[j]
    text = text.set(is_missing(text, options), None)
    if decimal == "." and text.cast(pl.Float64, strict=False).null_count() == text.null_count():
        return text
    text = text.str.replace(r"^\((.+)\)$", "-$1").str.replace("\u2212", "-", literal=True)
    plain = text.str.replace_all(f"[^-+0-9eE{decimal}]", "").str.replace(",", ".", literal=True)
    is_bad = ~text.str.contains(cells.well_formed(decimal)) | (
        plain.cast(pl.Float64, strict=False).is_null() & text.is_not_null()
    )
    if is_bad.any():
        raise ValueError(_complaint(sheet, is_bad.arg_true()[0], j, decimal))
    if len(rows := text.str.contains("[.]" if decimal == "," else ",").arg_true()):
        tell(f"column {sheet.quoted(j)}: {text[rows[0]]!r} is read as {plain[rows[0]]}")
    return plain


def _complaint(sheet: Sheet, row: int, j: int, decimal: str) -> str:
    cell = str(sheet.columns[j][row])
    start = f"{sheet.place(row, j)}: {cell!r} is not"
    if " " in cell and all(map(cells.looks_numeric, cell.split())):
        return f"{start} one number; if spaces separate the columns, pass --delimiter space."
    if cells.without_unit(cell) != cell:
        return f"{start} a number in the unit of the whole column; convert it, or pass --exclude."
    if cells.looks_numeric(cell) and re.search(r"\d", cell):
        return (
            f"{start} a number like -1234{decimal}5; correct it, or pass --decimal, --na-values "
            "or --exclude."
        )
    return (
        f"{start} a finite number; correct it, or pass --na-values if it means missing, "
        f"--drop-rows {sheet.lines[row]}, or --exclude for the column."
    )
