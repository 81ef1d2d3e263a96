"""An edit that conflicts with the rest of a certificate is refused, and the message says which."""

import json
import math
from fractions import Fraction

import msgspec
import pytest
from certificate_samples import DATA, DELTA, SAMPLES, M, grouped_cost_certificate, recursive_certificate

import riskcert
from riskcert import VerificationError
from riskcert.bounds.rules.ensemble import EnsembleDirect
from riskcert.bounds.rules.fixed import Holdout, SingleDraw
from riskcert.bounds.rules.vote import EnsembleTandem, VoteFirstOrder
from riskcert.certificate.arithmetic import check_arithmetic
from riskcert.certificate.issuing import issue, make_claim
from riskcert.certificate.records import Members, Scope
from riskcert.losses import LEVELS, CostMatrix, ErrorRate, TopK

MISS, ALARM = (Scope(rate=rate, index=0, label="a") for rate in ("miss", "false-alarm"))
FOUR = {"delta": DELTA / 2, "members": 4, "mean_log_ratio": 1.0, "m": M}


def edited(document, path, value):
    *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
    node = document
    for key in parents:
        node = node[key]
    node[last] = value(node[last]) if callable(value) else value
    return document


def issued(*claims, **facts):
    return issue(
        claims, **{"delta": DELTA, "loss": ErrorRate(), "data": DATA, "members": Members(count=4)} | facts
    )


@pytest.mark.parametrize("sample", SAMPLES)
def test_an_untouched_certificate_verifies_and_says_what_was_not_checked(sample, tmp_path):
    certificate = sample()
    certificate.save(tmp_path / "lone.json")
    report = riskcert.verify(tmp_path / "lone.json")
    assert report.certificate == certificate
    assert "no data was given" in str(report)
    assert "no predictor was given" in str(report)


def test_lowering_any_bound_by_a_billionth_is_refused(certificate, written):
    for index, claim in enumerate(certificate.claims):
        document = edited(
            json.loads(certificate.to_json()), f"claims.{index}.bound", claim.bound * (1 - 1e-9)
        )
        with pytest.raises(VerificationError, match=f"{claim.predictor} bound .* is lower"):
            riskcert.verify(written(document))


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("claims.8.steps.0.errors", 126, "is lower than .* its counts"),
        ("claims.8.steps.0.errors", 124, "doesn't match its counts"),
        ("claims.8.steps.0.errors", -1, "errors must be a whole number"),
        ("claims.8.steps.0.errors", 125.5, "malformed"),
        ("claims.8.steps.0.delta", "1/300", "more than delta = 1/20"),
        ("claims.8.steps.0.delta", 0.001, "fraction"),
        ("claims.8.steps.0.delta", "-1/320", "fraction"),
        ("claims.8.steps.0.delta", "1/0", "fraction"),
        ("claims.8.steps.0.delta", "1e999999999", "fraction"),
        ("claims.8.steps.0.id", "s1", "Two different steps have the id 's1'"),
        ("claims.8.steps.0.rule", "wishful", "Unknown rule 'wishful'"),
        ("claims.8.steps", [], "end before they bound"),
        ("claims.8.bound", None, "malformed"),
        ("claims.8.member", 0, "can't name a member"),
        ("claims.0.predictor", "vote", "names the vote, but its steps bound the ensemble"),
        ("claims.1.steps", lambda steps: steps[1:], "must follow"),
        ("claims.2.steps.0.histogram", {"0": 1000}, "doesn't match"),
        ("claims.3.steps.1.choices", {}, "Two different steps"),
        ("claims.5.member", 1, "doesn't match members.errors"),
        ("claims.5.member", 8, "member of a single claim"),
        ("claims.5.steps.0.log_ratio", 0.0, "doesn't match"),
        ("claims", [], "number of claims"),
        ("claims", lambda claims: claims[::-1], "first claim must be about all rows"),
        ("delta", "1/21", "more than delta = 1/21"),
        ("delta", "1", "below 1"),
        ("format", 2, "format 2"),
        ("kl", 0.5, "kl = 6.5"),
        ("members.count", 9, "one rate"),
        ("members.errors.3", 0.0, "doesn't match members.errors"),
        ("members", {"count": 1000}, "members = 8"),
        ("data.prior_units", 7001, "m = 3000, but the rest implies 2999"),
        ("data.rows", 9999, "data.units"),
        ("data.split_seed", None, "data.prior_units"),
        ("loss.name", "hinge", "Unknown loss 'hinge'"),
        ("loss", {"name": "clipped-absolute", "settings": {"cap": 1}}, "levels = 1"),
        ("approved", True, "unknown field `approved`"),
    ],
)
def test_edits_are_refused_by_name(document, written, path, value, message):
    with pytest.raises(VerificationError, match=message):
        riskcert.verify(written(edited(document, path, value)))


