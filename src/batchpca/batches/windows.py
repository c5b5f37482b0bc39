"""A PCA for each window of a table: rolling, expanding or exponentially weighted."""

import functools
import math
import numbers
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from batchpca.arguments import check_count
from batchpca.arrays import Array, Items, Namespace, Stack, move, sliding_view
from batchpca.batches.base import Batch, Findings, Part, ReadPart, Site, Sizes
from batchpca.batches.one_table import OneTable, SelectedPart, numbered
from batchpca.batches.scanning import ScannedPart
from batchpca.batches.stack import stack_part
from batchpca.frames import Wanted
from batchpca.numerics import partials
from batchpca.numerics.tile import Options, Tile, Which, spans_of
from batchpca.status import Status

# Up to this many steps, a window is solved afresh more quickly than it is merged.
_LONGEST_FRESH = 16
FEWEST_SCANNED = 2**19
# What numbering a row costs, and weighing it too, in entries that are read.
_NUMBERING, _WEIGHING = 8, 32
_SUMMED_ROWS = 2**18
_BESIDE_DATES = Wanted(takes_dates=True)


def _check_length(value: Any, name: str, n: int) -> int:
    length = check_count(value, name, least=1)
    if length > n:
        raise ValueError(f"{name} is {length}, but X has only {n} rows.")
    return length


def _is_small(batch: OneTable, per_row: int) -> bool:
    """Whether reading each window's rows costs less than setting up a scan."""
    return batch.shape[0] * int(batch.lengths[-1]) * (batch.n_features + per_row) < FEWEST_SCANNED


def _last_rows(batch: OneTable, first: int, step: int) -> Array:
    """Return the labels of every `step`-th row from `first` on, or else their numbers."""
    rows = batch.origin.rows
    return np.arange(first, len(batch.table), step) if rows is None else rows[first::step]


