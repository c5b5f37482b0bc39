"""Numbers that may not be observations: totals, identifiers, codes for gaps, a matrix."""

import re
from typing import Any

import numpy as np

from batchpca.cli.dataset import Dataset
from batchpca.cli.options import Options
from batchpca.cli.sheet import Sheet
from batchpca.cli.terminal import listed, tell

_SUMMARY = re.compile(r"((grand )?totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)
_IDENTIFIER = re.compile(r"(?i:(.*[ _.])?(id|index|year|zip|timestamp))|.*[a-z]I[Dd]")
_ROWS_THAT_SUM_BY_CHANCE = 8
_ROWS_AT_EACH_END = 8
_SAMPLE = 10_000


def ends_with_totals(sheet: Sheet, values: Any, labels: list[int]) -> bool:
    """Whether the last row's label and numbers both say so. One without the other is an error."""
    last = values[-1]
    is_named = any(_SUMMARY.fullmatch(str(sheet.columns[j][-1])) for j in labels)
    could_be_sum = len(values) > _ROWS_THAT_SUM_BY_CHANCE and last.all()

    def is_sum(j: int) -> bool:
        return bool(np.isclose(np.nansum(values[:-1, j]), last[j], rtol=1e-6, atol=0))

    sums = (is_named or could_be_sum) and all(map(is_sum, range(len(last))))
    where = f"{sheet.line_word} {sheet.lines[-1]}"
    if is_named and sums:
        tell(f"left out as totals: {where}")
        return True
    if is_named or sums:
        raise _no_observation(sheet, -1)
    return False


def refuse_summaries(sheet: Sheet, values: Any, labels: list[int]) -> None:
    """Refuse a row near either end that is named as, and is, the sum or mean of those beside it."""
    rows = range(len(values))
    for row in sorted({*rows[:_ROWS_AT_EACH_END], *rows[-_ROWS_AT_EACH_END:]}):
        if not any(_is_only_summary(sheet.columns[j], row) for j in labels):
            continue
        for others in filter(len, (values[:row], values[row + 1 :])):
            total = others.sum(axis=0)
            # Printed summaries are rounded.
            if any(np.allclose(values[row], x, 0.01, 0) for x in (total, total / len(others))):
                raise _no_observation(sheet, row)


def _is_only_summary(column: Any, row: int) -> bool:
    """A label that recurs, such as the grade Average, is a category."""
    return bool(_SUMMARY.fullmatch(str(column[row])) and (column == column[row]).sum() == 1)


def _no_observation(sheet: Sheet, row: int) -> ValueError:
    return ValueError(
        f"{sheet.line_word} {sheet.lines[row]} looks like a row of totals or means, not an "
        f"observation; remove it and any like it, or pass --drop-rows {sheet.lines[row]}."
    )


def point_out_codes(sheet: Sheet, used: list[int], values: Any, options: Options) -> None:
    sample = values[:_SAMPLE]
    with np.errstate(over="ignore"):
        counts_up = (np.diff(sample, axis=0) == 1).all(axis=0) & (len(sample) > 4)
    identifiers = [
        sheet.quoted(j)
        for j, counts in zip(used, counts_up, strict=True)
        if counts or _IDENTIFIER.fullmatch(sheet.name(j))
    ]
    if identifiers and not options.columns:
        tell(f"used, but like an identifier: {listed(identifiers)}; --exclude leaves a column out")
    lowest = sample.min(axis=0)
    rest = np.where(sample > lowest, sample, np.inf).min(axis=0)
    is_code = np.isin(lowest, [-99, -99.9, -99.99, -999, -999.9, -9999]) | (
        (lowest <= -99) & (lowest % 1 == 0) & ((sample == lowest).sum(axis=0) > 2)
    )
    for code in np.unique(lowest[is_code & (rest > lowest / 2) & np.isfinite(rest)]):
        tell(f"{code:g} is used as a number; if it means missing, pass --na-values {code:g}")


def is_covariance(dataset: Dataset, options: Options) -> bool:
    """Whether the table is symmetric, with the same names on its rows and its columns."""
    values = dataset.values
    if options.covariance is not None:
        return bool(options.covariance)
    if options.eigenvalues or options.group_by or options.window or len(values) < 2:
        return False
    if not np.array_equal(values, values.T) or not (values.diagonal() > 0).all():
        return False
    if any(label.texts(np.arange(len(values))) == dataset.names for label in dataset.labels):
        tell("taken as a covariance or correlation matrix; if it is data, pass --no-covariance")
        return True
    tell("taken as data, though symmetric; if it is a covariance matrix, pass --covariance")
    return False
