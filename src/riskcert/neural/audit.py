"""Check a certificate against the distributions that it is about, and against fresh samples."""

import math
from collections.abc import Sequence
from fractions import Fraction

from riskcert.bounds.binomial import binomial_lower
from riskcert.bounds.chain import evaluate
from riskcert.bounds.kl import kl_lower
from riskcert.bounds.rules.recursive import Recursive
from riskcert.bounds.rules.sampling import Blocks, Pairs
from riskcert.certificate.folder import Findings, Supplied
from riskcert.certificate.records import Certificate, Claim
from riskcert.errors import RiskcertError, VerificationError
from riskcert.losses import Custom, Loss, as_loss
from riskcert.neural.architecture import require_modest_activations
from riskcert.neural.attributes import settings_digest
from riskcert.neural.case import catoni_beta
from riskcert.neural.checks import require_sound_behaviour
from riskcert.neural.distribution import Distribution
from riskcert.neural.gibbs import sample_gibbs
from riskcert.neural.provenance import require_honest_split
from riskcert.neural.rows import Rows
from riskcert.neural.storage import has_code
from riskcert.streams import Purpose, resolve_seed

FALSE_ALARM = Fraction(1, 10**6)


def certified_loss(certificate: Certificate, supplied: Supplied) -> Loss:
    recorded = certificate.loss.build()
    if supplied.loss is None:
        return recorded
    loss = as_loss(supplied.loss)
    if (loss.name, loss.settings()) != (recorded.name, recorded.settings()):
        raise VerificationError(f"The loss given is not the certified one, which is the {recorded.words}.")
    return loss


def require_recorded(what: str, recorded: float | None, found: float) -> None:
    """Sums in float64 differ between machines only in their last digits."""
    if recorded is None or not math.isclose(recorded, found, rel_tol=1e-9, abs_tol=1e-6):
        raise VerificationError(f"The certificate gives {what} as {recorded}, but the weights give {found}.")


def require_digests(certificate: Certificate, posterior: Distribution, prior: Distribution | None) -> None:
    for role, distribution in (("posterior", posterior), ("prior", prior)):
        if distribution is not None and distribution.digest() != certificate.weights.get(role):
            raise VerificationError(
                f"The {role}'s weights were changed: their digest is not the recorded one."
            )
    if settings_digest(posterior.network.settings) != certificate.weights.get("model"):
        raise VerificationError(
            "The model's layers or settings were changed: their digest is not the recorded one."
        )


def require_labels(certificate: Certificate, classes: Sequence[object]) -> None:
    for scope in (claim.scope for claim in certificate.claims if claim.scope):
        if not 0 <= scope.index < len(classes) or scope.label != str(classes[scope.index]):
            raise VerificationError(f"A claim names the class {scope.label[:80]!r}, but counts another.")


def audit_split(prior: Distribution, rows: Rows) -> None:
    try:
        require_honest_split(prior.history.seen, rows)
    except RiskcertError as error:
        raise VerificationError(
            "The prior was trained on rows that the certificate calls bound rows."
        ) from error


def audit_distributions(
    certificate: Certificate, posterior: Distribution, prior: Distribution | None, findings: Findings
) -> None:
    require_digests(certificate, posterior, prior)
    steps = [step for claim in certificate.claims for step in claim.steps]
    if any(isinstance(step, Recursive) for step in steps):
        findings.unchecked.append(
            "The recursion's earlier stages: only the last two distributions are saved."
        )
    if prior is None:
        findings.unchecked.append("KL: the prior was not saved.")
        return
    try:
        kl = posterior.kl(prior)
    except RiskcertError as error:
        raise VerificationError(str(error)) from error
    require_recorded("KL", certificate.kl, kl)
    for step in steps:
        if hasattr(step, "m") and not prior.history.choices.items() <= step.choices.items():
            raise VerificationError(f"Step {step.id!r} doesn't pay for the choices that made the prior.")
        if hasattr(step, "beta") and catoni_beta(prior, 1, step.delta) is None:
            raise VerificationError(f"Step {step.id!r} has a beta, but the prior fixed none in advance.")
    findings.checked.append("KL, recomputed from the saved prior and posterior.")


def can_run(posterior: Distribution, rows: Rows, findings: Findings) -> bool:
    """Called once the data has been matched to its digest."""
    findings.checked.append("The data has the recorded digest.")
    if not has_code(posterior.network):
        findings.unchecked.append("The counts of errors: the model's class is the issuer's own. Pass model=.")
        return False
    if isinstance(rows.loss, Custom) and rows.loss.function is None:
        findings.unchecked.append("The counts of errors: the loss is the issuer's own function. Pass loss=.")
        return False
    require_modest_activations(posterior.network, rows)
    require_sound_behaviour(posterior.network, posterior.draw(0, Purpose.PROBE).weights, rows)
    return True


def audit_gibbs_error(
    certificate: Certificate, posterior: Distribution, rows: Rows, findings: Findings
) -> None:
    claims = [claim for claim in certificate.claims if samples(claim, "posterior")]
    if not claims:
        return
    draws = fresh_draws(claims)
    fresh = sample_gibbs(
        posterior, rows, delta=FALSE_ALARM, seed=resolve_seed(None), draws=draws, purpose=Purpose.VERIFICATION
    )
    assert isinstance(fresh, Pairs)
    require_consistent(claims, fresh, findings)


def samples(claim: Claim, predictor: str) -> bool:
    first = claim.steps[0]
    return isinstance(first, Pairs | Blocks | Recursive) and getattr(first, "of", "posterior") == predictor


def fresh_draws(claims: list[Claim]) -> int:
    return min(max(20_000, *(getattr(claim.steps[0], "draws", 0) for claim in claims)), 200_000)


def require_consistent(claims: list[Claim], fresh: Pairs, findings: Findings) -> None:
    if fresh.levels == 1:
        lower = binomial_lower(fresh.errors, fresh.draws, float(FALSE_ALARM))
    else:
        lower = kl_lower(fresh.errors / (fresh.draws * fresh.levels), fresh.confidence_cost / fresh.draws)
    for claim in claims:
        if lower > (upper := evaluate(claim.steps)[0].empirical):
            raise VerificationError(
                f"Fresh samples show that the {fresh.of}'s loss on the bound rows is at least {lower:.6g}, "
                f"but the certificate says at most {upper:.6g}."
            )
    findings.checked.append(f"The {fresh.of}'s sampled loss agrees with {fresh.draws:,} fresh draws.")
