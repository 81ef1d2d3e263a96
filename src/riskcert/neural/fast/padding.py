"""Text is mostly padding. Where the model is seen to ignore it, each row is sampled at its own length."""

from typing import Any

import numpy as np
import torch

from riskcert.neural.fast.placed import Placed
from riskcert.neural.fast.sampler import NetworkSampler
from riskcert.neural.rows import Batch, Inputs, Rows
from riskcert.sampling.sampler import Sampler
from riskcert.units import Units

MASK = "attention_mask"

_LENGTHS = np.ceil(8 * 2 ** (np.arange(60) / 3)).astype(int)
_PROBE_ROWS = 3
_ROUNDING = 1e-4


class _Cut(Rows):
    def __init__(self, rows: Rows, index: np.ndarray, length: int) -> None:
        inputs = Inputs(rows.source, rows.index[index])
        super().__init__(inputs, rows.targets[index], rows.loss, Units(len(index)))
        self.length = length

    def batch(self, index: Any, device: torch.device | None = None) -> Batch:
        return {
            key: value[:, : self.length].contiguous() for key, value in super().batch(index, device).items()
        }


class _ByLength:
    """A sampler for each length that the rows are cut to. Blocks mix lengths, so they are left whole."""

    def __init__(self, whole: NetworkSampler, lengths: np.ndarray, parts: dict[int, np.ndarray]) -> None:
        self.units, self.levels, self.least_draws = whole.units, whole.levels, whole.least_draws
        self.block_losses, self.centre_losses = whole.block_losses, whole.centre_losses
        self._lengths = lengths
        self._parts = {
            length: (index, NetworkSampler(whole.placed, _Cut(whole.rows, index, length)))
            for length, index in parts.items()
        }
        row, pair, *_ = sum(np.array(part.costs) * len(index) for index, part in self._parts.values())  # type: ignore[misc]
        self.costs = whole.costs._replace(row=float(row) / len(lengths), pair=float(pair) / len(lengths))

    def pair_losses(self, rows: np.ndarray, visits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        losses = np.empty(visits.sum(), np.int64)
        for length, (index, part) in self._parts.items():
            here = self._lengths[rows] == length
            if here.any():
                within = np.searchsorted(index, rows[here])
                losses[np.repeat(here, visits)] = part.pair_losses(within, visits[here], rng)
        return losses


def without_padding(whole: NetworkSampler) -> Sampler:
    shapes = {key: value.shape for key, value in whole.rows.batch(slice(1)).items()}
    if whole.drawn is None or len(shapes.get(MASK, ())) != 2 or len(set(shapes.values())) > 1:
        return whole
    width = shapes[MASK][1]
    # A row that is all padding keeps its width.
    padding = [(batch[MASK] != 0).flip(1).byte().argmax(1) for _, batch in whole.rows.batches(4096)]
    lengths = np.minimum(_LENGTHS[np.searchsorted(_LENGTHS, width - torch.cat(padding).numpy())], width)
    parts = {int(length): np.flatnonzero(lengths == length) for length in np.unique(lengths)}
    probes = {length: whole.rows.subset(index) for length, index in parts.items() if length < width}
    with whole.placed.running():
        ignored = all(_ignores_padding(whole.placed, rows, length) for length, rows in probes.items())
    return _ByLength(whole, lengths, parts) if probes and ignored else whole


def _ignores_padding(placed: Placed, rows: Rows, length: int) -> bool:
    """Other tokens past `length` must change no bit of the scores, and a cut there only their rounding."""

    def scores(change: Any) -> torch.Tensor:
        batch = rows.probe(_PROBE_ROWS, placed.device)
        return placed.network.run(
            placed.trial_weights, {key: change(key, value) for key, value in batch.items()}
        )

    def refilled(key: str, value: torch.Tensor) -> torch.Tensor:
        if key != MASK:
            value[:, length:] = value[:, :1]
        return value

    plain = scores(lambda key, value: value)
    try:
        cut = scores(lambda key, value: value[:, :length].contiguous())
        return plain.equal(scores(refilled)) and bool(
            (cut - plain).abs().max() <= _ROUNDING * plain.abs().max()
        )
    except Exception:
        return False
