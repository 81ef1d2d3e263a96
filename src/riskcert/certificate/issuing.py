"""Turn steps into claims, and claims into a certificate that has passed the verifier's own arithmetic."""

import platform
import sys
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, cast

import msgspec
import numpy as np

from riskcert.bounds.chain import evaluate
from riskcert.bounds.step import Step
from riskcert.certificate.arithmetic import HEADROOM, check_arithmetic
from riskcert.certificate.records import (
    FORMAT,
    Certificate,
    Claim,
    DataRecord,
    LossRecord,
    PredictorName,
    Scope,
)
from riskcert.losses import ErrorRate, Loss
from riskcert.version import __version__

_LIBRARIES = {"numpy": "numpy", "torch": "torch", "sklearn": "scikit-learn"}


def make_claim(steps: Sequence[Step], *, member: int | None = None, scope: Scope | None = None) -> Claim:
    proved, bound = evaluate(steps)
    predictor = cast(PredictorName, proved.predictor)
    return Claim(
        predictor=predictor,
        bound=min(1.0, bound * (1 + HEADROOM)),
        steps=list(steps),
        member=member,
        scope=scope,
    )


def issue(
    claims: Sequence[Claim],
    *,
    delta: Fraction,
    loss: Loss,
    data: DataRecord,
    checked: Sequence[str] = (),
    assumed: Sequence[str] = (),
    **facts: Any,
) -> Certificate:
    """Claims share a step, and its share of delta, only by holding the very same object."""
    named: dict[int, Step] = {}
    for claim in claims:
        for step in claim.steps:
            if id(step) not in named:
                named[id(step)] = msgspec.structs.replace(step, id=f"s{len(named) + 1}")
    unit = "groups" if data.grouped else "rows"
    always = [
        f"The {unit} were drawn independently from one distribution.",
        f"Future {unit} come from that same distribution.",
        "This is the only certificate tried: the model, options and seed were not picked by their results.",
    ]
    certificate = Certificate(
        format=FORMAT,
        delta=delta,
        claims=[msgspec.structs.replace(c, steps=[named[id(step)] for step in c.steps]) for c in claims],
        loss=LossRecord(name=loss.name, settings=loss.settings()),
        data=data,
        versions=_versions(),
        checked=list(dict.fromkeys(checked)),
        assumed=list(dict.fromkeys([*always, *assumed])),
        **facts,
    )
    check_arithmetic(certificate)
    return certificate


def commonest_class_error(targets: np.ndarray, loss: Loss) -> float | None:
    if not isinstance(loss, ErrorRate):
        return None
    return float(1 - np.unique(targets, return_counts=True)[1].max() / len(targets))


def _versions() -> dict[str, str]:
    used = {
        name: str(sys.modules[module].__version__)
        for module, name in _LIBRARIES.items()
        if module in sys.modules
    }
    return {"riskcert": __version__, "python": platform.python_version(), **used}
