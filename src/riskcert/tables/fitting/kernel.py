"""Kernel ridge regression under a learnt metric, fitted in overlapping patches so that it scales linearly.

The metric stretches the directions in which an earlier fit changes fastest: the mean outer product of its
gradients, as in recursive feature machines.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve
from sklearn.cluster import KMeans
from sklearn.utils.extmath import randomized_svd
from threadpoolctl import threadpool_limits

from riskcert.tables.fitting.task import Task
from riskcert.tables.models import Kernel, bounded, distances, matern

_PATCH = 2_400
_PATCH_CORE = 1_300
_TUNING_ROWS = 1_200
_DIMENSIONS = 256
_STRETCHES = (0.25, 0.4, 0.5)  # powers of the gradients' outer product, round by round
_SHARE_TO_LOGIT = 6.0


class KernelSettings(NamedTuple):
    rounds: int  # of metric learning
    sharpness: float  # the typical distance between two rows, in kernel widths
    ridge: float


def tune_kernel(train: Task, held: Task) -> KernelSettings:
    """The settings with the least squared error on a sample: the metric first, then its width and ridge."""
    train, held = train[:_TUNING_ROWS], held[:1_000]
    inputs, others, mean = (
        bounded(train.features.dense),
        bounded(held.features.dense),
        train.goals.mean(axis=0),
    )
    metrics = list(_metrics(train))

    def error(settings: KernelSettings) -> float:
        metric = settings.sharpness * metrics[settings.rounds]
        weights = _solve(inputs @ metric, train.goals - mean, settings.ridge)
        outputs = mean + matern(distances(others @ metric, inputs @ metric)) @ weights
        return float(np.square((outputs.clip(0, 1) if train.classes else outputs) - held.goals).sum())

    best = min((KernelSettings(rounds, 2.0, 0.1) for rounds in range(len(metrics))), key=error)
    pairs = (
        (0.7, 0.003),
        (0.7, 0.1),
        (2.0, 0.01),
        (2.0, 0.1),
        (2.0, 1.0),
        (4.0, 0.03),
        (4.0, 0.5),
        (8.0, 0.2),
    )
    return min((KernelSettings(best.rounds, *pair) for pair in pairs), key=error)


def fit_kernel(train: Task, held: Task, settings: KernelSettings) -> Kernel:
    dimensions = min(train.features.dense.shape[1], _DIMENSIONS)
    train = train[: min(60_000, 3_000_000 // (dimensions + 2 * train.outputs))]
    metric = settings.sharpness * next(islice(_metrics(train[:_TUNING_ROWS]), settings.rounds, None))
    points = bounded(train.features.dense) @ metric
    if len(points) <= 1.3 * _PATCH:
        centres, members = points[:1], np.arange(len(points))[None]
    else:
        with threadpool_limits(1, "openmp"):  # threads would add in any order
            clusters = KMeans(len(points) // _PATCH_CORE + 1, n_init=1, max_iter=10, random_state=train.seed)
            centres = clusters.fit(points).cluster_centers_
        gaps = distances(centres, points)
        # A patch takes its own points, then those just over its border.
        members = np.argsort(gaps - gaps.min(axis=0), axis=1, kind="stable")[:, :_PATCH]
    goals = train.goals * (_SHARE_TO_LOGIT if train.classes else 1)
    mean = goals.mean(axis=0)
    weights = np.stack([_solve(points[rows], goals[rows] - mean, settings.ridge) for rows in members])
    return Kernel(metric, points, centres, members.astype(np.int32), weights, mean)


def _solve(points: np.ndarray, goals: np.ndarray, ridge: float) -> np.ndarray:
    points = points - points.mean(axis=0)
    while True:
        gram = matern(distances(points, points))
        np.fill_diagonal(gram, 1 + ridge)
        try:
            return cho_solve(
                cho_factor(gram.T, overwrite_a=True, check_finite=False), goals, check_finite=False
            )
        except LinAlgError:  # float32 rounding outweighed the ridge
            ridge *= 10


def _metrics(train: Task) -> Iterator[np.ndarray]:
    """The plain metric, then one for each round of learning. Under each, rows are about 1 apart."""
    inputs, goals = bounded(train.features.dense), train.goals - train.goals.mean(axis=0)
    if inputs.shape[1] > _DIMENSIONS:
        basis = randomized_svd(inputs - inputs.mean(axis=0), _DIMENSIONS, n_iter=2, random_state=train.seed)[
            2
        ].T
    else:
        basis = np.eye(inputs.shape[1], dtype=np.float32)
    inputs = inputs @ basis
    stretch = _unit_spread(inputs, np.eye(inputs.shape[1]))
    yield basis @ stretch
    for power in _STRETCHES:
        points = 2 * inputs @ stretch
        weights = _solve(points, goals, 0.1)
        probes = points[:400]
        slopes = np.exp(-distances(probes, points))
        outer = np.zeros((len(stretch), len(stretch)))
        for column in weights.T[:32]:
            gradients = ((slopes * column) @ points - (slopes @ column)[:, None] * probes) @ stretch.T
            outer += gradients.T @ gradients
        values, vectors = np.linalg.eigh(outer)
        values = values.clip(0) / (values.max() or 1) + 1e-6
        stretch = _unit_spread(inputs, vectors * values**power)
        yield basis @ stretch


def _unit_spread(inputs: np.ndarray, stretch: np.ndarray) -> np.ndarray:
    spread = np.sqrt(2 * (inputs @ stretch).var(axis=0).sum())
    return (stretch / (spread if spread > 1e-6 else 1)).astype(np.float32)
