import datetime
import io
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

from cli_runner import Command
from reference import G

CLEAN = "a,b\n2.5,0\n-2.5,0\n0,1\n0,-1\n"
EXPECTED = """\
component  explained_variance     ratio  cumulative  noise_variance
        1            4.166667  0.862069    0.862069       0.6666667
"""


@pytest.fixture
def run(tmp_path, capsys):
    return Command(tmp_path, capsys)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        "\n" + CLEAN + "\n,\n",
        CLEAN[4:],
        "\ufeff" + CLEAN[4:],
        CLEAN.replace("a,b", "w (kg; net),h"),
        CLEAN.replace("a,b", '"3 Mo","b; c"'),
        ",a,b\n0,2.5,0\n1,-2.5,0\n2,0,1\n3,0,-1\n",
        ",0,1\n0,2.5,0\n1,-2.5,0\n2,0,1\n3,0,-1\n",
        "day,a,who,b\n2020-01-01,2.5,x,0\n1/2/2020,-2.5,y,0\n"
        "03.01.2020,0,z,1\n2020-01-04 10:00,0,w,-1\n",
        "x,2.5,0\ny,-2.5,0\nz,0,1\nw,0,-1\n",
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "|"),
        CLEAN.replace("a", "é€").encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "Title\n" + CLEAN,
        "ip,a,b\n10.0.0.1,2.5,0\n192.168.100.2,-2.5,0\n192.168.100.200,0,1\n10.0.0.2,0,-1\n",
        'n, a, b\n"x", "2.5", 0\n"y, z", -2.5, 0\nz, 0, 1\nw, 0, -1\n',
        "Sales, by site\n\n" + CLEAN + "\nSource: us\n",
        "# made by, someone\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Title\n" + CLEAN[4:],
        CLEAN.replace("a,b", "2001,2002"),
        CLEAN.replace("a,b", "3 Mo,1 Yr"),
        CLEAN.replace("a,b", "a,a"),
        CLEAN.replace("-", "\u2212"),
        CLEAN.replace(",", ",,"),
        "Title,,\nland,2001,2002\nx,2.5,0\ny,-2.5,0\nz,0,1\nw,0,-1\n",
        '"a","b"\n"1",2.5,0\n"2",-2.5,0\n"3",0,1\n"4",0,-1\n',
        ",,a,b\n,1,2.5,0\n,2,-2.5,0\n,3,0,1\n,4,0,-1\n",
        "patient_id,a,b\n907,2.5,0\n14,-2.5,0\n33,0,1\n14,0,-1\n",
        "a,b,county\n2.5,0,01001\n-2.5,0,36061\n0,1,06037\n0,-1,48201\n",
        "Year,a,b\n1990,2.5,0\n1991,-2.5,0\n1992,0,1\n1993,0,-1\n",
        "date,a,b\n44260,2.5,0\n44261,-2.5,0\n44262,0,1\n44263,0,-1\n",
        'a,b\n"$1,002.50",0%\n$997.50,0%\n"$1,000.00",1%\n"$1,000",(1%)\n',
        "a;b\n1.002,5;0\n997,5;0\n1.000;1\n1 000;-1\n",
        'n,a,b\n5" disk,2.5,0\ny,-2.5,0\n3" disk,0,1\nw,0,-1\n',
        'n,a,b\n"x,\n""y""",2.5,0\ny,-2.5,0\nz,0,1\nw,0,-1\n',
        "n,a,b\nx,2.5,0\ny,-2.5,0\nz,0,1\nw,0,-1\nTotal,0,0\n",
        "index,a,b\n7,2.5,0\n3,-2.5,0\n9,0,1\n1,0,-1\n",
        "No.,a,b\n1,2.5,0\n2,-2.5,0\n3,0,1\n4,0,-1\n",
        "a,b\n2.5kg,0g\n-2.5kg,0g\n0kg,1g\n0kg,-1g\n",
        "a,b\n2.5 mg/L,0 m2\n-2.5 mg/L,0 m2\n0 mg/L,1 m2\n0 mg/L,-1 m2\n",
        "a;b\n2,5kg;0 °C\n-2,5kg;0 °C\n0,0kg;1 °C\n0,0kg;-1 °C\n",
        "rank,seat,age,a,b\n4th,12B,1990s,2.5,0\n5th,3B,1980s,-2.5,0\n"
        "6th,4B,1990s,0,1\n7th,9B,1970s,0,-1\n",
    ],
)
def test_files_as_people_save_them(run, text):
    status, out, err = run(text, "-k", "1")
    assert (status, out) == (0, EXPECTED)
    assert "using 4 rows of 2 columns" in err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("0,1", "0,oops"), "line 4, column 'b': 'oops' is not a finite number"),
        (CLEAN.replace("0,1", "0,"), "line 4, column 'b': the value is missing"),
        (CLEAN.replace("0,1", "0,inf"), "'inf' is not a finite number"),
        ("name,a\nx,1\ny,2\nTotal,4\n", "line 4 looks like a row of totals"),
        ("n,a\nTotal,7.01\nx,1\ny,2\nz,4\n", "line 2 looks like a row of totals"),
        ("n,a\nx,1\ny,2\nz,4\nMean,2.33\nSD,1.53\n", "line 5 looks like a row of totals"),
        ("a,b\n" + "1,2\n2,1\n" * 5 + "15,15\n", "line 12 looks like a row of totals"),
        (CLEAN.replace("a,b", "0,1"), "pass --header or --no-header"),
        (CLEAN.replace("a,b", "1.5,oops"), "pass --header or --no-header"),
        (",1\n2,3\n4,7\n", "line 1"),
        ("a b\nx y\nz w\n", "no column of numbers"),
        ('a,b,c\n1,2,x\n3,5,y\n4,4,"z\n5,1,w\n', "line 4: check its quotation marks"),
        ("a,b\n1,7\n3,inf\n4,inf\n", "line 3, column 'b': 'inf' is not a finite number"),
        ("nan,nan\n1,7\n3,2\n", "line 1, column #1: the value is missing"),
        ("inf\n1\n3\n", "line 1, column #1"),
        ("a,b\n1,2\n1,2\n", "no variance"),
        ("1.0 2.5\n2.0 3.5\n", "--delimiter space"),
        ("", "it is empty"),
        (CLEAN + "NA,NA\n1,1\n", "line 6, column 'a': the value is missing"),
        (CLEAN.replace("a,b\n", "a,b\nkg,m\n"), "'kg' is not a finite number"),
        ("n,v\nA,oops\nB,1\nC,3\n", "line 2, column 'v': 'oops'"),
        ("a,b\n1,3\n2,late\n4,late\n3,late\n", "line 3, column 'b': 'late'"),
        ('n,a\n"x\ny",1\n\nz,2\nw,oops\nv,4\n', "line 6, column 'a': 'oops'"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3 has more than the table's 2 cells"),
        ("a,b\n1,2\n3\n6,7\n", "line 3, column 'b': the value is missing"),
        ("a;b\n1.234;2\n5.678;3\n", "'1.234' could have decimals or thousands; pass --decimal"),
        ('a,b\n"1,234",2\n5,3\n', "'1,234' could have decimals or thousands; pass --decimal"),
        ("a;b\n1,5;4,5\n2.5;3,5\n", "line 3, column 'a': '2.5' is not a number like -1234,5"),
        ("a\n1,5\n2,25\n3,5\n", "commas could separate columns or decimals"),
        ("a,b\n5%,2\n0.06,3\n", "'5%' is not a number"),
        ("a,b\n5 kg,2\n600 g,3\n", "'5 kg' is not a number in the unit of the whole column"),
        ("a,b\n5.2kg,2\n0.6t,3\n", "'5.2kg' is not a number in the unit of the whole column"),
        ("a,b\nND,1\n<LOD,3\nBDL,2\nn.d.,7\n1.5,5\n", "column 'a': 'ND' is not a finite number"),
        ("r g b\n120 200 255\n101 130 140\n", "pass --delimiter space"),
        ("120 200 255\n101 130 140\n", "pass --delimiter space"),
        ("a\tb\n1.234\t12\n987\t15\n2.450\t11\n", "'1.234' could have decimals or thousands"),
        ("n,2001,2002\nx,1990,2100\ny,2010,1950\n", "pass --header or --no-header"),
        (b"\x1f\x8b\x08\0\0\0", "unpack it"),
        (b"PK\x03\x04\0", "cannot be read as a workbook"),
        (b"PAR1\0\0", "it is damaged"),
        (np.array([[1, 2], [np.nan, 3], [4, 4]]), "row 2, column #1: the value is missing"),
        (np.zeros(5), "shape (5,)"),
        (np.array([{}]), "objects"),
    ],
)
def test_what_cannot_be_read_is_named(run, content, message):
    assert message in run.error(content)


