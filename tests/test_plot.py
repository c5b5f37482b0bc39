import datetime
import doctest
import io
import sys

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import batchpca as bp
from batchpca import plot
from conftest import ROOT

X = np.random.default_rng(0).standard_normal((90, 4)) @ np.triu(np.ones((4, 4)))
VALUES = np.linalg.eigvalsh(np.cov(X.T))[::-1]
NAMES = ["$a$ or $\\nonsense{$", "_hidden", "crème brûlée", "\\$5"]
LABELS = ["b", "a", "c"] * 30
HOURS = pd.date_range("2024-06-01", periods=90, freq="min", tz="Asia/Tokyo")


@pytest.fixture(autouse=True)
def figures():
    plt.switch_backend("agg")
    yield
    # Many faults show only when a figure is drawn.
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def lines(ax):
    return {line.get_label(): line.get_ydata() for line in ax.lines}


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def svg(ax):
    """Return the figure with its text as text, which mathematics would break into pieces."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(stream := io.StringIO(), format="svg")
    return stream.getvalue()


def every_plot(table):
    single, batch = bp.pca(table, 0.99), bp.pca(bp.rolling(table, 80), 2)
    yield lambda **options: plot.scree(single, **options)
    yield lambda **options: plot.cumulative(single, **options)
    yield lambda **options: plot.scores(single, table, table[:, 0] > 0, **options)
    yield lambda **options: plot.loadings(single, **options)
    yield lambda **options: plot.biplot(single, table, **options)
    yield lambda **options: plot.over_items(batch, **options)
    yield lambda **options: plot.spectrum_band(batch, **options)


def test_each_plot_draws_on_the_given_axes():
    for draw in every_plot(X):
        ax = matplotlib.figure.Figure().subplots()
        assert draw(ax=ax) is ax
        assert ax.has_data()
    assert not plt.get_fignums()


def test_device_results_give_the_same_pictures(cupy):
    for on_device, on_host in zip(every_plot(cupy.asarray(X)), every_plot(X), strict=True):
        assert_allclose(on_device().dataLim.extents, on_host().dataLim.extents)


def test_scree():
    drawn = lines(plot.scree(bp.pca(X, 2, keep_spectrum=True)))
    noise = VALUES[2:].mean()
    assert_allclose(drawn["left out"], VALUES)
    assert_allclose(drawn["kept (2)"], VALUES[:2])
    assert_allclose(drawn[f"noise variance ({noise:.3g})"], noise)
    for result in bp.pca(X, 2), bp.quality_metrics(VALUES, 2):
        assert legend(plot.scree(result)) == ["kept (2)", f"noise variance ({noise:.3g})"]
    assert legend(plot.scree(bp.pca(X))) == ["kept (4)"]


def test_cumulative():
    ratios = VALUES.cumsum() / VALUES.sum()
    for result, length in (bp.pca(X, 2, keep_spectrum=True), 4), (bp.pca(X, 2), 2):
        ax = plot.cumulative(result)
        assert_allclose(ax.lines[0].get_ydata(), ratios[:length])
        assert_allclose(ax.lines[-1].get_xydata(), [[2, ratios[1]]])
        assert legend(ax) == [f"k = 2: {ratios[1]:.1%}"]
    assert_allclose(plot.cumulative(bp.quality_curve(VALUES)).lines[0].get_ydata(), ratios)


def test_a_result_that_keeps_nothing():
    result = bp.pca(X, np.array(0))
    assert_allclose(lines(plot.scree(result))["left out"], VALUES)
    assert legend(plot.cumulative(result)) == ["k = 0: 0.0%"]
    with pytest.raises(ValueError, match="keeps no components"):
        plot.loadings(result)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pl.LazyFrame])
def test_scores_by_label(make):
    features = dict(zip("wxyz", X.T, strict=True))
    result, frame = bp.pca(make(features)), make({"kind": LABELS} | features)
    for labels in "kind", LABELS, np.array(LABELS), pl.Series(LABELS):
        ax = plot.scores(result, frame, labels, components=(2, 0))
        assert legend(ax) == ["a", "b", "c"]
        assert_allclose(ax.collections[0].get_offsets(), result.transform(X)[1::3, [2, 0]])
    assert ax.get_xlabel() == f"PC3 ({VALUES[2] / VALUES.sum():.1%})"


def test_scores_in_three_dimensions():
    ax = plot.scores(bp.pca(X), X, LABELS, (0, 1, 3))
    assert ax.get_zlabel().startswith("PC4")
    assert_allclose(ax.zz_dataLim.intervalx.max(), bp.pca(X).transform(X)[:, 3].max())
    with pytest.raises(ValueError, match='projection="3d"'):
        plot.scores(bp.pca(X), X, components=(0, 1, 2), ax=plt.subplots()[1])


def test_many_and_missing_labels_lose_no_row():
    result, many = bp.pca(X), [f"n{i}" for i in range(90)]
    for labels, last in [
        ([None, *LABELS[1:]], "missing"),
        (pd.Series([None, *LABELS[1:]]), "missing"),
        ([np.nan] * 90, "missing"),
        (many, "81 others"),
        (np.arange(90) % 15, "14"),
    ]:
        ax = plot.scores(result, X, labels)
        assert legend(ax)[-1] == last
        assert sum(len(points.get_offsets()) for points in ax.collections) == 90
        assert len({tuple(c.get_facecolor()[0]) for c in ax.collections}) == len(legend(ax))
    for labels in X[:, 0], pd.Series(X[:, 0], dtype="Float64"):
        ax = plot.scores(result, X, labels)
        assert_array_equal(ax.collections[-1].get_array(), X[:, 0])
        assert len(ax.figure.axes) == 2


def test_loadings():
    result = bp.pca(X, 3)
    assert_array_equal(plot.loadings(result).images[0].get_array(), result.components.T)
    ax = plot.loadings(result, [2], feature_names=list("wxyz"))
    assert_array_equal(ax.images[0].get_array()[:, 0], result.components[2])
    assert [text.get_text() for text in ax.get_yticklabels()] == ["w", "x", "y", "z"]
    assert [text.get_text() for text in ax.get_xticklabels()] == ["PC3"]


def test_biplot_arrows_are_covariances_with_the_whitened_scores():
    result = bp.pca(X, 2)
    expected = np.cov(X.T, result.transform(X, whiten=True).T)[:4, 4:]
    tips = np.array([text.xy for text in plot.biplot(result, X).texts if not text.get_text()])
    assert_allclose(tips / tips[0, 0], expected / expected[0, 0])


def test_many_features_are_thinned():
    table = np.random.default_rng(0).standard_normal((50, 700))
    result = bp.pca(table)
    assert len(plot.loadings(result).get_yticklabels()) <= 30
    assert sum(bool(text.get_text()) for text in plot.biplot(result, table).texts) == 12


def test_names_are_drawn_as_typed():
    frame, labels = pd.DataFrame(X, columns=NAMES), pd.Series(NAMES * 23, name="$t$")[:90]
    result = bp.pca(frame)
    for ax in [
        plot.loadings(result),
        plot.biplot(result, frame),
        plot.scores(result, frame, labels),
        plot.over_items(bp.pca(bp.groups(frame, labels), 1)),
    ]:
        assert [name for name in NAMES if f">{name}</text>" not in svg(ax)] == []
    for ax in [
        plot.scores(result, frame, labels),
        plot.scores(result, frame, frame.iloc[:, 0].rename("$t$")),
        plot.over_items(bp.pca(bp.rolling(frame.rename_axis("$t$"), 80), 1)),
    ]:
        assert ">$t$</text>" in svg(ax)


def test_over_items_leaves_gaps_for_invalid_items():
    tables = X.reshape(9, 10, 4).copy()
    tables[4] = np.nan
    result = bp.pca(tables, 2, on_invalid="nan")
    assert_array_equal(lines(plot.over_items(result))["k = 2"], result.cumulative_ratio[:, 1])
    drawn = lines(plot.over_items(result, "explained_variance"))
    assert_array_equal(drawn["PC1"], result.explained_variance[:, 0])
    counts = plot.over_items(result, "n_components").lines[0].get_ydata()
    assert_array_equal(counts, [2] * 4 + [np.nan] + [2] * 4)
    ranks = bp.effective_rank(bp.spectrum(tables, on_invalid="nan"), on_invalid="nan")
    assert_array_equal(plot.over_items(result, ranks).lines[0].get_ydata(), ranks)


def test_over_items_draws_no_padding():
    result = bp.pca(X.reshape(3, 30, 4), [1, 3, 2])
    drawn = lines(plot.over_items(result))
    assert_array_equal(np.isnan(drawn["k = 2"]), [True, False, False])
    assert_array_equal(drawn["all kept"], result.cumulative_ratio[:, -1])
    wide = bp.pca(np.random.default_rng(0).standard_normal((3, 30, 20)), 15)
    assert legend(plot.over_items(wide)) == [f"k = {k}" for k in (1, 2, 3, 4, 5, 15)]


def test_over_items_shows_local_time():
    times = list(HOURS.to_pydatetime())
    frames = pd.DataFrame(X, HOURS), pl.DataFrame(X).with_columns(time=pl.Series(times))
    drawn = [plot.over_items(bp.pca(bp.rolling(frame, 30), 1)) for frame in frames]
    drawn.append(plot.over_items(bp.pca(bp.rolling(X, 30), 1), index=times[29:]))
    for ax in drawn:
        assert ax.lines[0].get_xdata()[0] == np.datetime64("2024-05-31T15:29")
        assert ">01:00</text>" in svg(ax)


def test_over_items_takes_any_index():
    result, days = bp.pca(X.reshape(3, 30, 4), 1), [datetime.date(2024, m, 1) for m in (1, 2, 3)]
    for index in days, pl.Series(days), pd.period_range("2024-01", periods=3, freq="M"):
        assert_array_equal(
            plot.over_items(result, index=index).lines[0].get_xdata(), np.array(days, "M8[D]")
        )
    line = plot.over_items(result, "total_variance", index=[5, 1, 3]).lines[0]
    assert_array_equal(line.get_xydata().T, [[1, 3, 5], result.total_variance[[1, 2, 0]]])


def test_a_long_line_keeps_its_spikes():
    spectra = np.random.default_rng(0).uniform(1, 2, (100_001, 2))
    spectra[77_777], spectra[-1], spectra[20_000:30_000] = 50, 0.01, np.nan
    result = bp.quality_metrics(spectra, on_invalid="nan")
    x, y = plot.over_items(result, "total_variance").lines[0].get_data()
    assert len(x) < 10_000
    assert (x[np.nanargmax(y)], x[np.nanargmin(y)]) == (77_777, 100_000)
    assert np.isnan(y[(x >= 20_000) & (x < 30_000)]).all()


@pytest.mark.parametrize(("k", "length"), [(None, 4), (2, 2), (1, 1)])
def test_spectrum_band(k, length):
    tables = X.reshape(3, 3, 10, 4).copy()
    spectra = bp.spectrum(tables).reshape(9, 4)[1:, :length]
    tables[0, 0] = np.nan
    ax = plot.spectrum_band(bp.pca(tables, k, on_invalid="nan"), coverage=0.5)
    assert_allclose(lines(ax)["median of 8 items"], np.median(spectra, axis=0))
    edges = np.unique(ax.collections[0].get_paths()[0].vertices[:, 1])
    assert_allclose(edges, np.sort(np.quantile(spectra, [0.25, 0.75], axis=0), axis=None))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda one, many: plot.scree(many), r"pass result\[i\]"),
        (lambda one, many: plot.scree(bp.pca(0 * X, on_invalid="nan")), "nothing to show"),
        (lambda one, many: plot.scree(VALUES), "must be a QualityMetrics"),
        (lambda one, many: plot.scores(one, X, components=(0, 2)), "keeps 2, numbered from 0"),
        (lambda one, many: plot.scores(one, X, components=1), "must hold 2 or 3 integers"),
        (lambda one, many: plot.scores(one, X, LABELS[1:]), "X has 90 rows"),
        (lambda one, many: plot.scores(one, X, "kind"), "not a data frame"),
        (lambda one, many: plot.scores(one, X[0]), "must be one table"),
        (lambda one, many: plot.scores(one, pd.DataFrame(X), pd.Series(LABELS)[::-1]), "index"),
        (lambda one, many: plot.biplot(one, X, feature_names=["a"]), "there are 4 features"),
        (lambda one, many: plot.over_items(one), "single item"),
        (lambda one, many: plot.over_items(many, "mean"), "metric must be one of"),
        (lambda one, many: plot.over_items(many, index=[1, 2]), "has 3 items"),
        (lambda one, many: plot.spectrum_band(many, 90), "coverage must be"),
        (lambda one, many: plot.spectrum_band(many[:0]), "no valid item"),
    ],
)
def test_bad_input_leaves_no_figure(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(bp.pca(X, 2), bp.pca(X.reshape(3, 30, 4), 2))
    assert not plt.get_fignums()


def test_without_matplotlib(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "matplotlib.pyplot", None)
        with pytest.raises(ModuleNotFoundError, match=r"\[plot\]"):
            plot.scree(bp.pca(X))


@pytest.mark.parametrize("page", ["frames", "plots"])
def test_examples_in_the_pages(page):
    failed, attempted = doctest.testfile(str(ROOT / f"docs/{page}.md"), module_relative=False)
    assert attempted
    assert not failed


def test_the_manuals_pictures(run_python, tmp_path):
    run_python("-W", "error", ROOT / "docs/examples/draw_plots.py", tmp_path, MPLBACKEND="agg")
    drawn = {path.name for path in tmp_path.iterdir()}
    assert drawn
    assert drawn <= {path.name for path in (ROOT / "docs/images").iterdir()}
