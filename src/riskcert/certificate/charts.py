"""The geometry of the report's charts, as shares of their width or height."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

_MOST_BINS = 24


class Segment(NamedTuple):
    name: str
    value: float
    share: float


class Bin(NamedTuple):
    low: float
    high: float
    members: int
    height: float


def stacked(parts: Mapping[str, float]) -> list[Segment]:
    """A negative part is listed, but takes no room."""
    total = sum(max(value, 0.0) for value in parts.values())
    return [Segment(name, value, max(value, 0.0) / total) for name, value in parts.items()]


def histogram(errors: Sequence[float]) -> list[Bin]:
    low, high = min(errors), max(errors)
    if high - low < 1e-12:
        return [Bin(low, high, len(errors), 1.0)]
    counts, edges = np.histogram(errors, min(_MOST_BINS, 2 * math.isqrt(len(errors)) + 2))
    return [
        Bin(float(edges[index]), float(edges[index + 1]), int(count), float(count / counts.max()))
        for index, count in enumerate(counts)
    ]
