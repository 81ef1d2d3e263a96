"""The quick part of the coverage audit."""

from fractions import Fraction

import pytest
from audit import all_cases
from coverage_simulation import HONEST, Case, simulate


@pytest.mark.parametrize("case", [case for case in all_cases() if case.quick_trials], ids=lambda c: c.name)
def test_claims_hold_and_mutants_are_caught(case):
    assert [outcome for outcome in simulate(case, case.quick_trials) if not outcome.passed] == []


def test_the_audit_fails_a_false_product_and_an_unnoticed_mutant():
    def swapped(rng):
        return {HONEST: rng.random() < 0.3, "mutant": rng.random() < 0.1}

    outcomes = simulate(Case("swapped", swapped, Fraction(1, 10)), 500)
    assert [outcome.passed for outcome in outcomes] == [False, False]