@pytest.mark.parametrize(
    ("sample", "path", "value", "message"),
    [
        (recursive_certificate, "claims.0.steps.0.stages.1.counts.2", 400, "doesn't match"),
        (recursive_certificate, "data.prior_units", 6000, "m = 3000"),
        (grouped_cost_certificate, "loss.settings.costs.0.1", 2, r"must lie in \[0, 1\]"),
        (grouped_cost_certificate, "data.grouped", False, "data.units"),
    ],
)
def test_edits_to_other_kinds_are_refused(written, sample, path, value, message):
    with pytest.raises(VerificationError, match=message):
        riskcert.verify(written(edited(json.loads(sample().to_json()), path, value)))


def test_a_newer_format_is_named_whatever_else_changed(written):
    with pytest.raises(VerificationError, match="format 7"):
        riskcert.verify(written({"format": 7, "claims": "moved"}))


def test_a_repeated_key_cannot_show_one_bound_and_prove_another(certificate, written):
    content = certificate.to_json().replace(b'"bound":', b'"bound": 0.001, "bound":', 1)
    with pytest.raises(VerificationError, match="'bound' twice"):
        riskcert.verify(written(content))


def test_a_nan_bound_is_never_issued(certificate):
    claim = msgspec.structs.replace(certificate.claims[0], bound=math.nan)
    with pytest.raises(VerificationError):
        check_arithmetic(msgspec.structs.replace(certificate, claims=[claim]))


def test_equal_steps_pay_twice_unless_they_are_one_object():
    step = Holdout(delta=DELTA, errors=5, m=M)
    assert len(issued(make_claim([step]), make_claim([step])).claims) == 2
    with pytest.raises(VerificationError, match="more than delta"):
        issued(make_claim([step]), make_claim([msgspec.structs.replace(step)]))


def test_one_share_cannot_cover_two_classes_or_two_members():
    step, draw = Holdout(delta=DELTA, errors=0, m=M), SingleDraw(delta=DELTA, errors=0, m=M, log_ratio=0.0)
    with pytest.raises(VerificationError, match="own share"):
        issued(make_claim([step]), make_claim([step], scope=MISS))
    with pytest.raises(VerificationError, match="own share"):
        issued(make_claim([draw], member=0), make_claim([draw], member=1))


@pytest.mark.parametrize(
    "vote",
    [
        [EnsembleDirect(errors=40, **FOUR), VoteFirstOrder(delta=Fraction(0))],
        [EnsembleTandem(joint_errors=40, **FOUR)],
    ],
)
def test_a_votes_factor_holds_for_errors_and_misses_only(vote):
    overall = make_claim([Holdout(delta=DELTA / 2, errors=5, m=M)])
    assert issued(overall, make_claim(vote, scope=MISS)).claims[1].bound < 1
    with pytest.raises(VerificationError, match="false-alarm"):
        issued(overall, make_claim(vote, scope=ALARM))
    with pytest.raises(VerificationError, match="top-k"):
        issued(make_claim(vote), loss=TopK(2))


def test_groups_and_costs_never_take_a_binomial_tail():
    grouped = msgspec.structs.replace(DATA, grouped=True)
    binomial = make_claim([Holdout(delta=DELTA, errors=5, m=M)])
    for facts in ({"data": grouped}, {"loss": CostMatrix([[0, 1], [0.5, 0]])}):
        with pytest.raises(VerificationError, match="levels"):
            issued(binomial, **facts)
    steps = [Holdout(delta=DELTA / 2, errors=5, m=M, levels=LEVELS) for _ in range(2)]
    with pytest.raises(VerificationError, match="don't combine with groups"):
        issued(make_claim(steps[:1]), make_claim(steps[1:], scope=MISS), data=grouped)
