"""Giving each of a sheet's columns its role: numbers, labels, or none."""

import re
from typing import Any

import numpy as np
import polars as pl

from batchpca.cli import identifiers, matrices, summaries
from batchpca.cli.dataset import Dataset, Groups, Label
from batchpca.cli.numbers import drop_units, holds_numbers, is_missing, settle_decimal, to_numbers
from batchpca.cli.options import Options
from batchpca.cli.roles import group_column, named_as_labels, pick
from batchpca.cli.sheet import Sheet, as_texts, can_be_text
from batchpca.cli.terminal import listed, tell

_EIGENVALUE_NAME = re.compile(r"(?i)eigen.?(val(ue)?|wert)[se]?")
_COMPONENT_LABEL = r"(?i)^(pc|comp(onent)?|dim|factor)[ ._]?[0-9]+$"
_MOST_BESIDE_A_MATRIX = 4
_CELLS_THAT_SHOW_COUNTERS, _FEWEST_ROWS = 40_000, 100


def to_dataset(sheet: Sheet, options: Options) -> Dataset:
    if not len(sheet.lines):
        raise ValueError("it has no rows.")
    width = len(sheet.columns)
    group = group_column(sheet.names, width, options)
    filled = [j for j, column in enumerate(sheet.columns) if not _is_empty(column, options)]
    excluded = named_as_labels(sheet.names, width, options, min(filled, default=0))
    offered = [j for j in pick(options.columns, sheet.names, width) or filled if j not in excluded]
    matrix = _matrix_columns(sheet, filled, options)
    if matrix:
        used = [j for j in offered if j in matrix]
    else:
        used = offered if options.columns else _measured(sheet, offered, options)
    used, values, origin = _numbers(sheet, used, not (matrix or options.columns), options)
    labels = sorted(set(filled).difference(used, matrix))
    unused = set(range(width)).difference(filled, used)
    empty = [j for j in sorted(unused) if sheet.names and sheet.names[j]]
    for role, some in ("labels", labels), ("empty", empty):
        if some:
            tell(f"left out as {role}: {listed([sheet.quoted(j) for j in some])}")
    shown = [j for j in labels if can_be_text(sheet.columns[j])]
    dataset = Dataset(
        values,
        [sheet.name(j) for j in used],
        sheet.lines,
        sheet.line_word,
        [_label(sheet, j) for j in shown],
        origin=origin,
        is_covariance=bool(matrix or options.covariance),
    )
    if matrix:
        return dataset.with_rows(np.array([matrix[j] for j in used]))
    if options.eigenvalues and len(used) > 1:
        _refuse_rows_of_components(sheet, shown)
    rows = np.flatnonzero(summaries.observations(sheet, values, labels))
    is_reversed = options.window and shown and identifiers.is_newest_first(sheet, shown[0])
    if is_reversed:
        tell("the newest row comes first, so windows run from the last row up")
        rows = rows[::-1]
    if is_reversed or len(rows) < len(values):
        dataset = dataset.with_rows(rows)
    if group is not None:
        dataset.groups = _groups(sheet.name(group), sheet.columns[group].gather(rows), options)
    return dataset


def _measured(sheet: Sheet, offered: list[int], options: Options) -> list[int]:
    used = [
        j
        for j in offered
        if j >= sheet.index_width
        and holds_numbers(sheet.columns[j], options)
        and not identifiers.is_date(sheet, j)
        and not identifiers.is_identifier(sheet, j)
    ]
    spectra = [j for j in used if options.eigenvalues and _EIGENVALUE_NAME.fullmatch(sheet.name(j))]
    return spectra if len(spectra) == 1 else used


