import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OutputCodeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler, scale
from sklearn.svm import SVC, LinearSVC

from riskcert.errors import RiskcertError
from riskcert.tables.fitting import kernel, trees
from riskcert.tables.fitting.task import Task, folds
from riskcert.tables.learners import fit_learners
from riskcert.tables.own_estimator import fit_own_estimator
from riskcert.tables.prior_rows import choose_prior_units
from riskcert.tables.schema import Schema
from riskcert.units import Units

pytestmark = pytest.mark.filterwarnings("error")

X = np.random.default_rng(0).normal(size=(700, 3))
RINGS = np.digitize(np.hypot(X[:, 0], X[:, 1]), [0.9, 1.5])
SIDES = (X[:, 0] > 0).astype(int)


def fit_scorer(frame, targets, classes, seed, estimator=None, groups=None):
    if estimator is not None:
        return fit_own_estimator(estimator, frame, targets, classes and np.arange(classes), seed)
    return fit_learners(Schema.fit(frame), frame, np.asarray(targets), classes, seed, groups)


def plain(scorer, frame):
    return scorer.blend @ scorer.scores(frame)


def test_the_blend_learns_and_scores_each_row_alone():
    before = np.random.get_state()
    scorer, held = fit_scorer(X[:300], RINGS[:300], 3, seed=1)
    np.testing.assert_equal(np.random.get_state(), before)
    scores, count = scorer.scores(X[300:]), len(scorer.names)
    assert (scores.shape, scores.dtype, held.scores.shape) == ((400, count, 3), np.float32, (300, count, 3))
    assert np.mean((scorer.blend @ scores).argmax(axis=1) != RINGS[300:]) < 0.08
    np.testing.assert_array_equal(scorer.scores(X[305:306]), scores[5:6])
    assert scorer.scores(X[:0]).shape == (0, count, 3)


def test_the_seed_fixes_the_result():
    first, second = (fit_scorer(X[:40], SIDES[:40], 2, seed=2**100)[0].scores(X) for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_regression_is_in_the_targets_units():
    targets = 1000 + 50 * X[:, 0] + 20 * np.abs(X[:, 1])
    scorer, _ = fit_scorer(X[:200], targets[:200], None, seed=0)
    assert scorer.blend.sum() == pytest.approx(1)
    assert np.abs(plain(scorer, X[200:])[:, 0] - targets[200:]).mean() < 3


def test_text():
    words = np.random.default_rng(0).choice(["red", "tall", "soft", "cold", "late", "kind"], (160, 5))
    notes = [" ".join([*row, ("good", "poor")[side]]) for row, side in zip(words, SIDES, strict=False)]
    frame = pd.DataFrame({"note": notes})
    scorer, _ = fit_scorer(frame[:100], SIDES[:100], 2, seed=0)
    np.testing.assert_array_equal(plain(scorer, frame[100:]).argmax(axis=1), SIDES[100:160])


@pytest.mark.parametrize(
    ("rows", "targets", "classes"),
    [
        (X[:10], [0, 0, 0, 0, 1, 1, 1, 1, 2, 4], 5),
        (X[:10], np.arange(10), 10),
        (X[:10], [0] * 9 + [1], 2),
        (X[:10], [0] * 10, 1),
        (np.ones((10, 2)), [0, 1] * 5, 2),
        (np.full((10, 2), np.nan), X[:10, 0], None),
        (X[:10], [3.0] * 10, None),
        (X[:2], [0, 1], 2),
        (X[:1], [1], 2),
    ],
)
def test_degenerate_tables(rows, targets, classes):
    scorer, held = fit_scorer(rows, targets, classes, seed=0)
    outputs = plain(scorer, rows)
    assert np.isfinite(outputs).all() and np.isfinite(held.scores).all()
    assert classes is None or set(outputs.argmax(axis=1)) <= set(targets)


def test_held_out_scores_never_saw_their_group():
    groups = np.repeat(np.arange(45), 4)
    noise = np.random.default_rng(1).integers(2, size=45)[groups]
    _, held = fit_scorer(X[groups], noise, 2, seed=0, groups=groups)
    assert np.mean(held.scores.argmax(axis=2) != noise[held.rows, None], axis=0).min() > 0.25


def test_a_large_table_has_one_split():
    ((train, held),) = folds(50_000, 2, None, np.random.default_rng(0))
    assert (len(train), len(held), len(np.union1d(train, held))) == (45_000, 5_000, 50_000)


def test_our_boosted_trees_predict_as_scikit_learns(monkeypatch):
    booster = HistGradientBoostingClassifier(max_iter=10, early_stopping=True)
    monkeypatch.setattr(trees, "HistGradientBoostingClassifier", lambda **_: booster)
    task = Task(Schema.fit(X).encode(X), RINGS, 3, 0)
    ours = trees.fit_boosted(task[:500], task[500:]).predict(task.features)
    np.testing.assert_allclose(ours, booster.decision_function(task.features.dense), atol=1e-5)


def test_a_kernel_in_patches(monkeypatch):
    monkeypatch.setattr(kernel, "_PATCH", 200)
    monkeypatch.setattr(kernel, "_PATCH_CORE", 100)
    task = Task(Schema.fit(X).encode(X), RINGS, 3, 0)
    model = kernel.fit_kernel(task[:500], task[:0], kernel.KernelSettings(2, 4.0, 0.03))
    assert len(model.centres) == 6
    assert np.mean(model.predict(task.features[500:]).argmax(axis=1) != RINGS[500:]) < 0.08


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(5),
        LinearSVC(),
        SVC(decision_function_shape="ovo"),
        OutputCodeClassifier(LinearSVC(), code_size=4),
        GridSearchCV(
            make_pipeline(StandardScaler(), LogisticRegression()), {"logisticregression__alpha": [1, 0.1]}
        ),
    ],
)
@pytest.mark.parametrize("labels", [2 * SIDES, np.digitize(X[:, 0], [-0.5, 0.5]) + 1])
def test_own_estimators_predict_as_themselves(estimator, labels):
    frame = pd.DataFrame(X, columns=list("abc"))
    before = np.random.get_state()
    scorer, held = fit_scorer(frame[:90], labels[:90], 4, seed=0, estimator=estimator)
    np.testing.assert_equal(np.random.get_state(), before)
    assert held.scores.shape == (90, 1, 4)
    np.testing.assert_array_equal(
        plain(scorer, frame[list("cab")]).argmax(axis=1), scorer.estimator.predict(frame)
    )


