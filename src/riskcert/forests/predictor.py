"""A certified vote: it predicts, saves, loads and verifies."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import msgspec
import numpy as np
import safetensors.numpy

from riskcert.bounds.calculator import facts_of
from riskcert.certificate.folder import Findings, Saved, Supplied
from riskcert.certificate.reading import parse
from riskcert.certificate.records import Certificate, Claim
from riskcert.errors import RiskcertError, VerificationError
from riskcert.fixed.models import count_rows
from riskcert.fixed.seen import refuse_seen_rows
from riskcert.forests import trees
from riskcert.forests.members import Layout, OwnMembers, TreeMembers, row_fingerprints, rows_digest
from riskcert.forests.voting import MOST_VOTERS, Evidence, vote
from riskcert.forests.weighting import ALLOWANCE, MOST_WEIGHT, RULES, divergence
from riskcert.overlap import require_no_overlap

_MANIFEST, _ARRAYS = "forest.json", "forest.safetensors"
_FORMAT = 1
_MOST_COLUMNS = 2**24


class _Manifest(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    layout: Layout | None
    """None where the members are the issuer's own predictors."""


class CertifiedForest(Saved):
    """Each claim is about a hard vote with its own weights. `predict` runs the first claim's."""

    kind = "forest"

    def __init__(
        self, certificate: Certificate, members: TreeMembers | OwnMembers, weights: np.ndarray
    ) -> None:
        self.certificate = certificate
        self._members = members
        self._weights = weights

    @property
    def bound(self) -> float:
        return self.certificate.bound

    @property
    def bounds(self) -> dict[str, float]:
        """By rule, lowest first. They hold together."""
        return {_rule(claim): claim.bound for claim in self.certificate.claims}

    @property
    def weights(self) -> np.ndarray:
        """Each member's share of the vote that `predict` runs."""
        return self._weights[0] / self._weights[0].sum()

    def predict(self, x: Any, rule: str | None = None) -> np.ndarray:
        """Labels, by the vote whose bound is `.bound`, or `.bounds[rule]`."""
        rules = list(self.bounds)
        if rule is not None and rule not in rules:
            raise RiskcertError(f"There is no claim by the rule {rule!r}. There are: {', '.join(rules)}.")
        if not self._complete:
            raise RiskcertError("The members are not stored. Pass their list to load, as model=.")
        weights = self._weights[rules.index(rule or rules[0])]
        voters = np.flatnonzero(weights)
        answers, labels = self._members.answers(x, voters)
        return labels.take(vote(answers, weights[voters]))

    def refuse_seen_rows(self, x: Any) -> None:
        """Refuse rows that include some that the members were fitted on."""
        if isinstance(self._members, TreeMembers):
            fingerprints = row_fingerprints(self._members.layout.features(x))
            require_no_overlap((self._members.fingerprints,), fingerprints, "forest")
        else:
            for model in self._members.models:
                refuse_seen_rows(model, (x, np.zeros(count_rows(x))))

    def __str__(self) -> str:
        others = "\n\nEach claim has its own vote: predict(x, rule) runs it." * (len(self.bounds) > 1)
        return f"{self.certificate}{others}"

    @property
    def _complete(self) -> bool:
        return isinstance(self._members, TreeMembers) or bool(self._members.models)

    def files(self) -> dict[str, bytes]:
        arrays, layout = {"weights": self._weights}, None
        if isinstance(self._members, TreeMembers):
            arrays |= {**trees.pack(self._members.trees), "unseen": self._members.unseen}
            arrays["fingerprints"] = self._members.fingerprints
            layout = self._members.layout
        return {
            _MANIFEST: msgspec.json.encode(_Manifest(_FORMAT, layout)),
            _ARRAYS: safetensors.numpy.save(arrays),
        }

    @classmethod
    def from_files(cls, certificate: Certificate, files: Mapping[str, bytes], supplied: Supplied) -> Self:
        manifest = parse(files[_MANIFEST], _Manifest, _MANIFEST)
        if manifest.format != _FORMAT:
            raise VerificationError(f"{_MANIFEST} has format {manifest.format}. Upgrade riskcert.")
        count = certificate.members.count if certificate.members else 0
        _require(1 <= count <= MOST_VOTERS, f"A vote has from 1 to {MOST_VOTERS:,} members")
        arrays = safetensors.numpy.load(files[_ARRAYS])
        weights, layout = arrays["weights"], manifest.layout
        _check_weights(certificate.claims, weights, count, layout is not None)
        if layout is None:
            models = supplied.model or ()
            if not isinstance(models, Sequence) or len(models) not in (0, count):
                raise RiskcertError(f"model must be the list of the vote's {count} members, in their order.")
            return cls(certificate, OwnMembers(list(models)), weights)
        unseen = arrays["unseen"]
        shape = (count, math.ceil(certificate.data.rows / 8))
        _require(
            unseen.dtype == np.uint8 and unseen.shape == shape, "The out-of-bag marks don't fit the rows"
        )
        _require(len(set(layout.classes)) == len(layout.classes), "A class is listed twice")
        _require(1 <= layout.width <= _MOST_COLUMNS, "The number of columns is out of range")
        stored = trees.unpack(arrays, count, layout.width, len(layout.classes))
        return cls(certificate, TreeMembers(layout, stored, unseen, arrays["fingerprints"]), weights)

    def audit(self, data: Any, findings: Findings) -> None:
        findings.checked.append("Each vote's KL, or its number of voters, is that of its saved weights.")
        if isinstance(self._members, TreeMembers):
            findings.unchecked.append(
                "That each tree's bag was drawn at random, and that it saw no other row."
            )
        if data is None:
            return
        if not self._complete:
            findings.unchecked.append("The data and the counts: pass the list of members as model=.")
            return
        evidence = self._evidence(data)
        _check_counts(self.certificate, self._weights, evidence)
        findings.checked.append("The data has the recorded digest, and every member's errors were recounted.")

    def _evidence(self, data: Any) -> Evidence:
        other = "This is not the data that the vote was certified on"
        if isinstance(self._members, OwnMembers):
            evidence = self._members.evidence(data)
            _require(evidence.digest == self.certificate.data.digest, f"{other}, or these are other members")
            return evidence
        x, targets = self._members.layout.rows(data)
        _require(rows_digest(x, targets) == self.certificate.data.digest, f"{other}: its digest differs")
        return self._members.evidence(x, targets)


