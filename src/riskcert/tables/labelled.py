"""A table with a target for each row, and perhaps a group."""

import hashlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from riskcert.errors import RiskcertError
from riskcert.tables import limits
from riskcert.tables.digest import table_digest
from riskcert.tables.layout import Layout
from riskcert.tables.scorers import Table
from riskcert.tables.source import TableFile
from riskcert.tables.targets import find_column, labels_of, numbers_of
from riskcert.units import Units

_LARGEST_TARGET = 1e30  # predictions are float32


@dataclass(frozen=True)
class LabelledTable:
    features: Table
    targets: np.ndarray  # labels, or float64 for a regression
    regression: bool
    units: Units
    layout: Layout
    notes: tuple[str, ...] = ()  # which lines of the file were not data

    @classmethod
    def of(cls, x: Any, y: Any, groups: Any = None, *, regression: bool = False) -> Self:
        features = x if isinstance(x, pd.DataFrame) else np.asarray(x)
        if features.ndim != 2 or 0 in features.shape:
            raise RiskcertError(f"The features have the shape {features.shape}. Give rows and columns.")
        limits.require_shape(*features.shape)
        layout = Layout.of(features, target=_name(y), group=_name(groups))
        targets = _checked(y, len(features), regression)
        return cls(features, targets, regression, Units(len(features), groups), layout)

    @classmethod
    def read(
        cls, file: TableFile, target: str, group: str | None = None, *, regression: bool = False
    ) -> Self:
        frame = file.read()
        target, group = find_column(frame, target), None if group is None else find_column(frame, group)
        if target == group:
            raise RiskcertError(f"{target!r} is both the target and the group. Name another column.")
        features = frame.drop(columns=[name for name in (target, group) if name])
        if features.columns.empty:
            raise RiskcertError(f"{file.path} has no column to predict {target!r} from.")
        width = frame.shape[1] + len(set(file.options.ignore)) if file.options.no_header else None
        layout = Layout.of(features, target=target, group=group, reading=file.options, unnamed_width=width)
        return cls.within(frame, layout, regression)

    @classmethod
    def within(cls, frame: pd.DataFrame, layout: Layout, regression: bool) -> Self:
        """The layout's columns, out of a frame that holds them all."""
        assert layout.target is not None
        read = numbers_of if regression else labels_of
        targets = _checked(read(frame, layout.target), len(frame), regression)
        units = Units(len(frame), None if layout.group is None else labels_of(frame, layout.group))
        notes = tuple(frame.attrs.get("notes", ()))
        return cls(layout.select(frame), targets, regression, units, layout, notes)

    def digest(self) -> str:
        parts = table_digest(self.features) + table_digest(self.targets[:, None])
        return self.units.digest(hashlib.sha256(parts.encode()).hexdigest())


def _name(column: Any) -> str | None:
    name = getattr(column, "name", None)
    return None if name is None else str(name)


def _checked(y: Any, rows: int, regression: bool) -> np.ndarray:
    targets = np.asarray(y)
    if targets.shape not in ((rows,), (rows, 1)):
        raise RiskcertError(f"The target has the shape {targets.shape}, for {rows} rows. Give one for each.")
    targets = targets.reshape(rows)
    if (missing := pd.isna(targets)).any():
        raise RiskcertError(f"Row {missing.argmax() + 1} has no target (NaN). Fill it in or remove the row.")
    if not regression:
        return targets
    try:
        targets = targets.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise RiskcertError(f"A regression needs a number for each row's target: {error}") from error
    if np.abs(targets).max() > _LARGEST_TARGET:
        raise RiskcertError(f"A target is infinite or beyond {_LARGEST_TARGET:g}. Rescale or remove it.")
    return targets
