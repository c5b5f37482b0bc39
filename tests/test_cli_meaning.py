"""Numbers that are no observations: matrices, counters, codes, totals and spectra."""

import numpy as np
import pandas as pd
import pytest

from cli_runner import Command
from reference import G

NAMES = list("abcd")
X = G(40, 4) @ G(4, 4)
TABLE = pd.DataFrame(X, columns=NAMES)
C = np.corrcoef(X.T) + np.triu(np.full((4, 4), 2e-16), 1)
MATRIX = pd.DataFrame(C, NAMES, NAMES)
ROWS = np.arange(40)


@pytest.fixture
def run(tmp_path, capsys):
    return Command(tmp_path, capsys)


def variances(run, content, *options):
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False)
    return run.report(content, *options)["items"][0]["explained_variance"]


def spectrum_of(matrix):
    return pytest.approx(np.linalg.eigvalsh(matrix)[::-1])


@pytest.mark.parametrize(
    "text",
    [
        MATRIX.to_csv(),
        MATRIX.to_csv(sep=";", decimal=","),
        MATRIX.to_csv(index_label=False),
        MATRIX.iloc[::-1].to_csv(),
        MATRIX.assign(mean=[3, 1, 4, 1]).to_csv(),
        MATRIX.to_csv() + "SD,3,1,4,1\n",
        MATRIX.rename(columns=str.upper).to_csv(),
        pd.DataFrame(C, *[list("tTuv")] * 2).to_csv(),
        pd.DataFrame(C).to_csv(),
        pd.DataFrame(C, *[["Date", "b", "c", "Total"]] * 2).to_csv(),
    ],
)
def test_a_named_matrix(run, text):
    assert variances(run, text) == spectrum_of(C)


@pytest.mark.parametrize(
    ("content", "given", "first"),
    [
        (MATRIX.to_csv(), [], 2),
        (MATRIX.to_csv(index=False), ["--covariance"], 1),
        (C, ["--covariance"], 1),
        (np.stack([C, C]), ["--covariance"], 1),
    ],
)
def test_picks_apply_to_the_rows_of_a_matrix(run, content, given, first):
    assert variances(run, content, *given, "--exclude", first) == spectrum_of(C[1:, 1:])
    picked = variances(run, content, *given, "--columns", f"{first + 2},{first}")
    assert picked == spectrum_of(C[::2, ::2])


@pytest.mark.parametrize(
    "content",
    [
        MATRIX.to_csv(index=False),
        MATRIX.reset_index(drop=True).to_csv(),
        MATRIX.rename({"a": "a b"}).to_csv(),
        C,
        np.stack([C, C]),
    ],
)
def test_an_unnamed_matrix_needs_an_option(run, content):
    assert "pass --covariance, or --no-covariance" in run.error(content)
    assert variances(run, content, "--covariance") == spectrum_of(C)
    assert variances(run, content, "--no-covariance")[0] == pytest.approx(
        np.linalg.eigvalsh(np.cov(C.T))[-1]
    )


def test_a_matrix_with_a_typo_or_a_gap_is_not_data(run):
    text = ",a,b,c\na,4,,1\nb,2,,0\nc,1,0,3\n"
    assert "line 2, column 'b': the value is missing" in run.error(text, "--drop-missing")
    assert "not symmetric" in run.error(",a,b\na,1,0.35\nb,0.53,1\n")


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("No", ROWS + 1),
        ("No", ROWS + ROWS // 10),
        ("index", ROWS[::-1] * 3),
        ("Patient", ROWS + 101),
        ("timestamp", 1.7e9 + ROWS**2 / 4),
        ("time", 1_700_000_000 + ROWS**2),
        ("Time (s)", ROWS / 10),
        ("day", ROWS % 10),
        ("logged", 1_700_000_000_000_000_000 + 1000 * ROWS),
        ("fiscal_year", 1990 + ROWS // 4),
    ],
)
def test_counters_and_clocks_are_labels(run, name, column):
    table = TABLE.assign(**{name: column})
    assert variances(run, table) == spectrum_of(TABLE.cov())
    assert len(variances(run, table, "--columns", "1:5")) == 5


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("dose", ROWS),
        ("nitrogen", 10 * ROWS),
        ("nitrogen", ROWS % 5),
        ("NO", ROWS**2 % 23),
        ("time", np.sort(X[:, 0]) + 10),
        ("price index", 100 + ROWS**2 % 23),
        ("profit", np.r_[-999, (X[1:, 0] * 900).round()]),
        ("price", np.r_[999, 30 * ROWS[1:] % 700]),
        ("score", np.r_[99, 90 + ROWS[1:] % 7]),
    ],
)
def test_measurements_that_resemble_counters_or_codes(run, name, column):
    table = TABLE.assign(**{name: column})
    assert variances(run, table) == spectrum_of(table.cov())


