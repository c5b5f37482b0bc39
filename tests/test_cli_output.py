import csv
import io
import os
import sys

import numpy as np
import pandas as pd
import pytest

import batchpca as bp
import reference
from batchpca.cli import formats
from cli_runner import Command
from reference import G, S

X = G(30, 3)
SITES = np.array(["007", "NA", "7", "x", "y", "z"])[np.arange(30) % 6]
TABLE = pd.DataFrame(X, columns=list("abc")).assign(day=[f"d{i}" for i in range(30)], site=SITES)
TEXT = TABLE.to_csv(index=False)
WITH_A_LONE_ROW = TEXT + "1,2,3,d30,zone\n"


@pytest.fixture
def run(tmp_path, capsys):
    return Command(tmp_path, capsys)


def scores_of(rows, k):
    centred = rows - rows.mean(axis=0)
    axes = np.linalg.svd(centred)[2][:k]
    return centred @ axes.T * np.sign(axes[range(k), abs(axes).argmax(axis=1)])


def test_groups_keep_their_labels_as_typed(run):
    path = run.folder / "scores.csv"
    items = run.report(TEXT, "--group-by", "site", "-k", 2, "--scores", path)["items"]
    assert [item["index"] for item in items] == ["007", "7", "NA", "x", "y", "z"]
    scores = pd.read_csv(path, dtype={"site": str}, keep_default_na=False)
    assert scores[["day", "site"]].equals(TABLE[["day", "site"]])
    for item in items:
        rows = item["index"] == SITES
        spectrum = reference.spectrum(X[rows])
        assert [*item["explained_variance"], item["noise_variance"]] == pytest.approx(spectrum)
        assert scores[rows][["PC1", "PC2"]].to_numpy() == pytest.approx(scores_of(X[rows], 2))


def test_numbered_groups_come_in_order(run):
    table = np.column_stack([X, np.where(SITES == "NA", 10, 9)])
    for content in (
        table,
        pd.DataFrame(table).astype({3: int}).to_csv(header=list("abcg"), index=False),
    ):
        items = run.report(content, "--group-by", 4)["items"]
        assert [(item["index"], item["n_samples"]) for item in items] == [("9", 25), ("10", 5)]


def test_windows(run):
    path = run.folder / "scores.csv"
    items = run.report(TEXT, "--window", 10, "--step", 8, "-k", 1, "--scores", path)["items"]
    assert [item["index"] for item in items] == ["d9", "d17", "d25"]
    assert items[1]["explained_variance"] == pytest.approx(reference.spectrum(X[8:18])[:1])
    scores = pd.read_csv(path, index_col="day")
    assert abs(scores.PC1["d17"]) == pytest.approx(abs(scores_of(X[8:18], 1)[-1, 0]))


def test_spectra(run):
    items = run.report("4,2,1,1\n1,1,1,5\n", "--eigenvalues", "-k", 0.6)["items"]
    assert [item["explained_variance_ratio"] for item in items] == [[0.5, 0.25], [0.625]]
    assert [item["noise_variance"] for item in items] == [1, 1]
    assert (
        run.report(np.array([3.0, 1]), "--eigenvalues", "-k", 1)["items"][0]["noise_variance"] == 1
    )


def test_a_stack(run):
    tables, path = G(3, 20, 4), run.folder / "scores.csv"
    status, out, _ = run(tables, "-k", "2", "--standardize")
    rows = [line.split() for line in out.splitlines()[1:]]
    assert (status, [row[:2] for row in rows[:3]]) == (0, [["0", "1"], ["0", "2"], ["1", "1"]])
    expected = reference.spectrum(tables[2], standardize=True)
    assert [float(rows[5][i]) for i in (2, 5)] == pytest.approx(
        [expected[1], expected[2:].mean()], 1e-6
    )
    run(tables, "-k", 2, "--scores", path)
    assert pd.read_csv(path).to_numpy()[40:, 2:] == pytest.approx(scores_of(tables[2], 2))


def test_a_stack_with_a_gap(run):
    tables = G(2, 6, 2).copy()
    tables[1, 3, 0] = np.nan
    assert [item["n_samples"] for item in run.report(tables, "--drop-missing")["items"]] == [6, 5]


@pytest.mark.parametrize(("k", "count"), [(0.9, 2), (0, 3), ("kaiser", 1)])
def test_choosing_k(run, k, count):
    assert run.report(S(3, 2, 1), "-k", k)["items"][0]["n_components"] == count


def test_an_invalid_item(run):
    *_, item = run.report(WITH_A_LONE_ROW, "--group-by", "site")["items"]
    assert (item["valid"], item["status"], item["noise_variance"]) == (False, "TOO_FEW_ROWS", None)
    _, out, err = run(WITH_A_LONE_ROW, "--group-by", "site", "--format", "csv")
    assert out.splitlines()[-1] == "zone,,,,,,,TOO_FEW_ROWS"
    assert "no result for 1 of 7 items; first for site 'zone'" in err
    assert "'zone'" in run.error(WITH_A_LONE_ROW, "--group-by", "site", "--on-invalid", "raise")


