"""Seeds, and one independent random stream for each purpose."""

import enum
import secrets

import numpy as np

from riskcert.arguments import whole


class Purpose(enum.IntEnum):
    """Stored results depend on these numbers: add to them, never renumber."""

    SPLIT = 0
    INITIALISATION = 1
    PRIOR = 2
    TRAINING = 3
    PILOT = 4
    SAMPLING = 5
    MEMBERS = 6
    VERIFICATION = 7
    PROBE = 8
    PREDICTION = 9
    MEMBER_ROWS = 10
    STAGE = 11


def resolve_seed(seed: int | None) -> int:
    # 53 bits survive any JSON reader.
    return secrets.randbits(53) if seed is None else whole("seed", seed, 0, 2**128)


def bit_stream(seed: int, purpose: Purpose, index: int = 0) -> np.random.PCG64:
    """Raw bits, which NumPy keeps the same in every release."""
    return np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(int(purpose), index)))


def stream(seed: int, purpose: Purpose, index: int = 0) -> np.random.Generator:
    return np.random.Generator(bit_stream(seed, purpose, index))


def child_seed(seed: int, purpose: Purpose, index: int = 0, bits: int = 53) -> int:
    return int(bit_stream(seed, purpose, index).random_raw()) >> (64 - bits)


def shuffled(count: int, seed: int) -> np.ndarray:
    """A uniform order of `count` units that ignores labels and is the same in every release."""
    return np.argsort(bit_stream(seed, Purpose.SPLIT).random_raw(count), kind="stable")
