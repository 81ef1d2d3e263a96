"""Which rows trained a model, so that they are never passed off as unseen."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from torch import nn

from riskcert.neural.attributes import SEEN
from riskcert.neural.rows import Inputs
from riskcert.overlap import require_no_overlap

CALLERS_WORD = "The prior (its weights, scales and code) was made without the bound rows, as the caller says."


@dataclass(frozen=True)
class History:
    """How a distribution came to be."""

    seen: tuple[np.ndarray, ...] = ()
    """The sorted fingerprints of each set of rows that trained it."""
    choices: dict[str, int] = field(default_factory=dict)
    """What was picked by looking at the bound rows, and out of how many options."""
    assumed: tuple[str, ...] = (CALLERS_WORD,)
    checked: tuple[str, ...] = ()
    forecast: float | None = None
    """The error to expect, judged without the bound rows, if a posterior should stay within a few nats."""

    def trained_on(self, rows: Inputs) -> History:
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
        if seen and (child is model or child._parameters or child._buffers):
            vars(child)[SEEN] = seen
    return model


def refuse_seen_rows(model: nn.Module, data: Any) -> None:
    """`data` is a pair `(x, y)` or a `Dataset`."""
    if seen := seen_by(model):
        require_unseen(seen, Inputs.to_predict(data[0] if isinstance(data, tuple | list) else data), "model")


def require_honest_split(seen: tuple[np.ndarray, ...], bound_rows: Inputs) -> None:
    """Each set that trained a prior lies among the other rows of the data, or apart from all of it."""
    if seen:
        everything = Inputs(bound_rows.source)
        own = np.delete(everything.fingerprints, bound_rows.index)
        require_unseen(
            tuple(prints for prints in seen if not np.isin(prints, own).all()), everything, "prior"
        )


def require_unseen(seen: tuple[np.ndarray, ...], rows: Inputs, what: str) -> None:
    if seen:
        require_no_overlap(seen, rows.fingerprints, what)
