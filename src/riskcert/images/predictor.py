"""A certified predictor for arrays: what `riskcert fit` makes from an `.npz` file."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
from torch import nn

from riskcert.certificate.folder import Findings, Saved, Supplied
from riskcert.certificate.reading import parse
from riskcert.certificate.records import Certificate
from riskcert.ensembles.ensemble import Ensemble
from riskcert.errors import VerificationError
from riskcert.images.arrays import Encoding, checked_pair, read_arrays
from riskcert.images.features import FEATURE_MAPS
from riskcert.losses import highest
from riskcert.neural.audit import require_labels
from riskcert.neural.devices import private_randomness
from riskcert.neural.rows import Rows

_FILE = "arrays.json"
_MOST_ROW_VALUES = 2**24


class Design(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    encoding: Encoding
    features: str | None = None
    """The fixed feature map under a linear head. Otherwise the model is stored as plain layers."""

    def feature_model(self) -> nn.Module:
        shape, classes = self.encoding.image_shape, self.encoding.classes
        if (
            self.features not in FEATURE_MAPS
            or shape is None
            or not 0 < np.prod(shape, dtype=float) < _MOST_ROW_VALUES
        ):
            raise VerificationError(f"Unknown feature map {self.features!r} for these rows."[:200])
        with private_randomness(0):
            features = FEATURE_MAPS[self.features](*shape)
            return nn.Sequential(features, nn.Linear(features.dimension, len(classes or "1"), bias=False))


class ArrayPredictor(Saved):
    kind = "arrays"

    def __init__(self, design: Design, ensemble: Ensemble) -> None:
        self.design, self.ensemble, self.certificate = design, ensemble, ensemble.certificate

    def predict(self, x: Any, predictor: str | None = None, **options: Any) -> np.ndarray:
        """Labels as they were given. The options are those of `Ensemble.predict`."""
        encoding = self.design.encoding
        return encoding.labels(self.ensemble.predict(encoding.inputs(x), predictor, **options))

    def predict_top(self, x: Any, k: int, predictor: str | None = None, **options: Any) -> np.ndarray:
        """(rows, k): the likeliest labels, best first. This is what a top-k certificate is about."""
        encoding = self.design.encoding
        return encoding.labels(highest(self.ensemble.scores(encoding.inputs(x), predictor, **options), k))

    def files(self) -> dict[str, bytes]:
        return {_FILE: msgspec.json.encode(self.design), **self.ensemble.files()}

    @classmethod
    def from_files(cls, certificate: Certificate, files: Mapping[str, bytes], supplied: Supplied) -> Self:
        design = parse(files[_FILE], Design, _FILE)
        model = design.feature_model() if design.features else None
        return cls(design, Ensemble.from_files(certificate, files, replace(supplied, model=model)))

    def require_runnable(self) -> None:
        self.ensemble.require_runnable()

    def audit(self, data: Any, findings: Findings) -> None:
        require_labels(self.certificate, self.design.encoding.classes or ())
        bound_rows = None
        if data is not None:
            data = getattr(data, "path", data)
            x, y = checked_pair(*(read_arrays(data, "train") if isinstance(data, str | Path) else data))
            encoding, record = self.design.encoding, self.certificate.data
            if x.shape[1:] != encoding.shape:
                raise VerificationError(
                    f"This is not the certified data: its rows' shape isn't {encoding.shape}."
                )
            rows = Rows.of((encoding.inputs(x), encoding.targets(y)), self.ensemble.loss, unseen_labels=True)
            bound_rows = rows.certified_part(record)
        self.ensemble.audit_bound_rows(bound_rows, findings)
