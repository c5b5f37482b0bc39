"""The jobs that make many PCAs of one table, and the rules for k."""

import functools
import itertools

import numpy as np
import pandas
from scipy.spatial import KDTree
from sklearn.decomposition._pca import _infer_dimension

import batchpca as bp
import formulas
import peers
from jobs import Job, tables
from timing import checked_seconds, median_seconds

_CHUNK_BYTES = (2**19, 2**22)


def _chunked_seconds(chunk, count, item_bytes, arrays, expected, extra=0.0):
    """Time each library with each size of chunk, and keep its best. `extra` seconds are added."""
    seconds = {}
    for size in _CHUNK_BYTES:
        for name, call in peers.in_chunks(
            chunk, count, max(1, size // item_bytes), *arrays
        ).items():
            seconds[name] = min(
                seconds.get(name, np.inf), extra + checked_seconds(name, call, expected)
            )
    return seconds


def _solved(xp, stack, k):
    return formulas.pca(xp, stack, True, k) if k else formulas.spectrum(xp, stack, True)


def _ours(make, k):
    def ours(*arrays):
        if not k:
            return (bp.spectrum(make(*arrays)),) * 2
        result = bp.pca(make(*arrays), k)
        return result, result.explained_variance_ratio

    return ours


def _name(kind, k):
    return f"{kind}, pca k={k}" if k else f"{kind}, spectrum"


def _rolling(shape, window, k, target):
    def chunk(xp, start, stop, X):
        return _solved(xp, formulas.windows(xp, X, window, start, stop), k)

    def own_peers(X, expected):
        return _chunked_seconds(chunk, len(expected), 8 * window * shape[1], [X], expected)

    ours, make = _ours(lambda X: bp.rolling(X, window), k), functools.partial(tables, shape)
    return Job(_name(f"rolling {window:,}", k), shape, target, make, ours, None, None, own_peers)


def _from_pandas(kind, shape, batch, windows):
    def own_peers(X, expected):
        def call():
            matrices = windows(pandas.DataFrame(X)).cov().to_numpy().reshape(-1, shape[1], shape[1])
            return formulas.of_covariances(np, matrices[-len(expected) :], 0)

        return {"pandas": checked_seconds("pandas", call, expected)}

    make = functools.partial(tables, shape)
    return Job(_name(kind, 0), shape, None, make, _ours(batch, 0), None, None, own_peers)


def _groups(shape, count, k, target, dtype="i8"):
    def make():
        return *tables(shape), np.random.default_rng(0).integers(count, size=shape[0]).astype(dtype)

    def sorted_rows(labels, coded):
        codes = pandas.factorize(labels, sort=True)[0] if coded else labels
        # NumPy sorts 16-bit integers by radix, which is several times faster.
        sizes, order = np.bincount(codes), np.argsort(codes.astype(np.uint16), kind="stable")
        return order, sizes.cumsum() - sizes, sizes

    def chunk(xp, start, stop, X, order, starts, sizes):
        places = xp.arange(int(sizes[start:stop].max()))
        present = places < sizes[start:stop, None]
        indices = order[starts[start:stop, None] + places * present]
        return formulas.padded_groups(xp, X, indices, xp.asarray(present, dtype=X.dtype), k)

    def own_peers(X, labels, expected):
        sort = functools.partial(sorted_rows, labels, labels.dtype.kind != "i")
        return _chunked_seconds(
            chunk, count, X.nbytes // count, [X, *sort()], expected, median_seconds(sort)
        )

    name = _name(f"{count:,} groups" + " by text" * (dtype != "i8"), k)
    return Job(name, shape, target, make, _ours(bp.groups, k), None, None, own_peers)


def _gathering(k):
    return lambda xp, start, stop, X, rows: _solved(
        xp, formulas.gathered(xp, X, rows[start:stop]), k
    )


def _neighbours(count, target, is_scanned):
    def make():
        points = np.random.default_rng(0).random((count, 3)) * [1, 1, 0.002]
        if is_scanned:
            # A scanner stores its points line by line.
            points = points[np.lexsort([points[:, 0], np.round(points[:, 1] * 1000)])]
        return points, KDTree(points).query(points, 16, workers=-1)[1]

    def own_peers(X, indices, expected):
        return _chunked_seconds(_gathering(3), count, 16 * 24, [X, indices], expected)

    name = _name("16 neighbours, " + ("in scan order" if is_scanned else "shuffled"), 3)
    return Job(name, (count, 3), target, make, _ours(bp.subsets, 3), None, None, own_peers)


def _bootstrap(shape, count, target):
    n, p = shape

    def by_counts(xp, start, stop, products, counts):
        """One matrix product gives the raw moments of all resamples."""
        sums = counts[start:stop] @ products
        means = sums[:, :p] / n
        scatter = sums[:, p:].reshape(-1, p, p) - n * means[:, :, None] * means[:, None]
        return formulas.of_covariances(xp, scatter / (n - 1), 0)

    def tallied(X, indices):
        counts = np.bincount((indices + n * np.arange(count)[:, None]).ravel(), minlength=count * n)
        X = X - X.mean(axis=0)
        return np.hstack([X, (X[:, :, None] * X[:, None]).reshape(n, -1)]), counts.reshape(
            count, n
        ) * 1.0

    def own_peers(X, expected):
        indices = np.array(list(map(bp.bootstrap(X, count, 0).indices, range(count))))
        drawing = median_seconds(lambda: np.random.default_rng(0).integers(n, size=(count, n)))
        gathers = _chunked_seconds(_gathering(0), count, X.nbytes, [X, indices], expected, drawing)
        drawing += median_seconds(lambda: tallied(X, indices))
        products = _chunked_seconds(by_counts, count, 8 * n, tallied(X, indices), expected, drawing)
        return {name: min(gathers[name], products[name]) for name in gathers}

    ours, make = _ours(lambda X: bp.bootstrap(X, count, 0), 0), functools.partial(tables, shape)
    return Job(_name(f"{count:,} resamples", 0), shape, target, make, ours, None, None, own_peers)


def _mle(count, p, target):
    n = 4 * p

    def make():
        rng = np.random.default_rng(0)
        return (
            bp.spectrum(rng.standard_normal((count, n, p)) * (1 + rng.random((count, 1, p)) ** 8)),
        )

    def ours(spectra):
        result = bp.quality_metrics(spectra, "mle", n_samples=n)
        return result, result.n_components

    def own_peers(spectra, expected):
        some = spectra[: peers.LOOPED_ITEMS]
        loop = lambda: (list(map(_infer_dimension, some, itertools.repeat(n))),)  # noqa: E731
        return {
            "scikit-learn": checked_seconds("scikit-learn", loop, expected[: len(some)])
            * count
            / len(some)
        }

    return Job("rule mle", (count, p), target, make, ours, None, None, own_peers)


def all_jobs():
    yield _rolling((100_000, 16), 250, 0, 25)
    yield _rolling((100_000, 16), 250, 3, 15)
    yield _groups((2_000_000, 8), 20_000, 3, 8)
    yield _neighbours(1_000_000, 15, is_scanned=True)
    yield _neighbours(1_000_000, 15, is_scanned=False)
    yield _bootstrap((1_000, 20), 2_000, 4)
    yield _mle(10_000, 50, 100)

    yield _rolling((5_000, 5), 60, 2, None)
    yield _groups((500_000, 8), 5_000, 3, None, dtype="U6")
    yield _from_pandas(
        "expanding", (50_000, 8), lambda X: bp.expanding(X, 20), lambda f: f.expanding()
    )
    yield _from_pandas(
        "ewm", (50_000, 8), lambda X: bp.ewm(X, 60, 20), lambda f: f.ewm(halflife=60)
    )
