"""`riskcert predict`."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import click
lazy import numpy as np

from riskcert.cli.options import data_file, json_option, saved_path
from riskcert.cli.table_options import read_options, trusted_option
from riskcert.errors import RiskcertError
from riskcert.outputs import write_file
lazy from riskcert.forests.predictor import CertifiedForest
lazy from riskcert.images.arrays import read_arrays
lazy from riskcert.images.predictor import ArrayPredictor
lazy from riskcert.losses import TopK
lazy from riskcert.stored import load
lazy from riskcert.tables.predictor import TablePredictor
lazy from riskcert.tables.read_options import ReadOptions
lazy from riskcert.tables.source import TableFile
lazy from riskcert.tables.writing import csv_text


class _Request(NamedTuple):
    data: Path
    reading: ReadOptions
    predictor: str | None
    seed: int | None
    part: str | None

    @property
    def file(self) -> TableFile:
        return TableFile(self.data, self.reading)


@click.command("predict")
@click.argument("path", metavar="DIR", type=saved_path)
@click.argument("data", type=data_file)
@click.option(
    "--predictor",
    type=click.Choice(["holdout", "single", "vote", "ensemble", "posterior"]),
    help="Which claim's predictor to run.  [default: the first claim's]",
)
@click.option("--out", type=click.Path(path_type=Path), metavar="FILE", help="Write to a new file.")
@click.option("--seed", type=int, help="Fixes a randomised predictor's choices.  [default: fresh]")
@click.option(
    "--part",
    type=click.Choice(["test", "train"]),
    help="The rows of an .npz file.  [default: test, if present]",
)
@read_options
@trusted_option
@json_option
def command(
    path: Path,
    data: Path,
    reading: ReadOptions,
    trusted: tuple[str, ...],
    out: Path | None,
    as_json: bool,
    **choices: Any,
) -> None:
    """Print the certified predictor's answers as CSV, a line for each row of DATA.

    A table's columns are matched by name, and any others are unused.
    """
    saved, request = load(path, trusted=trusted), _Request(data, reading, **choices)
    if saved.kind == "holdout":
        raise RiskcertError(f"{path} holds a certificate but not the model. Predict with the model itself.")
    if saved.kind not in _KINDS:
        raise RiskcertError(
            f"{path} was made in Python, from inputs that your own code prepared. Use riskcert.load there."
        )
    if request.part and saved.kind != "arrays":
        raise RiskcertError("--part is for a predictor that was fitted on an .npz file.")
    certificate = saved.certificate
    claim = certificate.claim(request.predictor) if request.predictor else certificate.claims[0]
    name, answers = _KINDS[saved.kind](saved, request)
    if as_json:
        result = {"predictor": claim.predictor, "bound": claim.bound, "predictions": answers.tolist()}
        text = json.dumps(result) + "\n"
    elif answers.ndim == 1:
        text = csv_text([name], answers[:, None].tolist())
    else:
        text = csv_text([f"{name} {rank + 1}" for rank in range(answers.shape[1])], answers.tolist())
    if out is None:
        click.echo(text, nl=False)
    else:
        write_file(out, text.encode())


def _from_table(saved: TablePredictor, request: _Request) -> tuple[str, np.ndarray]:
    rows = saved.layout.read_new(request.file)
    for note in rows.attrs["notes"]:
        click.echo(note, err=True)
    return saved.layout.target or "prediction", _answers(saved, saved.features_in(rows), request)


def _from_arrays(saved: ArrayPredictor, request: _Request) -> tuple[str, np.ndarray]:
    x, _ = read_arrays(request.data, request.part)
    return "prediction", _answers(saved, x, request)


def _answers(saved: TablePredictor | ArrayPredictor, x: Any, request: _Request) -> np.ndarray:
    if isinstance(loss := saved.ensemble.loss, TopK):
        return saved.predict_top(x, loss.k, request.predictor, seed=request.seed)
    return saved.predict(x, request.predictor, seed=request.seed)


def _from_forest(saved: CertifiedForest, request: _Request) -> tuple[str, np.ndarray]:
    return "prediction", saved.predict(request.file)


_KINDS: dict[str, Any] = {"table": _from_table, "arrays": _from_arrays, "forest": _from_forest}
