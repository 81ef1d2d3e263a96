"""A certificate in plain words."""

import math
import textwrap
from fractions import Fraction

from riskcert.bounds.chain import evaluate
from riskcert.certificate.records import Certificate, Claim

_SKEWED_BELOW = 0.4


def printable(text: object) -> str:
    """Users' text with control characters spelt out, so that it can't steer a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def percent(bound: float) -> str:
    """Rounded up, since a printed bound is a claim too."""
    places = 2 if bound >= 0.01 else 3 if bound >= 0.001 else 4
    return f"{math.ceil(Fraction(bound) * 10 ** (places + 2)) / 10**places:.{places}f}%"


def predictor_words(certificate: Certificate, claim: Claim) -> str:
    count = certificate.members.count if certificate.members else 0
    first = claim.steps[0]
    if voters := getattr(first, "voters", None):
        chosen = "the best member" if voters == 1 else f"the majority vote of {voters:,} members"
        return chosen if voters == count > 1 else f"{chosen} out of {count:,}"
    if claim.predictor == "vote" and hasattr(first, "out_of_bag"):
        return f"the weighted majority vote of {count:,} members"
    return {
        "posterior": "the randomised model (fresh weights for every row)",
        "ensemble": f"the ensemble of {count:,} (one random member answers each row)",
        "single": f"the single fixed model (draw {claim.member})",
        "vote": f"the majority vote of {count:,} members",
        "holdout": "the fixed model that never saw the bound rows",
    }[claim.predictor]


def guarantee(certificate: Certificate) -> str:
    claim = certificate.claims[0]
    confidence = math.floor((1 - certificate.delta) * 10**10) / 10**8
    future = (
        "averaged within each future group, then over groups"
        if certificate.data.grouped
        else "on future rows"
    )
    sentence = (
        f"With probability {confidence:.10g}%, the {certificate.loss.build().words} of "
        f"{predictor_words(certificate, claim)}, {future}, is at most {percent(claim.bound)}."
    )
    return sentence + (" This bound is vacuous: it guarantees nothing." if certificate.vacuous else "")


def parts(claim: Claim) -> dict[str, float]:
    """How a bound divides. The parts add up to it."""
    proved, _ = evaluate(claim.steps)
    return {
        "training error": proved.observed,
        "sampling slack": proved.empirical - proved.observed,
        "complexity": claim.bound - proved.empirical,
    }


def context(certificate: Certificate) -> list[str]:
    data = certificate.data
    unit = "groups" if data.grouped else "rows"
    line = f"It rests on {data.m:,} bound {unit}"
    if getattr(first := certificate.claims[0].steps[0], "out_of_bag", False):
        line = f"It rests on {getattr(first, 'm', 0):,} out-of-bag rows, of {data.m:,}"
    line += f"; {data.prior_units:,} others trained the prior." if data.prior_units else "."
    if certificate.kl is not None:
        line += f" KL is {certificate.kl:,.1f} nats."
    lines = [line]
    guess = data.commonest_class_error
    if guess is not None and (guess < _SKEWED_BELOW or certificate.bound >= guess):
        verdict = " The bound is no better than that." if certificate.bound >= guess else ""
        lines.append(f"Always guessing the commonest class errs on {guess:.2%} of the bound rows.{verdict}")
    return lines


def claim_name(claim: Claim) -> str:
    name = claim.predictor if claim.member is None else f"single (draw {claim.member})"
    return (
        name if claim.scope is None else f"{name}: {claim.scope.rate} rate of {printable(claim.scope.label)}"
    )


def summary(certificate: Certificate) -> str:
    lines = [textwrap.fill(guarantee(certificate), 100), ""]
    lines += [f"  {name:<15} {value:8.3%}" for name, value in parts(certificate.claims[0]).items()]
    lines += ["", *context(certificate)]
    if len(certificate.claims) > 1:
        lines += ["", "These claims all hold together:"]
        width = min(60, max(len(claim_name(claim)) for claim in certificate.claims))
        for claim in certificate.claims:
            rules = " + ".join(step.rule for step in claim.steps)
            vacuous = " (vacuous)" if claim.bound >= 1 else ""
            lines.append(f"  {claim_name(claim):<{width}} {percent(claim.bound):>8}  {rules}{vacuous}")
    return "\n".join(lines + bullets("Assumed", certificate.assumed))


def bullets(title: str, items: list[str]) -> list[str]:
    wrapped = [
        textwrap.fill(printable(i), 100, initial_indent="  - ", subsequent_indent="    ") for i in items
    ]
    return ["", f"{title}:", *wrapped] if items else []
