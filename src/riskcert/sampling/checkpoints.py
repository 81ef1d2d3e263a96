"""A folder from which an interrupted run resumes, with the same plan and seeds."""

import os
import time
from pathlib import Path
from typing import Literal

import msgspec

from riskcert.certificate.reading import MOST_JSON_BYTES, read_plain_file
from riskcert.errors import RiskcertError
from riskcert.outputs import PathLike, write_file
from riskcert.sampling.chunks import Histogram
from riskcert.sampling.plans import Plan
from riskcert.streams import resolve_seed

FILE = "sampling.json"
SAVE_SECONDS = 5.0


class Tally(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The counts of a plan's first `done` chunks."""

    plan: Plan
    done: int = 0
    histogram: Histogram = {}
    centre: str = ""
    """The digest of the losses that a centred plan subtracts."""

    def plus(self, histogram: Histogram) -> Tally:
        summed = {loss: self.histogram.get(loss, 0) + count for loss, count in histogram.items()}
        return Tally(self.plan, self.done + 1, self.histogram | summed, self.centre)


class _Run(msgspec.Struct, forbid_unknown_fields=True):
    digests: dict[str, str]
    tally: Tally


class _File(msgspec.Struct, forbid_unknown_fields=True):
    riskcert_checkpoint: Literal[1]
    seed: str | None = None
    runs: dict[str, _Run] = {}
    """By their streams: one job may sample several times."""


def checkpoint_seed(checkpoint: PathLike | None, seed: int | None) -> int:
    """The seed of a job: the one that its checkpoint holds, or else `seed` or fresh entropy, then stored."""
    chosen = resolve_seed(seed)
    if checkpoint is None:
        return chosen
    stored = _read(checkpoint)
    if stored.seed is None:
        stored.seed = str(chosen)
        _write(checkpoint, stored)
    if not stored.seed.isdecimal() or (seed is not None and stored.seed != str(chosen)):
        raise _mismatch(checkpoint, "seed")
    return resolve_seed(int(stored.seed))


class Checkpoint:
    """One run's place in the folder's file. `digests` name all that its counts depend on."""

    def __init__(self, path: PathLike, stream: int, digests: dict[str, str]) -> None:
        self.path, self._key, self._digests = path, str(stream), digests
        self._saved_at = -float("inf")

    def load(self) -> Tally | None:
        run = _read(self.path).runs.get(self._key)
        if run is None:
            return None
        for what, digest in self._digests.items():
            if run.digests.get(what) != digest:
                raise _mismatch(self.path, what)
        return run.tally

    def save(self, tally: Tally) -> None:
        stored = _read(self.path)
        stored.runs[self._key] = _Run(self._digests, tally)
        _write(self.path, stored)
        self._saved_at = time.monotonic()

    def save_if_due(self, tally: Tally) -> None:
        if time.monotonic() - self._saved_at >= SAVE_SECONDS:
            self.save(tally)


def _mismatch(path: PathLike, what: str) -> RiskcertError:
    return RiskcertError(
        f"The checkpoint {path} is from a run that differs in its {what}. "
        "Repeat that run's arguments, or name a new folder."
    )


def _read(folder: PathLike) -> _File:
    if not isinstance(folder, str | os.PathLike) or (os.path.lexists(folder) and not Path(folder).is_dir()):
        raise RiskcertError(f"checkpoint must be a folder, or a path that is free for one, not {folder!r}.")
    path = Path(folder) / FILE
    if not os.path.lexists(path):
        return _File(1)
    try:
        return msgspec.json.decode(read_plain_file(path, MOST_JSON_BYTES), type=_File)
    except (msgspec.MsgspecError, RiskcertError) as error:
        raise RiskcertError(f"{path} is not a whole checkpoint. Name a new folder.") from error


def _write(folder: PathLike, stored: _File) -> None:
    write_file(Path(folder) / FILE, msgspec.json.encode(stored), replace=True)
