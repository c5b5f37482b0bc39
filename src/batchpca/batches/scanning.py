"""Windows whose moments are merged from those of their parts; `records.Scan` has the layout."""

import functools

import numpy as np

from batchpca import threads
from batchpca.arrays import Array, Namespace, move, namespace, put
from batchpca.batches.base import Findings, Part, Site, Sizes
from batchpca.batches.one_table import OneTable
from batchpca.numerics import partials, running
from batchpca.numerics.moments import difference, may_hide_digits, nearby_floats
from batchpca.numerics.tile import DEVICE_BLOCK_ELEMENTS, Options, Tile, Which
from batchpca.precision import natural_dtype
from batchpca.status import Status
from batchpca_kernels.limits import SAFE_SMALLEST
from batchpca_kernels.records import Partials, Scan, Stretch

_SHORTEST_RUN, _LONGEST_RUN = 32, 256
_RUN_ENTRIES = 2**16
_LARGE_ORDER = 128
_MOST_SEED_ENTRIES = 2**21
_BLOCK_ELEMENTS = 2**17
_SAMPLED_ROWS = 1024
_ORDINARY_EXPONENT = 100


def _run_length(items_per_window: int, n_items: int, p: int) -> int:
    """Return how many windows share a pivot: about a tile of them, unless the seeds need more."""
    run = max(min(_RUN_ENTRIES // p**2, _LONGEST_RUN), n_items * p**2 // _MOST_SEED_ENTRIES)
    # A tile of large matrices is short, and sums its whole run.
    shortest = _SHORTEST_RUN if p <= _LARGE_ORDER else _SHORTEST_RUN // 4
    run = min(max(run, shortest), items_per_window)
    return run - run % shortest or run


def _column_units(table: Array) -> Array:
    """Return a power of two near each column's usual size, or None if all are ordinary."""
    sample = abs(move(table[:: max(1, len(table) // _SAMPLED_ROWS)], np).astype(np.float64))
    is_sized = np.isfinite(sample) & (sample > 0)
    exponents = np.sort(np.where(is_sized, np.frexp(sample)[1], np.inf), axis=0)
    usual = exponents[is_sized.sum(axis=0) // 2, np.arange(table.shape[1])]
    usual = np.where(np.isfinite(usual) & (abs(usual) > _ORDINARY_EXPONENT), usual, 0)
    return 2.0 ** np.clip(usual, -1000, 1000) if usual.any() else None


class ScannedPart(Part):
    """Rolling windows or, without a `window`, all rows so far after `skipped` items."""

    has_rows = False

    def __init__(
        self,
        batch: OneTable,
        options: Options,
        window: int = 0,
        step: int = 1,
        skipped: int = 0,
        decay: float = 1.0,
    ) -> None:
        (n, p), self._batch, self._options = batch.table.shape, batch, options
        super().__init__(batch.shape[0], (p, p), False)
        self._window, self._skipped = window, skipped
        self.merges = step * (2 if window else 1)
        self.granule = run = _run_length(window // step or _LONGEST_RUN + n, batch.shape[0], p)
        self._runs = range(skipped // run, (skipped + batch.shape[0] - 1) // run + 1)
        self._scan = Scan(0, 0, run, step, window - window % (run * step), window or 1, decay)
        has_seeds = self._scan.skip > run * step if window else self._runs.stop > 1
        self.sums_blocks = has_seeds and decay == 1 and batch.weights is None
        # A correlation exists also where the variances are beyond float64.
        is_scaled = options.standardize and batch.dtype.kind == "f" and batch.dtype.itemsize >= 8
        self._units = _column_units(batch.table) if is_scaled else None
        self._seeds: dict[Namespace, Partials] = {}

    @property
    def input_entries(self) -> float:
        return self.merges * self.item_shape[0]

    def _stretch(self, start: int, stop: int, xp: Namespace) -> Stretch:
        batch = self._batch
        rows, low = move(batch.table[start:stop], xp), xp.empty((0, 0))
        if self._units is not None:
            rows = rows / move(self._units, xp)
        if may_hide_digits(rows):
            rounded = nearby_floats(rows)
            rows, low = rounded, difference(rows, rounded)
        weights = xp.empty(0) if batch.weights is None else move(batch.weights[start:stop], xp)
        rows = rows.astype(natural_dtype(rows.dtype), copy=False)
        if weights.size:
            weights = xp.maximum(weights.astype(np.float64), partials.LIGHTEST) * (weights > 0)
        return Stretch(rows, low, weights.astype(np.float64, copy=False), start)

    def prepare(self, site: Site) -> None:
        if site.xp not in self._seeds:
            with np.errstate(all="ignore"):
                self._seeds[site.xp] = self._find_seeds(site)

    def _find_seeds(self, site: Site) -> Partials:
        """Return a seed for each run from the first that has items, or none at all."""
        scan, runs = self._scan, self._runs
        length = scan.run * scan.step
        # A seed is made of whole runs' rows. Those that all seeds share are one piece.
        if not self._window:
            stop = (runs.stop - 1) * length
            pieces = self._pieces(site, 0, 0, runs.start * length, stop)
            return partials.select(
                partials.accumulate(partials.select(pieces, None), scan.decay), 0
            )
        # A run's own rows are its head, and the seed follows that.
        count, last = len(runs), scan.skip // length
        stop = (count - 1 + last) * length
        if last == 1:
            return self._pieces(site, 0, 0, 0, 0)
        if count >= last:
            return partials.slide(self._pieces(site, length, length, 2 * length, stop), last - 1)
        return partials.slide(
            self._pieces(site, length, count * length, last * length, stop), count
        )

    def _pieces(self, site: Site, start: int, begin: int, end: int, stop: int) -> Partials:
        """Return the moments of each run's rows from `start` to `stop`.

        The rows from `begin` to `end` count as one run.
        """
        xp, p, length = site.xp, self.item_shape[0], self._scan.run * self._scan.step
        before, after = (begin - start) // length, (stop - end) // length
        pieces = partials.nothing(xp.empty(0), (before + after + (stop > start),), p)
        self._fill(partials.select(pieces, slice(before)), start, length, site)
        self._fill(partials.select(pieces, slice(before, before + 1)), begin, end - begin, site)
        self._fill(partials.select(pieces, slice(before + 1, None)), end, length, site)
        return pieces

    def _fill(self, pieces: Partials, start: int, length: int, site: Site) -> None:
        """Store the moments of neighbouring stretches of `length` rows, a long one in parts."""
        xp, p, decay = site.xp, self.item_shape[0], self._scan.decay
        if not length or not len(pieces.weight):
            return
        elements = _BLOCK_ELEMENTS if xp is np else DEVICE_BLOCK_ELEMENTS
        most = max(elements // p, p)

        def fill(span: slice) -> None:
            count, first = span.stop - span.start, start + span.start * length
            for done in range(0, length, most):
                size = min(most, length - done)
                rows = self._stretch(first + done, first + (count - 1) * length + done + size, xp)
                found = running.neighbouring_pieces(rows, count, decay, site.linalg)
                if done:
                    found = partials.merge(partials.select(pieces, span), found, decay)
                partials.assign(pieces, span, found)

        step = max(1, elements // (p * max(length, p)))
        on_host = xp is np and namespace(self._batch.table) is np
        workers = threads.get_num_threads() if on_host else 1
        threads.for_each_span(fill, len(pieces.weight), step, workers)

    def tile(self, which: Which, site: Site, sizes: Sizes) -> Tile:
        xp, is_span = site.xp, isinstance(which, slice)
        start, stop = (which.start, which.stop) if is_span else (int(which[0]), int(which[-1]) + 1)
        scan = self._scan._replace(first=start + self._skipped, size=stop - start)
        last, length = scan.first + scan.size - 1, scan.run * scan.step
        runs = slice(scan.first // scan.run, last // scan.run + 1)
        heads = (scan.first * scan.step, runs.stop * length) if self._window else (0, 0)
        tails = runs.start * length + scan.skip, last * scan.step + scan.reach
        # A stretch must not be empty, or it would stand for none at all.
        tails = min(tails[0], tails[1] - 1), tails[1]
        own = slice(runs.start - self._runs.start, runs.stop - self._runs.start)
        seeds = partials.select(self._seeds[xp], own)
        found = site.scan(scan, self._stretch(*heads, xp), self._stretch(*tails, xp), seeds)
        if not is_span:
            found = partials.select(found._replace(last=found.weight), move(which - start, xp))

        matrices, (center, _, ddof) = found.matrix, self._options
        if not center:
            mean = found.high + found.low
            matrices += mean[:, :, None] * mean[:, None, :]
        divisors = found.pairs if ddof == 1 else (1 - ddof) + ddof * found.pairs
        faults = [] if is_span else self._diagnose(which, matrices, divisors)
        findings = Findings(faults, (found.high, found.low))
        if self._units is not None:
            units = move(self._units, xp)
            findings = Findings(faults, (found.high * units, found.low * units), units)
        return Tile(matrices, None, divisors, sizes.ranks, findings=findings)

    def _diagnose(
        self, items: Array, matrices: Array, divisors: Array
    ) -> list[tuple[Array, Status]]:
        """Return what the solver cannot tell from the matrices, and clear away vanished columns."""
        xp, scan = namespace(matrices), self._scan
        ends = (items + self._skipped) * scan.step + scan.reach
        starts = ends - self._window if self._window else 0
        broken = np.searchsorted(self._broken_rows, ends) > np.searchsorted(
            self._broken_rows, starts
        )
        faults = [
            (move(broken, xp), Status.NOT_FINITE),
            (divisors <= 0, Status.TOO_FEW_ROWS),
            (~xp.isfinite(matrices).all(axis=(1, 2)), Status.OUT_OF_RANGE),
        ]
        variances = matrices.diagonal(0, 1, 2)
        if self._options.standardize and scan.decay < 1:
            # What is left of a column that has been constant for a thousand half-lives.
            vanished = variances < SAFE_SMALLEST
            put(matrices, 0, vanished[:, :, None] | vanished[:, None, :])
        elif self._options.standardize:
            lost = (variances > 0) & (variances < np.finfo(float).tiny)
            faults.append((lost.any(axis=1), Status.OUT_OF_RANGE))
        return faults

    @functools.cached_property
    def _broken_rows(self) -> Array:
        """The rows that count, and hold NaN or infinity."""
        table, weights = self._batch.table, self._batch.weights
        xp, step, found = namespace(table), max(1, _BLOCK_ELEMENTS // table.shape[1]), []
        for start in range(0, len(table), step):
            broken = ~xp.isfinite(table[start : start + step]).all(axis=1)
            if weights is not None:
                broken &= weights[start : start + step] > 0
            found.append(start + np.flatnonzero(move(broken, np)))
        return np.concatenate(found)
