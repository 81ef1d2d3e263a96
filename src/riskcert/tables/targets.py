"""Picking a named column out of a table, as labels or as numbers."""

import difflib
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from riskcert.errors import RiskcertError
from riskcert.tables.cells import has_value, parse_numbers, refuse_first, spelling_of
from riskcert.tables.numerals import decimal_mark, read_numbers

_NO_TARGET = "but every row needs a value there. Fill it in or remove the row."


def find_column(frame: pd.DataFrame, name: str) -> str:
    """The column with this name, or else the only one that differs in letter case, spaces or underscores."""
    if name in frame.columns:
        return name
    alike = [column for column in frame.columns if _folded(column) == _folded(name)]
    if len(alike) == 1:
        return alike[0]
    if alike:
        raise RiskcertError(f"{name!r} could be any of the columns {_listed(alike)}. Give the exact name.")
    names = [str(column) for column in frame.columns]
    close = difflib.get_close_matches(name, names, 1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    if len(names) == 1:
        hint += " If that is several columns, pass --separator."
    raise RiskcertError(f"There is no column {name!r}. The columns are {_listed(names)}.{hint}")


def _folded(name: object) -> str:
    return "".join(unicodedata.normalize("NFKC", str(name)).casefold().replace("_", " ").split())


def _listed(names: Iterable[str]) -> str:
    shown = [repr(name[:60]) for name in names]
    return ", ".join(shown if len(shown) <= 30 else [*shown[:25], "…", *shown[-4:]])


def labels_of(frame: pd.DataFrame, column: str) -> np.ndarray:
    """Each row's label, as an object array of text that is the same for every file format.

    "None", "NA" and "?" are labels like any other, unless all the others are numbers.
    """
    cells = frame[find_column(frame, column)]
    text = spelling_of(cells)
    refuse_first(cells, np.asarray(text.is_null()), _NO_TARGET)
    valued = has_value(text)
    if not valued.all() and valued.any() and np.isfinite(parse_numbers(cells[valued])).all():
        refuse_first(cells, ~valued, _NO_TARGET)
    return np.asarray(text, dtype=object)


def spelt(labels: Iterable[object]) -> list[str]:
    """Labels as a table's target column spells them: 1.0 is 1."""
    return list(labels_of(pd.DataFrame({"label": [str(label) for label in labels]}), "label"))


def numbers_of(frame: pd.DataFrame, column: str) -> np.ndarray:
    """Each row's finite number, as float64."""
    cells = frame[find_column(frame, column)]
    values = read_numbers(cells, decimal_mark([cells], [""]))
    refuse_first(cells, np.isnan(values), _NO_TARGET)
    return values
