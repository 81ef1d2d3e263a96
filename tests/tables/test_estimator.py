import pickle
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta, norm
from sklearn.base import clone
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import riskcert
from riskcert import CertifiedClassifier, CertifiedRegressor, RiskcertError, VerificationError
from riskcert.losses import CostMatrix, OffBy, TopK
from riskcert.pipeline import trained
from riskcert.streams import shuffled

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 2))
NOISE = RNG.normal(size=600)
SIDES = np.where(X[:, 0] + 0.3 * NOISE > 0, "right", "left")
BANDS = np.array(["low", "mid", "high"])[np.digitize(X[:, 0] + 0.3 * NOISE, [-0.5, 0.5])]
QUICK = {"members": 4, "seed": 1, "prior_share": 0.5}
PRIOR, BOUND = np.split(shuffled(600, 1), 2)


@pytest.fixture(autouse=True)
def hurried_head(monkeypatch):
    """Little training and sampling loosen the randomised claims, and make a hundred fits affordable."""
    monkeypatch.setattr(trained, "train", partial(trained.train, epochs=1))
    monkeypatch.setattr(trained, "Run", SimpleNamespace(of=partial(trained.Run.of, draws=200)))


def certified(y=SIDES, x=X, groups=None, estimator=None, **settings):
    return CertifiedClassifier(estimator or LogisticRegression(), **QUICK | settings).fit(x, y, groups)


def holdout_loss(model):
    step = model.certificate_.claim("holdout").steps[0]
    return step.errors / step.m / step.levels


@parametrize_with_checks(
    [CertifiedClassifier(GaussianNB(), members=2), CertifiedRegressor(LinearRegression(), members=2)]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_messy_frame_with_the_default_learners(tmp_path):
    frame = pd.DataFrame(
        {
            "size": np.where(np.arange(600) % 9, X[:, 0], np.nan),
            "town": pd.Categorical(np.where(X[:, 1] > 0, "Ulm", "Bonn")),
            "id": np.arange(600),
        }
    )
    labels = pd.Series(np.where((X[:, 0] > 0) & (X[:, 1] > 0), "yes", "no"), name="bought")
    model = CertifiedClassifier(members=4, seed=0).fit(frame, labels)
    certificate = model.certificate_
    assert {claim.predictor for claim in certificate.claims} >= {"holdout", "ensemble", "single", "vote"}
    assert certificate.bound == min(certificate.claim(name).bound for name in ("holdout", "single", "vote"))
    assert certificate.bound < 0.1
    assert any("earlier step" in line for line in certificate.assumed)
    new = pd.DataFrame({"id": 0, "town": ["Ulm", "Bonn", "Oslo"], "size": [2, 2, -2], "other": 1})
    assert list(model.predict(new)) == ["yes", "no", "no"]
    model.save(tmp_path / "out")
    np.testing.assert_array_equal(riskcert.load(tmp_path / "out").predict(frame), model.predict(frame))
    frame.assign(bought=labels).to_csv(tmp_path / "t.csv", index=False)
    for data in ((frame, labels), frame.assign(bought=labels), tmp_path / "t.csv"):
        assert any("split was replayed" in line for line in riskcert.verify(tmp_path / "out", data).checked)
    with pytest.raises(VerificationError, match="other data"):
        riskcert.verify(tmp_path / "out", (frame, labels[::-1]))


def test_the_holdout_claim_is_the_binomial_interval_of_a_model_fitted_on_the_priors_rows():
    model, own = certified(), LogisticRegression().fit(X[PRIOR], SIDES[PRIOR])
    np.testing.assert_array_equal(model.predict(X, "holdout"), own.predict(X))
    claim, errors = model.certificate_.claim("holdout"), (own.predict(X[BOUND]) != SIDES[BOUND]).sum()
    assert claim.bound == pytest.approx(beta.ppf(1 - float(claim.steps[0].delta), errors + 1, 300 - errors))


def test_nothing_is_fitted_on_the_bound_rows():
    x, y = pd.DataFrame(X[:60], columns=["a", "b"]).assign(town="Ulm"), SIDES[:60].astype(object)
    bound = shuffled(60, 1)[30:]
    other_x, other_y = x.copy(), y.copy()
    other_x.loc[bound, ["a", "town"]], other_y[bound] = (1e6, "Bonn"), "a new label"
    first, second = (CertifiedClassifier(**QUICK).fit(*data) for data in ((x, y), (other_x, other_y)))
    for name in ("scorer.json", "scorer.safetensors", "table.json"):
        assert first.predictor_.files()[name] == second.predictor_.files()[name]
    assert all(claim.bound == 1 for claim in second.certificate_.claims), "an unseen label is an error"


@pytest.mark.parametrize(
    "estimator", [DecisionTreeClassifier(), make_pipeline(SelectKBest(k=20), LogisticRegression())]
)
def test_random_labels_certify_nothing_even_if_the_estimator_memorised_them(estimator):
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(200, 200)), np.sort(rng.integers(2, size=200))
    model = certified(y, x, estimator=estimator.fit(x, y), delta=0.01)
    assert min(claim.bound for claim in model.certificate_.claims) >= 0.5


def test_its_own_rows_are_refused_as_a_holdout():
    model = certified(SIDES[:400], X[:400])
    assert riskcert.certify_holdout(model, (X[400:], SIDES[400:])).bound < 0.2
    with pytest.raises(RiskcertError, match="trained on 100 of these 300"):
        riskcert.certify_holdout(model, (X[300:], SIDES[300:]))


