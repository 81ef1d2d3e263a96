"""From a small model trained on the prior's rows to every fixed predictor, under one delta."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

from torch import nn

from riskcert.certificate.records import DataRecord
from riskcert.ensembles.claims import Request
from riskcert.ensembles.derandomize import draw_ensemble
from riskcert.ensembles.ensemble import Ensemble
from riskcert.neural.case import Case, Run
from riskcert.neural.devices import Device
from riskcert.neural.network import Network
from riskcert.neural.provenance import History
from riskcert.neural.rows import Rows
from riskcert.neural.training.posterior import train
from riskcert.outputs import PathLike
from riskcert.pipeline.learnt import learnt_prior


def certify_trained(
    model: nn.Module,
    validation: Rows,
    rows: Rows,
    record: DataRecord,
    *,
    delta: Fraction,
    seed: int,
    predictors: Mapping[str, float],
    members: int = 32,
    per_class: Sequence[object] | None = None,
    checked: Sequence[str] = (),
    assumed: Sequence[str] = (),
    device: Device = None,
    client: Any = None,
    checkpoint: PathLike | None = None,
) -> Ensemble:
    """`model` saw none of `rows`, the bound rows. Its parameters that require gradients become Gaussian."""
    run = Run.of(seed, device, client=client, checkpoint=checkpoint)
    labels = () if per_class is None else list(per_class)
    request = Request.of(members, possible(predictors, rows), labels=labels, ship_lowest=True)
    network, history = Network(model), History(assumed=tuple(assumed), checked=tuple(checked))
    prior = learnt_prior(network, network.trainable, history, validation, record, run.seed, run.device)
    posterior = train(prior, rows, delta, run.seed, run.device).posterior
    return draw_ensemble(Case(posterior, prior, rows, record, {"training": run.seed}), request, delta, run)


def possible(predictors: Mapping[str, float], rows: Rows) -> dict[str, float]:
    no_vote = rows.loss.regression or rows.loss.needs_scores
    return {name: share for name, share in predictors.items() if not (no_vote and name == "vote")}
