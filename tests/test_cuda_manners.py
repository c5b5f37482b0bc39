"""How the CUDA back end behaves on a card: waits, streams, memory and other libraries' arrays."""

import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import batchpca as bp
import reference
from batchpca.backends.cuda import policy
from reference import G

CALLS = {
    "pca": lambda X: bp.pca(X, 2),
    "all components": lambda X: bp.pca(X, standardize=True),
    "uncentred": lambda X: bp.pca(X, 2, center=False, on_invalid="nan"),
    "to float32": lambda X: bp.pca(X, np.arange(len(X)) % 3, dtype="f4"),
    "spectrum": bp.spectrum,
    "metrics": lambda X: bp.quality_metrics(abs(X[:, :3, :3]) + 1, 2),
    "list": lambda X: bp.pca([X[0], X[1, 1:]], 2),
}


@pytest.mark.usefixtures("float32_first")
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((3, 9, 3), "f8"),
        ((3, 9, 3), "i8"),
        ((3, 12, 7), "f4"),
        ((3, 4, 40), "f8"),
        ((3, 140, 129), "f8"),
    ],
)
def test_a_call_waits_once_however_many_tiles_it_has(stand_in, monkeypatch, call, shape, dtype):
    monkeypatch.setattr(policy, "tile_length", lambda *args: 2)
    CALLS[call](stand_in.asarray((100 * G(*shape)).astype(dtype)))
    assert stand_in.card.waits == 1


def test_many_flags_are_searched_on_the_device(stand_in, monkeypatch):
    monkeypatch.setattr("batchpca.passes._FEW_FLAGS", 2)
    values = abs(G(5, 3))
    bp.quality_metrics(stand_in.asarray(values), 1)
    assert stand_in.card.waits == 1
    values[3] = np.nan
    with pytest.raises(bp.InvalidInputError, match="item 3"):
        bp.quality_metrics(stand_in.asarray(values), 1)


def test_device_input_is_not_copied(stand_in):
    tables = stand_in.asarray(G(2, 3000, 3))
    bp.pca(tables[:, ::-1], 2)
    assert stand_in.card.peak < 1.05 * tables.nbytes


def test_kernels_run_on_the_current_stream(stand_in):
    tables = stand_in.asarray(G(2, 9, 3))
    stand_in.card.events.clear()
    with stand_in.cuda.Stream() as stream:
        bp.pca(tables, 2)
    assert {pointer for _, pointer in stand_in.card.events} == {stream.ptr}


def test_host_tiles_are_copied_while_others_are_computed(stand_in, monkeypatch):
    monkeypatch.setattr(policy, "_MOST_STREAMED_BYTES", 600)
    monkeypatch.setattr(policy, "_NEGLIGIBLE_BYTES", 0)
    tables = G(7, 9, 3)
    result = bp.pca(tables, 2, backend="cuda")
    steps = [event for event in stand_in.card.events if event[0] in ("upload", "wait")]
    a, b = steps[0][1], steps[1][1]
    assert len({0, a, b}) == 3
    turn = [("upload", b), ("wait", a), ("upload", a), ("wait", b)]
    assert steps == [("upload", a), *turn, *turn[:2], ("wait", b)]
    for item, table in zip(result, tables, strict=True):
        reference.assert_pca(item, table, 2)


@pytest.fixture
def small_card(cupy, monkeypatch):
    monkeypatch.setattr(policy, "_NEGLIGIBLE_BYTES", 0)
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    return lambda size: pool.set_limit(size=pool.total_bytes() + size)


