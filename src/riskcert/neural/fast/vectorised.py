"""Many hypotheses in one pass: the unmodified model runs on one row, under `vmap` over rows and draws.

`vmap` lets no noise reach Python. So whether a pass is thrown away and run again, because rows took different
branches or a parameter needed real weights, never depends on what was drawn.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from riskcert.neural.families.factor import Factor
from riskcert.neural.fast.kernels import Normals, product
from riskcert.neural.fast.levels import Levels, RowsDisagree
from riskcert.neural.fast.sealed import Sealed
from riskcert.neural.fast.shortcuts import Shortcuts
from riskcert.neural.network import Network, Weights
from riskcert.neural.rows import Batch


@dataclass
class Vectorised:
    network: Network
    factors: Mapping[str, Factor]
    centres: Weights
    noise: Normals
    drawn: set[str]
    """The parameters that get real weights. It grows when a shortcut turns out not to apply."""
    spread: bool
    """Give each draw its own copy of the row, for models that add noisy values to it in place."""

    def scores(self, read: Callable[[np.ndarray], Batch], rows: np.ndarray, repeats: int) -> torch.Tensor:
        """`(rows, repeats, classes)`, each under a hypothesis of its own."""
        while True:
            sealed = {n: Sealed(f, self.centres[n]) for n, f in self.factors.items() if n not in self.drawn}
            try:
                scores = self._run(read(rows), repeats, sealed)
            except RowsDisagree as disagreement:
                ways = disagreement.ways
                break
            except Exception:
                if not any(weight.spoilt for weight in sealed.values()):
                    raise
            if not (spoilt := {name for name, weight in sealed.items() if weight.spoilt}):
                return scores
            self.drawn |= spoilt
        parts = [self.scores(read, rows[ways == way], repeats) for way in range(ways.max() + 1)]
        return torch.cat(parts)[np.argsort(np.argsort(ways, kind="stable"))]

    def _run(self, batch: Batch, repeats: int, sealed: Weights) -> torch.Tensor:
        first = next(iter(batch.values()))
        draws = (len(first), repeats)

        def normals(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
            return self.noise((*draws, *shape), dtype)

        def one_draw(row: Batch, row_mark: torch.Tensor, drawn: Weights, mark: torch.Tensor) -> torch.Tensor:
            row = {key: value[None] for key, value in row.items()}
            with Shortcuts(Levels(row_mark, mark), normals, drawn.values()):
                return self.network.run({**sealed, **drawn}, row)[0]

        drawn = {}
        for name in sorted(self.drawn):
            centre = self.centres[name]
            normal = functools.partial(normals, centre.shape, centre.dtype)
            drawn[name] = self.factors[name].offsets(normal, product).add_(centre)
        if self.spread:
            batch = {key: value[:, None].repeat_interleave(repeats, 1) for key, value in batch.items()}
        one_row = torch.vmap(one_draw, (0 if self.spread else None, None, 0, 0))
        marks = torch.empty(draws, device=first.device)
        with sdpa_kernel(SDPBackend.MATH):  # The fused kernels have no rule for vmap.
            return torch.vmap(one_row)(batch, marks[:, 0], drawn, marks)