def _numbers(
    sheet: Sheet, used: list[int], may_count: bool, options: Options
) -> tuple[list[int], Any, Any]:
    """Return the columns that are left without counters, their values and their origins."""
    nothing_left = ValueError(
        "no column of numbers is left; check --delimiter, --skip-rows, --columns and --exclude."
    )
    if not used:
        raise nothing_left
    for j in used:
        drop_units(sheet, j, options)
    decimal = settle_decimal(sheet, used, options)
    numbers, origins = zip(*(to_numbers(sheet, j, decimal, options) for j in used), strict=True)
    frame = pl.DataFrame({str(j): column for j, column in zip(used, numbers, strict=True)})
    origin = np.array(origins, float)
    if may_count:
        head = frame.head(max(_CELLS_THAT_SHOW_COUNTERS // len(used), _FEWEST_ROWS)).to_numpy()
        keep = ~identifiers.are_counters([sheet.name(j) for j in used], head, origin)
        if not keep.any():
            raise nothing_left
        used, frame, origin = np.array(used)[keep].tolist(), frame[:, keep], origin[keep]
    return used, frame.to_numpy(), origin


def _matrix_columns(sheet: Sheet, filled: list[int], options: Options) -> dict[int, int]:
    """Return each column's row in a covariance matrix, whichever are picked; else nothing."""
    height = len(sheet.lines)
    if abs(len(filled) - height) > _MOST_BESIDE_A_MATRIX or not matrices.may_be_covariance(options):
        return {}
    numbers = {j: _roughly(sheet.columns[j]) for j in filled}
    numeric = [j for j in filled if not np.isnan(numbers[j]).all()]
    rows = _rows_named_as_columns(sheet, filled)
    # Means may stand beside or below a matrix; but a name spelled two ways must lose no variable.
    is_named = len(rows) == height or (2 * len(rows) > height and rows.keys() >= set(numeric))
    if not is_named:
        rows = {j: row for row, j in enumerate(numeric[-height:])}
        if len(rows) < height:
            return {}
    square = np.column_stack([numbers[j] for j in rows])[list(rows.values())]
    if not matrices.is_covariance(square, is_named, options):
        return {}
    if others := [str(line) for line in np.delete(sheet.lines, list(rows.values()))]:
        tell(f"left out, as no column has its name: {sheet.line_word} {listed(others)}")
    return rows


def _rows_named_as_columns(sheet: Sheet, filled: list[int]) -> dict[int, int]:
    """Return the row of each column whose name is a row's label."""
    found: list[dict[int, int]] = [{}]
    for j in filled[:_MOST_BESIDE_A_MATRIX] + filled[-1:]:
        if can_be_text(sheet.columns[j]):
            texts = as_texts(sheet.columns[j]).to_list()
            # Names can differ in case alone, as T and t do.
            for spelled in str, str.casefold:
                places = {spelled(sheet.name(other)): other for other in filled if other != j}
                names = enumerate(map(spelled, texts))
                found.append({places[name]: row for row, name in names if name in places})
    return max(found, key=len)


def _roughly(column: pl.Series) -> Any:
    """Return the plain numbers in it, with either decimal mark, and NaN for the rest."""
    if not column.dtype.is_numeric():
        column = as_texts(column) if can_be_text(column) else pl.Series([""] * len(column))
        column = column.str.replace_many([",", "\u2212"], [".", "-"])
    return column.cast(pl.Float64, strict=False).to_numpy()


def _refuse_rows_of_components(sheet: Sheet, labels: list[int]) -> None:
    for j in labels:
        is_named = identifiers.COMPONENT_NAME.fullmatch(sheet.name(j))
        if is_named or as_texts(sheet.columns[j]).str.contains(_COMPONENT_LABEL).all():
            raise ValueError(
                f"column {sheet.quoted(j)} shows that each row is a component, not a spectrum; "
                "name the one column of eigenvalues with --columns."
            )


def _is_empty(column: pl.Series, options: Options) -> bool:
    if column.dtype.is_float():
        return not column.is_not_nan().any()
    return is_missing(column.head(1), options).all() and is_missing(column, options).all()


def _label(sheet: Sheet, j: int) -> Label:
    column = sheet.columns[j]
    name = sheet.names[j] if sheet.names else sheet.name(j)
    return Label(name or "label", lambda rows: as_texts(column.gather(rows)).to_list())


def _groups(name: str, column: pl.Series, options: Options) -> Groups:
    texts = as_texts(column)
    # NA can be a label, as for Namibia.
    gaps = ["", *(word.strip() for text in options.na_values for word in text.split(","))]
    labels = texts.unique().sort()
    labels = labels.filter(~labels.is_in(gaps))
    if not (numbers := labels.cast(pl.Float64, strict=False)).has_nulls():
        labels = labels.gather(np.argsort(numbers.to_numpy(), kind="stable"))
    codes = texts.cast(pl.Enum(labels), strict=False).to_physical().cast(pl.Int32).fill_null(-1)
    return Groups(name, labels.to_list(), codes.to_numpy())
