"""The linear learner, the only one that reads words and rare categories."""

import numpy as np
from scipy.sparse import csr_array, hstack
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC

from riskcert.tables.fitting.task import Task, placement
from riskcert.tables.models import Linear, bounded

_MARGIN_TO_LOGIT = 4.0


def fit_linear(train: Task, held: Task) -> Linear:
    width, sparse_width = train.features.dense.shape[1], train.features.sparse.shape[1]
    cost = (width + train.features.sparse.nnz // len(train)) * train.outputs
    train = train[: max(10_000, min(200_000, 40_000_000 // cost))]
    inputs, scales, gain = bounded(train.features.dense), np.ones(width), 1.0
    if sparse_width:
        # Rare words weigh more. The weighting is folded into the coefficients below.
        counts = np.bincount(train.features.sparse.indices, minlength=sparse_width)
        scales = np.concatenate([0.3 * scales, np.log1p(len(train) / (1 + counts)) / 5])
        inputs = csr_array(hstack([csr_array(inputs), train.features.sparse]).multiply(scales))
        inputs.indices, inputs.indptr = inputs.indices.astype(np.int32), inputs.indptr.astype(np.int32)
    if train.classes is None:
        model = Ridge(alpha=1.0, random_state=train.seed)
    elif sparse_width:
        model, gain = (
            LinearSVC(C=0.5, dual=True, tol=0.1, max_iter=100, random_state=train.seed),
            _MARGIN_TO_LOGIT,
        )
    else:
        model = LogisticRegression(alpha=1 / 0.3)
    model.fit(inputs, train.targets)
    spread, bias = placement(getattr(model, "classes_", None), train.classes)
    weights = ((gain * np.atleast_2d(model.coef_) * scales).T @ spread).astype(np.float32)
    start = gain * np.atleast_1d(model.intercept_) @ spread + bias
    return Linear(weights[:width], weights[width:], start.astype(np.float32))


def merge_linear(models: list[Linear]) -> Linear:
    """The mean of linear models is one linear model, and a fifth of the size."""
    parts = zip(*((model.dense, model.sparse, model.bias) for model in models), strict=True)
    return Linear(*(np.mean(part, axis=0) for part in parts))


def fit_constant(train: Task) -> Linear:
    """For rows with nothing to learn from: the log of each class's share, or the mean."""
    means = train.goals.mean(axis=0)
    dense, sparse = (
        np.zeros((part.shape[1], train.outputs), np.float32) for part in vars(train.features).values()
    )
    return Linear(dense, sparse, np.log(means + np.float32(0.01)) if train.classes else means)
