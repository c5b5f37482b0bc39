"""One large table, beside the default solvers of scikit-learn, oneDAL and dask-ml."""

import contextlib
import functools
import os

import numpy as np
import scipy.sparse
from sklearn.decomposition import PCA

import batchpca as bp
from jobs import Job, tables
from timing import median_seconds


def decaying(shape, dtype):
    """Return rows whose i-th eigenvalue falls as 1 / i^2, down to a floor of noise."""
    rng, rank = np.random.default_rng(0), 200
    factors = rng.standard_normal((shape[0], rank)) / np.arange(1, rank + 1)
    rows = factors @ rng.standard_normal((rank, shape[1])) + 0.01 * rng.standard_normal(shape)
    return ((rows + 3).astype(dtype),)


def sparse(shape, dtype):
    return (scipy.sparse.random_array(shape, density=0.02, format="csr", dtype=dtype, rng=0),)


def exact_ratios(X, k):
    """From the centred float64 table's smaller matrix of products."""
    X = (X.toarray() if scipy.sparse.issparse(X) else np.asarray(X)).astype(np.float64)
    X -= X.mean(axis=0)
    values = np.linalg.eigvalsh(X.T @ X if len(X) >= X.shape[1] else X @ X.T)[::-1]
    return values[:k] / values.sum()


def _error(ratios, exact):
    return float(abs(np.asarray(ratios) / exact - 1).max())


def _job(name, shape, k, target, make, estimators):
    def ours(X):
        result = bp.pca(X, k)
        return result, result.explained_variance_ratio

    def own_peers(X, found):
        exact, seconds = exact_ratios(X, k), {}
        errors = {"batchpca": _error(found, exact)}
        for peer, estimator in estimators().items():
            errors[peer] = _error(estimator(k).fit(X).explained_variance_ratio_, exact)
            seconds[peer] = median_seconds(lambda estimator=estimator: estimator(k).fit(X))
        return seconds | {"errors": errors}

    return Job(name, shape, target, make, ours, None, None, own_peers)


def _in_memory():
    from sklearnex.decomposition import PCA as OneDal

    return {"scikit-learn": PCA, "oneDAL": OneDal}


def _on_a_cluster(shape, k, target):
    cluster = contextlib.ExitStack()

    def make():
        import dask.array as da
        from distributed import Client, wait

        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
        cluster.enter_context(Client(n_workers=len(os.sched_getaffinity(0)), **options))
        rows = da.random.default_rng(0).standard_normal(shape, chunks=(250_000, -1))
        X = (rows * np.linspace(2, 1, shape[1]) + 3).persist()
        wait(X)
        return (X,)

    def estimators():
        from dask_ml.decomposition import PCA as DaskMl

        return {"dask-ml": DaskMl}

    job = _job(f"large, Dask, pca k={k}", shape, k, target, make, estimators)

    def own_peers(*arguments):
        with cluster:
            return job.own_peers(*arguments)

    return job._replace(own_peers=own_peers)


TABLES = [
    ("tall", (1_000_000, 16), 3, 4, tables),
    ("tall", (200_000, 128), 10, 2, tables),
    ("tall", (60_000, 784), 50, 1.2, decaying),
    ("wide", (500, 10_000), 10, 3, decaying),
    ("decaying", (6_000, 4_000), 20, 1.2, decaying),
    ("2% sparse", (100_000, 2_000), 30, 2, sparse),
]


def all_jobs():
    for name, shape, k, target, make in TABLES:
        for dtype, note in [("f8", ""), ("f4", ", float32")]:
            arrays = functools.partial(make, shape, dtype)
            yield _job(
                f"large, {name}, pca k={k}{note}",
                shape,
                k,
                None if note else target,
                arrays,
                _in_memory,
            )
    yield _on_a_cluster((10_000_000, 32), 5, 3)
