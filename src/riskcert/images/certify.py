"""Choose a model for arrays, train it and certify it."""

import math
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
from torch import nn

from riskcert.arguments import Probability, exact_share
from riskcert.ensembles.claims import Request
from riskcert.ensembles.derandomize import draw_ensemble
from riskcert.images.arrays import Encoding, checked_pair
from riskcert.images.augmentation import train_image_prior
from riskcert.images.features import FEATURE_MAPS
from riskcert.images.networks import conv_network
from riskcert.images.predictor import ArrayPredictor, Design
from riskcert.losses import ErrorRate, as_loss
from riskcert.neural.case import Case, Run
from riskcert.neural.devices import Device, private_randomness
from riskcert.neural.network import Network
from riskcert.neural.provenance import History
from riskcert.neural.rows import Rows
from riskcert.outputs import PathLike
from riskcert.pipeline.data_free import DataFree, charged
from riskcert.pipeline.self_certify import UNTOUCHED, Recipe, train_case
from riskcert.pipeline.trained import possible
from riskcert.streams import Purpose, child_seed
from riskcert.units import Units

_LEARNT_SHARES = {"holdout": 0.3, "single": 0.2, "ensemble": 0.35, "posterior": 0.14, "vote": 0.01}
_DATA_FREE_SHARES = {"single": 0.3, "ensemble": 0.3, "posterior": 0.3, "vote": 0.1}
_TRIAL_ROWS = 10_000
_FIXED_FEATURES = "The prior saw no rows: fixed features, and a head centred on zero."


def certify_arrays(
    x: Any,
    y: Any,
    *,
    delta: Probability = 0.05,
    seed: int | None = None,
    members: int = 32,
    prior_share: float | None = None,
    per_class: bool = False,
    loss: Any = None,
    epochs: int | None = None,
    device: Device = None,
    client: Any = None,
    checkpoint: PathLike | None = None,
) -> ArrayPredictor:
    """Images get a convolutional prior, or fixed features if `prior_share` is 0. Vectors get an MLP."""
    share, run = exact_share("delta", delta), Run.of(seed, device, client=client, checkpoint=checkpoint)
    x, y = checked_pair(x, y)
    recipe = (
        Recipe(prior_share, epochs=epochs) if prior_share == 0 else Recipe(prior_share, prior_epochs=epochs)
    )
    prior_units = recipe.prior_units(len(x))
    seen = Units(len(x)).split(run.seed, prior_units)[0] if prior_units else slice(None)
    by_label = hasattr(loss, "for_classes")
    encoding = Encoding.fit(x[seen], y[seen], ErrorRate() if by_label else as_loss(loss), not prior_units)
    loss = loss.for_classes(encoding.classes) if by_label else loss
    rows = Rows.of((encoding.inputs(x), encoding.targets(y)), loss, unseen_labels=True)
    request = Request.of(
        members,
        possible(_LEARNT_SHARES if prior_units else _DATA_FREE_SHARES, rows),
        best_of=1 if prior_units else members,
        labels=(encoding.classes or [0]) if per_class else (),
        ship_lowest=True,
    )
    request.require_possible(rows)
    design = Design(encoding)
    if prior_units:
        case = _learnt(encoding, rows, recipe, share, run)
    elif encoding.image_shape:
        design, case = _on_fixed_features(encoding, rows, epochs, share, run)
    else:
        case = train_case(_perceptron(encoding, learnt=False), rows, recipe, share, run, encoding.choices)
    return ArrayPredictor(design, draw_ensemble(case, request, share, run))


def _learnt(encoding: Encoding, rows: Rows, recipe: Recipe, delta: Fraction, run: Run) -> Case:
    if encoding.image_shape is None:
        return train_case(_perceptron(encoding, learnt=True), rows, recipe, delta, run)

    def learner(model: nn.Module, prior_rows: Rows) -> None:
        train_image_prior(model, prior_rows, seed=run.seed, device=run.device, epochs=recipe.prior_epochs)

    with private_randomness(0):
        model = conv_network(*encoding.image_shape, len(encoding.classes or "1"))
    return train_case(model, rows, replace(recipe, trainer=learner), delta, run)


def _on_fixed_features(
    encoding: Encoding, rows: Rows, epochs: int | None, delta: Fraction, run: Run
) -> tuple[Design, Case]:
    history = History(choices=encoding.choices, assumed=(UNTOUCHED,), checked=(_FIXED_FEATURES,))
    some = Units(len(rows)).split(child_seed(run.seed, Purpose.TRAINING, 1), _TRIAL_ROWS)[0]
    trial_rows = rows.subset(np.sort(some))

    def fitted(design: Design, on: Rows) -> Any:
        return DataFree(on, history, delta, run.seed, run.device, epochs).best(
            Network(design.feature_model())
        )

    designs = [Design(encoding, name) for name in FEATURE_MAPS]
    design = min(designs, key=lambda each: fitted(each, trial_rows).estimate)
    prior, posterior, _ = charged(fitted(design, rows), "feature map", len(designs))
    return design, Case(posterior, prior, rows, rows.record(), {"training": run.seed})


def _perceptron(encoding: Encoding, learnt: bool) -> nn.Module:
    inputs, outputs = math.prod(encoding.shape), len(encoding.classes or "1")
    with private_randomness(0):
        if not learnt:
            return nn.Sequential(nn.Linear(inputs, 1024), nn.ReLU(), nn.Linear(1024, outputs))
        hidden = [nn.Linear(inputs, 256), nn.ReLU(), nn.Dropout(0.1), nn.Linear(256, 256), nn.ReLU()]
        return nn.Sequential(nn.BatchNorm1d(inputs, eps=1e-12), *hidden, nn.Linear(256, outputs))
