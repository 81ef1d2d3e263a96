"""The `riskcert` command. Commands import their heavy libraries only once they run."""

import pkgutil
from typing import Any

import click

from riskcert.errors import RiskcertError, VerificationError
from riskcert.version import __version__
lazy from riskcert.certificate.summary import printable

_COMMANDS = ("demo", "fit", "predict", "verify", "holdout", "report", "bound", "plan")


class _Commands(click.Group):
    """Each command is the function `command` in the module of its name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return pkgutil.resolve_name(f"riskcert.cli.{cmd_name}:command") if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RiskcertError as error:
            failed = isinstance(error, VerificationError)
            message = "\n".join(printable(line) for line in str(error).split("\n"))
            click.echo(f"{'Verification failed' if failed else 'Error'}: {message}", err=True)
            ctx.exit(1 if failed else 2)
        except KeyboardInterrupt:
            click.echo("Interrupted. No certificate was issued.", err=True)
            ctx.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Train a model and prove an upper bound on its true error.

    Exit codes: 0 success; 1 verification failed, or the bound is above --max-risk; 2 bad input or usage.
    """
