"""Whether a loaded estimator's arrays are safe to hand to compiled code.

skops stops a file from running code, but scikit-learn's trees and libsvm follow a file's indices unchecked.
"""

from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.ensemble._forest import BaseForest
from sklearn.ensemble._hist_gradient_boosting.gradient_boosting import BaseHistGradientBoosting
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm._base import BaseLibSVM
from sklearn.tree import BaseDecisionTree
from sklearn.tree._tree import Tree

from riskcert.errors import RiskcertError
from riskcert.tables.object_graph import parts, reachable


def audit(estimator: Any) -> None:
    """Refuse an estimator whose compiled prediction could leave its arrays."""
    _require(hasattr(estimator, "fit"), "it is not an estimator")
    for part in list(reachable(estimator)):
        if not isinstance(part, BaseDecisionTree):
            _require(
                not any(isinstance(held, Tree) for held in parts(part)), "a tree has no estimator around it"
            )
        if isinstance(part, BaseEstimator) and type(part).__module__.startswith("sklearn."):
            replaced = [name for name in vars(part) if callable(getattr(type(part), name, None))]
            _require(not replaced, f"{type(part).__name__} replaces its methods {replaced}")
        if isinstance(part, BaseDecisionTree | BaseForest):
            _check_tree_inputs(part)
        elif isinstance(part, BaseHistGradientBoosting) and hasattr(part, "_predictors"):
            _check_booster(part)
        elif isinstance(part, BaseLibSVM) and hasattr(part, "support_"):
            _check_svm(part)
        elif issparse(part) and hasattr(part, "check_format"):
            part.check_format(full_check=True)


def _require(condition: bool | np.bool_, what: str) -> None:
    if not condition:
        raise RiskcertError(f"The saved estimator is unsafe to run: {what}.")


def _check_children(splits: np.ndarray, *sides: np.ndarray) -> None:
    _require(len(splits) > 0, "a tree is empty")
    for side in sides:
        _require(
            ((side > np.arange(len(side))) & (side < len(side)))[splits].all(),
            "a tree's child is out of range",
        )


def _check_features(features: np.ndarray, width: Any) -> None:
    _require(
        type(width) is int and ((features >= 0) & (features < width)).all(),
        "a tree's feature is out of range",
    )


def _check_tree(tree: Tree) -> None:
    _require(0 < tree.node_count <= tree.capacity, "a tree's node count is wrong")
    _check_children(tree.children_left != -1, tree.children_left, tree.children_right)


def _check_tree_inputs(model: Any) -> None:
    """Only the outermost model compares its input with its width, so every tree within must respect that."""
    for member in getattr(model, "estimators_", ()):
        _require(isinstance(member, BaseDecisionTree), "a forest holds something other than trees")
    for tree in reachable(model):
        if isinstance(tree, Tree):
            _check_tree(tree)
            _check_features(tree.feature[tree.children_left != -1], getattr(model, "n_features_in_", None))


def _check_booster(model: Any) -> None:
    width, mapper = model.n_features_in_, model._bin_mapper
    _require(
        type(mapper).__name__ == "_BinMapper" and not getattr(model, "_in_fit", False), "a booster is mid-fit"
    )
    categorical = np.asarray(mapper.is_categorical_, bool)
    _require(categorical.shape == (width,), "a booster's width is inconsistent")
    if model._preprocessor is not None:
        # The booster trusts its encoder's width. This scaler changes nothing, but checks it on every call.
        guard = StandardScaler(with_mean=False, with_std=False).fit(np.zeros((1, width)))
        model._preprocessor = make_pipeline(model._preprocessor, guard.set_output(transform="default"))
    for tree in (tree for stage in model._predictors for tree in stage):
        _require(
            type(tree).__name__ == "TreePredictor" and tree.nodes.ndim == 1, "a booster holds a foreign tree"
        )
        is_split = tree.nodes["is_leaf"] == 0
        _check_children(is_split, tree.nodes["left"], tree.nodes["right"])
        splits = tree.nodes[is_split]
        _check_features(splits["feature_idx"], width)
        by_level = splits[splits["is_categorical"] != 0]
        bitsets = tree.raw_left_cat_bitsets
        _require(
            by_level.size == 0
            or (
                model._preprocessor is not None
                and categorical[by_level["feature_idx"]].all()
                and bitsets.shape[1:] == (8,)
                and (by_level["bitset_idx"] < len(bitsets)).all()
            ),
            "a tree's set of categories is out of range",
        )


def _check_svm(model: Any) -> None:
    classes, vectors = len(model._n_support), model.support_vectors_.shape[0]
    pairs = classes * (classes - 1) // 2
    coefficients = model._dual_coef_
    _require(
        model.kernel in ("linear", "poly", "rbf", "sigmoid") and "_impl" not in vars(model),
        "an SVM's kernel is not a built-in one",
    )
    _require(
        classes >= 2
        and (model._impl in ("c_svc", "nu_svc") or classes == 2)
        and model._n_support.ndim == 1
        and (model._n_support >= 0).all()
        and model.n_support_.sum(dtype=np.int64) == vectors
        and model.support_.shape == (vectors,)
        and model.support_vectors_.shape == (vectors, model.n_features_in_)
        and coefficients.shape == (classes - 1, vectors)
        and coefficients.size == (classes - 1) * vectors
        and model._intercept_.shape == (pairs,)
        and model._probA.shape == model._probB.shape
        and model._probA.shape in ((0,), (pairs,)),
        "an SVM's arrays don't fit together",
    )
