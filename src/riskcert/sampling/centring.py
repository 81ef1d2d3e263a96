"""Most hypotheses err where the posterior's mean errs. Counting its losses once leaves less to sample."""

import hashlib

import numpy as np

from riskcert.bounds.step import mean_loss
from riskcert.progress import progress
from riskcert.sampling.sampler import Sampler

_ROWS_AT_ONCE = 4096


class Centred:
    """A sampler of `(1 + loss − the mean model's loss) / 2`."""

    def __init__(self, plain: Sampler) -> None:
        self._plain, self.units, self.costs = plain, plain.units, plain.costs
        self.levels, self.least_draws = 2 * plain.levels, plain.least_draws
        count = self.units.rows
        self._fixed = np.empty(count, np.int64)
        with progress("Running the posterior's mean") as report:
            for start in range(0, count, _ROWS_AT_ONCE):
                rows = np.arange(start, min(start + _ROWS_AT_ONCE, count))
                self._fixed[rows] = plain.centre_losses(rows)
                report(rows[-1] / count)
        errors, levels = self.units.total(self._fixed, plain.levels)
        self.centre = mean_loss(errors, self.units.count, levels)
        self.digest = hashlib.sha256(self._fixed.data).hexdigest()

    def pair_losses(self, rows: np.ndarray, visits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._shifted(self._plain.pair_losses(rows, visits, rng), np.repeat(rows, visits))

    def block_losses(self, blocks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._shifted(self._plain.block_losses(blocks, rng), blocks)

    def centre_losses(self, rows: np.ndarray) -> np.ndarray:
        return self._shifted(self._fixed[rows], rows)

    def _shifted(self, losses: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return losses - self._fixed[rows] + self._plain.levels
