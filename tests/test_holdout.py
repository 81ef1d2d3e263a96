from fractions import Fraction

import msgspec
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import beta
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import riskcert
from riskcert import RiskcertError, VerificationError, certify_holdout
from riskcert.bounds import kl_upper
from riskcert.certificate.issuing import make_claim
from riskcert.losses import ClippedAbsolute, CostMatrix, OffBy, TopK


def clopper_pearson(errors, rows, delta=0.05):
    return pytest.approx(beta.isf(float(delta), errors + 1, rows - errors), rel=1e-7)


def counted(result):
    step = result.certificate.claims[0].steps[0]
    return step.errors / step.levels


def draw(seed, rows=600):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3)).astype(np.float32)
    return x, (x + 0.5 * rng.normal(size=x.shape)).argmax(axis=1)


X, Y = draw(0)
ERRORS = int((X.argmax(axis=1) != Y).sum())
NAMES = np.array(["cat", "dog", "eel"])


def identity_module():
    linear = nn.Linear(3, 3, bias=False)
    nn.init.eye_(linear.weight)
    return nn.Sequential(nn.Dropout(0.5), nn.BatchNorm1d(3), linear)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (X.argmax(axis=1), Y),
        (X.argmax(axis=1).astype(float).tolist(), (X, Y.tolist())),
        (pd.Series(NAMES[X.argmax(axis=1)], index=np.arange(600)[::-1]), pd.Categorical(NAMES[Y])),
        (torch.tensor(X), torch.tensor(Y)),
        (lambda x: x, (X, Y)),
        (lambda rows: [NAMES[np.argmax(row)] for row in rows], (X.tolist(), NAMES[Y])),
        (identity_module(), (X.astype(np.float64), Y)),
        (identity_module(), torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y))),
    ],
)
def test_every_kind_of_model_gets_the_binomial_bound(model, data):
    assert certify_holdout(model, data, delta=0.01).bound == clopper_pearson(ERRORS, 600, 0.01)


def test_the_callers_module_is_left_as_it_was():
    module = identity_module()
    certify_holdout(module, (X, Y))
    assert module.training and module[1].num_batches_tracked == 0


def test_an_estimator_is_judged_by_its_labels_and_an_unseen_label_is_an_error():
    x, y = draw(1)
    model = LogisticRegression().fit(x, NAMES[y])
    truth = np.where(np.arange(600) < 20, "fox", NAMES[Y])
    result = certify_holdout(model, (X, truth))
    assert counted(result) == (model.predict(X) != truth).sum()
    assert any("neither trained" in line for line in result.certificate.assumed)
    last = model.classes_[model.predict_proba(X).argmin(axis=1)]
    assert (
        counted(certify_holdout(model, (X, truth), loss=TopK(2)))
        == ((last == truth) | (truth == "fox")).sum()
    )


def test_a_model_that_memorised_random_labels_certifies_at_no_less_than_a_half():
    rng = np.random.default_rng(0)
    model = DecisionTreeClassifier(random_state=0).fit(draw(1)[0], rng.integers(2, size=600))
    assert certify_holdout(model, (X, rng.integers(2, size=600))).bound >= 0.5


def test_missing_predictions_and_nan_scores_count_as_wrong():
    y = np.array([0, 1] * 5)
    scores = np.eye(2)[y]
    scores[0, 0] = np.nan
    assert counted(certify_holdout(scores, y)) == 1
    assert counted(certify_holdout([None, np.nan, *y[2:]], y)) == 2
    assert counted(certify_holdout(y == 1, y)) == 0
    assert counted(certify_holdout([np.nan, np.inf, *y[2:]], y, loss=OffBy(0.5))) == 2
    assert certify_holdout(1 - y, y).certificate.vacuous


def test_other_losses_use_the_kl_bound_on_their_mean():
    said, costs = X.argmax(axis=1), np.array([[0, 1, 0.5], [0.25, 0, 0.5], [1, 0.75, 0]])
    for result, mean in [
        (certify_holdout(said, Y, loss=CostMatrix(costs)), costs[Y, said].mean()),
        (
            certify_holdout(NAMES[said], NAMES[Y], loss=CostMatrix(costs), classes=NAMES[::-1]),
            costs[2 - Y, 2 - said].mean(),
        ),
        (certify_holdout(said * 5, Y * 5, loss=lambda p, t: abs(p - t) / 10), np.abs(said - Y).mean() / 2),
        (
            certify_holdout(X[:, 0], X[:, 1], loss=ClippedAbsolute(2)),
            np.minimum(abs(X[:, 0] - X[:, 1]) / 2, 1).mean(),
        ),
    ]:
        assert 0 <= result.bound - kl_upper(mean, np.log(20) / 600) < 1e-4


def test_groups_are_the_units_and_weigh_alike():
    groups = ["big"] * 91 + list("abcdefghi")
    result = certify_holdout([1] * 91 + [0] * 9, [0] * 100, groups=groups)
    assert result.bound == pytest.approx(kl_upper(0.1, np.log(20) / 10))


