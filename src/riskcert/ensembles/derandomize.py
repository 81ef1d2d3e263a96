"""Turn a posterior into fixed predictors, each with a guarantee of its own."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import msgspec
import numpy as np

from riskcert.arguments import Probability, exact_share, whole
from riskcert.bounds.rules.ensemble import EnsembleTransfer
from riskcert.certificate import records
from riskcert.certificate.arithmetic import MOST_MEMBERS, check_arithmetic
from riskcert.certificate.issuing import issue, make_claim
from riskcert.certificate.records import Certificate
from riskcert.ensembles.claims import Claims, Request
from riskcert.ensembles.ensemble import Ensemble
from riskcert.ensembles.members import Members
from riskcert.ensembles.tally import Tally
from riskcert.errors import RiskcertError
from riskcert.losses import LossLike
from riskcert.neural.attributes import settings_digest
from riskcert.neural.case import Case, Run
from riskcert.neural.devices import CPU, Device
from riskcert.neural.distribution import Distribution, require_distribution
from riskcert.neural.scoring import Scorer
from riskcert.outputs import PathLike
from riskcert.streams import resolve_seed


def derandomize(
    posterior: Distribution,
    prior: Distribution | None = None,
    data: Any = None,
    *,
    members: int = 32,
    delta: Probability = 0.05,
    rule: str = "direct",
    certificate: Certificate | None = None,
    predictors: str | Sequence[str] | Mapping[str, float] = "ensemble",
    best_of: int = 1,
    every_member: bool = False,
    per_class: bool = False,
    tolerance: float | None = None,
    draws: int | None = None,
    sampling_share: Probability = 0.1,
    seed: int | None = None,
    loss: LossLike = None,
    groups: Any = None,
    device: Device = None,
    client: Any = None,
    checkpoint: PathLike | None = None,
) -> Ensemble:
    """Draw `members` fixed models from the posterior, once, and issue a new certificate for them.

    `predictors` names the claims, which share `delta` equally or by a dict of weights. The first is shipped.
    With `certificate=` in place of the data, the posterior's issued bound is transferred to the members.
    """
    share = exact_share("delta", delta)
    if certificate is not None:
        if data is not None or predictors != "ensemble" or every_member or per_class:
            raise RiskcertError(
                "certificate= gives only the ensemble's transferred bound. Drop it, or the data."
            )
        return transfer(posterior, prior, certificate, members, share, resolve_seed(seed))
    if prior is None or data is None:
        raise RiskcertError("derandomize needs the prior and the data, or the posterior's certificate=.")
    run = Run.of(seed, device, tolerance, draws, sampling_share, client, checkpoint)
    case = Case.of(posterior, prior, data, loss, groups)
    labels = class_numbers(case) if per_class else ()
    return draw_ensemble(
        case, Request.of(members, predictors, rule, best_of, every_member, labels), share, run
    )


def single_draw(
    posterior: Distribution, prior: Distribution, data: Any, *, best_of: int = 1, **options: Any
) -> Ensemble:
    """One deterministic model, `.model()`: the best of `best_of` draws, which the bound pays for."""
    members = whole("best_of", best_of, 1, MOST_MEMBERS)
    return derandomize(
        posterior, prior, data, members=members, predictors="single", best_of=best_of, **options
    )


def draw_ensemble(case: Case, request: Request, delta: Fraction, run: Run) -> Ensemble:
    request.require_possible(case.rows)
    members = Members(case.posterior, run.seed, request.members)
    voting = "vote" in request.shares
    tally = Tally(members, case.prior, case.rows, run.device, labels=request.labels, voting=voting)
    claims, record = Claims(case, tally, request, run).make(delta)
    certificate = case.issue(claims, delta, {"members": run.seed, "sampling": run.seed}, members=record)
    return Ensemble(certificate, members, case.prior, case.rows.loss)


def class_numbers(case: Case) -> range:
    """From the model's width, never from the labels on the bound rows."""
    return range(Scorer(case.prior.network, case.rows, CPU).scores({}, np.arange(1)).shape[1])


def transfer(
    posterior: Distribution,
    prior: Distribution | None,
    source: Certificate,
    members: int,
    delta: Fraction,
    seed: int,
) -> Ensemble:
    """The posterior's counts are evaluated again at `delta/2`, and the draws get the other half."""
    require_distribution("posterior", posterior)
    if not isinstance(source, Certificate):
        raise RiskcertError("certificate must be a riskcert.Certificate. Open a file with read_certificate.")
    check_arithmetic(source)
    for role, distribution in (("posterior", posterior), ("prior", prior)):
        if distribution is not None and distribution.digest() != source.weights.get(role):
            raise RiskcertError(
                f"The certificate is about another {role}: the digests of the weights differ."
            )
    if settings_digest(posterior.network.settings) != source.weights.get("model"):
        raise RiskcertError("The certificate is about another model: its layers or their settings differ.")
    members = whole("members", members, 1, MOST_MEMBERS)
    steps = source.claim("posterior").steps
    stretch = delta / 2 / sum(step.delta for step in steps)
    steps = [msgspec.structs.replace(step, delta=step.delta * stretch) for step in steps]
    loss = source.loss.build()
    certificate = issue(
        [make_claim([*steps, EnsembleTransfer(delta=delta / 2, members=members)])],
        delta=delta,
        loss=loss,
        data=source.data,
        checked=source.checked,
        assumed=source.assumed,
        kl=source.kl,
        members=records.Members(count=members),
        weights=source.weights,
        seeds=source.seeds | {"members": seed},
    )
    return Ensemble(certificate, Members(posterior, seed, members), prior, loss)
