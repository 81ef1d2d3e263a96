from fractions import Fraction

import numpy as np
import pytest

from riskcert import RiskcertError
from riskcert.losses import (
    LEVELS,
    NO_CLASS,
    ClippedAbsolute,
    CostMatrix,
    Custom,
    ErrorRate,
    OffBy,
    TopK,
    as_loss,
    named_loss,
)

FREE = Custom(lambda predictions, targets: np.zeros(len(targets)))


def test_the_error_rate_breaks_ties_toward_the_first_class():
    scores = np.array([[1.0, 2.0], [3.0, 0.0], [1.0, 1.0], [1.0, 1.0]])
    assert ErrorRate().of_scores(scores, np.array([1, 1, 0, 1])).tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    "loss", [ErrorRate(), TopK(3), CostMatrix(np.zeros((3, 3))), FREE], ids=lambda x: x.name
)
def test_a_nan_or_an_unseen_label_costs_the_most(loss):
    nan = np.nan
    scores = np.array([[nan, 0, 0], [9, nan, 0], [0, 0, 9], [nan, nan, nan], [9, 0, 0]])
    targets = np.array([0, 0, NO_CLASS, NO_CLASS, 0])
    assert loss.of_scores(scores, targets).tolist() == [loss.levels] * 4 + [0]


@pytest.mark.parametrize("loss", [OffBy(1), ClippedAbsolute(1)], ids=lambda x: x.name)
def test_a_value_that_is_not_finite_costs_the_most(loss):
    predictions, targets = np.array([np.nan, np.inf, 1, 1]), np.array([1, 1, np.nan, 1])
    assert loss.of_predictions(predictions, targets).tolist() == [loss.levels] * 3 + [0]


def test_ties_count_against_top_k():
    scores = np.array([[3, 2, 1, 0], [3, 2, 1, 0], [3, 2, 2, 0], [0, 0, 0, 0]], dtype=float)
    assert TopK(2).of_scores(scores, np.array([1, 2, 1, 0])).tolist() == [0, 1, 1, 1]
    with pytest.raises(RiskcertError, match="score for each class"):
        TopK(2).of_predictions(np.array([0]), np.array([0]))


def test_costs_are_indexed_by_truth_then_prediction():
    units = CostMatrix([[0, 0.25], [1, 0]]).of_predictions(np.array([1, 0]), np.array([0, 1]))
    assert units.tolist() == [LEVELS // 4, LEVELS]


def test_fractional_losses_round_up_by_less_than_one_level():
    values = np.array([0, 1e-300, 0.1, 1 / 3, 0.5, 1])
    units = Custom(lambda predictions, targets: values).of_predictions(np.zeros(6, int), np.zeros(6, int))
    assert all(
        0 <= int(unit) - Fraction(value) * LEVELS < 1 for unit, value in zip(units, values, strict=True)
    )


def test_regression_losses():
    predictions, targets = np.array([0, 3, 2, 200], dtype=np.uint8), np.array([2, 0, 2, 0], dtype=np.uint8)
    assert OffBy(2).of_predictions(predictions, targets).tolist() == [0, 1, 0, 1]
    assert (ClippedAbsolute(4).of_predictions(predictions, targets) / LEVELS).tolist() == [0.5, 0.75, 0, 1]
    assert "1234567" in OffBy(1234567).words


@pytest.mark.parametrize("result", [[1.5, 0], [-0.1, 0], [np.nan, 0], [0], [[0], [0]], 0.5, ["a", "b"]])
def test_a_function_must_give_one_value_in_range_for_each_row(result):
    with pytest.raises(RiskcertError, match="loss function"):
        as_loss(lambda predictions, targets: result).of_predictions(np.zeros(2, int), np.zeros(2, int))


@pytest.mark.parametrize(
    "build",
    [
        lambda: TopK(0),
        lambda: OffBy(0),
        lambda: ClippedAbsolute(np.inf),
        lambda: CostMatrix([[0, 2], [1, 0]]),
        lambda: CostMatrix([[0, 1]]),
        lambda: CostMatrix([[0, 1], [1]]),
        lambda: CostMatrix([[0, 1], [1, 0]]).check_width(3),
        lambda: ErrorRate().check_width(1),
        lambda: OffBy(1).check_width(2),
        lambda: as_loss("error"),
        lambda: as_loss(TopK),
        lambda: named_loss("hinge", {}),
        lambda: named_loss("top-k", {"j": 1}),
        lambda: named_loss("off-by", {"tolerance": 10**400}),
    ],
)
def test_bad_losses_are_refused(build):
    with pytest.raises(RiskcertError):
        build()


@pytest.mark.parametrize(
    "loss", [ErrorRate(), TopK(2), CostMatrix(1 - np.eye(2)), OffBy(0.5), ClippedAbsolute(3)]
)
def test_a_loss_is_rebuilt_from_its_settings(loss):
    assert named_loss(loss.name, loss.settings()) == loss


def test_a_users_function_is_never_stored():
    with pytest.raises(RiskcertError, match="loss="):
        named_loss(FREE.name, FREE.settings()).of_predictions(np.zeros(1, int), np.zeros(1, int))
