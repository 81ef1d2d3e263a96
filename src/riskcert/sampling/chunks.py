"""A run is cut into chunks. Each has its own stream, so it gives the same counts wherever it runs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from riskcert.sampling.plans import Plan
from riskcert.sampling.sampler import Sampler
from riskcert.streams import Purpose, stream

Histogram = dict[int, int]

_DEALT_AT_ONCE = 2**18


class Chunk(NamedTuple):
    plan: Plan
    seed: int
    number: int
    draws: int


def chunk_sizes(plan: Plan, seed: int) -> np.ndarray:
    """The number of draws in each chunk.

    Each chunk of `pairs` covers an equal stretch of the rows, and each draw is dealt to a uniformly random
    chunk. So the draws meet independent, uniform rows, yet a run reads the data once, in order.
    """
    if plan.size is not None or plan.chunks == 1:
        return np.minimum(plan.chunk_draws, plan.draws - plan.chunk_draws * np.arange(plan.chunks))
    rng, sizes = stream(seed, Purpose.SPLIT), np.zeros(plan.chunks, np.int64)
    for start in range(0, plan.draws, _DEALT_AT_ONCE):
        dealt = rng.integers(plan.chunks, size=min(_DEALT_AT_ONCE, plan.draws - start))
        sizes += np.bincount(dealt, minlength=plan.chunks)
    return sizes


def chunks_of(plan: Plan, seed: int, sizes: np.ndarray, first: int) -> Iterator[Chunk]:
    return (Chunk(plan, seed, number, int(sizes[number])) for number in range(first, plan.chunks))


def run_chunk(sampler: Sampler, chunk: Chunk) -> Histogram:
    """How many draws had each loss, in the plan's levels."""
    if not chunk.draws:
        return {}
    plan, units, rng = chunk.plan, sampler.units, stream(chunk.seed, Purpose.SAMPLING, chunk.number)
    if plan.size is None:
        points = chunk.number * units.count + rng.integers(units.count, size=chunk.draws)
        losses = losses_of_pairs(sampler, units.pick_within(rng, points // plan.chunks), rng)
    else:
        rows = units.pick(rng, chunk.draws * plan.size)
        if plan.size == 1:
            sums = losses_of_pairs(sampler, rows, rng)
        else:
            sums = sampler.block_losses(rows.reshape(chunk.draws, plan.size), rng).sum(axis=1)
        losses = -(-sums * plan.levels(sampler.levels) // (plan.size * sampler.levels))
    counts = np.bincount(losses)
    return {int(loss): int(counts[loss]) for loss in np.flatnonzero(counts)}


def losses_of_pairs(sampler: Sampler, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The loss of a fresh hypothesis on each of `np.sort(rows)`."""
    return sampler.pair_losses(*np.unique(rows, return_counts=True), rng)
