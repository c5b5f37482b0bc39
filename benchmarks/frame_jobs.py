"""Data frames against the same call on the array that their numbers came from."""

import functools

import numpy as np
import pandas
import polars

import batchpca as bp
from jobs import Job, tables
from timing import checked_seconds

# A frame may cost 20% or 100 microseconds more than the array.
_SHARE, _SECONDS = 0.2, 1e-4


def _frame(library, X, **more):
    """Each column is a buffer of its own, as after reading a file."""
    columns = {f"x{i}": column.copy() for i, column in enumerate(X.T)} | more
    return library.DataFrame(columns)


def _job(name, library, shape, call, more=lambda n: {}):
    """`call` takes a frame, or else an array with the `more` columns beside it."""

    def make():
        (X,), others = tables(shape), more(shape[0])
        frame = _frame(library, X, **others)
        if library is pandas and "time" in others:
            frame = frame.set_index("time")
        return frame, X, others

    def ours(frame, X, others):
        answer = call(frame)
        return answer, answer

    def own_peers(frame, X, others, expected):
        seconds = checked_seconds("array", lambda: (call(X, **others),), expected)
        return {"array call + allowance": seconds + max(_SHARE * seconds, _SECONDS)}

    return Job(f"{library.__name__} frame, {name}", shape, 1, make, ours, None, None, own_peers)


def _pca(table):
    return bp.pca(table, 2).explained_variance


def _rolling(table, time=None):
    return _pca(bp.rolling(table, 250))


def _groups(table, key="key"):
    return _pca(bp.groups(table, key))


def _times(n):
    return {"time": np.arange(n).astype("datetime64[ms]")}


def _keys(dtype, n):
    return {"key": np.random.default_rng(0).integers(5_000, size=n).astype(dtype)}


def _transform(library, shape):
    fitted = bp.pca(_frame(library, *tables((100, shape[1]))), 2)
    return _job("transform k=2", library, shape, fitted.transform)


def all_jobs():
    for library in pandas, polars:
        for shape in (150, 4), (1_000_000, 8), (100, 2_000):
            yield _job("pca k=2", library, shape, _pca)
        yield _job("rolling 250 with dates", library, (100_000, 16), _rolling, _times)
        for name, dtype in ("numbers", "i8"), ("text", "U6"):
            keys = functools.partial(_keys, dtype)
            yield _job(f"5,000 groups by {name}", library, (500_000, 8), _groups, keys)
        yield _transform(library, (150, 4))
        yield _transform(library, (1_000_000, 8))
