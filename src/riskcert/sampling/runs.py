"""From a request to step 1's record: plan, run the chunks, and add them up in order."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from msgspec.structs import replace

from riskcert.bounds.rules.sampling import Blocks, CentredBlocks, Pairs
from riskcert.errors import RiskcertError
from riskcert.progress import progress
from riskcert.sampling.centring import Centred
from riskcert.sampling.checkpoints import Checkpoint, Tally
from riskcert.sampling.chunks import chunk_sizes, chunks_of
from riskcert.sampling.planner import TYPICAL_ERROR, pairs_needed, plan_by_pilot
from riskcert.sampling.plans import Plan, Request, chunked, require_feasible
from riskcert.sampling.sampler import Sampler
from riskcert.sampling.workers import histograms

Samplers = Callable[[float], Sampler]
"""The sampler for a run of so many pairs: a long run can afford to prepare its rows."""

_ANY_NUMBER = float("inf")


def sample(
    request: Request, samplers: Samplers, seed: int, client: Any = None, checkpoint: Checkpoint | None = None
) -> Pairs | Blocks:
    tally, seconds = checkpoint.load() if checkpoint else None, 0.0
    if tally is None:
        plan, seconds = _plan(request, samplers, seed)
        tally = Tally(plan)
    plan, sizes = tally.plan, chunk_sizes(tally.plan, seed)
    if not 0 <= tally.done <= plan.chunks or sum(tally.histogram.values()) != sizes[: tally.done].sum():
        raise RiskcertError("The checkpoint is damaged: its counts don't match its plan. Name a new folder.")
    sampler = samplers(_ANY_NUMBER if plan.size else plan.draws)
    if plan.centred:
        sampler = centred = Centred(sampler)
        if tally.done and tally.centre != centred.digest:
            raise RiskcertError(
                "The checkpoint was made where the model rounds a near tie the other way. "
                "Resume it on that machine, or name a new folder."
            )
        tally = replace(tally, centre=centred.digest)
    results = histograms(sampler, chunks_of(plan, seed, sizes, tally.done), client)
    try:
        with closing(results), progress(_description(plan, None if client else seconds)) as report:
            while (done := _fraction_done(request, tally, sampler)) < 1:
                report(done)
                if checkpoint:
                    checkpoint.save_if_due(tally)
                tally = tally.plus(next(results))
    finally:
        if checkpoint:
            checkpoint.save(tally)
    return request.step(plan, tally.histogram, sampler)


def _plan(request: Request, samplers: Samplers, seed: int) -> tuple[Plan, float]:
    """With the time that it should take: its counted work, at the pilot's pace if there was one."""
    if isinstance(replay := request.replay, Blocks):
        sampler = samplers(_ANY_NUMBER)
        centred = isinstance(replay, CentredBlocks)
        plan = chunked(sampler, replay.draws, replay.size, stake=replay.stake, centred=centred)
    elif draws := (replay.draws if replay else request.draws):
        sampler = samplers(draws)
        plan = chunked(sampler, int(draws))
    else:
        cost, tolerance = request.confidence_cost, request.tolerance and float(request.tolerance)
        sampler = samplers(pairs_needed(TYPICAL_ERROR, tolerance, cost, 1) if tolerance else _ANY_NUMBER)
        started = time.perf_counter()
        with progress("Sizing the run from a pilot"):
            plan, work, pilot_work = plan_by_pilot(sampler, tolerance, cost, seed)
        return plan, work * (time.perf_counter() - started) / pilot_work
    work = sampler.costs.of(plan.draws, plan.size, sampler.units.rows)
    require_feasible(plan.draws, work)
    return plan, work


def _fraction_done(request: Request, tally: Tally, sampler: Sampler) -> float:
    plan = tally.plan
    if plan.enough is None or not tally.done:
        return tally.done / plan.chunks
    proved = request.step(plan, tally.histogram, sampler).apply(None)
    slack = proved.empirical - proved.observed
    return 1.0 if slack <= plan.enough else max(tally.done / plan.chunks, (plan.enough / slack) ** 1.5)


def _description(plan: Plan, seconds: float | None) -> str:
    work = {None: f"{plan.draws:,} draws", 1: "a row for each draw"}.get(
        plan.size, f"blocks of {plan.size} rows"
    )
    for unit, length in [("h", 3600), ("min", 60), ("s", 1)]:
        if seconds and seconds >= 2 * length:
            return f"Sampling {work}, about {seconds / length:.0f} {unit}"
    return f"Sampling {work}"
