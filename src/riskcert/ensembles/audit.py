"""Check an ensemble's claims against its rebuilt members and a recount."""

import math

from riskcert.bounds.rules.ensemble import EnsembleCatoni, EnsembleDirect, EnsembleTransfer
from riskcert.bounds.rules.fixed import Holdout, SingleDraw
from riskcert.bounds.rules.posterior import Catoni, PacBayesKl
from riskcert.bounds.rules.recursive import Recursive
from riskcert.bounds.rules.sampling import Blocks, Pairs
from riskcert.bounds.rules.vote import EnsembleTandem, VoteFirstOrder
from riskcert.certificate.folder import Findings
from riskcert.certificate.records import Certificate, Claim
from riskcert.ensembles.claims import counted, log_ratio
from riskcert.ensembles.members import Members
from riskcert.ensembles.tally import Count, Tally
from riskcert.errors import VerificationError
from riskcert.neural.audit import FALSE_ALARM, fresh_draws, require_consistent, require_recorded, samples
from riskcert.neural.devices import resolve_device
from riskcert.neural.distribution import Distribution
from riskcert.neural.rows import Rows
from riskcert.progress import progress
from riskcert.streams import Purpose, resolve_seed, stream

POSTERIOR_RULES = (Pairs, Blocks, PacBayesKl, Catoni, Recursive)
_WITHOUT_PRIOR = (*POSTERIOR_RULES, EnsembleTransfer, VoteFirstOrder)
_COUNTED = (EnsembleDirect, EnsembleCatoni, SingleDraw, Holdout)


def audit_members(
    certificate: Certificate, members: Members, prior: Distribution | None, findings: Findings
) -> None:
    ratios = []
    with progress("Rebuilding the members") as report:
        for index in range(len(members)):
            ratios.append(members.draw(index, prior).log_ratio)
            report((index + 1) / len(members))
    findings.checked.append("Every member, rebuilt from the seed, has its recorded digest.")
    allowed = (*_WITHOUT_PRIOR, *_COUNTED, EnsembleTandem) if prior else _WITHOUT_PRIOR
    for claim in certificate.claims:
        for step in claim.steps:
            if not isinstance(step, allowed) or (claim.scope and not isinstance(claim.steps[0], _COUNTED)):
                raise VerificationError(f"Step {step.id!r}: these files can't support {step.rule} here.")
            if isinstance(step, SingleDraw):
                require_recorded("a log density ratio", step.log_ratio, log_ratio(ratios, claim.member))
            elif isinstance(step, EnsembleDirect | EnsembleCatoni | EnsembleTandem):
                require_recorded(
                    "the mean log density ratio", step.mean_log_ratio, math.fsum(ratios) / len(ratios)
                )
    singles = [claim for claim in certificate.claims if claim.member is not None]
    if len({claim.member for claim in singles if claim.scope is None}) < len(members):
        for claim in singles:
            if (claim.member or 0) >= claim.steps[0].choices.get("member", 1):
                raise VerificationError(f"The claim about draw {claim.member} doesn't pay for picking it.")
    if prior:
        findings.checked.append("Each log density ratio, recomputed from the rebuilt members.")


def audit_counts(
    certificate: Certificate, members: Members, prior: Distribution | None, rows: Rows, findings: Findings
) -> None:
    claims, record = certificate.claims, certificate.members
    names = {claim.scope.index: claim.scope.label for claim in claims if claim.scope}
    tally = Tally(
        members,
        prior,
        rows,
        resolve_device(None),
        labels=[names.get(index, "") for index in range(len(names))],
        voting=any(claim.predictor == "vote" for claim in claims),
        doubting=True,
    )
    moved = [_recount(claim, tally) for claim in claims]
    if record and record.errors and not record.sampled:
        for index, (rate, counts) in enumerate(zip(record.errors, tally.each, strict=True)):
            count = counts[None]
            moved.append(_compare(f"member {index}", round(rate * count.m * count.levels), count.m, count))
    if any(moved):
        findings.checked.append("The counts of errors, recounted: they differ only where scores are tied.")
    elif any(each is not None for each in moved):
        findings.checked.append("The counts of errors of the fixed predictors, recounted exactly.")
    if sampled := [claim for claim in claims if samples(claim, "ensemble")]:
        draws = fresh_draws(sampled)
        fresh = tally.sample(draws, stream(resolve_seed(None), Purpose.VERIFICATION))
        errors = sum(count.errors for count in fresh)
        pairs = Pairs(delta=FALSE_ALARM, errors=errors, draws=draws, levels=rows.loss.levels, of="ensemble")
        require_consistent(sampled, pairs, findings)


def _recount(claim: Claim, tally: Tally) -> int | None:
    step = claim.steps[0]
    if isinstance(step, EnsembleTandem):
        return _compare("the pairs of members", step.joint_errors, step.m, tally.tandem)
    if not isinstance(step, _COUNTED) or step.errors is None:
        return None
    name = "ensemble" if isinstance(step, EnsembleDirect | EnsembleCatoni) else claim.predictor
    count = counted(tally, name, claim.member).get(claim.scope)
    if count is None or step.levels != count.levels:
        raise VerificationError(f"Step {step.id!r} counts something that this data doesn't have.")
    return _compare(f"the {name}", step.errors, step.m, count)


def _compare(subject: str, errors: int, m: int, count: Count) -> int:
    if m != count.m or abs(errors - count.errors) > count.doubt:
        raise VerificationError(
            f"The certificate counts {errors:,} errors in {m:,} for {subject}, but the data gives "
            f"{count.errors:,} in {count.m:,}."
        )
    return abs(errors - count.errors)