@pytest.mark.parametrize("classes", [None, [0, 1, 2, 3]])
def test_claims_per_class_hold_together_under_one_delta(classes):
    said = X.argmax(axis=1)
    claims = certify_holdout(said, Y, per_class=True, classes=classes).certificate.claims
    assert len(claims) == 1 + 2 * len(classes or "012")
    assert sum(claim.steps[0].delta for claim in claims) == Fraction(1, 20)
    for claim in claims[1:]:
        label, miss = int(claim.scope.label), claim.scope.rate == "miss"
        wrong = ((said == label) != miss)[(label == Y) == miss]
        expected = clopper_pearson(wrong.sum(), len(wrong), claim.steps[0].delta) if len(wrong) else 1
        assert claim.bound == expected


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (Y[:-1], Y, {}, "shape"),
        ([], [], {}, "no rows"),
        (Y, np.where(Y == 2, np.nan, Y), {}, "no value"),
        (X[:, 0], Y, {}, "not a label"),
        (NAMES[Y], Y, {}, "no label in common"),
        (X, Y + 1, {}, "class number"),
        (X, Y, {"classes": [0, 1]}, "2 classes"),
        (Y, Y, {"delta": 1.5}, "delta"),
        (Y, Y, {"loss": TopK(2)}, "score"),
        (Y, Y, {"loss": lambda p, t: p + 0.5}, r"\[0, 1\]"),
        (NAMES[Y], NAMES[Y], {"loss": OffBy(1)}, "numbers"),
        (Y, Y, {"groups": Y[1:]}, "groups"),
        (Y, Y, {"groups": np.arange(600) // 2, "per_class": True}, "combine"),
        (LogisticRegression(), (X, Y), {}, "NotFitted"),
        (lambda x: x, X, {}, "pair"),
        (lambda x: x - x.mean(axis=0), (X, Y), {}, "other rows"),
        (lambda x: np.random.default_rng().random(x.shape), (X, Y), {}, "randomness"),
        (nn.BatchNorm1d(3, track_running_stats=False), (X, Y), {}, "other rows"),
    ],
)
def test_bad_input_is_refused_with_its_cause(model, data, options, message):
    with pytest.raises(RiskcertError, match=message):
        certify_holdout(model, data, **options)


def test_it_saves_no_rows_and_verifies_against_the_model_or_its_predictions(tmp_path):
    out, groups = tmp_path / "out", np.arange(600) // 3
    result = certify_holdout(identity_module(), (X, Y), groups=groups)
    result.save(out)
    assert sum(file.stat().st_size for file in out.iterdir()) < 2500
    assert riskcert.load(out).bound == result.bound
    assert "recounted" in str(riskcert.verify(out, (X, Y, groups), identity_module()))
    assert "predictions are the model's" in str(riskcert.verify(out, (X, Y, groups)))
    for data in [
        (-X, Y, groups),
        (X, np.roll(Y, 1), groups),
        (X, Y, groups // 2),
        (X[::-1], Y[::-1], groups),
    ]:
        with pytest.raises(VerificationError, match="other data"):
            riskcert.verify(out, data)


def test_a_custom_loss_is_recounted_only_when_it_is_passed_again(tmp_path):
    def distance(said, true):
        return abs(said - true) / 2

    certify_holdout(X, Y, loss=distance).save(tmp_path / "out")
    assert "recounted" not in str(riskcert.verify(tmp_path / "out", (X, Y)))
    assert "recounted" in str(riskcert.verify(tmp_path / "out", (X, Y), loss=distance))
    with pytest.raises(VerificationError, match="counts"):
        riskcert.verify(tmp_path / "out", (X, Y), loss=lambda said, true: said != true)


@pytest.mark.parametrize("at", [0, 1, 2])
def test_a_lowered_count_fails_even_with_its_bound_redone(at, tmp_path):
    result = certify_holdout(X, Y, per_class=True)
    claims = result.certificate.claims
    (step,) = claims[at].steps
    claims[at] = make_claim([msgspec.structs.replace(step, errors=step.errors - 1)], scope=claims[at].scope)
    result.save(tmp_path / "out")
    with pytest.raises(VerificationError, match="counts"):
        riskcert.verify(tmp_path / "out", (X, Y))


def test_rows_that_riskcert_trained_a_network_on_are_refused():
    posterior = riskcert.fit(prior := riskcert.Gaussian(nn.Linear(3, 3), scale=0.5), (X, Y), seed=0)
    ensemble = riskcert.derandomize(posterior, prior, (X, Y), members=2, seed=0)
    for model in (ensemble, ensemble.predict, ensemble.members[0], nn.Sequential(ensemble.members[1])):
        with pytest.raises(RiskcertError, match="never"):
            certify_holdout(model, (X[200:300], Y[200:300]))
        assert certify_holdout(model, draw(1)).bound < 0.7


def test_rows_that_riskcert_fitted_an_estimator_on_are_refused():
    estimator = riskcert.CertifiedClassifier(estimator=LogisticRegression(), members=2, random_state=0)
    pipeline = make_pipeline(FunctionTransformer(np.negative), estimator).fit(-X, Y)
    for model, sign in ((estimator, 1), (estimator.predictor_, 1), (pipeline, -1)):
        for rows in (slice(None), slice(300, 200, -1)):
            with pytest.raises(RiskcertError, match="never"):
                certify_holdout(model, (sign * X[rows], Y[rows]))
        x, y = draw(1)
        assert certify_holdout(model, (sign * x, y)).bound < 0.5
