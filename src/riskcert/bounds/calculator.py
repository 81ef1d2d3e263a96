"""Steps from typed-in facts, run through the one evaluator. Nothing here knows any rule by name."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, get_origin

import msgspec

from riskcert.arguments import exact_share, real
from riskcert.bounds.chain import apply_steps
from riskcert.bounds.rules import known_rules
from riskcert.bounds.step import Proved, Step
from riskcert.errors import RiskcertError

DEFAULT_DELTA = Fraction(1, 20)
_STARTS = ("empirical", "bound")


def facts_of(rule: type[Step]) -> list[msgspec.structs.FieldInfo]:
    return [field for field in msgspec.structs.fields(rule) if field.name not in Step.__struct_fields__]


def calculate(given: Sequence[Mapping[str, Any]]) -> tuple[Proved, Fraction]:
    """What a chain proves, and the delta that it spends. A mapping holds a `rule` and its facts."""
    rules = [known_rules()[facts["rule"]] for facts in given]
    # A rule without facts is a deduction, which can't fail.
    fallible = sum(bool(facts_of(rule)) for rule in rules)
    steps = [
        _step(rule, facts, DEFAULT_DELTA / fallible if facts_of(rule) else Fraction(0))
        for rule, facts in zip(rules, given, strict=True)
    ]
    delta = sum((step.delta for step in steps), Fraction(0))
    if delta >= 1:
        raise RiskcertError(f"The shares of delta add up to {delta}. They must stay below 1.")
    starts = [(at, name) for at, facts in enumerate(given) for name in _STARTS if name in facts]
    if not starts:
        return _from_scratch(steps), delta
    at, name = starts[-1]
    if at or len(starts) > 1:
        raise RiskcertError("Give one of --empirical and --bound, and to the first rule only.")
    value = real(f"--{name}", given[0][name], 0, 1)
    return _from_known(steps, value, value if name == "bound" else None), delta


def _step(rule: type[Step], facts: Mapping[str, Any], share: Fraction) -> Step:
    values: dict[str, Any] = {"delta": exact_share("--delta", facts["delta"]) if "delta" in facts else share}
    if "choices" in facts:
        values["choices"] = {"--choices": facts["choices"]}
    for field in facts_of(rule):
        if field.name in facts:
            values[field.name] = _typed("--" + field.name.replace("_", "-"), facts[field.name], field.type)
    return rule(**values)


def _typed(flag: str, text: Any, kind: Any) -> Any:
    if kind is Fraction:
        return exact_share(flag, text)
    try:
        if get_origin(kind) in (list, dict):
            return msgspec.json.decode(text, type=kind)
        return float(text) if kind is float else msgspec.convert(text, kind, strict=False)
    except (ValueError, msgspec.MsgspecError) as error:
        raise RiskcertError(f"{flag} can't be {text[:60]!r}: {error}.") from error


def _from_scratch(steps: Sequence[Step]) -> Proved:
    try:
        return apply_steps(steps)
    except RiskcertError as error:
        if f"{steps[0].rule} must follow" not in str(error):
            raise
        raise RiskcertError(
            f"{error} Name that rule first, or give its result as --empirical or --bound."
        ) from error


def _from_known(steps: Sequence[Step], empirical: float, bound: float | None) -> Proved:
    """The known figure is about whichever predictor the first rule follows."""
    refusals = []
    for predictor in ("posterior", "ensemble", "single", "vote"):
        try:
            return apply_steps(steps, Proved(predictor, empirical, empirical, bound))
        except RiskcertError as error:
            refusals.append(str(error))
    raise RiskcertError(min(refusals, key=refusals.count))  # The wrong predictors all get the same refusal.
