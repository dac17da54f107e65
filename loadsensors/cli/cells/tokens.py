import re

import click

from loadsensors.cells.client import Client
from loadsensors.cli.cells.options import duration_option, moment, with_client
from loadsensors.cli.common import json_option, print_json, print_table


@click.group()
def token() -> None:
    """Tokens act as you where there is no MUNGE: in CI, on a laptop, or in the page."""


@token.command()
@click.argument("name")
@with_client
@duration_option("--for", "seconds", default="90d", show_default=True, help="When it expires.")
@json_option
def create(client: Client, name: str, seconds: float, as_json: bool) -> None:
    """Make a token, and print it. Programs read it from LOADSENSORS_CELL_TOKEN."""
    if not re.fullmatch(r"\w[\w.-]{0,59}", name, re.ASCII):
        raise click.BadParameter(
            'use up to 60 letters, digits, "_", "." and "-"', param_hint="NAME"
        )
    made = client.create_token(name, seconds)
    if as_json:
        print_json(made)
    else:
        click.echo(made.token)
        click.echo(f"It expires on {moment(made.expires)}, and is not shown again.", err=True)


@token.command("list")
@with_client
@json_option
def listing(client: Client, as_json: bool) -> None:
    """List your tokens. A manager sees everyone's tokens."""
    if as_json:
        print_json(client.tokens())
    else:
        rows = ((t.owner, t.name, moment(t.created), moment(t.expires)) for t in client.tokens())
        print_table(("owner", "name", "created", "expires"), rows)


@token.command()
@click.argument("name")
@with_client
@click.option("--user", help="The token's owner. Only for managers.")
def revoke(client: Client, name: str, user: str | None) -> None:
    """End a token at once."""
    client.revoke_token(name, user)
