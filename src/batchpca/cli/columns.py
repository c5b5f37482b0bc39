"""Giving each of a sheet's columns its role: numbers, labels, or none."""

import re
from typing import Any

import numpy as np
import polars as pl

from batchpca.cli import doubts
from batchpca.cli.dataset import Dataset, Groups, Label
from batchpca.cli.numbers import holds_numbers, is_missing, settle_decimal, to_numbers
from batchpca.cli.options import Options
from batchpca.cli.roles import group_column, named_as_labels, pick
from batchpca.cli.sheet import Sheet, trimmed
from batchpca.cli.terminal import counted, listed, tell

_DATE_NAME = re.compile(r"date(.?time)?|datum|fecha|yyyymm(dd)?", re.IGNORECASE)
_YEAR_NAME = re.compile(r"year|jahr|ann[ée]e|año", re.IGNORECASE)
_ID_NAME = re.compile(r"(?i:(.*[ _.])?id)|.*[a-z]I[Dd]")
_WHOLE_OR_NONE = r"^([0-9]+(\.0)?)?$"
_YEAR_OR_NONE = r"^((1[5-9]|2[01])[0-9]{2}(\.0)?)?$"


def to_dataset(sheet: Sheet, options: Options) -> Dataset:
    if not len(sheet.lines):
        raise ValueError("it has no rows.")
    group = group_column(sheet.names, len(sheet.columns), options)
    used, labels, empty = _roles(sheet, options)
    decimal = settle_decimal(sheet, used, options)
    numbers, origin = zip(*(to_numbers(sheet, j, decimal, options) for j in used), strict=True)
    frame = pl.DataFrame({str(j): column for j, column in zip(used, numbers, strict=True)})
    values = frame.to_numpy()
    keep = _complete_rows(sheet, used, values, group, options)
    if keep[-1] and doubts.ends_with_totals(sheet, values, labels):
        keep[-1] = False
    if not keep.all():
        sheet.keep(keep)
        values = values[keep]
    doubts.refuse_summaries(sheet, values, labels)
    size = f"{counted(len(values), 'row')} of {counted(len(used), 'column')}"
    tell(f"using {size}: {listed([sheet.quoted(j) for j in used])}")
    for role, some in ("labels", labels), ("empty", empty):
        if some:
            tell(f"left out as {role}: {listed([sheet.quoted(j) for j in some])}")
    doubts.point_out_codes(sheet, used, values, options)
    shown = [j for j in labels if _can_be_text(sheet.columns[j])]
    dataset = Dataset(
        values,
        [sheet.name(j) for j in used],
        sheet.lines,
        sheet.line_word,
        [_label(sheet, j) for j in shown],
        None if group is None else _groups(sheet, group),
        np.array(origin, float),
    )
    dataset.is_covariance = doubts.is_covariance(dataset, options)
    return dataset


def _roles(sheet: Sheet, options: Options) -> tuple[list[int], list[int], list[int]]:
    """Return the columns of numbers, those of labels, and the empty ones that have a name."""
    width = len(sheet.columns)
    filled = [j for j, column in enumerate(sheet.columns) if not _is_empty(column, options)]
    labels = named_as_labels(sheet.names, width, options, min(filled, default=0))
    if options.columns:
        used = [j for j in pick(options.columns, sheet.names, width) if j not in labels]
    else:
        used = [
            j
            for j in filled
            if j not in labels
            and j >= sheet.index_width
            and holds_numbers(sheet.columns[j], options)
            and not _is_date(sheet, j)
            and not _is_identifier(sheet, j)
        ]
    if not used:
        raise ValueError(
            "no column of numbers is left; check --delimiter, --skip-rows, --columns and --exclude."
        )
    empty = sorted(set(range(width)).difference(filled, used))
    named = [j for j in empty if sheet.names and sheet.names[j]]
    return used, sorted(set(filled).difference(used)), named


def _is_empty(column: pl.Series, options: Options) -> bool:
    if column.dtype.is_float():
        return not column.is_not_nan().any()
    return is_missing(column.head(1), options).all() and is_missing(column, options).all()


def _is_date(sheet: Sheet, j: int) -> bool:
    """Whether a column of numbers holds dates, such as a spreadsheet's count of days."""
    if _YEAR_NAME.fullmatch(sheet.name(j)):
        return sheet.columns[j].cast(pl.String).str.contains(_YEAR_OR_NONE).all()
    return bool(_DATE_NAME.fullmatch(sheet.name(j)))


def _is_identifier(sheet: Sheet, j: int) -> bool:
    """Whether a column holds whole numbers named as ids, or codes that are padded like 02134."""
    column = sheet.columns[j]
    if _ID_NAME.fullmatch(sheet.name(j)):
        return _texts(column).str.contains(_WHOLE_OR_NONE).all()
    if not sheet.names or column.dtype != pl.String or not column.str.starts_with("0").any():
        return False
    return column.str.contains(r"^([0-9]{4,})?$").all()


def _complete_rows(
    sheet: Sheet, used: list[int], values: Any, group: int | None, options: Options
) -> Any:
    gaps = np.isnan(values)
    if group is not None:
        texts = _texts(sheet.columns[group])
        codes = [word.strip() for text in options.na_values for word in text.split(",")]
        # NA can be a label, as for Namibia.
        gaps, used = np.column_stack([gaps, texts.is_in(["", *codes]).to_numpy()]), [*used, group]
    keep = ~gaps.any(axis=1)
    if keep.all():
        return keep
    count = counted(len(keep) - int(keep.sum()), "row")
    if not options.drop_missing:
        row = int(keep.argmin())
        raise ValueError(
            f"{sheet.place(row, used[gaps[row].argmax()])}: the value is missing; fill it in, or "
            f"pass --drop-missing to leave out the {count} with gaps."
        )
    worst = sheet.quoted(used[gaps.sum(axis=0).argmax()])
    if not keep.any():
        raise ValueError(f"every row has a missing value; --exclude {worst}, which has the most.")
    tell(f"left out {count} with missing values; column {worst} has the most")
    return keep


def _can_be_text(column: pl.Series) -> bool:
    return not column.dtype.is_nested() and column.dtype not in (pl.Binary, pl.Duration)


def _texts(column: pl.Series) -> pl.Series:
    if not _can_be_text(column):
        raise ValueError(f"column {column.name!r} holds {column.dtype}, which cannot be a label.")
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0").fill_null("")
    if column.dtype == pl.Datetime:
        return column.cast(pl.String).str.replace(r"( 00:00:00)?\.0+$", "").fill_null("")
    return column if column.dtype == pl.String else trimmed(column.cast(pl.String))


def _label(sheet: Sheet, j: int) -> Label:
    column = sheet.columns[j]
    name = sheet.names[j] if sheet.names else sheet.name(j)
    return Label(name or "label", lambda rows: _texts(column.gather(rows)).to_list())


def _groups(sheet: Sheet, j: int) -> Groups:
    texts = _texts(sheet.columns[j])
    labels = texts.unique().sort()
    if not (numbers := labels.cast(pl.Float64, strict=False)).has_nulls():
        labels = labels.gather(np.argsort(numbers.to_numpy(), kind="stable"))
    return Groups(
        sheet.name(j), labels.to_list(), texts.cast(pl.Enum(labels)).to_physical().to_numpy()
    )
