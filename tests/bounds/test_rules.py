"""Each rule against its formula, written out again with the oracle."""

import math
from fractions import Fraction

import bounds_oracle as oracle
import pytest
from msgspec.structs import replace

from riskcert import RiskcertError
from riskcert.bounds.chain import evaluate, ledger
from riskcert.bounds.pac_bayes import best_beta, catoni_bound
from riskcert.bounds.rules.ensemble import EnsembleCatoni, EnsembleDirect, EnsembleTransfer
from riskcert.bounds.rules.fixed import Holdout, SingleDraw
from riskcert.bounds.rules.posterior import Catoni, PacBayesKl
from riskcert.bounds.rules.recursive import Recursive, Stage
from riskcert.bounds.rules.sampling import Blocks, CentredBlocks, Pairs
from riskcert.bounds.rules.vote import EnsembleTandem, VoteFirstOrder
from riskcert.bounds.step import Proved

mp = oracle.mp
DELTA, D = Fraction(1, 40), mp.mpf(1) / 40
M = 400
MEMBERS = {"delta": DELTA, "members": 5, "mean_log_ratio": 7.0, "m": M}

PAIRS = Pairs(delta=DELTA, errors=30, draws=1000)
BLOCKS = Blocks(delta=DELTA, histogram={0: 60, 1: 25, 4: 5}, levels=4, size=4, draws=90, stake=0.75)
CENTRED = CentredBlocks(
    delta=DELTA, histogram={0: 4, 1: 80, 2: 6}, levels=2, size=1, draws=90, stake=0.75, centre=0.2
)
PAC_BAYES = PacBayesKl(delta=DELTA, kl=9.0, m=M)
CATONI = Catoni(delta=DELTA, kl=9.0, m=M, beta=0.8)
TRANSFER = EnsembleTransfer(delta=DELTA, members=32)
DIRECT = EnsembleDirect(errors=90, **MEMBERS)
ENSEMBLE_CATONI = EnsembleCatoni(errors=90, beta=0.8, **MEMBERS)
TANDEM = EnsembleTandem(joint_errors=200, **MEMBERS)
FIRST_ORDER = VoteFirstOrder(delta=Fraction(0))
HOLDOUT = Holdout(delta=DELTA, errors=12, m=M)
SINGLE = SingleDraw(delta=DELTA, errors=12, m=M, log_ratio=7.0)
STAGES = [Stage(800, 20.0, 500, [60]), Stage(600, 3.0, 500, [455, 30, 10]), Stage(M, 1.0, 500, [480, 20, 4])]
RECURSIVE = Recursive(delta=DELTA, stages=STAGES, gamma=0.4, sampling_share=Fraction(1, 10))


def bound(*steps):
    return evaluate(steps)[1]


def assert_just_above(value, exact):
    assert exact <= value <= exact * (1 + 1e-8)


def kl_form(empirical, complexity):
    return oracle.kl_upper(empirical, (complexity + mp.log(oracle.xi(M) / D)) / M)


def catoni_form(empirical, complexity, beta=0.8):
    return (1 - mp.exp(-beta * empirical - (complexity + mp.log(1 / D)) / M)) / (1 - mp.exp(-beta))


def test_pairs_then_either_pac_bayes_rule():
    sampled = oracle.binomial_upper(30, 1000, D)
    assert_just_above(bound(PAIRS, PAC_BAYES), kl_form(sampled, 9))
    assert_just_above(bound(PAIRS, CATONI), catoni_form(sampled, 9))


def test_blocks():
    values = [0] * 60 + [0.25] * 25 + [1] * 5
    assert_just_above(BLOCKS.apply(None).empirical, oracle.betting_upper(values, 0.75, D))


def test_centred_blocks():
    halved = oracle.betting_upper([mp.zero] * 4 + [mp.mpf(0.5)] * 80 + [mp.one] * 6, 0.75, D)
    proved = CENTRED.apply(None)
    assert_just_above(proved.empirical, mp.mpf(0.2) + 2 * halved - 1)
    assert proved.observed == pytest.approx(0.2 + 2 / 90)
    assert replace(CENTRED, centre=0.99).apply(None).empirical == 1


