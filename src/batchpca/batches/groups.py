"""A PCA for each distinct label."""

from typing import Any

from batchpca.arrays import Array
from batchpca.batches.base import Batch
from batchpca.batches.labels import group_rows
from batchpca.batches.one_table import Listed
from batchpca.frames import (
    Wanted,
    check_same_rows,
    is_column_name,
    is_own_column,
    not_a_frame,
)


class Groups(Listed):
    def __init__(self, X: Any, labels: Any) -> None:
        if is_own_column(labels, X):
            labels = labels.name
        is_name = is_column_name(labels, X)
        super().__init__(X, Wanted(label=labels if is_name else None))
        if heading := self.origin.heading:
            check_same_rows(labels, "labels", heading.rows)
            if is_name:
                labels = heading.labels
            else:
                title = getattr(labels, "name", None)
                heading = heading._replace(title=None if title == "" else title)
                self.origin = self.origin._replace(heading=heading)
        elif is_name:
            raise not_a_frame(labels, "X")
        with self.origin.working():
            self._labels, lengths, order = group_rows(labels, len(self.table))
        self._list(order, lengths)

    def index(self) -> Array:
        return self._labels


def groups(X: Any, labels: Any) -> Batch:
    """Make a batch with one item for each distinct label, in sorted order.

    Parameters
    ----------
    X : array or data frame, shape (n, p)
    labels : sequence of length n, or the name of a column of `X`
        Numbers, text, dates or other values that can be sorted, in any order. The result's
        `index` holds the distinct ones. A column of `X` that is given here is not a feature.

    Examples
    --------
    >>> import batchpca as bp
    >>> result = bp.pca(bp.groups([[0.0], [1.0], [4.0], [3.0]], ["b", "a", "b", "a"]))
    >>> result.index.tolist(), result.total_variance
    (['a', 'b'], array([2., 8.]))
    """
    return Groups(X, labels)
