"""The majority vote, and the random bits that pick a member."""

from typing import Any

import numpy as np

from riskcert.errors import RiskcertError
from riskcert.losses import NO_CLASS


class Ballot:
    def __init__(self, rows: int, classes: int) -> None:
        self._votes = np.zeros((rows, classes), np.int32)

    def add(self, predictions: np.ndarray) -> None:
        """A member whose scores hold a NaN abstains."""
        voting = np.flatnonzero(predictions != NO_CLASS)
        self._votes[voting, predictions[voting]] += 1

    def winners(self) -> np.ndarray:
        """A tie goes to the lowest class."""
        return np.where(self._votes.any(axis=1), self._votes.argmax(axis=1), NO_CLASS)


def members_from_bits(bits: Any, rows: int, members: int) -> np.ndarray:
    """Each row's member, from `log2(members)` bits, the most significant first."""
    width = members.bit_length() - 1
    if members != 1 << width:
        raise RiskcertError(
            f"bits= needs a power of two members, or it would favour some; there are {members}."
        )
    if isinstance(bits, bytes | bytearray):
        flat = np.unpackbits(np.frombuffer(bits, np.uint8))[: rows * width]
    else:
        flat = np.asarray(bits).reshape(-1)
    if len(flat) != rows * width or not np.isin(flat, (0, 1)).all():
        raise RiskcertError(
            f"bits= needs {width} bits a row: zeros and ones of shape ({rows}, {width}), "
            f"or at least {-(-rows * width // 8)} bytes."
        )
    return flat.reshape(rows, width).astype(np.int64) @ (1 << np.arange(width - 1, -1, -1))
