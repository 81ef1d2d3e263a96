"""Telling what a column holds from a sample of the prior's rows."""

import re

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from riskcert.tables.cells import (
    has_value,
    is_typed_number,
    matches,
    parse_dates,
    parse_numbers,
    refuse_first,
    text_of,
)
from riskcert.tables.columns import DATE_FORMS

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|key)$|^id[\W_]|^(index|row|unnamed.*)$)|[a-z](Id|ID)$")
_UNIT = r"^[-+]?[\d.,]*\d ?([\p{L}%°][\p{L}/]{0,7})$"
_DATE = (
    r"^(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/. ](\d\d?|\p{L}{3,9})[-/. ]\d{2,4}|\p{L}{3,9} \d\d?, \d{4})([ T]|$)"
)


def valued(cells: pd.Series) -> pd.Series:
    if cells.dtype == object:  # it may hold lists, which can't be counted
        cells = cells.astype("string")
    return cells.dropna() if is_typed_number(cells) else cells[has_value(text_of(cells))]


def number_unit(cells: pd.Series) -> str | None:
    """The unit written after this column's numbers ("" for none), or None if it doesn't hold numbers."""
    if is_typed_number(cells):
        return ""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return None
    text = text_of(cells)
    with_unit = text.filter(matches(text, _UNIT))
    units = pc.unique(pc.replace_substring_regex(with_unit, _UNIT, r"\1")).to_pylist()
    unit = units[0] if len(units) == 1 and 2 * len(with_unit) > len(text) else ""
    values = parse_numbers(cells, ".", unit)
    return unit if _all_but_strays(cells, ~np.isnan(values)) else None


def date_form(cells: pd.Series) -> str | None:
    """The form in which this column's dates are written, or None if it doesn't hold dates."""
    text = text_of(cells)
    if not _all_but_strays(cells, matches(text, _DATE)):
        return None
    readings = {form: parse_dates(text, form) for form in DATE_FORMS}
    best = max(readings, key=lambda form: readings[form].count())
    if 2 * readings[best].count() <= len(cells):
        return None
    for dates in readings.values():
        if dates.count() == readings[best].count():
            refuse_first(
                cells,
                (dates.notna() & (dates != readings[best])).to_numpy(),
                "which could be day first or month first. Pass --date-format, such as %d/%m/%Y or %m/%d/%Y.",
            )
    return best


def _all_but_strays(cells: pd.Series, fits: np.ndarray) -> bool:
    """Whether the cells that don't fit are mistakes, which will be refused, or levels as in 1, 2, 3, more."""
    if fits.all():
        return True
    varied = cells[fits].nunique() > min(10, fits.sum() / 2)
    few = fits.mean() >= 0.95 or (fits.mean() > 0.6 and cells[~fits].nunique() <= 2)
    return bool(varied and few)


def is_free_text(cells: pd.Series) -> bool:
    text = text_of(cells)
    distinct = pc.unique(text)
    # Chinese, Japanese and Thai are written without spaces.
    wordy = matches(distinct, r"\S\s+\S|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{5}").mean() > 0.5
    return bool(wordy and len(distinct) > min(500, 0.3 * len(text)))


def is_identifier(cells: pd.Series, numeric: bool) -> bool:
    """Identifiers say nothing about future rows, but give the label away in a file that is sorted by it."""
    count, distinct = len(cells), cells.nunique()
    if count < 5 or distinct < 0.95 * count:
        return False
    if not numeric:
        return True
    values = parse_numbers(cells)
    if not (values == np.round(values)).all():
        return False
    # Measurements this close together would have collided about ten times; a counter never does.
    counter = distinct == count and count**2 > 20 * np.ptp(values)
    return bool(counter or _ID_NAME.search(cells.name))
