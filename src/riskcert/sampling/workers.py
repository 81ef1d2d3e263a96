"""Runs chunks here or on a Dask cluster. Results come back in the planned order, each exactly once."""

import collections
import concurrent.futures
import itertools
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

from riskcert.errors import RiskcertError
from riskcert.sampling.chunks import Chunk, Histogram, run_chunk
from riskcert.sampling.sampler import Sampler

_MOST_LOSSES_IN_A_ROW = 3
_CONNECT_SECONDS = 10


def require_client(client: object) -> None:
    if client is not None and not (hasattr(client, "submit") and hasattr(client, "scatter")):
        raise RiskcertError(f"client must be a dask.distributed.Client, not {type(client).__name__}.")


@contextmanager
def connected(scheduler: str | None) -> Iterator[Any]:
    """A client of the Dask scheduler at an address, or `None` for no address."""
    if scheduler is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise RiskcertError("A scheduler needs Dask. Install riskcert[dask].") from error
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RiskcertError(f"Can't reach the Dask scheduler at {scheduler!r}: {error}"[:300]) from error
    with client:
        yield client


def histograms(sampler: Sampler, chunks: Iterator[Chunk], client: Any) -> Generator[Histogram, None, None]:
    if client is None:
        yield from (run_chunk(sampler, chunk) for chunk in chunks)
    else:
        yield from _on_cluster(sampler, chunks, client)


def _on_cluster(sampler: Sampler, chunks: Iterator[Chunk], client: Any) -> Iterator[Histogram]:
    from distributed import KilledWorker

    waiting: collections.deque[tuple[Chunk, Any]] = collections.deque()
    shared, losses = None, 0
    try:
        while True:
            if shared is None:
                # Dask reruns a lost task by itself, but can't rebuild data that was scattered.
                (shared,) = client.scatter([sampler], hash=False, broadcast=True)
                chunks = itertools.chain([chunk for chunk, _ in waiting], chunks)
                waiting.clear()
            room = max(0, 4 * max(1, sum(client.nthreads().values())) - len(waiting))
            for chunk in itertools.islice(chunks, room):
                waiting.append((chunk, client.submit(run_chunk, shared, chunk, pure=False)))
            if not waiting:
                return
            try:
                histogram = waiting[0][1].result()
            except (concurrent.futures.CancelledError, KilledWorker) as error:
                shared, losses = None, losses + 1
                if losses > _MOST_LOSSES_IN_A_ROW:
                    raise RiskcertError(
                        "The cluster keeps losing its workers on one chunk. See their logs and their memory limit."
                    ) from error
                continue
            waiting.popleft()
            losses = 0
            yield histogram
    finally:
        waiting.clear()  # Dask cancels a task when its last future is dropped.
