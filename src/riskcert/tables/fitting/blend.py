"""Weighing the learners by their out-of-fold scores."""

import numpy as np
from scipy.optimize import minimize, nnls
from scipy.special import log_softmax

_PULL = 4.0  # toward equal weights, in nats: it decides when rows are few or all are right


def fit_blend(scores: np.ndarray, targets: np.ndarray, classes: int | None) -> np.ndarray:
    """Non-negative weights: those of least log loss, or for regression the best that sum to 1."""
    rows, learners, _ = scores.shape
    equal = np.full(learners, 1 / learners)
    if rows == 0 or classes == 1:
        return equal
    scores = scores.astype(np.float64)
    if classes is None:
        # With errors as the columns, least squares against a last row of ones has the optimum's direction.
        errors = scores[:, :, 0] - targets[:, None]
        errors /= np.linalg.norm(errors) or 1
        weights, _ = nnls(np.vstack([errors, np.ones(learners)]), np.append(np.zeros(rows), 1))
        return weights / weights.sum()
    right = scores[np.arange(rows), :, targets].sum(axis=0)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(weights @ scores, axis=1)
        value = _PULL * np.square(weights - equal).sum() - logs[np.arange(rows), targets].sum()
        slope = 2 * _PULL * (weights - equal) + np.einsum("rlc,rc->l", scores, np.exp(logs)) - right
        return value / rows, slope / rows

    # The floor keeps a prediction where no learner beats chance.
    return minimize(loss, equal, jac=True, method="L-BFGS-B", bounds=[(1e-3, 10)] * learners).x
