"""Certificates made from invented counts, between them using every rule of the core."""

from fractions import Fraction

import msgspec

from riskcert.bounds.rules.ensemble import EnsembleCatoni, EnsembleDirect, EnsembleTransfer
from riskcert.bounds.rules.fixed import Holdout, SingleDraw
from riskcert.bounds.rules.posterior import Catoni, PacBayesKl
from riskcert.bounds.rules.recursive import Recursive, Stage
from riskcert.bounds.rules.sampling import Blocks, Pairs
from riskcert.bounds.rules.vote import EnsembleTandem, VoteFirstOrder
from riskcert.certificate.folder import Saved
from riskcert.certificate.issuing import issue, make_claim
from riskcert.certificate.records import DataRecord, Members, Scope
from riskcert.losses import LEVELS, CostMatrix, ErrorRate

DELTA = Fraction(1, 20)
M = 3000
KL = 6.5
DATA = DataRecord(digest="ab" * 32, rows=10_000, units=10_000, prior_units=10_000 - M, split_seed=7)
MEMBER_ERRORS = [118, 121, 124, 119, 127, 122, 131, 122]


def ensemble_certificate(labels=("spam", "ham", "unsure"), **texts):
    share = DELTA / 16
    members = {"members": len(MEMBER_ERRORS), "mean_log_ratio": 6.25, "m": M}
    pairs = Pairs(delta=share, errors=4100, draws=100_000)
    blocks = Blocks(
        delta=share, histogram={0: 500, 1: 360, 2: 120, 3: 20}, levels=16, size=16, draws=1000, stake=0.9
    )
    pac_bayes = PacBayesKl(delta=share, kl=KL, m=M, choices={"prior scale": 8})
    direct = EnsembleDirect(delta=share, errors=sum(MEMBER_ERRORS), **members)
    claims = [
        make_claim([direct]),
        make_claim([pairs, pac_bayes]),
        make_claim([blocks, Catoni(delta=share, kl=KL, m=M, beta=0.4)]),
        make_claim([pairs, pac_bayes, EnsembleTransfer(delta=share, members=len(MEMBER_ERRORS))]),
        make_claim([EnsembleCatoni(delta=share, errors=sum(MEMBER_ERRORS), beta=0.4, **members)]),
        make_claim([SingleDraw(delta=share, errors=MEMBER_ERRORS[0], m=M, log_ratio=5.5)], member=0),
        make_claim([direct, VoteFirstOrder(delta=Fraction(0))]),
        make_claim([EnsembleTandem(delta=share, joint_errors=7000, **members)]),
        make_claim([Holdout(delta=share, errors=125, m=M)]),
    ]
    for index, label in enumerate(labels):
        for rate, rows in (("miss", 1000), ("false-alarm", 2000)):
            step = Holdout(delta=share / len(labels) * 3, errors=40 + index, m=rows)
            claims.append(make_claim([step], scope=Scope(rate=rate, index=index, label=label)))
    return issue(
        claims,
        delta=DELTA,
        loss=ErrorRate(),
        data=DATA,
        kl=KL,
        members=Members(count=len(MEMBER_ERRORS), errors=[errors / M for errors in MEMBER_ERRORS]),
        seeds={"members": 11},
        **texts,
    )


def recursive_certificate():
    stages = [Stage(10_000, 300.0, 50_000, [6000]), Stage(M, KL, 50_000, [46_000, 2100, 500])]
    step = Recursive(delta=DELTA, stages=stages, gamma=0.5, sampling_share=Fraction(1, 10))
    return issue([make_claim([step])], delta=DELTA, loss=ErrorRate(), data=DATA, kl=KL)


def holdout_certificate(errors=125):
    step = Holdout(delta=DELTA, errors=errors, m=M)
    return issue([make_claim([step])], delta=DELTA, loss=ErrorRate(), data=DATA)


def grouped_cost_certificate():
    step = Holdout(delta=DELTA, errors=90 * LEVELS + 1, m=M, levels=LEVELS)
    data = msgspec.structs.replace(DATA, rows=40_000, grouped=True)
    return issue([make_claim([step])], delta=DELTA, loss=CostMatrix([[0, 1], [0.25, 0]]), data=data)


SAMPLES = [ensemble_certificate, recursive_certificate, holdout_certificate, grouped_cost_certificate]


class SavedBytes(Saved):
    """A folder with one file, whose predictor is never opened."""

    kind = "bytes"

    def __init__(self, certificate):
        self.certificate = certificate

    def files(self):
        return {"weights.safetensors": b"some weights"}
