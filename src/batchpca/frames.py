"""From a data frame to an array of its numbers, and the labels that go with it."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from batchpca.libraries import WIDE_NUMBER, Column, DType, Frame, is_pandas, open_frame

Names: TypeAlias = tuple[Hashable, ...]

_EXACT_INTEGERS = 2.0**53


class Heading(NamedTuple):
    """What a frame has beside its numbers."""

    library: str
    names: Names
    """Those of the columns that were read."""
    rows: Column = None
    """A pandas index, or the dates of a frame that has no index."""
    labels: Column = None
    """The column that was asked for as `Wanted.label`."""
    title: Hashable = None
    """The name of whatever labels a batch's items."""


class Wanted(NamedTuple):
    """Which of a frame's columns are features."""

    names: Names | None = None
    """These, in this order; None for all."""
    allows_others: bool = True
    label: Hashable = None
    """All but this one, which labels the rows."""
    takes_dates: bool = False
    """All but the only column of dates, in a frame that has no index."""


EVERY_COLUMN = Wanted()


def listed(names: Sequence[Hashable], most: int = 8, spell: Callable[[Any], str] = repr) -> str:
    more = len(names) - most
    return ", ".join(map(spell, names[:most])) + f" and {more} more" * (more > 0)


def places_of(needed: Names, names: Names, name: str) -> list[int] | None:
    """Return where the `needed` columns are among `names`; None if they are just those."""
    if needed == names:
        return None
    places = {column: i for i, column in enumerate(names)}
    if missing := [column for column in needed if column not in places]:
        raise ValueError(
            f"{name} has no column {listed(missing)}; columns are matched by name, and it has "
            f"{listed(names) or 'none'}."
        )
    counts = Counter(needed) + Counter(names)
    if repeated := [column for column in dict.fromkeys(needed) if counts[column] > 2]:
        raise ValueError(
            f"The columns of {name} cannot be matched by name, because {listed(repeated)} is "
            "repeated; give each column a name of its own."
        )
    return [places[column] for column in needed]


def _place_of(column: Hashable, frame: Frame, name: str) -> int:
    return (places_of((column,), frame.names, name) or [0])[0]


def column_of(value: Any, column: Hashable, name: str) -> Column:
    """Return one column of a frame."""
    frame = open_frame(value, [column])
    if frame is None:
        raise not_a_frame(column, name)
    return frame.column(_place_of(column, frame, name))


def is_column_name(labels: Any, table: Any) -> bool:
    if isinstance(labels, tuple) and is_pandas(table, "DataFrame"):
        return len(labels) == table.columns.nlevels > 1 and labels in table.columns
    return isinstance(labels, str | int | float | np.generic)


def is_own_column(labels: Any, table: Any) -> bool:
    """Whether `labels` is a series that a frame has as a column, under the same name."""
    name = getattr(labels, "name", None)
    is_alike = type(labels).__module__.split(".")[0] == type(table).__module__.split(".")[0]
    if name is None or not is_alike or list(getattr(table, "columns", ())).count(name) != 1:
        return False
    return (
        hasattr(labels, "equals")
        and not hasattr(labels, "levels")
        and bool(labels.equals(table[name]))
    )


def not_a_frame(column: Hashable, name: str) -> TypeError:
    return TypeError(
        f"labels is {column!r}, but {name} is not a data frame, so it has no such column; "
        "pass a label for each row."
    )


def read_frame(value: Any, name: str, wanted: Wanted = EVERY_COLUMN) -> tuple[Any, Heading] | None:
    """Return a frame's numbers and its heading, or None if `value` is no frame.

    The array is a view where the library holds the columns in one block.
    """
    frame = open_frame(value, wanted.names if wanted.allows_others else None)
    if frame is None:
        return None
    places, label, names = None, None, frame.names
    if wanted.names is not None:
        places, names = places_of(wanted.names, names, name), wanted.names
        if len(frame.names) > len(names) and not wanted.allows_others:
            others = [column for column in frame.names if column not in names]
            raise ValueError(
                f"{name} has the column {listed(others)}, which the first frame lacks; "
                "all tables must have the same columns."
            )
    elif wanted.label is not None:
        label = _place_of(wanted.label, frame, name)
    elif wanted.takes_dates and len(dates := frame.dates()) == 1:
        label = dates[0]
    rows, labels, title = frame.index, None, getattr(frame.index, "name", None)
    if label is not None:
        column, title = frame.column(label), names[label]
        rows, labels = (column, None) if wanted.label is None else (rows, column)
        places = [i for i in range(len(names)) if i != label]
        names = names[:label] + names[label + 1 :]
    if not names:
        raise ValueError(f"{name} has no columns to analyse; a table needs at least one feature.")
    return _numbers(frame, places, names, name), Heading(frame.library, names, rows, labels, title)


