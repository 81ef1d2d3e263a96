"""Count what fixed draws get wrong. Issuing and verifying use the same counts."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from riskcert.certificate.per_class import class_counts
from riskcert.certificate.records import Scope
from riskcert.ensembles.members import Members
from riskcert.ensembles.votes import Ballot
from riskcert.neural.distribution import Distribution
from riskcert.neural.rows import Rows
from riskcert.neural.scoring import Scorer
from riskcert.neural.tail import on_features
from riskcert.progress import progress

_NEAR_TIE = 2e-5
"""Scores this close, as a share of their size, may swap on another processor or in another batch."""


class Count(NamedTuple):
    errors: int
    m: int
    levels: int = 1
    doubt: int = 0
    """How far `errors` may move on another machine, through scores that are tied up to rounding."""


Counts = dict[Scope | None, Count]
"""Over all rows, under None, and for each class's rates."""


class Tally:
    """Each part is counted when it is first asked for."""

    def __init__(
        self,
        members: Members,
        prior: Distribution | None,
        rows: Rows,
        device: torch.device,
        *,
        labels: Sequence[object] = (),
        voting: bool = False,
        doubting: bool = False,
    ) -> None:
        self.members, self._prior, self._labels = members, prior, labels
        self._voting, self._doubting = voting, doubting
        posterior, self.rows = on_features(members.posterior, rows, device)
        self._scorer = Scorer(posterior.network, self.rows, device)
        self._log_ratios: dict[int, float] = {}
        self._erring = np.zeros(len(rows), np.int64)
        self._ballot: Ballot | None = None

    @property
    def log_ratios(self) -> list[float]:
        for index in set(range(len(self.members))) - self._log_ratios.keys():
            self._log_ratios[index] = self.members.draw(index, self._prior).log_ratio
        return [self._log_ratios[index] for index in range(len(self.members))]

    @property
    def mean_log_ratio(self) -> float:
        return math.fsum(self.log_ratios) / len(self.members)

    @cached_property
    def each(self) -> list[Counts]:
        counts = []
        with progress("Counting each member's errors") as report:
            for index in range(len(self.members)):
                scores = self._scores(index)
                losses = self.rows.loss.of_scores(scores, self.rows.targets)
                predictions = self.rows.loss.decide(scores)
                counts.append(self._counts(losses, predictions, self._doubt(scores)))
                if self._voting:
                    self._ballot = self._ballot or Ballot(*scores.shape)
                    self._ballot.add(predictions)
                    self._erring += losses > 0
                report((index + 1) / len(self.members))
        return counts

    @cached_property
    def ensemble(self) -> Counts:
        return {
            scope: count._replace(
                errors=sum(member[scope].errors for member in self.each),
                doubt=sum(member[scope].doubt for member in self.each),
            )
            for scope, count in self.each[0].items()
        }

    @cached_property
    def vote(self) -> Counts:
        doubt = self.ensemble[None].doubt
        assert self._ballot is not None
        winners = self._ballot.winners()
        return self._counts(self.rows.loss.of_predictions(winners, self.rows.targets), winners, doubt)

    @property
    def tandem(self) -> Count:
        """Over rows, the sum of the square of the number of members that err."""
        doubt = 2 * len(self.members) * self.ensemble[None].doubt
        return Count(int(np.square(self._erring).sum()), len(self.rows), 1, doubt)

    @cached_property
    def holdout(self) -> Counts:
        assert self._prior is not None
        scores, loss = self._scorer.scores(self._prior.means), self.rows.loss
        return self._counts(
            loss.of_scores(scores, self.rows.targets), loss.decide(scores), self._doubt(scores)
        )

    def sample(self, draws: int, rng: np.random.Generator) -> list[Count]:
        """Pairs of a uniform member and a uniform row, as each member's errors out of its share of them."""
        counts, loss = [], self.rows.loss
        shares = rng.multinomial(draws, np.full(len(self.members), 1 / len(self.members)))
        with progress("Sampling the members' errors") as report:
            for index, share in enumerate(shares.tolist()):
                picked = self.rows.units.pick(rng, share)
                targets = self.rows.targets[picked]
                errors = loss.of_scores(self._scores(index, picked), targets).sum() if share else 0
                counts.append(Count(int(errors), share, loss.levels))
                report((index + 1) / len(self.members))
        return counts

    def _scores(self, index: int, picked: np.ndarray | None = None) -> np.ndarray:
        weights, self._log_ratios[index] = self.members.draw(index, self._prior)
        return self._scorer.scores(weights, picked)

    def _counts(self, losses: np.ndarray, predictions: np.ndarray, doubt: int) -> Counts:
        units, loss = self.rows.units, self.rows.loss
        errors, levels = units.total(losses, loss.levels)
        counts: Counts = {None: Count(errors, units.count, levels, doubt * (levels // loss.levels))}
        for scope, wrong, m in (
            class_counts(predictions, self.rows.targets, self._labels) if self._labels else ()
        ):
            counts[scope] = Count(wrong, m, 1, doubt)
        return counts

    def _doubt(self, scores: np.ndarray) -> int:
        if not self._doubting:
            return 0
        loss, targets = self.rows.loss, self.rows.targets
        nudge = _NEAR_TIE * np.abs(np.nan_to_num(scores, posinf=0, neginf=0)).max(axis=1, keepdims=True)
        if not loss.regression:
            nudge = nudge * (np.arange(scores.shape[1]) == loss.decide(scores)[:, None])
        return int(
            np.abs(loss.of_scores(scores + nudge, targets) - loss.of_scores(scores - nudge, targets)).sum()
        )
