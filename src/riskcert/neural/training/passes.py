"""Forward passes for training: the mean and the variance of each row's scores. They need not be exact."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from riskcert.neural.network import Network
from riskcert.neural.rows import PLAIN, Rows
from riskcert.neural.tail import Dense, find_tail, last_dense
from riskcert.neural.trace import Operation, Trace
from riskcert.neural.training.variational import RotatedVariational, Variational

Parts = dict[str, Variational]


class NetworkPass(TorchFunctionMode):
    """Dense layers sample their outputs for each row. The rest share one draw across the batch."""

    default_epochs, fewest_steps, rate = 12, 300, 0.05
    noisy = True

    def __init__(self, network: Network, parts: Parts, rows: Rows, device: torch.device) -> None:
        super().__init__()
        self._network, self._parts, self._rows, self._device = network.to(device), parts, rows, device
        self.batch_size = min(512, max(128, len(rows) // 64))
        with torch.no_grad():
            trace = Trace(network, {}, rows.probe(2))
        readers = trace.readers()
        self._local = {
            name
            for key, name in trace.names.items()
            if len(uses := readers.get(key, [])) == 1 and _on_one_vector(uses[0])
            if id(uses[0].argument(0, "input")) != key
        }
        self._last = last_dense(find_tail(network, rows))

    def batches(self) -> Iterator[Any]:
        yield from np.array_split(torch.randperm(len(self._rows)).numpy(), self.steps_per_epoch)

    @property
    def steps_per_epoch(self) -> int:
        return max(1, round(len(self._rows) / self.batch_size))

    def moments(self, index: Any) -> tuple[Tensor, Tensor]:
        weights = {
            name: part.mean if name in self._local else part.drawn() for name, part in self._parts.items()
        }
        self._sampled = {id(weights[name]): self._parts[name] for name in self._local & weights.keys()}
        self._final = {**self._network.parameters, **weights}.get(self._last.weight if self._last else "")
        self._outcome: tuple[Tensor, Tensor] | None = None
        with self:
            scores = self._network.run(weights, self._rows.batch(index, self._device))
        return self._outcome or (scores, scores.new_zeros(()))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is not F.linear:
            return result
        operation = Operation(func, args, kwargs or {}, result)
        x, weight, bias = (operation.argument(at, key) for at, key in enumerate(("input", "weight", "bias")))
        variances = [self._sampled[id(weight)].output_variance(x)] if id(weight) in self._sampled else []
        variances += [self._sampled[id(bias)].entry_variance] if id(bias) in self._sampled else []
        variance = sum(variances, result.new_zeros(()))
        if weight is self._final:
            self._outcome = result, variance
            return result.detach().clone()
        return result + (variance + 1e-30).sqrt() * torch.randn_like(result) if variances else result


class HeadPass(NetworkPass):
    """One dense layer on fixed features, whose projections on the basis are computed once."""

    default_epochs, fewest_steps, rate = 60, 250, 0.3
    noisy = False

    def __init__(
        self, network: Network, parts: Parts, rows: Rows, device: torch.device, layer: Dense
    ) -> None:
        super().__init__(network, parts, rows, device)
        self.batch_size = 8192
        weight = parts[layer.weight]
        assert isinstance(weight, RotatedVariational)
        self._weight, self._bias = weight, parts.get(layer.bias or "")
        self._fixed_bias = self._network.parameters.get(layer.bias or "")
        self._x = torch.from_numpy(rows.source.arrays[PLAIN]).to(weight.basis)  # type: ignore[union-attr]
        self._energies = [weight.energies(self._x[index]) for index in self.batches()]

    def batches(self) -> Iterator[Any]:
        # Strided views mix a sorted file, and copy nothing.
        yield from (slice(start, None, self.steps_per_epoch) for start in range(self.steps_per_epoch))

    def moments(self, index: Any) -> tuple[Tensor, Tensor]:
        mean = F.linear(
            self._x[index], self._weight.mean, self._bias.mean if self._bias else self._fixed_bias
        )
        variance = self._weight.variance_from(*self._energies[index.start])
        return mean, variance + (self._bias.entry_variance if self._bias else 0)


def _on_one_vector(operation: Operation) -> bool:
    return operation.func is F.linear and operation.result.ndim == 2 and operation.inputs[0].ndim == 2
