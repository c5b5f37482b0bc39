"""Sorting a table's rows by their labels."""

from typing import Any

import numpy as np

from batchpca import foreign, loading, threads
from batchpca.arrays import Array, move, namespace
from batchpca.libraries import factorized

# About what NumPy takes to sort a label.
_SECONDS_PER_LABEL = 1e-7
_MOST_CODES = 2**20
_CHUNK = 2**15
_FEWEST_COMPILED = 4096
_PLAIN_LISTS = [{str}, {bool}, {float}, {np.str_}, {np.int64}, {np.float64}, {np.datetime64}]


def group_rows(value: Any, n: int) -> tuple[Any, Array, Array]:
    """Return what `sort_by_label` does, for a caller's labels of `n` rows."""
    if not (found := factorized(value)):
        return sort_by_label(as_labels(value, n))
    codes, distinct = found
    if codes.min(initial=0) < 0:
        raise _missing(int(codes.argmin()), "missing")
    return distinct, *sort_by_label(as_labels(codes, n))[1:]


def as_labels(value: Any, n: int) -> Array:
    if foreign.is_on_device(value):
        labels = foreign.as_cupy_array(value, "labels")
    elif isinstance(value, list | tuple) and set(map(type, value)) not in _PLAIN_LISTS:
        # NumPy would make text of 1 beside "1", and a second axis of tuples.
        labels = np.fromiter(value, object, len(value))
    elif np.ma.is_masked(value):
        raise _missing(int(np.argmax(value.mask)), "masked")
    else:
        labels = np.asarray(value)
    if labels.shape != (n,):
        raise ValueError(f"labels has shape {labels.shape}, but X has {n} rows; pass one for each.")
    return labels


def _missing(row: int, value: Any) -> ValueError:
    return ValueError(f"labels[{row}] is {value}; give that row a label, or leave it out.")


def sort_by_label(labels: Array) -> tuple[Array, Array, Array]:
    """Return the distinct labels in order, their numbers of rows, and the rows label by label."""
    xp = namespace(labels)
    kernels = frozenset([("labels", labels.dtype)])
    policy, seconds = loading.kernel_policy(), len(labels) * _SECONDS_PER_LABEL
    is_large = xp is np and (len(labels) >= _FEWEST_COMPILED or policy == "always")
    is_large = is_large and loading.may_use(kernels, seconds, None, policy)
    if labels.dtype.kind in "OT":
        distinct, codes = _encode_objects(labels)
    elif xp is np and (numbered := _as_codes(labels)):
        distinct, codes = numbered
    elif is_large and labels.dtype.kind in "biufmMSU" and labels.dtype != np.longdouble:
        distinct, codes = _encode_bytes(labels)
    else:
        distinct, codes = xp.unique(labels, return_inverse=True)
    _refuse_missing(distinct, codes)
    try:
        ranking = xp.argsort(distinct)
    except TypeError as error:
        raise TypeError(f"labels cannot be sorted ({error}); make them all of one type.") from None
    if is_large:
        lengths, order = _counting_sort(codes, ranking)
        loading.note_loaded(kernels)
    else:
        # NumPy sorts 16-bit integers by radix, which is several times faster.
        codes = xp.argsort(ranking).astype(np.uint16 if len(ranking) < 2**16 else np.int64)[codes]
        lengths = move(xp.bincount(codes), np) if len(codes) else np.zeros(0, np.int64)
        order = xp.argsort(codes, kind="stable").astype(code_dtype(len(codes)))
    if not lengths.all():
        ranking, lengths = ranking[lengths > 0], lengths[lengths > 0]
    distinct = distinct[ranking]
    if distinct.dtype == object and set(map(type, distinct)) == {int}:
        distinct = np.array(distinct.tolist(), object if _is_huge(distinct) else np.int64)
    return distinct, lengths, order


