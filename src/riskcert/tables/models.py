"""Fitted models as plain arrays, each with its own prediction in NumPy.

Nothing here depends on scikit-learn, so saved predictors outlive its releases. Sums are taken in float64,
far finer than the float32 scores, so the order in which BLAS adds for a given batch doesn't show.
"""

from dataclasses import dataclass

import numpy as np

from riskcert.errors import RiskcertError
from riskcert.tables.schema import Features

MAX_DEPTH = 64
_REACH = 8.0  # standard deviations; smooth models extrapolate badly
_PAIRS = 2**16  # (row, tree) pairs walked at once: they stay in cache


@dataclass(frozen=True)
class Sizes:
    dense: int
    sparse: int
    outputs: int


@dataclass(frozen=True)
class Model:
    def predict(self, features: Features) -> np.ndarray:
        """(rows, outputs): logits, or a standardised target."""
        raise NotImplementedError

    def check(self, sizes: Sizes) -> None:
        """Refuse arrays that don't fit together, before any is used."""
        raise NotImplementedError


def _require(condition: bool | np.bool_, what: str) -> None:
    if not condition:
        raise RiskcertError(f"The saved model is damaged: {what}.")


def _shaped(array: np.ndarray, dtype: type, *shape: int | None) -> tuple[int, ...]:
    """Require this dtype and shape, where None is any length."""
    fits = array.ndim == len(shape) and all(
        want in (None, got) for want, got in zip(shape, array.shape, strict=True)
    )
    _require(fits and array.dtype == dtype, f"an array is {array.dtype} {array.shape}")
    _require(np.isfinite(array).all(), "an array is not finite")
    return array.shape


def _within(indices: np.ndarray, low: int, high: int) -> None:
    _require(((low <= indices) & (indices < high)).all(), "an index is out of range")


def bounded(dense: np.ndarray) -> np.ndarray:
    return dense.clip(-_REACH, _REACH)


