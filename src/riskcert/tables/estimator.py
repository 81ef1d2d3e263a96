"""The scikit-learn estimators."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from riskcert.arguments import Probability
from riskcert.certificate.records import Certificate
from riskcert.errors import RiskcertError
from riskcert.losses import CostMatrix
from riskcert.outputs import PathLike
from riskcert.tables.certify import certify_table
from riskcert.tables.costs import LabelledCosts
from riskcert.tables.labelled import LabelledTable
from riskcert.tables.outcome import TableLoss, sorted_labels


class _Certified(BaseEstimator):
    _regression: ClassVar[bool]

    def __init__(
        self,
        estimator: Any = None,
        *,
        loss: TableLoss = None,
        delta: Probability = 0.05,
        members: int = 32,
        prior_share: float | None = None,
        seed: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.estimator = estimator
        self.loss = loss
        self.delta = delta
        self.members = members
        self.prior_share = prior_share
        self.seed = seed
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train and certify. Rows that share a value in `groups` are dependent, and count as one."""
        with _as_refusal():
            features = self._validated(X, reset=True)
            if y is None:
                raise RiskcertError(
                    f"{type(self).__name__} requires y to be passed, but the target y is None."
                )
            targets = y if isinstance(y, pd.Series) else column_or_1d(np.asarray(y), warn=True)
            table = LabelledTable.of(features, targets, groups, regression=self._regression)
            self._note_targets(table.targets)
        settings = self.get_params(deep=False)
        state = settings.pop("random_state")
        if self.seed is None:
            settings["seed"] = (
                int(state.randint(2**31)) if isinstance(state, np.random.RandomState) else state
            )
        self.predictor_ = certify_table(table, **settings)
        return self

    @property
    def certificate_(self) -> Certificate:
        check_is_fitted(self, "predictor_")
        return self.predictor_.certificate

    def predict(self, X: Any, predictor: str | None = None) -> np.ndarray:
        """The answers of the certificate's first claim, or of the claim that `predictor` names."""
        features = self._to_predict(X)
        return self.predictor_.predict(features, predictor)

    def save(self, path: PathLike) -> None:
        """Write the folder that `riskcert.load`, `riskcert.verify` and the commands read."""
        check_is_fitted(self, "predictor_")
        self.predictor_.save(path)

    def _note_targets(self, targets: np.ndarray) -> None:
        """Only a classifier has anything to record."""

    def _to_predict(self, X: Any) -> Any:
        check_is_fitted(self, "predictor_")
        if isinstance(X, pd.DataFrame):  # matched by name, in any order
            return X
        with _as_refusal():
            return self._validated(X, reset=False)

    def _validated(self, X: Any, reset: bool) -> Any:
        as_it_is = isinstance(X, pd.DataFrame)
        return validate_data(
            self, X, reset=reset, skip_check_array=as_it_is, dtype=None, ensure_all_finite="allow-nan"
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "predictor_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.estimator is None:
            tags.input_tags.allow_nan = tags.input_tags.string = True
        elif isinstance(self.estimator, BaseEstimator):
            own = self.estimator.__sklearn_tags__().input_tags
            tags.input_tags.allow_nan, tags.input_tags.string = own.allow_nan, own.string
        return tags


class CertifiedClassifier(ClassifierMixin, _Certified):
    """A classifier with a proved bound on its true error, in `certificate_`.

    estimator: your own unfitted estimator, pipeline or search, in place of the default learners.
    loss: one of `riskcert.losses`, or `function(predicted, true)` of labels with values in [0, 1].
        A cost matrix follows the order of `classes_`. The default is the error rate.
    delta: the probability that any claim is wrong.
    members: the size of the ensemble.
    prior_share: the share of rows that train the learners. The default suits the table.
    per_class: also bound each class's misses and false alarms.
    seed: fixes every random choice. `random_state` stands in for it, for scikit-learn's tools.
    """

    _regression = False

    def __init__(
        self,
        estimator: Any = None,
        *,
        loss: TableLoss = None,
        delta: Probability = 0.05,
        members: int = 32,
        prior_share: float | None = None,
        per_class: bool = False,
        seed: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        super().__init__(
            estimator,
            loss=loss,
            delta=delta,
            members=members,
            prior_share=prior_share,
            seed=seed,
            random_state=random_state,
        )
        self.per_class = per_class

    def _note_targets(self, targets: np.ndarray) -> None:
        # The predictor knows only the prior's classes. Any others are listed here, and never predicted.
        self.classes_ = sorted_labels(targets)
        check_classification_targets(self.classes_.repeat(3))

    @available_if(lambda self: not isinstance(self.loss, CostMatrix | LabelledCosts))
    def predict_proba(self, X: Any) -> np.ndarray:
        """A probability for each of `classes_`. The certificate says nothing about their calibration."""
        features = self._to_predict(X)
        voting = (
            self.certificate_.claims[0].predictor == "vote"
        )  # a vote has no scores, so a member stands in
        scores = self.predictor_.scores(features, "single" if voting else None).astype(np.float64)
        shares = np.zeros((len(scores), len(self.classes_)))
        shares[:, self.predictor_.outcome.encode(self.classes_) >= 0] = softmax(scores, axis=1)
        return shares


class CertifiedRegressor(RegressorMixin, _Certified):
    """A regressor with a proved bound on its true loss, in `certificate_`.

    The arguments are `CertifiedClassifier`'s. `loss` is `OffBy(tolerance)`, `ClippedAbsolute(cap)` or
    `function(predicted, true)`. The default clips the absolute error at the standard deviation of the
    prior's targets.
    """

    _regression = True


@contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        yield
    except RiskcertError:
        raise
    except (TypeError, ValueError) as error:
        raise RiskcertError(str(error)) from error
