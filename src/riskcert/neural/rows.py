"""Checked rows with their targets, their loss and their independent units."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from riskcert.certificate.issuing import commonest_class_error
from riskcert.certificate.records import DataRecord
from riskcert.errors import RiskcertError, VerificationError
from riskcert.losses import NO_CLASS, Loss, LossLike, as_loss
from riskcert.neural.sources import PLAIN, ArraySource, DatasetSource, as_array
from riskcert.units import Units

__all__ = ["PLAIN", "Batch", "Inputs", "Rows"]

Batch = dict[str, torch.Tensor]


class Inputs:
    """A view of some of a source's rows. Nothing is copied until a batch is read."""

    def __init__(self, source: ArraySource | DatasetSource, index: np.ndarray | None = None) -> None:
        self.source = source
        self.index = np.arange(source.count) if index is None else index
        self.kept: dict[Any, Any] = {}
        """What frozen layers made of these rows, so that they run once."""

    @staticmethod
    def to_predict(x: Any) -> Inputs:
        if isinstance(x, Inputs):
            return x
        is_dataset = isinstance(x, torch.utils.data.Dataset)
        return Inputs(DatasetSource(x, labelled=False) if is_dataset else ArraySource(x))

    def __len__(self) -> int:
        return len(self.index)

    def batch(self, index: Any, device: torch.device | None = None) -> Batch:
        arrays = self.source.read(self.index[index if isinstance(index, slice) else np.asarray(index)])
        return {key: torch.from_numpy(array).to(device) for key, array in arrays.items()}

    def batches(self, size: int, device: torch.device | None = None) -> Iterator[tuple[slice, Batch]]:
        for start in range(0, len(self), size):
            yield slice(start, start + size), self.batch(slice(start, start + size), device)

    def probe(self, count: int, device: torch.device | None = None) -> Batch:
        """Rows spread evenly, since files are often sorted."""
        return self.batch(np.linspace(0, len(self) - 1, min(count, len(self))).astype(int), device)

    def with_inputs(self, inputs: Any) -> Inputs:
        """The same rows, as other features. These may hold NaN, which counts as an error."""
        return Inputs(ArraySource(inputs, checked=True))

    @property
    def fingerprints(self) -> np.ndarray:
        return self.source.hashes[self.index, 0]


