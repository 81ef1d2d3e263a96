"""Options that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

lazy from riskcert.arguments import real
lazy from riskcert.certificate.records import Certificate

Command = Callable[..., None]

data_file = click.Path(exists=True, dir_okay=False, path_type=Path)
saved_path = click.Path(exists=True, path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result alone, as JSON.")
delta_option = click.option(
    "--delta", default="0.05", show_default=True, help="The probability that the certificate is wrong."
)
group_option = click.option("--group", metavar="COLUMN", help="Rows with one value here are dependent.")
per_class_option = click.option(
    "--per-class", is_flag=True, help="Also bound each class's misses and false alarms."
)


def _checked_risk(ctx: click.Context, param: click.Parameter, value: float | None) -> float | None:
    return None if value is None else real("--max-risk", value, 0, 1)


max_risk_option = click.option(
    "--max-risk", type=float, metavar="R", callback=_checked_risk, help="Exit with 1 if the bound is above R."
)


def bundle(
    name: str, build: Callable[..., Any], **options: Callable[[Command], Command]
) -> Callable[..., Command]:
    """Several options that reach the command as one argument, `build(**values)`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**values: Any) -> None:
            built = build(**{key: values.pop(key) for key in options})
            command(**values, **{name: built})

        decorated: Command = run
        for option in reversed(options.values()):
            decorated = option(decorated)
        return decorated

    return decorate


def print_certificate(
    certificate: Certificate, as_json: bool, max_risk: float | None, note: str = ""
) -> None:
    click.echo(
        certificate.to_json().decode() if as_json else f"{certificate}\n{note}", nl=bool(note) and not as_json
    )
    enforce_max_risk(certificate, max_risk)


def enforce_max_risk(certificate: Certificate, max_risk: float | None) -> None:
    if max_risk is not None and certificate.bound > max_risk:
        click.echo(f"The bound {certificate.bound:.6g} is above --max-risk {max_risk:g}.", err=True)
        raise click.exceptions.Exit(1)
