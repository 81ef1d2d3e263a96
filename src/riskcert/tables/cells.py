"""What one cell says, as text, a number or a date. No value here depends on any other cell."""

from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from riskcert.errors import RiskcertError
from riskcert.tables.read_options import Mark

# "None" is missing among numbers and dates, but a common category.
MISSING = ("?", "na", "n/a", "n.a.", "nan", "nat", "null", "<na>", "#n/a", "\\n", "-", "--", "–", "—", ".")
_NO_VALUE = (*MISSING, "none", "missing", "unknown", "#div/0!", "#value!", "#ref!", "#num!", "#name?")
_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
# A decimal or a thousand, depending on who wrote it.
AMBIGUOUS = {mark: rf"^[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$" for mark in ".,"}
WRITTEN_WITH = {
    mark: rf"^[+-]?((\d*|[1-9]\d{{0,2}}([{group} '’]\d{{3}})+)[{mark}]\d+([eE][+-]?\d+)?"
    rf"|[1-9]\d{{0,2}}([{group}]\d{{3}})+)$"
    for mark, group in (".,", ",.")
}


def as_frame(table: pd.DataFrame | np.ndarray) -> pd.DataFrame:
    """The table with its column names as distinct strings."""
    frame = pd.DataFrame(table).rename(columns=str)
    if frame.columns.has_duplicates:
        name = frame.columns[frame.columns.duplicated()][0]
        raise RiskcertError(f"Two columns are named {name!r}. Rename one of them.")
    return frame


def is_typed_number(cells: pd.Series) -> bool:
    return cells.dtype.kind in "iuf"


def tidy(text: pa.Array) -> pa.Array:
    """Strip padding. An empty cell becomes null."""
    text = pc.utf8_trim_whitespace(text)
    return blank_where(pc.equal(text, ""), text)


def blank_where(mask: pa.Array | np.ndarray, text: pa.Array) -> pa.Array:
    return pc.if_else(mask, pa.scalar(None, text.type), text)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def among(text: pa.Array, words: tuple[str, ...]) -> np.ndarray:
    return np.asarray(pc.is_in(pc.utf8_lower(text), pa.array(words, text.type)))


def text_of(cells: pd.Series) -> pa.Array:
    """The cells as stripped text, whatever their dtype."""
    text = pa.array(cells.astype("string[pyarrow]"))
    return tidy(text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text)


def spelling_of(cells: pd.Series) -> pa.Array:
    """The cells as text, with one spelling for what file formats write differently: 3.0, TRUE, midnight."""
    codes, distinct = pd.factorize(text_of(cells).to_pandas())
    text = pc.utf8_normalize(pa.array(list(distinct), pa.large_string()), "NFC")
    for pattern, replacement in (
        (r"^(-?\d+)\.0+$", r"\1"),
        (r"(?i)^true$", "True"),
        (r"(?i)^false$", "False"),
        (r"^(\d{4}-\d\d-\d\d)T(\d\d:)", r"\1 \2"),
        (r"^(\d{4}-\d\d-\d\d) 00:00:00(\.0+)?$", r"\1"),
        (r"\r\n?", "\n"),
        (r"\p{Zs}", " "),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text.take(pa.array(codes, mask=codes < 0))


def has_value(text: pa.Array) -> np.ndarray:
    """Which cells hold something other than a marker for a missing number or date."""
    return np.asarray(text.is_valid()) & ~among(text, _NO_VALUE)


def with_decimal_point(text: pa.Array, mark: Mark) -> pa.Array:
    """Respell the numbers that are written with this decimal mark as Python would write them."""
    bare = pc.replace_substring_regex(text, rf"[^\d{mark}eE+-]", "")
    return pc.if_else(matches(text, WRITTEN_WITH[mark]), pc.replace_substring(bare, mark, "."), text)


def bare_numbers(text: pa.Array, unit: str = "") -> pa.Array:
    """Drop the unit, currency signs and grouping spaces, and put each minus sign in front."""
    text = pc.utf8_normalize(text, "NFKC")
    for pattern, replacement in (
        (rf"\s*\Q{unit}\E$", ""),
        ("−", "-"),
        (r"^(-?)\p{Sc} ?| ?\p{Sc}$", r"\1"),
        (r"^\(\p{Sc}?([\d.,]+)\)$|^([\d.,]*\d)-$", r"-\1\2"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    spaced = matches(text, r"^[+-]?[1-9]\d{0,2}([ '’]\d{3})+$")
    return pc.if_else(spaced, pc.replace_substring_regex(text, "[ '’]", ""), text)


def parse_numbers(cells: pd.Series, mark: Mark | None = None, unit: str = "") -> np.ndarray:
    """Each cell's number, or NaN. ``mark`` decides only forms like 1,234, which are NaN without it."""
    if is_typed_number(cells):
        return cells.to_numpy(np.float64, na_value=np.nan)
    text = text_of(cells)
    plain = matches(text, _PLAIN)
    values = _floats(text, plain)
    rest = np.flatnonzero(~plain & matches(text, r"\p{Nd}"))
    if rest.size:
        text = bare_numbers(text.take(rest), unit)
        ambiguous = matches(text, AMBIGUOUS[","])
        either = pc.if_else(
            matches(text, _PLAIN), text, with_decimal_point(with_decimal_point(text, "."), ",")
        )
        text = pc.if_else(ambiguous, with_decimal_point(text, mark) if mark else text, either)
        values[rest] = _floats(text, matches(text, _PLAIN))
    return values


def _floats(text: pa.Array, plain: np.ndarray) -> np.ndarray:
    return np.array(pc.cast(blank_where(~plain, text), pa.float64()).fill_null(np.nan))


def parse_dates(text: pa.Array, form: str) -> pd.Series:
    """Each cell's moment in UTC, or NaT. A cell without an offset is taken as UTC."""
    dated = blank_where(~matches(text, r"\d.*\d"), text)  # pandas reads "now" and "today" off the clock
    return pd.to_datetime(dated.to_pandas(), format=form, errors="coerce", utc=True)


def refuse_first(cells: pd.Series, wrong: np.ndarray, problem: str) -> None:
    """Refuse the first of the cells that ``wrong`` marks, if there is one."""
    if wrong.any():
        refuse_cell(cells, int(wrong.argmax()), problem)


def refuse_cell(cells: pd.Series, position: int, problem: str) -> NoReturn:
    value = cells.iloc[position]
    shown = "an empty cell" if pd.isna(value) else repr(str(value)[:60])
    place = f"{cells.index.name or 'row'} {cells.index[position]}"
    raise RiskcertError(f"Column {cells.name!r} has {shown} at {place}, {problem}")
