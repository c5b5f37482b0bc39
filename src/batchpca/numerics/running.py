"""The moments of moving windows, in array operations."""

import numpy as np

from batchpca.arrays import Array, namespace
from batchpca.numerics import partials
from batchpca_kernels.records import Partials, Scan, Stretch


def pieces(stretch: Stretch, starts: Array, length: int, decay: float) -> Partials:
    """Return the moments of `length` rows from each of `starts`, as far as `stretch` has them."""
    xp = namespace(stretch.rows)
    places = starts.reshape(-1, 1) - stretch.first + xp.arange(max(length, 1))
    is_there = (places >= 0) & (places < len(stretch.rows)) & (length > 0)
    places = places * is_there
    frequencies = stretch.weights[places] * is_there if stretch.weights.size else is_there
    low = stretch.low[places] if stretch.low.size else None
    flat = partials.of_rows(
        stretch.rows[places], low, frequencies.astype(np.float64), starts.reshape(-1), decay
    )
    return Partials._make([array.reshape(starts.shape + array.shape[1:]) for array in flat])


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
