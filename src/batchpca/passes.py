"""The two passes over a batch: all items quickly, and then with care those that were flagged.

Nothing in the first pass waits for a device, so a batch of ordinary items is asked about once.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

import numpy as np

from batchpca import progress, threads
from batchpca.arrays import Array, Items, move, namespace
from batchpca.backends.dispatch import Dispatcher
from batchpca.backends.protocol import Backend, Engine, Job
from batchpca.batches.base import Part
from batchpca.numerics.tile import Which
from batchpca.outputs import Layout, Outputs, Window, blank_invalid

Setup = TypeVar("Setup")

# Up to here, copying a device's flags is quicker than a launch that looks through them.
_FEW_FLAGS = 2**16
_SECONDS_WORTH_WATCHING = 0.2


def run_job(backend: Backend, sample: Array, seconds: float, work: Callable[[], None]) -> None:
    """Run `work`, which would take NumPy about `seconds`, so that Ctrl-C stops it promptly."""
    if seconds < _SECONDS_WORTH_WATCHING:
        work()
    else:
        progress.interruptibly(backend.carried(work, sample))


class Passes(ABC, Generic[Setup]):
    """A computation on each item. It holds no data, and serves every batch of one signature."""

    def __init__(self, layout: Layout, backend: Any) -> None:
        self._layout, self._backend = layout, backend
        self._dispatcher: Dispatcher | None = None
        self._one_tile: tuple[slice, Setup] | None = None
        """The span and the setup of a tile that holds every item."""

    @abstractmethod
    def _job(self, part: Part) -> Job: ...

    @abstractmethod
    def _set_up(self, job: Job, items: Items) -> Setup:
        """Return what some of the batch's items need, whatever their numbers are."""

    @abstractmethod
    def _fill(
        self, job: Job, engine: Engine, part: Part, which: Which, setup: Setup, window: Window
    ) -> None:
        """Fill a window for some items of a part. In the first pass, any status is only a flag."""

    def _run(self, sample: Array, some_parts: Iterable[Part]) -> Outputs:
        parts = list(some_parts)
        if (dispatcher := self._dispatcher) is None:
            dispatcher = self._dispatcher = Dispatcher([self._job(part) for part in parts])
        backend = dispatcher.choose(self._backend, sample)
        outputs = Outputs(namespace(sample), self._layout, backend.name)
        pairs = list(zip(dispatcher.jobs, parts, strict=True))
        # Between tiles Python sees an interrupt by itself; a long item would keep it waiting.
        if dispatcher.item_seconds < _SECONDS_WORTH_WATCHING:
            self._run_passes(backend, sample, pairs, outputs)
        else:
            work = functools.partial(self._run_passes, backend, sample, pairs, outputs)
            run_job(backend, sample, dispatcher.item_seconds, work)
        return outputs

    def _run_passes(
        self, backend: Backend, sample: Array, pairs: list[tuple[Job, Part]], outputs: Outputs
    ) -> None:
        for job, part in pairs:
            engine = backend.engine(job, sample)
            if engine.is_one_call and outputs.home is np and (one_tile := self._one_tile):
                threads.quietly(self._fill, job, engine, part, *one_tile, outputs.arrays)
            else:
                self._first_pass(job, engine, part, outputs)
        status = outputs.arrays["status"]
        if len(status) > _FEW_FLAGS and not status.any():
            return
        flags = status if outputs.home is np else move(status, np)
        if not np.count_nonzero(flags):
            return
        for job, part in pairs:
            if flags[part.items(slice(None))].any():
                again = job.second_pass
                self._second_pass(again, backend.engine(again, sample), part, outputs, flags)
        outputs.has_invalid = bool(status.any())

    def _first_pass(self, job: Job, engine: Engine, part: Part, outputs: Outputs) -> None:
        def work(span: slice) -> None:
            items, count = part.items(span), span.stop - span.start
            if count == self._layout.count and part.places is None:
                self._one_tile = self._one_tile or (span, self._set_up(job, items))
                setup = self._one_tile[1]
            else:
                setup = self._set_up(job, items)
            window = outputs.open(items, count, engine.xp)
            self._fill(job, engine, part, span, setup, window)
            outputs.close(items, window, engine)

        part.prepare(engine)
        engine.for_each_tile(work)

    def _second_pass(
        self, job: Job, engine: Engine, part: Part, outputs: Outputs, flags: Array
    ) -> None:
        step = max(1, engine.redone_entries // max(1, job.size))

        def work(span: slice) -> None:
            flagged = span.start + flags[part.items(span)].nonzero()[0]
            for start in range(0, len(flagged), step):
                which = flagged[start : start + step]
                items = part.items(which)
                window = outputs.open(items, len(which), engine.xp)
                self._fill(job, engine, part, which, self._set_up(job, items), window)
                blank_invalid(window)
                outputs.close(items, window, engine)

        part.prepare(engine)
        engine.for_each_tile(work)
