"""Columns of numbers that name or order the rows, and measure nothing."""

import re
from typing import Any

import numpy as np
import polars as pl

from batchpca.cli.sheet import Sheet, as_texts

_COMPONENT = r"comp(onent)?s?|pc|dim(ension)?|factor|axis"
COMPONENT_NAME = re.compile(_COMPONENT, re.IGNORECASE)

_DATE_NAME = re.compile(r"(?i)date(.?time)?|datum|fecha|yyyymm(dd)?|(.*[ _.])?time.?stamp(.?.?s)?")
_YEAR_NAME = re.compile(r"(?i)(.*[ _.])?(year|jahr|ann[ée]e|año)")
_ID_NAME = re.compile(
    r"(?i:(.*[ _.])?(id|zip(.?code)?)|index|idx|level_0|unnamed: \d+(\.\d)?)|.*[a-z]I[Dd]"
)
_COUNTER_NAME = re.compile(
    r"(?i)#|(.*[ _./])?(no|nr|n°|num|number|index)\.?|row|obs|observation|record|sample|case|run"
    rf"|{_COMPONENT}"
)
_TIME_NAME = re.compile(
    r"(?i)(t|ts|time|zeit|epoch|elapsed|frame|step|sec(ond)?s?|minute|hour|day|week|month)"
    r"([ _.(\[].*)?"
)
_SETTING_NAME = re.compile(
    r"(?i).*(dos(e|is|age)|conc|amount|level|temp|pressure|load|[(\[]).*|ph|.*[ _.][mµu]?[gl]"
    r"|(?-i:[xyz][0-9]?)"
)
_WHOLE_OR_NONE = r"^([0-9]+(\.0)?)?$"
_YEAR_OR_NONE = r"^((1[5-9]|2[01])[0-9]{2}(\.0)?)?$"
_DATE_FORMATS = ("%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y", "%Y/%m/%d", "%d-%b-%Y")
_ROWS_EVEN_BY_CHANCE = 8
_MOST_SETTINGS = 30
_DATES_TESTED = 1000


def is_date(sheet: Sheet, j: int) -> bool:
    """Whether a column of numbers holds dates, such as a spreadsheet's count of days."""
    if _YEAR_NAME.fullmatch(sheet.name(j)):
        return sheet.columns[j].cast(pl.String).str.contains(_YEAR_OR_NONE).all()
    return bool(_DATE_NAME.fullmatch(sheet.name(j)))


def is_identifier(sheet: Sheet, j: int) -> bool:
    """Whether a column holds whole numbers named as ids, or codes that are padded like 02134."""
    column = sheet.columns[j]
    if _ID_NAME.fullmatch(sheet.name(j)):
        return as_texts(column).str.contains(_WHOLE_OR_NONE).all()
    if not sheet.names or column.dtype != pl.String or not column.str.starts_with("0").any():
        return False
    return column.str.contains(r"^([0-9]{4,})?$").all()


def are_counters(names: list[str], values: Any, origin: Any) -> Any:
    """Return which columns count the rows or tell their time, by their first rows."""
    if len(values) < 3:
        return np.zeros(len(names), bool)

    def named(pattern: re.Pattern[str]) -> Any:
        return np.array([bool(pattern.fullmatch(name)) for name in names])

    with np.errstate(over="ignore", invalid="ignore"):
        steps = np.diff(values, axis=0)
        usual = np.sort(steps, axis=0)[len(steps) // 2]
        # Rows get deleted, and a count starts again with each group.
        is_even = (np.isclose(steps, usual, 1e-3, 0).mean(axis=0) >= 0.75) & (usual != 0)
    is_time, counts = named(_TIME_NAME), is_even & (abs(usual) == 1)
    is_named = is_time | named(_COUNTER_NAME)
    is_from_start = np.isin(values[0] + origin, [0, 1])
    if len(values) <= _ROWS_EVEN_BY_CHANCE:
        return is_named & counts & is_from_start
    is_unix = _are_unix_times(values.min(axis=0) + origin, values.max(axis=0) + origin)
    is_steady = (np.sign(steps) != -np.sign(usual)).all(axis=0) & steps.all(axis=0)
    # An experiment's doses rise evenly too, but seldom by 1, and their name says what they are.
    counts &= (values[0] % 1 == 0) & (is_from_start | (len(values) > _MOST_SETTINGS))
    is_plain_counter = is_steady & (counts | (is_even & is_unix)) & ~named(_SETTING_NAME)
    return (is_named & is_even) | (is_time & is_unix) | is_plain_counter


def _are_unix_times(lowest: Any, highest: Any) -> Any:
    """Whether they lie between 2001 and 2039, in seconds, or milli-, micro- or nanoseconds."""
    starts = np.array([[1e9], [1e12], [1e15], [1e18]])
    return ((lowest >= starts) & (highest <= 2.2 * starts)).any(axis=0)


def is_newest_first(sheet: Sheet, j: int) -> bool:
    """Whether a column holds dates that descend, and ascend in no other reading."""
    texts = as_texts(sheet.columns[j].gather_every(len(sheet.lines) // _DATES_TESTED + 1))
    texts = texts.filter(texts != "")
    readings = [texts.str.to_date(form, strict=False, exact=False) for form in _DATE_FORMATS]
    if texts.str.contains(r"^[0-9]{4}-[0-9]{2}\b").all():
        readings = [texts]
    elif is_date(sheet, j):
        readings.append(texts.cast(pl.Float64, strict=False))
    whole = [dates for dates in readings if not dates.has_nulls()]
    return any(d.is_sorted(descending=True) for d in whole) and not any(
        d.is_sorted() for d in whole
    )
