import itertools
import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.sparse import csr_array
from scipy.special import rel_entr
from scipy.stats import beta
from sklearn.ensemble import (
    BaggingClassifier,
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import riskcert
from riskcert import RiskcertError
from riskcert.forests import voting

RULES = ["committee", "first-order", "plurality", "tandem"]


def tree_labels(forest, x):
    """Each tree's answers, from scikit-learn itself."""
    columns = getattr(forest, "estimators_features_", [slice(None)] * len(forest.estimators_))
    answers = [tree.predict(x[:, own]) for tree, own in zip(forest.estimators_, columns, strict=True)]
    return forest.classes_[np.array(answers, int)]


def slow_vote(labels, weights):
    tallies = [Counter() for _ in labels.T]
    for own, weight in zip(labels, weights, strict=True):
        for tally, label in zip(tallies, own, strict=True):
            tally[label] += weight
    return np.array([max(sorted(tally), key=tally.get) for tally in tallies])


def out_of_bag(forest, rows):
    return np.array([~np.isin(np.arange(rows), bag) for bag in forest.estimators_samples_])


def kl_inverse(q, c):
    return brentq(lambda p: rel_entr(q, p) + rel_entr(1 - q, 1 - p) - c, q, 1 - 1e-12, xtol=1e-14)


def reference_bound(rule, forest, x, y, weights):
    labels, unseen, n = tree_labels(forest, x), out_of_bag(forest, len(y)), len(weights)
    wrong, kl = labels != y, rel_entr(weights, 1 / n).sum()
    if rule == "committee":
        rows, k = unseen[weights > 0].all(axis=0), np.count_nonzero(weights)
        errors, j = (slow_vote(labels, weights) != y)[rows].sum(), min(k, n - k + 1)
        return beta.isf(0.05 / (2 * j * (j + 1) * math.comb(n, k)), errors + 1, rows.sum() - errors)
    if rule == "first-order":
        m = unseen.sum(axis=1).min()
        rate = sum(weights[i] * wrong[i, unseen[i]].mean() for i in range(n))
        return 2 * kl_inverse(rate, (kl + math.log(2 * m**0.5 / 0.05)) / m)
    rate, m = 0, len(y)
    for i, j in itertools.product(range(n), repeat=2):
        rows = unseen[i] & unseen[j]
        loss = (wrong[i] & wrong[j]) * np.where((labels[i] == labels[j]) | (rule == "tandem"), 1, 0.5)
        rate, m = rate + weights[i] * weights[j] * loss[rows].mean(), min(m, rows.sum())
    return 4 * kl_inverse(rate, (2 * kl + math.log(2 * m**0.5 / 0.05)) / m)


@pytest.mark.parametrize("rule", RULES)
def test_the_bound_is_the_formula_for_the_vote_that_predict_runs(rule, table):
    x, y = table
    forest = RandomForestClassifier(8, max_samples=0.3, min_samples_leaf=3, random_state=0).fit(x, y)
    result = riskcert.certify_forest(forest, table, rule=rule)
    assert result.bound == pytest.approx(reference_bound(rule, forest, x, y, result.weights), rel=1e-6)
    assert np.array_equal(result.predict(x), slow_vote(tree_labels(forest, x), result.weights))
    if rule != "committee":
        others = [np.full(8, 1 / 8), *np.random.default_rng(0).dirichlet(np.ones(8), 5)]
        assert result.bound <= min(reference_bound(rule, forest, x, y, weights) for weights in others)


def test_by_default_the_rules_share_delta_and_the_lowest_is_shipped(forest, table):
    result = riskcert.certify_forest(forest, table, delta=0.04)
    assert sorted(result.bounds) == RULES and result.bound == min(result.bounds.values())
    for rule in RULES:
        alone = riskcert.certify_forest(forest, table, delta=0.01, rule=rule)
        assert result.bounds[rule] == alone.bound
        assert np.array_equal(result.predict(table[0], rule), alone.predict(table[0]))
    assert "the best member out of 12" in str(result)


@pytest.mark.parametrize(
    "forest",
    [
        ExtraTreesClassifier(6, bootstrap=True, max_leaf_nodes=20),
        RandomForestClassifier(6, ccp_alpha=0.005, criterion="entropy", max_samples=200),
        RandomForestClassifier(1),
        BaggingClassifier(n_estimators=6, max_features=3, bootstrap_features=True),
    ],
    ids=["extra", "pruned", "one", "bagging"],
)
def test_other_bagged_trees_vote_as_scikit_learn_runs_them(forest, table):
    x, y = table
    result = riskcert.certify_forest(forest.set_params(random_state=0).fit(x, y), table, rule="tandem")
    # Values on a threshold, and their neighbours, show any change in rounding.
    edges = forest.estimators_[0].tree_.threshold
    edges = edges[np.isfinite(edges)].astype(np.float32)
    new = np.vstack(
        [x, *(np.tile(e[:, None], 4) for e in (edges, np.nextafter(edges, 9), np.nextafter(edges, -9)))]
    )
    assert np.array_equal(result.predict(new), slow_vote(tree_labels(forest, new), result.weights))


def test_a_tree_is_the_same_whatever_its_out_of_bag_rows_hold(table):
    """What the proof assumes of scikit-learn."""
    x, y = table
    for forest in (
        RandomForestClassifier(1, random_state=1),
        BaggingClassifier(n_estimators=1, random_state=1),
    ):
        before = tree_labels(forest.fit(x, y), x)
        (unseen,) = out_of_bag(forest, len(y))
        forest.fit(np.where(unseen[:, None], -3 * x, x), np.where(unseen, "new", y))
        assert np.array_equal(tree_labels(forest, x), before)


def test_named_columns_are_matched_and_sparse_rows_are_read(table):
    x, y = np.nan_to_num(table[0]), table[1]
    frame = pd.DataFrame(x, columns=list("abcd"))
    named = riskcert.certify_forest(RandomForestClassifier(5, random_state=0).fit(frame, y), (frame, y))
    assert np.array_equal(named.predict(frame[list("dcba")]), named.predict(csr_array(x)))
    sparse = RandomForestClassifier(5, random_state=0).fit(csr_array(x), y)
    assert riskcert.certify_forest(sparse, (csr_array(x), y)).certificate.data == named.certificate.data
    for bad, message in [
        (frame[list("abc")], "no column 'd'"),
        (x[:, :3], "reads 4"),
        (x + np.inf, "infinity"),
    ]:
        with pytest.raises(RiskcertError, match=message):
            named.predict(bad)


def test_random_labels_certify_at_no_less_than_a_half():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(600, 5)), rng.integers(2, size=600)
    forest = RandomForestClassifier(40, random_state=0).fit(x, y)
    assert forest.score(x, y) > 0.99
    assert riskcert.certify_forest(forest, (x, y)).bound >= 0.5


