"""The vote, and the counts that its rules need."""

import functools
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from riskcert.errors import RiskcertError
from riskcert.losses import NO_CLASS

MOST_VOTERS = 5_000
_BLOCK_CELLS = 2**22


def vote(answers: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row's heaviest class, or the lowest of those that tie. An answer of `NO_CLASS` abstains.

    `answers` is (voters, rows). Weights are whole numbers, so a tie is the same on every machine.
    """
    slots = int(answers.max(initial=0)) + 2
    step = max(1, _BLOCK_CELLS // slots)
    winners = np.empty(answers.shape[1], np.intp)
    for start in range(0, len(winners), step):
        block = answers[:, start : start + step]
        rows = np.arange(block.shape[1])
        tally = np.zeros((len(rows), slots), np.int64)
        for answer, weight in zip(block, weights, strict=True):
            tally[rows, answer] += weight  # NO_CLASS lands in the last slot.
        winners[start : start + step] = np.where(
            tally[:, :-1].any(axis=1), tally[:, :-1].argmax(axis=1), NO_CLASS
        )
    return winners


@dataclass(frozen=True)
class Evidence:
    """Every member's answer to every row, and which rows it may be judged on."""

    answers: np.ndarray
    targets: np.ndarray
    unseen: np.ndarray
    out_of_bag: bool
    digest: str

    @property
    def members(self) -> int:
        return len(self.answers)

    @functools.cached_property
    def _wrong(self) -> np.ndarray:
        return _mistaken(self.answers, self.targets) & self.unseen

    @functools.cached_property
    def member_rates(self) -> tuple[np.ndarray, int]:
        """Each member's error rate, and the fewest rows behind any."""
        sizes = self.unseen.sum(axis=1)
        if not sizes.all():
            raise RiskcertError(
                f"Tree {sizes.argmin()} has no out-of-bag rows. Fit on more rows, or lower max_samples."
            )
        return self._wrong.sum(axis=1) / sizes, int(sizes.min())

    @functools.cached_property
    def _pair_sizes(self) -> np.ndarray:
        sizes = _overlaps(self.unseen) if self.out_of_bag else np.array(len(self.targets))
        if not sizes.all():
            raise RiskcertError(
                "Two trees have no out-of-bag rows in common. Fit on more rows, lower max_samples, "
                'or pass rule="committee".'
            )
        return sizes

    @functools.cached_property
    def tandem_rates(self) -> tuple[np.ndarray, int]:
        """The rate at which each pair both err, and the fewest rows behind any."""
        return _overlaps(self._wrong) / self._pair_sizes, int(self._pair_sizes.min())

    @functools.cached_property
    def plurality_rates(self) -> tuple[np.ndarray, int]:
        """The same, counting half where the two wrong answers differ."""
        both_err, m = self.tandem_rates
        alike = _same_mistakes(self.answers, self._wrong & (self.answers != NO_CLASS))
        return (both_err + alike / self._pair_sizes) / 2, m

    def committee(self, voters: np.ndarray) -> tuple[int, int]:
        """The errors of these members' equal vote on the rows that none of them saw, and their number."""
        rows = np.flatnonzero(self.unseen[voters].all(axis=0))
        winners = vote(self.answers[voters][:, rows], np.ones(len(voters), np.int64))
        return int(_mistaken(winners, self.targets[rows]).sum()), len(rows)


def _mistaken(answers: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return (answers != targets) | (targets == NO_CLASS)


def _overlaps(marks: np.ndarray) -> np.ndarray:
    """How many rows each pair of members both mark. A block is short enough for float32 to count exactly."""
    counts = np.zeros((len(marks), len(marks)))
    for rows in _blocks(marks):
        block = marks[:, rows].astype(np.float32)
        counts += block @ block.T
    return counts


def _same_mistakes(answers: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """On how many rows each pair of members gives one wrong label."""
    counts = np.zeros((len(wrong), len(wrong)))
    for block in _blocks(wrong):
        members, rows = np.nonzero(wrong[:, block])
        mistakes, kinds = pd.factorize(
            answers[:, block][members, rows].astype(np.int64) * wrong.shape[1] + rows
        )
        marks = csr_array((np.ones(len(rows)), (members, mistakes)), (len(wrong), len(kinds)))
        counts += (marks @ marks.T).toarray()
    return counts


def _blocks(marks: np.ndarray) -> list[slice]:
    step = max(1, _BLOCK_CELLS // len(marks))
    return [slice(start, start + step) for start in range(0, marks.shape[1], step)]
