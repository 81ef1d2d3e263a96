from fractions import Fraction

import numpy as np
import pytest
import torch
from coin_sampler import Coins, run, slack
from scipy import stats
from torch import nn

import riskcert
from riskcert.bounds.rules.sampling import CentredBlocks, Pairs
from riskcert.losses import LEVELS
from riskcert.sampling import planner
from riskcert.sampling.sampler import Costs

# Hypotheses err on much the same tenth of the rows.
RATES = np.array([0.002] * 45 + [0.98] * 5)
ROW_AT_A_TIME = Costs(row=0, pair=1e-1, hypothesis=10, block_row=1e-1)
IN_BLOCKS = Costs(row=0, pair=1e-1, hypothesis=1e-1, block_row=2e-2)


@pytest.mark.parametrize("levels", [1, LEVELS])
@pytest.mark.parametrize("costs", [ROW_AT_A_TIME, IN_BLOCKS])
def test_a_centre_meets_the_tolerance_with_far_less_work(costs, levels):
    step = run(Coins(RATES, costs, levels=levels), tolerance=0.002)
    assert isinstance(step, CentredBlocks) and (step.size == 1) == (costs is ROW_AT_A_TIME)
    assert step.centre == pytest.approx(0.1) and slack(step) <= 0.002
    assert step.apply(None).observed == pytest.approx(RATES.mean(), abs=0.002)
    assert step.draws * step.size < 0.09 * (2.33 / 0.002) ** 2 / 4


def test_no_centre_where_it_would_not_pay():
    assert isinstance(run(Coins([0.1] * 50, ROW_AT_A_TIME), tolerance=0.01), Pairs)
    assert isinstance(run(Coins(np.tile(RATES, 1000), ROW_AT_A_TIME), tolerance=0.01), Pairs)


def test_the_centre_weighs_groups_as_the_draws_do():
    sampler = Coins([0.99] + [0.0] * 99, ROW_AT_A_TIME, groups=[0] + [1] * 99)
    step = run(sampler, tolerance=0.005)
    assert step.centre == 0.5 and step.apply(None).observed == pytest.approx(0.495, abs=0.005)


def test_the_bound_fails_at_most_delta_of_the_time():
    rates = np.array([0.03] * 6 + [0.97] * 4)
    sampler = Coins(rates, Costs(0, 1, 100, 1))
    steps = [run(sampler, seed, delta=Fraction(1, 5), tolerance=0.02) for seed in range(100)]
    assert all(isinstance(step, CentredBlocks) for step in steps)
    failures = sum(step.apply(None).empirical < rates.mean() for step in steps)
    assert 0 < failures <= stats.binom.ppf(0.995, 100, 0.2)


def test_a_run_replays_and_resumes_only_with_the_same_centre(tmp_path):
    sampler = Coins(RATES, ROW_AT_A_TIME)
    step = run(sampler, 3, tolerance=0.005)
    assert run(sampler, 3, replay=step) == step

    class Saved:
        tally = None

        def load(self):
            return self.tally

        def save(self, tally):
            self.tally = self.tally or (tally if tally.done == 5 else None)

        save_if_due = save

    saved = Saved()
    assert run(sampler, 3, tolerance=0.005, checkpoint=saved) == step
    assert saved.tally and run(sampler, 3, tolerance=0.005, checkpoint=saved) == step
    with pytest.raises(riskcert.RiskcertError, match="near tie"):
        run(Coins(RATES[::-1], ROW_AT_A_TIME), 3, tolerance=0.005, checkpoint=saved)


def test_a_network_gets_its_exact_gibbs_error_and_verifies(monkeypatch, tmp_path):
    monkeypatch.setattr(planner, "_BUDGET_SECONDS", 0)
    torch.manual_seed(0)
    model, x = nn.Linear(5, 2, bias=False), torch.randn(300, 5)
    y = torch.where(torch.rand(300) < 0.3, 1, model(x).argmax(1))
    margins = (model(x) @ torch.tensor([1.0, -1.0])).detach() * (2 * y - 1)
    exact = stats.norm.cdf(margins / (0.01 * 2**0.5 * x.norm(dim=1))).mean()
    posterior = riskcert.Gaussian(model, 0.01)
    certificate = riskcert.certify(posterior, posterior, (x, y), tolerance=0.0005, seed=0)
    step = certificate.claims[0].steps[0]
    proved = step.apply(None)
    assert step.rule == "centred-blocks" and abs(step.centre - exact) > 0.001
    assert exact <= proved.empirical <= exact + 0.001
    certificate.save(tmp_path / "certificate.json")
    assert riskcert.verify(tmp_path / "certificate.json").bound == certificate.bound