@dataclass(frozen=True)
class Trees(Model):
    """Only splits are nodes. A negative child or root ``c`` is the leaf ``~c``."""

    roots: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray  # (nodes, 2); a value above the threshold takes the second
    leaves: np.ndarray

    def leaf_sums(self, dense: np.ndarray, stride: int) -> np.ndarray:
        """(rows, stride, leaf width): the sum of the leaves reached in every ``stride``-th tree."""
        sums = np.zeros((len(dense), stride, self.leaves.shape[1]))
        step = max(1, _PAIRS // len(self.roots))
        for start in range(0, len(dense), step):
            rows = dense[start : start + step]
            reached = self.leaves[self._descend(rows)].reshape(-1, stride, len(rows), self.leaves.shape[1])
            sums[start : start + step] = reached.sum(axis=0, dtype=np.float64).swapaxes(0, 1)
        return sums

    def _descend(self, rows: np.ndarray) -> np.ndarray:
        cells, children = rows.ravel(), self.children.ravel()
        ends = np.repeat(self.roots, len(rows))
        pairs = np.flatnonzero(ends >= 0)
        nodes, offsets = ends[pairs].astype(np.intp), pairs % len(rows) * rows.shape[1]
        for _ in range(MAX_DEPTH + 1):
            if not pairs.size:
                return ~ends
            above = cells.take(offsets + self.features.take(nodes)) > self.thresholds.take(nodes)
            ends[pairs] = reached = children.take(2 * nodes + above)
            going = np.flatnonzero(reached >= 0)
            pairs, nodes, offsets = (
                pairs.take(going),
                reached.take(going).astype(np.intp),
                offsets.take(going),
            )
        raise RiskcertError(f"The saved model is damaged: a tree is deeper than {MAX_DEPTH}.")

    def check_trees(self, sizes: Sizes, leaf_width: int) -> None:
        (trees,) = _shaped(self.roots, np.int32, None)
        (nodes,) = _shaped(self.features, np.int32, None)
        _shaped(self.thresholds, np.float32, nodes)
        _shaped(self.children, np.int32, nodes, 2)
        leaves, _ = _shaped(self.leaves, np.float32, None, leaf_width)
        _require(0 < trees <= _PAIRS, "the number of trees is out of range")
        _within(self.features, 0, sizes.dense)
        _within(self.roots, -leaves, nodes)
        _within(self.children, -leaves, nodes)
        _require(
            ((self.children < 0) | (self.children > np.arange(nodes)[:, None])).all(), "a tree has a loop"
        )


@dataclass(frozen=True)
class Forest(Trees):
    """The mean of the leaves: class shares, or a target."""

    def predict(self, features: Features) -> np.ndarray:
        return self.leaf_sums(features.dense, 1)[:, 0] / len(self.roots)

    def check(self, sizes: Sizes) -> None:
        self.check_trees(sizes, sizes.outputs)


@dataclass(frozen=True)
class Boosted(Trees):
    spread: np.ndarray  # (trees in a round, outputs)
    bias: np.ndarray

    def predict(self, features: Features) -> np.ndarray:
        return self.leaf_sums(features.dense, len(self.spread))[:, :, 0] @ self.spread + self.bias

    def check(self, sizes: Sizes) -> None:
        self.check_trees(sizes, 1)
        stride, _ = _shaped(self.spread, np.float32, None, sizes.outputs)
        _shaped(self.bias, np.float32, sizes.outputs)
        _require(stride > 0 and len(self.roots) % stride == 0, "a round of trees is incomplete")


@dataclass(frozen=True)
class Linear(Model):
    dense: np.ndarray
    sparse: np.ndarray
    bias: np.ndarray

    def predict(self, features: Features) -> np.ndarray:
        return (
            bounded(features.dense).astype(np.float64) @ self.dense
            + features.sparse @ self.sparse
            + self.bias
        )

    def check(self, sizes: Sizes) -> None:
        _shaped(self.dense, np.float32, sizes.dense, sizes.outputs)
        _shaped(self.sparse, np.float32, sizes.sparse, sizes.outputs)
        _shaped(self.bias, np.float32, sizes.outputs)


@dataclass(frozen=True)
class Network(Model):
    """Two hidden ReLU layers. The last row of each matrix is its bias."""

    first: np.ndarray
    second: np.ndarray
    last: np.ndarray

    def predict(self, features: Features) -> np.ndarray:
        values = bounded(features.dense).astype(np.float64)
        for layer in (self.first, self.second):
            values = np.maximum(values @ layer[:-1] + layer[-1], 0)
        return values @ self.last[:-1] + self.last[-1]

    def check(self, sizes: Sizes) -> None:
        _, first = _shaped(self.first, np.float32, sizes.dense + 1, None)
        _, second = _shaped(self.second, np.float32, first + 1, None)
        _shaped(self.last, np.float32, second + 1, sizes.outputs)
        _require(max(first, second) <= 4096, "a layer is too wide")


def distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    squares = left @ (-2 * right.T)
    squares += np.square(left).sum(axis=1)[:, None]
    squares += np.square(right).sum(axis=1)
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)


def matern(gaps: np.ndarray) -> np.ndarray:
    """The Matérn 3/2 kernel of these distances."""
    kernel = np.exp(-gaps)
    kernel *= 1 + gaps
    return kernel


@dataclass(frozen=True)
class Kernel(Model):
    """Kernel ridge regression in patches: a row is scored by the patch whose centre is nearest."""

    metric: np.ndarray  # (dense width, dimensions)
    points: np.ndarray
    centres: np.ndarray
    members: np.ndarray  # (patches, patch size): indices of points
    weights: np.ndarray  # (patches, patch size, outputs)
    bias: np.ndarray

    def predict(self, features: Features) -> np.ndarray:
        places = bounded(features.dense).astype(np.float64) @ self.metric
        nearest = distances(places, self.centres.astype(np.float64)).argmin(axis=1)
        outputs = np.empty((len(places), len(self.bias)))
        for patch in np.unique(nearest):
            points = self.points[self.members[patch]].astype(np.float64)
            inside = np.flatnonzero(nearest == patch)
            for rows in np.array_split(inside, 1 + len(inside) // 128):
                outputs[rows] = matern(distances(places[rows], points)) @ self.weights[patch]
        return outputs + self.bias

    def check(self, sizes: Sizes) -> None:
        _, dimensions = _shaped(self.metric, np.float32, sizes.dense, None)
        points, _ = _shaped(self.points, np.float32, None, dimensions)
        patches, _ = _shaped(self.centres, np.float32, None, dimensions)
        _, size = _shaped(self.members, np.int32, patches, None)
        _shaped(self.weights, np.float32, patches, size, sizes.outputs)
        _shaped(self.bias, np.float32, sizes.outputs)
        _require(0 < patches <= 1024 and size <= 16_384 and dimensions <= 1024, "a kernel is too large")
        _within(self.members, 0, points)
