"""A stand-in for a random parameter that is never drawn. It knows if anything reads it."""

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from riskcert.neural.families.factor import Factor
from riskcert.neural.trace import reads_only_metadata, tensors_in

_CASTS = {torch.Tensor.to, torch.Tensor.float, torch.Tensor.type_as, torch.Tensor.contiguous}


class Sealed(torch.Tensor):
    """It has no storage, so no code can mistake the mean for a draw."""

    factor: Factor
    centre: torch.Tensor
    spoilt: bool
    """The pass needed the real weights, so its scores must be thrown away."""
    _claimed: bool

    @staticmethod
    def __new__(cls: type[Sealed], factor: Factor, centre: torch.Tensor) -> Sealed:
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
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        read = [(t, t.spoilt) for t in tensors_in((args, kwargs)) if isinstance(t, Sealed)]
        result = cls.__torch_dispatch__(func, types, args, kwargs)
        unchanged = func in _CASTS and isinstance(args[0], Sealed) and result is args[0].centre
        if unchanged or reads_only_metadata(func, result):
            for weight, spoilt in read:
                weight.spoilt = spoilt
        return args[0] if unchanged else result

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """Reads that bypass Python, such as a C++ extension's, end here too."""
        args, kwargs = tree_map_only(Sealed, Sealed.expose, (args, kwargs or {}))
        return func(*args, **kwargs)
