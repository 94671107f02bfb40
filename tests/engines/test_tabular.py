import numpy as np
import pandas as pd
import pytest

import jaxlearn as jl
from jaxlearn.core import tabular
from jaxlearn.core.tabular import column, numbers, read_table

CLEAN = "subject,choice,payoff\n1,grün,2.5\n2,out,10\n3,out,0.25\n"
EXPECTED = {"subject": [1, 2, 3], "choice": ["grün", "out", "out"], "payoff": [2.5, 10, 0.25]}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": "A short title above it\n" + CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("2.5", '"2,5"').replace("0.25", '"0,25"'),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "decomposed accent": CLEAN.replace("ü", "u\u0308"),
    "spaces": CLEAN.replace(",", " , ").replace("out", '"out"'),
    "title": "Session 3, June; second wave\n\n" + CLEAN,
    "padded title": "Session 3,,\nexported,today,\n,,\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("2,out", "\n  \n,,\n2,out") + ",,\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("5\n", "5,\n"),
}


@pytest.mark.parametrize("names", [(), ("PAYOFF", "subject")])
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(saved, variant, names):
    table = read_table(saved(VARIANTS[variant]), names)
    assert table.to_dict("list") == EXPECTED
    assert table["subject"].dtype.kind == "i"


def test_rows_keep_their_numbers_through_titles_gaps_and_selections(saved):
    table = read_table(saved("Title\n\nid,x\n1,5\n\n2,oops\n3,\n"))
    assert list(table.index) == [4, 6, 7]
    with pytest.raises(jl.InputError, match=r"row 6 of data.csv, x should be a number.*'oops'"):
        numbers(read_table(table[table.id > 1]), "X", missing=True)
    with pytest.raises(jl.InputError, match=r"row 7 .* is empty"):
        numbers(table[table.id > 2], "x")


def test_semicolons_inside_a_column_are_not_the_separator(saved):
    assert list(read_table(saved("id,seen\n1,a;b\n2,c;d\n"))["seen"]) == ["a;b", "c;d"]


def test_signs_are_labels_but_a_dash_among_numbers_is_missing(saved):
    table = read_table(saved("sign,x,word\n+,1,None\n-,-,NA\n"))
    assert list(table["sign"]) == ["+", "-"]
    np.testing.assert_array_equal(numbers(table, "x", missing=True), [1, np.nan])
    assert list(table["word"].isna()) == [False, True]


def test_thousands_are_told_from_decimals_only_on_evidence(saved):
    table = read_table(saved("a;b;c\n1,234;1.000;1 234,5\n5;20;0,5\n"))
    assert table.to_dict("list") == {"a": [1.234, 5], "b": [1000, 20], "c": [1234.5, 0.5]}
    table = read_table(saved("a\tb\tc\n1,234\t1,234.5\t0,5\n5\t20\tlate\n"))
    assert list(table["b"]) == [1234.5, 20]
    with pytest.raises(jl.InputError, match=r"row 2 .*'1,234'"):
        numbers(table, "a")
    with pytest.raises(jl.InputError, match=r"row 3 .*'late'"):
        numbers(table, "c")


@pytest.mark.parametrize("text", ["1  2\n2\t 3\n", "# from to\n1 2\n2 3", "Ties\n\n1;2;\n2;3;\n"])
def test_a_file_without_a_header(saved, text):
    assert read_table(saved(text), header=False).to_dict("list") == {0: [1, 2], 1: [2, 3]}


def test_other_encodings(saved):
    assert read_table(saved(CLEAN.encode("cp1252")))["choice"].iat[0] == r"gr\xfcn"
    wide = saved(CLEAN.encode("utf-16"))
    assert read_table(wide, encoding="utf-16").to_dict("list") == EXPECTED
    with pytest.raises(jl.InputError, match="UTF-16"):
        read_table(wide)


def test_a_workbook_with_notes_a_title_and_a_margin(tmp_path):
    path, frame = tmp_path / "book.XLSX", pd.DataFrame(EXPECTED)
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="Notes", index=False)
        frame.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
        book.sheets["Data"]["B1"] = "A title"
    table = read_table(path)
    assert table.to_dict("list") == EXPECTED
    assert tabular.place(table, 0) == "row 4 of book.XLSX, sheet Data"

    with pd.ExcelWriter(path, engine="openpyxl", mode="a") as book:
        frame[:1].to_excel(book, sheet_name="More", index=False)
    with pytest.raises(jl.InputError, match="sheets Data, More"):
        read_table(path, ["choice"])
    assert len(read_table(path, sheet="more")) == 1


def test_a_stata_file_with_value_labels_and_single_precision(tmp_path):
    frame = pd.DataFrame({"choice": pd.Categorical(["in", "out"]), "x": np.float32([0.1, np.nan])})
    frame.to_stata(tmp_path / "data.dta", write_index=False)
    table = read_table(tmp_path / "data.dta")
    assert list(table["choice"]) == ["in", "out"]
    np.testing.assert_array_equal(table["x"], [0.1, np.nan])


def test_a_data_frame_keeps_its_types_and_is_not_changed():
    frame = pd.DataFrame({" code ": ["01 ", " ", "02"], "game": [[1], None, [2]]}, index=[7, 8, 9])
    table = read_table(frame)
    assert table.to_dict("list") == {"code": ["01", "02"], "game": [[1], [2]]}
    assert list(table.index) == [7, 9]
    assert frame.iat[0, 0] == "01 "
    assert list(column(read_table(frame.rename_axis("id")), "ID")) == [7, 8, 9]


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("", "data.csv", "is empty"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "data.csv", "row 3 .* more cells than the 2 names"),
        ("a,b\n" + "1,2\n" * 300 + "3,4,5\n", "data.csv", "line 302"),
        ('a,b\n1,"2\n3,4\n', "data.csv", "EOF inside string"),
        (b"PK\x03\x04 cut short", "data.xlsx", "Cannot read data.xlsx"),
        ("a,b\n1,2\n", "data.dta", "Cannot read data.dta"),
    ],
)
def test_a_damaged_file_is_refused(saved, content, name, cause):
    with pytest.raises(jl.InputError, match=cause):
        read_table(saved(content, name))


def test_bad_names_and_sizes_are_refused(saved, tmp_path, monkeypatch):
    table = read_table(saved("id,x,x\n1,2,3\n"))
    with pytest.raises(jl.InputError, match="Did you mean 'id'"):
        column(table, "idd")
    with pytest.raises(jl.InputError, match="2 columns are called 'x'"):
        column(table, "x")
    with pytest.raises(jl.InputError, match="No such file"):
        read_table(tmp_path / "absent.csv")
    monkeypatch.setattr(tabular, "MAX_BYTES", 10)
    with pytest.raises(jl.LimitError, match="the limit is 10"):
        read_table(saved(CLEAN))
