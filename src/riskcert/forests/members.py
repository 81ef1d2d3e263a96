"""The two kinds of voter: trees, which are saved, and the caller's own predictors, which are not."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from scipy.sparse import csr_array, issparse
from sklearn.utils import check_array

from riskcert.errors import RiskcertError
from riskcert.fixed.files import number_columns
from riskcert.fixed.labels import Labels, require_comparable
from riskcert.fixed.models import pair_of, predictions_of
from riskcert.forests.trees import Tree
from riskcert.forests.voting import Evidence
from riskcert.tables.digest import table_digest
from riskcert.tables.source import TableFile
from riskcert.tables.targets import find_column, labels_of, spelt


class Layout(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The table that trees read, and the labels that they give."""

    width: int
    columns: list[str] | None
    target: str | None
    classes: list[str | int | float | bool]

    def features(self, x: Any) -> Any:
        """float32, as scikit-learn's trees read it. Named columns are matched by name."""
        if isinstance(x, TableFile):
            x = self._numbers(x.read())
        if self.columns is not None and isinstance(x, pd.DataFrame):
            x = x[[find_column(x, name) for name in self.columns]]
        try:
            x = check_array(
                x,
                "csr",
                dtype=np.float32,
                ensure_all_finite=issparse(x) or "allow-nan",
                accept_large_sparse=False,
            )
        except (TypeError, ValueError) as error:
            raise RiskcertError(
                f"The forest needs a table of numbers: {str(error).splitlines()[0]}"
            ) from error
        if x.shape[1] != self.width:
            raise RiskcertError(f"The forest reads {self.width} columns, but the rows have {x.shape[1]}.")
        return x

    def rows(self, data: Any) -> tuple[Any, np.ndarray]:
        """Features and class indices, from a pair or from a file."""
        if isinstance(data, TableFile):
            frame = data.read()
            target = find_column(frame, self.target or frame.columns[-1])
            x, y = self._numbers(frame.drop(columns=target)), labels_of(frame, target)
            classes = Labels(spelt(self.classes))
        else:
            (x, y), classes = pair_of(data), Labels(self.classes)
        return self.features(x), classes.indices(y)

    def _numbers(self, frame: pd.DataFrame) -> np.ndarray:
        names = [find_column(frame, name) for name in self.columns or frame.columns]
        return number_columns(frame, names)


@dataclass(frozen=True)
class TreeMembers:
    layout: Layout
    trees: Sequence[Tree]
    unseen: np.ndarray
    """(trees, rows): out-of-bag marks, packed into bits."""
    fingerprints: np.ndarray
    """Of the rows that the forest was fitted on, sorted."""

    def answers(self, x: Any, voters: np.ndarray) -> tuple[np.ndarray, Labels]:
        x = self.layout.features(x)
        trees = (self.trees[voter] for voter in voters)
        return np.stack([tree.nodes["label"][tree.compiled.apply(x)] for tree in trees]), Labels(
            self.layout.classes
        )

    def evidence(
        self, x: Any, targets: np.ndarray, inspect: Callable[[int, np.ndarray], None] | None = None
    ) -> Evidence:
        """`inspect` is shown each tree's number and the leaves that the rows reach."""
        answers = np.empty((len(self.trees), len(targets)), np.min_scalar_type(-len(self.layout.classes)))
        for number, tree in enumerate(self.trees):
            leaves = tree.compile().apply(x)
            if inspect:
                inspect(number, leaves)
            answers[number] = tree.nodes["label"][leaves]
        unseen = np.unpackbits(self.unseen, axis=1, count=len(targets)).view(bool)
        return Evidence(answers, targets, unseen, True, rows_digest(x, targets))


def rows_digest(x: Any, targets: np.ndarray) -> str:
    starts, cells = _cells(x)
    digest = hashlib.sha256()
    for numbers in (np.array(x.shape), starts, cells, targets):
        digest.update(numbers.astype("<i8").tobytes())
    return digest.hexdigest()


def row_fingerprints(x: Any) -> np.ndarray:
    starts, cells = _cells(x)
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(pd.util.hash_array(cells), dtype=np.uint64)])
    return np.diff(sums[starts])


def _cells(x: Any) -> tuple[np.ndarray, np.ndarray]:
    """Where each row starts, and each non-zero cell's column and bits: alike for dense and sparse tables."""
    table = csr_array(x, copy=True)
    table.sum_duplicates()
    table.eliminate_zeros()
    bits = np.nan_to_num(table.data, nan=np.inf).view(np.uint32)  # NaNs differ in their bits.
    return table.indptr, table.indices.astype(np.int64) << 32 | bits


@dataclass(frozen=True)
class OwnMembers:
    models: Sequence[Any]

    def answers(self, x: Any, voters: np.ndarray) -> tuple[np.ndarray, Labels]:
        return _indexed([predictions_of(self.models[voter], x) for voter in voters])

    def evidence(self, data: Any) -> Evidence:
        x, y = pair_of(data)
        predictions = [predictions_of(model, x, probe=True) for model in self.models]
        for own in predictions:
            require_comparable(own, y)
        answers, labels = _indexed(predictions)
        digest = hashlib.sha256(
            table_digest(pd.DataFrame({"target": y})).encode() + answers.astype("<i4").tobytes()
        )
        return Evidence(answers, labels.indices(y), np.ones(answers.shape, bool), False, digest.hexdigest())


def _indexed(predictions: Sequence[np.ndarray]) -> tuple[np.ndarray, Labels]:
    """Sorted, so that a tie between two labels ends alike whichever other labels a batch holds."""
    labels = Labels.sorted_from(predictions)
    return np.stack([labels.indices(own).astype(np.int32) for own in predictions]), labels
