"""Bases for rotated posteriors: the directions in which a layer's inputs are largest."""

import torch
import torch.nn.functional as F
from torch import Tensor

from riskcert.neural.network import Network
from riskcert.neural.rows import Inputs
from riskcert.neural.trace import Operation, Trace

_CONVOLUTIONS = (F.conv1d, F.conv2d, F.conv3d)
_LARGEST_EXACT = 1536
_LARGEST_PATCH = 2400
_SAMPLES = 4096
_ROWS_AT_ONCE = 128


def principal_basis(x: Tensor, rank: int) -> Tensor:
    """The top eigenvectors of the rows' second moments, as orthonormal columns in float64."""
    x = x.nan_to_num(0, 0, 0).float()
    x = x / x.abs().max().clamp(min=1e-30)
    if x.shape[1] <= _LARGEST_EXACT:
        return _eigenvectors(x, rank)
    span = torch.randn(x.shape[1], min(x.shape[1], rank + rank // 8), device=x.device)
    for precision in (torch.float32, torch.float64):
        span = torch.linalg.qr((x.T @ (x @ span)).to(precision)).Q
    return span.cpu() @ _eigenvectors(x @ span.float(), rank)


def layer_inputs(network: Network, names: set[str], rows: Inputs, device: torch.device) -> dict[str, Tensor]:
    """A sample of the vectors that each dense or convolutional weight is multiplied by."""
    found: dict[str, list[Tensor]] = {name: [] for name in names}
    order = torch.randperm(len(rows))[:_SAMPLES]
    for at, index in enumerate(order.split(_ROWS_AT_ONCE)):
        wanting = {
            name for name, parts in found.items() if (parts or not at) and sum(map(len, parts)) < _SAMPLES
        }
        if not wanting:
            break
        with torch.no_grad():
            trace = Trace(network, {}, rows.batch(index.numpy(), device))
            for operation in trace.operations:
                name = trace.names.get(id(operation.argument(1, "weight")), "")
                if name in wanting and (vectors := _vectors(operation)) is not None:
                    found[name].append(vectors[torch.randperm(len(vectors))[: _SAMPLES // 2]])
    return {name: torch.cat(parts) for name, parts in found.items() if parts}


def _vectors(operation: Operation) -> Tensor | None:
    x, weight = operation.argument(0, "input"), operation.argument(1, "weight")
    if operation.func is F.linear and weight.ndim == 2:
        return x.reshape(-1, weight.shape[1])
    size = weight[0].numel()
    if operation.func in _CONVOLUTIONS and operation.argument(6, "groups", 1) == 1 and size <= _LARGEST_PATCH:
        picks = torch.eye(size).to(weight).reshape(size, *weight.shape[1:])
        few = x[: max(8, 4 * _SAMPLES // operation.result[0, 0].numel())]
        options = {
            key: value for key, value in operation.kwargs.items() if key not in ("input", "weight", "bias")
        }
        return (
            operation.func(few, picks, None, *operation.args[3:], **options).movedim(1, -1).reshape(-1, size)
        )
    return None


def _eigenvectors(x: Tensor, rank: int) -> Tensor:
    return torch.linalg.eigh((x.T @ x).cpu().double()).eigenvectors.flip(1)[:, :rank].contiguous()
