"""Slow and obvious answers to compare with."""

import mpmath
import numpy as np


def G(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def S(*v):
    """A table whose eigenvalues are 2 v**2 / (2p - 1)."""
    return np.vstack([np.diag(v), -np.diag(v)]).astype(float)


def prepared(table, center=True, standardize=False, ddof=1):
    """Return the centred and scaled table over sqrt(n - ddof), its mean and its scale."""
    table = np.asarray(table, float)
    origin = table[0] * center
    # Contiguous columns are summed pairwise, which long tables need.
    offset = np.asfortranarray(table - origin).mean(axis=0) * center
    factor = (table - origin - offset) / np.sqrt(len(table) - ddof)
    scale = np.linalg.norm(factor, axis=0) if standardize else np.ones(table.shape[1])
    scale[scale == 0] = 1
    return factor / scale, origin + offset, scale


def spectrum(table, **options):
    factor = prepared(table, **options)[0]
    values = np.linalg.svd(factor, compute_uv=False) ** 2
    return np.pad(values, (0, factor.shape[1] - len(values)))


def deciding_entry(row):
    return row[abs(row) >= abs(row).max() - 1e-6][0]


def components(table, **options):
    rows = np.linalg.svd(prepared(table, **options)[0], full_matrices=False)[2]
    for row in rows:
        row *= np.sign(deciding_entry(row))
    return rows


def exact_spectrum(table):
    """The eigenvalues for the numbers as stored, from 80-digit arithmetic."""
    with mpmath.workdps(80):
        n, p = table.shape
        rows = mpmath.matrix(table.tolist())
        centred = rows - mpmath.ones(n, n) * rows / n
        products = centred.T * centred if p <= n else centred * centred.T
        values = sorted(map(float, mpmath.eigsy(products / (n - 1), eigvals_only=True)))
    return np.pad(values[::-1], (0, p - len(values)))


def metrics(values, k):
    values = sorted((max(float(value), 0.0) for value in values), reverse=True)
    total, tail = sum(values), values[k:]
    return {
        "explained_variance": values[:k],
        "explained_variance_ratio": [value / total for value in values[:k]],
        "cumulative_ratio": [sum(values[: j + 1]) / total for j in range(k)],
        "noise_variance": sum(tail) / len(tail) if tail else 0.0,
        "total_variance": total,
        "n_components": k,
    }


def assert_metrics(result, values, k, rtol=1e-13, atol=0.0):
    for name, expected in metrics(values, k).items():
        slack = atol * max(values) if name.endswith("variance") else atol
        np.testing.assert_allclose(getattr(result, name), expected, rtol, slack, err_msg=name)


def assert_pca(result, table, k, **options):
    """Check every float64 promise for one table, also where eigenvalues repeat."""
    factor, mean, scale = prepared(table, **options)
    values = spectrum(table, **options)
    assert_metrics(result, values, k, rtol=1e-12, atol=1e-12)
    if result.eigenvalues is not None:
        np.testing.assert_allclose(result.eigenvalues, values, 0, 1e-12 * values[0])
        assert result.eigenvalues.min() >= 0
    rows = result.components
    np.testing.assert_allclose(rows @ rows.T, np.eye(k), 0, 1e-12)
    residual = rows @ factor.T @ factor - result.explained_variance[:, None] * rows
    assert np.linalg.norm(residual, axis=1).max(initial=0) <= 1e-12 * values[0]
    for row in rows:
        assert deciding_entry(row) > 0
    np.testing.assert_allclose(result.mean, mean, 1e-14, 1e-14 * abs(table - mean).max())
    np.testing.assert_allclose(result.scale, scale, 1e-12)
    assert result.n_samples == len(table)


def on_host(result):
    """Return a result whose arrays are CuPy's with NumPy's."""
    origin, fields = result.__getstate__()
    fields = {name: v.get() if hasattr(v, "get") else v for name, v in fields.items()}
    return type(result)(type(origin)(), fields)
