"""A stand-in for CuPy, made of NumPy, that is as strict as CuPy about host and device arrays.

It lets the CUDA back end run without a GPU. It keeps account of memory, of streams and of the
calls that would make the host wait. It says nothing about speed or about cuSOLVER.
"""

import contextlib
import importlib.machinery
import itertools
import sys
import types
import weakref
from types import SimpleNamespace

import numpy as np

# Only these exist, and test_cuda_compile.py checks that CuPy has each of them.
FUNCTIONS = """
add arange argsort ascontiguousarray bincount broadcast_to clip concatenate copyto count_nonzero
diag empty exp flatnonzero frexp full isfinite isinf isnan ldexp log maximum minimum multiply
ones sign sort sqrt stack searchsorted tile tril
subtract take_along_axis unique unravel_index where zeros
""".split()  # noqa: SIM905
LINALG = ["cholesky", "eigh", "eigvalsh", "qr", "svd"]
METHODS = """
all any argmax argmin astype copy cumsum diagonal max min ravel reshape sum swapaxes take
tolist view
""".split()  # noqa: SIM905
SPARSE_METHODS = """
astype copy max min sum_duplicates toarray tocsr __getitem__ __matmul__ __sub__
""".split()  # noqa: SIM905
_OPERATORS = """
abs neg invert add sub mul truediv pow matmul and or lshift rshift floordiv mod xor rpow radd rsub
rmul rtruediv rand ror lt le gt ge eq ne iadd isub imul itruediv iand ior
ixor irshift getitem setitem bool int float len
""".split()  # noqa: SIM905
# What these return has a size or a value that the host must know.
_WAITING = {
    "bincount",
    "flatnonzero",
    "unique",
    "unravel_index",
    "tolist",
    "__bool__",
    "__int__",
    "__float__",
}


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"status {status}")
        self.status = status


class Pool:
    def set_limit(self, size):
        self.limit = size

    def get_limit(self):
        return self.limit

    def used_bytes(self):
        return self.used

    total_bytes = used_bytes

    def free_bytes(self):
        return 0

    def free_all_blocks(self):
        pass


class Card(Pool):
    """The state of the pretended GPUs."""

    def __init__(self):
        self.events = []
        """("upload" | "download" | "wait", the stream's pointer), in order."""
        self.device, self.streams = 0, [Stream(0)]
        self.size, self.limit, self.used, self.peak = 2**36, 0, 0, 0

    def note(self, what, stream=None):
        self.events.append((what, (stream or self.streams[-1]).ptr))

    @property
    def waits(self):
        return sum(what == "wait" for what, _ in self.events)

    def charge(self, array):
        if self.used + array.nbytes > (self.limit or self.size):
            raise OutOfMemoryError(f"Out of memory allocating {array.nbytes:,} bytes")
        self.used += array.nbytes
        self.peak = max(self.peak, self.used)
        weakref.finalize(array, self._refund, array.nbytes)

    def _refund(self, size):
        self.used -= size


class Stream:
    _pointers = itertools.count(100)

    def __init__(self, pointer=None, non_blocking=False):
        self.ptr = next(self._pointers) if pointer is None else pointer
        self.downloads = []

    @classmethod
    def from_external(cls, stream):
        return cls(stream.__cuda_stream__()[1])

    def __enter__(self):
        card.streams.append(self)
        return self

    def __exit__(self, *error):
        card.streams.pop()

    def record(self):
        return SimpleNamespace(synchronize=self.synchronize, stream=self.ptr)

    def wait_event(self, event):
        card.note(f"follow {event.stream}", self)

    def synchronize(self):
        card.note("wait", self)
        while self.downloads:
            np.copyto(*self.downloads.pop())


class Device:
    def __init__(self, index):
        self.id = index

    def __enter__(self):
        self._before, card.device = card.device, self.id

    def __exit__(self, *error):
        card.device = self._before

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id


card = Card()


