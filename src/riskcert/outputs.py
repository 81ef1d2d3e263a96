"""Atomic output: a result appears whole or not at all, and never replaces an earlier one."""

import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from riskcert.errors import RiskcertError

PathLike = str | os.PathLike[str]


def require_free_folder(path: PathLike) -> None:
    target = Path(path)
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        raise RiskcertError(
            f"{target} already exists and is not an empty folder. Choose another, or move it."
        )
    if target.resolve() == Path.cwd():
        raise RiskcertError(f"{target} is the current folder. Name a new folder inside it.")
    parent = next(folder for folder in target.resolve().parents if folder.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise RiskcertError(f"Can't create {target}: {parent} is not a folder that you can write to.")


def write_folder(path: PathLike, files: Mapping[str, bytes]) -> None:
    """Files are written in the order given."""
    require_free_folder(path)
    target = Path(path).resolve()
    with _staging(target) as staging:
        for name, content in files.items():
            _write(staging / name, content)
        staging.rename(target)  # Fails if the target has been filled meanwhile.


def write_file(path: PathLike, content: bytes, *, replace: bool = False) -> None:
    target = Path(path)
    if not replace and os.path.lexists(target):
        raise RiskcertError(f"{target} already exists. Choose another name, or move it.")
    with _staging(target) as staging:
        _write(staging / "content", content)
        # Unlike a rename, a link fails if the target has appeared meanwhile.
        (os.replace if replace else os.link)(staging / "content", target)


@contextmanager
def _staging(target: Path) -> Iterator[Path]:
    staging = target.parent / f".riskcert-partial-{secrets.token_hex(6)}"
    try:
        staging.mkdir(parents=True)
        yield staging
    except OSError as error:
        raise RiskcertError(f"Can't write {target}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _write(path: Path, content: bytes) -> None:
    with path.open("xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
