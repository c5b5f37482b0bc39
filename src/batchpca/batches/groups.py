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
    listed,
    not_a_frame,
)


def places_among(fitted: Any, labels: Any) -> list[int] | None:
    """Return which item of a result has each of some groups' labels; None if they are the same."""
    known, wanted = (_as_list(index) for index in (fitted, labels))
    if known == wanted:
        return None
    places = {label: i for i, label in enumerate(known)}
    if unknown := [label for label in wanted if label not in places]:
        raise ValueError(
            f"The result has no item for the group {listed(unknown)}; groups are matched by label."
        )
    return [places[label] for label in wanted]


def _as_list(labels: Any) -> list[Any]:
    # A date's `tolist` can be an integer, which would depend on its unit.
    is_dated = getattr(labels.dtype, "kind", "") in ("m", "M")
    return list(labels.tolist() if hasattr(labels, "tolist") and not is_dated else labels)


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
