import datetime
import decimal
import pickle
import sys

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import batchpca as bp
from batchpca import libraries
from reference import G

NAMES = ("a", "b", "c")
X = np.random.default_rng(0).standard_normal((40, 3)) @ [[3, 1, 0], [0, 2, 1], [1, 0, 1]] + 5
LABELS = ["z", "é", "m", "z"] * 10
# These cross the change to summer time.
HOURS = pd.date_range("2024-03-30 12:00", periods=40, freq="h", tz="Europe/Paris", name="time")
MAKERS = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table, "lazy": pl.LazyFrame}


@pytest.fixture(params=MAKERS)
def make(request):
    return MAKERS[request.param]


def columns(table=X, order=NAMES, **more):
    return {name: table[:, NAMES.index(name)] for name in order} | more


def as_lists(frame):
    return nw.from_native(frame).to_dict(as_series=False)


def spectrum_of(table):
    return np.linalg.eigvalsh(np.cov(np.asarray(table, float).T))[::-1]


def test_a_frame_gives_the_numbers_of_its_array(make):
    result = bp.pca(make(columns()))
    assert result.feature_names == NAMES
    assert type(result.components) is np.ndarray
    assert_allclose(result.explained_variance, spectrum_of(X))
    assert_allclose(bp.spectrum(make(columns())), spectrum_of(X))
    assert bp.pca(X).feature_names is None


@pytest.mark.parametrize(
    "batch",
    [
        lambda table: bp.rolling(table, 20),
        lambda table: bp.expanding(table, 5),
        lambda table: bp.ewm(table, 4, 5),
        lambda table: bp.groups(table, LABELS),
        lambda table: bp.subsets(table, np.arange(40).reshape(4, 10)),
        lambda table: bp.subsets(table, [np.arange(9), np.arange(5, 30)]),
        lambda table: bp.bootstrap(table, 3, rng=0),
    ],
)
def test_every_batch_of_one_table(make, batch):
    result, expected = bp.pca(batch(make(columns())), 2), bp.pca(batch(X), 2)
    assert (
        result.feature_names == result[1].feature_names == result.aligned().feature_names == NAMES
    )
    assert_allclose(result.components, expected.components, atol=1e-10)
    assert_array_equal(result.index, expected.index)
    found = result.transform(batch(make(columns(order="cab"))))
    assert_allclose(found[1], expected.transform(batch(X))[1], atol=1e-10)


def test_a_list_of_frames_is_matched_by_name(make):
    tables = [make(columns(X[:25])), make(columns(X[25:], "cba")), X[:9]]
    result, expected = bp.pca(tables, 2), bp.pca([X[:25], X[25:], X[:9]], 2)
    assert result.feature_names == NAMES
    assert_allclose(result.components, expected.components)
    assert_allclose(result.transform(tables)[1], expected[1].transform(X[25:]))
    with pytest.raises(ValueError, match=r"data\[1\] has no column 'b'"):
        bp.pca([make(columns()), make(columns(order="ac"))])
    with pytest.raises(ValueError, match=r"data\[1\] has the column 'd'"):
        bp.pca([make(columns()), make(columns(d=X[:, 0]))])


def test_covariance_frames():
    frame, expected = pd.DataFrame(columns()), bp.pca(X, standardize=True).components
    C, order = frame.corr(), ["c", "a", "b"]
    for matrix in C, C.loc[order], C.reset_index(drop=True), pl.DataFrame(columns()).corr():
        result = bp.pca(bp.covariances(matrix))
        assert result.feature_names == NAMES
        assert_allclose(result.components, expected)
    listed = [C, frame[order].corr(), pl.DataFrame(columns(order=order)).corr()]
    assert_allclose(bp.pca(bp.covariances(listed)).components, [expected] * 3)
    with pytest.raises(ValueError, match=r"C\[1\] has shape \(2, 2\)"):
        bp.covariances([C, C.iloc[:2, :2]])


@pytest.mark.parametrize("method", ["transform", "reconstruction_error", "score_samples"])
def test_methods_match_columns_by_name(make, method):
    found, expected = getattr(bp.pca(make(columns()), 2), method), getattr(bp.pca(X, 2), method)(X)
    answer = found(make(columns(order="cab", note=LABELS)))
    assert type(answer) is np.ndarray
    assert_allclose(answer, expected)
    assert_allclose(found(X), expected)
    assert_allclose(found(pd.DataFrame(columns(order="bca", note=LABELS)).iloc[3]), expected[3])
    with pytest.raises(ValueError, match="X has no column 'a', 'c'; columns are matched by name"):
        found(make(columns(order="b", d=X[:, 0], e=X[:, 1])))