@pytest.mark.parametrize("shape", [(300, 100, 2), (300, 3, 60)])
def test_a_host_batch_larger_than_the_card(small_card, shape):
    tables = G(*shape)
    tables[7, 0, 0] = np.nan
    small_card(tables.nbytes // 2)
    result = bp.pca(tables, 1, backend="cuda", on_invalid="nan")
    assert_allclose(result.components, bp.pca(tables, 1, on_invalid="nan").components, 0, 1e-10)


@pytest.mark.usefixtures("float32_first")
@pytest.mark.parametrize("bad", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "i8"])
@pytest.mark.parametrize(
    "shape", [(4, 9, 3), (4, 600, 2), (4, 12, 9), (4, 5, 70), (2, 300, 130), (4, 50)]
)
def test_tiles_take_no_more_memory_than_planned(stand_in, monkeypatch, shape, dtype, bad):
    plans, plan = [], policy.item_bytes
    monkeypatch.setattr(policy, "item_bytes", lambda *args: plans.append(plan(*args)) or plans[-1])
    data = abs(G(*shape)) * (np.logspace(1, 15, shape[-1]) if bad else 100)
    call = bp.pca if len(shape) == 3 else bp.quality_metrics
    call(data.astype(dtype), backend="cuda", on_invalid="nan")
    assert stand_in.card.peak <= 1.5 * len(data) * max(plans)


