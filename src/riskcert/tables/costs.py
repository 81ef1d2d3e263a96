"""A cost matrix keyed by label, so that nobody has to know the order of the classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from riskcert.errors import RiskcertError
from riskcert.losses import CostMatrix
from riskcert.outputs import PathLike
from riskcert.tables.reading import ReadOptions, labels_of, numbers_of, read_table
from riskcert.tables.targets import spelt


@dataclass(frozen=True)
class LabelledCosts:
    """`matrix.costs[true][predicted]`, with rows and columns both in the order of `labels`."""

    labels: tuple[str, ...]
    matrix: CostMatrix

    @classmethod
    def read(cls, path: PathLike) -> Self:
        """A table with true labels in its first column, and one more column for each predicted label."""
        table = read_table(path, ReadOptions(header_row=1))
        try:
            first, *others = table.columns
            true, predicted = list(labels_of(table, first)), spelt(others)
            if len(set(true)) < len(true) or sorted(true) != sorted(predicted):
                raise RiskcertError(
                    "Name each class once in the first column (true) and once in the header (predicted). "
                    f"They hold {true[:20]} and {predicted[:20]}."
                )
            columns = [numbers_of(table, others[predicted.index(label)]) for label in true]
            return cls(tuple(true), CostMatrix(np.column_stack(columns)))
        except RiskcertError as error:
            raise RiskcertError(f"{path}: {error}") from error

    def for_classes(self, labels: Sequence[object] | np.ndarray) -> CostMatrix:
        """The costs among these classes, in their order."""
        names = spelt(labels)
        if absent := [name for name in names if name not in self.labels]:
            raise RiskcertError(
                f"The cost matrix lacks the classes {absent[:20]}. Add a row and a column for each."
            )
        order = [self.labels.index(name) for name in names]
        return CostMatrix(np.asarray(self.matrix.costs)[np.ix_(order, order)])
