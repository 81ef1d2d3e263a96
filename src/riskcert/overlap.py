"""Whether rows, given by their fingerprints, include some that trained a model."""

import numpy as np
from scipy.special import bdtrc

from riskcert.errors import RiskcertError

_CHANCE = 1e-3
_STRAYS = 2
"""Real data often has a repeated row or two, and an honest split often parts them."""


def require_no_overlap(seen: tuple[np.ndarray, ...], rows: np.ndarray, what: str) -> None:
    for earlier in seen:
        if len(earlier) and len(rows) and _shares_rows(earlier, rows):
            count = np.isin(rows, earlier).sum()
            raise RiskcertError(
                f"The {what} was trained on {count:,} of these {len(rows):,} rows, so a bound on them would "
                f"be false. Use only rows that the {what} has never seen."
            )


def _shares_rows(earlier: np.ndarray, later: np.ndarray) -> bool:
    """Whether the sets overlap by more than the repeats within each can explain.

    Independent rows are exchangeable, so the two copies of a repeated row fall anywhere among them.
    """
    if np.array_equal(earlier, np.sort(later)):
        return True
    _, codes, copies = np.unique(np.concatenate([earlier, later]), return_inverse=True, return_counts=True)
    in_earlier = np.bincount(codes[: len(earlier)], minlength=len(copies))
    across = int(((copies == 2) & (in_earlier == 1)).sum())
    if across == 0 or across == (copies > 1).sum():
        return across > _STRAYS or across == min(len(earlier), len(later))
    total = len(codes)
    chance = 2 * len(earlier) * len(later) / (total * (total - 1))
    return bool(bdtrc(across - 1, int((copies == 2).sum()), chance) < _CHANCE)