def test_a_large_batch_is_summarised(run):
    tables, path = G(101, 9, 3), run.folder / "all.csv"
    lines = run(tables, "-k", 1)[1].splitlines()
    first = np.array([reference.spectrum(table)[0] for table in tables])
    assert lines[0].startswith("101 items, 101 valid")
    assert float(lines[3].split()[4]) == pytest.approx(np.median(first), 1e-5)
    assert run(tables, "-k", 1, "--output", path)[:2] == (0, "")
    assert pd.read_csv(path).explained_variance.to_numpy() == pytest.approx(first, 1e-12)


def test_labels_stay_text(run):
    labels = ["+1+1", "-2", "=A1", "@x", "a;=1", "\x1b[2J\x9b"]
    text = "\x1bg,a\n" + "".join(f'"{label}",{i}\n' for label in labels for i in (1, 2))
    for name in "table", "json", "csv":
        _, out, err = run(text, "--group-by", 1, "--format", name)
        assert (out + err).replace("\n", "").isprintable()
    written = [row[0] for row in csv.reader(io.StringIO(out))]
    assert written[2:] == ["'+1+1", "-2", "'=A1", "'@x", "a;=1"]
    assert '"a;=1"' in out


def test_the_input_is_never_overwritten(run):
    (link := run.folder / "link.csv").symlink_to(source := run.folder / "data.csv")
    for option in "--output", "--scores":
        assert "would overwrite the input" in run.error(TEXT, option, link)
    assert source.read_text() == TEXT


def test_files_are_written_whole_or_not_at_all(run, monkeypatch):
    def fails_midway(analysis):
        yield "PC1\n"
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(formats, "scores_as_csv", fails_midway)
    (old := run.folder / "old.json").write_text("old")
    assert "No space left" in run.error(TEXT, "--output", old, "--scores", run.folder / "new.csv")
    assert old.read_text() == "old"
    assert sorted(path.name for path in run.folder.iterdir()) == ["data.csv", "old.json"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-k", 4], "-k is 4, but can be at most 3"),
        (["-k", "1.0"], "is not a count"),
        (["--step", 2], "--step needs --window"),
        (["--window", 5, "--group-by", "site"], "--window cannot go with --group-by"),
        (["--window", 31], "31"),
        (["--group-by", "Site"], "did you mean 'site'?"),
        (["--columns", "a,day"], "line 2, column 'day': 'd0'"),
        (["--output", "same", "--scores", "same"], "would overwrite --output"),
        (["--output", "absent/out.csv"], "existing folder"),
        (["--plot", "picture.doc"], "must end in one of .png"),
    ],
)
def test_bad_options_are_one_line(run, options, message):
    assert message in run.error(TEXT, *options)


@pytest.mark.parametrize(
    ("options", "texts"),
    [
        ([], ["PC2", "007"]),
        (["-k", 1], ["noise variance", "k = 1"]),
        (["--group-by", "site"], ["median of 6 items", "007"]),
        (["--window", 10], ["median of 21 items", "$\\x$"]),
        (["--window", 30], ["kept (3)"]),
    ],
)
def test_pictures(run, options, texts):
    assert (
        run(TEXT.replace("d29", "$\\x$"), "--plot", path := run.folder / "plot.svg", *options)[0]
        == 0
    )
    assert [text for text in texts if text not in path.read_text()] == []


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(run, monkeypatch, is_terminal):
    asked, pca = [], bp.pca

    def spy(*arguments, progress, **options):
        asked.append(progress)
        return pca(*arguments, progress=progress, **options)

    monkeypatch.setattr("batchpca.pca", spy)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    assert run(TEXT)[0] == 0
    assert asked == [is_terminal]


def test_scores_say_which_line_they_belong_to(run):
    text, path = "g,a,b\nx,1,2\nx,,3\n\nx,4,1\nx,2,7\n", run.folder / "scores.csv"
    run.report(text, "--drop-missing", "--scores", path)
    assert pd.read_csv(path).line.tolist() == [2, 5, 6]


def test_the_file_behind_standard_output_is_not_replaced(run):
    (log := run.folder / "log.txt").write_text("earlier")
    original = os.dup(1)
    try:
        with log.open("a") as file:
            os.dup2(file.fileno(), 1)
        assert "would overwrite standard output" in run.error(TEXT, "--scores", log)
    finally:
        os.dup2(original, 1)
        os.close(original)
    assert log.read_text() == "earlier"


def test_the_environment_is_left_as_it_was(run):
    before = dict(os.environ)
    assert run(TEXT)[0] == 0
    assert dict(os.environ) == before
