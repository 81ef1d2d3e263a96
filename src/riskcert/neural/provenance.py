"""Which rows trained a model, so that they are never passed off as unseen."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import bdtrc
from torch import nn

from riskcert.errors import RiskcertError
from riskcert.neural.attributes import SEEN
from riskcert.neural.rows import Inputs

CALLERS_WORD = "The prior (its weights, scales and code) was made without the bound rows, as the caller says."

_CHANCE = 1e-3


@dataclass(frozen=True)
class History:
    """How a distribution came to be."""

    seen: tuple[np.ndarray, ...] = ()
    """The sorted fingerprints of each set of rows that trained it."""
    choices: dict[str, int] = field(default_factory=dict)
    """What was picked by looking at the bound rows, and out of how many options."""
    assumed: tuple[str, ...] = (CALLERS_WORD,)
    checked: tuple[str, ...] = ()

    def trained_on(self, rows: Inputs) -> "History":
        prints = np.sort(rows.fingerprints)
        if any(np.array_equal(prints, earlier) for earlier in self.seen):
            return self
        return replace(self, seen=(*self.seen, prints))


def seen_by(model: nn.Module) -> tuple[np.ndarray, ...]:
    sets = {id(prints): prints for child in model.modules() for prints in vars(child).get(SEEN, ())}
    return tuple(sets.values())


def mark_seen(model: nn.Module, seen: tuple[np.ndarray, ...]) -> nn.Module:
    """Every layer carries the mark, so that it survives being built into another model."""
    for child in model.modules():
        vars(child).pop(SEEN, None)
        if seen and (child is model or child._parameters or child._buffers):
            vars(child)[SEEN] = seen
    return model


def refuse_seen_rows(model: nn.Module, data: Any) -> None:
    """`data` is a pair `(x, y)` or a `Dataset`."""
    if seen := seen_by(model):
        require_unseen(seen, Inputs.to_predict(data[0] if isinstance(data, tuple | list) else data), "model")


def require_unseen(seen: tuple[np.ndarray, ...], rows: Inputs, what: str) -> None:
    for earlier in seen:
        if _shares_rows(earlier, rows.fingerprints):
            count = np.isin(rows.fingerprints, earlier).sum()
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
        return across > 0
    total = len(codes)
    chance = 2 * len(earlier) * len(later) / (total * (total - 1))
    return bool(bdtrc(across - 1, int((copies == 2).sum()), chance) < _CHANCE)