def _host(value):
    if isinstance(value, np.ndarray):
        raise TypeError("a NumPy array was given to CuPy")
    if isinstance(value, list | tuple):
        return type(value)(map(_host, value))
    if isinstance(value, DeviceArray):
        assert value.device.id == card.device, "an array was used on another GPU than its own"
        return value.host
    return value


def _device(value, inputs=()):
    if isinstance(value, tuple):
        return tuple(_device(part, inputs) for part in value)
    if not isinstance(value, np.ndarray | np.generic):
        return value
    array = np.asarray(value)
    owner = array if array.base is None else array.base
    if isinstance(owner, np.ndarray) and not any(
        owner is other or owner is getattr(other, "base", None) for other in inputs
    ):
        card.charge(owner)
    return DeviceArray(array)


def _has_mask(key):
    parts = key if isinstance(key, tuple) else [key]
    return any(isinstance(part, np.ndarray) and part.dtype == bool for part in parts)


def _is_view(name, args):
    if name == "__getitem__":
        parts = args[1] if isinstance(args[1], tuple) else [args[1]]
        return not any(isinstance(part, DeviceArray) for part in parts)
    return name == "reshape"


def _on_device(function, name):
    def call(*args, **keywords):
        # A view can be made of an array on any GPU.
        if _is_view(name, args) and args[0].device.id != card.device:
            with Device(args[0].device.id):
                return call(*args, **keywords)
        args, keywords = list(map(_host, args)), {k: _host(v) for k, v in keywords.items()}
        if name in _WAITING or (name.endswith("etitem__") and _has_mask(args[1])):
            card.note("wait")
        with np.errstate(all="ignore"):
            result = function(*args, **keywords)
        if name == "empty":
            result.reshape(-1).view(np.uint8)[...] = 255
        return _device(result, [*args, *keywords.values()])

    return call


class DeviceArray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, host):
        self.host, self.device = host, Device(card.device)

    def __getattr__(self, name):
        if name in ("shape", "ndim", "size", "dtype", "strides", "flags", "nbytes"):
            return getattr(self.host, name)
        if name == "T":
            return self.swapaxes(0, -1)
        raise AttributeError(name)

    @property
    def data(self):
        return SimpleNamespace(ptr=self.host.ctypes.data)

    @property
    def __cuda_array_interface__(self):
        return self.host.__array_interface__ | {"stream": card.streams[-1].ptr or 1}

    def __array__(self, *args, **keywords):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __reduce__(self):
        return DeviceArray, (self.get(),)

    def __dlpack__(self, **options):
        return self.host.__dlpack__(**options)

    def __dlpack_device__(self):
        """This names the host, so that the real torch and JAX can read the array."""
        return self.host.__dlpack_device__()

    def __iter__(self):
        return map(self.__getitem__, range(len(self)))

    def get(self, out=None, blocking=True):
        if blocking:
            card.note("wait")
            return self.host.copy()
        # The numbers arrive only when the host has waited for the stream.
        card.note("download")
        card.streams[-1].downloads.append((out, self.host.copy()))
        return out


for _name in [*METHODS, *(f"__{name}__" for name in _OPERATORS)]:
    setattr(DeviceArray, _name, _on_device(getattr(np.ndarray, _name), _name))
DeviceArray.__len__ = lambda array: len(array.host)


class SparseMatrix:
    """cupyx.scipy.sparse's matrices, on SciPy's."""

    def __init__(self, source, shape=None):
        import scipy.sparse

        is_parts = isinstance(source, tuple)
        self.host = scipy.sparse.csr_matrix(_host(source), shape) if is_parts else source
        assert self.host.dtype.kind == "f"
        self.shape, self.dtype, self.nnz = self.host.shape, self.host.dtype, self.host.nnz

    def __getattr__(self, name):
        if name in ("data", "indices", "indptr", "T"):
            value = getattr(self.host, name)
            return SparseMatrix(value) if name == "T" else DeviceArray(value)
        raise AttributeError(name)

    def get(self):
        return self.host.copy()


