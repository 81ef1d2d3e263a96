"""A stand-in for a random parameter that is never drawn. It knows if anything reads it."""

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from riskcert.neural.families.factor import Factor


class Sealed(torch.Tensor):
    """It has no storage, so every read of its values, from Python or not, ends in `__torch_dispatch__`."""

    factor: Factor
    centre: torch.Tensor
    spoilt: bool
    """The pass needed the real weights, so its scores must be thrown away."""
    _claimed: bool

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls: type["Sealed"], factor: Factor, centre: torch.Tensor) -> "Sealed":
        made = torch.Tensor._make_wrapper_subclass(
            cls, centre.shape, dtype=centre.dtype, device=centre.device
        )
        made.factor, made.centre, made.spoilt, made._claimed = factor, centre, False, False
        return made

    def claim(self) -> torch.Tensor:
        """The centre, for a shortcut that adds the noise itself. A second would add other noise."""
        self.spoilt |= self._claimed
        self._claimed = True
        return self.centre

    def expose(self) -> torch.Tensor:
        """The centre lets the pass go on, and find the other parameters that need real weights."""
        self.spoilt = True
        return self.centre

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = tree_map_only(Sealed, Sealed.expose, (args, kwargs or {}))
        return func(*args, **kwargs)
