import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from openpyxl import Workbook

from rsa_jax.errors import InputError
from rsa_jax.tabular import parse_numbers, read_table, require_columns
from rsa_jax.text import parse_number
from rsa_jax.written_csv import read_written_csv, write_csv


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return write_and_read


SAVED_FORMS = {
    "clean": 'game,text\n1,"a, b; c"\n2,NA\n',
    "byte-order mark": '\ufeffgame,text\n1,"a, b; c"\n2,NA\n',
    "crlf": 'game,text\r\n1,"a, b; c"\r\n2,NA',
    "cr": 'game,text\r1,"a, b; c"\r2,NA\r',
    "tabs": "game\ttext\n1\ta, b; c\n2\tNA\n",
    "semicolons": 'game;text\n1;"a, b; c"\n2;NA\n',
    "excel's hint": 'sep=;\ngame;text\n1;"a, b; c"\n2;NA\n',
    "spaces": 'game , text\n1, "a, b; c"\n 2 , NA \n',
    "blank rows": '\ngame,text\n,\n1,"a, b; c"\n\n2,NA\n,\n',
    "title": 'Study 1\n\ngame,text\n1,"a, b; c"\n2,NA\n',
    "title with a comma": 'Study 1, pilot\ngame;text\n1;"a, b; c"\n2;NA\n',
    "padded title": 'Study 1,\n,\ngame,text\n1,"a, b; c"\n2,NA\n',
    "empty columns": 'game,text,,\n1,"a, b; c",,\n2,NA\n',
    "write.csv": '"","game","text"\n"1",1,"a, b; c"\n"2",2,NA\n',
    "write.table": '"game"\t"text"\n"1"\t1\t"a, b; c"\n"2"\t2\tNA\n',
    "pandas twice": ',Unnamed: 0,game,text\n0,0,1,"a, b; c"\n1,1,2,NA\n',
}


@pytest.mark.parametrize("expected", [(), ("game", "text")])
@pytest.mark.parametrize("form", SAVED_FORMS)
def test_saved_forms_give_the_clean_table(read, form, expected):
    table = read(SAVED_FORMS[form], expected=expected)
    assert table.to_dict("list") == {"game": ["1", "2"], "text": ["a, b; c", "NA"]}


def test_expected_names_set_the_case_and_find_the_header(read):
    table = read("Exported,Monday\nGAME,Text,Other\n1,a,b\n", expected=["game", "text"])
    assert table.to_dict("list") == {"game": ["1"], "text": ["a"], "Other": ["b"]}
    assert read("My grid\nAlpha\n1\n2\n", expected=["alpha"]).to_dict("list") == {"alpha": ["1", "2"]}


def test_a_value_that_reads_like_a_column_is_not_the_header(read):
    assert list(read("who,said\nspeaker,hi\n", expected=["speaker"]).columns) == ["who", "said"]


def test_rows_keep_their_line_numbers_and_skipped_rows_are_counted(read):
    table = read('Title\ngame,text\n1,"two\r\nlines"\n\n2,\n3,null\n')
    assert table["text"].to_dict() == {3: "two\nlines", 6: "", 7: "null"}
    assert (table.attrs["title_rows"], table.attrs["blank_rows"]) == (1, 1)


def test_without_a_header(read):
    assert read("1,5;2;\n3,5;4;\n", header=False).to_dict("list") == {0: ["1,5", "3,5"], 1: ["2", "4"]}
    assert read("Title\na,b\nb,c\n", header=False)[1].tolist() == ["", "b", "c"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\n\n", "is empty"),
        ("game,text\r\n1,a\r\n2,café\r\n".encode("cp1252"), "line 3: this is not UTF-8"),
        ("game,text\n1,a\n".encode("utf-16"), "not UTF-8"),
        ("game,Game\n1,2\n", "two columns named 'game'"),
        ("game,text\n1,a\n2,b,c\n", "line 3: 3 cells where 2"),
        ("game,text\n1,a\n2\n", "line 3: 1 cells where 2"),
        ("game\n1,5\n2,5\n", "line 2: 2 cells where 1"),
        ('game,text\n1,"open\n2,b\n', "line 2: a quoted cell"),
        ('game\ttext\na\t"open\nb\tfine\n\nc\tshut"\n', "line 2: a quote opens here and closes on line 5"),
        ('game,text,ok\n1,"open,T\n2,shut",F\n', "line 2: a quote opens here"),
        ("game,text\n1,a\ngame,text\n2,b\n", "line 3: the header appears again"),
    ],
)
def test_broken_files_name_the_cause(read, content, cause):
    with pytest.raises(InputError, match=cause) as error:
        read(content, expected=["game", "text"])
    assert "\n" not in str(error.value)


