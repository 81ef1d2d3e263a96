"""`riskcert report`."""

import json
from pathlib import Path

import click

from riskcert.cli.options import json_option, saved_path
lazy from riskcert.certificate.page import write_report
lazy from riskcert.certificate.summary import printable


@click.command("report")
@click.argument("path", metavar="DIR", type=saved_path)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Where to write the page.  [default: DIR/report.html]",
)
@json_option
def command(path: Path, out: Path | None, as_json: bool) -> None:
    """Write a certificate as one self-contained HTML page.

    DIR is a saved folder, or a certificate file alone. Its arithmetic and file digests are checked first.
    """
    written = write_report(path, out)
    click.echo(json.dumps({"report": str(written)}) if as_json else f"Wrote {printable(written)}")
