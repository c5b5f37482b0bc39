"""The products of a tile's tables, centred and scaled block by block, so that none is copied."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from batchpca.arrays import Array, dots, namespace, put
from batchpca.numerics.linalg import LinearAlgebra
from batchpca.numerics.moments import (
    Scatter,
    block_scatter,
    centred_block,
    difference,
    merge_scatters,
    products,
)
from batchpca.numerics.tile import Options, Tile

# A product with a few vectors needs no long blocks to be efficient, and short ones stay cached.
_FEWEST_THIN_ROWS = 64
_FEWEST_SPLIT_ROWS = 256


def scales_of(variances: Array) -> Array:
    xp = namespace(variances)
    return xp.sqrt(xp.where(variances > 0, variances, 1.0))


class Tables:
    """Z stands for a table that is centred, weighted and scaled so that Z'Z is its PCA's matrix.

    `covariances`, `grams` and `survey` each set `mean` and `variances`, which the others need.
    """

    mean: Array
    """`(b, p)`, in the caller's units; None without centring."""
    variances: Array
    """`(b, p)`, before any standardizing."""

    def __init__(self, tile: Tile, options: Options, linalg: LinearAlgebra) -> None:
        self.tile, self.options, self.linalg = tile, options, linalg
        self.entries = tile.data.shape[1] * tile.data.shape[2]
        """The numbers that a product with Z reads."""
        self._reference: Array = tile.reference() if options.center else None
        self._whole: Array = None

    def _set_mean(self, offset: Array) -> None:
        self._offset, reference, factors = offset, self._reference, self.tile.factors
        if reference is None:
            self.mean = None
        elif factors is None:
            self.mean = reference[:, 0] + offset
        else:
            self.mean = (reference[:, 0] * factors[:, 0] + offset) / factors[:, 0]

    def origin(self) -> tuple[Array, Array]:
        """Return the mean as a row of the data and a small offset, times the tile's factors."""
        return self._reference[:, 0], self._offset

    def scatter(self) -> Scatter:
        tile, (count, n, p) = self.tile, self.tile.data.shape
        if n <= _FEWEST_SPLIT_ROWS:
            return block_scatter(tile, self._reference, slice(0, n))
        return self.linalg.fold(
            lambda span: self.linalg.scatter(tile, self._reference, span),
            merge_scatters,
            self.linalg.scatter_spans(tile),
            8 * count * p * p,
        )

    def covariances(self) -> Array:
        """Return the `(b, p, p)` covariances, which are not standardized."""
        _, offset, matrices = self.scatter()
        matrices /= self.tile.divisors[:, None, None]
        self._set_mean(offset)
        self.variances = matrices.diagonal(0, 1, 2)
        return matrices

    def _columns(self, span: slice) -> tuple[Array, Array, Array]:
        """Return some columns of Z, with their offsets and variances."""
        tile = self.tile.columns(span)
        reference = None if self._reference is None else self._reference[:, :, span]
        block, offset, _ = centred_block(tile, reference, slice(0, tile.data.shape[1]))
        block /= tile.xp.sqrt(tile.divisors)[:, None, None]
        variances = dots(block.swapaxes(1, 2), block.swapaxes(1, 2)).astype(np.float64, copy=False)
        if self.options.standardize:
            block /= scales_of(variances)[:, None, :]
        return block, offset, variances

    def _over_columns(self, work: Callable[[slice], Any], size: int) -> Any:
        return self.linalg.fold(work, added, self.tile.column_blocks(), size)

    def _block(self, span: slice) -> Array:
        return self._columns(span)[0] if self._whole is None else self._whole

    def grams(self) -> Array:
        """Return ZZ', `(b, n, n)`."""
        count, n, p = self.tile.data.shape
        offset, self.variances = self.tile.xp.empty((2, count, p))

        def work(span: slice) -> Array:
            block, offset[:, span], self.variances[:, span] = self._columns(span)
            if span.stop - span.start == p:
                self._whole = block
            return products(block.swapaxes(1, 2))

        grams = self._over_columns(work, 8 * count * n * n)
        self._set_mean(offset)
        return grams

    def turned_grams(self, items: Array, turns: Array) -> Array:
        """Return the Gram matrices of some items' tables after multiplying them by `turns`."""
        return self._over_columns(
            lambda span: products((turns @ self._block(span)[items]).swapaxes(1, 2)), turns.nbytes
        )

    def lift(self, weights: Array) -> Array:
        """Return `(b, k, n)` weights times Z."""
        rows = self.tile.xp.empty((*weights.shape[:2], self.tile.data.shape[2]), self.tile.real)
        weights = weights.astype(self.tile.real, copy=False)

        def work(span: slice) -> int:
            rows[:, :, span] = weights @ self._block(span)
            return 0

        self._over_columns(work, 0)
        return rows

    # The rest is for a tile of one table, in float64.

    def survey(self) -> None:
        def work(span: slice) -> Scatter:
            block, offset, weight = centred_block(self.tile, self._reference, span)
            return Scatter(weight, offset, dots(block[0].T, block[0].T)[None])

        _, offset, squares = self._over_rows(work, merge_scatters, 0)
        self._set_mean(offset)
        self.variances = squares / self.tile.divisors[:, None]

    def _over_rows(
        self, work: Callable[[slice], Any], add: Callable[[Any, Any], Any], size: int
    ) -> Any:
        return self.linalg.fold(work, add, self.tile.blocks(fewest_rows=_FEWEST_THIN_ROWS), size)

    def _column_factors(self) -> Array:
        """Return what turns centred and weighted columns into those of Z."""
        scales = scales_of(self.variances[0]) if self.options.standardize else 1.0
        return 1 / (scales * self.tile.xp.sqrt(self.tile.divisors))

    def _rows(self, span: slice) -> Array:
        """Return some rows, centred and weighted."""
        tile, rows = self.tile, self.tile.rows(span)[0]
        reference, factors = self._reference, tile.factors
        if factors is not None:
            rows, reference = rows * factors[0], None if reference is None else reference * factors
        if reference is None:
            block = rows.astype(np.float64, copy=tile.is_weighted)
        else:
            block = difference(rows, reference[0])
            block -= self._offset
        if tile.is_weighted:
            weights = tile.row_weights(span)[0][:, None]
            put(block, 0, weights == 0)
            block *= tile.xp.sqrt(weights)
        return block

    def apply(self, rows: Array) -> Array:
        """Return `(m, p)` rows times Z'Z."""
        factors = self._column_factors()
        scaled = rows * factors

        def work(span: slice) -> Array:
            block = self._rows(span)
            return (scaled @ block.T) @ block

        return self._over_rows(work, added, rows.nbytes) * factors

    def residual(self, components: Array) -> Array:
        """Return the variance that orthonormal `components` leave, summed without cancelling."""
        factors = self._column_factors()

        def work(span: slice) -> Array:
            block = self._rows(span) * factors
            block -= (block @ components.T) @ components
            return dots(block, block).sum()

        return self._over_rows(work, operator.add, 0)


def added(total: Array, more: Array) -> Array:
    total += more
    return total