@pytest.mark.parametrize(
    ("text", "options", "mean"),
    [
        ("0,1\n1.5,3.5\n2.5,4.5\n", ["--header"], [2, 4]),
        ("net pay\n1 200\n2 400\n", ["--delimiter", ","], [1800]),
        ("pay\n1 200\n2 400\n", [], [1800]),
        ("a;b\n1,5e-3;1\n2,5e-3;2\n", [], [0.002, 1.5]),
        ("a,b\n2,1\n1,3\n", ["--no-covariance"], [1.5, 2]),
        ("0,2\n1.5,2.5\n1.5,4.5\n", ["--no-header"], [1, 3]),
        ("a;b\n1.234;2\n5.678;4\n", ["--decimal", "."], [3.456, 3]),
        ("a;b\n1.234;2\n5.678;4\n", ["--decimal", ","], [3456, 3]),
        ("a\n1,5\n2,5\n", ["--decimal", ","], [2]),
        ("a\n1,5\n2,7\n", ["--delimiter", ",", "--no-header", "--skip-rows", 1], [1.5, 6]),
        ("  1.0   2.5\n  2.0  -3.5\n", ["--delimiter", "space"], [1.5, -0.5]),
        ("a,b\nkg,m\n1,2\n3,6\nTotal,9\n", ["--drop-rows", "2,5"], [2, 4]),
        ("9,9\n8,8\na,b\n1,2\n3,6\n", ["--skip-rows", 2], [2, 4]),
        (
            "a,b\n1,2\n3,6\n***,1\n5,-99.0\n,2\n",
            ["--na-values", "-99,***", "--drop-missing"],
            [2, 4],
        ),
        ("a,b,c\n1,2,5\n3,6,x\n", ["--exclude", "c"], [2, 4]),
        ("a,b,c\n1,2,5\n3,6,7\n", ["--columns", "c,1"], [6, 2]),
        ("a,b,c\n1,2,5\n3,6,7\n", ["--columns", "b:c"], [4, 6]),
        ('"a,b",c\n1,2\n3,6\n', ["--columns", "a,b"], [2]),
        ("id,b\n0010,2\n0030,6\n", ["--columns", "id,b"], [20, 4]),
        ("ID,OD\n1.5,2\n2.5,6\n", [], [2, 4]),
        ("Year,b\n1990,2\n1992,6\n", ["--columns", "Year,b"], [1991, 4]),
        ("вес,b\n1,2\n3,6\n".encode("cp1251"), ["--encoding", "cp1251", "--columns", "вес"], [2]),
        (np.array([[1, 2], [3, 6], [-9, 0]]), ["--na-values", "-9", "--drop-missing"], [2, 4]),
    ],
)
def test_the_options_settle_it(run, text, options, mean):
    assert run.report(text, *options)["items"][0]["mean"] == pytest.approx(mean)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("n,a,e\nx,1,\ny,2,\n", "left out as labels: 'n'\nbatchpca: left out as empty: 'e'"),
        ("a\tb\n1.234\t2\n5.678\t4\n", "the point in '1.234' is taken as the decimal mark"),
        ("a;b\n1.234;2,5\n5.678;4\n", "column 'a': '1.234' is read as 1234"),
        ("2001,2002\n1,2\n4,3\n", "line 1 is taken as column names"),
    ],
)
def test_what_was_assumed_is_said(run, text, note):
    status, _, err = run(text)
    assert status == 0
    assert note in err


