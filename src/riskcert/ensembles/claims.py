"""From a tally to claims that hold together under one delta."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from riskcert.arguments import positive, whole
from riskcert.bounds.rounding import log_inverse
from riskcert.bounds.rules.ensemble import EnsembleCatoni, EnsembleDirect, EnsembleTransfer
from riskcert.bounds.rules.fixed import Holdout, SingleDraw
from riskcert.bounds.rules.sampling import Pairs
from riskcert.bounds.rules.vote import EnsembleTandem, VoteFirstOrder
from riskcert.bounds.step import Step
from riskcert.certificate.arithmetic import MOST_CLAIMS, MOST_MEMBERS
from riskcert.certificate.issuing import make_claim
from riskcert.certificate.records import DETERMINISTIC, Claim, Members, Scope
from riskcert.ensembles.tally import Count, Tally
from riskcert.errors import RiskcertError
from riskcert.losses import ErrorRate
from riskcert.neural.case import Case, Run, catoni_beta
from riskcert.neural.rows import Rows
from riskcert.streams import Purpose, child_seed, stream

PREDICTORS = ("ensemble", "single", "vote", "holdout", "posterior")

_ALWAYS_COUNTED = 64
_CHEAP_COUNT = 2 * 10**10
_PASSES_SAMPLED = 32


@dataclass(frozen=True)
class Request:
    """Which claims to make. All of it is fixed before a member is drawn."""

    members: int
    shares: dict[str, Fraction]
    """Each predictor's part of delta."""
    transfer: bool
    best_of: int
    every_member: bool
    labels: Sequence[object]
    """The classes to bound one by one, if any."""
    ship_lowest: bool = False
    """Ship the deterministic predictor with the lowest bound, not the first one asked for."""

    @classmethod
    def of(
        cls,
        members: int,
        predictors: str | Sequence[str] | Mapping[str, float] = "ensemble",
        rule: str = "direct",
        best_of: int = 1,
        every_member: bool = False,
        labels: Sequence[object] = (),
        ship_lowest: bool = False,
    ) -> Request:
        members = whole("members", members, 1, MOST_CLAIMS // 2 if every_member else MOST_MEMBERS)
        names = (
            predictors
            if isinstance(predictors, Iterable) and not isinstance(predictors, str)
            else [predictors]
        )
        weights = dict(names) if isinstance(names, Mapping) else dict.fromkeys(names, 1.0)
        if every_member:
            weights.setdefault("single", max(weights.values(), default=1.0))
        if not weights or not weights.keys() <= set(PREDICTORS):
            raise RiskcertError(f"predictors must be some of {', '.join(PREDICTORS)}, not {list(weights)}.")
        if rule not in ("direct", "transfer"):
            raise RiskcertError(f'rule must be "direct" or "transfer", not {rule!r}.')
        exact = {k: Fraction(repr(positive(f"The share of {k}", v))) for k, v in weights.items()}
        shares = {name: share / sum(exact.values()) for name, share in exact.items()}
        best_of = whole("best_of", best_of, 1, members)
        return cls(members, shares, rule == "transfer", best_of, every_member, labels, ship_lowest)

    def require_possible(self, rows: Rows) -> None:
        loss = rows.loss
        if "vote" in self.shares and (loss.regression or loss.needs_scores):
            raise RiskcertError(
                f"A vote gives only a class, so it has no {loss.words}. Ask for another predictor."
            )
        if self.labels and (rows.units.grouped or loss.regression):
            raise RiskcertError("Bounds per class don't combine with groups, or with regression.")
        if self.labels and not self.ship_lowest and next(iter(self.shares)) == "posterior":
            raise RiskcertError("Bounds per class are for a fixed predictor. Ask for one first.")
        if 2 * len(self.labels) > MOST_CLAIMS // 2:
            raise RiskcertError(f"Bounds per class are limited to {MOST_CLAIMS // 4:,} classes.")


class Claims:
    def __init__(self, case: Case, tally: Tally, request: Request, run: Run) -> None:
        self.case, self.tally, self.request, self.run = case, tally, request, run
        self._sampled: list[Count] | None = None

    def make(self, delta: Fraction) -> tuple[list[Claim], Members]:
        request = self.request
        overall = delta / 2 if request.labels else delta
        made: dict[str, list[Claim]] = {}
        for name in (name for name in PREDICTORS if name in request.shares):
            share = overall * request.shares[name]
            if name == "ensemble":
                made[name] = [self._ensemble(share)]
            elif name == "vote":
                made[name] = [self._vote(share, made.get("ensemble", [None])[0])]
            elif name == "single":
                made[name] = self._singles(share)
            elif name == "holdout":
                made[name] = [self._fixed(name, share, self.case.choices)]
            else:
                made[name] = [make_claim(self.case.posterior_steps(share, self.run))]
        candidates = [name for name in request.shares if name in DETERMINISTIC and request.ship_lowest]
        candidates = candidates or list(request.shares)[:1]
        shipped = min((made[name][0] for name in candidates), key=lambda claim: claim.bound)
        claims = [shipped, *(c for name in request.shares for c in made[name] if c is not shipped)]
        if request.labels:
            claims += self._per_class(shipped, delta - overall, len(candidates))
        return claims, self._members_record()

    def _ensemble(self, delta: Fraction) -> Claim:
        if self.request.transfer:
            run = self.run
            if "posterior" in self.request.shares:  # A checkpoint tells two runs apart by their seeds.
                run = replace(run, seed=child_seed(run.seed, Purpose.STAGE, 2**32))
            steps = self.case.posterior_steps(delta / 2, run)
            return make_claim([*steps, EnsembleTransfer(delta=delta / 2, members=self.request.members)])
        sampling = delta * self.run.sampling_share
        if (sampled := self._sample(sampling)) is None:
            return make_claim([self._direct(delta, self.case.choices, self.tally.ensemble[None])])
        errors, draws = sum(count.errors for count in sampled), sum(count.m for count in sampled)
        pairs = Pairs(delta=sampling, errors=errors, draws=draws, levels=sampled[0].levels, of="ensemble")
        return make_claim([pairs, self._direct(delta - sampling, self.case.choices, None)])

    def _direct(
        self, delta: Fraction, choices: dict[str, int], count: Count | None, by_class: bool = False
    ) -> Step:
        facts: dict[str, Any] = {"delta": delta, "choices": choices, "members": self.request.members}
        facts |= {"mean_log_ratio": self.tally.mean_log_ratio, "m": self.case.record.m}
        if count is not None:
            facts |= {"errors": count.errors, "m": count.m, "levels": count.levels}
        beta = None if by_class else catoni_beta(self.case.prior, self.case.record.m, delta)
        return EnsembleCatoni(beta=beta, **facts) if beta else EnsembleDirect(**facts)

    def _singles(self, delta: Fraction) -> list[Claim]:
        """The lowest first."""
        request, choices = self.request, self.case.choices
        if request.every_member:
            claims = [
                self._fixed("single", delta / request.members, choices, i) for i in range(request.members)
            ]
            return sorted(claims, key=lambda claim: claim.bound)
        choices = _charged(choices, "member", request.best_of)
        claims = [self._fixed("single", delta, choices, member) for member in range(request.best_of)]
        return [min(claims, key=lambda claim: claim.bound)]

    def _vote(self, delta: Fraction, ensemble: Claim | None) -> Claim:
        rows = self.case.rows
        if not isinstance(rows.loss, ErrorRate):
            return self._fixed("vote", delta, self.case.choices)
        # Doubling the ensemble's own claim is the same event, so that option costs nothing.
        choices = _charged(self.case.choices, "vote rule", 1 + (not rows.units.grouped) + (ensemble is None))
        doubled = ensemble.steps if ensemble else [self._direct(delta, choices, self.tally.ensemble[None])]
        options = [
            self._fixed("vote", delta, choices),
            make_claim([*doubled, VoteFirstOrder(delta=Fraction(0))]),
        ]
        if not rows.units.grouped:
            tandem = EnsembleTandem(
                delta=delta,
                choices=choices,
                members=self.request.members,
                mean_log_ratio=self.tally.mean_log_ratio,
                m=len(rows),
                joint_errors=self.tally.tandem.errors,
            )
            options.append(make_claim([tandem]))
        return min(options, key=lambda claim: claim.bound)

    def _fixed(
        self,
        name: str,
        delta: Fraction,
        choices: dict[str, int],
        member: int | None = None,
        scope: Scope | None = None,
    ) -> Claim:
        count = counted(self.tally, name, member)[scope]
        facts: dict[str, Any] = {"errors": count.errors, "m": count.m, "levels": count.levels}
        step: Step
        if name == "holdout":
            step = Holdout(delta=delta, choices=choices, **facts)
        else:
            ratio = log_ratio(self.tally.log_ratios, member)
            step = SingleDraw(delta=delta, choices=choices, log_ratio=ratio, of=name, **facts)  # type: ignore[arg-type]
        return make_claim([step], member=member, scope=scope)

    def _per_class(self, shipped: Claim, delta: Fraction, candidates: int) -> list[Claim]:
        name, request = shipped.predictor, self.request
        choices = _charged(self.case.choices, "predictor", candidates)
        if name == "single":
            choices = _charged(
                choices, "member", request.members if request.every_member else request.best_of
            )
        counts = {k: v for k, v in counted(self.tally, name, shipped.member).items() if k is not None}
        share = delta / len(counts)
        if name == "ensemble":
            return [make_claim([self._direct(share, choices, v, True)], scope=k) for k, v in counts.items()]
        return [self._fixed(name, share, choices, shipped.member, scope) for scope in counts]

    def _sample(self, delta: Fraction) -> list[Count] | None:
        """None if counting every member on every row is cheap, or is needed for another claim anyway."""
        request, rows, run = self.request, self.case.rows, self.run
        weights = sum(factor.mean.numel() for factor in self.case.posterior.factors.values())
        whole_count = request.members * len(rows)
        cheap = request.members <= _ALWAYS_COUNTED or whole_count * (weights + 1000) <= _CHEAP_COUNT
        if request.labels or request.shares.keys() & {"single", "vote"} or (cheap and run.draws is None):
            return None
        draws = run.draws or _PASSES_SAMPLED * len(rows)
        if run.tolerance is not None:
            # Sized for the worst variance that a discarded pilot leaves plausible.
            pilot = self.tally.sample(4096, stream(run.seed, Purpose.PILOT, 2**32))
            rate = min(0.5, 1.3 * sum(c.errors / c.levels for c in pilot) / 4096 + 0.003 + run.tolerance)
            draws = math.ceil(2 * rate * (1 - rate) * log_inverse(delta) / run.tolerance**2)
        if run.draws is None and draws >= whole_count:
            return None
        self._sampled = self.tally.sample(draws, stream(run.seed, Purpose.MEMBER_ROWS))
        return self._sampled

    def _members_record(self) -> Members:
        if self.request.transfer:
            self._sample(Fraction(1, 100))
        counts = self._sampled or [member[None] for member in self.tally.each]
        errors = [count.errors / (count.m * count.levels) for count in counts if count.m]
        complete = len(errors) == self.request.members
        return Members(count=self.request.members, errors=errors * complete, sampled=bool(self._sampled))


def counted(tally: Tally, predictor: str, member: int | None) -> dict[Scope | None, Count]:
    return tally.each[member] if member is not None else getattr(tally, predictor)


def log_ratio(log_ratios: list[float], member: int | None) -> float:
    """Of one member, or of all of them as one hypothesis."""
    return math.fsum(log_ratios) if member is None else log_ratios[member]


def _charged(choices: dict[str, int], what: str, options: int) -> dict[str, int]:
    return choices | {what: options} if options > 1 else choices
