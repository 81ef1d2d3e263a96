"""Finding the row of column names among a file's first records."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd

from riskcert.errors import RiskcertError
from riskcert.tables.cells import parse_numbers
from riskcert.tables.records import Record


def find_header(head: list[Record]) -> int:
    """The header's position in ``head``: the first record that spans the table, below any titles."""
    filled = [{place for place, cell in enumerate(cells) if cell.strip()} for _, cells in head]
    counts = Counter(place for places in filled for place in places)
    usual = {place for place, count in counts.items() if 2 * count > len(head)}
    # An exported index has no name, so a wide header may lack its first cell.
    needed = usual - {0} if len(usual) > 2 else usual
    found = next((at for at, places in enumerate(filled) if places >= needed), 0)
    names = head[found][1]
    if _looks_like_data(names, [cells for _, cells in head[found + 1 :] if len(cells) == len(names)]):
        raise RiskcertError(
            f"Row {head[found][0]} looks like data, not column names. Pass --no-header (the columns are then "
            "named 1, 2, 3, …), or --header-row with the number of the row that holds the names."
        )
    return found


def _looks_like_data(names: list[str], rows: list[list[str]]) -> bool:
    values = parse_numbers(pd.Series(names, dtype=object), ".")
    numbers = values[~np.isnan(values)]
    # Years, wavelengths and column numbers are names too, and they rise in equal steps.
    steps = {round(after - before, 6) for before, after in pairwise(numbers)}
    if numbers.size and not (numbers.size > 2 and len(steps) == 1 and min(steps) > 0):
        return True
    recurring = sum(
        any(row[place] == name != "" for row in rows if row != names) for place, name in enumerate(names)
    )
    return 2 * recurring > len(names)
