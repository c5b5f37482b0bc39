"""The moments of moving windows, in array operations."""

import numpy as np

from batchpca.arrays import Array, namespace
from batchpca.numerics import partials
from batchpca.numerics.linalg import LinearAlgebra
from batchpca.numerics.tile import Tile
from batchpca_kernels.records import Partials, Scan, Stretch


def pieces(stretch: Stretch, starts: Array, length: int, decay: float) -> Partials:
    """Return the moments of `length` rows from each of `starts`, as far as `stretch` has them."""
    xp = namespace(stretch.rows)
    places = starts.reshape(-1, 1) - stretch.first + xp.arange(max(length, 1))
    is_there = (places >= 0) & (places < len(stretch.rows)) & (length > 0)
    places = places * is_there
    frequencies = stretch.weights[places] * is_there if stretch.weights.size else is_there
    low = stretch.low[places] if stretch.low.size else None
    rows, frequencies = stretch.rows[places], frequencies.astype(np.float64)
    flat = partials.of_rows(rows, low, frequencies, starts.reshape(-1), decay)
    return Partials._make([array.reshape(starts.shape + array.shape[1:]) for array in flat])


def neighbouring_pieces(
    stretch: Stretch, count: int, decay: float, linalg: LinearAlgebra
) -> Partials:
    """Return the moments of `count` equally long parts of `stretch`."""
    xp, (n, p) = namespace(stretch.rows), stretch.rows.shape
    m = n // count
    rows, starts = stretch.rows.reshape(count, m, p), stretch.first + m * xp.arange(count)
    if xp is np and decay == 1 and not stretch.low.size and not stretch.weights.size:
        weight, high = np.full(count, float(m)), rows[:, 0].astype(np.float64)
        tile = Tile(rows, weight[:1], None, None)
        _, mean, matrix = linalg.scatter(tile, rows[:, :1], slice(0, m))
        found = Partials(weight, 1 - 1 / weight, starts + (m - 1.0), high, mean, matrix / m)
        # A sum of squares can overflow where their mean does not.
        if len(lost := np.flatnonzero(np.isinf(matrix.trace(0, 1, 2)))):
            again = partials.of_rows(rows[lost], None, np.ones((1, m)), starts[lost], 1.0)
            partials.assign(found, lost, again)
        return found
    low = stretch.low.reshape(rows.shape) if stretch.low.size else None
    frequencies = stretch.weights.reshape(count, m) if stretch.weights.size else xp.ones((1, m))
    return partials.of_rows(rows, low, frequencies, starts, decay)


def scan(job: Scan, heads: Stretch, tails: Stretch, seeds: Partials) -> Partials:
    xp, step = namespace(tails.rows), job.step
    first_run = job.first // job.run
    runs = xp.arange(first_run, (job.first + job.size - 1) // job.run + 1)[:, None]
    starts = (runs * job.run + xp.arange(job.run)) * step

    windows = pieces(tails, starts + job.reach - step, step, job.decay)
    lead = job.reach - job.skip
    leading = pieces(tails, starts[:, 0] + job.skip, lead, job.decay)
    if seeds.weight.size:
        leading = partials.merge(seeds, leading, job.decay)
    partials.assign(windows, np.s_[:, 0], leading)
    windows = partials.accumulate(windows, job.decay)
    if heads.rows.size:
        backwards = partials.accumulate(pieces(heads, starts[:, ::-1], step, 1.0))
        windows = partials.merge(partials.select(backwards, np.s_[:, ::-1]), windows)
    wanted = slice(job.first - first_run * job.run, job.first - first_run * job.run + job.size)
    return Partials._make([array.reshape(-1, *array.shape[2:])[wanted] for array in windows])
