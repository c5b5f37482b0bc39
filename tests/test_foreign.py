"""torch and JAX on the CPU. Their threads would outlive a test, so each runs in its own process."""

import importlib.util
import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import batchpca as bp

X = np.random.default_rng(0).standard_normal((24, 3)).astype(np.float32) * np.float32([3, 2, 1])
FIELDS = ["explained_variance", "explained_variance_ratio", "cumulative_ratio", "noise_variance"]
FIELDS += ["total_variance", "n_components", "status", "valid", "components", "mean", "scale"]
FIELDS += ["eigenvalues", "n_samples"]


def answers(convert):
    """Yield what every function, attribute and method gives for converted input."""
    table, stack = convert(X), convert(X.reshape(2, 12, 3))
    spectra, labels = convert(abs(X)), convert(np.arange(24) % 2)
    for data in [
        table,
        stack,
        [table, table[:9]],
        bp.rolling(table, 20),
        bp.expanding(table, 22),
        bp.ewm(table, 5, 22),
        bp.groups(table, labels),
        bp.subsets(table, convert(np.arange(24).reshape(2, 12))),
        bp.bootstrap(table, 2, rng=0),
        bp.covariances([convert(X.T @ X)] * 2, 24),
    ]:
        yield bp.spectrum(data)
        whole = bp.pca(data, 2, keep_spectrum=True)
        results = [whole, pickle.loads(pickle.dumps(whole)), whole.aligned(whole.components)]
        if whole.shape:
            results += [whole[1], whole[::-1], whole[convert(np.array([1]))], whole[whole.valid]]
        for result in results:
            yield from (getattr(result, name) for name in FIELDS)
            if result.index is not None:
                yield result.index
    result = bp.pca(stack, convert(np.array([1, 2])), weights=convert(np.arange(12)), center=False)
    yield result.mean
    for method in result.transform, result.reconstruction_error, result.score_samples:
        yield from (method(stack), method(table[0]), *method([table, table[:5]]))
    yield result[0].score_samples(table[0])
    yield result.inverse_transform(result.transform(stack))
    yield from result.transform(bp.groups(table, labels))
    for values in spectra, spectra[0], [spectra[0], spectra[1, :2]]:
        yield bp.quality_metrics(values, 0.8).noise_variance
        yield bp.quality_curve(values).cumulative_ratio
        yield from (bp.effective_rank(values), bp.participation_ratio(values))


def check_answers(convert, kind):
    for found, expected in zip(answers(convert), answers(np.asarray), strict=True):
        assert isinstance(found, kind), repr(found)
        assert found.shape == expected.shape
        assert np.asarray(found).dtype.kind == expected.dtype.kind
        assert_allclose(np.asarray(found), expected, rtol=1e-6)
    result = bp.pca(bp.groups(convert(X), ["a", "b"] * 12))
    assert result.to_frame("item")["index"].tolist() == result.index.tolist() == ["a", "b"]
    assert type(result.transform(X)) is np.ndarray
    assert isinstance(bp.pca(X).transform(convert(X)), kind)


def check_torch():
    import torch

    check_answers(torch.tensor, torch.Tensor)
    table = torch.tensor(X)
    assert np.shares_memory(bp.rolling(table.T, 2).table, table.numpy())
    assert bp.spectrum(table.double()).dtype == torch.float64
    assert torch.equal(bp.spectrum(table.bfloat16()), bp.spectrum(table.bfloat16().float()))
    result = bp.pca(table)
    scores = result.transform(table)
    result.components.zero_()
    result.mean.zero_()
    assert torch.equal(result.transform(table), scores)

    tracked = table.clone().requires_grad_()
    for call in [
        lambda: bp.pca(tracked),
        lambda: bp.pca([table, tracked]),
        lambda: bp.pca([tracked[0], tracked[1]]),
        lambda: bp.pca(table, weights=tracked[:, 0] ** 2),
        lambda: bp.rolling(tracked, 5),
        lambda: bp.covariances([tracked.T @ tracked]),
        lambda: bp.quality_metrics(tracked**2),
        lambda: result.transform(tracked),
    ]:
        with pytest.raises(TypeError, match=r"requires gradients.*\.detach\(\)"):
            call()


def check_jax():
    import jax
    import jax.numpy as jnp

    check_answers(jnp.asarray, jax.Array)
    short = jnp.asarray(X, jnp.bfloat16)
    assert (bp.spectrum(short) == bp.spectrum(short.astype(jnp.float32))).all()
    counts = jnp.asarray((10 * X).astype(np.int32))
    assert bp.spectrum(counts).dtype == jnp.float32
    for labels in [2**40, 2**40 + 1], [0.1, 0.1 + 1e-12]:
        assert bp.pca(bp.groups(counts, labels * 12)).index.tolist() == labels
    for scale in 1e25, 1e-25:
        table = X * np.float32(scale)
        found, expected = (bp.pca(t, 2, dtype=np.float64) for t in (jnp.asarray(table), table))
        assert isinstance(found.components, jax.Array)
        for name in FIELDS[:-2]:
            assert_allclose(np.asarray(getattr(found, name)), getattr(expected, name), 1e-6)
        errors = found.reconstruction_error(jnp.asarray(table))
        assert_allclose(errors, expected.reconstruction_error(table), 1e-6)
    jax.config.update("jax_enable_x64", True)
    assert bp.spectrum(counts).dtype == bp.pca(jnp.asarray(X, float)).mean.dtype == jnp.float64


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_results_are_of_the_callers_library(run_python, library):
    if not importlib.util.find_spec(library):
        pytest.skip(f"{library} is not installed")
    assert run_python("-W", "error", __file__, library, JAX_PLATFORMS="cpu") == "passed\n"


if __name__ == "__main__":
    {"torch": check_torch, "jax": check_jax}[sys.argv[1]]()
    print("passed")
