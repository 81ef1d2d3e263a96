"""Models built from PyTorch's own layers, as plain data, so that they load without their code."""

import inspect
import math
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import torch
from torch import nn

from riskcert.errors import RiskcertError, VerificationError
from riskcert.neural.attributes import describe
from riskcert.neural.network import Network, as_taken
from riskcert.neural.rows import PLAIN, Inputs

_NAMES = """
    Identity Flatten Unflatten Linear Conv1d Conv2d Conv3d Embedding LayerNorm GroupNorm RMSNorm
    BatchNorm1d BatchNorm2d BatchNorm3d Dropout Dropout1d Dropout2d MaxPool1d MaxPool2d MaxPool3d AvgPool1d
    AvgPool2d AvgPool3d AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveMaxPool1d AdaptiveMaxPool2d ReLU ReLU6
    LeakyReLU PReLU ELU CELU SELU GELU SiLU Mish Softplus Hardswish Tanh Sigmoid Softmax LogSoftmax
"""
_LAYERS = {name: getattr(nn, name) for name in _NAMES.split()}
_LARGEST_GEOMETRY = 4096
MOST_LAYERS = 2000
MOST_ROW_VALUES = 2**26
"""In all the activations of one row."""
_GEOMETRY = ("padding", "dilation", "output_size")

Argument = bool | int | float | str | list[int | None] | None


class Architecture(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    layer: str
    arguments: dict[str, Argument] = {}
    children: dict[str, Architecture] = {}


def architecture_of(module: nn.Module) -> Architecture | None:
    """None unless rebuilding it gives the very same model."""
    try:
        architecture = msgspec.json.decode(msgspec.json.encode(_encode(module)), type=Architecture)
        rebuilt = build(architecture)
    except KeyError, AttributeError, TypeError, ValueError, msgspec.ValidationError:
        return None
    same = describe(rebuilt) == describe(module) and _shapes(rebuilt) == _shapes(module)
    return architecture if same else None


def build(architecture: Architecture) -> nn.Module:
    """On the meta device: a stranger's sizes take no memory until real tensors match them."""
    if _count(architecture) > MOST_LAYERS:
        raise VerificationError(f"The saved model has more than the limit of {MOST_LAYERS:,} layers.")
    return _build(architecture)


def require_modest_activations(network: Network, inputs: Inputs) -> None:
    """A few bytes of a stranger's architecture can ask for any amount of memory. An empty batch shows it."""
    if not network.from_file:
        return
    x, total = as_taken(network.module, inputs.batch(np.arange(0))).get(PLAIN), 0
    for layer in _layers(network.module):
        try:
            with torch.no_grad():
                before, x = x, layer(x)
            total += _width(x)
            # Values that are folded into the batch's axis would go uncounted.
            hidden = isinstance(layer, nn.Flatten | nn.Unflatten) and _width(before) != _width(x)
        except Exception as error:
            shapes = ", ".join(str(tuple(value.shape[1:])) for value in inputs.probe(1).values())
            raise RiskcertError(f"The model fails on rows of shape {shapes}: {error}"[:500]) from error
        if hidden or len(x) or total > MOST_ROW_VALUES:
            raise VerificationError(
                f"The saved layers mix rows, or make over {MOST_ROW_VALUES:,} values of one. "
                "If you trust the model, build it and pass model=."
            )


def _width(x: Any) -> int:
    return math.prod(x.shape[1:])


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    return (child for child in module.modules() if not isinstance(child, nn.Sequential))


def _count(architecture: Architecture) -> int:
    return 1 + sum(map(_count, architecture.children.values()))


def _build(architecture: Architecture) -> nn.Module:
    if architecture.layer == "Sequential":
        return nn.Sequential(OrderedDict((k, _build(v)) for k, v in architecture.children.items())).eval()
    if architecture.layer not in _LAYERS:
        raise VerificationError(f"Unknown layer {architecture.layer[:80]!r}. A newer riskcert may know it.")
    kind, arguments = _LAYERS[architecture.layer], dict[str, Any]()
    for key, value in architecture.arguments.items():
        sizes = [v for v in (value if isinstance(value, list) else [value]) if isinstance(v, int)]
        if key not in _defaults(kind) or (key in _GEOMETRY and max(sizes, default=0) > _LARGEST_GEOMETRY):
            raise VerificationError(f"{architecture.layer} can't take {key[:80]!r} with that value.")
        arguments[key] = tuple(value) if isinstance(value, list) else value
    with torch.device("meta"):
        return kind(**arguments).eval()


def _encode(module: nn.Module) -> Architecture:
    if type(module) is nn.Sequential:
        children: dict[str, Any] = module._modules  # `named_children` skips a layer's second use.
        return Architecture("Sequential", children={k: _encode(v) for k, v in children.items()})
    name = {kind: name for name, kind in _LAYERS.items()}[type(module)]
    arguments = {}
    for key, default in _defaults(type(module)).items():
        value = getattr(module, key, default)
        if key == "bias":
            value = value is not None
        if repr(value) != repr(default):
            arguments[key] = value
    return Architecture(name, arguments)


def _defaults(kind: type) -> dict[str, Any]:
    skipped = ("device", "dtype", "args", "kwargs", "_weight", "_freeze")
    return {k: p.default for k, p in inspect.signature(kind).parameters.items() if k not in skipped}


def _shapes(module: nn.Module) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in [*module.named_parameters(), *module.named_buffers()]}
