"""Reading a whole column as numbers, refusing what is ambiguous or unreadable."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from riskcert.tables.cells import (
    AMBIGUOUS,
    WRITTEN_WITH,
    Mark,
    bare_numbers,
    has_value,
    is_typed_number,
    matches,
    parse_numbers,
    refuse_first,
    text_of,
)

STRAY_ADVICE = "Correct it, pass it to --missing, or leave the column out with --ignore."
_MARK_ADVICE = (
    "which could be a decimal or thousands. Pass --decimal . or --decimal , to say which mark is used."
)


def decimal_mark(columns: Iterable[pd.Series], units: Iterable[str]) -> Mark | None:
    """The one decimal mark that these columns of numbers show beyond doubt, if there is one."""
    pairs = zip(columns, units, strict=True)
    texts = [bare_numbers(text_of(cells), unit) for cells, unit in pairs if not is_typed_number(cells)]
    marks: tuple[Mark, ...] = (".", ",")
    shown = [mark for mark in marks if any(_shows(text, mark) for text in texts)]
    return shown[0] if len(shown) == 1 else None


def _shows(text: pa.Array, mark: Mark) -> bool:
    doubtful = matches(text, AMBIGUOUS["."]) | matches(text, AMBIGUOUS[","])
    return bool((matches(text, WRITTEN_WITH[mark]) & ~doubtful).any())


def refuse_point_thousands(cells: pd.Series, unit: str = "") -> None:
    """Beside decimal commas, 1.234 is probably not what it is everywhere else."""
    if not is_typed_number(cells):
        refuse_first(cells, matches(bare_numbers(text_of(cells), unit), AMBIGUOUS["."]), _MARK_ADVICE)


def read_numbers(cells: pd.Series, mark: Mark | None, unit: str = "") -> np.ndarray:
    """The column's numbers, with NaN for missing cells and nothing else."""
    values = parse_numbers(cells, mark, unit)
    refuse_first(cells, np.isinf(values), f"which is not finite. {STRAY_ADVICE}")
    if is_typed_number(cells):
        return values
    if mark and matches(text_of(cells), ",").any():
        bare = bare_numbers(text_of(cells), unit)
        if _shows(bare, "," if mark == "." else "."):  # a later file, saved the other way
            refuse_first(cells, matches(bare, AMBIGUOUS[","]), _MARK_ADVICE)
        if mark == ",":
            refuse_point_thousands(cells, unit)
    unread = cells[np.isnan(values)]
    text = text_of(unread)
    refuse_first(unread, matches(bare_numbers(text, unit), AMBIGUOUS[","]), _MARK_ADVICE)
    refuse_first(unread, has_value(text), f"where a number is expected. {STRAY_ADVICE}")
    return values
