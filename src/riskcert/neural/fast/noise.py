"""Standard normals in bulk, with whole tails: PyTorch's own float32 normals stop at 5.77σ."""

import math

import numpy as np
import torch

TAIL = 2.0**-11
"""The chance that a value comes from the tails, which are drawn in float64."""

_AT_ONCE = 2**15
_FEW = 4096


class Noise:
    def __init__(self, rng: np.random.Generator, device: torch.device) -> None:
        self.rng, self.device = rng, device
        self._bits = np.random.SFC64(rng.integers(2**63, size=4))  # The quickest of NumPy's generators.
        if device.type != "cpu":
            self._generator = torch.Generator(device).manual_seed(int(rng.integers(2**63)))

    def __call__(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        count = math.prod(shape)
        if self.device.type != "cpu":
            bits = torch.randint(-(2**31), 2**31, (count,), generator=self._generator, device=self.device)
            values = _body(bits.to(dtype))
        elif count < _FEW or dtype != torch.float32 or not torch.backends.mkl.is_available():
            # Only MKL's inverse error function beats NumPy's ziggurat.
            return torch.from_numpy(self.rng.standard_normal(shape)).to(dtype)
        else:
            values = torch.empty(count, dtype=dtype)
            # NumPy alone fills it: between PyTorch's calls, idle threads spin and slow the generator.
            for piece in np.split(values.numpy(), range(_AT_ONCE, count, _AT_ONCE)):
                piece[:] = self._bits.random_raw((len(piece) + 1) // 2).view(np.int32)[: len(piece)]
            _body(values)
        self._mix_in_tails(values)
        return values.view(shape)

    def _mix_in_tails(self, values: torch.Tensor) -> None:
        count = self.rng.binomial(len(values), TAIL)
        places = self.rng.choice(len(values), count, replace=False, shuffle=False)
        lower = torch.special.ndtri(torch.from_numpy((1 - self.rng.random(count)) * (TAIL / 2)))
        signs = torch.from_numpy(self.rng.integers(2, size=count) * 2 - 1)
        values[torch.from_numpy(places).to(self.device)] = (lower * signs).to(self.device, values.dtype)


def _body(bits: torch.Tensor) -> torch.Tensor:
    """From uniform 32-bit integers to normals without their tails, in place."""
    return bits.mul_((1 - TAIL) / 2**31).erfinv_().mul_(math.sqrt(2))