def test_what_comes_after_the_first_thousand_rows(run):
    start = "a;b\n" + "1;2\n3;5\n" * 600
    assert run.report(start + "2,5;1.000\n")["items"][0]["mean"] == pytest.approx(
        [2402.5 / 1201, 5200 / 1201]
    )
    assert "line 1202, column 'b': 'oops'" in run.error(start + "2;oops\n")
    longer = run.report(start + "2;3;;;\n1;2;3;4;5\n", "--drop-rows", 1203)
    assert longer["items"][0]["n_samples"] == 1201
    for row in "2;3;4\n", "2;3;4;5\n":
        assert "line 1202 has more" in run.error(start + row)
    assert "line 1202, column 'b': the value is missing" in run.error(start + "2\n")


def test_a_low_number_that_recurs_alone_is_refused(run):
    text = "a\n1\n-200\n3\n-200\n-200\n"
    assert "pass --na-values -200, or --allow-codes" in run.error(text)
    variance = lambda *options: run.report(text, *options)["items"][0]["total_variance"]  # noqa: E731
    assert variance("--na-values", "-200", "--drop-missing") == 2
    assert variance("--allow-codes") == pytest.approx(np.var([1, 3, -200, -200, -200], ddof=1))


@pytest.mark.parametrize(
    "column", [[-200] * 4, [-100, 100] * 3, [-200, -200, 1, 2], [-200, -200, -200, -150, 5]]
)
def test_other_low_numbers_are_measurements(run, column):
    text = "a,b\n" + "".join(f"{a},{i * i}\n" for i, a in enumerate(column))
    expected = np.var(column, ddof=1) + np.var(np.arange(len(column)) ** 2, ddof=1)
    assert run.report(text)["items"][0]["total_variance"] == pytest.approx(expected)


