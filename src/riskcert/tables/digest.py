"""A digest of what a table says, not of how it was saved."""

import hashlib

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from riskcert.tables.cells import as_frame, parse_numbers, spelling_of, text_of


def table_digest(frame: pd.DataFrame | np.ndarray) -> str:
    """SHA-256, in hex, of the column names and the cells in row order.

    Columns go in order of name. A cell that is a number counts as its float64, and any other as its text.
    """
    frame = as_frame(frame)
    digest = hashlib.sha256()

    def add(part: bytes) -> None:
        digest.update(len(part).to_bytes(8, "little"))
        digest.update(part)

    for name in sorted(frame.columns):
        cells = frame[name]
        if cells.dtype.kind == "f" and cells.dtype.itemsize < 8:
            cells = text_of(cells).to_pandas()  # float32's 0.1 is the 0.1 that a CSV file would hold
        values = parse_numbers(cells)
        is_number = np.isfinite(values)
        text = spelling_of(cells[~is_number]).fill_null("")
        add(name.encode())
        add(np.packbits(is_number).tobytes())
        add((values[is_number] + 0.0).astype("<f8").tobytes())  # adding zero turns -0.0 into 0.0
        add(np.asarray(pc.binary_length(text), "<i8").tobytes())
        add("".join(text.to_pylist()).encode())
    return digest.hexdigest()
