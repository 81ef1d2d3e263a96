import gzip

import numpy as np
import pandas as pd
import pytest

from riskcert.errors import RiskcertError
from riskcert.tables import limits
from riskcert.tables.reading import ReadOptions, find_column, labels_of, numbers_of, read_table, table_digest

CLEAN = "size,town,label\n1.5,Köln,yes\n1200,,no\n-3,Bonn,yes\n"
TYPED = pd.DataFrame({"size": [1.5, 1200, -3], "town": ["Köln", None, "Bonn"], "label": ["yes", "no", "yes"]})


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, ReadOptions(**options))

    return read


def test_cells_are_stripped_text_and_rows_know_their_line(read):
    frame = read("Survey\n\nsize, town ,label\n 007 ,NA,yes\n,,\n2,  ,None\n")
    assert frame.fillna("!").to_numpy().tolist() == [["007", "NA", "yes"], ["2", "!", "None"]]
    assert list(frame.columns) == ["size", "town", "label"]
    assert list(frame.index) == [4, 6]
    assert frame.attrs["notes"] == ["Skipped 1 title line(s) above the header.", "Skipped 1 empty line(s)."]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace(",", ";").replace("1.5", "1,5"), {}),
        (CLEAN.replace(",", ";").replace("1.5", "1,5").replace("1200", "1.200"), {"decimal": ","}),
        (CLEAN.replace("1200", '"1,200"'), {"decimal": "."}),
        ("sep=|\n" + CLEAN.replace(",", "|"), {}),
        ("Survey,,\nMade by,me,\n,,\n" + CLEAN, {}),
        ("a,b,c\n" + CLEAN, {"header_row": 2}),
        (CLEAN.replace("\n", ",\n"), {}),
        (CLEAN.replace(",", " , ").replace("-3", "-3.0"), {}),
        (CLEAN.replace(",,", ",n.k.,"), {"missing": ("n.k.",)}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_other_ways_to_save_the_same_table(read, content, options):
    assert table_digest(read(content, **options)) == table_digest(TYPED)


def test_other_formats(read, tmp_path):
    TYPED.to_parquet(tmp_path / "t.parquet")
    TYPED.to_excel(tmp_path / "t.xlsx", index=False, startrow=2, startcol=1)
    frames = [read(gzip.compress(CLEAN.encode()), "t.csv.GZ"), *map(read_table, tmp_path.glob("t.[px]*"))]
    assert [table_digest(frame) for frame in frames] == [table_digest(TYPED)] * 3


def test_a_workbook_with_two_tables_needs_a_sheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        TYPED.to_excel(book, sheet_name="old", index=False)
        TYPED[:2].to_excel(book, sheet_name="new", index=False)
    with pytest.raises(RiskcertError, match="--sheet"):
        read_table(tmp_path / "t.xlsx")
    assert len(read_table(tmp_path / "t.xlsx", ReadOptions(sheet="new"))) == 2


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "empty"),
        ("a,b\n", "t.csv", "no rows"),
        (CLEAN + "4,Ulm", "t.csv", "Line 5 has 2 cell"),
        (CLEAN + "4,Ulm,no,5\n", "t.csv", "Line 5 has 4 cell"),
        (CLEAN + '4,Ulm,"no\n5,Ulm,no\n', "t.csv", "line 5 is never closed"),
        (CLEAN + "Total,1198.5,x\n", "t.csv", "totals"),
        ("a,b,a\n1,2,3\n", "t.csv", "named 'a'"),
        ("A1,6,good\nA2,48,bad\n", "t.csv", "--no-header"),
        ("x,s,p\nx,s,e\nb,y,p\n", "t.csv", "--no-header"),
        (CLEAN.encode("cp1252"), "t.csv", "--encoding"),
        (CLEAN.encode("utf-16"), "t.csv", "--encoding"),
        (gzip.compress(CLEAN.encode())[:-12], "t.csv.gz", "cut short"),
        ("PAR1", "t.parquet", "damaged"),
        ("PK", "t.xlsx", "damaged"),
    ],
)
def test_refusals_name_the_cause(read, content, name, message):
    with pytest.raises(RiskcertError, match=message):
        read(content, name)


def test_columns_without_a_header_are_numbered(read):
    assert read("A1,6\nA2,48\n", no_header=True)["2"].tolist() == ["6", "48"]


def test_years_are_names(read):
    assert list(read("2019,2020,2021,y\n5,1,3,a\n").columns) == ["2019", "2020", "2021", "y"]


def test_dates_take_their_format(read):
    frame = read("day,n\n01/02/2024,1\n", date_format="%d/%m/%Y", ignore=("N",))
    assert frame.to_numpy().tolist() == [["2024-02-01"]]


def test_decompression_is_limited(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", 1000)
    with pytest.raises(RiskcertError, match="1,000 characters after decompression"):
        read(gzip.compress(b"a,b\n" * 1000), "t.csv.gz")


def test_find_column():
    assert find_column(TYPED, "LABEL") == "label"
    with pytest.raises(RiskcertError, match="Did you mean 'label'"):
        find_column(TYPED, "lable")
    with pytest.raises(RiskcertError, match="exact name"):
        find_column(pd.DataFrame(columns=["Ab", "aB"]), "ab")


def test_labels_keep_every_row(read):
    labels = labels_of(read("x,y\n1,None\n2,NA\n3,?\n4,3.0\n5,low\n"), "y")
    assert labels.tolist() == ["None", "NA", "?", "3", "low"]
    for gap in ("", "NA"):
        with pytest.raises(RiskcertError, match="line 3"):
            labels_of(read(f"x,y\n1,0\n2,{gap}\n3,1\n"), "y")


def test_numbers_of(read):
    assert numbers_of(read("x;y\n1;1,5\n2;2,125\n"), "y").tolist() == [1.5, 2.125]
    with pytest.raises(RiskcertError, match="--decimal"):
        numbers_of(read("x;y\n1;1\n2;2,125\n"), "y")
    with pytest.raises(RiskcertError, match="line 3"):
        numbers_of(read("x;y\n1;1\n2;?\n"), "y")


def test_the_digest_follows_content_alone(read):
    assert table_digest(TYPED[["town", "label", "size"]]) == table_digest(TYPED)
    typed = pd.DataFrame({"a": np.float32([0.1]), "b": [True], "c": pd.to_datetime(["2024-02-01"])})
    assert table_digest(typed) == table_digest(read("a,b,c\n0.10,TRUE,2024-02-01\n"))
    others = TYPED, TYPED[::-1], TYPED.replace("Bonn", "Bon"), TYPED.replace(-3, 3), TYPED.add_prefix("x")
    assert len(set(map(table_digest, others))) == len(others)


def test_the_digest_never_changes():
    assert table_digest(TYPED) == "cf39deb9c46ef9af1daa25e81a17fae0533fe45e7691a37bbc52ac5ae30d9539"
