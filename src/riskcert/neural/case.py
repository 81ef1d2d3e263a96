"""A posterior, its prior and the bound rows, checked once: what every certificate for them starts from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any

import torch

from riskcert.arguments import Probability, exact_share, positive, whole
from riskcert.bounds.pac_bayes import best_beta
from riskcert.bounds.rounding import log_inverse
from riskcert.bounds.rules.posterior import Catoni, PacBayesKl
from riskcert.bounds.step import Step
from riskcert.certificate.issuing import issue
from riskcert.certificate.records import Certificate, Claim, DataRecord
from riskcert.errors import RiskcertError
from riskcert.losses import LossLike
from riskcert.neural.attributes import settings_digest
from riskcert.neural.checks import require_same_function, require_sound_behaviour
from riskcert.neural.devices import Device, resolve_device
from riskcert.neural.distribution import Distribution, require_distribution
from riskcert.neural.gibbs import checkpoint_seed, sample_gibbs
from riskcert.neural.provenance import require_unseen
from riskcert.neural.rows import Rows
from riskcert.outputs import PathLike
from riskcert.streams import Purpose

_FORECAST_KL = 1.5
_CHECKED = (
    "Everything that the model holds is either random and charged in KL, or equal to the prior's.",
    "On a sample of rows, each row's scores depend on that row and the weights alone.",
)


@dataclass(frozen=True)
class Run:
    """How to sample. None of it changes what a certificate means."""

    seed: int
    device: torch.device
    tolerance: float | None = None
    draws: int | None = None
    sampling_share: Fraction = Fraction(1, 10)
    client: Any = None
    checkpoint: PathLike | None = None

    @classmethod
    def of(
        cls,
        seed: int | None = None,
        device: Device = None,
        tolerance: float | None = None,
        draws: int | None = None,
        sampling_share: Probability = 0.1,
        client: Any = None,
        checkpoint: PathLike | None = None,
    ) -> Run:
        """Checks the arguments, so that a bad one is refused before any long work."""
        if tolerance is not None and draws is not None:
            raise RiskcertError("Give tolerance= or draws=, not both.")
        return cls(
            device=resolve_device(device),
            tolerance=None if tolerance is None else positive("tolerance", tolerance, 1),
            draws=None if draws is None else whole("draws", draws, 1),
            sampling_share=exact_share("sampling_share", sampling_share),
            client=client,
            checkpoint=checkpoint,
            seed=checkpoint_seed(checkpoint, seed),
        )


@dataclass(frozen=True)
class Case:
    """The caller vouches that the prior saw none of `rows`. `Case.of` checks it where it can."""

    posterior: Distribution
    prior: Distribution
    rows: Rows
    record: DataRecord
    seeds: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _ = self.kl
        weights = self.posterior.draw(0, Purpose.PROBE).weights
        require_sound_behaviour(self.posterior.network, weights, self.rows)
        require_same_function(self.posterior.network, self.prior.network, weights, self.rows)

    @classmethod
    def of(cls, posterior: Distribution, prior: Distribution, data: Any, loss: LossLike, groups: Any) -> Case:
        require_distribution("posterior", posterior)
        require_distribution("prior", prior)
        rows = Rows.of(data, loss, groups)
        require_unseen(prior.history.seen, rows, "prior")
        return cls(posterior, prior, rows, rows.record())

    @cached_property
    def kl(self) -> float:
        return self.posterior.kl(self.prior)

    @property
    def choices(self) -> dict[str, int]:
        return self.prior.history.choices

    def posterior_steps(self, delta: Fraction, run: Run) -> list[Step]:
        sampled = sample_gibbs(
            self.posterior,
            self.rows,
            delta=delta * run.sampling_share,
            seed=run.seed,
            draws=run.draws,
            tolerance=run.tolerance,
            device=run.device,
            client=run.client,
            checkpoint=run.checkpoint,
        )
        rest, m = delta - sampled.delta, self.record.m
        if beta := catoni_beta(self.prior, m, rest):
            return [sampled, Catoni(delta=rest, choices=self.choices, kl=self.kl, m=m, beta=beta)]
        return [sampled, PacBayesKl(delta=rest, choices=self.choices, kl=self.kl, m=m)]

    def issue(
        self, claims: Sequence[Claim], delta: Fraction, seeds: dict[str, int], **facts: Any
    ) -> Certificate:
        return issue(
            claims,
            delta=delta,
            loss=self.rows.loss,
            data=self.record,
            checked=[*self.prior.history.checked, *_CHECKED],
            assumed=self.prior.history.assumed,
            kl=self.kl,
            weights={
                "prior": self.prior.digest(),
                "posterior": self.posterior.digest(),
                "model": settings_digest(self.posterior.network.settings),
            },
            seeds=self.seeds | seeds,
            **facts,
        )


def catoni_beta(prior: Distribution, m: int, delta: Fraction) -> float | None:
    """From what was known before the bound rows were seen. None where the kl form is the better bet."""
    forecast = prior.history.forecast
    return None if forecast is None else best_beta(forecast, _FORECAST_KL, m, log_inverse(delta))
