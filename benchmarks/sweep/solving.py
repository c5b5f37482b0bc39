"""A random call of `spectrum` or `pca`: its options, its check and its peers' formulas."""

import numpy as np

import batchpca as bp
import formulas
from sweep.cuts import Cut
from sweep.draws import assert_close
from sweep.rivals import as_floats


class Call:
    def __init__(self, draw, count, n, p, rules=True, verb=None):
        """`n` is the fewest rows of an item."""
        self.draw, self.count, self.p = draw, count, p
        self.verb = verb or draw.pick(pca=2, spectrum=1)
        self.cut = Cut(draw, count, n, p, min(n, p), rules) if self.verb == "pca" else None
        is_parallel = self.cut and self.cut.kind == "parallel"
        self.standardize = draw.perhaps("standardized", 1.0 if is_parallel else 0.15)
        self.options = {"standardize": True} if self.standardize else {}

    def spoil(self, items):
        if self.draw.spoil(items):
            self.options["on_invalid"] = "nan"

    def __call__(self, data):
        if self.cut:
            return bp.pca(data, self.cut.argument, **self.options)
        return bp.spectrum(data, **self.options)

    def job(self, name, shape, make, covariance_of, peers, scales=None):
        """`make` returns the batch, and `covariance_of(i)` an item's float64 matrix."""

        try:
            self(make())
        except bp.InvalidInputError as error:
            # Rounding can make a short item's rows equal.
            if error.status != bp.Status.NO_VARIANCE:
                raise
            self.options["on_invalid"] = "nan"

        def check(result):
            if self.cut:
                self.cut.width = max(1, result.components.shape[-2])
            for i in self.draw.sample(self.count):
                self._check_item(result[i] if self.count > 1 else result, covariance_of(i))

        return self.draw.job(
            f"{self.verb} of {name}", shape, lambda: self(make()), check, peers, scales
        )

    def _check_item(self, found, matrix):
        if not np.isfinite(matrix).all() or not matrix.any():
            assert np.isnan(found.total_variance if self.cut else found).all()
            return
        if self.standardize:
            scales = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
            matrix = matrix / scales / scales[:, None]
        values = np.linalg.eigvalsh(matrix)[::-1]
        if not self.cut:
            return assert_close(np.ravel(found), values, found.dtype)
        found = found[0] if found.shape else found
        k, dtype, axes = int(found.n_components), found.components.dtype, found.components
        self.cut.check_counts(k, values)
        assert_close(found.explained_variance, values[:k], dtype, values[0])
        assert_close(found.noise_variance, values[k:].sum() / max(self.p - k, 1), dtype, values[0])
        assert_close(axes @ axes.T, np.eye(k), dtype)
        # A truncated solve promises residuals of 1e-6.
        size = values[0] * (1 if dtype == np.float32 else 1000)
        assert_close(axes @ matrix, values[:k, None] * axes, dtype, size)

    # The peers' formulas.

    def of_matrices(self, xp, matrices, by_product=True, standardize=True, rows=None):
        matrices = as_floats(xp, matrices)
        if self.standardize and standardize:
            scales = matrices.diagonal(0, 1, 2) ** -0.5
            matrices = matrices * scales[:, None] * scales[:, :, None]
        if "on_invalid" in self.options or self.standardize:
            # LAPACK fails for a whole stack over one NaN.
            matrices = xp.where(xp.isfinite(matrices), matrices, 0)
        if not self.cut:
            return formulas.eigenvalues(xp, matrices, by_product)
        values, vectors = xp.linalg.eigh(matrices)
        components = formulas.descending(xp, vectors[:, :, -self.cut.width :]).swapaxes(1, 2)
        if rows is not None:
            components = components @ rows
            components = components / xp.sqrt((components * components).sum(-1))[:, :, None]
        return *self.cut.metrics(xp, formulas.descending(xp, values), by_product), components

    def of_tables(self, xp, tables, weights=None, by_product=True):
        tables, (n, p) = as_floats(xp, tables), tables.shape[1:]
        if self.options.get("nan_policy") == "omit":
            present = ~xp.isnan(formulas.row_sums(xp, tables, by_product))
            tables = xp.where(present[:, :, None], tables, 0)
            weights = present if weights is None else present * weights
        if weights is None:
            centred, divisor = formulas.centred(xp, tables, by_product), n - 1
        else:
            weights = xp.asarray(weights, dtype=tables.dtype)
            sums = weights.sum(-1)[:, None, None]
            centred = (tables - weights[:, None] @ tables / sums) * xp.sqrt(weights)[:, :, None]
            divisor = sums - 1
        if n >= p:
            return self.of_matrices(xp, centred.swapaxes(1, 2) @ centred / divisor, by_product)
        if self.standardize:
            centred = centred / xp.sqrt((centred * centred).sum(1)[:, None] / divisor)
        grams = centred @ centred.swapaxes(1, 2) / divisor
        return self.of_matrices(xp, grams, by_product, False, centred)

    def of_sums(self, xp, sums, counts):
        """Solve sums of `with_products`, whose one-pass variance is quick and less accurate."""
        p, counts = self.p, counts[:, None, None]
        means = sums[:, :p, None] / counts
        scatter = sums[:, p:].reshape(-1, p, p) - counts * means * means.swapaxes(1, 2)
        return self.of_matrices(xp, scatter / (counts - 1))


def with_products(xp, table):
    table = as_floats(xp, table)
    table = table - table[0]
    products = (table[:, :, None] * table[:, None]).reshape(len(table), -1)
    return xp.concatenate([table, products], 1)


def covariance(rows, weights=None):
    rows = np.asarray(rows, float)
    weights = np.ones(len(rows)) if weights is None else np.asarray(weights, float)
    rows, weights = rows[weights > 0] - rows[weights > 0][0], weights[weights > 0]
    centred = rows - weights @ rows / weights.sum()
    return (centred.T * weights) @ centred / (weights.sum() - 1)
