"""A fixed model's outputs beside the targets, in the form that a loss reads."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from riskcert.errors import RiskcertError
from riskcert.fixed.labels import Labels, require_comparable
from riskcert.fixed.models import numbers_in
from riskcert.losses import NO_CLASS, CostMatrix, Custom, Loss
from riskcert.tables.costs import LabelledCosts
from riskcert.tables.digest import table_digest
from riskcert.tables.targets import spelt


@dataclass(frozen=True)
class Outcomes:
    loss: Loss
    losses: np.ndarray
    """Each row's, in the loss's levels."""
    predictions: np.ndarray
    targets: np.ndarray
    """Like `predictions`: class indices, or numbers for regression."""
    classes: list[Any]
    """The labels that claims per class are about. Their indices come first."""
    classes_fixed: bool
    """False where `classes` were read from the targets."""
    digest: str


def outcomes_of(outputs: np.ndarray, y: np.ndarray, loss: Loss | LabelledCosts, classes: Any) -> Outcomes:
    """`classes` are the labels of the scores' columns or of a cost matrix, or None."""
    if isinstance(loss, Loss) and loss.regression:
        return _regression(outputs, y, loss)
    labels = _fixed_classes(outputs, y, loss, classes)
    fixed = bool(labels)
    if isinstance(loss, LabelledCosts):
        labels, fixed = labels or _among(loss, outputs, y), True
        loss = loss.for_classes(labels.values)
    if outputs.ndim == 2:
        if len(labels) != outputs.shape[1]:
            raise RiskcertError(f"There are {len(labels)} classes, but {outputs.shape[1]} scores a row.")
        said = labels.take(loss.decide(outputs))
    else:
        said = outputs
        require_comparable(said, y)
    listed = labels or Labels.sorted_from([y])
    if isinstance(loss, CostMatrix):
        loss.check_width(len(listed))
    # A label outside a cost matrix or the scores has no index, and so takes the greatest loss.
    closed = isinstance(loss, CostMatrix) or outputs.ndim == 2
    every = (
        listed if closed else Labels(dict.fromkeys([*listed.values, *Labels.sorted_from([y, said]).values]))
    )
    predictions, targets = every.indices(said), every.indices(y)
    if loss.needs_scores and outputs.ndim == 2:
        losses = loss.of_scores(outputs, targets)
    else:
        losses = _on_labels(loss, every).of_predictions(predictions, targets)
    return Outcomes(loss, losses, predictions, targets, listed.values, fixed, _digest(said, y))


def _fixed_classes(outputs: np.ndarray, y: np.ndarray, loss: Loss | LabelledCosts, classes: Any) -> Labels:
    """The classes that are known without these rows. There may be none."""
    if classes is not None:
        labels = Labels(classes)
        if (labels.indices(y) == NO_CLASS).all():
            raise RiskcertError(f"No target is among the classes {labels.values[:10]}. Write both alike.")
        return labels
    count = outputs.shape[1] if outputs.ndim == 2 else len(loss.costs) if isinstance(loss, CostMatrix) else 0
    labels = Labels(range(count))
    if count and (outside := labels.indices(y) == NO_CLASS).any():
        raise RiskcertError(
            f"y holds {y[outside][:1].tolist()[0]!r}, which is not a class number from 0 to {count - 1}. "
            "Pass the labels in their order, as classes=."
        )
    return labels


def _among(costs: LabelledCosts, predictions: np.ndarray, y: np.ndarray) -> Labels:
    """All the classes of `costs`, as the rows write them. A label without costs is refused."""
    found = Labels.sorted_from([y, predictions]).values
    costs.for_classes(found)
    written = dict(zip(spelt(found), found, strict=True))
    return Labels(written.get(name, name) for name in costs.labels)


def _on_labels(loss: Loss, labels: Labels) -> Loss:
    """The caller's function sees the caller's labels: their indices here may depend on the rows."""
    if not isinstance(loss, Custom) or (function := loss.function) is None:
        return loss
    return dataclasses.replace(
        loss, function=lambda said, true: function(labels.take(said), labels.take(true))
    )


def _regression(outputs: np.ndarray, y: np.ndarray, loss: Loss) -> Outcomes:
    loss.check_width(outputs.shape[1] if outputs.ndim == 2 else 1)
    said, targets = numbers_in(outputs, "Predictions for regression"), numbers_in(y, "Targets for regression")
    if not np.isfinite(targets).all():
        raise RiskcertError("y holds an infinite value. Every row needs a finite one.")
    return Outcomes(
        loss, loss.of_scores(said[:, None], targets), said, targets, [], True, _digest(said, targets)
    )


def _digest(predictions: np.ndarray, targets: np.ndarray) -> str:
    return table_digest(pd.DataFrame({"prediction": predictions, "target": targets}))
