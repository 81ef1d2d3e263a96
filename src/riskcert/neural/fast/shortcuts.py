"""Replaces the operations of a model that runs on one row by their exact, quicker equals.

The model sees a single row, so all that an operation gets belongs to one hypothesis, whatever its axes mean.
A handler returns `None` to let the operation run as written.
"""

import functools
import math
import types
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from riskcert.errors import RiskcertError
from riskcert.neural.families.factor import Elementwise, Factor
from riskcert.neural.fast import kernels, prices
from riskcert.neural.fast.kernels import Normals, Window
from riskcert.neural.fast.levels import Levels
from riskcert.neural.fast.sealed import Sealed

Tensor = torch.Tensor

_WIDEST_POOL = 5
_TO_PYTHON = {Tensor.__bool__, Tensor.__int__, Tensor.__index__, Tensor.item, Tensor.tolist}


def _opened(function: Any) -> Callable[..., Any]:
    """A copy of one of PyTorch's Python functions that runs its body, so that a mode sees the steps."""
    scope = {**function.__globals__, "has_torch_function": lambda tensors: False}
    return types.FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)


_OPEN_ATTENTION = _opened(F.multi_head_attention_forward)


class Shortcuts(TorchFunctionMode):
    def __init__(self, levels: Levels, normals: Normals, drawn: Collection[Tensor]) -> None:
        super().__init__()
        self.levels, self.normals, self.drawn = levels, normals, {id(weight) for weight in drawn}
        self._in_attention = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _TO_PYTHON and not args[0].is_floating_point():
            return func(self.levels.agreed(args[0]))
        result = _HANDLERS[func](self, *args, **kwargs) if func in _HANDLERS else None
        return func(*args, **kwargs) if result is None else result

    def linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
        if not isinstance(weight, Sealed) or weight.ndim != 2 or input.shape[-1:] != weight.shape[1:]:
            return None
        if not _samples_outputs(weight.factor, input.shape[:-1].numel(), bias):
            return None
        outputs = self._outputs(weight, bias, input, lambda x: x.reshape(*x.shape[:2], -1, x.shape[-1]))
        return outputs.reshape(*input.shape[:-1], -1)

    def convolution(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor | None:
        axes = weight.ndim - 2
        if input.ndim != weight.ndim:
            return None
        if id(weight) in self.drawn:
            convolve = functools.partial(
                _CONVOLUTIONS[axes], stride=stride, padding=padding, dilation=dilation
            )
            kernel = functools.partial(kernels.convolved, convolve, groups)
            return self.levels.on_all_draws(kernel, input, weight, *([] if bias is None else [bias.view(-1)]))
        if not isinstance(weight, Sealed) or groups != 1:
            return None
        window = _window(weight.shape[2:], stride, padding, dilation)
        shape = [len(input), *window.positions(input.shape[2:])] if window else []
        if not window or not _samples_outputs(weight.factor, math.prod(shape), bias):
            return None
        outputs = self._outputs(weight, bias, input, lambda x: window.patches(x).flatten(2, -2))
        return outputs.reshape(*shape, -1).movedim(-1, 1).contiguous()

    def embedding(self, input: Tensor, weight: Tensor, *_: Any, **options: Any) -> Tensor | None:
        if not isinstance(weight, Sealed) or not isinstance(weight.factor, Elementwise):
            return None
        if options.get("max_norm") is not None or input.numel() >= len(weight):
            return None
        kernel = functools.partial(kernels.embedded, self.normals, weight.factor, weight.claim())
        return self.levels.on_all_draws(kernel, input.reshape(-1)).reshape(*input.shape, -1)

    def attention(self, *args: Any, **kwargs: Any) -> Any:
        self._in_attention = True
        with self:
            result = _OPEN_ATTENTION(*args, **kwargs)
        self._in_attention = False
        return result

    def dot_attention(
        self, query: Tensor, key: Tensor, value: Tensor, attn_mask: Any = None, *_: Any, **__: Any
    ) -> None:
        """Where a query may attend to nothing, PyTorch's fused layers give NaN but their steps give zeros."""
        if (
            self._in_attention
            and attn_mask is not None
            and self.levels.agreed(attn_mask.isneginf().all(-1).any())
        ):
            raise RiskcertError("A query has every key masked.")

    def batch_norm(
        self, input: Tensor, mean: Tensor, variance: Tensor, *, weight: Any, bias: Any, **options: Any
    ) -> Tensor | None:
        """`vmap`'s own rule copies the input twice."""
        if options["training"] or weight is None or bias is None:
            return None
        gain = weight * (variance + options["eps"]).rsqrt()
        shape = (-1, *[1] * (input.ndim - 2))
        return (input * gain.view(shape)) + (bias - mean * gain).view(shape)

    def max_pool(
        self,
        input: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
        *,
        axes: int,
    ) -> Tensor | None:
        if ceil_mode or return_indices or not (input.is_cpu and input.is_floating_point()):
            return None
        size = _per_axis(kernel_size, axes)
        window = _window(size, stride or size, padding, dilation)
        return kernels.pooled(window, input) if window and max(size) <= _WIDEST_POOL else None

    def _outputs(
        self, weight: Sealed, bias: Tensor | None, input: Tensor, as_tokens: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """`(tokens, outputs)`, sampled without drawing the weights."""
        matrix = weight.claim().flatten(1).T

        def kernel(input: Tensor, *drawn_bias: Tensor) -> Tensor:
            x = as_tokens(input)
            mean = kernels.product(x, matrix)
            if x.shape[2] > 1:
                outputs = kernels.dense_over_tokens(self.normals, weight.factor, mean, x)
            elif isinstance(bias, Sealed) and bias.factor.normal_scale is not None:
                mean += bias.claim()
                return kernels.dense_once(self.normals, weight.factor, mean, bias.factor.normal_scale, x)
            else:
                outputs = kernels.dense_once(self.normals, weight.factor, mean, None, x)
            if isinstance(bias, Sealed):
                bias.expose()
            return outputs.add_(drawn_bias[0][:, :, None]) if drawn_bias else outputs

        return self.levels.on_all_draws(
            kernel, input, *([] if bias is None or isinstance(bias, Sealed) else [bias])
        )


def _samples_outputs(weight: Factor, tokens: int, bias: Tensor | None) -> bool:
    if tokens < 1 or (bias is not None and bias.shape != weight.mean.shape[:1]):
        return False
    price = prices.sampled_outputs(weight, tokens)
    return price is not None and (tokens == 1 or sum(price) < prices.drawn_weights(weight))


def _per_axis(value: Any, axes: int) -> list[int]:
    values = [value] if isinstance(value, int) else list(value)
    return values * (axes // len(values))


def _window(size: Sequence[int], stride: Any, padding: Any, dilation: Any) -> Window | None:
    per_axis = functools.partial(_per_axis, axes=len(size))
    if padding == "same":
        reaches = [step * (length - 1) for step, length in zip(per_axis(dilation), size, strict=True)]
        if any(reach % 2 for reach in reaches):
            return None
        padding = [reach // 2 for reach in reaches]
    return Window(size, per_axis(stride), per_axis(0 if padding == "valid" else padding), per_axis(dilation))


_CONVOLUTIONS: dict[int, Callable[..., Tensor]] = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}
_POOLS: dict[int, Callable[..., Tensor]] = {1: F.max_pool1d, 2: F.max_pool2d}
_HANDLERS: dict[Any, Callable[..., Any]] = {
    F.linear: Shortcuts.linear,
    **dict.fromkeys(_CONVOLUTIONS.values(), Shortcuts.convolution),
    F.embedding: Shortcuts.embedding,
    F.multi_head_attention_forward: Shortcuts.attention,
    F.scaled_dot_product_attention: Shortcuts.dot_attention,
    F.batch_norm: Shortcuts.batch_norm,
    **{pool: functools.partial(Shortcuts.max_pool, axes=axes) for axes, pool in _POOLS.items()},
}