def test_a_quoted_cell_may_hold_lines_and_delimiters(read):
    assert read('game,text\n1,"first\nthen, second"\n')["text"].tolist() == ["first\nthen, second"]
    assert read('game\ttext\n1\t"first\nsecond"\n')["text"].tolist() == ["first\nsecond"]
    assert read('game,text\n1,"first""\n2,second"\n')["text"].tolist() == ['first"\n2,second']


def test_only_an_unquoted_na_is_missing(read):
    table = read('a,b,c\nNA,"NA","say ""NA"",\nNA"\n "NA",NA,x\n', r_missing=True)
    assert table.fillna("gap").to_numpy().tolist() == [["gap", "NA", 'say "NA",\nNA'], ["NA", "gap", "x"]]


def test_sizes_past_a_limit_name_it(read, tmp_path):
    with pytest.raises(InputError, match="line 2: a cell is longer than the limit of 131,072"):
        read("game,text\n1," + "a" * 2_000_000)
    with pytest.raises(InputError, match="rows in a table are more than the limit of 5,000,000"):
        read("\n" * 5_000_001)
    with pytest.raises(InputError, match="columns in a table are more than the limit of 16,384"):
        read("a" + "," * 20_000)
    for digits in ("9" * 5000, "9" * 100_000 + "x"):
        with pytest.raises(InputError, match=r"expected a number, found '9{50,60}\.\.\.$"):
            parse_number(digits)
    with (tmp_path / "sparse.csv").open("wb") as file:
        file.truncate(251 * 10**6)
    with pytest.raises(InputError, match="limit of 250,000,000"):
        read_table(tmp_path / "sparse.csv")


def test_a_workbook_reads_as_its_csv_file_would(tmp_path):
    book = Workbook()
    for row in (
        ["Pilot"],
        [],
        ["Game", "x", "ok", "text"],
        [1.0, 0.1, True, "NA"],
        [2, "#REF!", False, None],
    ):
        book.active.append(row)
    book.create_sheet("old", 0).sheet_state = "hidden"
    book.active = book.create_sheet("notes")
    book.save(tmp_path / "book.xlsx")
    table = read_table(tmp_path / "book.xlsx", expected=["game", "text"], r_missing=True)
    assert table.to_dict("index") == {
        4: {"game": "1", "x": "0.1", "ok": "TRUE", "text": "NA"},
        5: {"game": "2", "x": "#REF!", "ok": "FALSE", "text": ""},
    }


def test_a_sheet_with_na_in_several_columns_has_rs_gaps(tmp_path):
    pd.DataFrame({"a": ["NA", "x"], "b": ["y", "NA"]}).to_excel(tmp_path / "r.xlsx", index=False)
    assert read_table(tmp_path / "r.xlsx", r_missing=True).isna().sum().tolist() == [1, 1]


def test_broken_and_vast_workbooks_name_the_cause(tmp_path):
    (tmp_path / "book.xlsx").write_text("game,text\n")
    with pytest.raises(InputError, match="not a readable workbook"):
        read_table(tmp_path / "book.xlsx")
    book = Workbook()
    book.active["A1"] = book.active["XFD1000000"] = "far"
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(InputError, match="cells in a table are more than the limit of 50,000,000"):
        read_table(tmp_path / "book.xlsx")


def test_missing_file_and_column(read, tmp_path):
    with pytest.raises(InputError, match=r"nowhere\.csv: No such file"):
        read_table(tmp_path / "nowhere.csv")
    with pytest.raises(InputError, match="no column 'text'; found: 'game', 'words'"):
        require_columns(read("game,words\n1,a\n"), ["game", "text"])


@pytest.mark.parametrize(
    ("text", "delimiter", "number"),
    [
        ("1.5", ",", 1.5),
        ("-1E-3", ",", -0.001),
        ("1,5", ";", 1.5),
        ("1,250", ";", 1.25),
        ("0,125", "\t", 0.125),
    ],
)
def test_numbers(text, delimiter, number):
    assert parse_number(text, delimiter=delimiter) == number


@pytest.mark.parametrize(
    ("text", "delimiter"),
    [("1,5", ","), ("1,024", "\t"), ("1.234,5", ";"), ("", ","), ("nan", ","), ("1e999", ","), ("1_0", ",")],
)
def test_doubtful_numbers_are_refused(text, delimiter):
    with pytest.raises(InputError):
        parse_number(text, delimiter=delimiter)


