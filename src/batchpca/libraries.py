"""Frames and their columns, behind one interface whatever their library.

narwhals reads every library but pandas. For pandas its checks alone take longer than a small PCA,
and it refuses repeated names.
"""

import functools
import sys
from collections.abc import Collection, Hashable
from typing import Any, TypeAlias

import numpy as np

from batchpca.extras import require

Column: TypeAlias = Any
"""A pandas Series or Index, a polars Series or an Arrow array."""
DType: TypeAlias = np.dtype[Any]

WIDE_NUMBER = np.dtype(np.void)
"""Stands for decimals and 128-bit integers, which NumPy lacks."""
_WIDE_NAMES = ("Decimal", "Int128", "UInt128")


@functools.cache
def _narwhals() -> Any:
    return require("narwhals.stable.v2", "frames")


def is_pandas(value: Any, *classes: str) -> bool:
    pandas = sys.modules.get("pandas")
    return any(isinstance(value, getattr(pandas, name, ())) for name in classes)


def may_be_frame(value: Any) -> bool:
    """A quick test that imports nothing. A lazy frame would do work to give its own `columns`."""
    return hasattr(type(value), "columns")


class PandasFrame:
    library = "pandas"

    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self.names: tuple[Hashable, ...] = tuple(frame.columns.tolist())
        self.index = frame.index
        self.types: list[Any] = frame.dtypes.tolist()

    @staticmethod
    def numpy_type(own: Any) -> DType | None:
        """Return the dtype that holds a column's numbers, or None if it has none."""
        if own.kind in "fiub":
            # Nullable and Arrow dtypes have the first, sparse ones the second.
            dtype: DType = getattr(own, "numpy_dtype", getattr(own, "subtype", own))
            return dtype
        return WIDE_NUMBER if str(own).startswith("decimal") else None

    def dates(self) -> list[int]:
        """Return the places of the columns that could stand in for an index."""
        return []

    def column(self, place: int) -> Column:
        return self._frame.iloc[:, place]

    def to_numpy(self, places: list[int] | None, dtype: DType) -> Any:
        """Return some columns, or all, as `dtype`; as float64 if it cannot hold their nulls."""
        frame = self._frame if places is None else self._frame.take(places, axis=1)
        types = self.types if places is None else [self.types[i] for i in places]
        if all(isinstance(own, np.dtype) for own in set(types)):
            return frame.to_numpy(dtype)
        if dtype.kind == "f" or frame.isna().any(axis=None):
            return frame.to_numpy(dtype if dtype.kind == "f" else np.float64, na_value=np.nan)
        return frame.to_numpy(dtype)


class NarwhalsFrame:
    index = None

    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self.library: str = frame.implementation.value
        self.names: tuple[Hashable, ...] = tuple(frame.columns)
        # narwhals' dtypes mirror those of polars, and translating each slows a wide frame down.
        is_polars = self.library == "polars"
        self.types: list[Any] = frame.to_native().dtypes if is_polars else frame.schema.dtypes()

    @staticmethod
    def numpy_type(own: Any) -> DType | None:
        name = type(own).__name__
        if name in _WIDE_NAMES:
            return WIDE_NUMBER
        if own.is_numeric():
            return np.dtype(name.lower())
        return np.dtype(bool) if name == "Boolean" else None

    def dates(self) -> list[int]:
        return [i for i, own in enumerate(self.types) if type(own).__name__ in ("Date", "Datetime")]

    def column(self, place: int) -> Column:
        return self._frame.get_column(self.names[place]).to_native()

    def to_numpy(self, places: list[int] | None, dtype: DType) -> Any:
        nw, frame = _narwhals(), self._frame if places is None else self._frame[:, places]
        types = self.types if places is None else [self.types[i] for i in places]
        # polars gives NumPy no 128-bit integers, and makes them of UInt64 beside signed ones.
        is_wide = {type(own).__name__ for own in types} & {*_WIDE_NAMES, "UInt64"}
        if is_wide and dtype.kind == "f" and self.library == "polars":
            frame = frame.select(nw.all().cast(nw.Float64))
        array = frame.to_numpy()
        has_nulls = dtype.kind != "f" and array.dtype.kind in "fO"
        return array.astype(np.float64 if has_nulls else dtype, copy=False)