def _rule(claim: Claim) -> str:
    return claim.steps[-1].rule.removeprefix("vote-")


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise VerificationError(f"{problem}.")


def _check_weights(claims: Sequence[Claim], weights: np.ndarray, members: int, out_of_bag: bool) -> None:
    rules = [_rule(claim) for claim in claims]
    _require(
        len(set(rules)) == len(rules) and set(rules) <= RULES.keys(), "A claim is repeated or not a vote's"
    )
    _require(
        weights.dtype == np.int64
        and weights.shape == (len(claims), members)
        and 0 <= weights.min() <= weights.max() <= MOST_WEIGHT
        and weights.any(axis=1).all(),
        "The weights are damaged",
    )
    for claim, own in zip(claims, weights, strict=True):
        step, name = claim.steps[0], f"The {_rule(claim)} claim"
        _require(
            claim.scope is None and getattr(step, "out_of_bag", None) == out_of_bag,
            f"{name} is about other rows",
        )
        if hasattr(step, "voters"):
            _require(own.max() == 1 and own.sum() == step.voters, f"{name}'s voters are not the saved ones")
        else:
            _require(
                _same(getattr(step, "kl", None), divergence(own)), f"{name}'s KL is not that of its weights"
            )


def _check_counts(certificate: Certificate, weights: np.ndarray, evidence: Evidence) -> None:
    data = certificate.data
    _require(data.rows == data.m == len(evidence.targets) and not data.grouped, "The number of rows is wrong")
    recorded = certificate.members.errors if certificate.members else []
    _require(recorded == evidence.member_rates[0].tolist(), "The members' recorded errors are wrong")
    for claim, own in zip(certificate.claims, weights, strict=True):
        step = claim.steps[0]
        recount = RULES[_rule(claim)].steps(evidence, own, step.delta)[0]
        for fact in facts_of(type(recount)):
            stated, counted = getattr(step, fact.name, None), getattr(recount, fact.name)
            _require(
                _same(stated, counted),
                f"Step {step.id!r} has {fact.name} = {stated}, but the data gives {counted}",
            )


def _same(stated: Any, computed: Any) -> bool:
    if isinstance(stated, float):
        return abs(stated - computed) <= ALLOWANCE / 100 * max(computed, 1e-3)
    return bool(stated == computed)
