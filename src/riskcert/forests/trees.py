"""Decision trees as plain arrays. Loading is parse, audit, then construct.

scikit-learn's compiled walk checks no index, so it is only ever given trees that have passed `audit`.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from riskcert.errors import RiskcertError, VerificationError

MOST_DEPTH = 5_000
_LEAF = -1
_DTYPES = {
    "left_child": np.int32,
    "right_child": np.int32,
    "feature": np.int32,
    "threshold": np.float64,
    "missing_go_to_left": np.uint8,
    "label": np.int32,
}


@dataclass(frozen=True)
class Tree:
    """One entry a node in each of `nodes`, as scikit-learn lays them out. `label` is a leaf's class."""

    nodes: dict[str, np.ndarray]
    width: int

    @classmethod
    def of(cls, fitted: Any, columns: np.ndarray, width: int) -> Self:
        """From an estimator's `tree_`, whose features are `columns` of the whole table."""
        fields = {
            "left_child": fitted.children_left,
            "right_child": fitted.children_right,
            "feature": columns[np.maximum(fitted.feature, 0)],
            "threshold": fitted.threshold,
            "missing_go_to_left": fitted.missing_go_to_left,
            "label": fitted.value[:, 0].argmax(axis=1),
        }
        return cls({name: np.array(fields[name], dtype) for name, dtype in _DTYPES.items()}, width)

    def __len__(self) -> int:
        return len(self.nodes["label"])

    def audit(self, classes: int) -> None:
        left, right = self.nodes["left_child"], self.nodes["right_child"]
        splits = np.flatnonzero(left != _LEAF)
        children = np.stack([left[splits], right[splits]])
        _require(((splits < children) & (children < len(self))).all(), "a branch loops or leaves its tree")
        _require(np.bincount(children.ravel(), minlength=1).max() <= 1, "two branches meet")
        for name, count in (("feature", self.width), ("label", classes)):
            _require(
                self.nodes[name].min() >= 0 and self.nodes[name].max() < count, f"a {name} is out of range"
            )
        level = np.zeros(1, np.intp)
        for _ in range(MOST_DEPTH + 1):
            level = level[left[level] != _LEAF]
            if not level.size:
                return
            level = np.concatenate([left[level], right[level]])
        raise RiskcertError(f"A tree is deeper than the limit of {MOST_DEPTH:,}. Set max_depth.")

    def compile(self) -> Any:
        kind, arguments, state = _pickled_leaf(self.width)
        nodes = np.zeros(len(self), state["nodes"].dtype)
        for name in _DTYPES.keys() - {"label"}:
            nodes[name] = self.nodes[name]
        tree = kind(*arguments)
        values = np.zeros((len(self), 1, 1))
        tree.__setstate__(
            {"max_depth": MOST_DEPTH, "node_count": len(self), "nodes": nodes, "values": values}
        )
        return tree

    @functools.cached_property
    def compiled(self) -> Any:
        """Kept for the trees that vote. It is several times the size of the arrays."""
        return self.compile()


@functools.lru_cache(maxsize=1)
def _pickled_leaf(width: int) -> tuple[Any, ...]:
    """A compiled tree's constructor and nodes change between releases, so scikit-learn supplies them."""
    return DecisionTreeClassifier(random_state=0).fit(np.zeros((1, width)), [0]).tree_.__reduce__()


def pack(trees: Sequence[Tree]) -> dict[str, np.ndarray]:
    arrays = {name: np.concatenate([tree.nodes[name] for tree in trees]) for name in _DTYPES}
    return {**arrays, "sizes": np.array([len(tree) for tree in trees], np.int32)}


def unpack(arrays: dict[str, np.ndarray], members: int, width: int, classes: int) -> list[Tree]:
    sizes = arrays["sizes"]
    _require(sizes.dtype == np.int32 and sizes.shape == (members,) and sizes.min() > 0, "the sizes are wrong")
    ends = np.cumsum(sizes, dtype=np.int64)
    for name, dtype in _DTYPES.items():
        _require(
            arrays[name].dtype == dtype and arrays[name].shape == (ends[-1],), f"{name} has the wrong form"
        )
    trees = [
        Tree({name: arrays[name][end - size : end] for name in _DTYPES}, width)
        for size, end in zip(sizes, ends, strict=True)
    ]
    for tree in trees:
        tree.audit(classes)
    return trees


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise VerificationError(f"The trees are damaged: {problem}.")
