"""`riskcert fit`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from riskcert.cli.options import (
    data_file,
    delta_option,
    group_option,
    json_option,
    max_risk_option,
    per_class_option,
    print_certificate,
)
from riskcert.cli.table_options import loss_options, read_options
from riskcert.errors import RiskcertError
from riskcert.outputs import require_free_folder
lazy from riskcert.arguments import exact_share
lazy from riskcert.certificate.folder import Saved
lazy from riskcert.certificate.summary import printable
lazy from riskcert.images.arrays import read_arrays
lazy from riskcert.images.certify import certify_arrays
lazy from riskcert.tables.certify import certify_table
lazy from riskcert.tables.labelled import LabelledTable
lazy from riskcert.tables.read_options import ReadOptions
lazy from riskcert.tables.source import TableFile

_folder = click.Path(path_type=Path)


@click.command("fit")
@click.argument("data", type=data_file)
@click.option("--target", metavar="COLUMN", help="The column to predict. Not for an .npz file.")
@click.option("--out", type=_folder, required=True, metavar="DIR", help="A new folder for the result.")
@delta_option
@max_risk_option
@click.option("--seed", type=int, help="Fixes every random choice.  [default: fresh, and recorded]")
@click.option("--members", type=int, default=32, show_default=True, help="The size of the ensemble.")
@click.option(
    "--prior-share", type=float, metavar="S", help="The share of rows for the prior.  [default: to suit DATA]"
)
@group_option
@per_class_option
@loss_options
@read_options
@click.option("--epochs", type=int, help="For an .npz file: how long the prior trains.")
@click.option("--device", metavar="NAME", help="Where PyTorch runs, such as cpu or cuda.")
@click.option("--scheduler", metavar="ADDRESS", help="Sample on this Dask cluster.")
@click.option("--checkpoint", type=_folder, metavar="DIR", help="Keep progress here, and resume from it.")
@json_option
def command(
    data: Path,
    out: Path,
    reading: ReadOptions,
    scheduler: str | None,
    max_risk: float | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Train, derandomise and certify.

    DATA is a table (CSV, TSV, either gzipped, Parquet or Excel), or an .npz file with x_train and y_train.
    """
    exact_share("--delta", settings["delta"])
    require_free_folder(out)
    if settings["checkpoint"] and settings["checkpoint"].resolve().is_relative_to(out.resolve()):
        raise RiskcertError(
            "--checkpoint must be outside --out, which stays empty until the result is whole."
        )
    fit = _fit_arrays if data.suffix.lower() == ".npz" else _fit_table
    with _client(scheduler) as client:
        predictor, notes = fit(TableFile(data, reading), client=client, **settings)
    predictor.save(out)
    note = "".join(f"\n{printable(line)}" for line in [*notes, f"Saved to {out}"])
    print_certificate(predictor.certificate, as_json, max_risk, note)


def _fit_table(
    file: TableFile, *, target: str | None, group: str | None, epochs: int | None, **settings: Any
) -> tuple[Saved, list[str]]:
    if target is None:
        raise RiskcertError("Name the column to predict, with --target COLUMN.")
    if epochs is not None:
        raise RiskcertError("--epochs is for .npz files. A table's learners stop by themselves.")
    regression = getattr(settings["loss"], "regression", False)
    table = LabelledTable.read(file, target, group, regression=regression)
    for note in table.notes:
        click.echo(note, err=True)

    predictor = certify_table(table, **settings)
    return predictor, [predictor.scorer.describe()]


def _fit_arrays(
    file: TableFile, *, target: str | None, group: str | None, **settings: Any
) -> tuple[Saved, list[str]]:
    if target is not None or group is not None or file.options != ReadOptions():
        raise RiskcertError(
            "--target, --group and the options for reading are for tables. An .npz file has y_train."
        )
    x, y = read_arrays(file.path, "train")
    if y is None:
        raise RiskcertError(f"{file.path} has no y_train. Save the labels under that name.")
    return certify_arrays(x, y, **settings), []


@contextmanager
def _client(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise RiskcertError("--scheduler needs Dask: pip install 'riskcert[dask]'.") from error
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RiskcertError(f"Can't reach a Dask scheduler at {address}: {error}") from error
    with client:
        yield client
