"""Check the answers for arrays of more than 2**31 elements. This takes 11 GB of memory."""

import time

import numpy as np
from numpy.testing import assert_allclose

import batchpca as bp

P, ROWS = 16, 2**27 + 2**20
PERIOD = 100_003
"""A prime, so that an index that wraps around finds other numbers."""


def periodic(block, rows):
    """Return the rows of `block` over and over, and how often each occurs."""
    table = np.empty((rows, block.shape[1]), block.dtype)
    for start in range(0, rows, PERIOD):
        table[start : start + PERIOD] = block[: rows - start]
    return table, rows // PERIOD + (np.arange(PERIOD) < rows % PERIOD)


def float_block():
    return (np.random.default_rng(0).random((PERIOD, P)) * np.linspace(3, 1, P)).astype("f4")


def probes(count):
    """Return places all along a batch, many of them past the 2**31st element."""
    return np.linspace([0, 0.99 * count], count - 1, 20).astype(int).ravel()


def assert_fit(result, rows, counts=None):
    values = np.linalg.eigvalsh(np.cov(rows.T, fweights=counts))[::-1]
    k = len(result.explained_variance)
    assert_allclose(result.explained_variance, values[:k], 1e-6)
    assert_allclose(result.noise_variance, values[k:].mean(), 1e-6)
    assert_allclose(result.mean, np.average(rows.astype(float), 0, counts), 1e-6)


def stack():
    tables = periodic(float_block(), ROWS)[0].reshape(-1, 64, P)
    result = bp.pca(tables, 2)
    for i in probes(len(tables)):
        assert_fit(result[i], tables[i])


def one_table():
    table, counts = periodic(float_block(), ROWS)
    assert_fit(bp.pca(table, 2), table[:PERIOD], counts)


def rows_of_int8():
    block = np.random.default_rng(0).integers(0, [100, 30], (PERIOD, 2), "i1")
    table, counts = periodic(block, 2**31 + 2**20)
    result = bp.pca(table, 1)
    assert result.n_samples == len(table)
    assert_fit(result, block, counts)


def rolling():
    table, window, step = periodic(float_block(), ROWS)[0], 5000, 256
    result = bp.pca(bp.rolling(table, window, step), 2)
    for i in probes(len(result.status)):
        assert_fit(result[i], table[i * step : i * step + window])


def groups():
    table, labels = periodic(float_block(), ROWS)[0], np.arange(ROWS, dtype="i4")
    labels //= 1000
    result = bp.pca(bp.groups(table, labels), 2)
    for i in probes(len(result.status)):
        assert_fit(result[i], table[1000 * i : 1000 * (i + 1)])


def spectra():
    values = periodic(float_block(), ROWS)[0].reshape(-1, 4 * P)
    places = probes(len(values))
    expected = np.sort(values[places].astype(float))[:, :-1].mean(axis=1)
    assert_allclose(bp.quality_metrics(values, 1).noise_variance[places], expected, 1e-6)


def transform():
    table, places = periodic(float_block(), ROWS)[0], probes(ROWS)
    result = bp.pca(table[:PERIOD], 2)
    expected = (table[places] - result.mean) @ result.components.T
    assert_allclose(result.transform(table)[places], expected, atol=1e-5)


def inverse_transform():
    """Here the output is the large array."""
    block, places = float_block(), probes(ROWS)
    result = bp.pca(block, 2)
    scores = periodic(result.transform(block), ROWS)[0]
    expected = scores[places] @ result.components + result.mean
    assert_allclose(result.inverse_transform(scores)[places], expected, atol=1e-5)


JOBS = [stack, one_table, rows_of_int8, rolling, groups, spectra, transform, inverse_transform]

if __name__ == "__main__":
    for job in JOBS:
        start = time.perf_counter()
        job()
        print(f"{job.__name__}: right, {time.perf_counter() - start:.0f} s in all", flush=True)
