"""What every kind of batch provides."""

import copy
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from batchpca.arguments import check_choice
from batchpca.arrays import Array, Items, Namespace, move, one_for_all
from batchpca.numerics.linalg import LinearAlgebra
from batchpca.numerics.moments import is_finer_than_float64
from batchpca.numerics.tile import Options, Tile, Which
from batchpca.origin import Origin
from batchpca.plans import MOST_COMPARED
from batchpca.status import Status, at_label
from batchpca.weights import check_not_a_feature
from batchpca_kernels.records import Partials, Scan, Stretch


class Site(Protocol):
    """What a part needs of the engine that will solve it."""

    xp: Namespace
    linalg: LinearAlgebra

    def place(self, tables: Array) -> Array:
        """Return a tile's data where this engine computes, or ready to come there in blocks."""

    def scan(self, job: Scan, heads: Stretch, tails: Stretch, seeds: Partials) -> Partials:
        """Return the moments of some windows, which last until this thread's next tile."""


class Sizes(NamedTuple):
    """The fields of a `Tile` that follow from its items' numbers of rows."""

    counts: Array
    divisors: Array
    ranks: Array


class Findings(NamedTuple):
    """What a part knows of its items that their matrices do not show."""

    faults: Sequence[tuple[Array, Status]] = ()
    """Conditions, on the engine's device, that make an item invalid."""
    mean: tuple[Array, Array] | None = None
    """The mean, as the sum of two parts."""
    units: Array = None
    """`(p,)`: by what the columns have been divided."""


class Outline(NamedTuple):
    """What a back end knows of a `Part`, which explains the fields. It holds no data."""

    n_items: int
    item_shape: tuple[int, ...]
    input_entries: float
    is_view: bool
    is_sparse: bool
    is_weighted: bool
    is_padded: bool
    is_listed: bool
    is_gathered: bool
    shared_bytes: int
    merges: int
    sums_blocks: bool
    granule: int

    def whole_granules(self, step: int) -> int:
        """Return a length for tiles, near `step`, that suits the part."""
        return self.granule * round(step / self.granule) or step


_OUTLINED = operator.attrgetter(*Outline._fields)


class Part(ABC):
    """Items that can share a tile."""

    has_rows = True
    """False where a tile holds covariance matrices."""
    is_sparse = False
    is_weighted = False
    is_padded = False
    """Whether `read` may lengthen items, by repeating their first row."""
    is_listed = False
    """Whether all items' row numbers stand in one host array."""
    is_gathered = False
    """Whether a kernel may need a copy of a tile's rows or weights, even if `is_view`."""
    shared_bytes = 0
    """What a device must hold for all tiles at once."""
    merges = 0
    """The rows that are merged into moments for each item."""
    sums_blocks = False
    """Whether `prepare` finds the moments of plain blocks of rows."""
    granule = 1
    """Tiles are best cut at multiples of this many items."""

    def __init__(
        self, n_items: int, item_shape: tuple[int, ...], is_view: bool, places: Array = None
    ) -> None:
        self.n_items, self.item_shape = n_items, item_shape
        self.is_view = is_view
        """Whether a long item is read without a copy of all of it."""
        self.places = places
        """The items' places in the batch; None when the part is the whole batch."""

    @property
    def input_entries(self) -> float:
        """How much of the caller's data there is for each item."""
        return math.prod(self.item_shape)

    def items(self, which: Which) -> Items:
        return which if self.places is None else self.places[which]

    def outline(self) -> Outline:
        return Outline._make(_OUTLINED(self))

    def prepare(self, site: Site) -> None:  # noqa: B027
        """Do what all tiles need, before any is read."""

    @abstractmethod
    def tile(self, which: Which, site: Site, sizes: Sizes) -> Tile:
        """Return some items, on the engine's device."""