def test_the_advice_for_a_long_code_works(run):
    text = "a\n1\n3\n" + "-2147483648\n" * 3
    assert "pass --na-values -2147483648," in run.error(text)
    (item,) = run.report(text, "--na-values", "-2147483648", "--drop-missing")["items"]
    assert item["total_variance"] == 2


def test_a_decimal_comma_in_na_values_is_refused(run):
    assert "one number or two" in run.error("a;b\n1,5;0\n2;1\n", "--na-values", "-200,0")


def test_nanosecond_timestamps_keep_their_digits(run):
    times = [1_700_000_000_000_000_000 + i for i in (1, 2, 3)]
    pl.DataFrame({"t": times}).write_parquet(path := run.folder / "t.parquet")
    for content in path, "t\n" + "\n".join(map(str, times)):
        (item,) = run.report(content)["items"]
        assert (item["explained_variance"], item["mean"]) == ([1], [1.7e18])


def test_a_workbook(run):
    book, table = openpyxl.Workbook(), G(6, 2) * [1e-12, 1]
    table[:2, 1] = 1.234, 7
    book.active.append(["Read me"])
    sheet = book.create_sheet("Data")
    for row in [["Title"], [], [None, "day", "code", 2001, 2002]]:
        sheet.append(row)
    for i, (a, b) in enumerate(table.tolist()):
        sheet.append(
            [None, datetime.datetime(2020, 1, i + 1), f"00{i // 3}", a, b if i - 1 else "7"]
        )
    book.save(path := run.folder / "book.xlsx")
    items = run.report(path, "--group-by", "code")["items"]
    assert [item["index"] for item in items] == ["000", "001"]
    assert items[0]["mean"] == pytest.approx(table[:3].mean(axis=0), rel=1e-14, abs=0)
    assert run.report(path, "--window", 6, "--sheet", 2)["items"][0]["index"] == "2020-01-06"
    assert "the sheets are 'Sheet', 'Data'" in run.error(path, "--sheet", "data")


def test_parquet(run):
    frame = pd.read_csv(io.StringIO(CLEAN)).astype({"a": "float32"}).set_axis([9, 4, 7, 1])
    extra = {"day": pd.date_range("2020-01-01", periods=4), "flag": True, "list": [[1]] * 4}
    frame.assign(**extra).to_parquet(path := run.folder / "data.parquet")
    status, out, err = run(path, "-k", 1, "--scores", scores := run.folder / "scores.csv")
    assert (status, out) == (0, EXPECTED)
    assert "left out as labels: #1, 'day', 'flag', 'list'" in err
    assert scores.read_text().splitlines()[1] == "9,2020-01-01,true,1,2.5"


@pytest.mark.parametrize("kind", ["csv", "parquet", "npy"])
def test_standard_input(run, monkeypatch, kind):
    frame, content = pd.read_csv(io.StringIO(CLEAN)), io.BytesIO()
    if kind == "npy":
        np.save(content, frame.to_numpy())
    else:
        getattr(frame, f"to_{kind}")(content)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.getvalue())))
    assert run(Path("-"), "-k", 1)[:2] == (0, EXPECTED)


def test_a_missing_file(run):
    assert (
        run(Path("absent\x1b.csv"))[2] == "batchpca: absent\\x1b.csv: No such file or directory\n"
    )


def test_a_damaged_npy_header(run):
    np.save(path := run.folder / "data.npy", G(3, 2))
    path.write_bytes(path.read_bytes().replace(b"}", b"("))
    assert "header" in run.error(path)


def test_as_a_program(run_python, tmp_path):
    (tmp_path / "data.csv").write_text(CLEAN)
    assert run_python("-m", "batchpca", tmp_path / "data.csv", "-k", "1") == EXPECTED


