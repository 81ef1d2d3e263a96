"""The independent units of a data set: its rows, or groups of dependent rows."""

import hashlib
from typing import Any

import numpy as np
lazy import pandas as pd

from riskcert.errors import RiskcertError
from riskcert.losses import LEVELS
from riskcert.streams import shuffled


class Units:
    def __init__(self, rows: int, groups: Any = None) -> None:
        self.rows = rows
        self.codes = None if groups is None else _group_codes(groups, rows)
        self.count = rows
        if self.codes is not None:
            self._sizes = np.bincount(self.codes)
            self._starts = np.cumsum(self._sizes) - self._sizes
            self._by_group = np.argsort(self.codes, kind="stable")
            self.count = len(self._sizes)

    @property
    def grouped(self) -> bool:
        return self.codes is not None

    def subset(self, rows: np.ndarray) -> Units:
        return Units(len(rows), None if self.codes is None else self.codes[rows])

    def split(self, seed: int, prior_units: int) -> tuple[np.ndarray, np.ndarray]:
        """The prior's rows and the bound rows, each in shuffled order. No group is cut."""
        order = shuffled(self.count, seed)
        if self.codes is None:
            return order[:prior_units], order[prior_units:]
        rank = np.argsort(order)[self.codes]
        rows, cut = np.argsort(rank, kind="stable"), int((rank < prior_units).sum())
        return rows[:cut], rows[cut:]

    def pick(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Independent rows: a uniform unit, then a uniform row in it."""
        return self.pick_within(rng, rng.integers(self.count, size=count))

    def pick_within(self, rng: np.random.Generator, units: np.ndarray) -> np.ndarray:
        if self.codes is None:
            return units
        return self._by_group[self._starts[units] + rng.integers(self._sizes[units])]

    def total(self, losses: np.ndarray, levels: int) -> tuple[int, int]:
        """The sum of the units' losses, and the levels that it is counted in. A group's loss is its mean."""
        if self.codes is None:
            return int(losses.sum()), levels
        sums = np.add.reduceat(losses[self._by_group].astype(np.int64), self._starts) * (LEVELS // levels)
        return int((-(-sums // self._sizes)).sum()), LEVELS

    def digest(self, rows_digest: str) -> str:
        if self.codes is None:
            return rows_digest
        return hashlib.sha256(rows_digest.encode() + self.codes.astype("<i8").tobytes()).hexdigest()


def _group_codes(groups: Any, rows: int) -> np.ndarray:
    """Number the groups by first appearance, so that their names and types don't matter."""
    # NumPy would turn a NaN in a list of strings into the name "nan".
    names = np.asarray(groups, dtype=object if isinstance(groups, list | tuple) else None)
    if names.shape != (rows,):
        raise RiskcertError(
            f"groups has shape {names.shape}, but there are {rows} rows. Give one for each row."
        )
    codes: np.ndarray = pd.factorize(names)[0]
    if (codes < 0).any():
        raise RiskcertError(f"Row {int(codes.argmin()) + 1} has no group. Give every row one.")
    return codes
