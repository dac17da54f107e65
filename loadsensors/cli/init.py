from pathlib import Path

import click

from loadsensors.admin.proposal.main import propose


@click.command()
@click.option(
    "--qlicserver",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A qlicserver config, whose licences to take over.",
)
def init(qlicserver: Path | None) -> None:
    """Print a config for this cell and host. It changes nothing."""
    proposal = propose(qlicserver)
    click.echo(proposal.text.encode(), nl=False)  # A config is UTF-8 in every locale.
    click.echo("\n".join(proposal.notes), err=True)
