"""A job of every kind, large enough for threads, and the state that none of them may change."""

import functools
import os
import random
import signal
import warnings

import numpy as np
import threadpoolctl

import batchpca as bp
from reference import G


@functools.cache
def table(*shape):
    values = G(*shape) * np.linspace(2, 1, shape[-1])
    values.flags.writeable = False
    return values


def fit(data, k=2, **options):
    result = bp.pca(data, k, **options)
    return [result.explained_variance, result.noise_variance, result.components, result.mean]


def with_bad_items():
    tables = table(8000, 12, 5).copy()
    tables[::1000] *= np.resize([1e-150, 1e150, 0, np.nan, 1e-200], 8)[:, None, None]
    result = bp.pca(tables, 2, on_invalid="nan")
    return [result.explained_variance_ratio, result.components, result.status]


def sparse():
    import scipy.sparse

    dense = table(8000, 150)
    matrix = scipy.sparse.csr_array(np.where(dense > 2, dense, 0))
    result = bp.pca(matrix, 2)
    return [result.explained_variance, result.components, result.transform(matrix)]


def metrics():
    spectra = table(300_000, 4) ** 2
    return [bp.quality_metrics(spectra, 0.9).noise_variance, bp.effective_rank(spectra)]


def methods():
    tables = table(8000, 12, 5)
    result = bp.pca(tables, 2)
    scores = result.transform(tables, whiten=True)
    return [scores, result.inverse_transform(scores), result.score_samples(tables)]


JOBS = {
    "stack": lambda: fit(table(8000, 12, 5)),
    "order 30": lambda: fit(table(300, 40, 30)),
    "wide": lambda: fit(table(3000, 5, 40)),
    "bad items": with_bad_items,
    "list": lambda: fit([table(9000, 40, 5)[i, : 30 + i % 3] for i in range(9000)]),
    "rule": lambda: fit(table(8000, 12, 5), "parallel", standardize=True),
    "covariances": lambda: fit(bp.covariances(table(8000, 12, 5).mT @ table(8000, 12, 5)))[:3],
    "rolling": lambda: fit(bp.rolling(table(8000, 5), 100)),
    "expanding": lambda: fit(bp.expanding(table(8000, 5), 50)),
    "ewm": lambda: fit(bp.ewm(table(8000, 5), 30, 50)),
    "groups": lambda: fit(bp.groups(table(600_000, 5), np.arange(600_000) * 7 % 9001 * 0.5)),
    "subsets": lambda: fit(bp.subsets(table(997, 5), np.arange(400_000).reshape(-1, 20) % 997)),
    "bootstrap": lambda: fit(bp.bootstrap(table(2000, 5), 300, rng=0)),
    "long table": lambda: fit(table(200_000, 20)),
    "broad table": lambda: fit(table(8000, 150)),
    "truncated": lambda: fit(table(1500, 1100) * 0.9 ** np.arange(1100) + table(1500, 1100) / 100),
    "moments": lambda: fit(bp.Moments().update(table(200_000, 20))),
    "sparse": sparse,
    "metrics": metrics,
    "methods": methods,
}


def run(name):
    return JOBS[name]()


def assert_close(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, 1e-8, 1e-8)


def blas_threads():
    return {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}


def global_state():
    return {
        "errors": np.geterr(),
        "warnings": list(warnings.filters),
        "random": random.getstate(),
        "numpy's random": np.random.get_state()[1].tobytes(),  # noqa: NPY002
        "environment": dict(os.environ, PYTEST_CURRENT_TEST=""),
        "signals": list(map(signal.getsignal, signal.valid_signals())),
        **blas_threads(),
    }
