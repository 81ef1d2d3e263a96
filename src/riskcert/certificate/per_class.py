"""The counts behind each class's miss rate and false-alarm rate."""

from collections.abc import Sequence

import numpy as np

from riskcert.certificate.records import Scope
from riskcert.losses import NO_CLASS


def class_counts(
    predictions: np.ndarray, targets: np.ndarray, labels: Sequence[object] | np.ndarray
) -> list[tuple[Scope, int, int]]:
    """`(scope, errors, m)` for each rate, from class indices. The scopes depend on `labels` alone.

    A prediction of `NO_CLASS` is wrong in every rate, and a target of `NO_CLASS` is outside every class.
    With two classes, the false alarms of one are the misses of the other, so only misses are listed.
    """

    def per_class(indices: np.ndarray) -> np.ndarray:
        return np.bincount(indices[indices != NO_CLASS], minlength=len(labels))[: len(labels)]

    sizes, hits = per_class(targets), per_class(targets[predictions == targets])
    undecided = predictions == NO_CLASS
    alarms = per_class(predictions) - hits + undecided.sum() - per_class(targets[undecided])
    counts = []
    for index, label in enumerate(map(str, labels)):
        size = int(sizes[index])
        counts.append((Scope(rate="miss", index=index, label=label), size - int(hits[index]), size))
        if len(labels) > 2:
            scope = Scope(rate="false-alarm", index=index, label=label)
            counts.append((scope, int(alarms[index]), len(targets) - size))
    return counts
