import click

from loadsensors.cells.client import Client
from loadsensors.cli.cells.options import with_client


@click.command()
@click.argument("ids", nargs=-1, required=True)
@with_client
@click.option("--reason", default="", help="Shown wherever the cells are listed.")
def drain(client: Client, ids: tuple[str, ...], reason: str) -> None:
    """Take cells out of service. Whoever has one keeps it until the lease ends."""
    client.drain(ids, reason)


@click.command()
@click.argument("ids", nargs=-1, required=True)
@with_client
def resume(client: Client, ids: tuple[str, ...]) -> None:
    """Put drained cells back in service."""
    client.resume(ids)