@pytest.mark.parametrize("on_device", [False, True])
def test_running_out_of_memory_says_what_to_change(cupy, small_card, on_device):
    table = G(300, 200)
    data = cupy.asarray(table) if on_device else table
    small_card(table.nbytes // 8)
    with pytest.raises(MemoryError, match=r'ran out of memory.*host array.*backend="cpu"'):
        bp.pca(data, backend="cuda")
    assert bp.pca(table[:9, :2], backend="cuda").valid


class Foreign:
    """Another library's array on GPU 1, with nothing but what its protocols offer."""

    def __init__(self, host):
        self.host, self.shape, self.ndim, self.dtype = host, host.shape, host.ndim, host.dtype

    @classmethod
    def viewing(cls, array, sync=False):
        assert array.flags.c_contiguous
        return cls(array.host)


class Exporting(Foreign):
    def __dlpack_device__(self):
        return 2, 1


class Tensor(Exporting):
    requires_grad = False

    def float(self):
        return Tensor(self.host.astype(np.float32))


class JaxArray(Exporting):
    def astype(self, dtype):
        return JaxArray(self.host.astype(dtype))


class Described(Foreign):
    @property
    def __cuda_array_interface__(self):
        return self.host.__array_interface__ | {"stream": 55}


class NumbaArray(Described):
    __cuda_ndarray__ = True
    stream = "the stream at 55"

    def bind(self, stream):
        self.bound = stream
        return self


@pytest.fixture
def libraries(stand_in, monkeypatch):
    from numba import cuda

    from fake_cupy import module

    streams = SimpleNamespace(current_stream=lambda device: SimpleNamespace(cuda_stream=77))
    module("torch", monkeypatch, Tensor=Tensor, from_dlpack=Tensor.viewing, cuda=streams)
    module("jax", monkeypatch, Array=JaxArray, dtypes=SimpleNamespace(canonicalize_dtype=np.dtype))
    module("jax.dlpack", monkeypatch, from_dlpack=JaxArray.viewing)
    monkeypatch.setattr(cuda, "as_cuda_array", NumbaArray.viewing, raising=False)
    stand_in.cuda.device.from_pointer = lambda pointer: stand_in.cuda.Device(1)


@pytest.mark.usefixtures("libraries")
@pytest.mark.parametrize(
    ("kind", "stream"),
    [(Tensor, 77), (JaxArray, 0), (NumbaArray, 55), (Described, 55), (Exporting, 0)],
)
def test_other_libraries_get_their_own_arrays_back(stand_in, kind, stream):
    tables = G(3, 9, 4)
    result, expected = bp.pca(kind(tables), 2), bp.pca(tables, 2)
    assert {pointer for _, pointer in stand_in.card.events} == {stream}
    assert stand_in.card.waits == 1
    assert result._mean.device.id == 1
    assert kind is not NumbaArray or result.components.bound == NumbaArray.stream
    values = kind(bp.spectrum(tables))
    for found, wanted in [
        (result.components, expected.components),
        (result.n_components, expected.n_components),
        (result.mean, expected.mean),
        (result.valid, expected.valid),
        (result[1:].noise_variance, expected[1:].noise_variance),
        (result[kind(np.array([2]))].n_samples, [9]),
        (result.transform(kind(tables)), expected.transform(tables)),
        (expected.transform([kind(t) for t in tables])[1], expected.transform(tables)[1]),
        (bp.spectrum(bp.covariances(kind(np.eye(2)))), [1, 1]),
        (bp.quality_metrics(values, 1).noise_variance, bp.pca(tables, 1).noise_variance),
        (bp.quality_curve(values).noise_variance, bp.quality_curve(values.host).noise_variance),
        (bp.effective_rank(values), bp.effective_rank(values.host)),
    ]:
        assert type(found) is (stand_in.ndarray if kind in (Described, Exporting) else kind)
        assert_allclose(found.host, wanted, 1e-11)
    assert_allclose(result.transform(tables), expected.transform(tables), 1e-11)
    assert "noise_variance" in repr(result[0])


@pytest.mark.usefixtures("libraries")
def test_a_method_is_ordered_on_the_stream_of_its_rows(stand_in, monkeypatch):
    result, streams = bp.pca(Tensor(G(9, 3)), 2), []
    note = lambda *args: streams.append(stand_in.cuda.get_current_stream().ptr)  # noqa: E731
    monkeypatch.setattr("batchpca.backends.cuda.engine.project", note)
    with stand_in.cuda.Device(1), stand_in.cuda.Stream() as stream:
        result.transform(stand_in.asarray(G(4, 3)))
        result.transform(G(4, 3))
    assert streams == [stream.ptr, 77]


@pytest.mark.usefixtures("libraries")
@pytest.mark.parametrize("kind", [Tensor, JaxArray, Exporting, None])
def test_bfloat16_is_widened(stand_in, kind):
    table = G(9, 3).astype(pytest.importorskip("ml_dtypes").bfloat16)
    values = bp.spectrum((kind or stand_in.asarray)(table))
    assert values.dtype == np.float32
    assert_allclose(values.host, bp.spectrum(table.astype(np.float32)), 1e-6)


@pytest.mark.usefixtures("libraries")
@pytest.mark.parametrize("kind", [Tensor, JaxArray])
def test_bfloat16_is_widened_before_cupy_sees_it(stand_in, kind):
    value, seen, view = kind(G(9, 3)), [], stand_in.from_dlpack
    value.dtype = type("Dtype", (), {"itemsize": 2, "__str__": lambda _: "bfloat16"})()
    stand_in.from_dlpack = lambda array: seen.append(array.dtype) or view(array)
    assert_allclose(bp.spectrum(value).host, bp.spectrum(value.host), 1e-5)
    assert seen == [np.float32]


@pytest.mark.usefixtures("libraries")
@pytest.mark.parametrize(("scale", "is_jax"), [(1, True), (1e25, False), (1e-25, False)])
def test_what_32_bit_jax_cannot_hold_stays_in_cupy(stand_in, scale, is_jax):
    sys.modules["jax"].dtypes.canonicalize_dtype = lambda dtype: np.dtype(np.float32)
    table = (G(9, 3) * scale).astype(np.float32)
    values = bp.spectrum(JaxArray(table), dtype=np.float64)
    assert type(values) is (JaxArray if is_jax else stand_in.ndarray)
    assert_allclose(values.host, bp.spectrum(table, dtype=np.float64), 1e-11)


@pytest.mark.usefixtures("libraries")
def test_a_foreign_result_can_be_pickled():
    result = pickle.loads(pickle.dumps(bp.pca(Tensor(G(9, 3)), 2)))
    assert_allclose(result.components.host, bp.pca(G(9, 3), 2).components)
    assert type(result.components) is Tensor


@pytest.mark.usefixtures("libraries")
def test_a_tensor_that_requires_gradients_is_refused():
    tensor = Tensor(G(9, 3))
    tensor.requires_grad = True
    with pytest.raises(TypeError, match=r"requires gradients.*data\.detach\(\)"):
        bp.pca(tensor)
