import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from riskcert.errors import RiskcertError
from riskcert.tables.learners import fit_learners
from riskcert.tables.own_estimator import fit_own_estimator
from riskcert.tables.schema import Schema
from riskcert.tables.scorer_files import ARRAYS, ESTIMATOR, MANIFEST, dump_scorer, load_scorer

X = np.random.default_rng(0).normal(size=(200, 2))
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "town": pd.Categorical(["Bonn", "Ulm"] * 100)})
NUMBERS = FRAME[["a", "b"]]
LABELS = (X[:, 0] > 0) + np.arange(200) % 2


@pytest.fixture(scope="module")
def scorer():
    return fit_learners(Schema.fit(FRAME), FRAME, LABELS, 3, seed=0)[0]


def own(estimator, frame=NUMBERS):
    return fit_own_estimator(estimator, frame, LABELS, np.arange(3), seed=0)[0]


def test_the_default_loads_exactly(scorer):
    files = dump_scorer(scorer)
    loaded = load_scorer(files)
    assert set(files) == {MANIFEST, ARRAYS}
    np.testing.assert_array_equal(loaded.scores(FRAME), scorer.scores(FRAME))
    np.testing.assert_array_equal(loaded.blend, scorer.blend)
    assert dump_scorer(loaded) == files


def test_every_array_is_checked(scorer):
    files = dump_scorer(scorer)
    arrays = safetensors.numpy.load(files[ARRAYS])
    for name in (name for name in arrays if name.split(".")[1] == "0" and arrays[name].size):
        wrong = np.full_like(arrays[name], 10**6 if arrays[name].dtype == np.int32 else np.nan)
        for array in (wrong, arrays[name][None], arrays[name].astype(np.int8)):
            with pytest.raises(RiskcertError, match="damaged"):
                load_scorer({**files, ARRAYS: safetensors.numpy.save({**arrays, name: array})})


def test_a_tree_with_a_loop_is_refused(scorer):
    files = dump_scorer(scorer)
    arrays = safetensors.numpy.load(files[ARRAYS])
    name = min(name for name in arrays if name.endswith(".children"))
    arrays[name] = np.zeros_like(arrays[name])
    with pytest.raises(RiskcertError, match="loop"):
        load_scorer({**files, ARRAYS: safetensors.numpy.save(arrays)})


@pytest.mark.parametrize(
    ("edit", "message"),
    [({"format": 2}, "format 2"), ({"classes": 10**9}, "damaged"), ({"classes": 2}, "damaged")],
)
def test_an_edited_manifest_is_refused(scorer, edit, message):
    files = dump_scorer(scorer)
    with pytest.raises(RiskcertError, match=message):
        load_scorer({**files, MANIFEST: json.dumps(json.loads(files[MANIFEST]) | edit).encode()})


def test_missing_and_truncated_files_are_refused(scorer):
    for files in map(dump_scorer, (scorer, own(LogisticRegression()))):
        for name, content in files.items():
            with pytest.raises(RiskcertError, match="damaged"):
                load_scorer({**files, name: content[:-9]})
            with pytest.raises(RiskcertError, match="lacks"):
                load_scorer({other: files[other] for other in files if other != name})


ENCODER = make_column_transformer(
    (make_pipeline(SimpleImputer(), StandardScaler()), ["a", "b"]), (OneHotEncoder(), ["town"])
)


@pytest.mark.parametrize(
    "estimator",
    [
        HistGradientBoostingClassifier(max_iter=3),
        make_pipeline(ENCODER, RandomForestClassifier(3)),
        ExtraTreesClassifier(3, categorical_features=["town"]),
        make_pipeline(ENCODER, GridSearchCV(SVC(), {"C": [1, 2]}, cv=2)),
        make_pipeline(make_column_transformer((TfidfVectorizer(), "town"), sparse_threshold=1), SVC()),
    ],
)
def test_own_estimators_load_exactly(estimator):
    scorer = own(estimator, FRAME)
    files = dump_scorer(scorer)
    assert set(files) == {MANIFEST, ESTIMATOR}
    np.testing.assert_array_equal(load_scorer(files).scores(FRAME), scorer.scores(FRAME))


def test_other_types_need_trust():
    scorer = own(KNeighborsClassifier(algorithm="brute"))
    with pytest.raises(RiskcertError, match=r"KNeighborsClassifier.*trusted"):
        load_scorer(dump_scorer(scorer))
    loaded = load_scorer(dump_scorer(scorer), trusted=[KNeighborsClassifier])
    np.testing.assert_array_equal(loaded.scores(FRAME), scorer.scores(FRAME))


@pytest.mark.parametrize(
    ("estimator", "indices"),
    [
        (RandomForestClassifier(2), lambda model: model.estimators_[1].tree_.children_left),
        (RandomForestClassifier(2), lambda model: model.estimators_[1].tree_.feature),
        (HistGradientBoostingClassifier(max_iter=2), lambda model: model._predictors[1][0].nodes["right"]),
        (
            HistGradientBoostingClassifier(max_iter=2),
            lambda model: model._predictors[1][0].nodes["feature_idx"],
        ),
        (SVC(), lambda model: model._n_support),
    ],
)
def test_an_index_out_of_range_is_refused(estimator, indices):
    scorer = own(estimator)
    indices(scorer.estimator)[0] = 10**6
    with pytest.raises(RiskcertError, match="unsafe"):
        load_scorer(dump_scorer(scorer))


def test_a_bare_tree_is_refused():
    scorer = own(RandomForestClassifier(1))
    bare = make_pipeline(scorer.estimator.estimators_[0].tree_)
    with pytest.raises(RiskcertError, match="unsafe"):
        load_scorer(dump_scorer(replace(scorer, estimator=bare)))
