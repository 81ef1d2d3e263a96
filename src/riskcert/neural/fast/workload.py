"""Prices one row's forward pass, from a record of its operations."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import torch

from riskcert.neural.families.factor import Factor
from riskcert.neural.fast import prices
from riskcert.neural.trace import Operation, Trace, tensors_in
from riskcert.sampling.sampler import Costs

_ACTIVATIONS_AT_ONCE = 2**21
_WEIGHTS_AT_ONCE = 2**24
_DRAWS_AT_ONCE = 2**16
_GPU_ROOM, _GPU_SPEED = 16, 40
_PRODUCTS = {"matmul", "__matmul__", "bmm", "mm", "addmm", "scaled_dot_product_attention"}


class Workload(NamedTuple):
    costs: Costs
    rows_at_once: int
    draws_at_once: int
    repeats_at_once: int
    """Draws of one row. It is 1 where they would share too little work to be worth uneven batches."""
    spare_draws: int
    """This many draws cost as much as starting another batch."""


def workload(
    trace: Trace, factors: Mapping[str, Factor], drawn: Collection[str] | None, spread: bool, gpu: bool
) -> Workload:
    """`drawn` names the parameters that get real weights under `vmap`, or is `None` if that can't run.

    With `spread`, even the layers before the first random one run once for each draw.
    """
    noisy = {key for key, name in trace.names.items() if name in factors}
    seconds, widths = {False: 0.0, True: 0.0}, {False: 1, True: 1}  # By whether each draw pays.
    forward = kernels = 0.0
    for operation in trace.operations:
        names = {trace.names[id(t)]: t for t in operation.inputs if id(t) in trace.names}
        sealed = [name for name in names if name in factors and drawn is not None and name not in drawn]
        values = [t for t in operation.inputs if id(t) not in trace.names]
        results = list(tensors_in(operation.result))
        random = any(id(t) in noisy for t in operation.inputs)
        noisy |= {id(t) for t in results if random}
        each_draw = spread or (any(id(t) in noisy for t in values) if sealed else random)
        price = _price(operation, list(names.values()))
        forward += price
        seconds[each_draw] += price
        for tensors, paid in [(results, spread or random), (values, each_draw)]:
            widths[paid] = max([widths[paid], *(t.numel() for t in tensors)])
        for name in (name for name in sealed if names[name].ndim > 1):
            tokens = _tokens(operation, names[name])
            outputs = prices.sampled_outputs(factors[name], tokens) if tokens else None
            seconds[each_draw] += outputs.covariance if outputs else 0
            seconds[True] += outputs.noise if outputs else results[0].numel() * prices.NORMAL
            if outputs:
                widths[each_draw] = max(widths[each_draw], tokens * names[name][0].numel())
            kernels += prices.KERNEL

    room, speed = (_GPU_ROOM, _GPU_SPEED) if gpu else (1, 1)
    draw = {name: prices.drawn_weights(factor) / speed for name, factor in factors.items()}
    hypothesis = sum(draw.values()) + (len(trace.operations) + 3 * len(factors) + 10) * prices.OPERATION
    forward, rows_at_once = forward / speed, max(1, room * _ACTIVATIONS_AT_ONCE // max(widths.values()))
    if drawn is None:
        return Workload(Costs(0, hypothesis + forward, hypothesis, forward), rows_at_once, 1, 1, 0)
    weights = 1 + sum(factors[name].mean.numel() for name in drawn)
    limits = [_DRAWS_AT_ONCE, _ACTIVATIONS_AT_ONCE // widths[True], _WEIGHTS_AT_ONCE // weights]
    draws_at_once = max(1, room * min(limits))
    streamed = sum(factor.mean.numel() for factor in factors.values()) * prices.VALUE / speed
    batch = kernels + streamed + (len(trace.operations) + 3 * len(drawn) + 20) * prices.BATCHED_OPERATION
    scoring = 20 * prices.NORMAL + trace.scores.numel() * prices.VALUE
    pair = seconds[True] / speed + sum(draw[name] for name in drawn) + batch / draws_at_once + scoring
    costs = Costs(seconds[False] / speed + batch / rows_at_once, pair, hypothesis, forward + scoring)
    if seconds[False] / speed < pair / 20 and rows_at_once >= draws_at_once / 2:
        costs = costs._replace(row=0, pair=pair + seconds[False] / speed)
        return Workload(costs, rows_at_once, draws_at_once, 1, 0)
    return Workload(costs, rows_at_once, draws_at_once, draws_at_once, int(batch / pair))


def _price(operation: Operation, parameters: list[torch.Tensor]) -> float:
    written = sum(t.numel() for t in tensors_in(operation.result) if not t._is_view())
    products: float = sum(
        _tokens(operation, matrix) * matrix.numel() for matrix in parameters if matrix.ndim > 1
    )
    if not products and _name(operation) in _PRODUCTS:
        products = operation.result.numel() * operation.inputs[-1].shape[-2:][0]
    if _name(operation).startswith("conv"):
        products *= 1 + 16 / operation.result.shape[1]  # Few channels leave the vector units half empty.
    if "pool" in _name(operation):
        written = 4 * operation.inputs[0].numel()
    return written * prices.VALUE + products * prices.MULTIPLY_ADD


def _tokens(operation: Operation, matrix: torch.Tensor) -> int:
    """How often the operation multiplies by the matrix."""
    name, x = _name(operation), operation.inputs[0]
    if name.startswith("conv"):
        return operation.result.numel() // len(matrix)
    multiplies = name == "linear" or any(kind in name for kind in ("attention", "lstm", "gru", "rnn"))
    return x.shape[:-1].numel() if multiplies else 0


def _name(operation: Operation) -> str:
    return getattr(operation.func, "__name__", "")