@pytest.mark.parametrize("code", [-999, -99.99, 9999])
@pytest.mark.parametrize("kind", ["csv", "npy", "float32"])
def test_a_code_for_a_gap_anywhere(run, code, kind):
    values = np.tile(X[:, :2].round(2), (300, 1))
    values[11_000, 1] = code
    content = values.astype(np.float32) if kind == "float32" else values
    if kind == "csv":
        content = pd.DataFrame(values).to_csv(header=["a", "b"], index=False)
    assert f"pass --na-values {code}, or --allow-codes" in run.error(content)
    for options, rows in (
        (["--allow-codes"], values),
        (["--na-values", code, "--drop-missing"], np.delete(values, 11_000, 0)),
    ):
        expected = np.linalg.eigvalsh(np.cov(rows.T))[::-1]
        assert variances(run, content, *options) == pytest.approx(expected, 1e-4)


def with_totals(name, scale=1.0, last=""):
    lines = ["item,a,b,c,d"]
    for group, rows in zip("NSEW", np.split(X, 4), strict=True):
        lines += ["x," + ",".join(map(str, row)) for row in rows]
        lines.append(f"{name.format(group)}," + ",".join(map(str, rows.sum(axis=0) * scale)))
    lines += [f"{last}," + ",".join(map(str, X.sum(axis=0)))] * bool(last)
    return "\n".join(lines)


@pytest.mark.parametrize("name", ["Total", "Subtotal", "{} Total", "Total {}"])
@pytest.mark.parametrize("last", ["", "Grand Total"])
def test_subtotals_are_left_out(run, name, last):
    assert variances(run, with_totals(name, last=last)) == spectrum_of(TABLE.cov())


@pytest.mark.parametrize("text", [with_totals("Subtotal", 1.001), with_totals("Mean", 0.1)])
def test_doubtful_summaries_are_all_listed(run, text):
    assert "--drop-rows 12,23,34,45." in run.error(text)
    assert variances(run, text, "--drop-rows", "12,23,34,45") == spectrum_of(TABLE.cov())


def test_labels_that_only_sound_like_summaries(run):
    table = TABLE.assign(grade=["Good", "Average"] * 20, film=["Total Recall", *"x" * 39])
    assert variances(run, table) == spectrum_of(TABLE.cov())


@pytest.mark.parametrize(
    "content",
    [
        "value\n5\n3\n2\n",
        "component,value\n1,5\n2,3\n3,2\n",
        "PC,Eigenvalue,share\nPC1,5,0.5\nPC2,3,0.3\nPC3,2,0.2\n",
        np.array([[5], [3], [2], [np.nan]]),
    ],
)
def test_a_spectrum_in_a_column(run, content):
    (item,) = run.report(content, "--eigenvalues")["items"]
    assert item["explained_variance_ratio"] == pytest.approx([0.5, 0.3, 0.2])


def test_several_columns_of_components_need_a_choice(run):
    text = "component,variance,share\n1,5,0.5\n2,3,0.3\n3,2,0.2\n"
    assert "with --columns" in run.error(text, "--eigenvalues")
    assert variances(run, text, "--eigenvalues", "--columns", "variance") == [5, 3, 2]


@pytest.mark.parametrize(
    "content",
    ["n,e1,e2,e3\nA,4,2,\nB,5,3,1\n", "4,2\n5,3,1\n", np.array([[4, 2, np.nan], [5, 3, 1]])],
)
def test_spectra_of_different_lengths(run, content):
    items = run.report(content, "--eigenvalues", "-k", 1)["items"]
    assert [(item["total_variance"], item["noise_variance"]) for item in items] == [(6, 2), (9, 2)]
    items = run.report(content, "--eigenvalues")["items"]
    assert [item["explained_variance"] for item in items] == [[4, 2], [5, 3, 1]]


def test_a_gap_inside_a_spectrum(run):
    text = "e1,e2,e3\n4,,1\n5,3,1\n"
    assert "line 2, column 'e2': the value is missing" in run.error(text, "--eigenvalues")
    assert "cannot go with" in run.error(text, "--eigenvalues", "--drop-missing")


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%m/%d/%Y", "%d.%m.%Y", "%Y%m%d"])
def test_windows_run_forward_in_time(run, form):
    table = TABLE.assign(date=pd.date_range("2023-12-20", periods=40).strftime(form))
    oldest_first, newest_first = (
        run.report(rows.to_csv(index=False), "--window", 10, "--step", 7)["items"]
        for rows in (table, table[::-1])
    )
    assert [item["index"] for item in newest_first] == table.date[9::7].tolist()
    for ours, expected in zip(newest_first, oldest_first, strict=True):
        assert ours["explained_variance"] == pytest.approx(expected["explained_variance"])


def test_a_group_whose_rows_all_have_gaps_is_no_item(run):
    text = "g,a\nx,\ny,1\n,4\ny,2\nz,5\nz,9\n"
    assert "line 2, column 'a'" in run.error(text, "--group-by", "g")
    array = np.array([[1, np.nan], [2, 1], [np.nan, 4], [2, 2], [3, 5], [3, 9]])
    for content, labels in (text, "yz"), (array, "23"):
        items = run.report(content, "--group-by", 1, "--drop-missing")["items"]
        assert {i["index"]: i["mean"] for i in items} == {labels[0]: [1.5], labels[1]: [7]}