def test_groups_are_the_unit(tmp_path):
    groups = np.repeat(np.arange(100), 6)
    x, y = X[groups], (NOISE > 0)[groups]
    model = certified(y, x, groups, DecisionTreeClassifier(), delta=0.01)
    assert model.certificate_.data.m == 50
    assert model.certificate_.bound >= 0.5
    assert "group" in str(model.certificate_)
    model.save(tmp_path / "out")
    riskcert.verify(tmp_path / "out", (x, y, groups))
    with pytest.raises(RiskcertError, match="groups"):
        riskcert.verify(tmp_path / "out", (x, y))


def test_bounds_per_class_count_that_class():
    model = certified(BANDS, per_class=True)
    true, said = BANDS[BOUND], model.predict(X[BOUND])
    claims = [claim for claim in model.certificate_.claims if claim.scope]
    assert len({(claim.scope.rate, claim.scope.label) for claim in claims}) == 6
    for claim in claims:
        own, miss = true == claim.scope.label, claim.scope.rate == "miss"
        wrong = (said[own] != claim.scope.label) if miss else (said[~own] == claim.scope.label)
        assert (claim.steps[0].errors, claim.steps[0].m) == (wrong.sum(), len(wrong))


def test_costs_follow_the_sorted_labels_and_steer_the_predictions():
    model = certified(loss=CostMatrix([[0, 0.0625], [1, 0]]))
    said, true = model.predict(X[BOUND], "holdout"), SIDES[BOUND]
    costs = np.where(said == true, 0, np.where(true == "left", 0.0625, 1))
    assert holdout_loss(model) == pytest.approx(costs.mean())
    assert np.mean(said == "right") > np.mean(true == "right") + 0.1


def test_top_k():
    model = certified(BANDS, loss=TopK(2))
    best = model.predictor_.predict_top(X[BOUND], 2, "holdout")
    assert holdout_loss(model) == np.mean((best != BANDS[BOUND, None]).all(axis=1))


def test_a_users_loss_sees_labels(tmp_path):
    def loss(said, true):
        return (said == "left") & (true == "right")

    model = certified(loss=loss)
    assert holdout_loss(model) == loss(model.predict(X[BOUND], "holdout"), SIDES[BOUND]).mean() > 0
    model.save(tmp_path / "out")
    riskcert.verify(tmp_path / "out", (X, SIDES), loss=loss)
    with pytest.raises(RiskcertError, match=r"\[0, 1\]"):
        certified(loss=lambda said, true: 2.0 * (said != true))


def test_regression():
    y = 1000 + 50 * X[:, 0] + 5 * NOISE
    model = CertifiedRegressor(LinearRegression(), loss=OffBy(10), **QUICK).fit(X, y)
    assert holdout_loss(model) == np.mean(np.abs(model.predict(X[BOUND], "holdout") - y[BOUND]) > 10)
    assert 2 * norm.cdf(-2) < model.certificate_.bound < model.certificate_.claim("ensemble").bound < 0.15
    default = clone(model).set_params(loss=None).fit(X, y)
    assert default.certificate_.loss.settings["cap"] == round(y[PRIOR].std())


def test_an_estimators_settings_may_name_the_labels():
    model = certified(estimator=LogisticRegression(class_weight={"right": 100, "left": 1}))
    assert np.mean(model.predict(X, "holdout") == "right") > 0.65


def test_a_file_reaches_an_own_estimator_in_the_fitted_types(tmp_path):
    frame = pd.DataFrame(X, columns=["a", "b"])
    frame[["b", "a"]].to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    model = certified(x=frame)
    np.testing.assert_array_equal(model.predictor_.predict(tmp_path / "t.csv"), model.predict(frame))


def test_a_prior_that_saw_one_class_always_answers_it():
    y = np.zeros(600, int)
    y[BOUND[:3]] = 1
    model = CertifiedClassifier(**QUICK, per_class=True).fit(X, y)
    assert not model.predict(X).any() and holdout_loss(model) == 0.01
    assert model.predict_proba(X[:1]).tolist() == [[1, 0]]


def test_the_seed_is_recorded_and_fixes_the_result():
    first = certified(seed=None)
    second = pickle.loads(pickle.dumps(certified(seed=first.certificate_.data.split_seed)))
    assert first.certificate_ == second.certificate_


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prior_share": 0}, "data-free"),
        ({"prior_share": 1}, "below 1"),
        ({"delta": 1.5}, "delta"),
        ({"members": 0}, "members"),
        ({"y": SIDES[:-1]}, "one for each"),
        ({"y": np.where(np.arange(600) == 7, None, SIDES)}, "Row 8 has no target"),
        ({"y": ["a"] * 600}, "one class"),
        ({"y": X[:, 0]}, "continuous"),
        ({"loss": OffBy(1)}, "CertifiedRegressor"),
        ({"loss": TopK(2)}, "at least 3 classes"),
        ({"loss": CostMatrix(np.eye(3))}, "3 classes"),
        ({"per_class": True, "groups": np.arange(600)}, "don't combine"),
        ({"estimator": LinearRegression(), "y": SIDES == "left"}, "classifier"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(RiskcertError, match=message):
        certified(**settings)