def _sparse_method(name):
    def call(matrix, *args, **keywords):
        args = [arg.host if isinstance(arg, SparseMatrix) else _host(arg) for arg in args]
        result = getattr(matrix.host, name)(*args, **keywords)
        return SparseMatrix(result) if hasattr(result, "tocsr") else _device(result)

    return call


for _name in SPARSE_METHODS:
    setattr(SparseMatrix, _name, _sparse_method(_name))


def _asarray(value):
    if isinstance(value, DeviceArray):
        return value
    if hasattr(value, "__cuda_array_interface__"):
        if value.__cuda_array_interface__.get("stream"):
            card.note("wait")
        return DeviceArray(value.owner.host)
    card.note("upload")
    return _device(np.array(value))


def _from_dlpack(value):
    with Device(value.__dlpack_device__()[1]):
        return DeviceArray(value.host)


def _strided(array, shape, strides):
    with array.device:
        return DeviceArray(np.lib.stride_tricks.as_strided(array.host, shape, strides))


def _generator(seed):
    return SimpleNamespace(
        standard_normal=_on_device(np.random.default_rng(seed).standard_normal, "")
    )


def _in_own_precision(name, **options):
    """NumPy solves float32 in float64, which would hide the round-off that cuSOLVER has."""

    def solve(matrices, *args):
        import scipy.linalg

        if matrices.dtype != np.float32 or not matrices.size or args:
            return getattr(np.linalg, name)(matrices, *args)
        if matrices.ndim == 2:
            return getattr(scipy.linalg, name)(matrices, check_finite=False, **options)
        return tuple(map(np.stack, zip(*map(solve, matrices), strict=True)))

    return solve


def module(name, monkeypatch, **attributes):
    made = types.ModuleType(name)
    made.__spec__ = importlib.machinery.ModuleSpec(name, None)
    vars(made).update(attributes)
    monkeypatch.setitem(sys.modules, name, made)
    return made


def install(monkeypatch):
    global card
    card = Card()
    cupy = module("cupy", monkeypatch, __version__="14.2.0", card=card, ndarray=DeviceArray)
    cupy.asarray, cupy.from_dlpack = _asarray, _from_dlpack
    vars(cupy).update({name: _on_device(getattr(np, name), name) for name in FUNCTIONS})
    cupy.linalg = SimpleNamespace(
        **{name: _on_device(getattr(np.linalg, name), name) for name in LINALG}
    )
    for name, options in [("eigh", {"driver": "evd"}), ("qr", {"mode": "economic"})]:
        setattr(cupy.linalg, name, _on_device(_in_own_precision(name, **options), name))
    cupy.lib = SimpleNamespace(stride_tricks=SimpleNamespace(as_strided=_strided))
    cupy.random = SimpleNamespace(default_rng=_generator)
    cupy.get_default_memory_pool = lambda: card
    cupy.cuda = SimpleNamespace(
        Device=Device,
        Stream=Stream,
        cublas=SimpleNamespace(),
        cusolver=SimpleNamespace(),
        cusparse=SimpleNamespace(),
        device=SimpleNamespace(from_pointer=lambda pointer: contextlib.nullcontext()),
        get_current_stream=lambda: card.streams[-1],
        memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
        nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
        runtime=SimpleNamespace(
            CUDARuntimeError=CUDARuntimeError,
            deviceSynchronize=lambda: card.note("wait"),
            driverGetVersion=lambda: 13000,
            getDevice=lambda: card.device,
            getDeviceCount=lambda: 1,
            getDeviceProperties=lambda index: {"name": b"Stand-in GPU"},
            memGetInfo=lambda: (card.size - card.used, card.size),
            runtimeGetVersion=lambda: 13000,
        ),
    )
    module(
        "cupyx",
        monkeypatch,
        empty_pinned=lambda shape, dtype: np.full(shape, 77, dtype),
        errstate=lambda *, linalg: contextlib.nullcontext(),
    )
    module("cupyx.scipy.sparse", monkeypatch, csr_matrix=SparseMatrix)
    if "numba_cuda" not in sys.modules:
        module("numba_cuda", monkeypatch)
    return cupy
