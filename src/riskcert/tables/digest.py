"""Digests of what a table says, not of how it was saved."""

import hashlib
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from riskcert.tables.cells import as_frame, parse_numbers, spelling_of, text_of

_MIXER = np.uint64(0x9E3779B97F4A7C15)


def table_digest(frame: pd.DataFrame | np.ndarray) -> str:
    """SHA-256, in hex, of the column names and the cells in row order."""
    digest = hashlib.sha256()

    def add(part: bytes) -> None:
        digest.update(len(part).to_bytes(8, "little"))
        digest.update(part)

    for name, is_number, numbers, text in _columns(frame):
        add(name.encode())
        add(np.packbits(is_number).tobytes())
        add(numbers.astype("<f8").tobytes())
        add(np.asarray(pc.binary_length(text), "<i8").tobytes())
        add("".join(text.to_pylist()).encode())
    return digest.hexdigest()


def row_fingerprints(frame: pd.DataFrame | np.ndarray) -> np.ndarray:
    """64 bits for each row, to recognise it by accident, not against a forger."""
    prints = np.zeros(len(frame), np.uint64)
    for _, is_number, numbers, text in _columns(frame):
        prints *= _MIXER
        prints[is_number] += pd.util.hash_array(numbers)
        prints[~is_number] += pd.util.hash_array(np.asarray(text, object))
    return prints


def _columns(frame: pd.DataFrame | np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray, pa.Array]]:
    """In order of name: which cells are numbers, their float64 values, and the text of the others."""
    frame = as_frame(frame)
    for name in sorted(frame.columns):
        cells = frame[name]
        if cells.dtype.kind == "f" and cells.dtype.itemsize < 8:
            cells = text_of(cells).to_pandas()  # float32's 0.1 is the 0.1 that a CSV file would hold
        values = parse_numbers(cells)
        is_number = np.isfinite(values)
        # Adding zero turns -0.0 into 0.0.
        yield name, is_number, values[is_number] + 0.0, spelling_of(cells[~is_number]).fill_null("")
