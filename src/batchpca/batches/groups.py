"""A PCA for each distinct label."""

from typing import Any

from batchpca.arrays import Array
from batchpca.batches.base import Batch
from batchpca.batches.labels import as_labels, sort_by_label
from batchpca.batches.one_table import Listed


class Groups(Listed):
    def __init__(self, X: Any, labels: Any) -> None:
        super().__init__(X)
        with self.origin.working():
            self._labels, lengths, order = sort_by_label(as_labels(labels, len(self.table)))
        self._list(order, lengths)

    def index(self) -> Array:
        return self._labels


def groups(X: Any, labels: Any) -> Batch:
    """Make a batch with one item for each distinct label, in sorted order.

    Parameters
    ----------
    X : array, shape (n, p)
    labels : sequence of length n
        Numbers, text, dates or other values that can be sorted, in any order. The result's
        `index` holds the distinct ones.

    Examples
    --------
    >>> import batchpca as bp
    >>> result = bp.pca(bp.groups([[0.0], [1.0], [4.0], [3.0]], ["b", "a", "b", "a"]))
    >>> result.index.tolist(), result.total_variance
    (['a', 'b'], array([2., 8.]))
    """
    return Groups(X, labels)