def test_a_column_of_numbers(read):
    table = read("alpha;bias\n1,5;0,1\n2,5;none\n")
    assert parse_numbers(table, "alpha").tolist() == [1.5, 2.5]
    with pytest.raises(InputError, match="line 3, column 'bias': expected a number, found 'none'"):
        parse_numbers(table, "bias")


def test_a_point_that_may_group_thousands_is_refused_among_decimal_commas(read):
    assert parse_numbers(read("alpha;bias\n1.200;0.1\n"), "alpha").tolist() == [1.2]
    with pytest.raises(InputError, match=r"line 2, column 'alpha': the point in '1\.200' is ambiguous"):
        parse_numbers(read("alpha;bias\n1.200;0,1\n"), "alpha")


def test_written_values_come_back(tmp_path):
    texts = ["=1+1", "'=quoted", "-", "@home", "NA", "", 'a "b",\nc', "'plain"]
    frame = pd.DataFrame(
        {
            "=name": texts,
            "code": [None, "007", "1", "2", "3", "4", "5", "x"],
            "level": pd.Categorical(texts),
            "alpha": pd.Categorical([0.5, 2.0] * 4),
            "mean": [0.1 + 0.2, 1 / 3, -1e-300, np.nan, 1e22, np.inf, 2.0, np.pi],
            "single": np.linspace(0, 1, 8, dtype="float32"),
            "se": np.nan,
            "n": range(-4, 4),
            "flag": [True, False] * 4,
        }
    )
    write_csv(frame, tmp_path / "out.csv")
    expected = frame.astype({"level": str, "alpha": float, "single": float})
    pd.testing.assert_frame_equal(read_written_csv(tmp_path / "out.csv", ["se"]), expected, check_exact=True)


def test_pieces_append_and_formulas_stay_text():
    file = io.BytesIO()
    write_csv(pd.DataFrame({"word": ["=A1"], "change": [-1.5]}), file)
    write_csv(pd.DataFrame({"word": pd.Categorical(["+1"]), "change": [2.5]}), file, header=False)
    write_csv(pd.DataFrame({"word": ["@x", 3], "change": [0.5, 0.5]}), file, header=False)
    rows = list(csv.reader(io.StringIO(file.getvalue().decode())))
    assert rows == [["word", "change"], ["'=A1", "-1.5"], ["'+1", "2.5"], ["'@x", "0.5"], ["3", "0.5"]]


PIECES = [*',;\t"\n\n\r 1a\0\ufeff', "NA", '"NA"', "game", "text", "Unnamed: 0"]


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "table.csv"


@given(
    content=st.binary()
    | (st.text() | st.lists(st.sampled_from(PIECES), min_size=5).map("".join)).map(str.encode),
    header=st.booleans(),
    r_missing=st.booleans(),
)
def test_any_file_gives_a_table_or_one_line(scratch, content, header, r_missing):
    scratch.write_bytes(content)
    try:
        table = read_table(scratch, expected=["game", "text"], header=header, r_missing=r_missing)
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert table.columns.is_unique and table.index.is_unique
        assert all(text == text.strip() for _, cells in table.items() for text in cells.dropna())


LOOKALIKES = [
    "007",
    "1",
    "1e5",
    "true",
    "FALSE",
    "2020-01-02",
    "12:30:00",
    "nan",
    "NA",
    "",
    "=1",
    "'-1",
    "\r",
]
TEXTS = st.sampled_from(LOOKALIKES) | st.text()
CELLS = {
    "str": TEXTS | st.none(),
    "float64": st.floats(),
    "int64": st.integers(-(2**63), 2**63 - 1),
    "bool": st.booleans(),
}


@st.composite
def frames(draw):
    size = draw(st.integers(1, 3))
    kinds = draw(st.dictionaries(TEXTS, st.sampled_from(list(CELLS)), min_size=1, max_size=3))
    columns = {
        name: draw(st.lists(CELLS[kind], min_size=size, max_size=size)) for name, kind in kinds.items()
    }
    return pd.DataFrame(columns)


@given(frame=frames())
@example(frame=pd.DataFrame({text: [text] for text in LOOKALIKES}))
def test_what_is_written_reads_back_the_same(scratch, frame):
    write_csv(frame, scratch)
    again = read_written_csv(scratch, frame.select_dtypes("float").columns)
    pd.testing.assert_frame_equal(again, frame, check_exact=True)
