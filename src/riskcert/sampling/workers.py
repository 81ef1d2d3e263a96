"""Runs chunks here or on a Dask cluster. Results come back in the planned order, each exactly once."""

import collections
import concurrent.futures
import itertools
from collections.abc import Generator, Iterator
from typing import Any

lazy from distributed import KilledWorker

from riskcert.errors import RiskcertError
from riskcert.sampling.chunks import Chunk, Histogram, run_chunk
from riskcert.sampling.sampler import Sampler

_MOST_LOSSES_IN_A_ROW = 3
_CHUNKS_PER_THREAD = 4


def require_client(client: object) -> None:
    if client is not None and not (hasattr(client, "submit") and hasattr(client, "scatter")):
        raise RiskcertError(f"client must be a dask.distributed.Client, not {type(client).__name__}.")


def histograms(sampler: Sampler, chunks: Iterator[Chunk], client: Any) -> Generator[Histogram]:
    if client is None:
        yield from (run_chunk(sampler, chunk) for chunk in chunks)
    else:
        yield from _on_cluster(sampler, chunks, client)


def _on_cluster(sampler: Sampler, chunks: Iterator[Chunk], client: Any) -> Iterator[Histogram]:
    """Dask reruns a lost task by itself, but can't rebuild the sampler if every copy of that is lost."""
    unfinished: collections.deque[Chunk] = collections.deque()
    losses = 0
    while True:
        try:
            for histogram in _while_shared(sampler, unfinished, chunks, client):
                losses = 0
                yield histogram
            return
        except (concurrent.futures.CancelledError, KilledWorker, TimeoutError) as error:
            losses += 1
            if losses > _MOST_LOSSES_IN_A_ROW:
                raise RiskcertError(
                    "The cluster has no workers, or keeps losing them. See their logs and memory limit."
                ) from error


def _while_shared(
    sampler: Sampler, unfinished: collections.deque[Chunk], chunks: Iterator[Chunk], client: Any
) -> Iterator[Histogram]:
    """Dask cancels what is left when this ends and drops its futures."""
    (shared,) = client.scatter([sampler], hash=False, broadcast=True)
    futures: collections.deque[Any] = collections.deque()
    while True:
        window = _CHUNKS_PER_THREAD * max(1, sum(client.nthreads().values()))
        unfinished.extend(itertools.islice(chunks, max(0, window - len(unfinished))))
        if not unfinished:
            return
        for chunk in list(unfinished)[len(futures) :]:
            futures.append(client.submit(run_chunk, shared, chunk, pure=False))
        histogram = futures.popleft().result()
        unfinished.popleft()
        yield histogram
