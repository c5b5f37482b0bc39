"""The two passes over a batch: all items quickly, and then with care those that were flagged.

Nothing in the first pass waits for a device, so a batch of ordinary items is asked about once.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from batchpca.arrays import Array, Items, move, namespace
from batchpca.backends.protocol import Backend, Engine, Job
from batchpca.outputs import Outputs, Window, blank_invalid

Fill: TypeAlias = Callable[[Job, Engine, Array, Items, Window], None]
"""Fills a window from some items' data. In the first pass, any status is only a flag."""

# Up to here, copying a device's flags is quicker than a launch that looks through them.
_FEW_FLAGS = 2**16


def run_passes(backend: Backend, jobs: Sequence[Job], outputs: Outputs, fill: Fill) -> None:
    for job in jobs:
        _first_pass(job, backend.engine(job), outputs, fill)
    status = outputs.arrays["status"]
    if len(status) > _FEW_FLAGS and not status.any():
        return
    flags = move(status, np)
    if not np.count_nonzero(flags):
        return
    for job in jobs:
        if flags[job.part.items(slice(None))].any():
            job.is_second_pass = True
            _second_pass(job, backend.engine(job), outputs, fill, flags)
    outputs.has_invalid = bool(status.any())


def _first_pass(job: Job, engine: Engine, outputs: Outputs, fill: Fill) -> None:
    def work(span: slice) -> None:
        items = job.part.items(span)
        window = outputs.open(items, span.stop - span.start, engine.xp)
        fill(job, engine, move(job.part.read(span), engine.xp), items, window)
        outputs.close(items, window, engine)

    engine.for_each_tile(work)


def _second_pass(job: Job, engine: Engine, outputs: Outputs, fill: Fill, flags: Array) -> None:
    part, step = job.part, max(1, engine.redone_entries // max(1, job.size))

    def work(span: slice) -> None:
        flagged = np.flatnonzero(flags[part.items(span)])
        if not len(flagged):
            return
        tile = part.read(span)
        for start in range(0, len(flagged), step):
            some = flagged[start : start + step]
            # A slice copies nothing, and one item may be all of a large input.
            is_run = some[-1] - some[0] < len(some)
            data = tile[slice(some[0], some[-1] + 1) if is_run else move(some, namespace(tile))]
            items = some + span.start if part.places is None else part.places[span][some]
            window = outputs.open(items, len(some), engine.xp)
            fill(job, engine, move(data, engine.xp), items, window)
            blank_invalid(window)
            outputs.close(items, window, engine)

    engine.for_each_tile(work)
