"""Where rows come from: arrays, which may be memory-mapped, or a map-style `Dataset`."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch

from riskcert.errors import RiskcertError

PLAIN = ""
"""The key of a model's one positional input. Any other key is a keyword argument."""

Arrays = dict[str, np.ndarray]

_TARGET_KEYS = ("labels", "label")
_BYTES_AT_ONCE = 2**23


class ArraySource:
    dataset: Any = None
    """The `TensorDataset` that the arrays came in, if any."""

    def __init__(self, inputs: Any, *, checked: bool = False) -> None:
        self.arrays = _named_arrays(inputs)
        lengths = {len(array) if array.ndim else 0 for array in self.arrays.values()}
        if len(lengths) != 1:
            raise RiskcertError(f"The inputs have different numbers of rows: {sorted(lengths)}.")
        (self.count,) = lengths
        if not self.count:
            raise RiskcertError("The data has no rows.")
        for start, piece in () if checked else self._pieces():
            _require_finite(piece, start)

    def read(self, index: np.ndarray) -> Arrays:
        # `take` is the quicker, but it first copies the whole of an array that isn't contiguous.
        return {
            key: array.take(index, axis=0) if array.flags.c_contiguous else np.ascontiguousarray(array[index])
            for key, array in self.arrays.items()
        }

    @cached_property
    def hashes(self) -> np.ndarray:
        return np.concatenate([_row_hashes(piece) for _, piece in self._pieces()])

    def require_unchanged(self) -> None:
        hashes = self.hashes
        if not all(np.array_equal(_row_hashes(p), hashes[at : at + _length(p)]) for at, p in self._pieces()):
            raise RiskcertError("The data was changed after it was first read. Start again from the data.")

    def _pieces(self) -> Iterator[tuple[int, Arrays]]:
        step = _rows_at_once(self.arrays)
        for start in range(0, self.count, step):
            yield start, {key: array[start : start + step] for key, array in self.arrays.items()}


class DatasetSource:
    """Reads every item once for its target and hash, then holds each later read to that hash."""

    def __init__(self, dataset: Any, *, labelled: bool = True) -> None:
        if isinstance(dataset, torch.utils.data.IterableDataset):
            raise RiskcertError("An IterableDataset can't be read by row. Use a map-style Dataset.")
        self.dataset, self.count = dataset, len(dataset)
        self._split = _split_item if labelled else _unlabelled_item
        if not self.count:
            raise RiskcertError("The data has no rows.")
        hashes, targets = [], []
        step = min(4096, _rows_at_once(self._items(np.arange(1))[0]))
        for start in range(0, self.count, step):
            arrays, piece = self._items(np.arange(start, min(start + step, self.count)))
            _require_finite(arrays, start)
            hashes.append(_row_hashes(arrays))
            targets.append(piece)
        self.hashes, self.targets = np.concatenate(hashes), np.concatenate(targets)
        self.read(np.arange(min(step, self.count, 64)))

    def read(self, index: np.ndarray) -> Arrays:
        arrays, targets = self._items(index)
        same = (_row_hashes(arrays) == self.hashes[index]).all(axis=1)
        if not (same.all() and np.array_equal(targets, self.targets[index], equal_nan=True)):
            raise RiskcertError(
                f"Row {index[same.argmin()]} of the Dataset changed between two reads. Remove its random "
                "augmentation; to augment the prior's training, pass augment= to self_certify."
            )
        return arrays

    def require_unchanged(self) -> None:
        """Every read checks this."""

    def _items(self, index: np.ndarray) -> tuple[Arrays, np.ndarray]:
        items = [self._split(self.dataset[int(row)]) for row in index]
        try:
            arrays = {key: np.stack([inputs[key] for inputs, _ in items]) for key in items[0][0]}
            return arrays, np.stack([target for _, target in items])
        except (ValueError, KeyError) as error:
            raise RiskcertError("The Dataset's items differ in shape. Pad them to one shape.") from error


def as_array(values: Any, what: str) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = values.float() if values.dtype == torch.bfloat16 else values
    try:
        array = np.asarray(values)
        # A table of numbers comes out as objects if it mixes them with booleans, or its types are nullable.
        if (
            array.dtype == object
            and hasattr(values, "columns")
            and all(t.kind in "biuf" for t in values.dtypes)
        ):
            array = values.to_numpy(np.float64, na_value=np.nan)
    except (ValueError, TypeError, RuntimeError) as error:
        raise RiskcertError(f"{what} must be a dense array whose rows all have one shape.") from error
    if array.dtype.kind not in "biuf":
        raise RiskcertError(
            f"{what} must be numbers, not {array.dtype}. For text labels or columns, use CertifiedClassifier."
        )
    return array.astype(array.dtype.newbyteorder("=") if array.itemsize <= 8 else np.float64, copy=False)


def _named_arrays(inputs: Any) -> Arrays:
    named = inputs if isinstance(inputs, Mapping) else {PLAIN: inputs}
    return {key: as_array(named[key], f"The input {key!r}" if key else "The inputs") for key in sorted(named)}


def _split_item(item: Any) -> tuple[Arrays, np.ndarray]:
    if isinstance(item, Mapping) and (key := next((k for k in _TARGET_KEYS if k in item), None)):
        item = {name: value for name, value in item.items() if name != key}, item[key]
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise RiskcertError("Each item of a Dataset must be a pair (x, y), or a dict with the key 'labels'.")
    return _named_arrays(item[0]), as_array(item[1], "The targets")


def _unlabelled_item(item: Any) -> tuple[Arrays, np.ndarray]:
    """An item's inputs, whether or not a label comes with them."""
    if isinstance(item, Mapping):
        item = {name: value for name, value in item.items() if name not in _TARGET_KEYS}
    elif isinstance(item, tuple | list) and len(item) in (1, 2) and not np.isscalar(item[0]):
        item = item[0]
    return _named_arrays(item), np.zeros(())


def _length(arrays: Arrays) -> int:
    return len(next(iter(arrays.values())))


def _rows_at_once(arrays: Arrays) -> int:
    return 1 + _BYTES_AT_ONCE // (1 + sum(4 * array[:1].size for array in arrays.values() if array.ndim))


def _require_finite(arrays: Arrays, start: int) -> None:
    for array in arrays.values():
        if not array.size:
            raise RiskcertError("The rows have no features.")
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            row = start + np.isfinite(array).reshape(len(array), -1).all(axis=1).argmin()
            raise RiskcertError(f"Row {row} of the inputs holds NaN or infinity. Fill or remove it.")


def _row_hashes(arrays: Arrays) -> np.ndarray:
    """SHA-256 of each row, as four words. Floats count as float32, so a cast doesn't disguise a row."""
    parts = [
        np.ascontiguousarray(array, "<i8" if array.dtype.kind == "i" else "<f4").reshape(len(array), -1)
        for array in arrays.values()
    ]
    rows = parts[0] if len(parts) == 1 else np.hstack([part.view(np.uint8) for part in parts])
    return np.frombuffer(b"".join([hashlib.sha256(row).digest() for row in rows]), "<u8").reshape(-1, 4)
