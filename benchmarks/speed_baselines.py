"""The two ways in which existing tools bound the Gibbs error, both with a kl tail. Timed on a sample."""

import copy
import math
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from riskcert.bounds.kl import bernoulli_kl
from riskcert.neural.network import call
from riskcert.neural.rows import Rows


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The shortest of some runs."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return min(times)


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


def sample_for(model: nn.Module, on_cpu: int) -> int:
    """A GPU needs many rows to reach its full speed."""
    return on_cpu if device_of(model).type == "cpu" else 32_768


@torch.no_grad()
def forward_pass(model: nn.Module, rows: Rows, count: int, sample: int) -> float:
    """A plain pass over `count` rows, at the batch size that is quickest on a sample of them."""
    device = device_of(model)

    def timed(size: int, count: int) -> float:
        batches = [batch for _, batch in rows.subset(np.arange(count)).batches(size, device)]
        return seconds(lambda: [call(model, batch).argmax(1) for batch in batches])

    sizes = [size for size in (16, 64, 256, 1024, 4096, 16384) if size <= sample]
    best = min(sizes, key=lambda size: timed(size, sample))
    return timed(best, count)


@torch.no_grad()
def baselines(
    model: nn.Module, rows: Rows, scale: float, error: float, slack: float, delta: float
) -> dict[str, float]:
    """The seconds that each method needs for a slack."""
    drawn, device = copy.deepcopy(model), device_of(model)
    pairs = list(zip(drawn.parameters(), model.parameters(), strict=True))

    def redraw() -> None:
        for weight, mean in pairs:
            weight.normal_(0, scale).add_(mean)

    def redraw_for_rows(count: int) -> None:
        for row in range(count):
            redraw()
            call(drawn, rows.batch([row], device)).argmax(1)

    draws = math.log(1 / delta) / bernoulli_kl(error, error + slack)
    sample = math.ceil(1 / seconds(lambda: redraw_for_rows(1), 2))
    some = min(sample_for(model, 256), len(rows))
    every_row = seconds(redraw) + forward_pass(drawn, rows, some, some) / some * len(rows)
    return {
        "each draw on every row": draws * every_row,
        "all weights redrawn for each row": draws * seconds(lambda: redraw_for_rows(sample), 2) / sample,
    }
