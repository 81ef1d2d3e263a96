"""Run fixed weights over many rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from riskcert.neural.devices import full_precision
from riskcert.neural.network import Network, Weights
from riskcert.neural.rows import Inputs
from riskcert.neural.trace import rows_at_once


class Scorer:
    def __init__(self, network: Network, inputs: Inputs, device: torch.device) -> None:
        self.network, self.inputs, self.device = network.to(device), inputs, device
        self.size = rows_at_once(self.network, inputs, device)

    def scores(self, weights: Weights, index: np.ndarray | None = None) -> np.ndarray:
        """For the rows listed, which must be at least one, or for all."""
        index = np.arange(len(self.inputs)) if index is None else index
        weights = {name: value.to(self.device) for name, value in weights.items()}
        with full_precision(self.device):
            parts = [
                self.network.run(weights, self.inputs.batch(part, self.device)).cpu()
                for part in np.array_split(index, -(-len(index) // self.size))
            ]
        return torch.cat(parts).numpy()


def like_input(values: np.ndarray, x: Any) -> Any:
    """Tensors in, a tensor out."""
    first = next(iter(x.values())) if isinstance(x, Mapping) else x
    return torch.from_numpy(values).to(first.device) if isinstance(first, torch.Tensor) else values
