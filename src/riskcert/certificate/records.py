"""The records of `certificate.json`."""

from fractions import Fraction
from typing import Literal

import msgspec

from riskcert.bounds.step import Step
from riskcert.errors import RiskcertError
from riskcert.losses import Loss, named_loss
from riskcert.outputs import PathLike, write_file
lazy from riskcert.certificate.page import notebook_html
lazy from riskcert.certificate.summary import summary

FORMAT = 1

PredictorName = Literal["posterior", "ensemble", "single", "vote", "holdout"]
DETERMINISTIC = ("single", "vote", "holdout")


class Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Scope(Record, frozen=True, kw_only=True):
    """A claim about one class: `miss` is judged on its rows, `false-alarm` on all the others."""

    rate: Literal["miss", "false-alarm"]
    index: int
    label: str


class Claim(Record, frozen=True, kw_only=True):
    predictor: PredictorName
    bound: float
    steps: list[Step]
    member: int | None = None
    """Which draw a `single` claim is about."""
    scope: Scope | None = None


class DataRecord(Record, frozen=True, kw_only=True):
    """The data is `units` independent rows or groups. A shuffle gave the first `prior_units` to the prior."""

    digest: str
    rows: int
    units: int
    prior_units: int = 0
    split_seed: int | None = None
    grouped: bool = False
    commonest_class_error: float | None = None
    """The error on the bound rows of always guessing their commonest class: context, not a claim."""

    @property
    def m(self) -> int:
        return self.units - self.prior_units


class LossRecord(Record, frozen=True, kw_only=True):
    name: str
    settings: dict[str, bool | int | float | str | list[list[float]]] = {}

    def build(self) -> Loss:
        return named_loss(self.name, self.settings)


class Members(Record, frozen=True, kw_only=True):
    count: int
    errors: list[float] = []
    """Each member's mean loss on the bound rows, or on its sample of them if `sampled`."""
    sampled: bool = False


class Certificate(Record, frozen=True, kw_only=True):
    """Claims that hold together with probability `1 − delta`. The first is about the shipped predictor."""

    format: int
    delta: Fraction
    claims: list[Claim]
    loss: LossRecord
    data: DataRecord
    kl: float | None = None
    members: Members | None = None
    weights: dict[str, str] = {}
    """Digests of the prior, the posterior, and the model's layers and settings."""
    files: dict[str, str] = {}
    seeds: dict[str, int] = {}
    versions: dict[str, str]
    checked: list[str]
    assumed: list[str]

    @property
    def bound(self) -> float:
        return self.claims[0].bound

    @property
    def vacuous(self) -> bool:
        return self.bound >= 1

    def claim(self, predictor: str) -> Claim:
        """The overall claim about one predictor."""
        overall = [claim for claim in self.claims if claim.scope is None]
        for claim in overall:
            if claim.predictor == predictor:
                return claim
        names = ", ".join(dict.fromkeys(claim.predictor for claim in overall))
        raise RiskcertError(f"The certificate has no claim about {predictor!r}. It covers: {names}.")

    def to_json(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self, enc_hook=str), indent=1) + b"\n"

    def save(self, path: PathLike) -> None:
        """Write the certificate alone, as one JSON file."""
        write_file(path, self.to_json())

    def __str__(self) -> str:
        return summary(self)

    def _repr_html_(self) -> str:
        return notebook_html(self)