Frame: TypeAlias = PandasFrame | NarwhalsFrame


def open_frame(value: Any, needed: Collection[Hashable] | None = None) -> Frame | None:
    """Return `value` as a frame, if it is one. Of a lazy frame, compute the `needed` columns."""
    if not may_be_frame(value):
        return None
    if is_pandas(value, "DataFrame"):
        return PandasFrame(value)
    nw = _narwhals()
    frame = nw.from_native(value, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        if needed is not None:
            names, wanted = frame.collect_schema().names(), set(needed)
            # By place, since polars takes some names for patterns. An error needs only the names.
            places = [i for i, name in enumerate(names) if name in wanted]
            frame = frame.select(nw.nth(places)) if wanted <= set(names) else frame.head(0)
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        return None
    native = frame.to_native()
    return PandasFrame(native) if is_pandas(native, "DataFrame") else NarwhalsFrame(frame)


def _as_series(column: Any) -> Any:
    """Return a column that is not pandas' as a narwhals Series, and anything else as None."""
    if type(column).__module__.partition(".")[0] not in ("polars", "pyarrow", "narwhals"):
        return None
    nw = _narwhals()
    series = nw.from_native(column, allow_series=True, pass_through=True)
    return series if isinstance(series, nw.Series) else None


def take(column: Column, places: Any) -> Any:
    """Return the entries at an array of places; with one axis, they are a column again."""
    series = _as_series(column)
    if series is None:
        return column[places] if np.ndim(places) < 2 else np.asarray(column)[places]
    if np.ndim(places) == 1:
        return series[places].to_native()
    return np.array(series.to_list(), object)[places] if np.ndim(places) else series[int(places)]


def time_zone(column: Any) -> Any:
    """Return the time zone of a column of dates, or None."""
    series = _as_series(column)
    if series is None:
        return getattr(getattr(column, "dtype", None), "tz", None)
    return getattr(series.dtype, "time_zone", None)


def factorized(column: Any) -> tuple[Any, Any] | None:
    """Return each entry's rank among a column's distinct ones, or -1 for a null, and those.

    This is for text, categories and dates with a time zone; anything else gives None. NumPy would
    make an object of each entry, or drop the zone.
    """
    if is_pandas(column, "Series", "Index"):
        if isinstance(column.dtype, np.dtype):
            return None
        codes, distinct = column.factorize(sort=True)
    elif (series := _as_series(column)) is not None:
        nw = _narwhals()
        if series.dtype not in (nw.String, nw.Categorical, nw.Enum) and not time_zone(column):
            return None
        if series.dtype == nw.Categorical:
            series = series.cast(nw.String)
        distinct = series.unique().drop_nulls().sort()
        ranks = series.replace_strict(distinct.to_list(), range(len(distinct)), default=-1)
        codes, distinct = ranks.to_numpy().astype(np.int64, copy=False), distinct.to_native()
    else:
        return None
    return codes, distinct if time_zone(column) else np.asarray(distinct)


def make_frame(
    columns: dict[Hashable, Any], names: list[Hashable], block: Any, library: str
) -> Any:
    """Return a frame of `library` from NumPy arrays, lists and columns, and then a 2-D `block`."""
    if library == "pandas":
        pandas = require("pandas", "frames")
        # One block is far quicker than a column at a time.
        frame = pandas.concat(
            [pandas.DataFrame(columns, copy=False), pandas.DataFrame(block, copy=False)], axis=1
        )
        frame.columns = pandas.Index([*columns, *names], tupleize_cols=False)
        return frame
    columns = columns | dict(zip(names, block.T, strict=True))
    columns = {str(name): _portable(values) for name, values in columns.items()}
    return _narwhals().from_dict(columns, backend=library).to_native()


def _portable(values: Any) -> Any:
    """polars and Arrow take objects only in a list, and few of NumPy's units of time."""
    if is_pandas(values, "Index"):
        return values.tolist()
    if not isinstance(values, np.ndarray) or values.dtype.kind in "biuf":
        return values
    is_timed = values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] in ("ms", "us", "ns")
    return values if is_timed else values.tolist()
