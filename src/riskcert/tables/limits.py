"""The sizes past which a table or a saved scorer is refused."""

from riskcert.errors import RiskcertError

MAX_ROWS = 20_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 300_000_000
MAX_CLASSES = 1_000
MAX_LINE_CHARACTERS = 2**24
MAX_TABLE_BYTES = 2**32
MAX_WORKBOOK_BYTES = 2**31
MAX_SCORER_BYTES = 2**30


def require_at_most(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise RiskcertError(f"The limit is {limit:,} {what}, and this input has more. Use a smaller one.")


def require_shape(rows: int, columns: int) -> None:
    require_at_most(rows, MAX_ROWS, "rows")
    require_at_most(columns, MAX_COLUMNS, "columns")
    require_at_most(rows * columns, MAX_CELLS, "cells")
