"""A user's estimator as a skops file, loaded only if it is made of listed types."""

import io
import json
import sys
import zipfile
from collections.abc import Collection
from typing import Any

import skops.io

from riskcert.errors import RiskcertError
from riskcert.tables import limits
from riskcert.tables.estimator_audit import audit
from riskcert.tables.object_graph import reachable

# Each predicts in Python and NumPy, or is checked in estimator_audit.py.
_SCIKIT_LEARN = {
    "_loss": "HalfBinomialLoss HalfMultinomialLoss HalfSquaredError CyHalfBinomialLoss CyHalfMultinomialLoss "
    "CyHalfSquaredError IdentityLink LogitLink MultinomialLogit Interval",
    "calibration": "CalibratedClassifierCV _CalibratedClassifier _SigmoidCalibration",
    "compose": "ColumnTransformer make_column_selector",
    "decomposition": "PCA TruncatedSVD",
    "discriminant_analysis": "LinearDiscriminantAnalysis QuadraticDiscriminantAnalysis",
    "dummy": "DummyClassifier DummyRegressor",
    "ensemble": "ExtraTreesClassifier ExtraTreesRegressor RandomForestClassifier RandomForestRegressor "
    "HistGradientBoostingClassifier HistGradientBoostingRegressor TreePredictor _BinMapper "
    "AdaBoostClassifier StackingClassifier StackingRegressor VotingClassifier VotingRegressor",
    "feature_extraction": "CountVectorizer TfidfTransformer TfidfVectorizer",
    "feature_selection": "SelectKBest SelectPercentile VarianceThreshold chi2 f_classif f_regression",
    "impute": "MissingIndicator SimpleImputer",
    "linear_model": "ElasticNet Lasso LinearRegression LogisticRegression LogisticRegressionCV Ridge RidgeCV "
    "RidgeClassifier RidgeClassifierCV",
    "metrics": "_PassthroughScorer _Scorer accuracy_score balanced_accuracy_score f1_score log_loss "
    "roc_auc_score mean_absolute_error mean_squared_error r2_score",
    "model_selection": "GridSearchCV RandomizedSearchCV KFold StratifiedKFold",
    "naive_bayes": "BernoulliNB ComplementNB GaussianNB MultinomialNB",
    "neural_network": "AdamOptimizer MLPClassifier MLPRegressor",
    "pipeline": "FeatureUnion Pipeline",
    "preprocessing": "FunctionTransformer LabelBinarizer LabelEncoder MaxAbsScaler MinMaxScaler Normalizer "
    "OneHotEncoder OrdinalEncoder PowerTransformer QuantileTransformer RobustScaler StandardScaler "
    "TargetEncoder",
    "svm": "LinearSVC LinearSVR SVC SVR",
    "tree": "DecisionTreeClassifier DecisionTreeRegressor ExtraTreeClassifier ExtraTreeRegressor Tree",
    "utils": "Bunch check_array",
}
_PLAIN = {
    "builtins": "bool bytes dict float int list object set slice str tuple NoneType",
    "collections": "OrderedDict defaultdict",
    "functools": "partial",
    "_loss": "CyHalfBinomialLoss CyHalfMultinomialLoss CyHalfSquaredError",
    "scipy": "csr_array csr_matrix",
    "numpy": "ndarray MaskedArray dtype bool float32 float64 int8 int16 int32 int64 longlong uint8 uint32 "
    "uint64 str_ object_ number RandomState Generator log log1p sqrt",
}


def _is_allowed(name: str) -> bool:
    """Whether this dotted name of a type or function is on the fixed list."""
    module, _, last = name.rpartition(".")
    package, _, rest = module.partition(".")
    listed = (
        _SCIKIT_LEARN.get(rest.partition(".")[0], "") if package == "sklearn" else _PLAIN.get(package, "")
    )
    # Importing a module runs it, so a file may name only those that skops has already imported.
    return last in listed.split() and module in sys.modules


def dump_estimator(estimator: Any) -> bytes:
    try:
        content = skops.io.dumps(estimator, compression=zipfile.ZIP_DEFLATED, compresslevel=1)
    except TypeError as error:
        raise RiskcertError(f"{type(estimator).__name__} can't be saved without pickle: {error}") from error
    if any(name.endswith(".<lambda>") for name in _names_in(content)):
        raise RiskcertError("The estimator holds a lambda, which can't be saved. Use a named function.")
    return content


def load_estimator(content: bytes, trusted: Collection[str | type]) -> Any:
    vouched = {item if isinstance(item, str) else f"{item.__module__}.{item.__name__}" for item in trusted}
    try:
        names = _names_in(content)
        # skops also lists bound methods. It is asked second, as it unpacks the whole file.
        names.update(skops.io.get_untrusted_types(data=content))
        if unknown := sorted(name for name in names - vouched if not _is_allowed(name)):
            raise RiskcertError(
                f"The saved estimator uses {unknown}, which riskcert can't check. If you trust whoever made "
                "it, pass those names as `trusted`."
            )
        # Arrays need no leave, and with it a file could call their constructor on raw memory.
        estimator = skops.io.loads(content, trusted=sorted(names - {"numpy.ndarray"}))
        audit(estimator)
    except RiskcertError:
        raise
    except Exception as error:  # a stranger's file can make any step fail in any way
        raise RiskcertError(
            f"The saved estimator is damaged, or from another scikit-learn: {error!r}"
        ) from error
    return estimator


def _names_in(content: bytes) -> set[str]:
    """Every type and function that the file names, including the many that skops would trust."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        size = sum(member.file_size for member in archive.infolist())
        limits.require_at_most(size, limits.MAX_SCORER_BYTES, "bytes in an unpacked estimator")
        nodes = [
            node for node in reachable(json.loads(archive.read("schema.json"))) if isinstance(node, dict)
        ]
    return {
        f"{node['__module__']}.{node['__class__']}"
        for node in nodes
        if "__loader__" in node and node["__loader__"] != "JsonNode"
    }
