"""What a caller asks of step 1, and the plan that is fixed before any count is seen."""

import math
from collections.abc import Mapping
from fractions import Fraction
from functools import partial
from typing import Annotated, Any

import msgspec

from riskcert.arguments import positive, whole
from riskcert.bounds.rules.sampling import Blocks, CentredBlocks, Pairs
from riskcert.errors import RiskcertError
from riskcert.losses import LEVELS
from riskcert.sampling.centring import Centred
from riskcert.sampling.sampler import Sampler

MOST_DRAWS = 10**10
MOST_SIZE = 1024
MOST_SECONDS = 30 * 24 * 3600

CHUNK_SECONDS = 4.0
MOST_CHUNK_DRAWS = 2**18
_MOST_CHUNK_BLOCKS = 128


class Plan(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`pairs`, or with a `size`, `blocks`."""

    draws: Annotated[int, msgspec.Meta(ge=1, le=MOST_DRAWS)]
    chunk_draws: Annotated[int, msgspec.Meta(ge=1)]
    size: Annotated[int, msgspec.Meta(ge=1, le=MOST_SIZE)] | None = None
    stake: float = 1.0
    enough: float | None = None
    """`blocks` stop after the first chunk that brings the slack down to this, by Ville's inequality."""
    centred: bool = False

    @property
    def chunks(self) -> int:
        return -(-self.draws // self.chunk_draws)

    def levels(self, loss_levels: int) -> int:
        return min(LEVELS, loss_levels * (self.size or 1))


class Request(msgspec.Struct, frozen=True):
    delta: Fraction
    choices: dict[str, int]
    draws: int | None = None
    tolerance: float | None = None
    replay: Pairs | Blocks | None = None

    def __post_init__(self) -> None:
        if sum(given is not None for given in (self.draws, self.tolerance, self.replay)) > 1:
            raise RiskcertError("Give only one of draws, tolerance and plan.")
        if self.draws is not None:
            whole("draws", self.draws, 1, MOST_DRAWS)
        if self.tolerance is not None:
            require_feasible(self.confidence_cost / positive("tolerance", self.tolerance, 1), 0)
        if self.replay is not None:
            if not isinstance(self.replay, Pairs | Blocks):
                raise RiskcertError(
                    f"plan must be an earlier result's step, not {type(self.replay).__name__}."
                )
            whole("The plan's draws", self.replay.draws, 1, MOST_DRAWS)
        if isinstance(self.replay, Blocks):
            whole("The plan's size", self.replay.size, 1, MOST_SIZE)
            positive("The plan's stake", self.replay.stake, 1)

    @property
    def confidence_cost(self) -> float:
        return Pairs(delta=self.delta, choices=self.choices, errors=0, draws=1).confidence_cost

    def step(self, plan: Plan, histogram: Mapping[int, int], sampler: Sampler) -> Pairs | Blocks:
        draws, levels = sum(histogram.values()), plan.levels(sampler.levels)
        if plan.size is None:
            errors = sum(loss * count for loss, count in histogram.items())
            return Pairs(delta=self.delta, choices=self.choices, errors=errors, draws=draws, levels=levels)
        rule = partial(CentredBlocks, centre=sampler.centre) if isinstance(sampler, Centred) else Blocks
        return rule(
            delta=self.delta,
            choices=self.choices,
            histogram=dict(sorted(histogram.items())),
            levels=levels,
            size=plan.size,
            draws=draws,
            stake=plan.stake,
        )


def chunked(sampler: Sampler, draws: int, size: int | None = None, **betting: Any) -> Plan:
    """The chunks of `blocks` don't depend on `draws`, so a run that stopped early can be replayed."""
    priced = draws if size is None else 1
    each = sampler.costs.of(priced, size, sampler.units.rows) / priced
    most = MOST_CHUNK_DRAWS if size in (None, 1) else _MOST_CHUNK_BLOCKS
    return Plan(draws, min(math.ceil(CHUNK_SECONDS / each), most), size, **betting)


def require_feasible(draws: float, seconds: float) -> None:
    if draws > MOST_DRAWS or seconds > MOST_SECONDS:
        raise RiskcertError(
            f"That needs {draws:.2g} draws or more, past the limit of {MOST_DRAWS:.0e} draws or of a month's "
            "work for two cores. Ask for a larger tolerance, or fewer draws."
        )
