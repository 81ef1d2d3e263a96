"""`riskcert verify`."""

import json
from pathlib import Path

import click

from riskcert.cli.options import data_file, enforce_max_risk, json_option, max_risk_option, saved_path
from riskcert.cli.table_options import read_options, trusted_option
from riskcert.errors import VerificationError
lazy from riskcert.stored import verify
lazy from riskcert.tables.read_options import ReadOptions
lazy from riskcert.tables.source import TableFile


@click.command("verify")
@click.argument("path", metavar="DIR", type=saved_path)
@click.option("--data", type=data_file, help="The certified file, to check its digest and recount errors.")
@max_risk_option
@read_options
@trusted_option
@json_option
def command(
    path: Path,
    data: Path | None,
    reading: ReadOptions,
    trusted: tuple[str, ...],
    max_risk: float | None,
    as_json: bool,
) -> None:
    """Check a certificate against all the evidence given.

    DIR is a saved folder, or a certificate file alone. A table is read as `fit` read it, unless options
    say otherwise.
    """
    source = None
    if data is not None:
        source = TableFile(data, reading)
    try:
        report = verify(path, source, trusted=trusted)
    except VerificationError as error:
        if as_json:
            click.echo(json.dumps({"verified": False, "reason": str(error)}))
        raise
    certificate = report.certificate
    result = {
        "verified": True,
        "predictor": certificate.claims[0].predictor,
        "bound": report.bound,
        "delta": str(certificate.delta),
        "checked": report.checked,
        "unchecked": report.unchecked,
        "assumed": certificate.assumed,
    }
    click.echo(json.dumps(result) if as_json else report)
    enforce_max_risk(certificate, max_risk)