def test_without_the_extras(run_python, tmp_path):
    np.save(tmp_path / "data.npy", G(5, 2))
    (tmp_path / "data.csv").write_text(CLEAN)
    code = """
import os, sys
sys.modules.update(dict.fromkeys(["polars", "bs4", "python_calamine", "matplotlib"]))
from batchpca.cli import main
os.chdir(sys.argv[1])
sys.stderr = sys.stdout
runs = ["--show-config"], ["data.npy", "--scores", "scores.csv"], ["data.csv"]
print([main(arguments) for arguments in runs])
"""
    *_, error, statuses = run_python("-c", code, tmp_path).splitlines()
    assert statuses == "[0, 0, 1]"
    assert '".[cli]"' in error


@pytest.mark.parametrize(
    ("name", "options", "shape", "how"),
    [
        ("treasury_2000", [], (251, 10), {}),
        ("10_Industry_Portfolios", [], (1134, 10), {"skiprows": 11}),
        (
            "AirQualityUCI",
            ["--allow-codes"],
            (9357, 13),
            {"sep": ";", "decimal": ",", "usecols": range(15)},
        ),
        (
            "AirQualityUCI",
            ["--na-values", "-200", "--drop-missing"],
            (827, 13),
            {"sep": ";", "decimal": ",", "usecols": range(15), "na_values": [-200, "-200,0"]},
        ),
        (
            "GISTEMP_GLB",
            ["--na-values", "***", "--drop-missing"],
            (141, 18),
            {"skiprows": 1, "na_values": "***"},
        ),
        ("QteVie", [], (36, 22), {"sep": ";", "encoding": "latin-1"}),
        ("ozoneNA", ["--drop-missing"], (13, 11), {"sep": ";"}),
    ],
)
def test_published_tables(run, public_data, name, options, shape, how):
    path = public_data / f"tables/{name}.csv"
    frame = pd.read_csv(path, index_col=0, **how).select_dtypes("number").dropna()
    report = run.report(path, "-k", 3, *options)
    assert (report["items"][0]["n_samples"], len(report["feature_names"])) == shape
    assert report["feature_names"] == list(frame.columns.str.strip())
    expected = np.linalg.eigvalsh(frame.cov())[:-4:-1]
    assert report["items"][0]["explained_variance"] == pytest.approx(expected, rel=1e-10)


def test_air_quality_s_code_for_missing_is_not_taken_as_a_number(run, public_data):
    assert "pass --na-values -200" in run.error(public_data / "tables/AirQualityUCI.csv")


@pytest.mark.parametrize(
    ("name", "options", "published"),
    [
        ("classic/USArrests", ["--standardize"], [1.5748783**2, 0.9948694**2]),
        ("classic/iris", [], [2.0562689**2, 0.4926162**2]),
        ("classic/decathlon", ["--standardize", "--columns", "100m:1500m"], [3.272, 1.737]),
        ("classic/Harman23_cor", [], [4.67, 1.77]),
        ("classic/Harman74_cor", [], [8.135, 2.096]),
        ("onedal/pca_normalized", ["--standardize"], [3.492694, 1.677875]),
    ],
)
def test_published_answers(run, public_data, name, options, published):
    (item,) = run.report(public_data / f"{name}.csv", "-k", 2, *options)["items"]
    assert item["explained_variance"] == pytest.approx(published, rel=1e-3)


@pytest.mark.parametrize("names", [["site"], ["site", "plot"], [None, None]])
def test_a_pandas_index_in_parquet_is_a_label(run, names):
    index = pd.MultiIndex.from_arrays([[9, 4, 70, 1]] * len(names), names=names)
    pd.read_csv(io.StringIO(CLEAN)).set_axis(index).to_parquet(path := run.folder / "data.parquet")
    assert run(path, "-k", 1)[:2] == (0, EXPECTED)


@pytest.mark.parametrize(
    "names",
    ["nm,400.5,410.2,421.7", "dose,0.5,1,4", "h,0,6,24", "land,2020,2019,2021", ",3,1,2", "x,2020"],
)
def test_numbers_that_may_be_names_are_not_taken_as_data(run, names):
    rows = "".join(f"r{i},{i % 5 + 3},{i % 2},{i * i % 7}\n" for i in range(12))
    if names.count(",") == 1:
        rows = "".join(f"r{i},{i % 5}\n" for i in range(12))
    assert "pass --header or --no-header" in run.error(f"{names}\n{rows}")
    assert run.report(rows)["items"][0]["n_samples"] == 12


def test_a_point_that_could_group_thousands_beside_semicolons_is_noted(run):
    status, _, notes = run("part;cost\n1.1;1.100\n1.2;2.300\n2.1;950\n")
    assert (status, "the point in '1.100' is taken as the decimal mark" in notes) == (0, True)
