"""A record of the tensor operations in one forward pass."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from riskcert.neural.network import Network, Weights
from riskcert.neural.rows import Batch, Inputs

_VALUES_AT_ONCE = 2**21
_MOST_ROWS_AT_ONCE = 8192
_METADATA = {"size", "dim", "numel", "__len__", "is_floating_point", "is_contiguous", "stride", "__hash__"}


class Operation(NamedTuple):
    func: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any

    @property
    def inputs(self) -> list[torch.Tensor]:
        return list(tensors_in((self.args, self.kwargs)))

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)


class Trace(TorchFunctionMode):
    """Keeps every tensor alive, so that identities can be compared afterwards."""

    def __init__(
        self, network: Network, weights: Weights, batch: Batch, start_at: Collection[str] = ()
    ) -> None:
        """With `start_at`, nothing is recorded until one of those parameters is read."""
        super().__init__()
        self._awaited = set(start_at)
        self.operations: list[Operation] = []
        self.names = {id(value): name for name, value in {**network.parameters, **weights}.items()}
        with self:
            self.scores = network.run(weights, batch)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if reads_only_metadata(func, result):
            return result
        if self._awaited and any(self.names.get(id(t)) in self._awaited for t in tensors_in((args, kwargs))):
            self._awaited.clear()
        if not self._awaited:
            self.operations.append(Operation(func, args, kwargs or {}, result))
        return result

    def readers(self) -> dict[int, list[Operation]]:
        """The operations that read each tensor, by its `id`."""
        readers: dict[int, list[Operation]] = {}
        for operation in self.operations:
            for tensor in operation.inputs:
                readers.setdefault(id(tensor), []).append(operation)
        return readers


def reads_only_metadata(func: Any, result: Any) -> bool:
    name = getattr(func, "__name__", "")
    return name in _METADATA or (name == "__get__" and not isinstance(result, torch.Tensor))


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)


def rows_at_once(network: Network, inputs: Inputs, device: torch.device) -> int:
    """A batch size whose widest activation stays in cache, or fills a GPU."""
    batch = inputs.probe(1, device)
    with torch.no_grad():
        trace = Trace(network, {}, batch)
    largest = max((p.numel() for p in network.parameters.values()), default=0)
    sizes = [t.numel() for op in trace.operations for t in tensors_in(op.result) if t.numel() != largest]
    widest = max([*sizes, *(value.numel() for value in batch.values())])
    room = _VALUES_AT_ONCE * (1 if device.type == "cpu" else 32)
    return max(16, min(_MOST_ROWS_AT_ONCE, room // widest))
