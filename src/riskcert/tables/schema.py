"""How a table's columns become features. Everything is fitted on the prior's rows alone."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np
import pandas as pd
from scipy.sparse import csr_array, hstack

from riskcert.tables import limits
from riskcert.tables.cells import as_frame
from riskcert.tables.column_types import date_form, is_free_text, is_identifier, number_unit, valued
from riskcert.tables.columns import Category, Date, Number, Scaling, Text
from riskcert.tables.numerals import decimal_mark, read_numbers, refuse_point_thousands
from riskcert.tables.targets import find_column

AnyColumn = Number | Category | Date | Text

_TYPING_ROWS = 5_000
_INDICATOR_CELLS = 40_000_000
_TEXT_BUCKETS = 2**14


@dataclass(frozen=True)
class Features:
    """Encoded rows: finite float32, on a scale of about 1."""

    dense: np.ndarray
    sparse: csr_array

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: np.ndarray | slice) -> Features:
        return Features(self.dense[rows], self.sparse[rows])


class Schema(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    columns: tuple[AnyColumn, ...]
    ignored: dict[str, str]  # name: reason

    @classmethod
    def fit(cls, frame: pd.DataFrame | np.ndarray) -> Self:
        frame = as_frame(frame)
        limits.require_shape(*frame.shape)
        # In order of name, so that the order of a file's columns doesn't change the predictor.
        samples = {name: _sample(frame[name]) for name in sorted(frame.columns)}
        ignored = {name: "empty" for name, cells in samples.items() if cells.empty}
        samples = {name: cells for name, cells in samples.items() if not cells.empty}
        units = {name: unit for name, cells in samples.items() if (unit := number_unit(cells)) is not None}
        mark = decimal_mark((samples[name] for name in units), units.values())
        forms = {name: form for name in samples if name not in units and (form := date_form(samples[name]))}
        others = [name for name in samples if name not in units and name not in forms]
        texts = [name for name in others if is_free_text(samples[name])]
        indicators = int(np.clip(_INDICATOR_CELLS // max(1, len(frame) * len(others)), 2, 48))

        columns: list[AnyColumn] = []
        for name, sample in samples.items():
            cells = frame[name]
            if name in forms:
                columns.append(Date.fit(cells, forms[name]))
            elif name in texts:
                columns.append(Text(name, max(256, _TEXT_BUCKETS // len(texts))))
            elif len(samples) > 1 and is_identifier(valued(cells), numeric=name in units):
                ignored[name] = "identifier"
            elif name in units:
                if mark == ",":
                    refuse_point_thousands(sample, units[name])
                columns.append(
                    Number(name, mark, units[name], Scaling.fit(read_numbers(cells, mark, units[name])))
                )
            else:
                columns.append(Category.fit(cells, indicators))
        return cls(tuple(columns), ignored)

    @property
    def width(self) -> int:
        """At least 1: a table with no usable column encodes as a column of zeros."""
        return max(1, sum(column.width for column in self.columns))

    @property
    def sparse_width(self) -> int:
        return sum(column.sparse_width for column in self.columns)

    def encode(self, frame: pd.DataFrame | np.ndarray) -> Features:
        """Each row's features, from that row and the fitted constants alone. Other columns are unused."""
        frame = as_frame(frame)
        dense = np.zeros((len(frame), self.width), np.float32)
        sparse = [csr_array((len(frame), 0), dtype=np.float32)]
        start = 0
        for column in self.columns:
            cells = frame[find_column(frame, column.name)]
            dense[:, start : start + column.width] = column.dense(cells)
            start += column.width
            if column.sparse_width:
                sparse.append(column.sparse(cells))
        return Features(dense, hstack(sparse, format="csr"))

    def require_readable(self, frame: pd.DataFrame | np.ndarray) -> None:
        """Refuse now the cells that `encode` would refuse after a long fit."""
        frame = as_frame(frame)
        for column in self.columns:
            if isinstance(column, Number | Date):
                column.dense(frame[column.name])

    def describe(self) -> str:
        """One line on how the columns were read."""
        counts: Counter[type] = Counter(type(column) for column in self.columns)
        words = {Number: "numeric", Category: "categorical", Date: "date", Text: "free-text"}
        kinds = ", ".join(f"{counts[kind]} {word}" for kind, word in words.items() if counts[kind])
        line = f"Columns: {kinds or 'none usable'}"
        if any(isinstance(column, Number) and column.mark == "," for column in self.columns):
            line += "; decimal commas"
        ignored = [f"{name!r} ({reason})" for name, reason in self.ignored.items()]
        if ignored:
            line += (
                "; ignored " + ", ".join(ignored[:8]) + (f" and {len(ignored) - 8} more" * (len(ignored) > 8))
            )
        return line + "."


def _sample(cells: pd.Series) -> pd.Series:
    cells = valued(cells)
    return cells.iloc[:: 1 + len(cells) // _TYPING_ROWS]