def test_a_fitted_estimator_starts_afresh():
    fitted = LinearRegression().fit(X, -X[:, 0])
    scorer, _ = fit_scorer(X[:20], X[:20, 0], None, seed=0, estimator=fitted)
    np.testing.assert_allclose(plain(scorer, X)[:, 0], X[:, 0], atol=1e-5)
    assert fitted.coef_[0] == pytest.approx(-1)


FROZEN = FrozenEstimator(LogisticRegression().fit(X, SIDES))
SCALER = StandardScaler().fit(X)


@pytest.mark.parametrize(
    "estimator",
    [
        FROZEN,
        make_pipeline(StandardScaler(), CalibratedClassifierCV(FROZEN)),
        GridSearchCV(make_pipeline(LogisticRegression()), {"logisticregression": [FROZEN]}),
        make_pipeline(FunctionTransformer(SCALER.transform), LogisticRegression()),
    ],
)
def test_a_fit_that_survives_cloning_is_refused(estimator):
    with pytest.raises(RiskcertError, match="stays fitted"):
        fit_scorer(X, SIDES, 2, seed=0, estimator=estimator)


def test_an_estimator_that_reads_its_batch_is_refused():
    with pytest.raises(RiskcertError, match="alone and in a batch"):
        fit_scorer(
            X, SIDES, 2, seed=0, estimator=make_pipeline(FunctionTransformer(scale), LogisticRegression())
        )


def test_the_priors_share_depends_only_on_its_own_rows():
    units = Units(len(X))
    count = choose_prior_units(X, RINGS, units, 0, 0.03)
    _, bound = units.split(0, count)
    rows, labels = X.astype(object), RINGS.copy()
    rows[bound], labels[bound] = "unreadable", 9
    assert 0.35 * len(X) <= count == choose_prior_units(rows, labels, units, 0, 0.03) <= 0.9 * len(X)


def test_the_priors_share_ignores_the_sizes_of_bound_groups():
    groups = np.arange(700) // 2
    count = choose_prior_units(X, RINGS, Units(700, groups), 0, 0.03)
    rows = np.concatenate([np.arange(700), np.repeat(Units(700, groups).split(0, count)[1], 500)])
    assert choose_prior_units(X[rows], RINGS[rows], Units(len(rows), groups[rows]), 0, 0.03) == count


def test_an_easy_table_keeps_most_rows_for_the_bound():
    assert choose_prior_units(SIDES[:, None], SIDES, Units(700), 0, 0.03) == 175
