"""Rows of totals and means, which are no observations."""

import re
from typing import Any

import numpy as np
import polars as pl

from batchpca.cli.sheet import Sheet
from batchpca.cli.terminal import listed, tell

_TOTAL = r"(?:(?:grand |sub[- ]?)?totals?|sum|(?:zwischen)?summe|gesamt)"
_ALONE = re.compile(rf"(?i)(?:({_TOTAL})|average|mean):?")
# Spreadsheets name a group's subtotal "North Total".
_SUMMARY = rf"(?i)^(?:{_TOTAL}(?:[ :].*)?|(?:.* )?(?:{_TOTAL}|average|mean):?)$"
_ROWS_THAT_SUM_BY_CHANCE = 8
_EXACT, _ROUNDED = 1e-6, 0.01


def observations(sheet: Sheet, values: Any, labels: list[int]) -> Any:
    """Return which rows to keep: all but those whose label and numbers both say total."""
    keep = np.ones(len(values), bool)
    if names := _named_rows(sheet, labels):
        rows = np.array(sorted(names))
        is_sum, is_near = _compare(values, rows)
        is_summary = _are_summaries([names[row] for row in rows], is_near, values, rows)
        if (is_summary & ~is_sum).any():
            raise _no_observation(sheet, rows[is_summary])
        if is_summary.any():
            keep[rows[is_summary]] = False
            lines = [str(line) for line in sheet.lines[~keep]]
            tell(f"left out as totals: {sheet.line_word} {listed(lines)}")
    if keep[-1] and _ends_with_sums(values if keep.all() else values[keep]):
        raise _no_observation(sheet, [-1])
    return keep


def _named_rows(sheet: Sheet, labels: list[int]) -> dict[int, str]:
    names: dict[int, str] = {}
    for column in (sheet.columns[j] for j in labels):
        if column.dtype in (pl.String, pl.Categorical, pl.Enum):
            texts = column.cast(pl.String)
            rows = texts.str.contains(_SUMMARY).arg_true()
            names.update(zip(rows.to_list(), texts.gather(rows).to_list(), strict=True))
    return names


def _compare(values: Any, rows: Any) -> tuple[Any, Any]:
    """Return which rows are sums of those beside them, and which are near a sum or a mean."""
    plain, stated = np.nan_to_num(values), values[rows]
    plain[rows] = 0
    blocks = np.add.reduceat(plain, np.r_[0, rows])
    sizes = np.diff(np.r_[-1, rows, len(values)])[:, None] - 1
    is_blank = np.isnan(stated)

    def beside(each: Any) -> Any:
        """The block above, the block below, all above and all below."""
        below = each[:0:-1].cumsum(axis=0)[::-1]
        return np.stack([each[:-1], each[1:], each[:-1].cumsum(axis=0), below])

    sums, counts = beside(blocks), beside(sizes)

    def equal(expected: Any, tolerance: float) -> Any:
        is_close = (np.isclose(stated, expected, tolerance, 0) | is_blank) & (counts > 0)
        return is_close.all(axis=2).any(axis=0) & ~is_blank.all(axis=1)

    means = sums / np.maximum(counts, 1)
    return equal(sums, _EXACT), equal(sums, _ROUNDED) | equal(means, _ROUNDED)


def _are_summaries(names: list[str], is_near: Any, values: Any, rows: Any) -> Any:
    distinct, kinds, counts = np.unique(names, return_inverse=True, return_counts=True)
    alone = [_ALONE.fullmatch(name) for name in distinct]
    # A label that recurs and seldom fits, such as the grade Average, is a category.
    is_summary = 2 * np.bincount(kinds, is_near) > counts
    last = kinds[-1]
    if rows[-1] == len(values) - 1 and counts[last] == 1 and not np.isnan(values[-1]).any():
        is_summary[last] |= bool(alone[last])
    if is_summary.any():
        # Totals of subtotals fit no single block.
        is_summary |= np.array([bool(match and match[1]) for match in alone])
    return is_summary[kinds]


def _ends_with_sums(values: Any) -> bool:
    last = values[-1]
    if len(values) <= _ROWS_THAT_SUM_BY_CHANCE or not last.all():
        return False
    return all(np.isclose(np.nansum(values[:-1, j]), x, _EXACT, 0) for j, x in enumerate(last))


def _no_observation(sheet: Sheet, rows: Any) -> ValueError:
    lines = sheet.lines[rows]
    return ValueError(
        f"{sheet.line_word} {lines[0]} looks like a row of totals or means, not an observation; "
        f"remove it and any like it, or pass --drop-rows {','.join(map(str, lines))}."
    )
