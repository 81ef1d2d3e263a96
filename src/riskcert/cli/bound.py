"""`riskcert bound`. Each rule is a subcommand whose options are the fields of its record."""

import json
from typing import Any, get_args, get_origin

import click
lazy from msgspec.structs import FieldInfo

from riskcert.cli.options import json_option
lazy from riskcert.bounds.calculator import calculate, facts_of
lazy from riskcert.bounds.rules import known_rules
lazy from riskcert.certificate.summary import percent


def _option(field: FieldInfo) -> click.Option:
    flag = "--" + field.name.replace("_", "-")
    if field.type is bool:
        return click.Option([flag], is_flag=True)
    kinds = get_args(field.type) or [field.type]
    if get_origin(field.type) in (list, dict):
        metavar = "JSON"
    elif isinstance(kinds[0], str):
        metavar = "|".join(kinds)
    else:
        metavar = "INTEGER" if kinds[0] is int else "NUMBER"
    note = None if field.required or field.default is None else f"[default: {field.default}]"
    return click.Option([flag], metavar=metavar, required=field.required, help=note)


class _Rules(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(known_rules())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if (rule := known_rules().get(cmd_name)) is None:
            return None

        @click.command(cmd_name, help=rule.__doc__, params=[_option(field) for field in facts_of(rule)])
        @click.option("--delta", metavar="SHARE", help="This step's share. [default: 0.05, split equally]")
        @click.option("--choices", type=int, metavar="K", help="Pay for the best of K options.")
        @click.option("--empirical", type=float, help="Start from this known error on the bound rows.")
        @click.option("--bound", type=float, help="Start from this known bound on the true error.")
        @json_option
        def collect(**values: Any) -> dict[str, Any]:
            return {"rule": cmd_name, **{name: value for name, value in values.items() if value is not None}}

        return collect


@click.group("bound", cls=_Rules, chain=True, subcommand_metavar="RULE [FACTS] [RULE [FACTS]]...")
@json_option
def command(as_json: bool) -> None:
    """Evaluate any rule, or a chain of rules, on your own numbers.

    \b
    riskcert bound holdout --errors 12 --m 1000
    riskcert bound pac-bayes-kl --empirical 0.02 --kl 500 --m 60000
    riskcert bound pairs --errors 2000 --draws 100000 catoni --kl 5 --m 18000 --beta 0.3

    `riskcert bound RULE --help` lists a rule's facts.
    """


@command.result_callback()
def _report(given: list[dict[str, Any]], as_json: bool) -> None:
    as_json = any([as_json, *(facts.pop("as_json") for facts in given)])
    proved, delta = calculate(given)
    upper = proved.empirical if proved.bound is None else proved.bound
    what = "empirical" if proved.bound is None else "true"
    if as_json:
        result = {"predictor": proved.predictor, "of": f"{what} error", "bound": upper, "delta": str(delta)}
        click.echo(json.dumps({**result, "vacuous": upper >= 1}))
        return
    click.echo(
        f"{upper!r}\nAt delta = {delta}, the {what} error ({proved.predictor}) is at most {percent(upper)}."
    )
    if upper >= 1:
        click.echo("This bound is vacuous: it guarantees nothing.")