class Rows(Inputs):
    def __init__(self, inputs: Inputs, targets: np.ndarray, loss: Loss, units: Units) -> None:
        super().__init__(inputs.source, inputs.index)
        self.targets, self.loss, self.units = targets, loss, units

    @classmethod
    def of(cls, data: Any, loss: LossLike = None, groups: Any = None, *, unseen_labels: bool = False) -> Rows:
        """From a pair `(x, y)` or a map-style `Dataset`. `x` is an array, a tensor or a dict of them."""
        if isinstance(data, Rows):
            return data
        source: ArraySource | DatasetSource
        if getattr(type(data), "__getitem__", None) is _TENSOR_ITEM and len(data.tensors) == 2:
            source, targets = ArraySource(data.tensors[0]), as_array(data.tensors[1], "The targets")
            source.dataset = data
        elif _is_pair(data):
            source, targets = ArraySource(data[0]), as_array(data[1], "The targets")
        elif _is_dataset(data):
            source = DatasetSource(data)
            targets = source.targets
        else:
            raise RiskcertError(
                f"data must be a pair (x, y) or a map-style Dataset, not {type(data).__name__}."
            )
        loss = as_loss(loss)
        targets = _checked_targets(targets, source.count, loss, unseen_labels)
        return cls(Inputs(source), targets, loss, Units(source.count, groups))

    def subset(self, index: np.ndarray) -> Rows:
        inputs = Inputs(self.source, self.index[index])
        return Rows(inputs, self.targets[index], self.loss, self.units.subset(index))

    def with_inputs(self, inputs: Any) -> Rows:
        return Rows(super().with_inputs(inputs), self.targets, self.loss, self.units)

    def for_user(self, cast: Callable[[Batch], Batch]) -> Any:
        """A copy as `(x, y)` tensors, or a `Dataset` if that is how the rows came."""
        if isinstance(self.source, DatasetSource):
            return torch.utils.data.Subset(self.source.dataset, self.index.tolist())
        if self.source.dataset is not None:
            return torch.utils.data.TensorDataset(*self.source.dataset[torch.from_numpy(self.index)])
        batch = cast(self.batch(slice(None)))
        return batch.get(PLAIN, batch), torch.tensor(self.targets)

    def require_width(self, width: int) -> None:
        self.loss.check_width(width)
        if not self.loss.regression and self.targets.max() >= width:
            raise RiskcertError(
                f"A label is {self.targets.max()}, but the model gives {width} scores a row. "
                f"Labels must be from 0 to {width - 1}."
            )

    def digest(self) -> str:
        shapes = {key: tuple(value.shape[1:]) for key, value in self.batch(slice(1)).items()}
        digest = hashlib.sha256(repr(shapes).encode())
        digest.update(self.source.hashes[self.index].data)
        digest.update(self.targets.astype("<f8").data)
        return self.units.digest(digest.hexdigest())

    def certified_part(self, record: DataRecord) -> Rows:
        """The bound rows, if these are the rows that `record` describes."""
        if (len(self), self.units.count, self.digest()) != (record.rows, record.units, record.digest):
            groups = " Pass the groups too, as data=(x, y, groups)." if record.grouped else ""
            raise VerificationError(
                f"This is not the certified data: its digest differs ({len(self):,} rows here, "
                f"{record.rows:,} certified).{groups}"
            )
        if self.record(record.split_seed, record.prior_units) != record:
            raise VerificationError("What the certificate says of its split or classes doesn't fit the data.")
        return self.split(record.split_seed, record.prior_units)[1]

    def split(self, seed: int | None, prior_units: int) -> tuple[Rows, Rows]:
        """The prior's rows and the bound rows."""
        if seed is None:
            return self.subset(np.arange(0)), self
        prior, bound = self.units.split(seed, prior_units)
        return self.subset(prior), self.subset(bound)

    def record(self, split_seed: int | None = None, prior_units: int = 0) -> DataRecord:
        bound_targets = self.split(split_seed, prior_units)[1].targets
        return DataRecord(
            digest=self.digest(),
            rows=len(self),
            units=self.units.count,
            prior_units=prior_units,
            split_seed=split_seed,
            grouped=self.units.grouped,
            commonest_class_error=commonest_class_error(bound_targets, self.loss),
        )


def certified_rows(data: Any, loss: Loss, record: DataRecord) -> Rows:
    """The bound rows within the data given to a verifier: `(x, y)`, `(x, y, groups)` or a `Dataset`."""
    groups = None
    if isinstance(data, tuple) and len(data) == 3:
        data, groups = data[:2], data[2]
    elif _is_pair(data) and isinstance(data[0], torch.utils.data.Dataset):
        data, groups = data
    return Rows.of(data, loss, groups).certified_part(record)


_TENSOR_ITEM = torch.utils.data.TensorDataset.__getitem__
_NOT_DATASETS = (str, bytes, tuple, Mapping, np.ndarray, torch.Tensor)


def _is_pair(data: Any) -> bool:
    """`(x, y)`, and not a list of two labelled rows."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        return False
    last = data[1]
    is_row = isinstance(last, Mapping) or (
        isinstance(last, tuple) and len(last) == 2 and np.ndim(last[0]) > 0
    )
    return isinstance(data, tuple) or not is_row


def _is_dataset(data: Any) -> bool:
    indexed = hasattr(data, "__getitem__") and hasattr(data, "__len__")
    return indexed and not isinstance(data, _NOT_DATASETS) and not hasattr(data, "iloc")


def _checked_targets(targets: np.ndarray, rows: int, loss: Loss, unseen_labels: bool) -> np.ndarray:
    if targets.shape not in ((rows,), (rows, 1)):
        raise RiskcertError(
            f"There are {rows} rows, but the targets have shape {targets.shape}. Give one for each row."
        )
    targets = targets.reshape(rows)
    if not np.isfinite(targets).all():
        raise RiskcertError(f"The target of row {np.isfinite(targets).argmin()} is NaN or infinite.")
    if loss.regression:
        return targets.astype(np.float64)
    values = targets.astype(np.float64)
    wrong = (values != np.floor(values)) | (values < (NO_CLASS if unseen_labels else 0)) | (values >= 2**31)
    if wrong.any():
        raise RiskcertError(
            f"The label of row {wrong.argmax()} is {targets[wrong.argmax()]}. Labels must be whole numbers "
            "from 0. For regression, pass a regression loss from riskcert.losses."
        )
    return targets.astype(np.int64)
