from fractions import Fraction

import numpy as np
import pytest

from riskcert import RiskcertError
from riskcert.losses import LEVELS
from riskcert.units import Units

GROUPS = np.array(list("abacccdbcc"))


@pytest.mark.parametrize("groups", [None, GROUPS])
def test_a_split_keeps_every_row_once(groups):
    assert sorted(np.concatenate(Units(10, groups).split(3, 2))) == list(range(10))


def test_a_split_cuts_no_group_and_ignores_their_sizes():
    in_prior = np.zeros(10)
    for seed in range(600):
        prior, bound = Units(10, GROUPS).split(seed, 1)
        assert len(set(GROUPS[prior])) == 1
        assert not set(GROUPS[prior]) & set(GROUPS[bound])
        in_prior[prior] += 1
    assert in_prior / 600 == pytest.approx(0.25, abs=0.06)


def test_a_pick_is_a_uniform_group_then_a_uniform_row():
    picked = np.bincount(Units(10, GROUPS).pick(np.random.default_rng(0), 100_000)) / 100_000
    assert picked == pytest.approx([1 / 4 / (name == GROUPS).sum() for name in GROUPS], abs=0.005)


@pytest.mark.parametrize("levels", [1, LEVELS])
def test_a_groups_loss_is_its_mean_rounded_up(levels):
    losses = np.random.default_rng(1).integers(0, levels + 1, 10)
    exact = sum(Fraction(int(losses[name == GROUPS].sum()), int((name == GROUPS).sum())) for name in "abcd")
    total, counted_in = Units(10, GROUPS).total(losses, levels)
    assert 0 <= Fraction(total, counted_in) - exact / levels < Fraction(4, LEVELS)
    assert Units(10).total(losses, levels) == (losses.sum(), levels)


def test_a_subset_counts_only_its_own_groups():
    assert Units(10, GROUPS).subset(np.array([3, 4, 6])).count == 2


def test_the_digest_depends_on_the_grouping_and_not_on_the_names():
    named, numbered, other = (
        Units(3, groups).digest("rows") for groups in (list("xyx"), [9, 2, 9], [1, 1, 2])
    )
    assert named == numbered
    assert len({named, other, Units(3).digest("rows")}) == 3


@pytest.mark.parametrize("groups", [[1, 2], [1.0, np.nan, 2.0], ["a", None, "b"], ["a", np.nan, "b"]])
def test_every_row_needs_a_group(groups):
    with pytest.raises(RiskcertError, match=r"Row 2 has no group|one for each row"):
        Units(3, groups)
