"""What work costs, in nominal seconds on two cores. It is counted, not timed, so plans don't vary."""

from typing import NamedTuple

import torch

from riskcert.neural.families.factor import Factor
from riskcert.neural.fast.kernels import separate_scales

MULTIPLY_ADD = 0.012e-9
VALUE = 0.4e-9
"""To write one value of a tensor."""
NORMAL = 2.5e-9
OPERATION = 8e-6
BATCHED_OPERATION = 40e-6
KERNEL = 400e-6


class Outputs(NamedTuple):
    covariance: float
    """Paid once for each input."""
    noise: float
    """Paid for each draw."""


class _Till:
    """Stands in for noise and for products on a batch of no draws, and adds up what one draw would cost."""

    def __init__(self, factor: Factor) -> None:
        self.total, self._mean = 0.0, factor.mean

    def normal(self) -> torch.Tensor:
        self.total += self._mean.numel() * (NORMAL + 2 * VALUE)
        return self._mean.new_empty(0, *self._mean.shape)

    def product(self, x: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
        self.total += x.shape[1:-1].numel() * matrix.numel() * MULTIPLY_ADD
        return x.new_empty(*x.shape[:-1], matrix.shape[1])


def drawn_weights(factor: Factor) -> float:
    till = _Till(factor)
    factor.offsets(till.normal, till.product)
    return till.total


def sampled_outputs(weight: Factor, tokens: int) -> Outputs | None:
    """Beyond the product with the mean. `None` if the outputs have no law that can be sampled directly."""
    outputs, inputs = len(weight.mean), weight.mean.shape[1:].numel()
    noise = tokens * outputs * (NORMAL + 2 * VALUE + tokens * MULTIPLY_ADD)
    if tokens > 1:
        gram = tokens * inputs * (2 * VALUE + 3 * tokens * MULTIPLY_ADD) + 4 * tokens**3 * MULTIPLY_ADD
        return None if separate_scales(weight) is None else Outputs(gram, noise)
    till = _Till(weight)
    if weight.output_variance(weight.mean.new_empty(0, 1, inputs), till.product) is None:
        return None
    return Outputs(till.total + (inputs + outputs) * 2 * VALUE, noise)
