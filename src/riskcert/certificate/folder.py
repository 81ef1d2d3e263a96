"""A saved result: `certificate.json` and the files whose digests it records."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import msgspec

from riskcert.certificate.reading import CERTIFICATE, MOST_JSON_BYTES, parse, read_plain_file
from riskcert.certificate.records import Certificate
from riskcert.errors import VerificationError
from riskcert.losses import LossLike
from riskcert.outputs import PathLike, write_folder

KIND_FILE = "predictor.json"
MOST_FILES = 64
MOST_FOLDER_BYTES = 16 * 2**30


@dataclass
class Findings:
    """What a verifier could and could not do."""

    checked: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Supplied:
    """What a reader brings to a folder."""

    model: Any = None
    loss: LossLike = None
    trusted: tuple[str, ...] = ()


class Saved:
    """A certified predictor that saves, loads and verifies."""

    kind: ClassVar[str]
    certificate: Certificate

    def files(self) -> dict[str, bytes]:
        raise NotImplementedError

    @classmethod
    def from_files(cls, certificate: Certificate, files: Mapping[str, bytes], supplied: Supplied) -> Self:
        raise NotImplementedError

    def audit(self, data: Any, findings: Findings) -> None:
        """Check the certificate against these weights, and `data` unless None. Raise on any conflict."""
        raise NotImplementedError

    def require_runnable(self) -> None:
        """Raise if the files alone were enough to verify, but not to predict."""

    def save(self, path: PathLike) -> None:
        files = {KIND_FILE: msgspec.json.encode({"kind": self.kind}), **self.files()}
        digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        certificate = msgspec.structs.replace(self.certificate, files=digests)
        write_folder(path, {**files, CERTIFICATE: certificate.to_json()})
        self.certificate = certificate


class _Kind(msgspec.Struct, forbid_unknown_fields=True):
    kind: str


class StoredFiles(dict[str, bytes]):
    """A folder's files, each shown to have its recorded digest."""

    def __init__(self, folder: Path, certificate: Certificate) -> None:
        if len(certificate.files) > MOST_FILES:
            raise VerificationError(f"The certificate lists more than {MOST_FILES} files.")
        room = MOST_FOLDER_BYTES
        for name, digest in certificate.files.items():
            if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,63}", name):
                raise VerificationError(f"{name[:80]!r} is not the name of a file inside the folder.")
            self[name] = read_plain_file(folder / name, MOST_JSON_BYTES if name.endswith(".json") else room)
            room -= len(self[name])
            if hashlib.sha256(self[name]).hexdigest() != digest:
                raise VerificationError(f"{name} was changed: its digest is not the one in the certificate.")

    def __missing__(self, name: str) -> bytes:
        raise VerificationError(f"The certificate records no digest for {name}, which the predictor needs.")

    @property
    def kind(self) -> str:
        return parse(self[KIND_FILE], _Kind, KIND_FILE).kind
