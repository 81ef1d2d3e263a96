"""A small network, with its weights averaged over the last steps and stopped on the held-out rows."""

import numpy as np
from sklearn.neural_network import MLPClassifier, MLPRegressor

from riskcert.tables.fitting.task import Task, placement
from riskcert.tables.models import Network, bounded

_STEPS_A_ROUND = 40
_PATIENCE = 4


def fit_network(train: Task, held: Task) -> Network:
    large = len(train) > 35_000
    batch = 512 if large else min(128, len(train))
    steps = _STEPS_A_ROUND * (10 if large else 1)
    rounds = 40 if large else int(np.clip(len(train) // 200, 10, 50))
    kind = MLPClassifier if train.classes else MLPRegressor
    network = kind(
        hidden_layer_sizes=(128, 128) if len(train) > 4_000 else (64, 64),
        alpha=0.02,
        batch_size=batch,
        learning_rate_init=0.005,
        shuffle=False,
        random_state=train.seed,
    )
    known = np.arange(train.outputs)
    spread, _ = placement(known, train.classes)
    rng = np.random.default_rng(train.seed)
    held = held[:5_000]
    average: list[np.ndarray] = []
    models, losses = [], []
    for done in range(rounds):
        rows = rng.integers(len(train), size=steps * batch)
        declared = {"classes": known} if train.classes else {}
        network.partial_fit(bounded(train.features.dense[rows]), train.targets[rows], **declared)
        layers = [np.vstack(layer) for layer in zip(network.coefs_, network.intercepts_, strict=True)]
        share = 3 / (3 + done)
        average = [old + share * (new - old) for old, new in zip(average or layers, layers, strict=True)]
        models.append(Network(average[0], average[1], average[2] @ spread))
        losses.append(held.loss(models[-1].predict(held.features)))
        if done - np.argmin(losses) >= _PATIENCE or losses[-1] < 1e-3:
            break
    return models[np.argmin(losses)]