@pytest.mark.parametrize("histogram", [{0: 2}, {4: 90}])
def test_blocks_without_a_root_give_one(histogram):
    step = replace(BLOCKS, histogram=histogram, draws=sum(histogram.values()), stake=1.0)
    assert step.apply(None).empirical == 1


def test_a_loss_with_levels_takes_the_kl_tail():
    mean = mp.mpf(12) / (8 * M)
    assert_just_above(bound(replace(HOLDOUT, levels=8)), oracle.kl_upper(mean, mp.log(1 / D) / M))
    hammer = D / 2 * mp.exp(-7) / 64
    assert_just_above(bound(replace(SINGLE, levels=8)), oracle.kl_upper(mean, mp.log(1 / hammer) / M))
    sampled = replace(PAIRS, levels=8).apply(None).empirical
    assert_just_above(sampled, oracle.kl_upper(mp.mpf(30) / 8000, mp.log(1 / D) / 1000))


def test_holdout():
    assert_just_above(bound(HOLDOUT), oracle.binomial_upper(12, M, D))


@pytest.mark.parametrize("step", [HOLDOUT, SINGLE, DIRECT, ENSEMBLE_CATONI], ids=lambda step: step.rule)
def test_a_class_with_no_bound_rows_gets_one(step):
    assert bound(replace(step, errors=0, m=0)) == 1


@pytest.mark.parametrize(("log_ratio", "factor"), [(7.0, mp.exp(-7) / 128), (0.0, 0.5), (-30.0, 0.5)])
def test_single_draw(log_ratio, factor):
    assert_just_above(bound(replace(SINGLE, log_ratio=log_ratio)), oracle.binomial_upper(12, M, D * factor))


def test_single_draw_where_its_confidence_underflows():
    step = SingleDraw(delta=Fraction(1, 20), errors=1500, m=60_000, log_ratio=1400.0)
    assert bound(step) == pytest.approx(0.074589, abs=1e-6)


def test_direct_ensembles():
    mean = mp.mpf(90) / (5 * M)
    assert_just_above(bound(DIRECT), kl_form(mean, 7))
    assert_just_above(bound(ENSEMBLE_CATONI), catoni_form(mean, 7))
    sampled = bound(replace(PAIRS, of="ensemble"), replace(DIRECT, errors=None))
    assert_just_above(sampled, kl_form(oracle.binomial_upper(30, 1000, D), 7))


def test_a_negative_log_ratio_never_takes_a_bound_below_the_count():
    assert_just_above(bound(replace(DIRECT, mean_log_ratio=-1e6)), mp.mpf(90) / (5 * M))


def test_transfer():
    exact = oracle.kl_upper_first(bound(PAIRS, PAC_BAYES), mp.log(1 / D) / 32)
    assert_just_above(bound(PAIRS, PAC_BAYES, TRANSFER), exact)


@pytest.mark.parametrize(("members", "expected"), [(32, 0.158), (1000, 0.0477), (10_000, 0.0353)])
def test_known_transfers(members, expected):
    step = EnsembleTransfer(delta=Fraction(1, 100), members=members)
    assert step.apply(Proved("posterior", 0, 0, 0.03)).bound == pytest.approx(expected, rel=4e-3)


def test_votes():
    assert bound(DIRECT, FIRST_ORDER) == 2 * bound(DIRECT)
    assert_just_above(bound(TANDEM), 4 * kl_form(mp.mpf(200) / (25 * M), mp.mpf(9) / 5 * 7))


def test_recursive():
    def rates(stage, events):
        budget = (stage.kl + mp.log(events * 3 * mp.sqrt(stage.m) / (D * 9 / 10))) / stage.m
        return [oracle.kl_upper(oracle.binomial_upper(k, stage.draws, D / 70), budget) for k in stage.counts]

    (exact,) = rates(STAGES[0], 2)
    for stage in STAGES[1:]:
        exact = -0.4 + mp.fdot([0.4, 0.6, 0.4], rates(stage, 6)) + 0.4 * exact
    assert_just_above(bound(RECURSIVE), exact)


