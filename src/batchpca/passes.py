"""The two passes over a batch: all items quickly, and then with care those that were flagged.

Nothing in the first pass waits for a device, so a batch of ordinary items is asked about once.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from batchpca import progress
from batchpca.arrays import Array, Items, move
from batchpca.backends.protocol import Backend, Engine, Job
from batchpca.numerics.tile import Which
from batchpca.outputs import Outputs, Window, blank_invalid

Fill: TypeAlias = Callable[[Job, Engine, Which, Items, Window], None]
"""Fills a window for some items of a part, and of the batch. In the first pass, any status is only
a flag."""

# Up to here, copying a device's flags is quicker than a launch that looks through them.
_FEW_FLAGS = 2**16
_SECONDS_WORTH_WATCHING = 0.2


def run_job(backend: Backend, seconds: float, work: Callable[[], None]) -> None:
    """Run `work`, which would take NumPy about `seconds`, so that Ctrl-C stops it promptly."""
    if seconds < _SECONDS_WORTH_WATCHING:
        work()
    else:
        progress.interruptibly(backend.carried(work))


def run_passes(backend: Backend, jobs: Sequence[Job], outputs: Outputs, fill: Fill) -> None:
    # Between tiles Python sees an interrupt by itself; a long item would keep it waiting.
    for job in jobs:
        if job.seconds >= _SECONDS_WORTH_WATCHING * max(1, job.part.n_items):
            return run_job(backend, job.seconds, lambda: _run_passes(backend, jobs, outputs, fill))
    _run_passes(backend, jobs, outputs, fill)


def _run_passes(backend: Backend, jobs: Sequence[Job], outputs: Outputs, fill: Fill) -> None:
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
        fill(job, engine, span, items, window)
        outputs.close(items, window, engine)

    job.part.prepare(engine)
    engine.for_each_tile(work)


def _second_pass(job: Job, engine: Engine, outputs: Outputs, fill: Fill, flags: Array) -> None:
    part, step = job.part, max(1, engine.redone_entries // max(1, job.size))

    def work(span: slice) -> None:
        flagged = span.start + np.flatnonzero(flags[part.items(span)])
        for start in range(0, len(flagged), step):
            which = flagged[start : start + step]
            items = part.items(which)
            window = outputs.open(items, len(which), engine.xp)
            fill(job, engine, which, items, window)
            blank_invalid(window)
            outputs.close(items, window, engine)

    job.part.prepare(engine)
    engine.for_each_tile(work)
