"""Open what was saved: `load` and `verify`."""

import os
import pkgutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from riskcert.certificate.arithmetic import check_arithmetic
from riskcert.certificate.folder import Findings, Saved, StoredFiles, Supplied
from riskcert.certificate.reading import read_certificate
from riskcert.certificate.records import Certificate
from riskcert.certificate.summary import bullets, guarantee
from riskcert.errors import RiskcertError, VerificationError
from riskcert.losses import LossLike
from riskcert.outputs import PathLike
lazy from riskcert.neural.rows import certified_rows

# Imported on demand: most need PyTorch or scikit-learn.
_KINDS = {
    "posterior": "riskcert.neural.gibbs_predictor:GibbsPredictor",
    "ensemble": "riskcert.ensembles.ensemble:Ensemble",
    "arrays": "riskcert.images.predictor:ArrayPredictor",
    "table": "riskcert.tables.predictor:TablePredictor",
    "forest": "riskcert.forests.predictor:CertifiedForest",
    "holdout": "riskcert.holdout:HoldoutResult",
}


@dataclass(frozen=True)
class Report:
    """The outcome of a verification that found no conflict."""

    certificate: Certificate
    checked: list[str]
    unchecked: list[str]

    @property
    def bound(self) -> float:
        return self.certificate.bound

    def __str__(self) -> str:
        return "\n".join(
            [
                f"Verified. {guarantee(self.certificate)}",
                *bullets("Checked", self.checked),
                *bullets("Not checked", self.unchecked),
                *bullets("Assumed", self.certificate.assumed),
                "",
                "A certificate is a checkable claim, not a signature: a dishonest issuer can lie about",
                "whatever the verifier wasn't given.",
            ]
        )


def load(path: PathLike, model: Any = None, *, loss: LossLike = None, trusted: Sequence[str] = ()) -> Any:
    """The predictor saved in a folder. Pass `model` if it was built from your own module class."""
    certificate = read_certificate(path)
    if not Path(path).is_dir() or not certificate.files:
        raise RiskcertError(f"{path} is a certificate alone. Pass the folder that holds its predictor.")
    check_arithmetic(certificate)
    with _malformed_as_refusal():
        predictor = _open(Path(path), certificate, Supplied(model, loss, tuple(trusted)))
        predictor.require_runnable()
        return predictor


def verify(
    path: PathLike, data: Any = None, model: Any = None, *, loss: LossLike = None, trusted: Sequence[str] = ()
) -> Report:
    """Check a certificate against all the evidence given, or raise `VerificationError`."""
    certificate = read_certificate(path)
    check_arithmetic(certificate)
    findings = Findings(
        ["Each bound follows from its recorded facts, and the shares add up to at most delta."]
    )
    if Path(path).is_dir() and certificate.files:
        with _malformed_as_refusal():
            predictor = _open(Path(path), certificate, Supplied(model, loss, tuple(trusted)))
            findings.checked.append("Every saved file has its recorded digest.")
            predictor.audit(data, findings)
    else:
        findings.unchecked.append("The weights, KL, log density ratios and counts: no predictor was given.")
        if data is not None:
            _check_lone_digest(certificate, data)
            findings.checked.append("The data has the recorded digest.")
    if data is None:
        findings.unchecked.append("The data's digest and the counts of errors: no data was given.")
    findings.unchecked.append(
        "That the prior, the options and the seeds were fixed before the bound rows were seen."
    )
    return Report(certificate, findings.checked, findings.unchecked)


def _open(folder: Path, certificate: Certificate, supplied: Supplied) -> Saved:
    files = StoredFiles(folder, certificate)
    if files.kind not in _KINDS:
        raise VerificationError(
            f"Unknown kind of predictor {files.kind[:80]!r}. A newer riskcert may know it."
        )
    kind: type[Saved] = pkgutil.resolve_name(_KINDS[files.kind])
    return kind.from_files(certificate, files, supplied)


def _check_lone_digest(certificate: Certificate, data: Any) -> None:
    if isinstance(data, str | os.PathLike) or "posterior" not in certificate.weights:
        raise RiskcertError(
            "Only the predictor knows how to read this data. Pass its folder, not the lone file."
        )
    certified_rows(data, certificate.loss.build(), certificate.data)


@contextmanager
def _malformed_as_refusal() -> Iterator[None]:
    """Whatever a library makes of a stranger's bytes, the outcome is a refusal that names it."""
    try:
        yield
    except RiskcertError:
        raise
    except Exception as error:
        raise VerificationError(
            f"The saved predictor is malformed: {type(error).__name__}: {error}"[:400]
        ) from error