class Rolling(OneTable):
    def __init__(self, X: Any, window: Any, step: Any) -> None:
        super().__init__(X, _BESIDE_DATES)
        self._window = _check_length(window, "window", len(self.table))
        self._step = min(check_count(step, "step", least=1), len(self.table))
        self.shape = ((len(self.table) - self._window) // self._step + 1,)
        self._set_lengths(self._window)

    def index(self) -> Array:
        return _last_rows(self, self._window - 1, self._step)

    def _layout(self) -> Hashable:
        return len(self.table), self._step

    def rows_at(self, items: Items, positions: slice, xp: Namespace) -> Array:
        return numbered(items, xp)[:, None] * self._step + xp.arange(
            positions.start, positions.stop
        )

    def parts(self, options: Options) -> Iterable[Part]:
        # A wide window is cheaper through its Gram matrix, and a few are cheaper by themselves.
        fresh = max(_LONGEST_FRESH * self._step, self.n_features)
        if self._window <= fresh or self.shape[0] <= _LONGEST_FRESH or _is_small(self, 0):
            return self.row_parts()
        return [ScannedPart(self, options, window=self._window, step=self._step)]

    def row_parts(self) -> Iterable[ReadPart]:
        weights = (
            None if self.weights is None else sliding_view(self.weights, self._window, self._step)
        )
        return [stack_part(Stack(sliding_view(self.table, self._window, self._step), 2), weights)]

    def _sum_weights(self, term: Callable[[Array], Array]) -> Array:
        window, step, sums = self._window, self._step, np.empty(self.shape)
        for items in spans_of(len(sums), max(window, _SUMMED_ROWS) // step + 1):
            rows = slice(items.start * step, (items.stop - 1) * step + window)
            values = move(term(self.weights[rows]), np)
            # Each window is the end of one block of rows and the start of the next.
            blocks = np.zeros((len(values) // window + 1, window))
            blocks.reshape(-1)[: len(values)] = values
            starts = np.arange(items.stop - items.start) * step
            sums[items] = blocks[:, ::-1].cumsum(axis=1)[:, ::-1][np.divmod(starts, window)]
            later = blocks.cumsum(axis=1, out=blocks).reshape(-1)[starts + window - 1]
            sums[items] += later * (starts % window > 0)
        return sums


class _DecayedPart(SelectedPart):
    def __init__(self, decay: float, ddof: int, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._decay, self._ddof, self.is_weighted = decay, ddof, True

    def tile(self, which: Which, site: Site, sizes: Sizes) -> Tile:
        tile, xp, n = self.selected(which, site.xp, sizes), site.xp, self.item_shape[0]
        if not tile.is_weighted:
            tile = tile._replace(weights=xp.ones(tile.data.shape[:2]))
        _, pairs, _, shares = partials.weigh(tile.row_weights(slice(0, n)), self._decay)
        divisors = (1 - self._ddof) + self._ddof * pairs
        findings = Findings([(divisors <= 0, Status.TOO_FEW_ROWS)])
        return tile._replace(weights=shares, divisors=divisors, findings=findings)


class Expanding(OneTable):
    is_ragged = True
    _decay = 1.0

    def __init__(self, X: Any, min_periods: Any) -> None:
        super().__init__(X, _BESIDE_DATES)
        self._first = _check_length(min_periods, "min_periods", len(self.table)) - 1
        self.shape = (len(self.table) - self._first,)
        self._set_lengths(np.arange(self._first + 1, len(self.table) + 1))

    def index(self) -> Array:
        return _last_rows(self, self._first, 1)

    def rows_at(self, items: Items, positions: slice, xp: Namespace) -> Array:
        places = xp.arange(positions.start, positions.stop)
        return places * (places <= numbered(items, xp)[:, None] + self._first)

    def parts(self, options: Options) -> Iterable[Part]:
        per_row = _NUMBERING if self._decay == 1 else _WEIGHING
        if len(self.table) >= self.n_features and not _is_small(self, per_row):
            return [ScannedPart(self, options, skipped=self._first, decay=self._decay)]
        # The job is small, or every item is wide and far cheaper through its Gram matrix.
        if self._decay == 1:
            return self.row_parts()
        return self._selected_parts(functools.partial(_DecayedPart, self._decay, options.ddof))

    def _sum_weights(self, term: Callable[[Array], Array]) -> Array:
        return move(term(self.weights), np).cumsum(dtype=np.float64)[self._first :]


class Ewm(Expanding):
    def __init__(self, X: Any, halflife: Any, min_periods: Any) -> None:
        super().__init__(X, min_periods)
        if not isinstance(halflife, numbers.Real) or isinstance(halflife, bool | np.timedelta64):
            raise TypeError(f"halflife must be a number of rows, not {halflife!r}.")
        if not 0 < float(halflife) < math.inf:
            raise ValueError(f"halflife must be positive and finite, not {halflife}.")
        self._decay = 0.5 ** (1 / float(halflife))

    def signature(self) -> Hashable:
        # The effective number of rows depends on every weight.
        own = None if self.weights is not None else super().signature()
        return own and (own, self._decay)

    def effective_samples(self) -> Array:
        """Return the number of equal rows that would give as steady an estimate."""

        def decayed_sums(decay: float) -> Array:
            sums = (
                np.ones(len(self.table))
                if self.weights is None
                else move(self.weights, np).astype(float)
            )
            distance = 1
            while distance < len(sums) and decay**distance:
                sums[distance:] += decay**distance * sums[:-distance]
                distance *= 2
            return sums[self._first :]

        squares = decayed_sums(self._decay**2)
        return decayed_sums(self._decay) ** 2 / np.where(squares > 0, squares, np.inf)


def rolling(X: Any, window: int, step: int = 1) -> Batch:
    """Make a batch of a table's whole windows: item i is rows i * step to i * step + window - 1.

    A window costs O(p^2) whatever its length, and a row leaves no trace in windows that do not
    hold it. The result's `index` holds each window's last row: its number, or a frame's label.

    Examples
    --------
    >>> import batchpca as bp
    >>> result = bp.pca(bp.rolling([[0.0], [2.0], [6.0], [6.5]], 2))
    >>> result.index, result.total_variance
    (array([1, 2, 3]), array([2.   , 8.   , 0.125]))
    """
    return Rolling(X, window, step)


def expanding(X: Any, min_periods: int) -> Batch:
    """Make a batch of a table's first m rows, for every m from `min_periods` on.

    The result's `index` holds each item's last row, as for `rolling`.

    Examples
    --------
    >>> import batchpca as bp
    >>> bp.pca(bp.expanding([[0.0], [2.0], [4.0]], 2)).total_variance
    array([2., 4.])
    """
    return Expanding(X, min_periods)


def ewm(X: Any, halflife: float, min_periods: int) -> Batch:
    """Make a batch like `expanding`, in which a row's weight halves every `halflife` rows.

    The covariances are those of pandas' `X.ewm(halflife=halflife).cov()`, and with `ddof=0`
    those of its `bias=True`.

    Examples
    --------
    >>> import batchpca as bp
    >>> bp.pca(bp.ewm([[0.0], [3.0]], halflife=1, min_periods=2)).mean
    array([[2.]])
    """
    return Ewm(X, halflife, min_periods)
