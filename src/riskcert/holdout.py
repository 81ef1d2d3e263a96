"""The hold-out certificate, for any fixed model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, NoReturn, Self

import msgspec
import numpy as np

from riskcert.arguments import Probability, exact_share
from riskcert.bounds.rules.fixed import Holdout
from riskcert.certificate.folder import Findings, Saved, Supplied
from riskcert.certificate.issuing import commonest_class_error, issue, make_claim
from riskcert.certificate.per_class import class_counts
from riskcert.certificate.reading import parse
from riskcert.certificate.records import Certificate, Claim, DataRecord
from riskcert.errors import RiskcertError, VerificationError
from riskcert.fixed.files import Columns
from riskcert.fixed.models import is_model, outputs_of, pair_of, targets_of, tidy_outputs
from riskcert.fixed.outcomes import Outcomes, outcomes_of
from riskcert.fixed.seen import UNSEEN, refuse_seen_rows
from riskcert.losses import NO_CLASS, Custom, Loss, LossLike, as_loss
from riskcert.tables.costs import LabelledCosts
from riskcert.tables.limits import MAX_CLASSES, require_at_most
from riskcert.tables.reading import ReadOptions, read_table
from riskcert.tables.source import TableFile
from riskcert.units import Units

_MANIFEST = "holdout.json"
_FORMAT = 1


def certify_holdout(
    model: Any,
    data: Any,
    *,
    delta: Probability = 0.05,
    loss: LossLike | LabelledCosts = None,
    groups: Any = None,
    per_class: bool = False,
    classes: Sequence[Any] | None = None,
) -> HoldoutResult:
    """Bound a fixed model's true loss from rows that it never saw.

    `model` is an estimator, a `torch.nn.Module` or a function, and `data` is `(x, y)`. Or `model` is the
    predictions or scores themselves, and `data` is `y`. `classes` lists the labels of the scores' columns
    or of a cost matrix; the default is the estimator's `classes_`, or 0, 1, 2, …
    """
    share, chosen = exact_share("delta", delta), loss if isinstance(loss, LabelledCosts) else as_loss(loss)
    if is_model(model):
        refuse_seen_rows(model, data, groups)
    classes = getattr(model, "classes_", None) if classes is None else classes
    outcomes = outcomes_of(*_run(model, data, chosen), chosen, classes)
    return _issue(outcomes, groups, share, per_class, None)


def certify_file(
    path: Path, columns: Columns, *, delta: Probability, loss: Loss | LabelledCosts, per_class: bool
) -> HoldoutResult:
    """The same from a table that holds the predictions."""
    share = exact_share("delta", delta)
    if isinstance(loss, Loss) and loss.needs_scores and columns.scores is None:
        raise RiskcertError(f"The {loss.words} needs a score for each class. Pass --scores PREFIX.")
    frame = read_table(path, columns.reading)
    outputs, y, groups, classes = columns.take(frame, isinstance(loss, Loss) and loss.regression)
    return _issue(outcomes_of(outputs, y, loss, classes), groups, share, per_class, columns)


class _Manifest(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    classes: list[str | int | float | bool] | None
    """None where they are read from the targets."""
    columns: Columns | None


@dataclass
class HoldoutResult(Saved):
    """A certificate, and how to recount it. Neither the model nor any row is stored."""

    certificate: Certificate
    _manifest: _Manifest
    _supplied: Supplied

    kind = "holdout"

    @property
    def bound(self) -> float:
        return self.certificate.bound

    def __str__(self) -> str:
        return str(self.certificate)

    def __repr__(self) -> str:
        return f"HoldoutResult(bound={self.bound})"

    def predict(self, *args: Any, **options: Any) -> NoReturn:
        raise RiskcertError("A hold-out certificate doesn't store its model. Predict with the model itself.")

    def files(self) -> dict[str, bytes]:
        return {_MANIFEST: msgspec.json.encode(self._manifest, enc_hook=str)}

    @classmethod
    def from_files(cls, certificate: Certificate, files: Mapping[str, bytes], supplied: Supplied) -> Self:
        manifest = parse(files[_MANIFEST], _Manifest, _MANIFEST)
        if manifest.format != _FORMAT:
            raise VerificationError(f"{_MANIFEST} has format {manifest.format}. Upgrade riskcert.")
        if any([step.rule for step in claim.steps] != ["holdout"] for claim in certificate.claims):
            raise VerificationError("A hold-out result has a claim by another rule.")
        return cls(certificate, manifest, supplied)

    def audit(self, data: Any, findings: Findings) -> None:
        """`data` is the table file, or `(x, y)` with the model, or `(predictions, y)`. Groups go third."""
        findings.unchecked.append("That the model never saw these rows.")
        if data is None:
            return
        loss = self.certificate.loss.build()
        if isinstance(loss, Custom):
            if self._supplied.loss is None:
                findings.unchecked.append("The data and the counts: pass the issuer's own function as loss=.")
                return
            loss = as_loss(self._supplied.loss)
        outputs, y, groups = self._read(data, loss)
        outcomes = outcomes_of(outputs, y, loss, self._manifest.classes)
        units, stated = Units(len(y), groups), self.certificate
        if _data_record(outcomes, units) != stated.data:
            raise VerificationError(
                "This is other data: its predictions, targets or groups have another digest."
            )
        counts = {
            claim.scope: _counts(claim)
            for claim in _claims(outcomes, units, stated.delta, len(stated.claims) > 1)
        }
        for claim in stated.claims:
            if _counts(claim) != counts.get(claim.scope):
                raise VerificationError(
                    f"The counts of step {claim.steps[0].id!r} are not those of the data."
                )
        findings.checked.append("The data has the recorded digest, and the losses were recounted.")
        if self._supplied.model is None:
            findings.unchecked.append("That the predictions are the model's.")

    def _read(self, data: Any, loss: Loss) -> tuple[np.ndarray, np.ndarray, Any]:
        columns = self._manifest.columns
        if isinstance(data, str | Path):
            data = TableFile(Path(data))
        if isinstance(data, TableFile) and columns is not None:
            frame = read_table(data.path, columns.reading if data.options == ReadOptions() else data.options)
            return columns.take(frame, loss.regression)[:3]
        model = self._supplied.model
        if model is not None and not isinstance(data, tuple | list):
            data = pair_of(data)
        if not isinstance(data, tuple | list) or len(data) != 2 + self.certificate.data.grouped:
            raise RiskcertError("Pass data=(predictions, y), or data=(x, y) and model=. Any groups go third.")
        outputs, y = _run(data[0], data[1], loss) if model is None else _run(model, data[:2], loss)
        return outputs, y, data[2] if len(data) == 3 else None


def _run(model: Any, data: Any, loss: Loss | LabelledCosts) -> tuple[np.ndarray, np.ndarray]:
    if is_model(model):
        x, y = pair_of(data)
        return outputs_of(model, x, scores=isinstance(loss, Loss) and loss.needs_scores, probe=True), y
    if isinstance(data, tuple) and len(data) == 2 and np.ndim(data[1]):
        data = data[1]
    y = targets_of(data)
    return tidy_outputs(model, len(y)), y


def _issue(
    outcomes: Outcomes, groups: Any, delta: Fraction, per_class: bool, columns: Columns | None
) -> HoldoutResult:
    units = Units(len(outcomes.targets), groups)
    predictions = outcomes.predictions
    blank = int((~np.isfinite(predictions) if outcomes.loss.regression else predictions == NO_CLASS).sum())
    certificate = issue(
        _claims(outcomes, units, delta, per_class),
        delta=delta,
        loss=outcomes.loss,
        data=_data_record(outcomes, units),
        checked=[f"{blank:,} row(s) without a usable prediction were given the greatest loss."] * bool(blank),
        assumed=[
            UNSEEN.format("The model"),
            "Each prediction depends on its own row alone, and not on its target.",
        ],
    )
    classes = outcomes.classes if outcomes.classes_fixed and outcomes.classes else None
    return HoldoutResult(certificate, _Manifest(_FORMAT, classes, columns), Supplied(loss=outcomes.loss))


def _data_record(outcomes: Outcomes, units: Units) -> DataRecord:
    return DataRecord(
        digest=units.digest(outcomes.digest),
        rows=units.rows,
        units=units.count,
        grouped=units.grouped,
        commonest_class_error=commonest_class_error(outcomes.targets, outcomes.loss),
    )


def _claims(outcomes: Outcomes, units: Units, delta: Fraction, per_class: bool) -> list[Claim]:
    errors, levels = units.total(outcomes.losses, outcomes.loss.levels)
    overall = make_claim(
        [Holdout(delta=delta / 2 if per_class else delta, errors=errors, m=units.count, levels=levels)]
    )
    if not per_class:
        return [overall]
    if units.grouped or outcomes.loss.regression:
        raise RiskcertError(
            "Claims per class don't combine with groups or with regression. Drop one of them."
        )
    classes, claims = len(outcomes.classes), [overall]
    require_at_most(classes, MAX_CLASSES, "classes")
    for scope, errors, m in class_counts(outcomes.predictions, outcomes.targets, outcomes.classes):
        if scope.rate == "miss":
            share = delta / 3 / classes
        else:
            # A false-alarm rate conditions only on which rows are in its class, so its share may not depend
            # on how many other classes these rows happen to hold.
            share = (
                delta / 6 * (Fraction(1, classes) if outcomes.classes_fixed else 1 - Fraction(m, units.rows))
            )
        claims.append(make_claim([Holdout(delta=share, errors=errors, m=m)], scope=scope))
    return claims


def _counts(claim: Claim) -> Any:
    return msgspec.structs.replace(claim.steps[0], id="", delta=Fraction(0), choices={})