def test_without_names_columns_go_by_position(make):
    result = bp.pca(X)
    assert_allclose(result.transform(make(columns(order="cba"))), result.transform(X[:, ::-1]))
    named = bp.pca(make(columns()))
    assert_allclose(named.inverse_transform(make(columns(named.transform(X)))), X)


def test_a_reference_is_matched_by_name():
    result = bp.pca(pd.DataFrame(columns()))
    flipped = pd.DataFrame(-result.components, columns=NAMES)[["c", "a", "b"]]
    assert_allclose(result.aligned(flipped).components, -result.components)
    other = bp.pca(pd.DataFrame(columns(order="bca")))
    assert_allclose(result.aligned(other).components, result.components)


@pytest.mark.parametrize(
    "values",
    [LABELS, [datetime.date(2024, 1, 1)] * 40, [datetime.timedelta(1)] * 40, [[1.0]] * 40],
    ids=["text", "date", "duration", "list"],
)
def test_a_column_without_numbers_is_named(make, values):
    with pytest.raises(TypeError, match=r"Column 'odd' of data holds .*, not real numbers"):
        bp.pca(make(columns(odd=values)))


@pytest.mark.parametrize("dtype", ["category", "str", object, complex])
def test_numbers_in_disguise_are_refused(dtype):
    with pytest.raises(TypeError, match=r"Column 'b' .*'c'"):
        bp.pca(pd.DataFrame(columns()).astype({"b": dtype, "c": dtype}))


def test_a_frame_without_features(make):
    with pytest.raises(ValueError, match="X has no columns to analyse"):
        bp.groups(make({"label": LABELS}), "label")


ROWS = [[1, 0.5, True], [4, 2.0, False], [None, 1.0, True], [2, None, True], [7, 3.0, None]]
ROWS += [[3, -1.0, False], [9, 0.25, True], [0, 8.0, False]]
NULLS = dict(zip(NAMES, map(list, zip(*ROWS, strict=True)), strict=True))


@pytest.mark.parametrize("names", ["abc", "ac", "a", "c"])
@pytest.mark.parametrize(
    "make",
    [
        pl.DataFrame,
        pa.table,
        lambda data: pd.DataFrame({name: pd.array(values) for name, values in data.items()}),
        lambda data: pa.table(data).to_pandas(types_mapper=pd.ArrowDtype),
    ],
)
def test_nulls_are_nan(make, names):
    frame = make({name: NULLS[name] for name in names})
    table = np.array([NULLS[name] for name in names], float).T
    complete = table[~np.isnan(table).any(axis=1)]
    with pytest.raises(bp.InvalidInputError, match="NaN"):
        bp.pca(frame)
    assert_allclose(bp.pca(frame, nan_policy="omit").total_variance, complete.var(0, ddof=1).sum())


