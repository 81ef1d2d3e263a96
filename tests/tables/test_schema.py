import msgspec
import numpy as np
import pandas as pd
import pytest

from riskcert.errors import RiskcertError
from riskcert.tables.cells import parse_numbers
from riskcert.tables.schema import Schema

ROWS = 60
DAYS = pd.date_range("2024-01-01", periods=ROWS, freq="3D")
TYPED = pd.DataFrame(
    {
        "customer_id": np.arange(ROWS) * 977,
        "size": np.where(np.arange(ROWS) == 7, np.nan, np.arange(ROWS) * 1.25),
        "town": pd.Categorical(["Bonn", "Ulm", None] * (ROWS // 3)),
        "day": DAYS,
        "note": [f"parcel {number} came late" for number in range(ROWS)],
        "blank": None,
    }
)


def encoded(frame):
    return Schema.fit(frame).encode(frame).dense


def test_column_types():
    assert Schema.fit(TYPED).describe() == (
        "Columns: 1 numeric, 1 categorical, 1 date, 1 free-text; "
        "ignored 'blank' (empty), 'customer_id' (identifier)."
    )


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"size": TYPED["size"].map(lambda value: str(value).replace(".", ",").replace("nan", "?"))},
        {"size": TYPED["size"].map("{} kg".format, na_action="ignore")},
        {"town": ["Bonn", " Ulm", "N/A"] * (ROWS // 3)},
        {"day": DAYS.strftime("%d/%m/%Y")},
        {"day": DAYS.strftime("%b %d, %Y")},
    ],
)
def test_text_cells_encode_as_typed_ones(change):
    np.testing.assert_array_equal(encoded(TYPED.astype("string").assign(**change)), encoded(TYPED))


def test_spellings_of_numbers():
    cells = {
        "1e3": 1000,
        "1,5": 1.5,
        "1.234,5": 1234.5,
        "1,234.5": 1234.5,
        "1 234": 1234,
        "1.234.567": 1234567,
    }
    cells |= {"−2": -2, "(2.5)": -2.5, "2-": -2, "$5": 5, "１２": 12, "0,125": 0.125, "1.234": 1.234}
    cells |= dict.fromkeys(["1,234", "1,2,3", "12abc", "1 2", "inf", "2024-01-02"], np.nan)
    np.testing.assert_array_equal(parse_numbers(pd.Series(list(cells))), list(cells.values()))


def test_each_row_is_encoded_alone_and_by_name():
    schema = msgspec.json.decode(msgspec.json.encode(Schema.fit(TYPED)), type=Schema)
    whole, row = schema.encode(TYPED), schema.encode(TYPED.iloc[[7], ::-1].rename(columns=str.upper))
    np.testing.assert_array_equal(row.dense, whole.dense[[7]])
    np.testing.assert_array_equal(row.sparse.toarray(), whole.sparse[[7]].toarray())
    with pytest.raises(RiskcertError, match="no column 'town'"):
        schema.encode(TYPED.drop(columns="town"))


def test_unseen_and_missing_values():
    schema = Schema.fit(pd.DataFrame({"a": ["x", "x", "y", "y"], "b": [1, 1, 3, 3]}))
    new = pd.DataFrame({"a": ["y", "z", None], "b": ["3", "?", None]})
    assert schema.encode(new).dense.tolist() == [[0, 1, 1], [0, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize("stray", ["12..5", "about 3", "inf"])
def test_a_stray_cell_is_refused(stray):
    frame = TYPED.astype("string")
    frame.loc[41, "size"] = stray
    for action in (Schema.fit, Schema.fit(TYPED).encode):
        with pytest.raises(RiskcertError, match=r"'size' has .* at row 41.*--missing"):
            action(frame)


@pytest.mark.parametrize(
    ("columns", "option"),
    [
        ({"a": ["1,234", "2,500", "7"]}, "--decimal"),
        ({"a": ["1.234", "2.500", "7"], "b": ["1,5", "2", "3"]}, "--decimal"),
        ({"a": ["01/02/2024", "03/04/2024", "05/05/2024"]}, "--date-format"),
    ],
)
def test_ambiguous_cells_are_refused(columns, option):
    with pytest.raises(RiskcertError, match=option):
        Schema.fit(pd.DataFrame(columns))


def test_levels_that_look_like_numbers_are_a_category():
    assert (
        Schema.fit(pd.DataFrame({"doors": ["2", "3", "4", "more"] * 20})).describe()
        == "Columns: 1 categorical."
    )


def test_rare_levels_reach_the_sparse_features():
    frame = pd.DataFrame({"shop": [f"s{number:02}" for number in range(60)] * 3})
    features = Schema.fit(frame).encode(frame)
    assert features.dense.shape == (180, 49)
    np.testing.assert_array_equal(features.dense[:, :48].sum(axis=1) + features.sparse.sum(axis=1), 1)


def test_a_category_is_known_in_another_case_or_with_other_spaces():
    schema = Schema.fit(pd.DataFrame({"town": ["New York", "Ulm"] * 5}))
    typed, known = (pd.DataFrame({"town": [town]}) for town in ("NEW\u00a0york", "New York"))
    np.testing.assert_array_equal(schema.encode(typed).dense, schema.encode(known).dense)


def test_a_later_file_with_the_other_decimal_mark_is_not_misread():
    schema = Schema.fit(pd.DataFrame({"size": ["1.5", "2.25"] * 5}))
    with pytest.raises(RiskcertError, match=r"'1,234'.*--decimal"):
        schema.encode(pd.DataFrame({"size": ["1,5", "1,234"]}))
