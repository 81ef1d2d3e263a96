"""`riskcert holdout`."""

from pathlib import Path
from typing import Any

import click

from riskcert.cli import options
from riskcert.cli.table_options import loss_options, read_options
lazy from riskcert.fixed.files import Columns
lazy from riskcert.holdout import certify_file
lazy from riskcert.outputs import require_free_folder


@click.command("holdout")
@click.argument("data", type=options.data_file)
@click.option("--target", required=True, metavar="COLUMN", help="The true labels or values.")
@click.option("--prediction", metavar="COLUMN", help="The model's labels or values.")
@click.option("--scores", metavar="PREFIX", help="In place of --prediction: columns named PREFIX + label.")
@click.option(
    "--out", type=click.Path(path_type=Path), metavar="DIR", help="Save the certificate in a new folder."
)
@options.delta_option
@options.max_risk_option
@options.group_option
@options.per_class_option
@options.json_option
@loss_options
@read_options
def command(
    data: Path,
    out: Path | None,
    delta: str,
    max_risk: float | None,
    per_class: bool,
    as_json: bool,
    loss: Any,
    **columns: Any,
) -> None:
    """Certify any fixed model from its predictions on unseen rows."""
    if out is not None:
        require_free_folder(out)
    result = certify_file(data, Columns(**columns), delta=delta, loss=loss, per_class=per_class)
    notes = list(result.certificate.checked)
    if out is not None:
        result.save(out)
        notes.append(f"Saved in {out}.")
    options.print_certificate(result.certificate, as_json, max_risk, "\n".join(notes))
