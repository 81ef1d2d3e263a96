"""Which fitted forests have valid out-of-bag rows, and the proof that these are their rows."""

from typing import Any

import numpy as np
from sklearn.ensemble import BaggingClassifier, ExtraTreesClassifier, RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

from riskcert.errors import RiskcertError
from riskcert.forests.voting import MOST_VOTERS

_OTHER_ROWS = "Pass exactly the rows and labels that the forest was fitted on, in the same order."


def require_valid_bags(forest: Any) -> None:
    """Refuse, with all its problems at once, a forest whose trees may depend on their out-of-bag rows."""
    # A subclass may draw its bags otherwise, as those that balance classes do.
    if type(forest) not in (RandomForestClassifier, ExtraTreesClassifier, BaggingClassifier):
        raise RiskcertError(
            "certify_forest needs scikit-learn's own RandomForestClassifier, ExtraTreesClassifier or "
            f"BaggingClassifier, not a {type(forest).__name__}. Use certify_holdout with unseen rows."
        )
    if not getattr(forest, "estimators_", None):
        raise RiskcertError("The forest is not fitted. Call its fit(x, y) first.")
    trees = forest.estimators_
    if foreign := {type(tree) for tree in trees} - {DecisionTreeClassifier, ExtraTreeClassifier}:
        raise RiskcertError(
            f"The members are {foreign.pop().__name__}, not scikit-learn's own trees, and bagging may have "
            "shown them every row. Use certify_vote with unseen rows."
        )

    def used(setting: str) -> bool:
        return any(getattr(part, setting, None) is not None for part in [forest, *trees])

    problems = {
        "bootstrap=False leaves no out-of-bag rows: set bootstrap=True": not forest.bootstrap,
        "warm_start may mix trees fitted on other rows: turn it off": forest.warm_start,
        "class_weight depends on the out-of-bag labels: remove it": used("class_weight"),
        "sample_weight may depend on the out-of-bag rows: remove it": used("_sample_weight")
        and not used("class_weight"),
        "categorical_features reads the out-of-bag rows: remove it": used("is_categorical_"),
        "monotonic_cst hides the leaves' counts, which identify the rows: remove it": used("monotonic_cst"),
        "it has several outputs: fit one forest for each": trees[0].n_outputs_ != 1,
        "its trees list different classes: request sample_weight for them, or turn metadata routing off": any(
            tree.tree_.value.shape[2] != len(forest.classes_) for tree in trees if tree.n_outputs_ == 1
        ),
        f"it has more than {MOST_VOTERS:,} trees: lower n_estimators": len(trees) > MOST_VOTERS,
    }
    if found := [problem for problem, present in problems.items() if present]:
        raise RiskcertError("\n- ".join(["The forest can't be certified. Fix these and refit it:", *found]))


def columns_of(forest: Any) -> list[np.ndarray]:
    """The columns that each tree was given."""
    return getattr(
        forest, "estimators_features_", [np.arange(forest.n_features_in_)] * len(forest.estimators_)
    )


def bags_of(forest: Any, rows: int) -> list[np.ndarray]:
    """The rows that each tree drew, with repeats."""
    if forest._n_samples != rows:
        raise RiskcertError(
            f"The forest was fitted on {forest._n_samples:,} rows, not {rows:,}. {_OTHER_ROWS}"
        )
    return list(forest.estimators_samples_)


def replay(fitted: Any, leaves: np.ndarray, targets: np.ndarray) -> None:
    """Require that a bag's `leaves` and `targets` give the counts of each class that `fitted` holds."""
    classes = fitted.value.shape[2]
    counts = np.bincount(leaves * classes + targets, minlength=fitted.node_count * classes)
    is_leaf = fitted.children_left < 0
    stored = fitted.value[is_leaf, 0] * fitted.weighted_n_node_samples[is_leaf, None]
    if not np.abs(counts.reshape(-1, classes)[is_leaf] - stored).max() < 1e-3:
        raise RiskcertError(
            "A tree's in-bag rows don't give the counts in its leaves, so this is other data, or the forest "
            f"was fitted with sample_weight or changed since. {_OTHER_ROWS}"
        )
