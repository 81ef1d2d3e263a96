"""Read `.npz` files, and turn their arrays into what a network takes."""

import math
import zipfile
import zlib
from typing import Annotated, Any

import msgspec
import numpy as np

from riskcert.errors import RiskcertError, VerificationError
from riskcert.losses import NO_CLASS, Loss
from riskcert.neural.sources import as_array
from riskcert.outputs import PathLike

MOST_CLASSES = 1000
MOST_BYTES = 2**33
_EXPONENTS = range(-32, 32)
_INPUT_NAMES = {"train": ("x_train",), "test": ("x_test",), None: ("x_test", "x", "x_train")}


def read_arrays(path: PathLike, part: str | None) -> tuple[np.ndarray, np.ndarray | None]:
    """`x_train` and `y_train`, or those of the test part. With no part, the test rows if there are any."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as arrays:  # noqa: PTH123
            name = next((name for name in _INPUT_NAMES[part] if name in arrays), None)
            if name is None:
                wanted = " or ".join(_INPUT_NAMES[part])
                raise RiskcertError(
                    f"{path} has no array named {wanted}. It holds: {', '.join(arrays)[:200]}."
                )
            archive: Any = arrays.zip
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise RiskcertError(
                    f"{path} unpacks to over {MOST_BYTES // 2**30} GiB. Use the library, with a Dataset."
                )
            return arrays[name], arrays.get("y" + name[1:])
    except RiskcertError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise RiskcertError(f"{path} is not a whole .npz file of plain arrays: {error}") from error


class Encoding(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Rows of `shape` are divided by `2^exponent`. Signed images are then moved into [0, 1]."""

    shape: Annotated[tuple[Annotated[int, msgspec.Meta(ge=1)], ...], msgspec.Meta(max_length=32)]
    exponent: Annotated[int, msgspec.Meta(ge=_EXPONENTS[0], le=_EXPONENTS[-1])]
    signed: bool
    classes: (
        Annotated[list[int | float | str | bool], msgspec.Meta(min_length=2, max_length=MOST_CLASSES)] | None
    )
    """None for regression."""

    @classmethod
    def fit(cls, x: np.ndarray, y: np.ndarray, loss: Loss, data_free: bool) -> Encoding:
        """From the prior's rows. A data-free prior reads them all, and pays for `choices`."""
        least, most = float(x.min()), float(x.max())
        exponent = min(max(math.frexp(max(-least, most) * (1 - 1e-9))[1], _EXPONENTS[0]), _EXPONENTS[-1])
        classes = None
        if not loss.regression:
            classes = _numbered_classes(y) if data_free else np.unique(y).tolist()
            if not 2 <= len(classes) <= MOST_CLASSES:
                raise RiskcertError(
                    f"The prior's rows hold {len(classes):,} distinct labels, but a classifier needs 2 to "
                    f"{MOST_CLASSES:,}. If the target is a quantity, choose a regression loss."
                )
        return cls(x.shape[1:], exponent, least < 0, classes)

    @property
    def choices(self) -> dict[str, int]:
        return {"range of the inputs": 2 * len(_EXPONENTS), "number of classes": MOST_CLASSES}

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        """Channels, height and width."""
        if len(self.shape) == 2:
            return 1, self.shape[0], self.shape[1]
        if len(self.shape) != 3:
            return None
        first, middle, last = self.shape
        return (last, first, middle) if last < first else (first, middle, last)

    def inputs(self, x: Any) -> np.ndarray:
        x = as_array(x, "The inputs")
        if x.shape[1:] != self.shape:
            raise RiskcertError(f"The predictor takes rows of shape {self.shape}, not {x.shape[1:]}.")
        if self.image_shape not in (None, self.shape) and len(self.shape) == 3:
            x = x.transpose(0, 3, 1, 2)
        values = x.astype(np.float32, order="C").reshape(
            len(x), *(self.image_shape or [math.prod(self.shape)])
        )
        values *= 2.0**-self.exponent
        return (values + 1) / 2 if self.signed and self.image_shape else values

    def targets(self, y: np.ndarray) -> np.ndarray:
        if self.classes is None:
            return y
        found, codes = np.unique(y, return_inverse=True)
        known = {label: code for code, label in enumerate(self.classes)}
        return np.array([known.get(label, NO_CLASS) for label in found.tolist()])[codes]

    def labels(self, predictions: np.ndarray) -> np.ndarray:
        if self.classes is None:
            return predictions
        if predictions.max() >= len(self.classes):
            raise VerificationError("The saved model gives more scores than there are saved classes.")
        # Scores that hold a NaN were counted as wrong, so any label is as good.
        return np.asarray(self.classes)[predictions]


def checked_pair(x: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    if y is None:
        raise RiskcertError("There is no y_train. Give one label for each row of x_train.")
    x, y = as_array(x, "x_train"), np.asarray(y)
    if x.ndim < 2 or not x.size:
        raise RiskcertError(f"x_train has shape {x.shape}. It needs rows, each with at least one value.")
    if y.shape not in ((len(x),), (len(x), 1)):
        raise RiskcertError(
            f"x_train has {len(x):,} rows, but y_train has shape {y.shape}. Give one label for each."
        )
    y = y.reshape(-1)
    if y.dtype.kind == "S":
        y = np.char.decode(y, "utf-8", "backslashreplace")
    elif y.dtype.kind == "O":
        y = y.astype(str)
    for name, values in (("x_train", x), ("y_train", y)):
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            row = np.isfinite(values).reshape(len(x), -1).all(axis=1).argmin()
            raise RiskcertError(f"Row {row} of {name} holds NaN or infinity. Fill or remove it.")
    if y.dtype.kind not in "biufU":
        raise RiskcertError(f"y_train must hold numbers or text, not {y.dtype}.")
    return x, y


def _numbered_classes(y: np.ndarray) -> list[Any]:
    if y.dtype.kind == "U" or y.min() < 0 or y.max() >= MOST_CLASSES or (y != y.astype(np.int64)).any():
        raise RiskcertError(
            "A data-free prior can't read the names of the classes from the rows. "
            f"Number the labels from 0 (to at most {MOST_CLASSES - 1}), or give the prior some rows."
        )
    return list(range(max(2, int(y.max()) + 1)))
