import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from scipy.stats import beta

import riskcert
from riskcert import RiskcertError, VerificationError
from riskcert.bounds.rules.finite import VoteCommittee, moment_cost
from riskcert.forests.voting import Evidence, vote
from riskcert.losses import NO_CLASS


@pytest.fixture
def voters():
    """Seven lookup tables that err independently on a fifth of 3,000 inputs, and two that guess."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=3000)
    noise = np.array([0.3] * 7 + [1, 1])[:, None]
    tables = np.where(rng.random((9, 3000)) < noise, rng.integers(3, size=(9, 3000)), y)
    return [table.take for table in tables], (np.arange(3000), y)


def test_the_vote_certifies_far_below_its_best_member(voters):
    members, (x, y) = voters
    result = riskcert.certify_vote(members, (x, y), rule="committee")
    assert np.array_equal(result.weights > 0, [True] * 7 + [False] * 2)
    errors = (result.predict(x) != y).sum()
    assert result.bound == pytest.approx(beta.isf(0.05 / (2 * 3 * 4 * 36), errors + 1, 3000 - errors))
    assert result.bound < min(result.certificate.members.errors) / 4


def test_every_rule_covers_its_own_votes_errors(voters):
    members, (x, y) = voters
    result = riskcert.certify_vote(members, (x, y))
    assert result.bounds["plurality"] < result.bounds["tandem"]
    for rule, bound in result.bounds.items():
        assert np.mean(result.predict(x, rule) != y) < bound < 0.5


def test_a_wrong_vote_always_costs_a_quarter_in_the_pair_losses():
    """The lemma behind the factors 2 and 4, on every way for four members to answer or abstain."""
    for weights in ([1, 1, 1, 1], [3, 1, 1, 1], [4, 3, 2, 1]):
        weights = np.array(weights)
        shares = weights / weights.sum()
        for answers in itertools.product([NO_CLASS, 0, 1, 2], repeat=4):
            answers = np.array(answers)[:, None]
            row = Evidence(answers, np.array([2]), np.ones((4, 1), bool), False, "")
            if vote(answers, weights)[0] != 2:
                assert shares @ row.member_rates[0] >= 1 / 2 - 1e-12
                assert shares @ row.tandem_rates[0] @ shares >= shares @ row.plurality_rates[0] @ shares
                assert shares @ row.plurality_rates[0] @ shares >= 1 / 4 - 1e-12


def test_all_committees_together_spend_at_most_delta():
    for members in (1, 2, 7, 40):
        steps = [
            VoteCommittee(delta=Fraction(1, 10), members=members, voters=k + 1, errors=0, m=99)
            for k in range(members)
        ]
        # With no errors, a bound `b` is wrong with probability at most `(1 − b)^m`.
        assert sum(math.comb(members, s.voters) * (1 - s.apply(None).bound) ** 99 for s in steps) <= 0.1


def test_the_out_of_bag_constant_covers_every_larger_count_of_rows():
    for m, rows in itertools.combinations_with_replacement([1, 2, 3, 10, 500], 2):
        assert moment_cost(rows, False) * m / rows <= moment_cost(m, True) + 1e-9


def test_a_tie_goes_to_the_first_label_whatever_else_the_batch_holds():
    x, y = np.arange(40), np.array(["b", "c"] * 20)
    members = [lambda x: np.where(x < 40, y[x % 40], "z"), lambda x: np.where(x < 40, y[x % 40], "k")]
    result = riskcert.certify_vote(members, (x, y), rule="tandem")
    assert list(result.predict(np.array([50]))) == ["k"]
    assert list(result.predict(np.array([1, 50, 0]))) == ["c", "k", "b"]


def test_scores_with_a_nan_count_as_wrong():
    y = np.zeros(100, int)
    result = riskcert.certify_vote([lambda x: np.where(x[:, None] < 50, np.nan, [1, 0])], (np.arange(100), y))
    assert result.certificate.members.errors == [0.5]
    assert list(result.predict(np.array([0, 99]))) == [None, 0]


def test_it_saves_without_its_members_and_verifies_with_them(voters, tmp_path):
    members, (x, y) = voters
    result = riskcert.certify_vote(members, (x, y))
    result.save(tmp_path / "vote")
    assert np.array_equal(riskcert.load(tmp_path / "vote", members).predict(x), result.predict(x))
    assert "recounted" in str(riskcert.verify(tmp_path / "vote", (x, y), members))
    assert "recounted" not in str(riskcert.verify(tmp_path / "vote", (x, y)))
    with pytest.raises(VerificationError, match="other members"):
        riskcert.verify(tmp_path / "vote", (x, y), members[::-1])
    with pytest.raises(RiskcertError, match="model="):
        riskcert.load(tmp_path / "vote").predict(x)
    with pytest.raises(RiskcertError, match="never saw"):
        riskcert.certify_holdout(result, (x, y))


@pytest.mark.parametrize("members", [[], [3], len, [lambda x: x[:5]], [lambda x: x / 7]])
def test_bad_members_are_refused(members, voters):
    with pytest.raises(RiskcertError):
        riskcert.certify_vote(members, voters[1])
