"""The dense layers that end a model. If only they are random, the frozen body runs once for each row."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from riskcert.neural.devices import full_precision
from riskcert.neural.distribution import Distribution
from riskcert.neural.network import Network
from riskcert.neural.rows import Inputs
from riskcert.neural.trace import Operation, Trace, rows_at_once
from riskcert.progress import progress

MOST_FEATURE_BYTES = 3 * 2**30

RECTIFIERS = {"relu", "relu_", "leaky_relu", "gelu", "silu", "elu"}
"""These pass a large positive value on unchanged."""
_ACTIVATIONS = RECTIFIERS | {"tanh", "sigmoid", "log_softmax", "softmax"}


class Dense(NamedTuple):
    weight: str
    bias: str | None


class Activation(NamedTuple):
    func: Callable[..., torch.Tensor]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


Layer = Dense | Activation


class Holder(nn.Module):
    """Parameters under their dotted names, with no code."""

    def __init__(self, tensors: dict[str, torch.Tensor]) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            *path, key = name.split(".")
            owner: nn.Module = self
            for part in path:
                owner = owner._modules.setdefault(part, nn.Module())  # type: ignore[assignment]
            owner._parameters[key] = nn.Parameter(tensor.detach(), requires_grad=tensor.is_floating_point())


class TailModule(Holder):
    def __init__(self, layers: list[Layer], network: Network) -> None:
        parameters = network.parameters
        super().__init__({name: parameters[name] for name in names_in(layers)})
        self._tail_layers = layers

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for layer in self._tail_layers:
            if isinstance(layer, Dense):
                x = F.linear(x, self._held(layer.weight), self._held(layer.bias) if layer.bias else None)
            else:
                x = layer.func(x, *layer.args, **layer.kwargs)
        return x

    def _held(self, name: str) -> Any:
        path, _, key = name.rpartition(".")
        return self.get_submodule(path)._parameters[key]


def names_in(layers: list[Layer]) -> list[str]:
    return [name for layer in layers if isinstance(layer, Dense) for name in layer if name]


def find_tail(network: Network, inputs: Inputs) -> list[Layer]:
    """The longest run of dense layers and activations that leads straight to the scores."""
    with torch.no_grad():
        return [layer for layer, _ in _chain(Trace(network, {}, inputs.probe(3)))]


def last_dense(layers: list[Layer]) -> Dense | None:
    """The layer whose outputs are ordered as the scores are."""
    for layer in reversed(layers):
        if isinstance(layer, Dense):
            return layer
        if "softmax" not in layer.func.__name__:
            break
    return None


def on_features[SomeRows: Inputs](
    distribution: Distribution, rows: SomeRows, device: torch.device, *, only_if_kept: bool = False
) -> tuple[Distribution, SomeRows]:
    """The same hypotheses and losses, with the frozen body already run. Unchanged if there is none."""
    if distribution.network.state.keys() == distribution.factors.keys():
        return distribution, rows
    network, features = without_body(distribution.network, distribution.factors, rows, device, only_if_kept)
    if features is rows:
        return distribution, rows
    return distribution.assemble(network, distribution.factors, distribution.history), features


def without_body[SomeRows: Inputs](
    network: Network, free: Collection[str], rows: SomeRows, device: torch.device, only_if_kept: bool = False
) -> tuple[Network, SomeRows]:
    """A network of the last layers, which hold all the `free` parameters, and the rows as they reach it."""
    if isinstance(network.module, TailModule):
        return network, rows
    tail = find_tail(network, rows)
    starts = [at for at, layer in enumerate(tail) if isinstance(layer, Dense)]
    starts = [at for at in starts if set(free) <= set(names_in(tail[at:]))]
    if not starts:
        return network, rows
    layers = tail[starts[-1] :]
    key = (network, names_in(layers)[0])
    if key not in rows.kept and not only_if_kept:
        rows.kept[key] = _features(network, layers, rows, device)
    if rows.kept.get(key) is None:
        return network, rows
    return Network(TailModule(layers, network)), rows.kept[key]


def _features(network: Network, layers: list[Layer], rows: Inputs, device: torch.device) -> Inputs | None:
    weight = network.parameters[names_in(layers)[0]]
    if len(rows) * weight.shape[1] * weight.element_size() > MOST_FEATURE_BYTES:
        return None
    features = np.empty((len(rows), weight.shape[1]), weight.numpy().dtype)
    network = network.to(device)
    tail = TailModule(layers, network)
    # A trace turns PyTorch's fused attention off, and that treats padding differently.
    fused = any(isinstance(child, nn.MultiheadAttention) for child in network.module.modules())
    with full_precision(device), progress("Running the frozen layers") as report:
        for where, batch in rows.batches(rows_at_once(network, rows, device), device):
            # Traced on every batch, since a model may take another path for other rows.
            trace = Trace(network, {}, batch, names_in(layers))
            chain = _chain(trace)[-len(layers) :]
            if [layer for layer, _ in chain] != layers:
                return None
            scores = network.run({}, rows.batch(where, device)) if fused else trace.scores
            # A write through a view of the features would not show in the chain.
            if not tail(chain[0][1]).allclose(scores, rtol=1e-4, atol=1e-5, equal_nan=True):
                return None
            features[where] = chain[0][1].cpu().numpy()
            report(where.stop / len(rows))
    return rows.with_inputs(features)


def _chain(trace: Trace) -> list[tuple[Layer, torch.Tensor]]:
    """Each layer with its input. No other operation reads their parameters or their outputs."""
    readers = trace.readers()
    chain: list[tuple[Layer, torch.Tensor]] = []
    value, followed = trace.scores, set[int]()
    for operation in reversed(trace.operations):
        if operation.result is not value:
            continue
        followed.add(id(operation))
        # An operation that works in place reads its own result, so those before it are still to come.
        others = [
            op for op in readers.get(id(value), []) if id(op) not in followed and op.result is not value
        ]
        source = operation.argument(0, "input")
        if others or not isinstance(source, torch.Tensor) or source.ndim != 2:
            break
        if source is not value or not _leaves_unchanged(operation):
            layer = _layer(operation, trace, readers)
            if layer is None:
                break
            chain.insert(0, (layer, source))
        value = source
    while chain and not isinstance(chain[0][0], Dense):
        chain.pop(0)
    return chain


def _leaves_unchanged(operation: Operation) -> bool:
    name = getattr(operation.func, "__name__", "")
    if name == "dropout":
        return not operation.argument(2, "training", True)
    return name in ("to", "float", "contiguous", "flatten")


def _layer(operation: Operation, trace: Trace, readers: dict[int, list[Operation]]) -> Layer | None:
    if operation.func is F.linear:
        tensors = [operation.argument(1, "weight"), operation.argument(2, "bias")]
        weight, bias = (trace.names.get(id(tensor)) for tensor in tensors)
        once = all(id(t) in trace.names and len(readers[id(t)]) == 1 for t in tensors if t is not None)
        # The features are read after the pass, so nothing later may have touched them.
        last_reader = readers[id(operation.argument(0, "input"))][-1] is operation
        shaped = tensors[0].ndim == 2 and (bias is None or tensors[1].shape == tensors[0].shape[:1])
        return Dense(weight, bias) if weight and once and last_reader and shaped else None
    name = getattr(operation.func, "__name__", "")
    if name not in _ACTIVATIONS or len(operation.inputs) != 1 or not operation.args:
        return None
    if "softmax" in name and operation.argument(1, "dim") not in (1, -1):
        return None
    return Activation(operation.func, operation.args[1:], operation.kwargs)
