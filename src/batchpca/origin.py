"""Where a caller's array came from, which is where work is ordered and results go."""

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from batchpca import foreign
from batchpca.arrays import Array, namespace
from batchpca.frames import EVERY_COLUMN, Heading, Names, Wanted, read_frame
from batchpca.inputs import as_real_array, as_real_arrays
from batchpca.libraries import may_be_frame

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
    heading: Heading | None = None
    """That of a data frame."""

    @property
    def names(self) -> Names | None:
        return self.heading.names if self.heading else None

    @property
    def rows(self) -> Any:
        """A frame's labels for its rows, or None."""
        return self.heading.rows if self.heading else None

    def without_rows(self) -> "Origin":
        if self.heading is None:
            return self
        return self._replace(heading=self.heading._replace(rows=None, labels=None))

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
        if self.device is not None and self.kind not in (None, "torch"):
            sys.modules["cupy"].cuda.get_current_stream().synchronize()

    def export(self, array: Array) -> Any:
        """Return a result as the caller's kind of array."""
        if self.kind is None:
            return array
        if self.device is None:
            return foreign.exported_from_host(array, self.kind)
        return foreign.exported(array, self.kind, self.numba_stream)


_HOST = Origin()


def origin_of(value: Any, array: Array) -> Origin:
    """Return the origin of a caller's `value`, of which `array` is our view."""
    if namespace(array) is np:
        while isinstance(value, list | tuple) and value:
            value = value[0]
        return _HOST if value is array else Origin(kind=foreign.host_kind_of(value))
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


def read_array(value: Any, name: str, wanted: Wanted = EVERY_COLUMN) -> tuple[Array, Origin]:
    """Return a caller's array, or the `wanted` columns of a frame, and its origin."""
    if type(value) is np.ndarray:
        return as_real_array(value, name), _HOST
    if read := read_frame(value, name, wanted):
        return read[0], Origin(heading=read[1])
    array = as_real_array(value, name)
    return array, origin_of(value, array)


def read_tables(
    values: Sequence[Any], name: str, names: Names | None = None
) -> tuple[list[Array], Origin, dict[int, Heading]]:
    """Return a list of tables, their origin, and the headings of those that are frames.

    A frame gives the columns with these `names`, or else must have those of the first frame.
    """
    tables, headings, wanted = list(values), {}, Wanted(names)
    if set(map(type, values)) != {np.ndarray}:
        for i, value in enumerate(values):
            if may_be_frame(value) and (read := read_frame(value, f"{name}[{i}]", wanted)):
                tables[i], headings[i] = read
                if wanted.names is None:
                    wanted = Wanted(read[1].names, allows_others=False)
    tables = as_real_arrays(tables, name, 2, "a table, (n, p)")
    origin = origin_of(values[0], tables[0])
    if headings:
        origin = origin._replace(heading=next(iter(headings.values()))).without_rows()
    return tables, origin, headings
