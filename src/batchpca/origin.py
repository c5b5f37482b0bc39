"""Where a caller's array came from, which is where work is ordered and results go."""

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from batchpca import foreign
from batchpca.arrays import Array, namespace

_ADVICE = (
    "The GPU ran out of memory. Pass the data as a host array, which goes through the GPU in "
    "tiles, and gives results on the host; keep fewer components; free memory that CuPy, torch or "
    'JAX hold; or, if one item alone is too large, pass backend="cpu".'
)


class _ExplainingMemory:
    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        cupy = error and sys.modules.get("cupy")
        if cupy and isinstance(error, cupy.cuda.memory.OutOfMemoryError):
            raise MemoryError(f"{_ADVICE} CuPy says: {error}") from error


_EXPLAINING_MEMORY = _ExplainingMemory()


class _ForeignStream(NamedTuple):
    pointer: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.pointer


class Origin(NamedTuple):
    device: int | None = None
    """None for the host."""
    kind: foreign.Kind | None = None
    """None for NumPy and CuPy."""
    stream: int | None = None
    """None for the current stream of torch or of CuPy."""
    numba_stream: Any = None

    def working(self) -> contextlib.AbstractContextManager[None]:
        """Make the caller's device and stream CuPy's current ones."""
        return _EXPLAINING_MEMORY if self.device is None else self._on_device()

    @contextlib.contextmanager
    def _on_device(self) -> Iterator[None]:
        cuda, pointer = sys.modules["cupy"].cuda, self.stream
        if self.kind == "torch":
            pointer = importlib.import_module("torch").cuda.current_stream(self.device).cuda_stream
        with _EXPLAINING_MEMORY, cuda.Device(self.device):
            if pointer is None or pointer == cuda.get_current_stream().ptr:
                yield
            else:
                with cuda.Stream.from_external(_ForeignStream(pointer)):
                    yield

    def lasting(self) -> "Origin":
        """Return the origin without a caller's stream, which may not last."""
        return self._replace(stream=None, numba_stream=None)

    def finish_reading(self) -> None:
        """Wait, where the caller's library could reuse its array's memory under our kernels."""
        if self.kind not in (None, "torch"):
            sys.modules["cupy"].cuda.get_current_stream().synchronize()

    def export(self, array: Array) -> Any:
        """Return a result as the caller's kind of array."""
        return array if self.kind is None else foreign.exported(array, self.kind, self.numba_stream)


_HOST = Origin()


def origin_of(value: Any, array: Array) -> Origin:
    """Return the origin of a caller's `value`, of which `array` is our view."""
    if namespace(array) is np:
        return _HOST
    if value is None or value is array:
        return Origin(array.device.id)
    kind = foreign.kind_of(value)
    return Origin(
        array.device.id, kind, foreign.stream_of(value), value.stream if kind == "numba" else None
    )


def on_current_stream(work: Callable[[], None]) -> Callable[[], None]:
    """Return `work` bound to this thread's device and stream."""
    cuda = sys.modules["cupy"].cuda
    origin = Origin(cuda.runtime.getDevice(), None, cuda.get_current_stream().ptr)

    def bound() -> None:
        with origin.working():
            work()

    return bound
