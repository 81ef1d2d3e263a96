import math
from fractions import Fraction

import numpy as np
import pytest
from scipy.special import rel_entr
from scipy.stats import binom

from riskcert import RiskcertError, plan
from riskcert.bounds import log_xi


def kl(q, p):
    return rel_entr(q, p) + rel_entr(1 - q, 1 - p)


@pytest.mark.parametrize("quantity", ["rows", "draws"])
@pytest.mark.parametrize(
    ("error", "target", "delta"),
    [
        ("0", 0.01, 0.05),
        ("0.02", 0.03, 0.05),
        ("0.1", 0.12, 0.001),
        ("0.001", 0.05, 0.05),
        ("0.25", 0.9, 0.1),
    ],
)
def test_the_count_is_the_first_that_a_full_search_finds(quantity, error, target, delta):
    counts = np.arange(1, 20_000)
    errors = [math.ceil(Fraction(error) * int(n)) for n in counts]
    result = plan(quantity, error=float(error), target=target, delta=delta)
    assert result.count == counts[binom.cdf(errors, counts, target) < delta][0]
    assert float(error) < result.bound <= target


def test_rows_for_a_posterior_are_the_fewest_that_the_inequality_allows():
    m = plan("rows", error=0.02, target=0.03, kl=100).count
    needed = [(100 + log_xi(rows) + math.log(20)) / rows for rows in (m, m - 1)]
    assert needed[0] <= kl(0.02, 0.03) < needed[1]


def test_members_invert_the_first_argument():
    result = plan("members", error=0.03, slack=0.01, delta=0.01)
    assert (result.count, result.rule) == (math.ceil(math.log(100) / kl(0.04, 0.03)), "ensemble-transfer")


@pytest.mark.parametrize(
    ("quantity", "numbers", "message"),
    [
        ("trees", {"target": 0.2}, "quantity"),
        ("rows", {}, "either"),
        ("rows", {"target": 0.2, "slack": 0.1}, "either"),
        ("rows", {"target": 0.1}, "above the error"),
        ("rows", {"slack": 0.9}, "below 1"),
        ("rows", {"target": math.nan}, "target"),
        ("rows", {"target": 0.2, "kl": -1}, "kl"),
        ("rows", {"target": 0.2, "delta": 1}, "delta"),
        ("draws", {"target": 0.2, "kl": 1}, "kl"),
        ("draws", {"slack": 1e-9}, "more than"),
        ("members", {"slack": 1e-9}, "more than"),
        ("rows", {"target": 0.2, "kl": 1e30}, "more than"),
    ],
)
def test_impossible_requests_are_refused(quantity, numbers, message):
    with pytest.raises(RiskcertError, match=message):
        plan(quantity, error=0.1, **numbers)
