"""A call for each way into the library, on `count` items of n rows and p features."""

import numpy as np

import batchpca as bp


def _rows(*shape):
    return np.random.default_rng(0).random(shape)


def _stack(verb, dtype=float):
    def make(count, n, p):
        tables = (_rows(count, n, p) * 250).astype(dtype)
        return lambda: verb(tables)

    return make


def _wide(count, n, p):
    tables = _rows(count, p, n)
    return lambda: bp.pca(tables, 2)


def _list(count, n, p):
    tables = [table[i % 3 :] for i, table in enumerate(_rows(count, n, p))]
    return lambda: bp.pca(tables, 2)


def _covariances(count, n, p):
    rows = _rows(count, p + 1, p)
    matrices = rows.swapaxes(1, 2) @ rows
    return lambda: bp.pca(bp.covariances(matrices), 2)


def _windows(batch):
    def make(count, n, p):
        table = _rows(count + n - 1, p)
        return lambda: bp.pca(batch(table, n), 2)

    return make


def _groups(count, n, p):
    table, labels = _rows(count * n, p), np.random.default_rng(0).permutation(count * n) % count
    return lambda: bp.pca(bp.groups(table, labels), 2)


def _subsets(count, n, p):
    table, indices = _rows(count, p), np.random.default_rng(0).integers(count, size=(count, n))
    return lambda: bp.pca(bp.subsets(table, indices), 2)


def _bootstrap(count, n, p):
    table = _rows(n, p)
    return lambda: bp.pca(bp.bootstrap(table, count, 0), 2)


def _spectra(verb):
    def make(count, n, p):
        values = _rows(count * n, p)
        return lambda: verb(values)

    return make


def _transform(count, n, p):
    tables = _rows(count, n, p)
    result = bp.pca(tables[0], 2)
    return lambda: result.transform(tables)


def _one_table(verb):
    def make(count, n, p):
        table = _rows(count * n, p)
        return lambda: verb(table)

    return make


def _estimator(count, n, p):
    from batchpca.estimator import PCA

    return _one_table(lambda table: PCA(2).fit_transform(table))(count, n, p)


MAKERS = {
    "pca": _stack(lambda tables: bp.pca(tables, 2)),
    "pca, float32": _stack(lambda tables: bp.pca(tables, 2), np.float32),
    "pca, uint8": _stack(lambda tables: bp.pca(tables, 2), np.uint8),
    "pca, wide": _wide,
    "spectrum": _stack(bp.spectrum),
    "list": _list,
    "covariances": _covariances,
    "rolling": _windows(bp.rolling),
    "expanding": _windows(bp.expanding),
    "ewm": _windows(lambda table, n: bp.ewm(table, n, n)),
    "groups": _groups,
    "subsets": _subsets,
    "bootstrap": _bootstrap,
    "quality_metrics": _spectra(lambda values: bp.quality_metrics(values, 2)),
    "effective_rank": _spectra(bp.effective_rank),
    "transform": _transform,
    "one table": _one_table(lambda table: bp.pca(table, 2)),
    "Moments": _one_table(lambda table: bp.pca(bp.Moments().update(table), 2)),
    "estimator": _estimator,
}
USUAL_SIZE = 20_000, 60, 6
