"""numba's CUDA simulator, with a stricter and quicker way to run a block's threads.

Each thread runs alone from one barrier to the next, and the order of the threads changes, so a
missing barrier gives a wrong result rather than a rare one. Shared memory starts as NaN. Shuffles,
which the simulator lacks, are built on its barriers.
"""

import contextlib
import contextvars
import itertools
import sys
import threading

import numpy as np
from greenlet import getcurrent, greenlet
from numba.cuda.simulator import kernel, kernelapi

from batchpca_kernels.cuda import runtime

launches = []
"""Each kernel that a test has run, with its signature and its grid."""
_THREADS = [kernelapi.Dim3(i, 0, 0) for i in range(1024)]
_is_reversed = itertools.cycle([False, True, True])


class Block:
    """Takes the place of the simulator's `BlockManager`."""

    def __init__(self, function, grid, block, debug):
        self.function, self.size = function, block[0]

    def run(self, place, *args):
        # The simulator reads these from the current thread.
        current, args = threading.current_thread(), _unwrapped(args)
        current.blockIdx, current.block = kernelapi.Dim3(*place), self
        current.syncthreads, current.syncthreads_or = self.barrier, self.any
        threads = {i: greenlet(lambda: self.function(*args)) for i in range(self.size)}
        if next(_is_reversed):
            threads = dict(reversed(threads.items()))
        while True:
            stops, self.offered = set(), [None] * self.size
            for i, thread in threads.items():
                current.threadIdx = _THREADS[i]
                stops.add(thread.switch() if thread else self._start(thread))
            assert len(stops) == 1, f"the threads of a block part at the barriers in lines {stops}"
            if stops == {None}:
                break

    def _start(self, thread):
        # A GPU divides by zero in silence, and NumPy's scalars do not.
        thread.gr_context = _QUIET.copy()
        return thread.switch()

    def barrier(self):
        getcurrent().parent.switch(sys._getframe(2).f_lineno)

    def exchange(self, value, pick):
        me = threading.current_thread().threadIdx.x
        offered = self.offered
        offered[me] = value
        self.barrier()
        return pick(offered, me)

    def any(self, value):
        return self.exchange(value, lambda offered, me: int(any(offered)))


def _quiet_context():
    with np.errstate(all="ignore"):
        return contextvars.copy_context()


_QUIET = _quiet_context()


def _shuffle(source_of):
    def shuffle(module, mask, value, argument):
        block = threading.current_thread().block
        assert mask == 0xFFFFFFFF
        assert block.size % 32 == 0
        return block.exchange(value, lambda offered, me: offered[source_of(me, argument)])

    return shuffle


class _SharedMemory:
    def __init__(self, size):
        assert size <= runtime.SHARED_BYTES
        self._size, self._arrays, self._block = size, {}, None

    def array(self, length, dtype):
        if self._block is not threading.current_thread().block:
            self._block, self._arrays = threading.current_thread().block, {}
        line = length and sys._getframe(1).f_lineno
        if line not in self._arrays:
            size = length * np.dtype(dtype).itemsize or self._size
            self._arrays[line] = np.full(size, 255, np.uint8).view(dtype)
            assert sum(array.nbytes for array in self._arrays.values()) <= runtime.SHARED_BYTES
        return self._arrays[line]


class _Backwards:
    """A pointer into an array with a negative stride, where NumPy would wrap an index around."""

    def __init__(self, memory, start):
        self.memory, self.start, self.dtype = memory, start, memory.dtype

    def __getitem__(self, index):
        if isinstance(index, slice):
            return _Backwards(self.memory, self.start + index.start)
        assert self.start + index >= 0
        return self.memory[self.start + index]


class _Argument:
    """Keeps the simulator from copying an array, or from wrapping it in its slow proxy."""

    def __init__(self, array):
        self.array = array


def _pointer(array):
    """Return the memory that `array` spans, so that NumPy checks every index against it."""
    if not array.size:
        return _Argument(np.empty(0, array.dtype))
    array = array.host
    flipped = array[tuple(slice(None, None, -1 if s < 0 else 1) for s in array.strides)]
    low, high = np.lib.array_utils.byte_bounds(array)
    memory = np.lib.stride_tricks.as_strided(
        flipped, [(high - low) // array.itemsize], [array.itemsize]
    )
    start = (array.ctypes.data - low) // array.itemsize
    return _Argument(_Backwards(memory, start) if start else memory)


def _unwrapped(value):
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_unwrapped, value))
    return value.array if isinstance(value, _Argument) else value


@contextlib.contextmanager
def installed(monkeypatch):
    call = runtime.Kernel.__call__

    def checked_call(self, stream, grid, *args):
        assert 0 < grid.threads <= self.launch_bounds[0]
        assert stream.pointer == stream.xp.cuda.get_current_stream().ptr
        signature = self.signature(args)
        launches.append((self, signature, grid))
        call(self, stream, grid, *args)

    module = kernelapi.FakeCUDAModule
    up = _shuffle(lambda me, distance: me - distance if me % 32 >= distance else me)
    monkeypatch.setattr(module, "shfl_up_sync", up, raising=False)
    monkeypatch.setattr(
        module, "shfl_sync", _shuffle(lambda me, lane: me - me % 32 + lane % 32), raising=False
    )
    monkeypatch.setattr(kernelapi, "FakeCUDAShared", _SharedMemory)
    monkeypatch.setattr(kernel, "BlockManager", Block)
    monkeypatch.setattr(runtime.Kernel, "__call__", checked_call)
    monkeypatch.setattr(runtime, "_address", _pointer)
    monkeypatch.setattr(runtime, "_numba_stream", lambda pointer: 0)
    # One idle block shows that the others would do no harm.
    monkeypatch.setattr(runtime, "_FEWEST_BLOCKS", 2)
    launches.clear()
    yield
