"""Options for reading a table, and for saying what counts as a mistake."""

from pathlib import Path
from typing import Any

import click

from riskcert.cli.options import bundle, data_file
from riskcert.errors import RiskcertError
lazy from riskcert.arguments import positive, whole
lazy from riskcert.losses import ClippedAbsolute, ErrorRate, Loss, OffBy, TopK
lazy from riskcert.tables.costs import LabelledCosts
lazy from riskcert.tables.read_options import ReadOptions


def _reading(**values: Any) -> ReadOptions:
    return ReadOptions(**{name: value for name, value in values.items() if value is not None})


def _loss(
    top_k: int | None, costs: Path | None, within: float | None, clip: float | None
) -> Loss | LabelledCosts:
    if sum(value is not None for value in (top_k, costs, within, clip)) > 1:
        raise RiskcertError("Pass at most one of --top-k, --costs, --within and --clip.")
    if top_k is not None:
        return TopK(whole("--top-k", top_k, 1))
    if within is not None:
        return OffBy(positive("--within", within))
    if clip is not None:
        return ClippedAbsolute(positive("--clip", clip))
    if costs is not None:
        return LabelledCosts.read(costs)
    return ErrorRate()


read_options = bundle(
    "reading",
    _reading,
    separator=click.option("--separator", metavar="CHARACTER", help="What separates cells, or 'tab'."),
    header_row=click.option("--header-row", type=int, metavar="N", help="The row of column names, from 1."),
    no_header=click.option("--no-header", is_flag=True, help="There are no names: columns are 1, 2, 3, …"),
    decimal=click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    date_format=click.option("--date-format", metavar="FORM", help="How dates are written, as in %d/%m/%Y."),
    sheet=click.option("--sheet", metavar="NAME", help="The worksheet of a workbook."),
    encoding=click.option("--encoding", metavar="NAME", help="The text encoding, if not UTF-8."),
    missing=click.option("--missing", multiple=True, metavar="TEXT", help="A missing value. Repeatable."),
    ignore=click.option("--ignore", multiple=True, metavar="COLUMN", help="A column to drop. Repeatable."),
)
"""Gives the command `reading`, a `ReadOptions`."""

loss_options = bundle(
    "loss",
    _loss,
    top_k=click.option("--top-k", type=int, metavar="K", help="A row is right if its label is in the top K."),
    costs=click.option(
        "--costs", type=data_file, help="Costs in [0, 1]: a row per true label, a column per predicted label."
    ),
    within=click.option(
        "--within", type=float, metavar="T", help="Regression: bound the share of rows off by more than T."
    ),
    clip=click.option(
        "--clip", type=float, metavar="C", help="Regression: bound the absolute error, clipped at C."
    ),
)
"""Gives the command `loss`: a `Loss`, or `LabelledCosts` for `--costs`."""

trusted_option = click.option(
    "--trusted", multiple=True, metavar="NAME", help="A type that a saved estimator may use. Repeatable."
)
