import math
from fractions import Fraction

import bounds_oracle as oracle
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from riskcert import RiskcertError
from riskcert.bounds import binomial_lower, binomial_upper, kl_lower, kl_upper, log_xi
from riskcert.bounds.binomial import binomial_upper_log
from riskcert.bounds.kl import kl_upper_first
from riskcert.bounds.rounding import log_inverse, ratio_up

mp = oracle.mp
SLACK = 1e-7
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def powers_of_ten(low, high):
    return st.floats(low, high).map(lambda exponent: 10.0**exponent)


rates = st.floats(0, 1) | powers_of_ten(-40, 0) | powers_of_ten(-16, 0).map(lambda x: 1 - x)
budgets = powers_of_ten(-30, 4) | st.floats(0, 3)
deltas = powers_of_ten(-300, -1) | st.floats(1e-4, 1 - 1e-9)


@st.composite
def counts(draw):
    """Any count of a few trials, or a count near either end of very many."""
    n = draw(st.integers(1, 400) | powers_of_ten(3, 12).map(int))
    k = draw(st.integers(0, min(n, 400)))
    return (k if n > 400 else draw(st.sampled_from([k, n - k]))), n


@seeded
@given(rates, budgets)
def test_kl_upper_is_just_above_the_root(q, c):
    p = kl_upper(q, c)
    assert q <= p <= 1
    assert p == 1 or oracle.kl(q, p) >= c
    assert p < 1e-300 or oracle.kl(q, max(q, p * (1 - SLACK))) <= c


@seeded
@given(rates, budgets)
@example(0.01978397475053335, 3.6726145835429036)
def test_kl_lower_is_just_below_the_root(q, c):
    p = kl_lower(q, c)
    assert 0 <= p <= q
    assert p == 0 or oracle.kl(q, p) >= c
    assert oracle.kl(q, min(q, max(p, 1e-50) * (1 + SLACK))) <= c


@seeded
@given(rates, budgets)
def test_the_first_argument_is_inverted_just_above_the_root(p, c):
    t = kl_upper_first(p, c)
    assert t == 1 or oracle.kl(t, p) >= c
    assert t < 1e-300 or oracle.kl(max(p, t * (1 - SLACK)), p) <= c


@seeded
@given(counts(), deltas)
@example((999, 10**9), 0.05)
@example((300_000, 10**6), 1e-3)
@example((0, 10**12), 1 - 1e-9)
def test_binomial_upper_is_just_above_the_root(count, delta):
    p = binomial_upper(*count, delta)
    assert p == 1 or oracle.at_most(*count, p) <= delta
    assert oracle.at_most(*count, p * (1 - SLACK)) >= delta


@seeded
@given(counts(), deltas)
@example((999, 10**9), 0.05)
@example((300_000, 10**6), 1e-3)
def test_binomial_lower_is_just_below_the_root(count, delta):
    p = binomial_lower(*count, delta)
    assert p == 0 or oracle.at_least(*count, p) <= delta
    assert oracle.at_least(*count, min(1, max(p, 1e-300) * (1 + SLACK))) >= delta


@seeded
@given(counts(), st.floats(1e-9, 0.5))
def test_binomial_bounds_grow_with_the_count_and_beat_the_kl_tail(count, delta):
    k, n = count
    upper = binomial_upper(k, n, delta)
    assert binomial_lower(k, n, delta) <= k / n <= upper <= binomial_upper(min(k + 1, n), n, delta)
    assert upper <= kl_upper(k / n, -math.log(delta) / n) * (1 + SLACK)


@pytest.mark.parametrize("log_delta", [-800.0, -1420.0, -20_000.0])
def test_a_delta_far_below_the_smallest_float(log_delta):
    p = binomial_upper_log(1500, 60_000, log_delta)
    tails = [mp.log(oracle.at_most(1500, 60_000, each)) for each in (p, p * (1 - SLACK))]
    assert tails[0] <= log_delta <= tails[1]


@pytest.mark.parametrize("m", [1, 2, 3, 8, 100, 121, 122, 500, 3000])
def test_log_xi_is_just_above_its_definition(m):
    exact = mp.log(oracle.xi(m))
    assert exact <= log_xi(m) <= exact * (1 + SLACK)


def test_log_xi_of_many_rows_follows_its_expansion():
    m = 10**9
    assert math.exp(log_xi(m)) == pytest.approx(math.sqrt(math.pi * m / 2) + 2 / 3, rel=1e-8)


def test_known_values():
    assert kl_upper(0.597, 2850) == 1
    assert kl_upper(1, 0.1) == 1
    assert kl_upper(0.3, 0) == kl_lower(0.3, 0) == 0.3
    assert binomial_upper(0, 1000, 5e-8) == pytest.approx(0.016670722, abs=1e-9)
    assert 0.5 <= binomial_upper(4, 9, 0.5) < 0.5 + 1e-9
    assert (np.diff([binomial_upper(k, 10**9, 0.05) for k in range(998, 1002)]) > 0).all()
    assert (binomial_upper(7, 7, 0.05), binomial_lower(0, 7, 0.05)) == (1, 0)
    assert math.exp(log_xi(100)) == pytest.approx(13.20996, abs=1e-5)


def test_numpy_numbers_and_fractions_give_the_same_bound():
    expected = binomial_upper(3, 2**31 - 1, 0.25)
    assert binomial_upper(np.int8(3), np.int32(2**31 - 1), np.float32(0.25)) == expected
    assert binomial_upper(3, 2**31 - 1, Fraction(1, 4)) == expected


@pytest.mark.parametrize("function", [kl_upper, kl_lower])
@pytest.mark.parametrize(
    "arguments",
    [
        (math.nan, 1),
        (0.5, math.nan),
        (0.5, math.inf),
        (-0.1, 1),
        (1.5, 1),
        (0.5, -1),
        ("0.5", 1),
        (0, 10**400),
    ],
    ids=range(8),
)
def test_bad_kl_input_is_an_error_not_a_bound(function, arguments):
    with pytest.raises(RiskcertError):
        function(*arguments)


@pytest.mark.parametrize("function", [binomial_upper, binomial_lower])
@pytest.mark.parametrize(
    "arguments",
    [
        (-1, 5, 0.1),
        (6, 5, 0.1),
        (0, 0, 0.1),
        (1.5, 5, 0.1),
        (1, 5, 0),
        (1, 5, 1),
        (1, 5, math.nan),
        (1, 10**13, 0.1),
    ],
)
def test_bad_binomial_input_is_an_error_not_a_bound(function, arguments):
    with pytest.raises(RiskcertError):
        function(*arguments)


@pytest.mark.parametrize("m", [0, -1, 2.5, True, math.nan])
def test_bad_row_counts_are_refused(m):
    with pytest.raises(RiskcertError, match="m must be a whole number"):
        log_xi(m)


@seeded
@given(st.integers(1, 10**24), st.integers(1, 10**400))
def test_ratios_and_logarithms_round_up(small, extra):
    share = Fraction(small, small + extra)
    assert Fraction(ratio_up(small, small + extra)) >= share
    assert log_inverse(share) >= mp.log1p(mp.mpf(extra) / small)
