"""`riskcert plan`."""

import json
from dataclasses import asdict
from typing import Any

import click

from riskcert.cli.options import delta_option, json_option
lazy from riskcert.bounds.sizing import plan


@click.command("plan")
@click.argument("quantity", type=click.Choice(["rows", "draws", "members"]))
@click.option(
    "--error", type=float, required=True, help="The rate you expect; for members, the bound so far."
)
@click.option("--target", type=float, help="The bound wanted.")
@click.option("--slack", type=float, help="In place of --target: its distance from --error.")
@click.option("--kl", type=float, help="Plan rows for a posterior with this KL, not for a hold-out.")
@delta_option
@json_option
def command(quantity: str, as_json: bool, **numbers: Any) -> None:
    """Say how many rows, draws or members a target needs.

    \b
    riskcert plan rows --error 0.02 --target 0.03
    riskcert plan draws --error 0.02 --slack 0.001 --delta 0.005
    riskcert plan members --error 0.03 --target 0.04
    """
    result = plan(quantity, **numbers)
    click.echo(json.dumps(asdict(result), default=str) if as_json else result)
