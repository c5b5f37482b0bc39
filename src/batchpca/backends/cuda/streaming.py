"""Tiles from the host, on two streams, so that one is copied while the other is computed."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, TypeAlias

from batchpca import threads
from batchpca.arrays import Array, Namespace

Store: TypeAlias = Callable[[dict[str, Array]], None]


@functools.cache
def _streams(cupy: Namespace, device: int) -> tuple[Any, Any]:
    """They stay, because CuPy's pool reuses memory only on the stream that had it."""
    return cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)


class Pipeline:
    def __init__(self, cupy: Namespace) -> None:
        self._cupy = cupy
        self._uploaded: Any = None
        self._queued: list[tuple[dict[str, Array], Store]] = []

    def upload(self, block: Array) -> Array:
        """Copy a block of a table. The host stays just one block ahead, so little is pinned."""
        if self._uploaded:
            self._uploaded.synchronize()
        array = self._cupy.asarray(block)
        self._uploaded = self._cupy.cuda.get_current_stream().record()
        return array

    def download(self, arrays: dict[str, Array], store: Store) -> None:
        """Queue copies to the host behind the current tile, for `store` to get later."""
        pinned = importlib.import_module("cupyx").empty_pinned
        copies = {
            name: array.get(out=pinned(array.shape, array.dtype), blocking=False)
            for name, array in arrays.items()
        }
        self._queued.append((copies, store))

    def run(self, work: Callable[[slice], None], count: int, step: int) -> None:
        cuda = self._cupy.cuda
        streams = [cuda.get_current_stream()]
        if count > step:
            ready, streams = (
                streams[0].record(),
                list(_streams(self._cupy, cuda.runtime.getDevice())),
            )
            for stream in streams:
                stream.wait_event(ready)
        in_flight: list[tuple[Any, list[tuple[dict[str, Array], Store]]]] = []

        def land() -> None:
            stream, downloads = in_flight.pop(0)
            if downloads:
                stream.synchronize()
            for copies, store in downloads:
                store(copies)

        def queue(span: slice) -> None:
            stream, self._queued = streams[span.start // step % 2], []
            in_flight.append((stream, self._queued))
            with stream:
                work(span)
            if len(in_flight) > 1:
                land()

        try:
            threads.for_each_span(queue, count, step)
            while in_flight:
                land()
        finally:
            # After an error, no copy may still be writing to pinned memory that is given back.
            for stream, _ in in_flight:
                stream.synchronize()