def _counting_sort(codes: Array, ranking: Array) -> tuple[Array, Array]:
    """Return the number of rows with each code of `ranking`, and then those rows in order."""
    kernels = loading.load("batchpca_kernels.cpu.labels")
    n, dtype = len(codes), code_dtype(len(codes))
    workers = max(1, min(threads.get_num_threads(), n // max(8 * len(ranking), _CHUNK)))
    step = max(1, -(-n // workers))
    counts, order = np.zeros((workers, len(ranking)), dtype), np.empty(n, dtype)
    threads.for_each_span(
        lambda span: kernels.count_codes(codes[span], counts[span.start // step]), n, step, workers
    )
    lengths = counts.sum(axis=0, dtype=np.int64)[ranking]
    cursors = counts.cumsum(axis=0, dtype=dtype) - counts
    cursors[:, ranking] += (lengths.cumsum() - lengths).astype(dtype)
    threads.for_each_span(
        lambda span: kernels.place_rows(
            codes[span], span.start, cursors[span.start // step], order
        ),
        n,
        step,
        workers,
    )
    return lengths, order


def _is_huge(ascending: Array) -> bool:
    return bool(ascending[0] < -(2**63) or ascending[-1] >= 2**63)


def _is_known(label: Any) -> bool:
    if isinstance(label, tuple):
        return all(map(_is_known, label))
    # pandas' NA compares to itself as NA, which is neither True nor False.
    return label is not None and ((label == label) is True or (label == label) is np.True_)


def is_missing(labels: Array) -> Array:
    if labels.dtype != object:
        return labels != labels
    return ~np.array(list(map(_is_known, labels)), bool)


def _refuse_missing(distinct: Array, codes: Array) -> None:
    missing = is_missing(distinct)
    if missing.any():
        row = int(missing[codes].argmax())
        raise _missing(row, distinct[int(codes[row])])


def code_dtype(n: int) -> Any:
    return np.int32 if n < 2**31 else np.int64


def _as_codes(labels: Array) -> tuple[Array, Array] | None:
    """Small integers are their own codes; the labels returned may include some without rows."""
    if labels.dtype not in (np.int32, np.int64) or not len(labels):
        return None
    # A negative number is a large one without its sign.
    largest = int(labels.view(f"u{labels.itemsize}").max())
    return (
        (np.arange(largest + 1, dtype=labels.dtype), labels)
        if largest < min(len(labels), _MOST_CODES)
        else None
    )


def _encode_objects(labels: Array) -> tuple[Array, Array]:
    """Return the distinct labels in any order, and each row's place among them."""
    places: dict[Any, int] = {}
    codes = np.empty(len(labels), code_dtype(len(labels)))
    for start in range(0, len(labels), _CHUNK):
        chunk = labels[start : start + _CHUNK].tolist()
        try:
            for label in dict.fromkeys(chunk):
                places.setdefault(label, len(places))
        except TypeError as error:
            raise TypeError(f"labels must be numbers, text, dates or tuples ({error}).") from None
        codes[start : start + _CHUNK] = np.fromiter(map(places.get, chunk), codes.dtype, len(chunk))
    return np.fromiter(places, object, len(places)), codes


def _encode_bytes(labels: Array) -> tuple[Array, Array]:
    """The same for labels of one size, which are equal when their bytes are."""
    size = labels.dtype.itemsize
    codes = np.empty(len(labels), code_dtype(len(labels)))
    encoder = loading.load("batchpca_kernels.cpu.labels").Encoder(-(-size // 8))
    for start in range(0, len(labels), _CHUNK):
        chunk = labels[start : start + _CHUNK]
        # Adding zero turns -0.0 into 0.0.
        chunk = np.ascontiguousarray(chunk + 0 if chunk.dtype.kind == "f" else chunk, labels.dtype)
        keys = chunk.view(np.uint8).reshape(len(chunk), size)
        keys = np.pad(keys, [(0, 0), (0, -size % 8)]) if size % 8 else keys
        encoder.encode(keys.view(np.uint64), codes[start : start + _CHUNK])
    distinct = np.ascontiguousarray(encoder.distinct().view(np.uint8)[:, :size])
    return distinct.view(labels.dtype)[:, 0], codes