class Balanced(RandomForestClassifier):
    pass


@pytest.mark.parametrize(
    ("forest", "message"),
    [
        (RandomForestClassifier(3, bootstrap=False), "bootstrap=False"),
        (ExtraTreesClassifier(3), "bootstrap=False"),
        (RandomForestClassifier(3, class_weight="balanced"), "class_weight"),
        (RandomForestClassifier(3, class_weight="balanced_subsample"), "class_weight"),
        (RandomForestClassifier(3, warm_start=True, bootstrap=False), "(?s)bootstrap.*warm_start"),
        (RandomForestClassifier(3, monotonic_cst=[1, 0]), "monotonic_cst"),
        (BaggingClassifier(DecisionTreeClassifier(class_weight="balanced"), 3), "class_weight"),
        (BaggingClassifier(GaussianNB(), 3), "GaussianNB"),
        (BaggingClassifier(make_pipeline(DecisionTreeClassifier()), 3), "Pipeline"),
        (GradientBoostingClassifier(n_estimators=2), "GradientBoosting"),
        (RandomForestRegressor(2), "RandomForestRegressor"),
        (Balanced(3), "Balanced"),
    ],
)
def test_forests_without_valid_out_of_bag_rows_are_refused(forest, message):
    x, y = np.random.default_rng(0).normal(size=(200, 2)), np.arange(200) % 2
    with pytest.raises(RiskcertError, match=message):
        riskcert.certify_forest(forest.fit(x, y), (x, y))