CHAINS = [
    [PAIRS, PAC_BAYES, TRANSFER],
    [BLOCKS, CATONI],
    [CENTRED, CATONI],
    [DIRECT],
    [ENSEMBLE_CATONI],
    [TANDEM],
    [HOLDOUT],
    [SINGLE],
    [RECURSIVE],
]
each_chain = pytest.mark.parametrize("chain", CHAINS, ids=lambda chain: chain[-1].rule)


@each_chain
def test_every_step_pays_for_its_choices_with_its_share(chain):
    for index, step in enumerate(chain):
        before, after = chain[:index], chain[index + 1 :]
        chosen = bound(*before, replace(step, choices={"scale": 6, "features": 5}), *after)
        assert chosen == bound(*before, replace(step, delta=DELTA / 30), *after) > bound(*chain)


@each_chain
def test_a_fact_out_of_range_is_an_error_not_a_bound(chain):
    spoilers = {float: [math.nan, math.inf], int: [-1], Fraction: [Fraction(0), Fraction(1)]}
    for index, step in enumerate(chain):
        for name in step.__struct_fields__:
            for value in spoilers.get(type(getattr(step, name)), []):
                with pytest.raises(RiskcertError, match=step.rule):
                    bound(*chain[:index], replace(step, **{name: value}), *chain[index + 1 :])


@pytest.mark.parametrize(
    "chain",
    [
        [],
        [PAIRS],
        [PAC_BAYES],
        [PAIRS, PAIRS, PAC_BAYES],
        [PAIRS, PAC_BAYES, CATONI],
        [PAIRS, TRANSFER],
        [HOLDOUT, TRANSFER],
        [PAIRS, replace(DIRECT, errors=None)],
        [replace(PAIRS, of="ensemble"), PAC_BAYES],
        [PAIRS, PAC_BAYES, FIRST_ORDER],
        [replace(HOLDOUT, errors=M + 1)],
        [PAIRS, replace(PAC_BAYES, kl=-1.0)],
        [replace(BLOCKS, draws=91), CATONI],
        [replace(BLOCKS, stake=1.5), CATONI],
        [replace(CENTRED, centre=-0.1), CATONI],
        [replace(HOLDOUT, choices={"scale": 0})],
        [replace(RECURSIVE, stages=STAGES[1:])],
        [replace(RECURSIVE, stages=[STAGES[0], STAGES[2], STAGES[1]])],
    ],
    ids=lambda chain: "+".join(step.rule for step in chain),
)
def test_chains_that_prove_nothing_are_refused(chain):
    with pytest.raises(RiskcertError):
        bound(*chain)


def test_a_huge_complexity_gives_exactly_one():
    assert bound(PAIRS, replace(PAC_BAYES, kl=1e9)) == bound(PAIRS, replace(CATONI, kl=1e9)) == 1
    assert bound(replace(SINGLE, log_ratio=1e9)) == bound(replace(TANDEM, mean_log_ratio=1e9)) == 1


def test_the_best_beta_meets_the_kl_bound_without_xi():
    beta = best_beta(0.05, 4.0, M, 3.0)
    assert catoni_bound(0.05, 4.0, M, 3.0, beta) == pytest.approx(float(oracle.kl_upper(0.05, 7 / M)))


def test_shares_add_exactly_and_a_shared_step_is_paid_once():
    first = replace(PAIRS, id="a", delta=Fraction("0.04"))
    second = replace(PAC_BAYES, id="b", delta=Fraction("0.01"))
    assert ledger([first, second, first], Fraction(1, 20)) == [first, second]
    with pytest.raises(RiskcertError, match="more than delta"):
        ledger([first, replace(second, delta=second.delta + Fraction(1, 10**30))], Fraction(1, 20))
    with pytest.raises(RiskcertError, match="Two different steps"):
        ledger([first, replace(first, errors=29)], Fraction(1, 20))
    with pytest.raises(RiskcertError, match="negative"):
        ledger([first, replace(FIRST_ORDER, delta=Fraction(-1))], Fraction(1, 100))
