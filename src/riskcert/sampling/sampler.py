"""What step 1 needs from a posterior and its rows."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from riskcert.units import Units


class Costs(NamedTuple):
    """In nominal seconds on two cores."""

    row: float
    """For `pairs`, once for each distinct row."""
    pair: float
    hypothesis: float
    """For `blocks`, once for each draw."""
    block_row: float

    def of(self, draws: float, size: int | None, rows: int) -> float:
        """The work of `blocks` of a size, or of `pairs` if there is none. A block of one row is a pair."""
        if size in (None, 1):
            return draws * self.pair - self.row * rows * math.expm1(-draws / rows)
        return draws * (self.hypothesis + size * self.block_row)


class Sampler(Protocol):
    """Losses are whole numbers of `1/levels`. All randomness comes from the generator that is passed."""

    units: Units
    levels: int
    costs: Costs
    least_draws: int
    """The planner asks for no fewer pairs."""

    def pair_losses(self, rows: np.ndarray, visits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The loss of a fresh hypothesis on each of `np.repeat(rows, visits)`."""

    def block_losses(self, blocks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each line of `blocks` lists the rows of one fresh hypothesis. The losses have the same shape."""

    def centre_losses(self, rows: np.ndarray) -> np.ndarray:
        """The loss of one fixed, typical hypothesis on each row."""
