"""Keep a trained prior and posterior in the checkpoint folder, so that a resumed run doesn't train again."""

import hashlib
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from riskcert.neural import storage
from riskcert.neural.attributes import describe, tensor_digest
from riskcert.neural.distribution import Distribution
from riskcert.neural.network import Network
from riskcert.outputs import PathLike, write_folder

Pair = tuple[Distribution, Distribution]


def trained_once(
    train: Callable[[], Pair],
    start: Network,
    job: object,
    hooks: Iterable[object],
    checkpoint: PathLike | None,
) -> Pair:
    """The prior and the posterior. They depend on `start`, `job` and the code of the caller's `hooks`."""
    if checkpoint is None:
        return train()
    codes = [(c.co_code, c.co_consts, c.co_names) for hook in hooks if (c := getattr(hook, "__code__", None))]
    text = repr((job, codes, describe(start.module), tensor_digest(start.state), start.trainable))
    key = hashlib.sha256(re.sub(r" at 0x[0-9a-f]+", "", text).encode()).hexdigest()
    folder = Path(checkpoint) / f"trained-{key[:32]}"
    if not folder.exists():
        prior, posterior = train()
        write_folder(folder, storage.to_files(posterior, prior))
        return prior, posterior
    posterior, saved_prior = storage.from_files(storage.read_files(folder), start.module)
    assert saved_prior is not None
    return saved_prior, posterior
