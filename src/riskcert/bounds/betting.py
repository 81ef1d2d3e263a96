"""An upper bound on the mean of independent values in [0, 1], by betting against it."""

import numpy as np

from riskcert.bounds.rounding import MARGIN, first_excluded, raised


def betting_upper(values: np.ndarray, counts: np.ndarray, stake: float, log_inverse_delta: float) -> float:
    """The `μ` with `Σ counts · ln(1 + stake (μ − values)) = ln(1/δ)`, rounded up; 1 if there is none."""

    def excluded(mean: float) -> bool:
        # The margin inside the logarithm covers the rounding of `values`.
        gains = stake * (mean - values - MARGIN)
        if gains.min() <= -1:
            return False
        terms = counts * np.log1p(gains)
        return bool(terms.sum() - MARGIN * np.abs(terms).sum() > raised(log_inverse_delta))

    return first_excluded(0.0, 1.0, excluded)
