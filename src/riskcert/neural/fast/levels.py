"""Inside two nested `vmap`s, rows outside and their draws inside: ways to reach the whole batch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from riskcert.errors import RiskcertError


class RowsDisagree(BaseException):
    """The model branches, and rows go different ways. It is no `Exception`, so that models let it pass."""

    def __init__(self, ways: torch.Tensor) -> None:
        self.ways = ways.cpu().numpy()


class Levels(NamedTuple):
    """Two scalars, batched as their names say. They make `vmap` call the rules below."""

    row: torch.Tensor
    draw: torch.Tensor

    def on_all_draws(self, kernel: Callable[..., torch.Tensor], *tensors: torch.Tensor) -> torch.Tensor:
        """`kernel` gets the tensors with the two batch axes in front, and returns one with both."""
        return _OnAllDraws.apply(kernel, self.draw, *tensors)

    def agreed(self, value: torch.Tensor) -> torch.Tensor:
        """A value that Python may branch on: it depends on no noise, and is the same for all the rows."""
        return _Agreed.apply(self.row, value)


class _OnAllDraws(torch.autograd.Function):
    @staticmethod
    def forward(kernel: Callable[..., torch.Tensor], draw: torch.Tensor, *tensors: torch.Tensor) -> Any:
        return kernel(*tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        """Nothing is differentiated."""

    @staticmethod
    def vmap(info: Any, in_dims: Any, kernel: Any, *tensors: torch.Tensor) -> Any:
        if in_dims[1] is None:
            raise RiskcertError("The model has a vmap of its own, along which the weights are shared.")
        moved = [
            t[None] if at is None else t.movedim(at, 0) for t, at in zip(tensors, in_dims[1:], strict=True)
        ]
        return _OnAllDraws.apply(kernel, *moved), 0


class _Agreed(torch.autograd.Function):
    @staticmethod
    def forward(row: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        return value.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        """Nothing is differentiated."""

    @staticmethod
    def vmap(info: Any, in_dims: Any, row: torch.Tensor, value: torch.Tensor) -> Any:
        if in_dims[0] is None:
            raise RiskcertError("The model branches on a value that depends on its random weights.")
        if in_dims[1] is None:
            return value.clone(), None
        values, ways = value.movedim(in_dims[1], 0).unique(dim=0, return_inverse=True)
        if len(values) > 1:
            raise RowsDisagree(ways)
        return values[0], None
