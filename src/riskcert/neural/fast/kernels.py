"""A layer's outputs under a fresh draw of its weights, for many draws at once.

Tensors here start with two axes: rows, then each row's draws. What doesn't vary along one has length 1
there, so work that comes before any noise is done once for a row.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F

from riskcert.neural.families.factor import Elementwise, Factor

Normals = Callable[[tuple[int, ...], torch.dtype], torch.Tensor]
"""Gives standard normals of a shape for each draw of each row."""

# With AVX-512, oneDNN multiplies up to three times as fast as MKL, which leaves those units idle on AMD.
ONEDNN_PRODUCTS = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"

_ONEDNN_LEAST_WORK = 2**23
_SAFE_VARIANCES = (1e-30, 1e30)


class Window(NamedTuple):
    """How a convolution moves over its input. Each field has one number for each spatial axis."""

    size: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]

    @property
    def pads(self) -> list[int]:
        return [pad for pad in reversed(self.padding) for _ in range(2)]

    def positions(self, lengths: Sequence[int]) -> list[int]:
        return [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in zip(lengths, *self, strict=True)]

    def patches(self, x: torch.Tensor) -> torch.Tensor:
        """From `(..., channels, *lengths)` to `(..., *positions, channels × size)`."""
        axes = len(self.size)
        # Gathering is much quicker than copying a view with such short strides. Place 0 is the padding.
        places = torch.arange(1, 1 + x.shape[-1 - axes :].numel(), device=x.device).view(x.shape[-1 - axes :])
        places = F.pad(places, self.pads)
        for axis, (size, stride, _, dilation) in enumerate(zip(*self, strict=True), 1):
            places = places.unfold(axis, dilation * (size - 1) + 1, stride)[..., ::dilation]
        places, flat = places.movedim(0, axes).flatten(axes), F.pad(x.flatten(-1 - axes), (1, 0))
        return flat.gather(-1, places.flatten().expand(*flat.shape[:-1], -1)).unflatten(-1, places.shape)


def product(x: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
    """`x @ matrix`."""
    large = x.numel() * matrix.shape[1] >= _ONEDNN_LEAST_WORK
    if not (ONEDNN_PRODUCTS and large and x.is_cpu and x.dtype == torch.float32):
        return x @ matrix
    return torch.ops.mkldnn._linear_pointwise(x.contiguous(), matrix.T.contiguous(), None, "none", [], "")


def dense_once(
    normals: Normals, weight: Factor, mean: torch.Tensor, bias_scale: torch.Tensor | None, x: torch.Tensor
) -> torch.Tensor:
    """One vector meets the weights, so the outputs are independent normals about `mean`."""

    def variance_of(x: torch.Tensor) -> torch.Tensor:
        variance = weight.output_variance(x, product)
        assert variance is not None
        if bias_scale is None:
            return variance
        own = bias_scale.to(x.dtype).square()
        return variance.add_(own) if variance.shape[-1] >= own.numel() else variance + own

    variance = variance_of(x)
    least, most = variance.aminmax()
    if not (least >= _SAFE_VARIANCES[0] and most <= _SAFE_VARIANCES[1]):
        variance = variance_of(x.double())  # Squares leave float32's range long before the outputs do.
    noise = normals(mean.shape[2:], mean.dtype)
    return torch.addcmul(mean, variance.sqrt_().to(mean.dtype), noise, out=noise)


def dense_over_tokens(normals: Normals, weight: Factor, mean: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """Tokens `X` share the weights, so each output's noise has the covariance `σ² X Xᵀ` across them."""
    scales = separate_scales(weight)
    assert scales is not None
    per_output, per_input = scales
    root = _gram_root(x.double() if per_input is None else x.double() * per_input)
    if per_output.numel() == 1:
        root *= per_output
    noise = root.to(x.dtype) @ normals(mean.shape[2:], mean.dtype)
    return (noise if per_output.numel() == 1 else noise.mul_(per_output)).add_(mean)


def separate_scales(weight: Factor) -> tuple[torch.Tensor, torch.Tensor | None] | None:
    """The scales by output and by input, if the weights are independent normals that vary by only one."""
    scale = weight.normal_scale
    if scale is None:
        return None
    if scale.shape[1:].numel() == 1:
        return scale.reshape(-1), None
    return (scale.new_ones(1), scale.expand(1, *weight.mean.shape[1:]).flatten()) if len(scale) == 1 else None


def embedded(normals: Normals, table: Elementwise, mean: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    """Noise for each place in `ids`. A repeated id takes the noise of its first place."""
    vectors = F.embedding(ids, mean)
    noise = table.standard(lambda: normals(vectors.shape[2:], vectors.dtype))
    ordered, order = ids.contiguous().sort(dim=-1, stable=True)
    first = order.gather(-1, torch.searchsorted(ordered, ids.contiguous()))
    scale = table.scale.expand_as(mean)[ids] if table.scale.ndim else table.scale
    return noise.gather(2, first[..., None].expand_as(noise)).mul_(scale).add_(vectors)


def convolved(
    convolve: Callable[..., torch.Tensor],
    groups: int,
    x: torch.Tensor,
    weight: torch.Tensor,
    *bias: torch.Tensor,
) -> torch.Tensor:
    """Each draw has real weights of its own, as one group of a wide convolution."""
    draws = weight.shape[:2]
    x = x.expand(*draws, *x.shape[2:]).movedim(2, 0).flatten(1, 3)
    biases = (values.expand(weight.shape[:3]).flatten() for values in bias)
    result = convolve(x, weight.flatten(0, 2), *biases, groups=groups * draws.numel())
    return result.unflatten(1, weight.shape[:3]).movedim(0, 2).contiguous()


def pooled(window: Window, x: torch.Tensor) -> torch.Tensor:
    """Max pooling, one axis at a time. On a CPU this is many times quicker than PyTorch's own."""
    if any(window.padding):
        x = F.pad(x, window.pads, value=-torch.inf)
    for axis, (size, stride, _, dilation) in enumerate(zip(*window, strict=True), x.ndim - len(window.size)):
        places = x.unfold(axis, dilation * (size - 1) + 1, stride)[..., ::dilation].unbind(-1)
        x = functools.reduce(torch.maximum, places[1:], places[0] if size > 1 else places[0].clone())
    return x.contiguous()


def _gram_root(x: torch.Tensor) -> torch.Tensor:
    """`L` with `L Lᵀ = X Xᵀ`. No jitter: equal tokens must get equal noise."""
    gram = x @ x.mT
    root, failed = torch.linalg.cholesky_ex(gram)
    singular = (failed > 0) | ~root.diagonal(dim1=-2, dim2=-1).isfinite().all(-1)
    if singular.any():
        # A token that isn't finite has no finite output anyway, and must not spoil the others.
        gram = gram[singular].nan_to_num(0, 0, 0)
        lengths = gram.diagonal(dim1=-2, dim2=-1).sqrt()[..., None]
        values, vectors = torch.linalg.eigh((gram / (lengths * lengths.mT)).nan_to_num(0, 0, 0))
        root[singular] = lengths * vectors * values.clamp(min=0).sqrt()[..., None, :]
    return root
