"""What every kind of batch provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from batchpca.arrays import Array, Items
from batchpca.origin import Origin


class Part(NamedTuple):
    """Items that can share a tile."""

    n_items: int
    item_shape: tuple[int, ...]
    read: Callable[[slice], Array]
    """Returns a span of the part's items as one array."""
    is_view: bool
    """Whether `read` copies nothing."""
    places: Array | None = None
    """The items' places in the batch; None when the part is the whole batch."""

    @property
    def is_padded(self) -> bool:
        """Whether `read` may lengthen items, as it does when it copies those of a list."""
        return self.places is not None and not self.is_view

    def items(self, span: slice) -> Items:
        return span if self.places is None else self.places[span]


class Batch(ABC):
    shape: tuple[int, ...]
    n_features: int
    dtype: np.dtype[Any]
    sample: Array
    """One of its arrays."""
    origin: Origin
    n_samples: Array | None
    """Host int64, for each item or for all."""
    has_rows = True
    """False when the items are covariance matrices."""

    @abstractmethod
    def parts(self, center: bool) -> Iterator[Part]:
        """Yield every item once. Shorter tables are padded as `numerics.moments.Tile` says."""
