"""The products of one sparse table, which is centred only implicitly.

Subtracting the mean's part afterwards cancels only in a column whose mean is large beside its
spread, and such a column is mostly filled. So those columns alone are shifted to near zero first.
"""

import math
from collections.abc import Callable
from typing import Any

from batchpca import progress
from batchpca.arrays import Array
from batchpca.numerics.linalg import LinearAlgebra
from batchpca.numerics.moments import Scatter, mirror
from batchpca.numerics.sparse_table import CHUNK_ENTRIES, SparseTable, for_entries, shifted
from batchpca.numerics.tables import Tables, added
from batchpca.numerics.tile import Options, Tile, spans_of
from batchpca_kernels.limits import RESOLVED_SHARE

# A mean of more than about ten deviations costs two digits.
_LARGEST_SQUARED_MEAN = 100
# A product with a sparse entry takes about as long as with this many dense ones.
_SPARSE_COST = 8


class SparseTables(Tables):
    """A centred table is its shifted and weighted rows, less the weights' roots times a mean."""

    def __init__(self, tile: Tile, options: Options, linalg: LinearAlgebra) -> None:
        self.tile, self.options, self.linalg, self._whole = tile, options, linalg, None
        self._table: SparseTable = tile.data
        xp, (_, n, p) = tile.xp, tile.data.shape
        self.entries = _SPARSE_COST * (tile.data.matrix.nnz + n + p)
        self._spans = self._table.spans()
        self._weights = tile.row_weights(slice(0, n))[0] if tile.is_weighted else None
        self._total = float(n) if self._weights is None else self._weights.sum()
        self._factors = None if tile.factors is None else tile.factors[0, 0]
        self._reference = None
        self._shift = xp.zeros(p)
        if options.center:
            self._shift_to(self._table.usual_row(self._weights))
        self._is_surveyed = False

    def _shift_to(self, row: Array) -> None:
        self._reference = row[None, None]
        self._shift = row if self._factors is None else row * self._factors

    def _roots(self, span: slice) -> Array:
        xp = self.tile.xp
        return (
            xp.ones(span.stop - span.start)
            if self._weights is None
            else xp.sqrt(self._weights[span])
        )

    def _chunk(self, span: slice) -> Any:
        weights = None if self._weights is None else self._weights[span]
        rows = shifted(self._table.chunk(span, weights, self._factors), self._shift)
        if weights is not None:
            rows.data *= for_entries(rows, self._roots(span))
        return rows

    def _over_chunks(self, work: Callable[[slice], Array], size: int) -> Array:
        return self.linalg.fold(work, added, self._spans, size)

    def survey(self) -> None:
        if self._is_surveyed:
            return
        xp, p = self.tile.xp, self.tile.data.shape[2]

        def work(span: slice) -> Array:
            rows = self._chunk(span)
            squares = (
                xp.bincount(rows.indices, rows.data * rows.data, p) if rows.nnz else xp.zeros(p)
            )
            return xp.stack([rows.T @ self._roots(span), squares])

        for is_last in (False, True):
            sums, squares = self._over_chunks(work, 16 * p)
            offset = sums / self._total * self.options.center
            scatter = xp.maximum(squares - sums * offset, 0)
            is_far = sums * offset > _LARGEST_SQUARED_MEAN * scatter
            if is_last or not is_far.any():
                break
            # The sample misled, as it can when weights differ widely.
            shift = self._shift + xp.where(is_far, offset, 0.0)
            self._shift_to(shift if self._factors is None else shift / self._factors)
        self._set_mean(offset[None])
        self.variances, self._is_surveyed = scatter[None] / self.tile.divisors[:, None], True

    def scatter(self) -> Scatter:
        self.survey()
        xp, p, offset = self.tile.xp, self.tile.data.shape[2], self._offset[0]
        matrix = xp.zeros((p, p))
        with progress.loop(len(self._spans)) as advance:
            for span in self._spans:
                self.linalg.add_sparse_products(self._chunk(span), matrix)
                advance(1)
        mirror(matrix)
        for span in spans_of(p, max(1, CHUNK_ENTRIES // p)):
            matrix[span] -= self._total * (offset[span, None] * offset)
        matrix[xp.arange(p), xp.arange(p)] = self.variances[0] * self.tile.divisors
        return Scatter(xp.full(1, 1.0) * self._total, self._offset, matrix[None])

    def grams(self) -> Array:
        self.survey()
        xp, (_, n, p) = self.tile.xp, self.tile.data.shape
        factors, everything = self._column_factors() * xp.ones(p), slice(0, n)
        rows, roots, offset = (
            self._chunk(everything),
            self._roots(everything),
            self._offset[0] * factors,
        )
        rows.data *= factors[rows.indices]
        gram = xp.zeros((n, n))
        self.linalg.add_sparse_products(rows.T.tocsr(), gram)
        mirror(gram)
        crossed = rows @ offset - roots * (offset @ offset) / 2
        gram -= crossed[:, None] * roots
        gram -= roots[:, None] * crossed
        return gram[None]

    def lift(self, weights: Array) -> Array:
        def work(span: slice) -> Array:
            own = weights[0, :, span]
            return (self._chunk(span).T @ own.T).T - (own @ self._roots(span))[
                :, None
            ] * self._offset

        size = 8 * weights.shape[1] * self.tile.data.shape[2]
        return (self._over_chunks(work, size) * self._column_factors())[None]

    def _scorer(self, rows: Array) -> Callable[[Any, slice], Array]:
        """Return a function that multiplies a chunk of Z by the transpose of `(m, p)` rows."""
        columns = self.tile.xp.ascontiguousarray((rows * self._column_factors()).T)
        centre = self._offset @ columns
        return lambda chunk, span: chunk @ columns - self._roots(span)[:, None] * centre

    def apply(self, rows: Array) -> Array:
        score = self._scorer(rows)

        def work(span: slice) -> Array:
            chunk = self._chunk(span)
            return chunk.T @ score(chunk, span)

        # The centred scores sum to zero, so the mean's part of the second product vanishes.
        return self._over_chunks(work, rows.nbytes).T * self._column_factors()

    def apply_gram(self, weights: Array) -> Array:
        """Return `(m, n)` weights times ZZ'."""
        score, result = self._scorer(self.lift(weights[None])[0]), self.tile.xp.empty(weights.shape)

        def work(span: slice) -> int:
            result[:, span] = score(self._chunk(span), span).T
            return 0

        self._over_chunks(work, 0)
        return result

    def residual(self, components: Array) -> Array:
        """Only the columns that `components` all but explain cancel, and are summed densely."""
        xp, score = self.tile.xp, self._scorer(components)
        factors = self._column_factors() * xp.ones(components.shape[1])
        sizes, images = self.variances[0] * self.tile.divisors * factors**2, self.apply(components)
        taken = components * (2 * images - (images @ components.T) @ components)
        left = sizes - taken.sum(axis=0)
        cancels = left < RESOLVED_SHARE * sizes
        explained = xp.flatnonzero(cancels)

        def work(span: slice) -> Array:
            chunk, roots, total = self._chunk(span), self._roots(span)[:, None], xp.zeros(())
            scores = score(chunk, span)
            for part in spans_of(len(explained), max(1, CHUNK_ENTRIES // len(roots))):
                columns = explained[part]
                block = chunk[:, columns].toarray() - roots * self._offset[:, columns]
                total += ((block * factors[columns] - scores @ components[:, columns]) ** 2).sum()
            return total

        return xp.where(cancels, 0.0, left).sum() + self._over_chunks(work, 0)


def tables_of(tile: Tile, options: Options, linalg: LinearAlgebra) -> Tables:
    data = tile.data
    is_sparse = isinstance(data, SparseTable) and _SPARSE_COST * data.matrix.nnz < math.prod(
        data.shape
    )
    # A well filled matrix is quicker in dense blocks.
    return (SparseTables if is_sparse else Tables)(tile, options, linalg)
