"""What is counted as a mistake. Every loss lies in [0, 1].

Losses are carried as whole numbers of `1/levels`, rounded up, so sums are exact in any order.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

import numpy as np

from riskcert.arguments import positive, whole
from riskcert.errors import RiskcertError

LEVELS = 2**16
NO_CLASS = -1
"""The prediction for scores that hold a NaN, and the target for a label that the prior never saw."""


@dataclass(frozen=True)
class Loss:
    name: ClassVar[str]
    levels: ClassVar[int] = 1
    regression: ClassVar[bool] = False
    needs_scores: ClassVar[bool] = False

    @property
    def words(self) -> str:
        """A noun phrase for summaries."""
        raise NotImplementedError

    def values(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Each row's loss. `outputs` are predictions, or scores if `needs_scores`."""
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        return asdict(self)

    def check_width(self, width: int) -> None:
        if self.regression and width != 1:
            raise RiskcertError(f"A regression loss needs one output a row, but the model gives {width}.")
        if not self.regression and width < 2:
            raise RiskcertError("The model gives one score a row. Give one for each class, at least two.")

    def decide(self, scores: np.ndarray) -> np.ndarray:
        """The prediction for each row: the first of the highest scores, or the value."""
        if self.regression:
            return scores[:, 0]
        best = scores.argmax(axis=1)  # argmax picks a NaN wherever there is one.
        return np.where(np.isnan(scores[np.arange(len(best)), best]), NO_CLASS, best)

    def of_scores(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        if not self.needs_scores:
            return self.of_predictions(self.decide(scores), targets)
        return self._units(scores, targets, np.isnan(scores).any(axis=1))

    def of_predictions(self, predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        if self.needs_scores:
            raise RiskcertError(f"The {self.words} needs a score for each class, not just predictions.")
        broken = ~np.isfinite(predictions) if self.regression else predictions == NO_CLASS
        return self._units(predictions, targets, broken)

    def _units(self, outputs: np.ndarray, targets: np.ndarray, broken: np.ndarray) -> np.ndarray:
        broken = broken | (~np.isfinite(targets) if self.regression else targets == NO_CLASS)
        units = np.full(len(targets), self.levels, dtype=np.int64)
        sound = ~broken if broken.any() else slice(None)
        if not broken.all():
            units[sound] = np.ceil(self.values(outputs[sound], targets[sound]) * float(self.levels))
        return units


@dataclass(frozen=True)
class ErrorRate(Loss):
    name = "error"
    words = "error rate"

    def values(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return outputs != targets


@dataclass(frozen=True)
class TopK(Loss):
    """A row is wrong unless its label is among the `k` highest scores. Ties count against it."""

    k: int
    name = "top-k"
    needs_scores = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "k", whole("k", self.k, 1))

    @property
    def words(self) -> str:
        return f"top-{self.k} error rate"

    def values(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (outputs >= np.take_along_axis(outputs, targets[:, None], axis=1)).sum(axis=1) > self.k


@dataclass(frozen=True)
class CostMatrix(Loss):
    """`costs[true][predicted]`, each in [0, 1]."""

    costs: Any
    name = "cost"
    words = "mean cost"
    levels = LEVELS

    def __post_init__(self) -> None:
        costs = _in_unit_range(self.costs, "The cost matrix")
        if costs.ndim != 2 or costs.shape[0] != costs.shape[1]:
            raise RiskcertError(f"The cost matrix must be square, but its shape is {costs.shape}.")
        object.__setattr__(self, "costs", costs.tolist())

    def check_width(self, width: int) -> None:
        if width != len(self.costs):
            raise RiskcertError(f"The cost matrix has {len(self.costs)} classes, but there are {width}.")

    def values(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.asarray(self.costs)[targets, outputs]


@dataclass(frozen=True)
class OffBy(Loss):
    """A row is wrong if its prediction is off by more than `tolerance`."""

    tolerance: float
    name = "off-by"
    regression = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "tolerance", positive("tolerance", self.tolerance))

    @property
    def words(self) -> str:
        return f"share of rows off by more than {self.tolerance:.15g}"

    def values(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.abs(outputs.astype(np.float64) - targets) > self.tolerance


@dataclass(frozen=True)
class ClippedAbsolute(Loss):
    """`min(|prediction − target|, cap) / cap`."""

    cap: float
    name = "clipped-absolute"
    regression = True
    levels = LEVELS

    def __post_init__(self) -> None:
        object.__setattr__(self, "cap", positive("cap", self.cap))

    @property
    def words(self) -> str:
        return f"mean absolute error (clipped at {self.cap:.15g}, as a share of {self.cap:.15g})"

    def values(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.minimum(np.abs(outputs.astype(np.float64) - targets) / self.cap, 1.0)


@dataclass(frozen=True)
class Custom(Loss):
    """`function(predictions, targets)` on NumPy arrays, one value in [0, 1] for each row."""

    function: Callable[[np.ndarray, np.ndarray], Any] | None = None
    # Keywords only: as fields of the base class, these would otherwise come before `function`.
    needs_scores: bool = field(default=False, kw_only=True)  # type: ignore[misc]
    regression: bool = field(default=False, kw_only=True)  # type: ignore[misc]
    name = "custom"
    words = "mean of the issuer's own loss"
    levels = LEVELS

    def settings(self) -> dict[str, Any]:
        return {"needs_scores": self.needs_scores, "regression": self.regression}

    def values(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        if self.function is None:
            raise RiskcertError(
                "The loss is the issuer's own function, which is not stored. Pass it as loss=."
            )
        values = _in_unit_range(self.function(outputs, targets), "The loss function's result")
        if values.shape != targets.shape:
            raise RiskcertError(f"The loss function gave shape {values.shape} for {len(targets)} rows.")
        return values


LossLike = Loss | Callable[[np.ndarray, np.ndarray], Any] | None


def highest(scores: np.ndarray, k: int) -> np.ndarray:
    """(rows, k): the classes that `TopK(k)` judges, best first."""
    return np.argsort(-scores, axis=1, kind="stable")[:, : whole("k", k, 1)]


def as_loss(loss: LossLike) -> Loss:
    if loss is None or isinstance(loss, Loss):
        return loss or ErrorRate()
    if not callable(loss) or isinstance(loss, type):
        raise RiskcertError(
            f"loss must be one of riskcert.losses, such as TopK(2), or a function, not {loss!r}."
        )
    return Custom(loss)


def named_loss(name: str, settings: dict[str, Any]) -> Loss:
    kinds = {kind.name: kind for kind in (ErrorRate, TopK, CostMatrix, OffBy, ClippedAbsolute, Custom)}
    try:
        return kinds[name](**settings)
    except (KeyError, TypeError) as error:
        raise RiskcertError(f"Unknown loss {name!r} with the settings {sorted(settings)}.") from error


def _in_unit_range(values: Any, what: str) -> np.ndarray:
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise RiskcertError(f"{what} must be an array of numbers.") from error
    outside = array[~((array >= 0) & (array <= 1))]
    if outside.size:
        raise RiskcertError(
            f"{what} must lie in [0, 1], but holds {outside[0]}. Divide it by its largest value."
        )
    return array
