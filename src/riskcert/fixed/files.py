"""Predictions and targets from a table on disk."""

from typing import Any

import msgspec
import numpy as np
import pandas as pd

from riskcert.errors import RiskcertError
from riskcert.tables.cells import spelling_of
from riskcert.tables.numerals import decimal_mark, read_numbers
from riskcert.tables.reading import ReadOptions, find_column, labels_of, numbers_of
from riskcert.tables.targets import spelt


class Columns(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Where a table keeps them. `scores` is the prefix of the columns that hold each label's score."""

    target: str
    prediction: str | None = None
    scores: str | None = None
    group: str | None = None
    reading: ReadOptions = msgspec.field(default_factory=ReadOptions)

    def take(
        self, frame: pd.DataFrame, regression: bool
    ) -> tuple[np.ndarray, np.ndarray, Any, list[str] | None]:
        """The outputs, targets, groups, and the classes of any scores. A missing prediction stays missing."""
        if (self.prediction is None) == (self.scores is None):
            raise RiskcertError("Pass either --prediction COLUMN or --scores PREFIX.")
        target = find_column(frame, self.target)
        y = numbers_of(frame, target) if regression else labels_of(frame, target)
        groups = None if self.group is None else labels_of(frame, self.group)
        if self.prediction is not None:
            name = find_column(frame, self.prediction)
            if name == target:
                raise RiskcertError(
                    f"--target and --prediction are both {name!r}. Name the model's own column."
                )
            said = (
                number_columns(frame, [name])[:, 0]
                if regression
                else np.asarray(spelling_of(frame[name]), object)
            )
            return said, y, groups, None
        prefix = self.scores or ""
        names = sorted(
            name for name in frame.columns if name.startswith(prefix) and name not in (target, prefix)
        )
        if len(names) < 2:
            raise RiskcertError(
                f"--scores needs a column for each label, named {prefix!r} and then the label."
            )
        return number_columns(frame, names), y, groups, spelt([name.removeprefix(prefix) for name in names])


def number_columns(frame: pd.DataFrame, names: list[str]) -> np.ndarray:
    """(rows, names), with NaN for a missing cell."""
    mark = decimal_mark((frame[name] for name in names), [""] * len(names))
    return np.column_stack([read_numbers(frame[name], mark) for name in names])
