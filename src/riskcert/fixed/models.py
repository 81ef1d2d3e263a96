"""What a fixed model says about each row: an estimator, a PyTorch module or a function."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
lazy import torch

from riskcert.certificate.folder import Saved
from riskcert.errors import RiskcertError
from riskcert.fixed.labels import Labels, array_of, column_of
from riskcert.losses import ErrorRate
lazy from riskcert.neural.network import call, private_copy
lazy from riskcert.neural.rows import Inputs
lazy from riskcert.neural.sources import DatasetSource

_BATCH_ROWS = 512
_PROBE_ROWS = (2, 32)
_ROUNDING = 2e-2  # Of the largest output: bfloat16 keeps under three digits.


def is_module(model: Any) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def is_model(model: Any) -> bool:
    return callable(model) or hasattr(model, "predict")


def is_riskcert_predictor(model: Any) -> bool:
    owner = getattr(model, "__self__", model)
    return isinstance(owner, Saved) or hasattr(owner, "certificate_")


def count_rows(x: Any) -> int:
    if isinstance(x, Mapping) and x:
        return count_rows(next(iter(x.values())))
    try:
        return int(x.shape[0]) if hasattr(x, "shape") else len(x)
    except (TypeError, IndexError) as error:
        raise RiskcertError(
            f"x must be an array, a table or a list of rows, not a {type(x).__name__}."
        ) from error


def pair_of(data: Any) -> tuple[Any, np.ndarray]:
    """`(x, y)`, where `y` has a value for each row."""
    if _is_dataset(data):
        data = data, DatasetSource(data).targets
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise RiskcertError("data must be a pair (x, y), or a map-style Dataset for a PyTorch module.")
    x, y = data[0], targets_of(data[1])
    if count_rows(x) != len(y):
        raise RiskcertError(
            f"There are {count_rows(x):,} rows but {len(y):,} targets. Give one for each row."
        )
    return x, y


def targets_of(values: Any) -> np.ndarray:
    y = column_of(values, "y")
    if not len(y):
        raise RiskcertError("There are no rows.")
    if (missing := pd.isna(y)).any():
        raise RiskcertError(f"y has no value at index {missing.argmax()}. Every row needs one.")
    return y


def outputs_of(model: Any, x: Any, *, scores: bool = False, probe: bool = False) -> np.ndarray:
    """A prediction or scores for each row. `probe` checks that each depends on its row alone."""
    run = _runner(model, scores)
    outputs = _checked(run, x)
    # Our own predictors are known to treat rows apart, and some answer at random by design.
    if probe and not is_riskcert_predictor(model):
        for size in _PROBE_ROWS:
            rows = np.unique(np.linspace(0, len(outputs) - 1, size).astype(int))
            if not _alike(_checked(run, _take(x, rows)), outputs[rows]):
                raise RiskcertError(
                    "The model's answer for a row changes with the other rows in its batch, or from call to "
                    "call. Freeze any statistics that it takes from the batch, and any randomness."
                )
    return outputs


def predictions_of(model: Any, x: Any, *, probe: bool = False) -> np.ndarray:
    """Labels. Scores give the class of the first highest, and none if they hold a NaN."""
    outputs = outputs_of(model, x, probe=probe)
    if outputs.ndim == 1:
        return outputs
    return Labels(getattr(model, "classes_", range(outputs.shape[1]))).take(ErrorRate().decide(outputs))


def tidy_outputs(values: Any, rows: int) -> np.ndarray:
    outputs = array_of(values, "The predictions")
    if outputs.ndim not in (1, 2) or len(outputs) != rows or not outputs.size:
        raise RiskcertError(
            f"The predictions have shape {outputs.shape}. Give one, or one row of scores, for each of the "
            f"{rows:,} rows."
        )
    if outputs.ndim == 1 or outputs.shape[1] == 1:
        return outputs.reshape(-1)
    return numbers_in(outputs, "Scores")


def numbers_in(values: np.ndarray, what: str) -> np.ndarray:
    try:
        return values.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise RiskcertError(f"{what} must be numbers: {error}.") from error


def _checked(run: Callable[[Any], Any], x: Any) -> np.ndarray:
    try:
        outputs = run(x)
    except RiskcertError:
        raise
    except Exception as error:
        raise RiskcertError(f"The model failed on these rows. {type(error).__name__}: {error}") from error
    return tidy_outputs(outputs, count_rows(x))


def _runner(model: Any, scores: bool) -> Callable[[Any], Any]:
    if is_module(model):
        return _module_runner(model)
    if not is_model(model):
        raise RiskcertError(
            f"A model must have predict or be callable, and a {type(model).__name__} does neither."
        )
    for method in ("predict_proba", "decision_function") if scores else ("predict",):
        if hasattr(model, method):
            return getattr(model, method)
    if not callable(model):
        raise RiskcertError(
            "This loss needs scores, but the model has no predict_proba or decision_function."
        )
    return model


def _module_runner(module: Any) -> Callable[[Any], np.ndarray]:
    frozen = private_copy(module)
    device = next(frozen.parameters(), torch.empty(0)).device

    @torch.no_grad()
    def run(x: Any) -> np.ndarray:
        batches = Inputs.to_predict(x).batches(_BATCH_ROWS, device)
        return np.concatenate([array_of(call(frozen, batch), "The scores") for _, batch in batches])

    return run


def _is_dataset(data: Any) -> bool:
    return "torch" in sys.modules and isinstance(data, sys.modules["torch"].utils.data.Dataset)


def _take(x: Any, rows: np.ndarray) -> Any:
    if _is_dataset(x):
        return sys.modules["torch"].utils.data.Subset(x, rows.tolist())
    if isinstance(x, Mapping):
        return {key: _take(value, rows) for key, value in x.items()}
    if hasattr(x, "iloc"):
        return x.iloc[rows]
    if issparse(x):
        return x.tocsr()[rows]
    return x[rows] if hasattr(x, "shape") else [x[row] for row in rows]


def _alike(again: np.ndarray, first: np.ndarray) -> bool:
    if again.shape != first.shape:
        return False
    if again.dtype.kind == first.dtype.kind == "f":
        # Sums are rounded differently in a batch of another size.
        scale = np.abs(first[np.isfinite(first)]).max(initial=0)
        return np.allclose(again, first, rtol=0, atol=_ROUNDING * scale, equal_nan=True)
    labels = Labels.sorted_from([again, first])
    return np.array_equal(labels.indices(again), labels.indices(first))
