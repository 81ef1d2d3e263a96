"""Labels of any type, as class indices. Two labels are the same if they are equal: 1, 1.0 and True."""

import numbers
import sys
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from riskcert.errors import RiskcertError
from riskcert.losses import NO_CLASS


def array_of(values: Any, what: str) -> np.ndarray:
    if "torch" in sys.modules and isinstance(values, sys.modules["torch"].Tensor):
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values  # NumPy has no bfloat16.
    try:
        array = np.asarray(values)
        # NumPy would spell a NaN or a number that stands among texts.
        return np.asarray(values, dtype=object) if array.dtype.kind == "U" else array
    except (TypeError, ValueError) as error:
        raise RiskcertError(f"{what} must be an array with one entry for each row.") from error


def column_of(values: Any, what: str) -> np.ndarray:
    array = array_of(values, what)
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise RiskcertError(f"{what} must hold one value for each row, but its shape is {array.shape}.")
    return array.reshape(-1)


def distinct(values: np.ndarray) -> list[Any]:
    """In order of appearance, as plain Python values, without the missing ones."""
    return [plain(value) for value in pd.factorize(values)[1]]


def plain(label: Any) -> Any:
    return label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label


class Labels:
    def __init__(self, values: Iterable[Any]) -> None:
        self.values = [plain(value) for value in values]
        self._index = {value: index for index, value in enumerate(self.values)}
        if len(self._index) < len(self.values):
            raise RiskcertError("A class is listed twice. List each once.")

    @classmethod
    def sorted_from(cls, columns: Sequence[np.ndarray]) -> Self:
        found = {label for column in columns for label in distinct(column)}
        return cls(sorted(found, key=lambda label: (0, label) if _is_number(label) else (1, str(label))))

    def __len__(self) -> int:
        return len(self.values)

    def indices(self, values: np.ndarray) -> np.ndarray:
        """`NO_CLASS` for a value that is missing or not listed."""
        codes, found = pd.factorize(values)
        return np.array([*(self._index.get(plain(value), NO_CLASS) for value in found), NO_CLASS])[codes]

    def take(self, indices: np.ndarray) -> np.ndarray:
        """None for `NO_CLASS`."""
        if (indices == NO_CLASS).any() or not all(map(_is_number, self.values)):
            return np.array([*self.values, None], dtype=object)[indices]
        return np.array(self.values)[indices]


def require_comparable(predictions: np.ndarray, targets: np.ndarray) -> None:
    """Refuse what would be wrong on every row only because of its form."""
    said, true = distinct(predictions), distinct(targets)
    if not said:
        raise RiskcertError("Every prediction is missing. Check the model, or the column.")
    known = set(true)
    strange = [label for label in said if label not in known]
    if 2 * len(fractions := list(filter(_is_fractional, strange))) > len(said):
        raise RiskcertError(
            f"The predictions hold {fractions[0]!r}, which is not a label. Turn "
            "probabilities into labels. For regression, pass --within or --clip, or a regression loss=."
        )
    if len(strange) == len(said) and (len(true) > 1 or type(said[0]) is not type(true[0])):
        raise RiskcertError(
            f"The predictions, such as {said[:3]}, have no label in common with the targets, such as "
            f"{true[:3]}. Write both alike."
        )


def _is_number(label: Any) -> bool:
    return isinstance(label, numbers.Real)


def _is_fractional(label: Any) -> bool:
    try:
        return bool(float(label) % 1 > 0)
    except TypeError, ValueError:
        return False
