from fractions import Fraction

import numpy as np
import pytest
from certificate_samples import M, ensemble_certificate, grouped_cost_certificate, holdout_certificate
from msgspec.structs import replace

from riskcert.certificate.per_class import class_counts
from riskcert.certificate.summary import guarantee, parts, percent
from riskcert.losses import NO_CLASS


@pytest.mark.parametrize(
    ("bound", "text"), [(0.05001, "5.01%"), (0.25, "25.00%"), (0.001231, "0.124%"), (1e-9, "0.0001%")]
)
def test_a_printed_bound_is_rounded_up(bound, text):
    assert percent(bound) == text


def test_a_printed_confidence_is_rounded_down(certificate):
    assert "probability 95%" in guarantee(certificate)
    assert "probability 66.66666666%" in guarantee(replace(certificate, delta=Fraction(1, 3)))
    assert "probability 99.99999999%" in guarantee(replace(certificate, delta=Fraction(1, 10**30)))


def test_the_parts_add_up_to_each_bound(certificate):
    for claim in certificate.claims:
        assert sum(parts(claim).values()) == pytest.approx(claim.bound)


def test_a_vacuous_bound_and_groups_are_named():
    assert "vacuous" in str(holdout_certificate(errors=M))
    assert "vacuous" not in str(holdout_certificate())
    assert "each future group" in guarantee(grouped_cost_certificate())


def test_labels_cannot_steer_a_terminal():
    text = str(ensemble_certificate(labels=["\x1b[2J", "a\nb", "\u202e"], assumed=["\r"]))
    assert all(character.isprintable() for character in text.replace("\n", ""))
    assert r"\x1b[2J" in text


@pytest.mark.parametrize("classes", [2, 5])
def test_counts_per_class_match_their_definitions(classes):
    predictions, targets = np.random.default_rng(0).integers(NO_CLASS, min(classes, 4), (2, 300))
    counts = class_counts(predictions, targets, range(classes))
    assert len(counts) == {2: 2, 5: 10}[classes]
    for scope, errors, m in counts:
        own, named = targets == scope.index, predictions == scope.index
        rows, wrong = (own, ~named) if scope.rate == "miss" else (~own, named | (predictions == NO_CLASS))
        assert (errors, m) == ((rows & wrong).sum(), rows.sum())