def _numbers(frame: Frame, places: list[int] | None, names: Names, name: str) -> Any:
    types = frame.types if places is None else [frame.types[i] for i in places]
    dtypes = {own: frame.numpy_type(own) for own in set(types)}
    usable = [dtype for dtype in dtypes.values() if dtype is not None]
    if len(usable) < len(dtypes):
        wrong = [i for i, own in enumerate(types) if dtypes[own] is None]
        others = [names[i] for i in wrong[1:]]
        raise TypeError(
            f"Column {names[wrong[0]]!r} of {name} holds {types[wrong[0]]}, not real numbers"
            + f" (so does {listed(others)})" * bool(others)
            + "; leave it out, convert it"
            + (", or make it the index." if frame.index is not None else " or group by it.")
        )
    is_wide = any(dtype is WIDE_NUMBER for dtype in usable)
    array = frame.to_numpy(places, np.dtype(np.float64) if is_wide else shared_dtype(usable))
    long = {own for own, dtype in dtypes.items() if dtype is not None and _outruns_floats(dtype)}
    if long and array.dtype == np.float64 and len(array):
        check_digits(array, [i for i, own in enumerate(types) if own in long], names, name)
    return array


def shared_dtype(dtypes: Sequence[DType]) -> DType:
    """Return the dtype for numbers of several; integers give float64, also beside float32."""
    dtype = np.result_type(*dtypes)
    is_mixed = len({each.kind == "f" for each in dtypes}) > 1
    return np.promote_types(dtype, float) if is_mixed else dtype


def _outruns_floats(dtype: DType) -> bool:
    return dtype is WIDE_NUMBER or (dtype.kind in "iu" and dtype.itemsize == 8)


def check_digits(array: Any, places: list[int], names: Names, name: str) -> None:
    for i in places:
        # These reductions pass over NaN.
        if max(np.fmax.reduce(array[:, i]), -np.fmin.reduce(array[:, i])) >= _EXACT_INTEGERS:
            raise TypeError(
                f"Column {names[i]!r} of {name} holds exact numbers of 2**53 or more, which would "
                "lose digits as floats; subtract its minimum, or convert it to float yourself."
            )


def check_same_rows(values: Any, name: str, index: Any) -> None:
    """Refuse a pandas Series, one entry for each row, whose index is not the frame's `index`."""
    if is_pandas(values, "Series") and is_pandas(index, "Index") and not values.index.equals(index):
        raise ValueError(
            f"{name} has another index than the frame; pass {name}.loc[frame.index] to match rows "
            f"by label, or {name}.to_numpy() to match them by position."
        )


def check_same_columns(rows: Any, name: str) -> None:
    """Refuse a list of pandas Series whose entries would be matched by position."""
    if isinstance(rows, list | tuple) and rows and is_pandas(rows[0], "Series"):
        for i, row in enumerate(rows):
            if is_pandas(row, "Series") and not row.index.equals(rows[0].index):
                raise ValueError(
                    f"{name}[{i}] has another index than {name}[0]; "
                    f"pass pandas.DataFrame({name}) to match their entries by label."
                )


def check_same_items(values: Any, name: str, labels: Callable[[], Any]) -> None:
    """Refuse a pandas Series, one entry for each item, whose index is not the items' `labels`."""
    if not hasattr(values, "reindex") or (own := labels()) is None:
        return
    if not values.index.equals(type(values)(index=own, dtype=float).index):
        raise ValueError(
            f"{name} has another index than the items; order it by their labels, "
            f"or pass {name}.to_numpy() to match them by position."
        )


def places_among(fitted: Any, labels: Any) -> list[int] | None:
    """Return which item of a result has each of some groups' labels; None if they are the same."""
    known, wanted = (_as_list(index) for index in (fitted, labels))
    if known == wanted:
        return None
    places = {label: i for i, label in enumerate(known)}
    if unknown := [label for label in wanted if label not in places]:
        raise ValueError(
            f"The result has no item for the group {listed(unknown)}; groups are matched by label."
        )
    return [places[label] for label in wanted]


def _as_list(labels: Any) -> list[Any]:
    # A date's `tolist` can be an integer, which would depend on its unit.
    is_dated = getattr(labels.dtype, "kind", "") in ("m", "M")
    return list(labels.tolist() if hasattr(labels, "tolist") and not is_dated else labels)
