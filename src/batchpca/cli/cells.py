"""How people write numbers and gaps. The patterns suit both Python's `re` and polars."""

import math
import re
from collections.abc import Iterable

from batchpca.cli.options import Options

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-", "?", "."})
PADDING = " \t\r\n\xa0\u202f,;"
"""A cell of nothing but these is empty: a file saved twice can end in both separators."""
SPACERS = " '_\xa0\u202f\u2009\u2019"
"""What separates thousands, whichever the decimal mark."""
UNIT = "[$€£¥₹%]"
NUMBER_LIKE = (
    rf"^(?:(?:[A-Z]{{3}} )?[^\w]*[0-9][0-9.,{SPACERS}]*(?:[eEdD][-+]?[0-9]+)?[^\w]*"
    r"(?:\s[^\W0-9]{1,3})?|[-+]?(?i:inf|infinity))$"
)
"""Wider than what is read as a number, so that an odd spelling is an error and not a label."""
SUFFIX = r"\s?(?:(?:°|[^\W0-9_])(?:[^\W0-9_]|[/·°%²³]){0,11}|[A-Za-zµμ/]*(?:m|ft|in)\^?[23])$"
"""A unit that follows a number. An exponent such as e-3 is none."""
_KNOWN_UNIT = (
    r"(?:[kcdmµμun]?[gml]|[kdmµμu]L|[mµμun](?:s|M|mol)|[kMGh]?(?:Hz|Pa)|[kMm][VWAJ]h?|[kKMGT]B"
    r"|lbs?|oz|ft|in|min|sec|hrs?|h|yrs?|kcal|pp[mb]|rpm|bpm|mph|psi|bar|mmHg|°[CF]?)[23²³]?"
)
QUANTITY = (
    rf"^[-+\u2212$€£¥₹]?(?:[0-9.,]*[.,][0-9]+{SUFFIX}"
    rf"|[0-9]+\s?(?:{_KNOWN_UNIT}(?:/\w{{1,4}})?|[A-Za-z]{{1,4}}/[A-Za-z]{{1,3}})$"
    r"|[0-9]+ (?:years?|months?|weeks?|days?|hours?|minutes?|seconds?)$)"
)
"""A number with a unit. After a whole number it must be a known one, as 3rd and 12B are labels."""
NOT_DETECTED = r"(?i)^(?:[<>].*|n\.?[dq]\.?|n/d|b[dq]l|b?l?lo[dq]|trace|(?:not|below) detect.*)$"
DATE_OR_TIME = (
    r"^(?:[0-9]{1,4}\. ?[0-9]{1,2}\. ?[0-9]{1,4}|[0-9.]+\.[0-9]{1,2}\."
    r"|[0-9]{1,3}(?:\.[0-9]{1,3}){2}\.[0-9]{1,2}$"
    r"|[0-9]{1,4} (?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|q[1-4]|am|pm)$)"
)
"""What is number-like but no number: dates, times, versions and network addresses."""
PROVES = {
    mark: rf"^[^\w.,]*(?:[0-9{SPACERS}{other}]*[{mark}](?:[0-9]{{1,2}}|[0-9]{{4,}}|[0-9]+[eE].*)"
    rf"|(?:0?|[0-9]{{4,}}|[0-9]+[{SPACERS}{other}][0-9{SPACERS}{other}]+)[{mark}][0-9]+"
    rf"|[0-9]{{1,3}}(?:[{other}][0-9]{{3}}){{2,}})[^\w]*$"
    for mark, other in (".,", ",.")
}
"""The numbers that can be read with only this decimal mark."""
EITHER_WAY = r"^[^\w.,]*[1-9][0-9]{0,2}[.,][0-9]{3}[^\w]*$"

_NUMBER_LIKE, _DATE_OR_TIME = re.compile(NUMBER_LIKE), re.compile(DATE_OR_TIME)
_QUANTITY, _SUFFIX = re.compile(QUANTITY), re.compile(SUFFIX)
_WORD = re.compile(r"\s[^\W0-9]|[^\W0-9]\s")
_PROVES = {mark: re.compile(pattern) for mark, pattern in PROVES.items()}


def well_formed(decimal: str) -> str:
    """Return the pattern of a number, its thousands grouped or not."""
    spacer = f"[{SPACERS}{'.' if decimal == ',' else ','}]"
    whole = rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:{spacer}[0-9]{{2,3}})*{spacer}[0-9]{{3}})"
    return rf"^[-+]?{whole}(?:[{decimal}][0-9]*)?(?:[eE][-+]?[0-9]+)?$"


def looks_numeric(cell: str) -> bool:
    return bool(_NUMBER_LIKE.match(cell)) and not _DATE_OR_TIME.match(cell)


def without_unit(cell: str) -> str:
    return _SUFFIX.sub("", cell) if _QUANTITY.match(cell) else cell


def is_figure(cell: str) -> bool:
    """Whether it looks numeric and has no word in it, unlike the column name 3 Mo."""
    return looks_numeric(cell) and not _WORD.search(cell)


def proven_decimal(numbers: Iterable[str]) -> str | None:
    """Return the decimal mark that most of these cells need, if any does."""
    marked = [cell for cell in numbers if not cell.isdecimal()]
    votes = {mark: sum(1 for cell in marked if _PROVES[mark].match(cell)) for mark in ".,"}
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def rough_value(cell: str) -> float:
    """Return a plain number's value, with either decimal mark; else NaN."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def missing_words(options: Options) -> frozenset[str]:
    """Return what stands for a missing value, in lower case."""
    return MISSING | {
        word.strip().lower() for text in options.na_values for word in text.split(",")
    }


def missing_numbers(options: Options) -> list[float]:
    return [value for value in map(rough_value, missing_words(options)) if not math.isnan(value)]