@pytest.mark.parametrize(
    ("types", "expected"),
    [("ff", "f"), ("fd", "d"), ("fb", "d"), ("f?", "d"), ("??", "d"), ("qQ", "d"), ("B?", "d")],
)
def test_the_dtype_of_mixed_columns(make, types, expected):
    data = {name: (3 * abs(X[:, i] - 5) // 1).astype(types[i]) for i, name in enumerate("ab")}
    found = bp.spectrum(make(data))
    assert found.dtype == expected
    assert_allclose(found, spectrum_of(np.transpose(list(data.values()))), rtol=1e-6)


def test_decimal_wide_and_sparse_columns():
    cents = pa.table({"a": [decimal.Decimal(x) for x in ("0.25", "1.50", "4.00")], "b": [1, 5, 2]})
    plain = pd.DataFrame({"a": [0.25, 1.5, 4], "b": [1, 5, 2]})
    wide = pl.from_arrow(cents).cast({"b": pl.Int128})
    sparse = plain.astype(pd.SparseDtype(float, 0))
    for frame in cents, wide, cents.to_pandas(types_mapper=pd.ArrowDtype), sparse:
        assert_allclose(bp.spectrum(frame), spectrum_of(plain))


def test_large_integers_keep_their_digits_or_are_refused(make):
    small = (10 * X).astype(np.int64)
    large = small + np.array([2**60, 0, 0])
    data = columns(large) | {"b": small[:, 1].astype(np.int16), "c": small[:, 2] > 50}
    expected = spectrum_of(np.column_stack([small[:, :2], data["c"]]))
    assert_allclose(bp.spectrum(make(data)), expected)
    for other in X[:, 0], np.arange(40, dtype=np.uint64):
        with pytest.raises(TypeError, match=r"Column 'a' of data .* would lose digits"):
            bp.pca(make(columns(large, d=other)))


def test_large_nullable_integers():
    frame = pd.DataFrame({"a": pd.array([2**60, 2**60 + 2, 2**60 + 4])})
    assert bp.spectrum(frame) == [4]
    frame.loc[0] = pd.NA
    for with_null in frame, pl.DataFrame({"a": [None, 2**60, 2**60 + 2]}):
        with pytest.raises(TypeError, match="would lose digits"):
            bp.spectrum(with_null, nan_policy="omit")


@pytest.mark.parametrize(
    "names", [[2020, 2021, 0], pd.MultiIndex.from_tuples([("p", 1), ("p", 2), ("q", 1)])]
)
def test_names_that_are_not_text(names):
    frame = pd.DataFrame(X, columns=names)
    result = bp.pca(frame)
    assert result.feature_names == tuple(names)
    assert_allclose(result.transform(frame.iloc[:, ::-1]), result.transform(X))
    assert list(result.to_frame().columns[-3:]) == list(names)
    frame[names[2]] = LABELS
    assert bp.pca(bp.groups(frame, names[2])).feature_names == tuple(names[:2])


def test_names_that_look_like_patterns(make):
    data = {"*": X[:, 0], "^a.*$": np.arange(40, dtype=np.uint64), "ab": X[:, 2]}
    result = bp.pca(make(data))
    found = result.transform(make({"^.*$": LABELS} | dict(reversed(data.items()))))
    assert_allclose(found, result.transform(np.transpose(list(data.values()))))


def test_repeated_names_serve_only_in_their_order():
    frame = pd.DataFrame(X, columns=["a", "a", "component"])
    result = bp.pca(frame)
    assert_allclose(result.transform(frame), result.transform(X))
    assert list(result.to_frame().columns[-3:]) == ["a", "a_", "component_"]
    with pytest.raises(ValueError, match="'a' is repeated"):
        result.transform(frame.iloc[:, ::-1])


def test_no_copy_of_a_frame_in_one_block():
    table = np.asfortranarray(X)
    for frame in pd.DataFrame(table, copy=False), pl.from_numpy(table):
        assert np.shares_memory(bp.rolling(frame, 5).table, table)


def test_a_lazy_frame_computes_only_the_columns_of_the_result():
    failing = pl.LazyFrame(columns(note=LABELS)).with_columns(pl.col("note").cast(pl.Int64))
    result = bp.pca(pl.DataFrame(columns()))
    assert_allclose(result.transform(failing), result.transform(X))


@pytest.mark.parametrize(
    ("batch", "rows"),
    [
        (lambda table: bp.rolling(table, 10, 4), slice(9, None, 4)),
        (lambda table: bp.expanding(table, 6), slice(5, None)),
        (lambda table: bp.ewm(table, 3, 6), slice(5, None)),
    ],
)
def test_windows_get_the_dates_with_their_zone(make, batch, rows):
    is_pandas, expected = make is pd.DataFrame, list(HOURS[rows])
    frame = make(columns(), HOURS) if is_pandas else make(columns(time=list(HOURS.to_pydatetime())))
    result = pickle.loads(pickle.dumps(bp.pca(batch(frame), 2)))
    assert result.feature_names == NAMES
    assert "Europe/Paris" in str(result.index.type if make is pa.table else result.index.dtype)
    for key in slice(None), slice(None, None, -2), [3, -1], np.arange(len(result)) > 2, slice(0):
        assert as_lists(result[key].to_frame("item"))["time"] == list(HOURS[rows][key])
    assert result[-1].index == result[None].index[0, -1] == expected[-1]
    assert result[-1].index.utcoffset() == datetime.timedelta(hours=2)
    assert as_lists(result[2].to_frame())["time"] == [expected[2]] * 2


def test_only_a_single_column_of_dates_labels_windows():
    days = [datetime.date(2024, 1, 1) + datetime.timedelta(i) for i in range(40)]
    assert bp.pca(bp.rolling(pl.DataFrame(columns(day=days)), 39)).index.to_list() == days[-2:]
    with pytest.raises(TypeError, match=r"Column 'day'.*'end'"):
        bp.rolling(pl.DataFrame(columns(day=days, end=days)), 5)
    with pytest.raises(TypeError, match=r"Column 'day'.*make it the index"):
        bp.rolling(pd.DataFrame(columns(day=HOURS)), 5)


def test_the_levels_of_an_index_become_columns():
    index = pd.MultiIndex.from_product([["u", "v"], range(20)], names=["site", "day"])
    result = bp.pca(bp.rolling(pd.DataFrame(X, index), 39), 1)
    assert result.to_frame().iloc[:, :2].to_dict("list") == {"site": ["v", "v"], "day": [18, 19]}
    assert result[0].index == ("v", 18)


@pytest.mark.parametrize(
    "labels",
    [
        LABELS,
        [7, -1] * 20,
        [True, False] * 20,
        [datetime.date(2024, 1, 2), datetime.date(2023, 5, 6)] * 20,
        list(HOURS[[30, 2]].to_pydatetime()) * 20,
    ],
    ids=["text", "integers", "bools", "dates", "zoned"],
)
def test_groups_by_a_column(make, labels):
    result = bp.pca(bp.groups(make({"key": labels} | columns()), "key"))
    distinct = sorted(set(labels))
    assert result.feature_names == NAMES
    assert as_lists(result.to_frame("item"))["key"] == distinct
    assert as_lists(result[1].to_frame())["key"] == [distinct[1]] * 3
    for item, label in zip(result, distinct, strict=True):
        assert_allclose(item.eigenvalues, spectrum_of(X[[x == label for x in labels]]))


def test_groups_by_categories():
    order = ["z", "unused", "m", "é"]
    for labels, expected in [
        (pd.Series(pd.Categorical(LABELS, order)), ["z", "m", "é"]),
        (pl.Series(LABELS, dtype=pl.Enum(order)), ["z", "m", "é"]),
        (pl.Series(LABELS, dtype=pl.Categorical), ["m", "z", "é"]),
        (pa.chunked_array([LABELS]).dictionary_encode(), ["m", "z", "é"]),
    ]:
        result = bp.pca(bp.groups(X, labels))
        assert result.index.tolist() == expected
        assert result.n_samples.tolist() == list(map(LABELS.count, expected))


@pytest.mark.parametrize("unit", ["M", "D", "s", "ns"])
def test_numpy_dates_as_labels_of_any_frame(make, unit):
    labels = np.array(["2024-02", "2024-01"] * 20, f"datetime64[{unit}]")
    found = as_lists(bp.pca(bp.groups(make(columns()), labels)).to_frame("item"))["index"]
    assert [date.month for date in found] == [1, 2]


def test_bad_group_columns(make):
    with pytest.raises(ValueError, match=r"X has no column 'key'.*'a', 'b', 'c'"):
        bp.groups(make(columns()), "key")
    with pytest.raises(TypeError, match="X is not a data frame"):
        bp.groups(X, "key")
    for labels in LABELS, [1, 2] * 20:
        with pytest.raises(ValueError, match=r"labels\[39\] is"):
            bp.groups(make(columns(key=[*labels[:-1], None])), "key")


def test_a_series_with_another_index_is_refused():
    frame = pd.DataFrame(columns()).iloc[::-1]
    weights, labels = pd.Series(np.arange(40.0)), pd.Series(LABELS)
    for call in [
        lambda: bp.groups(frame, labels),
        lambda: bp.pca(frame, weights=weights),
        lambda: bp.pca([frame], weights=[weights]),
        lambda: bp.pca(bp.rolling(frame, 9), weights=weights),
        lambda: bp.pca(bp.groups(frame.assign(key=labels), "key"), weights=weights),
    ]:
        with pytest.raises(ValueError, match="has another index than the frame"):
            call()
    found = bp.spectrum(bp.groups(frame, labels.loc[frame.index]), weights=weights.loc[frame.index])
    assert_allclose(found, bp.spectrum(bp.groups(X, LABELS), weights=np.arange(40.0)))


def test_to_frame_of_one_table(make):
    result = bp.pca(make(columns()), 2, standardize=True)
    assert type(result.to_frame()) is type(pl.DataFrame() if make is pl.LazyFrame else make({}))
    per_item = {
        "noise_variance": [result.noise_variance],
        "total_variance": [result.total_variance],
        "n_samples": [40],
        "valid": [True],
    }
    assert as_lists(result.to_frame()) == {
        "component": [1, 2],
        "explained_variance": result.explained_variance.tolist(),
        "explained_variance_ratio": result.explained_variance_ratio.tolist(),
        "cumulative_ratio": result.cumulative_ratio.tolist(),
        **{name: values * 2 for name, values in per_item.items()},
        **dict(zip(NAMES, result.components.T.tolist(), strict=True)),
    }
    reached = {"n_components": [2], "cumulative_ratio": [result.cumulative_ratio[1]]}
    assert as_lists(result.to_frame("item")) == reached | per_item
    assert as_lists(result.to_frame("feature")) == {
        "feature": list(NAMES),
        "mean": pytest.approx(X.mean(axis=0)),
        "scale": pytest.approx(X.std(axis=0, ddof=1)),
        "PC1": result.components[0].tolist(),
        "PC2": result.components[1].tolist(),
    }


def test_to_frame_keeps_every_item_and_no_padding(engine):
    tables = X.reshape(2, 2, 10, 3).copy()
    tables[1, 1] = np.nan
    result = bp.pca(tables, [[2, 0], [1, 1]], on_invalid="nan")
    frame = result.to_frame()
    rows = [[0, 0, 1], [0, 0, 2], [0, 1, 0], [1, 0, 1]]
    assert frame[["item_0", "item_1", "component"]].to_numpy().tolist()[:4] == rows
    assert frame.valid.tolist() == [True] * 4 + [False]
    expected = [*spectrum_of(X[:10])[:2], 0, spectrum_of(X[20:30])[0], np.nan]
    assert_allclose(frame.explained_variance, expected)
    assert_array_equal(frame.x2[:2], result.components[0, 0, :, 2])
    assert_array_equal(result.to_frame("feature").PC1, result.components[..., 0, :].ravel())
    none = bp.pca(tables[1], [0, 0], on_invalid="nan")
    assert_array_equal(none.to_frame("item").cumulative_ratio, [0, np.nan])


def test_to_frame_of_device_results(cupy):
    result = bp.pca(bp.groups(cupy.asarray(X), [4, 2] * 20), 1)
    for per in "component", "item", "feature":
        expected = bp.pca(bp.groups(X, [4, 2] * 20), 1).to_frame(per)
        pd.testing.assert_frame_equal(result.to_frame(per), expected)


def test_to_frame_of_metrics():
    metrics = bp.quality_metrics(pl.DataFrame({"first": [3.0, 1.0], "second": [1.0, 4.0]}), 1)
    assert metrics.to_frame().select("item", "cumulative_ratio").rows() == [(0, 0.75), (1, 0.8)]
    assert bp.quality_metrics([pl.Series([3.0, 1.0]), pl.Series([2.0])]).shape == (2,)
    with pytest.raises(ValueError, match="per must be one of 'component', 'item', not 'feature'"):
        metrics.to_frame("feature")


def test_a_table_can_be_edited_without_touching_the_result():
    result = bp.pca(X)
    frame = result.to_frame("feature")
    frame.loc[0, ["mean", "PC1"]] = 0.0
    assert result.mean[0] != 0 != result.components[0, 0]


def test_a_result_does_not_keep_the_rows_labels():
    frame = pd.DataFrame(np.tile(X, (100, 1)), [f"row {i}" for i in range(4000)])
    assert len(pickle.dumps(bp.pca(frame))) < 4000


def test_missing_libraries_name_the_extra(monkeypatch):
    libraries._narwhals.cache_clear()
    monkeypatch.setitem(sys.modules, "narwhals.stable.v2", None)
    with pytest.raises(ModuleNotFoundError, match=r"\[frames\]"):
        bp.pca(pl.DataFrame(columns()))
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ModuleNotFoundError, match=r"pandas.*\[frames\]"):
        bp.pca(X).to_frame()


def test_arrays_import_no_library_of_frames_or_plots(run_python):
    code = (
        "import sys, batchpca.plot, batchpca as bp; bp.pca([[1, 2], [3, 5]]); print(*sys.modules)"
    )
    assert not {"narwhals", "pandas", "polars", "matplotlib"} & set(run_python("-c", code).split())


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_column_given_as_labels_is_no_feature(library):
    frame = pytest.importorskip(library).DataFrame(
        {"g": np.arange(12) % 2, "x": G(12), "y": G(12, seed=1)}
    )
    assert bp.pca(bp.groups(frame, frame["g"])).feature_names == ("x", "y")
    assert bp.pca(bp.groups(frame, frame["x"] > 0)).feature_names == ("g", "x", "y")
