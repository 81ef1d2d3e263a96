"""Everything about a certificate that can be checked from the certificate alone."""

import math

from riskcert.arguments import real, whole
from riskcert.bounds.chain import evaluate, ledger
from riskcert.bounds.rules.recursive import Recursive
from riskcert.bounds.step import Step
from riskcert.certificate.records import Certificate, Claim
from riskcert.errors import RiskcertError, VerificationError
from riskcert.losses import LEVELS, ErrorRate, Loss

HEADROOM = 1e-10
"""Issued bounds are raised by this share, so that another machine's last digits can't exceed them."""

MOST_CLAIMS = 10_000
MOST_MEMBERS = 100_000
MOST_ROWS = 10**10
MOST_EFFORT = 2 * 10**7


def check_arithmetic(certificate: Certificate) -> None:
    try:
        if not 0 < certificate.delta < 1:
            raise RiskcertError(f"delta must be above 0 and below 1, not {certificate.delta}.")
        whole("The number of claims", len(certificate.claims), 1, MOST_CLAIMS)
        _check_sizes(certificate)
        _check_effort(certificate)
        distinct_steps(certificate)
        _check_sharing(certificate)
        loss = certificate.loss.build()
        for claim in certificate.claims:
            _check_claim(certificate, loss, claim)
    except RiskcertError as error:
        raise VerificationError(str(error)) from error


def distinct_steps(certificate: Certificate) -> list[Step]:
    return ledger((step for claim in certificate.claims for step in claim.steps), certificate.delta)


def _check_sizes(certificate: Certificate) -> None:
    data, members = certificate.data, certificate.members
    whole("data.rows", data.rows, 1, MOST_ROWS)
    whole("data.units", data.units, 1 if data.grouped else data.rows, data.rows)
    whole("data.prior_units", data.prior_units, 0, 0 if data.split_seed is None else data.units - 1)
    real("data.commonest_class_error", data.commonest_class_error or 0, 0, 1)
    real("kl", certificate.kl or 0, 0)
    for seed in [data.split_seed or 0, *certificate.seeds.values()]:
        whole("A seed", seed, 0, 2**128)
    if certificate.claims[0].scope is not None:
        raise RiskcertError("The first claim must be about all rows, not one class.")
    if members is not None:
        whole("The number of members", members.count, 1, MOST_MEMBERS)
        if len(members.errors) not in (0, members.count) or not all(0 <= e <= 1 for e in members.errors):
            raise RiskcertError("members.errors must hold one rate in [0, 1] for each member.")


def _check_effort(certificate: Certificate) -> None:
    """Inverting a tail takes time in proportion to the square root of its trials."""
    effort = 0
    for step in (step for claim in certificate.claims for step in claim.steps):
        for part in step.stages * 3 if isinstance(step, Recursive) else [step]:
            trials = (whole(f"Step {step.id!r}: {name}", getattr(part, name, 0)) for name in ("m", "draws"))
            effort += 200 + math.isqrt(max(trials))
            if effort > MOST_EFFORT:
                raise RiskcertError("The certificate has too many steps, on too many rows, to be checked.")


def _check_sharing(certificate: Certificate) -> None:
    """A step about another class or member is another event, even where its counts are equal."""
    subjects: dict[str, object] = {}
    for claim in certificate.claims:
        subject = (claim.scope, claim.member)
        for step in claim.steps:
            if step.delta and subjects.setdefault(step.id, subject) != subject:
                raise RiskcertError(
                    f"Claims about different classes or members share step {step.id!r}. "
                    "Each needs its own share of delta."
                )


def _check_claim(certificate: Certificate, loss: Loss, claim: Claim) -> None:
    proved, bound = evaluate(claim.steps)
    if proved.predictor != claim.predictor:
        raise RiskcertError(
            f"A claim names the {claim.predictor}, but its steps bound the {proved.predictor}."
        )
    if claim.bound < bound:
        raise RiskcertError(
            f"The {claim.predictor} bound {claim.bound:.10g} is lower than the {bound:.10g} that its counts, "
            "complexity and shares of delta prove."
        )
    if not claim.bound <= min(1.0, bound * (1 + 100 * HEADROOM)):
        raise RiskcertError(
            f"The {claim.predictor} bound {claim.bound:.10g} doesn't match its counts, complexity and shares "
            f"of delta, which give {bound:.10g}."
        )
    members = certificate.members.count if certificate.members else 0
    if claim.predictor == "single":
        whole("The member of a single claim", claim.member, 0, members - 1)
    elif claim.member is not None:
        raise RiskcertError(f"A claim about the {claim.predictor} can't name a member.")
    if claim.scope is not None and certificate.data.grouped:
        raise RiskcertError("Claims per class don't combine with groups.")
    for step in claim.steps:
        for what, recorded, expected in _shared_facts(certificate, loss, claim, step):
            if recorded != expected:
                raise RiskcertError(
                    f"Step {step.id!r} has {what} = {recorded}, but the rest implies {expected}."
                )
    _check_member_errors(certificate, claim, proved.observed)


def _shared_facts(
    certificate: Certificate, loss: Loss, claim: Claim, step: Step
) -> list[tuple[str, object, object]]:
    """Facts that a step repeats from elsewhere in the certificate. Rules use these field names alike."""
    data = certificate.data
    facts: list[tuple[str, object, object]] = []
    if step.needs_error_rate:
        # A plurality can raise a false alarm with far less than half of the weight behind it.
        false_alarm = claim.scope is not None and claim.scope.rate == "false-alarm"
        facts.append(("the loss", "false-alarm" if false_alarm else loss.name, ErrorRate.name))
    if isinstance(step, Recursive):
        last = step.stages[-1]
        facts += [("m", step.stages[0].m, data.units), ("m", last.m, data.m), ("kl", last.kl, certificate.kl)]
    if hasattr(step, "m"):
        fewer = claim.scope is not None or getattr(step, "out_of_bag", False)
        facts.append(("m", step.m, min(step.m, data.m) if fewer else data.m))
    if hasattr(step, "kl") and not hasattr(step, "out_of_bag"):  # Each finite vote has its own weights.
        facts.append(("kl", step.kl, certificate.kl))
    if hasattr(step, "members"):
        facts.append(("members", step.members, certificate.members and certificate.members.count))
    if hasattr(step, "levels") and getattr(step, "errors", None) is not None and claim.scope is None:
        facts.append(("levels", step.levels, LEVELS if data.grouped and hasattr(step, "m") else loss.levels))
    return facts


def _check_member_errors(certificate: Certificate, claim: Claim, observed: float) -> None:
    members = certificate.members
    if members is None or not members.errors or members.sampled or claim.scope is not None:
        return
    if claim.member is not None:
        expected = members.errors[claim.member]
    elif claim.predictor == "ensemble" and hasattr(claim.steps[0], "mean_log_ratio"):
        expected = math.fsum(members.errors) / members.count
    else:
        return
    if not math.isclose(observed, expected, rel_tol=1e-9):
        raise RiskcertError(f"The {claim.predictor} claim's count of errors doesn't match members.errors.")