@pytest.mark.parametrize(
    "forest",
    [
        RandomForestClassifier(3, categorical_features=[0]),
        ExtraTreesClassifier(3, bootstrap=True, categorical_features=[0]),
        BaggingClassifier(DecisionTreeClassifier(categorical_features=[0]), 3),
    ],
)
def test_splits_by_category_are_refused(forest):
    x = np.random.default_rng(0).integers(6, size=(200, 2))
    y = x[:, 0] % 2
    with pytest.raises(RiskcertError, match="categorical_features"):
        riskcert.certify_forest(forest.fit(x, y), (x, y))


def test_weights_unfitted_forests_and_empty_sets_are_refused(table):
    x, y = table
    for forest in (RandomForestClassifier(3), BaggingClassifier(n_estimators=3)):
        with pytest.raises(RiskcertError, match="not fitted"):
            riskcert.certify_forest(forest, table)
        with pytest.raises(RiskcertError, match="sample_weight"):
            riskcert.certify_forest(forest.fit(x, y, sample_weight=1.0 + (y == "low")), table)
    for rows, message in [(3, "has no out-of-bag rows"), (14, "in common")]:
        forest = RandomForestClassifier(40, random_state=0).fit(x[:rows], y[:rows])
        with pytest.raises(RiskcertError, match=message):
            riskcert.certify_forest(forest, (x[:rows], y[:rows]))


def test_a_warm_start_that_was_switched_off_again_is_caught_by_the_replay(table):
    x, y = table
    forest = RandomForestClassifier(3, warm_start=True, random_state=0).fit(x[::-1], y[::-1])
    forest.set_params(n_estimators=6).fit(x, y).set_params(warm_start=False)
    with pytest.raises(RiskcertError, match="other data"):
        riskcert.certify_forest(forest, table)


def test_any_data_but_the_fitted_rows_is_refused(forest, table):
    x, y = table
    one_label = np.where(np.arange(len(y)) == 5, "low" if y[5] != "low" else "top", y)
    by_label = np.argsort(y, kind="stable")
    for data in [
        (x[::-1], y[::-1]),
        (x[by_label], y[by_label]),
        (x, one_label),
        (x + 0.1, y),
        (x[:-1], y[:-1]),
        (x, y[:-1]),
        (x, np.char.upper(y)),
        x,
    ]:
        with pytest.raises(RiskcertError):
            riskcert.certify_forest(forest, data)


@pytest.mark.parametrize("options", [{"delta": 0}, {"delta": 1}, {"delta": math.nan}, {"rule": "best"}])
def test_bad_options_are_refused(options, forest, table):
    with pytest.raises(RiskcertError, match=next(iter(options))):
        riskcert.certify_forest(forest, table, **options)


def test_its_own_rows_are_refused_as_unseen_also_in_part_and_once_saved(folder, table):
    x, y = table
    loaded = riskcert.load(folder)
    for rows in (slice(None), slice(300, 100, -1)):
        with pytest.raises(RiskcertError, match="never"):
            riskcert.certify_holdout(loaded, (x[rows], y[rows]))
    with pytest.raises(RiskcertError, match="never"):
        riskcert.certify_vote([loaded.predict], table)
    assert riskcert.certify_holdout(loaded, (x + 1e-3, y)).bound < 0.5


def test_the_counts_dont_depend_on_the_size_of_a_block(forest, table, monkeypatch):
    whole = riskcert.certify_forest(forest, table)
    labels = whole.predict(table[0], "tandem")
    monkeypatch.setattr(voting, "_BLOCK_CELLS", 1000)
    assert riskcert.certify_forest(forest, table).certificate == whole.certificate
    assert np.array_equal(whole.predict(table[0], "tandem"), labels)
