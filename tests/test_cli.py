import numpy as np
import pytest

import reference
from batchpca.cli import main
from reference import G, S

CLEAN = "a,b\n2.5,0\n-2.5,0\n0,1\n0,-1\n"
EXPECTED = """\
component  explained_variance     ratio  cumulative  noise_variance
        1            4.166667  0.862069    0.862069       0.6666667
"""


@pytest.fixture
def run(tmp_path, capsys):
    def run(content, *options):
        if isinstance(content, np.ndarray):
            np.save(path := tmp_path / "data.npy", content)
        else:
            path = tmp_path / "data.csv"
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return main([str(path), *options]), *capsys.readouterr()

    return run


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
        ("a;b\n1,5;2\n2,5;3\n", "line 2, column 'a': '1,5' is not a plain number"),
        ("a,b\n5%,2\n6%,3\n", "'5%' is not a plain number"),
        ("a,b\n$5,2\n$6,3\n", "'$5' is not a plain number"),
        ("Title\n" + CLEAN, "line 2 has 2 cells but line 1 has 1"),
        ("name,a\nx,1\ny,2\nTotal,3\n", "line 4 is a row of totals"),
        ("a,b\n" + "1,2\n2,1\n" * 5 + "15,15\n", "line 12 is a row of totals"),
        (CLEAN.replace("a,b", "2001,2002"), "pass --header or --no-header"),
        (CLEAN.replace("a,b", "0,1"), "pass --header or --no-header"),
        (CLEAN.replace("a,b", "1.5,oops"), "pass --header or --no-header"),
        (",1\n2,3\n4,7\n", "line 1"),
        ("a b\nx y\nz w\n", "no column holds numbers"),
        ('a,b,c\n1,2,x\n3,5,y\n4,4,"z\n5,1,w\n', "line 4: check its quotation marks"),
        ("a,b\n1,7\n3,inf\n4,inf\n", "line 3, column 'b': 'inf' is not a finite number"),
        ("nan,nan\n1,7\n3,2\n", "line 1, column #1: the value is missing"),
        ("inf\n1\n3\n", "line 1, column #1"),
        ("1.0 2.5\n2.0 3.5\n", "separate columns by commas"),
        ("", "fewer than two rows"),
        ("é,b\n1,2\n".encode("latin-1"), "UTF-8"),
        ("a,b\n1,2\n1,2\n", "no variance"),
        (np.zeros(5), "shape (5,)"),
        (np.array([{}]), "objects"),
        (np.zeros((2, 4, 3)), "Invalid item 0: it has no variance"),
    ],
)
def test_what_cannot_be_read_is_named(run, content, message):
    status, out, err = run(content)
    assert (status, out) == (1, "")
    assert message in err.splitlines()[-1]


def test_the_header_options_settle_it(run):
    assert run(CLEAN.replace("a,b", "2001,2002"), "-k", "1", "--header")[1] == EXPECTED
    assert "using 5 rows" in run(CLEAN.replace("a,b", "0,1"), "--no-header")[2]


def test_a_stack(run):
    tables = G(3, 20, 4)
    status, out, _ = run(tables, "-k", "2", "--standardize")
    rows = [line.split() for line in out.splitlines()[1:]]
    assert (status, [row[:2] for row in rows[:3]]) == (0, [["0", "1"], ["0", "2"], ["1", "1"]])
    expected = reference.spectrum(tables[2], standardize=True)
    assert [float(rows[5][i]) for i in (2, 5)] == pytest.approx(
        [expected[1], expected[2:].mean()], 1e-6
    )


def test_a_fraction_and_a_count_too_large(run):
    assert len(run(S(3, 2, 1), "-k", "0.9")[1].splitlines()) == 1 + 2
    assert "at most 3" in run(S(3, 2, 1), "-k", "4")[2]


def test_control_characters_do_not_reach_the_terminal(run):
    assert "\x1b" not in run(CLEAN.replace("a,b", "\x1b[2Ja,b"))[2]


def test_a_missing_file(capsys):
    assert main(["absent\x1b.csv"]) == 1
    assert capsys.readouterr().err == "batchpca: absent\\x1b.csv: No such file or directory\n"


def test_as_a_program(run_python, tmp_path):
    (tmp_path / "data.csv").write_text(CLEAN)
    assert run_python("-m", "batchpca", tmp_path / "data.csv", "-k", "1") == EXPECTED


def test_nanosecond_timestamps_keep_their_digits(run):
    text = "t\n" + "".join(f"{1_700_000_000_000_000_000 + i}\n" for i in (1, 2, 3))
    assert run(text)[1].splitlines()[1].split()[1] == "1"


def test_a_damaged_npy_header(tmp_path, capsys):
    np.save(path := tmp_path / "data.npy", G(3, 2))
    path.write_bytes(path.read_bytes().replace(b"}", b"("))
    assert main([str(path)]) == 1
    assert "header" in capsys.readouterr().err
