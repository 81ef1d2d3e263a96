"""A certified predictor for tables: fixed learners under a derandomised head."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd
import safetensors.numpy

from riskcert.certificate.folder import Findings, Saved, Supplied
from riskcert.certificate.reading import parse
from riskcert.certificate.records import Certificate
from riskcert.certificate.summary import printable
from riskcert.ensembles.ensemble import Ensemble
from riskcert.errors import RiskcertError, VerificationError
from riskcert.losses import Loss, highest
from riskcert.neural.rows import Rows
from riskcert.overlap import require_no_overlap
from riskcert.tables.digest import row_fingerprints
from riskcert.tables.estimator_scorer import EstimatorScorer
from riskcert.tables.head import build_head
from riskcert.tables.labelled import LabelledTable
from riskcert.tables.layout import Layout
from riskcert.tables.outcome import Outcome
from riskcert.tables.scorer_files import dump_scorer, load_scorer
from riskcert.tables.scorers import Scorer, take
from riskcert.tables.source import TableFile
from riskcert.units import Units

MANIFEST, _ROWS = "table.json", "rows.safetensors"

_File = TableFile | Path | str


class _Manifest(msgspec.Struct, forbid_unknown_fields=True):
    layout: Layout
    outcome: Outcome


@dataclass(repr=False, eq=False)
class TablePredictor(Saved):
    """`x` is a DataFrame, an array or a file's path. `predictor` names a claim; the default is the first."""

    certificate: Certificate
    layout: Layout
    outcome: Outcome
    scorer: Scorer
    ensemble: Ensemble
    seen: np.ndarray
    """The sorted fingerprints of the rows that it was fitted on."""

    kind = "table"

    @property
    def loss(self) -> Loss:
        return self.ensemble.loss

    @property
    def bound(self) -> float:
        return self.certificate.bound

    def __str__(self) -> str:
        return f"{self.certificate}\n\n{printable(self.scorer.describe())}"

    def predict(
        self, x: Any, predictor: str | None = None, *, bits: Any = None, seed: int | None = None
    ) -> np.ndarray:
        """A label or a value for each row."""
        scores = self._learners_scores(x)
        return self.outcome.decode(self.ensemble.predict(scores, predictor, bits=bits, seed=seed))

    def scores(self, x: Any, predictor: str | None = None, seed: int | None = None) -> np.ndarray:
        """(rows, classes), in the order of `outcome.classes`. The highest is the prediction."""
        return self.ensemble.scores(self._learners_scores(x), predictor, seed=seed)[:, : self.scorer.classes]

    def predict_top(
        self, x: Any, k: int, predictor: str | None = None, seed: int | None = None
    ) -> np.ndarray:
        """(rows, k): the likeliest labels, best first. This is what a top-k certificate is about."""
        return self.outcome.decode(highest(self.scores(x, predictor, seed), k))

    def features_in(self, file_rows: pd.DataFrame) -> pd.DataFrame:
        """The features among the rows of a file, whose cells are text."""
        frame = self.layout.select(file_rows)
        return self.layout.typed(frame) if isinstance(self.scorer, EstimatorScorer) else frame

    def refuse_seen_rows(self, x: Any) -> None:
        require_no_overlap((self.seen,), row_fingerprints(self._features(x)), "predictor")

    def _features(self, x: Any) -> pd.DataFrame:
        return self.features_in(self.layout.read_new(x)) if isinstance(x, _File) else self.layout.select(x)

    def _learners_scores(self, x: Any) -> np.ndarray:
        return self.scorer.scores(self._features(x))

    def require_runnable(self) -> None:
        self.ensemble.require_runnable()

    def files(self) -> dict[str, bytes]:
        manifest = msgspec.json.encode(_Manifest(self.layout, self.outcome))
        seen = safetensors.numpy.save({"seen": self.seen})
        return {MANIFEST: manifest, _ROWS: seen, **dump_scorer(self.scorer), **self.ensemble.files()}

    @classmethod
    def from_files(cls, certificate: Certificate, files: Mapping[str, bytes], supplied: Supplied) -> Self:
        saved = parse(files[MANIFEST], _Manifest, MANIFEST)
        outcome, scorer, loss = saved.outcome, load_scorer(files, supplied.trusted), certificate.loss.build()
        classes = outcome.classes or []
        if (scorer.classes or 0) != len(classes) or loss.regression == bool(classes):
            raise VerificationError(f"{MANIFEST}, the learners and the loss disagree about the classes.")
        for scope in (claim.scope for claim in certificate.claims if claim.scope):
            if not (0 <= scope.index < len(classes) and scope.label == str(classes[scope.index])):
                raise VerificationError(f"A claim names the class {scope.label!r}, but is about another.")
        own = outcome.on_indices(supplied.loss) if loss.name == "custom" else None
        head = build_head(scorer, loss, outcome.centre, outcome.spread)
        ensemble = Ensemble.from_files(certificate, files, replace(supplied, model=head, loss=own))
        seen = safetensors.numpy.load(files[_ROWS])["seen"]
        return cls(certificate, saved.layout, outcome, scorer, ensemble, seen)

    def audit(self, data: Any, findings: Findings) -> None:
        """`data` is a file, a DataFrame that holds the target, `(x, y)` or `(x, y, groups)`."""
        rows = None if data is None else self._replay_split(data)
        if rows is not None:
            findings.checked.append("The split was replayed, and the learners were run on the bound rows.")
        self.ensemble.audit_bound_rows(rows, findings)
        findings.unchecked.append("That the learners were fitted on the prior's rows alone.")

    def _replay_split(self, data: Any) -> Rows:
        record, table = self.certificate.data, self._labelled(data)
        if record.grouped and not table.units.grouped:
            raise RiskcertError("The certificate is about groups. Pass data=(x, y, groups).")
        sizes = len(table.targets), table.units.count, table.units.grouped
        if table.digest() != record.digest or sizes != (record.rows, record.units, record.grouped):
            raise VerificationError(
                f"This is other data: its digest is not the recorded one ({len(table.targets):,} rows here, "
                f"{record.rows:,} certified). The cells and the order of the rows must be the same."
            )
        if record.split_seed is None:
            raise VerificationError("The certificate doesn't record the seed of its split.")
        _, bound = table.units.split(record.split_seed, record.prior_units)
        features = take(table.features, bound)
        scores = self.scorer.scores(self.features_in(features) if isinstance(data, _File) else features)
        encode = self.outcome.encode if isinstance(data, tuple) else self.outcome.encode_text
        return head_rows(scores, encode(table.targets[bound]), self.loss, table.units.subset(bound))

    def _labelled(self, data: Any) -> LabelledTable:
        regression = self.loss.regression
        if isinstance(data, tuple) and len(data) in (2, 3):
            return LabelledTable.of(self.layout.select(data[0]), *data[1:], regression=regression)
        if not isinstance(data, _File | pd.DataFrame):
            raise RiskcertError("data must be a file, a DataFrame with the target, (x, y) or (x, y, groups).")
        frame = self.layout.read_again(data) if isinstance(data, _File) else data.rename(columns=str)
        if self.layout.target is None or not self.layout.named:
            raise RiskcertError("The fitted columns had no names. Verify in Python, with data=(x, y).")
        try:
            return LabelledTable.within(frame, self.layout, regression)
        except RiskcertError as error:  # the certified table had these columns, and a target in every row
            raise VerificationError(f"This is other data. {error}") from error


def head_rows(scores: np.ndarray, targets: np.ndarray, loss: Loss, units: Units) -> Rows:
    return Rows.of((scores, targets), loss=loss, groups=units.codes, unseen_labels=True)
