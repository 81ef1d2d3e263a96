"""Read a certificate from a stranger: limit, parse, audit, and only then construct."""

import functools
import json
import operator
import re
import stat
from collections import Counter
from fractions import Fraction
from pathlib import Path
from typing import Any

import msgspec

from riskcert.bounds.rules import known_rules
from riskcert.certificate.records import FORMAT, Certificate, Claim
from riskcert.errors import RiskcertError, VerificationError
from riskcert.outputs import PathLike

CERTIFICATE = "certificate.json"
MOST_JSON_BYTES = 32 * 2**20
MOST_VALUES = 2_000_000
FRACTION_PATTERN = r"[0-9]{1,200}(/[1-9][0-9]{0,199})?"


def read_certificate(path: PathLike) -> Certificate:
    """Parse a certificate, or a folder's. This does not verify it."""
    path = Path(path)
    if not path.exists():
        raise RiskcertError(f"{path} does not exist.")
    file = path / CERTIFICATE if path.is_dir() else path.resolve()
    content = read_plain_file(file, MOST_JSON_BYTES)
    # Parsed, a two-byte value takes fifty bytes or more, so the size alone doesn't limit memory.
    if sum(map(content.count, (b",", b"[", b"{"))) > MOST_VALUES:
        raise VerificationError(f"{file.name} holds more than the limit of {MOST_VALUES:,} values.")
    number = parse(content, _Header, file.name).format
    if number != FORMAT:
        raise VerificationError(
            f"The certificate has format {number}; this riskcert reads {FORMAT}. Upgrade it."
        )
    for claim in parse(content, _Outline, file.name).claims:
        for step in claim.steps:
            if step.rule not in known_rules():
                raise VerificationError(f"Unknown rule {step.rule[:80]!r}. A newer riskcert may know it.")
    stored = parse(content, stored_type(), file.name)
    json.loads(content, object_pairs_hook=_refuse_repeated_keys)
    claims = [Claim(**msgspec.structs.asdict(claim)) for claim in stored.claims]
    return Certificate(**{**msgspec.structs.asdict(stored), "claims": claims})


def read_plain_file(path: Path, most_bytes: int) -> bytes:
    """Links, pipes and devices are refused: they could reach outside the folder, or never end."""
    try:
        status = path.lstat()
        if not stat.S_ISREG(status.st_mode):
            raise VerificationError(f"{path.name} is a link or a special file. Only plain files are read.")
        if status.st_size > most_bytes:
            raise VerificationError(f"{path.name} is larger than the limit of {most_bytes:,} bytes.")
        return path.read_bytes()
    except OSError as error:
        raise VerificationError(f"Can't read {path}: {error.strerror}.") from error


def parse[T](content: bytes, kind: type[T], name: str) -> T:
    try:
        return msgspec.json.decode(content, type=kind, dec_hook=_fraction)
    except (ValueError, msgspec.MsgspecError, RecursionError) as error:
        raise VerificationError(f"{name} is malformed: {str(error)[:300]}.") from error


@functools.cache
def stored_type() -> Any:
    """`Certificate`, with its steps narrowed to the union of the known rules."""
    rules: Any = functools.reduce(operator.or_, known_rules().values())
    claim: Any = msgspec.defstruct("Claim", [("steps", list[rules])], bases=(Claim,), kw_only=True)
    return msgspec.defstruct("Certificate", [("claims", list[claim])], bases=(Certificate,), kw_only=True)


def _refuse_repeated_keys(pairs: list[tuple[str, object]]) -> None:
    """A person would read the first value, and the verifier check the last."""
    for key, count in Counter(key for key, _ in pairs).most_common(1):
        if count > 1:
            raise VerificationError(f"The certificate gives {key[:80]!r} twice in one record.")


def _fraction(kind: type, value: object) -> Fraction:
    if not (isinstance(value, str) and re.fullmatch(FRACTION_PATTERN, value)):
        raise ValueError('Expected a fraction such as "1/20"')
    return Fraction(value)


class _Header(msgspec.Struct):
    format: int


class _StepOutline(msgspec.Struct):
    rule: str


class _ClaimOutline(msgspec.Struct):
    steps: list[_StepOutline]


class _Outline(msgspec.Struct):
    claims: list[_ClaimOutline]
