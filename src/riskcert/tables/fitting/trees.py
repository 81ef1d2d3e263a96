"""Boosted trees and extra trees."""

from typing import NamedTuple

import numpy as np
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from threadpoolctl import threadpool_limits

from riskcert.tables.fitting.task import Task, placement
from riskcert.tables.models import MAX_DEPTH, Boosted, Forest

_LARGE = 35_000  # rows; from here there is one split, not five


class _Nodes(NamedTuple):
    """One tree as scikit-learn lays it out: splits and leaves together, the root first."""

    is_leaf: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    left: np.ndarray
    right: np.ndarray
    values: np.ndarray  # of the leaves only


def fit_boosted(train: Task, held: Task) -> Boosted:
    seen = np.unique(train.targets) if train.classes else None
    spread, bias = placement(seen, train.classes)
    large = len(train) > _LARGE
    rounds = int(np.clip((1500 if large else 500) // len(spread), 25, 500))
    kind = HistGradientBoostingClassifier if train.classes else HistGradientBoostingRegressor
    if seen is not None:
        held = held[np.flatnonzero(np.isin(held.targets, seen))]
    booster = kind(
        max_iter=rounds,
        learning_rate=float(np.clip(12 / rounds, 0.12 if large else 0.07, 0.3)),
        max_leaf_nodes=int(np.clip(np.sqrt(len(train)) / 3, 6, 127 if large else 31)),
        max_depth=MAX_DEPTH // 4,
        min_samples_leaf=int(np.clip(len(train) // 100, 2, 20)),
        l2_regularization=0.5,
        max_features=0.4 if train.features.dense.shape[1] > 8 else 1.0,
        early_stopping=len(held) > 0,
        n_iter_no_change=12,
        tol=1e-4,
        random_state=train.seed,
    )
    validation = {"X_val": held.features.dense, "y_val": held.targets} if len(held) else {}
    # On small tables OpenMP gains nothing, and stalls badly when the cores are shared.
    with threadpool_limits(None if large else 1, "openmp"):
        booster.fit(train.features.dense, train.targets, **validation)
    trees = []
    for nodes in (tree.nodes for stage in booster._predictors for tree in stage):
        is_leaf = nodes["is_leaf"].astype(bool)
        splits = (nodes[field] for field in ("feature_idx", "num_threshold", "left", "right"))
        trees.append(_Nodes._make((is_leaf, *splits, nodes["value"][is_leaf, None])))
    start = booster._baseline_prediction.ravel() @ spread + bias
    return Boosted(**_pack(trees), spread=spread, bias=start.astype(np.float32))


def fit_forest(train: Task, held: Task, trees: int | None = None) -> Forest:
    width = train.features.dense.shape[1]
    train = train[: min(150_000, 20_000_000 // width)]
    tried = max(np.sqrt(width), min(width / (3 if train.classes else 1.5), 30))
    kind = ExtraTreesClassifier if train.classes else ExtraTreesRegressor
    forest = kind(
        n_estimators=trees
        or (40 if len(train) > _LARGE else int(np.clip(2e6 / (len(train) * tried), 8, 50))),
        max_features=max(1, round(tried)),
        max_depth=MAX_DEPTH,
        # Larger leaves keep the saved size in check.
        min_samples_leaf=1 + len(train) // (15_000 if train.classes else 5_000) + train.outputs // 100,
        random_state=train.seed,
        n_jobs=-1 if len(train) > _LARGE else 1,
    ).fit(train.features.dense, train.targets)
    packed = []
    for tree in (member.tree_ for member in forest.estimators_):
        is_leaf = tree.children_left < 0
        values = np.zeros((is_leaf.sum(), train.outputs), np.float32)
        values[:, forest.classes_ if train.classes else [0]] = tree.value[is_leaf, 0]
        packed.append(
            _Nodes(is_leaf, tree.feature, tree.threshold, tree.children_left, tree.children_right, values)
        )
    return Forest(**_pack(packed))


def _pack(trees: list[_Nodes]) -> dict[str, np.ndarray]:
    is_leaf, features, thresholds, left, right, values = map(np.concatenate, zip(*trees, strict=True))
    sizes = [len(tree.is_leaf) for tree in trees]
    starts = np.cumsum([0, *sizes[:-1]])
    # Most of a forest's leaves are pure, so equal ones are stored once.
    values = np.ascontiguousarray(values, np.float32)
    _, first, leaf = np.unique(
        values.view(f"V{values[0].nbytes}").ravel(), return_index=True, return_inverse=True
    )
    renumbered = (np.cumsum(~is_leaf) - 1).astype(np.int32)
    renumbered[is_leaf] = ~leaf
    children = np.column_stack([left, right]).astype(np.intp) + np.repeat(starts, sizes)[:, None]
    return {
        "roots": renumbered[starts],
        "features": features[~is_leaf].astype(np.int32),
        "thresholds": thresholds[~is_leaf].astype(np.float32),
        "children": renumbered[children[~is_leaf]],
        "leaves": values[first],
    }
