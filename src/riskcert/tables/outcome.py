"""What a predictor answers with, and what counts as its mistake. Both are fixed on the prior's rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Self

import msgspec
import numpy as np
import pandas as pd

from riskcert.errors import RiskcertError
from riskcert.losses import ClippedAbsolute, CostMatrix, Custom, Loss, LossLike, TopK, as_loss
from riskcert.tables import limits
from riskcert.tables.cells import parse_numbers
from riskcert.tables.costs import LabelledCosts
from riskcert.tables.targets import spelt

TableLoss = LossLike | LabelledCosts

_AS_REGRESSION = "If it is a quantity, pass --within T or --clip C (in Python, use CertifiedRegressor)."
_MOST_FRACTIONAL_CLASSES = 20


class Outcome(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    classes: Annotated[list[str | bool | int | float], msgspec.Meta(min_length=1)] | None
    """The prior's labels, sorted. None for a regression, which has a centre and a spread instead."""
    centre: float = 0.0
    spread: Annotated[float, msgspec.Meta(gt=0)] = 1.0

    @classmethod
    def fit(cls, targets: np.ndarray, regression: bool) -> Self:
        if regression:
            return cls(None, float(targets.mean()), float(targets.std()) or 1.0)
        return cls(sorted_labels(targets).tolist())

    @property
    def labels(self) -> np.ndarray:
        text = self.classes is not None and isinstance(self.classes[0], str)
        return np.array(self.classes, object if text else None)

    def encode(self, targets: np.ndarray) -> np.ndarray:
        """Class indices, with -1 for a label that the prior never saw; or the values as they are."""
        if self.classes is None:
            return targets
        return pd.Index(self.classes, dtype=object).get_indexer(targets.astype(object))

    def encode_text(self, text: np.ndarray) -> np.ndarray:
        """The same, for a file's column, in which the label 1 or 1.0 is the text "1"."""
        return text if self.classes is None else Outcome([*spelt(self.classes)]).encode(text)

    def decode(self, predictions: np.ndarray) -> np.ndarray:
        if self.classes is None:
            return predictions.astype(np.float64)
        # Scores that overflow give index -1. Any label may stand for it, since it was counted as a mistake.
        return self.labels[predictions]

    def loss(self, loss: TableLoss, targets: np.ndarray) -> Loss:
        """The caller's loss, which speaks of all the table's labels, in terms of the prior's classes."""
        if self.classes is None:
            return self.on_indices(loss) or ClippedAbsolute(float(f"{self.spread:.2g}"))
        if isinstance(loss, CostMatrix):
            labels = sorted_labels(targets)
            loss.check_width(len(labels))
            kept = pd.Index(labels, dtype=object).get_indexer(self.classes)
            loss = CostMatrix(np.asarray(loss.costs)[np.ix_(kept, kept)])
        elif isinstance(loss, LabelledCosts):
            loss = loss.for_classes(self.classes)
        needed = loss.k + 1 if isinstance(loss, TopK) else 2 if isinstance(loss, CostMatrix) else 1
        if len(self.classes) < needed:
            raise RiskcertError(
                f"The {as_loss(loss).words} needs at least {needed} classes, but the prior's rows hold "
                f"{len(self.classes)}. Choose another loss, or add rows."
            )
        return as_loss(self.on_indices(loss))

    def on_indices(self, loss: Any) -> Loss | None:
        """A user's function is written for labels, and the certificate counts on class indices."""
        if loss is None:
            return None
        loss = as_loss(loss)
        if not isinstance(loss, Custom) or loss.function is None:
            return loss
        if self.classes is None or loss.needs_scores:
            return replace(loss, regression=self.classes is None)
        return replace(loss, function=partial(_on_labels, loss.function, self.labels))


def _on_labels(function: Callable[..., Any], labels: np.ndarray, *indices: np.ndarray) -> Any:
    return function(*(labels[part] for part in indices))


def sorted_labels(targets: np.ndarray) -> np.ndarray:
    distinct = pd.unique(targets)
    if pd.api.types.infer_dtype(distinct) not in ("string", "integer", "boolean", "floating"):
        raise RiskcertError("Unknown label type: the labels must be all text, all numbers or all booleans.")
    labels = np.array(sorted(distinct))
    return labels.astype(object) if labels.dtype.kind == "U" else labels


def require_classes(targets: np.ndarray) -> None:
    """Refuse a target that isn't a set of classes. Only a refusal may depend on all the rows."""
    labels = sorted_labels(targets)
    if len(labels) > limits.MAX_CLASSES:
        raise RiskcertError(
            f"The target has {len(labels):,} classes; the limit is {limits.MAX_CLASSES:,}. {_AS_REGRESSION}"
        )
    values = parse_numbers(pd.Series(labels), ".")
    if len(labels) > _MOST_FRACTIONAL_CLASSES and np.isfinite(values).all() and (values % 1).any():
        raise RiskcertError(f"The target holds {len(labels)} different continuous values. {_AS_REGRESSION}")
    if len(labels) == 1:
        raise RiskcertError(f"The target has only one class, {str(labels[0])!r}. Is it the right column?")