class ReadPart(Part):
    """A part whose items can be read as they are."""

    def __init__(
        self,
        n_items: int,
        item_shape: tuple[int, ...],
        read: Callable[[Which], Array],
        is_view: bool,
        places: Array = None,
        weigh: Callable[[Which], Array] | None = None,
    ) -> None:
        Part.__init__(self, n_items, item_shape, is_view, places)
        self.read = read
        """Returns some of the part's items as one array."""
        self.weigh = weigh
        """Returns the weights of their rows."""
        if weigh:
            self.is_weighted = self.is_gathered = True

    def tile(self, which: Which, site: Site, sizes: Sizes) -> Tile:
        weights = move(self.weigh(which), site.xp) if self.weigh else None
        return Tile(site.place(self.read(which)), *sizes, self.is_padded, weights)


class Batch(ABC):
    """Numbers for each item are on the host, in a flat array that may hold one for all."""

    shape: tuple[int, ...]
    n_features: int
    dtype: np.dtype[Any]
    sample: Array
    """One of its arrays."""
    origin: Origin
    lengths: Array = None
    """int64: each item's rows; None for covariance matrices."""
    n_present: Array = None
    """int64: those with a weight above 0."""
    n_samples: Array = None
    """The sum of their weights; None where that is not known."""
    is_ragged = False
    """Whether items differ in length by nature, so that a short one is only a bad item."""

    @property
    def has_rows(self) -> bool:
        return self.lengths is not None

    @property
    def has_fine_rows(self) -> bool:
        """Whether the rows may have more digits than float64, so that their mean needs two."""
        return self.has_rows and is_finer_than_float64(self.dtype)

    def _set_lengths(self, lengths: int | Array) -> None:
        own = one_for_all(lengths) if isinstance(lengths, int) else np.asarray(lengths, np.int64)
        self.lengths = self.n_present = self.n_samples = own

    def signature(self) -> Hashable:
        """Return all that a plan for the batch depends on, or None if that is too much to keep."""
        lengths, samples = self.lengths, self.n_samples
        counts: Hashable
        if samples is None:
            counts = None
        elif len(samples) > MOST_COMPARED:
            return None
        elif samples is lengths:
            counts = lengths.tobytes()
        else:
            arrays = lengths, self.n_present, samples
            counts = tuple([(a.dtype, a.tobytes()) for a in arrays if a is not None])
        return type(self), self.shape, self.n_features, self.dtype, counts, self._layout()

    def _layout(self) -> Hashable:
        """Return what else shapes the parts."""
        return None

    def index(self) -> Array:
        """Return the items' labels, or None."""
        return None

    def where(self, item: int, status: Status) -> str:
        """Return what helps a caller to find an invalid item, or its fault."""
        return at_label(self.index(), item)

    def effective_samples(self) -> Array:
        """Return the n that the rules for k go by."""
        return self.n_samples

    def is_correlation(self) -> bool:
        """Whether the items are matrices that standardizing would only scale."""
        return False

    def parts(self, options: Options) -> Iterable[Part]:
        """Return every item once."""
        return self.row_parts()

    def row_parts(self) -> Iterable[ReadPart]:
        """Return parts whose `read` gives each item's own rows."""
        raise TypeError(f"X must hold rows, and {self!r} has none.")

    def weighted(self, weights: Any, nan_policy: Any) -> Self:
        """Return the batch with weights, which may be None, and perhaps without its NaN rows."""
        omit_nan = check_choice(nan_policy, "nan_policy", ("raise", "omit")) == "omit"
        if weights is None and not omit_nan:
            return self
        if self.has_rows and self.sample.ndim == 2:
            check_not_a_feature(weights, self.sample, self.origin.names)
        batch = copy.copy(self)
        with self.origin.working():
            if batch._set_weights(weights, omit_nan):
                present = batch._sum_weights(lambda numbers: numbers > 0)
                batch.n_present = batch.n_samples = present.astype(np.int64)
                if weights is not None:
                    batch.n_samples = batch._sum_weights(lambda numbers: numbers)
        return batch

    @abstractmethod
    def _set_weights(self, weights: Any, omit_nan: bool) -> bool:
        """Check and keep the rows' weights; return whether there are any."""

    def _sum_weights(self, term: Callable[[Array], Array]) -> Array:
        """Return the float64 sum of `term(weights)` for each item."""
        raise NotImplementedError
