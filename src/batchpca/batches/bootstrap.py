"""A PCA for each resample of a table's rows."""

from typing import Any

import numpy as np

from batchpca.arguments import check_count, seed_from
from batchpca.arrays import Array, Items, Namespace
from batchpca.batches.one_table import OneTable, numbered

# The constants of SplitMix64 (Steele, Lea and Flood), whose every output can be computed by itself.
_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = [
    (np.uint64(30), np.uint64(0xBF58476D1CE4E5B9)),
    (np.uint64(27), np.uint64(0x94D049BB133111EB)),
]


class Bootstrap(OneTable):
    def __init__(self, X: Any, n_resamples: Any, rng: Any) -> None:
        super().__init__(X)
        self.shape = (check_count(n_resamples, "n_resamples", least=1),)
        self._set_lengths(len(self.table))
        self._seed = np.uint64(seed_from(rng))

    def rows_at(self, items: Items, positions: slice, xp: Namespace) -> Array:
        n = len(self.table)
        starts = (numbered(items, xp) * n).astype(np.uint64) * _INCREMENT + self._seed
        state = (
            starts[:, None]
            + xp.arange(positions.start, positions.stop).astype(np.uint64) * _INCREMENT
        )
        for shift, factor in _ROUNDS:
            state ^= state >> shift
            state *= factor
        # The generator's last step changes only low bits. Take the high ones, leaving room for n.
        spare = np.uint64(n.bit_length())
        state >>= spare
        state *= np.uint64(n)
        state >>= np.uint64(64) - spare
        return state.view(np.int64)

    def indices(self, resample: int) -> Array:
        """Return the numbers of the rows in one resample."""
        if not -self.shape[0] <= resample < self.shape[0]:
            raise IndexError(f"There is no resample {resample} among {self.shape[0]}.")
        place = resample % self.shape[0]
        return self.rows_at(slice(place, place + 1), slice(0, len(self.table)), np)[0]


def bootstrap(X: Any, n_resamples: int, rng: Any = None) -> Bootstrap:
    """Make a batch of resamples, each of n rows drawn with replacement from a table of n.

    The draws are fixed when the batch is made, are the same on every back end, and are never
    stored; `.indices(i)` gives those of resample i.

    Parameters
    ----------
    X : array, shape (n, p)
    n_resamples : int
    rng : int or numpy.random.Generator, optional
        By default each batch is different.

    Examples
    --------
    >>> import numpy as np, batchpca as bp
    >>> X = np.random.default_rng(0).standard_normal((200, 3))
    >>> bp.spectrum(bp.bootstrap(X, 500, rng=0)).shape
    (500, 3)
    """
    return Bootstrap(X, n_resamples, rng)
