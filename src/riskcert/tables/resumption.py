"""Keep the fitted learners in the checkpoint folder, so that a resumed run doesn't fit them again."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import safetensors.numpy

from riskcert.outputs import PathLike, write_folder
from riskcert.tables.scorer_files import dump_scorer, load_scorer
from riskcert.tables.scorers import OutOfFold, Scorer
from riskcert.version import __version__

_HELD = "held.safetensors"


def fitted_once(
    fit: Callable[[], tuple[Scorer, OutOfFold]], job: object, checkpoint: PathLike | None
) -> tuple[Scorer, OutOfFold]:
    """`job` is everything that the learners depend on."""
    if checkpoint is None:
        return fit()
    key = hashlib.sha256(repr((job, __version__)).encode()).hexdigest()
    folder = Path(checkpoint) / f"learners-{key[:32]}"
    if not folder.exists():
        scorer, held = fit()
        write_folder(folder, {**dump_scorer(scorer), _HELD: safetensors.numpy.save(held._asdict())})
        return scorer, held
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    return load_scorer(files), OutOfFold(**safetensors.numpy.load(files[_HELD]))
