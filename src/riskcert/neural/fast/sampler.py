"""A distribution over a model's weights, with its rows, as step 1 needs them."""

import copy
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from riskcert.neural.checks import scores_agree
from riskcert.neural.fast.kernels import Normals
from riskcert.neural.fast.noise import Noise
from riskcert.neural.fast.placed import Placed
from riskcert.neural.fast.reference import reference_scores
from riskcert.neural.fast.vectorised import Vectorised
from riskcert.neural.fast.workload import workload
from riskcert.neural.rows import Batch, Rows
from riskcert.neural.trace import Trace

_PROBE_ROWS = 8
_SCORED_AT_ONCE = 4096


class NetworkSampler:
    """Takes the fast path if, without noise, that gives the model's own scores. Otherwise the reference."""

    def __init__(self, placed: Placed, rows: Rows, least_draws: int = 1) -> None:
        self.placed, self.rows, self.least_draws = placed, copy.copy(rows), least_draws
        self.rows.kept = {}  # A worker has no use for these.
        self.units, self.levels = rows.units, rows.loss.levels
        with placed.running():
            trace = Trace(placed.network, placed.trial_weights, self._read(np.arange(1)))
            for self.spread in (False, True):
                self.drawn = self._probe()
                if self.drawn is not None:
                    break
            self.workload = workload(
                trace, placed.factors, self.drawn, self.spread, placed.device.type != "cpu"
            )
        self.costs = self.workload.costs

    def pair_losses(self, rows: np.ndarray, visits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.drawn is None:
            return self.block_losses(np.repeat(rows, visits)[:, None], rng)[:, 0]
        losses = np.empty(visits.sum(), np.int64)
        with self.placed.running():
            noise = Noise(rng, self.placed.device)
            for which, starts, counts in self._batches(visits):
                places = np.arange(counts[0])
                wanted = places < counts[:, None]
                scored = self._losses(self.scores(rows[which], counts[0], noise), rows[which, None])
                losses[(starts[:, None] + places)[wanted]] = scored[wanted]
        return losses

    def block_losses(self, blocks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        step = max(1, _SCORED_AT_ONCE // blocks.shape[1])
        with self.placed.running():
            noise = Noise(rng, self.placed.device)
            pieces = [blocks[start : start + step] for start in range(0, len(blocks), step)]
            return np.concatenate([self._losses(self._reference(piece, noise), piece) for piece in pieces])

    def centre_losses(self, rows: np.ndarray) -> np.ndarray:
        means = {name: factor.mean for name, factor in self.placed.factors.items()}
        pieces = np.array_split(rows, -(-len(rows) // self.workload.rows_at_once))
        with self.placed.running():
            scores = torch.cat([self.placed.network.run(means, self._read(piece)) for piece in pieces])
        return self._losses(scores[:, None], rows[:, None])[:, 0]

    def scores(self, rows: np.ndarray, repeats: int, noise: Normals) -> torch.Tensor:
        """`(rows, repeats, classes)`, each under a hypothesis of its own."""
        if self.drawn is not None:
            try:
                return self._vectorised(noise).scores(self._read, rows, int(repeats))
            except Exception:
                # These rows may take a branch that the probe's didn't, and that vmap can't run. But to
                # replace draws that fail by their own values would bias the count.
                if self._runs_without_noise(rows, int(repeats)):
                    raise
        return self._reference(np.repeat(rows, repeats)[:, None], noise).view(len(rows), repeats, -1)

    def _probe(self) -> set[str] | None:
        """The parameters that need real weights, or `None` if the fast path doesn't serve this model."""
        network, factors, centres = self.placed.network, self.placed.factors, self.placed.trial_weights
        if any(map(_may_drop_padding_unseen, network.module.modules())):
            return None
        rows = np.linspace(0, len(self.rows) - 1, _PROBE_ROWS).astype(int)
        expected = network.run(centres, self._read(rows))
        fast = Vectorised(network, factors, centres, self._silence, set(), self.spread)
        try:
            fast.scores(self._read, rows[:1], 2)  # Some faults need two draws to show, and some two rows.
            step = max(2, 2**23 // (1 + sum(centres[name].numel() for name in fast.drawn)))
            found = torch.cat(
                [fast.scores(self._read, rows[at : at + step], 1) for at in range(0, len(rows), step)]
            )
        except Exception:
            return None
        finally:
            network.run({}, self._read(rows[:1]))  # A recurrent layer holds on to the last weights it saw.
        return fast.drawn if scores_agree(found[:, 0], expected, expected) else None

    def _vectorised(self, noise: Normals) -> Vectorised:
        network, factors = self.placed.network, self.placed.factors
        means = {name: factor.mean for name, factor in factors.items()}
        return Vectorised(network, factors, means, noise, set(self.drawn or ()), self.spread)

    def _runs_without_noise(self, rows: np.ndarray, repeats: int) -> bool:
        try:
            self._vectorised(self._silence).scores(self._read, rows, repeats)
        except Exception:
            return False
        return True

    def _reference(self, blocks: np.ndarray, noise: Normals) -> torch.Tensor:
        return reference_scores(
            self.placed.network, self.placed.factors, noise, self._read, blocks, self.workload.rows_at_once
        )

    def _batches(self, visits: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Rows with about as many visits go together, most first: which, where their losses go, how many."""
        _, rows_at_once, draws_at_once, repeats_at_once, spare_draws = self.workload
        pieces = -(-visits // repeats_at_once)
        which = np.repeat(np.arange(len(visits)), pieces)
        counts = np.full(len(which), repeats_at_once)
        counts[np.cumsum(pieces) - 1] = visits - (pieces - 1) * repeats_at_once
        starts, order = np.cumsum(counts) - counts, np.argsort(-counts, kind="stable")
        while len(order):
            top = counts[order[0]]
            surplus = np.cumsum(top - counts[order[: min(rows_at_once, draws_at_once // top)]])
            taken, order = np.split(order, [np.searchsorted(surplus, spare_draws, "right")])
            yield which[taken], starts[taken], counts[taken]

    def _losses(self, scores: torch.Tensor, rows: np.ndarray) -> np.ndarray:
        targets = np.broadcast_to(self.rows.targets[rows], scores.shape[:2])
        losses = self.rows.loss.of_scores(scores.flatten(0, 1).cpu().numpy(), targets.reshape(-1))
        return losses.reshape(targets.shape)

    def _read(self, rows: np.ndarray) -> Batch:
        return self.rows.batch(rows, self.placed.device)

    def _silence(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.zeros(shape, dtype=dtype, device=self.placed.device)


def _may_drop_padding_unseen(module: nn.Module) -> bool:
    """Only its fused path gives zeros at padded places. With `mask_check`, `vmap` fails there anyway."""
    return isinstance(module, nn.TransformerEncoder) and module.use_nested_tensor and not module.mask_check
