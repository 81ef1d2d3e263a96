import contextlib
from fractions import Fraction

import numpy as np
import pytest
from coin_sampler import CHEAP_DRAWS, DEAR_DRAWS, Coins, run, slack
from scipy import stats

from riskcert import RiskcertError
from riskcert.bounds.rules.sampling import Blocks, Pairs
from riskcert.losses import LEVELS
from riskcert.sampling import runs
from riskcert.sampling.sampler import Costs


@pytest.mark.parametrize(("rows", "draws"), [(7, 3000), (400, 3000), (3, 40_000)])
def test_chunks_meet_independent_uniform_rows(rows, draws):
    """Equal chunks, or whole sweeps, would give visits that vary less than independent rows' do."""
    statistics = []
    for seed in range(30):
        sampler = Coins(np.zeros(rows), Costs(0, 20 / draws, 1, 1))
        assert run(sampler, seed, draws=draws).draws == draws and len(sampler.calls) >= 5
        visits = np.bincount(np.concatenate(sampler.calls)[:, 0], minlength=rows)
        statistics.append(stats.chisquare(visits).pvalue)
    assert stats.kstest(statistics, "uniform").pvalue > 0.001


def test_a_run_reads_the_rows_in_order():
    sampler = Coins(np.zeros(1000), Costs(0, 0.01, 1, 1))
    run(sampler, draws=3000)
    assert (np.diff(np.concatenate(sampler.calls)[:, 0]) >= 0).all()


@pytest.mark.parametrize("costs", [CHEAP_DRAWS, DEAR_DRAWS])
def test_a_group_counts_once_whatever_its_size(costs):
    sampler = Coins([1.0] + [0.0] * 99, costs, groups=[0] + [1] * 99)
    assert run(sampler, tolerance=0.01).apply(None).observed == pytest.approx(0.5, abs=0.015)


@pytest.mark.parametrize("levels", [1, LEVELS])
@pytest.mark.parametrize("costs", [CHEAP_DRAWS, DEAR_DRAWS])
@pytest.mark.parametrize("error", [0, 0.002, 0.05, 0.5, 0.97, 1])
def test_the_tolerance_is_met_without_much_waste(error, costs, levels):
    steps = [run(Coins([error] * 50, costs, levels=levels), seed, tolerance=0.004) for seed in range(3)]
    assert max(map(slack, steps)) <= 0.004
    assert not 0 < error < 0.9 or min(map(slack, steps)) > 0.0015


def test_blocks_are_picked_where_draws_are_dear_and_hypotheses_alike():
    assert isinstance(run(Coins([0.1] * 50), tolerance=0.002), Pairs)
    alike = run(Coins([0.1] * 50, DEAR_DRAWS), tolerance=0.002)
    pairs_work = 0.09 * (2.33 / 0.002) ** 2 * DEAR_DRAWS.pair
    assert isinstance(alike, Blocks) and DEAR_DRAWS.of(alike.draws, alike.size, 50) < pairs_work / 10
    assert isinstance(run(Coins([0.0] * 50, DEAR_DRAWS, broken=0.1), tolerance=0.01), Pairs)


@pytest.mark.parametrize(("costs", "rule"), [(CHEAP_DRAWS, Pairs), (Costs(0, 1, 1e-2, 1e-3), Blocks)])
def test_the_bound_fails_at_most_delta_of_the_time(costs, rule):
    """With a pilot, early stopping, sorted rows, and outcomes that a block shares."""
    sampler = Coins([0.0] * 8 + [0.5] * 2, costs, broken=0.1)
    steps = [run(sampler, seed, delta=Fraction(1, 5), tolerance=0.03) for seed in range(200)]
    assert all(isinstance(step, rule) for step in steps)
    failures = sum(step.apply(None).empirical < 0.19 for step in steps)
    assert 0 < failures <= stats.binom.ppf(0.995, 200, 0.2)


def test_the_expected_time_is_shown_before_the_run(monkeypatch):
    sampler, shown = Coins([0.3] * 50, Costs(0, 0.06, 1, 1)), []

    def progress(description):
        shown.append((description, len(sampler.calls)))
        return contextlib.nullcontext(lambda fraction: None)

    monkeypatch.setattr(runs, "progress", progress)
    run(sampler, draws=3000)
    assert shown == [("Sampling 3,000 draws, about 3 min", 0)]


def test_the_pilot_is_thrown_away():
    sampler = Coins([0.3] * 50)
    step = run(sampler, tolerance=0.01)
    assert sum(map(len, sampler.calls)) > step.draws
    assert run(sampler, draws=step.draws) == step


@pytest.mark.parametrize("costs", [CHEAP_DRAWS, DEAR_DRAWS])
def test_a_step_replays_with_its_seed_and_no_other(costs):
    sampler = Coins([0.2] * 50, costs)
    step = run(sampler, 5, tolerance=0.005)
    assert run(sampler, 5, tolerance=0.005) == run(sampler, 5, replay=step) == step
    assert run(sampler, 5 + 2**32, replay=step) != step


def test_choices_are_charged_in_the_size():
    sampler = Coins([0.2] * 50)
    step = run(sampler, tolerance=0.005, choices={"scales": 10**6})
    assert step.choices == {"scales": 10**6} and slack(step) <= 0.005


def test_the_default_is_tight_where_that_is_cheap_and_looser_where_it_is_not():
    def default(pair):
        return slack(run(Coins([0.1] * 20_000, Costs(0, pair, 1e3, 1))))

    assert 0.0006 < default(1e-7) < 0.00072
    assert 0.0008 < default(1e-4) < 0.0018
    assert 0.0016 < default(1e-2) < 0.0022


@pytest.mark.parametrize("asked", [{"tolerance": 1e-12}, {"tolerance": 1e-6}, {"draws": 10**9}])
def test_an_absurd_size_is_refused_after_little_work(asked):
    sampler = Coins([0.1] * 50, Costs(0, 1e-2, 1e3, 1))
    with pytest.raises(RiskcertError, match="larger tolerance, or fewer draws"):
        run(sampler, **asked)
    assert sum(map(len, sampler.calls)) < 1000


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"draws": 0}, "draws must"),
        ({"draws": 2.5}, "draws must"),
        ({"draws": 10**11}, "draws must"),
        ({"tolerance": 0}, "tolerance must"),
        ({"tolerance": float("nan")}, "tolerance must"),
        ({"tolerance": 0.1, "draws": 5}, "only one"),
        ({"replay": 5}, "plan must"),
    ],
)
def test_bad_requests_are_refused(asked, message):
    with pytest.raises(RiskcertError, match=message):
        run(Coins([0.1]), **asked)
