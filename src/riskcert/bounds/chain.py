"""The one evaluator, used to issue and to verify, and the budget of delta."""

from collections.abc import Iterable, Sequence
from fractions import Fraction

from riskcert.bounds.step import Proved, Step
from riskcert.errors import RiskcertError


def apply_steps(steps: Sequence[Step], proved: Proved | None = None) -> Proved:
    """What the steps prove, from nothing or from what is already `proved`."""
    for step in steps:
        try:
            proved = step.apply(proved)
        except RiskcertError as error:
            raise RiskcertError(f"Step {step.id or step.rule!r}: {error}") from error
    if proved is None:
        raise RiskcertError("The steps end before they bound a true error.")
    return proved


def evaluate(steps: Sequence[Step]) -> tuple[Proved, float]:
    """What the chain proves, and its bound on the true mean loss."""
    proved = apply_steps(steps)
    if proved.bound is None:
        raise RiskcertError("The steps end before they bound a true error.")
    return proved, proved.bound


def ledger(steps: Iterable[Step], delta: Fraction) -> list[Step]:
    """The distinct steps, once it is shown that their shares add up to at most `delta`."""
    distinct: dict[str, Step] = {}
    spent = Fraction(0)
    for step in steps:
        if step.id in distinct:
            if step != distinct[step.id]:
                raise RiskcertError(
                    f"Two different steps have the id {step.id!r}, so they can't share delta."
                )
            continue
        distinct[step.id] = step
        spent += step.delta
        if step.delta < 0 or spent.denominator.bit_length() > 4096:
            raise RiskcertError(f"Step {step.id!r}: its share of delta is negative or needlessly intricate.")
    if spent > delta:
        raise RiskcertError(f"The steps' shares add up to {spent}, which is more than delta = {delta}.")
    return list(distinct.values())
