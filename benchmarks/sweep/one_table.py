"""Jobs that make many PCAs of one table, which may be a data frame."""

import numpy as np
import pandas
import polars
import scipy.signal

import batchpca as bp
import formulas
from sweep import rivals
from sweep.draws import MOST_ENTRIES, is_quick
from sweep.solving import Call, covariance, with_products


def table_of(draw, n, p, frames=0.15):
    """Return what we are given, the array in it, and the work of getting that array."""
    array = draw.stored(draw.rows((n, p), draw.spectrum_kind()))
    kind = draw.noted(array=1 - frames, pandas=frames / 2, polars=frames / 2)
    if kind == "array":
        return array, array, None
    library = pandas if kind == "pandas" else polars
    frame = library.DataFrame({f"x{j}": column.copy() for j, column in enumerate(array.T)})
    return frame, np.array(frame.to_numpy()), frame.to_numpy


def converting(convert, peers):
    return rivals.after(convert, peers) if convert else peers


def _can_multiply(rows, p):
    return rows * p * p <= 2 * MOST_ENTRIES


def rolling(draw):
    step = draw.size(2, 50) if draw.rng.random() < 0.3 else 1

    def fits(count, n, p):
        rows = n + step * count
        by_sums = n >= p and _can_multiply(rows, p) and is_quick(count, p, p)
        return rows * p <= MOST_ENTRIES and (by_sums or is_quick(count, n, p))

    shape = count, n, p = draw.shape(fits, 0)
    call = Call(draw, count, n, p)
    data, array, convert = table_of(draw, n + step * (count - 1), p)

    def strided(xp, start, stop, X):
        windows = formulas.windows(xp, X, n, start * step, (stop - 1) * step + 1)
        return call.of_tables(xp, windows[::step])

    def summed(xp, X, by_product):
        running = with_products(xp, X).cumsum(0)
        sums = xp.concatenate(
            [running[n - 1 : n], running[n - 1 + step :: step] - running[step - 1 : -n : step]]
        )
        return call.of_sums(xp, sums, rivals.constant(xp, [n], sums))

    peers = {}
    if is_quick(count // 4, n, p):
        peers |= rivals.in_chunks("windows", strided, count, 8 * n * p, array)
    if n >= p and _can_multiply(len(array), p):
        peers |= rivals.of_whole("sums", summed, array)
    return call.job(
        "rolling" + f" in steps of {step}" * (step > 1),
        shape,
        lambda: bp.rolling(data, n, step),
        lambda i: covariance(array[i * step : i * step + n]),
        converting(convert, peers),
    )


def expanding(draw):
    def fits(count, n, p):
        return _can_multiply(count + n, p) and is_quick(count, p, p)

    shape = count, n, p = draw.shape(fits, 0)
    call = Call(draw, count, n, p, rules=False)
    data, array, convert = table_of(draw, n + count - 1, p)
    if draw.rng.random() < 0.5:

        def summed(xp, X, by_product):
            sums = with_products(xp, X).cumsum(0)[n - 1 :]
            return call.of_sums(xp, sums, xp.arange(n, n + count, dtype=sums.dtype))

        peers = converting(convert, rivals.of_whole("sums", summed, array))
        make = lambda: bp.expanding(data, n)  # noqa: E731
        return call.job("expanding", shape, make, lambda i: covariance(array[: n + i]), peers)

    halflife = draw.size(2, 1000)
    decay = 0.5 ** (1 / halflife)

    def filtered():
        sums = scipy.signal.lfilter([1], [1, -decay], with_products(np, array), axis=0)[n - 1 :]
        powers = decay ** np.arange(n, n + count)
        weights, squares = (1 - powers) / (1 - decay), (1 - powers**2) / (1 - decay**2)
        return call.of_sums(np, sums * (weights / squares)[:, None], weights**2 / squares)

    def covariance_of(i):
        weights = decay ** np.arange(n + i)[::-1]
        # The heaviest row comes first, and the weights then count as many rows as they are worth.
        return covariance(
            array[: n + i][::-1], (weights * weights.sum() / (weights @ weights))[::-1]
        )

    make = lambda: bp.ewm(data, halflife, n)  # noqa: E731
    return call.job("ewm", shape, make, covariance_of, converting(convert, {"scipy": filtered}))


def groups(draw):
    shape = count, n, p = draw.shape(
        lambda b, n, p: b * n * p <= MOST_ENTRIES and is_quick(b, n, p), 0
    )
    fewest = max(2, n // 2)
    call, sizes = Call(draw, count, fewest, p, rules=False), draw.rng.integers(fewest, n + 1, count)
    data, array, convert = table_of(draw, sizes.sum(), p, frames=0.3)
    codes = np.repeat(np.arange(count), sizes)
    if not draw.perhaps("sorted", 0.3):
        draw.rng.shuffle(codes)
    is_text = draw.perhaps("by text", 0.25)
    labels = np.char.zfill(np.arange(count).astype("U7"), 7)[codes] if is_text else codes

    def sort():
        numbers = pandas.factorize(labels, sort=True)[0] if is_text else labels
        # NumPy sorts 16-bit integers by radix, which is several times faster.
        order = np.argsort(numbers.astype(np.uint16) if count < 2**16 else numbers, kind="stable")
        lengths = np.bincount(numbers)
        return order, lengths.cumsum() - lengths, lengths

    def padded(xp, start, stop, X, order, starts, lengths):
        # Chunks of wide groups must give spectra of one length.
        places = xp.arange(int(lengths[start:stop].max()) if fewest >= p else n)
        present = places < lengths[start:stop, None]
        rows = formulas.gathered(xp, X, order[starts[start:stop, None] + places * present])
        return call.of_tables(xp, rows, None if present.all() else present)

    listed = sort()

    def looped():
        parts = np.split(array.take(listed[0], axis=0), listed[1][1:])
        centred = [rows - np.ones(len(rows), "f4") @ rows / len(rows) for rows in parts]
        return call.of_matrices(np, np.array([rows.T @ rows / (len(rows) - 1) for rows in centred]))

    peers = rivals.in_chunks("padded", padded, count, 8 * n * p, array, *listed)
    if n >= p and count < 10**4:
        peers["numpy, loop"] = looped
    peers = converting(convert, rivals.after(sort, peers))
    make = lambda: bp.groups(data, labels)  # noqa: E731
    return call.job("groups", shape, make, lambda i: covariance(array[codes == i]), peers)


def _gathering(call):
    return lambda xp, start, stop, X, rows: call.of_tables(
        xp, formulas.gathered(xp, X, rows[start:stop])
    )


def subsets(draw):
    shape = count, n, p = draw.shape(lambda b, n, p: b * n <= MOST_ENTRIES and is_quick(b, n, p), 0)
    call, length = Call(draw, count, n, p), draw.size(n + 1, max(n + 1, MOST_ENTRIES // 2 // p))
    data, array, convert = table_of(draw, length, p)
    indices = (
        draw.rng.integers(length, size=(count, 1)) + draw.rng.choice(length, n, False)
    ) % length
    peers = rivals.in_chunks("gathered", _gathering(call), count, 8 * n * p, array, indices)
    make = lambda: bp.subsets(data, indices)  # noqa: E731
    return call.job(
        "subsets", shape, make, lambda i: covariance(array[indices[i]]), converting(convert, peers)
    )


def bootstrap(draw):
    def fits(count, n, p):
        # Fewer rows would often give a resample of one row alone.
        return (
            n >= 12
            and count * n <= MOST_ENTRIES
            and n * p <= MOST_ENTRIES
            and is_quick(count, n, p)
        )

    shape = count, n, p = draw.shape(fits, 0)
    call = Call(draw, count, n, p)
    data, array, convert = table_of(draw, n, p)
    indices = bp.bootstrap(array, count, 0).rows_at(slice(0, count), slice(0, n), np)

    def counted():
        places = indices + n * np.arange(count)[:, None]
        times = np.bincount(places.ravel(), minlength=count * n).reshape(count, n)
        products = with_products(np, array)
        sums = times.astype(products.dtype) @ products
        return call.of_sums(np, sums, rivals.constant(np, [n], sums))

    peers = rivals.in_chunks("gathered", _gathering(call), count, 8 * n * p, array, indices)
    if n >= p and _can_multiply(n, p):
        peers["numpy, counts"] = counted
    peers = rivals.after(lambda: np.random.default_rng(0).integers(n, size=(count, n)), peers)
    make = lambda: bp.bootstrap(data, count, 0)  # noqa: E731
    return call.job(
        "bootstrap",
        shape,
        make,
        lambda i: covariance(array[indices[i]]),
        converting(convert, peers),
    )
